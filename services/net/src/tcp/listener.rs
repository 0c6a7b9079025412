//! A listener, with the connections that it has yet to hand out.

use super::connection::Grip;
use super::machine::State;
use crate::Call;
use crate::memory::Account;
use crate::ports::Binding;
use crate::socket::{Endpoint, Family, Identity, Options, Summary};
use mortise_fallible::{Arc, VecDeque};
use mortise_service::{Error, Mutex, Readiness, Result, Token};

/// The longest backlog, which is Linux's `somaxconn`.
pub const MAX_BACKLOG: usize = 4096;
/// How many connections may be half-open, if the backlog is shorter than this.
const MIN_HALF_OPEN: usize = 128;

pub struct Listener {
    pub family: Family,
    /// Its socket's claim, which it names but does not hold.
    pub binding: Binding,
    local: Endpoint,
    inode: u64,
    account: Arc<Account>,
    queue: Mutex<Queue>,
}

struct Queue {
    /// `None` once it has stopped listening.
    token: Option<Token>,
    options: Options,
    backlog: usize,
    half_open: usize,
    ready: VecDeque<Grip>,
}

impl Queue {
    fn publish(&self, call: &Call) {
        let readiness =
            if self.ready.is_empty() { Readiness::empty() } else { Readiness::READABLE };
        self.token.inspect(|&token| call.cx.publish(token, readiness));
    }
}

impl Listener {
    pub fn new(
        socket: &Identity,
        options: Options,
        local: Endpoint,
        binding: &Binding,
    ) -> Result<Arc<Self>> {
        let queue = Queue {
            token: Some(socket.token),
            options,
            backlog: 0,
            half_open: 0,
            ready: VecDeque::new(),
        };
        let (family, inode, account) = (socket.family, socket.inode, socket.account().clone());
        Ok(Arc::new(Self {
            family,
            binding: binding.alias(),
            local,
            inode,
            account,
            queue: Mutex::new(queue),
        })?)
    }

    /// Who pays for its connections.
    pub fn account(&self) -> &Arc<Account> {
        &self.account
    }

    pub fn set_backlog(&self, call: &Call, backlog: u32) {
        let mut queue = self.queue.lock(call.cx);
        queue.backlog = MAX_BACKLOG.min(backlog as usize);
        queue.publish(call);
    }

    /// Sets the options that its connections start with.
    pub fn configure(&self, call: &Call, options: Options) {
        self.queue.lock(call.cx).options = options;
    }

    /// If there is room for another half-open connection, has `make` make it.
    pub fn invite<T>(&self, call: &Call, make: impl FnOnce(Options) -> Result<T>) -> Result<T> {
        let mut queue = self.queue.lock(call.cx);
        if queue.ready.len() > queue.backlog || queue.half_open >= queue.backlog.max(MIN_HALF_OPEN)
        {
            return Err(Error::NOBUFS);
        }
        make(queue.options).inspect(|_| queue.half_open += 1)
    }

    /// A half-open connection has come to nothing.
    pub fn withdraw(&self, call: &Call) {
        self.queue.lock(call.cx).half_open -= 1;
    }

    pub fn is_full(&self, call: &Call) -> bool {
        let queue = self.queue.lock(call.cx);
        queue.ready.len() > queue.backlog
    }

    /// A half-open connection is established. Says whether it will be handed out.
    pub fn admit(&self, call: &Call, grip: Grip) -> bool {
        let mut queue = self.queue.lock(call.cx);
        queue.half_open -= 1;
        let is_queued = queue.token.is_some() && queue.ready.push_back(grip).is_ok();
        queue.publish(call);
        is_queued
    }

    /// The oldest connection that waits.
    pub fn first(&self, call: &Call) -> Option<Grip> {
        self.queue.lock(call.cx).ready.front().cloned()
    }

    /// Hands out the oldest connection.
    pub fn take(&self, call: &Call) -> Option<Grip> {
        let mut queue = self.queue.lock(call.cx);
        let grip = queue.ready.pop_front()?;
        if queue.ready.is_empty() {
            queue.publish(call);
        }
        Some(grip)
    }

    /// Stops listening, and resets the connections that wait.
    pub fn close(&self, call: &Call) {
        call.net.tcp.ports.amend(call, &self.binding, |claim| {
            (claim.target, claim.terms.listens) = (None, false)
        });
        self.queue.lock(call.cx).token = None;
        while let Some(grip) = self.take(call) {
            grip.abandon(call);
        }
    }

    /// As on Linux, what it has received is the number of connections that wait.
    pub fn summary(&self, call: &Call) -> Summary {
        let queue = self.queue.lock(call.cx);
        Summary {
            family: self.family,
            local: self.local,
            remote: self.family.nowhere(),
            state: State::Listen as u8,
            sending_bytes: 0,
            receiving_bytes: queue.ready.len(),
            user: self.account.user,
            inode: self.inode,
        }
    }
}

impl Grip {
    /// Resets the connection, and leaves it to go.
    pub fn abandon(self, call: &Call) {
        let _ = self.act(call, |end| {
            end.detach();
            end.machine.abort(call, None);
            Ok(())
        });
    }
}
