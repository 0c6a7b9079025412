//! Treating a call that does not end as a fault of its unit. The supervisor sets the limits.
//!
//! Nothing here runs for a call, or on an idle machine. Running is measured by the timer ticks that
//! interrupt a unit, each for no more than a turn, so time in which an emulator was not run, or the
//! thread had no core, does not count. Sleeps are given a deadline.

use super::Unit;
use crate::capability::Notification;
use crate::clock;
use crate::report::{self, Site};
use crate::thread::wait::{self, Key};
use crate::thread::{self, scheduler};
use core::cell::Cell;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use mortise_service::programs::ThreadId;
use mortise_service::system::Patience;
use mortise_service::{Error, Instant, Result};

/// The kernel does not know a sleeping unit's registers.
const UNKNOWN: Site = Site { pc: None, frame_pointer: 0 };

/// A sleep is watched in parts, so that a jump of the clock, as after a paused emulator, ends one only.
const SLEEP_PARTS: u32 = 16;

/// A time in nanoseconds, or zero for none.
struct Limit(AtomicU64);

impl Limit {
    fn set(&self, time: Option<Duration>) {
        self.0.store(time.map_or(0, |time| time.as_nanos() as u64), Relaxed);
    }

    fn get(&self) -> Option<Duration> {
        Some(Duration::from_nanos(self.0.load(Relaxed))).filter(|time| !time.is_zero())
    }
}

/// A unit's [`Patience`].
pub struct Limits {
    running: Limit,
    sleeping: Limit,
}

impl Limits {
    pub const fn none() -> Self {
        Self { running: Limit(AtomicU64::new(0)), sleeping: Limit(AtomicU64::new(0)) }
    }

    pub fn set(&self, patience: Patience) {
        self.running.set(patience.running);
        self.sleeping.set(patience.sleeping);
    }

    pub fn get(&self) -> Patience {
        Patience { running: self.running.get(), sleeping: self.sleeping.get() }
    }
}

/// What is kept for each thread.
#[derive(Default)]
pub struct Record {
    last_tick: Cell<Instant>,
    /// The unit whose own thread it is, or the kernel's index.
    pub home: Cell<u8>,
}

/// Counts a tick that has interrupted a unit's code at `site`.
pub fn tick(site: Site) {
    let (thread, now) = (thread::current(), clock::now());
    let since = now.since(thread.watch.last_tick.replace(now));
    let ran = thread.frame().count_running(since.min(scheduler::TICK));
    if let Some(limit) = thread.frame().unit.limits.running.get().filter(|&limit| ran > limit) {
        report::death("hung", format_args!("a call ran for {} s", limit.as_secs()), site);
    }
}

/// Notes that each call which the thread is serving is getting on.
pub fn progress() {
    thread::current().frame().forget_running();
}

/// Sleeps for a lock of `unit`'s, as [`wait::for_lock`] does. A long wait is no fault in itself,
/// since the owner may be waiting for a slow disk.
pub fn wait_for_lock(unit: &Unit, lock: Key, owner: ThreadId, must_sleep: impl FnOnce() -> bool) {
    let deadline = unit.limits.running.get().map_or(Instant::NEVER, |limit| clock::now() + limit);
    if wait::for_lock(lock, owner, deadline, must_sleep) == Err(Error::DEADLK) {
        report::death("hung", format_args!("its locks are in a deadlock"), UNKNOWN);
    }
}

/// Sleeps on `notification`, for a thread inside `unit`.
pub fn wait_for(notification: &Notification, unit: &Unit, deadline: Instant) -> Result<u64> {
    progress();
    let is_watched =
        deadline == Instant::NEVER && thread::current().watch.home.get() != unit.index();
    let Some(limit) = unit.limits.sleeping.get().filter(|_| is_watched) else {
        return notification.wait(unit, deadline);
    };
    for _ in 0..SLEEP_PARTS {
        match notification.wait(unit, clock::now() + limit / SLEEP_PARTS) {
            Err(Error::TIMEDOUT) => {}
            outcome => return outcome,
        }
    }
    report::death("hung", format_args!("a call slept for {} s", limit.as_secs()), UNKNOWN);
    Err(Error::TIMEDOUT)
}
