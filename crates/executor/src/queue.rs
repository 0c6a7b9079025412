//! The program's side of the queue: its slots, its two lists and its bell.

use alloc::{boxed::Box, vec::Vec};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::task::Waker;
use mortise_native::Runner;
use mortise_native::queue::{Queue, SLOTS, Slot};
use mortise_posix::direct::{CX, Lock, RUNNER};
use mortise_service::{Error, Instant, Result};

// SAFETY: it consists of atomic integers.
static QUEUE: Queue = unsafe { core::mem::zeroed() };

/// A bit for each slot that is in use. The lowest free one is taken, so few pages are touched.
static TAKEN: [AtomicU64; SLOTS as usize / 64] = [const { AtomicU64::new(0) }; _];
static OWNERS: [Lock<Option<Owner>>; SLOTS as usize] = [const { Lock::new(None) }; _];

static CALLS: AtomicU64 = AtomicU64::new(0);
static TRAPS: AtomicU64 = AtomicU64::new(0);

/// Who learns of a call's completion. Once it has completed, there is none.
pub enum Owner {
    Task(Waker),
    /// Its task has gone. This keeps its buffers meanwhile, and then frees the slot.
    Executor(Box<dyn FnOnce() + Send>),
}

/// What the executor has done since the program began.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    /// The calls that it has queued.
    pub calls: u64,
    /// The traps that it has made to sleep, to wake a thread or a worker, and to cancel.
    pub traps: u64,
}

/// Reads the counts.
pub fn counts() -> Counts {
    Counts { calls: CALLS.load(Relaxed), traps: TRAPS.load(Relaxed) }
}

fn runner() -> impl Runner {
    TRAPS.fetch_add(1, Relaxed);
    RUNNER
}

pub fn open() -> Result<()> {
    match RUNNER.queue_open(CX, &raw const QUEUE as u64) {
        Err(Error::BUSY) => Ok(()),
        opened => opened,
    }
}

pub fn slot(number: u32) -> &'static Slot {
    &QUEUE.slots[number as usize - 1]
}

/// The use of one slot.
pub struct Ticket(u32);

impl Ticket {
    pub fn take() -> Result<Self> {
        let claim = |(first, word): (u32, &AtomicU64)| {
            let before = word.try_update(SeqCst, Relaxed, |bits| Some(bits | bits.checked_add(1)?));
            before.ok().map(|bits| Self(first + bits.trailing_ones()))
        };
        (1..).step_by(64).zip(&TAKEN).find_map(claim).ok_or(Error::NOBUFS)
    }

    pub fn number(&self) -> u32 {
        self.0
    }

    pub fn owner(&self) -> &'static Lock<Option<Owner>> {
        &OWNERS[self.0 as usize - 1]
    }

    /// Hands the slot, which has been filled, to the workers.
    pub fn submit(&self, waker: Waker) {
        *self.owner().lock() = Some(Owner::Task(waker));
        QUEUE.submitted.update(SeqCst, Relaxed, |last| {
            slot(self.0).next.store(last, Relaxed);
            self.0
        });
        CALLS.fetch_add(1, Relaxed);
        if QUEUE.worker_sleeps.load(SeqCst) != 0 && QUEUE.worker_sleeps.swap(0, SeqCst) != 0 {
            let _ = runner().queue_wake(CX);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        TAKEN[(self.0 as usize - 1) / 64].fetch_and(!(1 << ((self.0 - 1) % 64)), SeqCst);
    }
}

pub fn cancel(number: u32) {
    // If it fails, the process is ending.
    let _ = runner().queue_cancel(CX, number);
}

pub fn cancel_all() {
    let is_taken = |index: &u32| TAKEN[*index as usize / 64].load(SeqCst) >> (index % 64) & 1 != 0;
    (0..SLOTS).filter(is_taken).for_each(|index| cancel(index + 1));
}

pub fn has_completions() -> bool {
    QUEUE.completed.load(SeqCst) != 0
}

/// Tells the owners of the calls that have completed, in their order.
pub fn reap() {
    if !has_completions() {
        return;
    }
    let last = Some(QUEUE.completed.swap(0, SeqCst));
    let list = core::iter::successors(last, |&it| Some(slot(it.max(1)).next.load(Relaxed)));
    for number in list.take_while(|&it| it != 0).collect::<Vec<_>>().into_iter().rev() {
        let owner = OWNERS[number as usize - 1].lock().take();
        match owner {
            Some(Owner::Task(waker)) => waker.wake(),
            Some(Owner::Executor(finish)) => finish(),
            None => {}
        }
    }
}

/// Wakes up to `most` threads that are in [`sleep_unless`].
pub fn ring(most: u32) {
    core::sync::atomic::fence(SeqCst);
    if QUEUE.sleepers.load(SeqCst) != 0 {
        QUEUE.bell.fetch_add(1, SeqCst);
        let _ = runner().word_wake(CX, QUEUE.bell.as_ptr() as u64, most);
    }
}

/// Sleeps until the bell rings, or until the deadline that `quiet_until` gives.
pub fn sleep_unless(quiet_until: impl FnOnce() -> Option<Instant>) -> Result<()> {
    let rung = QUEUE.bell.load(SeqCst);
    QUEUE.sleepers.fetch_add(1, SeqCst);
    let sleep = |deadline| runner().word_wait(CX, QUEUE.bell.as_ptr() as u64, rung, deadline);
    let slept = quiet_until().map_or(Ok(()), sleep);
    QUEUE.sleepers.fetch_sub(1, SeqCst);
    slept
}
