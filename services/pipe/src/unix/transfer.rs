//! Sending and receiving. A sender holds only the lock of the socket that it delivers to.

use super::inbox::{Label, Senders};
use super::socket::{Role, Socket};
use mortise_fallible::Arc;
use mortise_interfaces::sockets::{Envelope, Kind, Receipt, Received, Shutdown};
use mortise_service::{Context, Error, Readiness, Result, Sink, Source};

/// By this much the longest message is shorter than `SO_SNDBUF`, as on Linux.
const HEADROOM_BYTES: usize = 32;

impl Socket {
    /// Sends to `target`, or to the peer if there is none.
    pub fn send(
        &self,
        cx: &Context,
        target: Option<Arc<Self>>,
        envelope: Envelope,
        from: Source<'_>,
    ) -> Result<usize> {
        let mut state = self.state.lock(cx);
        let to_peer = target.is_none();
        let target = target.or_else(|| state.peer().cloned()).ok_or(Error::NOTCONN)?;
        let limit = state.options.send_bytes;
        if self.kind != Kind::Stream {
            self.take_error(cx, &mut state)?;
            if from.len() > limit - HEADROOM_BYTES {
                return Err(Error::MSGSIZE);
            }
        }
        if state.shutdown.contains(Shutdown::SEND) {
            return Err(Error::PIPE);
        }
        if self.kind == Kind::Stream && from.is_empty() {
            return Ok(0);
        }
        let Envelope { sender, ticket, .. } = envelope;
        let label = Label { sender, origin: state.name.clone(), ticket };
        drop(state);

        let mut theirs = target.state.lock(cx);
        if theirs.closed && self.kind == Kind::Datagram {
            drop(theirs);
            self.forget(cx, &target);
            return Err(Error::CONNREFUSED);
        }
        theirs.admit(self)?;
        if theirs.shutdown.contains(Shutdown::RECEIVE) {
            return Err(Error::PIPE);
        }
        let sent = match limit.saturating_sub(theirs.inbox.load()) {
            0 => Err(Error::AGAIN),
            room => Ok(theirs.inbox.push(cx, label, from, room)?),
        };
        if sent.is_ok() {
            target.beacon.announce(cx, Readiness::READABLE);
        }
        if theirs.inbox.load() >= limit {
            // Waking a sender only when half has gone lets it send in large pieces.
            match theirs.waiters.add(&self.beacon, limit / 2) {
                Ok(()) if to_peer => {
                    self.beacon.update(cx, Readiness::WRITABLE, Readiness::empty())
                }
                Ok(()) => {}
                Err(error) => return sent.or(Err(error)),
            }
        }
        sent
    }

    /// Disconnects from `closed`, if that is the peer.
    fn forget(&self, cx: &Context, closed: &Arc<Self>) {
        let mut state = self.state.lock(cx);
        if state.peer().is_some_and(|peer| Arc::ptr_eq(peer, closed)) {
            state.role = Role::Unconnected;
        }
    }

    pub fn receive(
        &self,
        cx: &Context,
        receipt: Receipt,
        address: Sink<'_>,
        into: Sink<'_>,
    ) -> Result<Received> {
        let state = &mut *self.state.lock(cx);
        match (self.kind, state.peer()) {
            (Kind::Stream, None) => return Err(Error::INVAL),
            (Kind::Sequenced, None) => return Err(Error::NOTCONN),
            // A stream gives up its bytes before its error.
            (Kind::Stream, _) if !state.inbox.is_empty() => {}
            _ => self.take_error(cx, state)?,
        }
        if state.inbox.is_empty() && state.shutdown.contains(Shutdown::RECEIVE) {
            return Ok(Received::default());
        }
        let senders =
            if state.options.passes_credentials() { Senders::Shown } else { Senders::Hidden };
        let received = state.inbox.receive(cx, receipt, senders, address, into)?;
        state.waiters.wake(cx, state.inbox.load());
        self.publish(cx, state);
        Ok(received)
    }
}
