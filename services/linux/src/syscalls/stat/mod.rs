//! Asking about files and volumes.

mod layout;

use crate::descriptor::Fd;
use crate::paths::{PathBuffer, Reached, lookup_from};
use crate::task::Task;
use crate::user::UserAddr;
use layout::{Stat, Statfs, Statx};
use linux_raw_sys::general as linux;
use mortise_interfaces::files::{
    Access, DeviceNumber, FileKind, Lookup, Metadata, MountFlags, Timestamp, VolumeUsage,
};
use mortise_service::{Error, Result};

pub fn fstat(task: &mut Task, fd: Fd, into: UserAddr) -> Result<()> {
    task.write(into, &Stat::from(&describe(task, fd.explicit()?, b"", Lookup::EMPTY)?))
}

pub fn newfstatat(
    task: &mut Task,
    directory: Fd,
    path: UserAddr,
    into: UserAddr,
    flags: u32,
) -> Result<()> {
    task.write(into, &Stat::from(&describe_at(task, directory, path, flags)?))
}

/// It reports the basic fields, whichever were asked for.
pub fn statx(
    task: &mut Task,
    directory: Fd,
    path: UserAddr,
    flags: u32,
    wanted: u32,
    into: UserAddr,
) -> Result<()> {
    report_statx(task, flags, wanted, into, || describe_at(task, directory, path, flags))
}

/// The same, for a path that has been read.
pub(super) fn statx_of(
    task: &Task,
    directory: Fd,
    path: &[u8],
    flags: u32,
    wanted: u32,
    into: UserAddr,
) -> Result<()> {
    report_statx(task, flags, wanted, into, || describe(task, directory, path, lookup(flags)?))
}

#[inline]
fn report_statx(
    task: &Task,
    flags: u32,
    wanted: u32,
    into: UserAddr,
    describe: impl FnOnce() -> Result<Metadata>,
) -> Result<()> {
    let synchronisation = flags & linux::AT_STATX_SYNC_TYPE;
    if wanted & linux::STATX__RESERVED != 0 || synchronisation == linux::AT_STATX_SYNC_TYPE {
        return Err(Error::INVAL);
    }
    task.write(into, &Statx::from(&describe()?))
}

#[inline]
fn lookup(flags: u32) -> Result<Lookup> {
    lookup_from(flags, linux::AT_NO_AUTOMOUNT | linux::AT_STATX_SYNC_TYPE)
}

fn describe_at(task: &Task, directory: Fd, path: UserAddr, flags: u32) -> Result<Metadata> {
    let lookup = lookup(flags)?;
    // This is how the C library asks about a descriptor.
    if lookup.contains(Lookup::EMPTY) && (path.is_null() || task.read::<u8>(path)? == 0) {
        return describe(task, directory, b"", lookup);
    }
    look_up(task, directory, PathBuffer::new().read(task, path)?, lookup)
}

#[inline(always)]
fn describe(task: &Task, directory: Fd, path: &[u8], lookup: Lookup) -> Result<Metadata> {
    if path.is_empty()
        && lookup.contains(Lookup::EMPTY)
        && let Ok(file) = task.files.get(&task.cx, directory)
        && let Some(handle) = file.node()
    {
        return task.shim.peers.fs.describe(&task.cx, handle);
    }
    look_up(task, directory, path, lookup)
}

fn look_up(task: &Task, directory: Fd, path: &[u8], lookup: Lookup) -> Result<Metadata> {
    Ok(
        match task.at(directory, path, lookup, |fs, view| fs.stat(&task.cx, view, path, lookup))? {
            Reached::Done(metadata) => metadata,
            // `pipe` keeps no owner and no times.
            Reached::Pipe(pipe) => Metadata {
                volume: pipe.label.volume(),
                inode: pipe.label.inode(),
                kind: pipe.label.kind().unwrap_or(FileKind::Regular),
                mode: pipe.label.mode(),
                links: 1,
                user: task.credentials.user.effective,
                group: task.credentials.group.effective,
                device: DeviceNumber::default(),
                bytes: 0,
                pages: 0,
                accessed: Timestamp::default(),
                modified: Timestamp::default(),
                changed: Timestamp::default(),
                mount: MountFlags::empty(),
            },
        },
    )
}

pub fn statfs(task: &mut Task, path: UserAddr, into: UserAddr) -> Result<()> {
    report_usage(task, Fd::CWD, PathBuffer::new().read(task, path)?, Lookup::FOLLOW, into)
}

pub fn fstatfs(task: &mut Task, fd: Fd, into: UserAddr) -> Result<()> {
    report_usage(task, fd.explicit()?, b"", Lookup::EMPTY, into)
}

fn report_usage(
    task: &Task,
    directory: Fd,
    path: &[u8],
    lookup: Lookup,
    into: UserAddr,
) -> Result<()> {
    let usage = match task
        .at(directory, path, lookup, |fs, view| fs.usage(&task.cx, view, path, lookup))?
    {
        Reached::Done(usage) => usage,
        Reached::Pipe(pipe) => VolumeUsage {
            magic: pipe.label.magic(),
            volume: pipe.label.volume(),
            ..Default::default()
        },
    };
    task.write(into, &Statfs::from(&usage))
}

pub fn faccessat(task: &mut Task, directory: Fd, path: UserAddr, mode: u32) -> Result<()> {
    faccessat2(task, directory, path, mode, 0)
}

pub fn faccessat2(
    task: &mut Task,
    directory: Fd,
    path: UserAddr,
    mode: u32,
    flags: u32,
) -> Result<()> {
    let access = u8::try_from(mode).ok().and_then(Access::from_bits).ok_or(Error::INVAL)?;
    let lookup = lookup_from(flags, linux::AT_EACCESS)?;
    let mut buffer = PathBuffer::new();
    let path = buffer.read(task, path)?;
    let mut cx = task.cx;
    if flags & linux::AT_EACCESS == 0 {
        cx.caller.identity.user = task.credentials.user.real;
        cx.caller.identity.group = task.credentials.group.real;
    }
    match task.at(directory, path, lookup, |fs, view| fs.access(&cx, view, path, lookup, access))? {
        Reached::Pipe(_) if access.contains(Access::EXECUTE) => Err(Error::ACCES),
        Reached::Pipe(_) | Reached::Done(()) => Ok(()),
    }
}
