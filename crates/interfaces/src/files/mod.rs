//! Names, and the files behind them.
//!
//! An operation on a path is one call, which walks the path and acts on what it finds. `fs` calls
//! nobody above it, so what it cannot finish comes back as a redirect: an [`Answer`] for a link
//! into a process, and a [`Target`] for a file that another service reads and writes.

mod metadata;
mod redirect;
mod reports;
mod watches;
mod xattrs;

pub use metadata::{
    Change, DeviceNumber, DirectoryRecord, FileKind, MappedFile, Metadata, MountFlags, NewTime,
    Seals, Timestamp, VolumeUsage,
};
pub use redirect::{Answer, KnownLinks, Link, LinkKind, Numbered, Target};
pub use reports::{GroupFile, ProcessReport, Report, Setting, Subject, SystemReport};
pub use watches::{Events, Watches};
pub use xattrs::{MAX_XATTR_BYTES, Xattrs};

use crate::locks::Locks;
use crate::mounting::Mounting;
use crate::nodes::Nodes;
use crate::pages::{Backing, Pages};
use crate::processes::Pid;
use crate::stream::Stream;
use mortise_service::{Context, Handle, Result, Sink, Wire, interface, wire_flags};

/// The longest path, with the NUL that ends it in a program's memory.
pub const MAX_PATH_BYTES: usize = 4096;

/// The longest name in a directory.
pub const MAX_NAME_BYTES: usize = 255;

/// What the paths of one call are resolved against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct View {
    /// Where absolute paths start, and `..` stops.
    pub root: Handle,
    /// Where relative paths start.
    pub start: Handle,
    /// The caller's replies to earlier [`Answer::Unknown`]s.
    pub links: KnownLinks,
    /// Whom `/proc/thread-self` stands for.
    pub thread: Pid,
}

bitflags::bitflags! {
    /// How to treat the end of a path, and where it must not lead.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Lookup: u8 {
        /// Follow a symbolic link there.
        const FOLLOW = 1;
        /// An empty path names [`View::start`], which need not be a directory.
        const EMPTY = 2;
        /// Fail with `XDEV` rather than cross to another mount.
        const ONE_MOUNT = 4;
        /// Fail with `LOOP` rather than follow a link into a process.
        const NO_PROCESS_LINKS = 8;
        /// The same for any link.
        const NO_LINKS = 0x10;
        /// Fail with `XDEV` rather than jump to [`View::root`] or try to climb above it.
        const BENEATH = 0x20;
        /// Fail with `XDEV` rather than follow a link into a process, which may lead out of the root.
        const CONFINED = 0x40;
    }

    /// Kinds of access. The bits are those of a mode.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u8 {
        /// Running a file, or searching a directory.
        const EXECUTE = 1;
        /// Writing.
        const WRITE = 2;
        /// Reading.
        const READ = 4;
    }

    /// How to open a file. With no kind of access, the handle only stands for a place.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct OpenFlags: u16 {
        /// To run it. The handle can read, and while it lasts nobody may write (`TXTBSY`).
        const EXECUTE = 1;
        /// To write it.
        const WRITE = 2;
        /// To read it.
        const READ = 4;
        /// To walk from it, as a working directory or a root.
        const SEARCH = 8;
        /// Make a regular file if the name is free.
        const CREATE = 0x10;
        /// With `CREATE`, fail if it is not. With `UNNAMED`, forbid a later link.
        const EXCLUSIVE = 0x20;
        /// Empty a regular file.
        const TRUNCATE = 0x40;
        /// Fail unless it is a directory.
        const DIRECTORY = 0x80;
        /// Make a regular file with no name, on the volume of the directory.
        const UNNAMED = 0x100;
        /// Make each write durable before it returns.
        const SYNC = 0x200;
        /// Write only at the end, which is all that an append-only file allows.
        const APPEND = 0x400;
        /// Leave the time of last access alone. Only the file's owner may.
        const NO_ACCESS_TIME = 0x800;
    }
}

wire_flags!(Lookup, Access, OpenFlags);

