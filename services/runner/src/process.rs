//! How processes and their threads begin and end. Their ids and kin are `proc`'s.

use crate::holdings::Holdings;
use crate::queue::Served;
use crate::task::Task;
use crate::wait::Sleeper;
use crate::{NAME, Server, arch};
use core::fmt;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use linux_raw_sys::general::{SIGCHLD, SIGKILL};
use mortise_fallible::{Arc, Vec, try_box};
use mortise_interfaces::pager::Created;
use mortise_interfaces::processes::{Change, Pid, Usage};
use mortise_native::{IN_CHILD, ThreadStart};
use mortise_service::programs::{Registers, Shutdown, ThreadId};
use mortise_service::{
    Context, Error, Identity, Instant, Mutex, MutexGuard, Readiness, Result, Token,
};

const INIT: &str = "/init";

pub struct Process {
    pub pid: Pid,
    /// It changes when a child or a thread has ended. Publishing takes the state's lock.
    pub kin: Token,
    /// The signals that any thread may take.
    pub pending: AtomicU64,
    pub sleepers: Mutex<Vec<Sleeper>>,
    state: Mutex<State>,
}

pub struct State {
    pub identity: Identity,
    pub memory: Created,
    pub holdings: Holdings,
    /// Those that the program has made.
    pub tokens: Vec<Token>,
    pub threads: Vec<Arc<Thread>>,
    pub queue: Option<Arc<Served>>,
    /// The signals that do not end it.
    pub claimed: u64,
    /// What its former threads used.
    pub usage: Usage,
    /// Once this is set, it gains no thread.
    end: Option<Change>,
}

#[derive(Default)]
pub struct Thread {
    /// Its id in `proc`.
    tid: AtomicU32,
    /// Its id in the kernel, or zero until it has started.
    id: AtomicU32,
    /// Whether it serves the queue, and never runs the program.
    pub is_worker: bool,
    pub must_end: AtomicBool,
    pub blocked: AtomicU64,
    pub pending: AtomicU64,
    pub end_word: AtomicU64,
}

impl Thread {
    pub fn worker() -> Self {
        Self { is_worker: true, blocked: u64::MAX.into(), ..Self::default() }
    }

    pub fn tid(&self) -> Pid {
        Pid(self.tid.load(SeqCst))
    }

    pub fn id(&self) -> Option<ThreadId> {
        Some(self.id.load(SeqCst)).filter(|&id| id != 0).map(ThreadId)
    }

    fn dismiss(&self, server: &Server) {
        self.must_end.store(true, SeqCst);
        self.id().into_iter().for_each(|id| server.peers.programs.interrupt(id));
    }
}

impl Process {
    pub fn lock<'a>(&'a self, cx: &'a Context) -> MutexGuard<'a, State> {
        self.state.lock(cx)
    }
}

impl Server {
    pub(crate) fn start_init(&'static self, cx: &Context) -> Result<()> {
        let first = |task: &mut Task| {
            let (server, cx) = (task.server, task.cx);
            let root = server.peers.fs.root(&cx)?;
            let image = server.load(&cx, root, INIT.as_bytes(), &[]);
            server.peers.fs.close(&cx, root)?;
            let why = |error: &Error| cx.log(NAME, format_args!("cannot run {INIT}: {error}"));
            task.adopt(image.inspect_err(why)?, &[])
        };
        let (memory, thread) = (self.peers.mem.create(cx)?, Thread::default());
        self.start_process(cx, memory, Holdings::default(), 0, thread, first).map(drop)
    }

