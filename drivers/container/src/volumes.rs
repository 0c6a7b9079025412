//! The bridge of file systems. A volume holds each file that its client knows, by number.
//!
//! Linux keeps the volume's state, so it does not outlive the container: the next instance refuses
//! to resume it, and its client mounts it anew.

use crate::{Server, machine};
use core::ffi::CStr;
use mortise_container_ffi::{Dentry, Description, Mount, Name, Operation, Task};
use mortise_fallible::{Arc, HashMap, Vec};
use mortise_interfaces::disks::{Disk, Disks, Retrying};
use mortise_interfaces::files::{
    Collision, DeviceNumber, DirectoryRecord, FileKind, Removal, Timestamp,
};
use mortise_interfaces::volumes::{
    Allocation, Attributes, Expect, Inode, InodeFlags, Listed, MAX_TRANSFER_BYTES, Mounted,
    NewFile, Progress, Region, Update, Usage, Volumes, Writability,
};
use mortise_service::{Context, Error, Handle, HandleTable, Mutex, Result, Short, Sink, Source};

/// What a file that is held may cost Linux, with its share of the cache.
const BYTES_PER_FILE: usize = 8 << 10;
const KIND_SHIFT: u32 = 12;
const PERMISSIONS: u32 = 0o7777;
const KEEP_SIZE: u32 = 1;
const PUNCH_HOLE: u32 = 2;
/// The types that ignore case: FAT's and exFAT's.
const CASELESS: [u32; 2] = [0x4d44, 0x2011_bab0];

pub struct State(HandleTable<Mutex<Option<Volume>>>);

impl State {
    pub fn new(cx: &Context) -> Self {
        Self(HandleTable::new(cx))
    }
}

struct Volume {
    mount: Mount,
    files: HashMap<u32, Dentry>,
    /// Contents and listings pass through here.
    buffer: Vec<u8>,
}

fn kind(code: u32) -> Option<FileKind> {
    use FileKind::{Block, Character, Directory, Fifo, Regular, Socket, Symlink};
    [Regular, Directory, Symlink, Fifo, Character, Block, Socket]
        .into_iter()
        .find(|&it| it as u32 == code)
}

fn timestamp([seconds, nanoseconds]: [i64; 2]) -> Timestamp {
    Timestamp { seconds, nanoseconds: nanoseconds as u32 }
}

/// `text` and a NUL.
fn terminated(text: &[u8]) -> Result<Vec<u8>> {
    Ok(Vec::collect(text.iter().copied().chain([0]))?)
}

fn c_text(terminated: &[u8]) -> Result<&CStr> {
    CStr::from_bytes_with_nul(terminated).map_err(|_| Error::INVAL)
}

impl Volume {
    fn file(&self, Inode { number, .. }: Inode) -> Result<&Dentry> {
        self.files.get(&number).ok_or(Error::STALE)
    }

    fn name<'a>(&'a self, directory: Inode, terminated: &'a [u8]) -> Result<Name<'a>> {
        Ok(Name(self.file(directory)?, c_text(terminated)?))
    }

    fn describe(&self, task: &Task, volume: Handle, file: &Dentry) -> Result<Attributes> {
        let found = task.describe(&self.mount, file)?;
        Ok(Attributes {
            inode: Inode { volume, number: found.number.try_into().map_err(|_| Error::OVERFLOW)? },
            kind: kind(found.mode >> KIND_SHIFT).ok_or(Error::IO)?,
            mode: (found.mode & PERMISSIONS) as u16,
            links: found.links,
            user: found.user,
            group: found.group,
            device: DeviceNumber { major: found.major, minor: found.minor },
            bytes: found.bytes,
            sectors: found.sectors,
            flags: InodeFlags::empty(),
            accessed: timestamp(found.accessed),
            modified: timestamp(found.modified),
            changed: timestamp(found.changed),
            created: None,
        })
    }

    /// Describes `file`, and holds it unless it is held already.
    fn hold(&mut self, task: &Task, volume: Handle, file: Dentry) -> Result<Attributes> {
        let found = self
            .files
            .reserve(1)
            .map_err(Error::from)
            .and_then(|()| self.describe(task, volume, &file));
        match found {
            Ok(Attributes { inode, .. }) if self.file(inode).is_err() => {
                _ = self.files.insert(inode.number, file)?
            }
            _ => task.put(file),
        }
        found
    }

