//! Unix sockets. This file gives them their names: handles, and the addresses that they are bound to.
//!
//! Locks nest in this order: the bound names, a socket, a beacon or the handles. Only connecting
//! holds several sockets: the client, then the listener, then the new one.

mod address;
mod beacon;
mod inbox;
mod options;
mod socket;
mod transfer;

use crate::Server;
use address::{Key, Name, UNNAMED};
use core::fmt::Write;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::net::{AF_UNIX, AF_UNSPEC, SOL_SOCKET};
use mortise_fallible::{Arc, HashMap, Vec};
use mortise_interfaces::sockets::{
    self, Envelope, Kind, NodeKey, Queue, Received, SendFlags, Shutdown, Side, Sockets, Ticket,
    Wish,
};
use mortise_service::{Context, Error, Handle, HandleTable, Mutex, Result, Short, Sink, Source};
use socket::Socket;

/// How many addresses there are for sockets that ask for any: five hexadecimal digits.
const AUTOMATIC_NAMES: u32 = 1 << 20;

/// The sockets that can be reached from outside.
pub struct Registry {
    open: HandleTable<Socket>,
    bound: Mutex<Bound>,
}

#[derive(Default)]
struct Bound {
    sockets: HashMap<Key, Arc<Socket>>,
    last_automatic: u32,
}

impl Bound {
    fn unused_address(&mut self, kind: Kind) -> Result<Short<8>> {
        for _ in 0..AUTOMATIC_NAMES {
            self.last_automatic = (self.last_automatic + 1) % AUTOMATIC_NAMES;
            let mut address = Short::new(&UNNAMED);
            write!(address, "\0{:05x}", self.last_automatic)?;
            if !self.sockets.contains_key(&Key::new(kind, &address, None)?) {
                return Ok(address);
            }
        }
        Err(Error::NOSPC)
    }
}

impl Registry {
    pub fn new(cx: &Context) -> Self {
        Self { open: HandleTable::new(cx), bound: Mutex::default() }
    }

    /// Binds to `address`. The bare family asks for any address, unless there is one already.
    fn bind(
        &self,
        cx: &Context,
        socket: &Arc<Socket>,
        address: &[u8],
        node: Option<NodeKey>,
    ) -> Result<()> {
        let mut bound = self.bound.lock(cx);
        let mut state = socket.state.lock(cx);
        let is_automatic = address == UNNAMED;
        if state.name.is_some() {
            return if is_automatic { Ok(()) } else { Err(Error::INVAL) };
        }
        let address = if is_automatic { &bound.unused_address(socket.kind)? } else { address };
        let name = Arc::new(Name::new(socket.kind, address, node)?)?;
        if bound.sockets.contains_key(&name.key) {
            return Err(Error::ADDRINUSE);
        }
        bound.sockets.insert(Key::new(socket.kind, address, node)?, socket.clone())?;
        state.name = Some(name);
        Ok(())
    }

    /// Gives an address to a socket with `SO_PASSCRED`, as Linux does before it calls on another.
    fn introduce(&self, cx: &Context, socket: &Arc<Socket>) -> Result<()> {
        let state = socket.state.lock(cx);
        let is_needed = state.name.is_none() && state.options.passes_credentials();
        drop(state);
        if is_needed { self.bind(cx, socket, &UNNAMED, None) } else { Ok(()) }
    }

    fn unbind(&self, cx: &Context, socket: &Arc<Socket>) {
        let Some(name) = socket.state.lock(cx).name.clone() else { return };
        let sockets = &mut self.bound.lock(cx).sockets;
        // An accepted socket only shares its listener's name.
        if sockets.get(&name.key).is_some_and(|bound| Arc::ptr_eq(bound, socket)) {
            sockets.remove(&name.key);
        }
    }

    fn find(
        &self,
        cx: &Context,
        kind: Kind,
        address: &[u8],
        node: Option<NodeKey>,
    ) -> Result<Arc<Socket>> {
        let key = Key::new(kind, address, node)?;
        let socket = self.bound.lock(cx).sockets.get(&key).cloned().ok_or(Error::CONNREFUSED)?;
        if socket.kind == kind { Ok(socket) } else { Err(Error::PROTOTYPE) }
    }

