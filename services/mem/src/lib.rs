//! `mem`: decides what is mapped where in programs' address spaces, and pages it in.
//!
//! Frames and page tables are the kernel's, and files' pages are `fs`'s. Each address space has
//! one lock, which is held across calls to both; neither calls back.

#![no_std]
#![forbid(unsafe_code)]

mod address_space;
mod allowance;
mod paging;
mod region;
mod regions;

use address_space::{AddressSpace, Supply};
use allowance::Allowance;
use mortise_fallible::Arc;
use mortise_interfaces::pager::{Created, Layout, Mapping, Pager, Usage};
use mortise_interfaces::pages::Pages;
use mortise_service::system::{PageRange, Permissions};
use mortise_service::{Context, HandleTable, Mutex, Result, Service};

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
        let supply = Supply { files: peers.fs, frames: Allowance::new(cx) };
        Ok(Self { supply, spaces: HandleTable::new(cx) })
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

    /// Makes an address space with `make`. Its handle comes first, so that nothing can fail, and
    /// have to be undone, once it exists.
    fn register(
        &self,
        cx: &Context,
        make: impl FnOnce() -> Result<AddressSpace>,
    ) -> Result<Created> {
        self.supply.frames.admit(cx)?;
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
        self.register(cx, || AddressSpace::new(cx))
    }

    fn fork(&self, cx: &Context, layout: Layout) -> Result<Created> {
        self.register(cx, || self.with(cx, layout, |parent| parent.fork(cx)))
    }

    fn destroy(&self, cx: &Context, layout: Layout) -> Result<()> {
        self.spaces.remove(cx, layout.0)?.lock(cx).destroy(cx, &self.supply)
    }

    fn map(&self, cx: &Context, layout: Layout, mapping: Mapping) -> Result<u64> {
        self.with(cx, layout, |space| space.map(cx, &self.supply, &mapping))
    }

    fn unmap(&self, cx: &Context, layout: Layout, range: PageRange) -> Result<()> {
        self.with(cx, layout, |space| space.unmap(cx, &self.supply, range))
    }

    fn protect(
        &self,
        cx: &Context,
        layout: Layout,
        range: PageRange,
        permissions: Permissions,
    ) -> Result<()> {
        self.with(cx, layout, |space| space.protect(cx, range, permissions))
    }

    fn discard(&self, cx: &Context, layout: Layout, range: PageRange) -> Result<()> {
        self.with(cx, layout, |space| space.discard(cx, range))
    }

    fn check_mapped(&self, cx: &Context, layout: Layout, range: PageRange) -> Result<()> {
        self.with(cx, layout, |space| space.check_mapped(range))
    }

    fn start_heap(&self, cx: &Context, layout: Layout, address: u64) -> Result<()> {
        self.with(cx, layout, |space| space.start_heap(address))
    }

    fn move_break(&self, cx: &Context, layout: Layout, address: u64) -> Result<u64> {
        self.with(cx, layout, |space| Ok(space.move_break(cx, &self.supply, address)))
    }

    fn fault(&self, cx: &Context, layout: Layout, address: u64, access: Permissions) -> Result<()> {
        self.with(cx, layout, |space| space.fault(cx, &self.supply, address, access))
    }

    fn grow_stack(
        &self,
        cx: &Context,
        layout: Layout,
        address: u64,
        limit_bytes: u64,
    ) -> Result<()> {
        self.with(cx, layout, |space| space.grow_stack(address, limit_bytes))
    }

    fn usage(&self, cx: &Context, layout: Layout) -> Result<Usage> {
        self.with(cx, layout, |space| space.usage(cx))
    }
}
