//! Short copies between addresses that the core can see as it is. Each may decline, and the caller
//! then takes the general way.

use super::{BURST_BYTES, fits};
use crate::arch;
use crate::call::Frame;
use crate::cpu::Core;
use crate::memory::{PAGE, PhysAddr, frames};
use crate::sync::Masked;
use mortise_abi::call::{Descriptor, origin, usage};
use mortise_abi::layout::UNIT_BYTES;
use mortise_service::system::Space;

/// The fast path of `transfer`, for the domain or the process of `frame` when it has just entered
/// the kernel: between a lease that the core can see, and the unit's own memory or a frame of its.
/// It gives `None` for the general path to take over.
#[inline(always)]
pub fn transfer_in_sight(
    core: &Core,
    frame: &Frame,
    to: Descriptor,
    from: Descriptor,
) -> Option<usize> {
    match (to.usage, from.usage) {
        (usage::WRITE, usage::READ) if to.origin < origin::OWN => {
            with_both(core, frame, to, from, |lent, own| (lent, own))
        }
        (usage::WRITE, usage::READ) => with_both(core, frame, from, to, |lent, own| (own, lent)),
        _ => None,
    }
}

/// Its body, for either direction. `order` sorts the two addresses into target and source.
#[inline(always)]
fn with_both(
    core: &Core,
    frame: &Frame,
    lent: Descriptor,
    own: Descriptor,
    order: impl FnOnce(*mut u8, *mut u8) -> (*mut u8, *mut u8),
) -> Option<usize> {
    let lease = frame.lease(lent.origin as usize).filter(|lease| lease.usage == lent.usage)?;
    let count = lent.length.min(own.length);
    if count > BURST_BYTES || !fits(lent.address, lent.length, lease.length) {
        return None;
    }
    let start = lease.address.wrapping_add(lent.address) as *mut u8;
    let copy = |own| {
        let (to, from) = order(start, own);
        // SAFETY: as in `copy`, or the unit's side is a pinned frame.
        unsafe { arch::try_copy(to, from, count as usize) }.then_some(count as usize)
    };
    match own.origin {
        _ if !lease.is_seen_by(core) => None,
        origin::OWN if own.address.wrapping_sub(frame.unit.base()) <= UNIT_BYTES - BURST_BYTES => {
            copy(own.address as *mut u8)
        }
        origin::FRAME if own.address % PAGE + count <= PAGE => {
            let pinned = frames::share_held_by(PhysAddr(own.address), frame.unit.index()).ok()?;
            let copied = copy(arch::reach(pinned, 0, &Masked::new()));
            frames::release(pinned.page());
            copied
        }
        _ => None,
    }
}

/// Copies `count` bytes between a buffer of the kernel's and the `program`'s address that is one of
/// `to` and `from`, if that can be done at one go.
///
/// # Safety
///
/// The other address is that of such a buffer. Interrupts are masked.
#[inline(always)]
pub unsafe fn copy_in_sight(program: u64, to: *mut u8, from: *const u8, count: usize) -> bool {
    let core = arch::core();
    count as u64 <= BURST_BYTES
        && program <= Space::END - count as u64
        && core.thread().root.get() == core.loaded()
        // SAFETY: the caller vouches for one side, and the other is the thread's own program's.
        && unsafe { arch::try_copy(to, from, count) }
}
