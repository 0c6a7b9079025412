//! Tracing: one process watches and steers threads of another.
//!
//! A thread's registers live on its own stack. So to stop, a traced thread leaves a [`Stop`] with a
//! copy of them in its record, and sleeps. The tracer reads and edits that copy, and the thread
//! takes it back when it is resumed. The family lists who traces whom, for `wait` to look through.

mod kin;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
pub mod machine;
mod stops;

pub use kin::{Found, Tracees};
pub use stops::Verdict;

use crate::memory::AddressSpace;
use crate::signal::{Info, Signal};
use linux_raw_sys::ptrace as linux;
use mortise_fallible::{Arc, Box};
use mortise_interfaces::processes::Pid;
use mortise_service::programs::{FpState, Registers};

bitflags::bitflags! {
    /// What a tracer has asked to hear of. The bit for an event is numbered as the event is.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Options: u64 {
        const MARK_SYSCALLS = linux::PTRACE_O_TRACESYSGOOD as u64;
        const FORK = linux::PTRACE_O_TRACEFORK as u64;
        const VFORK = linux::PTRACE_O_TRACEVFORK as u64;
        const CLONE = linux::PTRACE_O_TRACECLONE as u64;
        const EXEC = linux::PTRACE_O_TRACEEXEC as u64;
        const VFORK_DONE = linux::PTRACE_O_TRACEVFORKDONE as u64;
        const EXIT = linux::PTRACE_O_TRACEEXIT as u64;
        /// No thread has a filter, so this event never comes.
        const SECCOMP = linux::PTRACE_O_TRACESECCOMP as u64;
        const KILL_AT_EXIT = linux::PTRACE_O_EXITKILL as u64;
    }
}

/// How far a thread runs before it stops of its own accord.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    #[default]
    Free,
    Syscalls,
    Instructions,
    /// Not at all: it goes through with the stop of its process.
    Listening,
}

/// The terms on which a thread is traced.
#[derive(Clone, Copy, Default)]
pub struct Link {
    pub tracer: Pid,
    pub options: Options,
    /// Whether it began with `PTRACE_SEIZE`, which tells stops apart by an event.
    pub is_seized: bool,
    pub pace: Pace,
    /// Whether the thread is to stop as soon as it can.
    pub is_wanted: bool,
}

/// A thread's part in tracing.
#[derive(Default)]
pub struct Tracing {
    pub link: Option<Link>,
    /// It outlasts the link, until the thread has woken and taken it.
    stop: Option<Box<Stop>>,
}

impl Tracing {
    pub fn is_wanted(&self) -> bool {
        self.link.is_some_and(|link| link.is_wanted)
    }

    /// Whether the thread waits for its tracer.
    pub fn is_held(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop.is_held)
    }

    /// The stop at which the thread waits for its tracer.
    pub fn held(&mut self) -> Option<&mut Stop> {
        self.stop.as_deref_mut().filter(|stop| stop.is_held)
    }
}

/// Why a thread has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// It is about to act on a signal.
    Signal(Info),
    /// This signal is about to stop its process.
    Group(Signal),
    SyscallEntry,
    SyscallExit,
    /// One of `PTRACE_EVENT_*`, and its message.
    Event(u32, u64),
}

/// All of a thread that a tracer can change.
pub struct Processor {
    pub registers: Registers,
    pub fp_state: FpState,
    pub thread_pointer: u64,
    /// The number of the syscall that it is in, or else -1.
    pub syscall: i64,
}

/// A thread, while it is stopped.
pub struct Stop {
    pub cause: Cause,
    /// What `PTRACE_GETSIGINFO` gives.
    pub info: Option<Info>,
    pub processor: Processor,
    /// The thread has a reference too, so this is never the last.
    pub memory: Arc<AddressSpace>,
    /// The signal that it is resumed with.
    pub signal: Option<Signal>,
    /// What `wait` is still to report: a signal, and an event in the byte above.
    news: Option<u16>,
    is_held: bool,
}
