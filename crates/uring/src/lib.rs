//! Exceptionless calls, with the ABI of Linux's `io_uring`.
//!
//! A [`Ring`] takes requests from a queue that it shares with a program, and puts their results in
//! another. It has their order, time-outs, cancellation and waiting. What a request does, and
//! every way to the system, is its [`Host`]'s.
//!
//! Whoever submits a request makes its first attempt, which never waits for an event. One that is
//! refused is *parked* on its file's tokens, and the ring's lead worker tries it again when they
//! change. One that is slow by nature goes to a helper. With `SQPOLL` the lead also submits.
//!
//! A ring has one lock, which is held for attempts but not by a helper at work. Neither polling a
//! ring nor closing it takes the lock while others may, so rings can be each other's files.

#![no_std]
#![forbid(unsafe_code)]

pub mod abi;
mod control;
mod decode;
mod engine;
mod geometry;
mod host;
mod queues;
mod registry;
mod request;
mod ring;
mod shortcut;
mod waits;
mod workers;

pub use geometry::{Geometry, Header};
pub use host::{Host, Manner, Outcome, Place, Prepared};
pub use ring::{Bells, MAX_BACKLOG, Ring};
pub use workers::Worker;
