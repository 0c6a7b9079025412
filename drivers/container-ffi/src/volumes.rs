//! Mounting Linux's file systems.

use crate::{Dentry, Task, checked};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::NonNull;
use mortise_interfaces::volumes::{Usage, Writability};
use mortise_service::{Error, Result};

/// A mounted volume.
pub struct Mount {
    pub(crate) raw: NonNull<c_void>,
    /// The greatest length of a file.
    pub max_file_bytes: u64,
    /// Its type, for `statfs`.
    pub magic: u32,
}

// SAFETY: only Linux uses the pointer, and only from a task.
unsafe impl Send for Mount {}

#[derive(Default)]
#[repr(C)]
struct Mounted {
    mount: Option<NonNull<c_void>>,
    root: Option<NonNull<c_void>>,
    max_file_bytes: u64,
    magic: u64,
}

unsafe extern "C" {
    fn mortise_mount(
        kind: *const c_char,
        disk: u32,
        bytes: u64,
        is_read_only: bool,
        into: &mut Mounted,
    ) -> c_int;
    fn mortise_remount(mount: NonNull<c_void>, is_read_only: bool) -> c_int;
    fn mortise_unmount(mount: NonNull<c_void>) -> c_int;
    fn mortise_sync(mount: NonNull<c_void>) -> c_int;
    fn mortise_usage(mount: NonNull<c_void>, into: &mut [u64; 6]) -> c_int;
}

impl Task {
    /// Mounts a disk of `bytes`, which [`Host::transfer`](crate::Host::transfer) knows as `disk`,
    /// and also returns its root.
    pub fn mount(
        &self,
        kind: &CStr,
        disk: u32,
        bytes: u64,
        writability: Writability,
    ) -> Result<(Mount, Dentry)> {
        let (mut made, is_read_only) = (Mounted::default(), writability == Writability::ReadOnly);
        // SAFETY: this is a task.
        checked(unsafe { mortise_mount(kind.as_ptr(), disk, bytes, is_read_only, &mut made) })?;
        let (raw, root) = made.mount.zip(made.root).ok_or(Error::IO)?;
        Ok((
            Mount { raw, max_file_bytes: made.max_file_bytes, magic: made.magic as u32 },
            Dentry(root),
        ))
    }

    /// Changes whether it may be changed.
    pub fn remount(&self, mount: &Mount, writability: Writability) -> Result<()> {
        // SAFETY: this is a task, and it is mounted.
        checked(unsafe { mortise_remount(mount.raw, writability == Writability::ReadOnly) })
            .map(drop)
    }

    /// Ends it, even if it fails. Linux panics if one of its files has not been put.
    pub fn unmount(&self, mount: Mount) -> Result<()> {
        // SAFETY: this is a task, and nothing else has the mount.
        checked(unsafe { mortise_unmount(mount.raw) }).map(drop)
    }

    /// Makes every change durable.
    pub fn sync(&self, mount: &Mount) -> Result<()> {
        // SAFETY: this is a task, and it is mounted.
        checked(unsafe { mortise_sync(mount.raw) }).map(drop)
    }

    /// Says how full it is.
    pub fn usage(&self, mount: &Mount) -> Result<Usage> {
        let mut counts = [0; 6];
        // SAFETY: as above.
        checked(unsafe { mortise_usage(mount.raw, &mut counts) })?;
        let [block_bytes, blocks, free_blocks, available_blocks, inodes, free_inodes] = counts;
        Ok(Usage {
            block_bytes: block_bytes as u32,
            blocks,
            free_blocks,
            available_blocks,
            inodes,
            free_inodes,
        })
    }
}
