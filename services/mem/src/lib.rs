//! `mem`: decides what is mapped where in programs' address spaces, and pages it in.
//!
//! Frames and page tables are the kernel's, and files' pages are `fs`'s. Each address space has
//! one lock, which is held across calls to both, but not while `fs` reads or writes a page. Neither
//! calls back.

#![no_std]
#![forbid(unsafe_code)]

mod address_space;
mod paging;
mod region;
mod regions;
mod sizes;
mod stock;
mod supply;
mod tree;

use address_space::{AddressSpace, EVERYTHING};
use mortise_fallible::Arc;
use mortise_interfaces::pager::{CommonPage, Created, Discard, Layout, Limits, Mapping, Motion};
use mortise_interfaces::pager::{Pager, Region, Relief, Residency, Tally, Traits, Usage};
use mortise_interfaces::pages::Pages;
use mortise_service::system::{Account, Balance, PageRange, Permissions};
use mortise_service::{Context, HandleTable, Mutex, Result, Service, Sink, Source};
use paging::Paging;
use supply::Supply;

/// The services that `mem` calls.
pub struct Peers {
    /// The page cache.
    pub fs: &'static dyn Pages,
}

/// The pager.
pub struct Server {
    supply: Supply,
    spaces: HandleTable<Mutex<AddressSpace>>,
}

impl Service for Server {
    type Interface = dyn Pager;
    type Peers = Peers;

    fn start(cx: &Context, peers: Peers) -> Result<Self> {
        Ok(Self { supply: Supply::new(cx, peers.fs)?, spaces: HandleTable::new(cx) })
    }
}

impl Server {
    /// Runs `request` on an address space, under its lock.
    fn with<T>(
        &self,
        cx: &Context,
        layout: Layout,
        request: impl FnOnce(&mut AddressSpace) -> Result<T>,
    ) -> Result<T> {
        request(&mut self.spaces.get(cx, layout.0)?.lock(cx))
    }

    /// The same, for one that changes its regions or asks which of them have pages.
    fn edit<T>(
        &self,
        cx: &Context,
        layout: Layout,
        request: impl FnOnce(&mut AddressSpace) -> Result<T>,
    ) -> Result<T> {
        self.with(cx, layout, |space| space.exclusively(cx, request))
    }

    /// Runs `request` on the pager of an address space.
    fn paging<T>(
        &self,
        cx: &Context,
        layout: Layout,
        request: impl FnOnce(Paging<'_>) -> Result<T>,
    ) -> Result<T> {
        let memory = self.spaces.get(cx, layout.0)?;
        request(Paging { cx, supply: &self.supply, memory: &memory })
    }

    /// Runs `change` under the lock, and then brings in what is locked in the range that it returns.
    fn change(
        &self,
        cx: &Context,
        layout: Layout,
        change: impl FnOnce(&mut AddressSpace) -> Result<PageRange>,
    ) -> Result<PageRange> {
        self.paging(cx, layout, |paging| {
            let range = paging.memory.lock(cx).exclusively(cx, change)?;
            paging.populate_locked(range);
            Ok(range)
        })
    }

    /// Makes an address space with `make`. Its handle comes first, so that nothing can fail, and
    /// have to be undone, once it exists.
    fn register(
        &self,
        cx: &Context,
        make: impl FnOnce() -> Result<AddressSpace>,
    ) -> Result<Created> {
        let slot = Arc::new(Mutex::new(AddressSpace::UNBORN))?;
        let handle = self.spaces.insert(cx, slot.clone())?;
        match make() {
            Ok(made) => {
                let space = made.space();
                *slot.lock(cx) = made;
                Ok(Created { layout: Layout(handle), space })
            }
            Err(error) => self.spaces.remove(cx, handle).and(Err(error)),
        }
    }
}

impl Pager for Server {
    fn create(&self, cx: &Context) -> Result<Created> {
        self.register(cx, || AddressSpace::new(cx, &self.supply))
    }

    fn fork(&self, cx: &Context, layout: Layout) -> Result<Created> {
        self.register(cx, || self.edit(cx, layout, |parent| parent.fork(cx, &self.supply)))
    }

    fn destroy(&self, cx: &Context, layout: Layout) -> Result<()> {
        self.spaces.remove(cx, layout.0)?.lock(cx).destroy(cx, &self.supply)
    }

    fn map(&self, cx: &Context, layout: Layout, mapping: Mapping, limits: Limits) -> Result<u64> {
        Ok(self.change(cx, layout, |space| space.map(cx, &self.supply, &mapping, &limits))?.start)
    }

    fn remap(
        &self,
        cx: &Context,
        layout: Layout,
        range: PageRange,
        bytes: u64,
        motion: Motion,
        limits: Limits,
    ) -> Result<u64> {
        let remap =
            |space: &mut AddressSpace| space.remap(cx, &self.supply, range, bytes, motion, &limits);
        Ok(self.change(cx, layout, remap)?.start)
    }

    fn show_from(
        &self,
        cx: &Context,
        layout: Layout,
        range: PageRange,
        first_page: u64,
    ) -> Result<()> {
        let show = |space: &mut AddressSpace| space.show_from(cx, &self.supply, range, first_page);
        self.change(cx, layout, |space| show(space).map(|()| range)).map(drop)
    }

    fn unmap(&self, cx: &Context, layout: Layout, range: PageRange) -> Result<()> {
        self.edit(cx, layout, |space| space.unmap(cx, &self.supply, range))
    }

