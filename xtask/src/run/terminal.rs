//! The terminal on this process's standard input.

use super::Event;
use anyhow::{Context, Result};
use mortise_init::Window;
use rustix::{
    process::getpgrp,
    termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr},
};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM},
    iterator::Signals,
};
use std::{
    io::{self, IsTerminal},
    sync::mpsc::Sender,
    thread,
};

/// Whether standard input is a terminal that this process may use: not so in a background job.
pub fn is_ours() -> bool {
    io::stdin().is_terminal() && !tcgetpgrp(io::stdin()).is_ok_and(|group| group != getpgrp())
}

pub fn window() -> Window {
    let size = tcgetwinsize(io::stdin()).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    size.map_or(Window::CLASSIC, |size| Window { rows: size.ws_row, columns: size.ws_col })
}

/// Keeps the terminal raw until it is dropped.
pub struct RawTerminal {
    original: Termios,
}

impl RawTerminal {
    /// From here on a fatal signal becomes an event, so that the drop happens in that case too.
    pub fn enter(events: Sender<Event>) -> Result<Self> {
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
        thread::spawn(move || signals.forever().try_for_each(|s| events.send(Event::Signal(s))));

        let original = tcgetattr(io::stdin()).context("cannot read the terminal's modes")?;
        let mut raw = original.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)
            .context("cannot make the terminal raw")?;
        Ok(Self { original })
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        // This fails only if the terminal has gone.
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.original);
    }
}
