//! Devices: a window of registers and an interrupt.

use super::{Capability, Notification};
use crate::{Result, Sink, Source, Wire, interface};

/// The right to drive a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Device(pub Capability);

/// The kinds of serial port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum SerialKind {
    /// A 16550, with byte registers at offsets 0 to 7.
    Ns16550,
    /// A PL011, with 32-bit registers.
    Pl011,
}

/// A serial port whose line settings the kernel has made, with its interrupts off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Serial {
    /// Its registers and interrupt.
    pub device: Device,
    /// What it is.
    pub kind: SerialKind,
}

/// A data register that moves one byte at a time, while `status & mask == ready`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Fifo {
    /// The offset of the data register.
    pub data: u16,
    /// The offset of the status register.
    pub status: u16,
    /// The bits of the status that matter.
    pub mask: u32,
    /// Their value when a byte can move.
    pub ready: u32,
}

/// Requests about devices. An offset outside the device's registers fails with `INVAL`.
#[interface(kernel)]
pub trait Devices {
    /// The console's serial port. It needs the `console` grant.
    fn console(&self) -> Result<Serial>;

    /// Reads a register.
    fn register_read(&self, device: Device, offset: u16) -> Result<u32>;

    /// Writes a register.
    fn register_write(&self, device: Device, offset: u16, value: u32) -> Result<()>;

    /// Reads bytes while the device has them, and returns how many. It never waits.
    fn fifo_read(&self, device: Device, fifo: Fifo, into: Sink<'_>) -> Result<usize>;

    /// Writes bytes while the device takes them, and returns how many. It never waits.
    fn fifo_write(&self, device: Device, fifo: Fifo, from: Source<'_>) -> Result<usize>;

    /// Has the device's next interrupt raise `notification`. The line may be edge-triggered, so
    /// call this first, then clear or disable every cause in the device, and only then wait.
    fn interrupt_arm(&self, device: Device, notification: Notification) -> Result<()>;
}
