//! Sockets that carry messages: those of UDP, those that ping, and raw ones.

mod ancillary;
mod delivery;
mod inbox;
mod options;
mod send;

pub use send::seal_udp;

use crate::Call;
use crate::memory::Queue as Bytes;
use crate::ports::{Binding, Ports, Terms};
use crate::socket::{
    Destination, Endpoint, Family, Identity, Options, Protocol, Sinks, Summary, Switches,
};
use crate::topology::Cast;
use core::net::IpAddr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use inbox::Inbox;
use mortise_fallible::{Arc, Box, Vec, try_box};
use mortise_interfaces::sockets::{Queue, Received, SendFlags, Shutdown, Side, Wish};
use mortise_service::{Error, Mutex, Readiness, Result, Sink, Source, Token};
use smoltcp::wire::IpProtocol;

/// `IPPROTO_RAW`, whose sockets write their own headers and receive nothing.
const HEADERS_ONLY: IpProtocol = IpProtocol::Unknown(255);

/// UDP whose length says how much its checksum covers (RFC 3828). What is sent is covered whole.
pub const UDP_LITE: IpProtocol = IpProtocol::Unknown(136);

/// Linux's numbers for the states of a socket with a peer and without.
const CONNECTED: u8 = 1;
const UNCONNECTED: u8 = 7;

/// How packets find these sockets.
#[derive(Default)]
pub struct Tables {
    udp: Ports<Arc<Shared>>,
    udp_lite: Ports<Arc<Shared>>,
    /// The port of an echo is its identifier.
    echo: Ports<Arc<Shared>>,
    raw: Mutex<Vec<Arc<Shared>>>,
    /// The length of `raw`, so that a packet need not take its lock.
    raw_count: AtomicUsize,
}

impl Tables {
    fn udp_ports(&self, protocol: IpProtocol) -> &Ports<Arc<Shared>> {
        if protocol == UDP_LITE { &self.udp_lite } else { &self.udp }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    /// UDP, or [`UDP_LITE`].
    Udp(IpProtocol),
    Echo,
    Raw(IpProtocol),
}

impl Transport {
    fn is_udp(self) -> bool {
        matches!(self, Self::Udp(_))
    }
}

pub struct DatagramSocket(Arc<Shared>);

struct Shared {
    identity: Identity,
    transport: Transport,
    inner: Mutex<Inner>,
}

struct Inner {
    options: Options,
    /// What it has been bound to. The port is zero if it has no `binding`.
    local: Endpoint,
    binding: Option<Binding>,
    /// Whether the program chose the port, so that it outlasts a connection.
    keeps_port: bool,
    /// Its peer, and the address that it has towards that.
    peer: Option<(Destination, IpAddr)>,
    inbox: Inbox,
    /// What has come back as undeliverable, if the program has asked for that.
    errors: Inbox,
    error: Option<Error>,
    /// A message that is still being written.
    draft: Option<(send::Label, Bytes)>,
    /// The multicast groups that it has joined, each on an interface.
    groups: Vec<(IpAddr, u32)>,
    /// The types of ICMP that a raw socket does not want.
    blocked: [u32; 8],
    /// Where a raw socket of IPv6 has a checksum filled in.
    checksum_offset: Option<usize>,
    shut: Shutdown,
    /// `None` once it is closed.
    published: Option<Readiness>,
}

impl Inner {
    /// Its address, as a peer sees it.
    fn own(&self) -> Endpoint {
        Endpoint { address: self.peer.map_or(self.local.address, |(_, own)| own), ..self.local }
    }

    fn readiness(&self) -> Readiness {
        let mut ready = Readiness::WRITABLE;
        ready.set(Readiness::READABLE, !self.inbox.is_empty());
        ready.set(Readiness::ERROR, self.error.is_some() || !self.errors.is_empty());
        ready.set(Readiness::HANG_UP, self.shut.is_all());
        if self.shut.contains(Shutdown::RECEIVE) {
            ready |= Readiness::READABLE | Readiness::READ_HANG_UP;
        }
        ready
    }
}

impl Shared {
    /// Publishes its readiness, even if that is as it was.
    fn announce(&self, call: &Call, inner: &mut Inner) {
        if inner.published.is_some() {
            inner.published = Some(inner.readiness());
            call.cx.publish(self.identity.token, inner.readiness());
        }
    }

    fn publish(&self, call: &Call, inner: &mut Inner) {
        if inner.published != Some(inner.readiness()) {
            self.announce(call, inner);
        }
    }

    /// Fails with the error that the program has yet to be told, if there is one.
    fn take_error(&self, call: &Call, inner: &mut Inner) -> Result<()> {
        let Some(error) = inner.error.take() else { return Ok(()) };
        self.publish(call, inner);
        Err(error)
    }

