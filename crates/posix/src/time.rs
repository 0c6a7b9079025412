//! Clocks, which are read without a trap, and sleeping.

use crate::arch;
use crate::link::{CX, RUNNER};
use crate::wait::{self, Interruption};
use core::time::Duration;
use linux_raw_sys::general::{self as linux, timespec};
use mortise_native::{Machine, Runner};
use mortise_service::{Error, Instant, Result};

/// What the runner says of the machine.
pub fn machine() -> &'static Machine {
    static MACHINE: spin::Once<Machine> = spin::Once::new();
    MACHINE.call_once(|| RUNNER.machine(CX).expect("the runner describes the machine"))
}

/// The monotonic clock.
pub fn now() -> Instant {
    let Machine { counter_origin, counter_scale, .. } = *machine();
    let ticks = arch::counter().saturating_sub(counter_origin);
    Instant(((u128::from(ticks) * u128::from(counter_scale)) >> 32) as u64)
}

/// What to add to the monotonic clock for `clock`.
fn offset_ns(clock: u32) -> Result<u64> {
    use linux::*;
    match clock {
        CLOCK_REALTIME | CLOCK_REALTIME_COARSE => Ok(machine().boot_date_ns),
        CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_BOOTTIME => Ok(0),
        _ => Err(Error::INVAL),
    }
}

pub fn encode(time: Duration) -> timespec {
    timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() }
}

fn decode(time: &timespec) -> Result<Duration> {
    match (time.tv_sec, time.tv_nsec) {
        (seconds @ 0.., part @ 0..1_000_000_000) => Ok(Duration::new(seconds as u64, part as u32)),
        _ => Err(Error::INVAL),
    }
}

pub fn read(clock: u32) -> Result<timespec> {
    if clock == linux::CLOCK_PROCESS_CPUTIME_ID {
        return RUNNER.time_used(CX).map(|(user, system)| encode(user + system));
    }
    Ok(encode(Duration::from_nanos(now().0.wrapping_add(offset_ns(clock)?))))
}

/// The end of a time-out that starts now. Without one there is no end.
pub fn after(time: Option<&timespec>) -> Result<Instant> {
    time.map_or(Ok(Instant::NEVER), |time| Ok(now() + decode(time)?))
}

/// The same in milliseconds, where a negative number is no time-out.
pub fn after_ms(time: i32) -> Instant {
    u64::try_from(time).map_or(Instant::NEVER, |time| now() + Duration::from_millis(time))
}

/// When `clock` shows `time`.
pub fn when(clock: u32, time: Option<&timespec>) -> Result<Instant> {
    let offset = Duration::from_nanos(offset_ns(clock)?);
    time.map_or(Ok(Instant::NEVER), |time| Ok(Instant(0) + decode(time)?.saturating_sub(offset)))
}

pub fn sleep(clock: u32, flags: u32, time: timespec, left: Option<&mut timespec>) -> Result<()> {
    let is_relative = offset_ns(clock).map(|_| flags & linux::TIMER_ABSTIME == 0)?;
    let deadline = if is_relative { after(Some(&time)) } else { when(clock, Some(&time)) }?;
    match (wait::for_any(&mut [], deadline, Interruption::Always), left) {
        (Err(Error::TIMEDOUT), _) => Ok(()),
        (result, Some(left)) if is_relative => {
            *left = encode(deadline.since(now()));
            result
        }
        (result, _) => result,
    }
}
