//! The birth of a process or a thread.
//!
//! A child joins the family before anything is copied for it, so that it gets every signal which
//! is sent to its group from then on. They stay pending until its thread starts.

use super::{Family, Holdings, Process, Resources, Start, Thread};
use crate::arch;
use crate::descriptor::OpenFlags;
use crate::signal::{self, AlternateStack, Signal, Signals};
use crate::task::Task;
use crate::user::UserAddr;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use linux_raw_sys::general as linux;
use linux_raw_sys::ptrace::PTRACE_EVENT_VFORK_DONE;
use mortise_fallible::Arc;
use mortise_interfaces::processes::{Kinship, Pid};
use mortise_service::{Context, Error, Mutex, Result};

bitflags::bitflags! {
    /// The flags of `clone` that are implemented.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct CloneFlags: u64 {
        const SHARE_MEMORY = linux::CLONE_VM as u64;
        const SHARE_PATHS = linux::CLONE_FS as u64;
        const SHARE_FILES = linux::CLONE_FILES as u64;
        const SHARE_ACTIONS = linux::CLONE_SIGHAND as u64;
        const HOLD_PARENT = linux::CLONE_VFORK as u64;
        const OPEN_CHILD = linux::CLONE_PIDFD as u64;
        const SIBLING = linux::CLONE_PARENT as u64;
        const THREAD = linux::CLONE_THREAD as u64;
        const SET_THREAD_POINTER = linux::CLONE_SETTLS as u64;
        const TELL_PARENT = linux::CLONE_PARENT_SETTID as u64;
        const TELL_CHILD = linux::CLONE_CHILD_SETTID as u64;
        const CLEAR_AT_END = linux::CLONE_CHILD_CLEARTID as u64;
        const TRACED = linux::CLONE_PTRACE as u64;
        const UNTRACED = linux::CLONE_UNTRACED as u64;
        const FORGET_HANDLERS = linux::CLONE_CLEAR_SIGHAND;
    }
}

/// The arguments of `clone`.
#[derive(Clone, Copy, Default)]
pub struct CloneRequest {
    pub flags: CloneFlags,
    /// What the parent is sent when a child that is a process ends.
    pub end_signal: Option<Signal>,
    /// The child's stack pointer, or null for the parent's.
    pub stack: UserAddr,
    pub parent_word: UserAddr,
    pub child_word: UserAddr,
    pub thread_pointer: u64,
    /// Where the parent wants a pidfd for the child.
    pub pidfd: UserAddr,
}

impl Family<'_> {
    /// Has `proc` make a child of `maker`, and records it. `inherit` completes the record.
    pub(super) fn add(
        &mut self,
        maker: &Context,
        mut signals: Signals,
        inherit: impl FnOnce(&mut Process),
    ) -> Result<Arc<Process>> {
        let (cx, proc) = (self.cx, self.shim.peers.proc);
        let pid = proc.fork(maker)?;
        signals.threads[0].tid = pid;
        let mut process = Process {
            pid,
            started: signals.threads[0].started,
            household: Mutex::new(()),
            signals: Mutex::new(signals),
            resources: Mutex::new(None),
            bereavement_signal: Default::default(),
            is_dumpable: AtomicBool::new(true),
            adopts: AtomicBool::new(false),
            detached_from: AtomicU32::new(Pid::NONE.0),
            has_alarm: AtomicBool::new(false),
            standing: Default::default(),
            cgroup: Default::default(),
            stack: Default::default(),
            end_signal: Default::default(),
            faults: AtomicU64::new(0),
            peak_resident_pages: AtomicU64::new(0),
            parent: AtomicU32::new(Pid::NONE.0),
            children: AtomicU32::new(0),
            group: AtomicU32::new(pid.0),
            session: AtomicU32::new(pid.0),
            soft_limits: Default::default(),
            held_parent: AtomicU32::new(0),
            shares_files: AtomicBool::new(false),
        };
        inherit(&mut process);
        let directory = &self.shim.processes.directory;
        let listed = |process: &Arc<Process>| directory.insert(cx, pid, process.clone()).is_ok();
        let Some(process) = Arc::new(process).ok().filter(listed) else {
            return proc.discard(cx, pid).and(Err(Error::NOMEM));
        };
        self.count_birth(&process);
        Ok(process)
    }

    /// Undoes [`Family::add`].
    fn abort(&mut self, child: &Process) -> Result<()> {
        self.count_death(child, Default::default());
        self.discard(&*self.get(child.parent())?, child.pid)
    }
}

