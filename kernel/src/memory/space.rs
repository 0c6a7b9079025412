//! Address spaces. The tables are the only record of what is mapped.
//!
//! An operation on a range takes the lock for one table at a time, so it can be preempted.

use super::frames::{self, Kind};
use super::table::{self, ENTRIES, Slot, TOP};
use super::{Owner, PAGE, PhysAddr, Root};
use crate::arch::{self, Entry};
use crate::cpu;
use crate::sync::{Guard, SpinLock};
use core::ops::Range;
use mortise_fallible::IdSet;
use mortise_service::system::{PageState, Permissions, Sharing, Space};
use mortise_service::{Error, Result};

/// Tags that tell address spaces apart in a TLB. Zero is the kernel's, so each is one more.
static TAGS: SpinLock<IdSet> = SpinLock::new(IdSet::new(u16::MAX as usize));

/// How many frames wait for one TLB flush.
const BATCH: usize = 128;

pub struct AddressSpace {
    root: Root,
    half: Half,
    state: SpinLock<State>,
}

#[derive(Clone, Copy, PartialEq)]
enum Half {
    Kernel,
    User { tag: usize },
}

struct State {
    resident: u64,
    emptied: bool,
}

impl AddressSpace {
    fn with_root(root: Root, half: Half) -> Self {
        Self { root, half, state: SpinLock::new(State { resident: 0, emptied: false }) }
    }

    /// The upper half, which every core always has.
    pub fn kernel(top: PhysAddr) -> Self {
        Self::with_root(Root::new(top, 0), Half::Kernel)
    }

    /// An empty lower half.
    pub fn new() -> Result<Self> {
        let top = frames::allocate(Kind::Table)?;
        let tag = TAGS.lock().take().inspect_err(|_| frames::release(top))?;
        Ok(Self::with_root(arch::make_root(top, tag as u16 + 1), Half::User { tag }))
    }

    #[inline]
    pub fn root(&self) -> Root {
        self.root
    }

