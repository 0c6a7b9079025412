//! The kernel's record of a call that a thread is serving.

use super::Message;
use super::lease::{self, Lease, Lender, Patience};
use crate::cpu::Core;
use crate::unit::{self, Unit};
use core::cell::Cell;
use core::ops::Range;
use core::time::Duration;
use mortise_abi::call::{Descriptor, Inbox, MAX_BUFFERS, origin, usage};
use mortise_abi::layout::STACK_BYTES;
use mortise_service::{Error, Result};

/// The least that a call is left of a stack which an earlier call of its chain is using.
const REENTRY_ROOM: u64 = STACK_BYTES * 3 / 4;

/// A lease for reading that is no longer than this costs less to copy twice than the callee's
/// request for it would.
const SHORT_BYTES: u64 = 256;

pub struct Frame {
    pub unit: &'static Unit,
    /// The kernel's view of the call's inbox. Null in a thread's outermost frame.
    pub inbox: *mut Inbox,
    /// The inbox, as the unit sees it.
    pub inbox_address: u64,
    /// The lowest address of the unit's stack, as the unit sees it.
    pub stack_bottom: u64,
    /// What to add to an address in that stack to reach it from the kernel.
    pub stack_alias: u64,
    /// The unit's stack pointer, when it last called.
    pub left_at: Cell<u64>,
    /// The call that made this one.
    pub outer: Cell<*const Frame>,
    /// In the low half, how many of `leases` are the current call's. In the high half, the
    /// microseconds that the watchdog has seen it run; so the store that begins a call clears them.
    pub lent: Cell<usize>,
    leases: [Cell<Lease>; MAX_BUFFERS],
}

// SAFETY: a frame is used by one thread at a time, but for the outermost, which is never written.
unsafe impl Sync for Frame {}

impl Frame {
    pub const fn in_kernel(inbox: *mut Inbox, outer: *const Self) -> Self {
        Self {
            unit: unit::kernel(),
            inbox,
            inbox_address: 0,
            stack_bottom: 0,
            stack_alias: 0,
            left_at: Cell::new(0),
            outer: Cell::new(outer),
            lent: Cell::new(0),
            leases: [const { Cell::new(Lease::NONE) }; MAX_BUFFERS],
        }
    }

    /// For calls to `unit` on `stack`, with the inbox at its top.
    pub fn on(unit: &'static Unit, stack: Range<u64>, stack_alias: u64) -> Self {
        let inbox_address = stack.end - size_of::<Inbox>() as u64;
        let inbox = inbox_address.wrapping_add(stack_alias) as *mut Inbox;
        let blank = Self::in_kernel(inbox, core::ptr::null());
        Self { unit, inbox_address, stack_bottom: stack.start, stack_alias, ..blank }
    }

