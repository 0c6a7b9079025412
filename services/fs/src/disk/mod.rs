//! Volumes on disks. A service such as `ext4` has the format, and the cache stands in front of it.
//!
//! Names and attributes are written through: the volume changes first, and the cache follows.
//! Contents and times are written back. Whatever is clean and unused can be evicted.

pub mod device;
mod names;
mod session;
mod storage;
mod table;
mod upkeep;

pub use storage::Storage;
pub use table::Mark;
pub use upkeep::Cache;

use crate::contents::{MAX_FILE_BYTES, PAGE, TRANSFER_PAGES};
use crate::entry::{Entry, Tree};
use crate::node::{Attributes, Node, State};
use crate::volumes::Volume;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{MountFlags, VolumeUsage};
use mortise_interfaces::volumes::{Update, Writability};
use mortise_service::{Context, Error, Mutex, Result};
use session::Session;
use table::Table;

/// The options of `mount` that ask for what is done anyway.
const DEFAULT_OPTIONS: [&str; 6] =
    ["", "data=ordered", "errors=remount-ro", "barrier", "user_xattr", "delalloc"];

pub fn check_options(options: &[u8]) -> Result<()> {
    let known = |option: &[u8]| DEFAULT_OPTIONS.iter().any(|known| known.as_bytes() == option);
    if options.split(|&byte| byte == b',').all(known) { Ok(()) } else { Err(Error::INVAL) }
}

fn writability(flags: MountFlags) -> Writability {
    if flags.contains(MountFlags::READ_ONLY) {
        Writability::ReadOnly
    } else {
        Writability::Writable
    }
}

/// What a volume has if it is on a disk. Dropping it unmounts the disk.
pub struct Disk {
    pub session: Session,
    /// Transfers pass through these, so that write-back needs no memory.
    pub read_buffer: Mutex<Vec<u8>>,
    pub write_buffer: Mutex<Vec<u8>>,
    /// Why write-back failed, if it has since the last `syncfs`.
    pub failure: Mutex<Option<Error>>,
    writable: AtomicBool,
    table: Mutex<Table>,
    /// Held while using a node that was found in the table and not through a name, so that
    /// unmounting can wait until there is none.
    sweeping: Mutex<()>,
    /// `None` once it has been unmounted.
    kernel: Mutex<Option<Context>>,
}

impl Disk {
    pub fn mount(
        cx: &Context,
        storage: &Arc<Storage>,
        kind: &[u8],
        disk: mortise_interfaces::disks::Disk,
        flags: MountFlags,
    ) -> Result<Self> {
        let buffer = || {
            let mut bytes = Vec::new();
            bytes.resize_with((TRANSFER_PAGES * PAGE) as usize, || 0).map(|()| Mutex::new(bytes))
        };
        let (read_buffer, write_buffer, writability) = (buffer()?, buffer()?, writability(flags));
        let session = match Session::mount(cx, storage, kind, disk, writability) {
            // The C library's `mount` tries again read-only.
            Err(Error::ROFS) => Err(Error::ACCES),
            outcome => outcome,
        }?;
        Ok(Self {
            session,
            read_buffer,
            write_buffer,
            failure: Mutex::new(None),
            writable: AtomicBool::new(writability == Writability::Writable),
            table: Mutex::default(),
            sweeping: Mutex::new(()),
            kernel: Mutex::new(Some(*cx)),
        })
    }

    pub fn is_writable(&self) -> bool {
        self.writable.load(SeqCst)
    }

    pub fn max_file_bytes(&self) -> u64 {
        self.session.mounted.max_file_bytes.min(MAX_FILE_BYTES)
    }

    /// The number of its root directory.
    fn root(&self) -> u32 {
        self.session.mounted.root.number
    }

    /// Serves `syncfs`.
    pub fn sync(&self, cx: &Context) -> Result<()> {
        self.write_back(cx);
        let failure = self.failure.lock(cx).take();
        self.session.commit(cx).and(failure.map_or(Ok(()), Err))
    }

    /// Follows the flags of a remount.
    pub fn remount(&self, cx: &Context, flags: MountFlags) -> Result<()> {
        let new = writability(flags);
        let _sweeping = self.sweeping.lock(cx);
        match (self.is_writable(), new) {
            (true, Writability::Writable) | (false, Writability::ReadOnly) => Ok(()),
            (false, Writability::Writable) => {
                self.session.remount(cx, new).map(|()| self.writable.store(true, SeqCst))
            }
            (true, Writability::ReadOnly) => {
                // A writer counts itself and then reads this, so one of us sees the other.
                self.writable.store(false, SeqCst);
                let in_use = |node: &Node| node.writers.load(SeqCst) > 0 || node.is(Mark::Orphan);
                let outcome = if self.next_node(cx, usize::MAX, in_use).is_some() {
                    Err(Error::BUSY)
                } else {
                    self.write_back_sweeping(cx);
                    self.session.remount(cx, new)
                };
                outcome.inspect_err(|_| self.writable.store(true, SeqCst))
            }
        }
    }