    fn protect(
        &self,
        cx: &Context,
        layout: Layout,
        range: PageRange,
        permissions: Permissions,
        limits: Limits,
    ) -> Result<()> {
        self.change(cx, layout, |space| {
            space.protect(cx, range, permissions, &limits).map(|()| range)
        })
        .map(drop)
    }

    fn set_traits(
        &self,
        cx: &Context,
        layout: Layout,
        range: PageRange,
        which: Traits,
        traits: Traits,
        limits: Limits,
    ) -> Result<()> {
        self.with(cx, layout, |space| space.set_traits(range, which, traits, &limits))
    }

    fn lock_all(
        &self,
        cx: &Context,
        layout: Layout,
        current: Option<Traits>,
        future: Traits,
        limits: Limits,
    ) -> Result<()> {
        self.change(cx, layout, |space| {
            space.lock_all(current, future, &limits).map(|()| EVERYTHING)
        })
        .map(drop)
    }

    fn discard(&self, cx: &Context, layout: Layout, range: PageRange, why: Discard) -> Result<()> {
        self.with(cx, layout, |space| space.discard(cx, range, why))
    }

    fn populate(
        &self,
        cx: &Context,
        layout: Layout,
        range: PageRange,
        access: Permissions,
    ) -> Result<()> {
        self.paging(cx, layout, |paging| paging.populate(range, access))
    }

    fn sync(&self, cx: &Context, layout: Layout, range: PageRange) -> Result<()> {
        self.paging(cx, layout, |paging| {
            let files = self.supply.files;
            paging.each_shared(range, |backing, first, pages| {
                files.sync(cx, backing, first, pages)
            })?;
            paging.memory.lock(cx).check_mapped(range)
        })
    }

    fn punch(&self, cx: &Context, layout: Layout, range: PageRange) -> Result<()> {
        self.paging(cx, layout, |paging| {
            paging.memory.lock(cx).check_punchable(range)?;
            let files = self.supply.files;
            paging.each_shared(range, |backing, first, pages| {
                files.punch(cx, backing, first, pages)
            })?;
            paging.memory.lock(cx).check_mapped(range)
        })
    }

    fn traits(&self, cx: &Context, layout: Layout, range: PageRange) -> Result<Traits> {
        self.with(cx, layout, |space| space.traits(range))
    }

    fn arrange(&self, cx: &Context, layout: Layout, heap: u64, mappings_top: u64) -> Result<()> {
        self.with(cx, layout, |space| space.arrange(heap, mappings_top))
    }

    fn move_break(
        &self,
        cx: &Context,
        layout: Layout,
        address: u64,
        limits: Limits,
    ) -> Result<u64> {
        self.paging(cx, layout, |paging| {
            let mut space = paging.memory.lock(cx);
            let old = space.heap_end();
            if space
                .exclusively(cx, |it| it.move_break(cx, &self.supply, address, &limits))
                .is_err()
            {
                return Ok(old);
            }
            drop(space);
            let [start, end] = [old, address].map(|end| end.next_multiple_of(region::PAGE));
            paging.populate_locked(PageRange { start, end });
            Ok(address)
        })
    }

    fn fault(&self, cx: &Context, layout: Layout, address: u64, access: Permissions) -> Result<()> {
        self.paging(cx, layout, |paging| paging.fault(address, access))
    }

    fn grow_stack(&self, cx: &Context, layout: Layout, address: u64, limits: Limits) -> Result<()> {
        self.with(cx, layout, |space| space.grow_stack(address, &limits))
    }

    fn write_common(&self, cx: &Context, page: CommonPage, bytes: Source<'_>) -> Result<()> {
        cx.copy_all(Sink::frame(self.supply.common(page)), bytes)
    }

    fn usage(&self, cx: &Context, layout: Layout) -> Result<Usage> {
        self.with(cx, layout, |space| space.usage(cx))
    }

    fn take_tally(&self, cx: &Context, layout: Layout) -> Result<Tally> {
        self.edit(cx, layout, |space| space.take_tally(cx))
    }

    fn relieve(&self, cx: &Context, layout: Layout) -> Result<Relief> {
        self.paging(cx, layout, |paging| paging.relieve())
    }

    fn charge(&self, cx: &Context, layout: Layout, account: Account) -> Result<()> {
        self.with(cx, layout, |space| cx.space_charge(space.space(), account))
    }

    fn open_account(&self, cx: &Context, account: Account, parent: Account) -> Result<()> {
        cx.account_open(account, parent)
    }

    fn limit_account(&self, cx: &Context, account: Account, frames: u64) -> Result<()> {
        cx.account_limit(account, frames)?;
        if cx.account_balance(account)?.used > frames {
            self.supply.relieve(cx, account)?;
        }
        Ok(())
    }

    fn balance(&self, cx: &Context, account: Account) -> Result<Balance> {
        cx.account_balance(account)
    }

    fn region(&self, cx: &Context, layout: Layout, address: u64) -> Result<Option<Region>> {
        self.with(cx, layout, |space| Ok(space.region(address)))
    }

    fn residency(&self, cx: &Context, layout: Layout, range: PageRange) -> Result<Residency> {
        self.edit(cx, layout, |space| space.residency(cx, range))
    }

    fn presence(&self, cx: &Context, layout: Layout, range: PageRange) -> Result<u64> {
        self.with(cx, layout, |space| space.presence(cx, &self.supply, range))
    }
}