    /// Where every thread starts.
    pub fn outermost() -> &'static Self {
        static OUTERMOST: Frame = Frame::in_kernel(core::ptr::null_mut(), core::ptr::null());
        &OUTERMOST
    }

    /// The kernel's view of a call's words or descriptors, if they are on the unit's stack. They
    /// lie below the inbox, which is larger than either, so one comparison covers their length.
    #[inline]
    pub fn on_stack<T>(&self, address: u64) -> Option<*mut T> {
        let fits =
            address.wrapping_sub(self.stack_bottom) <= STACK_BYTES - size_of::<Inbox>() as u64;
        fits.then_some((address & !7).wrapping_add(self.stack_alias) as *mut T)
    }

    #[inline(always)]
    pub fn lease(&self, position: usize) -> Option<Lease> {
        self.leases
            .get(position)
            .filter(|_| position < self.lent.get() as u32 as usize)
            .map(Cell::get)
    }

    /// Checks the buffers of a call from the thread's innermost frame, and describes them to the
    /// callee. Inline ones are copied to the top of `room`, in the callee's addresses, and where they
    /// start is returned. So are the kernel's short sources, for which `room` grows downward.
    ///
    /// # Safety
    ///
    /// The message has as many descriptors as its head counts, which is in range. The inbox and
    /// `room` are this thread's to write, and interrupts are masked.
    #[inline(always)]
    pub unsafe fn admit(
        &self,
        core: &Core,
        lender: Lender,
        message: Message,
        mut room: Range<u64>,
    ) -> Result<u64> {
        let (thread, count) = (core.thread(), message.head.buffers());
        // SAFETY: the caller vouches for the inbox.
        let shown = unsafe { (&raw mut (*self.inbox).buffers).cast::<Descriptor>() };
        for (position, kept) in self.leases.iter().enumerate().take(count) {
            // SAFETY: the caller vouches for the array. It is read once, in case it is changing.
            let given = unsafe { lender.read(message.buffers.add(position)) };
            let lease = Lease::resolve(thread, lender, given).ok_or(Error::FAULT)?;
            let (origin, address) = if given.usage == usage::INLINE {
                room.end = self.take_in(core, lease, &room)?;
                kept.set(Lease::NONE);
                (origin::OWN, room.end)
            } else if lender == Lender::Kernel
                && given.usage == usage::READ
                && (1..=SHORT_BYTES).contains(&given.length)
                // SAFETY: the kernel's unit has a whole stack for its call, of which `room` is little.
                && unsafe { lease.try_read(core, (room.end - given.length).wrapping_add(self.stack_alias)) }
            {
                room = room.start - given.length..room.end - given.length;
                kept.set(Lease::NONE);
                (origin::OWN, room.end)
            } else {
                kept.set(lease);
                (origin::LEASE + position as u32, 0)
            };
            // SAFETY: an inbox has a descriptor for each lease.
            unsafe { shown.add(position).write(Descriptor { origin, address, ..given }) };
        }
        self.lent.set(count);
        Ok(room.end)
    }

    /// Copies `lease` to the top of `room`, and returns where it starts.
    #[inline(always)]
    fn take_in(&self, core: &Core, lease: Lease, room: &Range<u64>) -> Result<u64> {
        if lease.length > room.end - room.start {
            return Err(Error::TOOBIG);
        }
        let start = room.end - lease.length;
        let to = Lease::kernel(usage::WRITE, start.wrapping_add(self.stack_alias), lease.length);
        let is_whole = lease::copy(core, to, lease, Patience::Atomic) as u64 == lease.length;
        is_whole.then_some(start).ok_or(Error::FAULT)
    }

    /// This call and those that it is part of, from the inside out.
    fn chain(&self) -> impl Iterator<Item = &Self> {
        // SAFETY: a call's outer frames outlive it.
        core::iter::successors(Some(self), |it| unsafe { it.outer.get().as_ref() })
    }

    /// Adds to the time that the call has been seen to run, and returns the sum.
    pub fn count_running(&self, time: Duration) -> Duration {
        self.lent.set(self.lent.get().wrapping_add((time.as_micros() as usize) << u32::BITS));
        Duration::from_micros(self.lent.get() as u64 >> u32::BITS)
    }

    /// Clears that time, for the whole chain.
    pub fn forget_running(&self) {
        let watched = self.chain().filter(|frame| !frame.unit.is_kernel());
        watched.for_each(|frame| frame.lent.set(frame.lent.get() as u32 as usize));
    }

    /// A frame on what is left of the stack of this chain's latest call to `unit`, if it has one.
    pub fn reenter(&self, unit: &'static Unit) -> Option<Self> {
        let earlier = self.chain().find(|frame| core::ptr::eq(frame.unit, unit))?;
        let (bottom, top) = (earlier.stack_bottom, earlier.left_at.get() & !15);
        (bottom + REENTRY_ROOM..bottom + STACK_BYTES)
            .contains(&top)
            .then(|| Self::on(unit, bottom..top, earlier.stack_alias))
    }
}
