//! The Raspberry Pi's watchdog, as Linux's `/dev/watchdog`. It has one lock.

#![no_std]
#![forbid(unsafe_code)]

mod timer;

use mortise_fallible::Arc;
use mortise_interfaces::bus::Bus;
use mortise_interfaces::characters::{Characters, DeviceNode};
use mortise_interfaces::files::DeviceNumber;
use mortise_interfaces::stream::{Opened, Position, Seek, Stream};
use mortise_service::system::{Device, Register};
use mortise_service::{
    Context, Error, Handle, HandleTable, Mutex, Result, Service, Short, Sink, Source,
};
use timer::Timer;

const NUMBER: DeviceNumber = DeviceNumber { major: 10, minor: 130 };

const GET_SUPPORT: u32 = 0x8028_5700;
const GET_STATUS: u32 = 0x8004_5701;
const GET_BOOT_STATUS: u32 = 0x8004_5702;
const SET_OPTIONS: u32 = 0x8004_5704;
const KEEP_ALIVE: u32 = 0x8004_5705;
const SET_TIMEOUT: u32 = 0xc004_5706;
const GET_TIMEOUT: u32 = 0x8004_5707;
const GET_TIME_LEFT: u32 = 0x8004_570a;

/// Its time can be set, a magic character stops it, and a request feeds it.
const SUPPORTED: u32 = 0x80 | 0x100 | 0x8000;
const IDENTITY: &[u8] = b"Broadcom BCM2835 Watchdog timer";
const DISABLE: u32 = 1;
const ENABLE: u32 = 2;

/// The service.
pub struct Server {
    registers: Option<Device>,
    timer: Mutex<Timer>,
    files: HandleTable<Device>,
}

/// What the driver calls.
pub struct Peers {
    /// Hands it its device.
    pub devices: &'static dyn Bus,
}

struct Chip<'a>(&'a Context, Device);

impl timer::Registers for Chip<'_> {
    fn read(&self, register: Register) -> Result<u32> {
        self.0.register_read(self.1, register)
    }

    fn write(&self, register: Register, value: u32) -> Result<()> {
        self.0.register_write(self.1, register, value)
    }
}

impl Service for Server {
    type Interface = dyn Characters;
    type Peers = Peers;

    fn start(cx: &Context, Peers { devices }: Peers) -> Result<Self> {
        let claimed = devices.claim_node(cx, b"brcm,bcm2835-pm-wdt", cx.unit())?;
        let registers = claimed.map(|claimed| claimed.registers);
        Ok(Self { registers, timer: Mutex::new(Timer::new()), files: HandleTable::new(cx) })
    }
}

impl Characters for Server {
    fn node(&self, _: &Context, index: usize) -> Result<Option<DeviceNode>> {
        let (name, listed_in) = (Short::new(b"watchdog"), Short::new(b"class/misc"));
        let node = DeviceNode { name, listed_in, number: NUMBER };
        Ok((index == 0 && self.registers.is_some()).then_some(node))
    }

    fn open(&self, cx: &Context, number: DeviceNumber) -> Result<Opened> {
        let registers = self.registers.filter(|_| number == NUMBER).ok_or(Error::NXIO)?;
        let handle = self.files.insert(cx, Arc::new(registers)?)?;
        let started = self.timer.lock(cx).open(&Chip(cx, registers));
        started.inspect_err(|_| _ = self.files.remove(cx, handle))?;
        Ok(Opened { handle, token: None })
    }

    fn open_by_request(&self, _: &Context, _: Handle, _: u32, _: Source<'_>) -> Result<Opened> {
        Err(Error::NOTTY)
    }
}

impl Stream for Server {
    fn read(&self, _: &Context, _: Handle, _: Position, _: Sink<'_>) -> Result<usize> {
        Err(Error::INVAL)
    }

    fn write(&self, cx: &Context, file: Handle, _: Position, from: Source<'_>) -> Result<usize> {
        let (chip, mut piece) = (Chip(cx, *self.files.get(cx, file)?), [0; 256]);
        let (mut done, mut is_magic) = (0, false);
        while let count @ 1.. = cx.copy(&mut piece[..], from.skip(done)) {
            is_magic |= piece[..count].contains(&b'V');
            done += count;
        }
        if done == 0 {
            return if from.is_empty() { Ok(0) } else { Err(Error::FAULT) };
        }
        let mut timer = self.timer.lock(cx);
        timer.may_stop = is_magic;
        timer.feed(&chip).map(|()| done)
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
        let (chip, mut timer) = (Chip(cx, *self.files.get(cx, file)?), self.timer.lock(cx));
        let argument = || {
            let mut word = [0; 4];
            let is_whole = cx.copy(&mut word[..], input) == word.len();
            is_whole.then_some(u32::from_ne_bytes(word)).ok_or(Error::FAULT)
        };
        let answer = match request {
            GET_SUPPORT => {
                let mut support = [0; 40];
                support[..4].copy_from_slice(&SUPPORTED.to_ne_bytes());
                support[8..][..IDENTITY.len()].copy_from_slice(IDENTITY);
                return cx.copy_all(output, &support[..]).map(|()| 0);
            }
            SET_OPTIONS => {
                return match argument()? {
                    options if options & DISABLE != 0 => timer::stop(&chip),
                    options if options & ENABLE != 0 => timer.start(&chip),
                    _ => Err(Error::INVAL),
                }
                .map(|()| 0);
            }
            KEEP_ALIVE => return timer.feed(&chip).map(|()| 0),
            // It supports none of the conditions that these report.
            GET_STATUS | GET_BOOT_STATUS => 0,
            SET_TIMEOUT => timer.set_seconds(&chip, argument()?).map(|()| timer.seconds())?,
            GET_TIMEOUT => timer.seconds(),
            GET_TIME_LEFT => timer::seconds_left(&chip)?,
            _ => return Err(Error::NOTTY),
        };
        cx.copy_all(output, &answer.to_ne_bytes()[..]).map(|()| 0)
    }

    fn close(&self, cx: &Context, file: Handle) -> Result<()> {
        let chip = Chip(cx, *self.files.remove(cx, file)?);
        if self.timer.lock(cx).close(&chip)? {
            cx.log("watchdog", format_args!("closed without a V, so it is still running"));
        }
        Ok(())
    }
}
