//! What the kernel is told of an address space, so that it can page there without a call.
//!
//! Each span of the VSpace lies in regions whose rule it has. A change to regions first locks the
//! VSpace and replays its OPLog, and then withdraws or publishes what it has changed.

use super::AddressSpace;
use crate::supply::Supply;
use mortise_paging::{Span, VSpace};
use mortise_service::Context;
use mortise_service::system::{Absent, PageRange, Rule};

impl AddressSpace {
    /// Gets it a VSpace. Without one, for lack of memory say, every fault comes to the pager.
    pub(super) fn open_vspace(&mut self, cx: &Context, supply: &Supply) {
        if supply.stock.is_in_use() {
            let token = cx.space_publish(self.space).ok();
            self.vspace = token.and_then(|token| cx.object(token)?.first_chunk());
        }
    }

    /// Runs `change` while the kernel pages nothing, and with all that it has paged known.
    #[inline]
    pub fn exclusively<T>(&mut self, cx: &Context, change: impl FnOnce(&mut Self) -> T) -> T {
        self.stop_paging(cx);
        let outcome = change(self);
        self.editing = None;
        outcome
    }

    fn stop_paging(&mut self, cx: &Context) {
        let Some(words) = self.vspace else { return };
        let editing = VSpace(words).edit(|| _ = cx.space_resident(self.space));
        let mut known = PageRange { start: 0, end: 0 };
        self.unreported_faults += editing.drain(|address| {
            if !(known.start..known.end).contains(&address) {
                known = self.regions.touch(address).unwrap_or(known);
            }
        });
        self.editing = Some(editing);
    }

    /// Tells the kernel what the region at `address`, if any, allows. A program that has trespassed
    /// there and lived is likely to do so again.
    pub fn publish_permissions(&self, address: u64) {
        if let (Some(editing), Some(region)) = (&self.editing, self.regions.at(address)) {
            let bare = Rule { permissions: region.permissions, absent: Absent::Elsewhere };
            editing.publish(Span { range: region.range(), rule: region.rule().unwrap_or(bare) });
        }
    }

    /// Tells the kernel what has become of `range`.
    pub fn publish(&self, range: PageRange) {
        let Some(editing) = &self.editing else { return };
        let mut told = range.start;
        for region in self.regions.overlapping(range) {
            let Some(rule) = region.rule() else { continue };
            if told < region.start {
                editing.withdraw(PageRange { start: told, end: region.start });
            }
            editing.publish(Span { range: region.range(), rule });
            told = region.end;
        }
        if told < range.end {
            editing.withdraw(PageRange { start: told, ..range });
        }
    }
}
