//! File systems on disks, by inode, as `fs` uses them.
//!
//! `fs` caches pages and names, checks permissions, and keeps two operations on one directory or
//! one file's contents apart. The callee has the on-disk format, its metadata and its journal.
//!
//! Each change is atomic across a loss of power, and changes become durable in the order in which
//! they were made, at [`Volumes::sync`] or sooner.
//!
//! # Outliving the callee
//!
//! The caller makes one change to a volume at a time, and follows each, even one that failed, with
//! [`Volumes::copy_log`]. If the callee dies in either call, the caller has the next instance
//! [`Volumes::resume`] from the last copy, and makes the change again. It takes effect once: the
//! callee commits only inside calls, and of the current one only steps that can be repeated.

use crate::disks::Disk;
use crate::files::{Collision, DeviceNumber, FileKind, Removal, Timestamp};
use mortise_service::{Context, Handle, Result, Short, Sink, Source, Wire, interface, wire_flags};

/// The most that one [`Volumes::read`] or [`Volumes::write`] moves.
pub const MAX_TRANSFER_BYTES: usize = 256 << 10;

/// The most that a volume's log holds.
pub const LOG_BYTES: usize = 512 << 10;

/// Names a file of a mounted volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Wire)]
pub struct Inode {
    /// The volume.
    pub volume: Handle,
    /// The file's number there.
    pub number: u32,
}

/// Whether a volume may be changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Writability {
    /// Changes fail with `ROFS`. A journal is still replayed, if the disk can be written.
    ReadOnly,
    /// It may.
    Writable,
}

/// A volume that has been mounted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Mounted {
    /// Its root directory.
    pub root: Inode,
    /// The greatest length of a file that is made on it.
    pub max_file_bytes: u64,
    /// Its type, for `statfs`.
    pub magic: u32,
    /// If set, the callee holds each file that it has described until [`Volumes::forget`], and has
    /// room for about this many.
    pub max_files: Option<u32>,
    /// Whether a file may be found under other spellings of its name. It then has only one name.
    pub has_aliases: bool,
}

/// What a volume has in memory and not on its disk, besides the bytes of its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Progress {
    /// Names the commit that the log follows.
    pub commit: u64,
    /// The length of the log.
    pub log_bytes: usize,
    /// How many blocks are reserved.
    pub reserved_blocks: u64,
}

/// How full a volume is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Usage {
    /// The size of a block.
    pub block_bytes: u32,
    /// How many blocks it has.
    pub blocks: u64,
    /// How many are neither used nor reserved for a write.
    pub free_blocks: u64,
    /// How many of those a user other than root may take.
    pub available_blocks: u64,
    /// How many files it can hold.
    pub inodes: u64,
    /// How many more it has room for.
    pub free_inodes: u64,
}

bitflags::bitflags! {
    /// What `chattr` sets. The bits are Linux's `FS_*_FL`, and the caller enforces them.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct InodeFlags: u32 {
        /// It may not be changed.
        const IMMUTABLE = 0x10;
        /// It may only grow.
        const APPEND = 0x20;
        /// Backups skip it.
        const NO_DUMP = 0x40;
        /// Reading leaves its time of access alone.
        const NO_ACCESS_TIME = 0x80;
    }
}

wire_flags!(InodeFlags);

/// A file, at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Attributes {
    /// Which file it is.
    pub inode: Inode,
    /// What it is.
    pub kind: FileKind,
    /// Its permission bits, with set-user, set-group and sticky.
    pub mode: u16,
    /// How many names it has. A directory with too many subdirectories to count has one.
    pub links: u32,
    /// Its owner.
    pub user: u32,
    /// Its group.
    pub group: u32,
    /// The device that it stands for, if it is one.
    pub device: DeviceNumber,
    /// Its length.
    pub bytes: u64,
    /// The space that it takes or has reserved, in units of 512 bytes.
    pub sectors: u64,
    /// What `chattr` has set.
    pub flags: InodeFlags,
    /// When it was last read.
    pub accessed: Timestamp,
    /// When its contents last changed.
    pub modified: Timestamp,
    /// When it or its attributes last changed.
    pub changed: Timestamp,
    /// When it was made, if the volume records that.
    pub created: Option<Timestamp>,
}

