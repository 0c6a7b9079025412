//! A thread of a program, as its syscalls see it. A `Task` lives on its thread's stack, so nothing
//! in it needs a lock; what other threads may touch is in its [`Process`].

use crate::Server;
use crate::descriptor::FdTable;
use crate::memory::AddressSpace;
use crate::paths::Paths;
use crate::process::{Process, Scheduling, Thread};
use crate::signal::{self, AlternateStack, SignalSet};
use crate::user::UserAddr;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use mortise_fallible::Arc;
use mortise_interfaces::processes::{Credentials, Pid, Privileges, Selector};
use mortise_service::programs::{Registers, ThreadId, Wake};
use mortise_service::{Context, Error, Instant, Result, Sequence, Token};

/// A thread of a program.
pub struct Task {
    /// The context of its calls, whose identity is kept current.
    pub cx: Context,
    pub shim: &'static Server,
    pub process: Arc<Process>,
    /// Its id, which for a process's first thread is the pid.
    pub tid: Pid,
    pub registers: Registers,
    pub files: Arc<FdTable>,
    pub paths: Arc<Paths>,
    pub memory: Arc<AddressSpace>,
    /// A copy of what `proc` holds.
    pub credentials: Credentials,
    /// The word to clear, and to wake as a futex, when the thread leaves its address space.
    pub clear_tid: UserAddr,
    pub alternate_stack: AlternateStack,
    /// The signal mask to restore, while a syscall's temporary one is in force.
    pub saved_mask: Option<SignalSet>,
    /// The timeout of a syscall that is about to be restarted, and the deadline that it had.
    pub resumed: Option<(Duration, Instant)>,
    /// What it gave to `exit`, once it has called that.
    pub exit_status: Option<u8>,
    /// Whether it had a tracer when it last looked at its signals.
    pub is_traced: bool,
    pub personality: u32,
    /// How late its timers may be. They make no use of that.
    pub timer_slack_ns: u64,
    /// The slack that it started with.
    pub default_timer_slack_ns: u64,
}

impl Task {
    /// Whether it may administer the system.
    pub fn is_privileged(&self) -> bool {
        self.credentials.has(Privileges::SYS_ADMIN)
    }

    /// Fails with `PERM` unless it may administer the system.
    pub fn require_privilege(&self) -> Result<()> {
        self.require(Privileges::SYS_ADMIN)
    }

    /// Fails with `PERM` unless it has `privileges`.
    pub fn require(&self, privileges: Privileges) -> Result<()> {
        if self.credentials.has(privileges) { Ok(()) } else { Err(Error::PERM) }
    }

    /// Fails with `PERM` unless it may look into `process`, as a debugger would.
    pub fn require_insight(&self, process: &Process) -> Result<()> {
        if self.is_walled_off_from(process) {
            return Err(Error::PERM);
        }
        let theirs = self.shim.peers.proc.describe(&self.cx, process.pid)?.credentials;
        let is_equal = self.credentials.owns(&theirs)
            && self.credentials.privileges.permitted.contains(theirs.privileges.permitted);
        if process.pid == self.process.pid || (is_equal && process.is_dumpable.load(Relaxed)) {
            return Ok(());
        }
        self.require(Privileges::SYS_PTRACE)
    }

    /// The context for a call to `proc` in which this very thread's credentials count.
    pub fn as_thread(&self) -> Context {
        let mut cx = self.cx;
        cx.caller.identity.client = self.tid.0;
        cx
    }

    pub fn thread_id(&self) -> ThreadId {
        ThreadId(self.cx.caller.thread)
    }

    /// Runs `act` on the process's record of this thread, under the lock of its signals.
    pub fn with_thread<T>(&self, act: impl FnOnce(&mut Thread) -> T) -> T {
        act(self.process.signals.lock(&self.cx).thread_mut(self.tid))
    }

    pub fn scheduling(&self) -> Scheduling {
        self.with_thread(|thread| thread.scheduling)
    }

    /// When it will be `date`, unless the date is set meanwhile.
    pub fn instant_of(&self, date: Duration) -> Instant {
        // Read in this order, the clocks cannot make it too early.
        let left = date.saturating_sub(self.cx.date());
        self.cx.now() + left
    }

    /// The processes that `pid` stands for in `kill` and `wait4`.
    pub fn selector(&self, pid: i32) -> Selector {
        match pid {
            1.. => Selector::Process(Pid(pid.unsigned_abs())),
            0 => Selector::Group(self.process.group()),
            -1 => Selector::Any,
            _ => Selector::Group(Pid(pid.unsigned_abs())),
        }
    }

    /// Adopts `credentials`, which `proc` has just answered with.
    pub fn set_credentials(&mut self, credentials: Credentials) {
        let old = core::mem::replace(&mut self.credentials, credentials);
        self.cx.caller.identity.user = credentials.file_user;
        self.cx.caller.identity.group = credentials.file_group;
        let ids = |all: Credentials| {
            [all.user.effective, all.group.effective, all.file_user, all.file_group]
        };
        // What it learnt, or was promised, as one user is not for another.
        if ids(old) != ids(credentials) {
            self.process.is_dumpable.store(false, Relaxed);
            self.process.bereavement_signal.set(None);
        }
    }

    /// Sleeps until a token differs from the sequence beside it, or perhaps for no reason. It
    /// fails with `TIMEDOUT` at `deadline`, and with [`signal::RESTART_SYS`] for a signal.
    pub fn wait(&self, tokens: &[(Token, Sequence)], deadline: Instant) -> Result<()> {
        match self.shim.peers.programs.wait(tokens, deadline)? {
            Wake::Woken => Ok(()),
            Wake::Interrupted => Err(signal::RESTART_SYS),
            Wake::TimedOut => Err(Error::TIMEDOUT),
        }
    }

    /// Runs `sleep` with the deadline that `timeout` stands for, as `poll` and `nanosleep` need: a
    /// handler ends the syscall with `EINTR` whatever its flags, and after a mere stop it is
    /// restarted with the deadline that it had.
    pub fn with_timeout<T>(
        &mut self,
        timeout: Option<Duration>,
        sleep: impl FnOnce(&mut Self, Instant) -> Result<T>,
    ) -> Result<T> {
        let deadline = match (timeout, self.resumed.take()) {
            (None, _) => Instant::NEVER,
            (Some(timeout), Some((same, deadline))) if same == timeout => deadline,
            (Some(timeout), _) => self.cx.now() + timeout,
        };
        match sleep(self, deadline) {
            Err(signal::RESTART_SYS | signal::RESTART_NO_HANDLER) => {
                self.resumed = timeout.map(|timeout| (timeout, deadline));
                Err(signal::RESTART_NO_HANDLER)
            }
            result => result,
        }
    }

    /// Has the thread look at its signals before it runs the program again.
    pub fn interrupt(&self) {
        self.shim.peers.programs.interrupt(self.thread_id());
    }
}
