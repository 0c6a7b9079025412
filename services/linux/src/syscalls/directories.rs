//! Listing directories, and a process's place among them.

use crate::descriptor::{Fd, Object};
use crate::io::within;
use crate::paths::{Anchor, PathBuffer};
use crate::procfs;
use crate::task::Task;
use crate::user::UserAddr;
use mortise_interfaces::files::{Listing, Lookup, OpenFlags};
use mortise_interfaces::processes::Privileges;
use mortise_interfaces::stream::Seek;
use mortise_service::{Error, Result};

pub fn getdents64(task: &mut Task, fd: Fd, into: UserAddr, length: u32) -> Result<usize> {
    let (file, length, peers) = (task.file(fd)?, length as usize, &task.shim.peers);
    let Object::File(directory) = file.object() else { return Err(Error::NOTDIR) };
    match task.with_paging(|| peers.fs.list(&task.cx, directory.handle, into.sink(length)))? {
        Listing::Written(count) => {
            // If a missing page ended the listing early, the next call deals with it.
            peers.programs.take_copy_fault();
            within(count, length)
        }
        Listing::Numbered { pid, what, base, next } => {
            let (count, next) = procfs::list_numbered(task, (pid, what), base, next, into, length)?;
            peers.fs.seek(&task.cx, directory.handle, Seek::Start(next)).map(|_| count)
        }
    }
}

/// The older record is as long as the newer, but has the kind in its last byte and not before the name.
#[cfg(target_arch = "x86_64")]
pub fn getdents(task: &mut Task, fd: Fd, into: UserAddr, length: u32) -> Result<usize> {
    const LENGTH_OFFSET: usize = 16;
    const KIND_OFFSET: usize = 18;
    let (total, mut done) = (getdents64(task, fd, into, length)?, 0);
    while done < total {
        let (record, mut buffer) = (into.offset(done), [0; 280]);
        let bytes = usize::from(task.read::<u16>(record.offset(LENGTH_OFFSET))?);
        // Another thread of the program may have overwritten it.
        let rest = buffer.get_mut(KIND_OFFSET..bytes).filter(|rest| !rest.is_empty());
        let rest = rest.ok_or(Error::FAULT)?;
        task.read_bytes(record.offset(KIND_OFFSET), rest)?;
        rest.rotate_left(1);
        task.write_bytes(record.offset(KIND_OFFSET), rest)?;
        done += bytes;
    }
    Ok(total)
}

pub fn chdir(task: &mut Task, path: UserAddr) -> Result<()> {
    let directory = task.open_in_fs(
        Fd::CWD,
        PathBuffer::new().read(task, path)?,
        Lookup::FOLLOW,
        OpenFlags::SEARCH,
    )?;
    task.paths.set(&task.cx, Anchor::WorkingDirectory, &directory);
    Ok(())
}

pub fn fchdir(task: &mut Task, fd: Fd) -> Result<()> {
    let directory = task.open_in_fs(fd.explicit()?, b"", Lookup::EMPTY, OpenFlags::SEARCH)?;
    task.paths.set(&task.cx, Anchor::WorkingDirectory, &directory);
    Ok(())
}

pub fn chroot(task: &mut Task, path: UserAddr) -> Result<()> {
    let directory = task.open_in_fs(
        Fd::CWD,
        PathBuffer::new().read(task, path)?,
        Lookup::FOLLOW,
        OpenFlags::SEARCH,
    )?;
    task.require(Privileges::SYS_CHROOT)?;
    task.paths.set(&task.cx, Anchor::Root, &directory);
    Ok(())
}

/// Returns the length of the path with its NUL.
pub fn getcwd(task: &mut Task, into: UserAddr, length: usize) -> Result<usize> {
    let (cx, room) = (&task.cx, length.saturating_sub(1));
    let (root, here) =
        (task.paths.get(cx, Anchor::Root)?, task.paths.get(cx, Anchor::WorkingDirectory)?);
    let (from, to) = root.node().zip(here.node()).ok_or(Error::NOENT)?;
    let count = task.with_paging(|| task.shim.peers.fs.path(cx, from, to, into.sink(room)))?;
    task.write(into.offset(within(count, room)?), &0u8).map(|()| count + 1)
}

pub fn umask(task: &mut Task, mask: u16) -> Result<u16> {
    Ok(task.paths.set_umask(mask))
}
