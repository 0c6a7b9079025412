//! The driver of the IOMMU: Intel's VT-d, or Arm's SMMUv3.
//!
//! From its start on, a PCI function reaches only what has been put in its own domain. Domains
//! change when a driver starts, and never for a transfer. One lock covers them and the hardware.

#![no_std]
#![forbid(unsafe_code)]

mod dmar;
mod faults;
mod hardware;
mod smmu;
mod tables;
mod vtd;

use faults::Reporter;
use hardware::{Hardware, physical};
use mortise_fallible::{Box, Vec, try_box};
use mortise_interfaces::iommu::{Iommu, Requester};
use mortise_service::system::{Frame, Notification};
use mortise_service::{Context, Error, Instant, Mutex, Result, Service};
use tables::{Tables, Target};

const NAME: &str = "iommu";

/// The service.
pub struct Server {
    state: Mutex<State>,
    faulted: Notification,
}

/// It calls nobody.
pub struct Peers {}

struct State {
    hardware: Box<dyn Hardware>,
    domains: Vec<(Requester, Tables)>,
}

fn discover(cx: &Context) -> Result<Box<dyn Hardware>> {
    if let Some(units) = vtd::Units::start(cx)? {
        return Ok(try_box(units)?);
    }
    if let Some(smmu) = smmu::Smmu::start(cx)? {
        return Ok(try_box(smmu)?);
    }
    Err(hardware::lacks(cx, "an IOMMU (VT-d or SMMUv3) in front of its PCI bus"))
}

impl State {
    /// The domain of `requester`, which is made if need be.
    fn domain(&mut self, cx: &Context, requester: Requester) -> Result<&mut Tables> {
        let known = self.domains.iter().position(|domain| domain.0 == requester);
        let index = known.unwrap_or(self.domains.len());
        if known.is_none() {
            // VT-d may reserve number zero.
            let number = u8::try_from(index + 1).map_err(|_| Error::NOSPC)?;
            self.domains.reserve(1)?;
            let root = cx.frame_new()?;
            if let Err(error) = self.hardware.attach(cx, requester, number, root) {
                return cx.frame_release(root).and(Err(error));
            }
            self.domains.push((requester, Tables::new(self.hardware.format(), root)))?;
        }
        Ok(&mut self.domains[index].1)
    }
}

impl Service for Server {
    type Interface = dyn Iommu;
    type Peers = Peers;
    const HAS_THREAD: bool = true;

    fn start(cx: &Context, _: Peers) -> Result<Self> {
        let state = Mutex::new(State { hardware: discover(cx)?, domains: Vec::new() });
        Ok(Self { state, faulted: cx.notification_new()? })
    }

    fn run(&'static self, cx: &Context) -> Result<()> {
        let (interrupt, mut reporter) = (self.state.lock(cx).hardware.interrupt(), Reporter::new());
        let next_fault = || self.state.lock(cx).hardware.next_fault(cx);
        loop {
            cx.interrupt_arm(interrupt, self.faulted)?;
            while let Some(fault) = next_fault()? {
                if let Some(rest) = reporter.report(cx, fault) {
                    self.sleep_until(cx, rest)?;
                }
            }
            cx.notification_wait(self.faulted, Instant::NEVER)?;
        }
    }
}

impl Server {
    fn sleep_until(&self, cx: &Context, deadline: Instant) -> Result<()> {
        loop {
            match cx.notification_wait(self.faulted, deadline) {
                Ok(()) if cx.now() < deadline => {}
                // Whatever has been lowered is raised again, so that the interrupt is armed anew.
                Ok(()) | Err(Error::TIMEDOUT) => return cx.notification_signal(self.faulted),
                Err(error) => return Err(error),
            }
        }
    }
}

impl Iommu for Server {
    fn map(&self, cx: &Context, requester: Requester, frames: &[u8]) -> Result<()> {
        let (names, []) = frames.as_chunks() else { return Err(Error::INVAL) };
        let mut state = self.state.lock(cx);
        let domain = state.domain(cx, requester)?;
        for frame in names.iter().map(|&name| Frame::from_bits(u64::from_ne_bytes(name))) {
            domain.map(cx, physical(frame), Target::Memory)?;
        }
        // The hardware may remember that a page was absent.
        state.hardware.forget(cx)
    }

    fn allow_messages(&self, cx: &Context, requester: Requester, address: u64) -> Result<()> {
        let mut state = self.state.lock(cx);
        if !state.hardware.translates_messages() {
            return Ok(());
        }
        state.domain(cx, requester)?.map(cx, address, Target::Registers)?;
        state.hardware.forget(cx)
    }

    fn clear(&self, cx: &Context, requester: Requester) -> Result<()> {
        let mut state = self.state.lock(cx);
        state.domain(cx, requester)?.cut(cx)?;
        state.hardware.forget(cx)?;
        state.domain(cx, requester)?.release(cx)
    }
}
