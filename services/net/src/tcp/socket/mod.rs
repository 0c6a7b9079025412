//! A TCP socket: unconnected, listening, or the holder of one end.

use super::Flow;
use super::connection::Grip;
use super::end::{End, Owner};
use super::listener::Listener;
use super::machine::State;
use crate::Call;
use crate::counters::Counter;
use crate::ports::Binding;
use crate::socket::{Destination, Endpoint, Identity, Options, Protocol, Sinks, Switches};
use crate::topology::Cast;
use mortise_fallible::{Arc, Box, try_box};
use mortise_interfaces::sockets::{Queue, Received, SendFlags, Shutdown, Side, Socket, Wish};
use mortise_service::{Error, Mutex, Readiness, Result, Sink, Source, Token};

mod options;

/// What Linux says of a socket that is neither connected nor listening.
const IDLE: Readiness = Readiness::WRITABLE.union(Readiness::HANG_UP);

pub struct TcpSocket {
    identity: Identity,
    inner: Mutex<Inner>,
}

struct Inner {
    options: Options,
    /// What it has been bound to. The port is zero if it has no `binding`.
    local: Endpoint,
    binding: Option<Binding>,
    role: Role,
}

enum Role {
    Idle,
    Listening(Arc<Listener>),
    /// `connect` has yet to report the outcome.
    Connecting(Grip),
    Connected(Grip),
}

impl Inner {
    fn grip(&self) -> Result<&Grip> {
        match &self.role {
            Role::Connecting(grip) | Role::Connected(grip) => Ok(grip),
            Role::Idle | Role::Listening(_) => Err(Error::NOTCONN),
        }
    }
}

impl TcpSocket {
    pub fn open(call: &Call, identity: Identity) -> Result<Box<dyn Protocol>> {
        call.cx.publish(identity.token, IDLE);
        Ok(Self::idle(identity)?)
    }

    fn idle(identity: Identity) -> Result<Box<Self>> {
        let inner = Inner {
            options: Options::default(),
            local: identity.family.nowhere(),
            binding: None,
            role: Role::Idle,
        };
        Ok(try_box(Self { identity, inner: Mutex::new(inner) })?)
    }

    fn claim(&self, call: &Call, inner: &mut Inner, local: Endpoint) -> Result<()> {
        let terms = inner.options.terms(&self.identity, local.address);
        let binding = call.net.tcp.ports.bind(call, local.port, terms, None)?;
        (inner.local, inner.binding) = (Endpoint { port: binding.port, ..local }, Some(binding));
        Ok(())
    }

    /// Ends its listening or its connection at once.
    fn disconnect(&self, call: &Call, inner: &mut Inner) {
        match core::mem::replace(&mut inner.role, Role::Idle) {
            Role::Idle => {}
            Role::Listening(listener) => listener.close(call),
            Role::Connecting(grip) | Role::Connected(grip) => grip.abandon(call),
        }
        call.cx.publish(self.identity.token, IDLE);
    }

    fn dial(&self, call: &Call, inner: &Inner, to: Destination) -> Result<Grip> {
        let (ports, options) = (&call.net.tcp.ports, inner.options);
        let path =
            call.topology().path(to.endpoint.address, options.hints(inner.local.address, to)?)?;
        if path.cast != Cast::Unicast || path.source.is_unspecified() {
            return Err(Error::NETUNREACH);
        }
        let local = Endpoint { address: path.source, ..inner.local };
        let flow = Flow { local, remote: Endpoint { address: path.target, ..to.endpoint } };
        Grip::open(call, |grip| {
            let owner = Owner {
                account: self.identity.account(),
                family: self.identity.family,
                shelf: grip.shelf(),
            };
            let mut end = End::new(call, owner, options, flow, path)?;
            if let Some(binding) = &inner.binding {
                call.list_flow(flow, grip)?.then_some(()).ok_or(Error::ADDRNOTAVAIL)?;
                end.binding = ports.share(call, binding);
            } else {
                let takes = |port| {
                    end.flow.local.port = port;
                    Ok(end.flow.local != flow.remote && call.list_flow(end.flow, grip)?)
                };
                let binding =
                    ports.bind_outgoing(call, options.terms(&self.identity, local.address), takes);
                end.binding = Some(binding.inspect_err(|_| call.unlist_flow(&end.flow, grip))?);
            }
            call.count(Counter::TcpActiveOpens);
            end.attach(&self.identity);
            Ok(end)
        })
    }

