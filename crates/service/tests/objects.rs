//! Handles, the mutex and readiness tokens.

use mortise_fallible::Arc;
use mortise_service::{Error, HandleTable, Identity, Mutex, Readiness, StripedMutex, Stripes};
use mortise_testkit::Machine;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn a_handle_of_an_earlier_instance_names_nothing() {
    let machine = Machine::new();
    let cx = machine.context(Identity::default());
    let old = HandleTable::new(&cx).insert(&cx, Arc::new(1).unwrap()).unwrap();
    machine.restart();
    let table = HandleTable::new(&cx);
    table.insert(&cx, Arc::new(2).unwrap()).unwrap();
    assert_eq!(table.get(&cx, old).err(), Some(Error::RESTARTED_UNDELIVERED));
    assert_eq!(table.remove(&cx, old).err(), Some(Error::RESTARTED_UNDELIVERED));
}

#[test]
fn a_contended_mutex_loses_no_update_and_no_waiter() {
    let (machine, count) = (Machine::new(), Mutex::new(0));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let cx = machine.context(Identity::default());
                for _ in 0..500 {
                    let mut count = count.lock(&cx);
                    let seen = *count;
                    std::thread::yield_now();
                    *count = seen + 1;
                }
            });
        }
    });
    assert_eq!(count.into_inner(), 2000);
}

#[test]
fn stripes_that_are_taken_in_opposite_orders_lose_no_update_and_never_deadlock() {
    let (machine, counts) = (Machine::new(), &StripedMutex::<u32>::new().unwrap());
    std::thread::scope(|scope| {
        for keys in [[1, 2], [2, 1], [2, 3], [3, 1]] {
            scope.spawn(move || {
                let cx = machine.context(Identity::default());
                for _ in 0..500 {
                    let mut guard = counts.guard(&cx);
                    while keys.iter().try_for_each(|&key| guard.widen(Stripes::of(key))).is_err() {}
                    let seen = keys.map(|key| *guard.get(key));
                    std::thread::yield_now();
                    keys.into_iter().zip(seen).for_each(|(key, it)| *guard.get_mut(key) = it + 1);
                }
            });
        }
    });
    let cx = machine.context(Identity::default());
    let mut guard = counts.guard(&cx);
    guard.widen(Stripes::ALL).unwrap();
    assert_eq!([1, 2, 3].map(|key| *guard.get(key)), [1500, 1500, 1000]);
}

#[test]
#[should_panic = "a stripe is not held"]
fn a_stripe_that_is_not_held_cannot_be_read() {
    let (cx, counts) =
        (Machine::new().context(Identity::default()), StripedMutex::<u32>::new().unwrap());
    let mut guard = counts.guard(&cx);
    guard.widen(Stripes::of(1)).unwrap();
    guard.get(2);
}

#[test]
fn publishing_the_same_readiness_still_moves_the_sequence() {
    let machine = Machine::new();
    let cx = machine.context(Identity::default());
    let token = cx.token_new().unwrap();
    let [first, second] = [(); 2].map(|()| {
        cx.publish(token, Readiness::WRITABLE);
        machine.sequence(token)
    });
    assert_ne!(first, second);
    assert_eq!(second.readiness(), Readiness::WRITABLE);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_handle_table_agrees_with_a_list(removals: Vec<Option<prop::sample::Index>>) {
        let cx = Machine::new().context(Identity::default());
        let (table, mut model) = (HandleTable::new(&cx), Vec::new());
        for (value, removal) in removals.into_iter().enumerate() {
            match removal.filter(|_| !model.is_empty()) {
                None => model.push((table.insert(&cx, Arc::new(value).unwrap()).unwrap(), value)),
                Some(index) => {
                    let (handle, value) = model.swap_remove(index.index(model.len()));
                    prop_assert_eq!(*table.remove(&cx, handle).unwrap(), value);
                    prop_assert_eq!(table.remove(&cx, handle).err(), Some(Error::BADF));
                }
            }
            for &(handle, value) in &model {
                prop_assert_eq!(*table.get(&cx, handle).unwrap(), value);
            }
        }
    }
}
