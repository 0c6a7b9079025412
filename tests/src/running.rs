//! A run that a test follows line by line, and may cut short.

use crate::xtask::{Xtask, tail};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::{
    io::{BufRead, BufReader, Read, Write},
    process::{Child, Stdio},
    sync::mpsc::{self, Receiver},
    thread::{self, JoinHandle},
    time::Duration,
};

/// Long enough to build the system and boot it.
pub const FIRST_LINE_LIMIT: Duration = Duration::from_secs(900);

pub struct Running {
    xtask: Child,
    lines: Receiver<String>,
    log: JoinHandle<String>,
}

impl Running {
    pub fn start(xtask: &Xtask) -> Result<Running> {
        Running::with_input(xtask, Stdio::null())
    }

    /// Starts a guest whose input stays open until [`Running::finish`], and waits for its first
    /// line, which must be `ready`.
    pub fn until_ready(xtask: &Xtask) -> Result<Running> {
        Running::until_ready_after(xtask, "")
    }

    /// The same for a guest that needs `input` first.
    pub fn until_ready_after(xtask: &Xtask, input: &str) -> Result<Running> {
        let running = Running::with_input(xtask, Stdio::piped())?;
        running.say(input)?;
        match running.line(FIRST_LINE_LIMIT) {
            Some(line) if line == "ready" => Ok(running),
            line => {
                bail!("the guest is not ready, but says {line:?}\n{}", tail(&running.kill()?.1))
            }
        }
    }

    /// Runs `client` beside the guest, then ends the guest's input and waits for it to succeed.
    /// Returns the lines not yet taken.
    pub fn finish(mut self, client: impl FnOnce() -> Result<()>) -> Result<Vec<String>> {
        let outcome = client();
        let status = self.xtask.wait()?;
        let (lines, log) = self.kill()?;
        let shown =
            format!("--- guest's stdout\n{}\n--- stderr\n{}", tail(&lines.join("\n")), tail(&log));
        outcome.map_err(|error| anyhow!("{error:#}\n{shown}"))?;
        ensure!(status.success(), "the guest has failed ({status})\n{shown}");
        Ok(lines)
    }

    pub fn with_input(xtask: &Xtask, input: Stdio) -> Result<Running> {
        let mut command = xtask.command()?;
        let mut xtask =
            command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (stdout, mut stderr) =
            xtask.stdout.take().zip(xtask.stderr.take()).context("no pipes")?;
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(stdout)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        let log = thread::spawn(move || {
            let mut log = Vec::new();
            // What came before an error is still the log.
            let _ = stderr.read_to_end(&mut log);
            String::from_utf8_lossy(&log).into_owned()
        });
        Ok(Running { xtask, lines, log })
    }

    /// Adds to the input of a guest that is ready.
    pub fn say(&self, text: &str) -> Result<()> {
        Ok(self.xtask.stdin.as_ref().context("it has no input")?.write_all(text.as_bytes())?)
    }

    /// The next line of standard output, unless the run ends or stays silent for `limit`.
    pub fn line(&self, limit: Duration) -> Option<String> {
        self.lines.recv_timeout(limit).ok()
    }

    /// Starts a guest whose command answers `question` with at least a line, and waits for that. Its
    /// input stays open until [`Running::finish`].
    pub fn until_answered(xtask: &Xtask, question: &str) -> Result<Running> {
        let running = Running::with_input(xtask, Stdio::piped())?;
        let mut input = running.xtask.stdin.as_ref().context("no pipe")?;
        std::io::Write::write_all(&mut input, question.as_bytes())?;
        match running.line(FIRST_LINE_LIMIT) {
            Some(_) => Ok(running),
            None => bail!("the guest does not answer\n{}", tail(&running.kill()?.1)),
        }
    }

    /// Kills `xtask`, and with it QEMU. Returns the lines not yet taken, and standard error.
    pub fn kill(mut self) -> Result<(Vec<String>, String)> {
        self.xtask.kill()?;
        self.xtask.wait()?;
        // QEMU has the same standard error, so when that ends QEMU has let go of its disks.
        let log = self.log.join().map_err(|_| anyhow!("cannot read the log"))?;
        Ok((self.lines.iter().collect(), log))
    }
}