    fn ports<'a>(&self, call: &Call<'a>) -> Option<&'a Ports<Arc<Self>>> {
        match self.transport {
            Transport::Udp(protocol) => Some(call.net.datagrams.udp_ports(protocol)),
            Transport::Echo => Some(&call.net.datagrams.echo),
            Transport::Raw(_) => None,
        }
    }

    fn protocol(&self) -> IpProtocol {
        match self.transport {
            Transport::Echo => self.identity.family.icmp(),
            Transport::Udp(protocol) | Transport::Raw(protocol) => protocol,
        }
    }

    /// Which packets it wants.
    fn terms(&self, inner: &Inner) -> Terms {
        let mut terms = inner.options.terms(&self.identity, inner.own().address);
        terms.is_dual &= self.transport.is_udp();
        terms.peer = inner.peer.map(|(peer, _)| match self.transport {
            Transport::Udp(_) => peer.endpoint,
            _ => Endpoint { port: 0, ..peer.endpoint },
        });
        terms
    }

    /// Brings its claim on a port up to date.
    fn restate(&self, call: &Call, inner: &Inner) {
        if let (Some(ports), Some(binding)) = (self.ports(call), &inner.binding) {
            ports.amend(call, binding, |claim| claim.terms = self.terms(inner));
        }
    }

    fn unbind(&self, call: &Call, inner: &mut Inner) {
        if let (Some(ports), Some(binding)) = (self.ports(call), inner.binding.take()) {
            ports.release(call, binding);
            inner.local.port = 0;
        }
    }

    fn summary(&self, call: &Call) -> Summary {
        let (inner, family) = (self.inner.lock(call.cx), self.identity.family);
        Summary {
            family,
            local: inner.own(),
            remote: inner.peer.map_or(family.nowhere(), |(peer, _)| peer.endpoint),
            state: if inner.peer.is_some() { CONNECTED } else { UNCONNECTED },
            sending_bytes: 0,
            receiving_bytes: inner.inbox.load(),
            user: self.identity.account().user,
            inode: self.identity.inode,
        }
    }
}

impl Call<'_> {
    pub(crate) fn udp_summaries(&self) -> Result<Vec<Summary>> {
        Ok(Vec::collect(
            self.net.datagrams.udp.targets(self)?.iter().map(|socket| socket.summary(self)),
        )?)
    }

    pub(crate) fn raw_summaries(&self) -> Result<Vec<Summary>> {
        let all = Vec::from_slice(&self.net.datagrams.raw.lock(self.cx))?;
        Ok(Vec::collect(all.iter().map(|socket| socket.summary(self)))?)
    }
}

impl DatagramSocket {
    pub fn open(
        call: &Call,
        identity: Identity,
        transport: Transport,
    ) -> Result<Box<dyn Protocol>> {
        let bytes = Bytes::new(identity.account(), call.net.memory.next_shelf());
        let mut inner = Inner {
            options: Options::default(),
            local: identity.family.nowhere(),
            binding: None,
            keeps_port: false,
            peer: None,
            errors: Inbox::new(bytes.sibling()),
            inbox: Inbox::new(bytes),
            error: None,
            draft: None,
            groups: Vec::new(),
            blocked: [0; 8],
            checksum_offset: None,
            shut: Shutdown::empty(),
            published: Some(Readiness::WRITABLE),
        };
        if let Transport::Raw(protocol) = transport {
            inner.local.port = u8::from(protocol).into();
            match (identity.family, protocol) {
                (Family::V4, HEADERS_ONLY) => inner.options.turn_on(Switches::HEADER_INCLUDED),
                (Family::V6, IpProtocol::Icmpv6) => inner.checksum_offset = Some(2),
                _ => {}
            }
        }
        call.cx.publish(identity.token, Readiness::WRITABLE);
        let socket =
            try_box(Self(Arc::new(Shared { identity, transport, inner: Mutex::new(inner) })?))?;
        if let Transport::Raw(_) = transport {
            let mut all = call.net.datagrams.raw.lock(call.cx);
            all.push(socket.0.clone())?;
            call.net.datagrams.raw_count.store(all.len(), Relaxed);
        }
        Ok(socket)
    }

    /// Takes `port`, or any if that is zero, unless it has one or its protocol has none.
    fn claim(&self, call: &Call, inner: &mut Inner, port: u16) -> Result<()> {
        if let (None, Some(ports)) = (&inner.binding, self.0.ports(call)) {
            let binding = ports.bind(call, port, self.0.terms(inner), Some(self.0.clone()))?;
            (inner.local.port, inner.binding) = (binding.port, Some(binding));
        }
        Ok(())
    }

    /// Reads the address of a peer. Only UDP lets a socket of IPv6 reach IPv4.
    fn destination(&self, address: &[u8]) -> Result<Destination> {
        let family = self.0.identity.family;
        if self.0.transport.is_udp() {
            return family.parse_loosely(address);
        }
        let to = family.parse(address)?;
        (Family::of(to.endpoint.address) == family).then_some(to).ok_or(Error::INVAL)
    }
}

