//! A queue of bytes in one ring, so that any transfer takes at most two copies.
//!
//! The ring starts empty and doubles as it fills. Its owner decides how far.

use core::ops::Range;
use mortise_fallible::Vec;
use mortise_service::{Context, Result, Sink, Source};

/// The size of the first allocation, which is all that most pipes of a shell script need.
const SMALLEST_BYTES: usize = 256;

#[derive(Default)]
pub struct Ring {
    /// Empty, or a power of two long.
    bytes: Vec<u8>,
    start: usize,
    length: usize,
}

impl Ring {
    pub fn len(&self) -> usize {
        self.length
    }

    /// How much can be added without growing.
    pub fn room(&self) -> usize {
        self.bytes.len() - self.length
    }

    /// Makes room for `count` more bytes.
    #[inline]
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        if count > self.room() { self.grow(count) } else { Ok(()) }
    }

    #[cold]
    fn grow(&mut self, count: usize) -> Result<()> {
        let (old, [_, wrapped]) = (self.bytes.len(), self.span(0, self.length));
        let new = (self.length + count).next_power_of_two().max(SMALLEST_BYTES);
        self.bytes.resize_with(new, || 0)?;
        self.bytes.copy_within(wrapped, old);
        Ok(())
    }

    /// Copies `from`, which must fit, to behind the queue, and returns how much could be copied.
    /// It is not part of the queue until [`Ring::commit`].
    #[inline]
    pub fn stage(&mut self, cx: &Context, from: Source<'_>) -> usize {
        let [first, second] = self.span(self.length, from.len());
        let count = cx.copy(&mut self.bytes[first.clone()], from);
        if count < first.len() || second.is_empty() {
            return count;
        }
        count + cx.copy(&mut self.bytes[second], from.skip(count))
    }

    /// Adds the first `count` staged bytes to the queue.
    pub fn commit(&mut self, count: usize) {
        self.length += count;
    }

    /// Moves bytes from the front of the queue, and returns how many could be copied.
    pub fn pop(&mut self, cx: &Context, into: Sink<'_>) -> usize {
        let count = self.peek(cx, into);
        self.discard(count);
        count
    }

    /// Copies bytes from the front of the queue, and returns how many.
    #[inline(always)]
    pub fn peek(&self, cx: &Context, mut into: Sink<'_>) -> usize {
        let [first, second] = self.span(0, self.length.min(into.len()));
        let count = cx.copy(into.reborrow(), &self.bytes[first.clone()]);
        if count < first.len() || second.is_empty() {
            return count;
        }
        count + cx.copy(into.skip(count), &self.bytes[second])
    }

    /// Forgets the first `count` bytes, which must be there.
    pub fn discard(&mut self, count: usize) {
        self.length -= count;
        // Starting over keeps the next transfer in one piece.
        self.start = if self.length == 0 { 0 } else { self.index(count) };
    }

    /// Where the `count` bytes from `offset` in the queue lie: before the wrap, and after it.
    fn span(&self, offset: usize, count: usize) -> [Range<usize>; 2] {
        let start = self.index(offset);
        let before = count.min(self.bytes.len() - start);
        [start..start + before, 0..count - before]
    }

    fn index(&self, offset: usize) -> usize {
        (self.start + offset) & self.bytes.len().saturating_sub(1)
    }
}
