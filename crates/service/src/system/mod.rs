//! The kernel, as a service sees it. A request that needs a grant fails with `PERM` without it.

mod devices;
mod memory;
mod supervision;

pub use devices::{
    Aperture, DEVICE_WINDOW, Device, Devices, Fifo, InterruptMessage, PciHost, Register, Serial,
    SerialKind, Width,
};
pub use memory::{
    Absent, Account, Balance, Frame, FrameCounts, MAX_MAPPED_FRAMES, MAX_READ_FRAMES, Memory,
    PageRange, PageState, Permissions, Resident, Rule, Sharing, Space,
};
pub use supervision::{
    FaultKind, LogExtent, Patience, Placement, ServiceId, ServiceState, ServiceStatus, Statistics,
    StrayTarget, Supervision,
};

use crate::glue::{self, Head, Transport};
use crate::{AddressToken, Instant, Readiness, Result, Sink, Source, Token, Wire, interface};
use core::time::Duration;
use mortise_abi::call::KERNEL_ENDPOINT;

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

/// Fair threads and other groups that compete for the cores as one. Its object is read-only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Group {
    /// The right to put threads and groups in it. It lasts while any are.
    pub capability: Capability,
    /// Its words.
    pub object: AddressToken,
}

impl Group {
    /// The word with its weight, which starts as a thread's does. The holder may ask to change it.
    pub const WEIGHT: usize = 0;
    /// The word with the time that its members have had, in nanoseconds.
    pub const TIME_NS: usize = 1;
    /// The word with the energy that this took, in nanojoules.
    pub const ENERGY_NJ: usize = 2;
    /// The greatest weight. The least is one.
    pub const MAX_WEIGHT: u64 = 1 << 17;
    /// How deeply groups can nest.
    pub const MAX_DEPTH: usize = 32;
}

/// The head of [`Basics::transfer`], which the kernel serves ahead of any dispatch.
#[doc(hidden)]
pub const TRANSFER: Head =
    Head::new(<dyn Basics as glue::Named>::ID, 0, 2, 0, 1).to(KERNEL_ENDPOINT);

/// Requests that every service may make.
#[interface(kernel)]
pub trait Basics {
    /// The copy behind [`Context::copy`](crate::Context::copy). It stays first: see `TRANSFER`.
    fn transfer(&self, to: Sink<'_>, from: Source<'_>) -> usize;

    /// The request behind [`Context::now`](crate::Context::now).
    fn now(&self) -> Instant;

    /// The request behind [`Context::date`](crate::Context::date).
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

    /// The whole of that, on a board without address tokens.
    fn token_publish(&self, token: Token, readiness: Readiness);

    /// The request behind [`Context::object_read`](crate::Context::object_read).
    fn object_fetch(&self, token: AddressToken, index: usize) -> Result<u64>;

    /// The request behind [`Context::object_write`](crate::Context::object_write).
    fn object_store(&self, token: AddressToken, changes: Source<'_>) -> Result<()>;

    /// Makes a group, inside `parent` if there is one. Past [`Group::MAX_DEPTH`] it fails with `LOOP`.
    fn group_new(&self, parent: Option<Group>) -> Result<Group>;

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

    /// Maps pages in the heap's part of the unit's slot: all of them, or none. For the runtime.
    fn heap_map(&self, range: PageRange) -> Result<()>;

    /// Unmaps them. For the runtime.
    fn heap_unmap(&self, range: PageRange) -> Result<()>;

    /// Ends this unit with `message`. For the runtime's panic handler.
    fn abort(&self, message: Source<'_>, frame_pointer: u64);

    /// The request behind [`Context::await_peer`](crate::Context::await_peer). Without a `peer`,
    /// it is about this unit. At `deadline` it fails with `RESTARTED_UNDELIVERED`.
    fn peer_wait(&self, peer: Option<ServiceId>, deadline: Instant) -> Result<u32>;

    /// Sleeps until one of this unit's tokens is ready for any of `wanted`, or fails with `TIMEDOUT`
    /// at `deadline`. It is for an application that is coalesced with what it waits for. Another
    /// unit's token, or a thread that is not the unit's own, gives `PERM`.
    fn token_wait(&self, token: Token, wanted: Readiness, deadline: Instant) -> Result<()>;

    /// Tells the watchdog that the thread's calls are getting on, as any wait for a notification does.
    fn heartbeat(&self);

    /// Starts one more thread in [`Service::run`](crate::Service::run) of the service in this unit
    /// that has the `threads` grant. If that is still starting, the thread runs
    /// [`Service::run_early`](crate::Service::run_early) instead.
    fn thread_start(&self) -> Result<()>;

    /// As [`Basics::notification_wait`], but it returns a bit for each cause that has raised the
    /// notification, and none at `deadline`. A signal is cause zero.
    fn notification_take(&self, notification: Notification, deadline: Instant) -> Result<u64>;

    /// Adds a line to the system log under this unit's name, and does not print it.
    fn log_note(&self, text: Source<'_>);
}
