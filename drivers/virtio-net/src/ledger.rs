//! Which slots of a ring the device has.
//!
//! Slots are lent in turn, so the queue's ring of offers never changes. A device may give them back
//! in any order; one is lent again only when all before it are back.

use mortise_virtio::MAX_ENTRIES;

/// How many slots a ring has.
pub const SLOTS: u16 = MAX_ENTRIES;

/// The counts run modulo 2^16.
pub struct Ledger {
    lent: u16,
    /// All before this one are back.
    oldest: u16,
    with_device: [bool; SLOTS as usize],
}

impl Ledger {
    pub const fn new() -> Self {
        Self { lent: 0, oldest: 0, with_device: [false; SLOTS as usize] }
    }

    /// The slot whose turn is next.
    pub fn next(&self) -> u16 {
        self.lent % SLOTS
    }

    /// How many can be lent.
    pub fn free(&self) -> u16 {
        SLOTS - self.lent.wrapping_sub(self.oldest)
    }

    /// Lends the next `count`, which are free.
    pub fn lend(&mut self, count: u16) {
        for _ in 0..count {
            self.with_device[usize::from(self.next())] = true;
            self.lent = self.lent.wrapping_add(1);
        }
    }

    /// Takes back the slot that a device has named, if the device has such a slot.
    pub fn take_back(&mut self, slot: u32) -> Option<u16> {
        *self.with_device.get_mut(slot as usize).filter(|has| **has)? = false;
        while self.oldest != self.lent && !self.with_device[usize::from(self.oldest % SLOTS)] {
            self.oldest = self.oldest.wrapping_add(1);
        }
        Some(slot as u16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 32,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn no_slot_is_lent_twice_whatever_a_device_gives_back(
            steps in vec((0..SLOTS, vec(0..300u32, 0..200)), 0..20),
        ) {
            let near_the_end = u16::MAX - SLOTS;
            let mut ledger = Ledger { lent: near_the_end, oldest: near_the_end, ..Ledger::new() };
            let mut held = [false; 300];
            for (wanted, returned) in steps {
                for _ in 0..wanted.min(ledger.free()) {
                    prop_assert!(!core::mem::replace(&mut held[usize::from(ledger.next())], true));
                    ledger.lend(1);
                }
                for slot in returned {
                    let was_held = core::mem::take(&mut held[slot as usize]);
                    prop_assert_eq!(ledger.take_back(slot).is_some(), was_held);
                }
            }
            (0..SLOTS).for_each(|slot| _ = ledger.take_back(slot.into()));
            prop_assert_eq!(ledger.free(), SLOTS);
        }
    }
}
