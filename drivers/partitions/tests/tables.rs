//! Tables laid out by the specifications, whole and damaged.

#![expect(clippy::disallowed_types, reason = "tests may abort")]

use mortise_partitions::{Extent, Sector};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SECTORS: usize = 200;

type Drive = Vec<Sector>;

/// Each partition's number, first sector and length.
fn parts(drive: &Drive) -> Vec<(usize, u64, u64)> {
    let table =
        mortise_partitions::read(SECTORS as u64, |index| Ok(drive[index as usize])).unwrap();
    let found = table.into_iter().enumerate().skip(1);
    found
        .filter_map(|(number, part)| part.map(|Extent { start, sectors }| (number, start, sectors)))
        .collect()
}

fn boot_record(entries: &[(u8, u32, u32)]) -> Sector {
    let mut sector = [0; 512];
    for (entry, &(kind, start, sectors)) in sector[446..].chunks_mut(16).zip(entries) {
        entry[4] = kind;
        entry[8..].copy_from_slice(&[start.to_le_bytes(), sectors.to_le_bytes()].concat());
    }
    sector[510..].copy_from_slice(&[0x55, 0xaa]);
    sector
}

fn mbr() -> Drive {
    let mut drive = vec![[0; 512]; SECTORS];
    drive[0] = boot_record(&[(0x0c, 8, 40), (0x05, 100, 100), (0x83, 48, 52), (0x83, 150, 51)]);
    drive[100] = boot_record(&[(0x83, 2, 28), (0x05, 30, 70)]);
    drive[130] = boot_record(&[(0x83, 1, 69)]);
    drive
}

fn gpt() -> Drive {
    let crc =
        |bytes: &[u8]| crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC).checksum(bytes).to_le_bytes();
    let mut drive = vec![[0; 512]; SECTORS];
    drive[0] = boot_record(&[(0xee, 1, SECTORS as u32 - 1)]);
    for (own, entries) in [(1, 2), (SECTORS - 1, SECTORS - 2)] {
        for (at, first, last) in [(0, 34u64, 99u64), (256, 100, 160)] {
            drive[entries][at] = 1;
            drive[entries][at + 32..at + 48]
                .copy_from_slice(&[first.to_le_bytes(), last.to_le_bytes()].concat());
        }
        let mut header = [0; 512];
        header[..8].copy_from_slice(b"EFI PART");
        (header[12], header[24], header[72], header[80], header[84]) =
            (92, own as u8, entries as u8, 4, 128);
        header[88..92].copy_from_slice(&crc(&drive[entries]));
        let checksum = crc(&header[..92]);
        header[16..20].copy_from_slice(&checksum);
        drive[own] = header;
    }
    drive
}

#[test]
fn logical_partitions_count_from_five_and_one_past_the_end_is_left_out() {
    assert_eq!(parts(&mbr()), [(1, 8, 40), (3, 48, 52), (5, 102, 28), (6, 131, 69)]);
}

#[test]
fn a_damaged_gpt_falls_back_on_its_copy() {
    let mut drive = gpt();
    for damaged in [2, SECTORS - 2] {
        assert_eq!(parts(&drive), [(1, 34, 66), (3, 100, 61)]);
        drive[damaged][32] ^= 1;
    }
    assert_eq!(parts(&drive), []);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_damage_yields_a_partition_outside_the_drive(
        is_gpt: bool,
        damage in prop::collection::vec((prop::sample::select(&[0, 1, 2, 100, 130, 199][..]), 0..96usize, any::<u8>()), 0..12),
    ) {
        let mut drive = if is_gpt { gpt() } else { mbr() };
        for (sector, offset, byte) in damage {
            let is_boot_record = drive[sector].ends_with(&[0x55, 0xaa]);
            drive[sector][if is_boot_record { 446 + offset % 64 } else { offset }] = byte;
        }
        prop_assert!(parts(&drive).iter().all(|&(_, start, sectors)| start + sectors <= SECTORS as u64));
    }
}
