//! The shared memory of System V. A segment is a nameless file of `fs`, and attaching it is an
//! ordinary mapping. So `fork`, `munmap` and `exec` know nothing of segments, and whoever needs the
//! number of attachments counts them.

use super::status;
use crate::Server;
use crate::memory::PAGE;
use crate::task::Task;
use crate::user::UserAddr;
use core::fmt::Write;
use core::sync::atomic::Ordering::SeqCst;
use mortise_fallible::Vec;
use mortise_interfaces::files::{Access, DeviceNumber, Seals};
use mortise_interfaces::ipc::{Detail, Family, Id, Lookup, SegmentUse, Storage, Tunable};
use mortise_interfaces::pager::{Contents, Layout, Mapping, Place, Region, Shown, Traits};
use mortise_service::system::{Permissions, Sharing};
use mortise_service::{Context, Error, MutexGuard, Result, Short};

const HUGE_PAGES: u32 = 0o4000;

const READ_ONLY: u32 = 0o10000;
const ROUND: u32 = 0o20000;
const REPLACE: u32 = 0o40000;
const EXECUTE: u32 = 0o100_000;

const LOCK: u32 = 11;
const UNLOCK: u32 = 12;
const STAT_BY_INDEX: u32 = 13;
const USAGE: u32 = 14;

/// Takes the lock on segments, and ends the removed ones that nobody maps any more.
pub(super) fn lock<'a>(shim: &'a Server, cx: &'a Context) -> Result<MutexGuard<'a, ()>> {
    let guard = shim.ipc.segments.lock(cx);
    if shim.ipc.has_removed.load(SeqCst) { sweep(shim, cx).map(|()| guard) } else { Ok(guard) }
}

fn sweep(shim: &Server, cx: &Context) -> Result<()> {
    let (mut last, mut any_left) = (None, false);
    shim.ipc.has_removed.store(true, SeqCst);
    while let Some((id, storage)) = shim.peers.ipc.removed(cx, last)? {
        if mappings_of(shim, cx, storage)? == 0 {
            shim.peers.ipc.destroy(cx, id)?;
            storage.map(|storage| shim.peers.fs.close(cx, storage.file)).transpose()?;
        } else {
            any_left = true;
        }
        last = Some(id);
    }
    shim.ipc.has_removed.store(any_left, SeqCst);
    Ok(())
}

/// The file that `region` shares, and the page of it that comes first.
fn shared_file(shim: &Server, cx: &Context, region: &Region) -> Option<((DeviceNumber, u64), u64)> {
    let (Sharing::Shared, Shown::Cache { backing, first_page }) = (region.sharing, region.shown)
    else {
        return None;
    };
    let file = shim.peers.fs.describe_backing(cx, backing, None, (&mut [][..]).into()).ok()?;
    Some(((file.volume, file.inode), first_page))
}

/// How many regions show a segment. Like Linux, it counts each piece of an attachment.
pub(super) fn mappings_of(shim: &Server, cx: &Context, storage: Option<Storage>) -> Result<u64> {
    let Some(Storage { identity, .. }) = storage else { return Ok(0) };
    let processes = Vec::collect(shim.family(cx).all())?;
    let (mut seen, mut count) = (Vec::<Layout>::new(), 0);
    for process in processes {
        let resources = process.resources.lock(cx);
        let layout = resources.as_ref().map(|resources| resources.memory.layout());
        let Some(layout) = layout.filter(|layout| !seen.contains(layout)) else { continue };
        seen.push(layout)?;
        for region in crate::procfs::regions(shim, cx, layout, 0) {
            let shown = shared_file(shim, cx, &region?);
            count += u64::from(shown.is_some_and(|(shown, _)| shown == identity));
        }
    }
    Ok(count)
}

pub(super) fn resident_bytes(task: &Task, storage: Option<Storage>) -> Result<u64> {
    let Some(storage) = storage else { return Ok(0) };
    Ok(task.shim.peers.fs.describe(&task.cx, storage.file)?.pages.saturating_mul(PAGE))
}

pub fn shmget(task: &mut Task, key: i32, bytes: u64, flags: u32) -> Result<i32> {
    if flags & HUGE_PAGES != 0 {
        return Err(Error::INVAL);
    }
    let _segments = lock(task.shim, &task.cx)?;
    Ok(task.shim.peers.ipc.get(&task.cx, Family::Segment, key, bytes, flags)?.0)
}

fn make_storage(task: &Task, key: i32, bytes: u64) -> Result<Storage> {
    let (cx, fs, mut label) = (&task.cx, task.shim.peers.fs, Short::<12>::default());
    write!(label, "SYSV{key:08x}")?;
    let file = fs.open_memory(cx, &label, Seals::SEAL)?;
    match fs.resize(cx, file, bytes).and_then(|()| fs.describe(cx, file)) {
        Ok(metadata) => Ok(Storage { file, identity: (metadata.volume, metadata.inode) }),
        Err(error) => fs.close(cx, file).and(Err(error)),
    }
}

