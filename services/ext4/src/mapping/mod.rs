//! Where a file's blocks are, by extents or by the indirect blocks of ext2.
//!
//! A block of a file is called *logical*, and a block of the volume *physical*.

mod extents;
mod indirect;
mod node;

pub use node::{is_extent_node, seal};

use crate::features::{ForWriting, Incompatible};
use crate::inode::{EXTENTS, Inode};
use crate::volume::{Volume, damage};
use core::ops::Range;
use mortise_service::Result;
use node::Extent;

/// No file has a logical block from here on.
pub const END: u64 = 1 << 32;

/// What stands behind logical blocks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backing {
    Hole,
    /// Physical blocks from this one on, which read as zeros.
    Unwritten(u64),
    /// Physical blocks from this one on.
    Written(u64),
}

/// One or more logical blocks in a row that are alike.
#[derive(Clone, Copy)]
pub struct Run {
    pub backing: Backing,
    pub blocks: u64,
}

/// What newly allocated blocks hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    /// What the caller writes to them in the same operation.
    Written,
    /// Zeros. Only extents can say so.
    Unwritten,
}

impl Volume {
    /// Gives a new inode an empty map, of the best kind that the volume has.
    pub fn start_map(&self, inode: &mut Inode) {
        if self.layout.incompatible.contains(Incompatible::EXTENT) {
            inode.raw.flags |= EXTENTS;
            node::initialise(&mut inode.raw.map, 0);
        }
    }

    /// The greatest length of a file with such flags.
    pub fn max_bytes(&self, flags: u32) -> u64 {
        let (features, size) = (self.layout.for_writing, self.layout.block_size());
        let blocks = if flags & EXTENTS != 0 { END - 1 } else { indirect::max_blocks(size) };
        if !features.contains(ForWriting::LARGE_FILE) {
            i32::MAX as u64
        } else if features.contains(ForWriting::HUGE_FILE) {
            blocks * size
        } else {
            // Its sectors, with those of its map, must be counted in 32 bits.
            (blocks * size).min((2 << 40) - (16 << 30))
        }
    }

    /// The run that starts at `logical`, which is below [`END`]. It need not be the longest.
    pub fn map(&mut self, inode: &Inode, logical: u64) -> Result<Run> {
        let run = match inode.has(EXTENTS) {
            true => self.map_extent(inode, logical)?,
            false => self.map_indirect(inode, logical)?,
        };
        match run.backing {
            Backing::Written(start) | Backing::Unwritten(start)
                if !self.layout.holds(start, run.blocks) =>
            {
                Err(damage!(self, "inode {} has blocks outside the volume", inode.number))
            }
            _ => Ok(run),
        }
    }

    /// The physical block behind a logical one, in a file that has no holes.
    pub fn map_solid(&mut self, inode: &Inode, logical: u64) -> Result<u64> {
        if logical < inode.bytes.div_ceil(self.layout.block_size()).min(END)
            && let Backing::Written(physical) = self.map(inode, logical)?.backing
        {
            return Ok(physical);
        }
        Err(damage!(self, "inode {} lacks its block {logical}", inode.number))
    }

    /// Allocates blocks for the start of `hole`, or for all of it, and returns them.
    pub fn fill(
        &mut self,
        inode: &mut Inode,
        hole: Range<u64>,
        contents: Contents,
    ) -> Result<Range<u64>> {
        let before = hole.start.checked_sub(1).map(|logical| self.map(inode, logical));
        let goal = match before.transpose()?.map(|run| run.backing) {
            Some(Backing::Written(block) | Backing::Unwritten(block)) => Some(block + 1),
            _ => None,
        };
        if !inode.has(EXTENTS) {
            return self.fill_indirect(inode, hole, goal);
        }
        let wanted = (hole.end - hole.start).min(Extent::max_blocks(contents));
        let run = self.allocate_blocks(inode, goal, wanted)?;
        let blocks = run.end - run.start;
        self.insert_extent(
            inode,
            Extent { logical: hole.start, physical: run.start, blocks, contents },
        )?;
        Ok(run)
    }

    /// Frees the blocks in `range` until the operation has done enough. Returns what is left.
    pub fn unmap(&mut self, inode: &mut Inode, mut range: Range<u64>) -> Result<Range<u64>> {
        // Freeing the middle of an extent can take a block, and must work on a full disk.
        self.floor = 0;
        while !range.is_empty() && !self.step_is_full() {
            let run = self.map(inode, range.start)?;
            let blocks = run.blocks.min(range.end - range.start);
            let logical = range.start..range.start + blocks;
            if let Backing::Written(start) | Backing::Unwritten(start) = run.backing {
                self.free_blocks(inode, start..start + blocks)?;
            }
            if !inode.has(EXTENTS) {
                self.clear_indirect(inode, logical)?;
            } else if run.backing != Backing::Hole {
                self.cut_extent(inode, logical)?;
            }
            range.start += blocks;
        }
        Ok(range)
    }
}