    fn change(
        &self,
        task: &Task,
        file: Inode,
        change: impl FnOnce(&mut Description),
    ) -> Result<()> {
        let mut description = task.describe(&self.mount, self.file(file)?)?;
        change(&mut description);
        task.update(&self.mount, self.file(file)?, &description)
    }

    /// Moves the first `bytes` of the buffer, or as many as the file has, and returns how many.
    fn transfer(
        &mut self,
        task: &Task,
        file: Inode,
        operation: Operation,
        offset: u64,
        bytes: usize,
    ) -> Result<usize> {
        let (file, mut done) = (self.files.get(&file.number).ok_or(Error::STALE)?, 0);
        while let rest @ [_, ..] = &mut self.buffer[done..bytes] {
            match task.transfer(&self.mount, file, operation, offset + done as u64, rest)? {
                0 => break,
                count => done += count,
            }
        }
        Ok(done)
    }

    fn unmount(mut self, task: &Task) -> Result<()> {
        self.files.drain().for_each(|(_, file)| task.put(file));
        task.unmount(self.mount)
    }
}

impl Server {
    fn on_volume<T>(
        &self,
        cx: &Context,
        volume: Handle,
        work: impl FnOnce(&Task, &mut Volume) -> Result<T>,
    ) -> Result<T> {
        let volume = self.volumes.0.get(cx, volume)?;
        let mut volume = volume.lock(cx);
        let volume = volume.as_mut().ok_or(Error::BADF)?;
        self.linux()?.task(cx, |task| work(task, volume))
    }

    fn mount_as(
        &self,
        cx: &Context,
        handle: Handle,
        kind: &CStr,
        disk: Disk,
        how: Writability,
    ) -> Result<Mounted> {
        let geometry = Retrying(self.machine.peers.disks.ok_or(Error::NXIO)?).geometry(cx, disk)?;
        if geometry.read_only && how == Writability::Writable {
            return Err(Error::ROFS);
        }
        let (slot, mut buffer) = (self.volumes.0.get(cx, handle)?, Vec::new());
        buffer.resize_with(MAX_TRANSFER_BYTES, || 0)?;
        let mut slot = slot.lock(cx);
        self.linux()?.task(cx, |task| {
            let (mount, root) = task.mount(kind, machine::number_of(disk), geometry.bytes, how)?;
            let Mount { max_file_bytes, magic, .. } = mount;
            let root = slot
                .insert(Volume { mount, files: HashMap::new(), buffer })
                .hold(task, handle, root)?
                .inode;
            let max_files = Some((self.machine.peers.memory_bytes / BYTES_PER_FILE) as u32);
            Ok(Mounted {
                root,
                max_file_bytes,
                magic,
                max_files,
                has_aliases: CASELESS.contains(&magic),
            })
        })
    }
}

impl Volumes for Server {
    fn kind(&self, _: &Context, index: usize) -> Result<Option<Short<16>>> {
        Ok(self.machine.peers.filesystems.get(index).map(|name| Short::new(name.to_bytes())))
    }

    fn mount(&self, cx: &Context, kind: usize, disk: Disk, how: Writability) -> Result<Mounted> {
        let kind = self.machine.peers.filesystems.get(kind).ok_or(Error::NODEV)?;
        let handle = self.volumes.0.insert(cx, Arc::new(Mutex::new(None))?)?;
        self.mount_as(cx, handle, kind, disk, how).inspect_err(|_| _ = self.unmount(cx, handle))
    }

    fn copy_log(&self, cx: &Context, volume: Handle, _: Sink<'_>) -> Result<Progress> {
        self.volumes.0.get(cx, volume).map(|_| Progress::default())
    }

    fn resume(
        &self,
        _: &Context,
        _: Disk,
        _: Writability,
        _: Progress,
        _: Source<'_>,
    ) -> Result<Mounted> {
        Err(Error::IO)
    }

    fn settle(&self, cx: &Context, volume: Handle) -> Result<()> {
        self.volumes.0.get(cx, volume).map(drop)
    }

    fn remount(&self, cx: &Context, volume: Handle, how: Writability) -> Result<()> {
        self.on_volume(cx, volume, |task, volume| task.remount(&volume.mount, how))
    }

    fn unmount(&self, cx: &Context, volume: Handle) -> Result<()> {
        let volume = self.volumes.0.remove(cx, volume)?.lock(cx).take().ok_or(Error::BADF)?;
        self.linux()?.task(cx, |task| volume.unmount(task))
    }

