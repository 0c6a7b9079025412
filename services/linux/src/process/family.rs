//! The processes by pid, and everything that passes between two of them.
//!
//! A change in `proc` and the signals that it causes must seem to be one step: a parent that has
//! waited for a child has its SIGCHLD, and a signal to a group reaches a child that is being
//! forked. So both happen under one lock, which is held for calls to `proc` and never for a sleep.

use super::Process;
use crate::Server;
use crate::cgroup::Groups;
use crate::signal::{Info, Posted, Signal};
use crate::trace::Tracees;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use mortise_fallible::{Arc, HashMap};
use mortise_interfaces::processes::{Awaited, Change, Event, Limit, Pid, Resource, Selector};
use mortise_service::{Context, Error, Mutex, MutexGuard, Result};

/// Every process that `proc` knows.
#[derive(Default)]
pub struct Table {
    members: Mutex<Members>,
    /// Whether any process has ever changed its control group.
    pub have_moved: AtomicBool,
}

#[derive(Default)]
pub(super) struct Members {
    pub processes: HashMap<Pid, Arc<Process>>,
    /// The process of each thread that is not a first.
    pub threads: HashMap<Pid, Arc<Process>>,
    pub groups: Groups,
    tracees: Tracees,
}

/// The locked [`Table`].
pub struct Family<'a> {
    pub shim: &'a Server,
    pub cx: &'a Context,
    pub(super) members: MutexGuard<'a, Members>,
}

impl Server {
    pub(crate) fn family<'a>(&'a self, cx: &'a Context) -> Family<'a> {
        Family { shim: self, cx, members: self.processes.members.lock(cx) }
    }

    /// The process `pid`, or `SRCH`.
    pub(crate) fn process(&self, cx: &Context, pid: Pid) -> Result<Arc<Process>> {
        self.family(cx).get(pid).cloned()
    }

    /// The process of the thread `tid`, or `SRCH`.
    pub(crate) fn process_of_thread(&self, cx: &Context, tid: Pid) -> Result<Arc<Process>> {
        self.family(cx).of_thread(tid).cloned()
    }

    /// Sends `signal` to a process group in the name of the system.
    pub(crate) fn signal_group(&self, cx: &Context, group: Pid, signal: Signal) {
        self.family(cx).signal_group(group, signal);
    }
}

