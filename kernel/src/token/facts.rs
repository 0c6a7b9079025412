//! The one read-only object that every unit has: what it needs to tell the time.

use crate::memory::window::image_to_physical;
use crate::unit::{self, Unit};
use crate::{arch, clock};
use core::sync::atomic::Ordering::Relaxed;
use mortise_abi::call::Facts;
use mortise_abi::layout::OBJECTS_OFFSET;
use mortise_service::Result;
use mortise_service::system::Permissions;

#[repr(C, align(4096))]
struct Page(Facts);

static PAGE_OF_FACTS: Page = Page(Facts::new());

/// Brings the page up to date with the clock.
pub fn publish_clock() {
    let (facts, source) = (&PAGE_OF_FACTS.0, clock::source());
    facts.counter_origin.store(source.origin, Relaxed);
    facts.counter_scale.store(source.scale, Relaxed);
    facts.boot_date_ns.store(source.boot_date_ns, Relaxed);
}

/// Gives the page to a unit outside the kernel, for good.
pub fn map_facts(unit: &Unit) -> Result<()> {
    PAGE_OF_FACTS.0.has_tokens.store(unit::mechanisms().address_tokens, Relaxed);
    let frame = image_to_physical((&raw const PAGE_OF_FACTS) as u64);
    let entry = arch::Entry::page(frame, unit.owner(), Permissions::READ);
    unit.space().insert(unit.base() + OBJECTS_OFFSET, entry).map(drop)
}
