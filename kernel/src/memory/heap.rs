//! The heap of the kernel and of the services that are placed in it.

use super::{Owner, PAGE, frames, window};
use crate::arch;
use crate::sync::SpinLock;
use core::alloc::{GlobalAlloc, Layout};
use core::ops::{DerefMut, Range};
use mortise_abi::layout::MAX_CORES;
use mortise_runtime::area::Backing;
use mortise_runtime::heap::{Allocator as _, Heap, Shelves};

struct Allocator {
    shelves: [SpinLock<Shelves>; MAX_CORES],
    heap: SpinLock<Heap>,
}

#[global_allocator]
static ALLOCATOR: Allocator = Allocator {
    shelves: [const { SpinLock::new(Shelves::EMPTY) }; MAX_CORES],
    heap: SpinLock::new(Heap::EMPTY),
};

impl Backing for Allocator {
    #[inline]
    fn bounds(&self) -> Range<u64> {
        window::HEAP
    }

    fn map(&self, range: Range<u64>) -> bool {
        window::space().fill_whole(range, Owner::Kernel).is_ok()
    }

    fn unmap(&self, range: Range<u64>) {
        window::space().unmap(range).expect("the kernel's space is never emptied");
    }

    fn machine_bytes(&self) -> usize {
        (frames::counts().total * PAGE) as usize
    }
}

impl mortise_runtime::heap::Allocator for Allocator {
    const LANES: usize = MAX_CORES;

    #[inline]
    fn lane(&self) -> usize {
        arch::core().index % MAX_CORES
    }

    #[inline]
    fn shelves(&self, lane: usize) -> impl DerefMut<Target = Shelves> {
        self.shelves[lane].lock()
    }

    #[inline]
    fn heap(&self) -> impl DerefMut<Target = Heap> {
        self.heap.lock()
    }
}

// SAFETY: `Heap` is a correct allocator, and the locks serialise it.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: nothing else uses the heap's part of the window.
        unsafe { self.allocate(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got the block from this heap.
        unsafe { self.free(block, layout) }
    }
}
