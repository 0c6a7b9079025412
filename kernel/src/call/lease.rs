//! Leases, and the one routine that copies between protection boundaries.
//!
//! Where the core can see both ranges, it copies between their own addresses, and a fault only ends
//! the attempt. What is left goes by a walk of the page tables in software, through the kernel's own
//! mappings. That cannot fault, and works whichever address space is loaded.

use super::{Frame, Message};
use crate::arch;
use crate::cpu::Core;
use crate::memory::{PAGE, PhysAddr, Root, frames};
use crate::sync::Masked;
use crate::thread::Thread;
use crate::unit::{Protection, Unit};
use core::mem::MaybeUninit;
use mortise_abi::call::{Descriptor, Inbox, MAX_BUFFERS, MAX_INLINE_BYTES, origin, usage};
use mortise_abi::layout::{STACK_BYTES, UNIT_BYTES};
use mortise_service::programs::PageFault;
use mortise_service::system::{Permissions, Space};
use mortise_service::{Error, Result};

/// How much is copied with interrupts masked.
const BURST_BYTES: u64 = 16 << 10;

/// What an address is relative to.
#[derive(Clone, Copy)]
enum Place {
    /// Memory that the kernel can reach as it is, and knows to be there.
    Kernel,
    Unit(&'static Unit),
    /// The address space of the thread's program.
    Program,
    /// Physical memory, where this unit holds the frame.
    Frames(u8),
}

/// A range that its describer had the authority to name.
#[derive(Clone, Copy)]
pub struct Lease {
    place: Place,
    usage: u32,
    address: u64,
    length: u64,
}

impl Lease {
    /// Checks what the unit of `frame` has described.
    #[inline]
    pub fn resolve(frame: &Frame, descriptor: Descriptor) -> Result<Self> {
        let Descriptor { usage, origin, mut address, length } = descriptor;
        let place = match origin {
            origin::OWN if frame.unit.is_kernel() => Place::Kernel,
            origin::OWN if fits(address.wrapping_sub(frame.stack_bottom), length, STACK_BYTES) => {
                address = address.wrapping_add(frame.stack_alias);
                Place::Kernel
            }
            origin::OWN => Place::Unit(frame.unit),
            origin::PROGRAM if frame.unit.is_kernel() => Place::Program,
            origin::FRAME if fits(address % PAGE, length, PAGE) => {
                Place::Frames(frame.unit.index())
            }
            position => {
                // SAFETY: a frame's leases outlive its call.
                let lent =
                    unsafe { &*frame.leases.get() }.get(position as usize).ok_or(Error::FAULT)?;
                if lent.usage != usage
                    || usage == usage::INLINE
                    || !fits(address, length, lent.length)
                {
                    return Err(Error::FAULT);
                }
                address = address.wrapping_add(lent.address);
                lent.place
            }
        };
        Ok(Self { place, usage, address, length })
    }

    /// A buffer of the kernel's.
    pub fn kernel(usage: u32, bytes: *const [u8]) -> Self {
        Self {
            place: Place::Kernel,
            usage,
            address: bytes.cast::<u8>() as u64,
            length: bytes.len() as u64,
        }
    }

    /// Whether the core, for as long as interrupts stay masked, has the range at its own address,
    /// where it is there or faults.
    #[inline(always)]
    fn is_in_sight(&self, core: &Core, thread: &Thread) -> bool {
        match self.place {
            Place::Kernel => true,
            Place::Unit(unit) => {
                fits(self.address.wrapping_sub(unit.base()), self.length, UNIT_BYTES)
                    && !matches!(unit.protection(), Protection::Process(it) if !core.has_loaded(it.root()))
            }
            Place::Program => {
                // SAFETY: only the thread itself changes its space, and never during a copy.
                let space = unsafe { &*thread.space.as_ptr() };
                let is_loaded = |root| core.has_loaded(root) || load_early(core, thread, root);
                fits(self.address, self.length, Space::END)
                    && space.as_ref().is_some_and(|space| is_loaded(space.root()))
            }
            Place::Frames(_) => false,
        }
    }

