//! The regions of one address space: disjoint, and with no two neighbours that could be one.
//!
//! A change has two steps. [`Regions::edit`] checks it and allocates for it, and the [`Edit`] that
//! it returns cannot fail. Page tables are changed between the two.

use crate::region::{PAGE, Region, STACK_GAP_BYTES};
use crate::sizes::Sizes;
use crate::tree::Tree;
use core::iter::successors;
use mortise_interfaces::pager::{LOWEST_ADDRESS, Limits, MAX_REGIONS, Traits};
use mortise_service::system::PageRange;
use mortise_service::{Error, Result};

/// What becomes of the regions in a range.
#[derive(Clone, Copy)]
pub enum Fate {
    Removed,
    Replaced,
    Altered,
}

pub struct Regions {
    tree: Tree,
    sizes: Sizes,
    peak_pages: u64,
}

impl Regions {
    pub const EMPTY: Self = Self { tree: Tree::EMPTY, sizes: Sizes::ZERO, peak_pages: 0 };

    /// A copy for a child, and the traits that its regions have among them.
    pub fn fork(&self) -> Result<(Self, Traits)> {
        let traits = self.tree.values().map(|region| region.traits).collect();
        let (tree, sizes) = (self.tree.try_clone()?, self.sizes);
        Ok((Self { tree, sizes, peak_pages: sizes.mapped }, traits))
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Region> {
        self.sizes = Sizes::ZERO;
        self.tree.drain()
    }

    pub fn sizes(&self) -> Sizes {
        self.sizes
    }

    /// The most pages that have been mapped at once.
    pub fn peak_pages(&self) -> u64 {
        self.peak_pages
    }

    /// The first region that ends above `address`.
    pub fn next(&self, address: u64) -> Option<&Region> {
        self.tree.around(address)[1]
    }

    pub fn at(&self, address: u64) -> Option<&Region> {
        self.next(address).filter(|region| region.start <= address)
    }

    /// Notes that the region at `address` may have pages, and returns where that region is.
    pub fn touch(&mut self, address: u64) -> Option<PageRange> {
        let region = self.tree.at_mut(address)?;
        region.touched = true;
        Some(region.range())
    }

    /// The regions that have a page in `range`.
    pub fn overlapping(&self, range: PageRange) -> impl Iterator<Item = &Region> {
        let after = move |last: &&Region| (last.end < range.end).then(|| self.next(last.end))?;
        let first = self.next(range.start).filter(|_| range.start < range.end);
        successors(first, after).take_while(move |next| next.start < range.end)
    }

    /// Those regions, cut to `range`.
    pub fn parts(&self, range: PageRange) -> impl Iterator<Item = Region> {
        self.overlapping(range).map(move |region| region.part(range))
    }

    /// Whether every page of `range` is in a region.
    pub fn cover(&self, range: PageRange) -> bool {
        let extend = |reached, region: &Region| (region.start <= reached).then_some(region.end);
        let reached = self.overlapping(range).try_fold(range.start, extend);
        reached.is_some_and(|reached| reached >= range.end)
    }

    /// Whether `range` is clear of regions and of the gaps below stacks.
    pub fn have_room(&self, range: PageRange) -> bool {
        self.next(range.start).is_none_or(|next| range.end <= next.floor())
    }

    /// The highest address with room for `bytes` that end at or below `top`.
    pub fn highest_room(&self, bytes: u64, top: u64) -> Option<u64> {
        self.tree.highest_room(bytes, LOWEST_ADDRESS, top)
    }

    /// Extends the stack above `address` down to it, or fails with `FAULT`.
    pub fn grow_stack(&mut self, address: u64, limits: &Limits) -> Result<()> {
        let (start, [below, above]) = (address / PAGE * PAGE, self.tree.around(address));
        let stack = above.filter(|next| next.is_stack()).ok_or(Error::FAULT)?;
        if stack.start <= start {
            // Another thread got there first.
            return Ok(());
        }
        let crowded = below.is_some_and(|below| {
            let needs_gap = !below.is_stack() && !below.permissions.is_empty();
            needs_gap && start - below.end < STACK_GAP_BYTES
        });
        let grown = Region { start, ..stack.clone() };
        let sizes = self.sizes - Sizes::of(stack) + Sizes::of(&grown);
        let too_large =
            grown.end - start > limits.stack_bytes || self.sizes.may_become(sizes, limits).is_err();
        if crowded || too_large || start < LOWEST_ADDRESS {
            return Err(Error::FAULT);
        }
        self.take(stack.start);
        self.put(grown);
        Ok(())
    }

    /// Makes sure that there can be `more` regions, or fails with `NOMEM`.
    pub fn reserve(&mut self, more: usize) -> Result<()> {
        if self.tree.len() + more > MAX_REGIONS {
            return Err(Error::NOMEM);
        }
        self.tree.reserve(more)
    }

    /// Prepares a change to `range`, which is not empty. It fails with `NOMEM` if memory is short
    /// or the change could leave too many regions.
    pub fn edit(&mut self, range: PageRange, fate: Fate) -> Result<Edit<'_>> {
        let (mut inside, mut cuts, mut may_have_pages) = (0, 0, false);
        for region in self.overlapping(range) {
            inside += 1;
            may_have_pages |= region.touched;
            cuts += usize::from(region.start < range.start) + usize::from(region.end > range.end);
        }
        let remaining = match fate {
            Fate::Removed => 0,
            Fate::Replaced => 1,
            Fate::Altered => inside,
        };
        // Unmapping allocates only to cut a hole in a region, so it works when memory has run out.
        self.reserve((cuts + remaining).saturating_sub(inside))?;
        Ok(Edit { regions: self, range, may_have_pages })
    }

