//! Between a container and a twin driver, which takes over the hot path of one of its devices.

use crate::bus::Function;
use crate::disks::Disks;
use mortise_service::system::{Device, UnitId};
use mortise_service::{Context, Result, Wire, interface};

/// A drive on a UFS controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct LogicalUnit {
    /// Its number there.
    pub number: u8,
    /// The unit of its transfers.
    pub block_bytes: usize,
}

/// A controller that is running, with no request outstanding. Both capabilities are the twin's to
/// give up, and are stale once the loan has ended or the container has been restarted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Loan {
    /// What it is to the bus.
    pub function: Function,
    /// Its registers. The twin may point it at a list of requests of its own.
    pub registers: Device,
    /// Its interrupt.
    pub interrupt: Device,
}

/// A container whose drives may be on a UFS controller. Any transfer through it ends a loan.
#[interface]
pub trait UfsLender: Disks {
    /// Describes a drive, unless it is of another kind.
    fn logical_unit(&self, cx: &Context, drive: u8) -> Result<Option<LogicalUnit>>;

    /// Lends the controller of `drive` to `twin`, or fails with `BUSY` while Linux is at work on it.
    fn lend(&self, cx: &Context, drive: u8, twin: UnitId) -> Result<Loan>;

    /// Ends any loan. Linux resets a controller that has been left busy or in error.
    fn reclaim(&self, cx: &Context) -> Result<()>;
}
