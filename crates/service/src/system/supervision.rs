//! What the supervisor may ask. The kernel reports deaths; the supervisor decides on restarts.

use super::{FrameCounts, Notification};
use crate::{Hang, Result, Short, Sink, Wire, interface};
use core::time::Duration;
use mortise_abi::layout::MAX_NAME_BYTES;

/// A service's index on the board. The supervisor is 0, and callees come before their callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Wire)]
pub struct ServiceId(pub u8);

/// Where a service runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Placement {
    /// Linked into the kernel.
    Kernel,
    /// In a guarded kernel domain.
    Domain,
    /// In an address space of its own.
    Process,
}

/// Whether a service answers calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum ServiceState {
    /// It has not been started, or it died.
    Down,
    /// It is serving.
    Up,
    /// The supervisor has given it up. Calls to it fail with `IO`.
    Failed,
}

/// A service, at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct ServiceStatus {
    /// Its name in the manifest.
    pub name: Short<MAX_NAME_BYTES>,
    /// The name of its unit: its own, its host's, or `kernel`.
    pub unit: Short<MAX_NAME_BYTES>,
    /// Where its unit runs.
    pub placement: Placement,
    /// Whether it answers.
    pub state: ServiceState,
    /// How many times its unit has been started.
    pub generation: u32,
    /// Whether the system outlives it.
    pub restartable: bool,
    /// Whether it is a trusted application.
    pub is_application: bool,
    /// The services that it may call, one bit each.
    pub calls: u32,
    /// The frames of its unit's image, heap and stacks. Zero in the kernel.
    pub frames: u64,
    /// Why its unit last died. Empty if it never has.
    pub last_death: Short<96>,
}

/// Counts of the kernel's objects and events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Statistics {
    /// Where the frames are.
    pub frames: FrameCounts,
    /// Threads that have not ended.
    pub threads: u64,
    /// Kernel stacks that are mapped.
    pub kernel_stacks: u64,
    /// Stacks of services that a call is using.
    pub service_stacks: u64,
    /// Stacks of services that wait in pools.
    pub pooled_stacks: u64,
    /// Calls that went on the stack of an earlier call of their chain, since boot.
    pub stack_reuses: u64,
    /// Times that a call has waited for a stack, since boot.
    pub stack_waits: u64,
    /// Capabilities in all tables.
    pub capabilities: u64,
    /// Address tokens in use, those for readiness among them.
    pub tokens: u64,
    /// Calls into a domain or a process, since boot.
    pub calls: u64,
    /// Times that a core has found one of the kernel's spin locks taken, since boot.
    pub lock_spins: u64,
    /// Times that a thread has had to wait for a service's mutex, since boot.
    pub lock_waits: u64,
    /// Entries to the kernel from user mode, since boot.
    pub traps: u64,
    /// Changes of protection on entering or leaving a domain, since boot.
    pub domain_switches: u64,
    /// Changes of address space, since boot.
    pub space_switches: u64,
    /// Changes of thread, since boot.
    pub thread_switches: u64,
    /// What threads have had of the cores since boot, in nanoseconds.
    pub time_ns: u64,
    /// The energy that this took, in nanojoules, by the manifest's model.
    pub energy_nj: u64,
}

/// Whose memory a stray access goes for. The word that it touches is set aside for the purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum StrayTarget {
    /// The kernel's data.
    Kernel,
    /// Another unit's data.
    Service(ServiceId),
    /// The kernel's data, through the direct map.
    DirectKernel,
    /// Another unit's data, through the direct map.
    DirectService(ServiceId),
    /// The highest frame of the machine, through the direct map.
    DirectTop,
    /// The kernel's top page table, through the direct map.
    DirectTables,
}

/// A failure to provoke.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum FaultKind {
    /// A panic.
    Panic,
    /// A read outside the service's memory.
    StrayRead(StrayTarget),
    /// A write outside the service's memory.
    StrayWrite(StrayTarget),
    /// A call that never ends.
    Hang(Hang),
}

/// What a unit's calls may take before the kernel treats that as a fault. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Patience {
    /// Time on a core in the unit's own code, since the call began or last showed progress. A wait
    /// for a lock that lasts as long is looked into, and is a fault if it is part of a cycle.
    pub running: Option<Duration>,
    /// One sleep with no deadline on a notification, by a thread that is not the unit's own.
    pub sleeping: Option<Duration>,
}

/// A stretch of the system log, in bytes since boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct LogExtent {
    /// The position of the first byte copied.
    pub start: u64,
    /// How many were copied.
    pub bytes: usize,
}

/// Requests that need the `supervise` grant. It also allows
/// [`Control::ping`](crate::Control::ping) on a [`Remote`](crate::Remote) for any service.
#[interface(kernel)]
pub trait Supervision {
    /// Describes a service, or fails with `NOENT` past the last.
    fn service_status(&self, service: ServiceId) -> Result<ServiceStatus>;

    /// Starts a service that is down, on this thread, loading its unit afresh if that died. It
    /// fails with `BUSY` while threads are still inside the old instance, and with the service's
    /// own error if its start fails. If the system cannot do without the service, that failure
    /// stops the system.
    fn service_start(&self, service: ServiceId) -> Result<()>;

    /// Calls a service and has it commit `fault`. A contained fault gives `RESTARTED_DELIVERED`,
    /// and `Ok` means that the access went through. A stray access from the kernel's unit or to
    /// the service's own fails with `INVAL`, and so does a hang that the watchdog would not end.
    fn service_fault(&self, service: ServiceId, fault: FaultKind) -> Result<()>;

    /// Ends the unit of a service. It fails with `RESTARTED_UNDELIVERED` unless the service is up,
    /// in `generation`.
    fn service_kill(&self, service: ServiceId, generation: u32) -> Result<()>;

    /// Gives up on the unit of a service that is down, or fails with `EXIST`.
    fn service_abandon(&self, service: ServiceId) -> Result<()>;

    /// Sets the watchdog of a service's unit. The kernel's own has none, and gives `INVAL`.
    fn service_watch(&self, service: ServiceId, patience: Patience) -> Result<()>;

    /// Has every death from now on raise `notification`, and every pool that outgrows its stock.
    fn deaths_watch(&self, notification: Notification) -> Result<()>;

    /// Frees the stacks that no call has needed since the last such request, and says whether any
    /// pool is still above its stock.
    fn pools_trim(&self) -> Result<bool>;

    /// Counts the kernel's objects and events.
    fn statistics(&self) -> Result<Statistics>;

    /// Copies the system log from `position`, or from the oldest byte that is kept if that is
    /// later. Its lines read `[SECONDS] NAME: TEXT`.
    fn log_read(&self, position: u64, into: Sink<'_>) -> Result<LogExtent>;
}
