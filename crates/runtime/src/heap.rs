//! A heap that grows upward in steps. The kernel uses it too.

use core::alloc::Layout;
use core::ptr::NonNull;
use talc::DefaultBinning;
use talc::base::Talc;
use talc::source::Manual;

/// A heap asks for memory in multiples of this.
const STEP_BYTES: usize = 256 << 10;

/// Small blocks are a whole number of these, and aligned to one.
const GRAIN_BYTES: usize = 16;
const CLASSES: usize = 32;
/// How many freed blocks of each small size are kept at hand.
const KEPT_BLOCKS: usize = 8;

/// Freed blocks of one size, each of which starts with the address of the next.
#[derive(Clone, Copy)]
struct Shelf {
    first: *mut u8,
    count: usize,
}

/// The shelf for blocks like `layout`, if they are small, and the layout to allocate them with.
#[inline(always)]
fn classify(layout: Layout) -> (Option<usize>, Layout) {
    let class = layout.size().wrapping_sub(1) / GRAIN_BYTES;
    if class >= CLASSES || layout.align() > GRAIN_BYTES {
        return (None, layout);
    }
    // SAFETY: the size is small, and the alignment a power of two.
    (Some(class), unsafe {
        Layout::from_size_align_unchecked((class + 1) * GRAIN_BYTES, GRAIN_BYTES)
    })
}

/// An allocator, without a lock.
pub struct Heap {
    shelves: [Shelf; CLASSES],
    talc: Talc<Manual, DefaultBinning>,
    end: Option<NonNull<u8>>,
}

// SAFETY: `end` and the shelves point into memory that belongs to the heap, not to a thread.
unsafe impl Send for Heap {}

impl Heap {
    /// A heap with no memory yet.
    pub const EMPTY: Self = Self {
        shelves: [Shelf { first: core::ptr::null_mut(), count: 0 }; CLASSES],
        talc: Talc::new(Manual),
        end: None,
    };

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
        let (class, layout) = classify(layout);
        match class.map(|class| &mut self.shelves[class]).filter(|shelf| shelf.count > 0) {
            Some(shelf) => {
                shelf.count -= 1;
                // SAFETY: `free` stored the link, in a block that nothing else uses.
                let next = unsafe { shelf.first.cast::<*mut u8>().read() };
                core::mem::replace(&mut shelf.first, next)
            }
            // SAFETY: the caller's promises are the ones needed.
            None => unsafe { self.carve(layout, grow) },
        }
    }

    #[inline(never)]
    unsafe fn carve(&mut self, layout: Layout, grow: impl FnOnce(usize) -> Option<u64>) -> *mut u8 {
        // SAFETY: as in `allocate`.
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
        let (class, layout) = classify(layout);
        match class.map(|class| &mut self.shelves[class]).filter(|it| it.count < KEPT_BLOCKS) {
            Some(shelf) => {
                shelf.count += 1;
                // SAFETY: the block is free, and large and aligned enough for a link.
                unsafe {
                    block.cast::<*mut u8>().write(core::mem::replace(&mut shelf.first, block))
                }
            }
            // SAFETY: the caller's promise is the one needed.
            None => unsafe { self.merge(block, layout) },
        }
    }

    #[inline(never)]
    unsafe fn merge(&mut self, block: *mut u8, layout: Layout) {
        // SAFETY: as in `free`.
        unsafe { self.talc.deallocate(block, layout) }
    }
}
