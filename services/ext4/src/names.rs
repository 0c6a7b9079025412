//! Operations on names, and the counts of links that go with them. Each is one atomic change.

use crate::bytes::put;
use crate::directory::Found;
use crate::features::ForWriting;
use crate::inode::{INDEXED, Inode, MAP_BYTES};
use crate::mapping::Contents;
use crate::volume::{Volume, damage};
use mortise_interfaces::files::{Collision, FileKind, MAX_NAME_BYTES, Removal};
use mortise_interfaces::volumes::NewFile;
use mortise_service::{Error, Result, Sink};

const MAX_LINKS: u16 = 65_000;

/// A name in a directory.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    directory: u32,
    bytes: &'a [u8],
}

impl<'a> Name<'a> {
    /// A name that can be made or removed, which `.` and `..` cannot.
    pub fn new(directory: u32, bytes: &'a [u8]) -> Result<Self> {
        match bytes {
            _ if bytes.len() > MAX_NAME_BYTES => Err(Error::NAMETOOLONG),
            b"" | b"." | b".." => Err(Error::INVAL),
            _ if bytes.contains(&b'/') || bytes.contains(&0) => Err(Error::INVAL),
            _ => Ok(Self { directory, bytes }),
        }
    }
}

fn is_directory(inode: &Inode) -> bool {
    inode.kind == FileKind::Directory
}

/// Stops counting a subdirectory. A count of one means that they are not counted.
fn drop_subdirectory(parent: &mut Inode) {
    if parent.raw.links > 2 {
        parent.raw.links -= 1;
    }
}

impl Volume {
    pub fn look_up(&mut self, directory: u32, name: &[u8]) -> Result<Inode> {
        if name.len() > MAX_NAME_BYTES {
            return Err(Error::NAMETOOLONG);
        }
        let directory = self.live_directory(directory)?;
        let found = self.find(&directory, name)?.ok_or(Error::NOENT)?;
        if matches!(name, b"." | b"..") {
            return self.directory(found.inode);
        }
        self.named_inode(&directory, found)
    }

    /// A directory that has not been removed.
    fn live_directory(&mut self, number: u32) -> Result<Inode> {
        Some(self.directory(number)?).filter(|inode| inode.raw.links != 0).ok_or(Error::NOENT)
    }

    fn named_inode(&mut self, directory: &Inode, found: Found) -> Result<Inode> {
        let inode = self.inode(found.inode)?;
        if inode.raw.links == 0 || inode.number == directory.number {
            let (directory, inode) = (directory.number, inode.number);
            return Err(damage!(
                self,
                "directory {directory} has an impossible name for inode {inode}"
            ));
        }
        Ok(inode)
    }

    /// The directory of a name that it must not have yet.
    fn directory_without(&mut self, name: Name<'_>) -> Result<Inode> {
        let directory = self.live_directory(name.directory)?;
        self.find(&directory, name.bytes)?.map_or(Ok(directory), |_| Err(Error::EXIST))
    }

    fn add_subdirectory(&self, parent: &mut Inode) -> Result<()> {
        let may_overflow =
            parent.has(INDEXED) && self.layout.for_writing.contains(ForWriting::DIR_NLINK);
        match parent.raw.links.get() {
            1 => {}
            ..MAX_LINKS => parent.raw.links += 1,
            _ if may_overflow => parent.raw.links.set(1),
            _ => return Err(Error::MLINK),
        }
        Ok(())
    }

    fn store_modified(&mut self, directory: &mut Inode) -> Result<()> {
        directory.set_modified(self.now());
        self.store(directory)
    }

    fn store_changed(&mut self, inode: &mut Inode) -> Result<()> {
        inode.set_changed(self.now());
        self.store(inode)
    }

    pub fn create(&mut self, name: Name<'_>, file: &NewFile, target: &[u8]) -> Result<Inode> {
        self.change(|volume| {
            let mut directory = volume.directory_without(name)?;
            let mut inode = volume.new_inode(&directory, file)?;
            inode.raw.links.set(1);
            if is_directory(&inode) {
                inode.raw.links.set(2);
                volume.add_subdirectory(&mut directory)?;
                volume.start_directory(&mut inode, &directory)?;
            } else if inode.kind == FileKind::Symlink {
                volume.write_link(&mut inode, target)?;
            }
            volume.insert(&mut directory, name.bytes, volume.target(&inode))?;
            volume.store_modified(&mut directory)?;
            volume.store(&inode).map(|()| inode)
        })
    }

    pub fn create_unnamed(&mut self, directory: u32, file: &NewFile) -> Result<Inode> {
        if file.kind != FileKind::Regular {
            return Err(Error::INVAL);
        }
        self.change(|volume| {
            let directory = volume.directory(directory)?;
            let mut inode = volume.new_inode(&directory, file)?;
            volume.enlist_orphan(&mut inode);
            volume.store(&inode).map(|()| inode)
        })
    }

    /// A short target takes the place of the map, and a long one a block.
    fn write_link(&mut self, link: &mut Inode, target: &[u8]) -> Result<()> {
        link.bytes = target.len() as u64;
        match target.len() {
            0 => return Err(Error::NOENT),
            1..MAP_BYTES => put(&mut link.raw.map, 0, target),
            length if length >= self.layout.block_bytes => return Err(Error::NAMETOOLONG),
            _ => {
                self.start_map(link);
                let block = self.fill(link, 0..1, Contents::Written)?.start;
                self.scratch.fill(0);
                put(&mut self.scratch, 0, target);
                self.write_scratch(block)?;
            }
        }
        Ok(())
    }

