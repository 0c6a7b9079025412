//! The page tables of one domain, in which a page is only ever at its physical address.

use crate::hardware::{physical, store};
use mortise_fallible::HashMap;
use mortise_service::system::Frame;
use mortise_service::{Context, Error, PAGE_BYTES, Result};

const PAGE_BITS: u32 = PAGE_BYTES.ilog2();
const INDEX_BITS: u32 = 9;

/// The depth of the tables, and the bits that go with an address in each kind of entry.
#[derive(Clone, Copy)]
pub struct Format {
    pub levels: u32,
    pub table: u64,
    pub memory: u64,
    pub registers: u64,
}

/// What a page is.
#[derive(Clone, Copy)]
pub enum Target {
    Memory,
    Registers,
}

pub struct Tables {
    format: Format,
    root: Frame,
    /// The other tables, by their level and the bits that the addresses in them share. Those that
    /// hold pages are level 1.
    below: HashMap<(u32, u64), Frame>,
}

/// What the addresses under one table of `level` share.
fn prefix(address: u64, level: u32) -> u64 {
    address >> (PAGE_BITS + INDEX_BITS * level)
}

fn index(prefix: u64) -> usize {
    prefix as usize % (1 << INDEX_BITS)
}

impl Tables {
    pub fn new(format: Format, root: Frame) -> Self {
        Self { format, root, below: HashMap::new() }
    }

    /// Adds the page around `address`, or fails with `RANGE` if that is beyond the tables.
    pub fn map(&mut self, cx: &Context, address: u64, target: Target) -> Result<()> {
        if prefix(address, self.format.levels) != 0 {
            return Err(Error::RANGE);
        }
        let mut table = self.root;
        for level in (1..self.format.levels).rev() {
            let key = (level, prefix(address, level));
            table = match self.below.get(&key) {
                Some(&next) => next,
                None => {
                    self.below.reserve(1)?;
                    let next = cx.frame_new()?;
                    self.below.insert(key, next)?;
                    store(cx, table, index(key.1), physical(next) | self.format.table)?;
                    next
                }
            };
        }
        let bits = match target {
            Target::Memory => self.format.memory,
            Target::Registers => self.format.registers,
        };
        let page = prefix(address, 0);
        store(cx, table, index(page), page << PAGE_BITS | bits)
    }

    /// Empties the top table. The hardware may go on using the others until it has forgotten them.
    pub fn cut(&mut self, cx: &Context) -> Result<()> {
        let mut highest = self.below.keys().filter(|(level, _)| level + 1 == self.format.levels);
        highest.try_for_each(|&(_, prefix)| store(cx, self.root, index(prefix), 0))
    }

    /// Frees the tables that have been cut off.
    pub fn release(&mut self, cx: &Context) -> Result<()> {
        self.below.drain().try_for_each(|(_, table)| cx.frame_release(table))
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_types, reason = "tests use the collections of `std`")]
mod tests {
    extern crate std;

    use super::*;
    use crate::hardware::load;
    use mortise_service::Identity;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::{collections::BTreeSet, vec::Vec};

    const FORMAT: Format = Format { levels: 3, table: 1, memory: 3, registers: 5 };

    /// The entries of pages that the hardware would find under `table`, each with its page number.
    fn walk(cx: &Context, all: &Tables, table: Frame, level: u32, prefix: u64) -> Vec<(u64, u64)> {
        let entries = (0..512).map(|at| (prefix << 9 | at as u64, load(cx, table, at).unwrap()));
        let present = entries.filter(|&(_, entry)| entry != 0);
        let next = |entry| *all.below.values().find(|&&it| physical(it) | 1 == entry).unwrap();
        match level {
            1 => present.collect(),
            _ => present.flat_map(|(at, it)| walk(cx, all, next(it), level - 1, at)).collect(),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_domain_has_just_the_pages_put_in_since_it_was_emptied(
            rounds in prop::collection::vec(prop::collection::vec(prop_oneof![0..1100u64, 0..1u64 << 27], 0..12), 2),
        ) {
            let cx = &mortise_testkit::Machine::new().context(Identity::default());
            let mut tables = Tables::new(FORMAT, cx.frame_new().unwrap());
            let free = cx.frame_counts().free;
            for pages in rounds {
                pages.iter().for_each(|page| tables.map(cx, page << 12 | 0x40, Target::Memory).unwrap());
                prop_assert_eq!(tables.map(cx, 1 << 39, Target::Memory), Err(Error::RANGE));
                let expected = BTreeSet::from_iter(pages).into_iter().map(|page| (page, page << 12 | 3));
                prop_assert_eq!(walk(cx, &tables, tables.root, 3, 0), Vec::from_iter(expected));
                tables.cut(cx).and_then(|()| tables.release(cx)).unwrap();
                prop_assert_eq!(cx.frame_counts().free, free);
            }
        }
    }
}
