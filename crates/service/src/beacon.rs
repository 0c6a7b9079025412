//! A readiness token that belongs to one object.

use crate::{Context, Readiness, Result, Token};

/// A readiness token. Dropping it gives the token back.
pub struct Beacon {
    token: Token,
    /// Only the way to the kernel is used, which is the same for every thread.
    cx: Context,
}

impl Beacon {
    /// A new token, at `readiness`.
    pub fn new(cx: &Context, readiness: Readiness) -> Result<Self> {
        let beacon = Self { token: cx.token_new()?, cx: *cx };
        beacon.publish(readiness);
        Ok(beacon)
    }

    /// What clients wait on.
    #[inline]
    pub fn token(&self) -> Token {
        self.token
    }

    /// As [`Context::publish`]: call it under the lock of the object's state.
    #[inline]
    pub fn publish(&self, readiness: Readiness) {
        self.cx.publish(self.token, readiness);
    }
}

impl Drop for Beacon {
    fn drop(&mut self) {
        self.cx.token_free(self.token);
    }
}
