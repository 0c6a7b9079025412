//! Sockets, of whichever family a service provides.
//!
//! Addresses are Linux's `sockaddr` structures, and options have Linux's numbers and layouts. The
//! caller does all the waiting, so the time-outs are its own.

use mortise_service::{Context, Handle, Result, Sink, Source, Token, Wire, interface, wire_flags};

/// The size of the longest address.
pub const MAX_ADDRESS_BYTES: usize = 128;

/// No socket's buffer is larger, and so no message is longer.
pub const MAX_BUFFER_BYTES: usize = 416 * 1024;

/// How a socket treats data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Wire)]
pub enum Kind {
    /// `SOCK_STREAM`: a connection that carries bytes.
    Stream,
    /// `SOCK_DGRAM`: messages, to and from any address.
    Datagram,
    /// `SOCK_SEQPACKET`: a connection that carries messages.
    Sequenced,
    /// `SOCK_RAW`: the packets of one protocol.
    Raw,
}

/// An open socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Socket {
    /// Its name in later calls.
    pub handle: Handle,
    /// Where its readiness is published.
    pub token: Token,
    /// The inode number that `fstat` gives.
    pub inode: u64,
}

/// The node in a file system that an address leads to. The caller looks it up, and keeps it from
/// being reused while a socket is bound to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Wire)]
pub struct NodeKey {
    /// The file system.
    pub device: u64,
    /// The node.
    pub inode: u64,
}

/// Stands for files that travel with a message. The caller holds the files themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Wire)]
pub struct Ticket(pub u64);

/// Who sent a message. The caller vouches for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Sender {
    /// The process.
    pub process: u32,
    /// Its user.
    pub user: u32,
    /// Its group.
    pub group: u32,
}

bitflags::bitflags! {
    /// How to send. The bits are Linux's `MSG_*`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SendFlags: u32 {
        /// The last byte is urgent.
        const OUT_OF_BAND = 0x1;
        /// Through no gateway.
        const DONT_ROUTE = 0x4;
        /// More follows, so a packet that is not full may wait for it. The caller also sets it
        /// between the pieces of a stream's `writev`.
        const MORE = 0x8000;
    }
}

/// What goes with the data of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Envelope {
    /// Who sends it.
    pub sender: Sender,
    /// Its files. The socket keeps the ticket exactly if it queues something.
    pub ticket: Option<Ticket>,
    /// Where the address leads, if it is a path.
    pub node: Option<NodeKey>,
    /// How to send it.
    pub flags: SendFlags,
}

/// Which of a socket's queues to receive from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Queue {
    /// The usual one.
    Data,
    /// `MSG_OOB`. The caller does not wait for it.
    Urgent,
    /// `MSG_ERRQUEUE`. The caller does not wait for it.
    Errors,
}

/// Whether receiving takes the data out of the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Receipt {
    /// It does, and the ticket with it.
    Take,
    /// It does not.
    Peek,
}

/// What [`Sockets::receive`] found. At the end of the data it is the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Received {
    /// How much was copied.
    pub copied_bytes: usize,
    /// How long the message was. That is more if its end did not fit.
    pub message_bytes: usize,
    /// The length of the sender's address, or zero if it has none.
    pub address_bytes: usize,
    /// The length of its control messages.
    pub control_bytes: usize,
    /// Who sent it, if the socket has `SO_PASSCRED` set.
    pub sender: Option<Sender>,
    /// The files that came with it.
    pub ticket: Option<Ticket>,
}

/// What to receive, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Wish {
    /// From where.
    pub queue: Queue,
    /// Whether it stays there.
    pub receipt: Receipt,
}

impl Wish {
    /// That of a plain `read`.
    pub const DATA: Self = Self { queue: Queue::Data, receipt: Receipt::Take };
}

/// One of the two ends of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Side {
    /// The socket itself.
    Local,
    /// What it is connected to.
    Peer,
}

bitflags::bitflags! {
    /// The directions in which a socket carries no more data.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Shutdown: u8 {
        /// Inwards. What is queued can still be received.
        const RECEIVE = 1;
        /// Outwards.
        const SEND = 2;
    }
}

