//! The interface, mapped onto volumes.

use crate::Server;
use crate::data::Piece;
use crate::device::Device;
use crate::features::Incompatible;
use crate::inode::{EXTENTS, ROOT};
use crate::names::Name;
use crate::volume::Volume;
use mortise_interfaces::disks::Disk;
use mortise_interfaces::files::{Collision, Removal};
use mortise_interfaces::volumes::{
    Allocation, Attributes, Expect, Inode, Listed, Mounted, NewFile, Progress, Region, Update,
    Usage, Volumes, Writability,
};
use mortise_service::{Context, Error, Handle, PAGE_BYTES, Result, Short, Sink, Source};

/// What `statfs` calls all three types.
const MAGIC: u32 = 0xef53;

/// A volume's cache of metadata takes up to this share of the machine's memory, within these bounds.
const CACHE_DIVISOR: usize = 16;
const CACHE_BYTES: (usize, usize) = (512 << 10, 32 << 20);

impl Volumes for Server {
    fn kind(&self, _: &Context, index: usize) -> Result<Option<Short<16>>> {
        Ok([b"ext4", b"ext3", b"ext2"].get(index).map(|name| Short::new(*name)))
    }

    fn mount(
        &self,
        cx: &Context,
        _: usize,
        disk: Disk,
        writability: Writability,
    ) -> Result<Mounted> {
        self.add(cx, disk, writability, |volume| volume.start(writability))
    }

    fn copy_log(&self, cx: &Context, volume: Handle, log: Sink<'_>) -> Result<Progress> {
        self.with(cx, volume, |volume| volume.copy_log(log))
    }

    fn resume(
        &self,
        cx: &Context,
        disk: Disk,
        writability: Writability,
        progress: Progress,
        log: Source<'_>,
    ) -> Result<Mounted> {
        self.add(cx, disk, writability, |volume| match writability {
            Writability::ReadOnly => volume.start(writability),
            Writability::Writable => volume.resume(progress, log),
        })
    }

    fn settle(&self, cx: &Context, volume: Handle) -> Result<()> {
        self.with(cx, volume, |volume| {
            volume.reservations.inherited = None;
            Ok(())
        })
    }

    fn remount(&self, cx: &Context, volume: Handle, writability: Writability) -> Result<()> {
        self.with(cx, volume, |volume| volume.set_writability(writability))
    }

    fn unmount(&self, cx: &Context, volume: Handle) -> Result<()> {
        let mut mounts = self.mounts.lock(cx);
        let result = self.with(cx, volume, Volume::unmount);
        mounts.retain(|&(_, mounted)| mounted != volume);
        self.volumes.remove(cx, volume).and(result)
    }

    fn sync(&self, cx: &Context, volume: Handle) -> Result<()> {
        self.with(cx, volume, Volume::commit)
    }

    fn usage(&self, cx: &Context, volume: Handle) -> Result<Usage> {
        self.with(cx, volume, |volume| Ok(volume.usage()))
    }

    fn attributes(&self, cx: &Context, file: Inode) -> Result<Attributes> {
        self.described(cx, file.volume, |volume| volume.inode(file.number))
    }

    fn update(&self, cx: &Context, file: Inode, update: Update) -> Result<()> {
        self.with(cx, file.volume, |volume| {
            volume.change(|volume| {
                let mut inode = volume.inode(file.number)?;
                inode.apply(&update);
                volume.store(&inode)
            })
        })
    }

    fn look_up(&self, cx: &Context, directory: Inode, name: &[u8]) -> Result<Attributes> {
        self.described(cx, directory.volume, |volume| volume.look_up(directory.number, name))
    }

    fn list(
        &self,
        cx: &Context,
        directory: Inode,
        position: u64,
        into: Sink<'_>,
    ) -> Result<Listed> {
        self.with(cx, directory.volume, |volume| volume.list(directory.number, position, into))
    }

    fn create(
        &self,
        cx: &Context,
        directory: Inode,
        name: &[u8],
        file: NewFile,
        target: &[u8],
    ) -> Result<Attributes> {
        let name = Name::new(directory.number, name)?;
        self.described(cx, directory.volume, |volume| volume.create(name, &file, target))
    }

    fn create_unnamed(&self, cx: &Context, directory: Inode, file: NewFile) -> Result<Attributes> {
        self.described(cx, directory.volume, |volume| {
            volume.create_unnamed(directory.number, &file)
        })
    }

    fn link(&self, cx: &Context, directory: Inode, name: &[u8], file: Inode) -> Result<()> {
        if directory.volume != file.volume {
            return Err(Error::XDEV);
        }
        let name = Name::new(directory.number, name)?;
        self.with(cx, directory.volume, |volume| volume.link(name, file.number))
    }

    fn remove(&self, cx: &Context, directory: Inode, name: &[u8], what: Removal) -> Result<()> {
        let name = Name::new(directory.number, name)?;
        self.with(cx, directory.volume, |volume| volume.remove(name, what))
    }

    fn rename(
        &self,
        cx: &Context,
        directory: Inode,
        name: &[u8],
        new_directory: Inode,
        new_name: &[u8],
        collision: Collision,
    ) -> Result<()> {
        if directory.volume != new_directory.volume {
            return Err(Error::XDEV);
        }
        let from = Name::new(directory.number, name)?;
        let to = Name::new(new_directory.number, new_name)?;
        self.with(cx, directory.volume, |volume| volume.rename(from, to, collision))
    }

