//! Walking four levels of page tables. The architecture says what an [`Entry`] means.
//!
//! Tables lie in the direct map. Those below the top are freed only by [`free_subtree`], so a walk
//! is safe whenever that cannot be running.

use super::frames::{self, Kind};
use super::{PAGE, PhysAddr};
use crate::arch::{self, Entry};
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use mortise_service::Result;

pub const ENTRIES: usize = 512;
/// Level 0 maps pages, and level 3 is the top.
pub const TOP: u32 = 3;

#[repr(transparent)]
pub struct Slot(AtomicU64);

impl Slot {
    #[inline]
    pub fn get(&self) -> Entry {
        Entry(self.0.load(Relaxed))
    }

    #[inline]
    pub fn set(&self, entry: Entry) {
        self.0.store(entry.0, Relaxed);
    }

    #[inline]
    pub fn take(&self) -> Entry {
        let entry = self.get();
        self.set(Entry::EMPTY);
        entry
    }

    /// Fills an empty slot, after what was written to the frame and before it is used.
    pub fn publish(&self, entry: Entry) {
        arch::sync_tables();
        self.set(entry);
        arch::sync_tables();
    }
}

/// The bytes that one entry of `level` covers.
pub const fn span(level: u32) -> u64 {
    PAGE << (9 * level)
}

#[inline]
pub fn index(address: u64, level: u32) -> usize {
    (address / span(level)) as usize % ENTRIES
}

#[inline]
pub fn slots(table: PhysAddr) -> &'static [Slot; ENTRIES] {
    // SAFETY: callers pass only tables, which are whole frames in the direct map.
    unsafe { &*table.direct() }
}

/// The slot of the page at `address`; or, if a table on the way is absent, the level that lacks it.
#[inline]
fn walk(top: PhysAddr, address: u64) -> Result<&'static [Slot; ENTRIES], u32> {
    let mut table = slots(top);
    for level in [3, 2, 1] {
        table = slots(table[index(address, level)].get().next_table().ok_or(level)?);
    }
    Ok(table)
}

/// The slot of the page at `address`, if it has one.
#[inline]
pub fn find(top: PhysAddr, address: u64) -> Option<&'static Slot> {
    walk(top, address).ok().map(|table| &table[index(address, 0)])
}

/// The table of `level` that covers `address`, made if need be.
pub fn ensure(top: PhysAddr, address: u64, level: u32) -> Result<&'static [Slot; ENTRIES]> {
    let mut table = slots(top);
    for above in (level + 1..=TOP).rev() {
        let slot = &table[index(address, above)];
        if slot.get().is_empty() {
            slot.publish(Entry::table(frames::allocate(Kind::Table)?));
        }
        table = slots(slot.get().address());
    }
    Ok(table)
}

/// The slot of the page at `address`, made if need be.
pub fn ensure_slot(top: PhysAddr, address: u64) -> Result<&'static Slot> {
    Ok(&ensure(top, address, 0)?[index(address, 0)])
}

/// Removes from the front of `range` the next run of slots that lie in one table, and returns the
/// address of the first with them. Stretches without tables are skipped.
pub fn next_run(top: PhysAddr, range: &mut Range<u64>) -> Option<(u64, &'static [Slot])> {
    while !range.is_empty() {
        let (start, found) = (range.start, walk(top, range.start));
        let covered = span(found.err().unwrap_or(1));
        range.start = (start | (covered - 1)).saturating_add(1).min(range.end);
        if let Ok(table) = found {
            return Some((
                start,
                &table[index(start, 0)..][..((range.start - start) / PAGE) as usize],
            ));
        }
    }
    None
}

/// Releases what `entry`, of `level`, leads to. No core may be able to reach it any more.
pub fn free_subtree(entry: Entry, level: u32) {
    if level > 0 {
        for below in slots(entry.address()).iter().map(Slot::get).filter(|below| !below.is_empty())
        {
            match level {
                1 => frames::release(below.address()),
                _ => free_subtree(below, level - 1),
            }
        }
    }
    frames::release(entry.address());
}