impl Task {
    /// Locks at least this process's household.
    pub fn household(&self) -> Family<'_> {
        self.shim.household(&self.cx, &self.process)
    }

    /// Makes a child, which returns from the same syscall with zero.
    pub fn fork(&self, request: CloneRequest) -> Result<Pid> {
        use CloneFlags as Flags;
        let has = |flags| request.flags.contains(flags);
        if (has(Flags::THREAD)
            && (!has(Flags::SHARE_ACTIONS)
                || request.flags.intersects(Flags::HOLD_PARENT | Flags::OPEN_CHILD)))
            || (has(Flags::SHARE_ACTIONS)
                && (!has(Flags::SHARE_MEMORY) || has(Flags::FORGET_HANDLERS)))
            || (has(Flags::SIBLING) && self.process.pid == Pid::INIT)
        {
            return Err(Error::INVAL);
        }
        let add = if has(Flags::THREAD) { Self::add_thread } else { Self::add_process };
        self.with_room(|| add(self, request))
    }

    /// Locks the family for a birth. A signal that was sent to the group is delivered before there
    /// is a child to miss it, and a thread that is to end makes no other. It fails with `AGAIN` if
    /// there are too many threads.
    fn family_for_birth(&self, flags: CloneFlags) -> Result<Family<'_>> {
        let is_sibling = flags & (CloneFlags::SIBLING | CloneFlags::THREAD) == CloneFlags::SIBLING;
        let family = if is_sibling { self.shim.family(&self.cx) } else { self.household() };
        if self.has_signal() {
            return Err(signal::RESTART_ALWAYS);
        }
        family.admit_thread(&self.process).map(|()| family)
    }

    fn add_thread(&self, request: CloneRequest) -> Result<Pid> {
        let holdings = Holdings::inherit(self, request.flags)?;
        let tid = self.enrol_thread(self.family_for_birth(request.flags)?, |_| {})?;
        match self.start_child(&self.process, tid, holdings, request) {
            Ok(()) => Ok(tid),
            Err(error) => self.process.retire(self.shim, &self.cx, tid, 0).and(Err(error)),
        }
    }

    /// Records a new thread of this process, which is this one's child as `adjust` leaves it.
    pub(super) fn enrol_thread(
        &self,
        mut family: Family<'_>,
        adjust: impl FnOnce(&mut Thread),
    ) -> Result<Pid> {
        let (cx, proc) = (&self.cx, self.shim.peers.proc);
        let tid = proc.add_thread(&self.as_thread())?;
        let mut signals = self.process.signals.lock(cx);
        let mut thread = signals.thread(self.tid).child(tid, cx.now());
        adjust(&mut thread);
        let list = || self.shim.processes.directory.insert(cx, tid, self.process.clone());
        if let Err(error) = signals.threads.add(thread).and_then(|()| list()) {
            signals.threads.remove(tid);
            return proc.remove_thread(cx, tid).and(Err(error));
        }
        drop(signals);
        family.count_threads(&self.process, 1);
        Ok(tid)
    }

    fn add_process(&self, request: CloneRequest) -> Result<Pid> {
        let child = self.conceive(request)?;
        if let Err(error) = self.start_process(&child, request) {
            child.release(self.shim, &self.cx);
            self.shim.family(&self.cx).abort(&child)?;
            return Err(error);
        }
        if request.flags.contains(CloneFlags::HOLD_PARENT) {
            self.sleep_while(|_| child.held_parent.load(Acquire) != 0);
            self.report_event(PTRACE_EVENT_VFORK_DONE, child.pid.0.into());
        }
        Ok(child.pid)
    }

    fn start_process(&self, child: &Arc<Process>, request: CloneRequest) -> Result<()> {
        let holdings = self.bequeath(child, request.flags)?;
        if !request.flags.contains(CloneFlags::OPEN_CHILD) {
            return self.start_child(child, child.pid, holdings, request);
        }
        let fd = self.open_process(child, OpenFlags::empty())?;
        self.write(request.pidfd, &fd.0)
            .and_then(|()| self.start_child(child, child.pid, holdings, request))
            .or_else(|error| self.files.close(&self.cx, fd).and(Err(error)))
    }

    fn conceive(
        &self,
        CloneRequest { flags, end_signal, .. }: CloneRequest,
    ) -> Result<Arc<Process>> {
        let (cx, maker) = (&self.cx, &*self.process);
        let mut family = self.family_for_birth(flags)?;
        let signals = {
            let own = maker.signals.lock(cx);
            let actions = match flags {
                _ if flags.contains(CloneFlags::SHARE_ACTIONS) => own.actions.clone(),
                _ if flags.contains(CloneFlags::FORGET_HANDLERS) => {
                    own.actions.without_handlers()?
                }
                _ => own.actions.copy()?,
            };
            Signals::new(actions, own.thread(self.tid).child(Pid::NONE, cx.now()))?
        };
        let (parent, end_signal) = if flags.contains(CloneFlags::SIBLING) {
            (family.get(maker.parent())?, maker.end_signal.get())
        } else {
            (self.process.clone(), end_signal)
        };
        let child = family.add(&self.as_thread(), signals, |child| {
            child.parent = parent.pid.0.into();
            child.end_signal.set(end_signal);
            child.is_dumpable = maker.is_dumpable.load(Relaxed).into();
            child.standing = maker.standing.inherited();
            child.cgroup = maker.cgroup.load(Relaxed).into();
            child.stack = maker.stack.load(Relaxed).into();
            child.group = maker.group().0.into();
            child.session = maker.session().0.into();
            child.detached_from = maker.detached_from.load(Relaxed).into();
            child.soft_limits =
                maker.soft_limits.each_ref().map(|limit| AtomicU64::new(limit.load(Relaxed)));
            if flags.contains(CloneFlags::HOLD_PARENT) {
                child.held_parent = self.thread_id().0.into();
            }
        })?;
        parent.children.fetch_add(1, Relaxed);
        let kinship = Kinship { parent: parent.pid, is_plain: end_signal == Some(Signal::CHLD) };
        if kinship != (Kinship { parent: maker.pid, is_plain: true }) {
            self.shim.peers.proc.set_kinship(cx, child.pid, kinship)?;
        }
        family.watch_time(&child).or_else(|error| family.abort(&child).and(Err(error)))?;
        Ok(child)
    }

    /// Gives `child` its resources, and returns its thread's references to them.
    fn bequeath(&self, child: &Process, flags: CloneFlags) -> Result<Holdings> {
        let holdings = Holdings::inherit(self, flags)?;
        if flags.contains(CloneFlags::SHARE_FILES) {
            self.process.shares_files.store(true, Relaxed);
            child.shares_files.store(true, Relaxed);
        }
        let (files, paths, memory) = holdings.share();
        let own = self.with_resources(|own| Resources { files, paths, memory, ..own.clone() })?;
        *child.resources.lock(&self.cx) = Some(own);
        Ok(holdings)
    }

    fn start_child(
        &self,
        process: &Arc<Process>,
        tid: Pid,
        holdings: Holdings,
        mut request: CloneRequest,
    ) -> Result<()> {
        let (programs, flags) = (self.shim.peers.programs, request.flags);
        let own_pointer = programs.thread_pointer();
        if flags.contains(CloneFlags::SET_THREAD_POINTER) {
            // The child could not report a pointer that is refused.
            programs.set_thread_pointer(request.thread_pointer)?;
            programs.set_thread_pointer(own_pointer)?;
        } else {
            request.thread_pointer = own_pointer;
        }
        if flags.contains(CloneFlags::TELL_PARENT) {
            // As on Linux, a bad address is ignored.
            let _ = self.write(request.parent_word, &tid.0);
        }
        let mut start = Start {
            request,
            credentials: self.credentials,
            registers: self.registers,
            fp_state: programs.fp_state(),
            alternate_stack: self.alternate_stack,
            personality: self.personality,
            timer_slack_ns: self.timer_slack_ns,
        };
        *arch::syscall_result(&mut start.registers) = 0;
        if !request.stack.is_null() {
            arch::set_stack_pointer(&mut start.registers, request.stack.0);
        }
        if flags & (CloneFlags::SHARE_MEMORY | CloneFlags::HOLD_PARENT) == CloneFlags::SHARE_MEMORY
        {
            start.alternate_stack = AlternateStack::default();
        }
        let spawn = || self.shim.spawn(process.clone(), tid, holdings, start, |_| {});
        self.with_birth_traced(tid, &request, spawn)
    }
}
