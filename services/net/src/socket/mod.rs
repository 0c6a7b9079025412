//! What sockets of every protocol have in common.

mod address;
mod options;
mod serve;

pub(crate) use address::Destination;
pub use address::{Endpoint, Family, mapped};
pub(crate) use options::{Number, Options, Switches};

use crate::Call;
use crate::memory::{Account, Charge};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use mortise_fallible::{Arc, Box, Vec};
use mortise_interfaces::sockets::{Received, SendFlags, Shutdown, Side, Socket, Wish};
use mortise_service::{Context, Error, HandleTable, Result, Sink, Source, Token};

/// What a socket costs its owner without a connection or data.
const SOCKET_BYTES: usize = 1 << 10;

/// The inode numbers of these sockets start here, away from those of Unix sockets.
const FIRST_INODE: u64 = 1 << 30;

/// Where the parts of a message are received.
pub struct Sinks<'a> {
    /// The sender's address.
    pub address: Sink<'a>,
    /// Control messages.
    pub control: Sink<'a>,
    /// The data.
    pub data: Sink<'a>,
}

/// A socket. The methods are those of [`Sockets`](mortise_interfaces::sockets::Sockets).
#[allow(missing_docs)]
pub trait Protocol: Send + Sync {
    fn bind(&self, call: &Call, address: &[u8]) -> Result<()>;

    fn listen(&self, _: &Call, _backlog: u32) -> Result<()> {
        Err(Error::OPNOTSUPP)
    }

    fn accept(&self, _: &Call, _peer: Sink<'_>) -> Result<(Socket, usize)> {
        Err(Error::OPNOTSUPP)
    }

    fn connect(&self, call: &Call, address: &[u8]) -> Result<()>;

    fn shut_down(&self, _: &Call, _: Shutdown) -> Result<()> {
        Err(Error::OPNOTSUPP)
    }

    fn address(&self, call: &Call, side: Side, into: Sink<'_>) -> Result<usize>;

    fn send(
        &self,
        call: &Call,
        flags: SendFlags,
        address: &[u8],
        control: &[u8],
        from: Source<'_>,
    ) -> Result<usize>;

    fn receive(&self, call: &Call, wish: Wish, into: Sinks<'_>) -> Result<Received>;

    fn queued_bytes(&self, call: &Call, side: Side) -> Result<usize>;

    fn inquire(&self, _: &Call, _request: u32) -> Result<u32> {
        Err(Error::NOTTY)
    }

    fn option(&self, call: &Call, level: u32, name: u32, into: Sink<'_>) -> Result<usize>;

    fn set_option(&self, call: &Call, level: u32, name: u32, value: &[u8]) -> Result<()>;

    /// Its handle has ended. It must publish no more, since its token is freed next.
    fn close(&self, call: &Call);

    fn token(&self) -> Token;
}

/// What a socket is given when it is made.
pub struct Identity {
    /// The version of its addresses.
    pub family: Family,
    /// Where it publishes its readiness.
    pub token: Token,
    /// Its inode number.
    pub inode: u64,
    charge: Charge,
}

impl Identity {
    pub(crate) fn account(&self) -> &Arc<Account> {
        self.charge.account()
    }
}

/// A line of `/proc/net/tcp` and its like.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    /// The socket's family. One of IPv6 may have addresses of IPv4.
    pub family: Family,
    /// Its address. The port of a raw socket is its protocol.
    pub local: Endpoint,
    /// Its peer's, or the unspecified one.
    pub remote: Endpoint,
    /// Linux's number for its state.
    pub state: u8,
    /// What waits to be sent or acknowledged.
    pub sending_bytes: usize,
    /// What waits to be read.
    pub receiving_bytes: usize,
    /// Its owner.
    pub user: u32,
    /// Its inode number, or zero if no program has it.
    pub inode: u64,
}

/// Which sockets to list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    /// Listeners and connections.
    Tcp,
    /// Those of UDP that have a port.
    Udp,
    /// Raw ones.
    Raw,
}

pub(crate) struct Registry {
    handles: HandleTable<Slot>,
    next_inode: AtomicU64,
}

/// A socket's place is made before the socket, which may be hard to undo.
type Slot = spin::Once<Box<dyn Protocol>>;

impl Registry {
    pub fn new(cx: &Context) -> Self {
        // Descriptors of earlier instances may still be open, and keep their numbers.
        let first = u64::from(cx.generation().saturating_sub(1)) << 40 | FIRST_INODE;
        Self { handles: HandleTable::new(cx), next_inode: first.into() }
    }
}

impl Call<'_> {
    /// Makes a socket for the caller, who pays for it.
    pub fn open_socket(
        &self,
        family: Family,
        make: impl FnOnce(Identity) -> Result<Box<dyn Protocol>>,
    ) -> Result<Socket> {
        let (cx, registry) = (self.cx, &self.net.sockets);
        let charge = Charge::new(&self.net.memory.account(cx)?, SOCKET_BYTES)?;
        let (slot, inode) = (Arc::new(Slot::new())?, registry.next_inode.fetch_add(1, Relaxed));
        let handle = registry.handles.insert(cx, slot.clone())?;
        let opened = cx.token_new().and_then(|token| {
            let made = slot.try_call_once(|| make(Identity { family, token, inode, charge }));
            made.map(|_| Socket { handle, token, inode }).inspect_err(|_| cx.token_free(token))
        });
        opened.inspect_err(|_| drop(registry.handles.remove(cx, handle)))
    }

    /// The sockets of both families that belong in `listing`.
    pub fn summaries(&self, listing: Listing) -> Result<Vec<Summary>> {
        match listing {
            Listing::Tcp => self.tcp_summaries(),
            Listing::Udp => self.udp_summaries(),
            Listing::Raw => self.raw_summaries(),
        }
    }
}

/// Copies as much of an option's `value` as fits, and returns how much that is.
pub fn give(call: &Call, value: &[u8], into: Sink<'_>) -> Result<usize> {
    let count = value.len().min(into.len());
    call.cx.copy_all(into, &value[..count]).map(|()| count)
}

/// The `int` with which an option's `value` starts, or `INVAL`.
pub fn integer(value: &[u8]) -> Result<i32> {
    value.first_chunk().map(|&bytes| i32::from_ne_bytes(bytes)).ok_or(Error::INVAL)
}
