//! Integers inside blocks. The caller has made sure that the offsets are in range.

use mortise_fallible::Vec;
use mortise_service::{PAGE_BYTES, Result};

/// As many zeros as the largest block has.
pub static ZEROS: [u8; PAGE_BYTES] = [0; PAGE_BYTES];

/// The `N` bytes at `at`.
pub fn array<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let mut array = [0; N];
    array.copy_from_slice(&bytes[at..at + N]);
    array
}

pub fn le16(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes(array(bytes, at))
}

pub fn le32(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(array(bytes, at))
}

pub fn be32(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(array(bytes, at))
}

pub fn put(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..at + value.len()].copy_from_slice(value);
}

pub fn put_le16(bytes: &mut [u8], at: usize, value: u16) {
    put(bytes, at, &value.to_le_bytes());
}

pub fn put_le32(bytes: &mut [u8], at: usize, value: u32) {
    put(bytes, at, &value.to_le_bytes());
}

pub fn put_be32(bytes: &mut [u8], at: usize, value: u32) {
    put(bytes, at, &value.to_be_bytes());
}

/// A number whose halves are stored apart.
pub fn join(low: impl Into<u32>, high: impl Into<u32>) -> u64 {
    u64::from(high.into()) << 32 | u64::from(low.into())
}

/// A buffer of zeros.
pub fn zeros(length: usize) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    buffer.resize_with(length, || 0)?;
    Ok(buffer)
}
