//! Brings pages in.
//!
//! Zeros are mapped under the address space's lock. A file's page may have to be read from a disk,
//! so `fs` is asked without the lock, and the region is looked up again afterwards.

use crate::address_space::AddressSpace;
use crate::region::{Entries, Origin, PAGE, Region};
use crate::supply::Supply;
use mortise_interfaces::pages::Backing;
use mortise_service::system::{Frame, PageRange, Permissions, Sharing, Space};
use mortise_service::{Context, Error, Mutex, Result};

/// A fault in a read-only file mapping brings in the aligned block of this many pages
/// around it. Code and constants are used in runs, and a page costs much less than a fault.
const BLOCK_PAGES: usize = 8;
const BLOCK_BYTES: u64 = BLOCK_PAGES as u64 * PAGE;

/// The pager of one address space, which is not locked.
pub struct Paging<'a> {
    pub cx: &'a Context,
    pub supply: &'a Supply,
    pub memory: &'a Mutex<AddressSpace>,
}

fn page_at(address: u64) -> PageRange {
    PageRange { start: address, end: address + PAGE }
}

impl Paging<'_> {
    /// Makes `access` to `address` possible, or at least worth trying again.
    pub fn fault(&self, address: u64, access: Permissions) -> Result<()> {
        let (cx, address) = (self.cx, address / PAGE * PAGE);
        let admitted = self.supply.admit(cx);
        let memory = self.memory.lock(cx);
        let (space, region) = (memory.space(), memory.allowing(address, access)?);
        admitted?;
        let writing = access.contains(Permissions::WRITE);
        if writing && !(region.is_private_zeros() && region.entries == Entries::Full) {
            match cx.space_unshare(space, address, region.permissions) {
                Err(Error::NOENT) => {}
                result => return result,
            }
        }
        match region.origin {
            Origin::Zeros | Origin::Stack => {
                cx.space_fill(space, page_at(address), region.permissions)
            }
            Origin::Common(page) => {
                self.map(space, region, address, self.supply.common(page), access)
            }
            Origin::Cache { .. } => {
                let start = address / BLOCK_BYTES * BLOCK_BYTES;
                let block = PageRange { start, end: start + BLOCK_BYTES };
                let is_alone = region.permissions.contains(Permissions::WRITE);
                let wanted = region.part(if is_alone { page_at(address) } else { block });
                drop(memory);
                let result = self.read_in(&wanted, address, access);
                self.supply.release(cx, wanted);
                result
            }
        }
    }

    /// Maps the page at `address`, and as many of the others of `wanted` as come without trouble.
    fn read_in(&self, wanted: &Region, address: u64, access: Permissions) -> Result<()> {
        let Origin::Cache { backing, first_page } = &wanted.origin else { return Ok(()) };
        let fetch = |at| self.cached(**backing, first_page + (at - wanted.start) / PAGE);
        let frame = fetch(address)?;
        let others = (wanted.start..wanted.end).step_by(PAGE as usize).filter(|&at| at != address);
        let mut neighbours = [None; BLOCK_PAGES];
        for (slot, found) in
            neighbours.iter_mut().zip(others.map_while(|at| Some((at, fetch(at).ok()?))))
        {
            *slot = Some(found);
        }

        let memory = self.memory.lock(self.cx);
        let region = memory.allowing(address, access)?;
        if !region.includes(wanted) {
            return Ok(());
        }
        let map = |(at, frame)| self.map(memory.space(), region, at, frame, access);
        match map((address, frame)) {
            // `fs` took the page back meanwhile. The access will fault again, and find out why.
            Err(Error::STALE) => return Ok(()),
            result => result?,
        }
        // Nobody has asked for these yet, so a failure only ends the run.
        let _ = neighbours.into_iter().flatten().try_for_each(map);
        Ok(())
    }

    /// The frame of a file's page. Whatever keeps `fs` from supplying it, short of a lack of
    /// memory, is a bus error.
    fn cached(&self, backing: Backing, index: u64) -> Result<Frame> {
        self.supply.files.page(self.cx, backing, index).map_err(|error| match error {
            Error::NOMEM => Error::NOMEM,
            _ => Error::NXIO,
        })
    }

    fn map(
        &self,
        space: Space,
        region: &Region,
        address: u64,
        frame: Frame,
        access: Permissions,
    ) -> Result<()> {
        self.cx.space_map(space, address, frame, region.permissions, region.sharing)?;
        if access.contains(Permissions::WRITE) && region.sharing == Sharing::Private {
            return match self.cx.space_unshare(space, address, region.permissions) {
                Err(Error::NOENT) => Err(Error::STALE),
                result => result,
            };
        }
        Ok(())
    }

    /// Brings in the pages of `range`, as `Pager::populate` says.
    pub fn populate(&self, range: PageRange, access: Permissions) -> Result<()> {
        for address in (range.start..range.end).step_by(PAGE as usize) {
            let access = if access.is_empty() { self.first_access(address)? } else { access };
            self.fault(address, access)?;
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

    /// Has `fs` write back what shared regions in `range` show.
    pub fn sync(&self, mut range: PageRange) -> Result<()> {
        loop {
            let Some(part) = self.memory.lock(self.cx).next_shared(range) else { return Ok(()) };
            range.start = part.end;
            let result = match &part.origin {
                Origin::Cache { backing, first_page } => {
                    self.supply.files.sync(self.cx, **backing, *first_page, part.pages())
                }
                _ => Ok(()),
            };
            self.supply.release(self.cx, part);
            result?;
        }
    }
}