    /// Says how connecting has gone, and after failure lets the socket try again.
    fn conclude(&self, call: &Call, inner: &mut Inner, grip: Grip) -> Result<()> {
        let outcome = grip.look(call, |end| match end.machine.state {
            State::SynSent | State::SynReceived => Err(Error::ALREADY),
            // A connection that was made and has ended since leaves its news to other calls.
            State::Closed if !end.machine.was_established() => {
                Err(end.machine.error.take().unwrap_or(Error::CONNABORTED))
            }
            _ => Ok(()),
        });
        match outcome {
            Ok(()) => inner.role = Role::Connected(grip),
            Err(Error::ALREADY) => {}
            Err(_) => self.disconnect(call, inner),
        }
        outcome
    }
}

impl Protocol for TcpSocket {
    fn bind(&self, call: &Call, address: &[u8]) -> Result<()> {
        let inner = &mut *self.inner.lock(call.cx);
        let mut options = inner.options;
        let local = options.admit_local(call, self.identity.family, address)?;
        if inner.binding.is_some() || !matches!(inner.role, Role::Idle) {
            return Err(Error::INVAL);
        }
        if local.port == 0 && options.has(Switches::BIND_WITHOUT_PORT) {
            inner.local = local;
        } else {
            self.claim(call, inner, local)?;
        }
        inner.options = options;
        Ok(())
    }

    fn listen(&self, call: &Call, backlog: u32) -> Result<()> {
        let inner = &mut *self.inner.lock(call.cx);
        if matches!(inner.role, Role::Idle) {
            if inner.binding.is_none() {
                self.claim(call, inner, inner.local)?;
            }
            let binding = inner.binding.as_ref().ok_or(Error::INVAL)?;
            let listener = Listener::new(&self.identity, inner.options, inner.local, binding)?;
            let mut terms = inner.options.terms(&self.identity, inner.local.address);
            terms.listens = true;
            call.net.tcp.ports.offer(call, binding, terms, listener.clone())?;
            inner.role = Role::Listening(listener);
        }
        let Role::Listening(listener) = &inner.role else { return Err(Error::INVAL) };
        listener.set_backlog(call, backlog);
        Ok(())
    }

    fn accept(&self, call: &Call, peer: Sink<'_>) -> Result<(Socket, usize)> {
        let Role::Listening(listener) = &self.inner.lock(call.cx).role else {
            return Err(Error::INVAL);
        };
        let grip = listener.first(call).ok_or(Error::AGAIN)?;
        let (family, mut length) = (self.identity.family, 0);
        let socket = call.open_socket(family, |identity| {
            let mut socket = Self::idle(identity)?;
            let inner = socket.inner.get_mut();
            grip.act(call, |end| {
                length = family.write(call, end.flow.remote, end.path.device.index, peer)?;
                (inner.options, inner.local.address) =
                    (end.machine.options, end.flow.local.address);
                end.attach(&socket.identity);
                Ok(())
            })?;
            listener.take(call);
            inner.role = Role::Connected(grip);
            Ok(socket)
        })?;
        Ok((socket, length))
    }

    fn connect(&self, call: &Call, address: &[u8]) -> Result<()> {
        let inner = &mut *self.inner.lock(call.cx);
        if Destination::is_none(address)? {
            self.disconnect(call, inner);
            return Ok(());
        }
        match &inner.role {
            Role::Listening(_) | Role::Connected(_) => Err(Error::ISCONN),
            Role::Connecting(grip) => self.conclude(call, inner, grip.clone()),
            Role::Idle => {
                let to = self.identity.family.parse(address)?;
                inner.role = Role::Connecting(self.dial(call, inner, to)?);
                Err(Error::INPROGRESS)
            }
        }
    }

