//! Moving data between a program and an open file.
//!
//! Services neither wait nor fault pages in. Both happen here, between calls.

pub mod wait;

use crate::descriptor::{Object, OpenFile, OpenFlags};
use crate::signal::Signal;
use crate::task::Task;
use crate::terminal;
use crate::user::UserAddr;
use mortise_interfaces::stream::{Position, Seek, Stream};
use mortise_service::{Error, Handle, Instant, Readiness, Result, Sequence, Source, Token};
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

/// Makes a call on the service that owns `file`, and repeats it until `deadline` while it is
/// refused. The shim's own files have no service, and give `INVAL`.
#[inline]
pub fn call<T>(
    task: &Task,
    file: &OpenFile,
    deadline: Instant,
    mut call: impl FnMut(&dyn Stream, Handle) -> Result<T>,
) -> Result<T> {
    let peers = &task.shim.peers;
    let (service, opened): (&dyn Stream, _) = match file.object() {
        Object::File(opened) => (peers.fs, opened),
        Object::Pipe(end) => (end.service, &end.opened),
        Object::Report(opened) => (peers.supervisor, opened),
        Object::Terminal => return terminal::call(task, deadline, call),
        Object::Random | Object::Snapshot(_) => return Err(Error::INVAL),
    };
    until_ready(task, opened.token, deadline, || call(service, opened.handle))
}

/// Reads into `buffers`, whose lengths add up to at most [`MAX_TRANSFER_BYTES`]. It waits only
/// while nothing has been read.
pub fn read(task: &Task, file: &OpenFile, position: Position, buffers: &[Buffer]) -> Result<usize> {
    if let Object::Terminal = file.object() {
        return terminal::read(task, deadline(file), position, buffers);
    }
    let mut total = 0;
    for buffer in buffers {
        let mut done = 0;
        loop {
            let rest =
                Buffer { address: buffer.address.offset(done), length: buffer.length - done };
            let deadline = if total == 0 { deadline(file) } else { AT_ONCE };
            let result = read_once(task, file, advance(position, total), rest, deadline);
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

fn read_once(
    task: &Task,
    file: &OpenFile,
    position: Position,
    Buffer { address, length }: Buffer,
    deadline: Instant,
) -> Result<usize> {
    match file.object() {
        Object::Random => task.read_random(address, length),
        Object::Snapshot(text) => text.read(&task.cx, position, address.sink(length)),
        _ => call(task, file, deadline, |service, handle| {
            service.read(&task.cx, handle, position, address.sink(length))
        }),
    }
}

/// Writes all of `sources`, unless a signal, an error or `O_NONBLOCK` ends it sooner.
pub fn write<'a>(
    task: &Task,
    file: &OpenFile,
    position: Position,
    sources: impl IntoIterator<Item = Source<'a>>,
) -> Result<usize> {
    if let Object::Terminal = file.object() {
        terminal::check_write(task)?;
    }
    let mut total = 0;
    for mut rest in sources {
        loop {
            let result = call(task, file, deadline(file), |service, handle| {
                service.write(&task.cx, handle, advance(position, total), rest)
            });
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

/// Moves the offset of `file`, and returns it.
pub fn seek(task: &Task, file: &OpenFile, to: Seek) -> Result<u64> {
    match file.object() {
        Object::Pipe(_) | Object::Terminal => Err(Error::SPIPE),
        Object::Random => Ok(0),
        Object::Snapshot(text) => text.seek(&task.cx, to),
        Object::File(_) | Object::Report(_) => {
            call(task, file, AT_ONCE, |service, handle| service.seek(&task.cx, handle, to))
        }
    }
}

/// What `file` is ready for, and what to sleep on for a change. It takes no call.
pub fn readiness(task: &Task, file: &OpenFile) -> Result<(Readiness, Option<(Token, Sequence)>)> {
    let dead = (Readiness::ERROR | Readiness::HANG_UP, None);
    let token = match file.object() {
        Object::File(opened) | Object::Report(opened) => opened.token,
        Object::Pipe(end) => end.opened.token,
        Object::Terminal => {
            return match terminal::watch(task) {
                Ok((token, seen)) => Ok((seen.readiness(), Some((token, seen)))),
                Err(error) if crate::signal::is_restart(error) => Err(error),
                Err(_) => Ok(dead),
            };
        }
        Object::Random | Object::Snapshot(_) => None,
    };
    let Some(token) = token else { return Ok((Readiness::READABLE | Readiness::WRITABLE, None)) };
    let seen = task.shim.peers.programs.sequence(token);
    Ok(seen.map_or(dead, |seen| (seen.readiness(), Some((token, seen)))))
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
