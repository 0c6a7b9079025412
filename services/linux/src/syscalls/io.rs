//! Reading, writing and seeking.

use crate::descriptor::{Fd, FileRef, OpenFile, OpenFlags};
use crate::io::wait::AT_ONCE;
use crate::io::{self, Buffer, MAX_TRANSFER_BYTES, Transfer};
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use linux_raw_sys::general::{RWF_APPEND, RWF_DSYNC, RWF_HIPRI, RWF_NOWAIT, RWF_SYNC};
use mortise_fallible::Vec;
use mortise_interfaces::pipes::ATOMIC_WRITE_BYTES;
use mortise_interfaces::stream::{Position, Seek};
use mortise_service::system::Space;
use mortise_service::{Error, Result, Source};
use zerocopy::IntoBytes;

const RWF_NOAPPEND: u32 = 0x20;
/// The flags of `preadv2` and `pwritev2`. `RWF_HIPRI` is a hint.
const FLAGS: u32 = RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_NOWAIT | RWF_APPEND | RWF_NOAPPEND;

pub fn read(task: &mut Task, fd: Fd, address: UserAddr, length: usize) -> Result<usize> {
    let file = readable(task, fd)?;
    file.kind().read(task, Transfer::new(&file, Position::Current), &[buffer(address, length)?])
}

pub fn pread(task: &mut Task, fd: Fd, address: UserAddr, length: usize, at: i64) -> Result<usize> {
    let (file, position) = placed(task, fd, Some(at), OpenFlags::reads)?;
    let buffers = [buffer(address, length)?];
    file.kind().read(task, transfer(&file, position, &buffers, 0)?, &buffers)
}

pub fn readv(task: &mut Task, fd: Fd, vector: UserAddr, count: u32) -> Result<usize> {
    read_vector(task, fd, vector, count, None, 0)
}

pub fn preadv(task: &mut Task, fd: Fd, vector: UserAddr, count: u32, at: i64) -> Result<usize> {
    read_vector(task, fd, vector, count, Some(at), 0)
}

pub fn preadv2(
    task: &mut Task,
    fd: Fd,
    vector: UserAddr,
    count: u32,
    at: i64,
    _high: u64,
    flags: u32,
) -> Result<usize> {
    read_vector(task, fd, vector, count, Some(at).filter(|&at| at != -1), flags)
}

fn read_vector(
    task: &Task,
    fd: Fd,
    vector: UserAddr,
    count: u32,
    at: Option<i64>,
    flags: u32,
) -> Result<usize> {
    let (file, position) = placed(task, fd, at, OpenFlags::reads)?;
    match &buffers(task, vector, count)?[..] {
        [] => Ok(0),
        buffers => file.kind().read(task, transfer(&file, position, buffers, flags)?, buffers),
    }
}

pub fn write(task: &mut Task, fd: Fd, address: UserAddr, length: usize) -> Result<usize> {
    let file = writable(task, fd)?;
    let Buffer { address, length } = buffer(address, length)?;
    let appends = file.flags().contains(OpenFlags::APPEND);
    let transfer = Transfer::new(&file, if appends { Position::End } else { Position::Current });
    io::files::write(task, &file, transfer, &[address.source(length)])
}

pub fn pwrite(task: &mut Task, fd: Fd, address: UserAddr, length: usize, at: i64) -> Result<usize> {
    let (file, position) = placed(task, fd, Some(at), OpenFlags::writes)?;
    write_buffers(task, &file, position, &[buffer(address, length)?], 0)
}

pub fn writev(task: &mut Task, fd: Fd, vector: UserAddr, count: u32) -> Result<usize> {
    write_vector(task, fd, vector, count, None, 0)
}

pub fn pwritev(task: &mut Task, fd: Fd, vector: UserAddr, count: u32, at: i64) -> Result<usize> {
    write_vector(task, fd, vector, count, Some(at), 0)
}

pub fn pwritev2(
    task: &mut Task,
    fd: Fd,
    vector: UserAddr,
    count: u32,
    at: i64,
    _high: u64,
    flags: u32,
) -> Result<usize> {
    write_vector(task, fd, vector, count, Some(at).filter(|&at| at != -1), flags)
}

fn write_vector(
    task: &Task,
    fd: Fd,
    vector: UserAddr,
    count: u32,
    at: Option<i64>,
    flags: u32,
) -> Result<usize> {
    let (file, position) = placed(task, fd, at, OpenFlags::writes)?;
    match &buffers(task, vector, count)?[..] {
        [] => Ok(0),
        buffers => write_buffers(task, &file, position, buffers, flags),
    }
}

pub fn lseek(task: &mut Task, fd: Fd, distance: i64, whence: u32) -> Result<u64> {
    let file = task.file(fd)?;
    if whence <= linux::SEEK_MAX && file.kind().is_stream() {
        return Err(Error::SPIPE);
    }
    let to = match whence {
        linux::SEEK_SET => Seek::Start(offset(distance)?),
        linux::SEEK_CUR => Seek::Current(distance),
        linux::SEEK_END => Seek::End(distance),
        linux::SEEK_DATA => Seek::Data(offset(distance).map_err(|_| Error::NXIO)?),
        linux::SEEK_HOLE => Seek::Hole(offset(distance).map_err(|_| Error::NXIO)?),
        _ => return Err(Error::INVAL),
    };
    i64::try_from(file.kind().seek(task, to)?).map(i64::cast_unsigned).map_err(|_| Error::OVERFLOW)
}

