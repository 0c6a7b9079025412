//! The log of the running transaction, from which the next instance rebuilds it if this one dies.
//!
//! It holds the bytes that each operation changed, and not the request. So redoing it makes no
//! choice: files keep their numbers, blocks and times, and their data is on the disk already. `fs`
//! keeps the log. Here is only the part that it has yet to copy.

use crate::bytes::{ZEROS, zeros};
use crate::cache::{Block, Cache, Role};
use crate::volume::Volume;
use core::ops::Range;
use mortise_fallible::Vec;
use mortise_interfaces::volumes::{LOG_BYTES, Progress};
use mortise_service::{Error, Result, Sink, Source};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, transmute};

/// Blocks are compared and logged in pieces of this size. A group's descriptor is never split, so
/// it matches its checksum whichever version of its block the log is redone on.
const PIECE_BYTES: usize = 64;

/// Few operations log more. One that does not fit is undone, and runs again after a commit.
const USUAL_OPERATION_BYTES: usize = 32 << 10;

/// Names a commit, by the superblock's count of KiB written. Each adds its size, to an even total.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Commit(pub u64);

impl Commit {
    pub fn next(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes as u64 / 1024 + 1) & !1)
    }

    /// What the superblock says while blocks are written that nothing could mend.
    pub fn unfinished(self) -> Self {
        Self(self.0 | 1)
    }

    pub fn is_unfinished(self) -> bool {
        self == self.unfinished()
    }
}

/// What a record says.
mod kind {
    /// Block `number` has the `bytes` that follow at `offset`.
    pub const PATCH: u8 = 0;
    /// Block `number` starts as zeros.
    pub const NEW: u8 = 1;
    /// `detail` blocks from `number` on are free.
    pub const FREED: u8 = 2;
    /// The list of orphans starts at inode `detail`.
    pub const ORPHANS: u8 = 3;
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    kind: u8,
    role: u8,
    /// For a block, the group or the seed of its role.
    detail: U32,
    number: U64,
    offset: U16,
    bytes: U16,
}

/// Every role, with `detail` as its group or its seed. A record has a position in this list.
fn roles(detail: u32) -> [Role; 13] {
    let (group, seed) = (detail, Some(detail));
    [
        Role::Inodes,
        Role::Descriptors,
        Role::InodeBitmap { group },
        Role::BlockBitmap { group },
        Role::Directory { seed },
        Role::Directory { seed: None },
        Role::Extents { seed },
        Role::Extents { seed: None },
        Role::Orphans { seed },
        Role::Orphans { seed: None },
        Role::Indirect,
        Role::Xattrs,
        Role::Superblock,
    ]
}

impl Record {
    fn new(kind: u8, number: u64, detail: u32) -> Self {
        Self { kind, number: number.into(), detail: detail.into(), ..Self::new_zeroed() }
    }

    fn for_block(kind: u8, number: u64, role: Role) -> Result<Self> {
        let detail = match role {
            Role::BlockBitmap { group } | Role::InodeBitmap { group } => group,
            Role::Directory { seed } | Role::Extents { seed } | Role::Orphans { seed } => {
                seed.unwrap_or(0)
            }
            _ => 0,
        };
        let role = roles(detail).iter().position(|&known| known == role).ok_or(Error::IO)?;
        Ok(Self { role: role as u8, ..Self::new(kind, number, detail) })
    }
}

pub struct Log {
    /// The last commit.
    pub follows: Commit,
    /// How much of the log `fs` has.
    copied: usize,
    /// The rest.
    tail: Vec<u8>,
    /// How much of that is of operations that have ended.
    kept: usize,
}

impl Log {
    pub fn new(follows: Commit) -> Self {
        Self { follows, copied: 0, tail: Vec::new(), kept: 0 }
    }

    /// Empties the log, once `commit` has put all of it on the disk.
    pub fn restart(&mut self, commit: Commit) {
        (self.follows, self.copied, self.kept) = (commit, 0, 0);
        self.tail.clear();
    }

    pub fn is_nearly_full(&self) -> bool {
        self.copied + self.tail.len() > LOG_BYTES - USUAL_OPERATION_BYTES
    }

    pub fn is_ahead_of_copy(&self) -> bool {
        !self.tail.is_empty()
    }

    /// Logs all that the current operation has done so far, or fails with `NOMEM`.
    pub fn record(&mut self, cache: &Cache, freed: &[Range<u64>], first_orphan: u32) -> Result<()> {
        self.undo();
        if cache.touched() == 0 {
            return Ok(());
        }
        for (number, block, old) in cache.changes() {
            let patch = Record::for_block(kind::PATCH, number, block.role)?;
            if old.is_none() {
                self.append(Record { kind: kind::NEW, ..patch }, &[])?;
            }
            self.append_differences(patch, old.unwrap_or(&ZEROS), block)?;
        }
        for blocks in freed {
            let count = u32::try_from(blocks.end - blocks.start).or(Err(Error::IO))?;
            self.append(Record::new(kind::FREED, blocks.start, count), &[])?;
        }
        self.append(Record::new(kind::ORPHANS, 0, first_orphan), &[])
    }

