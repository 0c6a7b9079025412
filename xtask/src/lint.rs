//! `cargo xtask lint`: rustfmt, and clippy for every target that the code is built for.

use crate::{arch::Arch, project::Project, setup, tool};
use anyhow::Result;
use std::process::Command;

/// The packages that need `std`. All others are checked for the bare-metal targets too.
const HOST_ONLY: [&str; 4] = ["mortise", "mortise-macros", "mortise-testkit", "mortise-tests"];

const DENY_WARNINGS: [&str; 3] = ["--", "-D", "warnings"];

/// Checks `project`, or else Mortise itself.
pub fn run(project: Option<&Project>) -> Result<()> {
    let folder = project.map_or(crate::workspace(), Project::folder);
    let run = |cargo: &mut Command| tool::run(cargo.current_dir(folder));
    run(tool::cargo("fmt").args(["--all", "--check"]))?;
    run(tool::cargo("clippy").args(["--workspace", "--all-targets"]).args(DENY_WARNINGS))?;
    let excluded = HOST_ONLY.iter().filter(|_| project.is_none());
    for arch in Arch::ALL {
        let mut clippy = setup::rust::cargo(arch, "clippy")?;
        clippy.arg("--workspace").args(excluded.clone().map(|name| format!("--exclude={name}")));
        run(clippy.args(DENY_WARNINGS))?;
    }
    Ok(())
}
