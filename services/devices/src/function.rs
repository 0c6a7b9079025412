//! A PCI function, and what its driver has been given.
//!
//! The kernel never takes back a window of registers or an interrupt. So each is made once, and
//! every instance of the driver gets a copy.

use crate::Instance;
use crate::pci::{self, Bars, Configuration};
use mortise_fallible::Vec;
use mortise_interfaces::bus::{BarRange, MAX_EXPOSED, MAX_EXPOSED_AT_ONCE, MAX_RANGES, Reach};
use mortise_interfaces::iommu::{Iommu, Requester};
use mortise_service::system::{Aperture, Capability, Device, Frame, InterruptMessage, Register};
use mortise_service::{Context, Error, Result};

/// Where a function's configuration is.
#[derive(Clone, Copy)]
pub struct Place {
    pub bus: Device,
    pub number: u8,
}

impl Place {
    pub fn with(self, cx: &Context) -> Mapped<'_> {
        Mapped { cx, place: self }
    }
}

pub struct Mapped<'a> {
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

pub struct Found {
    pub place: Place,
    pub driver: Option<Instance>,
    bars: Bars,
    iommu: Option<&'static dyn Iommu>,
    windows: Vec<(BarRange, Device)>,
    message: Option<InterruptMessage>,
    /// They keep the exposed frames from being reused.
    pins: Vec<Capability>,
    exposed: usize,
}

impl Found {
    pub fn new(place: Place, bars: Bars, iommu: Option<&'static dyn Iommu>) -> Self {
        let (windows, pins) = (Vec::new(), Vec::new());
        Self { place, driver: None, bars, iommu, windows, message: None, pins, exposed: 0 }
    }

    /// Makes `driver` its driver, and says whether it could.
    pub fn claim(&mut self, cx: &Context, driver: Instance) -> Result<bool> {
        match self.driver {
            None => pci::enable(&self.place.with(cx))?,
            Some(dead) if driver.succeeds(dead) => pci::cut_off(&self.place.with(cx))?,
            Some(_) => return Ok(false),
        }
        self.driver = Some(driver);
        Ok(true)
    }

    pub fn window(&mut self, cx: &Context, range: BarRange) -> Result<Device> {
        if let Some(&(_, window)) = self.windows.iter().find(|(known, _)| *known == range) {
            return Ok(window);
        }
        let (offset, bytes) = (u64::from(range.offset), u64::from(range.bytes));
        let whole = self.bars.get(usize::from(range.bar)).copied().flatten();
        let whole = whole.filter(|whole| offset + bytes <= whole.bytes).ok_or(Error::INVAL)?;
        if self.windows.len() == MAX_RANGES {
            return Err(Error::NOSPC);
        }
        self.windows.reserve(1)?;
        let window = cx.device_new(Aperture { address: whole.address + offset, bytes })?;
        self.windows.push((range, window))?;
        Ok(window)
    }

    /// Has vector 0 raise the function's interrupt.
    pub fn interrupt(&mut self, cx: &Context) -> Result<Device> {
        let configuration = self.place.with(cx);
        let table = pci::MessageTable::find(&configuration)?;
        let entry = self.window(cx, table.first_entry)?;
        let message = *self.message.insert(self.message.map_or_else(|| cx.interrupt_new(), Ok)?);
        self.allow_messages(cx)?;
        // The last word unmasks the vector.
        let words = [message.address as u32, (message.address >> 32) as u32, message.data, 0];
        (0..)
            .step_by(4)
            .zip(words)
            .try_for_each(|(at, word)| cx.register_write(entry, Register::word(at), word))?;
        table.enable(&configuration).map(|()| message.interrupt)
    }

    fn allow_messages(&self, cx: &Context) -> Result<()> {
        let Some((iommu, message)) = self.iommu.zip(self.message) else { return Ok(()) };
        iommu.allow_messages(cx, Requester(self.place.number), message.address)
    }

    pub fn activate(&mut self, cx: &Context) -> Result<Reach> {
        if let Some(iommu) = self.iommu {
            iommu.clear(cx, Requester(self.place.number))?;
        }
        self.pins.drain(..).try_for_each(|pin| cx.revoke(pin))?;
        self.exposed = 0;
        self.allow_messages(cx)?;
        pci::enable(&self.place.with(cx))?;
        Ok(if self.iommu.is_some() { Reach::Exposed } else { Reach::Everything })
    }

    pub fn expose(&mut self, cx: &Context, driver: Instance, frames: &[u8]) -> Result<()> {
        let count = frames.len().div_ceil(size_of::<Frame>());
        if count == 0 {
            return Ok(());
        } else if count > MAX_EXPOSED_AT_ONCE || self.exposed + count > MAX_EXPOSED {
            return Err(Error::NOSPC);
        }
        self.pins.reserve(1)?;
        // The kernel refuses frames that are not the driver's.
        self.pins.push(cx.frames_pin(frames.into(), driver.unit)?)?;
        self.exposed += count;
        self.iommu.map_or(Ok(()), |iommu| iommu.map(cx, Requester(self.place.number), frames))
    }
}
