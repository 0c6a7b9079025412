//! Sockets, as open files. The service has their logic; here are their time-outs, the nodes that
//! they are bound to, and the files that travel through them.

mod address;
mod ancillary;
mod control;
mod flight;
mod interfaces;
mod listing;
mod recipe;
mod revival;
mod settings;
mod stack;
mod steward;
mod transfer;

pub use address::Address;
pub use ancillary::{Ancillary, Enclosures};
pub use flight::Flights;
pub use interfaces::Shown;
pub use listing::list_unix;
pub use recipe::{Recipe, Step};
pub use revival::Fate;
use settings::Settings;
pub use stack::Stack;
pub use steward::Steward;
pub use transfer::{Extras, Incoming, MessageFlags};

use crate::Server;
use crate::descriptor::{self, Fd, FileRef, Label, Object, OpenFile, OpenFlags, Polling};
use crate::io::wait::{AT_ONCE, until_ready};
use crate::io::watch::Watch;
use crate::io::{self, Buffer, Transfer};
use crate::signal;
use crate::task::Task;
use crate::user::UserAddr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use linux_raw_sys::net::{AF_INET, AF_INET6, AF_UNIX};
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::processes::Pid;
use mortise_interfaces::sockets::{Kind, Shutdown, Side, Socket, Sockets};
use mortise_interfaces::stream::Position;
use mortise_service::programs::Wake;
use mortise_service::{Context, Error, Instant, Mutex, Readiness, Result, Sink, Source, Token};

/// A sort of socket, and the service that has it.
#[derive(Clone, Copy)]
pub struct Species {
    pub service: &'static dyn Sockets,
    /// The stack that the service is, unless it is `pipe`.
    pub stack: Option<&'static Stack>,
    pub family: u16,
    pub kind: Kind,
}

/// An open socket.
pub struct Endpoint {
    pub service: &'static dyn Sockets,
    stack: Option<&'static Stack>,
    names: revival::Names,
    /// It stays the same when the socket is made again.
    pub inode: u64,
    fate: Mutex<Fate>,
    pub family: u16,
    pub kind: Kind,
    /// `SO_RCVTIMEO`, which also limits `accept`.
    pub receive_timeout: Timeout,
    /// `SO_SNDTIMEO`, which also limits `connect`.
    pub send_timeout: Timeout,
    /// `SO_LINGER`, if that makes closing wait. The service has the option too.
    pub linger: Timeout,
    /// The node that it is bound to, which stays open so that no other gets its key.
    node: Mutex<Option<Arc<OpenFile>>>,
}

/// How long a call may wait, in nanoseconds.
pub struct Timeout(AtomicU64);

impl Timeout {
    const NONE: u64 = u64::MAX;

    pub fn get(&self) -> Option<Duration> {
        Some(self.0.load(Relaxed)).filter(|&time| time != Self::NONE).map(Duration::from_nanos)
    }

    pub fn set(&self, time: Option<Duration>) {
        let nanoseconds = time.and_then(|time| time.as_nanos().try_into().ok());
        self.0.store(nanoseconds.unwrap_or(Self::NONE), Relaxed);
    }

    /// Brings `deadline` forward, if the time-out ends sooner.
    pub fn limit(&self, cx: &Context, deadline: Instant) -> Instant {
        self.get().map_or(deadline, |time| deadline.min(cx.now() + time))
    }
}

impl Endpoint {
    /// Makes an open file of `socket`, or closes it.
    pub fn open(
        task: &Task,
        species: Species,
        socket: Socket,
        fate: Fate,
        flags: OpenFlags,
    ) -> Result<FileRef> {
        let Species { service, stack, family, kind } = species;
        let [receive_timeout, send_timeout, linger] =
            [Timeout::NONE; 3].map(|none| Timeout(none.into()));
        let this = Self {
            service,
            stack,
            names: revival::Names::new(socket),
            inode: socket.inode,
            fate: Mutex::new(fate),
            family,
            kind,
            receive_timeout,
            send_timeout,
            linger,
            node: Mutex::new(None),
        };
        Object::other(task, this)
            .and_then(|object| FileRef::new(task.shim, &task.cx, object, None, flags))
            .inspect_err(|_| task.shim.release_socket(&task.cx, service, socket))
    }

    pub fn is_unix(&self) -> bool {
        u32::from(self.family) == AF_UNIX
    }

    pub fn is_internet(&self) -> bool {
        matches!(self.family.into(), AF_INET | AF_INET6)
    }

    fn readiness(&self, task: &Task) -> Readiness {
        let sequence = task.shim.peers.programs.sequence(self.token());
        sequence.map_or(Readiness::all(), |sequence| sequence.readiness())
    }

