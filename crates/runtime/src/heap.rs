//! A heap that gives back what it no longer needs. The kernel uses it too.
//!
//! A large block is a run of its [`Area`]. Others are carved from arenas, which are such runs too
//! and go back once they are empty. Blocks that were freed lately lie on shelves, of which
//! each core has its own, so that cores seldom meet at the heap's lock.

use crate::area::{Area, Backing, STEP_BYTES};
pub use crate::shelves::Shelves;
use crate::shelves::{Block, classify};
use core::alloc::Layout;
use core::ops::DerefMut;
use core::ptr::NonNull;
use talc::DefaultBinning;
use talc::base::Talc;
use talc::base::binning::Binning;
use talc::source::Source;

const ARENA_BYTES: usize = 3 * STEP_BYTES;

/// A heap shrinks when what is carved from it has halved, and has fallen by at least this. It cannot
/// wait for arenas to empty, because each may have a block on a shelf.
const EBB_BYTES: usize = 2 * ARENA_BYTES;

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
        let kept = match class {
            Some(class) => self.shelves(self.lane()).pop_small(class),
            None => pop_odd(self, layout),
        };
        match kept {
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
        let unkept = match class {
            // SAFETY: the block is free, and of that class.
            Some(class) if unsafe { self.shelves(self.lane()).push_small(class, block) } => None,
            Some(_) => Some((block, layout)),
            None => push_odd(self, (block, layout)),
        };
        // SAFETY: it is the caller's block, or one that was freed with that layout.
        if unkept.is_some_and(|(block, layout)| unsafe { self.heap().merge(block, layout, self) }) {
            shrink(self);
        }
    }
}

#[inline(never)]
fn pop_odd(allocator: &impl Allocator, layout: Layout) -> Option<*mut u8> {
    allocator.shelves(allocator.lane()).pop_odd(layout)
}

#[inline(never)]
fn push_odd(allocator: &impl Allocator, block: Block) -> Option<Block> {
    allocator.shelves(allocator.lane()).push_odd(block)
}

/// Clears the shelves, whose blocks keep arenas in use, and unmaps what is idle.
#[cold]
fn shrink<A: Allocator>(allocator: &A) {
    for lane in 0..A::LANES {
        // SAFETY: a block lies on the shelves with its layout.
        allocator.shelves(lane).clear(|(block, layout)| unsafe {
            allocator.heap().merge(block, layout, allocator);
        });
    }
    let mut heap = allocator.heap();
    heap.peak = heap.carved;
    heap.area.trim(allocator);
}

/// Where all blocks come from.
pub struct Heap {
    talc: Talc<Emptied, DefaultBinning>,
    area: Area,
    /// What is carved from arenas, and the most that was since the heap last shrank.
    carved: usize,
    peak: usize,
}

// SAFETY: it points into memory that belongs to the heap, not to a thread.
unsafe impl Send for Heap {}

impl Heap {
    /// A heap with no memory yet.
    pub const EMPTY: Self =
        Self { talc: Talc::new(Emptied(None)), area: Area::EMPTY, carved: 0, peak: 0 };

    #[inline(never)]
    unsafe fn carve(&mut self, layout: Layout, backing: &impl Backing) -> *mut u8 {
        let block = if layout.align() > STEP_BYTES {
            None
        } else if layout.size() >= STEP_BYTES {
            self.take(layout.size(), backing)
        } else {
            // SAFETY: as in `Allocator::allocate`.
            let block = unsafe {
                self.talc.try_allocate(layout).or_else(|| {
                    let arena = self.take(ARENA_BYTES, backing)?;
                    self.talc.claim(arena.as_ptr(), ARENA_BYTES)?;
                    self.talc.try_allocate(layout)
                })
            };
            self.carved += block.map_or(0, |_| layout.size());
            self.peak = self.peak.max(self.carved);
            block
        };
        block.map_or(core::ptr::null_mut(), NonNull::as_ptr)
    }

    #[inline(never)]
    fn take(&mut self, bytes: usize, backing: &impl Backing) -> Option<NonNull<u8>> {
        NonNull::new(self.area.take(bytes, backing)? as *mut u8)
    }

    /// Frees a block, and says whether the heap should shrink now.
    #[inline(never)]
    unsafe fn merge(&mut self, block: *mut u8, layout: Layout, backing: &impl Backing) -> bool {
        let run = if layout.size() >= STEP_BYTES {
            Some((block as u64, layout.size()))
        } else {
            // SAFETY: as in `Allocator::free`.
            unsafe { self.talc.deallocate(block, layout) };
            self.carved -= layout.size();
            self.talc.source.0.take()
        };
        run.is_some_and(|(address, bytes)| self.area.give_back(address, bytes, backing))
            || self.peak - self.carved > self.carved.max(EBB_BYTES)
    }
}
