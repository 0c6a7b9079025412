//! The PC's legacy devices: serial ports, the real-time clock and power.

use super::{Line, acpi};
use crate::device::{self, Registers};
use crate::sync::SpinLock;
use core::time::Duration;
use mortise_service::programs::Shutdown;
use mortise_service::system::SerialKind;
use uart_16550::backend::PioBackend;
use uart_16550::{BaudRate, Config, Uart16550};
use x86_64::instructions::port::Port;
use x86_64::instructions::random::RdRand;

const SERIAL_PORTS: [u16; 2] = [0x3f8, 0x2f8];
const CONSOLE_LINE: Line = Line(4);

/// The log's port, and whether it is the console too, whose lines need a carriage return.
static LOG: SpinLock<Option<(Uart16550<PioBackend>, bool)>> = SpinLock::new(None);

fn open_serial(index: usize) -> Option<Uart16550<PioBackend>> {
    // SAFETY: a PC has a 16550 or nothing at these ports.
    let mut port = unsafe { Uart16550::new_port(*SERIAL_PORTS.get(index)?) }.ok()?;
    port.init(Config { baud_rate: BaudRate::Baud115200, ..Config::DEFAULT }).ok().map(|()| port)
}

pub fn init_serial(log_port: u64) {
    let console = open_serial(0).map(|port| (port, true));
    let separate = (log_port != 0).then(|| open_serial(log_port as usize)).flatten();
    *LOG.lock() = separate.map(|port| (port, false)).or(console);
}

pub fn log_byte(byte: u8) {
    match &mut *LOG.lock() {
        Some((port, true)) if byte == b'\n' => port.send_bytes_exact(b"\r\n"),
        Some((port, _)) => port.send_bytes_exact(&[byte]),
        None => {}
    }
}

pub fn offer_console() {
    CONSOLE_LINE.route();
    device::set_console(
        Registers::Ports(Ports { first: SERIAL_PORTS[0], count: 8 }),
        CONSOLE_LINE,
        SerialKind::Ns16550,
    );
}

/// A device's I/O ports, a byte each.
#[derive(Clone, Copy)]
pub struct Ports {
    first: u16,
    count: u16,
}

impl Ports {
    /// Reads the port at `offset`, or writes `value` to it.
    pub fn access(self, offset: u64, value: Option<u32>) -> Option<u32> {
        let mut port =
            (offset < self.count.into()).then(|| Port::<u8>::new(self.first + offset as u16))?;
        // SAFETY: the port is the device's, which cannot reach memory.
        Some(unsafe {
            value.inspect(|&value| port.write(value as u8)).unwrap_or_else(|| port.read().into())
        })
    }
}

/// The time since 1970 by the real-time clock, which is taken to keep 24-hour UTC in this century.
pub fn date() -> Duration {
    const UPDATING: u8 = 0x80;
    const BINARY: u8 = 0x04;
    // SAFETY: selecting and reading a register of the clock has no other effect.
    let cmos = |register: u8| unsafe {
        Port::new(0x70).write(register);
        Port::<u8>::new(0x71).read()
    };
    let read = || {
        while cmos(0x0a) & UPDATING != 0 {}
        [0, 2, 4, 7, 8, 9].map(cmos)
    };
    let mut fields = read();
    while core::mem::replace(&mut fields, read()) != fields {}
    let decode =
        |field: u8| if cmos(0x0b) & BINARY != 0 { field } else { field / 16 * 10 + field % 16 };
    let [second, minute, hour, day, month, year] = fields.map(|field| u64::from(decode(field)));
    // Years that start in March have their leap day last.
    let (year, month) = if month < 3 { (1999 + year, month + 9) } else { (2000 + year, month - 3) };
    let days =
        365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 719_469;
    Duration::from_secs(((days * 24 + hour) * 60 + minute) * 60 + second)
}

pub fn entropy() -> Option<[u8; 32]> {
    let (source, mut seed) = (RdRand::new()?, [0; 32]);
    for chunk in seed.as_chunks_mut().0 {
        *chunk = (0..10).find_map(|_| source.get_u64())?.to_ne_bytes();
    }
    Some(seed)
}

/// A PC describes itself through ACPI.
pub fn device_tree() -> &'static [u8] {
    &[]
}

pub fn can_reboot() -> bool {
    true
}

pub fn shut_down(how: Shutdown) -> ! {
    /// With sleep type zero, which is "off" in QEMU. Other boards name theirs only in AML.
    const SLEEP_ENABLE: u16 = 1 << 13;
    const RESET_PORT: u16 = 0xcf9;
    // SAFETY: the machine is meant to stop.
    unsafe {
        match (how, acpi::sleep_port()) {
            (Shutdown::PowerOff, Some(port)) => Port::new(port).write(SLEEP_ENABLE),
            _ => Port::<u8>::new(RESET_PORT).write(0x06),
        }
    }
    super::halt()
}
