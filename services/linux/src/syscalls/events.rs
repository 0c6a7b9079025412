//! Making and setting `eventfd`, `timerfd` and `signalfd` files.

use crate::descriptor::{Fd, OpenFlags};
use crate::events::{Clock, Counter, Expiry, Setting, SignalReader, Taking, Timer};
use crate::signal::SignalSet;
use crate::task::Task;
use crate::time::Timespec;
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use mortise_interfaces::processes::Privileges;
use mortise_service::{Error, Result};

/// The flags of `open` that each of these files can be made with.
const FLAGS: OpenFlags = OpenFlags::CLOSE_ON_EXEC.union(OpenFlags::NONBLOCK);

/// `struct itimerspec`: the interval, and then the first expiry.
type Times = [Timespec; 2];

#[cfg(target_arch = "x86_64")]
pub fn eventfd(task: &mut Task, count: u32) -> Result<Fd> {
    eventfd2(task, count, 0)
}

pub fn eventfd2(task: &mut Task, count: u32, flags: u32) -> Result<Fd> {
    let taking = if flags & linux::EFD_SEMAPHORE == 0 { Taking::All } else { Taking::One };
    let flags = OpenFlags::for_new(flags & !linux::EFD_SEMAPHORE, FLAGS)?;
    task.install_new(Counter::new(&task.cx, count, taking)?, flags)
}

#[cfg(target_arch = "x86_64")]
pub fn signalfd(task: &mut Task, fd: Fd, set: UserAddr, set_bytes: usize) -> Result<Fd> {
    signalfd4(task, fd, set, set_bytes, 0)
}

pub fn signalfd4(
    task: &mut Task,
    fd: Fd,
    set: UserAddr,
    set_bytes: usize,
    flags: u32,
) -> Result<Fd> {
    if set_bytes != size_of::<SignalSet>() {
        return Err(Error::INVAL);
    }
    let (set, flags) = (task.read(set)?, OpenFlags::for_new(flags, FLAGS)?);
    if fd == Fd(-1) {
        return task.install_new(SignalReader::new(&task.cx, set)?, flags);
    }
    task.file(fd)?.object().downcast::<SignalReader>().ok_or(Error::INVAL)?.set(&task.cx, set);
    Ok(fd)
}

/// The machine never sleeps, so the clocks that would wake it are like the others.
pub fn timerfd_create(task: &mut Task, clock: u32, flags: u32) -> Result<Fd> {
    let flags = OpenFlags::for_new(flags, FLAGS)?;
    if matches!(clock, linux::CLOCK_REALTIME_ALARM | linux::CLOCK_BOOTTIME_ALARM) {
        task.require(Privileges::WAKE_ALARM)?;
    }
    let clock = match clock {
        linux::CLOCK_REALTIME | linux::CLOCK_REALTIME_ALARM => Clock::Date,
        linux::CLOCK_MONOTONIC | linux::CLOCK_BOOTTIME | linux::CLOCK_BOOTTIME_ALARM => {
            Clock::SinceBoot
        }
        _ => return Err(Error::INVAL),
    };
    task.install_new(Timer::new(&task.cx, clock)?, flags)
}

pub fn timerfd_settime(
    task: &mut Task,
    fd: Fd,
    flags: u32,
    new: UserAddr,
    old: UserAddr,
) -> Result<()> {
    const BOTH: u32 = linux::TFD_TIMER_ABSTIME | linux::TFD_TIMER_CANCEL_ON_SET;
    let [interval, first] = task.read::<Times>(new)?;
    let expiry = match flags {
        0 | linux::TFD_TIMER_CANCEL_ON_SET => Expiry::Relative,
        linux::TFD_TIMER_ABSTIME => Expiry::Absolute,
        BOTH => Expiry::UnlessDateIsSet,
        _ => return Err(Error::INVAL),
    };
    let new = Setting { first: first.duration()?, interval: interval.duration()? };
    let file = task.file(fd)?;
    let timer = file.object().downcast::<Timer>().ok_or(Error::INVAL)?;
    task.write_optional(old, &times(timer.set(task, new, expiry)?))
}

pub fn timerfd_gettime(task: &mut Task, fd: Fd, into: UserAddr) -> Result<()> {
    let file = task.file(fd)?;
    let timer = file.object().downcast::<Timer>().ok_or(Error::INVAL)?;
    task.write(into, &times(timer.get(task)))
}

fn times(Setting { first, interval }: Setting) -> Times {
    [interval.into(), first.into()]
}
