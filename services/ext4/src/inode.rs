//! Inodes. An operation works on a copy, and stores it when it is done.

use crate::bytes::{join, le16, le32, put, put_le16, put_le32};
use crate::cache::Role;
use crate::checksum::crc32c;
use crate::features::{ForWriting, Incompatible};
use crate::mapping;
use crate::volume::{Volume, damage};
use core::mem::offset_of;
use mortise_interfaces::files::{DeviceNumber, FileKind, Timestamp};
use mortise_interfaces::volumes::{self, Attributes, InodeFlags, NewFile, Update};
use mortise_service::{Error, Handle, Result};
use zerocopy::little_endian::{I32, U16, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// The number of the root directory.
pub const ROOT: u32 = 2;
/// The size of an inode of ext2. Later fields exist only as far as `extra_bytes` says.
pub const BASE_BYTES: usize = 128;
/// The room for a map of blocks, or for a short link's target.
pub const MAP_BYTES: usize = 60;

/// In [`RawInode::flags`]: a directory has a hashed index.
pub const INDEXED: u32 = 0x1000;
/// In [`RawInode::flags`]: blocks are mapped by extents.
pub const EXTENTS: u32 = 0x8_0000;
/// In [`RawInode::flags`]: `sectors` counts blocks.
const HUGE: u32 = 0x4_0000;

const CHECKSUM: usize = offset_of!(RawInode, checksum);
const CHECKSUM_HIGH: usize = offset_of!(RawInode, checksum_high);

#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RawInode {
    mode: U16,
    user: U16,
    bytes: U32,
    accessed: I32,
    changed: I32,
    modified: I32,
    /// The next inode on the orphan list. In a free inode, the time of its end.
    pub next_orphan: U32,
    group: U16,
    pub links: U16,
    sectors: U32,
    pub flags: U32,
    _version: U32,
    pub map: [u8; MAP_BYTES],
    generation: U32,
    xattr_block: U32,
    bytes_high: U32,
    _fragment: U32,
    sectors_high: U16,
    xattr_block_high: U16,
    user_high: U16,
    group_high: U16,
    checksum: U16,
    _reserved: U16,
    pub extra_bytes: U16,
    checksum_high: U16,
    changed_extra: U32,
    modified_extra: U32,
    accessed_extra: U32,
    created: I32,
    created_extra: U32,
    _version_high: U32,
    _project: U32,
}

/// A copy of an inode that is in use. `bytes`, `sectors` and `xattr_block` override `raw`.
#[derive(Clone)]
pub struct Inode {
    pub number: u32,
    pub kind: FileKind,
    pub bytes: u64,
    pub sectors: u64,
    pub xattr_block: u64,
    /// What the checksums of its blocks start from.
    pub seed: Option<u32>,
    pub raw: RawInode,
}

/// The extra word of a time has the nanoseconds, above two more bits of seconds.
fn decode_time(seconds: I32, extra: U32) -> Timestamp {
    Timestamp {
        seconds: i64::from(seconds.get()) + (i64::from(extra.get() & 3) << 32),
        nanoseconds: (extra.get() >> 2).min(999_999_999),
    }
}

impl Inode {
    pub fn has(&self, flag: u32) -> bool {
        self.raw.flags.get() & flag != 0
    }

    /// Whether `raw.map` maps blocks, and is not a target or a device's number.
    pub fn has_blocks(&self) -> bool {
        match self.kind {
            FileKind::Regular | FileKind::Directory => true,
            FileKind::Symlink => self.bytes >= MAP_BYTES as u64,
            _ => false,
        }
    }

    /// How much of `raw` exists on the disk.
    fn stored_bytes(&self) -> usize {
        size_of::<RawInode>().min(BASE_BYTES + usize::from(self.raw.extra_bytes.get()))
    }

