//! Locking, and what a fork passes on.
//!
//! Nothing takes a program's own pages away, so to lock them is to count them and bring them in.

use super::{AddressSpace, EVERYTHING};
use crate::region::{Origin, PAGE, Region};
use crate::regions::{Fate, Regions};
use mortise_interfaces::pager::{Limits, Traits};
use mortise_service::system::PageRange;
use mortise_service::{Context, Error, Result};

/// Gives the traits in `which` the values in `traits`. Common pages are never locked.
fn assign(region: &mut Region, which: Traits, traits: Traits) {
    region.traits = (region.traits - which) | (traits & which);
    if let Origin::Common(_) = region.origin {
        region.traits -= Traits::LOCKING;
    }
}

impl AddressSpace {
    pub fn traits(&self, range: PageRange) -> Result<Traits> {
        self.check_mapped(range)?;
        Ok(self.regions.overlapping(range).map(|region| region.traits).collect())
    }

    pub fn set_traits(
        &mut self,
        range: PageRange,
        which: Traits,
        traits: Traits,
        limits: &Limits,
    ) -> Result<()> {
        self.check_mapped(range)?;
        if (which & traits).contains(Traits::WIPED_ON_FORK)
            && !self.regions.overlapping(range).all(Region::is_private_zeros)
        {
            return Err(Error::INVAL);
        }
        let new = self.regions.parts(range).map(|mut part| {
            assign(&mut part, which, traits);
            part
        });
        self.check_growth(new.sum(), self.regions.parts(range).sum(), limits)
            .or(Err(Error::NOMEM))?;
        self.regions.edit(range, Fate::Altered)?.alter(|region| assign(region, which, traits));
        Ok(())
    }

    pub fn lock_all(
        &mut self,
        current: Option<Traits>,
        future: Traits,
        limits: &Limits,
    ) -> Result<()> {
        if let Some(traits) = current {
            let too_large = self.regions.sizes().mapped > limits.locked_bytes / PAGE;
            if traits.contains(Traits::LOCKED) && too_large {
                return Err(Error::NOMEM);
            }
            let edit = self.regions.edit(EVERYTHING, Fate::Altered)?;
            edit.alter(|region| assign(region, Traits::LOCKING, traits));
        }
        self.future_locking = future & Traits::LOCKING;
        Ok(())
    }

    /// The lowest part of `range` whose pages are to be present before they are touched.
    pub fn next_eager(&self, range: PageRange) -> Option<PageRange> {
        if self.regions.sizes().locked == 0 {
            return None;
        }
        self.regions.parts(range).find(Region::is_eager).map(|part| part.range())
    }

    /// Takes from a new copy of `parent` what a child does not inherit.
    pub(super) fn disinherit(&mut self, cx: &Context, parent: &Regions) -> Result<()> {
        for region in parent.overlapping(EVERYTHING) {
            if region.traits.intersects(Traits::NOT_INHERITED | Traits::WIPED_ON_FORK) {
                cx.space_unmap(self.space, region.range())?;
            }
            if region.traits.contains(Traits::NOT_INHERITED) {
                // The parent still shares what the region shows.
                self.regions.edit(region.range(), Fate::Removed)?.replace(None, drop);
                self.publish(region.range());
            }
        }
        self.lock_all(Some(Traits::empty()), Traits::empty(), &Limits::NONE)
    }
}
