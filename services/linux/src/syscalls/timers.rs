//! Timers that send signals.

use crate::signal::{Notice, Setting, Signal, Signals, Timer, TimerId};
use crate::task::Task;
use crate::time::{Clock, Measure, Timespec, Timeval};
use crate::user::UserAddr;
use core::time::Duration;
use linux_raw_sys::general as linux;
use mortise_interfaces::processes::{Pid, Resource};
use mortise_service::{Error, Instant, Result};
use zerocopy::{FromBytes, IntoBytes};

/// How to read the first expiry of a new [`Setting`].
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Now,
    /// The zero of the timer's clock.
    Epoch,
}

fn setting(task: &Task, signals: &mut Signals, id: TimerId) -> Result<Setting> {
    let timer = *signals.timers.get(id)?;
    let now = timer.next.map(|(clock, _)| clock.read_within(task.shim, &task.cx, signals));
    Ok(timer.setting(now.transpose()?.unwrap_or_default()))
}

/// Sets a timer, and returns how it stood.
fn set(task: &Task, id: TimerId, new: Setting, origin: Origin) -> Result<Setting> {
    let mut signals = task.process.signals.lock(&task.cx);
    let old = setting(task, &mut signals, id)?;
    let clock = match signals.timers.get(id)?.clock {
        Clock::Date if origin == Origin::Now => Clock::SinceBoot,
        clock => clock,
    };
    let now = clock.read_within(task.shim, &task.cx, &signals)?;
    let first =
        if origin == Origin::Now { now.saturating_add(new.remaining) } else { new.remaining };
    let runs = !new.remaining.is_zero();
    if runs {
        let due = clock.soonest(task.shim, &task.cx, first.saturating_sub(now));
        task.shim.alarms.book(&task.cx, &task.process, due)?;
    }
    let timer = signals.timers.get(id)?;
    (timer.next, timer.overruns) = (runs.then_some((clock, first)), 0);
    timer.interval = if runs { new.interval } else { Duration::ZERO };
    Ok(old)
}

/// The timer of `setitimer` numbered `which`, which is made when it is first needed.
fn interval_timer(task: &Task, which: u32) -> Result<TimerId> {
    let (signal, clock) = match which {
        linux::ITIMER_REAL => (Signal::ALRM, Clock::SinceBoot),
        linux::ITIMER_VIRTUAL => (Signal::VTALRM, Clock::Process(task.process.pid, Measure::User)),
        linux::ITIMER_PROF => (Signal::PROF, Clock::process_time(task.process.pid)),
        _ => return Err(Error::INVAL),
    };
    let (id, timers) = (TimerId::Interval(signal), &mut task.process.signals.lock(&task.cx).timers);
    if timers.get(id).is_err() {
        timers.all.push(Timer::new(id, clock, Some(Notice { signal, tid: None, value: 0 })))?;
    }
    Ok(id)
}

/// `struct itimerval` or `struct itimerspec`.
fn encode<T: From<Duration>>(setting: Setting) -> [T; 2] {
    [setting.interval.into(), setting.remaining.into()]
}

pub fn getitimer(task: &mut Task, which: u32, into: UserAddr) -> Result<()> {
    let id = interval_timer(task, which)?;
    let now = setting(task, &mut task.process.signals.lock(&task.cx), id)?;
    task.write(into, &encode::<Timeval>(now))
}

pub fn setitimer(task: &mut Task, which: u32, new: UserAddr, old: UserAddr) -> Result<()> {
    let [interval, remaining] = task.read_optional::<[Timeval; 2]>(new)?.unwrap_or_default();
    let new = Setting { remaining: remaining.duration()?, interval: interval.duration()? };
    let previous = set(task, interval_timer(task, which)?, new, Origin::Now)?;
    task.write_optional(old, &encode::<Timeval>(previous))
}

#[cfg(target_arch = "x86_64")]
pub fn alarm(task: &mut Task, seconds: u32) -> Result<u64> {
    let new = Setting { remaining: Duration::from_secs(seconds.into()), interval: Duration::ZERO };
    let left = set(task, interval_timer(task, linux::ITIMER_REAL)?, new, Origin::Now)?.remaining;
    // To the nearest second, except that a timer which was running never reads zero.
    Ok(left.saturating_add(Duration::from_millis(500)).as_secs().max((!left.is_zero()).into()))
}

/// `struct sigevent`.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
struct Sigevent {
    value: u64,
    signal: u32,
    kind: u32,
    tid: u32,
    unused: [u32; 11],
}

/// A timer can follow the processor time only of its own process and that one's threads.
pub fn timer_create(task: &mut Task, clock_id: i32, event: UserAddr, into: UserAddr) -> Result<()> {
    let event = task.read_optional::<Sigevent>(event)?;
    let clock = Clock::for_waiting(task, clock_id)?;
    let mut signals = task.process.signals.lock(&task.cx);
    clock.read_within(task.shim, &task.cx, &signals)?;
    let chosen = |Sigevent { signal, value, kind, tid, .. }| {
        let tid = match kind {
            linux::SIGEV_NONE => return Ok(None),
            // The C library makes the thread.
            linux::SIGEV_SIGNAL | linux::SIGEV_THREAD => None,
            linux::SIGEV_THREAD_ID => Some(signals.threads.get(Pid(tid)).ok_or(Error::INVAL)?.tid),
            _ => return Err(Error::INVAL),
        };
        Ok(Some(Notice { signal: Signal::new(signal)?, tid, value }))
    };
    let notice = event.map(chosen).transpose()?;
    let id = signals.timers.create(task.process.limit(Resource::PENDING_SIGNALS), |id| {
        let usual = Notice { signal: Signal::ALRM, tid: None, value: id as u64 };
        Timer::new(TimerId::Posix(id), clock, notice.unwrap_or(Some(usual)))
    })?;
    drop(signals);
    task.write(into, &id).or_else(|error| timer_delete(task, id).and(Err(error)))
}

pub fn timer_delete(task: &mut Task, id: i32) -> Result<()> {
    let timers = &mut task.process.signals.lock(&task.cx).timers;
    timers.delete(TimerId::Posix(id))?;
    if timers.all.iter().any(|timer| timer.next.is_some()) {
        task.shim.alarms.book(&task.cx, &task.process, Instant(0))?;
    }
    Ok(())
}

pub fn timer_gettime(task: &mut Task, id: i32, into: UserAddr) -> Result<()> {
    let now = setting(task, &mut task.process.signals.lock(&task.cx), TimerId::Posix(id))?;
    task.write(into, &encode::<Timespec>(now))
}

pub fn timer_settime(
    task: &mut Task,
    id: i32,
    flags: u32,
    new: UserAddr,
    old: UserAddr,
) -> Result<()> {
    let [interval, remaining] = task.read_optional::<[Timespec; 2]>(new)?.ok_or(Error::INVAL)?;
    let new = Setting { remaining: remaining.duration()?, interval: interval.duration()? };
    let origin = if flags & linux::TIMER_ABSTIME == 0 { Origin::Now } else { Origin::Epoch };
    let previous = set(task, TimerId::Posix(id), new, origin)?;
    task.write_optional(old, &encode::<Timespec>(previous))
}

pub fn timer_getoverrun(task: &mut Task, id: i32) -> Result<i32> {
    Ok(task.process.signals.lock(&task.cx).timers.get(TimerId::Posix(id))?.overruns)
}
