//! Points on the monotonic clock.

use crate::Wire;
use core::time::Duration;

/// A time since boot, in nanoseconds. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Wire)]
pub struct Instant(pub u64);

impl Instant {
    /// A deadline that never comes.
    pub const NEVER: Self = Self(u64::MAX);

    /// The time from boot to this instant.
    pub const fn since_boot(self) -> Duration {
        Duration::from_nanos(self.0)
    }

    /// The time from `earlier` to this instant, or zero if it is not earlier.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl core::ops::Add<Duration> for Instant {
    type Output = Self;

    fn add(self, delay: Duration) -> Self {
        Self(self.0.saturating_add(delay.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}
