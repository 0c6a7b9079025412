//! The block bridge, and loans to a twin driver.

use crate::Server;
use mortise_container_ffi::{self as ffi, Linux, Operation};
use mortise_interfaces::disks::{Disk, Disks, Geometry, Medium};
use mortise_interfaces::twins::{Loan, LogicalUnit, UfsLender};
use mortise_partitions::Drives;
use mortise_service::system::{Device, UnitId};
use mortise_service::{Context, Error, Mutex, Result, Sink, Source};

#[derive(Default)]
pub struct State {
    drives: Drives<Drive>,
    /// The originals of what a twin has.
    loan: Mutex<Option<[Device; 2]>>,
}

struct Drive {
    linux: &'static Linux,
    disk: ffi::Disk,
}

impl State {
    pub fn open(&mut self, cx: &Context, linux: &'static Linux) -> Result<()> {
        for index in 0..=u8::MAX.into() {
            match linux.task(cx, |task| task.open_disk(index)) {
                Err(Error::NXIO) => break,
                disk => self.drives.add(cx, Some(Drive { linux, disk: disk? }))?,
            }
        }
        Ok(())
    }
}

impl mortise_partitions::Drive for Drive {
    const MAX_REQUEST_BYTES: usize = ffi::Disk::BUFFER_BYTES;

    fn medium(&self) -> Medium {
        match self.disk.name() {
            [b'n', b'v', ..] => Medium::Nvme,
            [b'm', b'm', ..] => Medium::Card,
            [b'v', b'd', ..] => Medium::Virtual,
            _ => Medium::Scsi,
        }
    }

    fn block_bytes(&self) -> usize {
        self.disk.block_bytes()
    }

    fn sectors(&self) -> u64 {
        self.disk.sectors()
    }

    fn is_read_only(&self) -> bool {
        self.disk.is_read_only()
    }

    fn read(&mut self, cx: &Context, sector: u64, into: Sink<'_>) -> Result<()> {
        let bytes = into.len();
        self.request(cx, Operation::Read, sector, bytes)?;
        cx.copy_all(into, &self.disk.buffer()[..bytes])
    }

    fn write(&mut self, cx: &Context, sector: u64, from: Source<'_>) -> Result<()> {
        cx.copy_all(self.disk.buffer(), from)?;
        self.request(cx, Operation::Write, sector, from.len())
    }

    fn flush(&mut self, cx: &Context) -> Result<()> {
        self.request(cx, Operation::Flush, 0, 0)
    }
}

impl Drive {
    /// Linux has logged the cause of a failure.
    fn request(
        &mut self,
        cx: &Context,
        operation: Operation,
        sector: u64,
        bytes: usize,
    ) -> Result<()> {
        self.disk.request(cx, self.linux, operation, sector, bytes).map_err(|_| Error::IO)
    }
}

impl Disks for Server {
    fn geometry(&self, cx: &Context, disk: Disk) -> Result<Geometry> {
        self.disks.drives.geometry(cx, disk)
    }

    fn read(&self, cx: &Context, disk: Disk, offset: u64, into: Sink<'_>) -> Result<()> {
        self.reclaim(cx).and_then(|()| Disks::read(&self.disks.drives, cx, disk, offset, into))
    }

    fn write(&self, cx: &Context, disk: Disk, offset: u64, from: Source<'_>) -> Result<()> {
        self.reclaim(cx).and_then(|()| Disks::write(&self.disks.drives, cx, disk, offset, from))
    }

    fn flush(&self, cx: &Context, disk: Disk) -> Result<()> {
        self.reclaim(cx).and_then(|()| self.disks.drives.flush(cx, disk))
    }
}

impl Server {
    fn end_loan(&self, cx: &Context, loan: &mut Option<[Device; 2]>) -> Result<()> {
        let Some(lent) = loan.take() else { return Ok(()) };
        lent.into_iter().try_for_each(|Device(original)| cx.revoke(original))?;
        self.reclaim_controller(cx)
    }

    fn reclaim_controller(&self, cx: &Context) -> Result<()> {
        self.linux()?.task(cx, |task| {
            task.reclaim_ufs();
            Ok(())
        })
    }

    /// Loans of the registers and the pin of one of the machine's functions.
    fn make_loan(&self, cx: &Context, index: usize) -> Result<[Device; 2]> {
        let claimed = self.machine.functions.get(index).ok_or(Error::IO)?;
        let pin = self.machine.bus()?.pin(cx, claimed.function)?;
        let interrupt = cx.device_lend(pin);
        cx.revoke(pin.0)?;
        Ok([cx.device_lend(claimed.registers.ok_or(Error::IO)?)?, interrupt?])
    }
}

impl UfsLender for Server {
    fn logical_unit(&self, cx: &Context, drive: u8) -> Result<Option<LogicalUnit>> {
        self.disks.drives.with(cx, drive, |Drive { linux, disk }| {
            let unit = |number| LogicalUnit { number, block_bytes: disk.block_bytes() };
            linux.task(cx, |task| Ok(task.ufs_unit(disk).map(unit)))
        })?
    }

    fn lend(&self, cx: &Context, drive: u8, twin: UnitId) -> Result<Loan> {
        let mut loan = self.disks.loan.lock(cx);
        self.end_loan(cx, &mut loan)?;
        let lend = |Drive { linux, disk }: &mut Drive| linux.task(cx, |task| task.lend_ufs(disk));
        let index = self.disks.drives.with(cx, drive, lend)??;
        let lent = self.make_loan(cx, index).inspect_err(|_| _ = self.reclaim_controller(cx))?;
        let [registers, interrupt] =
            loan.insert(lent).map(|Device(it)| cx.share(it, twin).map(Device));
        let function = self.machine.functions[index].function;
        Ok(Loan { function, registers: registers?, interrupt: interrupt? })
    }

    fn reclaim(&self, cx: &Context) -> Result<()> {
        self.end_loan(cx, &mut self.disks.loan.lock(cx))
    }
}
