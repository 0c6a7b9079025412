//! Drivers for the 16550 and PL011 serial ports.
//!
//! The kernel has set the speed and the framing. Bytes move in batches, one kernel request each.
//! Nothing here waits, and the caller keeps two threads from using a port at once.

#![no_std]
#![forbid(unsafe_code)]

mod ns16550;
mod pl011;

use mortise_service::system::{Devices, Fifo, Notification, Register, Serial, SerialKind};
use mortise_service::{Context, Result};

bitflags::bitflags! {
    /// Reasons for a port to interrupt.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Causes: u8 {
        /// It has received something.
        const RECEIVED = 1;
        /// It can take more to send. This is promised only after [`Port::send`] came up short.
        const ROOM = 2;
    }
}

/// A serial port.
pub trait Port: Send + Sync + Sized + 'static {
    /// The console's port, with its interrupts disabled and whatever it has received intact.
    fn console(cx: &Context) -> Result<Self>;

    /// Takes received bytes, and returns how many.
    fn receive(&self, cx: &Context, into: &mut [u8]) -> Result<usize>;

    /// Hands over bytes to send, and returns how many were taken.
    fn send(&self, cx: &Context, bytes: &[u8]) -> Result<usize>;

    /// Whether the last bit has been sent. No interrupt tells of that.
    fn is_idle(&self, cx: &Context) -> Result<bool>;

    /// Has `notification` raised as soon as one of `causes` holds, which may be at once.
    fn watch(&self, cx: &Context, causes: Causes, notification: Notification) -> Result<()>;
}

/// What tells one kind of port from another.
struct Model {
    /// Turns the FIFOs on, if they are off.
    prepare: fn(&dyn Devices, Serial) -> Result<()>,
    receiver: Fifo,
    transmitter: Fifo,
    /// The bits of the transmitter's status register that tell of idleness, and their value then.
    idle: (u32, u32),
    /// The register that enables interrupts, and its bits for each of the [`Causes`].
    enable: Register,
    enable_received: u32,
    enable_room: u32,
}

/// A real port.
pub struct Uart {
    serial: Serial,
    model: &'static Model,
}

impl Uart {
    /// Takes over a port whose line is set up, as [`Port::console`] does the console's.
    pub fn new(cx: &Context, serial: Serial) -> Result<Self> {
        let model = match serial.kind {
            SerialKind::Ns16550 => &ns16550::MODEL,
            SerialKind::Pl011 => &pl011::MODEL,
        };
        cx.register_write(serial.device, model.enable, 0)?;
        (model.prepare)(&**cx, serial)?;
        Ok(Self { serial, model })
    }
}

impl Port for Uart {
    fn console(cx: &Context) -> Result<Self> {
        Self::new(cx, cx.console()?)
    }

    fn receive(&self, cx: &Context, into: &mut [u8]) -> Result<usize> {
        cx.fifo_read(self.serial.device, self.model.receiver, into.into())
    }

    fn send(&self, cx: &Context, bytes: &[u8]) -> Result<usize> {
        cx.fifo_write(self.serial.device, self.model.transmitter, bytes.into())
    }

    fn is_idle(&self, cx: &Context) -> Result<bool> {
        let (mask, idle) = self.model.idle;
        Ok(cx.register_read(self.serial.device, self.model.transmitter.status)? & mask == idle)
    }

    fn watch(&self, cx: &Context, causes: Causes, notification: Notification) -> Result<()> {
        let Self { serial: Serial { device, .. }, model } = *self;
        let bits = |cause, bits| if causes.contains(cause) { bits } else { 0 };
        let enabled =
            bits(Causes::RECEIVED, model.enable_received) | bits(Causes::ROOM, model.enable_room);
        // The line drops while the interrupt is armed, so a cause that holds already makes an edge.
        cx.register_write(device, model.enable, 0)?;
        cx.interrupt_arm(device, notification)?;
        cx.register_write(device, model.enable, enabled)
    }
}
