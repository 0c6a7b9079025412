//! The ext2, ext3 and ext4 on-disk formats, behind `fs`.

#![no_std]
#![forbid(unsafe_code)]

use mortise_interfaces::disks::{Disk, Disks};
use mortise_interfaces::files::{Collision, Removal};
use mortise_interfaces::volumes::*;
use mortise_service::{Context, Error, Handle, Result, Service, Sink, Source};

/// The services that `ext4` calls.
pub struct Peers {
    /// The disks.
    pub virtio_blk: &'static dyn Disks,
}

/// The service. It knows no format yet, so it mounts nothing.
pub struct Server;

impl Service for Server {
    type Interface = dyn Volumes;
    type Peers = Peers;

    fn start(_: &Context, _: Peers) -> Result<Self> {
        Ok(Self)
    }
}

impl Volumes for Server {
    fn mount(&self, _: &Context, _: Disk, _: Writability) -> Result<Mounted> {
        Err(Error::NODEV)
    }

    fn remount(&self, _: &Context, _: Handle, _: Writability) -> Result<()> {
        Err(Error::BADF)
    }

    fn unmount(&self, _: &Context, _: Handle) -> Result<()> {
        Err(Error::BADF)
    }

    fn sync(&self, _: &Context, _: Handle) -> Result<()> {
        Err(Error::BADF)
    }

    fn usage(&self, _: &Context, _: Handle) -> Result<Usage> {
        Err(Error::BADF)
    }

    fn attributes(&self, _: &Context, _: Inode) -> Result<Attributes> {
        Err(Error::BADF)
    }

    fn update(&self, _: &Context, _: Inode, _: Update) -> Result<()> {
        Err(Error::BADF)
    }

    fn look_up(&self, _: &Context, _: Inode, _: &[u8]) -> Result<Attributes> {
        Err(Error::BADF)
    }

    fn list(&self, _: &Context, _: Inode, _: u64, _: Sink<'_>) -> Result<Listed> {
        Err(Error::BADF)
    }

    fn create(&self, _: &Context, _: Inode, _: &[u8], _: NewFile, _: &[u8]) -> Result<Attributes> {
        Err(Error::BADF)
    }

    fn create_unnamed(&self, _: &Context, _: Inode, _: NewFile) -> Result<Attributes> {
        Err(Error::BADF)
    }

    fn link(&self, _: &Context, _: Inode, _: &[u8], _: Inode) -> Result<()> {
        Err(Error::BADF)
    }

    fn remove(&self, _: &Context, _: Inode, _: &[u8], _: Removal) -> Result<()> {
        Err(Error::BADF)
    }

    fn rename(
        &self,
        _: &Context,
        _: Inode,
        _: &[u8],
        _: Inode,
        _: &[u8],
        _: Collision,
    ) -> Result<()> {
        Err(Error::BADF)
    }

    fn forget(&self, _: &Context, _: Inode) -> Result<()> {
        Err(Error::BADF)
    }

    fn read_link(&self, _: &Context, _: Inode, _: Sink<'_>) -> Result<usize> {
        Err(Error::BADF)
    }

    fn read(&self, _: &Context, _: Inode, _: u64, _: Sink<'_>) -> Result<()> {
        Err(Error::BADF)
    }

    fn reserve(&self, _: &Context, _: Inode, _: u64, _: u64) -> Result<()> {
        Err(Error::BADF)
    }

    fn write(&self, _: &Context, _: Inode, _: u64, _: Source<'_>) -> Result<()> {
        Err(Error::BADF)
    }

    fn resize(&self, _: &Context, _: Inode, _: u64) -> Result<()> {
        Err(Error::BADF)
    }

    fn allocate(&self, _: &Context, _: Inode, _: u64, _: u64, _: Allocation) -> Result<()> {
        Err(Error::BADF)
    }

    fn seek(&self, _: &Context, _: Inode, _: u64, _: Region) -> Result<u64> {
        Err(Error::BADF)
    }

    fn get_xattr(&self, _: &Context, _: Inode, _: &[u8], _: Sink<'_>) -> Result<usize> {
        Err(Error::BADF)
    }

    fn list_xattrs(&self, _: &Context, _: Inode, _: Sink<'_>) -> Result<usize> {
        Err(Error::BADF)
    }

    fn set_xattr(&self, _: &Context, _: Inode, _: &[u8], _: Source<'_>, _: Expect) -> Result<()> {
        Err(Error::BADF)
    }

    fn remove_xattr(&self, _: &Context, _: Inode, _: &[u8]) -> Result<()> {
        Err(Error::BADF)
    }
}
