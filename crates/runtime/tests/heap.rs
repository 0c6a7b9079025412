//! The heap, on memory of the host's whose mapping is only recorded.

use mortise_runtime::area::{Backing, STEP_BYTES};
use mortise_runtime::heap::{Allocator, Heap, Shelves};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::alloc::Layout;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::{DerefMut, Range};

const AREA_BYTES: usize = 8 << 20;
/// A machine on which eight steps may be idle.
const MACHINE_BYTES: usize = 128 << 20;
const POISON: u8 = 0xdb;

struct Memory {
    bytes: Vec<u8>,
    mapped: RefCell<BTreeSet<u64>>,
    heap: RefCell<Heap>,
    shelves: [RefCell<Shelves>; Self::LANES],
    uses: Cell<usize>,
}

impl Allocator for Memory {
    const LANES: usize = 2;

    /// So blocks are freed in other lanes than they came from.
    fn lane(&self) -> usize {
        self.uses.replace(self.uses.get() + 1) / 7 % Self::LANES
    }

    fn shelves(&self, lane: usize) -> impl DerefMut<Target = Shelves> {
        self.shelves[lane].borrow_mut()
    }

    fn heap(&self) -> impl DerefMut<Target = Heap> {
        self.heap.borrow_mut()
    }
}

fn pieces(range: Range<u64>) -> impl Iterator<Item = u64> {
    range.step_by(STEP_BYTES)
}

impl Backing for Memory {
    fn bounds(&self) -> Range<u64> {
        let start = self.bytes.as_ptr().expose_provenance().next_multiple_of(STEP_BYTES) as u64;
        start..start + AREA_BYTES as u64
    }

    fn map(&self, range: Range<u64>) -> bool {
        assert!(range.end <= self.bounds().end);
        pieces(range).for_each(|piece| assert!(self.mapped.borrow_mut().insert(piece)));
        true
    }

    fn unmap(&self, range: Range<u64>) {
        // SAFETY: the range is within `bytes`, which is never borrowed as a slice.
        unsafe { (range.start as *mut u8).write_bytes(POISON, (range.end - range.start) as usize) };
        pieces(range).for_each(|piece| assert!(self.mapped.borrow_mut().remove(&piece)));
    }

    fn machine_bytes(&self) -> usize {
        MACHINE_BYTES
    }
}

fn layouts() -> impl Strategy<Value = Layout> {
    let sizes = prop_oneof![4 => 1..600usize, 4 => 1..20_000usize, 1 => 1..300_000usize];
    (sizes, 0..13u32).prop_map(|(size, power)| Layout::from_size_align(size, 1 << power).unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn blocks_keep_their_bytes_and_memory_goes_back(
        steps in prop::collection::vec((layouts(), prop::option::weighted(0.3, any::<usize>())), 0..900),
    ) {
        let memory = Memory {
            bytes: vec![0; AREA_BYTES + STEP_BYTES],
            mapped: RefCell::default(),
            heap: RefCell::new(Heap::EMPTY),
            shelves: [const { RefCell::new(Shelves::EMPTY) }; Memory::LANES],
            uses: Cell::new(0),
        };
        let mut live = Vec::<(*mut u8, Layout, u8)>::new();
        let free = |(block, layout, mark): (*mut u8, Layout, u8)| {
            // SAFETY: the block is this heap's, and was filled when it was allocated.
            unsafe {
                assert!(std::slice::from_raw_parts(block, layout.size()) == vec![mark; layout.size()]);
                memory.free(block, layout);
            }
        };
        for (mark, (layout, victim)) in (0..POISON).cycle().zip(steps) {
            // SAFETY: the size is not zero.
            let block = unsafe { memory.allocate(layout) };
            if !block.is_null() {
                let (start, end) = (block as u64, block as u64 + layout.size() as u64);
                let mut touched = pieces(start & !(STEP_BYTES as u64 - 1)..end);
                prop_assert!(touched.all(|piece| memory.mapped.borrow().contains(&piece)));
                prop_assert!(block.addr().is_multiple_of(layout.align()));
                // SAFETY: it has just been allocated.
                unsafe { block.write_bytes(mark, layout.size()) };
                live.push((block, layout, mark));
            }
            if let Some(index) = victim.and_then(|victim| victim.checked_rem(live.len())) {
                free(live.swap_remove(index));
            }
        }
        live.into_iter().for_each(free);
        // What may be idle, the first arena, and those that the shelves hold on to.
        prop_assert!(memory.mapped.borrow().len() <= 8 + 3 + 12, "{:?}", memory.mapped.borrow().len());
        let large = Layout::from_size_align(9 * STEP_BYTES, 1).unwrap();
        // SAFETY: the block is freed as it was allocated. That leaves too much idle.
        unsafe { memory.free(memory.allocate(large), large) };
        prop_assert!(memory.mapped.borrow().len() <= 4 + 3, "{:?}", memory.mapped.borrow().len());
    }
}
