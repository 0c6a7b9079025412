//! Reading, writing and seeking, on any kind of file.

use crate::file::{Direction, File, Object, Served, Void};
use crate::link::{CX, FS, RUNNER};
use crate::{descriptors, messages, signals};
use alloc::vec;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general as linux;
use mortise_interfaces::files::{FileKind, Listing};
use mortise_interfaces::pipes::{End, Pipes};
use mortise_interfaces::stream::{Position, Seek, Stream};
use mortise_native::{Endpoint, Runner};
use mortise_service::{Error, Result};

/// The most that a scattered read takes at once from anything but a regular file.
const SCATTER_BYTES: usize = 64 << 10;

pub fn random(into: &mut [u8]) -> Result<usize> {
    for piece in into.chunks_mut(256) {
        piece.copy_from_slice(&RUNNER.random(CX)?[..piece.len()]);
    }
    Ok(into.len())
}

/// Has `step` move what follows the first so many bytes, until `total` have moved or it moves none.
/// An error counts only if nothing has.
pub fn in_steps(total: usize, mut step: impl FnMut(usize) -> Result<usize>) -> Result<usize> {
    let mut done = step(0)?;
    while (1..total).contains(&done)
        && let Ok(count @ 1..) = step(done)
    {
        done += count;
    }
    Ok(done)
}

fn after(position: Position, done: usize) -> Position {
    if let Position::At(at) = position { Position::At(at + done as u64) } else { position }
}

pub fn at(offset: i64) -> Result<Position> {
    offset.try_into().map(Position::At).or(Err(Error::INVAL))
}

impl File {
    /// Fails unless it is open in a mode other than `excluded`, and can work at `position`.
    fn check(&self, excluded: u32, position: Position) -> Result<()> {
        if self.flags.load(Relaxed) & linux::O_ACCMODE == excluded || self.has(linux::O_PATH) {
            return Err(Error::BADF);
        }
        let seeks = self.node().is_ok() || matches!(self.object, Object::Void(_));
        if position == Position::Current || seeks { Ok(()) } else { Err(Error::SPIPE) }
    }

    fn read(&self, position: Position, into: &mut [u8]) -> Result<usize> {
        self.check(linux::O_WRONLY, position)?;
        match &self.object {
            Object::Served(Served { socket: Some(_), .. }) => {
                messages::receive(self, into, 0, &mut []).map(|it| it.copied_bytes)
            }
            // A page that is absent cuts a read short, where a program expects all of it.
            &Object::Served(Served { endpoint: Endpoint::Fs, handle, .. }) => {
                let total = into.len();
                in_steps(total, |done| {
                    FS.read(CX, handle, after(position, done), (&mut into[done..]).into())
                })
            }
            Object::Served(it) => self.blocking(Direction::In, || {
                it.endpoint.remote().read(CX, it.handle, position, (&mut *into).into())
            }),
            Object::Void(Void::Null) => Ok(0),
            Object::Void(Void::Zero) => {
                into.fill(0);
                Ok(into.len())
            }
            Object::Void(Void::Random) => random(into),
            Object::Text(text) => {
                let mut text = text.lock();
                let count = text.len().min(into.len());
                into.iter_mut().zip(text.drain(..count)).for_each(|(to, byte)| *to = byte);
                Ok(count)
            }
            Object::Counter(counter) => self.blocking(Direction::In, || counter.read(into)),
            Object::Epoll(_) => Err(Error::INVAL),
        }
    }

    fn write(&self, position: Position, from: &[u8]) -> Result<usize> {
        self.check(linux::O_RDONLY, position)?;
        let position = if self.has(linux::O_APPEND) { Position::End } else { position };
        match &self.object {
            Object::Served(Served { socket: Some(_), .. }) => messages::send(self, from, 0, &[]),
            Object::Served(it) => in_steps(from.len(), |done| {
                let (service, position) = (it.endpoint.remote(), after(position, done));
                let write = || service.write(CX, it.handle, position, from[done..].into());
                self.blocking(Direction::Out, write).inspect_err(signals::raise_if_broken)
            }),
            Object::Void(_) => Ok(from.len()),
            Object::Counter(counter) => self.blocking(Direction::Out, || counter.write(from)),
            Object::Text(_) | Object::Epoll(_) => Err(Error::INVAL),
        }
    }
}