    fn sync(&self, cx: &Context, volume: Handle) -> Result<()> {
        self.on_volume(cx, volume, |task, volume| task.sync(&volume.mount))
    }

    fn usage(&self, cx: &Context, volume: Handle) -> Result<Usage> {
        self.on_volume(cx, volume, |task, volume| task.usage(&volume.mount))
    }

    fn attributes(&self, cx: &Context, file: Inode) -> Result<Attributes> {
        self.on_volume(cx, file.volume, |task, it| it.describe(task, file.volume, it.file(file)?))
    }

    fn update(&self, cx: &Context, file: Inode, update: Update) -> Result<()> {
        if update.flags.is_some_and(|flags| !flags.is_empty()) {
            return Err(Error::OPNOTSUPP);
        }
        let time =
            |new: Option<Timestamp>, old| new.map_or(old, |it| [it.seconds, it.nanoseconds.into()]);
        self.on_volume(cx, file.volume, |task, volume| {
            volume.change(task, file, |it| {
                it.mode =
                    update.mode.map_or(it.mode, |mode| it.mode & !PERMISSIONS | u32::from(mode));
                (it.user, it.group) =
                    (update.user.unwrap_or(it.user), update.group.unwrap_or(it.group));
                (it.accessed, it.modified) =
                    (time(update.accessed, it.accessed), time(update.modified, it.modified));
            })
        })
    }

    fn look_up(&self, cx: &Context, directory: Inode, name: &[u8]) -> Result<Attributes> {
        let name = terminated(name)?;
        self.on_volume(cx, directory.volume, |task, volume| {
            let file = task.look_up(volume.name(directory, &name)?)?;
            volume.hold(task, directory.volume, file)
        })
    }

    fn list(
        &self,
        cx: &Context,
        directory: Inode,
        position: u64,
        into: Sink<'_>,
    ) -> Result<Listed> {
        self.on_volume(cx, directory.volume, |task, Volume { mount, files, buffer }| {
            let room = &mut buffer[..MAX_TRANSFER_BYTES.min(into.len())];
            let (mut listed, mut is_full) = (Listed { bytes: 0, next: position }, false);
            let directory = files.get(&directory.number).ok_or(Error::STALE)?;
            task.list(mount, directory, position, &mut |name, inode, code, next| {
                let kind = kind(code).unwrap_or(FileKind::Regular);
                match (DirectoryRecord { inode, next, kind, name })
                    .encode(&mut room[listed.bytes..])
                {
                    Some(bytes) if !is_full => {
                        listed = Listed { bytes: listed.bytes + bytes, next }
                    }
                    _ => is_full = true,
                }
                !is_full
            })?;
            if is_full && listed.bytes == 0 {
                return Err(Error::INVAL);
            }
            cx.copy_all(into, &room[..listed.bytes]).map(|()| listed)
        })
    }

    fn create(
        &self,
        cx: &Context,
        directory: Inode,
        name: &[u8],
        file: NewFile,
        target: &[u8],
    ) -> Result<Attributes> {
        let (name, target, DeviceNumber { major, minor }) =
            (terminated(name)?, terminated(target)?, file.device);
        let mode = (file.kind as u32) << KIND_SHIFT | u32::from(file.mode);
        let new = Description { mode, major, minor, ..Description::default() };
        self.on_volume(cx, directory.volume, |task, volume| {
            let made = task.create(volume.name(directory, &name)?, &new, c_text(&target)?)?;
            let made = volume.hold(task, directory.volume, made)?;
            // A file system without owners refuses, and then the file is as any other there.
            match volume
                .change(task, made.inode, |it| (it.user, it.group) = (file.user, file.group))
            {
                Ok(()) => Ok(Attributes { user: file.user, group: file.group, ..made }),
                Err(_) => Ok(made),
            }
        })
    }

    fn create_unnamed(&self, _: &Context, _: Inode, _: NewFile) -> Result<Attributes> {
        Err(Error::OPNOTSUPP)
    }

    fn link(&self, cx: &Context, directory: Inode, name: &[u8], file: Inode) -> Result<()> {
        let name = terminated(name)?;
        self.on_volume(cx, directory.volume, |task, it| {
            task.link(it.name(directory, &name)?, it.file(file)?)
        })
    }

