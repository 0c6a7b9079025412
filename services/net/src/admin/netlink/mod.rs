//! Sockets of `NETLINK_ROUTE`. A request is served as it is sent, and its whole answer is queued.
//!
//! The list of stations is locked before any one of them.

mod addresses;
mod links;
mod message;
mod neighbours;
mod news;
mod requests;
mod routes;

use crate::Call;
use crate::memory::Charge;
use crate::socket::{Family, Identity, Protocol, Sinks, give, integer};
use linux_raw_sys::net::*;
use linux_raw_sys::netlink::{NETLINK_ADD_MEMBERSHIP, NETLINK_DROP_MEMBERSHIP, NETLINK_ROUTE};
use mortise_fallible::{Arc, HashMap, Vec, VecDeque, try_box};
use mortise_interfaces::sockets::{Kind, Queue, Receipt, Received, SendFlags, Side, Socket, Wish};
use mortise_service::{Error, Mutex, Readiness, Result, Sink, Source, Token};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The sizes that a socket's buffers can have. They start with the largest.
const BUFFER_BYTES: core::ops::RangeInclusive<usize> = 4608..=208 << 10;

/// `struct sockaddr_nl`. Port zero is this service.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Address {
    family: u16,
    _gap: u16,
    port: u32,
    groups: u32,
}

impl Address {
    fn new(port: u32, groups: u32) -> Self {
        Self { family: AF_NETLINK as u16, _gap: 0, port, groups }
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let address = Self::read_from_prefix(bytes).map(|(address, _)| address).ok();
        address.filter(|address| u32::from(address.family) == AF_NETLINK).ok_or(Error::INVAL)
    }

    /// Programs cannot send to each other.
    fn check_target(bytes: &[u8]) -> Result<()> {
        let Self { port, groups, .. } = Self::parse(bytes)?;
        (port | groups == 0).then_some(()).ok_or(Error::PERM)
    }
}

/// The sockets that have a port.
#[derive(Default)]
pub struct Stations(Mutex<HashMap<u32, Arc<Station>>>);

struct Station {
    identity: Identity,
    kind: Kind,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Zero until it is bound.
    port: u32,
    groups: u32,
    queue: VecDeque<Datagram>,
    queued_bytes: usize,
    receive_bytes: usize,
    send_bytes: usize,
    /// Something was dropped, and the program has not been told.
    is_overrun: bool,
    is_closed: bool,
}

struct Datagram {
    bytes: Vec<u8>,
    groups: u32,
    _charge: Charge,
}

impl Station {
    /// Queues all of `datagrams`, unless the queue is full already.
    fn deliver(&self, call: &Call, groups: u32, datagrams: Result<Vec<Vec<u8>>>) {
        let state = &mut *self.state.lock(call.cx);
        let room = (state.queued_bytes < state.receive_bytes).then_some(()).ok_or(Error::NOBUFS);
        let queued = room.and(datagrams).and_then(|datagrams| {
            datagrams.into_iter().try_for_each(|bytes| {
                let (length, _charge) =
                    (bytes.len(), Charge::new(self.identity.account(), bytes.len())?);
                state.queue.push_back(Datagram { bytes, groups, _charge })?;
                state.queued_bytes += length;
                Ok(())
            })
        });
        state.is_overrun |= queued.is_err();
        self.publish(call, state);
    }

    fn publish(&self, call: &Call, state: &State) {
        let mut readiness = Readiness::WRITABLE;
        readiness.set(Readiness::READABLE, !state.queue.is_empty());
        readiness.set(Readiness::ERROR, state.is_overrun);
        if !state.is_closed {
            call.cx.publish(self.identity.token, readiness);
        }
    }
}

pub struct NetlinkSocket(Arc<Station>);

impl NetlinkSocket {
    pub fn open(call: &Call, kind: Kind, protocol: u32) -> Result<Socket> {
        match (kind, protocol) {
            (Kind::Stream | Kind::Sequenced, _) => return Err(Error::SOCKTNOSUPPORT),
            (_, NETLINK_ROUTE) => {}
            _ => return Err(Error::PROTONOSUPPORT),
        }
        call.open_socket(Family::V4, |identity| {
            let (receive_bytes, send_bytes) = (*BUFFER_BYTES.end(), *BUFFER_BYTES.end());
            let state = State { receive_bytes, send_bytes, ..State::default() };
            call.cx.publish(identity.token, Readiness::WRITABLE);
            Ok(try_box(Self(Arc::new(Station { identity, kind, state: Mutex::new(state) })?))?)
        })
    }

    /// Takes `port` unless it has one, and returns the one that it has. Zero asks for the caller's
    /// process id, or as on Linux for a negative number if that is taken.
    fn take_port(&self, call: &Call, port: u32) -> Result<u32> {
        let mut stations = call.net.stations.0.lock(call.cx);
        let mut state = self.0.state.lock(call.cx);
        if state.port == 0 && !state.is_closed {
            let spare = [call.cx.caller.identity.client]
                .into_iter()
                .chain((1 << 31..u32::MAX - 4096).rev());
            let mut candidates = [port].into_iter().chain(spare.take_while(|_| port == 0));
            let free = candidates.find(|&port| port != 0 && !stations.contains_key(&port));
            let free = free.ok_or(Error::ADDRINUSE)?;
            stations.insert(free, self.0.clone())?;
            state.port = free;
        }
        Ok(state.port)
    }
}

