//! The disk under a volume, and the log lines about it.

use crate::bytes::zeros;
use core::cell::Cell;
use core::fmt::Arguments;
use mortise_fallible::Vec;
use mortise_interfaces::disks::{Disk, Disks, Geometry, Retrying};
use mortise_service::{Context, Error, Result, Sink, Source};

/// A damaged volume could otherwise flood the log.
const MAX_COMPLAINTS: u32 = 50;
const BATCH_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub struct Device {
    /// The call that is being served. Whoever locks the volume sets it.
    pub cx: Context,
    pub geometry: Geometry,
    disks: Retrying,
    disk: Disk,
    complaints: Cell<u32>,
}

impl Device {
    pub fn open(cx: &Context, disks: Retrying, disk: Disk) -> Result<Self> {
        let geometry = disks.geometry(cx, disk)?;
        Ok(Self { cx: *cx, geometry, disks, disk, complaints: Cell::new(0) })
    }

    pub fn read(&self, offset: u64, into: Sink<'_>) -> Result<()> {
        let result = self.disks.read(&self.cx, self.disk, offset, into);
        self.judge(result, format_args!("a read at byte {offset}"))
    }

    pub fn write(&self, offset: u64, from: Source<'_>) -> Result<()> {
        let result = self.disks.write(&self.cx, self.disk, offset, from);
        self.judge(result, format_args!("a write at byte {offset}"))
    }

    pub fn flush(&self) -> Result<()> {
        self.judge(self.disks.flush(&self.cx, self.disk), format_args!("a flush"))
    }

    fn judge(&self, result: Result<()>, request: Arguments<'_>) -> Result<()> {
        result.map_err(|error| match error {
            Error::FAULT | Error::NOMEM => error,
            _ => self.damage(format_args!("{request} failed: {error}")),
        })
    }

    pub fn log(&self, message: Arguments<'_>) {
        self.cx.log("ext4", format_args!("{}: {message}", self.disk.name(self.geometry.medium)));
    }

    /// Logs why the disk cannot be mounted, and returns the error for that.
    pub fn refuse(&self, cause: Arguments<'_>) -> Error {
        self.log(format_args!("cannot mount: {cause}"));
        Error::INVAL
    }

    /// Logs what is wrong with the disk, and returns the error for that.
    pub fn damage(&self, cause: Arguments<'_>) -> Error {
        let count = self.complaints.replace(self.complaints.get().saturating_add(1));
        match count {
            ..MAX_COMPLAINTS => self.log(cause),
            MAX_COMPLAINTS => self.log(format_args!("further damage is not logged")),
            _ => {}
        }
        Error::IO
    }

    pub fn has_shown_damage(&self) -> bool {
        self.complaints.get() != 0
    }
}

/// Gathers blocks that are neighbours into one write. It never allocates once it is made.
pub struct Batch {
    buffer: Vec<u8>,
    block_bytes: usize,
    offset: u64,
    filled: usize,
}

impl Batch {
    pub fn new(block_bytes: usize) -> Result<Self> {
        Ok(Self { buffer: zeros(BATCH_BYTES)?, block_bytes, offset: 0, filled: 0 })
    }

    /// Room for the contents of `block`, all of which the caller sets.
    pub fn add(&mut self, device: &Device, block: u64) -> Result<&mut [u8]> {
        let offset = block * self.block_bytes as u64;
        if self.filled == BATCH_BYTES || offset != self.offset + self.filled as u64 {
            self.finish(device)?;
            self.offset = offset;
        }
        self.filled += self.block_bytes;
        Ok(&mut self.buffer[self.filled - self.block_bytes..self.filled])
    }

    /// Writes what has been gathered.
    pub fn finish(&mut self, device: &Device) -> Result<()> {
        match core::mem::take(&mut self.filled) {
            0 => Ok(()),
            filled => device.write(self.offset, self.buffer[..filled].into()),
        }
    }
}
