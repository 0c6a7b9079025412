//! ACPI's DMAR table, which says where a PC's remapping units are and what they cover.

use mortise_interfaces::iommu::Requester;
use mortise_service::PAGE_BYTES;
use mortise_service::system::Aperture;

const HEADER_BYTES: usize = 48;
const UNIT_HEADER_BYTES: usize = 16;

/// A remapping unit of the first PCI segment.
pub struct Definition<'a> {
    pub registers: Aperture,
    /// It has every function that no other unit has.
    covers_rest: bool,
    scopes: &'a [u8],
}

/// Splits `bytes` into records whose `length` includes their header. It ends at a damaged one.
fn records(mut bytes: &[u8], length: fn(&[u8]) -> Option<usize>) -> impl Iterator<Item = &[u8]> {
    core::iter::from_fn(move || {
        let record;
        (record, bytes) = bytes.split_at_checked(length(bytes).filter(|&length| length > 0)?)?;
        Some(record)
    })
}

pub fn definitions(table: &[u8]) -> impl Iterator<Item = Definition<'_>> {
    let length = |bytes: &[u8]| Some(u16::from_le_bytes(*bytes.get(2..)?.first_chunk()?).into());
    records(table.get(HEADER_BYTES..).unwrap_or_default(), length).filter_map(|record| {
        let (header, scopes) = record.split_first_chunk::<UNIT_HEADER_BYTES>()?;
        // The type and the segment are both zero.
        let [0, 0, _, _, flags, size, 0, 0, address @ ..] = *header else { return None };
        let bytes = (PAGE_BYTES as u64) << (size & 0xf);
        let registers = Aperture { address: u64::from_le_bytes(address), bytes };
        Some(Definition { registers, covers_rest: flags & 1 != 0, scopes })
    })
}

impl Definition<'_> {
    pub fn covers(&self, Requester(number): Requester) -> bool {
        const ENDPOINT: u8 = 1;
        let mut scopes = records(self.scopes, |bytes| bytes.get(1).map(|&length| length.into()));
        // The last three bytes are the bus, the slot and the function.
        let path = [0, number / 8, number % 8];
        self.covers_rest || scopes.any(|it| it[0] == ENDPOINT && it.get(5..) == Some(&path))
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_types, reason = "tests use the collections of `std`")]
mod tests {
    extern crate std;

    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::vec::Vec;

    fn table() -> Vec<u8> {
        let unit = |length, flags, page| {
            [0, 0, length, 0, flags, 0, 0, 0, 0, page, 0xd9, 0xfe, 0, 0, 0, 0]
        };
        let (io_apic, endpoint) = ([3, 8, 0, 0, 0, 0, 4, 0], [1, 8, 0, 0, 0, 0, 3, 1]);
        let other = [1, 0, 4, 0];
        [&[0; HEADER_BYTES][..], &unit(32, 0, 0), &io_apic, &endpoint, &other, &unit(16, 1, 0x10)]
            .concat()
    }

    #[test]
    fn a_unit_covers_its_endpoints_or_all_the_rest() {
        let covered = |it: &Definition| (0..=255).filter(|&n| it.covers(Requester(n))).collect();
        let found: Vec<(_, Vec<_>)> =
            definitions(&table()).map(|it| (it.registers.address, covered(&it))).collect();
        assert_eq!(found, [(0xfed9_0000, [25].into()), (0xfed9_1000, (0..=255).collect())]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_damaged_table_is_read_to_an_end(at in 48..100usize, byte in 0..40u8, length in 0..=100usize) {
            let mut table = table();
            table[at] = byte;
            prop_assert!(definitions(&table[..length]).filter(|it| it.covers(Requester(0))).count() <= 3);
        }
    }
}
