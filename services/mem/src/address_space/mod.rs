//! One address space: requests that change its layout, and keep its page tables in step.
//!
//! Every page in the tables lies in a region and has no permission that the region lacks. Each
//! request does all that can fail before it changes a region.

mod heap;
mod published;
mod remap;
mod report;
mod traits;

use crate::region::{PAGE, Region};
use crate::regions::{Fate, Regions};
use crate::sizes::Sizes;
use crate::supply::Supply;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use mortise_interfaces::pager::{
    Contents, Discard, LOWEST_ADDRESS, Limits, Mapping, Place, Traits,
};
use mortise_paging::{Editing, VSPACE_WORDS};
use mortise_service::system::{Capability, PageRange, Permissions, Sharing, Space};
use mortise_service::{Context, Error, Result};

/// Every address that a program can use.
pub const EVERYTHING: PageRange = PageRange { start: 0, end: Space::END };

/// The end of the addresses that a signed 32-bit number can hold.
const LOW_TOP: u64 = 1 << 31;

pub struct AddressSpace {
    space: Space,
    regions: Regions,
    /// The bytes that `brk` has given out.
    heap: Option<Range<u64>>,
    /// Mappings are placed downwards from here.
    mappings_top: u64,
    /// How new mappings are locked.
    future_locking: Traits,
    /// It is revoked with the space.
    vspace: Option<&'static [AtomicU64; VSPACE_WORDS]>,
    /// The lock of that, during [`AddressSpace::exclusively`].
    editing: Option<Editing<'static>>,
    /// Those that the OPLog has told of.
    unreported_faults: u64,
}

/// Checks that `range` is one or more whole pages. They may lie past the end of the address space.
fn whole(range: PageRange) -> Result<PageRange> {
    let valid = (range.start | range.end).is_multiple_of(PAGE) && range.start < range.end;
    valid.then_some(range).ok_or(Error::INVAL)
}

/// The `bytes` from `start`, unless they pass the end of the address space.
fn span(start: u64, bytes: u64) -> Option<PageRange> {
    start.checked_add(bytes).filter(|&end| end <= Space::END).map(|end| PageRange { start, end })
}

impl AddressSpace {
    /// Holds the place of an address space that is being made. It names no page tables.
    pub const UNBORN: Self = Self::empty(Space(Capability(u64::MAX)));

    const fn empty(space: Space) -> Self {
        Self {
            space,
            regions: Regions::EMPTY,
            heap: None,
            mappings_top: Space::END,
            future_locking: Traits::empty(),
            vspace: None,
            editing: None,
            unreported_faults: 0,
        }
    }

    pub fn new(cx: &Context, supply: &Supply) -> Result<Self> {
        let mut new = Self::empty(cx.space_new()?);
        new.open_vspace(cx, supply);
        Ok(new)
    }

    pub fn space(&self) -> Space {
        self.space
    }

    pub fn fork(&self, cx: &Context, supply: &Supply) -> Result<Self> {
        let (regions, traits) = self.regions.fork()?;
        let (heap, mappings_top) = (self.heap.clone(), self.mappings_top);
        let space = cx.space_clone(self.space)?;
        let mut child = Self { regions, heap, mappings_top, ..Self::empty(space) };
        child.open_vspace(cx, supply);
        let inherited = child.exclusively(cx, |child| {
            if let (Some(own), Some(parents)) = (&child.editing, &self.editing) {
                own.copy_from(parents);
            }
            if traits.is_empty() { Ok(()) } else { child.disinherit(cx, &self.regions) }
        });
        inherited.or_else(|error| cx.revoke(space.0).and(Err(error))).map(|()| child)
    }

    pub fn destroy(&mut self, cx: &Context, supply: &Supply) -> Result<()> {
        self.vspace = None;
        let revoked = cx.revoke(self.space.0);
        self.regions.drain().for_each(|region| supply.release(cx, region));
        revoked
    }

    /// The region at `address`, if it allows `access`.
    pub fn allowing(&self, address: u64, access: Permissions) -> Result<&Region> {
        let region = self.regions.at(address).ok_or(Error::FAULT)?;
        region.allows(access).then_some(region).ok_or(Error::ACCES)
    }

    /// Notes that the region at `address` is about to be given pages.
    pub fn touch(&mut self, address: u64) {
        self.regions.touch(address);
    }

    /// Adds a mapping, and returns where it is.
    pub fn map(
        &mut self,
        cx: &Context,
        supply: &Supply,
        mapping: &Mapping,
        limits: &Limits,
    ) -> Result<PageRange> {
        let &Mapping { permissions, ceiling, sharing, mut traits, .. } = mapping;
        let range = self.place(mapping.place, mapping.bytes)?;
        if !ceiling.contains(permissions) {
            return Err(Error::ACCES);
        }
        if !matches!(mapping.contents, Contents::Common(_)) {
            traits |= self.future_locking;
        }
        let (PageRange { start, end }, touched) = (range, false);
        let origin = supply.origin(cx, mapping)?;
        let region = Region { start, end, permissions, ceiling, sharing, traits, touched, origin };
        let result = self
            .check_growth(Sizes::of(&region), self.regions.parts(range).sum(), limits)
            .and_then(|()| self.replace(cx, supply, range, Some(region.clone())));
        supply.release(cx, region);
        result.map(|()| range)
    }

