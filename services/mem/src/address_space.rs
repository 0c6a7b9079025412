//! One address space: requests that change its layout, and keep its page tables in step.
//!
//! Every page in the tables lies in a region and has no permission that the region lacks. Each
//! request does all that can fail before it changes a region.

use crate::allowance::Allowance;
use crate::paging;
use crate::region::{Origin, PAGE, Region};
use crate::regions::{Fate, Regions};
use mortise_interfaces::pager::{Contents, LOWEST_ADDRESS, Mapping, Place, Usage};
use mortise_interfaces::pages::Pages;
use mortise_interfaces::pages::Stores;
use mortise_service::system::{Capability, PageRange, Permissions, Sharing, Space};
use mortise_service::{Context, Error, Result};

/// Mappings are placed downwards from here, which leaves a terabyte for the main stack.
const MAPPINGS_TOP: u64 = 0x7f00_0000_0000;

/// Where pages come from.
pub struct Supply {
    pub files: &'static dyn Pages,
    pub frames: Allowance,
}

/// The bytes that `brk` has given out.
#[derive(Clone, Copy)]
struct Heap {
    start: u64,
    end: u64,
}

pub struct AddressSpace {
    space: Space,
    regions: Regions,
    heap: Option<Heap>,
}

/// Checks that `range` is one or more whole pages that a program can use.
fn checked(range: PageRange) -> Result<PageRange> {
    let aligned = (range.start | range.end).is_multiple_of(PAGE);
    let valid = aligned && range.start < range.end && range.end <= Space::END;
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
        Self { space, regions: Regions::EMPTY, heap: None }
    }

    pub fn new(cx: &Context) -> Result<Self> {
        cx.space_new().map(Self::empty)
    }

    pub fn space(&self) -> Space {
        self.space
    }

    pub fn fork(&self, cx: &Context) -> Result<Self> {
        let regions = self.regions.try_clone()?;
        Ok(Self { space: cx.space_clone(self.space)?, regions, heap: self.heap })
    }

    pub fn destroy(&mut self, cx: &Context, supply: &Supply) -> Result<()> {
        let revoked = cx.revoke(self.space.0);
        self.regions.drain().for_each(|region| region.origin.release(cx, supply.files));
        revoked
    }

    pub fn map(&mut self, cx: &Context, supply: &Supply, mapping: &Mapping) -> Result<u64> {
        let &Mapping { permissions, ceiling, sharing, .. } = mapping;
        let range @ PageRange { start, end } = self.place(mapping.place, mapping.bytes)?;
        if !ceiling.contains(permissions) {
            return Err(Error::ACCES);
        }
        let edit = self.regions.edit(range, Fate::Replaced)?;
        let origin = origin(cx, supply, mapping)?;
        if edit.is_occupied()
            && let Err(error) = cx.space_unmap(self.space, range)
        {
            origin.release(cx, supply.files);
            return Err(error);
        }
        let region = Region { start, end, permissions, ceiling, sharing, origin };
        edit.replace(Some(region), |old| old.origin.release(cx, supply.files));
        Ok(start)
    }

    fn place(&self, place: Place, bytes: u64) -> Result<PageRange> {
        let (Place::Near(start) | Place::Replacing(start) | Place::Vacant(start)) = place;
        if bytes == 0 || !(start | bytes).is_multiple_of(PAGE) {
            return Err(Error::INVAL);
        }
        let wanted = span(start, bytes);
        if let Place::Near(_) = place {
            return wanted
                .filter(|&range| start >= LOWEST_ADDRESS && self.regions.have_room(range))
                .or_else(|| span(self.regions.highest_room(bytes, MAPPINGS_TOP)?, bytes))
                .ok_or(Error::NOMEM);
        }
        let range = wanted.ok_or(Error::NOMEM)?;
        match place {
            _ if start < LOWEST_ADDRESS => Err(Error::PERM),
            Place::Vacant(_) if !self.regions.overlapping(range).is_empty() => Err(Error::EXIST),
            _ => Ok(range),
        }
    }

    pub fn unmap(&mut self, cx: &Context, supply: &Supply, range: PageRange) -> Result<()> {
        let edit = self.regions.edit(checked(range)?, Fate::Removed)?;
        if edit.is_occupied() {
            cx.space_unmap(self.space, range)?;
            edit.replace(None, |old| old.origin.release(cx, supply.files));
        }
        Ok(())
    }

    pub fn protect(
        &mut self,
        cx: &Context,
        range: PageRange,
        permissions: Permissions,
    ) -> Result<()> {
        self.check_mapped(range)?;
        if self.regions.overlapping(range).iter().any(|each| !each.ceiling.contains(permissions)) {
            return Err(Error::ACCES);
        }
        let edit = self.regions.edit(range, Fate::Altered)?;
        cx.space_protect(self.space, range, permissions)?;
        edit.protect(permissions);
        Ok(())
    }

    pub fn discard(&self, cx: &Context, range: PageRange) -> Result<()> {
        self.check_mapped(range)?;
        cx.space_unmap(self.space, range)
    }

    pub fn check_mapped(&self, range: PageRange) -> Result<()> {
        let mapped = range.end <= Space::END && self.regions.cover(checked(range)?);
        mapped.then_some(()).ok_or(Error::NOMEM)
    }

    pub fn start_heap(&mut self, address: u64) -> Result<()> {
        if !(LOWEST_ADDRESS..=Space::END).contains(&address) {
            return Err(Error::INVAL);
        }
        self.heap = Some(Heap { start: address, end: address });
        Ok(())
    }

    pub fn move_break(&mut self, cx: &Context, supply: &Supply, address: u64) -> u64 {
        let Some(Heap { start, end }) = self.heap else { return 0 };
        let possible = (start..Space::END).contains(&address);
        if !possible || self.resize_heap(cx, supply, end, address).is_err() {
            return end;
        }
        self.heap = Some(Heap { start, end: address });
        address
    }

    fn resize_heap(&mut self, cx: &Context, supply: &Supply, from: u64, to: u64) -> Result<()> {
        let (from, to) = (from.next_multiple_of(PAGE), to.next_multiple_of(PAGE));
        if to < from {
            self.unmap(cx, supply, PageRange { start: to, end: from })?;
        } else if to > from {
            // A free page stays between the heap and whatever follows it.
            if !self.regions.have_room(PageRange { start: from, end: to + PAGE }) {
                return Err(Error::NOMEM);
            }
            supply.frames.promise((to - from) / PAGE)?;
            let range = PageRange { start: from, end: to };
            self.regions.edit(range, Fate::Replaced)?.replace(Some(Region::zeros(range)), drop);
        }
        Ok(())
    }

    pub fn fault(
        &self,
        cx: &Context,
        supply: &Supply,
        address: u64,
        access: Permissions,
    ) -> Result<()> {
        let region = self.regions.at(address).ok_or(Error::FAULT)?;
        if !region.allows(access) {
            return Err(Error::ACCES);
        }
        supply.frames.admit(cx)?;
        paging::page_in(cx, supply.files, self.space, region, address / PAGE * PAGE, access)
    }

    pub fn grow_stack(&mut self, address: u64, limit_bytes: u64) -> Result<()> {
        self.regions.grow_stack(address, limit_bytes)
    }

    pub fn usage(&self, cx: &Context) -> Result<Usage> {
        let mut usage =
            Usage { resident_pages: cx.space_resident(self.space)?, ..Usage::default() };
        for region in self.regions.iter() {
            let writable = region.permissions.contains(Permissions::WRITE);
            usage.mapped_pages += region.pages();
            if region.is_stack() {
                usage.stack_pages += region.pages();
            } else if writable && region.sharing == Sharing::Private {
                usage.data_pages += region.pages();
            } else if !writable && region.permissions.contains(Permissions::EXECUTE) {
                usage.code_pages += region.pages();
            }
        }
        Ok(usage)
    }
}

