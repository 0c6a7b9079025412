//! The kernel's record of a call that a thread is serving.

use super::lease::Lease;
use crate::unit::{self, Unit};
use core::cell::Cell;
use core::ops::Range;
use mortise_abi::call::Inbox;
use mortise_abi::layout::STACK_BYTES;

/// The least that a call is left of a stack which an earlier call of its chain is using.
const REENTRY_ROOM: u64 = STACK_BYTES * 3 / 4;

pub struct Frame {
    pub unit: &'static Unit,
    /// The kernel's view of the call's inbox. Null in a thread's outermost frame.
    pub inbox: *mut Inbox,
    /// The lowest address of the unit's stack, as the unit sees it.
    pub stack_bottom: u64,
    /// What to add to an address in that stack to reach it from the kernel.
    pub stack_alias: u64,
    /// The unit's stack pointer, when it last called.
    pub left_at: Cell<u64>,
    /// The call that made this one.
    pub outer: Cell<*const Frame>,
    pub leases: Cell<*const [Lease]>,
}

// SAFETY: a frame is used by one thread at a time, but for the outermost, which is never written.
unsafe impl Sync for Frame {}

impl Frame {
    pub const fn in_kernel(inbox: *mut Inbox, outer: *const Self) -> Self {
        Self {
            unit: unit::kernel(),
            inbox,
            stack_bottom: 0,
            stack_alias: 0,
            left_at: Cell::new(0),
            outer: Cell::new(outer),
            leases: Cell::new(&[]),
        }
    }

    /// For calls to `unit` on `stack`, with the inbox at its top.
    pub fn on(unit: &'static Unit, stack: Range<u64>, stack_alias: u64) -> Self {
        let inbox = (stack.end - size_of::<Inbox>() as u64).wrapping_add(stack_alias) as *mut Inbox;
        let blank = Self::in_kernel(inbox, core::ptr::null());
        Self { unit, stack_bottom: stack.start, stack_alias, ..blank }
    }

    /// Where every thread starts.
    pub fn outermost() -> &'static Self {
        static OUTERMOST: Frame = Frame::in_kernel(core::ptr::null_mut(), core::ptr::null());
        &OUTERMOST
    }

    /// The inbox, as the unit sees it.
    #[inline]
    pub fn inbox_address(&self) -> u64 {
        (self.inbox as u64).wrapping_sub(self.stack_alias)
    }

    /// The kernel's view of a call's words or descriptors, if they are on the unit's stack. They
    /// lie below the inbox, which is larger than either, so one comparison covers their length.
    #[inline]
    pub fn on_stack<T>(&self, address: u64) -> Option<*mut T> {
        let fits =
            address.wrapping_sub(self.stack_bottom) <= STACK_BYTES - size_of::<Inbox>() as u64;
        fits.then_some((address & !7).wrapping_add(self.stack_alias) as *mut T)
    }

    /// A frame on what is left of the stack of this chain's latest call to `unit`, if it has one.
    pub fn reenter(&self, unit: &'static Unit) -> Option<Self> {
        // SAFETY: a call's outer frames outlive it.
        let mut chain = core::iter::successors(Some(self), |it| unsafe { it.outer.get().as_ref() });
        let earlier = chain.find(|frame| core::ptr::eq(frame.unit, unit))?;
        let (bottom, top) = (earlier.stack_bottom, earlier.left_at.get() & !15);
        (bottom + REENTRY_ROOM..bottom + STACK_BYTES)
            .contains(&top)
            .then(|| Self::on(unit, bottom..top, earlier.stack_alias))
    }
}
