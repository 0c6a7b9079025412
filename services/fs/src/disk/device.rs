//! Block devices as files. Nothing is cached: each transfer goes to the driver.

use super::Storage;
use crate::contents::cut_short;
use crate::entry::Entry;
use crate::node::{Attributes, Role};
use linux_raw_sys::ioctl;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::disks::{Disk, Disks, Geometry, Retrying, SECTOR_BYTES};
use mortise_interfaces::files::{DeviceNumber, FileKind};
use mortise_service::{Context, Error, Result, Sink, Source};

/// The group `disk` of Debian.
const GROUP: u32 = 6;
const MINORS_PER_DRIVE: u32 = Disk::MAX_PARTITIONS as u32 + 1;
const BUFFER_BYTES: usize = 64 << 10;
/// It bounds what an absent page makes a transfer repeat.
const MAX_UNBUFFERED_BYTES: usize = 1 << 20;

/// The disk that a block device stands for, or `NXIO`.
pub fn disk(DeviceNumber { major, minor }: DeviceNumber) -> Result<Disk> {
    let drive = u8::try_from(minor / MINORS_PER_DRIVE).ok().filter(|_| major == Disk::MAJOR);
    Ok(Disk { drive: drive.ok_or(Error::NXIO)?, partition: (minor % MINORS_PER_DRIVE) as u8 })
}

/// Adds the drives and their partitions to the directory `root`.
pub fn populate(cx: &Context, storage: &Storage, root: &Arc<Entry>) -> Result<()> {
    let attributes =
        Attributes { group: GROUP, ..Attributes::new(FileKind::Block, 0o660, cx.date().into()) };
    for (drive, found) in (0..).zip(&storage.drives) {
        let rank =
            storage.drives[..drive.into()].iter().filter(|it| it.medium == found.medium).count();
        for partition in 0..=Disk::MAX_PARTITIONS {
            let (driver, own) = storage.locate(Disk { drive, partition })?;
            if driver.geometry(cx, own).is_err() {
                continue;
            }
            let name = Disk { drive: rank as u8, partition }.name(found.medium);
            let minor = u32::from(drive) * MINORS_PER_DRIVE + u32::from(partition);
            let role = Role::Device(DeviceNumber { major: Disk::MAJOR, minor });
            Entry::populate(cx, root, &name, attributes, role)?;
        }
    }
    Ok(())
}

/// An open block device.
pub struct Device {
    driver: Retrying,
    disk: Disk,
    geometry: Geometry,
}

impl Device {
    pub fn open(cx: &Context, storage: &Storage, number: DeviceNumber) -> Result<Self> {
        let (driver, disk) = storage.locate(disk(number)?)?;
        let driver = Retrying(driver);
        Ok(Self { driver, disk, geometry: driver.geometry(cx, disk)? })
    }

    pub fn bytes(&self) -> u64 {
        self.geometry.bytes
    }

    /// Such a transfer needs no buffer, unless it fails and has to be cut short somewhere.
    fn is_whole_sectors(&self, offset: u64, bytes: usize) -> bool {
        (offset | bytes as u64).is_multiple_of(SECTOR_BYTES as u64)
            && bytes as u64 <= self.bytes().saturating_sub(offset)
            && (1..=MAX_UNBUFFERED_BYTES).contains(&bytes)
    }

    pub fn read(&self, cx: &Context, offset: u64, mut into: Sink<'_>) -> Result<usize> {
        if self.is_whole_sectors(offset, into.len()) {
            match self.driver.read(cx, self.disk, offset, into.reborrow()) {
                Err(Error::FAULT | Error::IO) => {}
                outcome => return outcome.map(|()| into.len()),
            }
        }
        self.transfer(offset, into.len(), |start, sectors, part, done| {
            self.driver.read(cx, self.disk, start, sectors.into())?;
            Ok(cx.copy(into.reborrow().skip(done), &sectors[part]))
        })
    }

    pub fn write(&self, cx: &Context, offset: u64, from: Source<'_>) -> Result<usize> {
        if self.geometry.read_only {
            return Err(Error::PERM);
        }
        if offset >= self.bytes() && !from.is_empty() {
            return Err(Error::NOSPC);
        }
        if self.is_whole_sectors(offset, from.len()) {
            match self.driver.write(cx, self.disk, offset, from) {
                Err(Error::FAULT | Error::IO) => {}
                outcome => return outcome.map(|()| from.len()),
            }
        }
        self.transfer(offset, from.len(), |start, sectors, part, done| {
            let whole = part.len() == sectors.len()
                && cx.copy(&mut *sectors, from.skip(done)) == part.len();
            let mut count = part.len();
            if !whole {
                self.driver.read(cx, self.disk, start, sectors.into())?;
                count = cx.copy(&mut sectors[part], from.skip(done));
            }
            self.driver.write(cx, self.disk, start, sectors[..].into()).map(|()| count)
        })
    }

    /// Cuts a transfer into pieces of whole sectors. `piece` is given the offset of one, a buffer for
    /// it, the part of that which is to be copied, and how much came before. It returns its count.
    fn transfer(
        &self,
        offset: u64,
        length: usize,
        mut piece: impl FnMut(u64, &mut [u8], core::ops::Range<usize>, usize) -> Result<usize>,
    ) -> Result<usize> {
        let total = self.bytes().saturating_sub(offset).min(length as u64) as usize;
        let (mut buffer, mut done) = (Vec::new(), 0);
        buffer.resize_with(BUFFER_BYTES.min(total + 2 * SECTOR_BYTES), || 0)?;
        while done < total {
            let at = offset + done as u64;
            let skip = (at % SECTOR_BYTES as u64) as usize;
            let part = skip..BUFFER_BYTES.min(skip + total - done);
            let sectors = &mut buffer[..part.end.next_multiple_of(SECTOR_BYTES)];
            match piece(at - skip as u64, sectors, part.clone(), done) {
                Ok(count) if count == part.len() => done += count,
                Ok(count) => return cut_short(done + count, Error::FAULT),
                Err(error) => return cut_short(done, error),
            }
        }
        Ok(done)
    }

    pub fn flush(&self, cx: &Context) -> Result<()> {
        self.driver.flush(cx, self.disk)
    }

    pub fn control(&self, cx: &Context, request: u32, output: Sink<'_>) -> Result<()> {
        match request {
            ioctl::BLKGETSIZE64 => cx.copy_all(output, &self.bytes().to_ne_bytes()[..]),
            ioctl::BLKGETSIZE => {
                cx.copy_all(output, &(self.bytes() / SECTOR_BYTES as u64).to_ne_bytes()[..])
            }
            ioctl::BLKSSZGET => cx.copy_all(output, &(SECTOR_BYTES as u32).to_ne_bytes()[..]),
            ioctl::BLKFLSBUF => self.flush(cx),
            _ => Err(Error::NOTTY),
        }
    }
}
