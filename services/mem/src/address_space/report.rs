//! Questions about an address space. None of them changes its layout.

use super::{AddressSpace, whole};
use crate::region::{Origin, PAGE, Region};
use crate::sizes::Sizes;
use crate::supply::Supply;
use mortise_interfaces::pager::{self, Residency, Shown, Tally, Usage};
use mortise_service::system::{PageRange, PageState, Sharing};
use mortise_service::{Context, Error, Result};

/// How many pages the kernel is asked about at a time.
const STATES_PER_REQUEST: usize = 2048;

impl AddressSpace {
    pub fn usage(&self, cx: &Context) -> Result<Usage> {
        let Sizes { mapped, code, data, stack, locked } = self.regions.sizes();
        let resident = cx.space_resident(self.space)?;
        Ok(Usage {
            mapped_pages: mapped,
            peak_mapped_pages: self.regions.peak_pages(),
            resident_pages: resident.pages,
            peak_resident_pages: resident.peak_pages,
            code_pages: code,
            data_pages: data,
            stack_pages: stack,
            locked_pages: locked,
        })
    }

    pub fn take_tally(&mut self, cx: &Context) -> Result<Tally> {
        let peak_resident_pages = cx.space_resident(self.space)?.peak_pages;
        Ok(Tally { faults: core::mem::take(&mut self.unreported_faults), peak_resident_pages })
    }

    pub fn region(&self, address: u64) -> Option<pager::Region> {
        let region @ &Region { permissions, ceiling, sharing, traits, .. } =
            self.regions.next(address)?;
        let is_heap = self
            .heap
            .as_ref()
            .is_some_and(|heap| region.start < heap.end && heap.start < region.end);
        let shown = match region.origin {
            Origin::Zeros if is_heap => Shown::Heap,
            Origin::Zeros => Shown::Zeros,
            Origin::Stack => Shown::Stack,
            Origin::Common(page) => Shown::Common(page),
            Origin::Cache { ref backing, first_page } => {
                Shown::Cache { backing: **backing, first_page }
            }
        };
        Some(pager::Region { range: region.range(), permissions, ceiling, sharing, traits, shown })
    }

    /// The lowest part of `range` that is mapped shared. It has to be released.
    pub fn next_shared(&self, range: PageRange) -> Option<Region> {
        self.regions.parts(range).find(|part| part.sharing == Sharing::Shared)
    }

    pub fn presence(&self, cx: &Context, supply: &Supply, range: PageRange) -> Result<u64> {
        self.check_mapped(range)?;
        let mut states = [0; u64::BITS as usize];
        let states =
            states.get_mut(..((range.end - range.start) / PAGE) as usize).ok_or(Error::INVAL)?;
        cx.space_pages(self.space, range, (&mut *states).into())?;
        let mapped = states.iter().rfold(0, |bits, &state| bits << 1 | u64::from(state != 0));
        self.regions.parts(range).try_fold(mapped, |bits, part| {
            let Origin::Cache { backing, first_page } = &part.origin else { return Ok(bits) };
            let cached = supply.files.presence(cx, **backing, *first_page)?;
            let own = cached & u64::MAX >> (u64::from(u64::BITS) - part.pages());
            Ok(bits | own << ((part.start - range.start) / PAGE))
        })
    }

    pub fn residency(&self, cx: &Context, range: PageRange) -> Result<Residency> {
        let (mut sum, mut states) = (Residency::default(), [0; STATES_PER_REQUEST]);
        for part in self.regions.parts(whole(range)?).filter(|part| part.touched) {
            for start in (part.start..part.end).step_by(STATES_PER_REQUEST * PAGE as usize) {
                let rest = PageRange { start, end: part.end };
                let count = cx.space_pages(self.space, rest, (&mut states[..]).into())?;
                let states =
                    states.iter().take(count).map(|&bits| PageState::from_bits_retain(bits));
                for state in
                    states.filter(|state| !state.is_empty() && !state.contains(PageState::ZERO))
                {
                    let is_dirty = part.is_private_zeros()
                        || state.intersects(PageState::WRITABLE | PageState::EXCLUSIVE);
                    sum.resident_pages += 1;
                    sum.dirty_pages += u64::from(is_dirty);
                    sum.exclusive_pages += u64::from(state.contains(PageState::EXCLUSIVE));
                }
            }
        }
        Ok(sum)
    }
}
