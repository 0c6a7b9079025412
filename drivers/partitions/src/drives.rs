//! All of a disk driver but the hardware: partitions, ranges and the size of requests.
//!
//! Each drive has one lock, and serves one request at a time on the caller's thread.

use crate::{Extent, Table};
use mortise_fallible::Vec;
use mortise_interfaces::bus::Bus;
use mortise_interfaces::disks::{Disk, Disks, Geometry, Medium, SECTOR_BYTES};
use mortise_service::{Context, Error, Mutex, Result, Service, Sink, Source};

const SECTOR: u64 = SECTOR_BYTES as u64;

/// A kind of drive. It is only asked for whole sectors that it has.
pub trait Drive: Send + Sized + 'static {
    /// What it is, which decides its name.
    const MEDIUM: Medium;
    /// The longest transfer.
    const MAX_REQUEST_BYTES: usize;

    /// Starts each one that the machine has, and hands it to `found`. One that did not start is
    /// `None`, so that the others have the same numbers in every instance of the driver.
    fn start_each(
        cx: &Context,
        bus: &'static dyn Bus,
        found: impl FnMut(Option<Self>) -> Result<()>,
    ) -> Result<()>;

    /// Its size.
    fn sectors(&self) -> u64;

    /// Whether it cannot be written.
    fn is_read_only(&self) -> bool;

    /// Fills all of `into`.
    fn read(&mut self, cx: &Context, sector: u64, into: Sink<'_>) -> Result<()>;

    /// Writes all of `from`.
    fn write(&mut self, cx: &Context, sector: u64, from: Source<'_>) -> Result<()>;

    /// Makes every write that has returned durable.
    fn flush(&mut self, cx: &Context) -> Result<()>;
}

/// The service that drives every `D`.
pub struct Drives<D>(Vec<Option<Attached<D>>>);

/// What a disk driver calls.
pub struct Peers {
    /// Hands it its devices.
    pub devices: &'static dyn Bus,
}

struct Attached<D> {
    drive: Mutex<D>,
    read_only: bool,
    /// As it was when the driver started.
    parts: Table,
}

impl<D: Drive> Service for Drives<D> {
    type Interface = dyn Disks;
    type Peers = Peers;

    fn start(cx: &Context, Peers { devices }: Peers) -> Result<Self> {
        let mut drives = Vec::new();
        D::start_each(cx, devices, |drive| {
            // The number is taken whatever fails below.
            drives.push(None)?;
            let (Some(mut drive), Some(slot)) = (drive, drives.last_mut()) else { return Ok(()) };
            let parts = crate::read(drive.sectors(), |index| {
                let mut sector = [0; SECTOR_BYTES];
                drive.read(cx, index, sector.as_mut_slice().into()).map(|()| sector)
            })?;
            let read_only = drive.is_read_only();
            *slot = Some(Attached { drive: Mutex::new(drive), read_only, parts });
            Ok(())
        })?;
        Ok(Self(drives))
    }
}

impl<D: Drive> Drives<D> {
    fn find(&self, disk: Disk) -> Result<(&Attached<D>, Extent)> {
        let attached = self.0.get(usize::from(disk.drive)).and_then(Option::as_ref);
        let attached = attached.ok_or(Error::NXIO)?;
        let part = attached.parts.get(usize::from(disk.partition)).copied().flatten();
        Ok((attached, part.ok_or(Error::NXIO)?))
    }

    /// The drive, and for each request its first sector there and its offset in the transfer.
    fn plan(
        &self,
        disk: Disk,
        offset: u64,
        bytes: usize,
    ) -> Result<(&Attached<D>, impl Iterator<Item = (u64, usize)>)> {
        let (attached, part) = self.find(disk)?;
        let is_aligned = offset.is_multiple_of(SECTOR) && bytes.is_multiple_of(SECTOR_BYTES);
        if !is_aligned || offset / SECTOR + bytes as u64 / SECTOR > part.sectors {
            return Err(Error::INVAL);
        }
        let request = move |done| (part.start + (offset + done as u64) / SECTOR, done);
        Ok((attached, (0..bytes).step_by(D::MAX_REQUEST_BYTES).map(request)))
    }
}

impl<D: Drive> Disks for Drives<D> {
    fn geometry(&self, _: &Context, disk: Disk) -> Result<Geometry> {
        let (&Attached { read_only, .. }, part) = self.find(disk)?;
        Ok(Geometry { bytes: part.sectors * SECTOR, read_only, medium: D::MEDIUM })
    }

    fn read(&self, cx: &Context, disk: Disk, offset: u64, mut into: Sink<'_>) -> Result<()> {
        let (attached, mut requests) = self.plan(disk, offset, into.len())?;
        requests.try_for_each(|(sector, done)| {
            let piece = into.reborrow().skip(done).take(D::MAX_REQUEST_BYTES);
            attached.drive.lock(cx).read(cx, sector, piece)
        })
    }

    fn write(&self, cx: &Context, disk: Disk, offset: u64, from: Source<'_>) -> Result<()> {
        let (attached, mut requests) = self.plan(disk, offset, from.len())?;
        if attached.read_only {
            return Err(Error::ROFS);
        }
        requests.try_for_each(|(sector, done)| {
            attached.drive.lock(cx).write(cx, sector, from.skip(done).take(D::MAX_REQUEST_BYTES))
        })
    }

    fn flush(&self, cx: &Context, disk: Disk) -> Result<()> {
        self.find(disk)?.0.drive.lock(cx).flush(cx)
    }
}
