//! Job control: whose terminal each one is, and the signals that come of that.
//!
//! A process has a controlling terminal if one controls its session, unless it or an ancestor has
//! given that up.

use super::Terminal;
use crate::Server;
use crate::io::wait::RESTART_POLL;
use crate::process::Process;
use crate::signal::{self, Info, Signal};
use crate::task::Task;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general::TOSTOP;
use mortise_interfaces::processes::Pid;
use mortise_interfaces::terminal::{Line, Session};
use mortise_service::{Context, Error, Instant, Readiness, Result};

/// The only signals that `tty` is trusted to ask for.
const TERMINAL_SIGNALS: [Signal; 4] = [Signal::INT, Signal::QUIT, Signal::TSTP, Signal::WINCH];

/// Whether to take a terminal from another session.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    IfFree,
    Steal,
}

/// The terminal that controls `session`.
pub(super) fn terminal_of(shim: &Server, cx: &Context, session: Pid) -> Option<Terminal> {
    shim.terminals.sessions.lock(cx).get(&session).filter(|known| !known.is_hung_up()).cloned()
}

/// The session whose terminal is that of `process`.
fn attached_session(process: &Process) -> Option<Pid> {
    Some(process.session()).filter(|session| session.0 != process.detached_from.load(Relaxed))
}

/// The caller's controlling terminal.
pub(super) fn own_terminal(task: &Task) -> Option<Terminal> {
    terminal_of(task.shim, &task.cx, attached_session(&task.process)?)
}

/// The caller's session, or `NOTTY` if `terminal` does not control it.
pub(super) fn own_session(task: &Task, terminal: &Terminal) -> Result<Session> {
    let session = terminal.settings(task.shim, &task.cx).session;
    session
        .filter(|session| {
            Some(session.id) == attached_session(&task.process) && !terminal.is_hung_up()
        })
        .ok_or(Error::NOTTY)
}

/// Has `terminal` control the session that the caller leads, which must have no other.
pub(super) fn acquire(task: &Task, terminal: &Terminal, claim: Claim) -> Result<()> {
    let (process, cx) = (&task.process, &task.cx);
    if process.session() != process.pid {
        return Err(Error::PERM);
    }
    let mut sessions = task.shim.terminals.sessions.lock(cx);
    if sessions.get(&process.pid).is_some_and(|known| !known.is_hung_up()) {
        return own_session(task, terminal).map(drop).map_err(|_| Error::PERM);
    }
    sessions.reserve(1)?;
    let ousted = terminal.configure(task.shim, cx, |settings| {
        if settings.session.is_some() && !(claim == Claim::Steal && task.is_privileged()) {
            return Err(Error::PERM);
        }
        Ok(settings.session.replace(Session { id: process.pid, foreground: process.group() }))
    })?;
    if let Some(ousted) = ousted {
        sessions.remove(&ousted.id);
    }
    sessions.insert(process.pid, terminal.clone())?;
    Ok(())
}

/// Frees the terminal of the session that `leader` leads, and hangs up its foreground group. It
/// returns both.
fn release(shim: &Server, cx: &Context, leader: Pid) -> Result<(Terminal, Pid)> {
    let mut sessions = shim.terminals.sessions.lock(cx);
    let terminal = sessions.remove(&leader).ok_or(Error::NOTTY)?;
    let session =
        terminal.configure(shim, cx, |settings| settings.session.take().ok_or(Error::NOTTY))?;
    drop(sessions);
    shim.signal_group(cx, session.foreground, Signal::HUP);
    Ok((terminal, session.foreground))
}

/// Does as `TIOCNOTTY`.
pub(super) fn give_up(task: &Task, terminal: &Terminal) -> Result<()> {
    let session = own_session(task, terminal)?;
    if session.id != task.process.pid {
        task.process.detached_from.store(session.id.0, Relaxed);
        return Ok(());
    }
    let (_, foreground) = release(task.shim, &task.cx, task.process.pid)?;
    task.shim.signal_group(&task.cx, foreground, Signal::CONT);
    Ok(())
}

