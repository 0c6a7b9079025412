//! The service on a disk in memory, with short ways to say common things.

use crate::image::Image;
use crate::memory::Ration;
use mortise_ext4::{Peers, Server};
use mortise_interfaces::disks::{Disk, Disks, Geometry, Medium, SECTOR_BYTES};
use mortise_interfaces::files::{DeviceNumber, FileKind, Removal};
use mortise_interfaces::volumes::{
    Attributes, Inode, MAX_TRANSFER_BYTES, NewFile, Volumes, Writability,
};
use mortise_service::{Context, Error, Identity, Result, Service, Sink, Source};
use mortise_testkit::Machine;
use std::sync::Mutex;

pub const DISK: Disk = Disk { drive: 0, partition: 0 };

/// A request that changes the disk.
pub enum Event {
    Write(u64, Vec<u8>),
    Flush,
}

pub struct Drive {
    pub image: Image,
    /// Every change, in order, from which a test works out what a crash could leave.
    pub history: Vec<Event>,
    pub reads: usize,
    /// Whether writes fail.
    pub is_broken: bool,
}

pub struct MemoryDisk(pub Mutex<Drive>);

impl MemoryDisk {
    fn check(&self, offset: u64, length: usize) {
        assert!((offset as usize | length).is_multiple_of(SECTOR_BYTES));
        assert!(offset + length as u64 <= self.0.lock().unwrap().image.bytes);
    }
}

impl Disks for MemoryDisk {
    fn geometry(&self, _: &Context, _: Disk) -> Result<Geometry> {
        Ok(Geometry {
            bytes: self.0.lock().unwrap().image.bytes,
            read_only: false,
            medium: Medium::Virtual,
        })
    }

    fn read(&self, cx: &Context, _: Disk, offset: u64, into: Sink<'_>) -> Result<()> {
        let _plenty = Ration::new(u64::MAX);
        self.check(offset, into.len());
        let mut drive = self.0.lock().unwrap();
        drive.reads += 1;
        let bytes = drive.image.read(offset, into.len());
        cx.copy_all(into, &bytes[..])
    }

    fn write(&self, cx: &Context, _: Disk, offset: u64, from: Source<'_>) -> Result<()> {
        let _plenty = Ration::new(u64::MAX);
        self.check(offset, from.len());
        let (mut drive, mut bytes) = (self.0.lock().unwrap(), vec![0; from.len()]);
        if drive.is_broken {
            return Err(Error::IO);
        }
        cx.copy_all(&mut bytes[..], from)?;
        drive.image.write(offset, &bytes);
        drive.history.push(Event::Write(offset, bytes));
        Ok(())
    }

    fn flush(&self, _: &Context, _: Disk) -> Result<()> {
        let _plenty = Ration::new(u64::MAX);
        self.0.lock().unwrap().history.push(Event::Flush);
        Ok(())
    }
}

/// A machine with the service and a disk.
#[derive(Clone, Copy)]
pub struct Host {
    pub machine: &'static Machine,
    pub disk: &'static MemoryDisk,
    pub ext4: &'static Server,
    pub cx: Context,
}

impl Host {
    pub fn new(image: Image) -> Self {
        let machine = Machine::new();
        let cx = machine.context(Identity::default());
        let drive = Drive { image, history: Vec::new(), reads: 0, is_broken: false };
        let disk = &*Box::leak(Box::new(MemoryDisk(Mutex::new(drive))));
        let ext4 = Box::leak(Box::new(Server::start(&cx, Peers { disks: disk }).unwrap()));
        Self { machine, disk, ext4, cx }
    }

    pub fn mount(self, writability: Writability) -> Result<Rig> {
        Ok(Rig { root: self.ext4.mount(&self.cx, 0, DISK, writability)?.root, host: self })
    }

    /// The disk as it is now, which is what killing the machine would leave.
    pub fn image(&self) -> Image {
        self.disk.0.lock().unwrap().image.clone()
    }

    /// How many writes and flushes there have been.
    pub fn events(&self) -> usize {
        self.disk.0.lock().unwrap().history.len()
    }
}

/// A mounted volume.
#[derive(Clone, Copy)]
pub struct Rig {
    pub host: Host,
    pub root: Inode,
}

impl std::ops::Deref for Rig {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

pub fn new_file(kind: FileKind) -> NewFile {
    NewFile { kind, mode: 0o755, user: 0, group: 0, device: DeviceNumber::default() }
}

/// Bytes that differ from seed to seed and from place to place.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

impl Rig {
    #[track_caller]
    pub fn mount(image: Image) -> Self {
        let host = Host::new(image);
        host.mount(Writability::Writable).unwrap_or_else(|e| panic!("{e}: {}", host.machine.log()))
    }

    pub fn format(mebibytes: u64, options: &str) -> Self {
        Self::mount(Image::format(mebibytes, options))
    }

