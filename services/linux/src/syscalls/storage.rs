//! Where a file's bytes are: on the disk for good, in the cache, or nowhere.

use super::attributes::check_growth;
use crate::descriptor::{Fd, Label, Object, OpenFile, OpenFlags};
use crate::task::Task;
use linux_raw_sys::general as linux;
use mortise_interfaces::files::{Advice, FileKind, SpaceChange};
use mortise_service::{Error, Handle, Result};

/// Also `fdatasync`.
pub fn fsync(task: &mut Task, fd: Fd) -> Result<()> {
    flush(task, &*task.file(fd)?)
}

pub(super) fn flush(task: &Task, file: &OpenFile) -> Result<()> {
    task.shim.peers.fs.flush(&task.cx, served(file).ok_or(Error::INVAL)?)
}

/// As on Linux, it reports no failure.
pub fn sync(task: &mut Task) -> Result<()> {
    let _ = task.shim.peers.fs.flush_volumes(&task.cx, None);
    Ok(())
}

pub fn syncfs(task: &mut Task, fd: Fd) -> Result<()> {
    let file = task.file(fd)?;
    file.node().map_or(Ok(()), |node| task.shim.peers.fs.flush_volumes(&task.cx, Some(node)))
}

/// Write-back that has been started is also waited for.
pub fn sync_file_range(task: &mut Task, fd: Fd, offset: i64, bytes: i64, flags: u32) -> Result<()> {
    write_back(task, &*task.file(fd)?, offset, bytes, flags)
}

pub(super) fn write_back(
    task: &Task,
    file: &OpenFile,
    offset: i64,
    bytes: i64,
    flags: u32,
) -> Result<()> {
    const WRITE: u32 = 2;
    const ALL_FLAGS: u32 = 7;
    if flags & !ALL_FLAGS != 0 || offset < 0 || bytes < 0 || offset.checked_add(bytes).is_none() {
        return Err(Error::INVAL);
    }
    if !matches!(kind(task, file)?, Some(FileKind::Regular | FileKind::Block | FileKind::Directory))
    {
        return Err(Error::SPIPE);
    }
    if flags & WRITE == 0 { Ok(()) } else { advise(task, file, offset, bytes, Advice::Finished) }
}

pub fn fallocate(task: &mut Task, fd: Fd, mode: u32, offset: i64, bytes: i64) -> Result<()> {
    allocate(task, &*task.file(fd)?, mode, offset, bytes)
}

pub(super) fn allocate(
    task: &Task,
    file: &OpenFile,
    mode: u32,
    offset: i64,
    bytes: i64,
) -> Result<()> {
    if offset < 0 || bytes <= 0 {
        return Err(Error::INVAL);
    }
    let how = match (mode & !linux::FALLOC_FL_KEEP_SIZE, mode & linux::FALLOC_FL_KEEP_SIZE != 0) {
        (0, false) => SpaceChange::Allocate,
        (0, true) => SpaceChange::AllocateBeyond,
        (linux::FALLOC_FL_ZERO_RANGE, false) => SpaceChange::Zero,
        (linux::FALLOC_FL_ZERO_RANGE, true) => SpaceChange::ZeroBeyond,
        (linux::FALLOC_FL_PUNCH_HOLE, true) => SpaceChange::PunchHole,
        _ => return Err(Error::OPNOTSUPP),
    };
    if !file.flags().writes() {
        return Err(Error::BADF);
    }
    let Some(handle) = served(file) else {
        return Err(if is_pipe(file) { Error::SPIPE } else { Error::NODEV });
    };
    let (fs, offset, bytes) = (task.shim.peers.fs, offset.cast_unsigned(), bytes.cast_unsigned());
    if matches!(how, SpaceChange::Allocate | SpaceChange::Zero) {
        check_growth(task, offset + bytes, || fs.describe(&task.cx, handle))?;
    }
    fs.change_space(&task.cx, handle, offset, bytes, how)
}

pub fn fadvise64(task: &mut Task, fd: Fd, offset: i64, bytes: i64, advice: u32) -> Result<()> {
    take_advice(task, &*task.file(fd)?, offset, bytes, advice)
}

pub(super) fn take_advice(
    task: &Task,
    file: &OpenFile,
    offset: i64,
    bytes: i64,
    advice: u32,
) -> Result<()> {
    match advice {
        _ if is_pipe(file) => Err(Error::SPIPE),
        _ if bytes < 0 => Err(Error::INVAL),
        linux::POSIX_FADV_WILLNEED => advise(task, file, offset, bytes, Advice::Needed),
        linux::POSIX_FADV_DONTNEED => advise(task, file, offset, bytes, Advice::Unneeded),
        // Read-ahead finds the pattern of access by itself.
        linux::POSIX_FADV_NORMAL..=linux::POSIX_FADV_NOREUSE => Ok(()),
        _ => Err(Error::INVAL),
    }
}

pub fn readahead(task: &mut Task, fd: Fd, offset: i64, bytes: i64) -> Result<()> {
    let file = task.file(fd)?;
    if file.flags().contains(OpenFlags::WRITE_ONLY) {
        return Err(Error::BADF);
    }
    match kind(task, &file)? {
        Some(FileKind::Regular | FileKind::Block) if bytes >= 0 => {
            advise(task, &file, offset, bytes, Advice::Needed)
        }
        _ => Err(Error::INVAL),
    }
}

/// No `bytes` stands for all the rest.
fn advise(task: &Task, file: &OpenFile, offset: i64, bytes: i64, advice: Advice) -> Result<()> {
    let (Some(handle), Ok(offset)) = (served(file), u64::try_from(offset)) else { return Ok(()) };
    let bytes = if bytes == 0 { u64::MAX } else { bytes.cast_unsigned() };
    task.shim.peers.fs.advise(&task.cx, handle, offset, bytes, advice)
}

/// Its handle, if `fs` reads and writes it.
fn served(file: &OpenFile) -> Option<Handle> {
    if let Object::File(opened) = file.object() { Some(opened.handle) } else { None }
}

fn kind(task: &Task, file: &OpenFile) -> Result<Option<FileKind>> {
    file.node().map(|node| Ok(task.shim.peers.fs.describe(&task.cx, node)?.kind)).transpose()
}

fn is_pipe(file: &OpenFile) -> bool {
    matches!(file.kind().label(), Label::Pipe(_))
}
