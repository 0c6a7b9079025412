//! Clocks and sleeps.

use crate::signal;
use crate::task::Task;
use crate::time::{Clock, Timespec, Timeval};
use crate::user::UserAddr;
use core::time::Duration;
use linux_raw_sys::general as linux;
use mortise_interfaces::processes::Privileges;
use mortise_service::{Error, Instant, Result};

/// Linux refuses later dates, so that its clock cannot overflow within thirty years.
const LATEST_DATE: Duration = Duration::from_secs(8_277_292_036);

pub fn clock_gettime(task: &mut Task, clock: i32, into: UserAddr) -> Result<()> {
    task.write(into, &Timespec::from(Clock::new(task, clock)?.read(task)?))
}

pub fn clock_getres(task: &mut Task, clock: i32, into: UserAddr) -> Result<()> {
    Clock::new(task, clock)?.read(task)?;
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

pub(super) fn set_date(task: &Task, date: Duration) -> Result<()> {
    if date >= LATEST_DATE {
        return Err(Error::INVAL);
    }
    task.require(Privileges::SYS_TIME)?;
    if date < task.cx.now().since_boot() {
        return Err(Error::INVAL);
    }
    task.shim.set_date(&task.cx, date)?;
    // Those who sleep until a date have a new deadline.
    task.shim.family(&task.cx).all().for_each(|process| process.wake(task.shim, &task.cx));
    task.shim.alarms.review(&task.cx)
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
        None => task.require(Privileges::SYS_TIME),
    }
}

fn sleep(task: &Task, deadline: Instant) -> Result<()> {
    loop {
        match task.wait(&[], deadline) {
            Ok(()) => {}
            Err(Error::TIMEDOUT) => return Ok(()),
            Err(_) => return Err(signal::RESTART_NO_HANDLER),
        }
    }
}

pub fn nanosleep(task: &mut Task, request: UserAddr, remainder: UserAddr) -> Result<()> {
    let timeout = task.read::<Timespec>(request)?.duration()?;
    let slept = task.with_timeout(Some(timeout), |task, deadline| sleep(task, deadline));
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
    id: i32,
    flags: u32,
    request: UserAddr,
    remainder: UserAddr,
) -> Result<()> {
    let (clock, is_relative) = (Clock::for_waiting(task, id)?, flags & linux::TIMER_ABSTIME == 0);
    match clock {
        Clock::Date | Clock::SinceBoot if is_relative => {
            return nanosleep(task, request, remainder);
        }
        Clock::Thread(..) if id >= 0 => return Err(Error::OPNOTSUPP),
        Clock::Thread(tid, _) if tid == task.tid => return Err(Error::INVAL),
        _ => {}
    }
    let origin = if is_relative { clock.read(task)? } else { Duration::ZERO };
    let end = origin.saturating_add(task.read::<Timespec>(request)?.duration()?);
    loop {
        let left = end.saturating_sub(clock.read(task)?);
        if left.is_zero() {
            return Ok(());
        }
        match task.wait(&[], clock.soonest(task.shim, &task.cx, left)) {
            Ok(()) | Err(Error::TIMEDOUT) => {}
            Err(_) if is_relative => {
                return task
                    .write_optional(remainder, &Timespec::from(left))
                    .and(Err(signal::RESTART_NO_HANDLER));
            }
            Err(_) => return Err(signal::RESTART_NO_HANDLER),
        }
    }
}
