//! Changing a mapping's size, place or offset. Its pages move in the tables, and are never copied.

use super::{AddressSpace, span};
use crate::region::{Origin, PAGE, Region};
use crate::regions::Fate;
use crate::sizes::Sizes;
use crate::supply::{Supply, check_offsets};
use mortise_fallible::Arc;
use mortise_interfaces::pager::{Limits, Motion, Place, Traits};
use mortise_service::system::{PageRange, Permissions, Sharing, Space};
use mortise_service::{Context, Error, Result};

/// The most regions that a move adds on its way: itself, and cuts at its source and its target.
const REGIONS_PER_MOVE: usize = 4;

impl AddressSpace {
    /// Gives `old` a size of `bytes`, and returns where it then is.
    pub fn remap(
        &mut self,
        cx: &Context,
        supply: &Supply,
        old: PageRange,
        bytes: u64,
        motion: Motion,
        limits: &Limits,
    ) -> Result<PageRange> {
        let is_whole = (old.start | old.end | bytes).is_multiple_of(PAGE);
        if !is_whole || old.start > old.end || !(1..=Space::END).contains(&bytes) {
            return Err(Error::INVAL);
        }
        if let Motion::To(Place::Replacing(start)) | Motion::PagesTo(Place::Replacing(start)) =
            motion
        {
            span(start, bytes)
                .filter(|new| new.end <= old.start || old.end <= new.start)
                .ok_or(Error::INVAL)?;
        }
        let region = self.regions.at(old.start).ok_or(Error::FAULT)?;
        let kept = PageRange { end: old.end.min(old.start + bytes), ..old };
        if kept.end < old.end && old.end > Space::END {
            return Err(Error::INVAL);
        }
        let added_pages = (bytes - (kept.end - kept.start)) / PAGE;
        if added_pages == 0 && matches!(motion, Motion::Stay | Motion::IfNeeded) {
            return self.clear(cx, supply, kept.end, old.end).map(|()| kept);
        }

        if old.start == old.end && region.sharing == Sharing::Private {
            return Err(Error::INVAL);
        }
        if kept.end > region.end {
            return Err(Error::FAULT);
        }
        let resized = Region { end: old.start + bytes, ..region.part(kept) };
        match resized.origin {
            Origin::Cache { first_page, .. } => {
                check_offsets(first_page, resized.pages()).or(Err(Error::INVAL))?;
            }
            Origin::Common(_) if added_pages > 0 => return Err(Error::FAULT),
            Origin::Zeros if resized.allows(Permissions::WRITE) => {
                supply.promise(added_pages)?;
            }
            _ => {}
        }
        let added = PageRange { start: old.end, end: resized.end };
        let fits =
            old.end == region.end && added.end <= Space::END && self.regions.have_room(added);
        let place = match motion {
            Motion::Stay | Motion::IfNeeded if fits => {
                let added = resized.part(added);
                self.check_growth(Sizes::of(&added), Sizes::ZERO, limits)?;
                self.replace(cx, supply, added.range(), Some(added))?;
                return Ok(resized.range());
            }
            Motion::Stay => return Err(Error::NOMEM),
            Motion::IfNeeded => Place::Near(0),
            Motion::To(place) | Motion::PagesTo(place) => place,
        };

        let new = self.place(place, bytes)?;
        let moved = Region { start: new.start, end: new.end, ..resized };
        let result = self.relocate(cx, supply, old, &moved, motion, limits);
        supply.release(cx, moved);
        result.map(|()| new)
    }

    /// Replaces `old` with `moved`, which is elsewhere. As on Linux, what was at the target is
    /// gone even if there turns out to be no memory for the page tables.
    fn relocate(
        &mut self,
        cx: &Context,
        supply: &Supply,
        old: PageRange,
        moved: &Region,
        motion: Motion,
        limits: &Limits,
    ) -> Result<()> {
        let (new, stays_mapped) = (moved.range(), matches!(motion, Motion::PagesTo(_)));
        let kept = PageRange { end: old.end.min(old.start + (new.end - new.start)), ..old };
        let mut left = self.regions.parts(old).sum::<Sizes>();
        if stays_mapped {
            left = Sizes { locked: left.locked, ..Sizes::ZERO };
        }
        self.check_growth(Sizes::of(moved), left + self.regions.parts(new).sum(), limits)?;
        self.regions.reserve(REGIONS_PER_MOVE)?;

        self.replace(cx, supply, new, None)?;
        if kept.start < kept.end {
            cx.space_move(self.space, kept, new.start)?;
        }
        self.replace(cx, supply, new, Some(moved.clone()))?;
        if stays_mapped {
            self.regions.edit(old, Fate::Altered)?.alter(|left| left.traits -= Traits::LOCKING);
            Ok(())
        } else {
            self.clear(cx, supply, old.start, old.end)
        }
    }

    pub fn show_from(
        &mut self,
        cx: &Context,
        supply: &Supply,
        range: PageRange,
        first_page: u64,
    ) -> Result<()> {
        self.check_mapped(range).or(Err(Error::INVAL))?;
        let Some(
            model @ Region {
                sharing: Sharing::Shared, origin: Origin::Cache { backing, .. }, ..
            },
        ) = self.regions.at(range.start)
        else {
            return Err(Error::INVAL);
        };
        let is_alike = |other: &Region| {
            matches!(&other.origin, Origin::Cache { backing: its, .. } if Arc::ptr_eq(its, backing))
                && (other.permissions, other.traits) == (model.permissions, model.traits)
        };
        if !self.regions.overlapping(range).all(is_alike) {
            return Err(Error::INVAL);
        }
        let origin = Origin::Cache { backing: backing.clone(), first_page };
        let new = Region { start: range.start, end: range.end, origin, ..*model };
        check_offsets(first_page, new.pages()).or(Err(Error::INVAL))?;
        self.replace(cx, supply, range, Some(new))
    }

    /// Unmaps what is between two addresses, which may be the same.
    fn clear(&mut self, cx: &Context, supply: &Supply, start: u64, end: u64) -> Result<()> {
        if start < end { self.replace(cx, supply, PageRange { start, end }, None) } else { Ok(()) }
    }
}
