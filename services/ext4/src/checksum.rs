//! The CRCs of ext4 and jbd2, which chain from a seed and never invert their result.

use crc::{Algorithm, CRC_16_MODBUS, CRC_32_ISCSI, Crc, NoTable, Table};

const UNINVERTED: Algorithm<u32> = Algorithm { xorout: 0, ..CRC_32_ISCSI };
static CRC32C: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&UNINVERTED);
static CRC16: Crc<u16, NoTable> = Crc::<u16, NoTable>::new(&CRC_16_MODBUS);

/// The CRC-32C of `parts`, going on from `seed`.
pub fn crc32c(seed: u32, parts: &[&[u8]]) -> u32 {
    // The crate reflects the initial value, and a seed is reflected already.
    let mut digest = CRC32C.digest_with_initial(seed.reverse_bits());
    parts.iter().for_each(|part| digest.update(part));
    digest.finalize()
}

/// The CRC-32C of `bytes`, with zeros in place of the four at `field`, where it will be stored.
pub fn crc32c_around(seed: u32, bytes: &[u8], field: usize) -> u32 {
    crc32c(seed, &[&bytes[..field], &[0; 4], &bytes[field + 4..]])
}

/// The CRC-16 of `parts`, as `uninit_bg` uses it.
pub fn crc16(parts: &[&[u8]]) -> u16 {
    let mut digest = CRC16.digest();
    parts.iter().for_each(|part| digest.update(part));
    digest.finalize()
}

/// The checksum that a block should have, and where.
#[derive(Clone, Copy)]
pub struct Seal {
    pub offset: usize,
    pub value: u32,
}
