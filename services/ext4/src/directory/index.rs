//! The hashed index of a large directory: a shallow tree of tables over its blocks of names.
//!
//! The tables hide in room that a reader without indexes skips: the root behind `..` in the first
//! block, and the others behind a vacant record. An entry of a table is a hash and a logical block.
//! An odd hash says that names with the even one below it may be in the block before too.

use super::hash::Hasher;
use super::records::{self, Target};
use crate::bytes::{le16, le32, put, put_le16};
use crate::checksum::{Seal, crc32c};
use crate::features::Incompatible;
use crate::inode::{INDEXED, Inode};
use crate::volume::{Malformed, Volume, damage};
use mortise_fallible::Vec;
use mortise_service::{Error, Result};

const MAX_LEVELS: usize = 3;
const ENTRY_BYTES: usize = 8;
/// The room of `.`, and where `..` is.
const DOT_BYTES: usize = 12;
// Offsets in the root.
const HASH_VERSION: usize = 28;
const INFO_BYTES: usize = 29;
const LEVELS_BELOW: usize = 30;
const ROOT_TABLE: usize = 32;
const INNER_TABLE: usize = 8;

type Entry = [u8; ENTRY_BYTES];

/// Where a block's table is, if its records leave room for nothing else.
pub fn table_offset(block: &[u8]) -> Option<usize> {
    let span = |offset: usize| usize::from(le16(block, offset + 4));
    match span(0) {
        DOT_BYTES if span(DOT_BYTES) == block.len() - DOT_BYTES => Some(ROOT_TABLE),
        whole if whole == block.len() => Some(INNER_TABLE),
        _ => None,
    }
}

/// A table whose counts have been checked. They take the place of the first entry's hash.
#[derive(Clone, Copy, Default)]
struct Table {
    offset: usize,
    capacity: usize,
    count: usize,
}

impl Table {
    fn empty(offset: usize, block_bytes: usize, seed: Option<u32>) -> Self {
        let capacity = (block_bytes - offset) / ENTRY_BYTES - usize::from(seed.is_some());
        Self { offset, capacity, count: 0 }
    }

    fn parse(block: &[u8], seed: Option<u32>) -> Option<Self> {
        let empty = Self::empty(table_offset(block)?, block.len(), seed);
        let count = usize::from(le16(block, empty.offset + 2));
        let is_sound = usize::from(le16(block, empty.offset)) == empty.capacity
            && (1..=empty.capacity).contains(&count);
        is_sound.then_some(Self { count, ..empty })
    }

    fn at(self, index: usize) -> usize {
        self.offset + index * ENTRY_BYTES
    }

    fn entries(self, block: &[u8]) -> &[Entry] {
        block[self.offset..self.at(self.count)].as_chunks().0
    }

    /// Makes these the entries, but for the first one's hash.
    fn write(self, block: &mut [u8], entries: &[Entry]) {
        put(block, self.offset, entries.as_flattened());
        put_le16(block, self.offset, self.capacity as u16);
        put_le16(block, self.offset + 2, entries.len() as u16);
    }
}

fn entry(hash: u32, logical: u64) -> Entry {
    (logical << 32 | u64::from(hash)).to_le_bytes()
}

fn child(entry: &Entry) -> u64 {
    (le32(entry, 4) & 0x0fff_ffff).into()
}

pub fn seal(seed: u32, block: &[u8]) -> Result<Seal, Malformed> {
    let table = Table::parse(block, Some(seed)).ok_or(Malformed)?;
    let tail = table.at(table.capacity);
    let value = crc32c(seed, &[&block[..table.at(table.count)], &block[tail..tail + 4], &[0; 4]]);
    Ok(Seal { offset: tail + 4, value })
}

#[derive(Clone, Copy, Default)]
struct Step {
    logical: u64,
    table: Table,
    index: usize,
}

/// A way from the root to a block of names.
pub struct Cursor {
    pub hasher: Hasher,
    /// The logical block of names.
    pub leaf: u64,
    steps: [Step; MAX_LEVELS],
    levels: usize,
}

impl Volume {
    pub(super) fn malformed_index(&self, directory: &Inode) -> Error {
        damage!(self, "directory {} has a malformed index", directory.number)
    }

