//! Sockets, as open files. The service has their logic; here are their time-outs, the nodes that
//! they are bound to, and the files that travel through them.

mod address;
mod ancillary;
mod flight;
mod transfer;

pub use address::Address;
pub use ancillary::{Ancillary, Enclosures};
pub use flight::Flights;
pub use transfer::{Incoming, MessageFlags};

use crate::Server;
use crate::descriptor::{self, Fd, FileRef, Label, Object, OpenFile, OpenFlags};
use crate::io::wait::{AT_ONCE, until_ready};
use crate::io::{self, Buffer, Transfer};
use crate::signal;
use crate::task::Task;
use crate::user::UserAddr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use linux_raw_sys::ioctl::{FIONREAD, TIOCOUTQ};
use mortise_fallible::Arc;
use mortise_interfaces::sockets::{Kind, Side, Socket, Sockets};
use mortise_interfaces::stream::Position;
use mortise_service::{Context, Error, Instant, Mutex, Result, Sink, Source, Token};

/// An open socket.
pub struct Endpoint {
    pub service: &'static dyn Sockets,
    pub socket: Socket,
    pub kind: Kind,
    /// `SO_RCVTIMEO`, which also limits `accept`.
    pub receive_timeout: Timeout,
    /// `SO_SNDTIMEO`, which also limits `connect`.
    pub send_timeout: Timeout,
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
        service: &'static dyn Sockets,
        socket: Socket,
        kind: Kind,
        flags: OpenFlags,
    ) -> Result<FileRef> {
        let [receive_timeout, send_timeout] = [Timeout::NONE; 2].map(|none| Timeout(none.into()));
        let node = Mutex::new(None);
        Object::other(task, Self { service, socket, kind, receive_timeout, send_timeout, node })
            .and_then(|object| FileRef::new(task.shim, &task.cx, object, None, flags))
            .inspect_err(|_| task.shim.release_socket(&task.cx, service, socket))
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
        match until_ready(task, Some(self.socket.token), deadline, || task.with_paging(&mut call)) {
            Err(Error::TIMEDOUT) => Err(Error::AGAIN),
            Err(signal::RESTART_SYS) if deadline != Instant::NEVER => Err(Error::INTR),
            result => result,
        }
    }

    /// Binds to `address`. A path gets its node first, and loses it again on failure.
    pub fn bind(&self, task: &Task, address: &Address) -> Result<()> {
        let (cx, handle) = (&task.cx, self.socket.handle);
        let Some(path) = address.path() else {
            return self.service.bind(cx, handle, address, None);
        };
        let node = task.make_socket_node(path)?;
        self.service
            .bind(cx, handle, address, Some(address::key(&node)))
            .inspect_err(|_| address::unlink(task, path))?;
        *self.node.lock(cx) = Some(node.file.share());
        Ok(())
    }

    pub fn connect(&self, task: &Task, address: &Address, deadline: Instant) -> Result<()> {
        let node = address.find(task)?;
        self.until_ready(task, self.send_timeout.limit(&task.cx, deadline), || {
            let key = node.as_ref().map(address::key);
            self.service.connect(&task.cx, self.socket.handle, address, key)
        })
    }

    /// Takes a connection, as a file with `flags`. It inherits no time-outs.
    pub fn accept(&self, task: &Task, flags: OpenFlags, deadline: Instant) -> Result<FileRef> {
        let deadline = self.receive_timeout.limit(&task.cx, deadline);
        let (socket, _) = self.until_ready(task, deadline, || {
            self.service.accept(&task.cx, self.socket.handle, [].as_mut_slice().into())
        })?;
        Self::open(task, self.service, socket, self.kind, flags)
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
        Label::Socket(self.socket.inode)
    }

    fn token(&self, _: &Task) -> Option<Token> {
        Some(self.socket.token)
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
        let incoming =
            self.receive(task, None, buffers, MessageFlags::empty(), transfer.deadline)?;
        Ok(incoming.copied_bytes)
    }

    fn write(&self, task: &Task, transfer: Transfer, sources: &[Source<'_>]) -> Result<usize> {
        let plain = Enclosures::plain(task);
        self.send(task, &Address::NONE, plain, sources, MessageFlags::empty(), transfer.deadline)
    }

    fn ioctl(&self, task: &Task, request: u32, argument: UserAddr) -> Result<u64> {
        let side = match request {
            FIONREAD => Side::Local,
            TIOCOUTQ => Side::Peer,
            _ => return Err(Error::NOTTY),
        };
        let count = self.service.queued_bytes(&task.cx, self.socket.handle, side)?;
        task.write(argument, &(count as u32)).map(|()| 0)
    }

    fn close(&self, shim: &'static Server, cx: &Context) {
        shim.release_socket(cx, self.service, self.socket);
        let node = self.node.lock(cx).take();
        drop(node.map(|node| FileRef::adopt(shim, cx, node)));
    }
}
