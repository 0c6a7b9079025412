//! Tells whoever connects to TCP port 1313 the date, in seconds since 1970.
//!
//! It is an application with no program: it calls its network stack as the shim would, and sleeps
//! on its socket's token. That needs the two to be coalesced, which also makes each call direct.

#![no_std]
#![forbid(unsafe_code)]

use core::fmt::Write;
use linux_raw_sys::net::AF_INET;
use mortise_interfaces::network::Network;
use mortise_interfaces::sockets::{Envelope, Kind, SendFlags, Sender, Socket};
use mortise_service::{Context, Error, Instant, Readiness, Result, Service, Short, interface};

/// Ports below 1024 need a privilege that only programs have.
const PORT: u16 = 1313;
const BACKLOG: u32 = 16;

/// What it serves to other services: nothing.
#[interface]
pub trait Clock {}

/// Whom it calls.
pub struct Peers {
    /// Its network stack.
    pub net: &'static dyn Network,
}

/// The application.
pub struct Server {
    net: &'static dyn Network,
    listener: Socket,
}

impl Clock for Server {}

impl Service for Server {
    type Interface = dyn Clock;
    type Peers = Peers;
    const HAS_THREAD: bool = true;

    fn start(cx: &Context, Peers { net }: Peers) -> Result<Self> {
        let mut address = [0; 16];
        address[..2].copy_from_slice(&(AF_INET as u16).to_ne_bytes());
        address[2..4].copy_from_slice(&PORT.to_be_bytes());
        let listener = net.socket(cx, AF_INET as u16, Kind::Stream, 0)?;
        net.bind(cx, listener.handle, &address, None)?;
        net.listen(cx, listener.handle, BACKLOG)?;
        Ok(Self { net, listener })
    }

    fn run(&'static self, cx: &Context) -> Result<()> {
        loop {
            cx.token_wait(self.listener.token, Readiness::READABLE, Instant::NEVER)?;
            match self.answer(cx) {
                Ok(()) | Err(Error::AGAIN) => {}
                Err(error) => cx.log("clock", format_args!("a caller got no answer: {error}")),
            }
        }
    }
}

impl Server {
    /// A new connection has room for a line, so this never has to wait.
    fn answer(&self, cx: &Context) -> Result<()> {
        let mut line = Short::<24>::default();
        writeln!(line, "{}", cx.date().as_secs())?;
        let sender = Sender { process: 0, user: 0, group: 0 };
        let envelope = Envelope { sender, ticket: None, node: None, flags: SendFlags::empty() };
        let (caller, _) = self.net.accept(cx, self.listener.handle, [].as_mut_slice().into())?;
        let sent = self.net.send(cx, caller.handle, envelope, &[], &[], line[..].into());
        self.net.release(cx, caller.handle).and(sent).map(drop)
    }
}
