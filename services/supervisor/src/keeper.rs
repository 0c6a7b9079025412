//! The restart policy: who is started, and when.
//!
//! A service that dies is started again at once. If it goes on dying, the wait doubles each time,
//! and in the end it is given up. The keeper never sleeps, so a service that cannot start holds up
//! only the starts of those that call it or share its unit.

use crate::{NAME, services};
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
use core::time::Duration;
use mortise_service::system::{ServiceId, ServiceState, ServiceStatus};
use mortise_service::{Context, Error, Instant, MAX_SERVICES, Result};

/// The wait after the second failure in a row, and the most that it grows to.
const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(2);
/// After this many failures in a row, a service stays down.
const MAX_FAILURES: u32 = 10;
/// A service that has lived this long is forgiven its earlier failures.
const PROBATION: Duration = Duration::from_secs(30);
/// How often to look whether the last thread has left a dead instance.
const BUSY_DELAY: Duration = Duration::from_millis(2);

/// For each service, the generation that somebody asked to die, or zero.
#[derive(Default)]
pub struct Provoked([AtomicU32; MAX_SERVICES]);

impl Provoked {
    /// Runs `provoke`, so that a death of `victim`'s unit that it causes is not held against it.
    pub fn excuse(
        &self,
        cx: &Context,
        victim: &ServiceStatus,
        provoke: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let unit = || services(cx).filter(|(_, status)| status.unit == victim.unit);
        let mark = |id: ServiceId| &self.0[usize::from(id.0)];
        // The keeper may see the death before `provoke` returns.
        unit().for_each(|(id, _)| _ = mark(id).fetch_max(victim.generation, SeqCst));
        let result = provoke();
        if unit().any(|(_, it)| it.state == ServiceState::Up && it.generation == victim.generation)
        {
            unit().for_each(|(id, _)| {
                _ = mark(id).compare_exchange(victim.generation, 0, SeqCst, SeqCst);
            });
        }
        result
    }

    fn covers(&self, id: ServiceId, status: &ServiceStatus) -> bool {
        status.generation != 0 && self.0[usize::from(id.0)].load(SeqCst) == status.generation
    }
}

#[derive(Clone, Copy)]
enum Phase {
    /// To be started at this time.
    Due(Instant),
    /// Started at this time, and not seen to have died.
    Running(Instant),
    GivenUp,
}

#[derive(Clone, Copy)]
struct Record {
    phase: Phase,
    has_run: bool,
    /// Deaths and failed starts in a row.
    failures: u32,
}

impl Record {
    /// Counts a failure, and puts the next start off accordingly.
    fn back_off(&mut self, cx: &Context, id: ServiceId, status: &ServiceStatus) {
        let delay = self.failures.checked_sub(1).map_or(Duration::ZERO, |doublings| {
            FIRST_DELAY.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_DELAY)
        });
        self.failures = self.failures.saturating_add(1);
        self.phase = Phase::Due(cx.now() + delay);
        let (name, failures, wait) = (status.name, self.failures, delay.as_millis());
        // A client can crash its trusted application, which must not deny it to the others.
        if failures >= MAX_FAILURES && !status.is_application && cx.service_abandon(id).is_ok() {
            self.phase = Phase::GivenUp;
            let verdict = "giving up, and calls to it now fail with EIO";
            cx.log(NAME, format_args!("{name} failed {failures} times in a row; {verdict}"));
        } else if wait > 0 {
            cx.log(
                NAME,
                format_args!("{name} failed {failures} times in a row; waiting {wait} ms"),
            );
        }
    }

    fn start(&mut self, cx: &Context, id: ServiceId, provoked: &Provoked) {
        let outcome = cx.service_start(id);
        let Ok(status) = cx.service_status(id) else { return };
        let ServiceStatus { name, generation, last_death, .. } = status;
        match outcome {
            Ok(()) => {
                if self.has_run {
                    cx.log(
                        NAME,
                        format_args!("restarted {name} as generation {generation} ({last_death})"),
                    );
                }
                (self.phase, self.has_run) = (Phase::Running(cx.now()), true);
            }
            Err(Error::BUSY) => self.phase = Phase::Due(cx.now() + BUSY_DELAY),
            // Something that it needs died meanwhile, which is that one's failure.
            Err(error)
                if error.is_restart()
                    && (provoked.covers(id, &status) || lacks_a_callee(cx, &status)) => {}
            Err(error) => {
                cx.log(NAME, format_args!("cannot start {name}: {error}"));
                self.back_off(cx, id, &status);
            }
        }
    }
}

/// What the supervisor's thread knows about each service.
pub struct Keeper<'a> {
    records: [Record; MAX_SERVICES],
    provoked: &'a Provoked,
}

impl<'a> Keeper<'a> {
    /// Every service is due at once.
    pub fn new(provoked: &'a Provoked) -> Self {
        let record = Record { phase: Phase::Due(Instant(0)), has_run: false, failures: 0 };
        Self { records: [record; MAX_SERVICES], provoked }
    }

    /// Starts what is down and due, in index order, and says when to look again.
    pub fn tend(&mut self, cx: &Context) -> Instant {
        let mut next = Instant::NEVER;
        // The kernel has started the first, which is the supervisor.
        for (id, status) in services(cx).skip(1).filter(|(_, it)| it.state == ServiceState::Down) {
            let (record, now) = (&mut self.records[usize::from(id.0)], cx.now());
            match record.phase {
                Phase::Due(_) | Phase::GivenUp => {}
                Phase::Running(_) if !status.restartable => continue,
                Phase::Running(started) => {
                    if now.since(started) >= PROBATION {
                        record.failures = 0;
                    }
                    if self.provoked.covers(id, &status) {
                        record.phase = Phase::Due(now);
                    } else {
                        record.back_off(cx, id, &status);
                    }
                }
            }
            if waits_for_its_unit(cx, id, &status) || lacks_a_callee(cx, &status) {
                continue;
            }
            if matches!(record.phase, Phase::Due(due) if due <= cx.now()) {
                record.start(cx, id, self.provoked);
            }
            if let Phase::Due(due) = record.phase {
                next = next.min(due);
            }
        }
        next
    }
}

/// Coalesced services bind to each other directly, so none may start before an earlier one.
fn waits_for_its_unit(cx: &Context, id: ServiceId, status: &ServiceStatus) -> bool {
    let mut earlier = services(cx).take(id.0.into()).skip(1);
    earlier.any(|(_, other)| other.unit == status.unit && other.state == ServiceState::Down)
}

/// Whether a service that it calls, in another unit, has yet to come up or be given up.
fn lacks_a_callee(cx: &Context, status: &ServiceStatus) -> bool {
    let mut callees = services(cx).filter(|(id, _)| status.calls >> id.0 & 1 != 0);
    callees.any(|(_, callee)| callee.unit != status.unit && callee.state == ServiceState::Down)
}

#[cfg(test)]
mod tests;
