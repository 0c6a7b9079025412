//! The names in one directory: finding, adding and removing them.
//!
//! A directory gets an index when it outgrows its first block. One that has more blocks and no
//! index, as `mke2fs -d` leaves them, is searched from end to end. No directory shrinks.

mod hash;
mod index;
mod listing;
mod records;

pub use records::{Target, seal};

use crate::cache::Role;
use crate::features::{Compatible, Incompatible};
use crate::inode::{INDEXED, Inode};
use crate::mapping::{Backing, Contents};
use crate::volume::{Malformed, Volume, damage};
use hash::Hasher;
use mortise_fallible::Vec;
use mortise_interfaces::files::FileKind::{self, *};
use mortise_service::{Error, Result};
use records::Record;

/// The kinds of file, in the order of their codes, from one.
const KINDS: [FileKind; 7] = [Regular, Directory, Character, Block, Fifo, Socket, Symlink];
/// How many blocks in a row may share a hash. Real collisions never come near it.
const MAX_CHAIN: usize = 64;
/// Without `large_dir`, the length of a directory has 32 bits.
const MAX_BYTES: u64 = 1 << 31;

/// A name that has been found. It stays where it is until a name is added or removed.
#[derive(Clone, Copy)]
pub struct Found {
    pub inode: u32,
    logical: u64,
    offset: usize,
    previous: Option<usize>,
}

impl Volume {
    /// The inode of a directory, or `NOTDIR`.
    pub fn directory(&mut self, number: u32) -> Result<Inode> {
        Some(self.inode(number)?).filter(|inode| inode.kind == Directory).ok_or(Error::NOTDIR)
    }

    /// What a name for `inode` stands for.
    pub fn target(&self, inode: &Inode) -> Target {
        let code =
            KINDS.iter().zip(1..).find(|&(&kind, _)| kind == inode.kind).map(|(_, code)| code);
        let is_recorded = self.layout.incompatible.contains(Incompatible::FILETYPE);
        Target { inode: inode.number, code: code.filter(|_| is_recorded).unwrap_or(0) }
    }

    fn malformed_block(&self, directory: &Inode) -> Error {
        damage!(self, "directory {} has a malformed record", directory.number)
    }

    fn blocks_in(&self, directory: &Inode) -> u64 {
        directory.bytes / self.layout.block_size()
    }

    fn directory_block(&mut self, directory: &Inode, logical: u64) -> Result<&[u8]> {
        let number = self.map_solid(directory, logical)?;
        self.block(number, Role::Directory { seed: directory.seed })
    }

    fn directory_block_mut(&mut self, directory: &Inode, logical: u64) -> Result<&mut [u8]> {
        let number = self.map_solid(directory, logical)?;
        self.block_mut(number, Role::Directory { seed: directory.seed })
    }

    /// The part of a block that its records cover.
    fn area(&mut self, directory: &Inode, logical: u64) -> Result<&[u8]> {
        let block = self.directory_block(directory, logical)?;
        Ok(&block[..records::end(block, directory.seed)])
    }

