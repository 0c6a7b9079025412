//! Sending signals, and a thread's mask.

use super::{Action, Info, Posted, Signal, SignalSet, Signals, is_restart};
use crate::Server;
use crate::process::Process;
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general::SI_USER;
use mortise_interfaces::processes::{Pid, Resource};
use mortise_service::{Context, Error, Readiness, Result};

impl Signals {
    /// Has every thread look at what concerns it.
    pub fn interrupt_all(&self, shim: &Server) {
        self.threads
            .iter()
            .filter_map(|thread| thread.id)
            .for_each(|id| shim.peers.programs.interrupt(id));
    }

    /// Tells a thread that can take it of `signal`, which is pending.
    fn alert(&self, shim: &Server, tid: Option<Pid>, signal: Signal) {
        let Some(thread) = self.recipient(tid, signal) else { return };
        match thread.id {
            Some(id) if thread.blocked.contains(signal) => shim.peers.programs.wake(id),
            Some(id) => shim.peers.programs.interrupt(id),
            // It looks for itself when it starts.
            None => {}
        }
    }

    /// Finds other threads for those of the process's signals that one has turned its back on.
    pub fn reassign(&self, shim: &Server, abandoned: SignalSet) {
        (self.pending.set & abandoned).iter().for_each(|signal| self.alert(shim, None, signal));
    }

    pub fn become_zombie(&mut self, cx: &Context) {
        self.zombie = true;
        self.ending.as_ref().inspect(|(beacon, _)| beacon.publish(Readiness::READABLE));
        self.arrivals.take().inspect(|&token| cx.token_free(token));
    }
}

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
        let was_ending = signals.end.is_some();
        let posted = signals.post(tid, info, self.limit(Resource::PENDING_SIGNALS))?;
        if signals.end.is_some() != was_ending || posted != Posted::Quietly {
            signals.interrupt_all(shim);
        }
        let pending = tid.map_or(&signals.pending, |tid| &signals.thread(tid).pending);
        if pending.set.contains(info.signal) {
            signals.alert(shim, tid, info.signal);
            signals.arrivals.inspect(|&token| cx.publish(token, Readiness::READABLE));
        }
        Ok(posted)
    }

    /// Wakes the threads that wait for a change in a child.
    pub fn wake_for_child(&self, shim: &Server, cx: &Context) {
        let signals = self.signals.lock(cx);
        for id in
            signals.threads.iter().filter_map(|thread| thread.id.filter(|_| thread.awaits_child))
        {
            shim.peers.programs.wake(id);
        }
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
        self.force_quietly(info);
        self.interrupt();
    }

    /// The same, for a thread that is about to look at its signals anyway.
    #[inline]
    pub fn force_quietly(&self, info: Info) {
        let mut signals = self.process.signals.lock(&self.cx);
        signals.force(self.tid, info);
        if signals.end.is_some() {
            signals.interrupt_all(self.shim);
        }
    }

    /// The signals that are pending for this thread, blocked or not.
    pub fn pending_signals(&self) -> SignalSet {
        let signals = self.process.signals.lock(&self.cx);
        signals.pending_for(signals.thread(self.tid))
    }

    /// Takes one of the `wanted` signals that are pending for this thread.
    pub fn take_signal(&self, wanted: SignalSet) -> Option<Info> {
        self.process.signals.lock(&self.cx).take(self.tid, wanted - SignalSet::UNSTOPPABLE)
    }

    /// A token that changes whenever a signal becomes pending for any thread of the process. Its
    /// readiness means nothing, and it is freed when the process ends.
    pub fn signal_token(&self) -> Result<mortise_service::Token> {
        let mut signals = self.process.signals.lock(&self.cx);
        match signals.arrivals {
            Some(token) => Ok(token),
            None => Ok(*signals.arrivals.insert(self.cx.token_new()?)),
        }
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
        let new = change(old) - SignalSet::UNSTOPPABLE;
        signals.thread_mut(self.tid).blocked = new;
        signals.reassign(self.shim, new - old);
        if !(signals.pending_for(signals.thread(self.tid)) & (old - new)).is_empty() {
            self.interrupt();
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
