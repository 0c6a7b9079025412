//! Blocks that were freed lately, kept at hand so that a heap's lock is seldom needed.
//!
//! Each may keep an arena in use. So room for them grows only when one was wanted and not there,
//! and is lost when the heap shrinks: blocks that are freed in bulk all go back.

use core::alloc::Layout;

/// Small blocks are a whole number of these, and aligned to one.
const GRAIN_BYTES: usize = 16;
const CLASSES: usize = 32;
/// How many freed blocks of each small size may be kept at hand.
const KEPT_BLOCKS: u32 = 8;

/// Freed blocks of one size, each of which starts with the address of the next.
#[derive(Clone, Copy)]
struct Shelf {
    first: *mut u8,
    count: u32,
    room: u32,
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
        let has_room = self.count < self.room;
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
pub(crate) fn classify(layout: Layout) -> (Option<usize>, Layout) {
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

/// How many blocks are kept that fit no shelf, and how large one may be.
const ODD_BLOCKS: usize = 12;
const MAX_ODD_BYTES: usize = 4096;

/// A free block, and the layout that it was allocated with.
pub(crate) type Block = (*mut u8, Layout);

/// A shelf for each small size, and some room for other blocks.
#[repr(align(64))]
pub struct Shelves {
    small: [Shelf; CLASSES],
    /// Each serves only the very layout that it had.
    odd: [Option<Block>; ODD_BLOCKS],
    /// How much of `odd` may be used.
    room: usize,
    /// The place in `odd` that last had to make way.
    evicted: usize,
}

// SAFETY: they point into memory that belongs to the heap, not to a thread.
unsafe impl Send for Shelves {}

impl Shelves {
    /// With nothing on them.
    pub const EMPTY: Self = Self {
        small: [Shelf { first: core::ptr::null_mut(), count: 0, room: 0 }; CLASSES],
        odd: [None; ODD_BLOCKS],
        room: 0,
        evicted: 0,
    };

    #[inline(always)]
    pub(crate) fn pop_small(&mut self, class: usize) -> Option<*mut u8> {
        let shelf = &mut self.small[class];
        shelf.pop().or_else(|| {
            shelf.room = KEPT_BLOCKS.min(shelf.room + 1);
            None
        })
    }

    /// Keeps `block` if there is room.
    ///
    /// # Safety
    ///
    /// It is free, and of that class.
    #[inline(always)]
    pub(crate) unsafe fn push_small(&mut self, class: usize, block: *mut u8) -> bool {
        // SAFETY: the promise is the same.
        unsafe { self.small[class].push(block) }
    }

    pub(crate) fn pop_odd(&mut self, layout: Layout) -> Option<*mut u8> {
        let kept = self.odd.iter_mut().find_map(|it| it.take_if(|kept| kept.1 == layout));
        if kept.is_none() && layout.size() <= MAX_ODD_BYTES {
            self.room = ODD_BLOCKS.min(self.room + 1);
        }
        kept.map(|(block, _)| block)
    }

    /// Keeps `block` unless it is too large, and returns what there is no room for.
    pub(crate) fn push_odd(&mut self, block: Block) -> Option<Block> {
        if block.1.size() > MAX_ODD_BYTES || self.room == 0 {
            return Some(block);
        }
        let place = self.odd[..self.room].iter().position(Option::is_none).unwrap_or_else(|| {
            self.evicted = (self.evicted + 1) % self.room;
            self.evicted
        });
        self.odd[place].replace(block)
    }

    /// Takes every block off.
    pub(crate) fn clear(&mut self, mut take: impl FnMut(Block)) {
        for (class, shelf) in self.small.iter_mut().enumerate() {
            core::iter::from_fn(|| shelf.pop()).for_each(|block| take((block, layout_of(class))));
            shelf.room = 0;
        }
        self.odd.iter_mut().filter_map(Option::take).for_each(take);
        self.room = 0;
    }
}