    /// Makes a child of the caller, which does `prepare` before it runs. It takes `memory` over.
    fn start_process(
        &'static self,
        cx: &Context,
        memory: Created,
        holdings: Holdings,
        claimed: u64,
        thread: Thread,
        prepare: impl FnOnce(&mut Task) -> Result<()> + Send + 'static,
    ) -> Result<Pid> {
        // Whoever finds the child in `proc` waits here until it can be signalled.
        let mut processes = self.processes.lock(cx);
        let (kin, pid) = (cx.token_new(), self.peers.proc.fork(cx));
        let start = || {
            let (kin, pid) = (kin?, pid?);
            let state = Mutex::new(State {
                identity: Identity { client: pid.0, ..cx.caller.identity },
                memory,
                holdings,
                tokens: Vec::new(),
                threads: Vec::new(),
                queue: None,
                claimed,
                usage: Usage::default(),
                end: None,
            });
            let (pending, sleepers) = Default::default();
            let process = Arc::new(Process { pid, kin, pending, sleepers, state })?;
            processes.insert(pid, process.clone())?;
            self.start_thread(cx, &process, pid, thread, |task| prepare(task).map(|()| task.run()))
        };
        if let Err(error) = start() {
            // Nothing has seen these yet, so giving them back cannot be refused.
            kin.into_iter().for_each(|token| cx.token_free(token));
            let _ = pid.map(|pid| (processes.remove(&pid), self.peers.proc.discard(cx, pid)));
            return self.peers.mem.destroy(cx, memory.layout).and(Err(error));
        }
        pid
    }

    /// If `body` fails, the process is killed.
    fn start_thread(
        &'static self,
        cx: &Context,
        process: &Arc<Process>,
        tid: Pid,
        thread: Thread,
        body: impl FnOnce(&mut Task) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let thread = Arc::new(Thread { tid: tid.0.into(), ..thread })?;
        let mut state = process.lock(cx);
        let own = ThreadId(cx.caller.thread);
        let is_dismissed = |it: &Arc<Thread>| it.id() == Some(own) && it.must_end.load(SeqCst);
        if state.end.is_some() || state.threads.iter().any(is_dismissed) {
            return Err(Error::INTR);
        }
        state.threads.reserve(1)?;
        let (process, record) = (process.clone(), thread.clone());
        let (identity, memory) = (state.identity, state.memory);
        self.peers.programs.spawn(try_box(move |mut cx: Context| {
            cx.caller.identity = identity;
            thread.id.store(cx.caller.thread, SeqCst);
            // Its maker holds the lock until it is listed.
            drop(process.lock(&cx));
            let registers = Registers::default();
            let mut task = Task { server: self, cx, process, thread, memory, registers };
            let attached = self.peers.programs.attach(Some(memory.space));
            if attached.and_then(|()| body(&mut task)).is_err() {
                self.end(&cx, &task.process, Change::Killed(SIGKILL as u8));
            }
            task.leave();
        })?)?;
        Ok(state.threads.push(record)?)
    }

    /// Has every thread of `process` leave. The first cause is the one that its parent is told.
    pub(crate) fn end(&self, cx: &Context, process: &Process, end: Change) {
        let mut state = process.lock(cx);
        state.end.get_or_insert(end);
        state.threads.iter().for_each(|thread| thread.dismiss(self));
    }

    pub(crate) fn power_off(&self, cx: &Context, why: fmt::Arguments<'_>) -> ! {
        cx.log(NAME, format_args!("{why}, so the machine is turned off"));
        self.peers.programs.shut_down(Shutdown::PowerOff)
    }
}

impl Task {
    pub fn fork(&self) -> Result<Pid> {
        let (cx, peers) = (&self.cx, &self.server.peers);
        let state = self.process.lock(cx);
        let (holdings, claimed) = (state.holdings.share()?, state.claimed);
        drop(state);
        let mut registers = self.registers;
        arch::set_results(&mut registers, (IN_CHILD.status().into(), 0));
        let processor = try_box((registers, peers.programs.fp_state()))?;
        let pointer = peers.programs.thread_pointer();
        let memory = peers.mem.fork(cx, self.memory.layout)?;
        self.server.start_process(cx, memory, holdings, claimed, self.like(0), move |child| {
            child.registers = processor.0;
            peers.programs.set_fp_state(&processor.1);
            peers.programs.set_thread_pointer(pointer)
        })
    }

    fn like(&self, end_word: u64) -> Thread {
        let blocked = self.thread.blocked.load(SeqCst).into();
        Thread { blocked, end_word: end_word.into(), ..Thread::default() }
    }

    pub fn start_thread(&self, start: ThreadStart) -> Result<Pid> {
        self.add_thread(self.like(start.end_word), start.id_word, move |task| {
            task.registers = arch::calling(start.entry, start.stack, start.arguments);
            task.server.peers.programs.set_thread_pointer(start.thread_pointer).map(|()| task.run())
        })
    }