    pub fn unmount(self) -> Image {
        self.ext4.unmount(&self.cx, self.root.volume).unwrap();
        self.disk.0.lock().unwrap().history.clear();
        self.image()
    }

    pub fn sync(&self) {
        self.ext4.sync(&self.cx, self.root.volume).unwrap();
    }

    pub fn free_blocks(&self) -> u64 {
        self.ext4.usage(&self.cx, self.root.volume).unwrap().free_blocks
    }

    pub fn make(&self, directory: Inode, name: &str, kind: FileKind) -> Result<Inode> {
        Ok(self.ext4.create(&self.cx, directory, name.as_bytes(), new_file(kind), b"")?.inode)
    }

    /// Makes a file in the root.
    pub fn file(&self, name: &str, contents: &[u8]) -> Inode {
        let file = self.make(self.root, name, FileKind::Regular).unwrap();
        self.write(file, 0, contents).unwrap();
        file
    }

    pub fn look_up(&self, directory: Inode, name: &str) -> Result<Attributes> {
        self.ext4.look_up(&self.cx, directory, name.as_bytes())
    }

    pub fn attributes(&self, file: Inode) -> Attributes {
        self.ext4.attributes(&self.cx, file).unwrap()
    }

    /// Removes a name, and forgets its file.
    pub fn delete(&self, directory: Inode, name: &str) -> Result<()> {
        let file = self.look_up(directory, name)?;
        let what =
            if file.kind == FileKind::Directory { Removal::Directory } else { Removal::File };
        self.ext4.remove(&self.cx, directory, name.as_bytes(), what)?;
        self.ext4.forget(&self.cx, file.inode)
    }

    pub fn write(&self, file: Inode, offset: u64, bytes: &[u8]) -> Result<()> {
        let mut pieces =
            bytes.chunks(MAX_TRANSFER_BYTES).zip((offset..).step_by(MAX_TRANSFER_BYTES));
        pieces.try_for_each(|(piece, offset)| self.ext4.write(&self.cx, file, offset, piece.into()))
    }

    pub fn read(&self, file: Inode, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0xaa; length];
        for (piece, step) in bytes.chunks_mut(MAX_TRANSFER_BYTES).zip(0..) {
            self.ext4.read(
                &self.cx,
                file,
                offset + step * MAX_TRANSFER_BYTES as u64,
                piece.into(),
            )?;
        }
        Ok(bytes)
    }

    /// All of the file with this name in the root.
    pub fn contents(&self, name: &str) -> Result<Vec<u8>> {
        let file = self.look_up(self.root, name)?;
        self.read(file.inode, 0, file.bytes as usize)
    }

    /// The names of one call of `list`, which moves `position` on.
    pub fn list_some(
        &self,
        directory: Inode,
        position: &mut u64,
        room: usize,
    ) -> Result<Vec<String>> {
        let mut buffer = vec![0; room];
        let listed = self.ext4.list(&self.cx, directory, *position, (&mut buffer[..]).into())?;
        *position = listed.next;
        let (mut rest, mut names) = (&buffer[..listed.bytes], Vec::new());
        while !rest.is_empty() {
            let name = std::ffi::CStr::from_bytes_until_nul(&rest[19..]).unwrap();
            names.push(name.to_string_lossy().into_owned());
            rest = &rest[usize::from(u16::from_ne_bytes([rest[16], rest[17]]))..];
        }
        Ok(names)
    }

    /// The names in a directory, sorted, without those that every one or every root has.
    pub fn names(&self, directory: Inode) -> Result<Vec<String>> {
        let (mut all, mut position) = (Vec::new(), 0);
        while let names @ [_, ..] = &self.list_some(directory, &mut position, 9000)?[..] {
            all.extend_from_slice(names);
        }
        all.retain(|name| !matches!(&name[..], "." | ".." | "lost+found"));
        all.sort();
        Ok(all)
    }

    pub fn xattr(&self, file: Inode, name: &str) -> Result<Vec<u8>> {
        let mut value = vec![0; 4096];
        let length =
            self.ext4.get_xattr(&self.cx, file, name.as_bytes(), (&mut value[..]).into())?;
        Ok(value[..length].to_vec())
    }

    pub fn xattr_names(&self, file: Inode) -> Result<Vec<String>> {
        let mut names = vec![0; 8192];
        let length = self.ext4.list_xattrs(&self.cx, file, (&mut names[..]).into())?;
        Ok(String::from_utf8_lossy(&names[..length])
            .split_terminator('\0')
            .map(Into::into)
            .collect())
    }

    pub fn link_target(&self, link: Inode) -> Result<Vec<u8>> {
        let mut target = vec![0; 4096];
        let length = self.ext4.read_link(&self.cx, link, (&mut target[..]).into())?;
        Ok(target[..length].to_vec())
    }
}
