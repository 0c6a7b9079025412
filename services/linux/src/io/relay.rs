//! Moving data between two open files, through a buffer of the shim's.
//!
//! Nothing is taken from a pipe, and no offset moves, until the target has accepted the data. Other
//! streams cannot be asked twice, so no more is read from them than a writable pipe has room for.

use super::wait::{AT_ONCE, until_ready};
use super::watch::Watch;
use super::{Transfer, files, partial, within};
use crate::descriptor::{Object, OpenFile, OpenFlags, PipeEnd};
use crate::signal::Signal;
use crate::task::Task;
use mortise_fallible::Vec;
use mortise_interfaces::pipes::ATOMIC_WRITE_BYTES;
use mortise_interfaces::stream::{Position, Seek};
use mortise_service::{Error, Instant, Readiness, Result};

/// The most that is held at a time, and so the most that `tee` copies.
const PIECE_BYTES: usize = 64 * 1024;

/// One of the two files.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub file: &'a OpenFile,
    /// Where to start. Without it the file's own offset is used, and moved.
    pub offset: Option<u64>,
}

impl Side<'_> {
    pub fn pipe(&self) -> Option<&PipeEnd> {
        if let Object::Pipe(end) = self.file.object() { Some(end) } else { None }
    }

    /// The offset at which a file that is no stream starts.
    pub fn start(&self, task: &Task) -> Result<u64> {
        self.offset.map_or_else(|| self.file.kind().seek(task, Seek::Current(0)), Ok)
    }
}

/// What becomes of the data in a source that is a pipe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Original {
    Taken,
    Left,
}

/// A transfer between two files.
pub struct Relay<'a> {
    pub from: Side<'a>,
    pub to: Side<'a>,
    pub original: Original,
    /// Until when to wait for a pipe, while nothing has been moved.
    pub deadline: Instant,
}

impl Relay<'_> {
    /// Moves up to `count` bytes, and returns how many.
    pub fn run(&self, task: &Task, count: usize) -> Result<usize> {
        let Self { from, to, .. } = self;
        if to.file.flags().contains(OpenFlags::APPEND) && to.pipe().is_none()
            || !(from.file.holds_bytes() && to.file.holds_bytes())
        {
            return Err(Error::INVAL);
        }
        let start = if from.file.kind().is_stream() { None } else { Some(from.start(task)?) };
        let count = count.min(match self.original {
            Original::Taken => super::MAX_TRANSFER_BYTES,
            Original::Left => PIECE_BYTES,
        });
        let most =
            if start.is_some() || from.pipe().is_some() { PIECE_BYTES } else { ATOMIC_WRITE_BYTES };
        let mut buffer = Vec::new();
        buffer.resize_with(count.min(most), || 0)?;
        let mut moved = 0;
        while moved < count {
            let piece = &mut buffer[..(count - moved).min(most)];
            match self.step(task, start, moved, piece) {
                Ok(length) if length == piece.len() && !task.has_signal() => moved += length,
                Ok(length) => {
                    moved += length;
                    break;
                }
                Err(error) => {
                    partial(moved, error)?;
                    break;
                }
            }
        }
        if let (Some(start), None, 1..) = (start, from.offset, moved) {
            from.file.kind().seek(task, Seek::Start(start.saturating_add(moved as u64)))?;
        }
        Ok(moved)
    }

    /// Moves one piece after the first `moved` bytes.
    fn step(
        &self,
        task: &Task,
        start: Option<u64>,
        moved: usize,
        piece: &mut [u8],
    ) -> Result<usize> {
        let deadline = if moved == 0 { self.deadline } else { AT_ONCE };
        let after = |start: Option<u64>| {
            start
                .map_or(Position::Current, |start| Position::At(start.saturating_add(moved as u64)))
        };
        let patience = if self.from.pipe().is_some() || moved > 0 {
            deadline
        } else {
            super::deadline(self.from.file)
        };
        loop {
            if self.to.pipe().is_some() {
                await_room(task, self.to.file, deadline)?;
            }
            let data = match self.fetch(task, after(start), patience, piece)? {
                [] => return Ok(0),
                data => data,
            };
            let written = self.deliver(task, after(self.to.offset), data);
            if let (Some(end), Original::Taken) = (self.from.pipe(), self.original) {
                end.service.settle(&task.cx, end.opened.handle, written.unwrap_or(0))?;
            }
            // Another writer may have taken the room in a pipe.
            if written != Err(Error::AGAIN) || self.to.pipe().is_none() {
                return written;
            }
        }
    }

    /// Fills the start of `piece` from the source. What a pipe lends has to be settled.
    fn fetch<'p>(
        &self,
        task: &Task,
        position: Position,
        deadline: Instant,
        piece: &'p mut [u8],
    ) -> Result<&'p [u8]> {
        let (cx, source) = (&task.cx, self.from.file.kind());
        let length = until_ready(task, source.token(task), deadline, || {
            let into = (&mut *piece).into();
            match (self.from.pipe(), self.original) {
                (Some(end), Original::Taken) => end.service.borrow(cx, end.opened.handle, into),
                (Some(end), Original::Left) => end.service.peek(cx, end.opened.handle, into),
                (None, _) => source.try_read(task, position, into),
            }
        });
        let length =
            length.map_err(|error| if error == Error::ISDIR { Error::INVAL } else { error })?;
        Ok(&piece[..within(length, piece.len())?])
    }

    /// Offers `data` to the target. It waits for a pipe only if the source cannot be asked again.
    fn deliver(&self, task: &Task, position: Position, data: &[u8]) -> Result<usize> {
        let mut transfer = Transfer::new(self.to.file, position);
        match self.to.pipe() {
            Some(end) if self.from.pipe().is_some() || !self.from.file.kind().is_stream() => {
                return write_some(task, end, data);
            }
            Some(_) => transfer.deadline = Instant::NEVER,
            None => {}
        }
        files::write(task, self.to.file, transfer, &[data.into()])
    }
}

/// Waits until a write to `pipe` would not.
pub fn await_room(task: &Task, pipe: &OpenFile, deadline: Instant) -> Result<()> {
    let mut watch = Watch::new();
    while !pipe.kind().watch(task, &mut watch)?.intersects(Readiness::WRITABLE | Readiness::ERROR) {
        if deadline == AT_ONCE {
            return Err(Error::AGAIN);
        }
        watch.sleep(task, deadline)?;
    }
    Ok(())
}

/// Writes as much as the pipe has room for.
fn write_some(task: &Task, end: &PipeEnd, data: &[u8]) -> Result<usize> {
    let written = end.service.write(&task.cx, end.opened.handle, Position::Current, data.into());
    if written == Err(Error::PIPE) {
        task.raise(Signal::PIPE);
    }
    within(written?, data.len())
}
