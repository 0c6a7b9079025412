//! Finding and running the host's programs.
//!
//! Standard input and output belong to the guest's command, so no tool gets either.

use anyhow::{Context, Result, ensure};
use std::{
    env, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

/// The program of this name on the `PATH`.
pub fn find(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|p| p.is_file())
}

/// The cargo that built this tool, at the root of the workspace.
pub fn cargo(subcommand: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    // Rustup picks a compiler by each crate's folder, and some crates name a toolchain there.
    cargo.env("RUSTC", Path::new(env!("RUST_SYSROOT")).join("bin/rustc"));
    cargo.current_dir(crate::workspace()).arg(subcommand);
    cargo
}

/// Runs a tool to success, showing all that it prints on standard error.
pub fn run(command: &mut Command) -> Result<()> {
    output(command.stdout(io::stderr())).map(drop)
}

/// Runs a tool to success, and returns its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start {name}"))?;
    ensure!(output.status.success(), "`{}` failed ({})", quoted(command), output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// A command as one would type it to a shell.
pub fn quoted(command: &Command) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "%+,-./:=@_".contains(c);
    let words = [command.get_program()].into_iter().chain(command.get_args()).map(|word| {
        let word = word.to_string_lossy();
        if !word.is_empty() && word.chars().all(plain) {
            word.into_owned()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    });
    words.collect::<Vec<_>>().join(" ")
}