impl Protocol for NetlinkSocket {
    fn bind(&self, call: &Call, address: &[u8]) -> Result<()> {
        let Address { port, groups, .. } = Address::parse(address)?;
        if ![0, self.take_port(call, port)?].contains(&port) {
            return Err(Error::INVAL);
        }
        self.0.state.lock(call.cx).groups = groups;
        Ok(())
    }

    fn connect(&self, call: &Call, address: &[u8]) -> Result<()> {
        Address::check_target(address).and_then(|()| self.take_port(call, 0).map(drop))
    }

    fn address(&self, call: &Call, side: Side, into: Sink<'_>) -> Result<usize> {
        let state = self.0.state.lock(call.cx);
        let address = if side == Side::Local {
            Address::new(state.port, state.groups)
        } else {
            Address::new(0, 0)
        };
        give(call, address.as_bytes(), into).map(|_| size_of::<Address>())
    }

    fn send(
        &self,
        call: &Call,
        flags: SendFlags,
        address: &[u8],
        _: &[u8],
        from: Source<'_>,
    ) -> Result<usize> {
        if flags.contains(SendFlags::OUT_OF_BAND) {
            return Err(Error::OPNOTSUPP);
        }
        if !address.is_empty() {
            Address::check_target(address)?;
        }
        if from.len() > self.0.state.lock(call.cx).send_bytes {
            return Err(Error::MSGSIZE);
        }
        let (port, mut bytes) = (self.take_port(call, 0)?, Vec::new());
        bytes.resize_with(from.len(), || 0)?;
        call.cx.copy_all(&mut bytes[..], from)?;
        for request in message::requests(&bytes) {
            self.0.deliver(call, 0, call.serve_request(port, &request));
        }
        Ok(bytes.len())
    }

    fn receive(&self, call: &Call, wish: Wish, into: Sinks<'_>) -> Result<Received> {
        if wish.queue != Queue::Data {
            return Err(Error::OPNOTSUPP);
        }
        let state = &mut *self.0.state.lock(call.cx);
        if core::mem::take(&mut state.is_overrun) {
            self.0.publish(call, state);
            return Err(Error::NOBUFS);
        }
        let Datagram { bytes, groups, .. } = state.queue.front().ok_or(Error::AGAIN)?;
        let (message_bytes, address_bytes) = (bytes.len(), size_of::<Address>());
        give(call, Address::new(0, *groups).as_bytes(), into.address)?;
        let copied_bytes = give(call, bytes, into.data)?;
        if wish.receipt == Receipt::Take {
            state.queue.pop_front();
            state.queued_bytes -= message_bytes;
            self.0.publish(call, state);
        }
        Ok(Received { copied_bytes, message_bytes, address_bytes, ..Received::default() })
    }

    fn queued_bytes(&self, _: &Call, _: Side) -> Result<usize> {
        Err(Error::NOTTY)
    }

    fn option(&self, call: &Call, level: u32, name: u32, into: Sink<'_>) -> Result<usize> {
        let state = &mut *self.0.state.lock(call.cx);
        let value = match (level, name) {
            (SOL_SOCKET, SO_TYPE) if self.0.kind == Kind::Raw => SOCK_RAW,
            (SOL_SOCKET, SO_TYPE) => SOCK_DGRAM,
            (SOL_SOCKET, SO_DOMAIN) => AF_NETLINK,
            (SOL_SOCKET, SO_PROTOCOL) => NETLINK_ROUTE,
            (SOL_SOCKET, SO_ACCEPTCONN) => 0,
            (SOL_SOCKET, SO_RCVBUF) => state.receive_bytes as u32,
            (SOL_SOCKET, SO_SNDBUF) => state.send_bytes as u32,
            (SOL_SOCKET, SO_ERROR) => {
                let was_overrun = core::mem::take(&mut state.is_overrun);
                self.0.publish(call, state);
                if was_overrun { Error::NOBUFS.errno().into() } else { 0 }
            }
            _ => return Err(Error::NOPROTOOPT),
        };
        give(call, value.as_bytes(), into)
    }

    fn set_option(&self, call: &Call, level: u32, name: u32, value: &[u8]) -> Result<()> {
        let value = integer(value)?.cast_unsigned();
        let bytes = (2 * value as usize).clamp(*BUFFER_BYTES.start(), *BUFFER_BYTES.end());
        let group = || 1u32.checked_shl(value.wrapping_sub(1)).ok_or(Error::INVAL);
        if (level, name) == (SOL_NETLINK, NETLINK_ADD_MEMBERSHIP) {
            self.take_port(call, 0)?;
        }
        let mut state = self.0.state.lock(call.cx);
        match (level, name) {
            (SOL_SOCKET, SO_RCVBUF) => state.receive_bytes = bytes,
            (SOL_SOCKET, SO_SNDBUF) => state.send_bytes = bytes,
            (SOL_NETLINK, NETLINK_ADD_MEMBERSHIP) => state.groups |= group()?,
            (SOL_NETLINK, NETLINK_DROP_MEMBERSHIP) => state.groups &= !group()?,
            _ => return Err(Error::NOPROTOOPT),
        }
        Ok(())
    }

    fn close(&self, call: &Call) {
        let mut stations = call.net.stations.0.lock(call.cx);
        let mut state = self.0.state.lock(call.cx);
        stations.remove(&state.port);
        state.is_closed = true;
    }

    fn token(&self) -> Token {
        self.0.identity.token
    }
}
