//! A mounted volume, and the way to its blocks of metadata.
//!
//! The other modules add methods to [`Volume`]. Those that change metadata run inside
//! [`Volume::change`], so they can give up at any point with `?`.

use crate::bytes::{le32, zeros};
use crate::cache::{Block, Cache, Role};
use crate::checksum::Seal;
use crate::device::{Batch, Device};
use crate::journal::Journal;
use crate::redo::Log;
use crate::space::Reservations;
use crate::superblock::Layout;
use crate::{directory, mapping, orphans, xattr};
use core::ops::Range;
use mortise_fallible::{HashMap, Vec};
use mortise_interfaces::files::Timestamp;
use mortise_service::{Error, Result};

/// Logs damage to a volume, and gives the error for it.
macro_rules! damage {
    ($volume:expr, $($cause:tt)*) => { $volume.device.damage(format_args!($($cause)*)) };
}
pub(crate) use damage;

/// Whether a volume takes changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    ReadOnly,
    Writable,
    /// A change could be neither finished nor undone. Nothing more is written.
    Failed,
}

/// The fields of the superblock that operations change.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub free_blocks: u64,
    pub free_inodes: u32,
    pub first_orphan: u32,
}

pub struct Volume {
    pub device: Device,
    pub layout: Layout,
    pub state: State,
    pub totals: Totals,
    pub cache: Cache,
    pub log: Log,
    pub journal: Option<Journal>,
    pub batch: Batch,
    /// Room for one block of a file's data.
    pub scratch: Vec<u8>,
    pub reservations: Reservations,
    /// How many free blocks the current operation must leave to others.
    pub floor: u64,
    /// What the current operation has freed.
    pub freed: Vec<Range<u64>>,
    /// By group, a bitmap of the blocks that the running transaction has freed. Until it commits
    /// a crash gives them back to their files, so they are not handed out.
    pub quarantine: HashMap<u32, Vec<u8>>,
    /// How many times blocks have left quarantine.
    pub releases: u64,
    /// Where to look for a block that has no neighbour to follow.
    pub next_block: u64,
    /// The last group in which an inode was wanted, and the group that had one.
    pub inode_hint: (u32, u32),
    /// Whether data has been written since the last flush.
    pub data_in_flight: bool,
    /// Whether the orphans on the disk were left by an earlier mount.
    pub has_old_orphans: bool,
}

impl Volume {
    pub fn now(&self) -> Timestamp {
        self.device.cx.date().into()
    }

    /// A block of metadata.
    pub fn block(&mut self, number: u64, role: Role) -> Result<&[u8]> {
        Ok(&self.load(number, role)?.bytes)
    }

    /// A block of metadata, to be changed.
    pub fn block_mut(&mut self, number: u64, role: Role) -> Result<&mut [u8]> {
        self.part_mut(number, role, 0..self.layout.block_bytes)
    }

    /// The same for some of its bytes, so that only those are searched for what has to be logged.
    pub fn part_mut(&mut self, number: u64, role: Role, part: Range<usize>) -> Result<&mut [u8]> {
        self.load(number, role)?;
        self.cache.touch(number, part.clone())?;
        Ok(&mut self.load(number, role)?.bytes[part])
    }

    /// A block of zeros, in place of whatever the disk has there.
    pub fn new_block(&mut self, number: u64, role: Role) -> Result<&mut [u8]> {
        if self.cache.peek(number).is_none() {
            self.cache.insert_new(number, role, zeros(self.layout.block_bytes)?)?;
        }
        let bytes = self.block_mut(number, role)?;
        bytes.fill(0);
        Ok(bytes)
    }

    fn load(&mut self, number: u64, role: Role) -> Result<&mut Block> {
        if self.cache.peek(number).is_none() {
            let bytes = self.fetch(number, role)?;
            self.cache.insert(number, role, bytes)?;
        }
        match self.cache.get(number) {
            Some(block) if block.role == role => Ok(block),
            _ => Err(damage!(self, "block {number} holds both {role} and something else")),
        }
    }

    fn fetch(&mut self, number: u64, role: Role) -> Result<Vec<u8>> {
        if role != Role::Superblock && !self.layout.holds(number, 1) {
            return Err(damage!(self, "block {number}, for {role}, is outside the volume"));
        }
        let mut bytes = zeros(self.layout.block_bytes)?;
        self.device.read(number * self.layout.block_size(), (&mut bytes[..]).into())?;
        let sound = match role.seal(&self.layout, number, &bytes) {
            Ok(Some(seal)) => le32(&bytes, seal.offset) == seal.value,
            Ok(None) => self.bitmap_is_sealed(role, &bytes)?,
            Err(Malformed) => return Err(damage!(self, "block {number} is not {role}")),
        };
        if !sound {
            return Err(damage!(self, "block {number}, with {role}, has a wrong checksum"));
        }
        if matches!(role, Role::Extents { .. }) && !mapping::is_extent_node(&bytes) {
            return Err(damage!(self, "block {number} has extents that are out of order"));
        }
        Ok(bytes)
    }

    /// Fails unless the volume takes changes.
    pub fn check_writable(&self) -> Result<()> {
        match self.state {
            State::Writable => Ok(()),
            State::ReadOnly => Err(Error::ROFS),
            State::Failed => Err(Error::IO),
        }
    }
}

/// A block does not have the structure of its role.
pub struct Malformed;

impl Role {
    /// The checksum of a block that carries one for the whole of itself.
    pub fn seal(
        self,
        layout: &Layout,
        number: u64,
        bytes: &[u8],
    ) -> Result<Option<Seal>, Malformed> {
        match (self, layout.seed) {
            (Self::Extents { seed: Some(seed) }, _) => mapping::seal(seed, bytes).map(Some),
            (Self::Directory { seed: Some(seed) }, _) => directory::seal(seed, bytes).map(Some),
            (Self::Orphans { seed: Some(seed) }, _) => Ok(Some(orphans::seal(seed, number, bytes))),
            (Self::Xattrs, Some(seed)) => Ok(Some(xattr::seal(seed, number, bytes))),
            _ => Ok(None),
        }
    }
}

impl core::fmt::Display for Role {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str(match self {
            Self::Superblock => "the superblock",
            Self::Descriptors => "group descriptors",
            Self::BlockBitmap { .. } => "a block bitmap",
            Self::InodeBitmap { .. } => "an inode bitmap",
            Self::Inodes => "inodes",
            Self::Extents { .. } => "a node of an extent tree",
            Self::Indirect => "block numbers",
            Self::Directory { .. } => "part of a directory",
            Self::Xattrs => "extended attributes",
            Self::Orphans { .. } => "part of the orphan file",
        })
    }
}
