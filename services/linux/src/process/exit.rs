//! The end of a thread and, with its last, of a process. All that the process held is released
//! before its parent can tell.

use super::{Family, Process, Resources, release_files, release_paths};
use crate::Server;
use crate::descriptor::FileRef;
use crate::memory::AddressSpace;
use crate::signal::{Info, Signal, SignalSet};
use crate::task::Task;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use mortise_interfaces::processes::{Change, Departure, Pid};
use mortise_service::programs::ThreadId;
use mortise_service::{Context, Result};

impl Task {
    /// Has the process end with `end` before it runs again, unless it is ending already.
    pub fn end_process(&self, end: Change) {
        let mut signals = self.process.signals.lock(&self.cx);
        signals.end.get_or_insert(end);
        signals.interrupt_all(self.shim);
    }

    /// Has this thread end before it runs again. If it is the last, `status` is the process's.
    pub fn end_thread(&mut self, status: u8) {
        self.exit_status = Some(status);
        self.interrupt();
    }

    /// Lets a parent go on that sleeps in `vfork`.
    pub(super) fn release_parent(&self) {
        let parent = self.process.held_parent.swap(0, Release);
        if parent != 0 {
            self.shim.peers.programs.wake(ThreadId(parent));
        }
    }

    pub(super) fn exit(mut self) {
        self.release_futexes();
        self.release_parent();
        let Task { cx, shim, process, tid, files, paths, memory, exit_status, .. } = self;
        // Detaching cannot fail.
        let _ = shim.peers.programs.attach(None);
        AddressSpace::release(memory, shim, &cx);
        release_files(files, &cx);
        release_paths(paths, &cx);
        // These fail only with `proc`, and then so does the system.
        let last = process.retire(shim, &cx, tid, exit_status.unwrap_or_default());
        if let Ok(Some(end)) = last {
            let _ = process.end(shim, &cx, end);
        }
    }
}

impl Process {
    /// Takes the thread `tid` out, and passes its duties on. If it was the last, this returns how
    /// the process ends.
    pub(super) fn retire(
        &self,
        shim: &Server,
        cx: &Context,
        tid: Pid,
        status: u8,
    ) -> Result<Option<Change>> {
        let mut family = shim.household(cx, self);
        let mut signals = self.signals.lock(cx);
        let usage = signals.thread(tid).report(shim).usage;
        if tid != self.pid && signals.thread(tid).tracing.link.is_some() {
            let end = signals.end.unwrap_or(Change::Exited(status));
            drop(signals);
            family.report_traced_end(self, tid, end, usage);
            signals = self.signals.lock(cx);
        }
        let thread = signals.thread_mut(tid);
        (thread.id, thread.ended) = (None, Some(usage));
        if signals.threads.remove(tid).is_some() {
            signals.ended_threads = signals.ended_threads + usage;
            family.forget_thread(tid);
            shim.peers.proc.remove_thread(cx, tid)?;
        }
        if signals.threads.living() == 0 {
            return Ok(Some(*signals.end.get_or_insert(Change::Exited(status))));
        }
        if signals.threads.iter().all(|thread| thread.is_worker || thread.ended.is_some()) {
            signals.end.get_or_insert(Change::Exited(status));
            signals.interrupt_all(shim);
        }
        match signals.survivor.and_then(|survivor| signals.threads.get(survivor)?.id) {
            Some(survivor) => shim.peers.programs.wake(survivor),
            None => signals.reassign(shim, SignalSet::ALL),
        }
        let is_stopping = signals.stopped;
        drop((signals, family));
        if is_stopping {
            shim.family(cx).announce_stop(self)?;
        }
        Ok(None)
    }

    /// Ends a process whose threads are gone. Whatever else keeps something for a process lets go
    /// of it here.
    fn end(&self, shim: &'static Server, cx: &Context, end: Change) -> Result<()> {
        if self.pid == Pid::INIT {
            shim.init_ended(cx, end);
        }
        self.note_peak(shim, cx);
        crate::terminal::leader_exited(shim, cx, self);
        self.release(shim, cx);
        crate::ipc::process_ended(shim, cx, self.pid);
        self.become_zombie(shim, cx, end)
    }

    /// Gives up the process's own references to its resources.
    pub(super) fn release(&self, shim: &'static Server, cx: &Context) {
        let resources = self.resources.lock(cx).take();
        let Some(Resources { files, paths, memory, executable, .. }) = resources else { return };
        AddressSpace::release(memory, shim, cx);
        drop(executable.map(|file| FileRef::adopt(shim, cx, file)));
        release_files(files, cx);
        release_paths(paths, cx);
    }

    /// Whether its end is for `parent` alone to hear of: it leaves no orphan, cuts no group off from
    /// its shell, and sends a signal that has no further effects.
    fn ends_within(&self, parent: &Process) -> bool {
        self.parent() == parent.pid
            && self.children.load(Acquire) == 0
            && self.group() == parent.group()
            && self.end_signal.get() == Some(Signal::CHLD)
    }

    fn become_zombie(&self, shim: &Server, cx: &Context, end: Change) -> Result<()> {
        let usage = self.status(shim, cx).usage;
        // Until a lock is held, the parent may end too.
        let former = shim.process(cx, self.parent()).ok();
        let household = former.as_ref().and_then(|parent| {
            Some((shim.household(cx, parent), parent.clone())).filter(|_| self.ends_within(parent))
        });
        let (mut family, parent) = match household {
            Some(found) => found,
            None => (shim.family(cx), shim.process(cx, self.parent())?),
        };
        self.signals.lock(cx).become_zombie(cx);
        family.count_death(self, usage);
        shim.alarms.cancel(cx, self);
        family.abandon_tracees(self.pid);
        family.report_traced_end(self, self.pid, end, usage);
        loop {
            let step = shim.peers.proc.exit(cx, end, usage)?;
            if step.subject == self.pid {
                return family.announce_departure(&parent, self, &step);
            }
            let (guardian, orphan) = (family.get(step.parent)?, family.get(step.subject)?);
            guardian.children.fetch_add(1, Relaxed);
            orphan.parent.store(guardian.pid.0, Relaxed);
            orphan.end_signal.set(Some(Signal::CHLD));
            if let Some(signal) = orphan.bereavement_signal.get() {
                let info = Info::from_process(signal, 0, self.pid, cx.caller.identity.user);
                // Only a queued real-time signal can be refused.
                let _ = family.signal(&orphan, None, info);
            }
            family.announce_departure(&guardian, &orphan, &step)?;
        }
    }
}

impl Family<'_> {
    /// Sends the signals that follow from `step`, in which `child` has ended or come to `parent`.
    fn announce_departure(
        &mut self,
        parent: &Process,
        child: &Process,
        step: &Departure,
    ) -> Result<()> {
        if let Some(group) = step.orphaned {
            self.signal_group(group, Signal::HUP);
            self.signal_group(group, Signal::CONT);
        }
        step.ended.as_ref().map_or(Ok(()), |event| self.report_end(parent, child, event))
    }
}
