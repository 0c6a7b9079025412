//! Calling `fs` with a path, and answering its questions about the links in `/proc/PID`.

use super::Anchor;
use crate::descriptor::{Fd, FileRef, Label};
use crate::task::Task;
use linux_raw_sys::general::{AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW};
use mortise_fallible::Vec;
use mortise_interfaces::files::{Answer, Files, KnownLinks, Link, LinkKind, Lookup, View};
use mortise_service::{Error, Handle, Result, Wire};

type PathCall<'a, T> = dyn FnMut(&dyn Files, View) -> Result<Answer<T>> + 'a;

/// How an operation on a path ended.
pub enum Reached<T> {
    /// `fs` carried it out.
    Done(T),
    /// The path names a file that has no node, such as a pipe, so the operation is left to the shim.
    Pipe(Nameless),
}

/// Such a file, kept open.
pub struct Nameless {
    pub label: Label,
    pub file: FileRef,
}

impl<T> Reached<T> {
    /// The outcome of an operation that fails on a pipe with `error`.
    pub fn or(self, error: Error) -> Result<T> {
        if let Self::Done(value) = self { Ok(value) } else { Err(error) }
    }

    fn nameless(file: FileRef) -> Result<Self> {
        Ok(Self::Pipe(Nameless { label: file.kind().label(), file }))
    }
}

/// Reads `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH`. Any flag but those and `others` is `INVAL`.
pub fn lookup_from(flags: u32, others: u32) -> Result<Lookup> {
    if flags & !(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | others) != 0 {
        return Err(Error::INVAL);
    }
    let mut lookup = Lookup::empty();
    lookup.set(Lookup::FOLLOW, flags & AT_SYMLINK_NOFOLLOW == 0);
    lookup.set(Lookup::EMPTY, flags & AT_EMPTY_PATH != 0);
    Ok(lookup)
}

impl Task {
    /// Makes `call` about `path`, which starts at `directory`. That is one call to `fs`, and one
    /// more for each link into a process that the path passes through.
    #[inline]
    pub fn at<T: Wire>(
        &self,
        directory: Fd,
        path: &[u8],
        lookup: Lookup,
        mut call: impl FnMut(&dyn Files, View) -> Result<Answer<T>>,
    ) -> Result<Reached<T>> {
        if path.is_empty() && !lookup.contains(Lookup::EMPTY) {
            return Err(Error::NOENT);
        }
        let root = self.paths.get(&self.cx, Anchor::Root)?;
        let start = match path {
            [b'/', ..] => None,
            _ => match self.start(directory, path)? {
                start if path.is_empty() && start.node().is_none() => {
                    return Reached::nameless(start);
                }
                start => Some(start),
            },
        };
        let view = View {
            root: handle_of(&root)?,
            start: handle_of(start.as_ref().unwrap_or(&root))?,
            links: KnownLinks::default(),
            thread: self.tid,
        };
        match call(self.shim.peers.fs, view)? {
            Answer::Done(value) => Ok(Reached::Done(value)),
            Answer::Unknown(link) => self.through_links(view, link, &mut call),
            Answer::Foreign(_) => Err(Error::IO),
        }
    }

    /// Repeats a `call` that has met `link`, with each such link added to the view.
    #[cold]
    fn through_links<T: Wire>(
        &self,
        mut view: View,
        mut link: Link,
        call: &mut PathCall<'_, T>,
    ) -> Result<Reached<T>> {
        // Keeps open the files whose handles are in the view.
        let mut linked = Vec::new();
        loop {
            let file = self.follow(link)?;
            view.links.add(link, file.node())?;
            linked.push((link, file))?;
            link = match call(self.shim.peers.fs, view)? {
                Answer::Done(value) => return Ok(Reached::Done(value)),
                Answer::Unknown(link) => link,
                Answer::Foreign(link) => {
                    let found = linked.into_iter().find(|(known, _)| *known == link);
                    return Reached::nameless(found.ok_or(Error::IO)?.1);
                }
            };
        }
    }

    /// As [`Task::at`], for a call with a second path, whose start is passed after the view.
    pub fn at_both<T: Wire>(
        &self,
        (directory, path): (Fd, &[u8]),
        lookup: Lookup,
        (new_directory, new_path): (Fd, &[u8]),
        mut call: impl FnMut(&dyn Files, View, Handle) -> Result<Answer<T>>,
    ) -> Result<Reached<T>> {
        let new_start = self.start(new_directory, new_path)?;
        let handle = handle_of(&new_start)?;
        self.at(directory, path, lookup, |fs, view| call(fs, view, handle))
    }

    /// Repeats `call`, which writes to the program's memory, while a missing page stops it.
    pub fn with_paging<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match call() {
                Err(Error::FAULT) => self.resolve_copy_fault().unwrap_or(Err(Error::FAULT))?,
                result => return result,
            }
        }
    }

    /// Where `path` starts. An absolute one does not look at `directory`.
    fn start(&self, directory: Fd, path: &[u8]) -> Result<FileRef> {
        if directory == Fd::CWD || path.starts_with(b"/") {
            self.paths.get(&self.cx, Anchor::WorkingDirectory)
        } else {
            self.files.get(&self.cx, directory)
        }
    }

    /// The file behind `link`. It takes the right to look into that process.
    fn follow(&self, Link { pid, kind }: Link) -> Result<FileRef> {
        let cx = &self.cx;
        let gone = |error| if error == Error::SRCH { Error::NOENT } else { error };
        let process = self.shim.process(cx, pid).map_err(gone)?;
        let resources = process.resources.lock(cx);
        crate::procfs::check_insight(self, &process).map_err(gone)?;
        let resources = resources.as_ref().ok_or(Error::NOENT)?;
        match kind {
            LinkKind::Executable => {
                let file = resources.executable.clone().ok_or(Error::NOENT)?;
                Ok(FileRef::adopt(self.shim, cx, file))
            }
            LinkKind::WorkingDirectory => resources.paths.get(cx, Anchor::WorkingDirectory),
            LinkKind::Root => resources.paths.get(cx, Anchor::Root),
            LinkKind::Descriptor(number) => {
                resources.files.get(cx, Fd(number.cast_signed())).map_err(|_| Error::NOENT)
            }
        }
    }
}

fn handle_of(directory: &FileRef) -> Result<Handle> {
    directory.node().ok_or(Error::NOTDIR)
}

impl Fd {
    /// For a syscall that takes only a descriptor, to which `AT_FDCWD` is just a bad one.
    pub fn explicit(self) -> Result<Self> {
        if self == Self::CWD { Err(Error::BADF) } else { Ok(self) }
    }
}