    /// A time that the inode cannot hold becomes the nearest that it can.
    fn encode_time(&self, time: Timestamp) -> (I32, U32) {
        let has_extra = self.stored_bytes() >= offset_of!(RawInode, created);
        let latest = i64::from(i32::MAX) + if has_extra { 3 << 32 } else { 0 };
        let seconds = time.seconds.clamp(i32::MIN.into(), latest);
        let nanoseconds = if seconds == time.seconds { time.nanoseconds } else { 0 };
        let epoch = ((seconds - i64::from(seconds as i32)) >> 32) as u32;
        ((seconds as i32).into(), (nanoseconds << 2 | epoch).into())
    }

    pub fn set_changed(&mut self, time: Timestamp) {
        (self.raw.changed, self.raw.changed_extra) = self.encode_time(time);
    }

    /// Sets the times that a change of contents does.
    pub fn set_modified(&mut self, time: Timestamp) {
        self.apply(&Update { modified: Some(time), changed: Some(time), ..Update::default() });
    }

    pub fn apply(&mut self, update: &Update) {
        let halves = |id: u32| (U16::new(id as u16), U16::new((id >> 16) as u16));
        if let Some(mode) = update.mode {
            self.raw.mode.set((self.kind as u16) << 12 | mode & 0o7777);
        }
        if let Some(user) = update.user {
            (self.raw.user, self.raw.user_high) = halves(user);
        }
        if let Some(group) = update.group {
            (self.raw.group, self.raw.group_high) = halves(group);
        }
        if let Some(flags) = update.flags {
            let settable = InodeFlags::all().bits();
            self.raw.flags.set(self.raw.flags.get() & !settable | flags.bits() & settable);
        }
        if let Some(time) = update.accessed {
            (self.raw.accessed, self.raw.accessed_extra) = self.encode_time(time);
        }
        if let Some(time) = update.modified {
            (self.raw.modified, self.raw.modified_extra) = self.encode_time(time);
        }
        if let Some(time) = update.changed {
            self.set_changed(time);
        }
    }

    /// A number that fits sixteen bits is in the first word of the map, and any other in the second.
    fn device(&self) -> DeviceNumber {
        match (self.kind, le32(&self.raw.map, 0)) {
            (FileKind::Character | FileKind::Block, 0) => {
                DeviceNumber::decode(le32(&self.raw.map, 4))
            }
            (FileKind::Character | FileKind::Block, old) => DeviceNumber::decode(old & 0xffff),
            _ => DeviceNumber::default(),
        }
    }
}

fn kind_of(mode: u16) -> Option<FileKind> {
    use FileKind::*;
    [Regular, Directory, Symlink, Character, Block, Fifo, Socket]
        .into_iter()
        .find(|&kind| kind as u16 == mode >> 12)
}

/// The checksum of an inode's slot, and whether there is room for its upper half.
fn checksum(seed: u32, slot: &[u8]) -> (u32, bool) {
    let sum = crc32c(seed, &[&slot[..CHECKSUM], &[0; 2]]);
    if slot.len() > BASE_BYTES && le16(slot, BASE_BYTES) >= 4 {
        let between = &slot[CHECKSUM + 2..CHECKSUM_HIGH];
        (crc32c(sum, &[between, &[0; 2], &slot[CHECKSUM_HIGH + 2..]]), true)
    } else {
        (crc32c(sum, &[&slot[CHECKSUM + 2..]]), false)
    }
}

fn inode_seed(volume_seed: Option<u32>, number: u32, generation: U32) -> Option<u32> {
    Some(crc32c(volume_seed?, &[&number.to_le_bytes(), generation.as_bytes()]))
}

impl Volume {
    /// The block that holds an inode, and the offset in it.
    pub fn inode_place(&mut self, number: u32) -> Result<(u64, usize)> {
        if !(1..=self.layout.inodes).contains(&number) {
            return Err(damage!(self, "there is no inode {number}"));
        }
        let (count, size) = (self.layout.inodes_per_group, self.layout.block_bytes);
        let table = self.group((number - 1) / count)?.inode_table();
        let offset = ((number - 1) % count) as usize * self.layout.inode_bytes;
        Ok((table + (offset / size) as u64, offset % size))
    }

