//! Reading, writing and seeking.

use crate::descriptor::{Fd, FileRef, Object, OpenFile, OpenFlags};
use crate::io::{self, Buffer, MAX_TRANSFER_BYTES, Transfer};
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use mortise_fallible::Vec;
use mortise_interfaces::pipes::ATOMIC_WRITE_BYTES;
use mortise_interfaces::stream::{Position, Seek};
use mortise_service::system::Space;
use mortise_service::{Error, Result};
use zerocopy::IntoBytes;

/// The most that `sendfile` holds at a time.
const RELAY_BYTES: usize = 16 * 1024;

pub fn read(task: &mut Task, fd: Fd, address: UserAddr, length: usize) -> Result<usize> {
    let file = readable(task, fd)?;
    file.kind().read(task, Transfer::new(&file, Position::Current), &[buffer(address, length)?])
}

pub fn pread(task: &mut Task, fd: Fd, address: UserAddr, length: usize, at: i64) -> Result<usize> {
    let position = Position::At(offset(at)?);
    let file = seekable(task, fd).and_then(|()| readable(task, fd))?;
    file.kind().read(task, Transfer::new(&file, position), &[buffer(address, length)?])
}

pub fn readv(task: &mut Task, fd: Fd, vector: UserAddr, count: u32) -> Result<usize> {
    let file = readable(task, fd)?;
    file.kind().read(task, Transfer::new(&file, Position::Current), &buffers(task, vector, count)?)
}

pub fn preadv(task: &mut Task, fd: Fd, vector: UserAddr, count: u32, at: i64) -> Result<usize> {
    let position = Position::At(offset(at)?);
    let file = seekable(task, fd).and_then(|()| readable(task, fd))?;
    file.kind().read(task, Transfer::new(&file, position), &buffers(task, vector, count)?)
}

pub fn write(task: &mut Task, fd: Fd, address: UserAddr, length: usize) -> Result<usize> {
    let file = writable(task, fd)?;
    write_buffers(task, &file, Position::Current, &[buffer(address, length)?])
}

pub fn pwrite(task: &mut Task, fd: Fd, address: UserAddr, length: usize, at: i64) -> Result<usize> {
    let position = Position::At(offset(at)?);
    let file = seekable(task, fd).and_then(|()| writable(task, fd))?;
    write_buffers(task, &file, position, &[buffer(address, length)?])
}

pub fn writev(task: &mut Task, fd: Fd, vector: UserAddr, count: u32) -> Result<usize> {
    let file = writable(task, fd)?;
    write_buffers(task, &file, Position::Current, &buffers(task, vector, count)?)
}

pub fn pwritev(task: &mut Task, fd: Fd, vector: UserAddr, count: u32, at: i64) -> Result<usize> {
    let position = Position::At(offset(at)?);
    let file = seekable(task, fd).and_then(|()| writable(task, fd))?;
    write_buffers(task, &file, position, &buffers(task, vector, count)?)
}

pub fn lseek(task: &mut Task, fd: Fd, distance: i64, whence: u32) -> Result<u64> {
    let file = task.file(fd)?;
    if whence <= linux::SEEK_MAX && is_stream(&file) {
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

/// Only a file of `fs` can be the source. Programs fall back to `read` and `write` on `EINVAL`.
pub fn sendfile(task: &mut Task, to: Fd, from: Fd, at: UserAddr, count: usize) -> Result<usize> {
    let given = task.read_optional::<i64>(at)?;
    let source = readable(task, from)?;
    if given.is_some() && is_stream(&source) {
        return Err(Error::SPIPE);
    }
    let target = writable(task, to)?;
    let appends = target.flags().contains(OpenFlags::APPEND);
    if !matches!(source.object(), Object::File(_)) || appends || count > isize::MAX as usize {
        return Err(Error::INVAL);
    }
    let start = match given {
        Some(start) => offset(start)?,
        None => source.kind().seek(task, Seek::Current(0))?,
    };
    let sent = relay(task, &target, &source, start, count.min(MAX_TRANSFER_BYTES))?;
    let end = start.saturating_add(sent as u64);
    if given.is_some() {
        task.write(at, &end)?;
    } else if sent > 0 {
        source.kind().seek(task, Seek::Start(end))?;
    }
    Ok(sent)
}

/// Copies up to `count` bytes from `start` in `source`, and leaves its offset alone.
fn relay(
    task: &Task,
    target: &OpenFile,
    source: &OpenFile,
    start: u64,
    count: usize,
) -> Result<usize> {
    let mut bytes = zeroed::<u8>(count.min(RELAY_BYTES))?;
    let mut sent = 0;
    while sent < count {
        let piece = &mut bytes[..(count - sent).min(RELAY_BYTES)];
        let position = Position::At(start.saturating_add(sent as u64));
        let written = source
            .kind()
            .try_read(task, position, (&mut *piece).into())
            .map_err(|error| if error == Error::ISDIR { Error::INVAL } else { error })
            .and_then(|length| match piece.get(..length).ok_or(Error::IO)? {
                [] => Ok(0),
                data => target.kind().write(
                    task,
                    Transfer::new(target, Position::Current),
                    &[data.into()],
                ),
            });
        match written {
            Ok(length) => sent += length,
            Err(error) => return io::partial(sent, error),
        }
        if written != Ok(piece.len()) || task.has_signal() {
            break;
        }
    }
    Ok(sent)
}

/// Writes `buffers`. If they are short they go in one call, and so are not mixed with others'.
fn write_buffers(
    task: &Task,
    file: &OpenFile,
    position: Position,
    buffers: &[Buffer],
) -> Result<usize> {
    // As on Linux, appending overrides even the offset of a `pwrite`.
    let position = if file.flags().contains(OpenFlags::APPEND) { Position::End } else { position };
    let transfer = Transfer::new(file, position);
    if let [buffer] = buffers {
        return file.kind().write(task, transfer, &[buffer.address.source(buffer.length)]);
    }
    let total = buffers.iter().map(|buffer| buffer.length).sum();
    if buffers.len() > 1
        && total <= ATOMIC_WRITE_BYTES
        && let Ok(bytes) = gather(task, buffers, total)
    {
        return file.kind().write(task, transfer, &[bytes[..].into()]);
    }
    let sources = buffers.iter().map(|buffer| buffer.address.source(buffer.length));
    file.kind().write(task, transfer, &Vec::collect(sources)?)
}

fn gather(task: &Task, buffers: &[Buffer], total: usize) -> Result<Vec<u8>> {
    let (mut bytes, mut done) = (zeroed(total)?, 0);
    for buffer in buffers {
        task.read_bytes(buffer.address, &mut bytes[done..][..buffer.length])?;
        done += buffer.length;
    }
    Ok(bytes)
}

fn readable(task: &Task, fd: Fd) -> Result<FileRef> {
    let file = task.files.get(&task.cx, fd)?;
    if file.flags().reads() { Ok(file) } else { Err(Error::BADF) }
}

fn writable(task: &Task, fd: Fd) -> Result<FileRef> {
    let file = task.files.get(&task.cx, fd)?;
    if file.flags().writes() { Ok(file) } else { Err(Error::BADF) }
}

fn seekable(task: &Task, fd: Fd) -> Result<()> {
    if is_stream(&*task.file(fd)?) { Err(Error::SPIPE) } else { Ok(()) }
}

fn is_stream(file: &OpenFile) -> bool {
    file.kind().is_stream()
}

fn offset(value: i64) -> Result<u64> {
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
