//! The birth of a process.
//!
//! A child joins the family before anything is copied for it, so that it gets every signal which
//! is sent to its group from then on. They stay pending until its thread starts.

use super::{Family, Process, Resources};
use crate::signal::{self, AlternateStack, Signals};
use crate::task::Task;
use crate::user::UserAddr;
use crate::{Server, arch};
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};
use linux_raw_sys::general as linux;
use mortise_fallible::{Arc, try_box};
use mortise_interfaces::processes::{Change, Credentials, Pid};
use mortise_service::programs::{FpState, Registers, ThreadId};
use mortise_service::{Context, Error, Identity, Mutex, Result};

bitflags::bitflags! {
    /// The flags of `clone` that are implemented.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct CloneFlags: u32 {
        const SHARE_MEMORY = linux::CLONE_VM;
        const SHARE_PATHS = linux::CLONE_FS;
        const SHARE_FILES = linux::CLONE_FILES;
        const HOLD_PARENT = linux::CLONE_VFORK;
        const SET_THREAD_POINTER = linux::CLONE_SETTLS;
        const TELL_PARENT = linux::CLONE_PARENT_SETTID;
        const TELL_CHILD = linux::CLONE_CHILD_SETTID;
        const CLEAR_AT_END = linux::CLONE_CHILD_CLEARTID;
    }
}

/// The arguments of `clone`. The default is a plain `fork`.
#[derive(Clone, Copy, Default)]
pub struct CloneRequest {
    pub flags: CloneFlags,
    /// The child's stack pointer, or null for the parent's.
    pub stack: UserAddr,
    pub parent_word: UserAddr,
    pub child_word: UserAddr,
    pub thread_pointer: u64,
}

/// What a new thread starts from.
#[derive(Default)]
pub(super) struct Start {
    request: CloneRequest,
    credentials: Credentials,
    registers: Registers,
    fp_state: FpState,
    alternate_stack: AlternateStack,
}

impl Family<'_> {
    /// Has `proc` make a child of the caller, and records it. `inherit` completes the record.
    pub(super) fn add(
        &mut self,
        mut signals: Signals,
        inherit: impl FnOnce(&mut Process),
    ) -> Result<Arc<Process>> {
        self.members.reserve(1)?;
        let pid = self.shim.peers.proc.fork(self.cx)?;
        signals.threads[0].tid = pid;
        let mut process = Process {
            pid,
            started: self.cx.now(),
            signals: Mutex::new(signals),
            resources: Mutex::new(None),
            nice: AtomicI32::new(0),
            name: Mutex::default(),
            parent: AtomicU32::new(Pid::of_caller(self.cx).0),
            group: AtomicU32::new(pid.0),
            session: AtomicU32::new(pid.0),
            soft_limits: Default::default(),
            holds_parent: AtomicBool::new(false),
            shares_files: AtomicBool::new(false),
        };
        inherit(&mut process);
        let Ok(process) = Arc::new(process) else {
            return self.discard(pid).and(Err(Error::NOMEM));
        };
        self.members.insert(pid, process.clone())?;
        Ok(process)
    }
}

impl Task {
    /// Makes a child, which returns from the same syscall with zero.
    pub fn fork(&self, request: CloneRequest) -> Result<Pid> {
        let child = self.conceive(request.flags)?;
        if let Err(error) = self.start_child(&child, request) {
            child.release(self.shim, &self.cx);
            self.shim.family(&self.cx).discard(child.pid)?;
            return Err(error);
        }
        if request.flags.contains(CloneFlags::HOLD_PARENT) {
            self.sleep_while(|_| child.holds_parent.load(Acquire));
        }
        Ok(child.pid)
    }

    fn conceive(&self, flags: CloneFlags) -> Result<Arc<Process>> {
        let (cx, parent) = (&self.cx, &*self.process);
        let mut family = self.shim.family(cx);
        // A signal that was sent to the group is delivered before there is a child to miss it.
        if self.has_signal() {
            return Err(signal::RESTART_ALWAYS);
        }
        let signals = parent.signals.lock(cx).fork(self.tid)?;
        family.add(signals, |child| {
            child.nice = parent.nice.load(Relaxed).into();
            child.name = Mutex::new(parent.name(cx));
            child.group = parent.group().0.into();
            child.session = parent.session().0.into();
            child.soft_limits =
                parent.soft_limits.each_ref().map(|limit| AtomicU64::new(limit.load(Relaxed)));
            child.holds_parent = flags.contains(CloneFlags::HOLD_PARENT).into();
        })
    }