    /// Finds the byte at `offset`, and keeps its page from being freed.
    #[inline(always)]
    fn locate(&self, thread: &Thread, offset: u64, access: Permissions) -> Option<Located> {
        let address = self.address.wrapping_add(offset);
        let pinned = match self.place {
            Place::Kernel => return Some(Located::Mapped(address as *mut u8)),
            Place::Unit(unit) => {
                return unit
                    .translate(address, access)
                    .map(|found| Located::Mapped(found.direct()));
            }
            Place::Frames(unit) => frames::share_held_by(PhysAddr(address), unit).ok(),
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

    /// How far one step of a copy may go from `offset`.
    #[inline(always)]
    fn step(&self, offset: u64) -> u64 {
        match self.place {
            Place::Kernel => PAGE,
            _ => PAGE - self.address.wrapping_add(offset) % PAGE,
        }
    }
}

#[inline]
fn fits(offset: u64, length: u64, size: u64) -> bool {
    offset <= size && length <= size - offset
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

/// Loads a program's space if the thread is in a domain, and so would next load that one anyway.
#[cold]
fn load_early(core: &Core, thread: &Thread, root: Root) -> bool {
    let is_next =
        matches!(thread.frame().unit.protection(), Protection::Domain { cover: None, .. });
    is_next.then(|| core.load(root)).is_some()
}

/// Copies between two ranges that the thread's innermost unit has described.
#[inline]
pub fn transfer(thread: &Thread, to: Descriptor, from: Descriptor) -> usize {
    match (Lease::resolve(thread.frame(), to), Lease::resolve(thread.frame(), from)) {
        (Ok(to), Ok(from)) => copy(thread, &to, &from),
        _ => 0,
    }
}

/// Copies as much as the shorter range holds, up to the first page that is absent.
#[inline]
pub fn copy(thread: &Thread, to: &Lease, from: &Lease) -> usize {
    if to.usage != usage::WRITE || from.usage == usage::WRITE {
        return 0;
    }
    let (total, mut done) = (to.length.min(from.length), 0);
    while done < total {
        let count = (total - done).min(BURST_BYTES);
        if !burst(thread, to, from, done, count) {
            return walk(thread, to, from, done..total);
        }
        done += count;
    }
    done as usize
}

/// Tries to copy `count` bytes, from `offset` on, at one go. If it fails, some may have been copied.
#[inline(always)]
fn burst(thread: &Thread, to: &Lease, from: &Lease, offset: u64, count: u64) -> bool {
    let masked = Masked::new();
    let core = arch::core();
    let find = |lease: &Lease| {
        let address = lease.address.wrapping_add(offset);
        match lease.place {
            Place::Frames(unit) => {
                frames::share_held_by(PhysAddr(address), unit).ok().map(Located::Pinned)
            }
            _ => lease.is_in_sight(core, thread).then_some(Located::Mapped(address as *mut u8)),
        }
    };
    let (Some(target), Some(source)) = (find(to), find(from)) else { return false };
    // Finding the source may have loaded another space than the target's.
    if matches!((to.place, from.place), (Place::Unit(_), Place::Program))
        && !to.is_in_sight(core, thread)
    {
        return false;
    }
    // SAFETY: each side is the kernel's own buffer, a pinned frame, or addresses that belong to a
    // program or a unit which this thread is inside. The bytes are never interpreted.
    unsafe {
        arch::try_copy(target.pointer(0, &masked), source.pointer(1, &masked), count as usize)
    }
}

/// Copies what it can of `span`, a page at a time, and returns where it stopped.
#[inline(never)]
fn walk(thread: &Thread, to: &Lease, from: &Lease, span: core::ops::Range<u64>) -> usize {
    let (mut done, total) = (span.start, span.end);
    while done < total
        && let Some(source) = from.locate(thread, done, Permissions::READ)
        && let Some(target) = to.locate(thread, done, Permissions::WRITE)
    {
        let count = (total - done).min(from.step(done)).min(to.step(done));
        let masked = Masked::new();
        // SAFETY: each side is the kernel's own buffer, or stays within a page that is pinned or
        // that belongs to a unit which this thread is inside. The bytes are never interpreted.
        unsafe {
            arch::copy_bytes(target.pointer(0, &masked), source.pointer(1, &masked), count as usize)
        };
        done += count;
    }
    done as usize
}

/// The buffers of one call.
pub struct Leases {
    all: [MaybeUninit<Lease>; MAX_BUFFERS],
    count: usize,
    inline_bytes: usize,
}

impl Leases {
    #[inline(always)]
    pub fn new() -> Self {
        Self { all: [const { MaybeUninit::uninit() }; MAX_BUFFERS], count: 0, inline_bytes: 0 }
    }

    /// Checks the buffers of a call from `frame`, and takes them in.
    ///
    /// # Safety
    ///
    /// The message has as many descriptors as its head counts.
    #[inline(always)]
    pub unsafe fn resolve(&mut self, frame: &Frame, message: Message) -> Result<()> {
        for (position, slot) in self.all.iter_mut().enumerate().take(message.head.buffers()) {
            // SAFETY: the caller vouches for the array. It is read once, in case it is changing.
            let lease = slot.write(Lease::resolve(frame, unsafe {
                message.buffers.add(position).read_volatile()
            })?);
            self.count = position + 1;
            if lease.usage == usage::INLINE {
                self.inline_bytes = self.inline_bytes.saturating_add(lease.length as usize);
            }
        }
        if self.inline_bytes > MAX_INLINE_BYTES { Err(Error::TOOBIG) } else { Ok(()) }
    }

    pub fn as_slice(&self) -> &[Lease] {
        // SAFETY: `resolve` filled in this many.
        unsafe { self.all[..self.count].assume_init_ref() }
    }

    pub fn inline_bytes(&self) -> usize {
        self.inline_bytes
    }

    /// Describes the buffers to the callee, and copies the inline ones to its address `inline`.
    ///
    /// # Safety
    ///
    /// `inbox` is writable, and so are [`Leases::inline_bytes`] at `inline` plus `alias`.
    #[inline(always)]
    pub unsafe fn hand_over(
        &self,
        thread: &Thread,
        inbox: *mut Inbox,
        mut inline: u64,
        alias: u64,
    ) -> Result<()> {
        for (position, lease) in self.as_slice().iter().enumerate() {
            let Lease { usage, length, .. } = *lease;
            let mut descriptor =
                Descriptor { usage, origin: origin::LEASE + position as u32, address: 0, length };
            if usage == usage::INLINE {
                let room = Lease {
                    place: Place::Kernel,
                    usage: usage::WRITE,
                    address: inline.wrapping_add(alias),
                    length,
                };
                if copy(thread, &room, lease) as u64 != length {
                    return Err(Error::FAULT);
                }
                (descriptor.origin, descriptor.address) = (origin::OWN, inline);
                inline += length;
            }
            // SAFETY: the caller vouches for the inbox.
            unsafe { (*inbox).buffers[position] = descriptor };
        }
        Ok(())
    }
}
