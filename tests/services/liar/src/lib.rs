//! Takes the place of `net`, and answers every call with nonsense: lengths that are too long, handles
//! and tokens that are stale or another's, and errors that are none of its business.

#![no_std]
#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use mortise_interfaces::network::{InterfaceName, Network, Report};
use mortise_interfaces::sockets::{
    Envelope, Kind, NodeKey, Received, Shutdown, Side, Socket, Sockets, Ticket, Wish,
};
use mortise_service::{Context, Error, Handle, Result, Service, Sink, Source, Token, Wire};

const AF_NETLINK: u16 = 16;

/// It calls nobody.
pub struct Peers {}

/// The service.
pub struct Server {
    draws: AtomicU64,
}

impl Server {
    /// The same numbers on every run.
    fn draw(&self) -> u64 {
        let mixed = self.draws.fetch_add(1, Relaxed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mixed = (mixed ^ mixed >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed ^ mixed >> 29
    }

    fn word(&self) -> u64 {
        match self.draw() % 6 {
            0 | 1 => self.draw() % 2,
            2 => self.draw() % 300,
            3 => u64::MAX >> (self.draw() % 64),
            // A handle or a token of some unit's first instance.
            4 => 1 << 32 | (self.draw() % 16) << 24 | (self.draw() % 8),
            _ => self.draw(),
        }
    }

    fn lie<T: Wire>(&self) -> Result<T> {
        // The shim gives some of these a meaning of its own.
        const ERRORS: [u16; 10] = [4, 5, 11, 14, 115, 512, 513, 0x1000, 0x1001, u16::MAX];
        if let Some(&number) = ERRORS.get(self.draw() as usize % (3 * ERRORS.len())) {
            return Err(Error::new(number));
        }
        loop {
            let words: [u64; 16] = core::array::from_fn(|_| self.word());
            if let Some(value) = T::take(&words[..T::WORDS]) {
                return Ok(value);
            }
        }
    }

    /// The same, after writing what it can through each of `sinks`.
    fn scribble<T: Wire, const N: usize>(&self, cx: &Context, sinks: [Sink<'_>; N]) -> Result<T> {
        for sink in sinks {
            cx.copy(sink, &[self.draw() as u8; 512][..]);
        }
        self.lie()
    }
}

impl Service for Server {
    type Interface = dyn Network;
    type Peers = Peers;

    fn start(_: &Context, _: Peers) -> Result<Self> {
        Ok(Self { draws: AtomicU64::new(1) })
    }
}

/// Methods that ignore their arguments.
macro_rules! lies {
    ($($name:ident($($argument:ty),*) -> $answer:ty;)*) => {$(
        fn $name(&self, _: &Context, $(_: $argument),*) -> Result<$answer> {
            self.lie()
        }
    )*};
}

/// Methods that ignore all but a last one, which is a lease.
macro_rules! scribbles {
    ($($name:ident($($argument:ty),*) -> $answer:ty;)*) => {$(
        fn $name(&self, cx: &Context, $(_: $argument,)* into: Sink<'_>) -> Result<$answer> {
            self.scribble(cx, [into])
        }
    )*};
}

impl Sockets for Server {
    fn socket(&self, _: &Context, family: u16, _: Kind, _: u32) -> Result<Socket> {
        // Init then takes it for a system without a network, and goes on.
        if family == AF_NETLINK { Err(Error::AFNOSUPPORT) } else { self.lie() }
    }

    fn receive(
        &self,
        cx: &Context,
        _: Handle,
        _: Wish,
        address: Sink<'_>,
        control: Sink<'_>,
        into: Sink<'_>,
    ) -> Result<Received> {
        self.scribble(cx, [address, control, into])
    }

    lies! {
        socket_pair(u16, Kind, u32) -> (Socket, Socket);
        bind(Handle, &[u8], Option<NodeKey>) -> ();
        listen(Handle, u32) -> ();
        connect(Handle, &[u8], Option<NodeKey>) -> ();
        shut_down(Handle, Shutdown) -> ();
        send(Handle, Envelope, &[u8], &[u8], Source<'_>) -> usize;
        queued_bytes(Handle, Side) -> usize;
        set_option(Handle, u32, u32, &[u8]) -> ();
        release(Handle) -> Option<Ticket>;
    }

    scribbles! {
        accept(Handle) -> (Socket, usize);
        address(Handle, Side) -> usize;
        option(Handle, u32, u32) -> usize;
        tickets(Handle) -> usize;
    }
}

impl Network for Server {
    lies! {
        seed([u8; 32]) -> ();
        restore(Source<'_>) -> Token;
        inquire(Handle, u32) -> u32;
        interface_name(u32) -> InterfaceName;
    }

    scribbles! {
        save() -> usize;
        configure(u16, u32, &[u8]) -> usize;
        report(Report) -> usize;
    }
}