    fn start_child(&self, child: &Arc<Process>, mut request: CloneRequest) -> Result<()> {
        let (programs, flags) = (self.shim.peers.programs, request.flags);
        let own_pointer = programs.thread_pointer();
        if flags.contains(CloneFlags::SET_THREAD_POINTER) {
            // The child could not report a pointer that is refused.
            programs.set_thread_pointer(request.thread_pointer)?;
            programs.set_thread_pointer(own_pointer)?;
        } else {
            request.thread_pointer = own_pointer;
        }
        self.bequeath(child, flags)?;
        if flags.contains(CloneFlags::TELL_PARENT) {
            // As on Linux, a bad address is ignored.
            let _ = self.write(request.parent_word, &child.pid.0);
        }
        let mut start = Start {
            request,
            credentials: self.credentials,
            registers: self.registers,
            fp_state: programs.fp_state(),
            alternate_stack: self.alternate_stack,
        };
        *arch::syscall_result(&mut start.registers) = 0;
        if !request.stack.is_null() {
            arch::set_stack_pointer(&mut start.registers, request.stack.0);
        }
        if flags & (CloneFlags::SHARE_MEMORY | CloneFlags::HOLD_PARENT) == CloneFlags::SHARE_MEMORY
        {
            start.alternate_stack = AlternateStack::default();
        }
        self.shim.spawn(child.clone(), start, |_| {})
    }

    /// Gives `child` this process's resources, and then copies of those that it is not to share.
    /// So whichever step fails, releasing the child undoes the rest.
    fn bequeath(&self, child: &Process, flags: CloneFlags) -> Result<()> {
        let shared = self.process.resources.lock(&self.cx).clone().ok_or(Error::SRCH)?;
        let mut slot = child.resources.lock(&self.cx);
        let Resources { files, paths, memory, .. } = slot.insert(shared);
        if !flags.contains(CloneFlags::SHARE_MEMORY) {
            *memory = self.memory.fork(self)?;
        }
        if flags.contains(CloneFlags::SHARE_FILES) {
            self.process.shares_files.store(true, Relaxed);
            child.shares_files.store(true, Relaxed);
        } else {
            *files = self.files.fork(&self.cx)?;
        }
        if !flags.contains(CloneFlags::SHARE_PATHS) {
            *paths = self.paths.fork(&self.cx)?;
        }
        Ok(())
    }
}

impl Server {
    /// Starts the thread of `process`, which has its resources. It calls `prepare` before it first
    /// runs the program.
    pub(super) fn spawn(
        &'static self,
        process: Arc<Process>,
        start: Start,
        prepare: fn(&mut Task),
    ) -> Result<()> {
        // Boxed apart, so that it does not stay on the thread's stack.
        let start = try_box(start)?;
        let body = try_box(move |cx| {
            let mut task = Task::new(self, cx, process, &start);
            match task.begin(&start) {
                Ok(()) => prepare(&mut task),
                Err(_) => task.end_process(Change::Killed(signal::Signal::KILL.number())),
            }
            drop(start);
            let end = task.run();
            task.exit(end);
        })?;
        self.peers.programs.spawn(body).map(drop)
    }
}

impl Task {
    #[inline(never)]
    fn new(shim: &'static Server, mut cx: Context, process: Arc<Process>, start: &Start) -> Self {
        let Start { request, credentials, registers, alternate_stack, .. } = *start;
        cx.caller.identity = Identity {
            client: process.pid.0,
            user: credentials.user.effective,
            group: credentials.group.effective,
            session: process.session().0,
        };
        let (files, paths, memory) = match &*process.resources.lock(&cx) {
            Some(own) => (own.files.clone(), own.paths.clone(), own.memory.clone()),
            None => unreachable!("a process has resources from before its thread starts"),
        };
        let clears = request.flags.contains(CloneFlags::CLEAR_AT_END);
        Self {
            cx,
            shim,
            tid: process.pid,
            process,
            registers,
            files,
            paths,
            memory,
            credentials,
            clear_tid: if clears { request.child_word } else { UserAddr::NULL },
            alternate_stack,
            saved_mask: None,
            resumed: None,
        }
    }

    /// Makes the current kernel thread this task's.
    #[inline(never)]
    fn begin(&self, start: &Start) -> Result<()> {
        let programs = self.shim.peers.programs;
        let id = ThreadId(self.cx.caller.thread);
        self.process.signals.lock(&self.cx).thread_mut(self.tid).id = Some(id);
        if self.has_signal() {
            self.interrupt();
        }
        if self.process.nice.load(Relaxed) != 0 {
            self.process.apply_nice(self.shim, &self.cx);
        }
        programs.set_fp_state(&start.fp_state);
        programs.set_thread_pointer(start.request.thread_pointer)?;
        self.memory.attach(self)?;
        if start.request.flags.contains(CloneFlags::TELL_CHILD) {
            // As on Linux, a bad address is ignored.
            let _ = self.write(start.request.child_word, &self.tid.0);
        }
        Ok(())
    }
}
