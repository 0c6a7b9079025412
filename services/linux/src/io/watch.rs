//! The two ends of readiness in the shim: publishing it, and collecting what to sleep on.

use crate::task::Task;
use mortise_fallible::Vec;
use mortise_service::{Context, Error, Instant, Readiness, Result, Sequence, Token};

/// A token of the shim's own, for a file that lives here. Dropping it gives the token back.
#[allow(dead_code)]
pub struct Beacon {
    token: Token,
    /// Only the way to the kernel is used, which is the same for every thread.
    cx: Context,
}

#[allow(dead_code)]
impl Beacon {
    pub fn new(cx: &Context, readiness: Readiness) -> Result<Self> {
        let beacon = Self { token: cx.token_new()?, cx: *cx };
        beacon.publish(readiness);
        Ok(beacon)
    }

    pub fn token(&self) -> Token {
        self.token
    }

    /// As [`Context::publish`]: call it under the lock of the file's state.
    pub fn publish(&self, readiness: Readiness) {
        self.cx.publish(self.token, readiness);
    }
}

impl Drop for Beacon {
    fn drop(&mut self) {
        self.cx.token_free(self.token);
    }
}

/// Everything that may change what some files were found ready for.
pub struct Watch {
    tokens: Vec<(Token, Sequence)>,
}

impl Watch {
    /// The readiness of a file whose service has died.
    pub const DEAD: Readiness = Readiness::ERROR.union(Readiness::HANG_UP);

    pub fn new() -> Self {
        Self { tokens: Vec::new() }
    }

    /// Adds `token`, and returns what it says now.
    pub fn token(&mut self, task: &Task, token: Token) -> Result<Readiness> {
        let Some(seen) = task.shim.peers.programs.sequence(token) else { return Ok(Self::DEAD) };
        self.tokens.push((token, seen))?;
        Ok(seen.readiness())
    }

    /// Sleeps until something may have changed, and starts afresh. It fails as [`Task::wait`] does.
    pub fn sleep(&mut self, task: &Task, deadline: Instant) -> Result<(), Error> {
        let outcome = task.wait(&self.tokens, deadline);
        self.tokens.clear();
        outcome
    }
}