impl Family<'_> {
    pub fn get(&self, pid: Pid) -> Result<&Arc<Process>> {
        self.members.processes.get(&pid).ok_or(Error::SRCH)
    }

    /// The process of the thread `tid`.
    pub fn of_thread(&self, tid: Pid) -> Result<&Arc<Process>> {
        self.members.threads.get(&tid).map_or_else(|| self.get(tid), Ok)
    }

    pub(super) fn forget_thread(&mut self, tid: Pid) {
        if let Some(process) = self.members.threads.remove(&tid) {
            self.count_threads(&process, -1);
        }
    }

    fn forget(&mut self, pid: Pid) {
        if let Some(process) = self.members.processes.remove(&pid) {
            self.count_threads(&process, -1);
        }
    }

    /// How many threads there are, with the first of each process that has not been waited for.
    pub fn thread_count(&self) -> usize {
        self.members.processes.len() + self.members.threads.len()
    }

    pub fn tracees(&mut self) -> &mut Tracees {
        &mut self.members.tracees
    }

    pub fn groups(&self) -> &Groups {
        &self.members.groups
    }

    pub fn groups_mut(&mut self) -> &mut Groups {
        &mut self.members.groups
    }

    /// Every process, in no particular order.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Process>> {
        self.members.processes.values()
    }

    /// Sends any signal to `process`, or to its thread `tid`.
    pub fn signal(&self, process: &Process, tid: Option<Pid>, info: Info) -> Result<()> {
        if process.post(self.shim, self.cx, tid, info)? == Posted::Continued {
            self.report(process, Change::Continued)?;
        }
        Ok(())
    }

    pub fn signal_group(&self, group: Pid, signal: Signal) {
        for process in self.all().filter(|process| process.group() == group) {
            // Only a queued real-time signal can be refused.
            let _ = self.signal(process, None, Info::from_system(signal));
        }
    }

    /// Reports that `process` has stopped, if the last of its threads has just done so.
    pub fn announce_stop(&self, process: &Process) -> Result<()> {
        let signal = process.signals.lock(self.cx).take_completed_stop();
        signal.map_or(Ok(()), |signal| self.report(process, Change::Stopped(signal.number())))
    }

    /// Tells `proc` and the parent that `process` has stopped or continued.
    fn report(&self, process: &Process, change: Change) -> Result<()> {
        let usage = process.status(self.shim, self.cx).usage;
        let event = self.shim.peers.proc.report(self.cx, process.pid, change, usage)?;
        if let Ok(parent) = self.get(process.parent()) {
            if parent.signals.lock(self.cx).hears_of_stops() {
                parent.post(self.shim, self.cx, None, Info::from_child(Signal::CHLD, &event))?;
            }
            parent.wake_for_child(self.shim, self.cx);
        }
        Ok(())
    }

    /// Tells a parent of the end of its child, which is forgotten at once if the
    /// parent has said that it will not wait.
    pub(super) fn report_end(&mut self, event: &Event) -> Result<()> {
        let child = self.get(event.child)?;
        let (parent, signal) = (self.get(child.parent())?.clone(), child.end_signal.get());
        if signal == Some(Signal::CHLD) && !parent.signals.lock(self.cx).keeps_zombies() {
            self.discard(event.child)?;
        }
        if let Some(signal) = signal {
            // Only a queued real-time signal can be refused.
            let _ = self.signal(&parent, None, Info::from_child(signal, event));
        }
        parent.wake_for_child(self.shim, self.cx);
        Ok(())
    }

    /// Forgets a process that nobody will wait for.
    pub(super) fn discard(&mut self, pid: Pid) -> Result<()> {
        self.forget(pid);
        self.shim.alarms.cancel(self.cx, pid);
        self.shim.peers.proc.discard(self.cx, pid)
    }

    /// Takes a change in one of the caller's children, if there is one yet.
    pub fn reap(&mut self, children: Selector, awaited: Awaited) -> Result<Option<Event>> {
        let event = self.shim.peers.proc.wait(self.cx, children, awaited)?;
        if let Some(Event { child, change: Change::Exited(_) | Change::Killed(_), .. }) = event
            && !awaited.contains(Awaited::PEEK)
        {
            self.forget(child);
        }
        Ok(event)
    }

    pub fn set_group(&self, pid: Pid, group: Pid) -> Result<()> {
        self.shim.peers.proc.set_group(self.cx, pid, group)?;
        self.get(pid)?.group.store(group.0, Relaxed);
        Ok(())
    }

    /// Makes the caller, which is `process`, the leader of a new session.
    pub fn new_session(&self, process: &Process) -> Result<()> {
        self.shim.peers.proc.new_session(self.cx)?;
        process.group.store(process.pid.0, Relaxed);
        process.session.store(process.pid.0, Relaxed);
        Ok(())
    }

    /// Has `process` held to its limit of processor time, if it has one.
    pub(super) fn watch_time(&self, process: &Arc<Process>) -> Result<()> {
        if process.limit(Resource::CPU_SECONDS) == Limit::INFINITY
            || process.signals.lock(self.cx).zombie
        {
            return Ok(());
        }
        self.shim.alarms.book(self.cx, process, self.cx.now())
    }

    /// Returns a limit of `pid`, and then replaces it with `new`.
    pub fn limit(&self, pid: Pid, resource: Resource, new: Option<Limit>) -> Result<Limit> {
        let old = self.shim.peers.proc.limit(self.cx, pid, resource, new)?;
        let process = self.of_thread(pid)?;
        let copy = process.soft_limits.get(resource.0 as usize).ok_or(Error::INVAL)?;
        copy.store(new.unwrap_or(old).soft, Relaxed);
        if new.is_some() && resource == Resource::CPU_SECONDS {
            self.watch_time(process)?;
        }
        Ok(old)
    }
}
