//! Finding a device's registers, and agreeing with it on features and queues.

use crate::{MAX_ENTRIES, Queue};
use mortise_fallible::Vec;
use mortise_interfaces::bus::{BarRange, Bus, Function, MAX_EXPOSED_AT_ONCE, PciId, Reach};
use mortise_service::system::{Device, Frame, Register};
use mortise_service::{Context, Error, Result};
use zerocopy::IntoBytes;

const VENDOR: u16 = 0x1af4;

/// A feature: each side says at which count it wants to hear from the other.
pub const EVENT_INDEX: u32 = 1 << 29;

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
/// Also there: its DMA goes through the machine's IOMMU, and not around it.
const ACCESS_PLATFORM: u32 = 2;

/// How many times the status is read while a reset ends.
const RESET_POLLS: usize = 100_000;

/// Claims each function whose PCI device number is one of `numbers`, in their order, for `start`.
/// One that does not start is left out, and logged under the name of `driver`, unless memory is
/// short: then the driver fails, and its next instance can try again.
pub fn claim_each(
    cx: &Context,
    bus: &dyn Bus,
    driver: &str,
    numbers: [u16; 2],
    mut start: impl FnMut(Function) -> Result<()>,
) -> Result<()> {
    for device in numbers {
        while let Some(function) = bus.claim(cx, PciId { vendor: VENDOR, device }, cx.unit())? {
            let Err(error) = start(function) else { continue };
            if error == Error::NOMEM {
                return Err(error);
            }
            cx.log(driver, format_args!("leaving out a device that did not start: {error}"));
        }
    }
    Ok(())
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

/// A device that has a driver.
pub struct Transport {
    /// The registers of its own kind of device.
    pub configuration: Device,
    /// The features of the first bank that both sides have.
    pub features: u32,
    /// The one interrupt of all its queues.
    pub interrupt: Device,
    bus: &'static dyn Bus,
    function: Function,
    common: Device,
    doorbells: Device,
    doorbell_spacing: u32,
}

impl Transport {
    /// Resets the device, and agrees on those of the `wanted` features that it has.
    pub fn new(
        cx: &Context,
        bus: &'static dyn Bus,
        function: Function,
        wanted: u32,
    ) -> Result<Self> {
        let (common, _) = map(cx, bus, function, Part::Common)?;
        let (doorbells, doorbell_spacing) = map(cx, bus, function, Part::Doorbells)?;
        let (configuration, _) = map(cx, bus, function, Part::Specific)?;
        let read = |register| cx.register_read(common, register);
        let write = |register, value| cx.register_write(common, register, value);

        write(STATUS, 0)?;
        (0..RESET_POLLS).find(|_| read(STATUS) == Ok(0)).ok_or(Error::TIMEDOUT)?;
        let reach = bus.activate(cx, function)?;
        write(STATUS, DRIVER_FOUND)?;
        let agree = |bank, wanted: u32| {
            write(DEVICE_FEATURE_BANK, bank)?;
            let agreed = read(DEVICE_FEATURES)? & wanted;
            write(DRIVER_FEATURE_BANK, bank)?;
            write(DRIVER_FEATURES, agreed).map(|()| agreed)
        };
        let (features, later) = (agree(0, wanted)?, agree(1, VERSION_1 | ACCESS_PLATFORM)?);
        if reach == Reach::Exposed && later & ACCESS_PLATFORM == 0 {
            cx.log("", format_args!("a device bypasses the IOMMU; QEMU's needs iommu_platform=on"));
            return Err(Error::PERM);
        }
        write(STATUS, DRIVER_FOUND | FEATURES_AGREED)?;
        if later & VERSION_1 == 0 || read(STATUS)? & FEATURES_AGREED == 0 {
            return Err(Error::OPNOTSUPP);
        }
        let interrupt = bus.interrupt(cx, function)?;
        Ok(Self {
            configuration,
            features,
            interrupt,
            bus,
            function,
            common,
            doorbells,
            doorbell_spacing,
        })
    }

    /// Takes hold of `count` zeroed frames that the device can reach.
    pub fn buffers(&self, cx: &Context, count: usize) -> Result<Vec<Frame>> {
        let mut frames = Vec::new();
        for _ in 0..count {
            frames.push(cx.frame_new()?)?;
        }
        for batch in frames.chunks(MAX_EXPOSED_AT_ONCE) {
            self.bus.expose(cx, self.function, batch.as_bytes())?;
        }
        Ok(frames)
    }

    /// Sets up queue `index`. `entries` is a power of two, at most [`MAX_ENTRIES`].
    pub fn queue(&self, cx: &Context, index: u16, entries: u16) -> Result<Queue> {
        let read = |register| cx.register_read(self.common, register);
        let write = |register, value| cx.register_write(self.common, register, value);
        write(QUEUE_SELECT, index.into())?;
        if u32::from(entries) > read(QUEUE_SIZE)?.min(MAX_ENTRIES.into()) {
            return Err(Error::OPNOTSUPP);
        }
        write(QUEUE_SIZE, entries.into())?;
        write(QUEUE_VECTOR, 0)?;
        if read(QUEUE_VECTOR)? != 0 {
            return Err(Error::NOSPC);
        }
        let doorbell = read(QUEUE_DOORBELL)?.checked_mul(self.doorbell_spacing).ok_or(Error::IO)?;
        let doorbell = (self.doorbells, Register::half(doorbell));
        let (frames, has_event_index) = (self.buffers(cx, 2)?, self.features & EVENT_INDEX != 0);
        let queue = Queue::new([frames[0], frames[1]], index, entries, doorbell, has_event_index);
        for (at, address) in (QUEUE_ADDRESSES..).step_by(8).zip(queue.addresses()) {
            write(Register::word(at), address as u32)?;
            write(Register::word(at + 4), (address >> 32) as u32)?;
        }
        write(QUEUE_ENABLE, 1).map(|()| queue)
    }

    /// Lets the device use its queues.
    pub fn start(&self, cx: &Context) -> Result<()> {
        cx.register_write(self.common, STATUS, DRIVER_FOUND | FEATURES_AGREED | DRIVER_READY)
    }
}
