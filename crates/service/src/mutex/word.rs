//! A lock's word: zero, or the owning thread. `tests/models.rs` includes this file with `loom`'s atomic.

use super::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Set beside the owner while another thread may be asleep on the word.
const CONTENDED: u32 = 1 << 31;

/// Takes the lock if it is free.
#[inline]
pub fn try_take(word: &AtomicU32, thread: u32) -> bool {
    word.compare_exchange(0, thread, Acquire, Relaxed).is_ok()
}

/// Takes the lock. `sleep_if` must sleep only if the word still has the value that it is given.
#[inline]
pub fn contend(word: &AtomicU32, thread: u32, sleep_if: impl Fn(u32)) {
    // A thread that has waited cannot know that it was the last, so it keeps the mark.
    while let Err(owner) = word.compare_exchange(0, thread | CONTENDED, Acquire, Relaxed) {
        if word.compare_exchange(owner, owner | CONTENDED, Relaxed, Relaxed).is_ok() {
            sleep_if(owner | CONTENDED);
        }
    }
}

/// Gives the lock up, and says whether one sleeper must be woken.
#[inline]
pub fn release(word: &AtomicU32) -> bool {
    word.swap(0, Release) & CONTENDED != 0
}
