//! Linux's structures for time.

use core::time::Duration;
use mortise_service::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The unit of `clock_t`, and of the times in `/proc`.
pub const TICKS_PER_SECOND: u64 = 100;

/// `time` in whole ticks.
pub fn ticks(time: Duration) -> u64 {
    (time.as_millis() as u64) / (1000 / TICKS_PER_SECOND)
}

/// `struct timespec`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Timespec {
    pub seconds: i64,
    pub nanoseconds: i64,
}

impl Timespec {
    /// The time that it stands for, or `INVAL` if it is negative or not normalised.
    pub fn duration(self) -> Result<Duration> {
        match (self.seconds, self.nanoseconds) {
            (0.., 0..1_000_000_000) => {
                Ok(Duration::new(self.seconds as u64, self.nanoseconds as u32))
            }
            _ => Err(Error::INVAL),
        }
    }
}

impl From<Duration> for Timespec {
    fn from(time: Duration) -> Self {
        Self {
            seconds: time.as_secs().try_into().unwrap_or(i64::MAX),
            nanoseconds: time.subsec_nanos().into(),
        }
    }
}

/// `struct timeval`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Timeval {
    pub seconds: i64,
    pub microseconds: i64,
}

impl Timeval {
    /// The time that it stands for, or `INVAL` if it is negative or not normalised.
    pub fn duration(self) -> Result<Duration> {
        let nanoseconds = self.microseconds.saturating_mul(1000);
        Timespec { seconds: self.seconds, nanoseconds }.duration()
    }
}

impl From<Duration> for Timeval {
    fn from(time: Duration) -> Self {
        let Timespec { seconds, nanoseconds } = time.into();
        Self { seconds, microseconds: nanoseconds / 1000 }
    }
}
