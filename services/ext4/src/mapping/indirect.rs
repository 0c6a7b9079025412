//! The maps of ext2 and ext3: twelve block numbers, then trees of one, two and three levels.

use super::{Backing, END, Run};
use crate::bytes::{le32, put_le32};
use crate::cache::Role;
use crate::inode::Inode;
use crate::volume::Volume;
use core::ops::Range;
use mortise_service::{Error, Result};

const DIRECT: u64 = 12;

/// The way to the number of a logical block. Level zero is the inode.
#[derive(Default)]
struct Route {
    /// The slot to follow at each level.
    slots: [usize; 4],
    /// The last level.
    depth: usize,
    /// For each level, how many logical blocks from the target on are under its slot.
    spans: [u64; 4],
    /// How many slots of the last level are the target's or later ones.
    room: u64,
}

impl Route {
    fn new(logical: u64, block_size: u64) -> Option<Self> {
        let Some(mut offset) = logical.checked_sub(DIRECT) else {
            let slots = [logical as usize, 0, 0, 0];
            return Some(Self { slots, depth: 0, spans: [1; 4], room: DIRECT - logical });
        };
        let fan = block_size / 4;
        for depth in 1..=3 {
            if let Some(rest) = offset.checked_sub(fan.pow(depth as u32)) {
                offset = rest;
                continue;
            }
            let mut route = Self { depth, room: fan - offset % fan, ..Self::default() };
            for level in 0..=depth {
                let span = fan.pow((depth - level) as u32);
                route.slots[level] = (offset / span % fan) as usize;
                route.spans[level] = span - offset % span;
            }
            route.slots[0] = DIRECT as usize - 1 + depth;
            return Some(route);
        }
        None
    }
}

/// How many blocks a file can have.
pub fn max_blocks(block_size: u64) -> u64 {
    DIRECT + (1..=3).map(|depth| (block_size / 4).pow(depth)).sum::<u64>()
}

impl Volume {
    /// A table of block numbers. Zero stands for the inode's own.
    fn table<'a>(&'a mut self, inode: &'a Inode, block: u64) -> Result<&'a [u8]> {
        if block == 0 { Ok(&inode.raw.map) } else { self.block(block, Role::Indirect) }
    }

    /// Stores `numbers` in a table, from `slot` on.
    fn set_slots(
        &mut self,
        inode: &mut Inode,
        block: u64,
        slot: usize,
        numbers: impl IntoIterator<Item = u64>,
    ) -> Result<()> {
        let table =
            if block == 0 { &mut inode.raw.map } else { self.block_mut(block, Role::Indirect)? };
        numbers.into_iter().zip(slot..).try_for_each(|(number, slot)| {
            put_le32(table, slot * 4, number.try_into().map_err(|_| Error::NOSPC)?);
            Ok(())
        })
    }

    /// The tables along a route, and the last level that has one.
    fn follow(&mut self, inode: &Inode, route: &Route) -> Result<([u64; 4], usize)> {
        let mut tables = [0; 4];
        for level in 0..route.depth {
            match le32(self.table(inode, tables[level])?, route.slots[level] * 4) {
                0 => return Ok((tables, level)),
                next => tables[level + 1] = next.into(),
            }
        }
        Ok((tables, route.depth))
    }

    pub(super) fn map_indirect(&mut self, inode: &Inode, logical: u64) -> Result<Run> {
        let Some(route) = Route::new(logical, self.layout.block_size()) else {
            return Ok(Run { backing: Backing::Hole, blocks: END - logical });
        };
        let (tables, level) = self.follow(inode, &route)?;
        if level < route.depth {
            return Ok(Run { backing: Backing::Hole, blocks: route.spans[level] });
        }
        let table = self.table(inode, tables[level])?;
        let number = |step: u64| u64::from(le32(table, (route.slots[level] + step as usize) * 4));
        let first = number(0);
        let is_alike = |&step: &u64| number(step) == if first == 0 { 0 } else { first + step };
        Ok(Run {
            backing: if first == 0 { Backing::Hole } else { Backing::Written(first) },
            blocks: (0..route.room).take_while(is_alike).count() as u64,
        })
    }

    pub(super) fn fill_indirect(
        &mut self,
        inode: &mut Inode,
        hole: Range<u64>,
        goal: Option<u64>,
    ) -> Result<Range<u64>> {
        let route = Route::new(hole.start, self.layout.block_size()).ok_or(Error::FBIG)?;
        let (mut tables, reached) = self.follow(inode, &route)?;
        for level in reached..route.depth {
            tables[level + 1] = self.allocate_metadata(inode, Role::Indirect)?;
            self.set_slots(inode, tables[level], route.slots[level], [tables[level + 1]])?;
        }
        let run = self.allocate_blocks(inode, goal, route.room.min(hole.end - hole.start))?;
        self.set_slots(inode, tables[route.depth], route.slots[route.depth], run.clone())?;
        Ok(run)
    }

    /// Makes a hole of logical blocks that lie in one run, and frees the tables that this empties.
    pub(super) fn clear_indirect(&mut self, inode: &mut Inode, range: Range<u64>) -> Result<()> {
        let Some(route) = Route::new(range.start, self.layout.block_size()) else { return Ok(()) };
        let (tables, mut level) = self.follow(inode, &route)?;
        let slot = route.slots[level];
        if level == route.depth && le32(self.table(inode, tables[level])?, slot * 4) != 0 {
            self.set_slots(inode, tables[level], slot, range.map(|_| 0))?;
        }
        // Files are freed from the front, so what is left of a table is found soonest from behind.
        while level > 0 && self.table(inode, tables[level])?.iter().rev().all(|&byte| byte == 0) {
            self.free_blocks(inode, tables[level]..tables[level] + 1)?;
            level -= 1;
            self.set_slots(inode, tables[level], route.slots[level], [0])?;
        }
        Ok(())
    }
}
