//! The heap of Rust code in a native program. A C library has its own beside it.

use crate::link::{CX, RUNNER};
use crate::lock::Lock;
use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};
use mortise_interfaces::pager::{Contents, Mapping, Place};
use mortise_native::Runner;
use mortise_service::PAGE_BYTES;
use mortise_service::system::{PageRange, Permissions};
use talc::{DefaultBinning, base::Talc, source::Manual};

/// Larger blocks have mappings of their own, which go back to the system.
const LARGE_BYTES: usize = 32 << 10;
const ARENA_BYTES: usize = 256 << 10;

pub struct Heap(pub Lock<Talc<Manual, DefaultBinning>>);

#[global_allocator]
pub static HEAP: Heap = Heap(Lock::new(Talc::new(Manual)));

fn map(bytes: usize) -> Option<NonNull<u8>> {
    let (bytes, access) =
        (bytes.next_multiple_of(PAGE_BYTES), Permissions::READ | Permissions::WRITE);
    let mapping = Mapping::private(Place::Near(0), bytes as u64, Contents::Zeros, access);
    NonNull::new(RUNNER.map(CX, mapping).ok()? as *mut u8)
}

// SAFETY: a fresh mapping is aligned to a page and overlaps nothing, and `talc` is given only those.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = if layout.align() > PAGE_BYTES {
            None
        } else if layout.size() >= LARGE_BYTES {
            map(layout.size())
        } else {
            let mut talc = self.0.lock();
            // SAFETY: the size is not zero, and the arena is nobody else's.
            unsafe {
                talc.try_allocate(layout).or_else(|| {
                    talc.claim(map(ARENA_BYTES)?.as_ptr(), ARENA_BYTES)?;
                    talc.try_allocate(layout)
                })
            }
        };
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if layout.size() >= LARGE_BYTES {
            let (start, bytes) = (block as u64, layout.size().next_multiple_of(PAGE_BYTES));
            // A failure only leaks it.
            let _ = RUNNER.unmap(CX, PageRange { start, end: start + bytes as u64 });
        } else {
            // SAFETY: a block of this size came from `talc`.
            unsafe { self.0.lock().deallocate(block, layout) }
        }
    }
}
