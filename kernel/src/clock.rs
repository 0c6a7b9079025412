//! The monotonic clock and the date.

use crate::{arch, token};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use mortise_service::Instant;
use mortise_service::programs::ClockSource;

const NANOSECONDS_PER_SECOND: u128 = 1_000_000_000;

/// The counter's value at boot.
static ORIGIN: AtomicU64 = AtomicU64::new(0);
static TO_NANOSECONDS: Ratio = Ratio::new();
/// The date at boot, in nanoseconds since 1970, modulo 2^64.
static BOOT_DATE: AtomicU64 = AtomicU64::new(0);

/// A factor in 32.32 fixed point.
pub struct Ratio(AtomicU64);

impl Ratio {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    fn set(&self, numerator: u128, denominator: u128) {
        self.0.store(((numerator << 32) / denominator) as u64, Relaxed);
    }

    /// Makes this the factor from nanoseconds to ticks at `hertz`.
    pub fn set_ticks_per_nanosecond(&self, hertz: u64) {
        self.set(hertz.into(), NANOSECONDS_PER_SECOND);
    }

    #[inline]
    pub fn of(&self, value: u64) -> u64 {
        ((u128::from(value) * u128::from(self.0.load(Relaxed))) >> 32) as u64
    }
}

/// Starts the clock, given the rate of [`arch::counter`].
pub fn init(hertz: u64, date: Duration) {
    ORIGIN.store(arch::counter(), Relaxed);
    TO_NANOSECONDS.set(NANOSECONDS_PER_SECOND, hertz.into());
    set_date(date);
}

#[inline]
pub fn now() -> Instant {
    Instant(TO_NANOSECONDS.of(arch::counter().saturating_sub(ORIGIN.load(Relaxed))))
}

pub fn date() -> Duration {
    Duration::from_nanos(BOOT_DATE.load(Relaxed).wrapping_add(now().0))
}

pub fn set_date(date: Duration) {
    BOOT_DATE.store((date.as_nanos() as u64).wrapping_sub(now().0), Relaxed);
    token::publish_clock();
}

pub fn source() -> ClockSource {
    ClockSource {
        origin: ORIGIN.load(Relaxed),
        scale: TO_NANOSECONDS.0.load(Relaxed),
        boot_date_ns: BOOT_DATE.load(Relaxed),
    }
}
