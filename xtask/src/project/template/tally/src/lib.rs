//! An example service, which keeps a total that only root may reset.

#![no_std]
#![forbid(unsafe_code)]

use mortise_service::{Context, Error, Mutex, Result, Service, interface};

/// What other services can call. The attribute writes the client and the server.
#[interface]
pub trait Tally {
    /// Adds `amount`, and returns the new total. It fails with `OVERFLOW` if that is too large.
    fn add(&self, cx: &Context, amount: u64) -> Result<u64>;

    /// Starts again from zero. It fails with `PERM` unless the root caller is user 0.
    fn reset(&self, cx: &Context) -> Result<()>;
}

/// One field for each name in the manifest's `calls`.
pub struct Peers {}

/// The service. Its methods run on their callers' threads, on any number of cores at once.
pub struct Server {
    total: Mutex<u64>,
}

impl Service for Server {
    type Interface = dyn Tally;
    type Peers = Peers;

    fn start(cx: &Context, _: Peers) -> Result<Self> {
        cx.log("tally", format_args!("counting from 0"));
        Ok(Self { total: Mutex::new(0) })
    }
}

impl Tally for Server {
    fn add(&self, cx: &Context, amount: u64) -> Result<u64> {
        let mut total = self.total.lock(cx);
        *total = total.checked_add(amount).ok_or(Error::OVERFLOW)?;
        Ok(*total)
    }

    fn reset(&self, cx: &Context) -> Result<()> {
        if cx.caller.identity.user != 0 {
            return Err(Error::PERM);
        }
        *self.total.lock(cx) = 0;
        Ok(())
    }
}