/// Gets hold of what `mapping` is to show.
fn origin(cx: &Context, supply: &Supply, mapping: &Mapping) -> Result<Origin> {
    let (files, pages) = (supply.files, mapping.bytes / PAGE);
    let may_be_filled =
        mapping.permissions.contains(Permissions::WRITE) || mapping.sharing == Sharing::Shared;
    if mapping.contents == Contents::Zeros && may_be_filled {
        supply.frames.promise(pages)?;
    }
    match (mapping.contents, mapping.sharing) {
        (Contents::Zeros | Contents::SparseZeros, Sharing::Private) => Ok(Origin::Zeros),
        (Contents::Zeros | Contents::SparseZeros, Sharing::Shared) => {
            Origin::cache(cx, files, files.retain_anonymous(cx, mapping.bytes)?, 0)
        }
        (Contents::Stack, Sharing::Private) => Ok(Origin::Stack),
        (Contents::Stack, Sharing::Shared) => Err(Error::INVAL),
        (Contents::File { file, first_page }, _) => {
            // A file's offsets end where `off_t` does.
            if first_page.saturating_add(pages) > i64::MAX.cast_unsigned() / PAGE {
                return Err(Error::OVERFLOW);
            }
            let writes =
                mapping.sharing == Sharing::Shared && mapping.ceiling.contains(Permissions::WRITE);
            let stores = if writes { Stores::Shared } else { Stores::Never };
            Origin::cache(cx, files, files.retain(cx, file, stores)?, first_page)
        }
    }
}