impl Protocol for DatagramSocket {
    fn bind(&self, call: &Call, address: &[u8]) -> Result<()> {
        let inner = &mut *self.0.inner.lock(call.cx);
        let (old, mut options) = ((inner.options, inner.local), inner.options);
        let local = options.admit_local(call, self.0.identity.family, address)?;
        if inner.binding.is_some() {
            return Err(Error::INVAL);
        }
        (inner.options, inner.local.address) = (options, local.address);
        self.claim(call, inner, local.port).inspect_err(|_| (inner.options, inner.local) = old)?;
        inner.keeps_port = local.port != 0;
        Ok(())
    }

    fn connect(&self, call: &Call, address: &[u8]) -> Result<()> {
        let inner = &mut *self.0.inner.lock(call.cx);
        if Destination::is_none(address)? {
            inner.peer = None;
            if !inner.keeps_port {
                self.0.unbind(call, inner);
            }
        } else {
            let mut to = self.destination(address)?;
            let path = call
                .topology()
                .path(to.endpoint.address, inner.options.hints(inner.local.address, to)?)?;
            if path.cast == Cast::Broadcast && !inner.options.has(Switches::BROADCAST) {
                return Err(Error::ACCES);
            }
            self.claim(call, inner, 0).or(Err(Error::AGAIN))?;
            to.endpoint.address = path.target;
            inner.peer = Some((to, path.source));
        }
        self.0.restate(call, inner);
        Ok(())
    }

    /// As on Linux, it takes effect even where it fails.
    fn shut_down(&self, call: &Call, directions: Shutdown) -> Result<()> {
        let inner = &mut *self.0.inner.lock(call.cx);
        inner.shut |= directions;
        self.0.publish(call, inner);
        inner.peer.map(drop).ok_or(Error::NOTCONN)
    }

    fn address(&self, call: &Call, side: Side, into: Sink<'_>) -> Result<usize> {
        let inner = self.0.inner.lock(call.cx);
        let scope = inner.peer.map_or(0, |(peer, _)| peer.scope).max(inner.options.interface());
        let endpoint = match side {
            Side::Local => inner.own(),
            Side::Peer => inner
                .peer
                .map(|(peer, _)| peer.endpoint)
                .filter(|peer| peer.port != 0)
                .ok_or(Error::NOTCONN)?,
        };
        self.0.identity.family.write(call, endpoint, scope, into)
    }

    fn send(
        &self,
        call: &Call,
        flags: SendFlags,
        address: &[u8],
        control: &[u8],
        from: Source<'_>,
    ) -> Result<usize> {
        self.send_message(call, flags, address, control, from).map(|()| from.len())
    }

    fn receive(&self, call: &Call, wish: Wish, into: Sinks<'_>) -> Result<Received> {
        let (family, inner) = (self.0.identity.family, &mut *self.0.inner.lock(call.cx));
        let outcome = match wish.queue {
            Queue::Urgent if !self.0.transport.is_udp() => Err(Error::OPNOTSUPP),
            Queue::Errors => {
                let received =
                    inner.errors.receive(call, family, &inner.options, wish.receipt, into)?;
                inner.error = inner.errors.first_error();
                Ok(received)
            }
            Queue::Data | Queue::Urgent => {
                self.0.take_error(call, inner)?;
                match inner.inbox.receive(call, family, &inner.options, wish.receipt, into) {
                    Err(Error::AGAIN) if inner.shut.contains(Shutdown::RECEIVE) => {
                        Ok(Received::default())
                    }
                    outcome => outcome,
                }
            }
        };
        self.0.publish(call, inner);
        outcome
    }

    fn queued_bytes(&self, call: &Call, side: Side) -> Result<usize> {
        let inner = self.0.inner.lock(call.cx);
        Ok(match side {
            Side::Local => inner.inbox.first_bytes(),
            Side::Peer => inner.draft.as_ref().map_or(0, |(_, bytes)| bytes.len()),
        })
    }

    fn option(&self, call: &Call, level: u32, name: u32, into: Sink<'_>) -> Result<usize> {
        self.read_option(call, level, name, into)
    }

    fn set_option(&self, call: &Call, level: u32, name: u32, value: &[u8]) -> Result<()> {
        self.write_option(call, level, name, value)
    }

    fn close(&self, call: &Call) {
        let inner = &mut *self.0.inner.lock(call.cx);
        inner.published = None;
        self.0.unbind(call, inner);
        if let Transport::Raw(_) = self.0.transport {
            let mut all = call.net.datagrams.raw.lock(call.cx);
            all.retain(|other| !Arc::ptr_eq(other, &self.0));
            call.net.datagrams.raw_count.store(all.len(), Relaxed);
        }
    }

    fn token(&self) -> Token {
        self.0.identity.token
    }
}
