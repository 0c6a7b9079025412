//! The smallest service: it answers at once. Tests add it to a board through `path`.

#![no_std]
#![forbid(unsafe_code)]

use mortise_service::{Context, Result, Service, interface};

/// Gives back what it is given.
#[interface]
pub trait Echo {
    /// Returns `word`.
    fn echo(&self, cx: &Context, word: u64) -> Result<u64>;
}

/// The services that this one calls: none.
pub struct Peers {}

/// The service.
pub struct Server;

impl Service for Server {
    type Interface = dyn Echo;
    type Peers = Peers;

    fn start(_: &Context, _: Peers) -> Result<Self> {
        Ok(Server)
    }
}

impl Echo for Server {
    fn echo(&self, _: &Context, word: u64) -> Result<u64> {
        Ok(word)
    }
}
