//! The shim's own thread, which sees to processes' timers and limits of processor time, to the
//! load average and to fresh entropy.
//!
//! Nothing interrupts a thread when it has used a certain time. So a timer on a processor clock is
//! looked at when it could first be due, and again until it is.

use crate::Server;
use crate::load::LOAD_PERIOD;
use crate::process::{Family, Process};
use crate::signal::{Info, Signal};
use crate::time::Clock;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use mortise_fallible::{Arc, HashMap};
use mortise_interfaces::processes::{Limit, Pid, Resource};
use mortise_service::system::Notification;
use mortise_service::{Context, Error, Instant, Mutex, Result};

/// The least time between two looks at a process. They are taken above every program's priority,
/// so a tiny interval would take a core for itself.
const MIN_PAUSE: Duration = Duration::from_millis(1);
/// The same for a processor clock, which may stand still just short of a deadline.
const MIN_PROCESSOR_PAUSE: Duration = Duration::from_millis(4);

/// When to look at which process.
pub struct Alarms {
    /// An entry stays until its process ends, so that only the first booking can fail.
    bookings: Mutex<HashMap<Pid, (Instant, Arc<Process>)>>,
    changed: Notification,
}

impl Alarms {
    pub fn new(cx: &Context) -> Result<Self> {
        Ok(Self { bookings: Mutex::default(), changed: cx.notification_new()? })
    }

    /// Has a process that has not ended looked at no later than `due`.
    pub fn book(&self, cx: &Context, process: &Arc<Process>, due: Instant) -> Result<()> {
        process.has_alarm.store(true, Relaxed);
        let mut bookings = self.bookings.lock(cx);
        match bookings.get_mut(&process.pid) {
            Some((booked, _)) if *booked <= due => return Ok(()),
            Some((booked, _)) => *booked = due,
            None => drop(bookings.insert(process.pid, (due, process.clone()))?),
        }
        drop(bookings);
        cx.notification_signal(self.changed)
    }

    /// Forgets a process that has ended.
    pub fn cancel(&self, cx: &Context, process: &Process) {
        if process.has_alarm.swap(false, Relaxed) {
            self.bookings.lock(cx).remove(&process.pid);
        }
    }

    /// Has every process looked at now, because the date has been set.
    pub fn review(&self, cx: &Context) -> Result<()> {
        self.bookings.lock(cx).values_mut().for_each(|(due, _)| *due = Instant(0));
        cx.notification_signal(self.changed)
    }

    /// Looks at the processes that are due, and returns when the next will be.
    fn serve(&self, shim: &Server, cx: &Context) -> Result<Instant> {
        let now = cx.now();
        loop {
            let mut bookings = self.bookings.lock(cx);
            let Some((due, process)) = bookings.values_mut().min_by_key(|(due, _)| *due) else {
                return Ok(Instant::NEVER);
            };
            if *due > now {
                return Ok(*due);
            }
            *due = Instant::NEVER;
            let (process, mut as_process) = (process.clone(), *cx);
            drop(bookings);
            as_process.caller.identity.client = process.pid.0;
            let family = shim.family(&as_process);
            // It fails only for a process that is gone.
            let over_limit = family.limit_time(&process).unwrap_or(Instant::NEVER);
            let next = family.expire_timers(&process).min(over_limit);
            if let Some((due, _)) = self.bookings.lock(cx).get_mut(&process.pid) {
                *due = next.max(cx.now() + MIN_PAUSE).min(*due);
            }
        }
    }
}

impl Clock {
    /// When this clock may first have advanced by `left`.
    pub fn soonest(self, shim: &Server, cx: &Context, left: Duration) -> Instant {
        cx.now()
            + match self {
                Self::Date | Self::SinceBoot => left,
                Self::Thread(..) => left.max(MIN_PROCESSOR_PAUSE),
                Self::Process(..) => {
                    (left / shim.peers.programs.cores() as u32).max(MIN_PROCESSOR_PAUSE)
                }
            }
    }
}

impl Family<'_> {
    /// Sends the signals of the timers that have expired, and returns when another may have.
    fn expire_timers(&self, process: &Process) -> Instant {
        let (shim, cx, mut due) = (self.shim, self.cx, Instant::NEVER);
        // Sending takes the lock. A timer that is deleted meanwhile may make this skip another, and
        // so whoever deletes one books a new look.
        for index in 0.. {
            let mut signals = process.signals.lock(cx);
            let Some(&(mut timer)) = signals.timers.all.get(index) else { break };
            let Some((clock, _)) = timer.next.filter(|_| timer.notice.is_some()) else { continue };
            let Ok(now) = clock.read_within(shim, cx, &signals) else { continue };
            let count = timer.advance(now);
            signals.timers.all[index] = timer;
            drop(signals);
            if let Some((tid, info)) = timer.announcement(count) {
                // The thread may be gone, or the queue full.
                let _ = self.signal(process, tid, info);
            }
            if let Some((_, next)) = timer.next {
                due = due.min(clock.soonest(shim, cx, next.saturating_sub(now)));
            }
        }
        due
    }

    /// Holds `process`, which is the caller, to `RLIMIT_CPU`, and returns when it may next be over.
    fn limit_time(&self, process: &Process) -> Result<Instant> {
        let (soft, clock) =
            (process.limit(Resource::CPU_SECONDS), Clock::process_time(process.pid));
        let signals = process.signals.lock(self.cx);
        if soft == Limit::INFINITY || signals.end.is_some() {
            return Ok(Instant::NEVER);
        }
        let used = clock.read_within(self.shim, self.cx, &signals)?;
        drop(signals);
        if used.as_secs() >= soft {
            let hard = self.limit(process.pid, Resource::CPU_SECONDS, None)?.hard;
            let signal = if used.as_secs() >= hard { Signal::KILL } else { Signal::XCPU };
            self.signal(process, None, Info::from_system(signal))?;
            // As on Linux, the next warning comes a second later because the limit itself moves.
            let later = Limit { soft: hard.min(soft + 1), hard };
            self.limit(process.pid, Resource::CPU_SECONDS, Some(later))?;
        }
        Ok(clock.soonest(self.shim, self.cx, Duration::from_secs(soft).saturating_sub(used)))
    }
}

impl Server {
    /// The body of the thread. It returns only with an error.
    pub(crate) fn keep_time(&self, cx: &Context) -> Result<()> {
        let mut next_sample = cx.now() + LOAD_PERIOD;
        loop {
            let now = cx.now();
            if next_sample <= now {
                self.sample_load(cx);
                self.random.reseed(cx, self.peers.programs);
                next_sample = now + LOAD_PERIOD;
            }
            let deadline = self.alarms.serve(self, cx)?.min(next_sample);
            match cx.notification_wait(self.alarms.changed, deadline) {
                Ok(()) | Err(Error::TIMEDOUT) => {}
                Err(error) => return Err(error),
            }
        }
    }
}
