//! Each time that it starts, it has a greeting signed and logs the first bytes of the signature. It
//! stores a key if it has none, and keeps no copy.

#![no_std]
#![forbid(unsafe_code)]

use mortise_key_interface::Keys;
use mortise_service::{Context, Error, Result, Service, interface};

const SLOT: u8 = 0;

/// What it serves to other services: nothing.
#[interface]
pub trait User {}

/// Whom it calls.
pub struct Peers {
    /// Has its key.
    pub keys: &'static dyn Keys,
}

/// The client.
pub struct Server;

impl User for Server {}

impl Service for Server {
    type Interface = dyn User;
    type Peers = Peers;

    fn start(cx: &Context, Peers { keys }: Peers) -> Result<Self> {
        // The time stands in for a secret that a real client would be provisioned with.
        let mut key = [0; 32];
        key[..8].copy_from_slice(&cx.now().0.to_le_bytes());
        let age = match keys.store(cx, SLOT, key) {
            Ok(()) => "new",
            Err(Error::EXIST) => "old",
            Err(error) => return Err(error),
        };
        let [a, b, c, d, ..] = keys.sign(cx, SLOT, b"hello")?;
        let signature = u32::from_be_bytes([a, b, c, d]);
        cx.log("key-user", format_args!("signed with its {age} key: {signature:08x}"));
        Ok(Self)
    }
}