    /// Adds the counts to `usage`.
    pub fn usage(&self, cx: &Context, usage: VolumeUsage) -> Result<VolumeUsage> {
        let counts =
            self.session.ask(cx, self.root(), |service, root| service.usage(cx, root.volume))?;
        let pages = |blocks: u64| blocks.saturating_mul(counts.block_bytes.into()) / PAGE;
        Ok(VolumeUsage {
            magic: self.session.mounted.magic,
            pages: pages(counts.blocks),
            free_pages: pages(counts.free_blocks),
            withheld_pages: pages(counts.free_blocks.saturating_sub(counts.available_blocks)),
            inodes: counts.inodes,
            free_inodes: counts.free_inodes,
            ..usage
        })
    }

    /// Ends the volume, once only the table and its tree's root have nodes of it.
    pub fn unmount(&self, cx: &Context) {
        let _sweeping = self.sweeping.lock(cx);
        self.write_back_sweeping(cx);
        let nodes = core::mem::take(&mut *self.table.lock(cx));
        drop(nodes);
        if self.kernel.lock(cx).take().is_some() {
            self.leave(cx);
        }
    }

    fn leave(&self, cx: &Context) {
        if let Err(error) = self.session.unmount(cx) {
            cx.log("fs", format_args!("cannot unmount a disk cleanly: {error}"));
        }
    }

    /// Tells the volume that the cache is done with a file.
    pub fn forget(&self, cx: &Context, number: u32) {
        if self.kernel.lock(cx).is_some()
            && let Err(error) =
                self.session.change(cx, number, |service, file| service.forget(cx, file))
        {
            cx.log("fs", format_args!("cannot release inode {number}: {error}"));
        }
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if let Some(cx) = self.kernel.get_mut().take() {
            self.leave(&cx);
        }
    }
}

impl Tree {
    /// The tree of a volume that has just been mounted from a disk.
    pub fn on_disk(cx: &Context, volume: &Arc<Volume>) -> Result<Arc<Self>> {
        let disk = volume.disk.as_ref().ok_or(Error::INVAL)?;
        let describe =
            || disk.session.ask(cx, disk.root(), |service, root| service.attributes(cx, root));
        let root = disk.node(cx, volume, describe);
        let root = root.and_then(|root| match root.is_directory() {
            true => Entry::new(root, None),
            false => Err(Error::UCLEAN),
        });
        let tree = Arc::new(Self { root: root.inspect_err(|_| disk.unmount(cx))? })?;
        volume.cache.add_disk(cx, volume).map(|()| tree)
    }
}

impl Node {
    /// Its disk and its number there, if it has them.
    pub fn on_disk(&self) -> Option<(&Disk, u32)> {
        Some((self.volume.disk.as_ref()?, self.number as u32))
    }

    /// Gives the file, whose state is `state`, new attributes.
    pub fn set_attributes(&self, cx: &Context, state: &mut State, new: Attributes) -> Result<()> {
        if let Some((disk, inode)) = self.on_disk() {
            let update = Update {
                mode: Some(new.mode),
                user: Some(new.user),
                group: Some(new.group),
                flags: Some(new.flags),
                accessed: Some(new.accessed),
                modified: Some(new.modified),
                changed: Some(new.changed),
            };
            disk.session.change(cx, inode, |service, file| service.update(cx, file, update))?;
        }
        state.attributes = new;
        Ok(())
    }

    /// Asks the volume for what only it can count: the space that the file takes and, for a
    /// directory, its length and links. Without an answer the old counts stay.
    pub fn recount(&self, cx: &Context, state: &mut State) {
        if let Some((disk, inode)) = self.on_disk()
            && let Ok(stored) =
                disk.session.ask(cx, inode, |service, file| service.attributes(cx, file))
        {
            // A file with data must not seem to be all holes while its reservations are unknown.
            let unknown = if disk.session.is_unsettled(cx) { state.pages.dirty_count() } else { 0 };
            state.disk.sectors = Some(stored.sectors.max(unknown * (PAGE / 512)));
            if self.is_directory() && state.attributes.links != 0 {
                (state.bytes, state.attributes.links) = (stored.bytes, stored.links.max(1));
            }
        }
    }
}