    /// All the bytes of an inode on the disk.
    pub fn slot(&mut self, number: u32) -> Result<&[u8]> {
        let ((block, offset), length) = (self.inode_place(number)?, self.layout.inode_bytes);
        Ok(&self.block(block, Role::Inodes)?[offset..][..length])
    }

    /// The same, to be changed. Storing the inode then renews its checksum.
    pub fn slot_mut(&mut self, number: u32) -> Result<&mut [u8]> {
        let ((block, offset), length) = (self.inode_place(number)?, self.layout.inode_bytes);
        self.part_mut(block, Role::Inodes, offset..offset + length)
    }

    /// The inode of a file, as opposed to one that the format keeps for itself.
    pub fn inode(&mut self, number: u32) -> Result<Inode> {
        if number != ROOT && number < self.layout.first_inode {
            return Err(damage!(self, "inode {number} is reserved, but is used as a file"));
        }
        self.any_inode(number)
    }

    pub fn any_inode(&mut self, number: u32) -> Result<Inode> {
        let volume_seed = self.layout.seed;
        let slot = self.slot(number)?;
        let extra = if slot.len() > BASE_BYTES { usize::from(le16(slot, BASE_BYTES)) } else { 0 };
        let fits = BASE_BYTES + extra <= slot.len() && extra.is_multiple_of(4);
        let mut raw = RawInode::new_zeroed();
        let stored = size_of::<RawInode>().min(slot.len()).min(BASE_BYTES + extra);
        put(raw.as_mut_bytes(), 0, &slot[..stored]);
        let seed = inode_seed(volume_seed, number, raw.generation);
        let is_sealed = seed.map(|seed| checksum(seed, slot)).is_none_or(|(sum, is_wide)| {
            raw.checksum == sum as u16 && (!is_wide || raw.checksum_high == (sum >> 16) as u16)
        });
        let fault = match kind_of(raw.mode.get()) {
            None => "is free, or of no known kind",
            _ if !is_sealed => "has a wrong checksum",
            _ if !fits => "has an impossible size",
            Some(kind) => return self.decode(number, kind, seed, raw),
        };
        Err(damage!(self, "inode {number} {fault}"))
    }

    fn decode(
        &self,
        number: u32,
        kind: FileKind,
        seed: Option<u32>,
        raw: RawInode,
    ) -> Result<Inode> {
        let layout = &self.layout;
        let is_long =
            kind == FileKind::Regular || layout.incompatible.contains(Incompatible::LARGE_DIR);
        let is_wide = layout.incompatible.contains(Incompatible::WIDE);
        let mut inode = Inode {
            number,
            kind,
            bytes: join(raw.bytes, if is_long { raw.bytes_high.get() } else { 0 }),
            sectors: raw.sectors.get().into(),
            xattr_block: join(
                raw.xattr_block,
                if is_wide { raw.xattr_block_high.get() } else { 0 },
            ),
            seed,
            raw,
        };
        if layout.for_writing.contains(ForWriting::HUGE_FILE) {
            let unit = if inode.has(HUGE) { self.sectors_per_block() } else { 1 };
            inode.sectors = join(inode.raw.sectors, inode.raw.sectors_high.get()) * unit;
        }
        let limit = match kind {
            FileKind::Directory => layout.blocks * layout.block_size(),
            FileKind::Symlink => layout.block_size() - 1,
            _ => layout.block_size() << 32,
        };
        if inode.bytes > limit {
            return Err(damage!(self, "inode {number} has an impossible length"));
        }
        if inode.has_blocks() && inode.has(EXTENTS) && !mapping::is_extent_node(&inode.raw.map) {
            return Err(damage!(self, "inode {number} has a malformed extent tree"));
        }
        Ok(inode)
    }

