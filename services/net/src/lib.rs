//! TCP/IP. `docs/network.md` describes the design.
//!
//! What a program sends is carried, on its own thread, to a link or to the socket that receives
//! it. The service's one thread takes what links receive, and runs the timers.
//!
//! Locks are taken in this order: a socket, a TCP connection, a listener, ports, flows, a device.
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
mod secret;
pub mod socket;
mod tcp;
pub mod topology;

use alarm::Alarm;
use core::cell::Cell;
use core::time::Duration;
use counters::{Counter, Counters};
use mortise_fallible::{Box, try_box};
use mortise_interfaces::links::{Attachment, Link, Links};
use mortise_interfaces::network::Network;
use mortise_interfaces::processes::{Pid, Privileges, Processes};
use mortise_service::{Context, Error, Instant, Mutex, Result, Service};

/// How often a driver that has died is asked whether it is back.
const ATTACH_INTERVAL: Duration = Duration::from_millis(2);

/// The service.
pub struct Server {
    peers: Peers,
    alarm: Alarm,
    secret: secret::Secret,
    memory: memory::Memory,
    topology: topology::Shared,
    /// What has happened to packets, on all interfaces.
    pub counters: Counters,
    intake: Mutex<link::Intake>,
    fragments: Mutex<ip::Fragments>,
    errors: ip::ErrorBudget,
    dhcp: Mutex<dhcp::Clients>,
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
    /// The driver of its links.
    pub virtio_net: &'static dyn Links,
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

    fn count(&self, counter: Counter) {
        self.net.counters.add(counter, 1);
    }
}

impl Server {
    /// Begins a call.
    pub fn call<'a>(&'a self, cx: &'a Context) -> Call<'a> {
        Call { net: self, cx, now: Cell::new(Instant::NEVER) }
    }

    /// One round of the service's thread: a batch from each link, then the timers that are due.
    /// Returns when the next round is needed, if no packet arrives before.
    pub fn poll(&self, cx: &Context) -> Instant {
        let call = self.call(cx);
        let more = call.serve_links();
        if self.alarm.take_due(&call) {
            call.expire_connections();
            call.expire_neighbours();
            call.expire_fragments();
            call.expire_leases();
        }
        if more { Instant(0) } else { self.alarm.due() }
    }

    /// Keeps the timers running until the driver is back.
    fn reattach(&self, cx: &Context) -> Result<()> {
        self.alarm.ring_through(cx, cx.notification_new()?);
        loop {
            let driver = self.peers.virtio_net;
            let is_given_up = cx.peer_generation(driver) == Err(Error::IO);
            let retry = if is_given_up { Instant::NEVER } else { cx.now() + ATTACH_INTERVAL };
            // The pause comes first, or a driver whose notification is useless would have it spin.
            self.alarm.sleep(cx, self.poll(cx).min(retry))?;
            if let Ok(attachment) = driver.attach(cx, cx.unit()) {
                self.alarm.ring_through(cx, attachment.events);
                return Ok(());
            }
        }
    }
}

impl Service for Server {
    type Interface = dyn Network;
    type Peers = Peers;
    const HAS_THREAD: bool = true;

    fn start(cx: &Context, peers: Peers) -> Result<Self> {
        let attachment = match peers.virtio_net.attach(cx, cx.unit()) {
            // The driver has been given up, and loopback can do without it.
            Err(Error::IO) => Attachment { events: cx.notification_new()?, links: 0 },
            attachment => attachment?,
        };
        let mut topology = topology::Topology::with_loopback()?;
        for link in (0..attachment.links).map(Link) {
            topology.add_link(link, peers.virtio_net.properties(cx, link)?)?;
        }
        Ok(Self {
            peers,
            alarm: Alarm::new(attachment.events),
            secret: secret::Secret::new(cx),
            memory: memory::Memory::new(cx)?,
            topology: topology::Shared::new(cx, topology)?,
            counters: Counters::default(),
            intake: Mutex::new(link::Intake::new(attachment.links)?),
            fragments: Mutex::default(),
            errors: ip::ErrorBudget::default(),
            dhcp: Mutex::default(),
            sockets: socket::Registry::new(cx),
            stations: admin::Stations::default(),
            tcp: try_box(tcp::Tables::default())?,
            datagrams: try_box(datagram::Tables::default())?,
        })
    }

    fn run(&'static self, cx: &Context) -> Result<()> {
        loop {
            if self.alarm.sleep(cx, self.poll(cx)).is_err() {
                self.reattach(cx)?;
            }
        }
    }
}