    fn take(&mut self, start: u64) -> Region {
        let region = self.tree.remove(start);
        self.sizes = self.sizes - Sizes::of(&region);
        region
    }

    fn put_apart(&mut self, region: Region) {
        self.sizes = self.sizes + Sizes::of(&region);
        self.peak_pages = self.peak_pages.max(self.sizes.mapped);
        self.tree.insert(region);
    }

    /// Adds a region in a vacant range, as part of its neighbours if they are like it.
    fn put(&mut self, mut region: Region) {
        let [below, above] = self.tree.around(region.start);
        let below = below.filter(|below| below.continues_in(&region)).map(|below| below.start);
        let above = above.filter(|above| region.continues_in(above)).map(|above| above.start);
        if let Some(start) = below {
            region = self.take(start).join(region);
        }
        if let Some(start) = above {
            region = region.join(self.take(start));
        }
        self.put_apart(region);
    }

    /// Takes out the lowest part of a region that lies in `range`, and leaves the rest of it.
    fn take_part(&mut self, range: PageRange) -> Option<Region> {
        let start = self.overlapping(range).next()?.start;
        let whole = self.take(start);
        if whole.start < range.start {
            self.put_apart(whole.part(PageRange { start, end: range.start }));
        }
        if whole.end > range.end {
            self.put_apart(whole.part(PageRange { start: range.end, end: whole.end }));
        }
        Some(whole.part(range))
    }
}

/// A change that is sure to succeed, if it is the one that was prepared.
pub struct Edit<'a> {
    regions: &'a mut Regions,
    range: PageRange,
    /// Whether the page tables may hold anything in the range.
    pub may_have_pages: bool,
}

impl Edit<'_> {
    /// Hands what was in the range to `release`, and puts `new`, which spans it, in its place.
    pub fn replace(self, new: Option<Region>, mut release: impl FnMut(Region)) {
        while let Some(old) = self.regions.take_part(self.range) {
            release(old);
        }
        if let Some(region) = new {
            self.regions.put(region);
        }
    }

    /// Applies `change`, which leaves addresses alone, to what is mapped in the range.
    pub fn alter(self, mut change: impl FnMut(&mut Region)) {
        let mut rest = self.range;
        while let Some(mut part) = self.regions.take_part(rest) {
            change(&mut part);
            rest.start = part.end;
            self.regions.put(part);
        }
    }
}

#[cfg(test)]
mod tests;
