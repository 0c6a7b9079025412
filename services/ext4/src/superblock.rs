//! The superblock, and the layout of the volume that follows from it.
//!
//! A [`Layout`] has been checked, so arithmetic on its fields cannot overflow or divide by zero.

use crate::bytes::join;
use crate::checksum::crc32c;
use crate::device::Device;
use crate::features::{Compatible, ForWriting, Incompatible, Names};
use core::ops::Range;
use mortise_service::Result;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

/// Where the superblock is, whatever the size of a block.
pub const OFFSET: usize = 1024;
/// In [`Superblock::state`]: it was unmounted cleanly. Only a volume with no journal clears it.
pub const CLEAN: u16 = 1;
/// In [`Superblock::state`]: damage has been seen, so `e2fsck` should not skip it.
pub const DAMAGED: u16 = 2;

const MAGIC: u16 = 0xef53;
const UNSIGNED_HASH: u32 = 2;
/// Mounting reads every group's descriptor. This many make 128 TiB of 4 KiB blocks.
const MAX_GROUPS: u64 = 1 << 20;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Superblock {
    inodes: U32,
    blocks: U32,
    root_blocks: U32,
    pub free_blocks: U32,
    pub free_inodes: U32,
    first_block: U32,
    log_block_size: U32,
    _log_cluster_size: U32,
    blocks_per_group: U32,
    _clusters_per_group: U32,
    inodes_per_group: U32,
    pub mounted: U32,
    pub written: U32,
    pub mounts: U16,
    _max_mounts: U16,
    magic: U16,
    pub state: U16,
    _check_policy: [u8; 16],
    revision: U32,
    root_user: U16,
    _root_group: U16,
    first_inode: U32,
    inode_bytes: U16,
    _group: U16,
    compatible: U32,
    pub incompatible: U32,
    pub for_writing: U32,
    uuid: [u8; 16],
    _labels: [u8; 86],
    spare_descriptor_blocks: U16,
    _journal_uuid: [u8; 16],
    pub journal_inode: U32,
    _journal_device: U32,
    pub first_orphan: U32,
    hash_seed: [U32; 4],
    hash_version: u8,
    _journal_backup: u8,
    descriptor_bytes: U16,
    _mount_options: U32,
    first_meta_group: U32,
    _history: [u8; 72],
    blocks_high: U32,
    root_blocks_high: U32,
    pub free_blocks_high: U32,
    _extra_inode_bytes: [U16; 2],
    flags: U32,
    _tuning: [u8; 20],
    /// How much has been written in the volume's life.
    pub written_kib: U64,
    _errors: [u8; 204],
    backup_groups: [U32; 2],
    _encryption: [u8; 28],
    checksum_seed: U32,
    _encoding: [u8; 12],
    orphan_file: U32,
    _reserved: [u8; 376],
    checksum: U32,
}

const _: () = assert!(size_of::<Superblock>() == 1024);

impl Superblock {
    /// Reads it, without judging it.
    pub fn read(device: &Device) -> Result<Self> {
        if device.geometry.bytes < (OFFSET + size_of::<Self>()) as u64 {
            return Err(device.refuse(format_args!("too small for a file system")));
        }
        let mut superblock = Self::new_zeroed();
        device.read(OFFSET as u64, superblock.as_mut_bytes().into())?;
        Ok(superblock)
    }

    pub fn is_sealed(&self) -> bool {
        self.expected_checksum().is_none_or(|sum| sum == self.checksum.get())
    }

    pub fn seal(&mut self) {
        if let Some(sum) = self.expected_checksum() {
            self.checksum.set(sum);
        }
    }

    fn expected_checksum(&self) -> Option<u32> {
        let covered = &self.as_bytes()[..core::mem::offset_of!(Self, checksum)];
        (self.for_writing.get() & ForWriting::METADATA_CSUM.bits() != 0)
            .then(|| crc32c(!0, &[covered]))
    }
}

