//! Block devices.

use core::fmt::Write;
use mortise_service::{Context, Result, Short, Sink, Source, Wire, interface};

/// Offsets and lengths are multiples of this.
pub const SECTOR_BYTES: usize = 512;

/// A drive, or a partition of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Wire)]
pub struct Disk {
    /// The drive, in the order of discovery.
    pub drive: u8,
    /// The partition, from 1 to [`Disk::MAX_PARTITIONS`]; or 0 for the whole drive.
    pub partition: u8,
}

impl Disk {
    /// The most partitions of a drive that are used.
    pub const MAX_PARTITIONS: u8 = 15;
    /// The major number of its node in `/dev`. The minor is `drive * 16 + partition`.
    pub const MAJOR: u32 = 254;

    /// Whether the two have a sector in common.
    pub fn overlaps(self, other: Self) -> bool {
        self.drive == other.drive
            && (self.partition == other.partition || self.partition == 0 || other.partition == 0)
    }

    /// Its name in `/dev`.
    pub fn name(self, medium: Medium) -> Short<16> {
        let (mut name, Self { drive, partition }) = (Short::default(), self);
        // A `Short` takes anything.
        let _ = match medium {
            Medium::Virtual => write!(name, "vd{}", char::from(b'a'.saturating_add(drive))),
            Medium::Scsi => write!(name, "sd{}", char::from(b'a'.saturating_add(drive))),
            Medium::Nvme => {
                write!(
                    name,
                    "nvme0n{}{}",
                    u16::from(drive) + 1,
                    if partition == 0 { "" } else { "p" }
                )
            }
            Medium::Card => write!(name, "mmcblk{drive}{}", if partition == 0 { "" } else { "p" }),
        };
        if partition != 0 {
            let _ = write!(name, "{partition}");
        }
        name
    }
}

/// A kind of drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Medium {
    /// Named like `vda` and `vda1`.
    Virtual,
    /// Named like `mmcblk0` and `mmcblk0p1`.
    Card,
    /// Named like `sda` and `sda1`.
    Scsi,
    /// Named like `nvme0n1` and `nvme0n1p1`.
    Nvme,
}

/// What a disk is like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Geometry {
    /// Its size.
    pub bytes: u64,
    /// Whether writes fail, with `ROFS`.
    pub read_only: bool,
    /// What its drive is.
    pub medium: Medium,
}

/// Reads and writes disks. A call waits, uninterruptibly, until the device has answered.
///
/// A disk that does not exist gives `NXIO`, a range that is not whole sectors of the disk `INVAL`,
/// and a failure of the device `IO`. A transfer can have any length, and larger ones are cheaper.
#[interface]
pub trait Disks {
    /// Describes a disk.
    fn geometry(&self, cx: &Context, disk: Disk) -> Result<Geometry>;

    /// Fills all of `into`, from byte `offset` on.
    fn read(&self, cx: &Context, disk: Disk, offset: u64, into: Sink<'_>) -> Result<()>;

    /// Writes all of `from`, from byte `offset` on. Until the next flush, a loss of power can
    /// keep any of its sectors and drop the others.
    fn write(&self, cx: &Context, disk: Disk, offset: u64, from: Source<'_>) -> Result<()>;

    /// Makes every write that has returned durable.
    fn flush(&self, cx: &Context, disk: Disk) -> Result<()>;
}

/// A driver whose deaths its caller does not see: a request waits for the next instance, and is
/// made again. Any request can be, since a driver keeps nothing and doing one twice changes nothing.
#[derive(Clone, Copy)]
pub struct Retrying(pub &'static dyn Disks);

impl Retrying {
    fn until_answered<T>(self, cx: &Context, mut request: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match request() {
                Err(error) if error.is_restart() => cx.await_peer(self.0)?,
                answer => return answer,
            };
        }
    }
}

impl Disks for Retrying {
    fn geometry(&self, cx: &Context, disk: Disk) -> Result<Geometry> {
        self.until_answered(cx, || self.0.geometry(cx, disk))
    }

    fn read(&self, cx: &Context, disk: Disk, offset: u64, mut into: Sink<'_>) -> Result<()> {
        self.until_answered(cx, || self.0.read(cx, disk, offset, into.reborrow()))
    }

    fn write(&self, cx: &Context, disk: Disk, offset: u64, from: Source<'_>) -> Result<()> {
        self.until_answered(cx, || self.0.write(cx, disk, offset, from))
    }

    fn flush(&self, cx: &Context, disk: Disk) -> Result<()> {
        self.until_answered(cx, || self.0.flush(cx, disk))
    }
}