    pub fn store(&mut self, inode: &Inode) -> Result<()> {
        let mut raw = inode.raw.clone();
        raw.bytes.set(inode.bytes as u32);
        raw.bytes_high.set((inode.bytes >> 32) as u32);
        raw.sectors.set(inode.sectors as u32);
        raw.sectors_high.set((inode.sectors >> 32) as u16);
        raw.flags &= !HUGE;
        raw.xattr_block.set(inode.xattr_block as u32);
        raw.xattr_block_high.set((inode.xattr_block >> 32) as u16);
        let slot = self.slot_mut(inode.number)?;
        put(slot, 0, &raw.as_bytes()[..inode.stored_bytes()]);
        if let Some((sum, is_wide)) = inode.seed.map(|seed| checksum(seed, slot)) {
            put_le16(slot, CHECKSUM, sum as u16);
            if is_wide {
                put_le16(slot, CHECKSUM_HIGH, (sum >> 16) as u16);
            }
        }
        Ok(())
    }

    /// Allocates an inode with no links, which the caller stores.
    pub fn new_inode(&mut self, parent: &Inode, file: &NewFile) -> Result<Inode> {
        let (number, now) = (self.allocate_inode(parent.number, file.kind)?, self.now());
        let slot = self.slot_mut(number)?;
        if le16(slot, offset_of!(RawInode, links)) != 0 && kind_of(le16(slot, 0)).is_some() {
            return Err(damage!(self, "inode {number} is both in use and free"));
        }
        slot.fill(0);
        let mut raw = RawInode::new_zeroed();
        raw.extra_bytes.set((slot.len().min(size_of::<RawInode>()) - BASE_BYTES) as u16);
        raw.generation.set(now.nanoseconds ^ now.seconds as u32);
        let seed = inode_seed(self.layout.seed, number, raw.generation);
        let mut inode =
            Inode { number, kind: file.kind, bytes: 0, sectors: 0, xattr_block: 0, seed, raw };
        let inherited = InodeFlags::NO_DUMP | InodeFlags::NO_ACCESS_TIME;
        inode.apply(&Update {
            mode: Some(file.mode),
            user: Some(file.user),
            group: Some(file.group),
            flags: Some(InodeFlags::from_bits_truncate(parent.raw.flags.get()) & inherited),
            accessed: Some(now),
            modified: Some(now),
            changed: Some(now),
        });
        (inode.raw.created, inode.raw.created_extra) = inode.encode_time(now);
        match (file.kind, file.device.encode()) {
            (FileKind::Character | FileKind::Block, word) => {
                put_le32(&mut inode.raw.map, if word <= 0xffff { 0 } else { 4 }, word);
            }
            (FileKind::Regular | FileKind::Directory, _) => self.start_map(&mut inode),
            _ => {}
        }
        Ok(inode)
    }

    /// The inode of a regular file, or the error for its kind.
    pub fn regular_file(&mut self, number: u32) -> Result<Inode> {
        let inode = self.inode(number)?;
        match inode.kind {
            FileKind::Regular => Ok(inode),
            FileKind::Directory => Err(Error::ISDIR),
            _ => Err(Error::INVAL),
        }
    }

    pub fn describe(&self, volume: Handle, inode: &Inode) -> Attributes {
        let mut raw = inode.raw.clone();
        raw.as_mut_bytes()[inode.stored_bytes()..].fill(0);
        let id = |low: U16, high: U16| u32::from(high.get()) << 16 | u32::from(low.get());
        let reserved = self.reservations.blocks_of(inode.number) * self.sectors_per_block();
        Attributes {
            inode: volumes::Inode { volume, number: inode.number },
            kind: inode.kind,
            mode: raw.mode.get() & 0o7777,
            links: raw.links.get().into(),
            user: id(raw.user, raw.user_high),
            group: id(raw.group, raw.group_high),
            device: inode.device(),
            bytes: inode.bytes,
            sectors: inode.sectors + reserved,
            flags: InodeFlags::from_bits_truncate(raw.flags.get()),
            accessed: decode_time(raw.accessed, raw.accessed_extra),
            modified: decode_time(raw.modified, raw.modified_extra),
            changed: decode_time(raw.changed, raw.changed_extra),
            created: (inode.stored_bytes() > offset_of!(RawInode, created_extra))
                .then(|| decode_time(raw.created, raw.created_extra)),
        }
    }
}
