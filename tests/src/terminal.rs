//! A terminal, emulated by a tmux server of its own, at which a test types and reads.

use crate::xtask::{Xtask, tail};
use anyhow::{Result, bail};
use mortise::{setup, tool};
use std::{
    fs,
    path::PathBuf,
    process::Command,
    thread,
    time::{Duration, Instant},
};
use tempfile::TempDir;

const POLL_PERIOD: Duration = Duration::from_millis(50);
/// How long an answer may take, and the first prompt, which may have to wait for builds.
const PATIENCE: Duration = Duration::from_secs(120);
const BOOT_PATIENCE: Duration = Duration::from_secs(1800);

/// Runs `$2`, and leaves its standard error and its status in the folder `$1`.
const WRAPPER: &str =
    r#"sh -c "$2" 2> "$1/log"; echo $? > "$1/ended"; mv "$1/ended" "$1/status"; read -r _"#;

pub struct Terminal {
    tmux: PathBuf,
    folder: TempDir,
}

impl Terminal {
    /// Starts an interactive `xtask run`, and waits for the prompt.
    pub fn run(xtask: &Xtask) -> Result<Terminal> {
        Terminal::boot(&tool::quoted(&xtask.command()?))
    }

    /// Starts a shell command that boots a system, and waits for the prompt.
    pub fn boot(command: &str) -> Result<Terminal> {
        let terminal = Terminal { tmux: setup::tmux()?, folder: TempDir::new()? };
        let mut tmux = terminal.tmux(&["-f", "/dev/null", "new-session", "-d", "-x100", "-y30"]);
        tmux.args(["sh", "-c", WRAPPER, "sh"]).arg(terminal.folder.path()).arg(command.trim());
        tool::run(tmux.current_dir(mortise::workspace()))?;
        terminal.wait(BOOT_PATIENCE, "the first prompt", at_prompt)?;
        Ok(terminal)
    }

    /// Types `text` and Enter.
    pub fn enter(&self, text: &str) -> Result<()> {
        self.type_text(text)?;
        self.press("Enter")
    }

    pub fn type_text(&self, text: &str) -> Result<()> {
        tool::run(&mut self.tmux(&["send-keys", "-l", "--", text]))
    }

    /// Presses the key that tmux calls `key`.
    pub fn press(&self, key: &str) -> Result<()> {
        tool::run(&mut self.tmux(&["send-keys", key]))
    }

    /// Waits until some line contains `part`. What was typed is on the screen too.
    pub fn expect(&self, part: &str) -> Result<String> {
        self.wait(PATIENCE, &format!("{part:?}"), |screen| screen.contains(part))
    }

    /// Waits until some line contains `part` and the shell is ready again.
    pub fn expect_then_prompt(&self, part: &str) -> Result<String> {
        let what = format!("{part:?} and a prompt");
        self.wait(PATIENCE, &what, |screen| screen.contains(part) && at_prompt(screen))
    }

    pub fn expect_prompt(&self) -> Result<String> {
        self.wait(PATIENCE, "a prompt", at_prompt)
    }

    /// Waits for the command to end with `expected`, and returns its standard error.
    pub fn exits(self, expected: i32) -> Result<String> {
        let screen = self.wait(PATIENCE, "the end of the run", |_| self.status().is_some())?;
        match self.status() {
            Some(status) if status == expected => Ok(self.log()),
            status => {
                self.fail(&format!("expected exit status {expected}, not {status:?}"), &screen)
            }
        }
    }

    /// Polls the screen, with its history, until it is `wanted`.
    fn wait(
        &self,
        patience: Duration,
        what: &str,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<String> {
        let deadline = Instant::now() + patience;
        loop {
            let hopeless = self.status().is_some() || Instant::now() > deadline;
            let screen = tool::output(&mut self.tmux(&["capture-pane", "-p", "-J", "-S", "-"]))?;
            if wanted(&screen) {
                return Ok(screen);
            }
            if hopeless {
                return self.fail(&format!("waited in vain for {what}"), &screen);
            }
            thread::sleep(POLL_PERIOD);
        }
    }

    fn fail<T>(&self, complaint: &str, screen: &str) -> Result<T> {
        bail!(
            "{complaint}\n--- screen\n{}\n--- stderr\n{}",
            tail(screen.trim_end()),
            tail(&self.log())
        )
    }

    fn status(&self) -> Option<i32> {
        fs::read_to_string(self.folder.path().join("status")).ok()?.trim().parse().ok()
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join("log")).unwrap_or_default())
            .into()
    }

    fn tmux(&self, arguments: &[&str]) -> Command {
        let mut tmux = Command::new(&self.tmux);
        tmux.env_remove("TMUX").arg("-S").arg(self.folder.path().join("socket")).args(arguments);
        tmux
    }
}

impl Drop for Terminal {
    /// Hangs up, which ends whatever still runs at this terminal.
    fn drop(&mut self) {
        let _ = self.tmux(&["kill-server"]).output();
    }
}

fn at_prompt(screen: &str) -> bool {
    screen.trim_end().ends_with('#')
}