    pub fn read_link(&mut self, link: u32, into: Sink<'_>) -> Result<usize> {
        let link = self.inode(link)?;
        if link.kind != FileKind::Symlink {
            return Err(Error::INVAL);
        }
        let target = if link.has_blocks() {
            let block = self.map_solid(&link, 0)?;
            self.read_scratch(block)?;
            &self.scratch[..]
        } else {
            &link.raw.map
        };
        let length = into.len().min(link.bytes as usize);
        self.device.cx.copy_all(into, &target[..length]).map(|()| length)
    }

    pub fn link(&mut self, name: Name<'_>, file: u32) -> Result<()> {
        self.change(|volume| {
            let mut directory = volume.directory_without(name)?;
            let mut inode = volume.inode(file)?;
            match inode.raw.links.get() {
                _ if is_directory(&inode) => return Err(Error::PERM),
                0 => volume.delist_orphan(&mut inode)?,
                MAX_LINKS.. => return Err(Error::MLINK),
                _ => {}
            }
            inode.raw.links += 1;
            volume.insert(&mut directory, name.bytes, volume.target(&inode))?;
            volume.store_modified(&mut directory)?;
            volume.store_changed(&mut inode)
        })
    }

    pub fn remove(&mut self, name: Name<'_>, what: Removal) -> Result<()> {
        self.change(|volume| {
            let mut directory = volume.live_directory(name.directory)?;
            let found = volume.find(&directory, name.bytes)?.ok_or(Error::NOENT)?;
            let inode = volume.named_inode(&directory, found)?;
            volume.drop_link(&mut directory, inode, what)?;
            volume.erase(&directory, found)?;
            volume.store_modified(&mut directory)
        })
    }

    /// Takes one name in `parent` off the counts.
    fn drop_link(&mut self, parent: &mut Inode, mut inode: Inode, what: Removal) -> Result<()> {
        match (what, is_directory(&inode)) {
            (Removal::File, true) => return Err(Error::ISDIR),
            (Removal::Directory, false) => return Err(Error::NOTDIR),
            (Removal::File, false) => inode.raw.links -= 1,
            (Removal::Directory, true) => {
                self.check_empty(&inode)?;
                inode.raw.links.set(0);
                drop_subdirectory(parent);
            }
        }
        if inode.raw.links == 0 {
            self.enlist_orphan(&mut inode);
        }
        self.store_changed(&mut inode)
    }

    /// The two directories may be one, so each step loads and stores its own copy.
    pub fn rename(&mut self, from: Name<'_>, to: Name<'_>, collision: Collision) -> Result<()> {
        self.change(|volume| {
            let moved = volume.look_up(from.directory, from.bytes)?;
            let mut directory = volume.live_directory(to.directory)?;
            let found = volume.find(&directory, to.bytes)?;
            let other = found.map(|found| volume.named_inode(&directory, found)).transpose()?;
            match (collision, other) {
                (Collision::Refuse, Some(_)) => Err(Error::EXIST),
                (Collision::Exchange, None) => Err(Error::NOENT),
                (_, Some(other)) if other.number == moved.number => Ok(()),
                _ if moved.number == to.directory => Err(Error::INVAL),
                (Collision::Exchange, Some(other)) if other.number == from.directory => {
                    Err(Error::INVAL)
                }
                (Collision::Exchange, Some(other)) => {
                    volume.vacate(from, &moved)?;
                    volume.vacate(to, &other)?;
                    volume.occupy(from, other)?;
                    volume.occupy(to, moved)
                }
                (_, other) => {
                    if let Some(other) = other {
                        let what =
                            if is_directory(&moved) { Removal::Directory } else { Removal::File };
                        volume.drop_link(&mut directory, other, what)?;
                        volume.store(&directory)?;
                    }
                    volume.vacate(from, &moved)?;
                    let directory = volume.directory(from.directory)?;
                    let found = volume.find(&directory, from.bytes)?.ok_or(Error::NOENT)?;
                    volume.erase(&directory, found)?;
                    volume.occupy(to, moved)
                }
            }
        })
    }

    /// Notes in the directory of `name` that `inode` is leaving it.
    fn vacate(&mut self, name: Name<'_>, inode: &Inode) -> Result<()> {
        let mut directory = self.directory(name.directory)?;
        if is_directory(inode) {
            drop_subdirectory(&mut directory);
        }
        self.store_modified(&mut directory)
    }

    /// Makes `name` stand for `inode`, whether it exists or not.
    fn occupy(&mut self, name: Name<'_>, mut inode: Inode) -> Result<()> {
        let mut directory = self.directory(name.directory)?;
        match self.find(&directory, name.bytes)? {
            Some(found) => self.retarget(&directory, found, self.target(&inode))?,
            None => self.insert(&mut directory, name.bytes, self.target(&inode))?,
        }
        if is_directory(&inode) {
            self.add_subdirectory(&mut directory)?;
            let parent = self.find(&inode, b"..")?;
            let parent =
                parent.ok_or_else(|| damage!(self, "directory {} has no parent", inode.number))?;
            self.retarget(&inode, parent, self.target(&directory))?;
        }
        self.store_modified(&mut directory)?;
        self.store_changed(&mut inode)
    }
}
