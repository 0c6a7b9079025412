//! The drives of all drivers under one numbering, and which service reads a disk as which type.

use crate::Peers;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::disks::{Disk, Disks, Geometry, Medium};
use mortise_interfaces::volumes::Volumes;
use mortise_service::{Context, Error, Mutex, Result, Short};

/// Drives are named by letters.
const MAX_DRIVES: u8 = 26;
const MAX_KINDS: usize = 16;

pub struct Storage {
    drivers: &'static [&'static dyn Disks],
    pub drives: Vec<Drive>,
    formats: Vec<Format>,
    /// The disks that are mounted. A new instance of a service knows only those that it has resumed.
    busy: Mutex<Vec<Disk>>,
}

#[derive(Clone, Copy)]
pub struct Drive {
    driver: usize,
    /// What its driver calls it.
    number: u8,
    pub medium: Medium,
}

/// A type of file system, as one service serves it.
#[derive(Clone, Copy)]
pub struct Format {
    pub service: &'static dyn Volumes,
    /// What the service calls it.
    pub kind: usize,
    pub name: Short<16>,
    /// The driver that the service is on.
    driver: Option<usize>,
}

impl Storage {
    /// A service that has been given up has nothing to offer.
    pub fn new(cx: &Context, peers: &Peers) -> Result<Arc<Self>> {
        let (mut drives, mut formats) = (Vec::new(), Vec::new());
        for (driver, disks) in peers.disks.iter().enumerate() {
            for number in 0..MAX_DRIVES - drives.len() as u8 {
                if let Ok(Geometry { medium, .. }) =
                    disks.geometry(cx, Disk { drive: number, partition: 0 })
                {
                    drives.push(Drive { driver, number, medium })?;
                }
            }
        }
        for (&service, &driver) in peers.volumes.iter().zip(peers.drivers_of_volumes) {
            let names = (0..MAX_KINDS).map_while(|kind| service.kind(cx, kind).ok()?);
            names.enumerate().try_for_each(|(kind, name)| {
                formats.push(Format { service, kind, name, driver })
            })?;
        }
        Ok(Arc::new(Self { drivers: peers.disks, drives, formats, busy: Mutex::default() })?)
    }

    /// The driver of `disk`, and what that calls it.
    pub fn locate(&self, disk: Disk) -> Result<(&'static dyn Disks, Disk)> {
        let drive = self.drives.get(usize::from(disk.drive)).ok_or(Error::NXIO)?;
        Ok((self.drivers[drive.driver], Disk { drive: drive.number, ..disk }))
    }

    /// The names of the types, each once.
    pub fn kinds(&self) -> impl Iterator<Item = Short<16>> {
        let is_first = |&(index, it): &(usize, &Format)| {
            self.formats[..index].iter().all(|other| other.name != it.name)
        };
        self.formats.iter().enumerate().filter(is_first).map(|(_, format)| format.name)
    }

    /// Who reads `disk` as `kind`. It fails with `NODEV` if nobody on its driver does.
    pub fn format(&self, kind: &[u8], disk: Disk) -> Result<Format> {
        let driver = self.drives.get(usize::from(disk.drive)).ok_or(Error::NXIO)?.driver;
        let fits = |format: &&Format| *format.name == *kind && format.driver == Some(driver);
        self.formats.iter().find(fits).copied().ok_or(Error::NODEV)
    }

    pub fn claim(&self, cx: &Context, disk: Disk) -> Result<()> {
        let mut busy = self.busy.lock(cx);
        if busy.iter().any(|other| other.overlaps(disk)) {
            return Err(Error::BUSY);
        }
        Ok(busy.push(disk)?)
    }

    pub fn release(&self, cx: &Context, disk: Disk) {
        self.busy.lock(cx).retain(|&other| other != disk);
    }
}
