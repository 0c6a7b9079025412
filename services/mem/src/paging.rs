//! Brings pages in, where the kernel has not.
//!
//! Zeros are mapped under the address space's lock. A file's page may have to be read from a disk,
//! so `fs` is asked without the lock, and the region is looked up again afterwards.

use crate::address_space::AddressSpace;
use crate::region::{Origin, PAGE, Region};
use crate::supply::Supply;
use mortise_interfaces::pager::Relief;
use mortise_interfaces::pages::Backing;
use mortise_service::system::{Frame, MAX_MAPPED_FRAMES, PageRange, Permissions, Sharing, Space};
use mortise_service::{Context, Error, Mutex, Result};
use zerocopy::IntoBytes;

/// A fault on a file maps what the cache has of the aligned block around it. Files are used in
/// runs, and a page costs much less than a fault.
const BLOCK_BYTES: u64 = MAX_MAPPED_FRAMES as u64 * PAGE;

/// The pager of one address space, which is not locked.
pub struct Paging<'a> {
    pub cx: &'a Context,
    pub supply: &'a Supply,
    pub memory: &'a Mutex<AddressSpace>,
}

impl Paging<'_> {
    /// Has the page cache make room for the address space, if that has none.
    pub fn relieve(&self) -> Result<Relief> {
        let space = self.memory.lock(self.cx).space();
        self.supply.relieve(self.cx, self.cx.space_resident(space)?.account)
    }

    /// Repeats `step` for as long as it lacks frames that the page cache can give up.
    fn persisting<T>(&self, step: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            match step() {
                Err(Error::NOMEM) if self.relieve()? == Relief::Reclaimed => {}
                outcome => return outcome,
            }
        }
    }

    /// Makes `access` to `address` possible, or at least worth trying again.
    pub fn fault(&self, address: u64, access: Permissions) -> Result<()> {
        let start = address / PAGE * PAGE;
        let page = PageRange { start, end: start.saturating_add(PAGE) };
        self.persisting(|| self.bring_in(page, access)).map(drop)
    }

    /// Does so for the first page of `range`, and for others that come cheaply with it. It returns
    /// where those end.
    fn bring_in(&self, range: PageRange, access: Permissions) -> Result<u64> {
        let (cx, address) = (self.cx, range.start);
        let mut memory = self.memory.lock(cx);
        let (space, region) = match memory.allowing(address, access) {
            Ok(region) => (memory.space(), region),
            Err(error) => {
                memory.exclusively(cx, |memory| memory.publish_permissions(address));
                return Err(error);
            }
        };
        let is_zeros = region.is_private_zeros();
        if let Some(rule) =
            region.rule().filter(|_| is_zeros || access.contains(Permissions::WRITE))
        {
            let end = if is_zeros { range.end.min(region.end) } else { address + PAGE };
            let part = PageRange { end, ..range };
            // The kernel could have done this. Its log was full, or it lacked the span or a frame.
            memory.exclusively(cx, |memory| memory.publish(part));
            memory.touch(address);
            self.supply.stock.refill(cx);
            match cx.space_resolve(space, part, access, rule) {
                Err(Error::NOENT) => {}
                resolved => return resolved.map(|()| end),
            }
        }
        memory.touch(address);
        let region = memory.allowing(address, access)?;
        if let Origin::Common(page) = region.origin {
            return self.map(space, region, &[self.supply.common(page)], address, access);
        }
        let start = address / BLOCK_BYTES * BLOCK_BYTES;
        let block = region.part(PageRange { start, end: start + BLOCK_BYTES });
        drop(memory);
        let result = self.read_in(&block, address, access);
        self.supply.release(cx, block);
        result
    }

    /// Maps a file's page at `address`, and those of `block` that are at hand. Whatever keeps `fs`
    /// from supplying that page, short of a lack of memory, is a bus error.
    fn read_in(&self, block: &Region, address: u64, access: Permissions) -> Result<u64> {
        let Origin::Cache { backing, first_page } = &block.origin else { return Err(Error::FAULT) };
        let frames = &mut [Frame::NONE; MAX_MAPPED_FRAMES][..block.pages() as usize];
        let (needed, into) = (first_page + (address - block.start) / PAGE, frames.as_mut_bytes());
        let lent = self.supply.files.pages(self.cx, **backing, *first_page, needed, into.into());
        lent.map_err(|error| if error == Error::NOMEM { error } else { Error::NXIO })?;

        let mut memory = self.memory.lock(self.cx);
        memory.touch(address);
        let region = memory.allowing(address, access)?;
        if !region.includes(block) {
            return Ok(address);
        }
        let block = Region { permissions: region.permissions, ..block.clone() };
        self.map(memory.space(), &block, frames, address, access)
    }

    /// Maps `frames` over `region`, for an `access` to `address`, and returns how far that is now
    /// possible. If `fs` has taken the page back, the access will fault again and find out why.
    fn map(
        &self,
        space: Space,
        region: &Region,
        frames: &[Frame],
        address: u64,
        access: Permissions,
    ) -> Result<u64> {
        let (cx, list) = (self.cx, frames.as_bytes().into());
        cx.space_map(space, region.start, list, region.permissions, region.sharing)?;
        let Some(rule) = region.rule().filter(|_| access.contains(Permissions::WRITE)) else {
            let rest = frames.iter().skip(((address - region.start) / PAGE) as usize + 1);
            return Ok(
                address + (1 + rest.take_while(|&&it| it != Frame::NONE).count() as u64) * PAGE
            );
        };
        match cx.space_resolve(
            space,
            PageRange { start: address, end: address + PAGE },
            access,
            rule,
        ) {
            Ok(()) | Err(Error::NOENT) => Ok(address + PAGE),
            Err(error) => Err(error),
        }
    }

    /// Brings in the pages of `range`, as `Pager::populate` says.
    pub fn populate(&self, mut range: PageRange, access: Permissions) -> Result<()> {
        while range.start < range.end {
            let access = if access.is_empty() { self.first_access(range.start)? } else { access };
            range.start = self.persisting(|| self.bring_in(range, access))?;
        }
        Ok(())
    }

    /// The access that leaves no later one to fault, and no file dirty.
    fn first_access(&self, address: u64) -> Result<Permissions> {
        let memory = self.memory.lock(self.cx);
        let region = memory.allowing(address, Permissions::READ)?;
        let copies = region.sharing == Sharing::Private && region.allows(Permissions::WRITE);
        Ok(if copies { Permissions::WRITE } else { Permissions::READ })
    }

    /// Brings in what is locked in `range`. As on Linux, a page that cannot be had is passed over,
    /// with the rest of its region.
    pub fn populate_locked(&self, mut range: PageRange) {
        loop {
            let Some(part) = self.memory.lock(self.cx).next_eager(range) else { return };
            let _ = self.populate(part, Permissions::empty());
            range.start = part.end;
        }
    }

    /// Calls `visit`, without the lock, with the first page and the number of pages that each shared
    /// region in `range` shows.
    pub fn each_shared(
        &self,
        mut range: PageRange,
        visit: impl Fn(Backing, u64, u64) -> Result<()>,
    ) -> Result<()> {
        loop {
            let Some(part) = self.memory.lock(self.cx).next_shared(range) else { return Ok(()) };
            range.start = part.end;
            let result = match &part.origin {
                Origin::Cache { backing, first_page } => {
                    visit(**backing, *first_page, part.pages())
                }
                _ => Ok(()),
            };
            self.supply.release(self.cx, part);
            result?;
        }
    }
}
