//! The library's own lock.

use crate::link::{CX, RUNNER};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use mortise_native::Runner;
use mortise_service::Instant;

/// A mutex that enters the kernel only when threads meet at it.
pub type Lock<T> = lock_api::Mutex<Word, T>;

const FREE: u32 = 0;
const TAKEN: u32 = 1;
const WANTED: u32 = 2;

/// The state of a [`Lock`].
pub struct Word(AtomicU32);

// SAFETY: only a thread that finds the word `FREE`, and changes it, goes on.
unsafe impl lock_api::RawMutex for Word {
    const INIT: Self = Self(AtomicU32::new(FREE));
    type GuardMarker = lock_api::GuardSend;

    fn try_lock(&self) -> bool {
        self.0.compare_exchange(FREE, TAKEN, Acquire, Relaxed).is_ok()
    }

    fn lock(&self) {
        if self.try_lock() {
            return;
        }
        while self.0.swap(WANTED, Acquire) != FREE {
            // While a signal is due the thread cannot sleep, but the owner has to run.
            if RUNNER.word_wait(CX, self.0.as_ptr() as u64, WANTED, Instant::NEVER).is_err() {
                let _ = RUNNER.give_way(CX);
            }
        }
    }

    unsafe fn unlock(&self) {
        if self.0.swap(FREE, Release) == WANTED {
            let _ = RUNNER.word_wake(CX, self.0.as_ptr() as u64, 1);
        }
    }
}
