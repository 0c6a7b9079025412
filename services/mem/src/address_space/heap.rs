//! The heap: zeros that begin after the program's data, and whose end `brk` moves.

use super::AddressSpace;
use crate::region::{PAGE, Region};
use crate::sizes::Sizes;
use crate::supply::Supply;
use mortise_interfaces::pager::{LOWEST_ADDRESS, Limits};
use mortise_service::system::{PageRange, Space};
use mortise_service::{Context, Error, Result};

impl AddressSpace {
    pub fn arrange(&mut self, heap: u64, mappings_top: u64) -> Result<()> {
        let is_usable = |address| (LOWEST_ADDRESS..=Space::END).contains(&address);
        if !(is_usable(heap) && is_usable(mappings_top) && mappings_top.is_multiple_of(PAGE)) {
            return Err(Error::INVAL);
        }
        (self.heap, self.mappings_top) = (Some(heap..heap), mappings_top);
        Ok(())
    }

    /// The end of the heap, or zero if there is none.
    pub fn heap_end(&self) -> u64 {
        self.heap.as_ref().map_or(0, |heap| heap.end)
    }

    /// Moves the end of the heap to `address`.
    pub fn move_break(
        &mut self,
        cx: &Context,
        supply: &Supply,
        address: u64,
        limits: &Limits,
    ) -> Result<()> {
        let heap = self.heap.clone().filter(|heap| (heap.start..Space::END).contains(&address));
        let heap = heap.ok_or(Error::NOMEM)?;
        let (from, to) = (heap.end.next_multiple_of(PAGE), address.next_multiple_of(PAGE));
        if to < from {
            self.replace(cx, supply, PageRange { start: to, end: from }, None)?;
        } else if to > from {
            // A free page stays between the heap and whatever follows it.
            if !self.regions.have_room(PageRange { start: from, end: to + PAGE }) {
                return Err(Error::NOMEM);
            }
            let range = PageRange { start: from, end: to };
            let added = Region { traits: self.future_locking, ..Region::zeros(range) };
            supply.promise(added.pages())?;
            self.check_growth(Sizes::of(&added), Sizes::ZERO, limits)?;
            self.replace(cx, supply, range, Some(added))?;
        }
        self.heap = Some(heap.start..address);
        Ok(())
    }
}
