//! The driver of virtio block devices on PCI.
//!
//! A device only ever sees the driver's own frames; data is copied between those and the caller's
//! lease. Each drive has one lock, and serves one request at a time on the caller's thread.

#![no_std]
#![forbid(unsafe_code)]

mod drive;

use drive::{Drive, MAX_REQUEST_BYTES};
use mortise_fallible::Vec;
use mortise_interfaces::bus::Bus;
use mortise_interfaces::disks::{Disk, Disks, Geometry, SECTOR_BYTES};
use mortise_partitions::{Extent, Table};
use mortise_service::{Context, Error, Mutex, Result, Service, Sink, Source};

const NAME: &str = "virtio-blk";
const SECTOR: u64 = SECTOR_BYTES as u64;

/// Drives are numbered in this order: modern devices, then those that speak the old protocol too.
const DEVICE_NUMBERS: [u16; 2] = [0x1042, 0x1001];

/// The service.
pub struct Server {
    drives: Vec<Attached>,
}

/// What the driver calls.
pub struct Peers {
    /// Hands it its devices.
    pub devices: &'static dyn Bus,
}

struct Attached {
    drive: Mutex<Drive>,
    read_only: bool,
    /// As it was when the driver started.
    parts: Table,
}

impl Attached {
    fn new(cx: &Context, mut drive: Drive) -> Result<Self> {
        let parts = mortise_partitions::read(drive.sectors(), |index| {
            let mut sector = [0; SECTOR_BYTES];
            drive.read(cx, index, sector.as_mut_slice().into()).map(|()| sector)
        })?;
        Ok(Self { read_only: drive.is_read_only(), drive: Mutex::new(drive), parts })
    }
}

impl Service for Server {
    type Interface = dyn Disks;
    type Peers = Peers;

    fn start(cx: &Context, Peers { devices }: Peers) -> Result<Self> {
        let mut drives = Vec::new();
        mortise_virtio::claim_each(cx, devices, NAME, DEVICE_NUMBERS, |function| {
            Ok(drives.push(Attached::new(cx, Drive::start(cx, devices, function)?)?)?)
        })?;
        Ok(Self { drives })
    }
}

impl Server {
    fn find(&self, disk: Disk) -> Result<(&Attached, Extent)> {
        let attached = self.drives.get(usize::from(disk.drive)).ok_or(Error::NXIO)?;
        Ok((
            attached,
            attached
                .parts
                .get(usize::from(disk.partition))
                .copied()
                .flatten()
                .ok_or(Error::NXIO)?,
        ))
    }

    /// The drive, and for each request its first sector there and its offset in the transfer.
    fn plan(
        &self,
        disk: Disk,
        offset: u64,
        bytes: usize,
    ) -> Result<(&Attached, impl Iterator<Item = (u64, usize)>)> {
        let (attached, part) = self.find(disk)?;
        let is_aligned = offset.is_multiple_of(SECTOR) && bytes.is_multiple_of(SECTOR_BYTES);
        if !is_aligned || offset / SECTOR + bytes as u64 / SECTOR > part.sectors {
            return Err(Error::INVAL);
        }
        let sectors = (part.start + offset / SECTOR..).step_by(MAX_REQUEST_BYTES / SECTOR_BYTES);
        Ok((
            attached,
            (0..bytes).step_by(MAX_REQUEST_BYTES).zip(sectors).map(|(done, sector)| (sector, done)),
        ))
    }
}

impl Disks for Server {
    fn geometry(&self, _: &Context, disk: Disk) -> Result<Geometry> {
        let (attached, part) = self.find(disk)?;
        Ok(Geometry { bytes: part.sectors * SECTOR, read_only: attached.read_only })
    }

    fn read(&self, cx: &Context, disk: Disk, offset: u64, mut into: Sink<'_>) -> Result<()> {
        let (attached, mut requests) = self.plan(disk, offset, into.len())?;
        requests.try_for_each(|(sector, done)| {
            attached.drive.lock(cx).read(
                cx,
                sector,
                into.reborrow().skip(done).take(MAX_REQUEST_BYTES),
            )
        })
    }

    fn write(&self, cx: &Context, disk: Disk, offset: u64, from: Source<'_>) -> Result<()> {
        let (attached, mut requests) = self.plan(disk, offset, from.len())?;
        if attached.read_only {
            return Err(Error::ROFS);
        }
        requests.try_for_each(|(sector, done)| {
            attached.drive.lock(cx).write(cx, sector, from.skip(done).take(MAX_REQUEST_BYTES))
        })
    }

    fn flush(&self, cx: &Context, disk: Disk) -> Result<()> {
        self.find(disk)?.0.drive.lock(cx).flush(cx)
    }
}
