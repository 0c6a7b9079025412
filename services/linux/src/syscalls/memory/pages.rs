//! Syscalls about the pages of what is mapped: advice, locking, and whether they are present.

use super::pages;
use crate::memory::PAGE;
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use mortise_interfaces::pager::{Discard, Traits};
use mortise_service::system::{PageRange, Permissions, Space};
use mortise_service::{Error, Result};

/// How many pages `mem` tells `mincore` about at a time.
const STATES_PER_CALL: usize = u64::BITS as usize;

/// What a piece of advice comes to.
enum Advice {
    Discard(Discard),
    Populate(Permissions),
    Punch,
    /// Gives the first traits the values in the second.
    Set(Traits, Traits),
    /// A hint about read-ahead or core dumps, which steers nothing.
    Hint,
    /// A hint about reclaim, which is refused for locked pages and otherwise steers nothing.
    Cold,
}

impl Advice {
    fn new(advice: u32) -> Result<Self> {
        Ok(match advice {
            linux::MADV_DONTNEED => Self::Discard(Discard::Unneeded),
            linux::MADV_DONTNEED_LOCKED => Self::Discard(Discard::EvenLocked),
            linux::MADV_REMOVE => Self::Punch,
            linux::MADV_FREE => Self::Discard(Discard::Free),
            linux::MADV_POPULATE_READ => Self::Populate(Permissions::READ),
            linux::MADV_POPULATE_WRITE => Self::Populate(Permissions::WRITE),
            linux::MADV_DONTFORK => Self::Set(Traits::NOT_INHERITED, Traits::all()),
            linux::MADV_DOFORK => Self::Set(Traits::NOT_INHERITED, Traits::empty()),
            linux::MADV_WIPEONFORK => Self::Set(Traits::WIPED_ON_FORK, Traits::all()),
            linux::MADV_KEEPONFORK => Self::Set(Traits::WIPED_ON_FORK, Traits::empty()),
            linux::MADV_NORMAL
            | linux::MADV_RANDOM
            | linux::MADV_SEQUENTIAL
            | linux::MADV_WILLNEED
            | linux::MADV_DONTDUMP
            | linux::MADV_DODUMP => Self::Hint,
            linux::MADV_COLD | linux::MADV_PAGEOUT => Self::Cold,
            _ => return Err(Error::INVAL),
        })
    }
}

pub fn madvise(task: &mut Task, address: u64, length: u64, advice: u32) -> Result<()> {
    let (cx, mem, layout) = (&task.cx, task.shim.peers.mem, task.memory.layout());
    let advice = Advice::new(advice)?;
    let Some(range) = pages(address, length, Error::INVAL)? else { return Ok(()) };
    match advice {
        Advice::Discard(why) => mem.discard(cx, layout, range, why),
        Advice::Populate(access) => {
            mem.populate(cx, layout, range, access).map_err(|error| match error {
                Error::ACCES => Error::INVAL,
                Error::FAULT | Error::NOMEM => Error::NOMEM,
                _ => Error::FAULT,
            })
        }
        Advice::Set(which, traits) => {
            mem.set_traits(cx, layout, range, which, traits, task.memory_limits())
        }
        Advice::Punch => mem.punch(cx, layout, range),
        Advice::Hint => mem.traits(cx, layout, range).map(drop),
        Advice::Cold => refuse_locked(task, range, Error::INVAL),
    }
}

fn refuse_locked(task: &Task, range: PageRange, error: Error) -> Result<()> {
    let traits = task.shim.peers.mem.traits(&task.cx, task.memory.layout(), range)?;
    if traits.contains(Traits::LOCKED) { Err(error) } else { Ok(()) }
}

/// Shared mappings are the page cache itself, so only `MS_SYNC` has work to do.
pub fn msync(task: &mut Task, address: u64, length: u64, flags: u32) -> Result<()> {
    if !matches!(flags & !linux::MS_INVALIDATE, 0 | linux::MS_ASYNC | linux::MS_SYNC) {
        return Err(Error::INVAL);
    }
    let Some(range) = pages(address, length, Error::NOMEM)? else { return Ok(()) };
    let (cx, mem, layout) = (&task.cx, task.shim.peers.mem, task.memory.layout());
    if flags & linux::MS_INVALIDATE != 0 {
        refuse_locked(task, range, Error::BUSY)?;
    }
    if flags & linux::MS_SYNC != 0 {
        mem.sync(cx, layout, range)
    } else {
        mem.traits(cx, layout, range).map(drop)
    }
}