    fn remove(&self, cx: &Context, directory: Inode, name: &[u8], what: Removal) -> Result<()> {
        let name = terminated(name)?;
        self.on_volume(cx, directory.volume, |task, it| {
            task.remove(it.name(directory, &name)?, what)
        })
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
        let (old, new) = (terminated(name)?, terminated(new_name)?);
        let flags = match collision {
            Collision::Replace => 0,
            Collision::Refuse => 1,
            Collision::Exchange => 2,
        };
        self.on_volume(cx, directory.volume, |task, volume| {
            task.rename(volume.name(directory, &old)?, volume.name(new_directory, &new)?, flags)
        })
    }

    fn forget(&self, cx: &Context, file: Inode) -> Result<()> {
        self.on_volume(cx, file.volume, |task, volume| {
            volume.files.remove(&file.number).into_iter().for_each(|file| task.put(file));
            Ok(())
        })
    }

    fn read_link(&self, cx: &Context, link: Inode, into: Sink<'_>) -> Result<usize> {
        self.on_volume(cx, link.volume, |task, Volume { files, buffer, .. }| {
            let bytes = task.read_link(files.get(&link.number).ok_or(Error::STALE)?, buffer)?;
            Ok(cx.copy(into, &buffer[..bytes]))
        })
    }

    fn read(&self, cx: &Context, file: Inode, offset: u64, into: Sink<'_>) -> Result<()> {
        let bytes =
            Some(into.len()).filter(|&bytes| bytes <= MAX_TRANSFER_BYTES).ok_or(Error::INVAL)?;
        self.on_volume(cx, file.volume, |task, volume| {
            let count = volume.transfer(task, file, Operation::Read, offset, bytes)?;
            volume.buffer[count..bytes].fill(0);
            cx.copy_all(into, &volume.buffer[..bytes])
        })
    }

    fn reserve(&self, cx: &Context, file: Inode, offset: u64, bytes: u64) -> Result<u64> {
        match self.allocate(cx, file, offset, bytes, Allocation::KeepSize) {
            // Then a full disk is found out at write-back, which fails the next `fsync`.
            Ok(()) | Err(Error::OPNOTSUPP) => Ok(0),
            Err(error) => Err(error),
        }
    }

    fn write(&self, cx: &Context, file: Inode, offset: u64, from: Source<'_>) -> Result<()> {
        self.on_volume(cx, file.volume, |task, volume| {
            cx.copy_all(volume.buffer.get_mut(..from.len()).ok_or(Error::INVAL)?, from)?;
            let count = volume.transfer(task, file, Operation::Write, offset, from.len())?;
            (count == from.len()).then_some(()).ok_or(Error::NOSPC)
        })
    }

    fn resize(&self, cx: &Context, file: Inode, bytes: u64) -> Result<()> {
        self.on_volume(cx, file.volume, |task, volume| {
            volume.change(task, file, |it| it.bytes = bytes)
        })
    }

    fn allocate(
        &self,
        cx: &Context,
        file: Inode,
        offset: u64,
        bytes: u64,
        how: Allocation,
    ) -> Result<()> {
        let mode = match how {
            Allocation::Extend => 0,
            Allocation::KeepSize => KEEP_SIZE,
            Allocation::PunchHole => KEEP_SIZE | PUNCH_HOLE,
        };
        self.on_volume(cx, file.volume, |task, it| {
            task.allocate(&it.mount, it.file(file)?, mode, offset, bytes)
        })
    }

    /// As in Linux's file systems that know of no holes, all of a file is data.
    fn seek(&self, cx: &Context, file: Inode, offset: u64, region: Region) -> Result<u64> {
        match self.attributes(cx, file)?.bytes {
            end if offset >= end => Err(Error::NXIO),
            end => Ok(if region == Region::Data { offset } else { end }),
        }
    }

    fn get_xattr(&self, _: &Context, _: Inode, _: &[u8], _: Sink<'_>) -> Result<usize> {
        Err(Error::OPNOTSUPP)
    }

    fn list_xattrs(&self, _: &Context, _: Inode, _: Sink<'_>) -> Result<usize> {
        Ok(0)
    }

    fn set_xattr(&self, _: &Context, _: Inode, _: &[u8], _: Source<'_>, _: Expect) -> Result<()> {
        Err(Error::OPNOTSUPP)
    }

    fn remove_xattr(&self, _: &Context, _: Inode, _: &[u8]) -> Result<()> {
        Err(Error::OPNOTSUPP)
    }
}
