//! A queue of words, without a lock, for one producer and one consumer at a time.

use crate::Word;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

// Two counts, which only rise, come before the slots.
const PUSHED: usize = 0;
const POPPED: usize = 1;

pub const HEAD_WORDS: usize = 2;

/// A ring at the start of some words, which are enough for it.
pub struct Ring<'a, W, const SLOTS: u64>(pub &'a [W]);

impl<W: Word, const SLOTS: u64> Ring<'_, W, SLOTS> {
    #[inline]
    fn slot(&self, count: u64) -> &W {
        &self.0[HEAD_WORDS + (count % SLOTS) as usize]
    }

    /// How many words wait, as the producer sees it.
    #[inline]
    pub fn len(&self) -> u64 {
        self.0[PUSHED].load(Relaxed).wrapping_sub(self.0[POPPED].load(Acquire)).min(SLOTS)
    }

    /// Appends `words`, for which the producer has seen room.
    #[inline]
    pub fn extend(&self, words: impl IntoIterator<Item = u64>) {
        let mut pushed = self.0[PUSHED].load(Relaxed);
        for word in words {
            self.slot(pushed).store(word, Relaxed);
            pushed = pushed.wrapping_add(1);
        }
        self.0[PUSHED].store(pushed, Release);
    }

    /// Hands the oldest words to `take`, up to `most` of them, and returns how many.
    #[inline]
    pub fn consume(&self, most: u64, mut take: impl FnMut(u64)) -> u64 {
        let popped = self.0[POPPED].load(Relaxed);
        let count = self.0[PUSHED].load(Acquire).wrapping_sub(popped).min(most);
        (0..count).for_each(|index| take(self.slot(popped.wrapping_add(index)).load(Relaxed)));
        self.0[POPPED].store(popped.wrapping_add(count), Release);
        count
    }
}
