//! The ext2, ext3 and ext4 on-disk formats and their journal, behind `fs`.
//!
//! Everything on a disk is hostile until it has been checked. Each volume has one lock, for its
//! metadata and its journal; a read of whole blocks of a file runs without it. The list of mounts
//! is locked before a volume, and no two volumes are locked at once.
//!
//! It has no thread: a commit that `fs` did not wait for could take in a change that `fs` has not
//! heard of, and would make again after a restart.

#![no_std]
#![forbid(unsafe_code)]

mod allocator;
mod bytes;
mod cache;
mod checksum;
mod data;
mod device;
mod directory;
mod features;
mod groups;
mod inode;
mod journal;
mod mapping;
mod mount;
mod names;
mod orphans;
mod redo;
mod serve;
mod space;
mod superblock;
mod transaction;
mod volume;
mod xattr;

use mortise_fallible::Vec;
use mortise_interfaces::disks::{Disk, Disks, Retrying};
use mortise_interfaces::volumes::Volumes;
use mortise_service::{Context, Error, Handle, HandleTable, Mutex, Result, Service};
use volume::Volume;

/// The services that `ext4` calls.
pub struct Peers {
    /// The disks.
    pub disks: &'static dyn Disks,
}

/// The service.
pub struct Server {
    disks: Retrying,
    volumes: HandleTable<Mutex<Volume>>,
    mounts: Mutex<Vec<(Disk, Handle)>>,
}

impl Service for Server {
    type Interface = dyn Volumes;
    type Peers = Peers;

    fn start(cx: &Context, Peers { disks }: Peers) -> Result<Self> {
        Ok(Self { disks: Retrying(disks), volumes: HandleTable::new(cx), mounts: Mutex::default() })
    }
}

impl Server {
    /// Does `work` under a volume's lock.
    fn with<T>(
        &self,
        cx: &Context,
        volume: Handle,
        work: impl FnOnce(&mut Volume) -> Result<T>,
    ) -> Result<T> {
        let volume = self.volumes.get(cx, volume)?;
        let mut volume = volume.lock(cx);
        volume.device.cx = *cx;
        let result = work(&mut volume);
        if matches!(result, Err(Error::NOMEM)) {
            volume.cache.evict_clean_blocks();
        }
        result
    }
}
