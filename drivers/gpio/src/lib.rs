//! The Raspberry Pi 4's pins, as Linux's `/dev/gpiochip0`. It has one lock, and reports no edges.

#![no_std]
#![forbid(unsafe_code)]

mod chip;
mod pins;
mod settings;

use chip::{Chip, Line, name};
use core::fmt::Write;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::bus::Bus;
use mortise_interfaces::characters::{Characters, DeviceNode};
use mortise_interfaces::files::DeviceNumber;
use mortise_interfaces::stream::{Opened, Position, Seek, Stream};
use mortise_service::{
    Context, Error, Handle, HandleTable, Mutex, Result, Service, Short, Sink, Source,
};
use settings::*;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

const NODE: &[u8] = b"gpiochip0";
const NUMBER: DeviceNumber = DeviceNumber { major: 254, minor: 0 };

/// The service.
pub struct Server {
    chip: Option<Mutex<Chip>>,
    files: HandleTable<File>,
}

/// What the driver calls.
pub struct Peers {
    /// Hands it its device.
    pub devices: &'static dyn Bus,
}

enum File {
    Chip,
    /// The pins of a request.
    Lines(Vec<u32>),
}

fn fetch<T: FromBytes + IntoBytes>(cx: &Context, from: Source<'_>) -> Result<T> {
    let mut value = T::new_zeroed();
    (cx.copy(value.as_mut_bytes(), from) == size_of::<T>()).then_some(value).ok_or(Error::FAULT)
}

fn pin_name(pin: u32) -> Result<Name> {
    let mut text = Short::<16>::default();
    write!(text, "GPIO{pin}")?;
    Ok(name(&text))
}

impl Service for Server {
    type Interface = dyn Characters;
    type Peers = Peers;

    fn start(cx: &Context, Peers { devices }: Peers) -> Result<Self> {
        let claimed = devices.claim_node(cx, b"brcm,bcm2711-gpio", cx.unit())?;
        let chip = claimed.map(|claimed| Mutex::new(Chip::new(claimed.registers)));
        Ok(Self { chip, files: HandleTable::new(cx) })
    }
}

impl Server {
    fn chip(&self) -> Result<&Mutex<Chip>> {
        self.chip.as_ref().ok_or(Error::NXIO)
    }

    fn insert(&self, cx: &Context, file: File) -> Result<Opened> {
        Ok(Opened { handle: self.files.insert(cx, Arc::new(file)?)?, token: None })
    }

    fn claim(
        &self,
        cx: &Context,
        pins: Option<&[u32]>,
        consumer: &Name,
        settings: &dyn Settings,
    ) -> Result<Opened> {
        let (pins, chip) =
            (pins.filter(|pins| !pins.is_empty()).ok_or(Error::INVAL)?, self.chip()?);
        let mut kept = Vec::new();
        kept.extend_from_slice(pins)?;
        let opened = self.insert(cx, File::Lines(kept))?;
        let claimed = chip.lock(cx).claim(cx, pins, consumer, settings);
        claimed.inspect_err(|_| _ = self.files.remove(cx, opened.handle)).and(Ok(opened))
    }
}

fn describe(
    cx: &Context,
    chip: &Chip,
    request: u32,
    input: Source<'_>,
    output: Sink<'_>,
) -> Result<()> {
    match request {
        CHIP_INFO => {
            let (label, lines) = (name(b"pinctrl-bcm2711"), pins::COUNT as u32);
            cx.copy_all(output, ChipInfo { name: name(NODE), label, lines }.as_bytes())
        }
        LINE_INFO => {
            let LineInfo { pin, reserved: [0, 0, 0, 0], .. } = fetch(cx, input)? else {
                return Err(Error::INVAL);
            };
            let Line { flags, consumer } = chip.describe(cx, pin)?;
            let (name, flags) = (pin_name(pin)?, flags.bits());
            cx.copy_all(
                output,
                LineInfo { name, consumer, pin, flags, ..LineInfo::new_zeroed() }.as_bytes(),
            )
        }
        OLD_LINE_INFO => {
            let OldLineInfo { pin, .. } = fetch(cx, input)?;
            let Line { flags, consumer } = chip.describe(cx, pin)?;
            cx.copy_all(
                output,
                OldLineInfo { pin, flags: flags.old(), name: pin_name(pin)?, consumer }.as_bytes(),
            )
        }
        REQUEST | OLD_REQUEST | OLD_REQUEST_EVENTS => Err(Error::NOTTY),
        _ => Err(Error::INVAL),
    }
}

