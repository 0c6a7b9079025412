//! The journal, in the format of Linux's jbd2.
//!
//! Transactions take turns in the two halves of the log, and each goes through these steps:
//!
//! 1. Write its blocks to its half, and flush. That also makes durable the data that it maps, and
//!    step 3 of the transaction before, which is therefore no longer needed.
//! 2. Write its commit block, point the journal's superblock at it, and flush. If a crash keeps
//!    only one of the two, replay finds the transaction before, or nothing.
//! 3. Write its blocks to their homes. The caller does that.
//!
//! So a replay never reaches back past the last commit, and no block ever has to be revoked.

mod format;
mod replay;

use crate::bytes::{be32, put, put_be32, zeros};
use crate::cache::Cache;
use crate::checksum::{crc32c, crc32c_around};
use crate::device::{Batch, Device};
use crate::features::Incompatible;
use crate::mapping::Backing;
use crate::superblock::Layout;
use crate::volume::{Volume, damage};
use format::{Features, Format, Tag, field, kind};
use mortise_fallible::Vec;
use mortise_interfaces::files::FileKind;
use mortise_service::{Error, Result};

/// The sizes that `mke2fs` allows.
const LENGTHS: core::ops::RangeInclusive<u32> = 1024..=10_240_000;

pub struct Journal {
    /// Where it is: for each run of blocks, the first position and the block that has it.
    runs: Vec<(u32, u64)>,
    block_bytes: usize,
    /// The positions of the log.
    log: core::ops::Range<u32>,
    superblock: Vec<u8>,
    /// The number of the next transaction. Its lowest bit picks the half.
    sequence: u32,
}

impl Journal {
    pub fn open(volume: &mut Volume, number: u32) -> Result<Self> {
        if number == 0 {
            return Err(volume.device.refuse(format_args!("the journal is on another device")));
        }
        let (inode, block_bytes) = (volume.any_inode(number)?, volume.layout.block_bytes);
        let mut superblock = zeros(format::SUPERBLOCK_BYTES)?;
        let offset = volume.map_solid(&inode, 0)? * block_bytes as u64;
        volume.device.read(offset, (&mut superblock[..]).into())?;
        let log = be32(&superblock, field::FIRST)..be32(&superblock, field::LENGTH);
        let start = be32(&superblock, field::START);
        if inode.kind != FileKind::Regular
            || !matches!(
                format::kind_of(&superblock),
                Some(kind::SUPERBLOCK_V1 | kind::SUPERBLOCK_V2)
            )
            || be32(&superblock, field::BLOCK_BYTES) as usize != block_bytes
            || !LENGTHS.contains(&log.end)
            || u64::from(log.end) > volume.layout.blocks
            || !(1..log.end / 2).contains(&log.start)
            || start != 0 && !log.contains(&start)
        {
            return Err(damage!(volume, "the journal has a malformed superblock"));
        }
        if Format::of(&superblock).seed.is_some()
            && be32(&superblock, field::CHECKSUM) != crc32c_around(!0, &superblock, field::CHECKSUM)
        {
            return Err(damage!(volume, "the journal's superblock has a wrong checksum"));
        }
        let (mut runs, mut position) = (Vec::new(), 0);
        while position < log.end {
            let run = volume.map(&inode, position.into())?;
            let Backing::Written(block) = run.backing else {
                return Err(damage!(volume, "the journal has a hole"));
            };
            runs.push((position, block))?;
            position += run.blocks as u32;
        }
        let sequence = be32(&superblock, field::SEQUENCE);
        Ok(Self { runs, block_bytes, log, superblock, sequence })
    }

    pub fn is_empty(&self) -> bool {
        be32(&self.superblock, field::START) == 0
    }

    /// The block of the volume at a position in the journal.
    fn block_at(&self, position: u32) -> u64 {
        let (first, block) = self.runs[self.runs.partition_point(|run| run.0 <= position) - 1];
        block + u64::from(position - first)
    }

    fn half(&self) -> u32 {
        (self.log.end - self.log.start) / 2
    }

    /// The most blocks that a transaction may change. Descriptors and the commit block take the rest.
    pub fn room(&self) -> usize {
        (self.half() - self.half() / 32 - 2) as usize
    }

    /// Empties the log, and chooses the features that Linux would for this volume.
    pub fn prepare(&mut self, device: &Device, layout: &Layout) -> Result<()> {
        if !self.is_empty() {
            // The volume does not need what is there, but it must never pass for something new.
            self.sequence = self.sequence.wrapping_add(self.log.end);
        }
        let mut features = Features::REVOKE;
        features.set(Features::WIDE, layout.incompatible.contains(Incompatible::WIDE));
        features.set(Features::CHECKSUM_V3, layout.seed.is_some());
        format::set_features(&mut self.superblock, features);
        self.clear(device)
    }

    /// Empties the log, once all that has been written home is durable.
    pub fn clear(&mut self, device: &Device) -> Result<()> {
        device.flush()?;
        self.point_at(device, 0)?;
        device.flush()
    }

    /// Says where the log starts. All that changes is in one sector, so a crash cannot tear it.
    fn point_at(&mut self, device: &Device, start: u32) -> Result<()> {
        put_be32(&mut self.superblock, field::SEQUENCE, self.sequence);
        put_be32(&mut self.superblock, field::START, start);
        if Format::of(&self.superblock).seed.is_some() {
            let sum = crc32c_around(!0, &self.superblock, field::CHECKSUM);
            put_be32(&mut self.superblock, field::CHECKSUM, sum);
        }
        device.write(self.block_at(0) * self.block_bytes as u64, self.superblock[..].into())
    }

    /// Makes the dirty blocks of `cache` durable in the log. It allocates nothing.
    pub fn commit(&mut self, device: &Device, batch: &mut Batch, cache: &Cache) -> Result<()> {
        if cache.dirty().len() > self.room() {
            return Err(Error::IO);
        }
        let format = Format::of(&self.superblock);
        let start = self.log.start + self.sequence % 2 * self.half();
        let mut position = start;
        for numbers in cache.dirty().chunks(format.tags_per_descriptor(self.block_bytes)) {
            self.describe(&format, batch.add(device, self.block_at(position))?, cache, numbers);
            position += 1;
            for (_, bytes) in cache.contents(numbers) {
                let copy = batch.add(device, self.block_at(position))?;
                copy.copy_from_slice(bytes);
                put(copy, 0, &format::escaped_head(bytes));
                position += 1;
            }
        }
        batch.finish(device)?;
        device.flush()?;

        let block = batch.add(device, self.block_at(position))?;
        format.write_commit(block, self.sequence, device.cx.date());
        batch.finish(device)?;
        self.point_at(device, start)?;
        self.sequence = self.sequence.wrapping_add(1);
        device.flush()
    }

    /// Makes `block` the descriptor of the blocks with these numbers.
    fn describe(&self, format: &Format, block: &mut [u8], cache: &Cache, numbers: &[u64]) {
        let tags = cache.contents(numbers).map(|(home, bytes)| {
            let head = format::escaped_head(bytes);
            let parts: [&[u8]; 3] = [&self.sequence.to_be_bytes(), &head, &bytes[4..]];
            let checksum = format.seed.map_or(0, |seed| crc32c(seed, &parts));
            Tag { home, is_escaped: head != bytes[..4], checksum }
        });
        format.write_descriptor(block, self.sequence, tags);
    }
}
