//! Files, whatever their kind and however many names they have.

use crate::cache::PageCache;
use crate::contents::OnDisk;
use crate::directory::Directory;
use crate::disk::Mark;
use crate::volumes::{Groups, Volume};
use crate::xattrs::XattrList;
use core::sync::atomic::{AtomicI32, AtomicU8, AtomicU32};
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{
    DeviceNumber, FileKind, Link, Numbered, Seals, Subject, Target, Timestamp,
};
use mortise_interfaces::nodes::GroupId;
use mortise_interfaces::processes::Pid;
use mortise_interfaces::volumes::InodeFlags;
use mortise_service::{Context, Error, ReadGuard, Result, SharedMutex, WriteGuard};

pub const SET_USER: u16 = 0o4000;
pub const SET_GROUP: u16 = 0o2000;
pub const STICKY: u16 = 0o1000;
pub const MODE_BITS: u16 = 0o7777;

/// A file. It counts against its volume's limits for as long as it exists.
pub struct Node {
    pub volume: Arc<Volume>,
    pub number: u64,
    /// The same as in its attributes, but read without the lock.
    pub kind: FileKind,
    pub role: Role,
    /// How many handles may write it or, if negative, are running it.
    pub writers: AtomicI32,
    /// How many entries stand for it, removed or not.
    pub entries: AtomicU32,
    /// A bit for each [`Mark`].
    pub marks: AtomicU8,
    state: SharedMutex<State>,
}

/// What a node stands for. It never changes.
pub enum Role {
    /// What its state holds.
    Stored,
    Symlink(Vec<u8>),
    Device(DeviceNumber),
    /// A link that only the shim can follow.
    Link(Link),
    /// A file that is served elsewhere.
    Redirect(Target),
    /// `/proc/mounts`.
    MountTable,
    /// `/proc/filesystems`.
    KindTable,
    /// A device's `dev` in `/sys`.
    NumberOf(DeviceNumber),
    /// `/proc`.
    Processes,
    /// `/proc/PID`, or a directory of one of its threads.
    Process(Subject),
    /// A directory in there whose names are numbers.
    Numbered(Pid, Numbered),
    /// A directory of `cgroup2`.
    Group(Arc<Groups>, GroupId),
}

/// What a node's lock guards. The parts that its kind has no use for stay empty.
pub struct State {
    pub attributes: Attributes,
    pub bytes: u64,
    pub pages: PageCache,
    pub disk: OnDisk,
    /// On a disk, only those that are cached.
    pub children: Directory,
    /// Whether it may be given a name although it has none.
    pub awaits_name: bool,
    /// On a disk, the volume has them.
    pub xattrs: XattrList,
    pub seals: Seals,
    /// How many mappings can store to it.
    pub storing_maps: u32,
}

#[derive(Clone, Copy)]
pub struct Attributes {
    pub kind: FileKind,
    pub mode: u16,
    /// Once zero, a directory takes no more entries.
    pub links: u32,
    pub user: u32,
    pub group: u32,
    pub flags: InodeFlags,
    pub accessed: Timestamp,
    pub modified: Timestamp,
    pub changed: Timestamp,
}

impl Attributes {
    /// Those of a file of root's that has one name.
    pub fn new(kind: FileKind, mode: u16, now: Timestamp) -> Self {
        Self {
            kind,
            mode: mode & MODE_BITS,
            links: if kind == FileKind::Directory { 2 } else { 1 },
            user: 0,
            group: 0,
            flags: InodeFlags::empty(),
            accessed: now,
            modified: now,
            changed: now,
        }
    }

    /// Notes a change of contents.
    pub fn note_write(&mut self, now: Timestamp) {
        (self.modified, self.changed) = (now, now);
    }

    /// Whether a read would be the first since a change, and is to be noted.
    #[inline]
    pub fn is_unread(&self) -> bool {
        (self.accessed <= self.modified || self.accessed <= self.changed)
            && !self.flags.contains(InodeFlags::NO_ACCESS_TIME)
    }

    /// Fails with `PERM` if the file is immutable or append-only.
    pub fn check_unprotected(&self) -> Result<()> {
        let protected = self.flags.intersects(InodeFlags::IMMUTABLE | InodeFlags::APPEND);
        if protected { Err(Error::PERM) } else { Ok(()) }
    }
}

impl Node {
    /// An empty file with a fresh number.
    pub fn new(volume: &Arc<Volume>, attributes: Attributes, role: Role) -> Result<Arc<Self>> {
        Self::numbered(volume, volume.next_number(), attributes, role)
    }

    /// An empty file whose number a driver has chosen.
    pub fn numbered(
        volume: &Arc<Volume>,
        number: u64,
        attributes: Attributes,
        role: Role,
    ) -> Result<Arc<Self>> {
        volume.inodes.take()?;
        let state = State {
            attributes,
            bytes: 0,
            pages: PageCache::default(),
            disk: OnDisk::default(),
            children: Directory::default(),
            awaits_name: false,
            xattrs: XattrList::default(),
            seals: Seals::SEAL,
            storing_maps: 0,
        };
        Ok(Arc::new(Self {
            volume: volume.clone(),
            number,
            kind: attributes.kind,
            role,
            writers: AtomicI32::new(0),
            entries: AtomicU32::new(0),
            marks: AtomicU8::new(0),
            state: SharedMutex::new(state),
        })?)
    }

    pub fn lock<'a>(&'a self, cx: &'a Context) -> WriteGuard<'a, State> {
        self.state.lock(cx)
    }

    /// Locks it beside others that only look, as walks through one directory do.
    #[inline]
    pub fn inspect<'a>(&'a self, cx: &'a Context) -> ReadGuard<'a, State> {
        self.state.read(cx)
    }

    /// Notes a read, if it is the first since a change.
    pub fn note_read(&self, cx: &Context, file: &mut Attributes) {
        if file.is_unread() {
            file.accessed = cx.date().into();
            self.mark(Mark::Dirty);
        }
    }

    /// Notes that this directory, whose state is `state`, has gained or lost a name.
    pub fn note_names(&self, state: &mut State, now: Timestamp) {
        state.attributes.note_write(now);
        state.disk.sectors = None;
        self.mark(Mark::Dirty);
    }

    /// Follows a change by `delta` in the number of this directory's subdirectories. A disk has
    /// its own way to count many.
    pub fn count_subdirectories(&self, cx: &Context, state: &mut State, delta: i32) {
        if delta != 0 {
            state.attributes.links = state.attributes.links.saturating_add_signed(delta).max(1);
            self.recount(cx, state);
        }
    }

    pub fn is_directory(&self) -> bool {
        self.kind == FileKind::Directory
    }

    /// The text of a symbolic link. Other files have none.
    pub fn link_text(&self) -> &[u8] {
        if let Role::Symlink(text) = &self.role { text } else { &[] }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let (volume, state) = (&self.volume, self.state.get_mut());
        let reserved = state.disk.reserved;
        volume.cache.count_dirty(state.pages.dirty_count(), 0);
        state.pages.remove_if(0..u64::MAX, |page, _| {
            volume.release_frame(page.frame);
            true
        });
        volume.inodes.give_back();
        if let Some((disk, inode)) = self.on_disk().filter(|(disk, _)| {
            reserved || self.is(Mark::Orphan) || disk.session.mounted.max_files.is_some()
        }) {
            disk.forget(&volume.kernel, inode);
        }
    }
}
