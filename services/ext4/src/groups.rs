//! Group descriptors, and the bitmaps that they point at.

use crate::bytes::{join, put};
use crate::cache::Role;
use crate::checksum::{crc16, crc32c};
use crate::superblock::Layout;
use crate::volume::{Volume, damage};
use core::mem::offset_of;
use core::ops::Range;
use mortise_service::{Error, Result};
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const INODES_UNINITIALISED: u16 = 1;
const BLOCKS_UNINITIALISED: u16 = 2;

/// A descriptor of 32 bytes is the first half. With blocks of at most 4 KiB, no count needs more.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Descriptor {
    block_bitmap: U32,
    inode_bitmap: U32,
    inode_table: U32,
    pub free_blocks: U16,
    pub free_inodes: U16,
    pub directories: U16,
    flags: U16,
    _snapshots: U32,
    /// Of the block bitmap, then of the inode bitmap.
    bitmap_checksums: [U16; 2],
    /// How many inodes at the end of the table have never been used.
    pub unused_inodes: U16,
    checksum: U16,
    block_bitmap_high: U32,
    inode_bitmap_high: U32,
    inode_table_high: U32,
    _counts_high: [u8; 12],
    bitmap_checksums_high: [U16; 2],
    _reserved: U32,
}

/// A copy of a descriptor that has been checked.
pub struct Group {
    pub number: u32,
    pub raw: Descriptor,
}

impl Group {
    pub fn block_bitmap(&self) -> u64 {
        join(self.raw.block_bitmap, self.raw.block_bitmap_high)
    }

    pub fn inode_bitmap(&self) -> u64 {
        join(self.raw.inode_bitmap, self.raw.inode_bitmap_high)
    }

    pub fn inode_table(&self) -> u64 {
        join(self.raw.inode_table, self.raw.inode_table_high)
    }

    /// The blocks of its bitmaps and inodes. With `flex_bg` they may lie in another group.
    pub fn tables(&self, layout: &Layout) -> [Range<u64>; 3] {
        let inodes = (self.inode_table(), layout.inode_table_blocks());
        [(self.block_bitmap(), 1), (self.inode_bitmap(), 1), inodes]
            .map(|(start, count)| start..start.saturating_add(count))
    }

    fn checksum(&self, layout: &Layout) -> Option<u16> {
        const FIELD: usize = offset_of!(Descriptor, checksum);
        let (number, bytes) = (self.number.to_le_bytes(), self.raw.as_bytes());
        let (before, after) = (&bytes[..FIELD], &bytes[FIELD + 2..layout.descriptor_bytes]);
        match layout.seed {
            Some(seed) => Some(crc32c(seed, &[&number, before, &[0; 2], after]) as u16),
            None => {
                layout.has_lazy_groups().then(|| crc16(&[&layout.uuid, &number, before, after]))
            }
        }
    }

    /// Its bytes on the disk, with a new checksum.
    fn encode(&mut self, layout: &Layout) -> &[u8] {
        if let Some(sum) = self.checksum(layout) {
            self.raw.checksum.set(sum);
        }
        &self.raw.as_bytes()[..layout.descriptor_bytes]
    }

    /// Clears a flag that says "uninitialised", and returns whether it was in force.
    fn take_flag(&mut self, layout: &Layout, flag: u16) -> bool {
        let was_set = layout.has_lazy_groups() && self.raw.flags.get() & flag != 0;
        self.raw.flags &= !flag;
        was_set
    }
}

/// For a bitmap with a checksum: its group, its slot in the descriptor, and the checksum.
fn bitmap_checksum(layout: &Layout, role: Role, bitmap: &[u8]) -> Option<(u32, usize, u32)> {
    let (group, slot, bits) = match role {
        Role::BlockBitmap { group } => (group, 0, layout.blocks_per_group),
        Role::InodeBitmap { group } => (group, 1, layout.inodes_per_group),
        _ => return None,
    };
    Some((group, slot, crc32c(layout.seed?, &[&bitmap[..bits as usize / 8]])))
}

impl Volume {
    pub fn group(&mut self, number: u32) -> Result<Group> {
        let (block, offset) = self.layout.descriptor_place(number);
        let length = self.layout.descriptor_bytes;
        let mut group = Group { number, raw: Descriptor::new_zeroed() };
        put(
            group.raw.as_mut_bytes(),
            0,
            &self.block(block, Role::Descriptors)?[offset..][..length],
        );

        let (layout, raw) = (&self.layout, &group.raw);
        let blocks = layout.blocks_of(number);
        let outside = |table: &Range<u64>| !layout.holds(table.start, table.end - table.start);
        let fault = if group.checksum(layout).is_some_and(|sum| sum != raw.checksum.get()) {
            "a wrong checksum"
        } else if group.tables(layout).iter().any(|table| table.is_empty() || outside(table)) {
            "a table outside the volume"
        } else if u64::from(raw.free_blocks.get()) > blocks.end - blocks.start
            || u32::from(raw.free_inodes.get()) > layout.inodes_per_group
        {
            "an impossible count"
        } else {
            return Ok(group);
        };
        Err(damage!(self, "the descriptor of group {number} has {fault}"))
    }

