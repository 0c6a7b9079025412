//! `cargo xtask test`: the host's tests, then the whole-system tests.

use crate::{project::Project, tool};
use anyhow::{Result, ensure};

/// Whether to run the tests that are marked as ignored because they are slow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Quick,
    Full,
}

/// A project has only tests for the host.
pub fn run(project: Option<&Project>, scope: Scope, filter: Option<&str>) -> Result<()> {
    let system = project.is_none().then_some(("whole-system", "run", "--package=mortise-tests"));
    for (name, subcommand, selection) in [("host", "test", "--workspace")].into_iter().chain(system)
    {
        let mut cargo = tool::cargo(subcommand);
        cargo.current_dir(project.map_or(crate::workspace(), Project::folder));
        cargo.args([selection, "--"]);
        cargo.args((scope == Scope::Full).then_some("--include-ignored")).args(filter);
        ensure!(cargo.status()?.success(), "the {name} tests failed");
    }
    Ok(())
}
