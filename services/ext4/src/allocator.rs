//! Handing out blocks and inodes, and taking them back.
//!
//! A file's blocks follow each other where they can. Other blocks are taken from where the last
//! search ended, so that files which are made together are written together.

use crate::bytes::{array, zeros};
use crate::cache::Role;
use crate::groups::{Group, clear_bits, is_set, set_bits};
use crate::inode::Inode;
use crate::volume::{Volume, damage};
use core::ops::Range;
use mortise_interfaces::files::FileKind;
use mortise_service::{Error, Result};

/// The first bit in `range` that is clear in `bitmap`, and in `mask` if there is one.
fn first_clear(bitmap: &[u8], mask: Option<&[u8]>, range: Range<usize>) -> Option<usize> {
    let word = |bytes: &[u8], index: usize| u64::from_le_bytes(array(bytes, index * 8));
    let mut skipped = (1u64 << (range.start % 64)) - 1;
    (range.start / 64..range.end.div_ceil(64))
        .find_map(|index| {
            let masked = mask.map_or(0, |mask| word(mask, index));
            let taken = word(bitmap, index) | masked | core::mem::take(&mut skipped);
            (taken != !0).then(|| index * 64 + taken.trailing_ones() as usize)
        })
        .filter(|bit| range.contains(bit))
}

impl Volume {
    /// Gives `owner` from one to `wanted` blocks in a row, at `goal` or soon after it.
    pub fn allocate_blocks(
        &mut self,
        owner: &mut Inode,
        goal: Option<u64>,
        wanted: u64,
    ) -> Result<Range<u64>> {
        let wanted = wanted.min(self.totals.free_blocks.saturating_sub(self.floor));
        if wanted == 0 {
            return Err(Error::NOSPC);
        }
        let goal = goal.unwrap_or(self.next_block);
        let goal = if self.layout.holds(goal, 1) { goal } else { self.layout.first_block };
        let first = self.layout.group_of(goal);
        // The goal's group comes up twice: from the goal on, and last of all from its start.
        for step in 0..=self.layout.groups {
            let mut group = self.group((first + step) % self.layout.groups)?;
            let from = if step == 0 { goal } else { self.layout.blocks_of(group.number).start };
            if let Some(run) = self.allocate_in(&mut group, from, wanted)? {
                self.totals.free_blocks -= run.end - run.start;
                owner.sectors += (run.end - run.start) * self.sectors_per_block();
                if goal == self.next_block || run.start > self.next_block {
                    self.next_block = run.end;
                }
                return Ok(run);
            }
        }
        Err(Error::NOSPC)
    }

    /// Gives `owner` a block of zeros for its metadata.
    pub fn allocate_metadata(&mut self, owner: &mut Inode, role: Role) -> Result<u64> {
        let number = self.allocate_blocks(owner, None, 1)?.start;
        self.new_block(number, role)?;
        Ok(number)
    }

    fn allocate_in(
        &mut self,
        group: &mut Group,
        from: u64,
        wanted: u64,
    ) -> Result<Option<Range<u64>>> {
        let wanted = wanted.min(group.raw.free_blocks.get().into()) as usize;
        if wanted == 0 {
            return Ok(None);
        }
        self.initialise_block_bitmap(group)?;
        let (number, role) = (group.block_bitmap(), Role::BlockBitmap { group: group.number });
        let blocks = self.layout.blocks_of(group.number);
        let end = (blocks.end - blocks.start) as usize;

        self.block(number, role)?;
        let bitmap = &self.cache.peek(number).ok_or(Error::IO)?.bytes;
        let mask = self.quarantine.get(&group.number).map(|mask| &mask[..]);
        let Some(start) = first_clear(bitmap, mask, (from - blocks.start) as usize..end) else {
            return Ok(None);
        };
        let is_free = |&bit: &usize| !is_set(bitmap, bit) && !mask.is_some_and(|m| is_set(m, bit));
        let count = (start..end).take(wanted).take_while(is_free).count();
        let run = blocks.start + start as u64..blocks.start + (start + count) as u64;
        self.check_clear_of_tables(group, &run)?;

        set_bits(self.block_mut(number, role)?, start..start + count);
        group.raw.free_blocks -= count as u16;
        self.store_group(group)?;
        Ok(Some(run))
    }

    fn check_clear_of_tables(&self, group: &Group, run: &Range<u64>) -> Result<()> {
        let start = self.layout.blocks_of(group.number).start;
        let header = start..start + self.layout.header_blocks(group.number);
        let mut tables = group.tables(&self.layout).into_iter().chain([header]);
        if tables.any(|table| table.start < run.end && run.start < table.end) {
            return Err(damage!(self, "blocks {run:?} overlap the tables of their group"));
        }
        Ok(())
    }