/// What does not change while a volume is mounted.
pub struct Layout {
    pub compatible: Compatible,
    pub incompatible: Incompatible,
    pub for_writing: ForWriting,
    pub block_bytes: usize,
    /// The first block of group zero, which holds the superblock.
    pub first_block: u64,
    pub blocks: u64,
    /// How many blocks only root and `root_user` may take.
    pub root_blocks: u64,
    pub root_user: u32,
    pub groups: u32,
    pub blocks_per_group: u32,
    pub inodes: u32,
    pub inodes_per_group: u32,
    /// The first inode that is not reserved for the format's own use.
    pub first_inode: u32,
    pub inode_bytes: usize,
    pub descriptor_bytes: usize,
    pub uuid: [u8; 16],
    /// What metadata's checksums start from, if it has any.
    pub seed: Option<u32>,
    pub hash_seed: [u32; 4],
    pub hash_version: u8,
    pub hash_is_unsigned: bool,
    pub orphan_file: u32,
    spare_descriptor_blocks: u32,
    /// How many blocks of descriptors follow the superblock. `meta_bg` scatters the rest.
    packed_descriptor_blocks: u32,
    backup_groups: [u32; 2],
}

impl Layout {
    /// Checks a superblock, all but its checksum, and logs why it is refused.
    pub fn new(raw: &Superblock, device: &Device) -> Result<Self> {
        let require = |holds: bool, what: &str| match holds {
            true => Ok(()),
            false => Err(device.refuse(format_args!("the superblock has {what}"))),
        };
        require(raw.magic == MAGIC, "no ext2, ext3 or ext4 signature")?;
        require(raw.revision <= 1, "an unknown revision")?;
        let incompatible = Incompatible::from_bits_retain(raw.incompatible.get());
        let for_writing = ForWriting::from_bits_retain(raw.for_writing.get());
        let unknown = incompatible.difference(Incompatible::SUPPORTED);
        let clusters = for_writing & ForWriting::BIGALLOC;
        if !unknown.is_empty() || !clusters.is_empty() {
            let (unknown, clusters) = (Names(unknown), Names(clusters));
            return Err(device.refuse(format_args!("unsupported features:{unknown}{clusters}")));
        }

        require(raw.log_block_size <= 2, "blocks larger than 4 KiB")?;
        let block_bytes = 1024usize << raw.log_block_size.get();
        let wide = incompatible.contains(Incompatible::WIDE);
        let count = |low: U32, high: U32| join(low, if wide { high.get() } else { 0 });
        let blocks = count(raw.blocks, raw.blocks_high);
        let first_block = u64::from(raw.first_block.get());
        require(first_block == (OFFSET / block_bytes) as u64, "a wrong first block")?;
        require(blocks > first_block, "no blocks")?;
        require(blocks <= device.geometry.bytes / block_bytes as u64, "more blocks than the disk")?;

        let (first_inode, inode_bytes) = match raw.revision.get() {
            0 => (11, 128),
            _ => (raw.first_inode.get(), usize::from(raw.inode_bytes.get())),
        };
        let fits = inode_bytes.is_power_of_two() && (128..=block_bytes).contains(&inode_bytes);
        require(fits, "an impossible size of inode")?;
        let descriptor_bytes = if wide { usize::from(raw.descriptor_bytes.get()) } else { 32 };
        require(matches!(descriptor_bytes, 32 | 64), "an unsupported size of group descriptor")?;

        let blocks_per_group = raw.blocks_per_group.get();
        let inodes_per_group = raw.inodes_per_group.get();
        let fits = |count: u32| (8..=block_bytes as u32 * 8).contains(&count);
        require(fits(blocks_per_group) && fits(inodes_per_group), "an impossible size of group")?;
        let groups = (blocks - first_block).div_ceil(blocks_per_group.into());
        require(groups <= MAX_GROUPS, "too many groups")?;
        let inodes = raw.inodes.get();
        require(groups * u64::from(inodes_per_group) == inodes.into(), "a wrong count of inodes")?;
        require((11..=inodes).contains(&first_inode), "an impossible first inode")?;

        let descriptor_blocks = (groups as usize * descriptor_bytes).div_ceil(block_bytes) as u32;
        let packed_descriptor_blocks = match incompatible.contains(Incompatible::META_BG) {
            true => raw.first_meta_group.get(),
            false => descriptor_blocks,
        };
        require(packed_descriptor_blocks <= descriptor_blocks, "an impossible first meta group")?;
        let seed = match incompatible.contains(Incompatible::METADATA_CSUM_SEED) {
            true => raw.checksum_seed.get(),
            false => crc32c(!0, &[&raw.uuid]),
        };
        Ok(Self {
            compatible: Compatible::from_bits_retain(raw.compatible.get()),
            incompatible,
            for_writing,
            block_bytes,
            first_block,
            blocks,
            root_blocks: count(raw.root_blocks, raw.root_blocks_high).min(blocks),
            root_user: raw.root_user.get().into(),
            groups: groups as u32,
            blocks_per_group,
            inodes,
            inodes_per_group,
            first_inode,
            inode_bytes,
            descriptor_bytes,
            uuid: raw.uuid,
            seed: for_writing.contains(ForWriting::METADATA_CSUM).then_some(seed),
            hash_seed: raw.hash_seed.map(U32::get),
            hash_version: raw.hash_version,
            hash_is_unsigned: raw.flags.get() & UNSIGNED_HASH != 0,
            orphan_file: raw.orphan_file.get(),
            spare_descriptor_blocks: raw.spare_descriptor_blocks.get().into(),
            packed_descriptor_blocks,
            backup_groups: raw.backup_groups.map(U32::get),
        })
    }

