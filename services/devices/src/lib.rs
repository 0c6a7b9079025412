//! Finds devices, and hands them to drivers.
//!
//! It maps registers and allots interrupts, and a driver gets copies of the capabilities for its own
//! device. It also pins the frames that a device may reach, so that they outlast a driver which
//! dies. The device tree and each function have a lock, and none is held with another.

#![no_std]
#![forbid(unsafe_code)]

mod function;
mod pci;
mod tree;

use function::{Found, Place};
use mortise_fallible::Vec;
use mortise_interfaces::bus::{BarRange, Bus, Claimed, Function, PciId, Reach};
use mortise_interfaces::iommu::Iommu;
use mortise_service::system::{Device, UnitId};
use mortise_service::{Context, Error, Mutex, Result, Service};
use pci::Configuration;

/// The service.
pub struct Server {
    functions: Vec<(PciId, Mutex<Found>)>,
    nodes: Mutex<tree::Nodes>,
}

/// What it calls.
pub struct Peers {
    /// The driver of the IOMMU, if the board has one.
    pub iommu: &'static [&'static dyn Iommu],
}

/// One life of a driver's unit.
#[derive(Clone, Copy, PartialEq)]
struct Instance {
    unit: UnitId,
    generation: u32,
}

impl Instance {
    /// The present life of `unit`, if that is who calls. A call from within this unit has the badge
    /// of whoever entered the unit.
    fn calling(cx: &Context, unit: UnitId) -> Result<Self> {
        if cx.caller.badge != unit.0.into() && cx.unit() != unit {
            return Err(Error::PERM);
        }
        Ok(Self { unit, generation: cx.driver_generation(unit)? })
    }

    fn succeeds(self, earlier: Self) -> bool {
        self.unit == earlier.unit && self.generation > earlier.generation
    }

    fn give(self, cx: &Context, Device(own): Device) -> Result<Device> {
        cx.share(own, self.unit).map(Device)
    }
}

impl Service for Server {
    type Interface = dyn Bus;
    type Peers = Peers;

    fn start(cx: &Context, Peers { iommu }: Peers) -> Result<Self> {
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
                    let found = Found::new(place, bars, iommu.first().copied());
                    functions.push((id, Mutex::new(found)))?;
                }
            }
        }
        Ok(Self { functions, nodes: Mutex::default() })
    }
}

impl Server {
    /// Does `work` on a function that the caller has claimed.
    fn claimed<T>(
        &self,
        cx: &Context,
        Function(index): Function,
        work: impl FnOnce(&mut Found, Instance) -> Result<T>,
    ) -> Result<T> {
        let mut found = self.functions.get(usize::from(index)).ok_or(Error::NODEV)?.1.lock(cx);
        let driver = found.driver.filter(|&it| Instance::calling(cx, it.unit) == Ok(it));
        work(&mut found, driver.ok_or(Error::NODEV)?)
    }
}

impl Bus for Server {
    fn claim_node(&self, cx: &Context, model: &[u8], unit: UnitId) -> Result<Option<Claimed>> {
        let model = str::from_utf8(model).map_err(|_| Error::INVAL)?;
        self.nodes.lock(cx).claim(cx, model, Instance::calling(cx, unit)?)
    }

    fn claim(&self, cx: &Context, id: PciId, unit: UnitId) -> Result<Option<Function>> {
        let driver = Instance::calling(cx, unit)?;
        for (index, (its_id, found)) in (0..=u8::MAX).zip(&self.functions) {
            if *its_id == id && found.lock(cx).claim(cx, driver)? {
                return Ok(Some(Function(index)));
            }
        }
        Ok(None)
    }

    fn configuration(&self, cx: &Context, function: Function, offset: u8) -> Result<u32> {
        self.claimed(cx, function, |found, _| found.place.with(cx).read(offset))
    }

    fn capability(
        &self,
        cx: &Context,
        function: Function,
        kind: u8,
        after: Option<u8>,
    ) -> Result<Option<u8>> {
        self.claimed(cx, function, |found, _| pci::capability(&found.place.with(cx), kind, after))
    }

    fn registers(&self, cx: &Context, function: Function, range: BarRange) -> Result<Device> {
        self.claimed(cx, function, |found, driver| driver.give(cx, found.window(cx, range)?))
    }

    fn interrupt(&self, cx: &Context, function: Function) -> Result<Device> {
        self.claimed(cx, function, |found, driver| driver.give(cx, found.interrupt(cx)?))
    }

    fn activate(&self, cx: &Context, function: Function) -> Result<Reach> {
        self.claimed(cx, function, |found, _| found.activate(cx))
    }

    fn expose(&self, cx: &Context, function: Function, frames: &[u8]) -> Result<()> {
        self.claimed(cx, function, |found, driver| found.expose(cx, driver, frames))
    }
}