    pub fn store_group(&mut self, group: &mut Group) -> Result<()> {
        let (block, offset) = self.layout.descriptor_place(group.number);
        let bytes = group.encode(&self.layout);
        put(self.part_mut(block, Role::Descriptors, offset..offset + bytes.len())?, 0, bytes);
        Ok(())
    }

    /// Makes a group's block bitmap if `mke2fs` left that for later.
    pub fn initialise_block_bitmap(&mut self, group: &mut Group) -> Result<()> {
        if !group.take_flag(&self.layout, BLOCKS_UNINITIALISED) {
            return Ok(());
        }
        let (number, blocks) = (group.number, self.layout.blocks_of(group.number));
        let header = blocks.start..blocks.start + self.layout.header_blocks(number);
        let tables = group.tables(&self.layout);
        let bitmap = self.new_block(group.block_bitmap(), Role::BlockBitmap { group: number })?;
        let bit = |block: u64| (block.clamp(blocks.start, blocks.end) - blocks.start) as usize;
        for used in tables.into_iter().chain([header]) {
            set_bits(bitmap, bit(used.start)..bit(used.end));
        }
        set_bits(bitmap, bit(blocks.end)..bitmap.len() * 8);
        let free: u32 = bitmap.iter().map(|byte| byte.count_zeros()).sum();
        if free != group.raw.free_blocks.get().into() {
            return Err(damage!(self, "uninitialised group {number} has a wrong count of blocks"));
        }
        self.store_group(group)
    }

    /// The same, for its inode bitmap.
    pub fn initialise_inode_bitmap(&mut self, group: &mut Group) -> Result<()> {
        if !group.take_flag(&self.layout, INODES_UNINITIALISED) {
            return Ok(());
        }
        let inodes = self.layout.inodes_per_group as usize;
        let role = Role::InodeBitmap { group: group.number };
        let bitmap = self.new_block(group.inode_bitmap(), role)?;
        set_bits(bitmap, inodes..bitmap.len() * 8);
        self.store_group(group)
    }

    /// Whether a block, if it is a bitmap, has the checksum that its descriptor records.
    pub fn bitmap_is_sealed(&mut self, role: Role, bytes: &[u8]) -> Result<bool> {
        let Some((group, slot, sum)) = bitmap_checksum(&self.layout, role, bytes) else {
            return Ok(true);
        };
        let raw = self.group(group)?.raw;
        Ok(raw.bitmap_checksums[slot] == sum as u16
            && (self.layout.descriptor_bytes == 32
                || raw.bitmap_checksums_high[slot] == (sum >> 16) as u16))
    }

    /// Records the checksum of a dirty block, if it is a bitmap. Its descriptor is dirty too.
    pub fn seal_bitmap(&mut self, number: u64, role: Role) -> Result<()> {
        let bytes = &self.cache.peek(number).ok_or(Error::IO)?.bytes;
        let Some((group, slot, sum)) = bitmap_checksum(&self.layout, role, bytes) else {
            return Ok(());
        };
        let (block, offset) = self.layout.descriptor_place(group);
        let mut group = self.group(group)?;
        group.raw.bitmap_checksums[slot].set(sum as u16);
        group.raw.bitmap_checksums_high[slot].set((sum >> 16) as u16);
        let descriptors = self.cache.get(block).ok_or(Error::IO)?;
        put(&mut descriptors.bytes, offset, group.encode(&self.layout));
        Ok(())
    }
}

pub fn is_set(bitmap: &[u8], bit: usize) -> bool {
    bitmap[bit / 8] >> (bit % 8) & 1 != 0
}

pub fn set_bits(bitmap: &mut [u8], bits: Range<usize>) {
    bits.for_each(|bit| bitmap[bit / 8] |= 1 << (bit % 8));
}

/// Clears bits, and returns whether all of them were set.
pub fn clear_bits(bitmap: &mut [u8], bits: Range<usize>) -> bool {
    bits.into_iter().all(|bit| {
        bitmap[bit / 8] ^= 1 << (bit % 8);
        !is_set(bitmap, bit)
    })
}
