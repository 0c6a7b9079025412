//! Brings a page in, for an access that its region allows. The address space is locked.

use crate::region::{Origin, PAGE, Region};
use mortise_interfaces::pages::{Backing, Pages};
use mortise_service::system::{Frame, PageRange, Permissions, Space};
use mortise_service::{Context, Error, Result};

/// A fault in a read-only file mapping brings in the aligned block of this size around it. Code
/// and constants are used in runs, and a page costs much less than a fault.
const NEIGHBOURHOOD_BYTES: u64 = 8 * PAGE;

/// Makes `access` to the page at `address` possible, or at least worth trying again.
pub fn page_in(
    cx: &Context,
    files: &dyn Pages,
    space: Space,
    region: &Region,
    address: u64,
    access: Permissions,
) -> Result<()> {
    let unshare = || cx.space_unshare(space, address, region.permissions);
    let writing = access.contains(Permissions::WRITE);
    if writing {
        match unshare() {
            Err(Error::NOENT) => {}
            result => return result,
        }
    }
    let Origin::Cache { backing, first_page } = &region.origin else {
        let page = PageRange { start: address, end: address + PAGE };
        return cx.space_fill(space, page, region.permissions);
    };
    let map = |address| {
        let index = first_page + (address - region.start) / PAGE;
        let frame = cached(cx, files, **backing, index)?;
        cx.space_map(space, address, frame, region.permissions, region.sharing)
    };
    match map(address) {
        // The file was truncated meanwhile. The access will fault again, and find out.
        Err(Error::STALE) => return Ok(()),
        result => result?,
    }
    if writing {
        return unshare();
    }
    if !region.permissions.contains(Permissions::WRITE) {
        let block = address / NEIGHBOURHOOD_BYTES * NEIGHBOURHOOD_BYTES;
        let around = block.max(region.start)..region.end.min(block + NEIGHBOURHOOD_BYTES);
        // Nobody has asked for these yet, so a failure only ends the run.
        let _ = around.step_by(PAGE as usize).filter(|&page| page != address).try_for_each(map);
    }
    Ok(())
}

/// The frame of a file's page. Whatever keeps `fs` from supplying it, short of a lack of memory,
/// is a bus error.
fn cached(cx: &Context, files: &dyn Pages, backing: Backing, index: u64) -> Result<Frame> {
    files.page(cx, backing, index).map_err(|error| match error {
        Error::NOMEM => Error::NOMEM,
        _ => Error::NXIO,
    })
}
