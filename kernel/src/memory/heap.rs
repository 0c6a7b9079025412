//! The heap of the kernel and of the services that are placed in it.

use super::frames::{self, Kind};
use super::{Owner, PAGE, READ_WRITE, window};
use crate::sync::SpinLock;
use core::alloc::{GlobalAlloc, Layout};
use mortise_runtime::heap::Heap;

struct Allocator(SpinLock<(Heap, u64)>);

#[global_allocator]
static ALLOCATOR: Allocator = Allocator(SpinLock::new((Heap::EMPTY, window::HEAP.start)));

/// Maps `bytes` more at `end`. If it fails midway, the next attempt finds those pages in place.
fn grow(end: &mut u64, bytes: usize) -> Option<u64> {
    let start = *end;
    let new_end = start.checked_add(bytes as u64).filter(|&new_end| new_end <= window::HEAP.end)?;
    if bytes as u64 / PAGE >= frames::counts().free {
        return None;
    }
    window::space().fill(start..new_end, Kind::System, Owner::Kernel, READ_WRITE).ok()?;
    *end = new_end;
    Some(start)
}

// SAFETY: `Heap` is a correct allocator, and the lock serialises it.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (heap, end) = &mut *self.0.lock();
        // SAFETY: `grow` extends the heap's area without gaps.
        unsafe { heap.allocate(layout, |bytes| grow(end, bytes)) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got the block from this heap.
        unsafe { self.0.lock().0.free(block, layout) }
    }
}
