//! A queue of bytes in a chain of buffers. An empty one holds none, and whole buffers pass from one
//! queue to another without being copied.

use super::{Account, Buffer, Charge, SMALLEST_BYTES, Shelf, buffer_size};
use crate::Call;
use mortise_fallible::{Arc, VecDeque};
use mortise_service::{Error, Result, Sink, Source};

/// The size of the largest buffer in a queue.
const LARGEST_BYTES: usize = 64 << 10;

pub struct Queue {
    /// None of them is empty.
    pieces: VecDeque<Piece>,
    length: usize,
    charge: Charge,
    shelf: Shelf,
}

struct Piece {
    buffer: Buffer,
    start: usize,
    end: usize,
}

impl Piece {
    fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    fn len(&self) -> usize {
        self.end - self.start
    }

    /// Appends as much as fits and can be copied. Says how much, and whether that was all it tried.
    fn append(&mut self, call: &Call, from: Source<'_>) -> (usize, bool) {
        let room = &mut self.buffer[self.end..];
        let wanted = room.len().min(from.len());
        let count = if wanted == 0 { 0 } else { call.cx.copy(room, from) };
        self.end += count;
        (count, count == wanted)
    }
}

impl Queue {
    pub fn new(account: &Arc<Account>, shelf: Shelf) -> Self {
        Self { pieces: VecDeque::new(), length: 0, charge: Charge::nothing(account), shelf }
    }

    /// An empty queue with the same owner.
    pub fn sibling(&self) -> Self {
        Self::new(self.charge.account(), self.shelf)
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Whether the owner can pay for more.
    pub fn is_affordable(&mut self) -> bool {
        self.charge.grow(SMALLEST_BYTES).then(|| self.charge.shrink(SMALLEST_BYTES)).is_some()
    }

    /// Appends `from`, and returns how much. It stops at a missing page and where the owner can pay
    /// for no more. If that leaves nothing, the error is `FAULT` or `NOBUFS`.
    pub fn push(&mut self, call: &Call, from: Source<'_>) -> Result<usize> {
        let last = self.pieces.len().wrapping_sub(1);
        let (mut done, mut is_whole) =
            self.pieces.get_mut(last).map_or((0, true), |last| last.append(call, from));
        self.length += done;
        while is_whole && done < from.len() {
            let Some(mut piece) = self.new_piece(call, from.len() - done) else { break };
            let count;
            (count, is_whole) = piece.append(call, from.skip(done));
            done += count;
            if count == 0 { self.retire(call, piece) } else { self.add(piece) }
        }
        match done {
            0 if !is_whole => Err(Error::FAULT),
            0 if !from.is_empty() => Err(Error::NOBUFS),
            _ => Ok(done),
        }
    }

    /// The same for the service's own bytes, which mostly fit in the last buffer.
    #[inline]
    pub fn push_slice(&mut self, call: &Call, bytes: &[u8]) -> Result<usize> {
        if let Some(last) = self.pieces.get_mut(self.pieces.len().wrapping_sub(1))
            && let Some(room) = last.buffer.get_mut(last.end..last.end + bytes.len())
        {
            room.copy_from_slice(bytes);
            (last.end, self.length) = (last.end + bytes.len(), self.length + bytes.len());
            return Ok(bytes.len());
        }
        self.push(call, bytes.into())
    }

    /// Like [`Queue::push`], but it fails unless all of `from` is appended. A part may have been.
    pub fn push_all(&mut self, call: &Call, mut from: Source<'_>) -> Result<()> {
        while !from.is_empty() {
            from = from.skip(self.push(call, from)?);
        }
        Ok(())
    }

    /// A buffer that is paid for, and has a place in the chain. Buffers grow with the queue. An
    /// empty queue can always have a small one, so that every connection makes progress.
    fn new_piece(&mut self, call: &Call, wanted: usize) -> Option<Piece> {
        self.pieces.reserve(1).ok()?;
        let mut size = buffer_size(wanted.max(self.length).min(LARGEST_BYTES));
        if !self.charge.grow(size) {
            size = self.is_empty().then_some(SMALLEST_BYTES)?;
            self.charge.force(size);
        }
        let buffer = self.shelf.take(call, size).inspect_err(|_| self.charge.shrink(size)).ok()?;
        Some(Piece { buffer, start: 0, end: 0 })
    }

    fn add(&mut self, piece: Piece) {
        let length = piece.len();
        if self.pieces.push_back(piece).is_ok() {
            self.length += length;
        }
    }

    fn retire(&mut self, call: &Call, piece: Piece) {
        self.charge.shrink(piece.buffer.len());
        self.shelf.put(call, piece.buffer);
    }

    /// The bytes from `offset` on.
    pub fn slices(&self, mut offset: usize) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().filter_map(move |piece| {
            let skipped = offset.min(piece.len());
            offset -= skipped;
            Some(&piece.bytes()[skipped..]).filter(|rest| !rest.is_empty())
        })
    }

    /// Copies the bytes from `offset` on, and returns how many.
    pub fn peek(&self, call: &Call, offset: usize, mut into: Sink<'_>) -> usize {
        let mut done = 0;
        for slice in self.slices(offset) {
            let count = call.cx.copy(into.reborrow().skip(done), slice);
            done += count;
            if count < slice.len() || done == into.len() {
                break;
            }
        }
        done
    }

    /// Drops the first `count` bytes, or as many as there are.
    pub fn discard(&mut self, call: &Call, mut count: usize) {
        while count > 0
            && let Some(first) = self.pieces.get_mut(0)
        {
            let dropped = count.min(first.len());
            first.start += dropped;
            (count, self.length) = (count - dropped, self.length - dropped);
            if first.len() == 0
                && let Some(piece) = self.pieces.pop_front()
            {
                self.retire(call, piece);
            }
        }
    }

    /// Drops all but the first `length` bytes.
    pub fn truncate(&mut self, call: &Call, length: usize) {
        while self.length > length
            && let Some(mut last) = self.pieces.pop_back()
        {
            self.length -= last.len();
            last.end = last.start + length.saturating_sub(self.length);
            if last.len() == 0 { self.retire(call, last) } else { self.add(last) }
        }
    }

    /// How many of the first `count` bytes fill whole buffers.
    pub fn whole_buffers(&self, count: usize) -> usize {
        let ends = self.pieces.iter().scan(0, |end, piece| {
            *end += piece.len();
            Some(*end)
        });
        ends.take_while(|&end| end <= count).last().unwrap_or(0)
    }

    /// Moves the first `count` bytes of `from` here, as far as the owner can pay, and returns how
    /// many.
    pub fn take_from(&mut self, call: &Call, from: &mut Self, count: usize) -> usize {
        let mut left = count;
        while left > 0
            && let Some(first) = from.pieces.front()
        {
            let (length, size) = (first.len(), first.buffer.len());
            // A queue of buffers that are mostly empty would cost far more than its length.
            let is_worth_it = length <= left && (self.is_empty() || length * 2 > size);
            if is_worth_it && self.pieces.reserve(1).is_ok() && self.charge.grow(size) {
                from.charge.shrink(size);
                from.length -= length;
                from.pieces.pop_front().into_iter().for_each(|piece| self.add(piece));
                left -= length;
                continue;
            }
            let bytes = &first.bytes()[..length.min(left)];
            let Ok(copied) = self.push(call, bytes.into()) else { break };
            from.discard(call, copied);
            left -= copied;
        }
        count - left
    }
}
