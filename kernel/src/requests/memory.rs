//! Requests about frames and address spaces.

use super::{Kernel, asker, fetch, store};
use crate::capability::{self, Object};
use crate::memory::frames::{self, Kind};
use crate::memory::{AddressSpace, Owner, PAGE, PhysAddr, read_only};
use crate::sync::SpinLock;
use crate::thread::scheduler;
use crate::{clock, unit};
use core::ops::Range;
use core::time::Duration;
use mortise_fallible::{Arc, Vec};
use mortise_image::Grants;
use mortise_service::system::{Frame, FrameCounts, Memory, PageRange, Permissions, Sharing, Space};
use mortise_service::{Error, Result, Sink, Source, Wire};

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

/// Calls `visit` for each frame in a list of the asker's.
fn each_frame(list: Source<'_>, mut visit: impl FnMut(Frame)) {
    let mut chunk = [0; 512];
    for start in (0..list.len()).step_by(chunk.len()) {
        let (words @ [_, ..], _) = fetch(list.skip(start), &mut chunk).as_chunks() else { return };
        words
            .iter()
            .filter_map(|&word| Frame::take(&[u64::from_ne_bytes(word)]))
            .for_each(&mut visit);
    }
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

    /// There is no map from frames to their mappings, so it sweeps every space. A fork or a copy
    /// in progress can slip past a sweep, so it repeats until the holder's is the only reference.
    #[inline(never)]
    fn frames_recall(&self, list: Source<'_>) {
        const RETRY: Duration = Duration::from_micros(200);
        let holder = asker();
        each_frame(list, |frame| frames::begin_recall(frame, holder.index()));
        for sweeps in 0u64.. {
            let mut done = true;
            each_frame(list, |frame| done &= frames::end_recall(frame, holder.index()));
            if done || holder.is_dead() {
                return;
            } else if sweeps > 0 {
                scheduler::park(clock::now() + RETRY);
            }
            for object in unit::all().iter().flat_map(|unit| unit.capabilities.objects()) {
                if let Object::Space(space) = object {
                    // A space that has been emptied meanwhile has nothing to give back.
                    let _ = space.unmap_recalled();
                }
            }
        }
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

    fn space_move(&self, which: Space, from: PageRange, to: u64) -> Result<()> {
        let from = pages(from)?;
        let to = pages(PageRange { start: to, end: to.saturating_add(from.end - from.start) })?;
        if from.start < to.end && to.start < from.end {
            return Err(Error::INVAL);
        }
        space(which)?.relocate(from, to.start)
    }

    #[inline(never)]
    fn space_pages(&self, which: Space, range: PageRange, mut into: Sink<'_>) -> Result<usize> {
        let (space, range, mut chunk) = (space(which)?, pages(range)?, [0; 512]);
        let (total, mut done) = (into.len().min(((range.end - range.start) / PAGE) as usize), 0);
        while done < total {
            let states = &mut chunk[..(total - done).min(512)];
            space.survey(range.start + done as u64 * PAGE, states)?;
            let stored = store(into.reborrow().skip(done), states);
            done += stored;
            if stored < states.len() {
                break;
            }
        }
        Ok(done)
    }

    fn space_clone(&self, which: Space) -> Result<Space> {
        grant(space(which)?.fork()?)
    }

    fn space_resident(&self, which: Space) -> Result<u64> {
        space(which)?.resident()
    }
}