    /// The socket at one `side` of `handle`.
    fn end(&self, cx: &Context, handle: Handle, side: Side) -> Result<Arc<Socket>> {
        let socket = self.open.get(cx, handle)?;
        match side {
            Side::Local => Ok(socket),
            Side::Peer => socket.state.lock(cx).peer().cloned().ok_or(Error::NOTCONN),
        }
    }
}

impl Server {
    fn hand_out(&self, cx: &Context, socket: &Arc<Socket>) -> Result<sockets::Socket> {
        let handle = self.sockets.open.insert(cx, socket.clone())?;
        let inode = self.next_id.fetch_add(1, Relaxed);
        Ok(sockets::Socket { handle, token: socket.beacon.token, inode })
    }
}

fn check_level(level: u32) -> Result<()> {
    if level == SOL_SOCKET { Ok(()) } else { Err(Error::OPNOTSUPP) }
}

impl Sockets for Server {
    fn socket(
        &self,
        cx: &Context,
        family: u16,
        kind: Kind,
        protocol: u32,
    ) -> Result<sockets::Socket> {
        match (family.into(), protocol) {
            (AF_UNIX, 0 | AF_UNIX) => {
                let kind = if kind == Kind::Raw { Kind::Datagram } else { kind };
                let socket = Socket::new(cx, kind)?;
                self.hand_out(cx, &socket).inspect_err(|_| socket.beacon.extinguish(cx))
            }
            (AF_UNIX, _) => Err(Error::PROTONOSUPPORT),
            _ => Err(Error::AFNOSUPPORT),
        }
    }

    fn socket_pair(
        &self,
        cx: &Context,
        family: u16,
        kind: Kind,
        protocol: u32,
    ) -> Result<(sockets::Socket, sockets::Socket)> {
        let first = self.socket(cx, family, kind, protocol)?;
        let second = match self.socket(cx, family, kind, protocol) {
            Ok(second) => second,
            Err(error) => return self.release(cx, first.handle).and(Err(error)),
        };
        let open = &self.sockets.open;
        let (one, other) = (open.get(cx, first.handle)?, open.get(cx, second.handle)?);
        one.pair_with(cx, &other);
        other.pair_with(cx, &one);
        Ok((first, second))
    }

    fn bind(
        &self,
        cx: &Context,
        socket: Handle,
        address: &[u8],
        node: Option<NodeKey>,
    ) -> Result<()> {
        self.sockets.bind(cx, &self.sockets.open.get(cx, socket)?, address, node)
    }

    fn listen(&self, cx: &Context, socket: Handle, backlog: u32) -> Result<()> {
        self.sockets.open.get(cx, socket)?.listen(cx, backlog)
    }

    fn accept(
        &self,
        cx: &Context,
        socket: Handle,
        peer: Sink<'_>,
    ) -> Result<(sockets::Socket, usize)> {
        let accepted =
            self.sockets.open.get(cx, socket)?.accept(cx, |socket| self.hand_out(cx, socket))?;
        match self.address(cx, accepted.handle, Side::Peer, peer) {
            Ok(length) => Ok((accepted, length)),
            Err(error) => self.release(cx, accepted.handle).and(Err(error)),
        }
    }

    fn connect(
        &self,
        cx: &Context,
        socket: Handle,
        address: &[u8],
        node: Option<NodeKey>,
    ) -> Result<()> {
        let socket = self.sockets.open.get(cx, socket)?;
        let is_datagram = socket.kind == Kind::Datagram;
        if is_datagram && address.starts_with(&(AF_UNSPEC as u16).to_ne_bytes()) {
            return socket.aim(cx, None);
        }
        let target = self.sockets.find(cx, socket.kind, address, node)?;
        self.sockets.introduce(cx, &socket)?;
        if is_datagram { socket.aim(cx, Some(target)) } else { target.take_call(cx, &socket) }
    }

