//! Threads that sleep on a word of a program's memory.

use crate::task::Task;
use crate::user::UserAddr;
use mortise_fallible::Vec;
use mortise_interfaces::processes::Pid;
use mortise_service::programs::ThreadId;
use mortise_service::{Error, Instant, Mutex, PAGE_BYTES, Result};

/// The bit set that matches every other.
pub const ANY: u32 = !0;

/// Which word a thread sleeps on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// A word that only one address space uses.
    Private { space: usize, address: UserAddr },
    /// A word that others may map at any address. The shim does not know frames, so this stands
    /// for the words at this offset in all pages, and a wake-up reaches the sleepers on them all.
    /// Programs must expect to be woken for nothing.
    Shared { offset: usize },
}

impl Key {
    pub fn private(task: &Task, address: UserAddr) -> Self {
        Self::Private { space: core::ptr::from_ref(&*task.memory).addr(), address }
    }

    pub fn shared(address: UserAddr) -> Self {
        Self::Shared { offset: address.0 as usize % PAGE_BYTES }
    }
}

struct Sleeper {
    key: Key,
    bits: u32,
    tid: Pid,
    thread: Option<ThreadId>,
}

/// The sleepers, longest first.
#[derive(Default)]
pub struct Futexes(Mutex<Vec<Sleeper>>);

impl Futexes {
    /// Sleeps until a wake-up for `key` that has one of `bits`, if `check` passes. No wake-up that
    /// comes after the check is lost.
    pub fn wait(
        &self,
        task: &Task,
        key: Key,
        bits: u32,
        deadline: Instant,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (cx, tid) = (&task.cx, task.tid);
        let thread = task.process.signals.lock(cx).thread(tid).id;
        self.0.lock(cx).push(Sleeper { key, bits, tid, thread })?;
        let mut outcome = check();
        loop {
            let mut sleepers = self.0.lock(cx);
            let Some(index) = sleepers.iter().position(|sleeper| sleeper.tid == tid) else {
                return if outcome == Err(Error::FAULT) { outcome } else { Ok(()) };
            };
            if outcome.is_err() {
                sleepers.remove(index);
                return outcome;
            }
            drop(sleepers);
            outcome = task.wait(&[], deadline);
        }
    }

    /// Wakes up to `count` of the sleepers on `key` that have one of `bits`, and returns how many.
    pub fn wake(&self, task: &Task, key: Key, bits: u32, count: usize) -> usize {
        let limit = if matches!(key, Key::Shared { .. }) { usize::MAX } else { count };
        let mut woken = 0;
        self.0.lock(&task.cx).retain(|sleeper| {
            let wakes = woken < limit && sleeper.key == key && sleeper.bits & bits != 0;
            if let Some(thread) = sleeper.thread.filter(|_| wakes) {
                task.shim.peers.programs.wake(thread);
                woken += 1;
            }
            !wakes
        });
        woken.min(count)
    }
}