    fn live_records<'a>(&self, directory: &Inode, area: &'a [u8]) -> Result<Vec<Record<'a>>> {
        let mut live = Vec::new();
        for record in records::all(area) {
            let record = record.map_err(|Malformed| self.malformed_block(directory))?;
            if record.is_live() {
                live.push(record)?;
            }
        }
        Ok(live)
    }

    /// Adds a block of zeros, and returns it with its logical number.
    fn grow_directory(&mut self, directory: &mut Inode) -> Result<(u64, &mut [u8])> {
        let logical = self.blocks_in(directory);
        if directory.bytes >= MAX_BYTES {
            return Err(Error::NOSPC);
        }
        // A tool may have given the directory blocks past its end.
        let physical = match self.map(directory, logical)?.backing {
            Backing::Written(block) => block,
            _ => self.fill(directory, logical..logical + 1, Contents::Written)?.start,
        };
        directory.bytes = (logical + 1) * self.layout.block_size();
        Ok((logical, self.new_block(physical, Role::Directory { seed: directory.seed })?))
    }

    /// The hasher of the index that a directory without one would get if it grew.
    fn future_hasher(&self, directory: &Inode) -> Option<Hasher> {
        let is_eligible = self.layout.compatible.contains(Compatible::DIR_INDEX)
            && self.blocks_in(directory) == 1;
        Hasher::new(&self.layout, self.layout.hash_version).filter(|_| is_eligible)
    }

    /// Gives a new directory its `.` and `..`.
    pub fn start_directory(&mut self, directory: &mut Inode, parent: &Inode) -> Result<()> {
        let dots = [(self.target(directory), &b"."[..]), (self.target(parent), b"..")];
        let seed = directory.seed;
        records::pack(self.grow_directory(directory)?.1, seed, dots);
        Ok(())
    }

    pub fn find(&mut self, directory: &Inode, name: &[u8]) -> Result<Option<Found>> {
        if matches!(name, b"." | b"..") {
            return self.find_in_block(directory, 0, name);
        }
        if !directory.has(INDEXED) {
            let mut blocks = 0..self.blocks_in(directory);
            return blocks
                .find_map(|n| self.find_in_block(directory, n, name).transpose())
                .transpose();
        }
        let mut cursor = self.open_index(directory)?;
        let hash = cursor.hasher.hash(name);
        self.seek_hash(directory, &mut cursor, hash)?;
        for _ in 0..MAX_CHAIN {
            let found = self.find_in_block(directory, cursor.leaf, name)?;
            if found.is_some()
                || !self.next_leaf(directory, &mut cursor, |next| next & !1 == hash)?
            {
                return Ok(found);
            }
        }
        Err(self.malformed_index(directory))
    }

    fn find_in_block(
        &mut self,
        directory: &Inode,
        logical: u64,
        name: &[u8],
    ) -> Result<Option<Found>> {
        match records::find(self.area(directory, logical)?, name) {
            Ok(found) => Ok(found.map(|(record, previous)| Found {
                inode: record.target.inode,
                logical,
                offset: record.offset,
                previous,
            })),
            Err(Malformed) => Err(self.malformed_block(directory)),
        }
    }

    /// Adds a name that the directory does not have.
    pub fn insert(&mut self, directory: &mut Inode, name: &[u8], target: Target) -> Result<()> {
        if !directory.has(INDEXED) {
            for logical in 0..self.blocks_in(directory) {
                if self.insert_in_block(directory, logical, name, target)? {
                    return Ok(());
                }
            }
            if self.future_hasher(directory).is_none() {
                let seed = directory.seed;
                records::pack(self.grow_directory(directory)?.1, seed, [(target, name)]);
                return Ok(());
            }
            self.make_index(directory)?;
        }
        self.insert_indexed(directory, name, target)
    }

    /// Adds a name to one block, and returns whether that had room.
    fn insert_in_block(
        &mut self,
        directory: &Inode,
        logical: u64,
        name: &[u8],
        target: Target,
    ) -> Result<bool> {
        let gap = records::gap(self.area(directory, logical)?, name);
        let Some(gap) = gap.map_err(|Malformed| self.malformed_block(directory))? else {
            return Ok(false);
        };
        records::fill(self.directory_block_mut(directory, logical)?, gap, target, name);
        Ok(true)
    }

    pub fn erase(&mut self, directory: &Inode, name: Found) -> Result<()> {
        records::erase(
            self.directory_block_mut(directory, name.logical)?,
            name.offset,
            name.previous,
        );
        Ok(())
    }

    /// Makes a name stand for another file.
    pub fn retarget(&mut self, directory: &Inode, name: Found, target: Target) -> Result<()> {
        records::retarget(self.directory_block_mut(directory, name.logical)?, name.offset, target);
        Ok(())
    }

    /// Fails with `NOTEMPTY` if a directory has any name but `.` and `..`.
    pub fn check_empty(&mut self, directory: &Inode) -> Result<()> {
        for logical in 0..self.blocks_in(directory) {
            let obstacle = records::all(self.area(directory, logical)?)
                .map(|record| record.map(|record| record.is_live() && !record.is_dot()))
                .find(|is_name| !matches!(is_name, Ok(false)));
            match obstacle {
                Some(Ok(_)) => return Err(Error::NOTEMPTY),
                Some(Err(Malformed)) => return Err(self.malformed_block(directory)),
                None => {}
            }
        }
        Ok(())
    }
}
