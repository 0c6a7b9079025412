//! What the host and the guest's `/init` agree on.
//!
//! The host leaves a [`Description`] in the root. The rest is said on the console:
//!
//! 1. Init sends the [`Marker`] once the console can take input.
//! 2. With [`Mode::Pipes`], both sides send [`Frame`]s. With [`Mode::Terminal`], the console is the
//!    command's until it ends, and then init sends the marker again.
//! 3. Init unmounts the disks, and sends [`Frame::Exit`].
//! 4. The host answers with the marker. Only then does init power off, so no output is lost.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod description;
mod frame;
mod marker;
mod network;

pub use description::{
    Command, Description, Identity, Mode, Program, Restart, Storage, Window, Words,
};
pub use frame::{Decoded, Frame, MAX_PAYLOAD_BYTES, STDIN_WINDOW_FRAMES};
pub use marker::{Marker, Scanner};
pub use network::{Address, Interface};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
