//! The limits that root can change. They start as Linux's do.

use core::ops::RangeInclusive;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use mortise_interfaces::ipc::Tunable;
use mortise_service::{Error, Result};

/// How many objects of one family their ids have room for.
pub const MAX_OBJECTS: usize = 1 << 15;
/// The most messages that even root can give a named queue.
pub const MAX_NAMED_MESSAGES: u64 = 1 << 16;
/// The same for the size of each.
pub const MAX_NAMED_MESSAGE_BYTES: u64 = 16 << 20;

const INTEGER: RangeInclusive<u64> = 0..=i32::MAX as u64;
const OBJECTS: RangeInclusive<u64> = 0..=MAX_OBJECTS as u64;
const UNLIMITED: u64 = u64::MAX - (1 << 24);

/// Each limit's first value and its range, in the order of [`Tunable`].
const RULES: [(u64, RangeInclusive<u64>); 13] = [
    (8192, INTEGER),
    (16_384, INTEGER),
    (32_000, OBJECTS),
    (32_000, INTEGER),
    (1_024_000_000, INTEGER),
    (500, INTEGER),
    (32_000, OBJECTS),
    (UNLIMITED, 0..=u64::MAX),
    (UNLIMITED, 0..=u64::MAX),
    (4096, OBJECTS),
    (256, INTEGER),
    (10, 1..=MAX_NAMED_MESSAGES),
    (8192, 128..=MAX_NAMED_MESSAGE_BYTES),
];

pub struct Limits([AtomicU64; RULES.len()]);

impl Default for Limits {
    fn default() -> Self {
        Self(RULES.map(|(first, _)| AtomicU64::new(first)))
    }
}

impl Limits {
    pub fn get(&self, tunable: Tunable) -> u64 {
        self.0[tunable as usize].load(Relaxed)
    }

    pub fn set(&self, tunable: Tunable, value: u64) -> Result<()> {
        if !RULES[tunable as usize].1.contains(&value) {
            return Err(Error::INVAL);
        }
        self.0[tunable as usize].store(value, Relaxed);
        Ok(())
    }
}
