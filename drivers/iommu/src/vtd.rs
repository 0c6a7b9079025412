//! Intel's VT-d, in its legacy mode. All of a machine's units share one set of tables.

use crate::dmar;
use crate::faults::{Access, Fault};
use crate::hardware::{Hardware, Registers, field, lacks, physical, store};
use crate::tables::Format;
use mortise_fallible::Vec;
use mortise_interfaces::iommu::Requester;
use mortise_service::system::{Aperture, Device, Frame, InterruptMessage, Register};
use mortise_service::{Context, Error, Result};

const CAPABILITIES: u32 = 0x08;
const EXTENDED_CAPABILITIES: u32 = 0x10;
const COMMAND: u32 = 0x18;
const STATUS: u32 = 0x1c;
const ROOT_TABLE: u32 = 0x20;
const CONTEXT_COMMAND: u32 = 0x28;
const FAULT_STATUS: u32 = 0x34;
const FAULT_CONTROL: u32 = 0x38;
const FAULT_DATA: u32 = 0x3c;
const FAULT_ADDRESS: u32 = 0x40;

// In `COMMAND`, and in `STATUS` once they have taken effect.
const TRANSLATE: u32 = 1 << 31;
const LOAD_ROOT: u32 = 1 << 30;
/// The bits of `STATUS` that are settings, which a command has to repeat.
const LASTING: u32 = 0x96ff_ffff;

/// In the upper half of an invalidation, or of a fault's record: it has not been dealt with.
const PENDING: u32 = 1 << 31;
const RECORD_BYTES: u32 = 16;

const PRESENT: u64 = 1;
const READ_WRITE: u64 = 0b11;

pub struct Units {
    units: Vec<Unit>,
    dmar: Vec<u8>,
    /// An entry of two words for each function of the first bus.
    contexts: Frame,
    levels: u32,
    interrupt: Device,
}

struct Unit {
    registers: Registers,
    capabilities: u64,
    translation_command: u32,
}

fn read_table(cx: &Context, place: Aperture) -> Result<Vec<u8>> {
    let (window, mut table) = (cx.device_new(place)?, Vec::new());
    for offset in 0..place.bytes as u32 {
        table.push(cx.register_read(window, Register::byte(offset))? as u8)?;
    }
    cx.revoke(window.0).map(|()| table)
}

impl Units {
    /// Turns translation on, with no function let through, if the machine has VT-d.
    pub fn start(cx: &Context) -> Result<Option<Self>> {
        let Some(place) = cx.pci_host().ok().and_then(|host| host.remapping) else {
            return Ok(None);
        };
        let (dmar, mut units) = (read_table(cx, place)?, Vec::new());
        if !(0..=u8::MAX).any(|number| is_covered(&dmar, Requester(number))) {
            return Ok(None);
        }
        for definition in dmar::definitions(&dmar) {
            units.push(Unit::open(cx, definition.registers)?)?;
        }
        let levels = [4, 3].into_iter().find(|&levels| units.iter().all(|it| it.walks(levels)));
        let levels = levels.ok_or_else(|| lacks(cx, "VT-d tables of three or four levels"))?;
        let (buses, contexts, message) = (cx.frame_new()?, cx.frame_new()?, cx.interrupt_new()?);
        store(cx, buses, 0, physical(contexts) | PRESENT)?;
        units.iter().try_for_each(|unit| unit.enable(cx, buses, message))?;
        Ok(Some(Self { units, dmar, contexts, levels, interrupt: message.interrupt }))
    }
}

fn is_covered(dmar: &[u8], requester: Requester) -> bool {
    dmar::definitions(dmar).any(|definition| definition.covers(requester))
}

impl Unit {
    fn open(cx: &Context, place: Aperture) -> Result<Self> {
        let registers = Registers(cx.device_new(place)?);
        let offset = field(registers.read_long(cx, EXTENDED_CAPABILITIES)?, 8, 10) as u32;
        let capabilities = registers.read_long(cx, CAPABILITIES)?;
        Ok(Self { registers, capabilities, translation_command: 16 * offset + 8 })
    }

