//! The heap of the kernel and of the services that are placed in it.

use super::{Owner, PAGE, frames, window};
use crate::sync::SpinLock;
use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use mortise_runtime::area::Backing;
use mortise_runtime::heap::Heap;

struct Allocator(SpinLock<Heap>);

#[global_allocator]
static ALLOCATOR: Allocator = Allocator(SpinLock::new(Heap::EMPTY));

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

// SAFETY: `Heap` is a correct allocator, and the lock serialises it.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: nothing else uses the heap's part of the window.
        unsafe { self.0.lock().allocate(layout, self) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got the block from this heap.
        unsafe { self.0.lock().free(block, layout, self) }
    }
}
