//! Clocks, sleeps and the real-time timer.

use crate::alarm::Setting;
use crate::signal;
use crate::task::Task;
use crate::time::{Timespec, Timeval};
use crate::user::UserAddr;
use core::time::Duration;
use linux_raw_sys::general as linux;
use mortise_service::{Error, Instant, Result};

/// Linux refuses later dates, so that its clock cannot overflow within thirty years.
const LATEST_DATE: Duration = Duration::from_secs(8_277_292_036);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Clock {
    Date,
    SinceBoot,
    /// The time that the process has spent on cores.
    Processor,
}

impl Clock {
    fn new(id: u32) -> Result<Self> {
        match id {
            linux::CLOCK_REALTIME | linux::CLOCK_REALTIME_COARSE | linux::CLOCK_TAI => {
                Ok(Self::Date)
            }
            linux::CLOCK_MONOTONIC
            | linux::CLOCK_MONOTONIC_RAW
            | linux::CLOCK_MONOTONIC_COARSE
            | linux::CLOCK_BOOTTIME => Ok(Self::SinceBoot),
            linux::CLOCK_PROCESS_CPUTIME_ID | linux::CLOCK_THREAD_CPUTIME_ID => Ok(Self::Processor),
            _ => Err(Error::INVAL),
        }
    }

    fn read(self, task: &Task) -> Duration {
        match self {
            Self::Date => task.cx.date(),
            Self::SinceBoot => task.cx.now().since_boot(),
            Self::Processor => {
                let usage = task.process.status(task.shim, &task.cx).usage;
                usage.user + usage.system
            }
        }
    }
}

pub fn clock_gettime(task: &mut Task, clock: u32, into: UserAddr) -> Result<()> {
    task.write(into, &Timespec::from(Clock::new(clock)?.read(task)))
}

pub fn clock_getres(task: &mut Task, clock: u32, into: UserAddr) -> Result<()> {
    Clock::new(clock)?;
    task.write_optional(into, &Timespec::from(Duration::from_nanos(1)))
}

/// The system's time zone is always UTC.
pub fn gettimeofday(task: &mut Task, into: UserAddr, zone: UserAddr) -> Result<()> {
    task.write_optional(into, &Timeval::from(task.cx.date()))?;
    task.write_optional(zone, &[0i32; 2])
}

#[cfg(target_arch = "x86_64")]
pub fn time(task: &mut Task, into: UserAddr) -> Result<u64> {
    let seconds = task.cx.date().as_secs();
    task.write_optional(into, &seconds).map(|()| seconds)
}

fn set_date(task: &Task, date: Duration) -> Result<()> {
    if date >= LATEST_DATE {
        return Err(Error::INVAL);
    }
    task.require_privilege()?;
    if date < task.cx.now().since_boot() {
        return Err(Error::INVAL);
    }
    task.shim.set_date(&task.cx, date)?;
    // Those who sleep until a date have a new deadline.
    task.shim.family(&task.cx).all().for_each(|process| process.wake(task.shim, &task.cx));
    Ok(())
}

pub fn clock_settime(task: &mut Task, clock: u32, date: UserAddr) -> Result<()> {
    if clock != linux::CLOCK_REALTIME {
        return Err(Error::INVAL);
    }
    set_date(task, task.read::<Timespec>(date)?.duration()?)
}

pub fn settimeofday(task: &mut Task, date: UserAddr, zone: UserAddr) -> Result<()> {
    if task.read_optional::<[i32; 2]>(zone)?.is_some_and(|zone| zone != [0; 2]) {
        return Err(Error::INVAL);
    }
    match task.read_optional::<Timeval>(date)? {
        Some(date) => set_date(task, date.duration()?),
        None => task.require_privilege(),
    }
}

/// Sleeps until the instant that `deadline` gives, which is asked anew after each wake-up.
fn sleep(task: &Task, deadline: impl Fn() -> Instant) -> Result<()> {
    loop {
        match task.wait(&[], deadline()) {
            Ok(()) => {}
            Err(Error::TIMEDOUT) => return Ok(()),
            Err(_) => return Err(signal::RESTART_NO_HANDLER),
        }
    }
}

pub fn nanosleep(task: &mut Task, request: UserAddr, remainder: UserAddr) -> Result<()> {
    let timeout = task.read::<Timespec>(request)?.duration()?;
    let slept = task.with_timeout(Some(timeout), |task, deadline| sleep(task, || deadline));
    if let Some((_, deadline)) = task.resumed {
        let left = deadline.since(task.cx.now());
        task.resumed = Some((if remainder == request { left } else { timeout }, deadline));
        task.write_optional(remainder, &Timespec::from(left))
            .inspect_err(|_| task.resumed = None)?;
    }
    slept
}

pub fn clock_nanosleep(
    task: &mut Task,
    clock: u32,
    flags: u32,
    request: UserAddr,
    remainder: UserAddr,
) -> Result<()> {
    let can_sleep = matches!(
        clock,
        linux::CLOCK_REALTIME | linux::CLOCK_TAI | linux::CLOCK_MONOTONIC | linux::CLOCK_BOOTTIME
    );
    let clock = Clock::new(clock)?;
    if !can_sleep {
        return Err(Error::OPNOTSUPP);
    }
    if flags & linux::TIMER_ABSTIME == 0 {
        return nanosleep(task, request, remainder);
    }
    let end = task.read::<Timespec>(request)?.duration()?;
    sleep(task, || {
        // Read in this order, the clocks cannot make the sleep too short.
        let left = end.saturating_sub(clock.read(task));
        task.cx.now() + left
    })
}

/// `struct itimerval`: the interval, and the time that remains.
type Itimerval = [Timeval; 2];

fn encode(setting: Setting) -> Itimerval {
    [setting.interval.into(), setting.remaining.into()]
}

/// The timers that count processor time give `EINVAL`.
pub fn getitimer(task: &mut Task, which: u32, into: UserAddr) -> Result<()> {
    if which != linux::ITIMER_REAL {
        return Err(Error::INVAL);
    }
    task.write(into, &encode(task.shim.alarms.get(&task.cx, task.process.pid)))
}

pub fn setitimer(task: &mut Task, which: u32, new: UserAddr, old: UserAddr) -> Result<()> {
    let [interval, remaining] = task.read_optional::<Itimerval>(new)?.unwrap_or_default();
    let new = Setting { remaining: remaining.duration()?, interval: interval.duration()? };
    if which != linux::ITIMER_REAL {
        return Err(Error::INVAL);
    }
    let previous = task.shim.alarms.set(&task.cx, &task.process, new)?;
    task.write_optional(old, &encode(previous))
}

#[cfg(target_arch = "x86_64")]
pub fn alarm(task: &mut Task, seconds: u32) -> Result<u64> {
    let new = Setting { remaining: Duration::from_secs(seconds.into()), interval: Duration::ZERO };
    let left = task.shim.alarms.set(&task.cx, &task.process, new)?.remaining;
    // To the nearest second, except that a timer which was running never reads zero.
    Ok((left + Duration::from_millis(500)).as_secs().max((!left.is_zero()).into()))
}
