//! The handles that a process holds.
//!
//! Services believe whoever names a handle, so this table is all that keeps a program from the
//! objects of another. A call pins the handles in it: a service may give a closed handle's name to
//! a new object, and the call must not reach that.

use crate::Server;
use crate::task::Task;
use mortise_fallible::{Arc, HashMap};
use mortise_interfaces::locks::{Holder, Span};
use mortise_native::{Endpoint, MAX_HANDLES, word_of};
use mortise_service::{Context, Error, Handle, Result};

/// An object of a service. Dropping this ends it.
pub struct Held {
    server: &'static Server,
    cx: Context,
    endpoint: Endpoint,
    handle: Handle,
}

impl Drop for Held {
    fn drop(&mut self) {
        let Self { server: Server { peers, .. }, ref cx, endpoint, handle } = *self;
        // It fails only if the service has died, and the object with it. No socket has tickets.
        let _ = match endpoint {
            Endpoint::Fs => peers.fs.close(cx, handle),
            Endpoint::Pipe => peers.pipe.close(cx, handle),
            Endpoint::Tty => peers.tty.close(cx, handle),
            Endpoint::Supervisor => peers.supervisor.close(cx, handle),
            Endpoint::Unix => peers.pipe.release(cx, handle).map(drop),
            Endpoint::Net => peers.net.release(cx, handle).map(drop),
            Endpoint::Runner | Endpoint::Proc => Ok(()),
        };
    }
}

#[derive(Default)]
pub struct Holdings {
    table: HashMap<(Endpoint, Handle), Arc<Held>>,
    /// Whether the process has ever asked for a record lock.
    pub has_locked: bool,
}

impl Holdings {
    pub fn pin(&self, endpoint: Endpoint, handle: Handle) -> Result<Arc<Held>> {
        self.table.get(&(endpoint, handle)).cloned().ok_or(Error::BADF)
    }

    /// Fails with `MFILE` if the process may be given no more.
    pub fn check_room(&self) -> Result<()> {
        if self.table.len() < MAX_HANDLES { Ok(()) } else { Err(Error::MFILE) }
    }

    /// The same handles, for a child.
    pub fn share(&self) -> Result<Self> {
        let mut copy = Self::default();
        copy.table.reserve(self.table.len())?;
        for (&key, held) in self.table.iter() {
            copy.table.insert(key, held.clone())?;
        }
        Ok(copy)
    }
}

impl Task {
    /// Gives the process a handle that a service has just made, or else ends its object.
    pub fn hold(&self, endpoint: Endpoint, handle: Handle) -> Result<()> {
        let held = Arc::new(Held { server: self.server, cx: self.cx, endpoint, handle })?;
        self.process.lock(&self.cx).holdings.table.insert((endpoint, handle), held)?;
        Ok(())
    }

    pub fn close(&self, endpoint: Endpoint, handle: Handle) -> Result<()> {
        let mut state = self.process.lock(&self.cx);
        let held = state.holdings.table.remove(&(endpoint, handle)).ok_or(Error::BADF)?;
        let has_locked = state.holdings.has_locked;
        drop(state);
        self.release(held, has_locked);
        Ok(())
    }

    /// Gives up the process's own tokens, and the handles that `keep` turns down. It is asked with
    /// the words of an endpoint and a handle. The process has no other thread.
    pub fn let_go(&self, keep: impl Fn(u64, u64) -> bool) {
        let mut state = self.process.lock(&self.cx);
        state.tokens.drain(..).for_each(|token| self.cx.token_free(token));
        let mut holdings = core::mem::take(&mut state.holdings);
        drop(state);
        holdings.table.retain(|&(endpoint, handle), held| {
            let stays = keep(endpoint as u64, word_of(handle));
            if !stays {
                self.release(held.clone(), holdings.has_locked);
            }
            stays
        });
        self.process.lock(&self.cx).holdings = holdings;
    }

    /// Record locks end when their process closes the file, though others may still hold it.
    fn release(&self, held: Arc<Held>, has_locked: bool) {
        if has_locked && held.endpoint == Endpoint::Fs {
            let holder = Holder::Table(self.process.pid.0.into());
            // Only a handle that cannot have locks is refused.
            let _ = self.server.peers.fs.unlock(&self.cx, held.handle, holder, Span::ALL);
        }
    }
}
