//! The twin of Linux's UFS driver. It borrows the controller from a container, and serves reads,
//! writes and their interrupts itself.
//!
//! It knows nothing of starting a controller, of errors or of power. A request that does not plainly
//! succeed is made again through the container, which gets the controller back for that; as it does
//! when the disks have been idle. A drive's lock comes before the controller's.

#![no_std]
#![forbid(unsafe_code)]

mod command;
mod controller;

use command::Command;
use controller::Controller;
use core::time::Duration;
use mortise_fallible::Arc;
use mortise_interfaces::bus::Bus;
use mortise_interfaces::disks::{Disk, Disks, Geometry, Medium, Retrying, SECTOR_BYTES};
use mortise_interfaces::twins::{LogicalUnit, UfsLender};
use mortise_partitions::Drives;
use mortise_service::system::Notification;
use mortise_service::{Context, Error, Instant, Mutex, Result, Service, Sink, Source};

const NAME: &str = "ufs";

/// The controller goes back after one or two of these with no request.
const IDLE_PERIOD: Duration = Duration::from_secs(1);

/// What it calls.
#[derive(Clone, Copy)]
pub struct Peers {
    /// Lets the controller reach its memory.
    pub devices: &'static dyn Bus,
    /// Has Linux's driver.
    pub container: &'static dyn UfsLender,
}

/// The service.
pub struct Server {
    drives: Drives<Drive>,
    controller: Arc<Mutex<Controller>>,
    borrowed: Notification,
}

struct Drive {
    controller: Arc<Mutex<Controller>>,
    container: Retrying,
    disk: Disk,
    geometry: Geometry,
    /// Without it, the container serves every request.
    unit: Option<LogicalUnit>,
}

impl Service for Server {
    type Interface = dyn Disks;
    type Peers = Peers;
    const HAS_THREAD: bool = true;

    fn start(cx: &Context, peers: Peers) -> Result<Self> {
        // An earlier instance may have died with a request outstanding.
        peers.container.reclaim(cx)?;
        let (mut drives, borrowed) = (Drives::default(), cx.notification_new()?);
        let controller = Arc::new(Mutex::new(Controller::new(cx, peers, borrowed)?))?;
        for disk in (0..=u8::MAX).map(|drive| Disk { drive, partition: 0 }) {
            let geometry = match peers.container.geometry(cx, disk) {
                Err(Error::NXIO) => break,
                geometry => geometry?,
            };
            let unit = peers.container.logical_unit(cx, disk.drive)?;
            let (controller, container) = (controller.clone(), Retrying(peers.container));
            let unit = unit.filter(|unit| Command::can_serve(*unit, geometry.bytes));
            drives.add(cx, Some(Drive { controller, container, disk, geometry, unit }))?;
        }
        Ok(Self { drives, controller, borrowed })
    }

    fn run(&'static self, cx: &Context) -> Result<()> {
        loop {
            let is_borrowed = self.controller.lock(cx).keep_if_used(cx);
            let deadline = if is_borrowed { cx.now() + IDLE_PERIOD } else { Instant::NEVER };
            cx.notification_take(self.borrowed, deadline)?;
        }
    }
}

impl Drive {
    /// Whether the command has succeeded. If not, the container has the controller.
    #[inline]
    fn serve(
        &self,
        cx: &Context,
        controller: &mut Controller,
        command: impl FnOnce(LogicalUnit) -> Command,
    ) -> bool {
        let is_done =
            self.unit.is_some_and(|unit| controller.execute(cx, self.disk.drive, &command(unit)));
        if !is_done {
            controller.give_back(cx);
        }
        is_done
    }
}

impl mortise_partitions::Drive for Drive {
    const MAX_REQUEST_BYTES: usize = controller::DATA_BYTES;

    fn medium(&self) -> Medium {
        self.geometry.medium
    }

    fn block_bytes(&self) -> usize {
        self.unit.map_or(SECTOR_BYTES, |unit| unit.block_bytes)
    }

    fn sectors(&self) -> u64 {
        self.geometry.bytes / SECTOR_BYTES as u64
    }

    fn is_read_only(&self) -> bool {
        self.geometry.read_only
    }

    fn read(&mut self, cx: &Context, sector: u64, into: Sink<'_>) -> Result<()> {
        let (offset, mut controller) = (sector * SECTOR_BYTES as u64, self.controller.lock(cx));
        if self.serve(cx, &mut controller, |unit| Command::read(unit, offset, into.len())) {
            let bytes = into.len();
            return cx.copy_all(into, controller.data().take(bytes));
        }
        self.container.read(cx, self.disk, offset, into)
    }

    fn write(&mut self, cx: &Context, sector: u64, from: Source<'_>) -> Result<()> {
        let (offset, mut controller) = (sector * SECTOR_BYTES as u64, self.controller.lock(cx));
        cx.copy_all(controller.data_mut(), from)?;
        if self.serve(cx, &mut controller, |unit| Command::write(unit, offset, from.len())) {
            return Ok(());
        }
        self.container.write(cx, self.disk, offset, from)
    }

    fn flush(&mut self, cx: &Context) -> Result<()> {
        let mut controller = self.controller.lock(cx);
        if self.serve(cx, &mut controller, Command::flush) {
            return Ok(());
        }
        self.container.flush(cx, self.disk)
    }
}

impl Disks for Server {
    fn geometry(&self, cx: &Context, disk: Disk) -> Result<Geometry> {
        self.drives.geometry(cx, disk)
    }

    fn read(&self, cx: &Context, disk: Disk, offset: u64, into: Sink<'_>) -> Result<()> {
        self.drives.read(cx, disk, offset, into)
    }

    fn write(&self, cx: &Context, disk: Disk, offset: u64, from: Source<'_>) -> Result<()> {
        self.drives.write(cx, disk, offset, from)
    }

    fn flush(&self, cx: &Context, disk: Disk) -> Result<()> {
        self.drives.flush(cx, disk)
    }
}
