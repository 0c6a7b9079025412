//! The blocks of a journal. Unlike the rest of the volume, they are big-endian.

use crate::bytes::{array, be32, join, put, put_be32};
use crate::checksum::{crc32c, crc32c_around};
use core::time::Duration;

pub const MAGIC: u32 = 0xc03b_3998;
pub const SUPERBLOCK_BYTES: usize = 1024;

/// The magic number, the kind of block, and the number of its transaction.
const HEADER_BYTES: usize = 12;
const UUID_BYTES: usize = 16;
const COMMIT_CHECKSUM: usize = 16;
const COMMIT_TIME: usize = 48;
const CRC32C: u8 = 4;

// The flags of a tag.
const ESCAPED: u32 = 1;
const SAME_UUID: u32 = 2;
const LAST: u32 = 8;

/// Kinds of block.
pub mod kind {
    pub const DESCRIPTOR: u32 = 1;
    pub const COMMIT: u32 = 2;
    pub const SUPERBLOCK_V1: u32 = 3;
    pub const SUPERBLOCK_V2: u32 = 4;
    pub const REVOKE: u32 = 5;
}

/// Offsets in the superblock.
pub mod field {
    pub const BLOCK_BYTES: usize = 12;
    pub const LENGTH: usize = 16;
    pub const FIRST: usize = 20;
    pub const SEQUENCE: usize = 24;
    pub const START: usize = 28;
    pub const COMPATIBLE: usize = 36;
    pub const INCOMPATIBLE: usize = 40;
    pub const UUID: usize = 48;
    pub const CHECKSUM_KIND: usize = 80;
    pub const CHECKSUM: usize = 252;
}

bitflags::bitflags! {
    /// The features that a replay must know.
    #[derive(Clone, Copy)]
    pub struct Features: u32 {
        const REVOKE = 0x1;
        const WIDE = 0x2;
        const JOURNAL_ASYNC_COMMIT = 0x4;
        const CHECKSUM_V2 = 0x8;
        const CHECKSUM_V3 = 0x10;
        const FAST_COMMIT = 0x20;
    }
}

impl Features {
    pub const SUPPORTED: Self =
        Self::REVOKE.union(Self::WIDE).union(Self::CHECKSUM_V2).union(Self::CHECKSUM_V3);
}

pub fn set_features(superblock: &mut [u8], features: Features) {
    put_be32(superblock, 4, kind::SUPERBLOCK_V2);
    put_be32(superblock, field::COMPATIBLE, 0);
    put_be32(superblock, field::INCOMPATIBLE, features.bits());
    superblock[field::CHECKSUM_KIND] =
        if features.contains(Features::CHECKSUM_V3) { CRC32C } else { 0 };
}

pub fn kind_of(block: &[u8]) -> Option<u32> {
    (be32(block, 0) == MAGIC).then(|| be32(block, 4))
}

pub fn sequence_of(block: &[u8]) -> u32 {
    be32(block, 8)
}

/// How a block starts in the log, where it must not look like one of the journal's own.
pub fn escaped_head(block: &[u8]) -> [u8; 4] {
    if be32(block, 0) == MAGIC { [0; 4] } else { array(block, 0) }
}

fn write_header(block: &mut [u8], kind: u32, sequence: u32) {
    block.fill(0);
    put(block, 0, [MAGIC, kind, sequence].map(u32::to_be_bytes).as_flattened());
}

/// Describes one of the blocks that follow a descriptor.
#[derive(Clone, Copy)]
pub struct Tag {
    pub home: u64,
    pub is_escaped: bool,
    pub checksum: u32,
}

/// The variant of the format that a journal has.
pub struct Format {
    pub features: Features,
    /// What its checksums start from, if it has any.
    pub seed: Option<u32>,
}

impl Format {
    pub fn of(superblock: &[u8]) -> Self {
        let features = match kind_of(superblock) {
            Some(kind::SUPERBLOCK_V2) => {
                Features::from_bits_retain(be32(superblock, field::INCOMPATIBLE))
            }
            _ => Features::empty(),
        };
        let is_summed = features.intersects(Features::CHECKSUM_V2 | Features::CHECKSUM_V3);
        let seed = is_summed.then(|| crc32c(!0, &[&superblock[field::UUID..][..UUID_BYTES]]));
        Self { features, seed }
    }

    fn has(&self, feature: Features) -> bool {
        self.features.contains(feature)
    }

