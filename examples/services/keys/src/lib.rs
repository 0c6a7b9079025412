//! Keeps keys for clients that distrust each other.
//!
//! It calls nobody and has no grant, so a key depends only on the kernel and the supervisor. A
//! client is known by the badge that the kernel puts on its calls, which outlasts its restarts.

#![no_std]
#![forbid(unsafe_code)]

use hmac::{Hmac, Mac};
use mortise_fallible::HashMap;
use mortise_key_interface::{Keys, SLOTS};
use mortise_service::{Context, Error, Mutex, Result, Service};
use sha2::Sha256;

/// Whom it calls: nobody.
pub struct Peers {}

/// The service.
pub struct Server {
    keys: Mutex<HashMap<Name, [u8; 32]>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Name {
    badge: u64,
    slot: u8,
}

impl Name {
    fn new(cx: &Context, slot: u8) -> Result<Self> {
        (slot < SLOTS).then(|| Self { badge: cx.caller.badge.into(), slot }).ok_or(Error::INVAL)
    }
}

impl Service for Server {
    type Interface = dyn Keys;
    type Peers = Peers;

    fn start(_: &Context, _: Peers) -> Result<Self> {
        Ok(Self { keys: Mutex::default() })
    }
}

impl Keys for Server {
    fn store(&self, cx: &Context, slot: u8, key: [u8; 32]) -> Result<()> {
        let (name, mut keys) = (Name::new(cx, slot)?, self.keys.lock(cx));
        if keys.contains_key(&name) {
            return Err(Error::EXIST);
        }
        Ok(keys.insert(name, key).map(drop)?)
    }

    fn sign(&self, cx: &Context, slot: u8, message: &[u8]) -> Result<[u8; 32]> {
        let key = *self.keys.lock(cx).get(&Name::new(cx, slot)?).ok_or(Error::NOENT)?;
        let mac = Hmac::<Sha256>::new_from_slice(&key).map_err(|_| Error::INVAL)?;
        Ok(mac.chain_update(message).finalize().into_bytes().into())
    }
}
