//! Builds, checks, runs and measures Mortise systems. `cargo xtask` is this library's [`main`].

pub mod arch;
pub mod check;
pub mod cli;
pub mod link;
mod lint;
pub mod manifest;
pub mod setup;
pub mod tool;

use anyhow::{Result, bail};
use clap::Parser;
use cli::Task;
use std::{path::Path, process::ExitCode};

/// The exit status when the build or the system fails.
pub const FAILURE_STATUS: u8 = 125;

/// The root of the repository.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this package is inside the workspace")
}

/// Does what the process's command line asks.
pub fn main() -> ExitCode {
    perform(Task::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(FAILURE_STATUS)
    })
}

fn perform(task: Task) -> Result<ExitCode> {
    match task {
        Task::Lint => lint::run()?,
        _ => bail!("this command needs a board manifest, and none can be read yet"),
    }
    Ok(ExitCode::SUCCESS)
}