    fn shut_down(&self, call: &Call, directions: Shutdown) -> Result<()> {
        let inner = &mut *self.inner.lock(call.cx);
        if matches!(inner.role, Role::Listening(_)) {
            if directions.contains(Shutdown::RECEIVE) {
                self.disconnect(call, inner);
            }
            return Ok(());
        }
        inner.grip()?.act(call, |End { machine, .. }| {
            match machine.state {
                State::Closed | State::TimeWait => return Err(Error::NOTCONN),
                State::SynSent => machine.end(call, Some(Error::CONNRESET)),
                _ => machine.shut_down(directions),
            }
            Ok(())
        })
    }

    fn address(&self, call: &Call, side: Side, into: Sink<'_>) -> Result<usize> {
        let inner = self.inner.lock(call.cx);
        let (endpoint, interface) = match inner.grip() {
            Err(_) if side == Side::Local => (inner.local, inner.options.interface()),
            grip => grip?.look(call, |end| match side {
                Side::Local => Ok((end.flow.local, end.path.device.index)),
                Side::Peer
                    if end.machine.state.is_over() || end.machine.state == State::SynSent =>
                {
                    Err(Error::NOTCONN)
                }
                Side::Peer => Ok((end.flow.remote, end.path.device.index)),
            })?,
        };
        self.identity.family.write(call, endpoint, interface, into)
    }

    fn send(
        &self,
        call: &Call,
        flags: SendFlags,
        _: &[u8],
        _: &[u8],
        from: Source<'_>,
    ) -> Result<usize> {
        let inner = self.inner.lock(call.cx);
        inner.grip().or(Err(Error::PIPE))?.act(call, |end| end.machine.write(call, from, flags))
    }

    fn receive(&self, call: &Call, wish: Wish, into: Sinks<'_>) -> Result<Received> {
        let inner = self.inner.lock(call.cx);
        let count = match (wish.queue, inner.grip()) {
            (Queue::Data, grip) => {
                grip?.read(call, |machine| machine.read(call, wish.receipt, into.data))
            }
            (Queue::Urgent, Ok(grip)) => {
                grip.read(call, |machine| machine.read_urgent(call, wish.receipt, into.data))
            }
            (Queue::Urgent, Err(_)) => Err(Error::INVAL),
            (Queue::Errors, _) => Err(Error::AGAIN),
        }?;
        Ok(Received { copied_bytes: count, message_bytes: count, ..Received::default() })
    }

    fn queued_bytes(&self, call: &Call, side: Side) -> Result<usize> {
        self.measure(call, |machine| match side {
            Side::Local => machine.readable_bytes(),
            Side::Peer => machine.sender.queue.len(),
        })
    }

    fn inquire(&self, call: &Call, request: u32) -> Result<u32> {
        self.answer_inquiry(call, request)
    }

    fn option(&self, call: &Call, level: u32, name: u32, into: Sink<'_>) -> Result<usize> {
        self.read_option(call, level, name, into)
    }

    fn set_option(&self, call: &Call, level: u32, name: u32, value: &[u8]) -> Result<()> {
        self.write_option(call, level, name, value)
    }

    fn close(&self, call: &Call) {
        let inner = &mut *self.inner.lock(call.cx);
        match core::mem::replace(&mut inner.role, Role::Idle) {
            Role::Idle => {}
            Role::Listening(listener) => listener.close(call),
            Role::Connecting(grip) | Role::Connected(grip) => {
                let _ = grip.act(call, |end| {
                    end.detach();
                    end.machine.close(call);
                    Ok(())
                });
            }
        }
        inner
            .binding
            .take()
            .into_iter()
            .for_each(|binding| call.net.tcp.ports.release(call, binding));
    }

    fn token(&self) -> Token {
        self.identity.token
    }
}