/// A file that [`Files::open`] has opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct OpenedFile {
    /// Stands for the file in `fs`, whoever serves it. End it with [`Stream::close`].
    pub handle: Handle,
    /// What kind of file it is.
    pub kind: FileKind,
    /// Who reads and writes it.
    pub target: Target,
}

/// What [`Files::remove`] expects to find.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Removal {
    /// Anything but a directory.
    File,
    /// An empty directory.
    Directory,
}

/// What [`Files::rename`] does if the new name is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Collision {
    /// Removes what is there.
    Replace,
    /// Fails with `EXIST`.
    Refuse,
    /// Swaps the two. The new name must be taken.
    Exchange,
}

/// What [`Files::change_space`] does to a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum SpaceChange {
    /// Gives its holes space, and lengthens the file to cover it.
    Allocate,
    /// The same, but leaves the length alone.
    AllocateBeyond,
    /// As `Allocate`, and makes it read as zeros.
    Zero,
    /// The same, but leaves the length alone.
    ZeroBeyond,
    /// Makes it a hole.
    PunchHole,
}

/// What [`Files::advise`] is told of a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Advice {
    /// It will be read soon.
    Needed,
    /// It will not.
    Unneeded,
    /// It can go to the disk now, though it need not be durable.
    Finished,
}

/// What [`Files::unmount`] does if the mount is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Unmount {
    /// Fails with `BUSY`.
    IfIdle,
    /// Takes it out of the tree, with the mounts on it. It ends with its last user.
    Detach,
}

/// The outcome of [`Files::list`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Listing {
    /// This many bytes of records were written. Zero is the end.
    Written(usize),
    /// The rest are named by numbers that only the caller knows. Name `n` is at the offset
    /// `base + n`, and the caller seeks past those that it has listed.
    Numbered {
        /// Whose they are.
        pid: Pid,
        /// What they are.
        what: Numbered,
        /// The offset of name zero.
        base: u64,
        /// The first name still to list.
        next: u64,
    },
}

/// The file system. Access is checked against the caller's identity, and errors are Linux's.
/// A `mode` holds permission bits from which the caller has already taken its umask.
///
/// A call that does not answer [`Answer::Done`] has changed nothing.
#[interface]
pub trait Files: Stream + Pages + Locks + Mounting + Nodes + Watches + Xattrs {
    /// Opens the root of the whole tree, as a place to walk from.
    fn root(&self, cx: &Context) -> Result<Handle>;

    /// Opens a file. `mode` is for one that it makes.
    fn open(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
        flags: OpenFlags,
        mode: u16,
    ) -> Result<Answer<OpenedFile>>;

    /// Makes an empty file in memory, open for reading and writing. It has no name, but `/proc`
    /// shows it as `/label (deleted)`.
    fn open_memory(&self, cx: &Context, label: &[u8], seals: Seals) -> Result<Handle>;

    /// Adds the `new` seals, if any, to a file in memory, and returns all that it has.
    fn seal(&self, cx: &Context, file: Handle, new: Option<Seals>) -> Result<Seals>;

    /// Describes the file behind a mapping. Given a `root`, it copies as much as fits of the path
    /// from there, as `/proc/PID/maps` shows it.
    fn describe_backing(
        &self,
        cx: &Context,
        backing: Backing,
        root: Option<Handle>,
        path: Sink<'_>,
    ) -> Result<MappedFile>;

    /// The process whose directory in `/proc` is open as `file`, or else `BADF`.
    fn process_of(&self, cx: &Context, file: Handle) -> Result<Pid>;

    /// Describes the file at `path`.
    fn stat(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
    ) -> Result<Answer<Metadata>>;

    /// Describes an open file.
    fn describe(&self, cx: &Context, file: Handle) -> Result<Metadata>;

    /// Describes the volume that holds `path`.
    fn usage(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
    ) -> Result<Answer<VolumeUsage>>;

    /// How many frames hold the contents of files, on all volumes.
    fn cached_pages(&self, cx: &Context) -> Result<u64>;

    /// How many of those a disk can keep, so that they can be freed.
    fn evictable_pages(&self, cx: &Context) -> Result<u64>;

