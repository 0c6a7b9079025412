//! Leases: ranges of memory that one side of a protection boundary has named for the other, and
//! where the kernel finds their bytes.

mod copying;
mod in_sight;

pub use copying::{Patience, copy, gather, transfer};
pub use in_sight::{copy_in_sight, transfer_in_sight};

use crate::arch;
use crate::cpu::Core;
use crate::memory::{PAGE, PhysAddr, frames};
use crate::sync::Masked;
use crate::thread::Thread;
use crate::unit;
use mortise_abi::call::{Descriptor, origin};
use mortise_abi::layout::{STACK_BYTES, UNIT_BYTES};
use mortise_service::programs::PageFault;
use mortise_service::system::{Permissions, Space};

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
