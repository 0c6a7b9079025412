//! What a unit outside the kernel needs to run, whichever its placement.

use crate::area::Backing;
use crate::heap::{Allocator, Heap, Shelves};
use crate::placement::{self, Placement};
use core::alloc::{GlobalAlloc, Layout};
use core::fmt::Write;
use core::marker::PhantomData;
use core::ops::{DerefMut, Range};
use core::panic::PanicInfo;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use mortise_abi::call::{Descriptor, Facts, Head, TokenCell};
use mortise_abi::layout::{
    HEAP_OFFSET, MAX_CORES, MAX_TOKENS, OBJECTS_OFFSET, PAGE_BYTES, STACK_SPACING, TOKENS_OFFSET,
    UNIT_BYTES,
};
use mortise_service::glue::{Link, Request, Transport, Unit};
use mortise_service::system::{Basics, Memory, PageRange};
use mortise_service::{AddressToken, Context, Error, Identity, Instant, Mutex, Short, Token};

pub use mortise_abi::call::Inbox;

/// Each core has a stack bound to it, so a set of shelves goes with each of the first few stacks.
const LANES: usize = 2 * MAX_CORES;

/// The runtime of a unit, and its global allocator.
pub struct Runtime<P> {
    shelves: [Mutex<Shelves>; LANES],
    heap: Mutex<Heap>,
    placement: PhantomData<P>,
}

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
    fn token_cell(&self, token: Token) -> Option<&TokenCell> {
        let cells = in_slot::<TokenCell>(TOKENS_OFFSET);
        // SAFETY: the area holds only cells, and one that the kernel has not handed out is valid
        // all the same, or faults.
        facts().map(|_| unsafe { &*cells.add(token.index() % MAX_TOKENS) })
    }

    #[inline]
    fn object_words(&self, token: AddressToken) -> Option<&'static [AtomicU64]> {
        let (first, count) = (token.first_word(), token.words());
        let is_in_area = first + count <= (UNIT_BYTES - OBJECTS_OFFSET) as usize / 8;
        // SAFETY: the area holds only atomic words, and what is not mapped of it faults.
        facts().filter(|_| is_in_area).map(|_| unsafe {
            core::slice::from_raw_parts(in_slot::<AtomicU64>(OBJECTS_OFFSET).add(first), count)
        })
    }

    #[inline]
    fn clock(&self) -> Option<(Instant, u64)> {
        let facts = facts()?;
        let ticks = placement::counter().saturating_sub(facts.counter_origin.load(Relaxed));
        let now = (u128::from(ticks) * u128::from(facts.counter_scale.load(Relaxed))) >> 32;
        Some((Instant(now as u64), facts.boot_date_ns.load(Relaxed)))
    }
}

/// The address `offset` bytes into the unit's slot, in which its stacks lie.
#[inline(always)]
fn in_slot<T>(offset: u64) -> *const T {
    ((placement::stack_pointer() & !(UNIT_BYTES - 1)) + offset) as *const T
}

/// The kernel's facts, if the board has address tokens.
#[inline(always)]
fn facts() -> Option<&'static Facts> {
    // SAFETY: the kernel maps them before the unit first runs, and for good.
    Some(unsafe { &*in_slot::<Facts>(OBJECTS_OFFSET) }).filter(|it| it.has_tokens.load(Relaxed))
}

impl<P: Placement> Runtime<P> {
    const SYSTEM: &Link<Kernel<P>> = &Link(Kernel(PhantomData));

    /// A runtime with an empty heap.
    #[expect(clippy::new_without_default, reason = "only a static holds one")]
    pub const fn new() -> Self {
        Self {
            shelves: [const { Mutex::new(Shelves::EMPTY) }; LANES],
            heap: Mutex::new(Heap::EMPTY),
            placement: PhantomData,
        }
    }

    /// Serves one call with `unit`, and replies.
    ///
    /// # Safety
    ///
    /// The kernel has just delivered `inbox`.
    #[inline(always)]
    pub unsafe fn serve(inbox: *mut Inbox, unit: Unit) -> ! {
        // SAFETY: the kernel fills an inbox in as `Request` needs it.
        let (cx, request) =
            unsafe { (Context::in_inbox(inbox, Self::SYSTEM), Request::new(inbox)) };
        P::reply(Error::to_status(unit(cx, request)))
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
    #[inline]
    fn context(&self) -> &Context {
        let top = (placement::stack_pointer() | (STACK_SPACING - 1)) + 1;
        // SAFETY: all of a unit's code runs below an inbox, whose context `serve` has completed.
        unsafe { &*(&raw const (*(top as *const Inbox).sub(1)).caller).cast() }
    }
}

impl<P: Placement> Backing for Runtime<P> {
    #[inline]
    fn bounds(&self) -> Range<u64> {
        in_slot::<u8>(HEAP_OFFSET) as u64..in_slot::<u8>(OBJECTS_OFFSET) as u64
    }

    fn map(&self, Range { start, end }: Range<u64>) -> bool {
        Self::SYSTEM.heap_map(PageRange { start, end }).is_ok()
    }

    fn unmap(&self, Range { start, end }: Range<u64>) {
        // It refuses only what is not the heap's.
        let _ = Self::SYSTEM.heap_unmap(PageRange { start, end });
    }

    fn machine_bytes(&self) -> usize {
        Self::SYSTEM.frame_counts().total as usize * PAGE_BYTES
    }
}

impl<P: Placement> Allocator for Runtime<P> {
    const LANES: usize = LANES;

    #[inline]
    fn lane(&self) -> usize {
        (placement::stack_pointer() / STACK_SPACING) as usize % LANES
    }

    #[inline]
    fn shelves(&self, lane: usize) -> impl DerefMut<Target = Shelves> {
        self.shelves[lane].lock(self.context())
    }

    #[inline]
    fn heap(&self) -> impl DerefMut<Target = Heap> {
        self.heap.lock(self.context())
    }
}

// SAFETY: `Heap` is a correct allocator, and the mutexes serialise it.
unsafe impl<P: Placement> GlobalAlloc for Runtime<P> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: nothing else in the unit uses the heap's part of its slot.
        unsafe { self.allocate(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got the block from this heap.
        unsafe { self.free(block, layout) }
    }
}
