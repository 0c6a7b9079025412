//! `cargo xtask lint`: rustfmt, and clippy for every target that the code is built for.

use crate::{arch::Arch, setup, tool};
use anyhow::Result;

/// The packages that need `std`. All others are checked for the bare-metal targets too.
const HOST_ONLY: [&str; 4] = ["mortise", "mortise-macros", "mortise-testkit", "mortise-tests"];

const DENY_WARNINGS: [&str; 3] = ["--", "-D", "warnings"];

pub fn run() -> Result<()> {
    tool::run(tool::cargo("fmt").args(["--all", "--check"]))?;
    tool::run(tool::cargo("clippy").args(["--workspace", "--all-targets"]).args(DENY_WARNINGS))?;
    for arch in Arch::ALL {
        let mut clippy = setup::rust::cargo(arch, "clippy")?;
        clippy.arg("--workspace").args(HOST_ONLY.map(|package| format!("--exclude={package}")));
        tool::run(clippy.args(DENY_WARNINGS))?;
    }
    Ok(())
}
