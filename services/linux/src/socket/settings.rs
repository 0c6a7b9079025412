//! The settings of a network stack, which the shim keeps for its next instance.

use super::Stack;
use crate::{Server, io, procfs};
use mortise_fallible::Vec;
use mortise_interfaces::network::MAX_SAVED_BYTES;
use mortise_service::{Context, Error, Mutex, Result, Sequence, Sink, Token};

#[derive(Default)]
pub struct Settings(Mutex<Saved>);

#[derive(Default)]
struct Saved {
    bytes: Vec<u8>,
    /// The token of the instance that has them, and what it said before they were saved.
    changes: Option<Token>,
    seen: Option<Sequence>,
}

impl Server {
    /// Gives a new instance its secret and its settings, and returns the token that changes with those.
    pub(super) fn restore_network(&self, cx: &Context, stack: &Stack) -> Result<Token> {
        let (net, mut secret) = (stack.service, [0; 32]);
        let generation = cx.peer_generation(net)?;
        self.random_bytes(cx, &mut secret);
        net.seed(cx, secret)?;
        let mut saved = stack.settings.0.lock(cx);
        let changes = match net.restore(cx, saved.bytes[..].into()) {
            // The instance that wrote them may have been failing already.
            Err(Error::INVAL) => {
                cx.log(crate::NAME, format_args!("the settings of the network are lost"));
                net.restore(cx, [].as_slice().into())?
            }
            changes => changes?,
        };
        if changes.generation() != generation {
            return Err(Error::RESTARTED_UNDELIVERED);
        }
        (saved.changes, saved.seen) = (Some(changes), None);
        drop(saved);
        // Sockets can do without the names in `/sys`, and the next change tries again.
        let _ = self.show_interfaces(cx, stack);
        Ok(changes)
    }

    /// Saves the settings, if they have changed. On failure the old ones stay.
    pub(super) fn save_network(&self, cx: &Context, stack: &Stack) {
        let mut saved = stack.settings.0.lock(cx);
        let changes = saved.changes;
        let sequence = || changes.and_then(|token| self.peers.programs.sequence(token));
        let (seen, mut bytes) = (sequence(), Vec::new());
        let save = |into: Sink<'_>| io::within(stack.service.save(cx, into)?, MAX_SAVED_BYTES);
        // The second look makes sure that no later instance, which has none yet, has answered.
        if seen.is_some()
            && seen != saved.seen
            && procfs::fetch(&mut bytes, save).is_ok()
            && sequence().is_some()
        {
            (saved.bytes, saved.seen) = (bytes, seen);
        }
    }
}
