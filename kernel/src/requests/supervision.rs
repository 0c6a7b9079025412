//! The supervisor's requests.

use super::{Kernel, asker, notification, store};
use crate::memory::stacks::ThreadStack;
use crate::memory::window;
use crate::memory::{PhysAddr, frames};
use crate::unit::{self, Protection, Unit, life};
use crate::{cpu, log, thread};
use mortise_image::Grants;
use mortise_service::system::{
    FaultKind, LogExtent, Notification, Patience, Permissions, Placement, ServiceId, ServiceStatus,
    Statistics, StrayTarget, Supervision,
};
use mortise_service::{Error, Fault, Hang, Result, Short, Sink};

fn authorise() -> Result<()> {
    asker().require(Grants::SUPERVISE)
}

/// The address at which `offender` would find `target`, if nothing stood in its way.
fn stray_address(offender: &Unit, target: StrayTarget) -> Result<u64> {
    let other = |ServiceId(index)| {
        let victim = unit::service(index)?.unit;
        (!core::ptr::eq(victim, offender)).then_some(victim).ok_or(Error::INVAL)
    };
    let alias = |frame: PhysAddr| frame.direct::<u8>() as u64;
    let direct = |victim: &Unit| {
        victim.translate(victim.probe(), Permissions::WRITE).map(alias).ok_or(Error::NOENT)
    };
    match target {
        _ if offender.is_kernel() => Err(Error::INVAL),
        StrayTarget::Kernel => Ok(unit::kernel().probe()),
        StrayTarget::Service(victim) => Ok(other(victim)?.probe()),
        StrayTarget::DirectKernel => direct(unit::kernel()),
        StrayTarget::DirectService(victim) => direct(other(victim)?),
        StrayTarget::DirectTop => Ok(alias(frames::top())),
        StrayTarget::DirectTables => Ok(alias(window::space().root().table())),
    }
}

impl Supervision for Kernel {
    fn service_status(&self, ServiceId(index): ServiceId) -> Result<ServiceStatus> {
        authorise()?;
        let service = unit::service(index)?;
        Ok(ServiceStatus {
            name: Short::new(service.name.as_bytes()),
            unit: Short::new(service.unit.name().as_bytes()),
            placement: match service.unit.protection() {
                Protection::None => Placement::Kernel,
                Protection::Domain { .. } => Placement::Domain,
                Protection::Process(_) => Placement::Process,
            },
            state: service.state(),
            generation: service.unit.generation(),
            restartable: service.unit.is_restartable(),
            is_application: service.image.is_application,
            calls: service.image.calls.iter().fold(0, |bits, callee| bits | 1 << callee),
            frames: service.unit.frames(),
            last_death: service.unit.last_death(),
        })
    }

    fn service_start(&self, ServiceId(index): ServiceId) -> Result<()> {
        authorise()?;
        life::start(index)
    }

    fn service_fault(&self, ServiceId(index): ServiceId, kind: FaultKind) -> Result<()> {
        authorise()?;
        let offender = unit::service(index)?.unit;
        let fault = match kind {
            FaultKind::Panic => Fault::Panic,
            FaultKind::StrayRead(target) => Fault::StrayRead(stray_address(offender, target)?),
            FaultKind::StrayWrite(target) => Fault::StrayWrite(stray_address(offender, target)?),
            FaultKind::Hang(hang) => {
                let Patience { running, sleeping } = offender.limits.get();
                let limit = if hang == Hang::Sleep { sleeping } else { running };
                limit.map(|_| Fault::Hang(hang)).ok_or(Error::INVAL)?
            }
        };
        life::provoke(index, fault)
    }

    fn service_kill(&self, ServiceId(index): ServiceId, generation: u32) -> Result<()> {
        authorise()?;
        life::kill(index, generation)
    }

    fn service_abandon(&self, ServiceId(index): ServiceId) -> Result<()> {
        authorise()?;
        life::abandon(index)
    }

    fn service_watch(&self, ServiceId(index): ServiceId, patience: Patience) -> Result<()> {
        authorise()?;
        let unit = Some(unit::service(index)?.unit).filter(|unit| !unit.is_kernel());
        unit.map(|unit| unit.limits.set(patience)).ok_or(Error::INVAL)
    }

    fn deaths_watch(&self, watcher: Notification) -> Result<()> {
        authorise()?;
        notification(watcher).map(life::watch_deaths)
    }

    fn pools_trim(&self) -> Result<bool> {
        authorise()?;
        Ok(unit::all().iter().filter(|unit| unit.pool.trim(unit)).count() > 0)
    }

    fn statistics(&self) -> Result<Statistics> {
        authorise()?;
        let sum = |count: fn(&Unit) -> usize| unit::all().iter().map(count).sum::<usize>() as u64;
        let times = || cpu::online().iter().map(thread::scheduler::core_time);
        let domain_calls = cpu::total(|core| &core.domain_calls);
        let process_calls = cpu::total(|core| &core.process_calls);
        Ok(Statistics {
            frames: frames::counts(),
            threads: thread::count() as u64,
            kernel_stacks: ThreadStack::count() as u64,
            service_stacks: sum(|unit| unit.pool.census().busy),
            pooled_stacks: sum(|unit| unit.pool.census().idle),
            stack_reuses: cpu::total(|core| &core.stack_reuses),
            stack_waits: sum(|unit| unit.pool.census().waits),
            capabilities: sum(|unit| unit.capabilities.count()),
            tokens: sum(|unit| unit.tokens.count() + unit.objects.count()),
            calls: domain_calls + process_calls,
            traps: cpu::total(|core| &core.traps) + process_calls,
            domain_switches: cpu::total(|core| &core.domain_switches) + 2 * domain_calls,
            lock_spins: cpu::total(|core| &core.lock_spins),
            lock_waits: cpu::total(|core| &core.lock_waits),
            space_switches: cpu::total(|core| &core.space_switches),
            thread_switches: cpu::total(|core| &core.thread_switches),
            time_ns: times().map(|time| (time.user + time.system).as_nanos() as u64).sum(),
            energy_nj: times().map(|time| time.energy_nj).sum(),
        })
    }

    fn log_read(&self, position: u64, mut into: Sink<'_>) -> Result<LogExtent> {
        authorise()?;
        let mut chunk = [0; 512];
        let mut extent = LogExtent { bytes: 0, ..log::read(position, &mut []) };
        loop {
            let next = extent.start + extent.bytes as u64;
            let read = log::read(next, &mut chunk);
            // If the ring has overtaken the reader, what it has so far is all that is contiguous.
            let bytes = if read.start == next { &chunk[..read.bytes] } else { &[] };
            match store(into.reborrow().skip(extent.bytes), bytes) {
                0 => return Ok(extent),
                stored => extent.bytes += stored,
            }
        }
    }
}
