//! Sending signals, and a thread's mask.

use super::{Action, Info, Posted, Signal, SignalSet, is_restart};
use crate::Server;
use crate::process::Process;
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general::SI_USER;
use mortise_interfaces::processes::{Pid, Resource};
use mortise_service::{Context, Error, Result};

impl Process {
    /// Sends a signal to the process, or to its thread `tid`. SIGCONT goes through
    /// [`Family::signal`](crate::process::Family::signal) instead, which tells the parent.
    pub fn post(
        &self,
        shim: &Server,
        cx: &Context,
        tid: Option<Pid>,
        info: Info,
    ) -> Result<Posted> {
        let mut signals = self.signals.lock(cx);
        let posted = signals.post(tid, info, self.limit(Resource::PENDING_SIGNALS))?;
        for thread in &signals.threads {
            let Some(id) = thread.id else { continue };
            if signals.concerns(thread) {
                shim.peers.programs.interrupt(id);
            } else if posted == Posted::Continued || thread.awaited.contains(info.signal) {
                shim.peers.programs.wake(id);
            }
        }
        Ok(posted)
    }

    /// Has every sleeping thread look again at what it waits for.
    pub fn wake(&self, shim: &Server, cx: &Context) {
        for id in self.signals.lock(cx).threads.iter().filter_map(|thread| thread.id) {
            shim.peers.programs.wake(id);
        }
    }
}

impl Task {
    /// Sends this thread a signal, such as SIGPIPE, that is neither SIGCONT nor a real-time one.
    pub fn raise(&self, signal: Signal) {
        let user = self.credentials.user.real;
        let info = Info::from_process(signal, SI_USER as i32, self.process.pid, user);
        // Only a real-time signal can be refused.
        let _ = self.process.post(self.shim, &self.cx, Some(self.tid), info);
    }

    /// Sends this thread a signal that ends the process unless a handler takes it.
    pub fn force(&self, info: Info) {
        self.process.signals.lock(&self.cx).force(self.tid, info);
        self.interrupt();
    }

    /// Whether a signal waits to be delivered, so that a long syscall should return early.
    pub fn has_signal(&self) -> bool {
        let signals = self.process.signals.lock(&self.cx);
        signals.concerns(signals.thread(self.tid))
    }

    pub fn blocks_or_ignores(&self, signal: Signal) -> bool {
        let signals = self.process.signals.lock(&self.cx);
        signals.thread(self.tid).blocked.contains(signal)
            || signals.action(signal).handler == Action::IGNORE
    }

    /// Sets the thread's mask to what `change` makes of it, and returns what it was.
    pub fn change_mask(&self, change: impl FnOnce(SignalSet) -> SignalSet) -> SignalSet {
        let mut signals = self.process.signals.lock(&self.cx);
        let old = signals.thread(self.tid).blocked;
        signals.thread_mut(self.tid).blocked = change(old) - SignalSet::UNSTOPPABLE;
        let thread = signals.thread(self.tid);
        if let Some(id) = thread.id.filter(|_| signals.concerns(thread)) {
            self.shim.peers.programs.interrupt(id);
        }
        old
    }

    /// Reads a syscall's optional signal set, whose size the program says is `bytes`.
    pub fn read_signal_set(&self, address: UserAddr, bytes: usize) -> Result<Option<SignalSet>> {
        if !address.is_null() && bytes != size_of::<SignalSet>() {
            return Err(Error::INVAL);
        }
        self.read_optional(address)
    }

    /// Runs `sleep` under `mask`, if there is one. If a signal ends the sleep, the mask stays until
    /// that signal has been delivered, so the syscall must return the error.
    pub fn with_signal_mask<T>(
        &mut self,
        mask: Option<SignalSet>,
        sleep: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let Some(mask) = mask else { return sleep(self) };
        let old = self.change_mask(|_| mask);
        let result = sleep(self);
        match result {
            Err(error) if is_restart(error) => self.saved_mask = Some(old),
            _ => drop(self.change_mask(|_| old)),
        }
        result
    }
}
