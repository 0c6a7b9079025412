//! What a service is written against.
//!
//! A service implements [`Service`] and one [`interface`]. It reaches the kernel through its
//! [`Context`] and other services through their interfaces, so the same source runs in every
//! placement, and on the host with `mortise-testkit`.

#![no_std]

extern crate self as mortise_service;

mod arena;
mod beacon;
mod context;
mod error;
pub mod glue;
mod handle;
mod lease;
mod mutex;
mod object;
pub mod programs;
mod readiness;
pub mod system;
mod time;
mod unit;
mod wire;

pub use arena::Arena;
pub use beacon::Beacon;
pub use context::Context;
pub use error::{Error, Result};
pub use glue::{Peer, Remote};
pub use handle::{Handle, HandleTable};
pub use lease::{Sink, Source};
pub use mortise_abi::call::{Caller, Identity, MAX_INLINE_BYTES};
pub use mortise_abi::layout::{MAX_CORES, MAX_SERVICES, PAGE_BYTES};
pub use mortise_macros::{Wire, interface};
pub use mutex::{
    Mutex, MutexGuard, ReadGuard, Relocked, SharedMutex, StripedGuard, StripedMutex, Stripes,
    WriteGuard,
};
pub use object::{AddressToken, MAX_OBJECT_CHANGES};
pub use readiness::{Readiness, Sequence, Token};
pub use time::Instant;
pub use unit::{Control, Fault, Hang, Service};
pub use wire::{Short, Wire};
