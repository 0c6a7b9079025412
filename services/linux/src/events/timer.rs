//! `timerfd`. Nothing runs when a timer expires: whoever reads or polls one compares it with the
//! clock, and sleeps no longer than until it is due. Setting the date wakes every sleeper.

use crate::descriptor::{Kind, Label};
use crate::io::watch::Watch;
use crate::io::{Buffer, Transfer};
use crate::task::Task;
use core::time::Duration;
use mortise_service::{Beacon, Context, Error, Instant, Mutex, Readiness, Result, Token};

/// What a timer's absolute times are measured on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    Date,
    SinceBoot,
}

/// How to read the first expiry of a new [`Setting`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expiry {
    /// As a time from now, which setting the date does not move.
    Relative,
    /// As a reading of the clock.
    Absolute,
    /// The same, and a read fails with `CANCELED` after the date has been set.
    UnlessDateIsSet,
}

/// When a timer expires first, and then how often. Zero stands for never.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setting {
    pub first: Duration,
    pub interval: Duration,
}

/// The expiries to come, in nanoseconds on some clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Schedule {
    /// The earliest that has not been read.
    next_ns: Option<u64>,
    interval_ns: u64,
}

impl Schedule {
    /// Moves past `now_ns`, and returns how many expiries that took.
    fn advance(&mut self, now_ns: u64) -> u64 {
        let Some(next_ns) = self.next_ns.filter(|&next_ns| next_ns <= now_ns) else { return 0 };
        let count = (now_ns - next_ns).checked_div(self.interval_ns).unwrap_or(0).saturating_add(1);
        let later_ns = next_ns.saturating_add(count.saturating_mul(self.interval_ns));
        self.next_ns = (self.interval_ns != 0).then_some(later_ns);
        count
    }

    fn setting(mut self, now_ns: u64) -> Setting {
        self.advance(now_ns);
        let first = Duration::from_nanos(self.next_ns.map_or(0, |next_ns| next_ns - now_ns));
        Setting { first, interval: Duration::from_nanos(self.interval_ns) }
    }
}

struct State {
    schedule: Schedule,
    /// The clock of `schedule`.
    clock: Clock,
    /// The date of the boot as it was last known, if a change cancels the timer.
    boot_date_ns: Option<u64>,
}

impl State {
    fn is_cancelled(&self, now: Reading) -> bool {
        self.boot_date_ns.is_some_and(|known| known != now.boot_date_ns)
    }
}

/// Both clocks at one moment.
#[derive(Clone, Copy)]
struct Reading {
    instant: Instant,
    boot_date_ns: u64,
}

impl Reading {
    fn new(task: &Task) -> Self {
        let boot_date_ns = task.shim.peers.programs.clock_source().boot_date_ns;
        Self { instant: task.cx.now(), boot_date_ns }
    }

    fn nanoseconds(self, clock: Clock) -> u64 {
        match clock {
            Clock::Date => self.instant.0.wrapping_add(self.boot_date_ns),
            Clock::SinceBoot => self.instant.0,
        }
    }
}

pub struct Timer {
    clock: Clock,
    state: Mutex<State>,
    /// Tells of changes to the state. Its readiness is not used.
    beacon: Beacon,
}

impl Timer {
    pub fn new(cx: &Context, clock: Clock) -> Result<Self> {
        let state = Mutex::new(State { schedule: Schedule::default(), clock, boot_date_ns: None });
        Ok(Self { clock, state, beacon: Beacon::new(cx, Readiness::empty())? })
    }

    /// How it stands, with the first expiry relative to now.
    pub fn get(&self, task: &Task) -> Setting {
        let state = self.state.lock(&task.cx);
        state.schedule.setting(Reading::new(task).nanoseconds(state.clock))
    }

    /// Sets it, forgets the expiries that nobody has read, and returns how it stood. As on Linux,
    /// it reports a cancellation that no read has, and sets the timer all the same.
    pub fn set(&self, task: &Task, new: Setting, expiry: Expiry) -> Result<Setting> {
        let nanoseconds = |time: Duration| time.as_nanos().min(i64::MAX as u128) as u64;
        let mut state = self.state.lock(&task.cx);
        let now = Reading::new(task);
        let old = state.schedule.setting(now.nanoseconds(state.clock));
        let (clock, origin_ns) = match expiry {
            Expiry::Relative => (Clock::SinceBoot, now.instant.0),
            Expiry::Absolute | Expiry::UnlessDateIsSet => (self.clock, 0),
        };
        let next_ns = (!new.first.is_zero()).then(|| origin_ns + nanoseconds(new.first));
        let cancels = expiry == Expiry::UnlessDateIsSet && clock == Clock::Date;
        let cancelled = cancels && next_ns.is_some() && state.is_cancelled(now);
        let schedule = Schedule { next_ns, interval_ns: nanoseconds(new.interval) };
        *state = State { schedule, clock, boot_date_ns: cancels.then_some(now.boot_date_ns) };
        self.beacon.publish(Readiness::empty());
        if cancelled { Err(Error::CANCELED) } else { Ok(old) }
    }

    fn take(&self, task: &Task) -> Result<u64> {
        let mut state = self.state.lock(&task.cx);
        let (now, clock) = (Reading::new(task), state.clock);
        let count = state.schedule.advance(now.nanoseconds(clock));
        let outcome = if state.is_cancelled(now) {
            state.boot_date_ns = Some(now.boot_date_ns);
            Err(Error::CANCELED)
        } else if count == 0 {
            return Err(Error::AGAIN);
        } else {
            Ok(count)
        };
        self.beacon.publish(Readiness::empty());
        outcome
    }
}

impl Kind for Timer {
    fn label(&self) -> Label {
        Label::Anonymous("[timerfd]")
    }

    fn token(&self, _: &Task) -> Option<Token> {
        Some(self.beacon.token())
    }

    fn watch(&self, task: &Task, watch: &mut Watch) -> Result<Readiness> {
        let state = self.state.lock(&task.cx);
        watch.token(task, self.beacon.token())?;
        let now = Reading::new(task);
        let left_ns =
            state.schedule.next_ns.map(|ns| ns.saturating_sub(now.nanoseconds(state.clock)));
        if left_ns == Some(0) || state.is_cancelled(now) {
            watch.note_edge(self.beacon.token());
            return Ok(Readiness::READABLE);
        }
        watch.until(left_ns.map_or(Instant::NEVER, |ns| now.instant + Duration::from_nanos(ns)));
        Ok(Readiness::empty())
    }

    fn read(&self, task: &Task, transfer: Transfer, buffers: &[Buffer]) -> Result<usize> {
        super::read_record(task, self, transfer, buffers, || self.take(task))
    }
}

#[cfg(test)]
mod tests {
    use super::Schedule;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn each_expiry_is_counted_once_however_the_reads_fall(
            first_ns in 1..200u64,
            interval_ns in 0..50u64,
            pauses in prop::collection::vec(0..100u64, 1..20),
        ) {
            let mut schedule = Schedule { next_ns: Some(first_ns), interval_ns };
            let (mut now_ns, mut counted) = (0, 0);
            for pause_ns in pauses {
                now_ns += pause_ns;
                counted += schedule.advance(now_ns);
                let expiries = (first_ns..=now_ns)
                    .filter(|ns| (ns - first_ns).is_multiple_of(interval_ns));
                prop_assert_eq!(counted, expiries.count() as u64);
            }
        }
    }
}
