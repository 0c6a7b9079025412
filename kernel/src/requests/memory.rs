//! Requests about frames and address spaces.

use super::{Kernel, asker};
use crate::capability::{self, Object};
use crate::memory::frames::{self, Kind};
use crate::memory::{AddressSpace, Owner, PAGE, PhysAddr, read_only};
use crate::sync::SpinLock;
use core::ops::Range;
use mortise_fallible::{Arc, Vec};
use mortise_image::Grants;
use mortise_service::system::{Frame, FrameCounts, Memory, PageRange, Permissions, Sharing, Space};
use mortise_service::{Error, Result};

/// The root archive, and for each of its pages whether a service has taken it.
static ROOT_ARCHIVE: SpinLock<(PhysAddr, Vec<bool>)> = SpinLock::new((PhysAddr(0), Vec::new()));

pub fn set_root_archive(start: PhysAddr, bytes: u64) -> Result<()> {
    *ROOT_ARCHIVE.lock() =
        (start, Vec::collect(core::iter::repeat_n(false, (bytes / PAGE) as usize))?);
    Ok(())
}

/// The address space that the asker named.
pub fn space(Space(capability): Space) -> Result<Arc<AddressSpace>> {
    let Object::Space(space) = capability::lookup(asker(), capability)? else {
        return Err(Error::INVAL);
    };
    Ok(space)
}

fn grant(space: AddressSpace) -> Result<Space> {
    // The second reference keeps a refused space from being torn down under the table's lock.
    let space = Arc::new(space)?;
    capability::grant(asker(), Object::Space(space.clone())).map(Space)
}

fn pages(PageRange { start, end }: PageRange) -> Result<Range<u64>> {
    ((start | end).is_multiple_of(PAGE) && start <= end && end <= Space::END)
        .then_some(start..end)
        .ok_or(Error::INVAL)
}

fn page(address: u64) -> Result<u64> {
    pages(PageRange { start: address, end: address.saturating_add(PAGE) }).map(|range| range.start)
}

impl Memory for Kernel {
    fn frame_counts(&self) -> FrameCounts {
        frames::counts()
    }

    fn frame_new(&self) -> Result<Frame> {
        let unit = asker();
        unit.require(Grants::FRAMES)?;
        Ok(frames::hold(frames::allocate(Kind::Program)?, unit.index()))
    }

    fn frame_release(&self, frame: Frame) -> Result<()> {
        frames::let_go(frame, asker().index())
    }

    fn root_frame(&self, page: u64) -> Result<Frame> {
        asker().require(Grants::ROOT)?;
        let (start, taken) = &mut *ROOT_ARCHIVE.lock();
        if core::mem::replace(taken.get_mut(page as usize).ok_or(Error::NOENT)?, true) {
            return Err(Error::STALE);
        }
        frames::adopt(*start + page * PAGE);
        Ok(frames::hold(*start + page * PAGE, asker().index()))
    }

    fn space_new(&self) -> Result<Space> {
        asker().require(Grants::SPACES)?;
        grant(AddressSpace::new()?)
    }

    fn space_map(
        &self,
        which: Space,
        address: u64,
        frame: Frame,
        permissions: Permissions,
        sharing: Sharing,
    ) -> Result<()> {
        let (space, address) = (space(which)?, page(address)?);
        let permissions =
            if sharing == Sharing::Shared { permissions } else { read_only(permissions) };
        space.map(address, frames::share_held(frame)?, Owner::User(sharing), permissions)
    }

    fn space_fill(&self, which: Space, range: PageRange, permissions: Permissions) -> Result<()> {
        space(which)?.fill(pages(range)?, Kind::Program, Owner::User(Sharing::Private), permissions)
    }

    fn space_unshare(&self, which: Space, address: u64, permissions: Permissions) -> Result<()> {
        space(which)?.unshare(page(address)?, permissions)
    }

    fn space_protect(
        &self,
        which: Space,
        range: PageRange,
        permissions: Permissions,
    ) -> Result<()> {
        space(which)?.protect(pages(range)?, permissions)
    }

    fn space_unmap(&self, which: Space, range: PageRange) -> Result<()> {
        space(which)?.unmap(pages(range)?)
    }

    fn space_clone(&self, which: Space) -> Result<Space> {
        grant(space(which)?.fork()?)
    }

    fn space_resident(&self, which: Space) -> Result<u64> {
        space(which)?.resident()
    }
}
