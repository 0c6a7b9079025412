//! Listing a directory, from positions that stay good while names come and go.
//!
//! Names move when an index splits a block, so a directory that has an index, or could get one, is
//! listed in the order of its hashes. In any other, names never move, and a position is an offset.

use super::hash::Hasher;
use super::records::Record;
use super::{KINDS, MAX_CHAIN};
use crate::checksum::crc32c;
use crate::inode::{INDEXED, Inode};
use crate::volume::Volume;
use mortise_fallible::Vec;
use mortise_interfaces::files::DirectoryRecord;
use mortise_interfaces::volumes::Listed;
use mortise_service::{Error, Result, Sink};

/// The positions of `.` and `..` come before this one.
const FIRST_NAME: u64 = 2;
/// A listing is handed over in pieces of this size.
const PIECE_BYTES: usize = 4096;

/// The position of a name: its hash, then a second one that tells collisions apart.
fn position_of(hasher: Hasher, record: &Record<'_>) -> u64 {
    match record.name {
        b"." => 0,
        b".." => 1,
        name => {
            (u64::from(hasher.hash(name)) << 31 | u64::from(crc32c(!0, &[name]))).max(FIRST_NAME)
        }
    }
}

/// A listing that is being written.
struct Output<'a> {
    into: Sink<'a>,
    listed: Listed,
    is_full: bool,
}

impl Volume {
    pub fn list(&mut self, directory: u32, position: u64, into: Sink<'_>) -> Result<Listed> {
        let directory = self.directory(directory)?;
        let mut output =
            Output { into, listed: Listed { bytes: 0, next: position }, is_full: false };
        if directory.has(INDEXED) {
            self.list_indexed(&directory, &mut output)?;
        } else if let Some(hasher) = self.future_hasher(&directory) {
            self.list_blocks(&directory, &[0], |record| position_of(hasher, record), &mut output)?;
        } else {
            let size = self.layout.block_size();
            for logical in position / size..self.blocks_in(&directory) {
                let offset = |record: &Record<'_>| logical * size + record.offset as u64;
                self.list_blocks(&directory, &[logical], offset, &mut output)?;
                if output.is_full {
                    break;
                }
            }
        }
        if output.is_full && output.listed.bytes == 0 {
            Err(Error::INVAL)
        } else {
            Ok(output.listed)
        }
    }

    fn list_indexed(&mut self, directory: &Inode, output: &mut Output<'_>) -> Result<()> {
        let mut cursor = self.open_index(directory)?;
        let hasher = cursor.hasher;
        let place = |record: &Record<'_>| position_of(hasher, record);
        if output.listed.next < FIRST_NAME {
            self.list_blocks(directory, &[0], place, output)?;
        }
        let Ok(hash) = u32::try_from(output.listed.next >> 31) else { return Ok(()) };
        self.seek_hash(directory, &mut cursor, hash & !1)?;
        // No sound index leads to more leaves than there are blocks.
        let mut visits = 0..self.blocks_in(directory);
        while !output.is_full {
            // Blocks that share a hash are sorted together.
            let mut chain = Vec::from_slice(&[cursor.leaf])?;
            while chain.len() < MAX_CHAIN
                && self.next_leaf(directory, &mut cursor, |hash| hash & 1 != 0)?
            {
                chain.push(cursor.leaf)?;
            }
            if chain.len() == MAX_CHAIN || visits.nth(chain.len() - 1).is_none() {
                return Err(self.malformed_index(directory));
            }
            self.list_blocks(directory, &chain, place, output)?;
            if !self.next_leaf(directory, &mut cursor, |_| true)? {
                break;
            }
        }
        Ok(())
    }

    /// Adds the names of some blocks that are not yet listed, in the order of their positions.
    fn list_blocks(
        &mut self,
        directory: &Inode,
        blocks: &[u64],
        place: impl Fn(&Record<'_>) -> u64,
        output: &mut Output<'_>,
    ) -> Result<()> {
        // Records never cross the end of a block, so the copies can be read as one.
        let mut areas = Vec::new();
        for &logical in blocks {
            areas.extend_from_slice(self.area(directory, logical)?)?;
        }
        let records = self.live_records(directory, &areas)?;
        let mut records = Vec::collect(records.iter().map(|record| (place(record), record)))?;
        records.retain(|&(position, _)| position >= output.listed.next);
        records.sort_unstable_by_key(|&(position, _)| position);

        let (mut piece, mut filled) = (crate::bytes::zeros(PIECE_BYTES)?, 0);
        for (position, record) in records {
            if record.name.is_empty() || record.name.iter().any(|byte| matches!(byte, b'/' | 0)) {
                return Err(self.malformed_block(directory));
            }
            let kind = match KINDS.get(usize::from(record.target.code).wrapping_sub(1)) {
                Some(&kind) => kind,
                None => self.inode(record.target.inode)?.kind,
            };
            let (inode, next) = (record.target.inode.into(), position + 1);
            let record = DirectoryRecord { inode, next, kind, name: record.name };
            if filled > PIECE_BYTES - 512 {
                self.hand_over(&piece[..core::mem::take(&mut filled)], output)?;
            }
            let room = PIECE_BYTES.min(output.into.len() - output.listed.bytes);
            let Some(length) = record.encode(&mut piece[filled..room]) else {
                output.is_full = true;
                break;
            };
            filled += length;
            output.listed.next = next;
        }
        self.hand_over(&piece[..filled], output)
    }

    fn hand_over(&self, piece: &[u8], output: &mut Output<'_>) -> Result<()> {
        self.device.cx.copy_all(output.into.reborrow().skip(output.listed.bytes), piece)?;
        output.listed.bytes += piece.len();
        Ok(())
    }
}
