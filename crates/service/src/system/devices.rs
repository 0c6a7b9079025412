//! Devices: a window of registers, an interrupt, or both.

use super::{Capability, Frame, Notification, UnitId};
use crate::{Result, Sink, Source, Wire, interface};

pub use mortise_abi::layout::DEVICE_WINDOW;

/// The right to drive a device, or one part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Device(pub Capability);

/// The size of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Width {
    /// 8 bits.
    Byte,
    /// 16 bits.
    Half,
    /// 32 bits.
    Word,
}

/// A register of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Register {
    /// Where it is in the device's window: a multiple of its width.
    pub offset: u32,
    /// Its size.
    pub width: Width,
}

impl Register {
    /// The 8-bit register at `offset`.
    pub const fn byte(offset: u32) -> Self {
        Self { offset, width: Width::Byte }
    }

    /// The 16-bit register at `offset`.
    pub const fn half(offset: u32) -> Self {
        Self { offset, width: Width::Half }
    }

    /// The 32-bit register at `offset`.
    pub const fn word(offset: u32) -> Self {
        Self { offset, width: Width::Word }
    }
}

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
    /// The data register.
    pub data: Register,
    /// The status register.
    pub status: Register,
    /// The bits of the status that matter.
    pub mask: u32,
    /// Their value when a byte can move.
    pub ready: u32,
}

/// A range of physical addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Aperture {
    /// The first.
    pub address: u64,
    /// How many.
    pub bytes: u64,
}

/// A PCI Express host bridge, as the firmware describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct PciHost {
    /// The configuration space of its first bus.
    pub configuration: Aperture,
    /// Room below 4 GiB for devices' registers, unless the firmware has placed them all.
    pub room: Option<Aperture>,
    /// ACPI's DMAR table, which lists the machine's IOMMUs.
    pub remapping: Option<Aperture>,
}

/// An interrupt that a device raises by storing `data` at `address`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct InterruptMessage {
    /// What to arm. It has no registers.
    pub interrupt: Device,
    /// Where the device stores.
    pub address: u64,
    /// What it stores.
    pub data: u32,
}

/// Requests about devices. A register that the device does not have gives `INVAL`.
///
/// Accesses to registers, and to words of frames, are ordered with all that the thread did before
/// and does after. A device sees a frame at its number times the page size.
#[interface(kernel)]
pub trait Devices {
    /// The console's serial port. It needs the `console` grant.
    fn console(&self) -> Result<Serial>;

    /// The machine's PCI host bridge, or `NODEV`. It needs the `devices` grant.
    fn pci_host(&self) -> Result<PciHost>;

    /// Makes a device of the registers in `aperture`, or fails with `PERM` if any of that is RAM.
    /// It needs the `devices` grant. All windows together have room for 15 MiB.
    fn device_new(&self, aperture: Aperture) -> Result<Device>;

    /// Sets an interrupt aside for messages, or fails with `NOSPC`. It needs the `devices` grant.
    fn interrupt_new(&self) -> Result<InterruptMessage>;

    /// Sets up shared interrupt `number` of a GIC, or ISA interrupt `number` of a PC, as a device
    /// with no registers; or fails with `INVAL`. It needs the `devices` grant.
    fn interrupt_wired(&self, number: u32, is_edge: bool) -> Result<Device>;

    /// Copies what fits of the machine's device tree, and returns its whole length, which is zero
    /// if it has none. It needs the `devices` grant.
    fn device_tree(&self, into: Sink<'_>) -> Result<usize>;

    /// Reads a register.
    fn register_read(&self, device: Device, register: Register) -> Result<u32>;

    /// Writes a register.
    fn register_write(&self, device: Device, register: Register, value: u32) -> Result<()>;

    /// Reads bytes while the device has them, and returns how many. It never waits.
    fn fifo_read(&self, device: Device, fifo: Fifo, into: Sink<'_>) -> Result<usize>;

    /// Writes bytes while the device takes them, and returns how many. It never waits.
    fn fifo_write(&self, device: Device, fifo: Fifo, from: Source<'_>) -> Result<usize>;

    /// Fills `into`, a whole number of words, by reading the word at `offset` again and again.
    fn words_read(&self, device: Device, offset: u32, into: Sink<'_>) -> Result<()>;

    /// Writes each word of `from`, which has a whole number, to the register at `offset`.
    fn words_write(&self, device: Device, offset: u32, from: Source<'_>) -> Result<()>;

    /// Reads, in one access, an aligned word of a held frame that a device may be writing.
    fn frame_load(&self, frame: Frame, offset: u16) -> Result<u32>;

    /// Writes, in one access, an aligned word of a held frame that a device may be reading.
    fn frame_store(&self, frame: Frame, offset: u16, value: u32) -> Result<()>;

    /// Has the device's next interrupt raise `notification`. The line may be edge-triggered, so
    /// call this first, then clear or disable every cause in the device, and only then wait.
    fn interrupt_arm(&self, device: Device, notification: Notification) -> Result<()>;

    /// Keeps `frames`, which `holder` holds, from being reused until the result is revoked, even if
    /// `holder` lets go of them or dies. It needs the `devices` grant.
    fn frames_pin(&self, frames: Source<'_>, holder: UnitId) -> Result<Capability>;

    /// How many times `driver` has been started. It needs the `devices` grant.
    fn driver_generation(&self, driver: UnitId) -> Result<u32>;

    /// As [`Devices::interrupt_arm`], with a `cause` below 64 that
    /// [`notification_take`](super::Basics::notification_take) reports. A message stays armed.
    fn interrupt_route(&self, device: Device, notification: Notification, cause: u8) -> Result<()>;

    /// Maps the device's registers for good, at [`DEVICE_WINDOW`] plus their physical address. It
    /// fails with `PERM` outside a process, for a loan, and unless they start on a page.
    fn device_map(&self, device: Device) -> Result<()>;

    /// Makes a loan: a device with the same registers and interrupt, which can be revoked alone.
    fn device_lend(&self, device: Device) -> Result<Device>;

    /// The request behind [`Arena::map`](crate::Arena::map). It returns the arena's address in the
    /// unit, and its physical one.
    fn arena_map(&self, bytes: usize) -> Result<(u64, u64)>;

    /// Maps a process's arena again, without caching, as [`Devices::device_map`] would.
    fn arena_alias(&self) -> Result<()>;

    /// Where the arena of `driver` is, if it has one. It needs the `devices` grant.
    fn driver_arena(&self, driver: UnitId) -> Result<Option<Aperture>>;
}