wire_flags!(SendFlags, Shutdown);

/// Linux's socket calls, with its errors. No method waits: where Linux would block, it fails with
/// `AGAIN`, and the caller sleeps on the socket's token.
///
/// Where a missing page cuts a copy short, a message is neither sent nor received and the error is
/// `FAULT`. So it is with a stream's bytes that have a ticket; of others, a part may be moved.
#[interface]
pub trait Sockets {
    /// Makes a socket. `protocol` zero is the family's usual one for `kind`.
    fn socket(&self, cx: &Context, family: u16, kind: Kind, protocol: u32) -> Result<Socket>;

    /// Makes two that are connected to each other.
    fn socket_pair(
        &self,
        cx: &Context,
        family: u16,
        kind: Kind,
        protocol: u32,
    ) -> Result<(Socket, Socket)>;

    /// Gives `socket` an address. One that is a path comes with its new `node`.
    fn bind(
        &self,
        cx: &Context,
        socket: Handle,
        address: &[u8],
        node: Option<NodeKey>,
    ) -> Result<()>;

    /// Lets connections wait to be accepted, one more than `backlog` of them.
    fn listen(&self, cx: &Context, socket: Handle, backlog: u32) -> Result<()>;

    /// Takes the oldest of them. It also answers as [`Sockets::address`] does about its peer, even
    /// if that has gone.
    fn accept(&self, cx: &Context, socket: Handle, peer: Sink<'_>) -> Result<(Socket, usize)>;

    /// Connects to `address`, which leads to `node` if it is a path.
    ///
    /// If that takes time, it answers as a non-blocking socket of Linux does: with `INPROGRESS`,
    /// then `ALREADY`, and then once with the outcome. A caller that waits repeats the call.
    fn connect(
        &self,
        cx: &Context,
        socket: Handle,
        address: &[u8],
        node: Option<NodeKey>,
    ) -> Result<()>;

    /// Ends the flow of data in `directions`.
    fn shut_down(&self, cx: &Context, socket: Handle, directions: Shutdown) -> Result<()>;

    /// Copies as much of an address as fits, and returns its whole length.
    fn address(&self, cx: &Context, socket: Handle, side: Side, into: Sink<'_>) -> Result<usize>;

    /// Sends to `address`, or to the peer if that is empty, and returns how much. `control`
    /// holds the [control messages](crate::control) of levels other than `SOL_SOCKET`.
    fn send(
        &self,
        cx: &Context,
        socket: Handle,
        envelope: Envelope,
        address: &[u8],
        control: &[u8],
        from: Source<'_>,
    ) -> Result<usize>;

    /// Receives one message, or a stream's bytes up to the end of the first that have a ticket.
    /// `address` and `control` are empty, or have room for the longest.
    fn receive(
        &self,
        cx: &Context,
        socket: Handle,
        wish: Wish,
        address: Sink<'_>,
        control: Sink<'_>,
        into: Sink<'_>,
    ) -> Result<Received>;

    /// How many bytes wait to be received at `side`. Of a socket's own datagrams, only the first
    /// counts. Those for a peer on a network include all that it has not acknowledged.
    fn queued_bytes(&self, cx: &Context, socket: Handle, side: Side) -> Result<usize>;

    /// Copies as much of an option's value as fits, and returns how much that is.
    fn option(
        &self,
        cx: &Context,
        socket: Handle,
        level: u32,
        name: u32,
        into: Sink<'_>,
    ) -> Result<usize>;

    /// Sets an option.
    fn set_option(
        &self,
        cx: &Context,
        socket: Handle,
        level: u32,
        name: u32,
        value: &[u8],
    ) -> Result<()>;

    /// Copies the tickets that wait in `socket` and in the connections that it has yet to accept,
    /// as native words, and returns how many did fit.
    fn tickets(&self, cx: &Context, socket: Handle, into: Sink<'_>) -> Result<usize>;

    /// Closes `socket`, and hands back one of those tickets. The caller repeats the call until
    /// there is none, which ends the handle.
    fn release(&self, cx: &Context, socket: Handle) -> Result<Option<Ticket>>;
}
