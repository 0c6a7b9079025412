//! A heap that grows upward in steps. The kernel uses it too.

use core::alloc::Layout;
use core::ptr::NonNull;
use talc::DefaultBinning;
use talc::base::Talc;
use talc::source::Manual;

/// A heap asks for memory in multiples of this.
const STEP_BYTES: usize = 256 << 10;

/// An allocator, without a lock.
pub struct Heap {
    talc: Talc<Manual, DefaultBinning>,
    end: Option<NonNull<u8>>,
}

// SAFETY: `end` points into memory that belongs to the heap, not to a thread.
unsafe impl Send for Heap {}

impl Heap {
    /// A heap with no memory yet.
    pub const EMPTY: Self = Self { talc: Talc::new(Manual), end: None };

    /// Allocates, or returns null. `grow` is given a number of bytes and returns their address.
    ///
    /// # Safety
    ///
    /// The layout's size is not zero. What `grow` returns is the heap's for good, and follows
    /// directly on what it returned before.
    #[inline]
    pub unsafe fn allocate(
        &mut self,
        layout: Layout,
        grow: impl FnOnce(usize) -> Option<u64>,
    ) -> *mut u8 {
        // SAFETY: the caller's promises are the ones needed.
        let block =
            unsafe { self.talc.try_allocate(layout).or_else(|| self.grow_for(layout, grow)) };
        block.map_or(core::ptr::null_mut(), NonNull::as_ptr)
    }

    #[cold]
    unsafe fn grow_for(
        &mut self,
        layout: Layout,
        grow: impl FnOnce(usize) -> Option<u64>,
    ) -> Option<NonNull<u8>> {
        let overhead = layout.align() + 2 * talc::min_first_heap_size::<DefaultBinning>();
        let bytes = layout.size().checked_add(overhead)?.checked_next_multiple_of(STEP_BYTES)?;
        let start = grow(bytes)? as *mut u8;
        // SAFETY: as in `allocate`.
        unsafe {
            self.end = match self.end {
                None => self.talc.claim(start, bytes),
                Some(end) => Some(self.talc.extend(end, start.add(bytes))),
            };
            self.talc.try_allocate(layout)
        }
    }

    /// Frees a block.
    ///
    /// # Safety
    ///
    /// This heap allocated `block` with `layout`.
    #[inline]
    pub unsafe fn free(&mut self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is the one needed.
        unsafe { self.talc.deallocate(block, layout) }
    }
}
