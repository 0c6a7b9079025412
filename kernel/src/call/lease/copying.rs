//! The general copy between protection boundaries.
//!
//! Where the core can see both ranges, it copies between their own addresses, and a fault only ends
//! the attempt. What is left goes by a walk of the page tables in software, through the kernel's own
//! mappings. That cannot fault, and works whichever address space is loaded.

use super::{BURST_BYTES, Lease, Lender, NOWHERE, Place};
use crate::arch;
use crate::cpu::Core;
use crate::memory::PAGE;
use crate::sync::Masked;
use crate::thread::Thread;
use crate::unit::Protection;
use mortise_abi::call::{Descriptor, usage};
use mortise_service::system::{Frame as Name, Permissions};

/// Copies between two ranges that the thread's innermost unit has described, as [`copy`] does.
#[inline(never)]
pub fn transfer(core: &Core, to: &Descriptor, from: &Descriptor) -> usize {
    let resolve = |&descriptor| Lease::resolve(core.thread(), Lender::Any, descriptor);
    match (resolve(to), resolve(from)) {
        (Some(to), Some(from)) => {
            load_program_for(core, &to, &from);
            copy(core, to, from, Patience::Preemptible)
        }
        _ => 0,
    }
}

/// Loads the address space of the thread's program if either lease is there, and if from a domain
/// it would be the thread's next anyway.
#[inline(always)]
fn load_program_for(core: &Core, to: &Lease, from: &Lease) {
    let thread = core.thread();
    let root = thread.root.get();
    if root != core.loaded()
        && (to.seen_from == root || from.seen_from == root)
        && let Protection::Domain { cover: None, .. } = thread.frame().unit.protection()
        && let Some(space) = &*thread.space.borrow()
    {
        core.load(space.root());
    }
}

/// Copies to `into` from the `frames` that the thread's innermost unit holds, but for their first
/// `skipped` bytes, which are less than a page. Interrupts are let in between pages.
pub fn gather(into: Descriptor, frames: &[Name], mut skipped: u64) -> usize {
    let (masked, thread) = (Masked::new(), arch::core().thread());
    let Some(into) = Lease::resolve(thread, Lender::Any, into) else { return 0 };
    let (place, mut done) = (Place::Frames(thread.frame().unit.index().into()), 0);
    for frame in frames {
        let address = u64::from(frame.number()) * PAGE + skipped % PAGE;
        let length = (PAGE - skipped % PAGE).min(into.length - done);
        let from = Lease { place, usage: usage::READ, address, length, seen_from: NOWHERE };
        let to = Lease { address: into.address.wrapping_add(done), length, ..into };
        let copied = match to.usage == usage::WRITE && burst(&to, &from, 0, length, &masked) {
            true => length,
            false => copy(arch::core(), to, from, Patience::Atomic) as u64,
        };
        (done, skipped) = (done + copied, 0);
        if copied < length || done == into.length {
            break;
        }
        arch::admit_interrupts();
    }
    done as usize
}

/// Whether a copy may let interrupts in between its steps.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    Preemptible,
    Atomic,
}

/// Copies as much as the shorter range holds, up to the first page that is absent. Interrupts are
/// masked before and after, but the thread may be on another core by then.
#[inline(always)]
pub fn copy(core: &Core, to: Lease, from: Lease, patience: Patience) -> usize {
    if to.usage != usage::WRITE || from.usage == usage::WRITE {
        return 0;
    }
    let total = to.length.min(from.length);
    // SAFETY: each side is the kernel's own buffer, or addresses that belong to a program or a unit
    // which this thread is inside. The bytes are never interpreted.
    let at_one_go = total <= BURST_BYTES
        && to.is_seen_by(core)
        && from.is_seen_by(core)
        && unsafe { arch::try_copy(to.address as _, from.address as _, total as usize) };
    if at_one_go {
        return total as usize;
    }
    core::hint::cold_path();
    // Copies, so that the leases can live in registers until here.
    copy_in_steps(core.thread(), &Lease { ..to }, &Lease { ..from }, patience)
}

#[inline(never)]
fn copy_in_steps(thread: &Thread, to: &Lease, from: &Lease, patience: Patience) -> usize {
    let (total, mut done) = (to.length.min(from.length), 0);
    // Where a burst failed, pages are absent, and walking finds out which.
    let mut walk_until = 0;
    while done < total {
        let masked = Masked::new();
        let mut count = (total - done).min(BURST_BYTES);
        if done < walk_until || !burst(to, from, done, count, &masked) {
            walk_until = if done < walk_until { walk_until } else { done + count };
            count = count.min(from.step(done)).min(to.step(done));
            let Some(source) = from.locate(thread, done, Permissions::READ) else { break };
            let Some(target) = to.locate(thread, done, Permissions::WRITE) else { break };
            // SAFETY: each side is the kernel's own buffer, or stays within a page that is pinned
            // or that belongs to a unit which this thread is inside.
            unsafe {
                arch::copy_bytes(target.pointer(0, &masked), source.pointer(1, &masked), count as _)
            };
        }
        done += count;
        if done < total && patience == Patience::Preemptible {
            arch::admit_interrupts();
        }
    }
    done as usize
}

/// Tries to copy `count` bytes, from `offset` on, at one go. If it fails, some may have been copied.
#[inline(always)]
fn burst(to: &Lease, from: &Lease, offset: u64, count: u64, masked: &Masked) -> bool {
    let core = arch::core();
    load_program_for(core, to, from);
    let (Some(target), Some(source)) = (to.view(core, offset), from.view(core, offset)) else {
        return false;
    };
    // SAFETY: as in `copy`, or the side is a pinned frame.
    unsafe { arch::try_copy(target.pointer(0, masked), source.pointer(1, masked), count as usize) }
}
