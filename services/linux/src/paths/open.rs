//! Opening by path: `fs` finds the file, and says which service reads and writes it.

use super::Reached;
use crate::descriptor::{
    Fd, FileRef, Object, OpenFlags, Served, open_device, open_fifo, reopen_pipe,
};
use crate::io::wait::until_restarted;
use crate::procfs;
use crate::task::Task;
use linux_raw_sys::general as linux;
use mortise_interfaces::files::{self, Lookup, OpenedFile, Target, View};
use mortise_interfaces::stream::Opened;
use mortise_service::{Error, Result};

/// The flags that `O_PATH` does not override.
pub const PATH_FLAGS: u32 =
    linux::O_PATH | linux::O_DIRECTORY | linux::O_NOFOLLOW | linux::O_CLOEXEC;

/// Opens a program to run it. The file is regular, executable by the task and readable through
/// its handle, and nobody can write it while it stays open.
pub fn open_executable(task: &Task, directory: Fd, path: &[u8]) -> Result<FileRef> {
    task.open_in_fs(directory, path, Lookup::FOLLOW, files::OpenFlags::EXECUTE)
}

impl Task {
    /// Opens a file for the shim's own use: to run it, to walk from it, or to stand for a place.
    pub fn open_in_fs(
        &self,
        directory: Fd,
        path: &[u8],
        lookup: Lookup,
        purpose: files::OpenFlags,
    ) -> Result<FileRef> {
        let (flags, on_pipe) = match purpose {
            files::OpenFlags::EXECUTE => (OpenFlags::LARGE, Error::ACCES),
            _ => (OpenFlags::PATH, Error::NOTDIR),
        };
        let opened = self.at(directory, path, lookup, |fs, view| {
            fs.open(&self.cx, view, path, lookup, purpose, 0)
        })?;
        self.complete(opened.or(on_pipe)?, flags)
    }

    /// Opens a file as `openat` does, but gives it no descriptor.
    pub fn open(&self, directory: Fd, path: &[u8], flags: OpenFlags, mode: u16) -> Result<FileRef> {
        self.open_within(directory, path, Lookup::empty(), flags, mode)
    }

    /// The same, with `limits` on where the path may lead. If it is confined, `directory` is its root.
    pub fn open_within(
        &self,
        directory: Fd,
        path: &[u8],
        limits: Lookup,
        flags: OpenFlags,
        mode: u16,
    ) -> Result<FileRef> {
        let flags = if flags.contains(OpenFlags::PATH) {
            OpenFlags::from_bits_retain(flags.bits() & PATH_FLAGS)
        } else {
            flags | OpenFlags::LARGE
        };
        let (lookup, request) = translate(flags)?;
        let mode = mode & !self.paths.umask();
        let opened = self.at(directory, path, lookup, |fs, view| {
            let root = if limits.contains(Lookup::CONFINED) { view.start } else { view.root };
            fs.open(&self.cx, View { root, ..view }, path, lookup | limits, request, mode)
        })?;
        match opened {
            Reached::Done(opened) => self.complete(opened, flags),
            Reached::Pipe(_) if request.contains(files::OpenFlags::DIRECTORY) => Err(Error::NOTDIR),
            Reached::Pipe(pipe) => {
                let Object::Pipe(end) = pipe.file.object() else { return Err(Error::NXIO) };
                FileRef::new(self.shim, &self.cx, reopen_pipe(self, end, flags)?, None, flags)
            }
        }
    }

    /// Follows the redirect in `opened`, if it has one. The handle is closed on failure.
    fn complete(&self, opened: OpenedFile, flags: OpenFlags) -> Result<FileRef> {
        let (cx, peers, handle) = (&self.cx, &self.shim.peers, opened.handle);
        let object = match opened.target {
            Target::Files => {
                let object = Object::File(Opened { handle, token: None });
                return FileRef::new(self.shim, cx, object, None, flags);
            }
            Target::Device(number) => crate::terminal::check_node(self, number, handle)
                .and_then(|()| open_device(self, number.major, number.minor, flags)),
            Target::Fifo(key) => open_fifo(self, key, flags),
            Target::Report(report) => {
                procfs::OpenReport::new(self, report).and_then(|report| Object::other(self, report))
            }
            Target::Supervisor(report) => {
                until_restarted(self, || peers.supervisor.open(cx, report))
                    .map(|opened| Object::Served(Served { service: peers.supervisor, opened }))
            }
        };
        match object {
            Ok(object) => FileRef::new(self.shim, cx, object, Some(handle), flags),
            Err(error) => peers.fs.close(cx, handle).and(Err(error)),
        }
    }
}

/// Linux's flags, as `fs` takes them.
fn translate(flags: OpenFlags) -> Result<(Lookup, files::OpenFlags)> {
    use files::OpenFlags as Request;
    let has = |flag| flags.bits() & flag != 0;
    let mut request = match flags.bits() & linux::O_ACCMODE {
        _ if has(linux::O_PATH) => Request::empty(),
        linux::O_RDONLY => Request::READ,
        linux::O_WRONLY => Request::WRITE,
        _ => Request::READ | Request::WRITE,
    };
    let unnamed = has(linux::__O_TMPFILE);
    if (has(linux::O_CREAT) && has(linux::O_DIRECTORY))
        || (unnamed && !(has(linux::O_DIRECTORY) && request.contains(Request::WRITE)))
    {
        return Err(Error::INVAL);
    }
    request.set(Request::CREATE, has(linux::O_CREAT));
    request.set(Request::EXCLUSIVE, has(linux::O_EXCL));
    request.set(Request::TRUNCATE, has(linux::O_TRUNC));
    request.set(Request::DIRECTORY, has(linux::O_DIRECTORY) && !unnamed);
    request.set(Request::SYNC, has(linux::O_SYNC));
    request.set(Request::APPEND, has(linux::O_APPEND));
    request.set(Request::NO_ACCESS_TIME, has(linux::O_NOATIME));
    request.set(Request::UNNAMED, unnamed);
    Ok((if has(linux::O_NOFOLLOW) { Lookup::empty() } else { Lookup::FOLLOW }, request))
}
