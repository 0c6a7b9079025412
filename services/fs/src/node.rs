//! Files, whatever their kind and however many names they have.

use crate::cache::PageCache;
use crate::directory::Directory;
use crate::volumes::Volume;
use core::sync::atomic::AtomicI32;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{DeviceNumber, FileKind, Link, Seals, Target, Timestamp};
use mortise_interfaces::processes::Pid;
use mortise_service::{Context, Mutex, MutexGuard, Result};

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
    state: Mutex<State>,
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
    /// `/proc`.
    Processes,
    /// `/proc/PID`.
    Process(Pid),
    /// `/proc/PID/fd`.
    Descriptors(Pid),
}

/// What a node's lock guards. The parts that its kind has no use for stay empty.
pub struct State {
    pub attributes: Attributes,
    pub bytes: u64,
    pub pages: PageCache,
    pub children: Directory,
    /// Whether it may be given a name although it has none.
    pub awaits_name: bool,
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
            accessed: now,
            modified: now,
            changed: now,
        }
    }

    /// Notes a change of contents.
    pub fn note_write(&mut self, now: Timestamp) {
        (self.modified, self.changed) = (now, now);
    }

    /// Notes a read, if it is the first since a change.
    pub fn note_read(&mut self, cx: &Context) {
        if self.accessed <= self.modified.max(self.changed) {
            self.accessed = cx.date().into();
        }
    }

    /// Clears the bits that lend a program its owner's rights.
    pub fn drop_privileges(&mut self) {
        let runs_for_group = self.mode & 0o010 != 0;
        self.mode &= !(SET_USER | if runs_for_group { SET_GROUP } else { 0 });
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
            children: Directory::default(),
            awaits_name: false,
            seals: Seals::SEAL,
            storing_maps: 0,
        };
        Ok(Arc::new(Self {
            volume: volume.clone(),
            number,
            kind: attributes.kind,
            role,
            writers: AtomicI32::new(0),
            state: Mutex::new(state),
        })?)
    }

    pub fn lock<'a>(&'a self, cx: &'a Context) -> MutexGuard<'a, State> {
        self.state.lock(cx)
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
        let volume = &self.volume;
        self.state.get_mut().pages.remove_from(0, |frame| volume.release_frame(frame));
        volume.inodes.give_back();
    }
}
