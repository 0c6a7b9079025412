//! `cargo xtask test`: the host's tests, then the whole-system tests.

use crate::tool;
use anyhow::{Result, ensure};

/// Whether to run the tests that are marked as ignored because they are slow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Quick,
    Full,
}

pub fn run(scope: Scope, filter: Option<&str>) -> Result<()> {
    for (name, subcommand, selection) in
        [("host", "test", "--workspace"), ("whole-system", "run", "--package=mortise-tests")]
    {
        let mut cargo = tool::cargo(subcommand);
        cargo.args([selection, "--"]);
        cargo.args((scope == Scope::Full).then_some("--include-ignored")).args(filter);
        ensure!(cargo.status()?.success(), "the {name} tests failed");
    }
    Ok(())
}
