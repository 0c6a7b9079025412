//! Mounts, path walk, open files and the page cache.
//!
//! A `Node` is a file, and an `Entry` is one of its names. Entries form the tree of a `Volume`,
//! and a `Mount` shows such a tree at an entry of another. All four are counted references: a file
//! and its frames go when its last name, handle and mapping have gone.
//!
//! # Locks
//!
//! Each guards one object, and they are taken in this order:
//!
//! 1. an open file's offset, `Mounts::changes`, or the control groups;
//! 2. the hand of eviction, then `Disk::sweeping`; or else `Volume::renaming`;
//! 3. directories, each before those below it. Two of which neither is below the other are held
//!    together only under `renaming`;
//! 4. one node that is not a directory;
//! 5. a disk's table or one of its buffers, or a volume's watches and then a queue of events;
//! 6. the log of a disk's session;
//! 7. one of the leaves: an entry's place, a mount's point, a mount's children, a handle table.
//!
//! Walks and `stat` share the locks of nodes and of mounts' children.
//!
//! The peers may be called with any of them held, since none of them calls `fs`.

#![no_std]
#![forbid(unsafe_code)]

mod attributes;
mod backing;
mod cache;
mod client;
mod contents;
mod directory;
mod disk;
mod entry;
mod file;
mod flush;
mod listing;
mod location;
mod locks;
mod mount;
mod names;
mod node;
mod open;
mod rename;
mod serve;
mod stream;
mod volumes;
mod walk;
mod watch;
mod xattrs;

use backing::Mapped;
use file::File;
use location::Location;
use mortise_interfaces::files::Files;
use mortise_interfaces::processes::Processes;
use mortise_service::{Context, HandleTable, Result, Service};
use mount::Mounts;
use volumes::Volumes;

/// The services that `fs` calls.
pub struct Peers {
    /// Says which processes exist, and which groups they are in.
    pub proc: &'static dyn Processes,
    /// Read and write the file systems on disks.
    pub volumes: &'static [&'static dyn mortise_interfaces::volumes::Volumes],
    /// Have the disks.
    pub disks: &'static [&'static dyn mortise_interfaces::disks::Disks],
    /// For each of `volumes`, the one of `disks` that the manifest has it call.
    pub drivers_of_volumes: &'static [Option<usize>],
}

/// The file system.
pub struct Server {
    peers: Peers,
    storage: mortise_fallible::Arc<disk::Storage>,
    volumes: Volumes,
    mounts: Mounts,
    locks: locks::LockTable,
    files: HandleTable<File>,
    /// The files that mappings keep alive.
    backings: HandleTable<Mapped>,
    /// Holds the files in memory that have no name. No path leads there.
    anonymous: Location,
}

impl Service for Server {
    type Interface = dyn Files;
    type Peers = Peers;
    const HAS_THREAD: bool = true;

    fn run(&'static self, cx: &Context) -> Result<()> {
        self.volumes.cache.tend(cx)
    }

    fn start(cx: &Context, peers: Peers) -> Result<Self> {
        let volumes = Volumes::new(cx, peers.proc)?;
        let storage = disk::Storage::new(cx, &peers)?;
        volumes.add_disks(cx, &storage)?;
        Ok(Self {
            mounts: Mounts::new(volumes.unpack_root(cx)?)?,
            anonymous: Mounts::new(volumes.anonymous(cx)?)?.root(),
            locks: locks::LockTable::new(cx)?,
            files: HandleTable::new(cx),
            backings: HandleTable::new(cx),
            storage,
            volumes,
            peers,
        })
    }
}
