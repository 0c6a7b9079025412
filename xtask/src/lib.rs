//! Builds, checks, runs and measures Mortise systems. `cargo xtask` is this library's [`main`].

pub mod arch;
mod bench;
mod boot;
mod card;
pub mod check;
pub mod cli;
mod drive;
#[cfg(test)]
mod generated;
mod image;
pub mod link;
mod lint;
pub mod manifest;
pub mod network;
mod project;
mod qemu;
pub mod root;
mod run;
pub mod sdk;
pub mod setup;
mod sources;
pub mod syscalls;
mod tee;
mod test;
pub mod tool;

pub use sources::workspace;

use anyhow::Result;
use clap::Parser;
use cli::Task;
use manifest::Board;
use project::Project;
use std::{
    io::{self, Write},
    process::ExitCode,
};

/// The exit status when the build or the system fails.
pub const FAILURE_STATUS: u8 = 125;

/// Does what the process's command line asks.
pub fn main() -> ExitCode {
    let task = match Task::try_parse() {
        Ok(task) => task,
        Err(help) if !help.use_stderr() => help.exit(),
        // Clap's own status, 2, would pass for the command's.
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(FAILURE_STATUS);
        }
    };
    perform(task).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(FAILURE_STATUS)
    })
}

fn perform(task: Task) -> Result<ExitCode> {
    sources::prepare()?;
    let project = Project::find();
    project.iter().try_for_each(Project::link)?;
    match task {
        Task::New { folder } => Project::create(&folder)?,
        Task::Package => sources::package()?,
        Task::Run { options, image, command } => {
            return run::run(&options, image.as_deref(), &command).map(ExitCode::from);
        }
        Task::Image { options, out } => image::write(&options, out)?,
        Task::Check { options } => {
            let board = Board::load(&options.board, &options.places)?;
            network::Network::new(&board.interfaces, &options)?;
            root::Plan::check(&board, &options)?;
            for container in board.services.iter().filter_map(|it| it.container.as_ref()) {
                setup::container::check(board.machine.arch, &container.config)?;
            }
            io::stdout().write_all(check::report(&board).as_bytes())?;
        }
        Task::Sdk { options } => {
            let board = Board::load(&options.board, &options.places)?;
            writeln!(io::stdout(), "{}", sdk::Sdk::build(board.machine.arch)?.folder.display())?;
        }
        Task::Test { full, filter } => {
            let scope = if full { test::Scope::Full } else { test::Scope::Quick };
            test::run(project.as_ref(), scope, filter.as_deref())?;
        }
        Task::Lint => lint::run(project.as_ref())?,
        Task::Bench { options, bench } => bench::run(&options, &bench)?,
    }
    Ok(ExitCode::SUCCESS)
}
