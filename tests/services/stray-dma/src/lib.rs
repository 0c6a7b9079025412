//! A driver that aims two of QEMU's `edu` devices at memory, and logs what they could reach.
//!
//! It takes the place of the disk driver and finds no drive, so no other unit has to be built anew.

#![no_std]
#![forbid(unsafe_code)]

use core::time::Duration;
use mortise_interfaces::bus::{BarRange, Bus, Function, PciId};
use mortise_interfaces::disks::Medium;
use mortise_service::system::{Device, Frame, Register, UnitId};
use mortise_service::{Context, Error, PAGE_BYTES, Result, Sink, Source};

pub use mortise_partitions::Peers;

/// The service.
pub type Server = mortise_partitions::Drives<NoDrive>;

/// What it drives.
pub enum NoDrive {}

const EDU: PciId = PciId { vendor: 0x1234, device: 0x11e8 };
/// Where the device's own memory is, for a transfer.
const INSIDE: u32 = 0x4_0000;
const COMMAND: Register = Register::word(0x98);
const RUNNING: u32 = 1;
const OUTWARDS: u32 = 2;

const OURS: u32 = 0x0bad_0bad;
const SECRET: u32 = 0x5ec2_e700;

struct Edu {
    function: Function,
    registers: Device,
    buffer: Frame,
}

fn address(frame: Frame) -> u32 {
    frame.number() * PAGE_BYTES as u32
}

impl Edu {
    fn start(cx: &Context, bus: &dyn Bus) -> Result<Self> {
        let function = bus.claim(cx, EDU, cx.unit())?.ok_or(Error::NODEV)?;
        let registers = bus.registers(cx, function, BarRange { bar: 0, offset: 0, bytes: 256 })?;
        let buffer = cx.frame_new()?;
        bus.activate(cx, function)?;
        bus.expose(cx, function, &buffer.bits().to_ne_bytes())?;
        Ok(Self { function, registers, buffer })
    }

    /// Moves one word.
    fn transfer(&self, cx: &Context, from: u32, to: u32) -> Result<()> {
        let command = if from == INSIDE { RUNNING | OUTWARDS } else { RUNNING };
        for (offset, value) in [(0x80, from), (0x88, to), (0x90, 4), (COMMAND.offset, command)] {
            cx.register_write(self.registers, Register::word(offset), value)?;
        }
        let pause = cx.notification_new()?;
        while cx.register_read(self.registers, COMMAND)? & RUNNING != 0 {
            // Nobody raises it.
            let _ = cx.notification_wait(pause, cx.now() + Duration::from_millis(10));
        }
        cx.revoke(pause.0)
    }

    /// Stores the device's word in `frame`, and logs whether that arrived.
    fn write(&self, cx: &Context, frame: Frame, what: &str) -> Result<()> {
        cx.frame_store(frame, 0, SECRET)?;
        self.transfer(cx, INSIDE, address(frame))?;
        let outcome = match cx.frame_load(frame, 0)? {
            OURS => "written",
            SECRET => "unchanged",
            _ => "damaged",
        };
        cx.log("", format_args!("{what} at {:#x}: {outcome}", address(frame)));
        Ok(())
    }
}

fn stray(cx: &Context, bus: &dyn Bus) -> Result<()> {
    let (edu, other, hidden) = (Edu::start(cx, bus)?, Edu::start(cx, bus)?, cx.frame_new()?);
    cx.frame_store(edu.buffer, 0, OURS)?;
    edu.transfer(cx, address(edu.buffer), INSIDE)?;
    edu.write(cx, edu.buffer, "its buffer")?;
    edu.write(cx, hidden, "other memory")?;
    edu.write(cx, other.buffer, "another device's buffer")?;
    bus.activate(cx, edu.function)?;
    edu.write(cx, edu.buffer, "its former buffer")?;

    cx.frame_store(hidden, 0, SECRET)?;
    cx.frame_store(other.buffer, 0, OURS)?;
    other.transfer(cx, address(hidden), INSIDE)?;
    other.transfer(cx, INSIDE, address(other.buffer))?;
    let outcome = if cx.frame_load(other.buffer, 0)? == SECRET { "read" } else { "kept" };
    cx.log("", format_args!("a secret at {:#x}: {outcome}", address(hidden)));

    // An exposed frame must stay out of use when its driver lets go of it.
    let free = cx.frame_counts().free;
    cx.frame_release(other.buffer)?;
    let pinned = cx.frame_counts().free == free;
    let foreign = bus.expose(cx, edu.function, &other.buffer.bits().to_ne_bytes()).is_err();
    let disguise = bus.claim(cx, EDU, UnitId(cx.unit().0 + 1)).is_err();
    cx.log("", format_args!("pinned {pinned}, refuses a frame {foreign}, a disguise {disguise}"));
    Ok(())
}

impl mortise_partitions::OnBus for NoDrive {
    fn start_each(
        cx: &Context,
        bus: &'static dyn Bus,
        _: impl FnMut(Option<Self>) -> Result<()>,
    ) -> Result<()> {
        stray(cx, bus)
    }
}

impl mortise_partitions::Drive for NoDrive {
    const MAX_REQUEST_BYTES: usize = PAGE_BYTES;

    fn medium(&self) -> Medium {
        Medium::Virtual
    }

    fn sectors(&self) -> u64 {
        match *self {}
    }

    fn is_read_only(&self) -> bool {
        match *self {}
    }

    fn read(&mut self, _: &Context, _: u64, _: Sink<'_>) -> Result<()> {
        match *self {}
    }

    fn write(&mut self, _: &Context, _: u64, _: Source<'_>) -> Result<()> {
        match *self {}
    }

    fn flush(&mut self, _: &Context) -> Result<()> {
        match *self {}
    }
}