    fn unread_bytes(&self, cx: &Context) -> usize {
        self.service.queued_bytes(cx, self.handle(), Side::Local).unwrap_or(0)
    }

    /// The socket that `file` is, or `NOTSOCK`.
    pub fn of(file: &OpenFile) -> Result<&Self> {
        file.object().downcast().ok_or(Error::NOTSOCK)
    }

    /// Repeats `call` while it is refused. As on Linux, running out of time gives `AGAIN`, and a
    /// call with a time-out is not restarted after a signal.
    fn until_ready<T>(
        &self,
        task: &Task,
        deadline: Instant,
        mut call: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let expire = |error| match error {
            Error::TIMEDOUT => Error::AGAIN,
            signal::RESTART_SYS if deadline != Instant::NEVER => Error::INTR,
            error => error,
        };
        loop {
            let token = self.token();
            // A connection that has timed out is not a wait that has.
            let answer =
                until_ready(task, Some(token), deadline, || match task.with_paging(&mut call) {
                    Err(Error::AGAIN) => Err(Error::AGAIN),
                    answer => Ok(answer),
                });
            match answer {
                Ok(Err(error)) if error.is_restart() => {}
                Ok(answer) => return answer,
                // The token is dead.
                Err(Error::IO) => {}
                Err(error) => return Err(expire(error)),
            }
            self.outlast(task, token, deadline).map_err(expire)?;
        }
    }

    pub fn address(&self, task: &Task, side: Side) -> Result<Address> {
        self.call(task, |_| self.address_now(&task.cx, side))
    }

    fn address_now(&self, cx: &Context, side: Side) -> Result<Address> {
        let mut address = Address::NONE;
        let length = self.service.address(cx, self.handle(), side, address.sink())?;
        address.set_length(length).map(|()| address)
    }

    /// Records the address that it has, part of which the service may have chosen.
    fn record_address(&self, cx: &Context, fate: &mut Fate) {
        fate.record(|_| {
            let address = Vec::from_slice(&self.address_now(cx, Side::Local)?)?;
            Ok(Step::Bind { address, node: None })
        });
    }

    /// Binds to `address`. A path gets its node first, and loses it again on failure.
    pub fn bind(&self, task: &Task, address: &Address) -> Result<()> {
        let cx = &task.cx;
        let Some(path) = address.path().filter(|_| self.is_unix()) else {
            let bind = |handle| self.service.bind(cx, handle, address, None);
            return self.change(task, bind, |fate| self.record_address(cx, fate));
        };
        let node = task.make_socket_node(path)?;
        let key = Some(address::key(&node));
        let step =
            |_: &mut Recipe| Ok(Step::Bind { address: Vec::from_slice(address)?, node: key });
        self.change(
            task,
            |handle| self.service.bind(cx, handle, address, key),
            |it| it.record(step),
        )
        .inspect_err(|_| address::unlink(task, path))?;
        *self.node.lock(cx) = Some(node.file.share());
        Ok(())
    }

    pub fn listen(&self, task: &Task, backlog: u32) -> Result<()> {
        let cx = &task.cx;
        let note = |fate: &mut Fate| {
            if matches!(fate, Fate::Revived(recipe) if !recipe.is_bound()) {
                self.record_address(cx, fate);
            }
            fate.record(|recipe| {
                if self.is_unix() {
                    recipe.owner = cx.caller.identity;
                }
                Ok(Step::Listen { backlog })
            });
        };
        self.change(task, |handle| self.service.listen(cx, handle, backlog), note)
    }

    pub fn connect(&self, task: &Task, address: &Address, deadline: Instant) -> Result<()> {
        let node = if self.is_unix() { address.find(task)? } else { None };
        let mut progress = None;
        let outcome = self.until_ready(task, self.send_timeout.limit(&task.cx, deadline), || {
            let (key, mut fate) = (node.as_ref().map(address::key), self.fate.lock(&task.cx));
            match self.service.connect(&task.cx, self.handle(), address, key) {
                Err(error @ (Error::INPROGRESS | Error::ALREADY)) => {
                    *fate = Fate::CONNECTION;
                    progress.get_or_insert(error);
                    return Err(Error::AGAIN);
                }
                Err(error) => return Err(error),
                Ok(()) if self.is_unix() || self.kind == Kind::Stream => *fate = Fate::CONNECTION,
                Ok(()) => fate.record(|_| Ok(Step::Aim { address: Vec::from_slice(address)? })),
            }
            Ok(())
        });
        outcome.map_err(|error| progress.filter(|_| error == Error::AGAIN).unwrap_or(error))
    }

