//! Linux's disks, and the loan of a UFS controller.

use crate::processor::wait_for;
use crate::{Linux, Task, Visit, checked, text};
use core::ffi::c_int;
use core::ptr::NonNull;
use mortise_service::{Context, Error, Result};

/// What a request to a disk does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Operation {
    /// Fills the buffer.
    Read,
    /// Writes it.
    Write,
    /// Makes earlier writes durable.
    Flush,
}

#[repr(C)]
struct RawDisk {
    name: [u8; 32],
    sectors: u64,
    block_bytes: u32,
    is_read_only: u32,
    buffer: *mut u8,
    bell: u64,
    status: c_int,
}

unsafe extern "C" {
    fn mortise_disk_open(index: u32, disk: &mut Option<NonNull<RawDisk>>) -> c_int;
    fn mortise_disk_start(
        disk: NonNull<RawDisk>,
        operation: Operation,
        sector: u64,
        bytes: u32,
    ) -> c_int;
    fn mortise_disk_transfer(
        disk: NonNull<RawDisk>,
        operation: Operation,
        sector: u64,
        bytes: u32,
    ) -> c_int;
    fn mortise_ufs_unit(disk: NonNull<RawDisk>) -> c_int;
    fn mortise_ufs_lend(disk: NonNull<RawDisk>) -> c_int;
    fn mortise_ufs_reclaim();
}

/// A disk, open for good.
pub struct Disk(NonNull<RawDisk>);

// SAFETY: Linux touches it only during a request, which has it exclusively.
unsafe impl Send for Disk {}

impl Disk {
    /// The longest request.
    pub const BUFFER_BYTES: usize = 256 << 10;

    fn raw(&self) -> &RawDisk {
        // SAFETY: it is never freed, and no request is under way.
        unsafe { self.0.as_ref() }
    }

    /// What Linux calls it.
    pub fn name(&self) -> &[u8] {
        text(&self.raw().name)
    }

    /// Its size, in sectors of 512 bytes.
    pub fn sectors(&self) -> u64 {
        self.raw().sectors
    }

    /// The unit of its transfers.
    pub fn block_bytes(&self) -> usize {
        self.raw().block_bytes as usize
    }

    /// Whether it cannot be written.
    pub fn is_read_only(&self) -> bool {
        self.raw().is_read_only != 0
    }

    /// What requests read into and write from.
    pub fn buffer(&mut self) -> &mut [u8] {
        // SAFETY: the buffer is this disk's alone, and no request is under way.
        unsafe { core::slice::from_raw_parts_mut(self.raw().buffer, Self::BUFFER_BYTES) }
    }

    /// Makes a request about the first `bytes` of the buffer, and waits for its end.
    pub fn request(
        &mut self,
        cx: &Context,
        linux: &Linux,
        operation: Operation,
        sector: u64,
        bytes: usize,
    ) -> Result<()> {
        let (disk, bell, bytes) = (self.0, self.raw().bell, self.buffer()[..bytes].len() as u32);
        // SAFETY: the range is within the buffer, which stays borrowed until the request has ended.
        let start = |_: &Visit| unsafe { mortise_disk_start(disk, operation, sector, bytes) };
        let started = linux.visit(cx, start);
        let ended = checked(started).and_then(|_| {
            wait_for(bell);
            checked(self.raw().status)
        });
        if ended != Err(Error::AGAIN) {
            return ended.map(drop);
        }
        linux.task(cx, |_| {
            // SAFETY: as above.
            checked(unsafe { mortise_disk_transfer(disk, operation, sector, bytes) }).map(drop)
        })
    }
}

impl Task {
    /// Opens the disk of this rank among those with a medium, or fails with `NXIO`.
    pub fn open_disk(&self, index: u32) -> Result<Disk> {
        let mut disk = None;
        // SAFETY: this is a task.
        checked(unsafe { mortise_disk_open(index, &mut disk) })?;
        disk.map(Disk).ok_or(Error::IO)
    }

    /// Its number on its UFS controller, if it has one.
    pub fn ufs_unit(&self, disk: &Disk) -> Option<u8> {
        // SAFETY: this is a task.
        unsafe { mortise_ufs_unit(disk.0) }.try_into().ok()
    }

    /// Has Linux leave the disk's UFS controller alone, and returns its function. No request to
    /// one of its disks ends before [`Task::reclaim_ufs`].
    pub fn lend_ufs(&self, disk: &Disk) -> Result<usize> {
        // SAFETY: this is a task.
        checked(unsafe { mortise_ufs_lend(disk.0) })
    }

    /// Ends any loan, and resets the controller if it needs that.
    pub fn reclaim_ufs(&self) {
        // SAFETY: this is a task.
        unsafe { mortise_ufs_reclaim() }
    }
}