    /// The size of a block, for arithmetic on offsets.
    pub fn block_size(&self) -> u64 {
        self.block_bytes as u64
    }

    /// Whether these blocks are on the volume, after its superblock.
    pub fn holds(&self, start: u64, count: u64) -> bool {
        start > self.first_block && start.checked_add(count).is_some_and(|end| end <= self.blocks)
    }

    /// The blocks of a group. The last may have fewer than the others.
    pub fn blocks_of(&self, group: u32) -> Range<u64> {
        let start = self.first_block + u64::from(group) * u64::from(self.blocks_per_group);
        start..self.blocks.min(start + u64::from(self.blocks_per_group))
    }

    /// The group of a block that the volume holds.
    pub fn group_of(&self, block: u64) -> u32 {
        ((block - self.first_block) / u64::from(self.blocks_per_group)) as u32
    }

    /// How many blocks a group's inodes take.
    pub fn inode_table_blocks(&self) -> u64 {
        (self.inodes_per_group as usize * self.inode_bytes).div_ceil(self.block_bytes) as u64
    }

    /// Whether descriptors have checksums, without which groups cannot be left uninitialised.
    pub fn has_lazy_groups(&self) -> bool {
        self.for_writing.intersects(ForWriting::UNINIT_BG | ForWriting::METADATA_CSUM)
    }

    /// The block that holds a group's descriptor, and the offset in it.
    pub fn descriptor_place(&self, group: u32) -> (u64, usize) {
        let (index, slot) = (group / self.groups_per_block(), group % self.groups_per_block());
        let block = if index < self.packed_descriptor_blocks {
            self.first_block + 1 + u64::from(index)
        } else {
            self.blocks_of(group - slot).start + u64::from(self.has_superblock(group - slot))
        };
        (block, slot as usize * self.descriptor_bytes)
    }

    /// How many blocks at the start of a group hold copies of the superblock and descriptors.
    pub fn header_blocks(&self, group: u32) -> u64 {
        let (per_block, copy) = (self.groups_per_block(), u64::from(self.has_superblock(group)));
        if group / per_block < self.packed_descriptor_blocks {
            copy * u64::from(1 + self.packed_descriptor_blocks + self.spare_descriptor_blocks)
        } else {
            copy + u64::from([0, 1, per_block - 1].contains(&(group % per_block)))
        }
    }

    fn groups_per_block(&self) -> u32 {
        (self.block_bytes / self.descriptor_bytes) as u32
    }

    fn has_superblock(&self, group: u32) -> bool {
        if group == 0 {
            true
        } else if self.compatible.contains(Compatible::SPARSE_SUPER2) {
            self.backup_groups.contains(&group)
        } else {
            !self.for_writing.contains(ForWriting::SPARSE_SUPER)
                || [3u32, 5, 7].iter().any(|&base| base.pow(group.ilog(base)) == group)
        }
    }
}