    /// Takes a connection, as a file with `flags`, and sets `peer`. As on Linux, it inherits the
    /// time-outs unless it is a Unix socket.
    pub fn accept(
        &self,
        task: &Task,
        peer: &mut Address,
        flags: OpenFlags,
        deadline: Instant,
    ) -> Result<FileRef> {
        let Self { service, stack, family, kind, .. } = *self;
        let deadline = self.receive_timeout.limit(&task.cx, deadline);
        let (socket, length) = self
            .until_ready(task, deadline, || service.accept(&task.cx, self.handle(), peer.sink()))?;
        let file = Self::open(
            task,
            Species { service, stack, family, kind },
            socket,
            Fate::CONNECTION,
            flags,
        )?;
        if !self.is_unix() {
            let new = Self::of(&file)?;
            new.receive_timeout.set(self.receive_timeout.get());
            new.send_timeout.set(self.send_timeout.get());
            new.linger.set(self.linger.get());
        }
        peer.set_length(length).map(|()| file)
    }

    /// Waits up to `time` for the peer to acknowledge all. As on Linux, a signal ends the wait, a
    /// process that exits does not wait, and unread data resets the connection instead.
    #[cold]
    fn linger(&self, shim: &Server, cx: &Context, time: Duration) -> Result<()> {
        let (token, handle, deadline) = (self.token(), self.handle(), cx.now() + time);
        if shim.process(cx, Pid::of_caller(cx))?.resources.lock(cx).is_none()
            || self.unread_bytes(cx) != 0
        {
            return Ok(());
        }
        self.service.shut_down(cx, handle, Shutdown::SEND)?;
        while let Some(seen) = shim.peers.programs.sequence(token)
            && !seen.readiness().contains(Readiness::ERROR)
            && self.service.queued_bytes(cx, handle, Side::Peer)? != 0
            && matches!(shim.peers.programs.wait(&[(token, seen)], deadline)?, Wake::Woken)
        {
        }
        Ok(())
    }
}

impl Task {
    /// Runs `act` on the socket that `fd` names, with the deadline that `O_NONBLOCK` sets.
    pub fn with_socket<T>(
        &self,
        fd: Fd,
        act: impl FnOnce(&Endpoint, Instant) -> Result<T>,
    ) -> Result<T> {
        let file = self.file(fd)?;
        act(Endpoint::of(&file)?, io::deadline(&file))
    }
}

impl descriptor::Kind for Endpoint {
    fn label(&self) -> Label {
        Label::Socket(self.inode)
    }

    fn token(&self, _: &Task) -> Option<Token> {
        Some(Endpoint::token(self))
    }

    fn polling(&self) -> Polling {
        Polling::Token(Endpoint::token(self))
    }

    fn watch(&self, task: &Task, watch: &mut Watch) -> Result<Readiness> {
        let readiness = watch.live_token(task, Endpoint::token(self))?;
        readiness.map_or_else(|| self.watch_dead(task, watch), Ok)
    }

    fn try_read(&self, task: &Task, _: Position, into: Sink<'_>) -> Result<usize> {
        self.receive_plain(task, into)
    }

    fn try_write(&self, task: &Task, _: Position, from: Source<'_>) -> Result<usize> {
        let plain = Enclosures::plain(task);
        self.send(task, &Address::NONE, plain, &[from], MessageFlags::NO_SIGNAL, AT_ONCE)
    }

    fn read(&self, task: &Task, transfer: Transfer, buffers: &[Buffer]) -> Result<usize> {
        if buffers.iter().all(|buffer| buffer.length == 0) {
            return Ok(0);
        }
        let incoming = self.receive(
            task,
            Extras::default(),
            buffers,
            MessageFlags::empty(),
            transfer.deadline,
        )?;
        Ok(incoming.copied_bytes)
    }

    fn write(&self, task: &Task, transfer: Transfer, sources: &[Source<'_>]) -> Result<usize> {
        let plain = Enclosures::plain(task);
        self.send(task, &Address::NONE, plain, sources, MessageFlags::empty(), transfer.deadline)
    }

    fn ioctl(&self, task: &Task, request: u32, argument: UserAddr) -> Result<u64> {
        self.control(task, request, argument).map(|()| 0)
    }

    fn close(&self, shim: &'static Server, cx: &Context) {
        // An `epoll` list may still look at it, and must not bring it back.
        *self.fate.lock(cx) = Fate::OTHER;
        // Nobody is left to hear of a failure.
        let _ = self.linger.get().map(|time| self.linger(shim, cx, time));
        if !self.is_unix() {
            let _ = self.service.release(cx, self.handle());
            return;
        }
        let socket =
            Socket { handle: self.handle(), token: Endpoint::token(self), inode: self.inode };
        shim.release_socket(cx, self.service, socket);
        let node = self.node.lock(cx).take();
        drop(node.map(|node| FileRef::adopt(shim, cx, node)));
    }
}
