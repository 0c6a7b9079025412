//! The whole-system tests, which use the `xtask` binary as a user does.
//!
//! `cargo xtask test [--full] [FILTER]` runs them. A test's name is `suite::behaviour::system`.
//! Those on a `linux-` system run on Linux, and so check the tests themselves.

mod disk;
mod guest;
mod running;
mod suites;
mod system;
mod terminal;
mod verdicts;
mod xtask;

use anyhow::Result;
use libtest_mimic::{Arguments, Completion, Trial};
use std::process::ExitCode;
use system::System;

/// When a test runs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Set {
    Default,
    /// Only with `--full`.
    Full,
}

/// The tests of one module of [`suites`].
struct Suite {
    name: &'static str,
    trials: Vec<Trial>,
}

impl Suite {
    fn add(&mut self, set: Set, name: &str, test: impl FnOnce() -> Result<()> + Send + 'static) {
        let run = || test().map_err(|error| format!("{error:#}").into());
        let trial = Trial::test(format!("{}::{name}", self.name), run);
        self.trials.push(trial.with_ignored_flag(set == Set::Full));
    }

    /// Adds a test that cannot run here, and says why.
    fn skip(&mut self, name: &str, reason: String) {
        let skip = || Ok(Completion::ignored_with(reason));
        self.trials.push(Trial::ignorable_test(format!("{}::{name}", self.name), skip));
    }

    /// Adds a test for each of `systems`.
    fn add_on(
        &mut self,
        set: Set,
        systems: impl IntoIterator<Item = System>,
        name: &str,
        test: impl FnOnce(&System) -> Result<()> + Clone + Send + 'static,
    ) {
        for system in systems {
            let test = test.clone();
            self.add(set, &format!("{name}::{}", system.label), move || test(&system));
        }
    }
}

fn main() -> ExitCode {
    libtest_mimic::run(&Arguments::from_args(), suites::all()).exit_code()
}
