//! Blocks of metadata in memory, and the means to undo an operation on them.
//!
//! A dirty block belongs to the running transaction, and stays until that commits. A clean one is
//! the same as on the disk, so it can be dropped at any time. Before an operation first changes a
//! block it keeps a copy, so that undoing it needs neither memory nor the disk, and what it has
//! changed can be logged.

use core::ops::Range;
use mortise_fallible::{HashMap, Vec};
use mortise_service::Result;

/// How many buffers for copies are kept between operations.
const SPARE_BUFFERS: usize = 16;

/// What a block holds. One that is reached in two roles is damage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Superblock,
    Descriptors,
    BlockBitmap { group: u32 },
    InodeBitmap { group: u32 },
    Inodes,
    Extents { seed: Option<u32> },
    Indirect,
    Directory { seed: Option<u32> },
    Xattrs,
    Orphans { seed: Option<u32> },
}

pub struct Block {
    pub bytes: Vec<u8>,
    pub role: Role,
    last_use: u64,
    /// The last operation that changed it, if it is dirty.
    changed_by: Option<u64>,
    /// That operation changed no byte outside these.
    pub changed: Range<usize>,
}

/// What a block was before the current operation changed it.
enum Before {
    /// Nothing that matters: the operation made it from zeros.
    Absent,
    Clean(Vec<u8>),
    Dirty(Vec<u8>),
}

pub struct Cache {
    blocks: HashMap<u64, Block>,
    capacity: usize,
    uses: u64,
    /// Every dirty block, and some that have been discarded since.
    dirty: Vec<u64>,
    operation: u64,
    /// What the current operation has changed.
    undo: Vec<(u64, Before)>,
    spare: Vec<Vec<u8>>,
}