    fn shut_down(&self, cx: &Context, socket: Handle, directions: Shutdown) -> Result<()> {
        self.sockets.open.get(cx, socket)?.shut_down(cx, directions & Shutdown::all());
        Ok(())
    }

    fn address(&self, cx: &Context, socket: Handle, side: Side, into: Sink<'_>) -> Result<usize> {
        let name = self.sockets.end(cx, socket, side)?.state.lock(cx).name.clone();
        let address = name.as_ref().map_or(&UNNAMED[..], |name| &name.address);
        let fitting = address.len().min(into.len());
        cx.copy_all(into, &address[..fitting]).map(|()| address.len())
    }

    fn send(
        &self,
        cx: &Context,
        socket: Handle,
        envelope: Envelope,
        address: &[u8],
        _control: &[u8],
        from: Source<'_>,
    ) -> Result<usize> {
        if envelope.flags.contains(SendFlags::OUT_OF_BAND) {
            return Err(Error::OPNOTSUPP);
        }
        let socket = self.sockets.open.get(cx, socket)?;
        let target = match socket.kind {
            _ if address.is_empty() => None,
            Kind::Datagram | Kind::Raw => {
                Some(self.sockets.find(cx, socket.kind, address, envelope.node)?)
            }
            Kind::Sequenced => None,
            Kind::Stream if socket.state.lock(cx).peer().is_some() => return Err(Error::ISCONN),
            Kind::Stream => return Err(Error::OPNOTSUPP),
        };
        if socket.kind != Kind::Stream {
            self.sockets.introduce(cx, &socket)?;
        }
        socket.send(cx, target, envelope, from)
    }

    fn receive(
        &self,
        cx: &Context,
        socket: Handle,
        Wish { queue, receipt }: Wish,
        address: Sink<'_>,
        _control: Sink<'_>,
        into: Sink<'_>,
    ) -> Result<Received> {
        if queue == Queue::Urgent {
            return Err(Error::OPNOTSUPP);
        }
        self.sockets.open.get(cx, socket)?.receive(cx, receipt, address, into)
    }

    fn queued_bytes(&self, cx: &Context, socket: Handle, side: Side) -> Result<usize> {
        let socket = match self.sockets.end(cx, socket, side) {
            Err(Error::NOTCONN) => return Ok(0),
            result => result?,
        };
        let state = socket.state.lock(cx);
        match state.role {
            socket::Role::Listening(_) => Err(Error::INVAL),
            _ => Ok(state.inbox.unread_bytes()),
        }
    }

    fn option(
        &self,
        cx: &Context,
        socket: Handle,
        level: u32,
        name: u32,
        into: Sink<'_>,
    ) -> Result<usize> {
        check_level(level)?;
        let value = self.sockets.open.get(cx, socket)?.option(cx, name)?;
        let fitting = value.len().min(into.len());
        cx.copy_all(into, &value[..fitting]).map(|()| fitting)
    }

    fn set_option(
        &self,
        cx: &Context,
        socket: Handle,
        level: u32,
        name: u32,
        value: &[u8],
    ) -> Result<()> {
        check_level(level)?;
        self.sockets.open.get(cx, socket)?.state.lock(cx).options.set(name, value)
    }

    fn tickets(&self, cx: &Context, socket: Handle, mut into: Sink<'_>) -> Result<usize> {
        let mut tickets = Vec::new();
        self.sockets.open.get(cx, socket)?.tickets(cx, &mut tickets)?;
        tickets.truncate(into.len() / size_of::<u64>());
        for Ticket(word) in &tickets {
            cx.copy_all(into.reborrow(), &word.to_ne_bytes()[..])?;
            into = into.skip(size_of::<u64>());
        }
        Ok(tickets.len())
    }

    fn release(&self, cx: &Context, handle: Handle) -> Result<Option<Ticket>> {
        let socket = self.sockets.open.get(cx, handle)?;
        self.sockets.unbind(cx, &socket);
        let ticket = socket.release(cx);
        if ticket.is_none() {
            self.sockets.open.remove(cx, handle)?;
        }
        Ok(ticket)
    }
}