    fn forget(&self, cx: &Context, file: Inode) -> Result<()> {
        self.with(cx, file.volume, |volume| volume.forget(file.number))
    }

    fn read_link(&self, cx: &Context, link: Inode, into: Sink<'_>) -> Result<usize> {
        self.with(cx, link.volume, |volume| volume.read_link(link.number, into))
    }

    fn read(&self, cx: &Context, file: Inode, mut offset: u64, mut into: Sink<'_>) -> Result<()> {
        while !into.is_empty() {
            let (piece, device, releases) = self.with(cx, file.volume, |volume| {
                let piece = volume.read_piece(file.number, offset, into.reborrow())?;
                Ok((piece, volume.device.clone(), volume.releases))
            })?;
            let done = match piece {
                Piece::Filled(bytes) => bytes,
                Piece::OnDisk { offset, bytes } => {
                    device.read(offset, into.reborrow().take(bytes))?;
                    // If blocks have changed hands meanwhile, these may be another file's by now.
                    self.with(cx, file.volume, |volume| {
                        Ok(if volume.releases == releases { bytes } else { 0 })
                    })?
                }
            };
            (offset, into) = (offset.saturating_add(done as u64), into.skip(done));
        }
        Ok(())
    }

    fn reserve(&self, cx: &Context, file: Inode, offset: u64, bytes: u64) -> Result<u64> {
        self.with(cx, file.volume, |volume| {
            volume.reserve(file.number, offset, bytes).map(|()| volume.reservations.total())
        })
    }

    fn write(&self, cx: &Context, file: Inode, offset: u64, from: Source<'_>) -> Result<()> {
        self.with(cx, file.volume, |volume| volume.write(file.number, offset, from))
    }

    fn resize(&self, cx: &Context, file: Inode, bytes: u64) -> Result<()> {
        self.with(cx, file.volume, |volume| volume.resize(file.number, bytes))
    }

    fn allocate(
        &self,
        cx: &Context,
        file: Inode,
        offset: u64,
        bytes: u64,
        how: Allocation,
    ) -> Result<()> {
        self.with(cx, file.volume, |volume| volume.allocate(file.number, offset, bytes, how))
    }

    fn seek(&self, cx: &Context, file: Inode, offset: u64, region: Region) -> Result<u64> {
        self.with(cx, file.volume, |volume| volume.seek(file.number, offset, region))
    }

    fn get_xattr(&self, cx: &Context, file: Inode, name: &[u8], into: Sink<'_>) -> Result<usize> {
        self.with(cx, file.volume, |volume| volume.get_xattr(file.number, name, into))
    }

    fn list_xattrs(&self, cx: &Context, file: Inode, into: Sink<'_>) -> Result<usize> {
        self.with(cx, file.volume, |volume| volume.list_xattrs(file.number, into))
    }

    fn set_xattr(
        &self,
        cx: &Context,
        file: Inode,
        name: &[u8],
        value: Source<'_>,
        expect: Expect,
    ) -> Result<()> {
        self.with(cx, file.volume, |volume| {
            volume.set_xattr(file.number, name, Some(value), expect)
        })
    }

    fn remove_xattr(&self, cx: &Context, file: Inode, name: &[u8]) -> Result<()> {
        self.with(cx, file.volume, |volume| {
            volume.set_xattr(file.number, name, None, Expect::Present)
        })
    }
}

impl Server {
    /// Opens the volume on `disk`, and keeps it if it can `start`.
    fn add(
        &self,
        cx: &Context,
        disk: Disk,
        writability: Writability,
        start: impl FnOnce(&mut Volume) -> Result<()>,
    ) -> Result<Mounted> {
        let mut mounts = self.mounts.lock(cx);
        if mounts.iter().any(|&(mounted, _)| mounted.overlaps(disk)) {
            return Err(Error::BUSY);
        }
        mounts.reserve(1)?;
        let share = cx.frame_counts().total as usize * PAGE_BYTES / CACHE_DIVISOR;
        let device = Device::open(cx, self.disks, disk)?;
        let volume = Volume::open(device, writability, share.clamp(CACHE_BYTES.0, CACHE_BYTES.1))?;
        let handle = self.volumes.insert(cx, volume)?;
        let started = self.with(cx, handle, |volume| {
            start(volume)?;
            let has_extents = volume.layout.incompatible.contains(Incompatible::EXTENT);
            Ok(volume.max_bytes(if has_extents { EXTENTS } else { 0 }))
        });
        let max_file_bytes = started.inspect_err(|_| drop(self.volumes.remove(cx, handle)))?;
        mounts.push((disk, handle))?;
        Ok(Mounted {
            root: Inode { volume: handle, number: ROOT },
            max_file_bytes,
            magic: MAGIC,
            max_files: None,
            has_aliases: false,
        })
    }

    /// Describes the inode that `find` comes up with.
    fn described(
        &self,
        cx: &Context,
        handle: Handle,
        find: impl FnOnce(&mut Volume) -> Result<crate::inode::Inode>,
    ) -> Result<Attributes> {
        self.with(cx, handle, |volume| find(volume).map(|inode| volume.describe(handle, &inode)))
    }
}
