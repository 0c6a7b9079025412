//! Leases, and the one routine that copies between protection boundaries.
//!
//! Where the core can see both ranges, it copies between their own addresses, and a fault only ends
//! the attempt. What is left goes by a walk of the page tables in software, through the kernel's own
//! mappings. That cannot fault, and works whichever address space is loaded.

use super::Frame;
use crate::arch;
use crate::cpu::Core;
use crate::memory::{PAGE, PhysAddr, frames};
use crate::sync::Masked;
use crate::thread::Thread;
use crate::unit::{self, Protection};
use mortise_abi::call::{Descriptor, origin, usage};
use mortise_abi::layout::{STACK_BYTES, UNIT_BYTES};
use mortise_service::programs::PageFault;
use mortise_service::system::{Frame as Name, Permissions, Space};

/// How much is copied with interrupts masked.
const BURST_BYTES: u64 = 16 << 10;

/// Values of [`Lease::seen_from`] that are no address space's: every core sees it, or none.
pub const ANYWHERE: u64 = 0;
pub const NOWHERE: u64 = u64::MAX;

/// What an address is relative to. A number is a unit's.
#[derive(Clone, Copy)]
#[repr(u16)]
enum Place {
    /// Memory that the kernel can reach as it is, and knows to be there.
    Kernel,
    Unit(u16),
    /// The address space of the thread's program.
    Program,
    /// Physical memory, where this unit holds the frame.
    Frames(u16),
}

/// What is known of the unit that describes a range.
#[derive(Clone, Copy, PartialEq)]
pub enum Lender {
    Kernel,
    Any,
}

impl Lender {
    /// Reads a descriptor of the lender's once, though it may be changing.
    ///
    /// # Safety
    ///
    /// The kernel can read there.
    #[inline(always)]
    pub unsafe fn read(self, descriptor: *const Descriptor) -> Descriptor {
        // SAFETY: the caller vouches for the address, and the kernel's own do not change.
        unsafe { if self == Self::Kernel { descriptor.read() } else { descriptor.read_volatile() } }
    }
}

/// A range that its describer had the authority to name.
#[derive(Clone, Copy)]
pub struct Lease {
    place: Place,
    pub usage: u32,
    address: u64,
    pub length: u64,
    /// The root under which the range is at its own address, and is there or faults.
    seen_from: u64,
}

impl Lease {
    pub const NONE: Self = Self::kernel(0, 0, 0);

    /// A buffer of the kernel's.
    pub const fn kernel(usage: u32, address: u64, length: u64) -> Self {
        Self { place: Place::Kernel, usage, address, length, seen_from: ANYWHERE }
    }

    /// Checks what the innermost unit of `thread` has described.
    #[inline(always)]
    pub fn resolve(thread: &Thread, lender: Lender, descriptor: Descriptor) -> Option<Self> {
        let Descriptor { usage, origin, address, length } = descriptor;
        let (frame, unit) = (thread.frame(), thread.frame().unit);
        let is_kernel = lender == Lender::Kernel || unit.is_kernel();
        let at = |place, seen_from| Some(Self { place, usage, address, length, seen_from });
        let within = |start: u64, size, root| {
            if fits(address.wrapping_sub(start), length, size) { root } else { NOWHERE }
        };
        if origin == origin::OWN {
            if is_kernel {
                at(Place::Kernel, ANYWHERE)
            } else if fits(address.wrapping_sub(frame.stack_bottom), length, STACK_BYTES) {
                Some(Self::kernel(usage, address.wrapping_add(frame.stack_alias), length))
            } else {
                at(Place::Unit(unit.index().into()), within(unit.base(), UNIT_BYTES, unit.root()))
            }
        } else if origin == origin::PROGRAM && is_kernel {
            at(Place::Program, within(0, Space::END, thread.root.get()))
        } else if origin == origin::FRAME && fits(address % PAGE, length, PAGE) {
            at(Place::Frames(unit.index().into()), NOWHERE)
        } else {
            let lent = frame.lease(origin as usize)?;
            let is_part = lent.usage == usage && fits(address, length, lent.length);
            is_part.then_some(Self { address: address.wrapping_add(lent.address), length, ..lent })
        }
    }

    /// Copies all of it to the kernel's `buffer` if the core can see it, and says whether it did.
    ///
    /// # Safety
    ///
    /// The buffer has room, and is the caller's to write. Interrupts are masked.
    #[inline(always)]
    pub unsafe fn try_read(&self, core: &Core, buffer: u64) -> bool {
        // SAFETY: as in `copy`.
        self.is_seen_by(core)
            && unsafe { arch::try_copy(buffer as _, self.address as _, self.length as usize) }
    }

    #[inline(always)]
    fn is_seen_by(&self, core: &Core) -> bool {
        self.seen_from == ANYWHERE || self.seen_from == core.loaded()
    }

    /// Where the core sees the byte at `offset` and all after it, if it does.
    #[inline(always)]
    fn view(&self, core: &Core, offset: u64) -> Option<Located> {
        let address = self.address.wrapping_add(offset);
        match self.place {
            Place::Frames(unit) => {
                frames::share_held_by(PhysAddr(address), unit as u8).ok().map(Located::Pinned)
            }
            _ => self.is_seen_by(core).then_some(Located::Mapped(address as *mut u8)),
        }
    }

    /// Finds the byte at `offset`, and keeps its page from being freed.
    #[inline(always)]
    fn locate(&self, thread: &Thread, offset: u64, access: Permissions) -> Option<Located> {
        let address = self.address.wrapping_add(offset);
        let pinned = match self.place {
            Place::Kernel => return Some(Located::Mapped(address as *mut u8)),
            Place::Unit(unit) => unit::by_index(unit as u8)?.pin(address, access),
            Place::Frames(unit) => frames::share_held_by(PhysAddr(address), unit as u8).ok(),
            Place::Program => {
                let found =
                    thread.space.borrow().as_ref().and_then(|space| space.pin(address, access));
                if found.is_none() {
                    thread.copy_fault.set(Some(PageFault { address, access }));
                }
                found
            }
        };
        pinned.map(Located::Pinned)
    }

    /// How far one step of a walk may go from `offset`.
    #[inline(always)]
    fn step(&self, offset: u64) -> u64 {
        match self.place {
            Place::Kernel => PAGE,
            _ => PAGE - self.address.wrapping_add(offset) % PAGE,
        }
    }
}

#[inline(always)]
fn fits(offset: u64, length: u64, size: u64) -> bool {
    size.checked_sub(length).is_some_and(|last| offset <= last)
}

enum Located {
    Mapped(*mut u8),
    Pinned(PhysAddr),
}

impl Located {
    #[inline(always)]
    fn pointer(&self, side: usize, masked: &Masked) -> *mut u8 {
        match *self {
            Self::Mapped(pointer) => pointer,
            Self::Pinned(address) => arch::reach(address, side, masked),
        }
    }
}

impl Drop for Located {
    #[inline(always)]
    fn drop(&mut self) {
        if let Self::Pinned(address) = *self {
            frames::release(address.page());
        }
    }
}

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

/// The fast path of [`transfer`], for the domain or the process of `frame` when it has just entered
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
