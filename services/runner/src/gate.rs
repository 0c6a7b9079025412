//! Carrying a program's call to a service, from a trap or from a queue.

use crate::rules;
use crate::task::Task;
use mortise_fallible::Arc;
use mortise_native::Endpoint;
use mortise_service::programs::{Message, Parts};
use mortise_service::{Error, Peer, Remote, Result};
use zerocopy::IntoBytes;

/// The most handles in a call: a view with three links, and one more.
const MAX_PINS: usize = 6;

impl Task {
    pub fn fetch(&self, parts: Parts) -> Result<Message> {
        Message::fetch(&self.cx, parts, |address, into| self.read(address, into))
    }

    /// Makes the call at `parts`, and leaves the answer there.
    pub fn relay(&mut self, endpoint: Endpoint, parts: Parts) -> Result<()> {
        let mut message = self.fetch(parts)?;
        let rule = rules::find(endpoint, message.method()).ok_or(Error::PERM)?;

        let mut pins = [const { None::<Arc<_>> }; MAX_PINS];
        let state = self.process.lock(&self.cx);
        let identity = state.identity;
        let mut verdict = if rule.opens { state.holdings.check_room() } else { Ok(()) };
        let mut places = pins.iter_mut();
        let decoded = (rule.outline.given)(message.arguments(), &mut |handle| match (
            state.holdings.pin(endpoint, handle),
            places.next(),
        ) {
            (Ok(pin), Some(place)) => *place = Some(pin),
            _ => verdict = Err(Error::BADF),
        });
        drop(state);
        self.cx.caller.identity = identity;
        decoded.ok_or(Error::PROTO).and(verdict)?;
        if !(rule.allows)(self, message.arguments()) {
            return Err(Error::PERM);
        }

        let callee = self.callee(endpoint).ok_or(Error::NOSYS)?;
        self.with_paging(|| message.forward(&self.cx, callee))?;
        if rule.opens {
            (rule.outline.returned)(message.answer(), &mut |handle| {
                verdict = verdict.and(self.hold(endpoint, handle));
            })
            .ok_or(Error::PROTO)
            .and(verdict)?;
        } else if endpoint == Endpoint::Proc {
            self.refresh_identity()?;
        }
        self.write(parts.words, message.answer().as_bytes())
    }

    /// The image builder binds the runner's peers by number, wherever they are placed.
    fn callee(&self, endpoint: Endpoint) -> Option<Remote> {
        let peers = &self.server.peers;
        match endpoint {
            Endpoint::Runner => None,
            Endpoint::Proc => peers.proc.remote(),
            Endpoint::Fs => peers.fs.remote(),
            Endpoint::Pipe | Endpoint::Unix => peers.pipe.remote(),
            Endpoint::Net => peers.net.remote(),
            Endpoint::Tty => peers.tty.remote(),
            Endpoint::Supervisor => peers.supervisor.remote(),
        }
    }

    /// Repeats a call that a missing page has stopped. One that it only cut short is not repeated,
    /// but the page is brought in for the program's next.
    fn with_paging(&self, mut call: impl FnMut() -> Result<()>) -> Result<()> {
        let programs = self.server.peers.programs;
        loop {
            let result = call();
            let Some(fault) = programs.take_copy_fault() else { return result };
            let paged = self.server.page_in(&self.cx, self.memory.layout, fault);
            if result != Err(Error::FAULT) || paged.is_err() || self.must_end() {
                return result;
            }
        }
    }
}
