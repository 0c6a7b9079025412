//! The regions of one address space: sorted, disjoint, and with no two neighbours that could be one.
//!
//! A change has two steps. [`Regions::edit`] checks it and allocates for it, and the [`Edit`] that
//! it returns cannot fail. Page tables are changed between the two.

use crate::region::{PAGE, Region, STACK_GAP_BYTES};
use core::ops::Range;
use mortise_fallible::Vec;
use mortise_interfaces::pager::{LOWEST_ADDRESS, MAX_REGIONS};
use mortise_service::system::{PageRange, Permissions};
use mortise_service::{Error, Result};

/// What becomes of the regions in a range.
#[derive(Clone, Copy)]
pub enum Fate {
    Removed,
    Replaced,
    Altered,
}

pub struct Regions(Vec<Region>);

impl Regions {
    pub const EMPTY: Self = Self(Vec::new());

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self(Vec::from_slice(&self.0)?))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Region> {
        self.0.iter()
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Region> {
        self.0.drain(..)
    }

    /// The position of the first region that ends above `address`.
    fn position(&self, address: u64) -> usize {
        self.0.partition_point(|region| region.end <= address)
    }

    fn positions(&self, range: PageRange) -> Range<usize> {
        self.position(range.start)..self.0.partition_point(|region| region.start < range.end)
    }

    pub fn at(&self, address: u64) -> Option<&Region> {
        self.0.get(self.position(address)).filter(|region| region.start <= address)
    }

    /// The regions that have a page in `range`, which is not empty.
    pub fn overlapping(&self, range: PageRange) -> &[Region] {
        &self.0[self.positions(range)]
    }

    /// Whether every page of `range` is in a region.
    pub fn cover(&self, range: PageRange) -> bool {
        let extend = |reached, region: &Region| (region.start <= reached).then_some(region.end);
        let reached = self.overlapping(range).iter().try_fold(range.start, extend);
        reached.is_some_and(|reached| reached >= range.end)
    }

    /// Whether `range` is clear of regions and of the gaps below stacks.
    pub fn have_room(&self, range: PageRange) -> bool {
        self.0.get(self.position(range.start)).is_none_or(|next| range.end <= next.floor())
    }

    /// The highest address with room for `bytes` that end at or below `top`.
    pub fn highest_room(&self, bytes: u64, mut top: u64) -> Option<u64> {
        for region in self.0.iter().rev() {
            if region.end <= top.checked_sub(bytes)? {
                break;
            }
            top = top.min(region.floor());
        }
        top.checked_sub(bytes).filter(|&start| start >= LOWEST_ADDRESS)
    }

    /// Extends the stack above `address` down to it, or fails with `FAULT`.
    pub fn grow_stack(&mut self, address: u64, limit_bytes: u64) -> Result<()> {
        let (start, position) = (address / PAGE * PAGE, self.position(address));
        let stack = self.0.get(position).filter(|next| next.is_stack()).ok_or(Error::FAULT)?;
        if stack.start <= start {
            // Another thread got there first.
            return Ok(());
        }
        let crowded = self.0[..position].last().is_some_and(|below| {
            let needs_gap = !below.is_stack() && !below.permissions.is_empty();
            needs_gap && start - below.end < STACK_GAP_BYTES
        });
        if crowded || start < LOWEST_ADDRESS || stack.end - start > limit_bytes {
            return Err(Error::FAULT);
        }
        self.0[position].start = start;
        self.merge(position..position + 1);
        Ok(())
    }

    /// Prepares a change to `range`, which is not empty. It fails with `NOMEM` if memory is short
    /// or the change could leave too many regions.
    pub fn edit(&mut self, range: PageRange, fate: Fate) -> Result<Edit<'_>> {
        let inside = self.overlapping(range);
        let cuts = usize::from(inside.first().is_some_and(|first| first.start < range.start))
            + usize::from(inside.last().is_some_and(|last| last.end > range.end));
        let remaining = match fate {
            Fate::Removed => 0,
            Fate::Replaced => 1,
            Fate::Altered => inside.len(),
        };
        if self.0.len() + cuts - inside.len() + remaining > MAX_REGIONS {
            return Err(Error::NOMEM);
        }
        // Unmapping whole regions allocates nothing, so it works when memory has run out.
        self.0.reserve(cuts + remaining.saturating_sub(inside.len()))?;
        Ok(Edit { regions: self, range })
    }

    fn insert_reserved(&mut self, position: usize, region: Region) {
        self.0.insert(position, region).expect("an edit reserves room for its regions");
    }

    /// Joins what can be joined among the regions at `positions` and their two neighbours.
    fn merge(&mut self, positions: Range<usize>) {
        let (mut kept, end) =
            (positions.start.saturating_sub(1), self.0.len().min(positions.end + 1));
        for next in kept + 1..end {
            if self.0[kept].continues_in(&self.0[next]) {
                self.0[kept].end = self.0[next].end;
            } else {
                kept += 1;
                self.0.swap(kept, next);
            }
        }
        self.0.drain(kept + 1..end);
    }
}

/// A change that is sure to succeed, if it is the one that was prepared.
pub struct Edit<'a> {
    regions: &'a mut Regions,
    range: PageRange,
}

impl Edit<'_> {
    /// Whether anything is mapped in the range.
    pub fn is_occupied(&self) -> bool {
        !self.regions.overlapping(self.range).is_empty()
    }

    /// Cuts regions at both ends of the range, and returns the positions of those inside it.
    fn isolate(&mut self) -> Range<usize> {
        for address in [self.range.start, self.range.end] {
            let position = self.regions.position(address);
            if let Some(region) = self.regions.0.get_mut(position).filter(|at| at.start < address) {
                let upper = region.split_off(address);
                self.regions.insert_reserved(position + 1, upper);
            }
        }
        self.regions.positions(self.range)
    }

    /// Hands what was in the range to `release`, and puts `new`, which spans it, in its place.
    pub fn replace(mut self, new: Option<Region>, release: impl FnMut(Region)) {
        let inside = self.isolate();
        let position = inside.start;
        self.regions.0.drain(inside).for_each(release);
        if let Some(region) = new {
            self.regions.insert_reserved(position, region);
            self.regions.merge(position..position + 1);
        }
    }

    /// Sets the permissions of the range, all of which is mapped.
    pub fn protect(mut self, permissions: Permissions) {
        let inside = self.isolate();
        for region in &mut self.regions.0[inside.clone()] {
            region.permissions = permissions;
        }
        self.regions.merge(inside);
    }
}

#[cfg(test)]
mod tests;
