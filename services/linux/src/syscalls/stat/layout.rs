//! Linux's structures that describe files and volumes.

use crate::time::Timespec;
use linux_raw_sys::general as linux;
use mortise_interfaces::files::{MAX_NAME_BYTES, Metadata, Timestamp, VolumeUsage};
use mortise_service::PAGE_BYTES;
use zerocopy::{Immutable, IntoBytes};

/// The unit in which a file's use of space is given.
const BLOCK_BYTES: u64 = 512;

/// `struct stat`.
#[cfg(target_arch = "x86_64")]
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Stat {
    volume: u64,
    inode: u64,
    links: u64,
    mode: u32,
    user: u32,
    group: u32,
    _padding: u32,
    device: u64,
    bytes: u64,
    transfer_bytes: u64,
    blocks: u64,
    times: [Timespec; 3],
    _unused: [u64; 3],
}

/// `struct stat`.
#[cfg(target_arch = "aarch64")]
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Stat {
    volume: u64,
    inode: u64,
    mode: u32,
    links: u32,
    user: u32,
    group: u32,
    device: u64,
    _padding: u64,
    bytes: u64,
    transfer_bytes: u32,
    _more_padding: u32,
    blocks: u64,
    times: [Timespec; 3],
    _unused: u64,
}

/// `struct statx`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Statx {
    valid: u32,
    transfer_bytes: u32,
    _attributes: u64,
    links: u32,
    user: u32,
    group: u32,
    mode: u16,
    _padding: u16,
    inode: u64,
    bytes: u64,
    blocks: u64,
    _known_attributes: u64,
    // These have 32-bit nanoseconds and padding, which on a little-endian machine is the same.
    accessed: Timespec,
    _born: Timespec,
    changed: Timespec,
    modified: Timespec,
    device: [u32; 2],
    volume: [u32; 2],
    _unused: [u64; 14],
}

/// `struct statfs`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Statfs {
    magic: u64,
    transfer_bytes: u64,
    blocks: u64,
    free_blocks: u64,
    available_blocks: u64,
    inodes: u64,
    free_inodes: u64,
    id: u64,
    name_bytes: u64,
    block_bytes: u64,
    flags: u64,
    _unused: [u64; 4],
}

const _: () = {
    assert!(size_of::<Stat>() == size_of::<linux::stat>());
    assert!(size_of::<Statx>() == size_of::<linux::statx>());
    assert!(size_of::<Statfs>() == size_of::<linux::statfs>());
};

fn timespec(time: Timestamp) -> Timespec {
    Timespec { seconds: time.seconds, nanoseconds: time.nanoseconds.into() }
}

fn mode(file: &Metadata) -> u16 {
    (file.kind as u16) << 12 | file.mode & 0o7777
}

fn blocks(file: &Metadata) -> u64 {
    file.pages.saturating_mul(PAGE_BYTES as u64 / BLOCK_BYTES)
}

impl From<&Metadata> for Stat {
    fn from(file: &Metadata) -> Self {
        Self {
            volume: file.volume.encode().into(),
            inode: file.inode,
            links: file.links as _,
            mode: mode(file).into(),
            user: file.user,
            group: file.group,
            device: file.device.encode().into(),
            bytes: file.bytes,
            transfer_bytes: PAGE_BYTES as _,
            blocks: blocks(file),
            times: [file.accessed, file.modified, file.changed].map(timespec),
            ..Self::default()
        }
    }
}

impl From<&Metadata> for Statx {
    fn from(file: &Metadata) -> Self {
        Self {
            valid: linux::STATX_BASIC_STATS,
            transfer_bytes: PAGE_BYTES as u32,
            links: file.links,
            user: file.user,
            group: file.group,
            mode: mode(file),
            inode: file.inode,
            bytes: file.bytes,
            blocks: blocks(file),
            accessed: timespec(file.accessed),
            changed: timespec(file.changed),
            modified: timespec(file.modified),
            device: [file.device.major, file.device.minor],
            volume: [file.volume.major, file.volume.minor],
            ..Self::default()
        }
    }
}

impl From<&VolumeUsage> for Statfs {
    fn from(usage: &VolumeUsage) -> Self {
        const FLAGS_ARE_VALID: u64 = 0x20;
        const RELATIVE_ACCESS_TIME: u64 = 0x1000;
        Self {
            magic: usage.magic.into(),
            transfer_bytes: PAGE_BYTES as u64,
            blocks: usage.pages,
            free_blocks: usage.free_pages,
            available_blocks: usage.free_pages.saturating_sub(usage.withheld_pages),
            inodes: usage.inodes,
            free_inodes: usage.free_inodes,
            id: usage.volume.encode().into(),
            name_bytes: MAX_NAME_BYTES as u64,
            block_bytes: PAGE_BYTES as u64,
            flags: u64::from(usage.mount.bits()) | FLAGS_ARE_VALID | RELATIVE_ACCESS_TIME,
            ..Self::default()
        }
    }
}
