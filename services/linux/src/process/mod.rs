//! Processes: what the threads of a program share, and what others may ask about them.
//!
//! `proc` has the last word on ids and limits. The copies here change only under the lock of the
//! [`Family`], straight after the call that changed the original.

mod exec;
mod exit;
mod family;
mod fork;
mod init;
mod run;

pub use family::{Family, Table};
pub use fork::{CloneFlags, CloneRequest};

use crate::Server;
use crate::descriptor::{FdTable, OpenFile};
use crate::memory::AddressSpace;
use crate::paths::Paths;
use crate::signal::Signals;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::processes::{Pid, Resource, Usage};
use mortise_service::programs::{Priority, ThreadStatus};
use mortise_service::{Context, Instant, Mutex, Short};

/// The longest name of a process.
pub const NAME_BYTES: usize = 15;

/// The name of a process, as `ps` shows it.
pub type Name = Short<NAME_BYTES>;

/// A process, from its fork until its end has been waited for.
pub struct Process {
    pub pid: Pid,
    pub started: Instant,
    pub signals: Mutex<Signals>,
    /// `None` once it has ended. Use them under the lock and keep no reference, so that the
    /// process's own threads hold the last and can release them.
    pub resources: Mutex<Option<Resources>>,
    pub nice: AtomicI32,
    name: Mutex<Name>,
    parent: AtomicU32,
    group: AtomicU32,
    session: AtomicU32,
    soft_limits: [AtomicU64; Resource::COUNT],
    /// Whether its parent sleeps in `vfork`.
    holds_parent: AtomicBool,
    /// Whether another process may have the same table of descriptors.
    shares_files: AtomicBool,
}

/// What a living process has.
#[derive(Clone)]
pub struct Resources {
    pub files: Arc<FdTable>,
    pub paths: Arc<Paths>,
    pub memory: Arc<AddressSpace>,
    /// The file that it runs.
    pub executable: Option<Arc<OpenFile>>,
    /// The arguments that it was started with, each followed by a NUL.
    pub command_line: Arc<Vec<u8>>,
}

/// Gives up a reference to `files`, and closes them if it was the last.
fn release_files(files: Arc<FdTable>, cx: &Context) {
    if let Some(files) = Arc::into_inner(files) {
        files.close_all(cx);
    }
}

/// What a process is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Running,
    Sleeping,
    Stopped,
    Zombie,
}

/// A process's threads, at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub activity: Activity,
    pub threads: usize,
    /// The core that one of them last ran on.
    pub core: u8,
    pub usage: Usage,
}

impl Process {
    pub fn parent(&self) -> Pid {
        Pid(self.parent.load(Relaxed))
    }

    pub fn group(&self) -> Pid {
        Pid(self.group.load(Relaxed))
    }

    pub fn session(&self) -> Pid {
        Pid(self.session.load(Relaxed))
    }

    /// The soft limit on `resource`, which must be one that Linux has.
    pub fn limit(&self, resource: Resource) -> u64 {
        self.soft_limits[resource.0 as usize].load(Relaxed)
    }

    pub fn name(&self, cx: &Context) -> Name {
        *self.name.lock(cx)
    }

    pub fn set_name(&self, cx: &Context, name: &[u8]) {
        *self.name.lock(cx) = Name::new(name);
    }

    pub fn set_nice(&self, shim: &Server, cx: &Context, nice: i32) {
        self.nice.store(nice, Relaxed);
        self.apply_nice(shim, cx);
    }

    /// Weighs the threads as Linux does: each step of the nice value is a quarter.
    fn apply_nice(&self, shim: &Server, cx: &Context) {
        let signals = self.signals.lock(cx);
        let nice = self.nice.load(Relaxed);
        let (fours, fives) = (4u64.pow(nice.unsigned_abs()), 5u64.pow(nice.unsigned_abs()));
        let weight = if nice > 0 { 1024 * fours / fives } else { 1024 * fives / fours };
        for id in signals.threads.iter().filter_map(|thread| thread.id) {
            shim.peers.programs.set_priority(id, Priority::Fair(weight as u32));
        }
    }

    pub fn status(&self, shim: &Server, cx: &Context) -> Status {
        let signals = self.signals.lock(cx);
        let mut status = Status {
            activity: Activity::Sleeping,
            threads: signals.threads.len(),
            core: 0,
            usage: signals.ended_threads,
        };
        let living = signals.threads.iter().filter_map(|thread| thread.id);
        for thread in living.filter_map(|id| shim.peers.programs.thread_status(id)) {
            let ThreadStatus { runnable, core, time } = thread;
            status.usage = status.usage + Usage { user: time.user, system: time.system };
            status.core = core;
            if runnable {
                status.activity = Activity::Running;
            }
        }
        if signals.zombie {
            status.activity = Activity::Zombie;
        } else if signals.stopped {
            status.activity = Activity::Stopped;
        }
        status
    }
}
