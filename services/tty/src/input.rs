//! Typed bytes that no program has read yet: whole lines, and then the line being edited.

use mortise_fallible::Vec;
use mortise_interfaces::terminal::Modes;
use mortise_service::{Context, Error, Result, Sink};

const CAPACITY_BYTES: usize = 4096;

/// What a byte means for a reader of lines.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    Plain,
    /// It is the last of its line.
    EndOfLine,
    /// It ends a line without being part of it.
    EndOfFile,
}

pub struct Input {
    bytes: Vec<u8>,
    /// One for each byte.
    marks: Vec<Mark>,
    /// How many bytes belong to whole lines.
    finished: usize,
}

impl Input {
    pub fn new() -> Result<Self> {
        let mut input = Self { bytes: Vec::new(), marks: Vec::new(), finished: 0 };
        input.bytes.reserve(CAPACITY_BYTES)?;
        input.marks.reserve(CAPACITY_BYTES)?;
        Ok(input)
    }

    /// How many more bytes are sure to fit.
    pub fn room(&self) -> usize {
        CAPACITY_BYTES - self.bytes.len()
    }

    /// The line being edited.
    pub fn line(&self) -> &[u8] {
        &self.bytes[self.finished..]
    }

    /// Whether that line is so long that only its end still fits. It then takes nothing else, so
    /// that the buffer never fills with what nobody can read.
    pub fn line_is_full(&self) -> bool {
        self.line().len() >= CAPACITY_BYTES - 1
    }

    /// Adds a byte, for which there must be room.
    pub fn push(&mut self, byte: u8, mark: Mark) {
        self.bytes.push(byte).and(self.marks.push(mark)).expect("the capacity is reserved");
        if mark != Mark::Plain {
            self.finished = self.bytes.len();
        }
    }

    /// Cuts the line being edited down to `length`.
    pub fn truncate_line(&mut self, length: usize) {
        self.bytes.truncate(self.finished + length);
        self.marks.truncate(self.finished + length);
    }

    pub fn clear(&mut self) {
        self.consume(self.bytes.len());
    }

    /// Forgets the lines, on a change to or from canonical mode. There, what is left is one line.
    pub fn regroup(&mut self, modes: &Modes) {
        self.marks.fill(Mark::Plain);
        self.finished = 0;
        if let Some(last) = self.marks.last_mut().filter(|_| modes.is_canonical()) {
            *last = Mark::EndOfLine;
            self.finished = self.bytes.len();
        }
    }

    /// How many bytes reads would give.
    pub fn available(&self, modes: &Modes) -> usize {
        let end = if modes.is_canonical() { self.finished } else { self.bytes.len() };
        self.marks[..end].iter().filter(|&&mark| mark != Mark::EndOfFile).count()
    }

    /// Whether `poll` should say so.
    pub fn is_readable(&self, modes: &Modes) -> bool {
        if modes.is_canonical() {
            return self.finished > 0;
        }
        let enough = if modes.patience().is_zero() { modes.minimum_bytes() } else { 1 };
        self.bytes.len() >= enough.max(1)
    }

    /// Reads from the first line or, outside canonical mode, from all there is.
    pub fn read(&mut self, cx: &Context, modes: &Modes, into: Sink<'_>) -> Result<usize> {
        let (length, hidden) = if modes.is_canonical() {
            let end = self.marks.iter().position(|&mark| mark != Mark::Plain);
            let end = end.ok_or(Error::AGAIN)?;
            if self.marks[end] == Mark::EndOfFile { (end, 1) } else { (end + 1, 0) }
        } else if self.bytes.is_empty() {
            return Err(Error::AGAIN);
        } else {
            (self.bytes.len(), 0)
        };
        let count = cx.copy(into, &self.bytes[..length]);
        if count == 0 && length != 0 {
            return Err(Error::FAULT);
        }
        self.consume(if count == length { count + hidden } else { count });
        Ok(count)
    }

    fn consume(&mut self, count: usize) {
        self.bytes.drain(..count);
        self.marks.drain(..count);
        self.finished = self.finished.saturating_sub(count);
    }
}
