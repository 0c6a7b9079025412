//! Terminals, as programs see them: the console, and pseudo-terminals.
//!
//! The shim keeps each terminal's [`Settings`]. When `tty` restarts, whoever notices first opens
//! the console again with those, so programs lose only what was in its buffers.
//!
//! The lock of the sessions is taken before a terminal's. That is held for calls to `tty`, and
//! neither while a signal is sent.

mod control;
mod end;
mod jobs;
mod pseudo;

pub use jobs::{leader_exited, run};
pub use pseudo::check_node;

use crate::Server;
use crate::descriptor::{Kind, Object, OpenFlags};
use crate::io::wait::repeatable;
use crate::task::Task;
use end::End;
use jobs::Claim;
use mortise_fallible::{Arc, HashMap};
use mortise_interfaces::files::DeviceNumber;
use mortise_interfaces::nodes::TERMINAL_MAJOR;
use mortise_interfaces::processes::Pid;
use mortise_interfaces::terminal::{Line, Settings};
use mortise_service::{Context, Error, Mutex, Result};
use pseudo::Pseudo;

/// The node of the console's port: `ttyAMA0` or `ttyS0`.
const PORT: DeviceNumber =
    DeviceNumber { major: if cfg!(target_arch = "aarch64") { 204 } else { 4 }, minor: 64 };

/// The console, as an open file.
pub static CONSOLE: &dyn Kind = &End::Console;

/// What the shim keeps of all terminals.
#[derive(Default)]
pub struct Terminals {
    console: Mutex<State>,
    pseudo: Mutex<pseudo::Table>,
    /// The terminal of each session that has one, or had one until it was hung up.
    sessions: Mutex<HashMap<Pid, Terminal>>,
}

#[derive(Default)]
struct State {
    settings: Settings,
    /// It may belong to an instance that has died.
    line: Option<Line>,
}

/// One terminal.
#[derive(Clone)]
enum Terminal {
    Console,
    Pseudo(Arc<Pseudo>),
}

impl Terminal {
    fn state<'a>(&'a self, shim: &'a Server) -> &'a Mutex<State> {
        match self {
            Self::Console => &shim.terminals.console,
            Self::Pseudo(pseudo) => &pseudo.state,
        }
    }

    fn is_hung_up(&self) -> bool {
        matches!(self, Self::Pseudo(pseudo) if pseudo.is_hung_up())
    }

    fn settings(&self, shim: &Server, cx: &Context) -> Settings {
        self.state(shim).lock(cx).settings
    }

    /// Changes the settings as one step, unless `change` fails.
    fn configure<T>(
        &self,
        shim: &Server,
        cx: &Context,
        change: impl FnOnce(&mut Settings) -> Result<T>,
    ) -> Result<T> {
        let mut state = self.state(shim).lock(cx);
        let mut settings = state.settings;
        let outcome = change(&mut settings)?;
        if let Some(line) = state.line
            && settings != state.settings
            && let Err(error) = shim.peers.tty.configure(cx, line.handle, settings)
            // The next instance is given the console's when it is opened.
            && !error.is_restart()
        {
            return Err(error);
        }
        state.settings = settings;
        Ok(outcome)
    }

    fn open(&self, task: &Task) -> Result<Object> {
        match self {
            Self::Console => Ok(Object::Terminal),
            Self::Pseudo(pseudo) => pseudo::open_slave(task, pseudo),
        }
    }
}

/// Opens the terminal with these device numbers, or fails with `NXIO` if they are no terminal's.
pub fn open(task: &Task, major: u32, minor: u32, flags: OpenFlags) -> Result<Object> {
    let terminal = match (major, minor) {
        (5, 0) => return jobs::own_terminal(task).ok_or(Error::NXIO)?.open(task),
        (5, 1) => return Terminal::Console.open(task),
        (5, 2) => return pseudo::open_master(task),
        // `ttyS0` and `ttyAMA0`.
        (4 | 204, 64) => Terminal::Console,
        (TERMINAL_MAJOR, _) => Terminal::Pseudo(pseudo::find(task, minor)?),
        _ => return Err(Error::NXIO),
    };
    let object = terminal.open(task)?;
    if flags.reads() && !flags.contains(OpenFlags::NO_CONTROL) {
        // Opening succeeds also for those who cannot take the terminal.
        let _ = jobs::acquire(task, &terminal, Claim::IfFree);
    }
    Ok(object)
}

impl Server {
    /// The terminal that controls `session`, and the group in its foreground.
    pub(crate) fn controlling_terminal(
        &self,
        cx: &Context,
        session: Pid,
    ) -> Option<(DeviceNumber, Pid)> {
        let terminal = jobs::terminal_of(self, cx, session)?;
        let device = match &terminal {
            Terminal::Console => PORT,
            Terminal::Pseudo(pseudo) => {
                DeviceNumber { major: TERMINAL_MAJOR, minor: pseudo.number }
            }
        };
        Some((device, terminal.settings(self, cx).session?.foreground))
    }

    /// The open console. It fails with `RESTARTED_UNDELIVERED` while `tty` is down.
    fn console_line(&self, cx: &Context) -> Result<Line> {
        let mut state = self.terminals.console.lock(cx);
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
