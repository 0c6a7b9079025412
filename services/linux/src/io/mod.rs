//! Moving data between a program and an open file.
//!
//! Services neither wait nor fault pages in. Both happen here, between calls.

pub mod files;
pub mod relay;
pub mod wait;
pub mod watch;

use crate::descriptor::{Kind, OpenFile, OpenFlags, Served};
use crate::signal::Signal;
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use linux_raw_sys::ioctl;
use mortise_interfaces::stream::Position;
use mortise_service::{Context, Error, Instant, Result, Sink, Source};
use wait::{AT_ONCE, until_ready};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most that one syscall moves, as on Linux.
pub const MAX_TRANSFER_BYTES: usize = 0x7fff_f000;

/// A range of the program's memory, laid out as `struct iovec`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Buffer {
    pub address: UserAddr,
    pub length: usize,
}

/// How long a call on `file` may wait.
pub fn deadline(file: &OpenFile) -> Instant {
    if file.flags().contains(OpenFlags::NONBLOCK) { AT_ONCE } else { Instant::NEVER }
}

/// Where a read or a write takes place, and until when it may wait.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub position: Position,
    pub deadline: Instant,
}

impl Transfer {
    /// At `position` in `file`, waiting as its flags say.
    pub fn new(file: &OpenFile, position: Position) -> Self {
        Self { position, deadline: deadline(file) }
    }
}

/// [`read_with`] on [`Kind::try_read`], sleeping on the token.
#[inline]
pub fn read_bytes<K: Kind + ?Sized>(
    task: &Task,
    kind: &K,
    transfer: Transfer,
    buffers: &[Buffer],
) -> Result<usize> {
    read_with(task, transfer, buffers, |Transfer { position, deadline }, mut into| {
        until_ready(task, kind.token(task), deadline, || {
            kind.try_read(task, position, into.reborrow())
        })
    })
}

