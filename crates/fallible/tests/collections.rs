//! The collections, under an allocator that can be made to refuse.

use mortise_fallible::{Arc, HashMap, IdSet, OutOfMemory, VecDeque, try_box};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::BTreeSet;

thread_local!(static REFUSING: Cell<bool> = const { Cell::new(false) });

struct Refusable;

// SAFETY: it is the system's allocator, but for failing on request.
unsafe impl GlobalAlloc for Refusable {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contract is the same.
        if REFUSING.get() { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Refusable = Refusable;

#[test]
fn without_memory_every_growth_fails_and_changes_nothing() {
    let mut array = mortise_fallible::Vec::from_slice(&[7; 8]).unwrap();
    let (mut queue, mut map, mut ids) = (VecDeque::new(), HashMap::new(), IdSet::new(10));
    REFUSING.set(true);
    let results = [
        try_box(1).map(drop),
        Arc::new(1).map(drop),
        array.push(1),
        array.insert(0, 1),
        array.extend_from_slice(&[1]),
        array.resize_with(9, || 1),
        queue.push_back(1),
        map.insert(1, 1).map(drop),
        ids.take().map(drop),
    ];
    REFUSING.set(false);
    assert_eq!(results, [Err(OutOfMemory); 9]);
    assert_eq!((&array[..], queue.len(), map.len(), ids.count()), (&[7; 8][..], 0, 0, 0));
}

#[test]
fn only_the_last_reference_gets_the_value() {
    let first = Arc::new(5).unwrap();
    let second = first.clone();
    assert_eq!([Arc::into_inner(first), Arc::into_inner(second)], [None, Some(5)]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_id_set_hands_out_the_lowest_free_number(
        limit in 0..200usize,
        steps in prop::collection::vec(prop::option::weighted(0.3, 0..220usize), 0..400),
    ) {
        let (mut ids, mut model) = (IdSet::new(limit), BTreeSet::new());
        for step in steps {
            match step {
                None => prop_assert_eq!(ids.take().ok(), (0..limit).find(|&id| model.insert(id))),
                Some(id) => prop_assert_eq!(ids.give_back(id), model.remove(&id)),
            }
            prop_assert_eq!(ids.count(), model.len());
        }
    }
}
