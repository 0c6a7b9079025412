//! Letting time pass.

use crate::{Result, Sysno, linux, syscall};
use core::time::Duration;

/// Sleeps for `time`, unless a signal is caught first.
pub fn sleep(time: Duration) -> Result<()> {
    let time = linux::timespec {
        tv_sec: time.as_secs().try_into().unwrap_or(i64::MAX),
        tv_nsec: time.subsec_nanos().into(),
    };
    // SAFETY: the kernel only reads the time.
    unsafe { syscall!(Sysno::nanosleep, &raw const time, 0) }.map(drop)
}

/// The time on the monotonic clock.
pub fn since_boot() -> Result<Duration> {
    let mut time = linux::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the kernel writes only the time.
    unsafe { syscall!(Sysno::clock_gettime, linux::CLOCK_MONOTONIC, &raw mut time) }?;
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// Sets the date to `seconds` since 1970, unless it is later already.
pub fn advance_date(seconds: u64) -> Result<()> {
    let mut date = linux::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the kernel writes only the time.
    unsafe { syscall!(Sysno::clock_gettime, linux::CLOCK_REALTIME, &raw mut date) }?;
    date.tv_sec = date.tv_sec.max(seconds.try_into().unwrap_or(i64::MAX));
    // SAFETY: the kernel only reads the time.
    unsafe { syscall!(Sysno::clock_settime, linux::CLOCK_REALTIME, &raw const date) }.map(drop)
}
