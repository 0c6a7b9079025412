//! The console, as programs see it.
//!
//! The shim keeps the console's [`Settings`] and the one handle that all its descriptors share.
//! When `tty` restarts, whoever notices first opens the console again with those settings, so
//! programs lose only what was in its buffers. The lock here is held for calls to `tty`, and never
//! while a signal is sent.

mod control;
mod jobs;

pub use control::control;
pub use jobs::{Name, check_write, leader_exited, open, run};

use crate::Server;
use crate::io::wait::{AT_ONCE, until_ready, until_restarted};
use crate::io::{self, Buffer};
use crate::signal::Signal;
use crate::task::Task;
use mortise_interfaces::stream::{Position, Stream};
use mortise_interfaces::terminal::{Line, Session, Settings};
use mortise_service::{Context, Error, Handle, Instant, Mutex, Result, Sequence, Token};

/// The most that one read returns: all that `tty` can hold.
const READ_BYTES: usize = 4096;

/// What the shim keeps of the console.
#[derive(Default)]
pub struct Console(Mutex<State>);

#[derive(Default)]
struct State {
    settings: Settings,
    /// It may belong to an instance that has died.
    line: Option<Line>,
}

impl Server {
    /// The session that the console controls.
    pub(crate) fn console_session(&self, cx: &Context) -> Option<Session> {
        self.console_settings(cx).session
    }

    fn console_settings(&self, cx: &Context) -> Settings {
        self.console.0.lock(cx).settings
    }

    /// Changes the settings as one step, unless `change` fails.
    fn configure_console<T>(
        &self,
        cx: &Context,
        change: impl FnOnce(&mut Settings) -> Result<T>,
    ) -> Result<T> {
        let mut state = self.console.0.lock(cx);
        let mut settings = state.settings;
        let outcome = change(&mut settings)?;
        if let Some(line) = state.line
            && settings != state.settings
            && let Err(error) = self.peers.tty.configure(cx, line.handle, settings)
            // The next instance is given them when it is opened.
            && !error.is_restart()
        {
            return Err(error);
        }
        state.settings = settings;
        Ok(outcome)
    }

    /// The open console. It fails with `RESTARTED_UNDELIVERED` while `tty` is down.
    fn console_line(&self, cx: &Context) -> Result<Line> {
        let mut state = self.console.0.lock(cx);
        if let Some(line) = state.line.filter(|line| self.is_alive(line)) {
            return Ok(line);
        }
        let line = self.peers.tty.open_console(cx, state.settings).map_err(repeatable)?;
        Ok(*state.line.insert(line))
    }

    fn is_alive(&self, line: &Line) -> bool {
        self.peers.programs.sequence(line.token).is_some()
    }
}

/// For a call that is safe to repeat, it makes no difference whether it was delivered.
fn repeatable(error: Error) -> Error {
    if error.is_restart() { Error::RESTARTED_UNDELIVERED } else { error }
}

/// [`io::call`] for the console. A call that did not reach `tty` goes to its next instance.
pub fn call<T>(
    task: &Task,
    deadline: Instant,
    mut call: impl FnMut(&dyn Stream, Handle) -> Result<T>,
) -> Result<T> {
    loop {
        let line = until_restarted(task, || task.shim.console_line(&task.cx))?;
        let tty = task.shim.peers.tty;
        match until_ready(task, Some(line.token), deadline, || call(tty, line.handle)) {
            Err(Error::RESTARTED_UNDELIVERED) if !task.shim.is_alive(&line) => {}
            result => return result,
        }
    }
}

/// The console's token, and its state now.
pub fn watch(task: &Task) -> Result<(Token, Sequence)> {
    until_restarted(task, || {
        let token = task.shim.console_line(&task.cx)?.token;
        Ok((token, task.shim.peers.programs.sequence(token).ok_or(Error::RESTARTED_UNDELIVERED)?))
    })
}

/// [`io::read`] for the console. One line can be spread over several buffers, so it comes through
/// one of the shim's own.
#[inline(never)]
pub fn read(
    task: &Task,
    deadline: Instant,
    position: Position,
    buffers: &[Buffer],
) -> Result<usize> {
    if let Position::At(_) = position {
        return Err(Error::SPIPE);
    }
    jobs::check_foreground(task, Signal::TTIN)?;
    let mut bytes = [0; READ_BYTES];
    let wanted = buffers.iter().map(|buffer| buffer.length).sum::<usize>().min(READ_BYTES);
    let count = collect(task, deadline, &mut bytes[..wanted])?;
    let mut done = 0;
    for buffer in buffers {
        let piece = &bytes[done..count.min(done + buffer.length)];
        if let Err(error) = task.write_bytes(buffer.address, piece) {
            return io::partial(done, error);
        }
        done += piece.len();
    }
    Ok(done)
}

/// Reads a line, or as much as `VMIN` and `VTIME` ask for.
fn collect(task: &Task, mut deadline: Instant, into: &mut [u8]) -> Result<usize> {
    let (cx, modes) = (&task.cx, task.shim.console_settings(&task.cx).modes);
    let read = |deadline, into: &mut [u8]| {
        let count = call(task, deadline, |tty, handle| {
            tty.read(cx, handle, Position::Current, (&mut *into).into()).map_err(repeatable)
        })?;
        io::within(count, into.len())
    };
    if modes.is_canonical() {
        return read(deadline, into);
    }
    let (minimum, patience) = (modes.minimum_bytes(), modes.patience());
    let waits = deadline != AT_ONCE;
    if minimum == 0 && patience.is_zero() {
        return read(AT_ONCE, into).or_else(|error| match error {
            Error::AGAIN => Ok(0),
            error => Err(error),
        });
    }
    // With a minimum, the timer runs between bytes. Without one it runs from the start.
    if waits && minimum == 0 {
        deadline = cx.now() + patience;
    }
    let mut done = 0;
    while done < minimum.max(1).min(into.len()) {
        match read(deadline, &mut into[done..]) {
            Ok(0) | Err(Error::TIMEDOUT) => break,
            Ok(count) => done += count,
            Err(error) => return io::partial(done, error),
        }
        if waits && !patience.is_zero() {
            deadline = cx.now() + patience;
        }
    }
    Ok(done)
}
