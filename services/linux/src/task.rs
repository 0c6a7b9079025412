//! A thread of a program, as its syscalls see it. A `Task` lives on its thread's stack, so nothing
//! in it needs a lock; what other threads may touch is in its [`Process`].

use crate::Server;
use crate::descriptor::FdTable;
use crate::memory::AddressSpace;
use crate::paths::Paths;
use crate::process::Process;
use crate::signal::{self, AlternateStack, SignalSet};
use crate::user::UserAddr;
use core::time::Duration;
use mortise_fallible::Arc;
use mortise_interfaces::processes::{Credentials, Pid, Selector};
use mortise_service::programs::{Registers, Wake};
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
}

impl Task {
    /// Whether the effective user is root.
    pub fn is_privileged(&self) -> bool {
        self.credentials.user.effective == 0
    }

    /// Fails with `PERM` unless the effective user is root.
    pub fn require_privilege(&self) -> Result<()> {
        if self.is_privileged() { Ok(()) } else { Err(Error::PERM) }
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
        self.credentials = credentials;
        self.cx.caller.identity.user = credentials.user.effective;
        self.cx.caller.identity.group = credentials.group.effective;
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
        let thread = self.process.signals.lock(&self.cx).thread(self.tid).id;
        if let Some(thread) = thread {
            self.shim.peers.programs.interrupt(thread);
        }
    }
}
