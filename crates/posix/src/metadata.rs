//! Reading and changing what is known about files.

use crate::descriptors;
use crate::file::Object;
use crate::link::{CX, FS};
use crate::paths::{self, Path};
use linux_raw_sys::general::{self as linux, stat, statfs, timespec};
use mortise_interfaces::files::{
    Change, FileKind, Lookup, MAX_NAME_BYTES, Metadata, NewTime, Timestamp,
};
use mortise_service::{Error, PAGE_BYTES, Result};

const SECTORS_A_PAGE: u64 = PAGE_BYTES as u64 / 512;

/// A file's descriptor, as a path.
pub fn itself(fd: i32) -> Path<'static> {
    Path { from: fd, text: b"" }
}

/// `into` is all zeros.
pub fn describe(path: Path, flags: u32, into: &mut stat) -> Result<()> {
    let lookup = paths::lookup(flags)?;
    into.st_blksize = PAGE_BYTES as _;
    if path.text.is_empty() && lookup.contains(Lookup::EMPTY) && path.from != linux::AT_FDCWD {
        let file = descriptors::get(path.from)?;
        if let Ok(node) = file.node() {
            return FS.describe(CX, node).map(|metadata| fill(into, &metadata));
        }
        let (kind, inode) = match &file.object {
            Object::Served(served) => (served.kind, served.inode),
            Object::Void(_) => (FileKind::Character, 0),
            _ => (FileKind::Regular, 0),
        };
        (into.st_mode, into.st_ino, into.st_nlink) = ((kind as u32) << 12 | 0o600, inode, 1);
        return Ok(());
    }
    path.walk(|view| FS.stat(CX, view, path.text, lookup)).map(|metadata| fill(into, &metadata))
}

fn fill(to: &mut stat, from: &Metadata) {
    (to.st_dev, to.st_rdev) = (from.volume.encode().into(), from.device.encode().into());
    (to.st_ino, to.st_nlink) = (from.inode, from.links as _);
    to.st_mode = (from.kind as u32) << 12 | u32::from(from.mode);
    (to.st_uid, to.st_gid) = (from.user, from.group);
    (to.st_size, to.st_blocks) = (from.bytes as _, (from.pages * SECTORS_A_PAGE) as _);
    let split = |time: Timestamp| (time.seconds as _, time.nanoseconds.into());
    (to.st_atime, to.st_atime_nsec) = split(from.accessed);
    (to.st_mtime, to.st_mtime_nsec) = split(from.modified);
    (to.st_ctime, to.st_ctime_nsec) = split(from.changed);
}

/// `into` is all zeros.
pub fn describe_volume(path: Path, flags: u32, into: &mut statfs) -> Result<()> {
    let lookup = paths::lookup(flags)?;
    let usage = path.walk(|view| FS.usage(CX, view, path.text, lookup))?;
    (into.f_type, into.f_flags) = (usage.magic.into(), usage.mount.bits().into());
    (into.f_bsize, into.f_frsize) = (PAGE_BYTES as _, PAGE_BYTES as _);
    (into.f_blocks, into.f_bfree) = (usage.pages as _, usage.free_pages as _);
    into.f_bavail = usage.free_pages.saturating_sub(usage.withheld_pages) as _;
    (into.f_files, into.f_ffree) = (usage.inodes as _, usage.free_inodes as _);
    into.f_namelen = MAX_NAME_BYTES as _;
    Ok(())
}

fn change(path: Path, flags: u32, change: Change) -> Result<()> {
    let lookup = paths::lookup(flags)?;
    path.walk(|view| FS.change(CX, view, path.text, lookup, change))
}

pub fn set_mode(path: Path, flags: u32, mode: u32) -> Result<()> {
    change(path, flags, Change::Mode(mode as u16 & 0o7777))
}

/// An id, unless it is the one that stands for no change.
pub fn given(id: u32) -> Option<u32> {
    (id != u32::MAX).then_some(id)
}

pub fn set_owner(path: Path, flags: u32, user: u32, group: u32) -> Result<()> {
    change(path, flags, Change::Owner { user: given(user), group: given(group) })
}

pub fn set_size(path: Path, bytes: i64) -> Result<()> {
    change(path, 0, Change::Size(bytes.try_into().or(Err(Error::INVAL))?))
}

pub fn set_times(path: Path, flags: u32, times: Option<&[timespec; 2]>) -> Result<()> {
    let new = |index: usize| match times.map(|times| (times[index].tv_sec, times[index].tv_nsec)) {
        Some((seconds, part @ 0..1_000_000_000)) => {
            Ok(NewTime::At(Timestamp { seconds, nanoseconds: part as u32 }))
        }
        Some((_, part)) if part == linux::UTIME_OMIT.into() => Ok(NewTime::Keep),
        Some((_, part)) if part != linux::UTIME_NOW.into() => Err(Error::INVAL),
        _ => Ok(NewTime::Now),
    };
    change(path, flags, Change::Times { accessed: new(0)?, modified: new(1)? })
}
