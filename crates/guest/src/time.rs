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
