//! Virtio over PCI, for a device with one split queue and one request in flight.

use mortise_interfaces::bus::{BarRange, Bus, Function};
use mortise_service::system::{Device, Frame, Notification, Register};
use mortise_service::{Context, Error, Instant, PAGE_BYTES, Result, Sink};
use zerocopy::{Immutable, IntoBytes};

/// The entries of the queue, and so the most buffers in a request.
pub const QUEUE_ENTRIES: usize = 128;

// The queue lies in one frame. Its descriptors come first.
const AVAILABLE: u16 = 2048;
const USED: u16 = 2560;

// The common configuration.
const DEVICE_FEATURE_BANK: Register = Register::word(0x00);
const DEVICE_FEATURES: Register = Register::word(0x04);
const DRIVER_FEATURE_BANK: Register = Register::word(0x08);
const DRIVER_FEATURES: Register = Register::word(0x0c);
const STATUS: Register = Register::byte(0x14);
const QUEUE_SELECT: Register = Register::half(0x16);
const QUEUE_SIZE: Register = Register::half(0x18);
const QUEUE_VECTOR: Register = Register::half(0x1a);
const QUEUE_ENABLE: Register = Register::half(0x1c);
const QUEUE_DOORBELL: Register = Register::half(0x1e);
const QUEUE_ADDRESSES: u32 = 0x20;

const DRIVER_FOUND: u32 = 1 | 2;
const DRIVER_READY: u32 = 4;
const FEATURES_AGREED: u32 = 8;

/// In the second bank: the device follows version 1 of the specification.
const VERSION_1: u32 = 1;

/// How many times the status is read while a reset ends.
const RESET_POLLS: usize = 100_000;

/// A buffer of a request.
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Descriptor {
    address: u64,
    bytes: u32,
    flags: u16,
    next: u16,
}

/// Who fills a buffer.
#[derive(Clone, Copy, PartialEq)]
pub enum Writer {
    Driver,
    Device,
}

impl Descriptor {
    const HAS_NEXT: u16 = 1;
    const DEVICE_WRITES: u16 = 2;

    pub fn new(frame: Frame, offset: usize, bytes: usize, writer: Writer) -> Self {
        let flags = if writer == Writer::Device { Self::DEVICE_WRITES } else { 0 };
        Self { address: address(frame) + offset as u64, bytes: bytes as u32, flags, next: 0 }
    }
}

fn address(frame: Frame) -> u64 {
    u64::from(frame.number()) * PAGE_BYTES as u64
}

/// The parts of a device's registers, as its capabilities number them.
#[derive(Clone, Copy)]
enum Part {
    Common = 1,
    Doorbells = 2,
    Specific = 4,
}

/// Finds `part`, and returns its registers and the word that follows its capability.
fn map(cx: &Context, bus: &dyn Bus, function: Function, part: Part) -> Result<(Device, u32)> {
    const VENDOR_SPECIFIC: u8 = 9;
    let mut after = None;
    while let Some(at) = bus.capability(cx, function, VENDOR_SPECIFIC, after)? {
        let word =
            |offset: u8| bus.configuration(cx, function, at.checked_add(offset).ok_or(Error::IO)?);
        if word(0)? >> 24 == part as u32 {
            let range = BarRange { bar: word(4)? as u8, offset: word(8)?, bytes: word(12)? };
            return Ok((bus.registers(cx, function, range)?, word(16)?));
        }
        after = Some(at);
    }
    Err(Error::OPNOTSUPP)
}

/// A running device.
pub struct Transport {
    /// The registers of its own kind of device.
    pub configuration: Device,
    /// The features of the first bank that both sides have.
    pub features: u32,
    doorbell: (Device, Register),
    interrupt: Device,
    answered: Notification,
    queue: Frame,
    /// How many requests have been made, modulo 2^16.
    requests: u16,
}

impl Transport {
    /// Resets the device, and starts it with those of the `wanted` features that it has.
    pub fn start(cx: &Context, bus: &dyn Bus, function: Function, wanted: u32) -> Result<Self> {
        let (common, _) = map(cx, bus, function, Part::Common)?;
        let (doorbells, spacing) = map(cx, bus, function, Part::Doorbells)?;
        let (configuration, _) = map(cx, bus, function, Part::Specific)?;
        let (read, write) = (
            |register| cx.register_read(common, register),
            |register, value| cx.register_write(common, register, value),
        );

        write(STATUS, 0)?;
        (0..RESET_POLLS).find(|_| read(STATUS) == Ok(0)).ok_or(Error::TIMEDOUT)?;
        write(STATUS, DRIVER_FOUND)?;
        let agree = |bank, wanted: u32| {
            write(DEVICE_FEATURE_BANK, bank)?;
            let agreed = read(DEVICE_FEATURES)? & wanted;
            write(DRIVER_FEATURE_BANK, bank)?;
            write(DRIVER_FEATURES, agreed).map(|()| agreed)
        };
        let (features, version) = (agree(0, wanted)?, agree(1, VERSION_1)?);
        write(STATUS, DRIVER_FOUND | FEATURES_AGREED)?;
        write(QUEUE_SELECT, 0)?;
        if version == 0
            || read(STATUS)? & FEATURES_AGREED == 0
            || read(QUEUE_SIZE)? < QUEUE_ENTRIES as u32
        {
            return Err(Error::OPNOTSUPP);
        }

        let (interrupt, answered, queue) =
            (bus.interrupt(cx, function)?, cx.notification_new()?, cx.frame_new()?);
        write(QUEUE_SIZE, QUEUE_ENTRIES as u32)?;
        write(QUEUE_VECTOR, 0)?;
        for (at, offset) in (QUEUE_ADDRESSES..).step_by(8).zip([0, AVAILABLE, USED]) {
            let address = address(queue) + u64::from(offset);
            write(Register::word(at), address as u32)?;
            write(Register::word(at + 4), (address >> 32) as u32)?;
        }
        let doorbell = (
            doorbells,
            Register::half(read(QUEUE_DOORBELL)?.checked_mul(spacing).ok_or(Error::IO)?),
        );
        if read(QUEUE_VECTOR)? != 0 {
            return Err(Error::NOSPC);
        }
        write(QUEUE_ENABLE, 1)?;
        write(STATUS, DRIVER_FOUND | FEATURES_AGREED | DRIVER_READY)?;
        Ok(Self { configuration, features, doorbell, interrupt, answered, queue, requests: 0 })
    }

    /// Has the device serve a request, and waits until it has.
    pub fn exchange(&mut self, cx: &Context, buffers: &mut [Descriptor]) -> Result<()> {
        let (_, linked) = buffers.split_last_mut().ok_or(Error::INVAL)?;
        for (next, buffer) in (1..).zip(linked) {
            (buffer.flags, buffer.next) = (buffer.flags | Descriptor::HAS_NEXT, next);
        }
        cx.copy_all(Sink::frame(self.queue).take(AVAILABLE.into()), buffers.as_bytes())?;
        // Every chain starts at descriptor 0, which is what the zeroed ring says already. Each
        // ring starts with 16 bits of flags and 16 of count.
        self.requests = self.requests.wrapping_add(1);
        cx.frame_store(self.queue, AVAILABLE, u32::from(self.requests) << 16)?;
        cx.register_write(self.doorbell.0, self.doorbell.1, 0)?;
        loop {
            cx.interrupt_arm(self.interrupt, self.answered)?;
            if cx.frame_load(self.queue, USED)? >> 16 == self.requests.into() {
                return Ok(());
            }
            cx.notification_wait(self.answered, Instant::NEVER)?;
        }
    }
}
