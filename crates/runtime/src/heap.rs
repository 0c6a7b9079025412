//! A heap that gives back what it no longer needs. The kernel uses it too.
//!
//! A large block is a run of its [`Area`]. Others are carved from arenas, which are such runs too
//! and go back once they are empty.

use crate::area::{Area, Backing, STEP_BYTES};
use core::alloc::Layout;
use core::ptr::NonNull;
use talc::DefaultBinning;
use talc::base::Talc;
use talc::base::binning::Binning;
use talc::source::Source;

const ARENA_BYTES: usize = 3 * STEP_BYTES;

/// Notes the arena that a free has just emptied, and which is no longer the allocator's.
#[derive(Debug)]
struct Emptied(Option<(u64, usize)>);

// SAFETY: it uses no allocator, and gives up only whole arenas that hold nothing.
unsafe impl Source for Emptied {
    const TRACK_HEAP_END: bool = true;

    fn acquire<B: Binning>(_: &mut Talc<Self, B>, _: Layout) -> Result<(), ()> {
        Err(())
    }

    #[inline]
    unsafe fn resize(&mut self, start: *mut u8, end: *mut u8, is_whole: bool) -> *mut u8 {
        if !is_whole {
            return end;
        }
        self.0 = Some((start as u64, end.addr() - start.addr()));
        start
    }
}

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

impl Shelf {
    #[inline(always)]
    fn pop(&mut self) -> Option<*mut u8> {
        self.count = self.count.checked_sub(1)?;
        // SAFETY: `free` stored the link, in a block that nothing else uses.
        let next = unsafe { self.first.cast::<*mut u8>().read() };
        Some(core::mem::replace(&mut self.first, next))
    }
}

/// The shelf for blocks like `layout`, if they are small, and the layout to allocate them with.
#[inline(always)]
fn classify(layout: Layout) -> (Option<usize>, Layout) {
    let class = layout.size().wrapping_sub(1) / GRAIN_BYTES;
    if class >= CLASSES || layout.align() > GRAIN_BYTES {
        return (None, layout);
    }
    (Some(class), layout_of(class))
}

#[inline(always)]
fn layout_of(class: usize) -> Layout {
    // SAFETY: the size is small, and the alignment a power of two.
    unsafe { Layout::from_size_align_unchecked((class + 1) * GRAIN_BYTES, GRAIN_BYTES) }
}

/// An allocator, without a lock.
pub struct Heap {
    shelves: [Shelf; CLASSES],
    talc: Talc<Emptied, DefaultBinning>,
    area: Area,
}

// SAFETY: the shelves point into memory that belongs to the heap, not to a thread.
unsafe impl Send for Heap {}

impl Heap {
    /// A heap with no memory yet.
    pub const EMPTY: Self = Self {
        shelves: [Shelf { first: core::ptr::null_mut(), count: 0 }; CLASSES],
        talc: Talc::new(Emptied(None)),
        area: Area::EMPTY,
    };

    /// Allocates, or returns null.
    ///
    /// # Safety
    ///
    /// The layout's size is not zero. `backing` is the same each time, and what it maps is the
    /// heap's alone.
    #[inline]
    pub unsafe fn allocate(&mut self, layout: Layout, backing: &impl Backing) -> *mut u8 {
        let (class, layout) = classify(layout);
        match class.and_then(|class| self.shelves[class].pop()) {
            Some(block) => block,
            // SAFETY: the caller's promises are the ones needed.
            None => unsafe { self.carve(layout, backing) },
        }
    }

    #[inline(never)]
    unsafe fn carve(&mut self, layout: Layout, backing: &impl Backing) -> *mut u8 {
        let block = if layout.align() > STEP_BYTES {
            None
        } else if layout.size() >= STEP_BYTES {
            self.take(layout.size(), backing)
        } else {
            // SAFETY: as in `allocate`.
            unsafe {
                self.talc.try_allocate(layout).or_else(|| {
                    let arena = self.take(ARENA_BYTES, backing)?;
                    self.talc.claim(arena.as_ptr(), ARENA_BYTES)?;
                    self.talc.try_allocate(layout)
                })
            }
        };
        block.map_or(core::ptr::null_mut(), NonNull::as_ptr)
    }

    #[inline(never)]
    fn take(&mut self, bytes: usize, backing: &impl Backing) -> Option<NonNull<u8>> {
        NonNull::new(self.area.take(bytes, backing)? as *mut u8)
    }

    /// Frees a block.
    ///
    /// # Safety
    ///
    /// This heap allocated `block` with `layout` and `backing`.
    #[inline]
    pub unsafe fn free(&mut self, block: *mut u8, layout: Layout, backing: &impl Backing) {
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
            None => unsafe { self.merge(block, layout, backing) },
        }
    }

    #[inline(never)]
    unsafe fn merge(&mut self, block: *mut u8, layout: Layout, backing: &impl Backing) {
        let run = if layout.size() >= STEP_BYTES {
            Some((block as u64, layout.size()))
        } else {
            // SAFETY: as in `free`.
            unsafe { self.uncarve(block, layout) }
        };
        if run.is_some_and(|(address, bytes)| self.area.give_back(address, bytes, backing)) {
            self.shrink(backing);
        }
    }

    /// Frees a block of an arena, and returns the arena if that has become empty.
    #[inline]
    unsafe fn uncarve(&mut self, block: *mut u8, layout: Layout) -> Option<(u64, usize)> {
        // SAFETY: the caller's promise is the one needed.
        unsafe { self.talc.deallocate(block, layout) };
        self.talc.source.0.take()
    }

    /// Clears the shelves, whose blocks keep arenas in use, and unmaps what is idle.
    #[cold]
    fn shrink(&mut self, backing: &impl Backing) {
        for class in 0..CLASSES {
            while let Some(block) = self.shelves[class].pop() {
                // SAFETY: blocks of that layout are on this shelf.
                if let Some((address, bytes)) = unsafe { self.uncarve(block, layout_of(class)) } {
                    self.area.give_back(address, bytes, backing);
                }
            }
        }
        self.area.trim(backing);
    }
}