impl Cache {
    /// A cache of about `capacity` blocks. The caller keeps the dirty ones to half of that.
    pub fn new(capacity: usize) -> Self {
        Self {
            blocks: HashMap::new(),
            capacity,
            uses: 0,
            dirty: Vec::new(),
            operation: 0,
            undo: Vec::new(),
            spare: Vec::new(),
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn peek(&self, number: u64) -> Option<&Block> {
        self.blocks.get(&number)
    }

    /// A block, which now counts as recently used. Call [`Cache::touch`] before changing it.
    pub fn get(&mut self, number: u64) -> Option<&mut Block> {
        self.uses += 1;
        let block = self.blocks.get_mut(&number)?;
        block.last_use = self.uses;
        Some(block)
    }

    /// Adds a clean block.
    pub fn insert(&mut self, number: u64, role: Role, bytes: Vec<u8>) -> Result<()> {
        if self.blocks.len() >= self.capacity {
            self.evict_older_blocks();
        }
        let (last_use, changed) = (self.uses, 0..bytes.len());
        self.blocks.insert(number, Block { bytes, role, last_use, changed_by: None, changed })?;
        Ok(())
    }

    /// Adds a block of `zeros` as a change of the current operation.
    pub fn insert_new(&mut self, number: u64, role: Role, zeros: Vec<u8>) -> Result<()> {
        self.undo.reserve(1)?;
        self.insert_dirty(number, role, zeros, self.operation)?;
        Ok(self.undo.push((number, Before::Absent))?)
    }

    /// Adds a block that an operation of an earlier instance has changed.
    pub fn restore(&mut self, number: u64, role: Role, bytes: Vec<u8>) -> Result<()> {
        self.insert_dirty(number, role, bytes, u64::MAX)
    }

    fn insert_dirty(&mut self, number: u64, role: Role, bytes: Vec<u8>, by: u64) -> Result<()> {
        self.dirty.reserve(1)?;
        self.insert(number, role, bytes)?;
        self.blocks.get_mut(&number).into_iter().for_each(|block| block.changed_by = Some(by));
        Ok(self.dirty.push(number)?)
    }

    /// Drops the clean blocks that are older than their mean, which needs no list and no memory.
    fn evict_older_blocks(&mut self) {
        let clean = self.blocks.values().filter(|block| block.changed_by.is_none());
        let (count, ages) = clean.fold((0u64, 0u64), |(count, ages), block| {
            (count + 1, ages.saturating_add(self.uses - block.last_use))
        });
        let limit = self.uses - ages / count.max(1);
        self.blocks.retain(|_, block| block.changed_by.is_some() || block.last_use > limit);
    }

    pub fn evict_clean_blocks(&mut self) {
        self.blocks.retain(|_, block| block.changed_by.is_some());
    }

    /// Notes that the current operation is about to change `part` of a block.
    pub fn touch(&mut self, number: u64, part: Range<usize>) -> Result<()> {
        let Some(block) = self.blocks.get_mut(&number) else { return Ok(()) };
        if block.changed_by == Some(self.operation) {
            block.changed = block.changed.start.min(part.start)..block.changed.end.max(part.end);
            return Ok(());
        }
        self.undo.reserve(1)?;
        let mut copy = self.spare.pop().unwrap_or_default();
        copy.clear();
        copy.extend_from_slice(&block.bytes)?;
        let before = if block.changed_by.is_some() {
            Before::Dirty(copy)
        } else {
            self.dirty.push(number)?;
            Before::Clean(copy)
        };
        (block.changed_by, block.changed) = (Some(self.operation), part);
        Ok(self.undo.push((number, before))?)
    }

    /// Each block that the current operation has changed, and its bytes before unless it is new.
    pub fn changes(&self) -> impl Iterator<Item = (u64, &Block, Option<&[u8]>)> {
        self.undo.iter().filter_map(|(number, before)| {
            let old = match before {
                Before::Absent => None,
                Before::Clean(copy) | Before::Dirty(copy) => Some(&copy[..]),
            };
            Some((*number, self.peek(*number)?, old))
        })
    }

    /// How many blocks the current operation has changed.
    pub fn touched(&self) -> usize {
        self.undo.len()
    }

    /// Ends the current operation, and keeps its changes.
    pub fn keep(&mut self) {
        self.operation += 1;
        for (_, before) in self.undo.drain(..) {
            if let Before::Clean(copy) | Before::Dirty(copy) = before
                && self.spare.len() < SPARE_BUFFERS
            {
                // With no room to keep it, the buffer is just freed.
                let _ = self.spare.push(copy);
            }
        }
    }

    /// Ends the current operation as if it had never begun.
    pub fn undo(&mut self) {
        self.operation += 1;
        for (number, before) in self.undo.drain(..) {
            if let (Before::Dirty(copy), Some(block)) = (before, self.blocks.get_mut(&number)) {
                block.bytes = copy;
            } else {
                self.blocks.remove(&number);
                self.dirty.pop();
            }
        }
    }

    /// Drops blocks that have been freed, so that they are never written. Not during an operation.
    pub fn discard(&mut self, range: Range<u64>) {
        if range.end - range.start > self.blocks.len() as u64 {
            self.blocks.retain(|number, _| !range.contains(number));
        } else {
            range.for_each(|number| drop(self.blocks.remove(&number)));
        }
    }

    /// The dirty blocks. The list is exact only after [`Cache::sort_dirty`].
    pub fn dirty(&self) -> &[u64] {
        &self.dirty
    }

    pub fn is_dirty(&self, number: u64) -> bool {
        self.peek(number).is_some_and(|block| block.changed_by.is_some())
    }

    pub fn sort_dirty(&mut self) {
        self.dirty.sort_unstable();
        let mut previous = None;
        self.dirty.retain(|&number| {
            previous.replace(number) != Some(number)
                && self.blocks.get(&number).is_some_and(|block| block.changed_by.is_some())
        });
    }

    /// The contents of those of `numbers` that are here.
    pub fn contents<'a>(&'a self, numbers: &'a [u64]) -> impl Iterator<Item = (u64, &'a [u8])> {
        numbers.iter().filter_map(|&number| Some((number, &self.peek(number)?.bytes[..])))
    }

    /// Notes that every dirty block has been written.
    pub fn mark_clean(&mut self) {
        for number in self.dirty.drain(..) {
            if let Some(block) = self.blocks.get_mut(&number) {
                block.changed_by = None;
            }
        }
    }
}