fn operate(
    cx: &Context,
    chip: &mut Chip,
    pins: &[u32],
    request: u32,
    input: Source<'_>,
    output: Sink<'_>,
) -> Result<()> {
    match request {
        SET_CONFIG => chip.configure(cx, pins, &fetch::<Config>(cx, input)?),
        OLD_SET_CONFIG => chip.configure(cx, pins, &fetch::<OldConfig>(cx, input)?),
        GET_VALUES => {
            let Values { lines, .. } = fetch(cx, input)?;
            cx.copy_all(output, Values { bits: chip.get(cx, pins, lines)?, lines }.as_bytes())
        }
        OLD_GET_VALUES => {
            let bits = chip.get(cx, pins, u64::MAX)?;
            let values: [u8; MAX_LINES] = core::array::from_fn(|index| (bits >> index & 1) as u8);
            cx.copy_all(output, &values[..])
        }
        SET_VALUES => chip.set(cx, pins, fetch(cx, input)?),
        OLD_SET_VALUES => {
            let values: [u8; MAX_LINES] = fetch(cx, input)?;
            let bits =
                values.iter().rev().fold(0, |bits, &value| bits << 1 | u64::from(value != 0));
            chip.set(cx, pins, Values { bits, lines: u64::MAX })
        }
        _ => Err(Error::INVAL),
    }
}

impl Characters for Server {
    fn node(&self, _: &Context, index: usize) -> Result<Option<DeviceNode>> {
        let (name, listed_in) = (Short::new(NODE), Short::new(b"bus/gpio/devices"));
        let node = DeviceNode { name, listed_in, number: NUMBER };
        Ok((index == 0 && self.chip.is_some()).then_some(node))
    }

    fn open(&self, cx: &Context, number: DeviceNumber) -> Result<Opened> {
        self.chip.as_ref().filter(|_| number == NUMBER).ok_or(Error::NXIO)?;
        self.insert(cx, File::Chip)
    }

    fn open_by_request(
        &self,
        cx: &Context,
        file: Handle,
        request: u32,
        argument: Source<'_>,
    ) -> Result<Opened> {
        match (&*self.files.get(cx, file)?, request) {
            (File::Chip, REQUEST) => {
                let Request { pins, consumer, config, count, reserved, .. } = fetch(cx, argument)?;
                let pins = pins.get(..count as usize).filter(|_| reserved == [0; 5]);
                self.claim(cx, pins, &consumer, &config)
            }
            (File::Chip, OLD_REQUEST) => {
                let OldRequest { pins, config, consumer, count, .. } = fetch(cx, argument)?;
                self.claim(cx, pins.get(..count as usize), &consumer, &config)
            }
            // What version 1 says of a line that has no interrupt.
            (File::Chip, OLD_REQUEST_EVENTS) => Err(Error::NODEV),
            _ => Err(Error::INVAL),
        }
    }
}

impl Stream for Server {
    fn read(&self, _: &Context, _: Handle, _: Position, _: Sink<'_>) -> Result<usize> {
        Err(Error::INVAL)
    }

    fn write(&self, _: &Context, _: Handle, _: Position, _: Source<'_>) -> Result<usize> {
        Err(Error::INVAL)
    }

    fn seek(&self, _: &Context, _: Handle, _: Seek) -> Result<u64> {
        Err(Error::SPIPE)
    }

    fn control(
        &self,
        cx: &Context,
        file: Handle,
        request: u32,
        _: u64,
        input: Source<'_>,
        output: Sink<'_>,
    ) -> Result<u64> {
        let (file, mut chip) = (self.files.get(cx, file)?, self.chip()?.lock(cx));
        match &*file {
            File::Chip => describe(cx, &chip, request, input, output),
            File::Lines(pins) => operate(cx, &mut chip, pins, request, input, output),
        }
        .map(|()| 0)
    }

    fn close(&self, cx: &Context, file: Handle) -> Result<()> {
        match &*self.files.remove(cx, file)? {
            File::Chip => Ok(()),
            File::Lines(pins) => self.chip()?.lock(cx).release(cx, pins),
        }
    }
}
