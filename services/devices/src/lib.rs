//! Finds devices, and hands them to drivers.
//!
//! It alone may map registers and allot interrupts. A driver gets copies of the capabilities for
//! its own device. The device tree and each function have a lock, and none is held with another.

#![no_std]
#![forbid(unsafe_code)]

mod pci;
mod tree;

use mortise_fallible::Vec;
use mortise_interfaces::bus::{BarRange, Bus, Claimed, Function, PciId};
use mortise_service::system::{Aperture, Device, Register, UnitId};
use mortise_service::{Context, Error, Mutex, Result, Service};
use pci::{Bars, Configuration};

/// The service.
pub struct Server {
    functions: Vec<Found>,
    nodes: Mutex<tree::Nodes>,
}

/// It calls nobody.
pub struct Peers {}

struct Found {
    id: PciId,
    place: Place,
    bars: Bars,
    driver: Mutex<Option<UnitId>>,
}

/// Where a function's configuration is.
#[derive(Clone, Copy)]
struct Place {
    bus: Device,
    number: u8,
}

impl Place {
    fn with(self, cx: &Context) -> Mapped<'_> {
        Mapped { cx, place: self }
    }
}

struct Mapped<'a> {
    cx: &'a Context,
    place: Place,
}

impl Mapped<'_> {
    fn register(&self, offset: u8) -> Register {
        Register::word(u32::from(self.place.number) << 12 | u32::from(offset))
    }
}

impl Configuration for Mapped<'_> {
    fn read(&self, offset: u8) -> Result<u32> {
        self.cx.register_read(self.place.bus, self.register(offset))
    }

    fn write(&self, offset: u8, value: u32) -> Result<()> {
        self.cx.register_write(self.place.bus, self.register(offset), value)
    }
}

impl Service for Server {
    type Interface = dyn Bus;
    type Peers = Peers;

    fn start(cx: &Context, _: Peers) -> Result<Self> {
        let mut functions = Vec::new();
        let mut host = match cx.pci_host() {
            Err(Error::NODEV) => return Ok(Self { functions, nodes: Mutex::default() }),
            host => host?,
        };
        let bus = cx.device_new(host.configuration)?;
        for first in (0..=u8::MAX).step_by(8) {
            for number in
                first..=first + (pci::function_count(&Place { bus, number: first }.with(cx))? - 1)
            {
                let place = Place { bus, number };
                if let Some(id) = pci::endpoint(&place.with(cx))? {
                    let bars = pci::place_bars(&place.with(cx), &mut host.room)?;
                    functions.push(Found { id, place, bars, driver: Mutex::new(None) })?;
                }
            }
        }
        Ok(Self { functions, nodes: Mutex::default() })
    }
}

impl Server {
    fn claimed(&self, cx: &Context, Function(index): Function) -> Result<(&Found, UnitId)> {
        let found = self.functions.get(usize::from(index)).ok_or(Error::NODEV)?;
        Ok((found, found.driver.lock(cx).ok_or(Error::NODEV)?))
    }
}

impl Found {
    fn map(&self, cx: &Context, BarRange { bar, offset, bytes }: BarRange) -> Result<Device> {
        let (offset, bytes) = (u64::from(offset), u64::from(bytes));
        let whole = self.bars.get(usize::from(bar)).copied().flatten();
        let whole = whole.filter(|whole| offset + bytes <= whole.bytes).ok_or(Error::INVAL)?;
        cx.device_new(Aperture { address: whole.address + offset, bytes })
    }
}

impl Bus for Server {
    fn claim_node(&self, cx: &Context, model: &[u8], unit: UnitId) -> Result<Option<Claimed>> {
        self.nodes.lock(cx).claim(cx, str::from_utf8(model).map_err(|_| Error::INVAL)?, unit)
    }

    fn claim(&self, cx: &Context, id: PciId, unit: UnitId) -> Result<Option<Function>> {
        for (index, found) in (0..=u8::MAX).zip(&self.functions).filter(|(_, found)| found.id == id)
        {
            let mut driver = found.driver.lock(cx);
            if driver.is_none() {
                pci::enable(&found.place.with(cx))?;
                *driver = Some(unit);
                return Ok(Some(Function(index)));
            }
        }
        Ok(None)
    }

    fn configuration(&self, cx: &Context, function: Function, offset: u8) -> Result<u32> {
        self.claimed(cx, function)?.0.place.with(cx).read(offset)
    }

    fn capability(
        &self,
        cx: &Context,
        function: Function,
        kind: u8,
        after: Option<u8>,
    ) -> Result<Option<u8>> {
        pci::capability(&self.claimed(cx, function)?.0.place.with(cx), kind, after)
    }

    fn registers(&self, cx: &Context, function: Function, range: BarRange) -> Result<Device> {
        let (found, driver) = self.claimed(cx, function)?;
        cx.share(found.map(cx, range)?.0, driver).map(Device)
    }

    fn interrupt(&self, cx: &Context, function: Function) -> Result<Device> {
        let (found, driver) = self.claimed(cx, function)?;
        let configuration = found.place.with(cx);
        let table = pci::MessageTable::find(&configuration)?;
        let (entry, message) = (found.map(cx, table.first_entry)?, cx.interrupt_new()?);
        // The last word unmasks the vector.
        let words = [message.address as u32, (message.address >> 32) as u32, message.data, 0];
        (0..)
            .step_by(4)
            .zip(words)
            .try_for_each(|(at, word)| cx.register_write(entry, Register::word(at), word))?;
        table.enable(&configuration)?;
        cx.share(message.interrupt.0, driver).map(Device)
    }
}
