//! A heap that gives back what it no longer needs. The kernel uses it too.
//!
//! A large block is a run of its [`Area`]. Others are carved from arenas, which are such runs too
//! and go back once they are empty. Small blocks that were freed lately lie on shelves, of which
//! each core has its own, so that cores seldom meet at the heap's lock.

use crate::area::{Area, Backing, STEP_BYTES};
use core::alloc::Layout;
use core::ops::DerefMut;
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
        // SAFETY: `push` stored the link, in a block that nothing else uses.
        let next = unsafe { self.first.cast::<*mut u8>().read() };
        Some(core::mem::replace(&mut self.first, next))
    }

    /// Keeps `block`, which is free and of this shelf's size, if there is room.
    #[inline(always)]
    unsafe fn push(&mut self, block: *mut u8) -> bool {
        let has_room = self.count < KEPT_BLOCKS;
        if has_room {
            self.count += 1;
            // SAFETY: the block is free, and large and aligned enough for a link.
            unsafe { block.cast::<*mut u8>().write(core::mem::replace(&mut self.first, block)) }
        }
        has_room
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

/// A shelf for each small size.
#[repr(align(64))]
pub struct Shelves([Shelf; CLASSES]);

// SAFETY: they point into memory that belongs to the heap, not to a thread.
unsafe impl Send for Shelves {}

impl Shelves {
    /// With nothing on them.
    pub const EMPTY: Self = Self([Shelf { first: core::ptr::null_mut(), count: 0 }; CLASSES]);
}

/// A heap and its shelves, behind their locks. Shelves are locked before the heap.
pub trait Allocator: Backing + Sized {
    /// How many sets of shelves there are.
    const LANES: usize;

    /// The set that the caller is the likeliest to have to itself.
    fn lane(&self) -> usize;

    /// Locks a set of shelves.
    fn shelves(&self, lane: usize) -> impl DerefMut<Target = Shelves>;

    /// Locks the heap.
    fn heap(&self) -> impl DerefMut<Target = Heap>;

    /// Allocates, or returns null.
    ///
    /// # Safety
    ///
    /// The layout's size is not zero, and what the backing maps is the heap's alone.
    #[inline]
    unsafe fn allocate(&self, layout: Layout) -> *mut u8 {
        let (class, layout) = classify(layout);
        match class.and_then(|class| self.shelves(self.lane()).0[class].pop()) {
            Some(block) => block,
            // SAFETY: the caller's promises are the ones needed.
            None => unsafe { self.heap().carve(layout, self) },
        }
    }

    /// Frees a block.
    ///
    /// # Safety
    ///
    /// This allocated `block` with `layout`.
    #[inline]
    unsafe fn free(&self, block: *mut u8, layout: Layout) {
        let (class, layout) = classify(layout);
        // SAFETY: the block is free, and of that class.
        let shelve = |class: usize| unsafe { self.shelves(self.lane()).0[class].push(block) };
        // SAFETY: the caller's promise is the one needed.
        if !class.is_some_and(shelve) && unsafe { self.heap().merge(block, layout, self) } {
            shrink(self);
        }
    }
}

/// Clears the shelves, whose blocks keep arenas in use, and unmaps what is idle.
#[cold]
fn shrink<A: Allocator>(allocator: &A) {
    for lane in 0..A::LANES {
        for (class, shelf) in allocator.shelves(lane).0.iter_mut().enumerate() {
            while let Some(block) = shelf.pop() {
                // SAFETY: blocks of that layout are on this shelf.
                unsafe { allocator.heap().merge(block, layout_of(class), allocator) };
            }
        }
    }
    allocator.heap().area.trim(allocator);
}

/// Where all blocks come from.
pub struct Heap {
    talc: Talc<Emptied, DefaultBinning>,
    area: Area,
}

// SAFETY: it points into memory that belongs to the heap, not to a thread.
unsafe impl Send for Heap {}

impl Heap {
    /// A heap with no memory yet.
    pub const EMPTY: Self = Self { talc: Talc::new(Emptied(None)), area: Area::EMPTY };

    #[inline(never)]
    unsafe fn carve(&mut self, layout: Layout, backing: &impl Backing) -> *mut u8 {
        let block = if layout.align() > STEP_BYTES {
            None
        } else if layout.size() >= STEP_BYTES {
            self.take(layout.size(), backing)
        } else {
            // SAFETY: as in `Allocator::allocate`.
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

    /// Frees a block, and says whether too much is idle now.
    #[inline(never)]
    unsafe fn merge(&mut self, block: *mut u8, layout: Layout, backing: &impl Backing) -> bool {
        let run = if layout.size() >= STEP_BYTES {
            Some((block as u64, layout.size()))
        } else {
            // SAFETY: as in `Allocator::free`.
            unsafe { self.talc.deallocate(block, layout) };
            self.talc.source.0.take()
        };
        run.is_some_and(|(address, bytes)| self.area.give_back(address, bytes, backing))
    }
}