/// New attributes for a file. `None` leaves one as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Update {
    /// Its permission bits.
    pub mode: Option<u16>,
    /// Its owner.
    pub user: Option<u32>,
    /// Its group.
    pub group: Option<u32>,
    /// What `chattr` sets.
    pub flags: Option<InodeFlags>,
    /// When it was last read.
    pub accessed: Option<Timestamp>,
    /// When its contents last changed.
    pub modified: Option<Timestamp>,
    /// When it or its attributes last changed.
    pub changed: Option<Timestamp>,
}

/// A file to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct NewFile {
    /// What it is.
    pub kind: FileKind,
    /// Its permission bits.
    pub mode: u16,
    /// Its owner.
    pub user: u32,
    /// Its group.
    pub group: u32,
    /// The device that it stands for, if it is one.
    pub device: DeviceNumber,
}

/// The outcome of [`Volumes::list`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Listed {
    /// How many bytes of records were written. Zero is the end.
    pub bytes: usize,
    /// The position from which the listing goes on.
    pub next: u64,
}

/// What [`Volumes::allocate`] does to a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Allocation {
    /// Gives its holes blocks that read as zeros, and lengthens the file to cover it.
    Extend,
    /// The same, but leaves the length alone.
    KeepSize,
    /// Makes it read as zeros, and frees the blocks that lie wholly in it.
    PunchHole,
}

/// What [`Volumes::seek`] looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Region {
    /// Bytes that have been written or reserved.
    Data,
    /// Any others. The end of the file counts.
    Hole,
}

/// What [`Volumes::set_xattr`] expects to find.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Expect {
    /// Anything.
    Any,
    /// No such attribute, or it fails with `EXIST`.
    Absent,
    /// Such an attribute, or it fails with `NODATA`.
    Present,
}

/// Mounted disks. Errors are Linux's; damage gives `IO`, and a line in the log that names it.
///
/// Operations on names set the times of the directories and files that they touch, as Linux does.
/// Nothing else sets a time: the caller does, with [`Volumes::update`].
#[interface]
pub trait Volumes {
    /// The name for `mount` of each type of file system that it serves, from 0 on.
    fn kind(&self, cx: &Context, index: usize) -> Result<Option<Short<16>>>;

    /// Mounts a disk as the type with index `kind`. It fails with `INVAL` if that holds no such
    /// file system, with `BUSY` if it is mounted, and with `ROFS` if it can only be read.
    fn mount(
        &self,
        cx: &Context,
        kind: usize,
        disk: Disk,
        writability: Writability,
    ) -> Result<Mounted>;

