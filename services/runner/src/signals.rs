//! Signals, as far as they pass between processes: a bit that is pending, or a process's end.

use crate::Server;
use crate::process::{Process, Thread};
use crate::task::Task;
use core::sync::atomic::Ordering::SeqCst;
use linux_raw_sys::general::{SIGCHLD, SIGKILL};
use mortise_interfaces::processes::{Change, Pid, Selector};
use mortise_native::signal_bit;
use mortise_service::{Context, Error, Result};

const KILL: u8 = SIGKILL as u8;
const LAST: u8 = 64;

impl Server {
    /// Sends `signal` to `process`, or to one `thread` of it. Init gets only those that it claims.
    pub(crate) fn post(&self, cx: &Context, process: &Process, to: Option<&Thread>, signal: u8) {
        let (state, bit) = (process.lock(cx), signal_bit(signal));
        let chosen = |it: &&Thread| to.is_none_or(|to| core::ptr::eq(to, *it));
        let threads = state.threads.iter().map(|it| &**it).filter(chosen);
        let takers = threads.filter(|it| it.blocked.load(SeqCst) & bit == 0);
        // A child can end before its parent's library has claimed anything.
        let is_claimed = state.claimed & bit != 0 || u32::from(signal) == SIGCHLD;
        if signal != KILL && (is_claimed || takers.clone().next().is_none()) {
            to.map_or(&process.pending, |thread| &thread.pending).fetch_or(bit, SeqCst);
            takers.flat_map(Thread::id).for_each(|id| self.peers.programs.wake(id));
        } else if process.pid != Pid::INIT {
            drop(state);
            self.end(cx, process, Change::Killed(signal));
        }
    }
}

impl Task {
    pub fn due_signals(&self) -> u64 {
        let pending = self.process.pending.load(SeqCst) | self.thread.pending.load(SeqCst);
        pending & !self.thread.blocked.load(SeqCst)
    }

    pub fn take_signal(&self) -> Option<u8> {
        let _state = self.process.lock(&self.cx);
        let signal =
            Some(self.due_signals().trailing_zeros() as u8 + 1).filter(|&it| it <= LAST)?;
        if self.thread.pending.fetch_and(!signal_bit(signal), SeqCst) & signal_bit(signal) == 0 {
            self.process.pending.fetch_and(!signal_bit(signal), SeqCst);
        }
        Some(signal)
    }

    /// Signal zero only asks whether one could be sent.
    pub fn signal(&self, to: Selector, signal: u8) -> Result<()> {
        let (cx, server) = (&self.cx, self.server);
        if signal > LAST {
            return Err(Error::INVAL);
        }
        let processes = server.processes.lock(cx);
        let (mut after, mut result) = (Pid::NONE, Err(Error::SRCH));
        while let Some(found) = server.peers.proc.recipient(cx, to, after)? {
            after = found.pid;
            if to == Selector::Any && [Pid::INIT, self.process.pid].contains(&after) {
                continue;
            }
            result = if found.permitted { Ok(()) } else { result.or(Err(Error::PERM)) };
            if let (Some(process), true, 1..) = (processes.get(&after), found.permitted, signal) {
                server.post(cx, process, None, signal);
            }
            if let Selector::Process(_) = to {
                break;
            }
        }
        result
    }

    pub fn signal_thread(&self, tid: Pid, signal: u8) -> Result<()> {
        let state = self.process.lock(&self.cx);
        let thread = state.threads.iter().find(|it| it.tid() == tid).cloned().ok_or(Error::SRCH)?;
        drop(state);
        match signal {
            0 => {}
            1..=LAST => self.server.post(&self.cx, &self.process, Some(&thread), signal),
            _ => return Err(Error::INVAL),
        }
        Ok(())
    }
}