    /// Takes blocks from `owner`. They are handed out again only after the next commit.
    pub fn free_blocks(&mut self, owner: &mut Inode, blocks: Range<u64>) -> Result<()> {
        let total = blocks.end - blocks.start;
        if !self.layout.holds(blocks.start, total) {
            return Err(damage!(self, "inode {} has blocks outside the volume", owner.number));
        }
        let mut start = blocks.start;
        while start < blocks.end {
            let mut group = self.group(self.layout.group_of(start))?;
            let span = self.layout.blocks_of(group.number);
            let run = start..blocks.end.min(span.end);
            let bits = (run.start - span.start) as usize..(run.end - span.start) as usize;
            self.check_clear_of_tables(&group, &run)?;
            self.initialise_block_bitmap(&mut group)?;
            let role = Role::BlockBitmap { group: group.number };
            let free = u64::from(group.raw.free_blocks.get()) + bits.len() as u64;
            if !clear_bits(self.block_mut(group.block_bitmap(), role)?, bits.clone())
                || free > span.end - span.start
            {
                return Err(damage!(self, "inode {} has blocks that are free", owner.number));
            }
            group.raw.free_blocks.set(free as u16);
            self.store_group(&mut group)?;
            if !self.quarantine.contains_key(&group.number) {
                self.quarantine.insert(group.number, zeros(self.layout.block_bytes)?)?;
            }
            set_bits(self.quarantine.get_mut(&group.number).ok_or(Error::IO)?, bits);
            start = run.end;
        }
        self.totals.free_blocks += total;
        owner.sectors = owner.sectors.saturating_sub(total * self.sectors_per_block());
        Ok(self.freed.push(blocks)?)
    }

    pub fn sectors_per_block(&self) -> u64 {
        self.layout.block_size() / 512
    }

    /// Takes the number of a free inode, in the group of inode `near` or soon after it.
    pub fn allocate_inode(&mut self, near: u32, kind: FileKind) -> Result<u32> {
        if self.totals.free_inodes == 0 {
            return Err(Error::NOSPC);
        }
        let home = (near - 1) / self.layout.inodes_per_group;
        let first = if self.inode_hint.0 == home { self.inode_hint.1 } else { home };
        for step in 0..self.layout.groups {
            let mut group = self.group((first + step) % self.layout.groups)?;
            if group.raw.free_inodes != 0 {
                self.inode_hint = (home, group.number);
                self.totals.free_inodes -= 1;
                return self.allocate_inode_in(&mut group, kind);
            }
        }
        Err(Error::NOSPC)
    }

    fn allocate_inode_in(&mut self, group: &mut Group, kind: FileKind) -> Result<u32> {
        self.initialise_block_bitmap(group)?;
        self.initialise_inode_bitmap(group)?;
        let count = self.layout.inodes_per_group as usize;
        let base = group.number * self.layout.inodes_per_group;
        let reserved = (self.layout.first_inode - 1).saturating_sub(base) as usize;
        let role = Role::InodeBitmap { group: group.number };
        let bitmap = self.block_mut(group.inode_bitmap(), role)?;
        let Some(index) = first_clear(bitmap, None, reserved..count) else {
            return Err(damage!(self, "group {} has a wrong count of inodes", group.number));
        };
        set_bits(bitmap, index..index + 1);
        group.raw.free_inodes -= 1;
        if kind == FileKind::Directory {
            group.raw.directories.set(group.raw.directories.get().saturating_add(1));
        }
        let number = base + index as u32 + 1;
        let used = count.saturating_sub(group.raw.unused_inodes.get().into());
        if self.layout.has_lazy_groups() && index >= used {
            group.raw.unused_inodes.set((count - index - 1) as u16);
            // The rest of the table may never have been written, and is not worth reading.
            if let (block, 0) = self.inode_place(number)? {
                self.new_block(block, Role::Inodes)?;
            }
            self.slot_mut(number)?.fill(0);
        }
        self.store_group(group)?;
        Ok(number)
    }

    /// Gives back the number of an inode that has no blocks left.
    pub fn free_inode(&mut self, inode: &Inode) -> Result<()> {
        let count = self.layout.inodes_per_group;
        let mut group = self.group((inode.number - 1) / count)?;
        let index = ((inode.number - 1) % count) as usize;
        self.initialise_inode_bitmap(&mut group)?;
        let role = Role::InodeBitmap { group: group.number };
        if !clear_bits(self.block_mut(group.inode_bitmap(), role)?, index..index + 1)
            || u32::from(group.raw.free_inodes.get()) == count
        {
            return Err(damage!(self, "inode {} is both in use and free", inode.number));
        }
        group.raw.free_inodes += 1;
        if inode.kind == FileKind::Directory {
            group.raw.directories.set(group.raw.directories.get().saturating_sub(1));
        }
        self.totals.free_inodes = self.totals.free_inodes.saturating_add(1);
        self.store_group(&mut group)
    }
}
