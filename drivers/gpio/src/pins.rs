//! The BCM2711's pins. The caller keeps two threads from changing them at once.

use crate::settings::Flags;
use mortise_service::system::{Device, Register};
use mortise_service::{Context, Result};

pub const COUNT: usize = 58;

/// Registers with some bits for each pin.
struct Field {
    offset: u32,
    bits: u32,
}

const FUNCTION: Field = Field { offset: 0x00, bits: 3 };
const INPUT: u32 = 0;
const OUTPUT: u32 = 1;
const SET: Field = Field { offset: 0x1c, bits: 1 };
const CLEAR: Field = Field { offset: 0x28, bits: 1 };
const LEVEL: Field = Field { offset: 0x34, bits: 1 };
const PULL: Field = Field { offset: 0xe4, bits: 2 };
const PULLS: [(Flags, u32); 3] = [(Flags::NO_PULL, 0), (Flags::PULL_UP, 1), (Flags::PULL_DOWN, 2)];

pub struct Pin<'a> {
    pub cx: &'a Context,
    pub chip: Device,
    /// Below [`COUNT`].
    pub number: u32,
}

impl Pin<'_> {
    /// The pin's register, and where its bits start.
    fn locate(&self, field: &Field) -> (Register, u32) {
        let pins = u32::BITS / field.bits;
        (Register::word(field.offset + self.number / pins * 4), self.number % pins * field.bits)
    }

    fn get(&self, field: Field) -> Result<u32> {
        let (register, shift) = self.locate(&field);
        Ok(self.cx.register_read(self.chip, register)? >> shift & ((1 << field.bits) - 1))
    }

    fn change(&self, field: Field, value: u32) -> Result<()> {
        let (register, shift) = self.locate(&field);
        let others =
            self.cx.register_read(self.chip, register)? & !(((1 << field.bits) - 1) << shift);
        self.cx.register_write(self.chip, register, others | value << shift)
    }

    pub fn is_output(&self) -> Result<bool> {
        Ok(self.get(FUNCTION)? == OUTPUT)
    }

    /// Stops driving it.
    pub fn release(&self) -> Result<()> {
        self.change(FUNCTION, INPUT)
    }

    pub fn is_active(&self, flags: Flags) -> Result<bool> {
        Ok((self.get(LEVEL)? != 0) != flags.contains(Flags::ACTIVE_LOW))
    }

    /// The level is set before the pin becomes an output, so it never shows the wrong one.
    pub fn drive(&self, flags: Flags, is_active: bool) -> Result<()> {
        let (field, floats) = if is_active != flags.contains(Flags::ACTIVE_LOW) {
            (SET, Flags::OPEN_DRAIN)
        } else {
            (CLEAR, Flags::OPEN_SOURCE)
        };
        if flags.contains(floats) {
            return self.release();
        }
        let (register, shift) = self.locate(&field);
        self.cx.register_write(self.chip, register, 1 << shift)?;
        self.change(FUNCTION, OUTPUT)
    }

    /// Applies `flags`. With no direction, the pin stays as it is.
    pub fn configure(&self, flags: Flags, is_active: bool) -> Result<()> {
        if let Some(&(_, pull)) = PULLS.iter().find(|(flag, _)| flags.contains(*flag)) {
            self.change(PULL, pull)?;
        }
        if flags.contains(Flags::OUTPUT) {
            self.drive(flags, is_active)
        } else if flags.contains(Flags::INPUT) {
            self.release()
        } else {
            Ok(())
        }
    }
}
