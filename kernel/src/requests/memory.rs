//! Requests about frames and address spaces.

use super::{Kernel, asker, fetch, store};
use crate::call::lease;
use crate::capability::{self, Object};
use crate::memory::account::{self, Payer};
use crate::memory::frames::{self, Kind};
use crate::memory::free;
use crate::memory::{AddressSpace, PAGE, PhysAddr, paging, read_only};
use crate::sync::SpinLock;
use crate::thread::scheduler;
use crate::unit::Unit;
use crate::{clock, cpu, unit};
use core::ops::Range;
use core::time::Duration;
use mortise_fallible::{Arc, Vec};
use mortise_image::Grants;
use mortise_service::programs::PageFault;
use mortise_service::system::{Account, Balance, Frame, FrameCounts, MAX_MAPPED_FRAMES, Memory};
use mortise_service::system::{
    MAX_READ_FRAMES, PageRange, Permissions, Resident, Rule, Sharing, Space,
};
use mortise_service::{AddressToken, Error, Result, Sink, Source};
use zerocopy::IntoBytes;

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

/// The asker, if it is a pager.
fn pager() -> Result<&'static Unit> {
    let unit = asker();
    unit.require(Grants::SPACES).map(|()| unit)
}

/// Reads the start of a list of the asker's.
fn fetch_names<'a>(list: Source<'_>, into: &'a mut [Frame]) -> &'a [Frame] {
    let count = fetch(list, into.as_mut_bytes()).len() / size_of::<Frame>();
    &into[..count]
}

/// Calls `visit` for each frame in a list of the asker's.
fn each_frame(list: Source<'_>, mut visit: impl FnMut(Frame)) {
    let mut chunk = [Frame::NONE; 64];
    for start in (0..list.len()).step_by(size_of_val(&chunk)) {
        let names @ [_, ..] = fetch_names(list.skip(start), &mut chunk) else { return };
        names.iter().copied().for_each(&mut visit);
    }
}

impl Memory for Kernel {
    fn frame_counts(&self) -> FrameCounts {
        frames::counts()
    }

    fn frame_new(&self) -> Result<Frame> {
        let unit = asker();
        unit.require(Grants::FRAMES)?;
        Ok(frames::hold(frames::allocate_for(Kind::Program, Payer::current())?, unit.index()))
    }

    fn frame_release(&self, frame: Frame) -> Result<()> {
        frames::let_go(frame, asker().index())
    }

    #[inline(never)]
    fn frames_read(&self, frames: Source<'_>, skipped: usize, into: Sink<'_>) -> usize {
        let mut names = [Frame::NONE; MAX_READ_FRAMES];
        lease::gather(into.descriptor(), fetch_names(frames, &mut names), skipped as u64)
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

    /// Frames whose names do not arrive stay the asker's, which has only itself to blame.
    #[inline(never)]
    fn frames_blank(&self, mut names: Sink<'_>) -> Result<usize> {
        let (unit, mut chunk, mut done) = (pager()?.index(), [Frame::NONE; 64], 0);
        loop {
            let room = names.reborrow().skip(done * size_of::<Frame>());
            let wanted = (room.len() / size_of::<Frame>()).min(chunk.len());
            let count = frames::hold_blanks(unit, &mut chunk[..wanted]);
            let stored = store(room, chunk[..count].as_bytes()) / size_of::<Frame>();
            done += stored;
            if stored < chunk.len() {
                return Ok(done);
            }
        }
    }

    fn frames_reserve(&self, frames: u64) -> Result<()> {
        pager().map(|_| free::set_reserve(frames))
    }

    fn pcache_new(&self, core: usize) -> Result<AddressToken> {
        let pager = pager()?;
        paging::add_pcache(cpu::online().get(core).ok_or(Error::NOENT)?.index, pager)
    }

    fn account_open(&self, account: Account, parent: Account) -> Result<()> {
        pager().map(|_| account::open(account, parent))
    }

    fn account_limit(&self, account: Account, frames: u64) -> Result<()> {
        pager().map(|_| account::set_limit(account, frames))
    }

    fn account_balance(&self, account: Account) -> Result<Balance> {
        pager().map(|_| account::balance(account))
    }

    fn space_new(&self) -> Result<Space> {
        pager()?;
        grant(AddressSpace::paid_by(Payer::Program(Payer::current().account()))?)
    }

    fn space_publish(&self, which: Space) -> Result<AddressToken> {
        space(which)?.add_vspace(pager()?)
    }

    fn space_charge(&self, which: Space, account: Account) -> Result<()> {
        pager().and(space(which)).map(|space| space.set_account(account))
    }

    #[inline(never)]
    fn space_map(
        &self,
        which: Space,
        address: u64,
        frames: Source<'_>,
        permissions: Permissions,
        sharing: Sharing,
    ) -> Result<()> {
        let mut names = [Frame::NONE; MAX_MAPPED_FRAMES];
        let names = fetch_names(frames, &mut names);
        let end = address.saturating_add(names.len() as u64 * PAGE);
        if size_of_val(names) != frames.len() {
            return Err(Error::INVAL);
        }
        let permissions =
            if sharing == Sharing::Shared { permissions } else { read_only(permissions) };
        let start = pages(PageRange { start: address, end })?.start;
        space(which)?.map_held(start, names, sharing, permissions)
    }

    fn space_resolve(
        &self,
        which: Space,
        range: PageRange,
        access: Permissions,
        rule: Rule,
    ) -> Result<()> {
        let space = space(which)?;
        let mut addresses = pages(range)?.step_by(PAGE as usize);
        addresses.try_for_each(|address| space.resolve(PageFault { address, access }, rule))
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

    fn space_resident(&self, which: Space) -> Result<Resident> {
        space(which)?.resident()
    }
}