    /// How many of these differ from what their disk has.
    fn dirty_pages(&self, cx: &Context) -> Result<u64>;

    /// Checks that the caller has `access` to a file.
    fn access(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
        access: Access,
    ) -> Result<Answer<()>>;

    /// Changes a file's attributes.
    fn change(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
        change: Change,
    ) -> Result<Answer<()>>;

    /// Sets the size of a regular file that is open for writing.
    fn resize(&self, cx: &Context, file: Handle, bytes: u64) -> Result<()>;

    /// Returns once what was written to `file` is as durable as its volume can make it.
    fn flush(&self, cx: &Context, file: Handle) -> Result<()>;

    /// The same for all of the volume that holds `file`, or without one for all volumes.
    fn flush_volumes(&self, cx: &Context, file: Option<Handle>) -> Result<()>;

    /// Allocates or frees `bytes`, more than none, of a regular file that is open for writing.
    fn change_space(
        &self,
        cx: &Context,
        file: Handle,
        offset: u64,
        bytes: u64,
        how: SpaceChange,
    ) -> Result<()>;

    /// Moves part of a file into the cache or out of it. A file that has no disk is left alone.
    fn advise(
        &self,
        cx: &Context,
        file: Handle,
        offset: u64,
        bytes: u64,
        advice: Advice,
    ) -> Result<()>;

    /// Copies as much of a symbolic link's target as fits, and returns how much.
    fn read_link(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        into: Sink<'_>,
    ) -> Result<Answer<usize>>;

    /// Copies the path from `root` to `file`, and returns its length. It fails with `NOENT` if the
    /// file has been removed, and with `RANGE` if the path does not fit.
    fn path(&self, cx: &Context, root: Handle, file: Handle, into: Sink<'_>) -> Result<usize>;

    /// Lists an open directory from its offset, as [`DirectoryRecord`]s. An entry that stays
    /// throughout a listing appears exactly once, whatever happens to the others.
    fn list(&self, cx: &Context, directory: Handle, into: Sink<'_>) -> Result<Listing>;

    /// Makes anything but a symbolic link. `device` matters only for a device.
    fn make(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        kind: FileKind,
        mode: u16,
        device: DeviceNumber,
    ) -> Result<Answer<()>>;

    /// Makes `path` a symbolic link to `target`.
    fn symlink(&self, cx: &Context, view: View, path: &[u8], target: &[u8]) -> Result<Answer<()>>;

    /// Gives the file at `path` another name, `new_path`, which starts at `new_start`.
    fn link(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
        new_start: Handle,
        new_path: &[u8],
    ) -> Result<Answer<()>>;

    /// Removes a name.
    fn remove(&self, cx: &Context, view: View, path: &[u8], what: Removal) -> Result<Answer<()>>;

    /// Moves a name to `new_path`, which starts at `new_start`.
    fn rename(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        new_start: Handle,
        new_path: &[u8],
        collision: Collision,
    ) -> Result<Answer<()>>;

    /// Mounts a type from `/proc/filesystems` on the open directory `point`. `source` is only
    /// a label. `options` are separated by commas: a tmpfs takes `size`, `nr_inodes`, `mode`,
    /// `uid` and `gid`.
    fn mount(
        &self,
        cx: &Context,
        point: Handle,
        source: &[u8],
        kind: &[u8],
        flags: MountFlags,
        options: &[u8],
    ) -> Result<()>;

    /// Mounts the block device that is open as `device`, and is shown as `source`.
    #[expect(clippy::too_many_arguments, reason = "those of `mount`, and the device")]
    fn mount_disk(
        &self,
        cx: &Context,
        point: Handle,
        source: &[u8],
        kind: &[u8],
        device: Handle,
        flags: MountFlags,
        options: &[u8],
    ) -> Result<()>;

    /// Sets the flags and limits of the mount whose root is open as `point`.
    fn remount(&self, cx: &Context, point: Handle, flags: MountFlags, options: &[u8])
    -> Result<()>;

    /// Ends the mount whose root is at `path`.
    fn unmount(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
        how: Unmount,
    ) -> Result<Answer<()>>;
}
