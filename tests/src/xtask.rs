//! Runs the `xtask` binary, and judges what comes out. A failure shows the whole run.

use anyhow::{Context, Result, anyhow, bail};
use mortise::tool;
use std::{
    ffi::{OsStr, OsString},
    io::{Seek, Write},
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

/// How much of a stream a failure shows.
const SHOWN_LINES: usize = 80;
const SHOWN_COLUMNS: usize = 300;

/// The binary behind `cargo xtask`, brought up to date once.
static BINARY: LazyLock<Result<PathBuf>> = LazyLock::new(|| {
    let mut cargo = tool::cargo("build");
    cargo.args(["--quiet", "--package=mortise", "--message-format=json-render-diagnostics"]);
    let executable = |line| {
        Some(serde_json::from_str::<serde_json::Value>(line).ok()?["executable"].as_str()?.into())
    };
    tool::output(&mut cargo)?.lines().find_map(executable).context("cargo built no executable")
});

/// A command line under construction.
pub struct Xtask {
    arguments: Vec<OsString>,
    input: Vec<u8>,
}

impl Xtask {
    pub fn new(subcommand: &str) -> Xtask {
        Xtask { arguments: vec![subcommand.into()], input: Vec::new() }
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Xtask {
        self.arguments.extend(arguments.into_iter().map(|word| word.as_ref().to_owned()));
        self
    }

    pub fn path(self, option: &str, path: &Path) -> Xtask {
        self.args([option.as_ref(), path])
    }

    pub fn copy(self, host: &Path, guest: &str) -> Xtask {
        let mut pair = host.as_os_str().to_owned();
        pair.push(format!(":{guest}"));
        self.args(["--copy".into(), pair])
    }

    pub fn input(self, input: &[u8]) -> Xtask {
        Xtask { input: input.to_vec(), ..self }
    }

    /// Runs `words` in the guest.
    pub fn guest(self, words: &[&str]) -> Result<Outcome> {
        self.args(["--"]).args(words).finish()
    }

    /// Runs `script` in the guest's shell.
    pub fn shell(self, script: &str) -> Result<Outcome> {
        self.guest(&["sh", "-c", script])
    }

    pub fn command(&self) -> Result<Command> {
        let binary = BINARY.as_ref().map_err(|error| anyhow!("cannot build xtask: {error:#}"))?;
        let mut command = Command::new(binary);
        command.args(&self.arguments).current_dir(mortise::workspace());
        // Some tests read Cargo's progress.
        command.env("CARGO_TERM_COLOR", "never").env("CARGO_TERM_QUIET", "false");
        Ok(command)
    }

    pub fn finish(self) -> Result<Outcome> {
        let mut input = tempfile::tempfile()?;
        input.write_all(&self.input)?;
        input.rewind()?;
        let mut command = self.command()?;
        let output = command.stdin(input).output()?;
        Ok(Outcome {
            command: tool::quoted(&command),
            status: output.status.code(),
            stdout: output.stdout,
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }
}

/// A finished run.
pub struct Outcome {
    command: String,
    status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Outcome {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    pub fn exits(self, status: i32) -> Result<Outcome> {
        self.check(self.status == Some(status), &format!("expected exit status {status}"))?;
        Ok(self)
    }

    /// Standard output is exactly `expected`.
    pub fn prints(self, expected: impl AsRef<[u8]>) -> Result<Outcome> {
        if self.stdout == expected.as_ref() {
            return Ok(self);
        }
        let (expected, actual) = (String::from_utf8_lossy(expected.as_ref()), self.text());
        let difference = similar::TextDiff::from_lines(&*expected, &actual);
        let difference = difference.unified_diff().header("expected", "actual").to_string();
        bail!(
            "wrong output from {}\n{}\n--- stderr\n{}",
            self.command,
            tail(&difference),
            tail(&self.stderr)
        )
    }

    /// Standard error contains `part`.
    pub fn logs(self, part: &str) -> Result<Outcome> {
        self.check(self.stderr.contains(part), &format!("expected {part:?} on standard error"))?;
        Ok(self)
    }

    pub fn check(&self, holds: bool, complaint: &str) -> Result<()> {
        if holds {
            return Ok(());
        }
        bail!(
            "{complaint}\n{} exited with {:?}\n--- stdout\n{}\n--- stderr\n{}",
            self.command,
            self.status,
            tail(&self.text()),
            tail(&self.stderr)
        )
    }
}

/// As much of the end of `text` as is worth showing.
pub fn tail(text: &str) -> String {
    let skipped = text.lines().count().saturating_sub(SHOWN_LINES);
    let lines = text.lines().skip(skipped).map(|line| line.chars().take(SHOWN_COLUMNS).collect());
    let note = (skipped > 0).then(|| format!("({skipped} earlier lines)"));
    note.into_iter().chain(lines).collect::<Vec<String>>().join("\n")
}