    /// Its id is stored at `id_word` first, unless that is zero.
    pub fn add_thread(
        &self,
        thread: Thread,
        id_word: u64,
        body: impl FnOnce(&mut Task) -> Result<()> + Send + 'static,
    ) -> Result<Pid> {
        let (cx, proc) = (&self.cx, self.server.peers.proc);
        let tid = proc.add_thread(cx)?;
        let told = if id_word == 0 { Ok(()) } else { self.write(id_word, &tid.0.to_ne_bytes()) };
        match told.and_then(|()| self.server.start_thread(cx, &self.process, tid, thread, body)) {
            Ok(()) => Ok(tid),
            Err(error) => proc.remove_thread(cx, tid).and(Err(error)),
        }
    }

    /// Ends the other threads, and takes the first one's id. It fails if another has come first.
    pub fn become_only_thread(&self) -> Result<()> {
        let (cx, peers, process) = (&self.cx, &self.server.peers, &self.process);
        loop {
            let mut state = process.lock(cx);
            let seen = peers.programs.sequence(process.kin).filter(|_| !self.must_end());
            let seen = seen.ok_or(Error::INTR)?;
            if state.threads.len() == 1 {
                state.queue = None;
                break;
            }
            let others = state.threads.iter().filter(|it| !Arc::ptr_eq(it, &self.thread));
            others.for_each(|thread| thread.dismiss(self.server));
            drop(state);
            peers.programs.wait(&[(process.kin, seen)], Instant::NEVER)?;
        }
        self.thread.end_word.store(0, SeqCst);
        match Pid(self.thread.tid.swap(process.pid.0, SeqCst)) {
            tid if tid == process.pid => Ok(()),
            tid => peers.proc.remove_thread(cx, tid),
        }
    }

    /// What the thread has used so far.
    pub fn usage_of(&self, thread: &Thread) -> Usage {
        let status = thread.id().and_then(|id| self.server.peers.programs.thread_status(id));
        let time = status.map(|status| status.time).unwrap_or_default();
        Usage {
            user: time.user,
            system: time.system,
            energy_nj: time.energy_nj,
            ..Usage::default()
        }
    }

    /// The end of the thread, and with the last of them that of the process.
    fn leave(self) {
        let (cx, peers, process) = (&self.cx, &self.server.peers, &self.process);
        let word = self.thread.end_word.load(SeqCst);
        if word != 0 && self.write(word, &[0; 4]).is_ok() {
            self.wake_word(word, 1);
        }
        // None of these three can be refused.
        let _ = peers.programs.attach(None);
        if self.thread.tid() != process.pid {
            let _ = peers.proc.remove_thread(cx, self.thread.tid());
        }
        let mut state = process.lock(cx);
        state.threads.retain(|thread| !Arc::ptr_eq(thread, &self.thread));
        state.usage = state.usage + self.usage_of(&self.thread);
        cx.publish(process.kin, Readiness::empty());
        if state.threads.iter().all(|thread| thread.is_worker) {
            state.end.get_or_insert(Change::Exited(0));
            state.threads.iter().for_each(|thread| thread.dismiss(self.server));
        }
        let (Some(end), true) = (state.end, state.threads.is_empty()) else { return };
        let (memory, usage) = (state.memory, state.usage);
        state.queue = None;
        drop(state);
        if process.pid == Pid::INIT {
            self.server.power_off(cx, format_args!("{INIT} has ended: {end:?}"));
        }
        self.let_go(|_, _| false);
        let _ = peers.mem.destroy(cx, memory.layout);
        self.depart(end, usage);
    }

    /// Hands the children to init, and tells each parent that has something to wait for.
    fn depart(&self, end: Change, usage: Usage) {
        let (cx, pid) = (&self.cx, self.process.pid);
        let mut processes = self.server.processes.lock(cx);
        processes.remove(&pid);
        cx.token_free(self.process.kin);
        while let Ok(step) = self.server.peers.proc.exit(cx, end, usage) {
            if let (Some(_), Some(parent)) = (step.ended, processes.get(&step.parent)) {
                self.server.post(cx, parent, None, SIGCHLD as u8);
                let _state = parent.lock(cx);
                cx.publish(parent.kin, Readiness::empty());
            }
            if step.subject == pid {
                break;
            }
        }
    }
}