pub fn shmat(task: &mut Task, segment: Id, address: u64, flags: u32) -> Result<u64> {
    let (cx, peers, has) = (&task.cx, &task.shim.peers, |flag| flags & flag != 0);
    let place = match address / PAGE * PAGE {
        start if start != address && !has(ROUND) => return Err(Error::INVAL),
        0 if has(REPLACE) => return Err(Error::INVAL),
        0 if address == 0 => Place::Near(0),
        start if has(REPLACE) => Place::Replacing(start),
        start => Place::Vacant(start),
    };
    let (mut access, mut ceiling) = (Access::READ, Permissions::all());
    access.set(Access::WRITE, !has(READ_ONLY));
    access.set(Access::EXECUTE, has(EXECUTE));
    ceiling.set(Permissions::WRITE, !has(READ_ONLY));
    let permissions = if has(EXECUTE) { ceiling } else { ceiling - Permissions::EXECUTE };

    let _segments = lock(task.shim, cx)?;
    let SegmentUse { key, bytes, storage: known } = peers.ipc.use_segment(cx, segment, access)?;
    let storage = known.map_or_else(|| make_storage(task, key, bytes), Ok)?;
    let mapping = Mapping {
        place,
        bytes: bytes.next_multiple_of(PAGE),
        contents: Contents::File { file: storage.file, first_page: 0 },
        sharing: Sharing::Shared,
        permissions,
        ceiling,
        traits: Traits::empty(),
    };
    match task.map(mapping) {
        Ok(start) => peers.ipc.attached(cx, segment, storage).map(|()| start),
        Err(error) => {
            if known.is_none() {
                peers.fs.close(cx, storage.file)?;
            }
            Err(if error == Error::EXIST { Error::INVAL } else { error })
        }
    }
}

pub fn shmdt(task: &mut Task, address: u64) -> Result<()> {
    let (cx, shim, layout) = (&task.cx, task.shim, task.memory.layout());
    let _segments = lock(shim, cx)?;
    // The pieces of the attachment are those that show the same file at their distance from it.
    let mut found = None;
    for region in crate::procfs::regions(shim, cx, layout, address) {
        let region = region?;
        let Some(distance) = region.range.start.checked_sub(address) else { continue };
        let shown = shared_file(shim, cx, &region);
        let Some((file, _)) = shown.filter(|&(_, page)| page.checked_mul(PAGE) == Some(distance))
        else {
            continue;
        };
        found = found.or_else(|| Some((file, shim.peers.ipc.detached(cx, file).ok()?)));
        if found.is_some_and(|(segment, bytes)| segment == file && distance < bytes) {
            shim.peers.mem.unmap(cx, layout, region.range)?;
        }
    }
    found.ok_or(Error::INVAL).and_then(|_| sweep(shim, cx))
}

pub fn shmctl(task: &mut Task, segment: Id, command: u32, argument: UserAddr) -> Result<u64> {
    let (cx, ipc) = (&task.cx, task.shim.peers.ipc);
    let _segments = lock(task.shim, cx)?;
    match command {
        _ if segment.0 < 0 => Err(Error::INVAL),
        status::REMOVE => {
            ipc.remove(cx, Family::Segment, segment)?;
            sweep(task.shim, cx).map(|()| 0)
        }
        LOCK | UNLOCK => ipc.set_locked(cx, segment, command == LOCK).map(|()| 0),
        status::INFO => {
            let limit = |tunable| ipc.tune(cx, tunable, None);
            let (bytes, count) = (limit(Tunable::SegmentBytes)?, limit(Tunable::Segments)?);
            // `struct shminfo64`.
            task.write(
                argument,
                &[bytes, 1, count, count, limit(Tunable::SegmentPages)?, 0, 0, 0, 0],
            )?;
            Ok(ipc.census(cx, Family::Segment)?.highest_index.into())
        }
        USAGE => {
            let (census, mut resident) = (ipc.census(cx, Family::Segment)?, 0);
            for index in 0..=census.highest_index {
                let status = ipc.status(cx, Family::Segment, Lookup::AnyIndex(index));
                if let Ok(Detail::Segment { storage, .. }) = status.map(|status| status.detail) {
                    resident += resident_bytes(task, storage)? / PAGE;
                }
            }
            // `struct shm_info`.
            task.write(argument, &[census.objects, census.units, resident, 0, 0, 0])?;
            Ok(census.highest_index.into())
        }
        _ => status::control(task, (Family::Segment, STAT_BY_INDEX), segment, command, argument),
    }
}