    /// Checks that the regions may gain and lose as much.
    fn check_growth(&self, gained: Sizes, lost: Sizes, limits: &Limits) -> Result<()> {
        let sizes = self.regions.sizes();
        sizes.may_become(sizes + gained - lost, limits)
    }

    fn place(&self, place: Place, bytes: u64) -> Result<PageRange> {
        let (Place::Near(start)
        | Place::Low(start)
        | Place::Replacing(start)
        | Place::Vacant(start)) = place;
        if bytes == 0 || !(start | bytes).is_multiple_of(PAGE) {
            return Err(Error::INVAL);
        }
        let wanted = span(start, bytes);
        let near = |usual_top, top| {
            let below = |top| span(self.regions.highest_room(bytes, top)?, bytes);
            wanted
                .filter(|range| start >= LOWEST_ADDRESS && range.end <= top)
                .filter(|&range| self.regions.have_room(range))
                .or_else(|| below(usual_top).or_else(|| below(top)))
                .ok_or(Error::NOMEM)
        };
        match (place, wanted) {
            (Place::Near(_), _) => near(self.mappings_top, Space::END),
            (Place::Low(_), _) => near(LOW_TOP, LOW_TOP),
            (_, None) => Err(Error::NOMEM),
            _ if start < LOWEST_ADDRESS => Err(Error::PERM),
            (Place::Vacant(_), Some(range)) if self.regions.overlapping(range).next().is_some() => {
                Err(Error::EXIST)
            }
            (_, Some(range)) => Ok(range),
        }
    }

    /// Puts `new`, or nothing, in the place of whatever is mapped in `range`.
    fn replace(
        &mut self,
        cx: &Context,
        supply: &Supply,
        range: PageRange,
        new: Option<Region>,
    ) -> Result<()> {
        let fate = if new.is_some() { Fate::Replaced } else { Fate::Removed };
        let edit = self.regions.edit(range, fate)?;
        if edit.may_have_pages {
            cx.space_unmap(self.space, range)?;
        }
        edit.replace(new, |old| supply.release(cx, old));
        self.publish(range);
        Ok(())
    }

    pub fn unmap(&mut self, cx: &Context, supply: &Supply, range: PageRange) -> Result<()> {
        if whole(range)?.end > Space::END {
            return Err(Error::INVAL);
        }
        self.replace(cx, supply, range, None)
    }

    pub fn protect(
        &mut self,
        cx: &Context,
        range: PageRange,
        permissions: Permissions,
        limits: &Limits,
    ) -> Result<()> {
        self.check_mapped(range)?;
        if self.regions.overlapping(range).any(|each| !each.ceiling.contains(permissions)) {
            return Err(Error::ACCES);
        }
        let new = self.regions.parts(range).map(|part| Region { permissions, ..part });
        self.check_growth(new.sum(), self.regions.parts(range).sum(), limits)?;
        let edit = self.regions.edit(range, Fate::Altered)?;
        if edit.may_have_pages {
            cx.space_protect(self.space, range, permissions)?;
        }
        edit.alter(|region| region.permissions = permissions);
        self.publish(range);
        Ok(())
    }

    pub fn discard(&mut self, cx: &Context, range: PageRange, why: Discard) -> Result<()> {
        let refuses = |region: &Region| {
            why != Discard::EvenLocked && region.traits.contains(Traits::LOCKED)
                || why == Discard::Free && !region.is_private_zeros()
        };
        if self.regions.overlapping(whole(range)?).any(refuses) {
            return Err(Error::INVAL);
        }
        if range.start < Space::END {
            let usable = PageRange { end: range.end.min(Space::END), ..range };
            cx.space_unmap(self.space, usable)?;
        }
        self.check_mapped(range)
    }

    pub fn check_punchable(&self, range: PageRange) -> Result<()> {
        self.regions.overlapping(whole(range)?).try_for_each(|region| {
            if region.is_private_zeros() || region.traits.contains(Traits::LOCKED) {
                return Err(Error::INVAL);
            }
            let stores =
                region.sharing == Sharing::Shared && region.ceiling.contains(Permissions::WRITE);
            stores.then_some(()).ok_or(Error::ACCES)
        })
    }

    pub fn check_mapped(&self, range: PageRange) -> Result<()> {
        self.regions.cover(whole(range)?).then_some(()).ok_or(Error::NOMEM)
    }

    pub fn grow_stack(&mut self, address: u64, limits: &Limits) -> Result<()> {
        self.regions.grow_stack(address, limits)
    }
}
