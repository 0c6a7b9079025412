//! Transfers of sectors, on a drive whose blocks may be larger.

use crate::Drive;
use mortise_fallible::Vec;
use mortise_interfaces::disks::SECTOR_BYTES;
use mortise_service::{Context, Result, Sink, Source};

pub struct Sectors<D> {
    pub drive: D,
    /// One block, for a transfer of part of it.
    block: Vec<u8>,
}

/// A step of a transfer.
struct Piece {
    /// Where its first block starts.
    sector: u64,
    /// Where it starts in that block, if it is less than the block.
    skip: Option<usize>,
    /// Its place in the transfer.
    done: usize,
    bytes: usize,
}

fn pieces(block_bytes: usize, sector: u64, total: usize) -> impl Iterator<Item = Piece> {
    let mut done = 0;
    core::iter::from_fn(move || {
        let (sector, left) = (sector + (done / SECTOR_BYTES) as u64, total - done);
        let skip = (sector as usize * SECTOR_BYTES) & (block_bytes - 1);
        let is_part = skip != 0 || left < block_bytes;
        let bytes = if is_part { left.min(block_bytes - skip) } else { left & !(block_bytes - 1) };
        let sector = sector - (skip / SECTOR_BYTES) as u64;
        let piece = Piece { sector, skip: is_part.then_some(skip), done, bytes };
        done += bytes;
        (bytes != 0).then_some(piece)
    })
}

impl<D: Drive> Sectors<D> {
    pub fn new(drive: D) -> Result<Self> {
        let mut block = Vec::new();
        block.resize_with(drive.block_bytes(), || 0)?;
        Ok(Self { drive, block })
    }

    pub fn read(&mut self, cx: &Context, sector: u64, mut into: Sink<'_>) -> Result<()> {
        pieces(self.block.len(), sector, into.len()).try_for_each(|piece| {
            let into = into.reborrow().skip(piece.done).take(piece.bytes);
            let Some(skip) = piece.skip else { return self.drive.read(cx, piece.sector, into) };
            self.drive.read(cx, piece.sector, self.block[..].as_mut().into())?;
            cx.copy_all(into, &self.block[skip..][..piece.bytes])
        })
    }

    pub fn write(&mut self, cx: &Context, sector: u64, from: Source<'_>) -> Result<()> {
        pieces(self.block.len(), sector, from.len()).try_for_each(|piece| {
            let from = from.skip(piece.done).take(piece.bytes);
            let Some(skip) = piece.skip else { return self.drive.write(cx, piece.sector, from) };
            self.drive.read(cx, piece.sector, self.block[..].as_mut().into())?;
            cx.copy_all(&mut self.block[skip..], from)?;
            self.drive.write(cx, piece.sector, self.block[..].into())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn pieces_cover_a_transfer_and_only_its_ends_are_parts(order in 0..4, first in 0..40u64, count in 0..40usize) {
            let (block, mut covered) = (SECTOR_BYTES << order, 0);
            let total = count * SECTOR_BYTES;
            for Piece { sector, skip, done, bytes } in pieces(block, first, total) {
                let start = sector as usize * SECTOR_BYTES;
                prop_assert_eq!((done, start % block), (covered, 0));
                prop_assert_eq!(start + skip.unwrap_or(0), first as usize * SECTOR_BYTES + done);
                covered += bytes;
                match skip {
                    Some(skip) => prop_assert!(skip + bytes <= block && (done == 0 || covered == total)),
                    None => prop_assert_eq!(bytes % block, 0),
                }
            }
            prop_assert_eq!(covered, total);
        }
    }
}
