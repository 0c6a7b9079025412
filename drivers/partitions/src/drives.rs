//! All of a disk driver but the hardware: partitions, ranges and the size of requests.
//!
//! Each drive has one lock, and serves one request at a time on the caller's thread.

use crate::blocks::Sectors;
use crate::{Extent, Table};
use mortise_fallible::Vec;
use mortise_interfaces::bus::Bus;
use mortise_interfaces::disks::{Disk, Disks, Geometry, Medium, SECTOR_BYTES};
use mortise_service::{Context, Error, Mutex, Result, Service, Sink, Source};

const SECTOR: u64 = SECTOR_BYTES as u64;

/// A drive. It is only asked for whole blocks that it has.
pub trait Drive: Send + Sized + 'static {
    /// The longest transfer, which is a whole number of blocks.
    const MAX_REQUEST_BYTES: usize;

    /// What it is, which decides its name.
    fn medium(&self) -> Medium;

    /// The unit of its transfers: a power of two, and at least a sector.
    fn block_bytes(&self) -> usize {
        SECTOR_BYTES
    }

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

/// A kind of drive that needs only the bus.
pub trait OnBus: Drive {
    /// Starts each one that the machine has, and hands it to `found`. One that did not start is
    /// `None`, so that the others have the same numbers in every instance of the driver.
    fn start_each(
        cx: &Context,
        bus: &'static dyn Bus,
        found: impl FnMut(Option<Self>) -> Result<()>,
    ) -> Result<()>;
}

/// Some drives and their partitions. For a kind that is [`OnBus`], it is the whole service.
pub struct Drives<D>(Vec<Option<Attached<D>>>);

impl<D> Default for Drives<D> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// What a disk driver calls.
pub struct Peers {
    /// Hands it its devices.
    pub devices: &'static dyn Bus,
}

struct Attached<D> {
    drive: Mutex<Sectors<D>>,
    read_only: bool,
    medium: Medium,
    /// As it was when the driver started.
    parts: Table,
}

impl<D: OnBus> Service for Drives<D> {
    type Interface = dyn Disks;
    type Peers = Peers;

    fn start(cx: &Context, Peers { devices }: Peers) -> Result<Self> {
        let mut drives = Self::default();
        D::start_each(cx, devices, |drive| drives.add(cx, drive)).map(|()| drives)
    }
}

impl<D: Drive> Drives<D> {
    /// Gives `drive` the next number, which is taken whatever fails. A table of partitions is read
    /// only if a block is a sector.
    pub fn add(&mut self, cx: &Context, drive: Option<D>) -> Result<()> {
        self.0.push(None)?;
        let (Some(mut drive), Some(slot)) = (drive, self.0.last_mut()) else { return Ok(()) };
        let parts = crate::read(drive.sectors(), |index| {
            let mut sector = [0; SECTOR_BYTES];
            if drive.block_bytes() == SECTOR_BYTES {
                drive.read(cx, index, sector.as_mut_slice().into())?;
            }
            Ok(sector)
        })?;
        let (read_only, medium) = (drive.is_read_only(), drive.medium());
        *slot =
            Some(Attached { drive: Mutex::new(Sectors::new(drive)?), read_only, medium, parts });
        Ok(())
    }

    /// Does `work` on a drive, between two of its requests.
    pub fn with<T>(&self, cx: &Context, drive: u8, work: impl FnOnce(&mut D) -> T) -> Result<T> {
        Ok(work(&mut self.find(Disk { drive, partition: 0 })?.0.drive.lock(cx).drive))
    }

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
        let (&Attached { read_only, medium, .. }, part) = self.find(disk)?;
        Ok(Geometry { bytes: part.sectors * SECTOR, read_only, medium })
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
        self.find(disk)?.0.drive.lock(cx).drive.flush(cx)
    }
}