pub fn mincore(task: &mut Task, address: u64, length: u64, vector: UserAddr) -> Result<()> {
    let Some(range) = pages(address, length, Error::NOMEM)? else { return Ok(()) };
    let (cx, mem, layout) = (&task.cx, task.shim.peers.mem, task.memory.layout());
    if range.end > Space::END {
        return Err(Error::NOMEM);
    }
    let mut states = [0; STATES_PER_CALL];
    for first in (0..((range.end - range.start) / PAGE) as usize).step_by(STATES_PER_CALL) {
        let start = range.start + first as u64 * PAGE;
        let piece = PageRange { start, end: range.end.min(start + STATES_PER_CALL as u64 * PAGE) };
        let states = &mut states[..((piece.end - start) / PAGE) as usize];
        let bits = mem.presence(cx, layout, piece)?;
        states.iter_mut().enumerate().for_each(|(page, state)| *state = (bits >> page) as u8 & 1);
        task.write_bytes(vector.offset(first), states)?;
    }
    Ok(())
}

/// Fails with `PERM` if the task may lock nothing at all.
pub(super) fn may_lock(task: &Task) -> Result<()> {
    if task.memory_limits().locked_bytes == 0 { Err(Error::PERM) } else { Ok(()) }
}

/// Sets how the pages that hold `length` bytes at `address` are locked.
fn set_locking(task: &Task, address: u64, length: u64, locking: Traits) -> Result<()> {
    let (cx, mem, layout) = (&task.cx, task.shim.peers.mem, task.memory.layout());
    let (start, length) = (address / PAGE * PAGE, length.saturating_add(address % PAGE));
    let Some(range) = pages(start, length, Error::INVAL)? else { return Ok(()) };
    mem.set_traits(cx, layout, range, Traits::LOCKING, locking, task.memory_limits())?;
    if locking != Traits::LOCKED {
        return Ok(());
    }
    mem.populate(cx, layout, range, Permissions::empty())
        .map_err(|error| if error == Error::NOMEM { Error::AGAIN } else { Error::NOMEM })
}

pub fn mlock(task: &mut Task, address: u64, length: u64) -> Result<()> {
    mlock2(task, address, length, 0)
}

pub fn mlock2(task: &mut Task, address: u64, length: u64, flags: u32) -> Result<()> {
    let locking = match flags {
        0 => Traits::LOCKED,
        linux::MLOCK_ONFAULT => Traits::LOCKED | Traits::LAZY,
        _ => return Err(Error::INVAL),
    };
    may_lock(task)?;
    set_locking(task, address, length, locking)
}

pub fn munlock(task: &mut Task, address: u64, length: u64) -> Result<()> {
    set_locking(task, address, length, Traits::empty())
}

pub fn mlockall(task: &mut Task, flags: u32) -> Result<()> {
    let (when, has) = (linux::MCL_CURRENT | linux::MCL_FUTURE, |flag| flags & flag != 0);
    if !has(when) || has(!(when | linux::MCL_ONFAULT)) {
        return Err(Error::INVAL);
    }
    may_lock(task)?;
    let mut locking = Traits::LOCKED;
    locking.set(Traits::LAZY, has(linux::MCL_ONFAULT));
    let current = has(linux::MCL_CURRENT).then_some(locking);
    let future = if has(linux::MCL_FUTURE) { locking } else { Traits::empty() };
    let limits = task.memory_limits();
    task.shim.peers.mem.lock_all(&task.cx, task.memory.layout(), current, future, limits)
}

pub fn munlockall(task: &mut Task) -> Result<()> {
    let (none, limits) = (Traits::empty(), task.memory_limits());
    task.shim.peers.mem.lock_all(&task.cx, task.memory.layout(), Some(none), none, limits)
}
