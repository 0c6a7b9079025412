//! Finds devices, and hands them to drivers.
//!
//! It maps registers and allots interrupts, and a driver gets copies of the capabilities for its own
//! device. It also pins the frames that a device may reach, so that they outlast a driver which
//! dies. Each function has a lock, and the device tree one that is taken after it.

#![no_std]
#![forbid(unsafe_code)]

mod assignment;
mod function;
mod pci;
mod tree;

pub use assignment::{Assignment, Pattern};

use assignment::Title;
use function::{Found, Place};
use mortise_device_tree::Node;
use mortise_fallible::Vec;
use mortise_interfaces::bus::{BarRange, Bus, Claimed, Function, PciId, Reach};
use mortise_interfaces::iommu::Iommu;
use mortise_service::system::{Aperture, Device, InterruptMessage, Register, UnitId};
use mortise_service::{Context, Error, Mutex, Result, Service, Sink};
use pci::Configuration;

/// The service.
pub struct Server {
    functions: Vec<(PciId, Mutex<Found>)>,
    nodes: Mutex<tree::Nodes>,
    assignments: &'static [Assignment],
}

/// What it calls.
pub struct Peers {
    /// The driver of the IOMMU, if the board has one.
    pub iommu: &'static [&'static dyn Iommu],
    /// What the manifest's `devices` keys say.
    pub assignments: &'static [Assignment],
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

    fn start(cx: &Context, Peers { iommu, assignments }: Peers) -> Result<Self> {
        let mut functions = Vec::new();
        let mut host = match cx.pci_host() {
            Err(Error::NODEV) => {
                return Ok(Self { functions, nodes: Mutex::default(), assignments });
            }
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
                    let found = Found::new(cx, place, bars, iommu.first().copied())?;
                    functions.push((id, Mutex::new(found)))?;
                }
            }
        }
        Ok(Self { functions, nodes: Mutex::default(), assignments })
    }
}

impl Server {
    /// Claims the first function with no driver whose kind, and title for `unit`, are `wanted`.
    fn claim_function(
        &self,
        cx: &Context,
        unit: UnitId,
        wanted: impl Fn(PciId, Title) -> bool,
    ) -> Result<Option<Function>> {
        let driver = Instance::calling(cx, unit)?;
        for (index, &(id, ref found)) in (0..=u8::MAX).zip(&self.functions) {
            let rank = self.functions[..index.into()].iter().filter(|it| it.0 == id).count() as u8;
            let title = assignment::title(self.assignments, unit, |it| it.is_function(id, rank));
            if wanted(id, title) && found.lock(cx).claim(cx, driver)? {
                return Ok(Some(Function(index)));
            }
        }
        Ok(None)
    }

    fn title_to_node(&self, unit: UnitId, node: Node<'_>) -> Title {
        let is_meant =
            |pattern| matches!(pattern, Pattern::Node(model) if node.is_compatible(model));
        assignment::title(self.assignments, unit, is_meant)
    }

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
        let wanted = |node: Node<'_>| {
            node.is_compatible(model) && self.title_to_node(unit, node) != Title::Denied
        };
        self.nodes.lock(cx).claim(cx, Instance::calling(cx, unit)?, wanted)
    }

    fn claim(&self, cx: &Context, id: PciId, unit: UnitId) -> Result<Option<Function>> {
        self.claim_function(cx, unit, |its_id, title| its_id == id && title != Title::Denied)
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

    fn claim_assigned(&self, cx: &Context, unit: UnitId) -> Result<Option<Function>> {
        self.claim_function(cx, unit, |_, title| title == Title::Assigned)
    }

    fn claim_assigned_node(&self, cx: &Context, unit: UnitId) -> Result<Option<Device>> {
        if !self.assignments.iter().any(|it| matches!(it.device, Pattern::Node(_))) {
            return Ok(None);
        }
        let wanted = |node: Node<'_>| self.title_to_node(unit, node) == Title::Assigned;
        let claimed = self.nodes.lock(cx).claim(cx, Instance::calling(cx, unit)?, wanted)?;
        Ok(claimed.map(|claimed| claimed.registers))
    }

    fn claimed_tree(&self, cx: &Context, unit: UnitId, into: Sink<'_>) -> Result<usize> {
        let tree = self.nodes.lock(cx).excerpt(cx, Instance::calling(cx, unit)?)?;
        let fitting = &tree[..tree.len().min(into.len())];
        cx.copy_all(into, fitting).map(|()| tree.len())
    }

    fn node_interrupt(&self, cx: &Context, unit: UnitId, number: u32) -> Result<Device> {
        let driver = Instance::calling(cx, unit)?;
        driver.give(cx, self.nodes.lock(cx).interrupt_of(cx, driver, number)?)
    }

    fn bar(&self, cx: &Context, function: Function, bar: u8) -> Result<Option<Aperture>> {
        self.claimed(cx, function, |found, _| Ok(found.bar(bar)))
    }

    fn configure(&self, cx: &Context, function: Function, at: Register, value: u32) -> Result<()> {
        self.claimed(cx, function, |found, _| found.configure(cx, at, value))
    }

    fn message(&self, cx: &Context, function: Function, index: u8) -> Result<InterruptMessage> {
        self.claimed(cx, function, |found, driver| {
            let message = found.message(cx, index)?;
            Ok(InterruptMessage { interrupt: driver.give(cx, message.interrupt)?, ..message })
        })
    }

    fn pin(&self, cx: &Context, function: Function) -> Result<Device> {
        self.claimed(cx, function, |found, driver| {
            let wiring = pci::wiring(&found.place.with(cx))?;
            driver.give(cx, self.nodes.lock(cx).line_of_pin(cx, found.place.number, wiring)?)
        })
    }

    fn admit(&self, cx: &Context, Function(index): Function, unit: UnitId) -> Result<()> {
        let guest = Instance::calling(cx, unit)?;
        self.functions.get(usize::from(index)).ok_or(Error::NODEV)?.1.lock(cx).admit(cx, guest.unit)
    }
}
