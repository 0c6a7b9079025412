//! TCP/IP. `docs/network.md` describes the design.
//!
//! What a program sends is carried, on its own thread, to a link or to the socket that receives
//! it. A thread for each driver takes what its links receive, and the first also runs the timers.
//!
//! Locks are taken in this order: a socket, a TCP connection, a listener, ports, flows, a device.
//! A device's neighbours and the flows that it tracks have a lock each, and never both are held.
//! Those of the topology, the timers and memory come last. A packet is delivered locally only by a
//! thread that holds none, except between the two ends of one connection.

#![no_std]
#![forbid(unsafe_code)]

mod admin;
mod alarm;
mod checksum;
pub mod counters;
mod datagram;
pub mod dhcp;
mod ip;
pub mod link;
mod memory;
mod ports;
mod router;
mod secret;
pub mod socket;
mod tcp;
pub mod topology;

use alarm::Alarm;
use core::cell::Cell;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use counters::{Counter, Counters};
use mortise_fallible::{Box, Vec, try_box};
use mortise_interfaces::links::Links;
use mortise_interfaces::network::Network;
use mortise_interfaces::processes::{Pid, Privileges, Processes};
use mortise_service::{Context, Error, Instant, Mutex, Result, Service};

/// The service.
pub struct Server {
    peers: Peers,
    alarm: Alarm,
    secret: secret::Secret,
    memory: memory::Memory,
    topology: topology::Shared,
    /// What has happened to packets, on all interfaces.
    pub counters: Counters,
    drivers: Vec<link::Driver>,
    /// How many threads have begun.
    threads: AtomicUsize,
    fragments: Mutex<ip::Fragments>,
    errors: ip::ErrorBudget,
    dhcp: Mutex<dhcp::Clients>,
    loans: Mutex<router::Loans>,
    sockets: socket::Registry,
    stations: admin::Stations,
    /// These two are on the heap, since the service is built on a stack and moved several times.
    tcp: Box<tcp::Tables>,
    datagrams: Box<datagram::Tables>,
}

/// Whom it calls.
pub struct Peers {
    /// For a caller's privileges.
    pub proc: &'static dyn Processes,
    /// The drivers of its links, which are numbered in this order.
    pub links: &'static [&'static dyn Links],
}

/// The service, as one call or one round of its thread sees it.
pub struct Call<'a> {
    /// The service.
    pub net: &'a Server,
    /// The caller.
    pub cx: &'a Context,
    now: Cell<Instant>,
}

impl Call<'_> {
    /// The time. The clock is read once, and only if it is needed.
    pub fn now(&self) -> Instant {
        if self.now.get() == Instant::NEVER {
            self.now.set(self.cx.now());
        }
        self.now.get()
    }

    /// Fails with `PERM` unless the caller has `privileges`.
    pub fn require(&self, privileges: Privileges) -> Result<()> {
        let caller = self.net.peers.proc.describe(self.cx, Pid::of_caller(self.cx))?;
        caller.credentials.has(privileges).then_some(()).ok_or(Error::PERM)
    }

    /// Runs the timers that are due, and returns when the next is.
    fn run_timers(&self) -> Instant {
        if self.net.alarm.take_due(self) {
            self.expire_connections();
            self.expire_neighbours();
            self.expire_fragments();
            self.expire_leases();
            self.expire_flows();
        }
        self.net.alarm.due()
    }

    fn count(&self, counter: Counter) {
        self.net.counters.add(counter, 1);
    }
}

impl Server {
    /// Begins a call.
    pub fn call<'a>(&'a self, cx: &'a Context) -> Call<'a> {
        Call { net: self, cx, now: Cell::new(Instant::NEVER) }
    }

    /// One round of each of the service's threads. Returns when the next is needed, if no packet
    /// arrives before.
    pub fn poll(&self, cx: &Context) -> Instant {
        let next = self.drivers.iter().map(|driver| driver.round(self, cx)).min();
        next.unwrap_or(Instant::NEVER).min(self.call(cx).run_timers())
    }
}

impl Service for Server {
    type Interface = dyn Network;
    type Peers = Peers;
    const HAS_THREAD: bool = true;

    fn start(cx: &Context, peers: Peers) -> Result<Self> {
        let mut topology = topology::Topology::with_loopback()?;
        let drivers = link::Driver::attach_all(cx, peers.links, &mut topology)?;
        Ok(Self {
            peers,
            alarm: Alarm::new(cx)?,
            secret: secret::Secret::new(cx),
            memory: memory::Memory::new(cx)?,
            topology: topology::Shared::new(cx, topology)?,
            counters: Counters::default(),
            drivers,
            threads: 0.into(),
            fragments: Mutex::default(),
            errors: ip::ErrorBudget::default(),
            dhcp: Mutex::default(),
            loans: Mutex::default(),
            sockets: socket::Registry::new(cx),
            stations: admin::Stations::default(),
            tcp: try_box(tcp::Tables::default())?,
            datagrams: try_box(datagram::Tables::default())?,
        })
    }

    fn run(&'static self, cx: &Context) -> Result<()> {
        let number = self.threads.fetch_add(1, Relaxed);
        if number + 1 < self.drivers.len() {
            cx.thread_start()?;
        }
        if let Some(driver) = self.drivers.get(number) {
            return driver.serve(self, cx);
        }
        loop {
            self.alarm.bell.sleep(cx, self.poll(cx))?;
        }
    }
}
