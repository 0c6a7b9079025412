//! Which lines are in use, by whom and how. A request that is refused changes nothing.

use crate::pins::{self, Pin};
use crate::settings::{Flags, Name, Settings, Values};
use mortise_service::system::Device;
use mortise_service::{Context, Error, Result};

/// The serial console's.
const CONSOLE_PINS: [usize; 2] = [14, 15];

/// A line that is free has no flags.
#[derive(Clone, Copy, Default)]
pub struct Line {
    pub flags: Flags,
    pub consumer: Name,
}

/// Methods that take `pins` assume that [`Chip::claim`] has accepted them.
pub struct Chip {
    registers: Device,
    lines: [Line; pins::COUNT],
}

/// As much of `text` as fits.
pub fn name(text: &[u8]) -> Name {
    let mut name = Name::default();
    let text = text.iter().take(name.len() - 1).take_while(|&&byte| byte != 0);
    name.iter_mut().zip(text).for_each(|(slot, &byte)| *slot = byte);
    name
}

/// The pins that `lines` has a bit for, each with the index of that bit.
fn chosen(pins: &[u32], lines: u64) -> Result<impl Iterator<Item = (usize, u32)> + Clone> {
    let chosen = pins.iter().copied().enumerate().filter(move |(index, _)| lines >> index & 1 != 0);
    chosen.clone().next().and(Some(chosen)).ok_or(Error::INVAL)
}

impl Chip {
    pub fn new(registers: Device) -> Self {
        let mut lines = [Line::default(); pins::COUNT];
        for pin in CONSOLE_PINS {
            lines[pin] = Line { flags: Flags::USED, consumer: name(b"console") };
        }
        Self { registers, lines }
    }

    fn pin<'a>(&self, cx: &'a Context, number: u32) -> Pin<'a> {
        Pin { cx, chip: self.registers, number }
    }

    fn flags(&self, pin: u32) -> Flags {
        self.lines[pin as usize].flags
    }

    pub fn describe(&self, cx: &Context, pin: u32) -> Result<Line> {
        let mut line = *self.lines.get(pin as usize).ok_or(Error::INVAL)?;
        if !line.flags.intersects(Flags::INPUT | Flags::OUTPUT) {
            line.flags |= if self.pin(cx, pin).is_output()? { Flags::OUTPUT } else { Flags::INPUT };
        }
        Ok(line)
    }

    pub fn claim(
        &mut self,
        cx: &Context,
        pins: &[u32],
        consumer: &Name,
        settings: &dyn Settings,
    ) -> Result<()> {
        for (index, pin) in pins.iter().enumerate() {
            let line = self.lines.get(*pin as usize).ok_or(Error::INVAL)?;
            if line.flags.contains(Flags::USED) || pins[..index].contains(pin) {
                return Err(Error::BUSY);
            }
        }
        self.configure(cx, pins, settings)?;
        let consumer = name(if consumer[0] == 0 { b"?" } else { consumer });
        pins.iter().for_each(|&pin| self.lines[pin as usize].consumer = consumer);
        Ok(())
    }

    pub fn configure(&mut self, cx: &Context, pins: &[u32], settings: &dyn Settings) -> Result<()> {
        (0..pins.len()).try_for_each(|index| settings.of(index).map(drop))?;
        for (index, &pin) in pins.iter().enumerate() {
            let (flags, is_active) = settings.of(index)?;
            self.pin(cx, pin).configure(flags, is_active)?;
            self.lines[pin as usize].flags = flags | Flags::USED;
        }
        Ok(())
    }

    /// Frees the lines, which become inputs.
    pub fn release(&mut self, cx: &Context, pins: &[u32]) -> Result<()> {
        pins.iter().for_each(|&pin| self.lines[pin as usize] = Line::default());
        pins.iter().try_for_each(|&pin| self.pin(cx, pin).release())
    }

    /// Which of `lines` are active.
    pub fn get(&self, cx: &Context, pins: &[u32], lines: u64) -> Result<u64> {
        let bit =
            |(index, pin)| Ok(u64::from(self.pin(cx, pin).is_active(self.flags(pin))?) << index);
        chosen(pins, lines)?.map(bit).sum()
    }

    pub fn set(
        &mut self,
        cx: &Context,
        pins: &[u32],
        Values { bits, lines }: Values,
    ) -> Result<()> {
        let mut chosen = chosen(pins, lines)?;
        if !chosen.clone().all(|(_, pin)| {
            self.describe(cx, pin).is_ok_and(|line| line.flags.contains(Flags::OUTPUT))
        }) {
            return Err(Error::PERM);
        }
        chosen.try_for_each(|(index, pin)| {
            self.pin(cx, pin).drive(self.flags(pin), bits >> index & 1 != 0)
        })
    }
}
