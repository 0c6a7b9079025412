//! Address spaces, and adding pages to them. The tables are the only record of what is mapped.

use super::account::Payer;
use super::frames::{self, Kind};
use super::table::{self, ENTRIES, Run, TOP, Table};
use super::{Owner, PAGE, PhysAddr, READ_WRITE, Root};
use crate::arch::{self, Entry};
use crate::sync::{Guard, SpinLock};
use crate::{cpu, token};
use core::ops::Range;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;
use mortise_fallible::IdSet;
use mortise_service::system::{Account, Frame, Permissions, Resident, Sharing, Space};
use mortise_service::{Error, Result};

/// Tags that tell address spaces apart in a TLB. Zero is the kernel's, so each is one more.
static TAGS: SpinLock<IdSet> = SpinLock::new(IdSet::new(u16::MAX as usize));

pub struct AddressSpace {
    root: Root,
    half: Half,
    /// A program's account.
    account: Option<AtomicU8>,
    pub(super) state: SpinLock<State>,
}

#[derive(Clone, Copy, PartialEq)]
enum Half {
    Kernel,
    User { tag: usize },
}

#[derive(Default)]
pub(super) struct State {
    /// The pages that are mapped, but for the zero page.
    pub resident: u64,
    /// The most that there were before some were unmapped.
    pub peak_resident: u64,
    pub emptied: bool,
    pub vspace: Option<token::Object>,
}

impl AddressSpace {
    fn with_root(root: Root, half: Half, payer: Payer) -> Self {
        let account = (payer != Payer::System).then(|| AtomicU8::new(payer.account().0));
        Self { root, half, account, state: SpinLock::new(State::default()) }
    }

    /// The upper half, which every core always has.
    pub fn kernel(top: PhysAddr) -> Self {
        Self::with_root(Root::new(top, 0), Half::Kernel, Payer::System)
    }

    /// An empty lower half, for a service.
    pub fn new() -> Result<Self> {
        Self::paid_by(Payer::System)
    }

    /// An empty lower half.
    pub fn paid_by(payer: Payer) -> Result<Self> {
        let top = Table::new(payer)?;
        let tag = TAGS.lock().take().inspect_err(|_| top.free(TOP))?;
        Ok(Self::with_root(arch::make_root(top.0, tag as u16 + 1), Half::User { tag }, payer))
    }

    #[inline]
    pub fn root(&self) -> Root {
        self.root
    }

    /// Who pays for its pages and tables, and for what its threads have services allocate.
    #[inline]
    pub fn payer(&self) -> Payer {
        let program = |account: &AtomicU8| Payer::Program(Account(account.load(Relaxed)));
        self.account.as_ref().map_or(Payer::System, program)
    }

    pub fn set_account(&self, Account(new): Account) {
        self.account.iter().for_each(|account| account.store(new, Relaxed));
    }

