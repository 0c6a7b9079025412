//! `flash`: two erase blocks of NOR flash with Intel's command set.
//!
//! The bus is 32 bits wide with two chips side by side, so commands and status bits come twice.
//! Each request starts with a command of its own, and so needs no state from an earlier instance.

#![no_std]
#![forbid(unsafe_code)]

use core::time::Duration;
use mortise_service::system::{Aperture, Device, Register};
use mortise_service::{Context, Error, Mutex, Result, Service, Sink, Source};
use mortise_ta::services::Flash;

const BOTH_CHIPS: u32 = 0x0001_0001;
const ERASE: u32 = 0x20 * BOTH_CHIPS;
const PROGRAM: u32 = 0x40 * BOTH_CHIPS;
const CLEAR_STATUS: u32 = 0x50 * BOTH_CHIPS;
const CONFIRM: u32 = 0xd0 * BOTH_CHIPS;
const READ_ARRAY: u32 = 0xff * BOTH_CHIPS;

const READY: u32 = 0x80 * BOTH_CHIPS;
/// Erasing or programming failed, the voltage was low, or the block is locked.
const FAILED: u32 = 0x3a * BOTH_CHIPS;
/// More than the slowest erase.
const PATIENCE: Duration = Duration::from_secs(10);

/// What the manifest gives it.
pub struct Peers {
    /// Exactly two erase blocks.
    pub registers: Aperture,
}

/// The driver.
pub struct Server {
    device: Mutex<Device>,
    bank_bytes: u32,
}

impl Service for Server {
    type Interface = dyn Flash;
    type Peers = Peers;

    fn start(cx: &Context, Peers { registers }: Peers) -> Result<Self> {
        let bank_bytes = u32::try_from(registers.bytes).map_err(|_| Error::INVAL)? / 2;
        Ok(Self { device: Mutex::new(cx.device_new(registers)?), bank_bytes })
    }
}

impl Server {
    /// The words of `length` bytes at `offset` of `bank`, each with its distance from the first.
    fn words(
        &self,
        bank: u8,
        offset: u32,
        length: usize,
    ) -> Result<impl Iterator<Item = (usize, Register)>> {
        let fits = self.bank_bytes.checked_sub(offset).is_some_and(|room| length <= room as usize);
        if bank > 1 || !fits || !(offset as usize | length).is_multiple_of(4) {
            return Err(Error::INVAL);
        }
        let start = u32::from(bank) * self.bank_bytes + offset;
        Ok((0..length).step_by(4).map(move |at| (at, Register::word(start + at as u32))))
    }
}

/// Runs a command of two cycles to its end.
fn perform(cx: &Context, device: Device, at: Register, cycles: [u32; 2]) -> Result<()> {
    cycles.into_iter().try_for_each(|word| cx.register_write(device, at, word))?;
    let mut started = None;
    loop {
        let status = cx.register_read(device, at)?;
        if status & (READY | FAILED) == READY {
            return Ok(());
        }
        let now = cx.now();
        if status & READY == READY || now.since(*started.get_or_insert(now)) > PATIENCE {
            cx.register_write(device, at, CLEAR_STATUS)?;
            return Err(Error::IO);
        }
    }
}

impl Flash for Server {
    fn read(&self, cx: &Context, bank: u8, offset: u32, mut into: Sink<'_>) -> Result<()> {
        let (mut words, device) = (self.words(bank, offset, into.len())?, self.device.lock(cx));
        cx.register_write(*device, Register::word(u32::from(bank) * self.bank_bytes), READ_ARRAY)?;
        words.try_for_each(|(at, register)| {
            let word = cx.register_read(*device, register)?.to_le_bytes();
            cx.copy_all(into.reborrow().skip(at), &word[..])
        })
    }

    fn program(&self, cx: &Context, bank: u8, offset: u32, from: Source<'_>) -> Result<()> {
        let (mut words, device) = (self.words(bank, offset, from.len())?, self.device.lock(cx));
        words.try_for_each(|(at, register)| {
            let mut word = [0; 4];
            cx.copy_all(&mut word[..], from.skip(at).take(4))?;
            perform(cx, *device, register, [PROGRAM, u32::from_le_bytes(word)])
        })
    }

    fn erase(&self, cx: &Context, bank: u8) -> Result<()> {
        let (mut first, device) = (self.words(bank, 0, 4)?, self.device.lock(cx));
        first.try_for_each(|(_, register)| perform(cx, *device, register, [ERASE, CONFIRM]))
    }
}
