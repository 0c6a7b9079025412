//! Who may take the free blocks.
//!
//! `fs` reserves blocks when a program writes, and they are allocated when it writes them back.
//! Reservations live only in memory. A small part of the volume is kept for the maps of reserved
//! blocks, whose size is not known in advance, and for the splitting of extents on a full disk.

use crate::inode::EXTENTS;
use crate::mapping::Backing;
use crate::volume::Volume;
use core::ops::Range;
use mortise_fallible::{HashMap, Vec};
use mortise_interfaces::volumes::Usage;
use mortise_service::{Error, PAGE_BYTES, Result};

const MAX_HEADROOM_BLOCKS: u64 = 4096;

/// The logical blocks that one file has reserved.
#[derive(Default)]
struct Claim {
    /// In order, and not touching each other.
    ranges: Vec<Range<u64>>,
    blocks: u64,
    is_indirect: bool,
}

impl Claim {
    /// Indirect blocks grow too fast for the headroom: by up to three for one block of data.
    fn cost(&self) -> u64 {
        let needs_tables = self.is_indirect && self.ranges.last().is_some_and(|last| last.end > 12);
        self.blocks
            + if needs_tables { self.blocks / 128 + 3 * self.ranges.len() as u64 } else { 0 }
    }

    /// Adds blocks that it does not have.
    fn add(&mut self, new: Range<u64>) -> Result<()> {
        let index = self.ranges.partition_point(|range| range.end < new.start);
        let blocks = new.end - new.start;
        match &mut self.ranges[index..] {
            [before, after, ..] if before.end == new.start && after.start == new.end => {
                before.end = after.end;
                self.ranges.remove(index + 1);
            }
            [before, ..] if before.end == new.start => before.end = new.end,
            [after, ..] if after.start == new.end => after.start = new.start,
            _ => self.ranges.insert(index, new)?,
        }
        self.blocks += blocks;
        Ok(())
    }

    fn remove(&mut self, gone: Range<u64>) {
        let first = self.ranges.partition_point(|range| range.end <= gone.start);
        let end = self.ranges.partition_point(|range| range.start < gone.end);
        // Without memory to split a range, all of it stays reserved until the file is forgotten.
        if first >= end || self.ranges.reserve(1).is_err() && end - first == 1 {
            return;
        }
        let rests = [gone.end..self.ranges[end - 1].end, self.ranges[first].start..gone.start];
        self.blocks -=
            self.ranges.drain(first..end).map(|range| range.end - range.start).sum::<u64>();
        for rest in rests.into_iter().filter(|rest| !rest.is_empty()) {
            self.blocks +=
                self.ranges.insert(first, rest.clone()).map_or(0, |()| rest.end - rest.start);
        }
    }
}

#[derive(Default)]
pub struct Reservations {
    claims: HashMap<u32, Claim>,
    /// The sum of their costs.
    claimed: u64,
    /// What is left of the total of an instance that died, whose claims are not known.
    pub inherited: Option<u64>,
}

impl Reservations {
    pub fn total(&self) -> u64 {
        self.claimed + self.inherited.unwrap_or(0)
    }

    /// Notes that a write without a claim has taken blocks.
    pub fn spend_inherited(&mut self, blocks: u64) {
        self.inherited = self.inherited.map(|left| left.saturating_sub(blocks));
    }

    pub fn blocks_of(&self, file: u32) -> u64 {
        self.claims.get(&file).map_or(0, |claim| claim.blocks)
    }

    /// Whether a file has reserved block `logical`, and for how many blocks from it that holds.
    pub fn at(&self, file: u32, logical: u64) -> (bool, u64) {
        let ranges = self.claims.get(&file).map_or(&[][..], |claim| &claim.ranges);
        match ranges.get(ranges.partition_point(|range| range.end <= logical)) {
            Some(range) if range.start <= logical => (true, range.end - logical),
            next => (false, next.map_or(u64::MAX, |range| range.start) - logical),
        }
    }

    pub fn release(&mut self, file: u32, range: Range<u64>) {
        if !range.is_empty() && self.claims.contains_key(&file) {
            // It cannot fail, since the claim exists.
            let _ = self.edit(file, |claim| claim.remove(range));
        }
    }

    fn edit<T>(&mut self, file: u32, edit: impl FnOnce(&mut Claim) -> T) -> Result<T> {
        if !self.claims.contains_key(&file) {
            self.claims.insert(file, Claim::default())?;
        }
        let claim = self.claims.get_mut(&file).ok_or(Error::NOMEM)?;
        self.claimed -= claim.cost();
        let value = edit(claim);
        self.claimed += claim.cost();
        if claim.ranges.is_empty() {
            self.claims.remove(&file);
        }
        Ok(value)
    }
}

impl Volume {
    fn blocks_kept_from_root(&self) -> u64 {
        self.reservations.total() + (self.layout.blocks / 50).min(MAX_HEADROOM_BLOCKS)
    }

    /// How many free blocks the caller may not take.
    pub fn blocks_kept_from_caller(&self) -> u64 {
        let is_root = [0, self.layout.root_user].contains(&self.device.cx.caller.identity.user);
        self.blocks_kept_from_root() + if is_root { 0 } else { self.layout.root_blocks }
    }

    pub fn usage(&self) -> Usage {
        let free = self.totals.free_blocks;
        Usage {
            block_bytes: self.layout.block_bytes as u32,
            blocks: self.layout.blocks,
            free_blocks: free.saturating_sub(self.reservations.total()),
            available_blocks: free
                .saturating_sub(self.blocks_kept_from_root() + self.layout.root_blocks),
            inodes: self.layout.inodes.into(),
            free_inodes: self.totals.free_inodes.into(),
        }
    }

    pub fn reserve(&mut self, file: u32, offset: u64, bytes: u64) -> Result<()> {
        self.check_writable()?;
        let inode = self.regular_file(file)?;
        let (page, size) = (PAGE_BYTES as u64, self.layout.block_size());
        let end = self.end_of(&inode, offset, bytes)?.next_multiple_of(page);
        let end = if bytes == 0 {
            0
        } else {
            end.min(self.max_bytes(inode.raw.flags.get())).div_ceil(size)
        };
        let (mut logical, mut holes) = (offset / page * page / size, Vec::new());
        while logical < end {
            let (run, (is_reserved, alike)) =
                (self.map(&inode, logical)?, self.reservations.at(file, logical));
            let next = end.min(logical + run.blocks.min(alike));
            if run.backing == Backing::Hole && !is_reserved {
                holes.push(logical..next)?;
            }
            logical = next;
        }
        if holes.is_empty() {
            return Ok(());
        }
        let mut added = 0;
        let result = self.reservations.edit(file, |claim| {
            claim.is_indirect = !inode.has(EXTENTS);
            holes.iter().try_for_each(|hole| claim.add(hole.clone()).map(|()| added += 1))
        })?;
        let fits = self.blocks_kept_from_caller() <= self.totals.free_blocks;
        result.and(if fits { Ok(()) } else { Err(Error::NOSPC) }).inspect_err(|_| {
            holes.drain(..added).for_each(|hole| self.reservations.release(file, hole));
        })
    }
}