pub fn read(fd: i32, position: Position, into: &mut [u8]) -> Result<usize> {
    descriptors::get(fd)?.read(position, into)
}

pub fn write(fd: i32, position: Position, from: &[u8]) -> Result<usize> {
    descriptors::get(fd)?.write(position, from)
}

/// Has `fill` write to one buffer of at most `most` bytes, and spreads that over `pieces`.
pub fn scatter(
    pieces: &mut [&mut [u8]],
    most: usize,
    fill: impl FnOnce(&mut [u8]) -> Result<usize>,
) -> Result<usize> {
    if let [only] = pieces {
        return fill(only);
    }
    let mut whole = vec![0; pieces.iter().map(|piece| piece.len()).sum::<usize>().min(most)];
    let count = fill(&mut whole)?;
    let mut rest = &whole[..count.min(whole.len())];
    for piece in pieces {
        let part = rest.split_off(..piece.len().min(rest.len())).unwrap_or_default();
        piece[..part.len()].copy_from_slice(part);
    }
    Ok(count)
}

pub fn read_scattered(fd: i32, position: Position, pieces: &mut [&mut [u8]]) -> Result<usize> {
    let file = descriptors::get(fd)?;
    let most = if file.node().is_ok() { usize::MAX } else { SCATTER_BYTES };
    scatter(pieces, most, |into| file.read(position, into))
}

/// One call for all the pieces keeps them together in a pipe, a message or a file that is appended to.
pub fn gather<T>(pieces: &[&[u8]], send: impl FnOnce(&[u8]) -> T) -> T {
    if let [only] = pieces { send(only) } else { send(&pieces.concat()) }
}

pub fn seek(fd: i32, offset: i64, whence: u32) -> Result<u64> {
    let from_start = || u64::try_from(offset).or(Err(Error::INVAL));
    let to = match whence {
        linux::SEEK_SET => Seek::Start(from_start()?),
        linux::SEEK_CUR => Seek::Current(offset),
        linux::SEEK_END => Seek::End(offset),
        linux::SEEK_DATA => Seek::Data(from_start()?),
        linux::SEEK_HOLE => Seek::Hole(from_start()?),
        _ => return Err(Error::INVAL),
    };
    match descriptors::get(fd)?.object {
        Object::Served(it) if matches!(it.endpoint, Endpoint::Fs | Endpoint::Supervisor) => {
            it.endpoint.remote().seek(CX, it.handle, to)
        }
        Object::Void(_) => Ok(0),
        _ => Err(Error::SPIPE),
    }
}

pub fn list(fd: i32, into: &mut [u8]) -> Result<usize> {
    match FS.list(CX, descriptors::get(fd)?.node().or(Err(Error::NOTDIR))?, into.into())? {
        Listing::Written(bytes) => Ok(bytes),
        // Only the shim knows those names.
        Listing::Numbered { .. } => Ok(0),
    }
}

pub fn resize(fd: i32, bytes: i64) -> Result<()> {
    FS.resize(CX, descriptors::get(fd)?.node()?, bytes.try_into().or(Err(Error::INVAL))?)
}

pub fn flush(fd: i32) -> Result<()> {
    FS.flush(CX, descriptors::get(fd)?.node()?)
}

pub fn pipe(fds: &mut [i32; 2], flags: u32) -> Result<()> {
    if flags & !(linux::O_CLOEXEC | linux::O_NONBLOCK) != 0 {
        return Err(Error::INVAL);
    }
    let (reader, writer) = Endpoint::Pipe.remote().create(CX)?;
    let open = |(End { opened, pipe }, access): (End, u32)| {
        let like = Served::in_fs(opened.handle, FileKind::Fifo);
        let end = Served { endpoint: Endpoint::Pipe, token: opened.token, inode: pipe, ..like };
        File::new(Object::Served(end), access | flags & linux::O_NONBLOCK)
    };
    let ends = [(reader, linux::O_RDONLY), (writer, linux::O_WRONLY)].map(open);
    descriptors::install_pair(ends, flags).map(|pair| *fds = pair)
}
