//! Walking four levels of page tables. The architecture says what an [`Entry`] means.
//!
//! Tables lie in the direct map. Those below the top are freed only by [`Table::free`], so a walk
//! is safe whenever that cannot be running.
//!
//! Most tables are nearly empty. So each notes, in its frame's word, which of its groups of slots
//! have been handed out to be filled, and nothing that visits a range looks at the others.

use super::account::Payer;
use super::frames::{self, Kind};
use super::free::Batch;
use super::{PAGE, PhysAddr};
use crate::arch::{self, Entry};
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use mortise_service::Result;

pub const ENTRIES: usize = 512;
/// Level 0 maps pages, and level 3 is the top.
pub const TOP: u32 = 3;

const GROUP: usize = ENTRIES / u32::BITS as usize;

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
    #[inline]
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

/// A page table. Whoever changes it holds the lock of its address space, or is its only user.
#[derive(Clone, Copy)]
pub struct Table(pub PhysAddr);

/// A bit for each group that has one of `slots`, which are at least one.
#[inline]
fn groups_of(slots: &Range<usize>) -> u32 {
    u32::MAX << (slots.start / GROUP) & u32::MAX >> ((ENTRIES - slots.end) / GROUP)
}

impl Table {
    pub fn new(payer: Payer) -> Result<Self> {
        frames::allocate_for(Kind::Table, payer).map(Self)
    }

    /// Its slots, to read or to change those that are filled.
    #[inline]
    pub fn slots(self) -> &'static [Slot; ENTRIES] {
        // SAFETY: tables are whole frames in the direct map.
        unsafe { &*self.0.direct() }
    }

    /// Some slots, at least one, that may be filled.
    #[inline]
    pub fn open(self, slots: Range<usize>) -> &'static [Slot] {
        frames::set_link(self.0, frames::link(self.0) | groups_of(&slots));
        &self.slots()[slots]
    }

    /// A slot that may be filled.
    #[inline]
    pub fn slot(self, index: usize) -> &'static Slot {
        &self.open(index..index + 1)[0]
    }

    /// Its slots, of which those may be filled that are in `model`.
    pub fn open_like(self, model: Self) -> &'static [Slot; ENTRIES] {
        frames::set_link(self.0, frames::link(model.0));
        self.slots()
    }

    /// Calls `visit` for each of `slots` that is filled.
    #[inline(always)]
    pub fn each(self, slots: Range<usize>, mut visit: impl FnMut(usize, &Slot, Entry)) {
        let mut groups = frames::link(self.0) & groups_of(&slots);
        while groups != 0 {
            let first = groups.trailing_zeros() as usize * GROUP;
            groups &= groups - 1;
            for index in slots.start.max(first)..slots.end.min(first + GROUP) {
                let slot = &self.slots()[index];
                if let entry @ Entry(1..) = slot.get() {
                    visit(index, slot, entry);
                }
            }
        }
    }

    /// Notes that `slots` are empty.
    pub fn close(self, slots: Range<usize>) {
        let whole = slots.start.next_multiple_of(GROUP)..slots.end / GROUP * GROUP;
        if !whole.is_empty() {
            frames::set_link(self.0, frames::link(self.0) & !groups_of(&whole));
        }
    }

    /// The first slot from `index` on that leads to a table, and that table.
    #[inline]
    fn next_table(self, mut index: usize) -> Option<(usize, Self)> {
        loop {
            if let Some(table) = self.slots().get(index)?.get().next_table() {
                return Some((index, Self(table)));
            }
            index += 1;
            if index.is_multiple_of(GROUP) {
                let groups = u64::from(frames::link(self.0)) >> (index / GROUP);
                index += groups.trailing_zeros() as usize * GROUP;
            }
        }
    }

    /// Frees a table of `level` and all that it leads to. No core may be able to reach it any more.
    pub fn free(self, level: u32) {
        if level == 0 {
            let (mut batch, zero) = (Batch::new(), frames::zero());
            self.each(0..ENTRIES, |_, slot, entry| {
                slot.set(Entry::EMPTY);
                if entry.address() != zero {
                    frames::release_into(entry.address(), &mut batch);
                }
            });
        } else {
            self.each(0..ENTRIES, |index, slot, entry| {
                slot.set(Entry::EMPTY);
                // The upper half is the kernel's.
                if level < TOP || index < ENTRIES / 2 {
                    Self(entry.address()).free(level - 1);
                }
            });
        }
        frames::release_table(self.0);
    }
}

/// The table of pages that covers `address`, if there is one.
#[inline]
pub fn find_table(top: PhysAddr, address: u64) -> Option<Table> {
    let below = |table: Table, level| table.slots()[index(address, level)].get().next_table();
    [3, 2, 1].into_iter().try_fold(Table(top), |table, level| below(table, level).map(Table))
}

/// The slot of the page at `address`, if it has one.
#[inline]
pub fn find(top: PhysAddr, address: u64) -> Option<&'static Slot> {
    Some(&find_table(top, address)?.slots()[index(address, 0)])
}

/// The table of `level` that covers `address`, made if need be.
#[inline]
pub fn ensure(top: PhysAddr, address: u64, level: u32, payer: Payer) -> Result<Table> {
    #[inline(never)]
    fn add(table: Table, index: usize, payer: Payer) -> Result<Table> {
        Table::new(payer).inspect(|new| table.slot(index).publish(Entry::table(new.0)))
    }
    (level + 1..TOP + 1).rev().try_fold(Table(top), |table, above| {
        let index = index(address, above);
        let entry = table.slots()[index].get();
        if entry.is_empty() { add(table, index, payer) } else { Ok(Table(entry.address())) }
    })
}

/// The slot of the page at `address`, made if need be.
#[inline]
pub fn ensure_slot(top: PhysAddr, address: u64, payer: Payer) -> Result<&'static Slot> {
    Ok(ensure(top, address, 0, payer)?.slot(index(address, 0)))
}

/// Some slots, at least one, of a table of pages.
pub struct Run {
    pub table: Table,
    pub slots: Range<usize>,
    /// The address of the table's first page.
    base: u64,
}

impl Run {
    /// Removes from the front of `range` what lies in the table of its start, which is `table`.
    #[inline]
    pub fn cut(table: Table, range: &mut Range<u64>) -> Self {
        let (start, base) = (range.start, range.start & !(span(1) - 1));
        range.start = base.saturating_add(span(1)).min(range.end);
        Self { table, slots: index(start, 0)..((range.start - base) / PAGE) as usize, base }
    }

    #[inline]
    pub fn address(&self, index: usize) -> u64 {
        self.base + index as u64 * PAGE
    }

    pub fn range(&self) -> Range<u64> {
        self.address(self.slots.start)..self.address(self.slots.end)
    }

    /// Calls `visit` for each slot that has a page.
    #[inline(always)]
    pub fn each(&self, visit: impl FnMut(usize, &Slot, Entry)) {
        self.table.each(self.slots.clone(), visit);
    }
}

/// Removes the next run from the front of `range`. Stretches without tables are skipped.
pub fn next_run(top: PhysAddr, range: &mut Range<u64>) -> Option<Run> {
    'search: while !range.is_empty() {
        let mut table = Table(top);
        for level in [3, 2, 1] {
            let base = range.start & !(span(level + 1) - 1);
            let Some((found, below)) = table.next_table(index(range.start, level)) else {
                range.start = base.saturating_add(span(level + 1));
                continue 'search;
            };
            range.start = range.start.max(base + found as u64 * span(level));
            if range.is_empty() {
                return None;
            }
            table = below;
        }
        return Some(Run::cut(table, range));
    }
    None
}
