//! The memory through which a program makes calls without a trap.
//!
//! Calls travel in numbered slots, on two lock-free lists: one to the runner's workers and one
//! back. Any number of threads push, with one compare-and-swap. A taker swaps the whole list out
//! and reverses it, so calls keep their order, and no link is followed while it can still change.
//!
//! Each side says when it sleeps, and the other enters the kernel only then.

use core::mem::offset_of;
use core::sync::atomic::{AtomicU32, AtomicU64};
use core::time::Duration;

/// How many calls can be under way. Slots are numbered from 1, and 0 ends a list.
pub const SLOTS: u32 = 4096;

/// The shared memory. It starts as zeros.
#[repr(C)]
pub struct Queue {
    /// The slot that was submitted last.
    pub submitted: AtomicU32,
    /// Not zero while a submission must be followed by `Runner::queue_wake`.
    pub worker_sleeps: AtomicU32,
    /// The slot that completed last.
    pub completed: AtomicU32,
    /// How many of the program's threads sleep on `bell`, or are about to.
    pub sleepers: AtomicU32,
    /// If any do, it is changed and woken after a completion.
    pub bell: AtomicU32,
    /// Slot `n` is at `n - 1`.
    pub slots: [Slot; SLOTS as usize],
}

/// One call, with the same parts as in a trap.
#[repr(C)]
pub struct Slot {
    /// The slot that was pushed before this one.
    pub next: AtomicU32,
    /// The outcome.
    pub status: AtomicU32,
    /// The head. Its endpoint is not the runner.
    pub head: AtomicU64,
    /// Unless this is zero, a call that would block is made again whenever this token changes.
    pub token: AtomicU64,
    /// The descriptors.
    pub buffers: [AtomicU64; 12],
    /// The arguments, and then the answer.
    pub words: [AtomicU64; 48],
}

impl Queue {
    /// How far from the start `slot` is.
    pub const fn offset_of(slot: u32) -> usize {
        offset_of!(Self, slots) + (slot as usize - 1) * size_of::<Slot>()
    }
}

/// How long to look for work before sleeping. It grows while work comes soon enough for spinning to
/// catch it, and shrinks to nothing while it does not.
#[derive(Clone, Copy, Debug)]
pub struct Spin {
    budget: Duration,
    limit: Duration,
}

impl Spin {
    const SHORTEST: Duration = Duration::from_micros(20);
    const LONGEST: Duration = Duration::from_millis(2);

    /// With one core nobody spins, since the other side could not run meanwhile.
    pub const fn new(cores: usize) -> Self {
        let limit = if cores > 1 { Self::LONGEST } else { Duration::ZERO };
        Self { budget: limit, limit }
    }

    /// How long to spin now.
    pub const fn budget(&self) -> Duration {
        self.budget
    }

    /// Notes that work came after a `lull`.
    pub fn learn(&mut self, lull: Duration) {
        self.budget = if lull <= self.limit {
            self.budget.max(lull * 2).max(Self::SHORTEST).min(self.limit)
        } else if self.budget > Self::SHORTEST {
            self.budget / 2
        } else {
            Duration::ZERO
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spinning_stops_when_work_is_rare_and_returns_with_it() {
        let mut spin = Spin::new(2);
        (0..8).for_each(|_| spin.learn(Duration::from_secs(1)));
        assert_eq!(spin.budget(), Duration::ZERO);
        spin.learn(Duration::from_micros(300));
        assert_eq!(spin.budget(), Duration::from_micros(600));
        spin.learn(Duration::from_micros(1500));
        assert_eq!(spin.budget(), Spin::LONGEST);
    }

    #[test]
    fn one_core_never_spins() {
        let mut spin = Spin::new(1);
        spin.learn(Duration::ZERO);
        assert_eq!(spin.budget(), Duration::ZERO);
    }
}