    fn lock(&self) -> Result<Guard<'_, State>> {
        Some(self.state.lock()).filter(|state| !state.emptied).ok_or(Error::STALE)
    }

    /// Removes `range` from every core's TLB.
    fn flush(&self, range: Range<u64>) {
        match self.half {
            Half::Kernel => arch::flush_kernel(),
            Half::User { .. } => arch::flush_user(self.root, range),
        }
    }

    pub fn resident(&self) -> Result<u64> {
        Ok(self.lock()?.resident)
    }

    /// Sets the entry of `address` unless it has one, and says whether it did.
    pub fn insert(&self, address: u64, entry: Entry) -> Result<bool> {
        let mut state = self.lock()?;
        let slot = table::ensure_slot(self.root.table(), address)?;
        let vacant = slot.get().is_empty();
        if vacant {
            slot.publish(entry);
            state.resident += 1;
        }
        Ok(vacant)
    }

    /// Maps `frame` unless `address` has a page. Either way the caller's reference is used up.
    pub fn map(
        &self,
        address: u64,
        frame: PhysAddr,
        owner: Owner,
        permissions: Permissions,
    ) -> Result<()> {
        if permissions.contains(Permissions::EXECUTE) {
            arch::sync_instructions(frame);
        }
        let inserted = self.insert(address, Entry::page(frame, owner, permissions));
        if inserted != Ok(true) {
            frames::release(frame);
        }
        inserted.map(drop)
    }

    /// Maps a zeroed frame wherever `range` has no page.
    pub fn fill(
        &self,
        range: Range<u64>,
        kind: Kind,
        owner: Owner,
        permissions: Permissions,
    ) -> Result<()> {
        range
            .step_by(PAGE as usize)
            .try_for_each(|address| self.map(address, frames::allocate(kind)?, owner, permissions))
    }

    /// Where `address` is, if it allows `access`. The caller knows that it stays mapped.
    #[inline]
    pub fn translate(&self, address: u64, access: Permissions) -> Option<PhysAddr> {
        let entry = table::find(self.root.table(), address)?.get();
        entry.permissions().contains(access).then(|| entry.address() + address % PAGE)
    }

    /// Where a program's `address` is, if it allows `access`, with a new reference to the frame.
    #[inline]
    pub fn pin(&self, address: u64, access: Permissions) -> Option<PhysAddr> {
        let _state = self.state.lock();
        let found = (address < Space::END).then(|| self.translate(address, access))??;
        frames::share(found.page());
        Some(found)
    }

    /// Calls `visit` under the lock for each run of slots in `range`, with its first address.
    fn each_run(
        &self,
        mut range: Range<u64>,
        mut visit: impl FnMut(&mut State, u64, &[Slot]) -> Result<()>,
    ) -> Result<()> {
        loop {
            let mut state = self.lock()?;
            let Some((start, run)) = table::next_run(self.root.table(), &mut range) else {
                return Ok(());
            };
            visit(&mut state, start, run)?;
        }
    }

    pub fn unmap(&self, range: Range<u64>) -> Result<()> {
        self.unmap_with(range, |_| true, |gone| self.flush(gone))
    }

    /// Unmaps every frame that is being recalled.
    pub fn unmap_recalled(&self) -> Result<()> {
        self.unmap_with(0..Space::END, frames::is_recalled, |gone| self.flush(gone))
    }

    /// Unmaps the `chosen` frames in `range`, and releases them once `flush` has had their addresses.
    pub fn unmap_with(
        &self,
        range: Range<u64>,
        chosen: impl Fn(PhysAddr) -> bool,
        flush: impl Fn(Range<u64>),
    ) -> Result<()> {
        self.each_run(range, |state, start, run| {
            for (first, batch) in (start..).step_by(BATCH * PAGE as usize).zip(run.chunks(BATCH)) {
                let mut gone = [0u32; BATCH];
                let mapped = batch
                    .iter()
                    .filter(|slot| !slot.get().is_empty() && chosen(slot.get().address()));
                let count = mapped
                    .zip(&mut gone)
                    .map(|(slot, number)| *number = (slot.take().address().0 / PAGE) as u32)
                    .count();
                if count > 0 {
                    flush(first..first + batch.len() as u64 * PAGE);
                    gone[..count]
                        .iter()
                        .for_each(|&number| frames::release(PhysAddr(u64::from(number) * PAGE)));
                    state.resident -= count as u64;
                }
            }
            Ok(())
        })
    }

    /// Sets the permissions of a program's pages. A private page that is read-only stays so.
    pub fn protect(&self, range: Range<u64>, permissions: Permissions) -> Result<()> {
        let result = self.each_run(range.clone(), |_, _, run| {
            for (slot, old) in
                run.iter().map(|slot| (slot, slot.get())).filter(|(_, old)| !old.is_empty())
            {
                let may_write = old.sharing() == Sharing::Shared
                    || old.permissions().contains(Permissions::WRITE);
                let allowed = if may_write { permissions } else { read_only(permissions) };
                if (allowed - old.permissions()).contains(Permissions::EXECUTE) {
                    arch::sync_instructions(old.address());
                }
                slot.set(Entry::page(old.address(), Owner::User(old.sharing()), allowed));
            }
            Ok(())
        });
        self.flush(range);
        result
    }

    /// Gives a program's page its full permissions, on a frame of its own if it is private.
    pub fn unshare(&self, address: u64, permissions: Permissions) -> Result<()> {
        let _state = self.lock()?;
        let slot = table::find(self.root.table(), address)
            .filter(|slot| !slot.get().is_empty())
            .ok_or(Error::NOENT)?;
        let old = slot.get();
        let keeps_frame = old.sharing() == Sharing::Shared
            || old.permissions().contains(Permissions::WRITE)
            || frames::is_sole_reference(old.address());
        let frame = if keeps_frame { old.address() } else { frames::duplicate(old.address())? };
        if permissions.contains(Permissions::EXECUTE) {
            arch::sync_instructions(frame);
        }
        // No core may see both frames at once, so the old entry goes before the new one comes.
        slot.take();
        self.flush(address..address + PAGE);
        slot.publish(Entry::page(frame, Owner::User(old.sharing()), permissions));
        if !keeps_frame {
            frames::release(old.address());
        }
        Ok(())
    }

    /// Moves the pages of `from` to the range of the same size at `to`, which is apart from it.
    pub fn relocate(&self, from: Range<u64>, to: u64) -> Result<()> {
        let top = self.root.table();
        let target = |address: u64| table::ensure_slot(top, to + (address - from.start));
        // The first pass does all that can fail.
        self.each_run(from.clone(), |_, start, run| {
            mapped(start, run).try_for_each(|(address, _)| {
                target(address)?.get().is_empty().then_some(()).ok_or(Error::EXIST)
            })
        })?;
        self.each_run(from.clone(), |_, start, run| {
            let moved = mapped(start, run).try_for_each(|(address, slot)| {
                target(address).map(|target| target.set(slot.take()))
            });
            self.flush(start..start + run.len() as u64 * PAGE);
            moved
        })
    }

    /// Describes as many pages from `start` on as `states` has room for.
    pub fn survey(&self, start: u64, states: &mut [u8]) -> Result<()> {
        states.fill(0);
        self.each_run(start..start + states.len() as u64 * PAGE, |_, first, run| {
            for (address, slot) in mapped(first, run) {
                let mut state = PageState::PRESENT;
                state.set(
                    PageState::WRITABLE,
                    slot.get().permissions().contains(Permissions::WRITE),
                );
                state.set(PageState::EXCLUSIVE, frames::is_sole_reference(slot.get().address()));
                states[((address - start) / PAGE) as usize] = state.bits();
            }
            Ok(())
        })
    }

    /// A program's space with the same pages. Private ones become read-only in both.
    pub fn fork(&self) -> Result<Self> {
        let copy = Self::new()?;
        let mut resident = 0;
        let result = self.each_run(0..Space::END, |_, start, run| {
            if run.iter().all(|slot| slot.get().is_empty()) {
                return Ok(());
            }
            // Nobody else knows of the copy yet, so its lock is not needed.
            for (slot, twin) in run.iter().zip(table::ensure(copy.root.table(), start, 0)?) {
                let mut entry = slot.get();
                if !entry.is_empty() {
                    if entry.sharing() == Sharing::Private {
                        entry = entry.without_write();
                        slot.set(entry);
                    }
                    frames::share(entry.address());
                    twin.set(entry);
                    resident += 1;
                }
            }
            Ok(())
        });
        self.flush(0..Space::END);
        copy.lock()?.resident = resident;
        result.map(|()| copy)
    }

    /// Frees every page and table of a lower half but the top, and refuses all further changes.
    pub fn empty(&self) {
        let Ok(mut state) = self.lock() else { return };
        state.emptied = true;
        drop(state);
        for slot in table::slots(self.root.table())[..ENTRIES / 2]
            .iter()
            .filter(|slot| !slot.get().is_empty())
        {
            // The lock keeps a copy from walking the subtree while it is detached.
            let state = self.state.lock();
            let entry = slot.take();
            drop(state);
            self.flush(0..Space::END);
            table::free_subtree(entry, TOP);
        }
    }
}

/// The slots of a run that have a page, with their addresses.
fn mapped(start: u64, run: &[Slot]) -> impl Iterator<Item = (u64, &Slot)> {
    (start..).step_by(PAGE as usize).zip(run).filter(|(_, slot)| !slot.get().is_empty())
}

/// `permissions` without the right to write. Any right implies the right to read.
pub fn read_only(permissions: Permissions) -> Permissions {
    if permissions.is_empty() {
        permissions
    } else {
        (permissions | Permissions::READ) - Permissions::WRITE
    }
}

impl Drop for AddressSpace {
    fn drop(&mut self) {
        let Half::User { tag } = self.half else { return };
        cpu::unload(|core| core.has_loaded(self.root));
        self.empty();
        frames::release(self.root.table());
        TAGS.lock().give_back(tag);
    }
}
