//! The sums of regions' sizes, by the kinds that Linux reports and limits.

use crate::region::{PAGE, Region};
use core::iter::Sum;
use core::ops::{Add, Sub};
use mortise_interfaces::pager::{Limits, Traits};
use mortise_service::system::{Permissions, Sharing};
use mortise_service::{Error, Result};

/// Numbers of pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub mapped: u64,
    pub code: u64,
    pub data: u64,
    pub stack: u64,
    pub locked: u64,
}

impl Sizes {
    pub const ZERO: Self = Self { mapped: 0, code: 0, data: 0, stack: 0, locked: 0 };

    pub fn of(region: &Region) -> Self {
        let pages_if = |condition| if condition { region.pages() } else { 0 };
        let (may, is_stack) = (|what| region.permissions.contains(what), region.is_stack());
        Self {
            mapped: region.pages(),
            code: pages_if(!is_stack && may(Permissions::EXECUTE) && !may(Permissions::WRITE)),
            data: pages_if(
                !is_stack && may(Permissions::WRITE) && region.sharing == Sharing::Private,
            ),
            stack: pages_if(is_stack),
            locked: pages_if(region.traits.contains(Traits::LOCKED)),
        }
    }

    /// Refuses growth past a limit: with `AGAIN` for locked pages, and otherwise with `NOMEM`.
    pub fn may_become(self, new: Self, limits: &Limits) -> Result<()> {
        let passes = |old, new, limit_bytes: u64| new > old && new > limit_bytes / PAGE;
        if passes(self.locked, new.locked, limits.locked_bytes) {
            Err(Error::AGAIN)
        } else if passes(self.mapped, new.mapped, limits.mapped_bytes)
            || passes(self.data, new.data, limits.data_bytes)
        {
            Err(Error::NOMEM)
        } else {
            Ok(())
        }
    }

    fn combine(self, other: Self, by: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            mapped: by(self.mapped, other.mapped),
            code: by(self.code, other.code),
            data: by(self.data, other.data),
            stack: by(self.stack, other.stack),
            locked: by(self.locked, other.locked),
        }
    }
}

impl Add for Sizes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::add)
    }
}

impl Sub for Sizes {
    type Output = Self;

    fn sub(self, part: Self) -> Self {
        self.combine(part, u64::sub)
    }
}

impl Sum<Region> for Sizes {
    fn sum<I: Iterator<Item = Region>>(regions: I) -> Self {
        regions.fold(Self::ZERO, |sum, region| sum + Self::of(&region))
    }
}