    fn append_differences(&mut self, patch: Record, old: &[u8], block: &Block) -> Result<()> {
        let (old, new) = (old.as_chunks().0, block.bytes.as_chunks().0);
        let (mut next, end) =
            (block.changed.start / PIECE_BYTES, block.changed.end.div_ceil(PIECE_BYTES));
        while next < end {
            let first = next;
            while next < end && differ(&old[next], &new[next]) {
                next += 1;
            }
            if let bytes @ [_, ..] = new[first..next].as_flattened() {
                let (offset, count) = ((first * PIECE_BYTES) as u16, bytes.len() as u16);
                self.append(Record { offset: offset.into(), bytes: count.into(), ..patch }, bytes)?;
            }
            next += 1;
        }
        Ok(())
    }

    fn append(&mut self, record: Record, bytes: &[u8]) -> Result<()> {
        if self.copied + self.tail.len() + size_of::<Record>() + bytes.len() > LOG_BYTES {
            return Err(Error::NOMEM);
        }
        self.tail.extend_from_slice(record.as_bytes())?;
        Ok(self.tail.extend_from_slice(bytes)?)
    }

    /// Ends the current operation, and keeps its records.
    pub fn keep(&mut self) {
        self.kept = self.tail.len();
    }

    /// Drops the records of the current operation.
    pub fn undo(&mut self) {
        self.tail.truncate(self.kept);
    }
}

/// Compares by words and without a branch, since nearly all pieces are the same.
#[inline(always)]
fn differ(old: &[u8; PIECE_BYTES], new: &[u8; PIECE_BYTES]) -> bool {
    let (old, new): ([u64; 8], [u64; 8]) = (transmute!(*old), transmute!(*new));
    (0..old.len()).fold(0, |bits, word| bits | old[word] ^ new[word]) != 0
}

impl Volume {
    pub fn copy_log(&mut self, into: Sink<'_>) -> Result<Progress> {
        let log = &mut self.log;
        if log.is_ahead_of_copy() {
            self.device.cx.copy_all(into.skip(log.copied), &log.tail[..])?;
            (log.copied, log.kept) = (log.copied + log.tail.len(), 0);
            log.tail.clear();
        }
        let reserved_blocks = self.reservations.total();
        Ok(Progress { commit: log.follows.0, log_bytes: log.copied, reserved_blocks })
    }

    /// Makes the running transaction what it was when `log` was copied. Without a journal, the
    /// disk may have some of its blocks already.
    pub fn redo(&mut self, mut log: Source<'_>) -> Result<()> {
        if !log.is_empty() {
            self.restore(self.layout.first_block, Role::Superblock, kind::PATCH)?;
        }
        let (cx, mut record) = (self.device.cx, Record::new_zeroed());
        while !log.is_empty() {
            cx.copy_all(record.as_mut_bytes(), log.take(size_of::<Record>()))?;
            let (number, detail) = (record.number.get(), record.detail.get());
            let bytes = log.skip(size_of::<Record>()).take(record.bytes.into());
            match (record.kind, roles(detail).get(usize::from(record.role))) {
                (kind::PATCH | kind::NEW, Some(&role)) => {
                    let block = self.restore(number, role, record.kind)?;
                    cx.copy_all(block.get_mut(record.offset.into()..).ok_or(Error::IO)?, bytes)?;
                }
                (kind::FREED, _) if self.layout.holds(number, detail.into()) => {
                    self.cache.discard(number..number + u64::from(detail));
                }
                (kind::ORPHANS, _) => self.totals.first_orphan = detail,
                _ => return Err(Error::IO),
            }
            log = log.skip(size_of::<Record>() + bytes.len());
        }
        Ok(())
    }

    /// A block that the log changes. Its checksum was checked by the instance that changed it.
    fn restore(&mut self, number: u64, role: Role, kind: u8) -> Result<&mut [u8]> {
        if !(self.layout.first_block..self.layout.blocks).contains(&number) {
            return Err(Error::IO);
        }
        if !self.cache.is_dirty(number) {
            let mut bytes = zeros(self.layout.block_bytes)?;
            if kind != kind::NEW {
                self.device.read(number * self.layout.block_size(), (&mut bytes[..]).into())?;
            }
            self.cache.restore(number, role, bytes)?;
        }
        Ok(&mut self.cache.get(number).ok_or(Error::IO)?.bytes)
    }
}
