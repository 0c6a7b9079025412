//! A process's timers: the three of `setitimer`, and those of `timer_create`. They are plain data
//! under the lock of its signals. [`crate::alarm`] looks at them when one may be due.

use super::{Info, Signal};
use crate::time::Clock;
use core::time::Duration;
use mortise_fallible::Vec;
use mortise_interfaces::processes::Pid;
use mortise_service::{Error, Result};

/// Names a timer of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimerId {
    /// The one of `setitimer` that sends this signal.
    Interval(Signal),
    Posix(i32),
}

/// Whom a timer tells that it has expired.
#[derive(Clone, Copy, Debug)]
pub struct Notice {
    pub signal: Signal,
    /// The thread, if not just any.
    pub tid: Option<Pid>,
    /// What the program wants to find in `si_value`.
    pub value: u64,
}

/// The state of a timer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Setting {
    /// The time until it expires. Zero means that it does not run.
    pub remaining: Duration,
    /// The time between expiries after that. Zero means that there are none.
    pub interval: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Timer {
    pub id: TimerId,
    pub clock: Clock,
    pub notice: Option<Notice>,
    /// The clock that it runs on, and the reading at which it next expires. Only a timer that is
    /// set to a date follows changes of the date.
    pub next: Option<(Clock, Duration)>,
    pub interval: Duration,
    /// How many expiries the signal that was last delivered stood for, besides its own.
    pub overruns: i32,
}

impl Timer {
    pub fn new(id: TimerId, clock: Clock, notice: Option<Notice>) -> Self {
        Self { id, clock, notice, next: None, interval: Duration::ZERO, overruns: 0 }
    }

    /// Moves past the reading `now`, and returns how many expiries that took.
    pub fn advance(&mut self, now: Duration) -> u128 {
        let Some((clock, next)) = self.next.filter(|&(_, next)| next <= now) else { return 0 };
        let (late, interval) = ((now - next).as_nanos(), self.interval.as_nanos());
        let into_period = Duration::from_nanos(late.checked_rem(interval).unwrap_or(0) as u64);
        self.next =
            (interval != 0).then(|| (clock, (now - into_period).saturating_add(self.interval)));
        1 + late.checked_div(interval).unwrap_or(0)
    }

    /// How it stands at the reading `now`.
    pub fn setting(mut self, now: Duration) -> Setting {
        // One whose signal is about to be sent is still running.
        if self.notice.is_none() || !self.interval.is_zero() {
            self.advance(now);
        }
        let left =
            |(_, next): (Clock, Duration)| next.saturating_sub(now).max(Duration::from_micros(1));
        Setting { remaining: self.next.map(left).unwrap_or_default(), interval: self.interval }
    }

    /// What to send, and to whom, for `count` expiries.
    pub fn announcement(&self, count: u128) -> Option<(Option<Pid>, Info)> {
        let (Notice { signal, tid, value }, overruns) = self.notice.zip(count.checked_sub(1))?;
        let info = match self.id {
            TimerId::Interval(_) => Info::from_system(signal),
            TimerId::Posix(id) => {
                Info::from_timer(signal, id, overruns.try_into().unwrap_or(i32::MAX), value)
            }
        };
        Some((tid, info))
    }
}

#[derive(Default)]
pub struct Timers {
    pub all: Vec<Timer>,
    next_id: i32,
}

impl Timers {
    /// The timer `id`, or `INVAL`.
    pub fn get(&mut self, id: TimerId) -> Result<&mut Timer> {
        self.all.iter_mut().find(|timer| timer.id == id).ok_or(Error::INVAL)
    }

    /// Adds the timer that `make` builds around a fresh id, unless there are `limit` already.
    pub fn create(&mut self, limit: u64, make: impl FnOnce(i32) -> Timer) -> Result<i32> {
        let is_posix = |timer: &&Timer| matches!(timer.id, TimerId::Posix(_));
        if self.all.iter().filter(is_posix).count() as u64 >= limit {
            return Err(Error::AGAIN);
        }
        loop {
            let id = self.next_id;
            self.next_id = id.checked_add(1).unwrap_or(0);
            if self.get(TimerId::Posix(id)).is_err() {
                return self.all.push(make(id)).map(|()| id).map_err(|_| Error::AGAIN);
            }
        }
    }

    pub fn delete(&mut self, id: TimerId) -> Result<()> {
        self.get(id)?;
        self.all.retain(|timer| timer.id != id);
        Ok(())
    }

    /// Deletes those that a new program does not inherit.
    pub fn exec(&mut self) {
        self.all.retain(|timer| matches!(timer.id, TimerId::Interval(_)));
    }
}
