//! Job control: whose terminal the console is, and the signals that come of that.
//!
//! A process has a controlling terminal exactly if the console controls its session.

use crate::Server;
use crate::descriptor::OpenFlags;
use crate::io::wait::RESTART_POLL;
use crate::process::Process;
use crate::signal::{self, Signal};
use crate::task::Task;
use linux_raw_sys::general::TOSTOP;
use mortise_interfaces::processes::Pid;
use mortise_interfaces::terminal::{Session, Settings};
use mortise_service::{Context, Error, Instant, Result};

/// The only signals that `tty` is trusted to ask for.
const TERMINAL_SIGNALS: [Signal; 4] = [Signal::INT, Signal::QUIT, Signal::TSTP, Signal::WINCH];

/// The device nodes that lead to the console.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Name {
    /// `/dev/tty`, for those whom it controls.
    Controlling,
    /// `/dev/console`.
    Console,
    /// The serial port's own, by opening which a session's leader takes the console if it is free.
    Port,
}

/// Whether to take the console from another session.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    IfFree,
    Steal,
}

/// The session of `process`, if the console controls it.
fn controlled(settings: &Settings, process: &Process) -> Option<Session> {
    settings.session.filter(|session| session.id == process.session())
}

/// The caller's session, or `NOTTY` if the console does not control it.
pub fn own_session(task: &Task) -> Result<Session> {
    controlled(&task.shim.console_settings(&task.cx), &task.process).ok_or(Error::NOTTY)
}

/// Does what opening the console under `name` entails.
pub fn open(task: &Task, name: Name, flags: OpenFlags) -> Result<()> {
    match name {
        Name::Controlling => own_session(task).map(drop).map_err(|_| Error::NXIO),
        Name::Port if flags.reads() && !flags.contains(OpenFlags::NO_CONTROL) => {
            match acquire(task, Claim::IfFree) {
                Err(Error::PERM) => Ok(()),
                result => result,
            }
        }
        Name::Port | Name::Console => Ok(()),
    }
}

/// Has the console control the session that the caller leads.
pub fn acquire(task: &Task, claim: Claim) -> Result<()> {
    let process = &task.process;
    if process.session() != process.pid {
        return Err(Error::PERM);
    }
    task.shim.configure_console(&task.cx, |settings| {
        if controlled(settings, process).is_none() {
            if settings.session.is_some() && !(claim == Claim::Steal && task.is_privileged()) {
                return Err(Error::PERM);
            }
            settings.session = Some(Session { id: process.pid, foreground: process.group() });
        }
        Ok(())
    })
}

/// Frees the console if `leader` leads its session, hangs up the foreground group and returns it.
pub fn release(shim: &Server, cx: &Context, leader: Pid) -> Result<Pid> {
    let session = shim.configure_console(cx, |settings| {
        settings.session.take_if(|session| session.id == leader).ok_or(Error::NOTTY)
    })?;
    shim.signal_group(cx, session.foreground, Signal::HUP);
    Ok(session.foreground)
}

/// To be called, with no lock held, when a process ends.
pub fn leader_exited(shim: &Server, cx: &Context, process: &Process) {
    if process.session() == process.pid {
        // Its session need not be the console's.
        let _ = release(shim, cx, process.pid);
    }
}

/// Does as `tcsetpgrp`.
pub fn set_foreground(task: &Task, group: Pid) -> Result<()> {
    if task.shim.peers.proc.group_session(&task.cx, group)? != task.process.session() {
        return Err(Error::PERM);
    }
    task.shim.configure_console(&task.cx, |settings| {
        let session = controlled(settings, &task.process).ok_or(Error::NOTTY)?;
        settings.session = Some(Session { foreground: group, ..session });
        Ok(())
    })
}

/// Stops a background group with `signal`: SIGTTIN before a read, and SIGTTOU before a change.
pub fn check_foreground(task: &Task, signal: Signal) -> Result<()> {
    let group = task.process.group();
    if !own_session(task).is_ok_and(|session| session.foreground != group) {
        return Ok(());
    }
    if task.blocks_or_ignores(signal) {
        return if signal == Signal::TTIN { Err(Error::IO) } else { Ok(()) };
    }
    // Nobody would continue an orphaned group.
    if task.shim.peers.proc.is_orphaned(&task.cx, group)? {
        return Err(Error::IO);
    }
    task.shim.signal_group(&task.cx, group, signal);
    Err(signal::RESTART_SYS)
}

/// Stops a background group that writes, if the modes say so.
pub fn check_write(task: &Task) -> Result<()> {
    let stops = task.shim.console_settings(&task.cx).modes.local & TOSTOP != 0;
    if stops { check_foreground(task, Signal::TTOU) } else { Ok(()) }
}

/// The body of the thread that keeps the console open, and sends the signals that it asks for.
pub fn run(shim: &'static Server, cx: &Context) -> ! {
    loop {
        if forward_signals(shim, cx).is_err() {
            let _ = shim.peers.programs.wait(&[], cx.now() + RESTART_POLL);
        }
    }
}

/// Sends the signals that are pending, and sleeps until there may be more.
fn forward_signals(shim: &Server, cx: &Context) -> Result<()> {
    let line = shim.console_line(cx)?;
    let seen = shim.peers.programs.sequence(line.events).ok_or(Error::IO)?;
    while let Some(event) = shim.peers.tty.next_event(cx, line.handle)? {
        let signal = TERMINAL_SIGNALS.into_iter().find(|signal| signal.number() == event.signal);
        let session = shim.console_session(cx).map(|session| session.id);
        // The group may have ended since, and `tty` has no say over other sessions.
        if let Some(signal) = signal
            && shim.peers.proc.group_session(cx, event.group).is_ok_and(|id| Some(id) == session)
        {
            shim.signal_group(cx, event.group, signal);
        }
    }
    shim.peers.programs.wait(&[(line.events, seen)], Instant::NEVER).map(drop)
}
