//! What the two kinds of IOMMU have in common.

use crate::faults::Fault;
use crate::tables::Format;
use core::time::Duration;
use mortise_interfaces::iommu::Requester;
use mortise_service::system::{Device, Frame, Register};
use mortise_service::{Context, Error, PAGE_BYTES, Result};

/// How long the hardware may take over a command.
const PATIENCE: Duration = Duration::from_secs(1);

/// An IOMMU that is translating.
pub trait Hardware: Send {
    /// How its page tables look.
    fn format(&self) -> Format;

    /// Whether a message that raises an interrupt is translated like any other store.
    fn translates_messages(&self) -> bool;

    /// What it raises when it has recorded a fault.
    fn interrupt(&self) -> Device;

    /// Gives `requester` the domain with this `number` and top table, from the next
    /// [`Hardware::forget`] on. If it fails, nothing refers to the table.
    fn attach(&mut self, cx: &Context, requester: Requester, number: u8, root: Frame)
    -> Result<()>;

    /// Empties its caches, and waits for the accesses that they have let through.
    fn forget(&mut self, cx: &Context) -> Result<()>;

    /// Takes a fault from its records.
    fn next_fault(&mut self, cx: &Context) -> Result<Option<Fault>>;
}

/// Logs what is missing, and returns the error to fail with.
pub fn lacks(cx: &Context, what: &str) -> Error {
    cx.log(crate::NAME, format_args!("this machine lacks {what}"));
    Error::NODEV
}

/// Where `frame` is.
pub fn physical(frame: Frame) -> u64 {
    u64::from(frame.number()) * PAGE_BYTES as u64
}

/// `width` bits of `word`, from bit `low` up.
pub fn field(word: u64, low: u32, width: u32) -> u64 {
    word >> low & ((1 << width) - 1)
}

/// Reads 64-bit entry `index` of `table`.
pub fn load(cx: &Context, table: Frame, index: usize) -> Result<u64> {
    let half = |at: usize| cx.frame_load(table, (8 * index + at) as u16).map(u64::from);
    Ok(half(0)? | half(4)? << 32)
}

/// Sets or clears an entry that the hardware may be reading. The low half is what makes any entry
/// valid, so it is set last and cleared first.
pub fn store(cx: &Context, table: Frame, index: usize, entry: u64) -> Result<()> {
    let half =
        |at: usize| cx.frame_store(table, (8 * index + at) as u16, (entry >> (8 * at)) as u32);
    if entry == 0 { [0, 4] } else { [4, 0] }.into_iter().try_for_each(half)
}

/// A block of registers. Both kinds accept a 64-bit access in two halves, the low one first.
#[derive(Clone, Copy)]
pub struct Registers(pub Device);

impl Registers {
    pub fn read(self, cx: &Context, offset: u32) -> Result<u32> {
        cx.register_read(self.0, Register::word(offset))
    }

    pub fn write(self, cx: &Context, offset: u32, value: u32) -> Result<()> {
        cx.register_write(self.0, Register::word(offset), value)
    }

    pub fn read_long(self, cx: &Context, offset: u32) -> Result<u64> {
        Ok(u64::from(self.read(cx, offset)?) | u64::from(self.read(cx, offset + 4)?) << 32)
    }

    pub fn write_long(self, cx: &Context, offset: u32, value: u64) -> Result<()> {
        self.write(cx, offset, value as u32)?;
        self.write(cx, offset + 4, (value >> 32) as u32)
    }

    /// Polls until the bits of `mask` are `expected`.
    pub fn wait(self, cx: &Context, offset: u32, mask: u32, expected: u32) -> Result<()> {
        let deadline = cx.now() + PATIENCE;
        loop {
            let is_late = cx.now() > deadline;
            if self.read(cx, offset)? & mask == expected {
                return Ok(());
            } else if is_late {
                return Err(Error::TIMEDOUT);
            }
        }
    }
}
