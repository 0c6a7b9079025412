//! `uart`: the secure world's PL011, polled.
//!
//! It keeps no state but the port's, so a new instance takes over where a dead one stopped.

#![no_std]
#![forbid(unsafe_code)]

use mortise_service::system::{self, Aperture, SerialKind};
use mortise_service::{Context, Mutex, Result, Service};
use mortise_ta::services::Serial;
use mortise_uart::{Port, Uart};

/// What the manifest gives it.
pub struct Peers {
    /// Where the port is.
    pub registers: Aperture,
}

/// The driver.
pub struct Server(Mutex<Uart>);

impl Service for Server {
    type Interface = dyn Serial;
    type Peers = Peers;

    fn start(cx: &Context, Peers { registers }: Peers) -> Result<Self> {
        let port = system::Serial { device: cx.device_new(registers)?, kind: SerialKind::Pl011 };
        Ok(Self(Mutex::new(Uart::new(cx, port)?)))
    }
}

impl Serial for Server {
    fn send(&self, cx: &Context, bytes: &[u8]) -> Result<usize> {
        self.0.lock(cx).send(cx, bytes)
    }

    fn receive(&self, cx: &Context) -> Result<Option<u8>> {
        let mut byte = [0];
        Ok((self.0.lock(cx).receive(cx, &mut byte)? == 1).then_some(byte[0]))
    }
}