    fn max_levels(&self) -> usize {
        if self.layout.incompatible.contains(Incompatible::LARGE_DIR) { MAX_LEVELS } else { 2 }
    }

    /// A cursor that points nowhere yet.
    pub(super) fn open_index(&mut self, directory: &Inode) -> Result<Cursor> {
        let root = self.directory_block(directory, 0)?;
        let (version, levels) = (root[HASH_VERSION], usize::from(root[LEVELS_BELOW]) + 1);
        let is_sound = root[INFO_BYTES] == 8 && levels <= self.max_levels();
        let hasher = Hasher::new(&self.layout, version).filter(|_| is_sound);
        let hasher = hasher.ok_or_else(|| self.malformed_index(directory))?;
        Ok(Cursor { hasher, leaf: 0, steps: Default::default(), levels })
    }

    /// Points a cursor at the first block that can hold names with this hash.
    pub(super) fn seek_hash(
        &mut self,
        directory: &Inode,
        cursor: &mut Cursor,
        hash: u32,
    ) -> Result<()> {
        let choose =
            |entries: &[Entry]| entries[1..].partition_point(|entry| le32(entry, 0) <= hash);
        self.walk_down(directory, cursor, 0, 0, choose)
    }

    fn walk_down(
        &mut self,
        directory: &Inode,
        cursor: &mut Cursor,
        from_level: usize,
        mut logical: u64,
        choose: impl Fn(&[Entry]) -> usize,
    ) -> Result<()> {
        for level in from_level..cursor.levels {
            let block = self.directory_block(directory, logical)?;
            let offset = if level == 0 { ROOT_TABLE } else { INNER_TABLE };
            let Some(table) = Table::parse(block, directory.seed).filter(|t| t.offset == offset)
            else {
                return Err(self.malformed_index(directory));
            };
            let index = choose(table.entries(block));
            cursor.steps[level] = Step { logical, table, index };
            logical = child(&table.entries(block)[index]);
        }
        cursor.leaf = logical;
        if logical == 0 { Err(self.malformed_index(directory)) } else { Ok(()) }
    }

    /// Moves to the next block of names, if there is one and `accept` likes the hash that starts it.
    pub(super) fn next_leaf(
        &mut self,
        directory: &Inode,
        cursor: &mut Cursor,
        accept: impl FnOnce(u32) -> bool,
    ) -> Result<bool> {
        let steps = &mut cursor.steps[..cursor.levels];
        let Some(level) = steps.iter().rposition(|step| step.index + 1 < step.table.count) else {
            return Ok(false);
        };
        let step = &mut steps[level];
        let next =
            step.table.entries(self.directory_block(directory, step.logical)?)[step.index + 1];
        if !accept(le32(&next, 0)) {
            return Ok(false);
        }
        step.index += 1;
        self.walk_down(directory, cursor, level + 1, child(&next), |_| 0).map(|()| true)
    }

    /// Gives a directory of one block an index, and moves its names to a second.
    pub(super) fn make_index(&mut self, directory: &mut Inode) -> Result<()> {
        let old = Vec::from_slice(self.area(directory, 0)?)?;
        let names = self.live_records(directory, &old)?;
        let (dots, names) = match &names[..] {
            [this, parent, names @ ..] if this.name == b"." && parent.name == b".." => {
                ([this, parent], names)
            }
            _ => return Err(self.malformed_block(directory)),
        };
        let (seed, version) = (directory.seed, self.layout.hash_version);
        let (leaf, block) = self.grow_directory(directory)?;
        records::pack(block, seed, names.iter().map(|record| (record.target, record.name)));

        let root = self.directory_block_mut(directory, 0)?;
        root.fill(0);
        records::write(root, 0, DOT_BYTES, dots[0].target, b".");
        records::write(root, DOT_BYTES, root.len() - DOT_BYTES, dots[1].target, b"..");
        (root[HASH_VERSION], root[INFO_BYTES]) = (version, 8);
        Table::empty(ROOT_TABLE, root.len(), seed).write(root, &[entry(0, leaf)]);
        directory.raw.flags |= INDEXED;
        Ok(())
    }

