//! The kernel, as a service sees it. A request that needs a grant fails with `PERM` without it.

mod devices;
mod memory;
mod supervision;

pub use devices::{
    Aperture, Device, Devices, Fifo, InterruptMessage, PciHost, Register, Serial, SerialKind, Width,
};
pub use memory::{Frame, FrameCounts, Memory, PageRange, PageState, Permissions, Sharing, Space};
pub use supervision::{
    FaultKind, LogExtent, Placement, ServiceId, ServiceState, ServiceStatus, Statistics,
    StrayTarget, Supervision,
};

use crate::glue::Transport;
use crate::{Instant, Result, Sink, Source, Token, Wire, interface};
use core::time::Duration;

/// Every request to the kernel.
pub trait System: Basics + Memory + Devices + Supervision + Transport {}

impl<T: Basics + Memory + Devices + Supervision + Transport> System for T {}

/// A slot in one unit's table of capabilities. It is worthless to any other unit but the
/// kernel's, and after revocation requests that name it fail with `STALE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Wire)]
pub struct Capability(pub u64);

/// A unit: the kernel, a domain or a process, with the services in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct UnitId(pub u8);

/// A flag on which a service's own thread can sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Notification(pub Capability);

/// Requests that every service may make.
#[interface(kernel)]
pub trait Basics {
    /// The copy behind [`Context::copy`](crate::Context::copy).
    fn transfer(&self, to: Sink<'_>, from: Source<'_>) -> usize;

    /// The monotonic clock.
    fn now(&self) -> Instant;

    /// The real date, as the time since 1970.
    fn date(&self) -> Duration;

    /// This unit.
    fn unit(&self) -> UnitId;

    /// How many times this unit has been started.
    fn generation(&self) -> u32;

    /// The request behind [`Context::log`](crate::Context::log).
    fn log_write(&self, service: Source<'_>, text: Source<'_>);

    /// Sleeps if a [`Mutex`](crate::Mutex)'s word is still `seen`, lending priority to its owner.
    fn lock_wait(&self, word: Source<'_>, seen: u32);

    /// Wakes the most urgent thread that sleeps on `word`, and gives up lent priority.
    fn lock_wake(&self, word: Source<'_>);

    /// Makes a readiness token, ready for nothing.
    fn token_new(&self) -> Result<Token>;

    /// Gives `token` back, and wakes whoever waits on it.
    fn token_free(&self, token: Token);

    /// The request behind [`Context::publish`](crate::Context::publish).
    fn token_notify(&self, token: Token);

    /// Makes a notification.
    fn notification_new(&self) -> Result<Notification>;

    /// Raises `notification`.
    fn notification_signal(&self, notification: Notification) -> Result<()>;

    /// Sleeps until `notification` is raised, and lowers it; or fails with `TIMEDOUT` at
    /// `deadline`. One thread waits at a time.
    fn notification_wait(&self, notification: Notification, deadline: Instant) -> Result<()>;

    /// Gives a copy of `capability` to this unit, or to one that may call it, and returns the
    /// copy's name there.
    fn share(&self, capability: Capability, holder: UnitId) -> Result<Capability>;

    /// Empties a slot. Unless it held a copy, that also ends what it stood for, and so every
    /// copy: an address space loses its pages, even if a thread still runs in it, and a device its
    /// registers and interrupt. A unit's death revokes all that it holds.
    fn revoke(&self, capability: Capability) -> Result<()>;

    /// Maps `bytes` more of heap, a whole number of pages, and returns their address. For the runtime.
    fn heap_grow(&self, bytes: usize) -> Result<u64>;

    /// Ends this unit with `message`. For the runtime's panic handler.
    fn abort(&self, message: Source<'_>, frame_pointer: u64);
}
