//! One node of an extent tree: a header, then entries of twelve bytes, in the order of their keys.
//!
//! A node is checked by [`is_extent_node`] when it is read, and the rest relies on that.

use super::{Contents, END};
use crate::bytes::{join, le16, le32, put, put_le16, put_le32};
use crate::checksum::{Seal, crc32c};
use crate::volume::Malformed;
use core::ops::Range;

pub const MAX_DEPTH: usize = 5;

const MAGIC: u16 = 0xf30a;
const COUNT: usize = 2;
const CAPACITY: usize = 4;
const DEPTH: usize = 6;
/// The size of the header too.
const ENTRY_BYTES: usize = 12;
/// A length above this is that of an unwritten extent, plus this.
const MAX_WRITTEN: u16 = 1 << 15;

/// An extent in a leaf, or a child in any other node. Both start with their first logical block.
pub type Entry = [u8; ENTRY_BYTES];

#[derive(Clone, Copy)]
pub struct Extent {
    pub logical: u64,
    pub physical: u64,
    pub blocks: u64,
    pub contents: Contents,
}

impl Extent {
    pub fn max_blocks(contents: Contents) -> u64 {
        u64::from(MAX_WRITTEN) - u64::from(contents == Contents::Unwritten)
    }

    pub fn decode(entry: &Entry) -> Self {
        let (blocks, contents) = match le16(entry, 4) {
            length @ ..=MAX_WRITTEN => (length, Contents::Written),
            length => (length - MAX_WRITTEN, Contents::Unwritten),
        };
        let physical = join(le32(entry, 8), le16(entry, 6));
        Self { logical: key(entry), physical, blocks: blocks.into(), contents }
    }

    pub fn encode(self) -> Entry {
        let mut entry = Entry::default();
        let bias = if self.contents == Contents::Unwritten { MAX_WRITTEN } else { 0 };
        put_le32(&mut entry, 0, self.logical as u32);
        put_le16(&mut entry, 4, self.blocks as u16 + bias);
        put_le16(&mut entry, 6, (self.physical >> 32) as u16);
        put_le32(&mut entry, 8, self.physical as u32);
        entry
    }

    pub fn end(self) -> u64 {
        self.logical + self.blocks
    }

    /// The part that maps `range`, if that is not empty.
    pub fn part(self, range: Range<u64>) -> Option<Self> {
        (!range.is_empty()).then(|| Self {
            logical: range.start,
            physical: self.physical + (range.start - self.logical),
            blocks: range.end - range.start,
            ..self
        })
    }

    /// One extent for this and the next, if there can be one.
    pub fn join(self, next: Self) -> Option<Self> {
        let blocks = self.blocks + next.blocks;
        (self.end() == next.logical
            && self.physical + self.blocks == next.physical
            && self.contents == next.contents
            && blocks <= Self::max_blocks(self.contents))
        .then_some(Self { blocks, ..self })
    }
}

pub fn key(entry: &Entry) -> u64 {
    le32(entry, 0).into()
}

/// The block that an entry above the leaves points at.
pub fn child(entry: &Entry) -> u64 {
    join(le32(entry, 4), le16(entry, 8))
}

pub fn child_entry(key: u64, block: u64) -> Entry {
    let mut entry = Entry::default();
    put_le32(&mut entry, 0, key as u32);
    put_le32(&mut entry, 4, block as u32);
    put_le16(&mut entry, 8, (block >> 32) as u16);
    entry
}

/// How many entries a node of this size has room for.
pub fn room(node_bytes: usize) -> usize {
    node_bytes / ENTRY_BYTES - 1
}

/// Makes an empty node, `depth` levels above the leaves.
pub fn initialise(node: &mut [u8], depth: usize) {
    node.fill(0);
    put_le16(node, 0, MAGIC);
    put_le16(node, CAPACITY, room(node.len()) as u16);
    put_le16(node, DEPTH, depth as u16);
}

pub fn depth(node: &[u8]) -> usize {
    le16(node, DEPTH).into()
}

pub fn is_full(node: &[u8]) -> bool {
    le16(node, COUNT) == le16(node, CAPACITY)
}

pub fn entries(node: &[u8]) -> &[Entry] {
    &node.as_chunks().0[1..=le16(node, COUNT).into()]
}

/// Puts `new` in place of the entries in `range`. There must be room.
pub fn splice(node: &mut [u8], range: Range<usize>, new: &[Entry]) {
    let (count, offset) = (entries(node).len(), |index| (index + 1) * ENTRY_BYTES);
    node.copy_within(offset(range.end)..offset(count), offset(range.start + new.len()));
    put(node, offset(range.start), new.as_flattened());
    put_le16(node, COUNT, (count - range.len() + new.len()) as u16);
}

fn has_sound_header(node: &[u8]) -> bool {
    le16(node, 0) == MAGIC
        && (2..=room(node.len())).contains(&le16(node, CAPACITY).into())
        && le16(node, COUNT) <= le16(node, CAPACITY)
        && depth(node) <= MAX_DEPTH
}

/// Whether a node has a sound header, and entries that are in order and do not overlap.
pub fn is_extent_node(node: &[u8]) -> bool {
    let mut next = 0;
    has_sound_header(node)
        && entries(node).iter().all(|entry| {
            let end = if depth(node) == 0 { Extent::decode(entry).end() } else { key(entry) + 1 };
            core::mem::replace(&mut next, end) <= key(entry) && key(entry) < end && end <= END
        })
}

/// The checksum of a node in a block follows the room for its entries.
pub fn seal(seed: u32, node: &[u8]) -> Result<Seal, Malformed> {
    if !has_sound_header(node) {
        return Err(Malformed);
    }
    let offset = (usize::from(le16(node, CAPACITY)) + 1) * ENTRY_BYTES;
    Ok(Seal { offset, value: crc32c(seed, &[&node[..offset]]) })
}
