//! What a unit outside the kernel needs to run, whichever its placement.

use crate::heap::Heap;
use crate::placement::{self, Placement};
use core::alloc::{GlobalAlloc, Layout};
use core::fmt::Write;
use core::marker::PhantomData;
use core::panic::PanicInfo;
use mortise_abi::call::{Descriptor, Head, TokenCell};
use mortise_abi::layout::{MAX_TOKENS, STACK_SPACING, TOKENS_OFFSET, UNIT_BYTES};
use mortise_service::glue::{Link, Request, Transport, Unit};
use mortise_service::system::Basics;
use mortise_service::{Context, Error, Identity, Mutex, Short, Token};

pub use mortise_abi::call::Inbox;

/// The runtime of a unit, and its global allocator.
pub struct Runtime<P>(Mutex<Heap>, PhantomData<P>);

struct Kernel<P>(PhantomData<P>);

impl<P: Placement> Transport for Kernel<P> {
    #[inline]
    unsafe fn call(
        &self,
        head: Head,
        words: *mut u64,
        buffers: *const Descriptor,
        _: &Identity,
    ) -> u16 {
        // SAFETY: the contract is the same.
        unsafe { P::call(head, words, buffers) }
    }

    #[inline]
    fn token_cell(&self, token: Token) -> &TokenCell {
        let cells = (placement::stack_pointer() & !(UNIT_BYTES - 1)) + TOKENS_OFFSET;
        // SAFETY: the stack is in the unit's slot. Its token area holds only cells, and one that
        // the kernel has not handed out is valid all the same, or faults.
        unsafe { &*(cells as *const TokenCell).add(token.index() % MAX_TOKENS) }
    }
}

impl<P: Placement> Runtime<P> {
    const SYSTEM: &Link<Kernel<P>> = &Link(Kernel(PhantomData));

    /// A runtime with an empty heap.
    #[expect(clippy::new_without_default, reason = "only a static holds one")]
    pub const fn new() -> Self {
        Self(Mutex::new(Heap::EMPTY), PhantomData)
    }

    /// Serves one call with `unit`, and replies.
    ///
    /// # Safety
    ///
    /// The kernel has just delivered `inbox`.
    #[inline(always)]
    pub unsafe fn serve(inbox: *mut Inbox, unit: Unit) -> ! {
        // SAFETY: the kernel fills an inbox in as `Request` needs it.
        let (caller, request) = unsafe { ((*inbox).caller, Request::new(inbox)) };
        P::reply(Error::to_status(unit(&Context::new(Self::SYSTEM, caller), request)))
    }

    /// Reports a panic, which ends the unit.
    pub fn abort(info: &PanicInfo<'_>) -> ! {
        let mut message = Short::<200>::default();
        // `Short` cuts off what does not fit.
        let _ = write!(message, "{}", info.message());
        if let Some(location) = info.location() {
            let _ = write!(message, ", at {location}");
        }
        loop {
            Self::SYSTEM.abort(message[..].into(), placement::frame_pointer());
        }
    }

    /// The allocator is given no context, so it finds the inbox at the top of the stack.
    fn context() -> Context {
        let top = (placement::stack_pointer() | (STACK_SPACING - 1)) + 1;
        // SAFETY: all of a unit's code runs below an inbox, whose caller is never written.
        Context::new(Self::SYSTEM, unsafe { (*(top as *const Inbox).sub(1)).caller })
    }
}

// SAFETY: `Heap` is a correct allocator, and the mutex serialises it.
unsafe impl<P: Placement> GlobalAlloc for Runtime<P> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let cx = Self::context();
        // SAFETY: the kernel extends the unit's heap area without gaps.
        unsafe { self.0.lock(&cx).allocate(layout, |bytes| cx.heap_grow(bytes).ok()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got the block from this heap.
        unsafe { self.0.lock(&Self::context()).free(block, layout) }
    }
}