    /// Adds a name that the directory does not have.
    pub(super) fn insert_indexed(
        &mut self,
        directory: &mut Inode,
        name: &[u8],
        target: Target,
    ) -> Result<()> {
        // Each turn splits one block, from the top down. A long name can take two splits of a leaf.
        for _ in 0..4 * MAX_LEVELS {
            let mut cursor = self.open_index(directory)?;
            let hash = cursor.hasher.hash(name);
            self.seek_hash(directory, &mut cursor, hash)?;
            if self.insert_in_block(directory, cursor.leaf, name, target)? {
                return Ok(());
            }
            let steps = &cursor.steps[..cursor.levels];
            match steps.iter().rposition(|step| step.table.count < step.table.capacity) {
                Some(level) if level + 1 == steps.len() => self.split_leaf(directory, &cursor)?,
                Some(level) => self.split_table(directory, steps[level], steps[level + 1])?,
                None if steps.len() < self.max_levels() => self.deepen(directory, steps[0])?,
                None => return Err(Error::NOSPC),
            }
        }
        Err(self.malformed_index(directory))
    }

    /// Moves the half of a block's names that has the higher hashes to a new block.
    fn split_leaf(&mut self, directory: &mut Inode, cursor: &Cursor) -> Result<()> {
        let old = Vec::from_slice(self.area(directory, cursor.leaf)?)?;
        let names = self.live_records(directory, &old)?;
        let mut names =
            Vec::collect(names.iter().map(|r| (cursor.hasher.hash(r.name), r.target, r.name)))?;
        if names.len() < 2 || table_offset(self.directory_block(directory, cursor.leaf)?).is_some()
        {
            return Err(self.malformed_index(directory));
        }
        names.sort_unstable_by_key(|&(hash, ..)| hash);
        let sizes = || names.iter().map(|(.., name)| records::size(name));
        let mut room = sizes().sum::<usize>() / 2;
        let kept =
            sizes().take_while(|&size| room.checked_sub(size).map(|rest| room = rest).is_some());
        let (low, high) = names.split_at(kept.count().max(1));
        let hash = high[0].0 | u32::from(low[low.len() - 1].0 == high[0].0);

        let seed = directory.seed;
        let block = self.directory_block_mut(directory, cursor.leaf)?;
        records::pack(block, seed, low.iter().map(|&(_, target, name)| (target, name)));
        let (new, block) = self.grow_directory(directory)?;
        records::pack(block, seed, high.iter().map(|&(_, target, name)| (target, name)));
        self.insert_after(directory, cursor.steps[cursor.levels - 1], entry(hash, new))
    }

    fn split_table(&mut self, directory: &mut Inode, parent: Step, full: Step) -> Result<()> {
        let entries =
            Vec::from_slice(full.table.entries(self.directory_block(directory, full.logical)?))?;
        let (low, high) = entries.split_at(entries.len() / 2);
        full.table.write(self.directory_block_mut(directory, full.logical)?, low);
        let new = self.add_table(directory, high)?;
        self.insert_after(directory, parent, entry(le32(&high[0], 0), new))
    }

    /// Moves the root's entries to a new table below it.
    fn deepen(&mut self, directory: &mut Inode, root: Step) -> Result<()> {
        let entries = Vec::from_slice(root.table.entries(self.directory_block(directory, 0)?))?;
        let new = self.add_table(directory, &entries)?;
        let block = self.directory_block_mut(directory, 0)?;
        root.table.write(block, &[entry(0, new)]);
        block[LEVELS_BELOW] += 1;
        Ok(())
    }

    fn add_table(&mut self, directory: &mut Inode, entries: &[Entry]) -> Result<u64> {
        let seed = directory.seed;
        let (logical, block) = self.grow_directory(directory)?;
        records::write(block, 0, block.len(), Target::default(), b"");
        Table::empty(INNER_TABLE, block.len(), seed).write(block, entries);
        Ok(logical)
    }

    /// Adds an entry after the one that `step` follows, in a table that has room.
    fn insert_after(&mut self, directory: &Inode, step: Step, new: Entry) -> Result<()> {
        let (table, at) = (step.table, step.table.at(step.index + 1));
        let block = self.directory_block_mut(directory, step.logical)?;
        block.copy_within(at..table.at(table.count), at + ENTRY_BYTES);
        put(block, at, &new);
        put_le16(block, table.offset + 2, table.count as u16 + 1);
        Ok(())
    }
}
