//! Finds the ext4 or FAT file system of an image: all of it, or a partition of its GPT or MBR.
//!
//! It only looks for signatures. Whether the table and the file system are sound is for the guest
//! to judge.

use std::{
    fs::File,
    io::{ErrorKind, Result},
    os::unix::fs::FileExt,
};

const SECTOR_BYTES: u64 = 512;
const MAX_PARTITIONS: u32 = 128;

/// Where a file system is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Volume {
    /// Counted from 1.
    pub partition: Option<u32>,
    pub start_bytes: u64,
    pub is_fat: bool,
}

pub fn first_ext4(image: &File) -> Result<Option<Volume>> {
    first(image, is_ext4)
}

pub fn first_fat(image: &File) -> Result<Option<Volume>> {
    Ok(first(image, is_fat)?.map(|volume| Volume { is_fat: true, ..volume }))
}

fn first(image: &File, is_wanted: fn(&File, u64) -> Result<bool>) -> Result<Option<Volume>> {
    let partitions = (1..).zip(first_sectors(image)?).filter(|&(_, sector)| sector != 0);
    let places =
        partitions.map(|(number, sector)| (Some(number), sector.saturating_mul(SECTOR_BYTES)));
    for (partition, start_bytes) in places.chain([(None, 0)]) {
        if is_wanted(image, start_bytes)? {
            return Ok(Some(Volume { partition, start_bytes, is_fat: false }));
        }
    }
    Ok(None)
}

/// The offset of partition 1.
pub fn first_partition(image: &File) -> Result<Option<u64>> {
    let sector = first_sectors(image)?.first().copied().filter(|&sector| sector != 0);
    Ok(sector.map(|sector| sector.saturating_mul(SECTOR_BYTES)))
}

/// Where each entry of the table starts; 0 if it is unused.
fn first_sectors(image: &File) -> Result<Vec<u64>> {
    let word = |at| field(image, at).map(u32::from_le_bytes);
    let long = |at| field(image, at).map(u64::from_le_bytes);
    if field(image, 510)? != [0x55, 0xaa] {
        return Ok(Vec::new());
    }
    if field(image, SECTOR_BYTES)? != *b"EFI PART" {
        return (0..4).map(|index| word(446 + 16 * index + 8).map(u64::from)).collect();
    }
    let table = long(SECTOR_BYTES + 72)?.saturating_mul(SECTOR_BYTES);
    let (entries, entry_bytes) = (word(SECTOR_BYTES + 80)?, word(SECTOR_BYTES + 84)?);
    let offsets = (0..entries.min(MAX_PARTITIONS)).map(|i| u64::from(i) * u64::from(entry_bytes));
    offsets.map(|offset| long(table.saturating_add(offset + 32))).collect()
}

fn is_ext4(image: &File, start_bytes: u64) -> Result<bool> {
    Ok(field(image, start_bytes.saturating_add(1024 + 56))? == [0x53, 0xef])
}

/// FAT32 has its name further on than the older two.
fn is_fat(image: &File, start_bytes: u64) -> Result<bool> {
    let is_named =
        |at: u64| field(image, start_bytes.saturating_add(at)).map(|name| name == *b"FAT");
    Ok(is_named(54)? || is_named(82)?)
}

/// Zeros, if it is not all inside the image.
fn field<const N: usize>(image: &File, at: u64) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    match image.read_exact_at(&mut bytes, at) {
        Err(e) if matches!(e.kind(), ErrorKind::UnexpectedEof | ErrorKind::InvalidInput) => {
            Ok([0; N])
        }
        result => result.map(|()| bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, test_runner::RngSeed};

    const MBR: (u64, &[u8]) = (510, &[0x55, 0xaa]);
    const GPT: (u64, &[u8]) = (512, b"EFI PART");

    fn ext4_at(sector: u64) -> (u64, &'static [u8]) {
        (sector * 512 + 1080, &[0x53, 0xef])
    }

    fn find(fields: &[(u64, &[u8])]) -> Option<(Option<u32>, u64)> {
        let image = tempfile::tempfile().unwrap();
        fields.iter().for_each(|&(at, bytes)| image.write_all_at(bytes, at).unwrap());
        first_ext4(&image).unwrap().map(|volume| (volume.partition, volume.start_bytes / 512))
    }

    #[test]
    fn an_image_without_a_table_is_one_volume_or_none() {
        assert_eq!(find(&[ext4_at(0)]), Some((None, 0)));
        assert_eq!(find(&[]), None);
    }

    #[test]
    fn the_first_partition_that_holds_ext4_is_chosen() {
        let mbr = [MBR, (454, &[40]), (470, &[80]), (486, &[60]), ext4_at(80), ext4_at(60)];
        assert_eq!(find(&mbr), Some((Some(2), 80)));
        let header = [MBR, GPT, (584, &[2]), (592, &[128]), (596, &[128])];
        let entries = [(1056, &[40][..]), (1056 + 2 * 128, &[90]), ext4_at(90)];
        assert_eq!(find(&[&header[..], &entries].concat()), Some((Some(3), 90)));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn a_table_that_points_anywhere_does_not_hide_the_whole_image(header: [u8; 16]) {
            prop_assert_eq!(find(&[MBR, GPT, (584, &header), ext4_at(0)]), Some((None, 0)));
        }
    }
}