    /// Brings `log`, the caller's copy of what has changed since the last commit, up to date. It has
    /// [`LOG_BYTES`], and is the same in every call. Only the callee knows its format.
    fn copy_log(&self, cx: &Context, volume: Handle, log: Sink<'_>) -> Result<Progress>;

    /// Mounts a disk as an instance that has died had it, at the time of `progress` and `log`.
    /// A callee that cannot gives `IO`. Files without names stay. The reserved blocks are any write's, until [`Volumes::settle`].
    fn resume(
        &self,
        cx: &Context,
        disk: Disk,
        writability: Writability,
        progress: Progress,
        log: Source<'_>,
    ) -> Result<Mounted>;

    /// Says that all has been written for which an earlier instance had reserved blocks.
    fn settle(&self, cx: &Context, volume: Handle) -> Result<()>;

    /// Changes whether a volume may be changed. A read-only one is left clean on its disk.
    fn remount(&self, cx: &Context, volume: Handle, writability: Writability) -> Result<()>;

    /// Frees the files that have no name, and leaves the disk clean. The handle ends even if that
    /// fails.
    fn unmount(&self, cx: &Context, volume: Handle) -> Result<()>;

    /// Makes every change and write so far durable. It is cheap if there has been none.
    fn sync(&self, cx: &Context, volume: Handle) -> Result<()>;

    /// Says how full a volume is.
    fn usage(&self, cx: &Context, volume: Handle) -> Result<Usage>;

    /// Describes a file.
    fn attributes(&self, cx: &Context, file: Inode) -> Result<Attributes>;

    /// Changes a file's attributes.
    fn update(&self, cx: &Context, file: Inode, update: Update) -> Result<()>;

    /// Describes the file that `name` stands for, or fails with `NOENT`.
    fn look_up(&self, cx: &Context, directory: Inode, name: &[u8]) -> Result<Attributes>;

    /// Lists a directory, with `.` and `..`, as [`DirectoryRecord`](crate::files::DirectoryRecord)s.
    /// `position` is zero or a record's `next`, which is below 2^63. An entry that stays throughout
    /// a listing appears exactly once. It fails with `INVAL` if the first record does not fit.
    fn list(&self, cx: &Context, directory: Inode, position: u64, into: Sink<'_>)
    -> Result<Listed>;

    /// Makes a file, or fails with `EXIST`. `target` matters only for a symbolic link.
    fn create(
        &self,
        cx: &Context,
        directory: Inode,
        name: &[u8],
        file: NewFile,
        target: &[u8],
    ) -> Result<Attributes>;

    /// Makes a regular file with no name, near `directory`.
    fn create_unnamed(&self, cx: &Context, directory: Inode, file: NewFile) -> Result<Attributes>;

    /// Gives a file that is not a directory another name, or its first.
    fn link(&self, cx: &Context, directory: Inode, name: &[u8], file: Inode) -> Result<()>;

    /// Removes a name. A file that loses its last one lives on until [`Volumes::forget`].
    fn remove(&self, cx: &Context, directory: Inode, name: &[u8], what: Removal) -> Result<()>;

    /// Moves a name. A file that is replaced is treated as by [`Volumes::remove`]. The caller
    /// makes sure that no directory moves into itself.
    fn rename(
        &self,
        cx: &Context,
        directory: Inode,
        name: &[u8],
        new_directory: Inode,
        new_name: &[u8],
        collision: Collision,
    ) -> Result<()>;

    /// Ends a file's reservations, and frees it if it has no name. A file with names and without
    /// reservations need not be forgotten, unless [`Mounted::max_files`] is set.
    fn forget(&self, cx: &Context, file: Inode) -> Result<()>;

    /// Copies as much of a symbolic link's target as fits, and returns how much.
    fn read_link(&self, cx: &Context, link: Inode, into: Sink<'_>) -> Result<usize>;

    /// Fills all of `into` from a regular file. Holes, and all that is past the end, are zeros.
    /// Whole pages are cheapest.
    fn read(&self, cx: &Context, file: Inode, offset: u64, into: Sink<'_>) -> Result<()>;

    /// Sets space aside so that a later write of the pages that this range touches will not fail
    /// with `NOSPC`, or fails so now. Blocks that the file has or has reserved cost nothing. The
    /// reservation of a block ends when it is written, cut off or punched out.
    ///
    /// It returns the new [`Progress::reserved_blocks`], and needs no [`Volumes::copy_log`].
    fn reserve(&self, cx: &Context, file: Inode, offset: u64, bytes: u64) -> Result<u64>;

    /// Writes all of `from` to a regular file, and lengthens the file if it ends sooner. Whole
    /// pages are cheapest; the last page of a file is written only as far as the file goes.
    fn write(&self, cx: &Context, file: Inode, offset: u64, from: Source<'_>) -> Result<()>;

    /// Sets the length of a regular file.
    fn resize(&self, cx: &Context, file: Inode, bytes: u64) -> Result<()>;

    /// Allocates or frees a range of a regular file. Only punching works on a file without
    /// extents; the rest fails with `OPNOTSUPP`.
    fn allocate(
        &self,
        cx: &Context,
        file: Inode,
        offset: u64,
        bytes: u64,
        how: Allocation,
    ) -> Result<()>;

    /// The first offset from `offset` on that is in such a region. It fails with `NXIO` if there
    /// is none, or `offset` is not within the length that the volume knows.
    fn seek(&self, cx: &Context, file: Inode, offset: u64, region: Region) -> Result<u64>;

    /// Returns the length of an extended attribute, and copies it unless `into` is empty. `name`
    /// has its prefix, as in `user.x`. It fails with `NODATA`, or `RANGE` if the value does not fit.
    fn get_xattr(&self, cx: &Context, file: Inode, name: &[u8], into: Sink<'_>) -> Result<usize>;

    /// As [`Volumes::get_xattr`], for the names of all attributes, each followed by a NUL.
    fn list_xattrs(&self, cx: &Context, file: Inode, into: Sink<'_>) -> Result<usize>;

    /// Sets an extended attribute. Those of one file must fit in its inode and one block (`NOSPC`).
    fn set_xattr(
        &self,
        cx: &Context,
        file: Inode,
        name: &[u8],
        value: Source<'_>,
        expect: Expect,
    ) -> Result<()>;

    /// Removes an extended attribute, or fails with `NODATA`.
    fn remove_xattr(&self, cx: &Context, file: Inode, name: &[u8]) -> Result<()>;
}