    fn walks(&self, levels: u32) -> bool {
        field(self.capabilities, 8 + levels - 2, 1) != 0
    }

    fn domains(&self) -> u32 {
        16 << (2 * field(self.capabilities, 0, 3))
    }

    fn command(&self, cx: &Context, bit: u32) -> Result<()> {
        self.registers.write(cx, COMMAND, self.registers.read(cx, STATUS)? & LASTING | bit)?;
        self.registers.wait(cx, STATUS, bit, bit)
    }

    fn enable(&self, cx: &Context, buses: Frame, message: InterruptMessage) -> Result<()> {
        self.registers.write(cx, FAULT_DATA, message.data)?;
        self.registers.write_long(cx, FAULT_ADDRESS, message.address)?;
        self.registers.write(cx, FAULT_CONTROL, 0)?;
        self.registers.write_long(cx, ROOT_TABLE, physical(buses))?;
        self.command(cx, LOAD_ROOT)?;
        self.forget(cx)?;
        self.command(cx, TRANSLATE)
    }

    fn forget(&self, cx: &Context) -> Result<()> {
        const ALL_CONTEXTS: u64 = 1 << 61;
        const ALL_PAGES: u64 = 1 << 60;
        const DRAIN: u64 = 0b11 << 48;
        for (offset, what) in
            [(CONTEXT_COMMAND, ALL_CONTEXTS), (self.translation_command, ALL_PAGES | DRAIN)]
        {
            self.registers.write_long(cx, offset, u64::from(PENDING) << 32 | what)?;
            self.registers.wait(cx, offset + 4, PENDING, 0)?;
        }
        Ok(())
    }

    fn next_fault(&self, cx: &Context) -> Result<Option<Fault>> {
        const OVERFLOWED: u32 = 1;
        const IS_READ: u32 = 1 << 30;
        let first = field(self.capabilities, 24, 10) as u32;
        for index in 0..=field(self.capabilities, 40, 8) as u32 {
            let record = (first + index) * RECORD_BYTES;
            let flags = self.registers.read(cx, record + 12)?;
            if flags & PENDING != 0 {
                let access =
                    Access::new(self.registers.read_long(cx, record)?, flags & IS_READ != 0);
                let requester = self.registers.read(cx, record + 8)? as u16;
                self.registers.write(cx, record + 12, PENDING)?;
                return Ok(Some(Fault { requester, access }));
            }
        }
        self.registers.write(cx, FAULT_STATUS, OVERFLOWED).map(|()| None)
    }
}

impl Hardware for Units {
    fn format(&self) -> Format {
        Format { levels: self.levels, table: READ_WRITE, memory: READ_WRITE, registers: READ_WRITE }
    }

    fn translates_messages(&self) -> bool {
        false
    }

    fn interrupt(&self) -> Device {
        self.interrupt
    }

    fn attach(
        &mut self,
        cx: &Context,
        requester: Requester,
        number: u8,
        root: Frame,
    ) -> Result<()> {
        if !is_covered(&self.dmar, requester) {
            return Err(lacks(cx, "an IOMMU in front of one of its devices"));
        } else if self.units.iter().any(|unit| u32::from(number) >= unit.domains()) {
            return Err(Error::NOSPC);
        }
        let entry = 2 * usize::from(requester.0);
        store(cx, self.contexts, entry + 1, u64::from(number) << 8 | u64::from(self.levels - 2))?;
        store(cx, self.contexts, entry, physical(root) | PRESENT)
    }

    fn forget(&mut self, cx: &Context) -> Result<()> {
        self.units.iter().try_for_each(|unit| unit.forget(cx))
    }

    fn next_fault(&mut self, cx: &Context) -> Result<Option<Fault>> {
        self.units.iter().find_map(|unit| unit.next_fault(cx).transpose()).transpose()
    }
}
