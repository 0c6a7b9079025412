//! Stacks in the kernel's window, each with unmapped addresses below it.

use super::account::Payer;
use super::frames::{self, Kind};
use super::free::Batch;
use super::table::{self, Slot};
use super::{Owner, PAGE, READ_WRITE, window};
use crate::arch::{self, Entry};
use crate::sync::{Masked, SpinLock};
use core::ops::Range;
use mortise_abi::layout::{STACK_BYTES, STACK_SPACING};
use mortise_fallible::IdSet;
use mortise_service::Result;

const STACK_PAGES: usize = (STACK_BYTES / PAGE) as usize;

static THREADS: Area = Area::new(window::THREAD_STACKS);
static ALIASES: Area = Area::new(window::STACK_ALIASES);

/// The addresses of stack `index` of an area that begins at `start`.
pub fn range(start: u64, index: usize) -> Range<u64> {
    let top = start + (index as u64 + 1) * STACK_SPACING;
    top - STACK_BYTES..top
}

struct Area {
    start: u64,
    used: SpinLock<IdSet>,
}

impl Area {
    const fn new(area: Range<u64>) -> Self {
        let used = IdSet::new(((area.end - area.start) / STACK_SPACING) as usize);
        Self { start: area.start, used: SpinLock::new(used) }
    }

    fn take(&'static self) -> Result<Place> {
        Ok(Place { area: self, index: self.used.lock().take()? })
    }
}

/// The right to one stack's addresses.
struct Place {
    area: &'static Area,
    index: usize,
}

impl Place {
    fn range(&self) -> Range<u64> {
        range(self.area.start, self.index)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.area.used.lock().give_back(self.index);
    }
}

/// Room for a second mapping of a process's stack, through which the kernel passes messages.
/// Dropping it unmaps whatever is there.
pub struct Alias(Place);

impl Alias {
    pub fn new() -> Result<Self> {
        ALIASES.take().map(Self)
    }

    pub fn range(&self) -> Range<u64> {
        self.0.range()
    }
}

impl Drop for Alias {
    fn drop(&mut self) {
        window::space().unmap(self.range()).expect("the kernel's space is never emptied");
    }
}

/// A thread's kernel stack. Its entries are its own, in a table that stays for good, so it changes
/// them without the lock of the kernel's space.
pub struct ThreadStack {
    entries: &'static [Slot],
    place: Place,
}

impl ThreadStack {
    /// Its frames are not cleared: only the kernel can reach them.
    pub fn new(payer: Payer) -> Result<Self> {
        let place = THREADS.take()?;
        let (space, start) = (window::space(), place.range().start);
        let top = space.root().table();
        let table = table::find_table(top, start).map(Ok).unwrap_or_else(|| {
            let _locked = space.lock()?;
            table::ensure(top, start, 0, Payer::System)
        })?;
        let stack =
            Self { entries: &table.slots()[table::index(start, 0)..][..STACK_PAGES], place };
        let _masked = Masked::new();
        for entry in stack.entries {
            let (frame, _) = frames::allocate_dirty(Kind::System, payer)?;
            entry.set(Entry::page(frame, Owner::Kernel, READ_WRITE));
        }
        arch::sync_tables();
        Ok(stack)
    }

    /// How many there are.
    pub fn count() -> usize {
        THREADS.used.lock().count()
    }

    pub fn index(&self) -> usize {
        self.place.index
    }

    pub fn range(&self) -> Range<u64> {
        self.place.range()
    }
}

impl Drop for ThreadStack {
    fn drop(&mut self) {
        let _masked = Masked::new();
        let gone: [Entry; STACK_PAGES] = core::array::from_fn(|page| self.entries[page].take());
        arch::flush_thread_stack(self.range());
        let mut batch = Batch::new();
        for entry in gone.iter().take_while(|entry| !entry.is_empty()) {
            frames::release_into(entry.address(), &mut batch);
        }
    }
}
