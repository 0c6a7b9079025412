//! Changing a file's mode, owner, times and size.

use crate::descriptor::{Fd, Object};
use crate::paths::{PathBuffer, lookup_from};
use crate::task::Task;
use crate::time::Timespec;
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use mortise_interfaces::files::{Change, FileKind, Lookup, Metadata, NewTime, Timestamp};
use mortise_interfaces::processes::Resource;
use mortise_service::{Error, Result};

/// A pipe without a name has no attributes to change.
fn apply(task: &Task, directory: Fd, path: &[u8], lookup: Lookup, change: Change) -> Result<()> {
    task.at(directory, path, lookup, |fs, view| fs.change(&task.cx, view, path, lookup, change))?
        .or(if let Change::Size(_) = change { Error::INVAL } else { Error::PERM })
}

fn change_at(task: &Task, directory: Fd, path: UserAddr, flags: u32, change: Change) -> Result<()> {
    let lookup = lookup_from(flags, 0)?;
    apply(task, directory, PathBuffer::new().read(task, path)?, lookup, change)
}

fn change_open(task: &Task, fd: Fd, change: Change) -> Result<()> {
    task.file(fd).and_then(|_| apply(task, fd, b"", Lookup::EMPTY, change))
}

pub fn fchmod(task: &mut Task, fd: Fd, mode: u16) -> Result<()> {
    change_open(task, fd, Change::Mode(mode))
}

pub fn fchmodat(task: &mut Task, directory: Fd, path: UserAddr, mode: u16) -> Result<()> {
    fchmodat2(task, directory, path, mode, 0)
}

pub fn fchmodat2(
    task: &mut Task,
    directory: Fd,
    path: UserAddr,
    mode: u16,
    flags: u32,
) -> Result<()> {
    change_at(task, directory, path, flags, Change::Mode(mode))
}

/// An id of -1 is left as it is.
fn new_owner(user: u32, group: u32) -> Change {
    let given = |id| (id != u32::MAX).then_some(id);
    Change::Owner { user: given(user), group: given(group) }
}

pub fn fchown(task: &mut Task, fd: Fd, user: u32, group: u32) -> Result<()> {
    change_open(task, fd, new_owner(user, group))
}

pub fn fchownat(
    task: &mut Task,
    directory: Fd,
    path: UserAddr,
    user: u32,
    group: u32,
    flags: u32,
) -> Result<()> {
    change_at(task, directory, path, flags, new_owner(user, group))
}

pub fn utimensat(
    task: &mut Task,
    directory: Fd,
    path: UserAddr,
    times: UserAddr,
    flags: u32,
) -> Result<()> {
    set_times(task, directory, path, task.read_optional(times)?, flags)
}

/// Sets the times of access and modification; without any, both to the present. A null `path`
/// stands for `directory` itself.
pub fn set_times(
    task: &Task,
    directory: Fd,
    path: UserAddr,
    times: Option<[Timespec; 2]>,
    flags: u32,
) -> Result<()> {
    let [accessed, modified] = times.map_or([Ok(NewTime::Now); 2], |times| times.map(new_time));
    let change = match (accessed?, modified?) {
        (NewTime::Keep, NewTime::Keep) => return Ok(()),
        (accessed, modified) => Change::Times { accessed, modified },
    };
    match flags {
        _ if !path.is_null() || directory == Fd::CWD => {
            change_at(task, directory, path, flags, change)
        }
        0 => change_open(task, directory, change),
        _ => Err(Error::INVAL),
    }
}

fn new_time(Timespec { seconds, nanoseconds }: Timespec) -> Result<NewTime> {
    match u32::try_from(nanoseconds) {
        Ok(linux::UTIME_NOW) => Ok(NewTime::Now),
        Ok(linux::UTIME_OMIT) => Ok(NewTime::Keep),
        Ok(nanoseconds @ 0..1_000_000_000) => Ok(NewTime::At(Timestamp { seconds, nanoseconds })),
        _ => Err(Error::INVAL),
    }
}

pub fn truncate(task: &mut Task, path: UserAddr, bytes: i64) -> Result<()> {
    let (bytes, mut buffer) = (bytes.try_into().map_err(|_| Error::INVAL)?, PathBuffer::new());
    let path = buffer.read(task, path)?;
    check_growth(task, bytes, || {
        task.at(Fd::CWD, path, Lookup::FOLLOW, |fs, view| {
            fs.stat(&task.cx, view, path, Lookup::FOLLOW)
        })?
        .or(Error::INVAL)
    })?;
    apply(task, Fd::CWD, path, Lookup::FOLLOW, Change::Size(bytes))
}

/// Applies `RLIMIT_FSIZE` to a file that is to be `bytes` long, unless it is no shorter already.
pub fn check_growth(
    task: &Task,
    bytes: u64,
    describe: impl FnOnce() -> Result<Metadata>,
) -> Result<()> {
    if bytes <= task.process.limit(Resource::FILE_BYTES) {
        return Ok(());
    }
    let file = describe()?;
    if file.kind == FileKind::Regular && bytes > file.bytes {
        task.check_file_size(bytes)
    } else {
        Ok(())
    }
}

pub fn ftruncate(task: &mut Task, fd: Fd, bytes: i64) -> Result<()> {
    let bytes = bytes.try_into().map_err(|_| Error::INVAL)?;
    let file = task.file(fd)?;
    let Object::File(opened) = file.object() else { return Err(Error::INVAL) };
    if file.flags().writes() {
        check_growth(task, bytes, || task.shim.peers.fs.describe(&task.cx, opened.handle))?;
    }
    task.shim.peers.fs.resize(&task.cx, opened.handle, bytes)
}
