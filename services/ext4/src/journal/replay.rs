//! Replays a log that any implementation has left.
//!
//! One pass finds the last committed copy of each block that has not been revoked, and a second
//! writes those home. A crash in between only means that it is done again.

use super::Journal;
use super::format::{self, Features, Format, MAGIC, Tag, field, kind};
use crate::bytes::{be32, put_be32};
use crate::device::Device;
use crate::features::Names;
use crate::volume::{Volume, damage};
use mortise_fallible::{HashMap, Vec};
use mortise_service::{Error, Result};

/// A block in the log.
#[derive(Clone, Copy)]
struct Logged {
    tag: Tag,
    position: u32,
    sequence: u32,
}

/// What has been seen of a transaction whose commit block has not.
#[derive(Default)]
struct Pending {
    blocks: Vec<Logged>,
    /// The positions of its revoke blocks.
    revokes: Vec<u32>,
    is_torn: bool,
}

impl Journal {
    /// Replays the log and empties it. What `volume` has cached is then stale.
    pub fn replay(&mut self, volume: &mut Volume) -> Result<()> {
        let format = Format::of(&self.superblock);
        let unknown = format.features.difference(Features::SUPPORTED);
        if !unknown.is_empty() {
            let names = Names(unknown);
            return Err(volume
                .device
                .refuse(format_args!("the journal has unsupported features:{names}")));
        }
        if volume.device.geometry.read_only {
            volume.device.log(format_args!("cannot replay the journal of a read-only disk"));
            return Err(Error::ROFS);
        }
        let (latest, count) = self.scan(&format, volume)?;
        let mut blocks = Vec::collect(latest.values().copied())?;
        blocks.sort_unstable_by_key(|logged| logged.tag.home);
        for Logged { tag, position, sequence } in blocks {
            self.read(&volume.device, position, &mut volume.scratch)?;
            if tag.home >= volume.layout.blocks || !format.matches(tag, sequence, &volume.scratch) {
                return Err(damage!(volume, "the journal's copy of block {} is damaged", tag.home));
            }
            if tag.is_escaped {
                put_be32(&mut volume.scratch, 0, MAGIC);
            }
            volume.batch.add(&volume.device, tag.home)?.copy_from_slice(&volume.scratch);
        }
        volume.batch.finish(&volume.device)?;
        volume.device.log(format_args!("replayed the journal (transactions: {count})"));
        // Pieces of the next transaction may be in the log, so its number is not used again.
        self.sequence = self.sequence.wrapping_add(count).wrapping_add(1);
        self.clear(&volume.device)
    }

    fn read(&self, device: &Device, position: u32, into: &mut [u8]) -> Result<()> {
        device.read(self.block_at(position) * self.block_bytes as u64, into.into())
    }

    /// The blocks to write home, and how many transactions were committed.
    fn scan(&self, format: &Format, volume: &mut Volume) -> Result<(HashMap<u64, Logged>, u32)> {
        let start = be32(&self.superblock, field::START);
        let mut positions = (start..self.log.end).chain(self.log.start..start);
        let (mut latest, mut pending, mut count) = (HashMap::new(), Pending::default(), 0);
        while let Some(position) = positions.next() {
            self.read(&volume.device, position, &mut volume.scratch)?;
            let (block, sequence) = (&volume.scratch[..], self.sequence.wrapping_add(count));
            match format::kind_of(block).filter(|_| format::sequence_of(block) == sequence) {
                Some(kind::DESCRIPTOR) => {
                    pending.is_torn |= !format.is_sealed(block);
                    for (tag, position) in format.tags(block).zip(&mut positions) {
                        pending.blocks.push(Logged { tag, position, sequence })?;
                    }
                }
                Some(kind::REVOKE) => {
                    pending.is_torn |= !format.is_sealed(block) || format.revoked(block).is_none();
                    pending.revokes.push(position)?;
                }
                Some(kind::COMMIT) if format.is_sealed(block) => {
                    if pending.is_torn {
                        return Err(damage!(
                            volume,
                            "transaction {sequence} of the journal is damaged"
                        ));
                    }
                    self.accept(format, volume, core::mem::take(&mut pending), &mut latest)?;
                    count += 1;
                }
                _ => break,
            }
        }
        Ok((latest, count))
    }

    /// A revoke cancels the copies in its own transaction and in earlier ones.
    fn accept(
        &self,
        format: &Format,
        volume: &mut Volume,
        transaction: Pending,
        latest: &mut HashMap<u64, Logged>,
    ) -> Result<()> {
        for logged in transaction.blocks {
            latest.insert(logged.tag.home, logged)?;
        }
        for position in transaction.revokes {
            self.read(&volume.device, position, &mut volume.scratch)?;
            for home in format.revoked(&volume.scratch).into_iter().flatten() {
                latest.remove(&home);
            }
        }
        Ok(())
    }
}