/// To be called, with no lock held, when a process ends.
pub fn leader_exited(shim: &Server, cx: &Context, process: &Process) {
    if process.session() == process.pid
        && let Ok((terminal, foreground)) = release(shim, cx, process.pid)
        && terminal.is_hung_up()
    {
        shim.signal_group(cx, foreground, Signal::CONT);
    }
}

/// Tells the leader that `terminal` is gone. The foreground group learns it when the leader ends.
pub(super) fn hang_up(shim: &Server, cx: &Context, terminal: &Terminal) {
    let Some(session) = terminal.settings(shim, cx).session else { return };
    let family = shim.family(cx);
    if let Ok(leader) = family.get(session.id) {
        for signal in [Signal::HUP, Signal::CONT] {
            // Only a real-time signal can be refused.
            let _ = family.signal(&leader, None, Info::from_system(signal));
        }
    }
}

/// Does as `tcsetpgrp`.
pub(super) fn set_foreground(task: &Task, terminal: &Terminal, group: Pid) -> Result<()> {
    let id = task.process.session();
    if task.shim.peers.proc.group_session(&task.cx, group)? != id {
        return Err(Error::PERM);
    }
    terminal.configure(task.shim, &task.cx, |settings| {
        let session = settings.session.as_mut().filter(|session| session.id == id);
        session.map(|session| session.foreground = group).ok_or(Error::NOTTY)
    })
}

/// Stops a background group with `signal`: SIGTTIN before a read, and SIGTTOU before a change.
pub(super) fn check_foreground(task: &Task, terminal: &Terminal, signal: Signal) -> Result<()> {
    let group = task.process.group();
    if !own_session(task, terminal).is_ok_and(|session| session.foreground != group) {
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
pub(super) fn check_write(task: &Task, terminal: &Terminal) -> Result<()> {
    let stops = terminal.settings(task.shim, &task.cx).modes.local & TOSTOP != 0;
    if stops { check_foreground(task, terminal, Signal::TTOU) } else { Ok(()) }
}

/// The body of the thread that keeps the console open, and sends the signals that it asks for.
pub fn run(shim: &'static Server, cx: &Context) -> ! {
    loop {
        if attend_console(shim, cx).is_err() {
            let is_given_up = cx.peer_generation(shim.peers.tty) == Err(Error::IO);
            let retry = if is_given_up { Instant::NEVER } else { cx.now() + RESTART_POLL };
            let _ = shim.peers.programs.wait(&[], retry);
        }
    }
}

/// Sends the console's signals, and sleeps until there may be more.
fn attend_console(shim: &Server, cx: &Context) -> Result<()> {
    let line = shim.console_line(cx)?;
    let seen = shim.peers.programs.sequence(line.events).ok_or(Error::IO)?;
    forward_signals(shim, cx, &Terminal::Console, line)?;
    shim.peers.programs.wait(&[(line.events, seen)], Instant::NEVER).map(drop)
}

/// Sends the signals that are pending in `terminal`. It takes no call to see that there are none.
pub(super) fn forward_signals(
    shim: &Server,
    cx: &Context,
    terminal: &Terminal,
    line: Line,
) -> Result<()> {
    let seen = shim.peers.programs.sequence(line.events).ok_or(Error::IO)?;
    if !seen.readiness().contains(Readiness::READABLE) {
        return Ok(());
    }
    while let Some(event) = shim.peers.tty.next_event(cx, line.handle)? {
        let signal = TERMINAL_SIGNALS.into_iter().find(|signal| signal.number() == event.signal);
        let session = terminal.settings(shim, cx).session.map(|session| session.id);
        // The group may have ended since, and `tty` has no say over other sessions.
        if let Some(signal) = signal
            && shim.peers.proc.group_session(cx, event.group).is_ok_and(|id| Some(id) == session)
        {
            shim.signal_group(cx, event.group, signal);
        }
    }
    Ok(())
}