    #[inline]
    pub(super) fn lock(&self) -> Result<Guard<'_, State>> {
        let state = self.state.lock();
        if state.emptied { Err(Error::STALE) } else { Ok(state) }
    }

    /// Removes `range` from every core's TLB.
    pub(super) fn flush(&self, range: Range<u64>) {
        match self.half {
            Half::Kernel => arch::flush_kernel(),
            Half::User { .. } => arch::flush_user(self.root, range),
        }
    }

    pub fn resident(&self) -> Result<Resident> {
        let state = self.lock()?;
        let (pages, account) = (state.resident, self.payer().account());
        Ok(Resident { pages, peak_pages: state.peak_resident.max(pages), account })
    }

    /// Sets the entry of `address` unless it has one, and says whether it did.
    pub fn insert(&self, address: u64, entry: Entry) -> Result<bool> {
        let mut state = self.lock()?;
        let slot = table::ensure_slot(self.root.table(), address, self.payer())?;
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
            arch::sync_instructions([frame]);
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
        range.step_by(PAGE as usize).try_for_each(|address| {
            self.map(address, frames::allocate_for(kind, self.payer())?, owner, permissions)
        })
    }

    /// Gives all of `range`, which has no pages, zeroed and writable memory; or else none of it.
    pub fn fill_whole(&self, range: Range<u64>, owner: Owner) -> Result<()> {
        if (range.end - range.start) / PAGE >= frames::counts().free {
            return Err(Error::NOMEM);
        }
        let filled = self.fill(range.clone(), Kind::System, owner, READ_WRITE);
        filled.or_else(|error| self.unmap(range).and(Err(error)))
    }

    /// Calls `fill` under the lock for each table that `range` needs, with the slots there. It
    /// counts the pages that it adds.
    #[inline]
    fn extend(
        &self,
        mut range: Range<u64>,
        mut fill: impl FnMut(&[table::Slot], &mut u64) -> Result<()>,
    ) -> Result<()> {
        while !range.is_empty() {
            let mut state = self.lock()?;
            let table = table::ensure(self.root.table(), range.start, 0, self.payer())?;
            let mut added = 0;
            arch::sync_tables();
            let result = fill(table.open(Run::cut(table, &mut range).slots), &mut added);
            arch::sync_tables();
            state.resident += added;
            result?;
        }
        Ok(())
    }

    /// Maps, from `start` on, each of `names` that a service still holds where there is no page.
    pub fn map_held(
        &self,
        start: u64,
        names: &[Frame],
        sharing: Sharing,
        permissions: Permissions,
    ) -> Result<()> {
        if permissions.contains(Permissions::EXECUTE) {
            arch::sync_instructions(names.iter().filter_map(|&name| frames::find_held(name)));
        }
        let (owner, mut rest) = (Owner::User(sharing), names);
        self.extend(start..start + names.len() as u64 * PAGE, |slots, added| {
            for (slot, &name) in slots.iter().zip(rest.split_off(..slots.len()).unwrap_or(&[])) {
                if slot.get().is_empty()
                    && let Ok(frame) = frames::share_held(name)
                {
                    slot.set(Entry::page(frame, owner, permissions));
                    *added += 1;
                }
            }
            Ok(())
        })
    }

    /// Where `address` is, if it allows `access`. The caller knows that it stays mapped.
    #[inline]
    pub fn translate(&self, address: u64, access: Permissions) -> Option<PhysAddr> {
        let entry = table::find(self.root.table(), address)?.get();
        entry.permissions().contains(access).then(|| entry.address() + address % PAGE)
    }

    /// The same for a service's memory, with a new reference to the frame. It refuses a page of the
    /// kernel's image, which has no count.
    pub fn pin_system(&self, address: u64, access: Permissions) -> Option<PhysAddr> {
        let _state = self.state.lock();
        self.translate(address, access).and_then(|found| frames::share_counted(found).ok())
    }

    /// Frees every page and table of a lower half but the top, and refuses all further changes.
    pub fn empty(&self) {
        const SUBTREES_PER_FLUSH: usize = 8;
        let Ok(mut state) = self.lock() else { return };
        state.emptied = true;
        let vspace = state.vspace.take();
        drop((state, vspace));
        loop {
            let (mut subtrees, mut count) = ([PhysAddr(0); SUBTREES_PER_FLUSH], 0);
            // The lock keeps a copy from walking a subtree while it is detached.
            let state = self.state.lock();
            Table(self.root.table()).each(0..ENTRIES / 2, |_, slot, _| {
                if let Some(subtree) = subtrees.get_mut(count) {
                    (*subtree, count) = (slot.take().address(), count + 1);
                }
            });
            drop(state);
            self.flush(0..Space::END);
            subtrees[..count].iter().for_each(|&subtree| Table(subtree).free(TOP - 1));
            if count < SUBTREES_PER_FLUSH {
                return;
            }
        }
    }
}

/// `permissions` without the right to write. Any right implies the right to read.
#[inline]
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
        Table(self.root.table()).free(TOP);
        TAGS.lock().give_back(tag);
    }
}
