//! One socket: its state, and how its connections begin and end.
//!
//! Connected sockets hold each other. Closing one lets go of its peer, which ends the cycle.

use super::address::Name;
use super::beacon::{Beacon, Waiters};
use super::inbox::Inbox;
use super::options::Options;
use mortise_fallible::{Arc, Vec, VecDeque};
use mortise_interfaces::sockets::{Kind, Sender, Shutdown, Ticket};
use mortise_service::{Context, Error, Identity, Mutex, Readiness, Result};

/// Linux's `net.core.somaxconn`.
const MAX_BACKLOG: u32 = 4096;

pub struct Socket {
    pub kind: Kind,
    pub beacon: Arc<Beacon>,
    pub state: Mutex<State>,
}

pub struct State {
    pub role: Role,
    pub name: Option<Arc<Name>>,
    pub inbox: Inbox,
    /// Those who wait for room in the inbox or, if this is a listener, in the backlog.
    pub waiters: Waiters,
    pub shutdown: Shutdown,
    /// No more is delivered, and nobody can connect.
    pub closed: bool,
    /// The peer closed without having received everything.
    reset: bool,
    /// Who made the other end or, if this is a listener, this one.
    pub partner: Option<Sender>,
    pub options: Options,
}

pub enum Role {
    Unconnected,
    /// A listener stays one.
    Listening(Backlog),
    Connected(Arc<Socket>),
}

/// Connections that have not been accepted. They can be sent to already.
pub struct Backlog {
    pending: VecDeque<Arc<Socket>>,
    limit: usize,
}

impl State {
    pub fn peer(&self) -> Option<&Arc<Socket>> {
        if let Role::Connected(peer) = &self.role { Some(peer) } else { None }
    }

    /// Fails with `PERM` if this socket takes datagrams only from another than `sender`.
    pub fn admit(&self, sender: &Socket) -> Result<()> {
        let is_other = |peer: &Arc<Socket>| !core::ptr::eq(&**peer, sender);
        if self.peer().is_some_and(is_other) { Err(Error::PERM) } else { Ok(()) }
    }

    fn backlog(&mut self) -> Option<&mut Backlog> {
        if let Role::Listening(backlog) = &mut self.role { Some(backlog) } else { None }
    }
}

fn caller(cx: &Context) -> Sender {
    let Identity { client, user, group, .. } = cx.caller.identity;
    Sender { process: client, user, group }
}

impl Socket {
    /// An unconnected socket, which must end in [`Socket::release`].
    pub fn new(cx: &Context, kind: Kind) -> Result<Arc<Self>> {
        let beacon = Beacon::new(cx)?;
        let state = Mutex::new(State {
            role: Role::Unconnected,
            name: None,
            inbox: Inbox::new(kind),
            waiters: Waiters::default(),
            shutdown: Shutdown::empty(),
            closed: false,
            reset: false,
            partner: None,
            options: Options::default(),
        });
        let socket = Arc::new(Self { kind, beacon: beacon.clone(), state })
            .inspect_err(|_| beacon.extinguish(cx))?;
        socket.publish(cx, &socket.state.lock(cx));
        beacon.announce(cx, Readiness::WRITABLE);
        Ok(socket)
    }

    /// Publishes all but `WRITABLE`, which is up to the queue that this socket sends to.
    pub fn publish(&self, cx: &Context, state: &State) {
        let (filled, idle) = match &state.role {
            Role::Listening(backlog) => (!backlog.pending.is_empty(), false),
            Role::Unconnected => (!state.inbox.is_empty(), self.kind != Kind::Datagram),
            Role::Connected(_) => (!state.inbox.is_empty(), false),
        };
        let ended = state.shutdown.contains(Shutdown::RECEIVE);
        let mut readiness = Readiness::empty();
        readiness.set(Readiness::READABLE, filled || ended);
        readiness.set(Readiness::READ_HANG_UP, ended);
        readiness.set(Readiness::HANG_UP, idle || state.shutdown.is_all());
        readiness.set(Readiness::ERROR, state.reset);
        self.beacon.update(cx, Readiness::WRITABLE.complement(), readiness);
    }

    /// Fails, once, if the connection was reset.
    pub fn take_error(&self, cx: &Context, state: &mut State) -> Result<()> {
        if !core::mem::take(&mut state.reset) {
            return Ok(());
        }
        self.publish(cx, state);
        Err(Error::CONNRESET)
    }

    /// Makes this new socket one of a pair.
    pub fn pair_with(&self, cx: &Context, peer: &Arc<Self>) {
        let mut state = self.state.lock(cx);
        (state.role, state.partner) = (Role::Connected(peer.clone()), Some(caller(cx)));
        self.publish(cx, &state);
    }

    pub fn listen(&self, cx: &Context, backlog: u32) -> Result<()> {
        if self.kind == Kind::Datagram {
            return Err(Error::OPNOTSUPP);
        }
        let (state, limit) = (&mut *self.state.lock(cx), backlog.min(MAX_BACKLOG) as usize);
        match &mut state.role {
            Role::Listening(backlog) => backlog.limit = limit,
            Role::Unconnected if state.name.is_some() => {
                state.role = Role::Listening(Backlog { pending: VecDeque::new(), limit });
            }
            _ => return Err(Error::INVAL),
        }
        state.partner = Some(caller(cx));
        state.waiters.wake(cx, 0);
        self.beacon.update(cx, Readiness::WRITABLE, Readiness::empty());
        self.publish(cx, state);
        Ok(())
    }

