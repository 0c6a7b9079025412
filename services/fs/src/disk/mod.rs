//! Volumes on disks. The service `ext4` has the format, and the cache stands in front of it.
//!
//! Names and attributes are written through: the volume changes first, and the cache follows.
//! Contents and times are written back. Whatever is clean and unused can be evicted.

pub mod device;
mod names;
mod table;
mod upkeep;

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
use mortise_interfaces::volumes::{Inode, Mounted, Update, Volumes, Writability};
use mortise_service::{Context, Error, Mutex, Result};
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
    pub service: &'static dyn Volumes,
    /// Transfers pass through these, so that write-back needs no memory.
    pub read_buffer: Mutex<Vec<u8>>,
    pub write_buffer: Mutex<Vec<u8>>,
    /// Why write-back failed, if it has since the last `syncfs`.
    pub failure: Mutex<Option<Error>>,
    mounted: Mounted,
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
        service: &'static dyn Volumes,
        disk: mortise_interfaces::disks::Disk,
        flags: MountFlags,
    ) -> Result<Self> {
        let buffer = || {
            let mut bytes = Vec::new();
            bytes.resize_with((TRANSFER_PAGES * PAGE) as usize, || 0).map(|()| Mutex::new(bytes))
        };
        let (read_buffer, write_buffer, writability) = (buffer()?, buffer()?, writability(flags));
        let mounted = match service.mount(cx, disk, writability) {
            // The C library's `mount` tries again read-only.
            Err(Error::ROFS) => Err(Error::ACCES),
            outcome => outcome,
        }?;
        Ok(Self {
            service,
            read_buffer,
            write_buffer,
            failure: Mutex::new(None),
            mounted,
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
        self.mounted.max_file_bytes.min(MAX_FILE_BYTES)
    }

    /// Makes all that has been handed to the volume durable.
    pub fn commit(&self, cx: &Context) -> Result<()> {
        self.service.sync(cx, self.mounted.root.volume)
    }

    /// Serves `syncfs`.
    pub fn sync(&self, cx: &Context) -> Result<()> {
        self.write_back(cx);
        let failure = self.failure.lock(cx).take();
        self.commit(cx).and(failure.map_or(Ok(()), Err))
    }

    /// Follows the flags of a remount.
    pub fn remount(&self, cx: &Context, flags: MountFlags) -> Result<()> {
        let (volume, new) = (self.mounted.root.volume, writability(flags));
        let _sweeping = self.sweeping.lock(cx);
        match (self.is_writable(), new) {
            (true, Writability::Writable) | (false, Writability::ReadOnly) => Ok(()),
            (false, Writability::Writable) => {
                self.service.remount(cx, volume, new).map(|()| self.writable.store(true, SeqCst))
            }
            (true, Writability::ReadOnly) => {
                // A writer counts itself and then reads this, so one of us sees the other.
                self.writable.store(false, SeqCst);
                let in_use = |node: &Node| node.writers.load(SeqCst) > 0 || node.is(Mark::Orphan);
                let outcome = if self.next_node(cx, usize::MAX, in_use).is_some() {
                    Err(Error::BUSY)
                } else {
                    self.write_back_sweeping(cx);
                    self.service.remount(cx, volume, new)
                };
                outcome.inspect_err(|_| self.writable.store(true, SeqCst))
            }
        }
    }

    /// Adds the counts to `usage`.
    pub fn usage(&self, cx: &Context, usage: VolumeUsage) -> Result<VolumeUsage> {
        let counts = self.service.usage(cx, self.mounted.root.volume)?;
        let pages = |blocks: u64| blocks.saturating_mul(counts.block_bytes.into()) / PAGE;
        Ok(VolumeUsage {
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
        if let Err(error) = self.service.unmount(cx, self.mounted.root.volume) {
            cx.log("fs", format_args!("cannot unmount a disk cleanly: {error}"));
        }
    }

    /// Tells the volume that the cache is done with a file.
    pub fn forget(&self, cx: &Context, inode: Inode) {
        if self.kernel.lock(cx).is_some()
            && let Err(error) = self.service.forget(cx, inode)
        {
            cx.log("fs", format_args!("cannot release inode {}: {error}", inode.number));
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
        let root = disk.node(cx, volume, || disk.service.attributes(cx, disk.mounted.root));
        let root = root.and_then(|root| match root.is_directory() {
            true => Entry::new(root, None),
            false => Err(Error::UCLEAN),
        });
        let tree = Arc::new(Self { root: root.inspect_err(|_| disk.unmount(cx))? })?;
        volume.cache.add_disk(cx, volume).map(|()| tree)
    }
}

impl Node {
    /// Its disk and its name there, if it has them.
    pub fn on_disk(&self) -> Option<(&Disk, Inode)> {
        let disk = self.volume.disk.as_ref()?;
        Some((disk, Inode { number: self.number as u32, ..disk.mounted.root }))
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
            disk.service.update(cx, inode, update)?;
        }
        state.attributes = new;
        Ok(())
    }

    /// Asks the volume for what only it can count: the space that the file takes and, for a
    /// directory, its length and links. Without an answer the old counts stay.
    pub fn recount(&self, cx: &Context, state: &mut State) {
        if let Some((disk, inode)) = self.on_disk()
            && let Ok(stored) = disk.service.attributes(cx, inode)
        {
            state.disk.sectors = Some(stored.sectors);
            if self.is_directory() && state.attributes.links != 0 {
                (state.bytes, state.attributes.links) = (stored.bytes, stored.links.max(1));
            }
        }
    }
}
