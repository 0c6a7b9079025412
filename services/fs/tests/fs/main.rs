//! Drives `fs` through its interface, on the model kernel and with the real `proc`.

#![allow(clippy::disallowed_types, clippy::disallowed_methods)]

mod concurrency;
mod contents;
mod disk;
mod drive;
mod mortal;
mod mounts;
mod names;
mod oracle;
mod permissions;
mod process;
mod restarts;
mod special;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
