//! A PCI function, and what its driver has been given.
//!
//! The kernel never takes back a window of registers or an interrupt. So each is made once, and
//! every instance of the driver gets a copy.

use crate::Instance;
use crate::pci::{self, Bars, Configuration, Placed};
use mortise_fallible::Vec;
use mortise_interfaces::bus::{
    BarRange, MAX_EXPOSED, MAX_EXPOSED_AT_ONCE, MAX_MESSAGES, MAX_RANGES, Reach,
};
use mortise_interfaces::iommu::{Iommu, Requester};
use mortise_service::system::{
    Aperture, Capability, Device, Frame, InterruptMessage, Register, UnitId,
};
use mortise_service::{Context, Error, PAGE_BYTES, Result};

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
    placed: Placed,
    is_cut_off: bool,
    messages: [Option<InterruptMessage>; MAX_MESSAGES as usize],
    /// The units besides its driver whose arenas it may reach.
    guests: Vec<UnitId>,
    /// They keep the exposed frames from being reused.
    pins: Vec<Capability>,
    exposed: usize,
}

impl Found {
    pub fn new(
        cx: &Context,
        place: Place,
        bars: Bars,
        iommu: Option<&'static dyn Iommu>,
    ) -> Result<Self> {
        Ok(Self {
            place,
            driver: None,
            bars,
            iommu,
            windows: Vec::new(),
            placed: Placed::read(&place.with(cx))?,
            is_cut_off: false,
            messages: Default::default(),
            guests: Vec::new(),
            pins: Vec::new(),
            exposed: 0,
        })
    }

    /// Makes `driver` its driver, and says whether it could.
    pub fn claim(&mut self, cx: &Context, driver: Instance) -> Result<bool> {
        match self.driver {
            None => pci::enable(&self.place.with(cx))?,
            Some(dead) if driver.succeeds(dead) => pci::cut_off(&self.place.with(cx))?,
            Some(_) => return Ok(false),
        }
        self.is_cut_off = self.driver.replace(driver).is_some();
        Ok(true)
    }

    pub fn bar(&self, bar: u8) -> Option<Aperture> {
        self.bars.get(usize::from(bar)).copied().flatten()
    }

    pub fn configure(&self, cx: &Context, at: Register, value: u32) -> Result<()> {
        let offset = u8::try_from(at.offset).map_err(|_| Error::INVAL)?;
        let register = Register { width: at.width, ..self.place.with(cx).register(offset) };
        cx.register_write(
            self.place.bus,
            register,
            self.placed.filter(offset, value, !self.is_cut_off),
        )
    }

    pub fn window(&mut self, cx: &Context, range: BarRange) -> Result<Device> {
        if let Some(&(_, window)) = self.windows.iter().find(|(known, _)| *known == range) {
            return Ok(window);
        }
        let (offset, bytes) = (u64::from(range.offset), u64::from(range.bytes));
        let whole = self
            .bar(range.bar)
            .filter(|whole| offset + bytes <= whole.bytes)
            .ok_or(Error::INVAL)?;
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
        let message = self.message(cx, 0)?;
        // The last word unmasks the vector.
        let words = [message.address as u32, (message.address >> 32) as u32, message.data, 0];
        (0..)
            .step_by(4)
            .zip(words)
            .try_for_each(|(at, word)| cx.register_write(entry, Register::word(at), word))?;
        table.enable(&configuration).map(|()| message.interrupt)
    }

    pub fn message(&mut self, cx: &Context, index: u8) -> Result<InterruptMessage> {
        let slot = self.messages.get_mut(usize::from(index)).ok_or(Error::NOSPC)?;
        let message = *slot.insert(slot.map_or_else(|| cx.interrupt_new(), Ok)?);
        self.allow_messages(cx).map(|()| message)
    }

    /// All messages go to one address.
    fn allow_messages(&self, cx: &Context) -> Result<()> {
        let message = self.messages.iter().flatten().next();
        let Some((iommu, message)) = self.iommu.zip(message) else { return Ok(()) };
        iommu.allow_messages(cx, Requester(self.place.number), message.address)
    }

    fn allow_arena(&self, cx: &Context, unit: UnitId) -> Result<()> {
        let Some((iommu, arena)) = self.iommu.zip(cx.driver_arena(unit)?) else { return Ok(()) };
        let pages = (arena.address..arena.address + arena.bytes).step_by(PAGE_BYTES);
        let frames = pages.map(|page| Frame::new((page / PAGE_BYTES as u64) as u32, 0));
        let names = Vec::collect(frames.map(|frame| frame.bits().to_ne_bytes()))?;
        names
            .chunks(MAX_EXPOSED_AT_ONCE)
            .try_for_each(|some| iommu.map(cx, Requester(self.place.number), some.as_flattened()))
    }

    pub fn admit(&mut self, cx: &Context, guest: UnitId) -> Result<()> {
        if self.guests.contains(&guest) {
            return Ok(());
        }
        self.allow_arena(cx, guest).and_then(|()| Ok(self.guests.push(guest)?))
    }

    pub fn activate(&mut self, cx: &Context) -> Result<Reach> {
        if let Some(iommu) = self.iommu {
            iommu.clear(cx, Requester(self.place.number))?;
        }
        self.pins.drain(..).try_for_each(|pin| cx.revoke(pin))?;
        (self.exposed, self.is_cut_off) = (0, false);
        let driver = self.driver.iter().map(|driver| &driver.unit);
        driver.chain(&self.guests).try_for_each(|&unit| self.allow_arena(cx, unit))?;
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
