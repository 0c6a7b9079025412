//! `tee`: OP-TEE's protocol, so that Linux's `optee` driver and `libteec` reach the trusted
//! applications.
//!
//! All that the normal world says is hostile, and can change while it is read. `message` copies a
//! request once and checks the copy; nothing else looks at shared memory. The kernel lends only
//! that memory, so no address in a request can name any other.
//!
//! The one lock, of `sessions`, is never held during a call.

#![no_std]
#![forbid(unsafe_code)]

mod message;
mod sessions;
mod smc;
mod tree;

pub use mortise_ta::wire::Application;

use core::time::Duration;
use message::{Command, Message, Operation, Outcome, Shared};
use mortise_fallible::Vec;
use mortise_secure::{FastCall, Monitor, Words};
use mortise_service::system::Aperture;
use mortise_service::{Context, Error, Mutex, Result, Service, Sink, Source};
use mortise_ta::services::Vault;
use mortise_ta::wire::{Reply, Request};
use mortise_ta::{Client, Failure, Uuid};
use sessions::{Session, Table};

/// How long opening a session waits for an application that is being restarted, and how often it
/// looks.
const RESTART_PATIENCE: Duration = Duration::from_secs(1);
const RESTART_POLL: Duration = Duration::from_millis(1);

/// What it calls, and what the image builder gives it.
pub struct Peers {
    /// Gets the firmware's seed.
    pub vault: &'static dyn Vault,
    /// Those that clients can open.
    pub applications: &'static [Application],
    /// Where the memory that the kernel lends is, for the normal world.
    pub shared: Aperture,
}

/// The service.
pub struct Server {
    peers: Peers,
    sessions: Mutex<Table>,
}

impl Service for Server {
    type Interface = dyn Monitor;
    type Peers = Peers;

    fn start(_: &Context, peers: Peers) -> Result<Self> {
        Ok(Self { peers, sessions: Mutex::default() })
    }
}

impl Monitor for Server {
    fn boot(&self, cx: &Context, tree: Source<'_>, new_tree: Sink<'_>) -> Result<()> {
        let mut start = [0; 8];
        cx.copy_all(&mut start[..], tree.take(8))?;
        let mut old = zeros(tree::size(start).filter(|&it| it <= tree.len()).ok_or(Error::INVAL)?)?;
        cx.copy(&mut *old, tree);
        match tree::take_seed(&mut old)? {
            Some(seed) => self.peers.vault.seed(cx, seed)?,
            None => {
                cx.log("tee", format_args!("no /secure-chosen/rng-seed: nothing can be sealed"))
            }
        }
        cx.copy_all(new_tree, &*tree::announce(&old, self.peers.shared)?)
    }

    fn fast_call(&self, _: &Context, index: usize) -> Result<Option<FastCall>> {
        Ok(smc::fast_calls(self.peers.shared).nth(index))
    }

    fn call(&self, cx: &Context, call: Words, from: Source<'_>, to: Sink<'_>) -> Result<Words> {
        let Words(smc::CALL_WITH_ARG, high, low, _) = call else { return Ok(smc::BAD_COMMAND) };
        let mut shared = Shared { cx, start: self.peers.shared.address, from, to };
        let Some(message) = Message::fetch(&shared, u64::from(high) << 32 | u64::from(low)) else {
            return Ok(smc::BAD_ADDRESS);
        };
        let outcome = self.perform(&mut shared, &message);
        message.answer(&mut shared, outcome.unwrap_or_else(Outcome::Refused))?;
        Ok(smc::DONE)
    }
}

fn zeros(bytes: usize) -> Result<Vec<u8>> {
    let mut zeros = Vec::new();
    zeros.resize_with(bytes, || 0)?;
    Ok(zeros)
}

/// What a failed call to an application means to its client.
fn blame(error: Error) -> Failure {
    if error.is_restart() { Failure::TARGET_DEAD } else { error.into() }
}

impl Server {
    fn perform(&self, shared: &mut Shared<'_>, message: &Message) -> Result<Outcome, Failure> {
        let cx = shared.cx;
        match message.command()? {
            Command::Open(uuid, client) => self.open(shared, message, uuid, client),
            Command::Invoke { session, command } => {
                let Session { application, handle } = self.sessions.lock(cx).get(session)?;
                let mut operation = Operation::fetch(shared, message)?;
                let reply = operation.run(cx, application, Request::Invoke(handle, command));
                let reply = reply.map_err(blame)?;
                operation.finish(shared, reply.slots)?;
                Ok(Outcome::Answered(reply.failure))
            }
            Command::Close { session } => {
                let session = self.sessions.lock(cx).remove(session)?;
                session.close(cx);
                Ok(Outcome::Answered(None))
            }
        }
    }

    fn open(
        &self,
        shared: &mut Shared<'_>,
        message: &Message,
        uuid: Uuid,
        client: Client,
    ) -> Result<Outcome, Failure> {
        let cx = shared.cx;
        let listed = self.peers.applications.iter().find(|application| application.uuid == uuid);
        let application = listed.ok_or(Failure::ITEM_NOT_FOUND)?.sessions;
        let mut operation = Operation::fetch(shared, message)?;
        let reply = once_up(cx, || operation.run(cx, application, Request::Open(client)));
        let Reply { failure, session, slots } = reply.map_err(blame)?;
        let finished = operation.finish(shared, slots);
        let Some(session) = session.map(|handle| Session { application, handle }) else {
            return finished.map(|()| Outcome::Answered(failure.or(Some(Failure::GENERIC))));
        };
        let number = finished.and_then(|()| self.sessions.lock(cx).insert(session));
        number.map(Outcome::Opened).inspect_err(|_| session.close(cx))
    }
}

/// Repeats `call` while its callee is down, for a while.
fn once_up(cx: &Context, mut call: impl FnMut() -> Result<Reply>) -> Result<Reply> {
    let deadline = cx.now() + RESTART_PATIENCE;
    loop {
        match call() {
            Err(Error::RESTARTED_UNDELIVERED) if cx.now() < deadline => {}
            result => return result,
        }
        // Nobody raises it, so this only sleeps.
        let alarm = cx.notification_new()?;
        let _ = cx.notification_wait(alarm, cx.now() + RESTART_POLL);
        cx.revoke(alarm.0)?;
    }
}
