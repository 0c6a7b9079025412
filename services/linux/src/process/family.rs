//! The processes, and everything that passes between two of them.
//!
//! A change in `proc` and the signals that it causes must seem to be one step: a parent that has
//! waited for a child has its SIGCHLD, and a signal to a group reaches a child that is being
//! forked. So both happen under a lock, which is held for calls to `proc` and never for a sleep.
//!
//! Most steps concern only a *household*: one process, its threads and signals, and its children's
//! births and ends. They share the table's lock, and take that process's. Others have the table to themselves.

use super::Process;
use super::directory::Directory;
use crate::Server;
use crate::cgroup::{self, Groups};
use crate::signal::{Info, Posted, Signal};
use crate::trace::Tracees;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, Release};
use mortise_fallible::Arc;
use mortise_interfaces::processes::{Awaited, Change, Event, Limit, Pid, Resource, Selector};
use mortise_service::{Context, Error, MutexGuard, ReadGuard, Result, SharedMutex, WriteGuard};

/// Every process that `proc` knows.
pub struct Table {
    pub(super) directory: Directory,
    ties: SharedMutex<Ties>,
    /// The most threads that the machine may have.
    thread_limit: u64,
    /// Whether any process has ever changed its control group.
    pub have_moved: AtomicBool,
}

impl Table {
    pub fn new(cx: &Context) -> Result<Self> {
        Ok(Self {
            directory: Directory::new()?,
            ties: SharedMutex::default(),
            thread_limit: cgroup::thread_limit(cx),
            have_moved: AtomicBool::new(false),
        })
    }

    /// Whether the machine has as many threads as it may. Births on other cores can add one each.
    pub fn is_full(&self) -> bool {
        self.directory.count() as u64 >= self.thread_limit
    }
}

/// What binds processes across households.
#[derive(Default)]
struct Ties {
    groups: Groups,
    tracees: Tracees,
}

enum Hold<'a> {
    Table(WriteGuard<'a, Ties>),
    /// It is granted only while there are no ties, so an empty record of its own stands for them.
    Household {
        ties: Ties,
        _head: MutexGuard<'a, ()>,
        _table: ReadGuard<'a, Ties>,
    },
}

/// The locked [`Table`], or one household of it.
pub struct Family<'a> {
    pub shim: &'a Server,
    pub cx: &'a Context,
    hold: Hold<'a>,
}

impl Server {
    pub(crate) fn family<'a>(&'a self, cx: &'a Context) -> Family<'a> {
        Family { shim: self, cx, hold: Hold::Table(self.processes.ties.lock(cx)) }
    }

    /// Locks at least the household of `head`.
    #[inline]
    pub(crate) fn household<'a>(&'a self, cx: &'a Context, head: &'a Process) -> Family<'a> {
        let table = self.processes.ties.read(cx);
        if !(table.groups.is_empty() && table.tracees.is_empty()) {
            drop(table);
            return self.family(cx);
        }
        let (ties, _head) = (Ties::default(), head.household.lock(cx));
        Family { shim: self, cx, hold: Hold::Household { ties, _head, _table: table } }
    }

    /// The process `pid`, or `SRCH`.
    pub(crate) fn process(&self, cx: &Context, pid: Pid) -> Result<Arc<Process>> {
        Some(self.process_of_thread(cx, pid)?).filter(|it| it.pid == pid).ok_or(Error::SRCH)
    }

    /// The process of the thread `tid`, or `SRCH`.
    pub(crate) fn process_of_thread(&self, cx: &Context, tid: Pid) -> Result<Arc<Process>> {
        self.processes.directory.find(cx, tid)
    }

    /// Sends `signal` to a process group in the name of the system.
    pub(crate) fn signal_group(&self, cx: &Context, group: Pid, signal: Signal) {
        self.family(cx).signal_group(group, signal);
    }
}

impl Family<'_> {
    pub fn get(&self, pid: Pid) -> Result<Arc<Process>> {
        self.shim.process(self.cx, pid)
    }

    /// The process of the thread `tid`.
    pub fn of_thread(&self, tid: Pid) -> Result<Arc<Process>> {
        self.shim.process_of_thread(self.cx, tid)
    }

    /// Every process, in no particular order. A household is not enough for this.
    pub fn all(&self) -> impl Iterator<Item = Arc<Process>> {
        self.shim.processes.directory.processes(self.cx)
    }

    pub(super) fn forget_thread(&mut self, tid: Pid) -> Option<Arc<Process>> {
        let process = self.shim.processes.directory.remove(self.cx, tid)?;
        self.count_threads(&process, -1);
        Some(process)
    }

    /// Forgets a child of `parent`, after `proc` has.
    fn forget(&mut self, parent: &Process, child: Pid) {
        self.forget_thread(child).inspect(|child| self.shim.alarms.cancel(self.cx, child));
        parent.children.fetch_sub(1, Release);
    }

    fn ties_mut(&mut self) -> &mut Ties {
        match &mut self.hold {
            Hold::Table(ties) => ties,
            Hold::Household { ties, .. } => ties,
        }
    }

    pub fn tracees(&mut self) -> &mut Tracees {
        &mut self.ties_mut().tracees
    }

    pub fn groups(&self) -> &Groups {
        match &self.hold {
            Hold::Table(ties) => &ties.groups,
            Hold::Household { ties, .. } => &ties.groups,
        }
    }

    pub fn groups_mut(&mut self) -> &mut Groups {
        &mut self.ties_mut().groups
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
            let _ = self.signal(&process, None, Info::from_system(signal));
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
    pub(super) fn report_end(
        &mut self,
        parent: &Process,
        child: &Process,
        event: &Event,
    ) -> Result<()> {
        let signal = child.end_signal.get();
        if signal == Some(Signal::CHLD) && !parent.signals.lock(self.cx).keeps_zombies() {
            self.discard(parent, child.pid)?;
        }
        if let Some(signal) = signal {
            // Only a queued real-time signal can be refused.
            let _ = self.signal(parent, None, Info::from_child(signal, event));
        }
        parent.wake_for_child(self.shim, self.cx);
        Ok(())
    }

    /// Forgets a child that nobody will wait for.
    pub(super) fn discard(&mut self, parent: &Process, child: Pid) -> Result<()> {
        self.shim.peers.proc.discard(self.cx, child).map(|()| self.forget(parent, child))
    }

    /// Takes a change in a child of `parent`, which is the caller, if there is one yet.
    pub fn reap(
        &mut self,
        parent: &Process,
        children: Selector,
        awaited: Awaited,
    ) -> Result<Option<Event>> {
        let event = self.shim.peers.proc.wait(self.cx, children, awaited)?;
        if let Some(Event { child, change: Change::Exited(_) | Change::Killed(_), .. }) = event
            && !awaited.contains(Awaited::PEEK)
        {
            self.forget(parent, child);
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
            self.watch_time(&process)?;
        }
        Ok(old)
    }
}
