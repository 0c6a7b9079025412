//! The table of spans against a page-by-page model, and both objects against any bits at all.

use mortise_paging::{PCACHE_WORDS, PCache, Span, VSpace};
use mortise_service::system::{Absent, PageRange, Permissions, Rule};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::sync::atomic::AtomicU64;

const PAGE: u64 = 4096;
const PAGES: u64 = 200;

fn rule(bits: u8) -> Rule {
    let absent = if bits & 8 == 0 { Absent::Zeros } else { Absent::Elsewhere };
    Rule { permissions: Permissions::from_bits_truncate(bits), absent }
}

fn pages(first: u64, count: u64) -> PageRange {
    PageRange { start: first * PAGE, end: (first + count) * PAGE }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_span_is_forgotten_only_when_the_table_is_full_and_is_never_wrong(
        changes in prop::collection::vec((0..PAGES - 9, 1..9u64, prop::option::of(0..16u8)), 0..120),
    ) {
        let (page, mut model) = (std::array::from_fn(|_| AtomicU64::new(0)), [None; PAGES as usize]);
        for (step, &(first, count, bits)) in changes.iter().enumerate() {
            let (editing, range) = (VSpace(&page).edit(|| ()), pages(first, count));
            match bits {
                Some(bits) => editing.publish(Span { range, rule: rule(bits) }),
                None => editing.withdraw(range),
            }
            drop(editing);
            model[first as usize..][..count as usize].fill(bits.map(rule));
            for (number, expected) in (0..).zip(model) {
                let found = VSpace(&page).try_fault().unwrap().rule(number * PAGE + 7);
                // A change adds at most two spans.
                let may_be_gone = step >= 16 && !(first..first + count).contains(&number);
                prop_assert!(found == expected || (found.is_none() && may_be_gone));
            }
        }
    }

    #[test]
    fn any_bits_are_survived(
        words in prop::collection::vec(prop_oneof![any::<u64>(), 0..300u64, Just(u64::MAX)], PCACHE_WORDS),
        address: u64,
    ) {
        let page = std::array::from_fn(|index| AtomicU64::new(words[index]));
        if let Some(faulting) = VSpace(&page).try_fault() && faulting.rule(address).is_some() {
            faulting.log(address);
        }
        let cache = std::array::from_fn(|index| AtomicU64::new(words[index]));
        PCache(&cache).take();
        prop_assert!(PCache(&cache).level().is_none_or(|level| level <= <PCache>::CAPACITY));
        let editing = VSpace(&page).edit(|| ());
        prop_assert!(editing.drain(drop) <= <VSpace>::LOG_ENTRIES);
        editing.publish(Span { range: pages(address >> 30, 1), rule: rule(3) });
    }
}

#[test]
fn a_full_log_and_an_edit_both_turn_the_kernel_away() {
    let page = std::array::from_fn(|_| AtomicU64::new(0));
    (0..<VSpace>::LOG_ENTRIES).for_each(|address| VSpace(&page).try_fault().unwrap().log(address));
    assert!(VSpace(&page).try_fault().is_none());
    let (editing, mut logged) = (VSpace(&page).edit(|| panic!("no fault is under way")), vec![]);
    editing.drain(|address| logged.push(address));
    assert!(logged.into_iter().eq(0..<VSpace>::LOG_ENTRIES));
    assert!(VSpace(&page).try_fault().is_none());
    drop(editing);
    assert!(VSpace(&page).try_fault().is_some());
}