/// Fills `buffers`, whose lengths add up to at most [`MAX_TRANSFER_BYTES`], from `read`. It lets
/// that wait only while nothing has been read.
#[inline]
pub fn read_with(
    task: &Task,
    transfer: Transfer,
    buffers: &[Buffer],
    mut read: impl FnMut(Transfer, Sink<'_>) -> Result<usize>,
) -> Result<usize> {
    let mut total = 0;
    for buffer in buffers {
        let mut done = 0;
        loop {
            let rest =
                Buffer { address: buffer.address.offset(done), length: buffer.length - done };
            let deadline = if total == 0 { transfer.deadline } else { AT_ONCE };
            let position = advance(transfer.position, total);
            let result = read(Transfer { position, deadline }, rest.address.sink(rest.length));
            let result = result.and_then(|count| within(count, rest.length));
            let count = result.unwrap_or(0);
            (done, total) = (done + count, total + count);
            match result {
                Ok(_) if done == buffer.length => break,
                Ok(0) => return Ok(total),
                Ok(_) if task.resolve_copy_fault() == Some(Ok(())) => {}
                Ok(_) => return Ok(total),
                Err(error) => match recover(task, error) {
                    Ok(()) => {}
                    Err(error) => return partial(total, error),
                },
            }
        }
    }
    Ok(total)
}

/// [`write_with`] on [`Kind::try_write`], sleeping on the token.
#[inline]
pub fn write_bytes<K: Kind + ?Sized>(
    task: &Task,
    kind: &K,
    transfer: Transfer,
    sources: &[Source<'_>],
) -> Result<usize> {
    write_with(task, transfer.position, sources, |position, from| {
        until_ready(task, kind.token(task), transfer.deadline, || {
            kind.try_write(task, position, from)
        })
    })
}

/// Passes all of `sources` to `write`, unless that fails. `PIPE` comes with its signal.
#[inline]
pub fn write_with(
    task: &Task,
    position: Position,
    sources: &[Source<'_>],
    mut write: impl FnMut(Position, Source<'_>) -> Result<usize>,
) -> Result<usize> {
    let mut total = 0;
    for mut rest in sources.iter().copied() {
        loop {
            let result = write(advance(position, total), rest);
            match result.and_then(|count| within(count, rest.len())) {
                Ok(count) if count == rest.len() => {
                    total += count;
                    break;
                }
                Ok(0) => return Ok(total),
                Ok(count) => {
                    (rest, total) = (rest.skip(count), total + count);
                    // If the page cannot be had, the next call says so.
                    let _ = task.resolve_copy_fault();
                }
                Err(Error::PIPE) => {
                    task.raise(Signal::PIPE);
                    return partial(total, Error::PIPE);
                }
                Err(error) => match recover(task, error) {
                    Ok(()) => {}
                    Err(error) => return partial(total, error),
                },
            }
        }
    }
    Ok(total)
}

/// Passes an `ioctl` to a service, lending it what the request's number says of the argument.
pub fn control(task: &Task, served: Served, request: u32, argument: UserAddr) -> Result<u64> {
    let (direction, bytes) = match request {
        // These are older than that encoding.
        ioctl::FIONREAD | ioctl::TIOCOUTQ | ioctl::FIGETBSZ | ioctl::BLKSSZGET => {
            (linux::_IOC_READ, 4)
        }
        ioctl::FIOQSIZE | ioctl::BLKGETSIZE => (linux::_IOC_READ, 8),
        _ => (
            request >> linux::_IOC_DIRSHIFT,
            request >> linux::_IOC_SIZESHIFT & linux::_IOC_SIZEMASK,
        ),
    };
    let lent = |way| if direction & way == 0 { 0 } else { bytes as usize };
    task.with_paging(|| {
        let input = argument.source(lent(linux::_IOC_WRITE));
        let output = argument.sink(lent(linux::_IOC_READ));
        served.service.control(&task.cx, served.opened.handle, request, argument.0, input, output)
    })
}

/// Copies as a service does: it returns how much, or `FAULT` if a missing page let nothing through.
pub fn copy_some<'a, 'b>(
    cx: &Context,
    to: impl Into<Sink<'a>>,
    from: impl Into<Source<'b>>,
) -> Result<usize> {
    let (to, from) = (to.into(), from.into());
    let wanted = to.len().min(from.len());
    match cx.copy(to, from) {
        0 if wanted != 0 => Err(Error::FAULT),
        count => Ok(count),
    }
}

/// The length of all of `buffers`.
pub fn total_bytes(buffers: &[Buffer]) -> usize {
    buffers.iter().map(|buffer| buffer.length).sum()
}

/// Copies what fits of `bytes` into `buffers`, after their first `skipped`, and returns how much.
pub fn scatter(task: &Task, buffers: &[Buffer], mut skipped: usize, bytes: &[u8]) -> Result<usize> {
    let mut done = 0;
    for buffer in buffers {
        let start = skipped.min(buffer.length);
        let piece = &bytes[done..bytes.len().min(done + buffer.length - start)];
        task.write_bytes(buffer.address.offset(start), piece)?;
        (skipped, done) = (skipped - start, done + piece.len());
    }
    Ok(done)
}

/// Checks a service's claim to have moved `count` of `length` bytes.
pub fn within(count: usize, length: usize) -> Result<usize> {
    if count <= length { Ok(count) } else { Err(Error::IO) }
}

/// The result of a transfer that `error` ended after `total` bytes.
pub fn partial(total: usize, error: Error) -> Result<usize> {
    if total == 0 { Err(error) } else { Ok(total) }
}

/// Succeeds if `error` came from a missing page, which is now present.
fn recover(task: &Task, error: Error) -> Result<()> {
    if error == Error::FAULT { task.resolve_copy_fault().unwrap_or(Err(error)) } else { Err(error) }
}

fn advance(position: Position, bytes: usize) -> Position {
    match position {
        Position::At(offset) => Position::At(offset.saturating_add(bytes as u64)),
        moving => moving,
    }
}
