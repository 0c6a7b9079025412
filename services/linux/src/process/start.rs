//! How a new thread gets from the kernel's `spawn` to its program's first instruction.

use super::{CloneFlags, CloneRequest, Process, Scheduling, release_files, release_paths};
use crate::Server;
use crate::descriptor::FdTable;
use crate::memory::AddressSpace;
use crate::paths::Paths;
use crate::signal::{AlternateStack, Signal};
use crate::task::Task;
use crate::user::UserAddr;
use mortise_fallible::{Arc, try_box};
use mortise_interfaces::processes::{Change, Credentials, Pid};
use mortise_service::programs::{FpState, Registers};
use mortise_service::{Context, Error, Identity, Result};

/// A thread's references to what it may share with others. Dropping them releases them.
pub struct Holdings {
    shim: &'static Server,
    cx: Context,
    /// Empty once a task has taken them.
    parts: Option<(Arc<FdTable>, Arc<Paths>, Arc<AddressSpace>)>,
}

impl Holdings {
    /// Those that `process` has.
    pub fn of_process(shim: &'static Server, cx: &Context, process: &Process) -> Result<Self> {
        let resources = process.resources.lock(cx);
        let own = resources.as_ref().ok_or(Error::SRCH)?;
        let parts = Some((own.files.clone(), own.paths.clone(), own.memory.clone()));
        Ok(Self { shim, cx: *cx, parts })
    }

    /// Those of `task` that `flags` say to share, and copies of the others.
    pub(super) fn inherit(task: &Task, flags: CloneFlags) -> Result<Self> {
        let shared = (task.files.clone(), task.paths.clone(), task.memory.clone());
        let mut holdings = Self { shim: task.shim, cx: task.cx, parts: None };
        let (files, paths, memory) = holdings.parts.insert(shared);
        if !flags.contains(CloneFlags::SHARE_MEMORY) {
            *memory = task.memory.fork(task)?;
        }
        if !flags.contains(CloneFlags::SHARE_FILES) {
            *files = task.files.fork(&task.cx)?;
        }
        if !flags.contains(CloneFlags::SHARE_PATHS) {
            *paths = task.paths.fork(&task.cx)?;
        }
        Ok(holdings)
    }

    pub(super) fn share(&self) -> (Arc<FdTable>, Arc<Paths>, Arc<AddressSpace>) {
        self.parts.clone().expect("only a task that is done with them takes the parts")
    }
}

impl Drop for Holdings {
    fn drop(&mut self) {
        if let Some((files, paths, memory)) = self.parts.take() {
            AddressSpace::release(memory, self.shim, &self.cx);
            release_files(files, &self.cx);
            release_paths(paths, &self.cx);
        }
    }
}

/// What a new thread starts from.
#[derive(Default)]
pub struct Start {
    pub request: CloneRequest,
    pub credentials: Credentials,
    pub registers: Registers,
    pub fp_state: FpState,
    pub alternate_stack: AlternateStack,
    pub personality: u32,
    pub timer_slack_ns: u64,
}

impl Server {
    /// Starts the thread `tid`, which `process` has a record of. It calls `prepare` before it first
    /// runs the program.
    pub(super) fn spawn(
        &'static self,
        process: Arc<Process>,
        tid: Pid,
        holdings: Holdings,
        start: Start,
        prepare: fn(&mut Task),
    ) -> Result<()> {
        // Boxed apart, so that it does not stay on the thread's stack.
        let start = try_box(start)?;
        let body = try_box(move |cx| {
            let mut task = Task::new(cx, process, tid, holdings, &start);
            match task.begin(&start) {
                Ok(()) => prepare(&mut task),
                Err(_) => task.end_process(Change::Killed(Signal::KILL.number())),
            }
            drop(start);
            task.run();
            task.exit();
        })?;
        self.peers.programs.spawn(body).map(drop)
    }
}

impl Task {
    #[inline(never)]
    pub fn new(
        mut cx: Context,
        process: Arc<Process>,
        tid: Pid,
        mut holdings: Holdings,
        start: &Start,
    ) -> Self {
        let Start { request, credentials, registers, alternate_stack, .. } = *start;
        cx.caller.identity = Identity {
            client: process.pid.0,
            user: credentials.file_user,
            group: credentials.file_group,
            session: process.session().0,
        };
        let (files, paths, memory) = holdings.share();
        holdings.parts = None;
        let clears = request.flags.contains(CloneFlags::CLEAR_AT_END);
        Self {
            cx,
            shim: holdings.shim,
            tid,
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
            exit_status: None,
            is_traced: false,
            personality: start.personality,
            timer_slack_ns: start.timer_slack_ns,
            default_timer_slack_ns: start.timer_slack_ns,
        }
    }

    /// Makes the current kernel thread this task's.
    #[inline(never)]
    pub(super) fn begin(&self, start: &Start) -> Result<()> {
        let programs = self.shim.peers.programs;
        self.with_thread(|thread| {
            thread.id = Some(self.thread_id());
            if thread.scheduling != Scheduling::default() {
                thread.apply_scheduling(self.shim);
            }
        });
        if self.has_signal() {
            self.interrupt();
        }
        programs.set_fp_state(&start.fp_state);
        programs.set_thread_pointer(start.request.thread_pointer)?;
        self.memory.attach(self)?;
        self.enter_group()?;
        if start.request.flags.contains(CloneFlags::TELL_CHILD) {
            // As on Linux, a bad address is ignored.
            let _ = self.write(start.request.child_word, &self.tid.0);
        }
        Ok(())
    }
}
