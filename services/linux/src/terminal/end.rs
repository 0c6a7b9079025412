//! A terminal as an open file: reading, writing, and waiting for either.

use super::pseudo::{Master, Pseudo};
use super::{Terminal, control, jobs, repeatable};
use crate::Server;
use crate::descriptor::{Kind, Served};
use crate::io::wait::{AT_ONCE, until_ready, until_restarted};
use crate::io::watch::Watch;
use crate::io::{self, Buffer, Transfer};
use crate::signal::{self, Signal};
use crate::task::Task;
use crate::user::UserAddr;
use mortise_fallible::Arc;
use mortise_interfaces::stream::{Opened, Position, Stream};
use mortise_interfaces::terminal::Line;
use mortise_service::{Context, Error, Handle, Instant, Readiness, Result, Sink, Source, Token};

/// The most that one read returns: all that `tty` can hold.
const READ_BYTES: usize = 4096;

/// An open terminal.
pub enum End {
    /// All its files share one handle, so that it can be replaced.
    Console,
    Master(Master),
    Slave(Arc<Pseudo>, Line),
}

impl End {
    /// The terminal whose settings it shows.
    pub(super) fn terminal(&self) -> Terminal {
        match self {
            Self::Console => Terminal::Console,
            Self::Master(Master { pseudo, .. }) | Self::Slave(pseudo, _) => {
                Terminal::Pseudo(pseudo.clone())
            }
        }
    }

    pub(super) fn is_hung_up(&self) -> bool {
        matches!(self, Self::Slave(pseudo, _) if pseudo.is_hung_up())
    }

    fn own_line(&self) -> Option<Line> {
        match self {
            Self::Console => None,
            Self::Master(Master { line, .. }) | Self::Slave(_, line) => Some(*line),
        }
    }

    fn line(&self, task: &Task) -> Result<Line> {
        self.own_line()
            .map_or_else(|| until_restarted(task, || task.shim.console_line(&task.cx)), Ok)
    }

    /// Repeats `call` until `deadline` while it is refused. A call on the console that did not
    /// reach `tty` goes to its next instance.
    pub(super) fn call<T>(
        &self,
        task: &Task,
        deadline: Instant,
        mut call: impl FnMut(&dyn Stream, Handle) -> Result<T>,
    ) -> Result<T> {
        loop {
            let (line, tty) = (self.line(task)?, task.shim.peers.tty);
            match until_ready(task, Some(line.token), deadline, || call(tty, line.handle)) {
                Err(Error::RESTARTED_UNDELIVERED)
                    if matches!(self, Self::Console) && !task.shim.is_alive(&line) => {}
                result => return result,
            }
        }
    }

    /// Sends the signals that a call on a pseudo-terminal has caused. The console has a thread.
    pub(super) fn send_signals(&self, task: &Task) {
        if let Some(line) = self.own_line() {
            // It fails only if the terminal is gone, and its signals with it.
            let _ = jobs::forward_signals(task.shim, &task.cx, &self.terminal(), line);
        }
    }

    fn write_once(&self, task: &Task, deadline: Instant, from: Source<'_>) -> Result<usize> {
        let written = self
            .call(task, deadline, |tty, line| tty.write(&task.cx, line, Position::Current, from));
        if let Self::Master(_) = self {
            self.send_signals(task);
        }
        written
    }

    /// One line can be spread over several buffers, so it comes through one of the shim's own.
    #[inline(never)]
    fn read_typed(&self, task: &Task, deadline: Instant, buffers: &[Buffer]) -> Result<usize> {
        jobs::check_foreground(task, &self.terminal(), Signal::TTIN)?;
        let mut bytes = [0; READ_BYTES];
        let wanted = buffers.iter().map(|buffer| buffer.length).sum::<usize>().min(READ_BYTES);
        let count = self.collect(task, deadline, &mut bytes[..wanted])?;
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
    fn collect(&self, task: &Task, mut deadline: Instant, into: &mut [u8]) -> Result<usize> {
        let (cx, modes) = (&task.cx, self.terminal().settings(task.shim, &task.cx).modes);
        let read = |deadline, into: &mut [u8]| {
            let count = self.call(task, deadline, |tty, handle| {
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
}

impl Kind for End {
    fn served(&self, shim: &Server) -> Option<Served> {
        let Line { handle, token, .. } = self.own_line()?;
        Some(Served { service: shim.peers.tty, opened: Opened { handle, token: Some(token) } })
    }

    fn token(&self, task: &Task) -> Option<Token> {
        self.line(task).ok().map(|line| line.token)
    }

    fn watch(&self, task: &Task, watch: &mut Watch) -> Result<Readiness> {
        match self.line(task) {
            Ok(line) => watch.token(task, line.token),
            Err(error) if signal::is_restart(error) => Err(error),
            Err(_) => Ok(Watch::DEAD),
        }
    }

    fn try_read(&self, task: &Task, position: Position, mut into: Sink<'_>) -> Result<usize> {
        self.call(task, AT_ONCE, |tty, line| tty.read(&task.cx, line, position, into.reborrow()))
    }

    fn try_write(&self, task: &Task, _: Position, from: Source<'_>) -> Result<usize> {
        self.write_once(task, AT_ONCE, from)
    }

    fn read(&self, task: &Task, transfer: Transfer, buffers: &[Buffer]) -> Result<usize> {
        match self {
            Self::Master(_) => io::read_bytes(task, self, transfer, buffers),
            // As on Linux, only a read that the hang-up interrupts fails.
            _ if self.is_hung_up() => Ok(0),
            _ => self.read_typed(task, transfer.deadline, buffers),
        }
    }

    fn write(&self, task: &Task, transfer: Transfer, sources: &[Source<'_>]) -> Result<usize> {
        if !matches!(self, Self::Master(_)) {
            jobs::check_write(task, &self.terminal())?;
        }
        io::write_with(task, transfer.position, sources, |_, from| {
            self.write_once(task, transfer.deadline, from)
        })
    }

    fn ioctl(&self, task: &Task, request: u32, argument: UserAddr) -> Result<u64> {
        control::control(task, self, request, argument)
    }

    fn close(&self, _: &'static Server, cx: &Context) {
        if let Self::Master(master) = self {
            master.hang_up(cx);
        }
    }
}