    fn tag_bytes(&self) -> usize {
        if self.has(Features::CHECKSUM_V3) {
            return 16;
        }
        8 + 4 * usize::from(self.has(Features::WIDE))
            + 2 * usize::from(self.has(Features::CHECKSUM_V2))
    }

    /// Where the records of a descriptor or a revoke block end, and its checksum is.
    fn records_end(&self, block_bytes: usize) -> usize {
        block_bytes - if self.seed.is_some() { 4 } else { 0 }
    }

    pub fn tags_per_descriptor(&self, block_bytes: usize) -> usize {
        (self.records_end(block_bytes) - HEADER_BYTES - UUID_BYTES) / self.tag_bytes()
    }

    fn checksum_offset(block: &[u8]) -> usize {
        if kind_of(block) == Some(kind::COMMIT) { COMMIT_CHECKSUM } else { block.len() - 4 }
    }

    /// Whether one of the journal's own blocks has the right checksum.
    pub fn is_sealed(&self, block: &[u8]) -> bool {
        let offset = Self::checksum_offset(block);
        self.seed.is_none_or(|seed| be32(block, offset) == crc32c_around(seed, block, offset))
    }

    fn seal(&self, block: &mut [u8]) {
        if let Some(seed) = self.seed {
            let offset = Self::checksum_offset(block);
            put_be32(block, offset, crc32c_around(seed, block, offset));
        }
    }

    /// Whether a block of transaction `sequence` has the checksum that its tag records.
    pub fn matches(&self, tag: Tag, sequence: u32, block: &[u8]) -> bool {
        let mask = if self.has(Features::CHECKSUM_V3) { !0 } else { 0xffff };
        self.seed.is_none_or(|seed| {
            crc32c(seed, &[&sequence.to_be_bytes(), block]) & mask == tag.checksum
        })
    }

    pub fn tags<'a>(&'a self, block: &'a [u8]) -> impl Iterator<Item = Tag> + 'a {
        let mut rest = &block[HEADER_BYTES..self.records_end(block.len())];
        core::iter::from_fn(move || {
            let tag = rest.get(..self.tag_bytes())?;
            let flags = be32(tag, 4);
            let length = tag.len() + if flags & SAME_UUID == 0 { UUID_BYTES } else { 0 };
            rest = rest.get(length..).filter(|_| flags & LAST == 0).unwrap_or_default();
            Some(Tag {
                home: join(be32(tag, 0), if self.has(Features::WIDE) { be32(tag, 8) } else { 0 }),
                is_escaped: flags & ESCAPED != 0,
                checksum: if self.has(Features::CHECKSUM_V3) { be32(tag, 12) } else { flags >> 16 },
            })
        })
    }

    /// The blocks that a revoke block lists, unless it is malformed.
    pub fn revoked<'a>(&self, block: &'a [u8]) -> Option<impl Iterator<Item = u64> + 'a> {
        let end = be32(block, HEADER_BYTES) as usize;
        let records = block[..self.records_end(block.len())].get(HEADER_BYTES + 4..end)?;
        let number = |record: &[u8]| record.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        Some(records.chunks_exact(if self.has(Features::WIDE) { 8 } else { 4 }).map(number))
    }

    /// Writes a descriptor with at least one tag. Checksums of version 2 are never written.
    pub fn write_descriptor(
        &self,
        block: &mut [u8],
        sequence: u32,
        tags: impl Iterator<Item = Tag>,
    ) {
        write_header(block, kind::DESCRIPTOR, sequence);
        let (mut offset, mut last) = (HEADER_BYTES, HEADER_BYTES);
        for tag in tags {
            let is_first = offset == HEADER_BYTES;
            let flags =
                if is_first { 0 } else { SAME_UUID } | if tag.is_escaped { ESCAPED } else { 0 };
            let words = [tag.home as u32, flags, (tag.home >> 32) as u32, tag.checksum];
            put(block, offset, &words.map(u32::to_be_bytes).as_flattened()[..self.tag_bytes()]);
            last = offset;
            offset += self.tag_bytes() + if is_first { UUID_BYTES } else { 0 };
        }
        put_be32(block, last + 4, be32(block, last + 4) | LAST);
        self.seal(block);
    }

    pub fn write_commit(&self, block: &mut [u8], sequence: u32, date: Duration) {
        write_header(block, kind::COMMIT, sequence);
        put(block, COMMIT_TIME, &date.as_secs().to_be_bytes());
        put_be32(block, COMMIT_TIME + 8, date.subsec_nanos());
        self.seal(block);
    }
}
