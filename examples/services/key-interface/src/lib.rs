//! Keys that can be used and never read.

#![no_std]
#![forbid(unsafe_code)]

use mortise_service::{Context, Result, interface};

/// How many keys each client can have. Another slot gives `INVAL`.
pub const SLOTS: u8 = 4;

/// Each client has slots of its own, and no way to name another's.
#[interface]
pub trait Keys {
    /// Puts a key in `slot`, or fails with `EXIST` if that has one.
    fn store(&self, cx: &Context, slot: u8, key: [u8; 32]) -> Result<()>;

    /// The HMAC-SHA-256 of `message` under the key in `slot`, or `NOENT` if that has none.
    fn sign(&self, cx: &Context, slot: u8, message: &[u8]) -> Result<[u8; 32]>;
}