    /// Takes the oldest connection out of the backlog, if `adopt` succeeds with it.
    pub fn accept<T>(
        &self,
        cx: &Context,
        adopt: impl FnOnce(&Arc<Self>) -> Result<T>,
    ) -> Result<T> {
        if self.kind == Kind::Datagram {
            return Err(Error::OPNOTSUPP);
        }
        let mut state = self.state.lock(cx);
        let ended = state.shutdown.contains(Shutdown::RECEIVE);
        let pending = &mut state.backlog().ok_or(Error::INVAL)?.pending;
        let Some(socket) = pending.front() else {
            return Err(if ended { Error::INVAL } else { Error::AGAIN });
        };
        let adopted = adopt(socket)?;
        pending.pop_front();
        state.waiters.wake(cx, 0);
        self.publish(cx, &state);
        Ok(adopted)
    }

    /// Connects `client` to a new socket in the backlog of this one.
    pub fn take_call(&self, cx: &Context, client: &Arc<Self>) -> Result<()> {
        // Known before two locks are held, since it is what orders them.
        self.state.lock(cx).backlog().ok_or(Error::CONNREFUSED)?;
        let mut calling = client.state.lock(cx);
        match calling.role {
            Role::Unconnected => {}
            Role::Listening(_) => return Err(Error::INVAL),
            Role::Connected(_) => return Err(Error::ISCONN),
        }
        let state = &mut *self.state.lock(cx);
        let backlog = match &mut state.role {
            Role::Listening(backlog) if !state.shutdown.contains(Shutdown::RECEIVE) => backlog,
            _ => return Err(Error::CONNREFUSED),
        };
        if backlog.pending.len() > backlog.limit {
            return state.waiters.add(&client.beacon, 0).and(Err(Error::AGAIN));
        }
        backlog.pending.reserve(1)?;
        let server = Self::new(cx, self.kind)?;
        server.pair_with(cx, client);
        let mut serving = server.state.lock(cx);
        (serving.name, serving.options) = (state.name.clone(), state.options.inherited());
        (calling.role, calling.partner) = (Role::Connected(server.clone()), state.partner);
        backlog.pending.push_back(server.clone())?;
        client.publish(cx, &calling);
        self.beacon.announce(cx, Readiness::READABLE);
        Ok(())
    }

    /// Sets the one socket that this one exchanges datagrams with.
    pub fn aim(&self, cx: &Context, target: Option<Arc<Self>>) -> Result<()> {
        if let Some(target) = &target {
            target.state.lock(cx).admit(self)?;
        }
        self.state.lock(cx).role = target.map_or(Role::Unconnected, Role::Connected);
        self.beacon.announce(cx, Readiness::WRITABLE);
        Ok(())
    }

    pub fn shut_down(&self, cx: &Context, directions: Shutdown) {
        let peer = self.stop(cx, &mut self.state.lock(cx), directions);
        if let Some(peer) = peer {
            let mut mirrored = Shutdown::empty();
            mirrored.set(Shutdown::RECEIVE, directions.contains(Shutdown::SEND));
            mirrored.set(Shutdown::SEND, directions.contains(Shutdown::RECEIVE));
            peer.stop(cx, &mut peer.state.lock(cx), mirrored);
        }
    }

    /// Shuts down this end alone, and returns the other if there is a connection.
    fn stop(&self, cx: &Context, state: &mut State, directions: Shutdown) -> Option<Arc<Self>> {
        state.shutdown |= directions;
        if directions.contains(Shutdown::RECEIVE) {
            state.waiters.wake(cx, 0);
        }
        self.publish(cx, state);
        // A blocked sender has an error to fetch, whether or not the readiness has changed.
        self.beacon.announce(cx, Readiness::empty());
        state.peer().filter(|_| self.kind != Kind::Datagram).cloned()
    }

    /// The tickets in the inbox, and in those of the backlog.
    pub fn tickets(&self, cx: &Context, all: &mut Vec<Ticket>) -> Result<()> {
        let mut state = self.state.lock(cx);
        state.inbox.tickets().try_for_each(|ticket| all.push(ticket))?;
        let Some(backlog) = state.backlog() else { return Ok(()) };
        let pending = Vec::collect(backlog.pending.iter().cloned())?;
        drop(state);
        pending.iter().try_for_each(|socket| socket.tickets(cx, all))
    }

    /// Closes the socket and its backlog, until it comes upon a ticket. It allocates nothing.
    pub fn release(&self, cx: &Context) -> Option<Ticket> {
        self.close(cx, Parting::Finished);
        loop {
            let mut state = self.state.lock(cx);
            let Some(backlog) = state.backlog() else { return state.inbox.discard_to_ticket() };
            let pending = backlog.pending.front()?.clone();
            drop(state);
            pending.close(cx, Parting::Refused);
            if let Some(ticket) = pending.release(cx) {
                return Some(ticket);
            }
            self.state.lock(cx).backlog()?.pending.pop_front();
        }
    }

    fn close(&self, cx: &Context, parting: Parting) {
        let mut state = self.state.lock(cx);
        if core::mem::replace(&mut state.closed, true) {
            return;
        }
        self.beacon.extinguish(cx);
        let peer = self.stop(cx, &mut state, Shutdown::all());
        let reset = parting == Parting::Refused || !state.inbox.is_empty();
        if state.peer().is_some() {
            state.role = Role::Unconnected;
        }
        drop(state);
        if let Some(peer) = peer {
            let mut state = peer.state.lock(cx);
            state.reset = reset;
            peer.stop(cx, &mut state, Shutdown::all());
        }
    }
}

/// Why a socket is closed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Parting {
    /// Its owner is done with it.
    Finished,
    /// It was never accepted.
    Refused,
}
