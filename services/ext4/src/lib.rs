//! The ext2, ext3 and ext4 on-disk formats and their journal, behind `fs`.
//!
//! Everything on a disk is hostile until it has been checked. Each volume has one lock, for its
//! metadata and its journal; a read of whole blocks of a file runs without it. The list of mounts
//! is locked before a volume, and no two volumes are locked at once.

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
mod serve;
mod space;
mod superblock;
mod transaction;
mod volume;
mod xattr;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;
use mortise_fallible::Vec;
use mortise_interfaces::disks::{Disk, Disks};
use mortise_interfaces::volumes::Volumes;
use mortise_service::system::Notification;
use mortise_service::{Context, Error, Handle, HandleTable, Instant, Mutex, Result, Service};
use volume::Volume;

/// The longest that a change waits for its commit.
const COMMIT_DELAY: Duration = Duration::from_secs(5);

/// The services that `ext4` calls.
pub struct Peers {
    /// The disks.
    pub disks: &'static dyn Disks,
}

/// The service.
pub struct Server {
    disks: &'static dyn Disks,
    volumes: HandleTable<Mutex<Volume>>,
    mounts: Mutex<Vec<(Disk, Handle)>>,
    /// Wakes the service's thread, which sleeps for as long as nothing needs a commit.
    alarm: Notification,
    /// Whether the thread has been woken since it last began to commit.
    is_armed: AtomicBool,
}

impl Service for Server {
    type Interface = dyn Volumes;
    type Peers = Peers;
    const HAS_THREAD: bool = true;

    fn start(cx: &Context, peers: Peers) -> Result<Self> {
        Ok(Self {
            disks: peers.disks,
            volumes: HandleTable::new(cx),
            mounts: Mutex::default(),
            alarm: cx.notification_new()?,
            is_armed: AtomicBool::new(false),
        })
    }

    fn run(&'static self, cx: &Context) -> Result<()> {
        loop {
            cx.notification_wait(self.alarm, Instant::NEVER)?;
            match cx.notification_wait(self.alarm, cx.now() + COMMIT_DELAY) {
                Ok(()) | Err(Error::TIMEDOUT) => self.is_armed.store(false, SeqCst),
                Err(error) => return Err(error),
            }
            for &(_, volume) in self.mounts.lock(cx).iter() {
                // A failure is logged, and the volume reports it to whoever next syncs or writes.
                let _ = self.with(cx, volume, Volume::commit);
            }
        }
    }
}

impl Server {
    /// Does `work` under a volume's lock, and sees to it that any change is committed in time.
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
        if volume.needs_commit() && !self.is_armed.swap(true, SeqCst) {
            cx.notification_signal(self.alarm)?;
        }
        result
    }
}