/// The file that `fd` names, if its access mode `allows` it, and the position that `at` stands for.
#[inline(always)]
fn placed(
    task: &Task,
    fd: Fd,
    at: Option<i64>,
    allows: fn(OpenFlags) -> bool,
) -> Result<(FileRef, Position)> {
    let position = at.map(offset).transpose()?.map_or(Position::Current, Position::At);
    let file = task.file(fd)?;
    if at.is_some() && file.kind().is_stream() {
        return Err(Error::SPIPE);
    }
    if allows(file.flags()) { Ok((file, position)) } else { Err(Error::BADF) }
}

/// Checks that a transfer ends at an offset that exists, and applies its `RWF_` flags.
#[inline]
pub(super) fn transfer(
    file: &OpenFile,
    position: Position,
    buffers: &[Buffer],
    flags: u32,
) -> Result<Transfer> {
    if let Position::At(start) = position {
        offset((start + io::total_bytes(buffers) as u64).cast_signed())?;
    }
    // `fs` cannot promise not to wait for a disk.
    if flags & !FLAGS != 0 || (flags & RWF_NOWAIT != 0 && !file.kind().is_stream()) {
        return Err(Error::OPNOTSUPP);
    }
    if flags & RWF_APPEND != 0 && flags & RWF_NOAPPEND != 0 {
        return Err(Error::INVAL);
    }
    let deadline = if flags & RWF_NOWAIT == 0 { io::deadline(file) } else { AT_ONCE };
    Ok(Transfer { position, deadline })
}

#[inline]
fn write_buffers(
    task: &Task,
    file: &OpenFile,
    position: Position,
    buffers: &[Buffer],
    flags: u32,
) -> Result<usize> {
    write_as(task, file, transfer(file, position, buffers, flags)?, buffers, flags)
}

/// Writes `buffers`. If they are short they go in one call, and so are not mixed with others'.
#[inline]
pub(super) fn write_as(
    task: &Task,
    file: &OpenFile,
    mut transfer: Transfer,
    buffers: &[Buffer],
    flags: u32,
) -> Result<usize> {
    let position = transfer.position;
    // As on Linux, appending overrides even the offset of a `pwrite`.
    if flags & RWF_APPEND != 0
        || (file.flags().contains(OpenFlags::APPEND) && flags & RWF_NOAPPEND == 0)
    {
        transfer.position = Position::End;
    }
    // `fs` moves the offset when it appends, which a write at a position must not do.
    let kept = match (position, transfer.position) {
        (Position::At(_), Position::End) => Some(file.kind().seek(task, Seek::Current(0))?),
        _ => None,
    };
    let write = |sources: &[Source<'_>]| io::files::write(task, file, transfer, sources);
    let lend = |buffer: &Buffer| buffer.address.source(buffer.length);
    let total = io::total_bytes(buffers);
    let written = if let [buffer] = buffers {
        write(&[lend(buffer)])
    } else if total <= ATOMIC_WRITE_BYTES
        && let Ok(bytes) = gather(task, buffers, total)
    {
        write(&[bytes[..].into()])
    } else {
        write(&Vec::collect(buffers.iter().map(lend))?)
    }?;
    if let Some(offset) = kept {
        file.kind().seek(task, Seek::Start(offset))?;
    }
    if flags & (RWF_DSYNC | RWF_SYNC) != 0 {
        io::files::flush(task, file)?;
    }
    Ok(written)
}

fn gather(task: &Task, buffers: &[Buffer], total: usize) -> Result<Vec<u8>> {
    let (mut bytes, mut done) = (zeroed(total)?, 0);
    for buffer in buffers {
        task.read_bytes(buffer.address, &mut bytes[done..][..buffer.length])?;
        done += buffer.length;
    }
    Ok(bytes)
}

#[inline(always)]
pub(super) fn readable(task: &Task, fd: Fd) -> Result<FileRef> {
    let file = task.files.get(&task.cx, fd)?;
    if file.flags().reads() { Ok(file) } else { Err(Error::BADF) }
}

#[inline(always)]
pub(super) fn writable(task: &Task, fd: Fd) -> Result<FileRef> {
    let file = task.files.get(&task.cx, fd)?;
    if file.flags().writes() { Ok(file) } else { Err(Error::BADF) }
}

pub(super) fn offset(value: i64) -> Result<u64> {
    value.try_into().map_err(|_| Error::INVAL)
}

/// Checks that a range lies where programs have memory, and cuts it to what one syscall moves.
pub(super) fn buffer(address: UserAddr, length: usize) -> Result<Buffer> {
    if address.offset(length).0 > Space::END {
        return Err(Error::FAULT);
    }
    Ok(Buffer { address, length: length.min(MAX_TRANSFER_BYTES) })
}

/// Reads an array of `struct iovec`, and does the same to it.
pub(super) fn buffers(task: &Task, vector: UserAddr, count: u32) -> Result<Vec<Buffer>> {
    if count > linux::UIO_MAXIOV {
        return Err(Error::INVAL);
    }
    let mut buffers = zeroed::<Buffer>(count as usize)?;
    task.read_bytes(vector, buffers.as_mut_bytes())?;
    if buffers.iter().any(|buffer| buffer.length > isize::MAX as usize) {
        return Err(Error::INVAL);
    }
    let mut left = MAX_TRANSFER_BYTES;
    for entry in buffers.iter_mut() {
        entry.length = buffer(entry.address, entry.length)?.length.min(left);
        left -= entry.length;
    }
    buffers.retain(|buffer| buffer.length > 0);
    Ok(buffers)
}

/// An array to read a program's into.
pub(super) fn zeroed<T: Default>(length: usize) -> Result<Vec<T>> {
    let mut array = Vec::new();
    array.resize_with(length, T::default)?;
    Ok(array)
}
