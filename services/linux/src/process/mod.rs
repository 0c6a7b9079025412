//! Processes: what the threads of a program share, and what others may ask about them.
//!
//! `proc` has the last word on ids and limits. The copies here change only under the lock of the
//! [`Family`], straight after the call that changed the original.

mod directory;
mod exec;
mod exit;
mod family;
mod fork;
mod handle;
mod init;
mod run;
mod start;
mod thread;
mod worker;

pub use family::{Family, Table};
pub use fork::{CloneFlags, CloneRequest};
pub use start::{Holdings, Start};
pub use thread::{Scheduling, Thread, ThreadReport, Threads};

use crate::Server;
use crate::descriptor::{FdTable, OpenFile};
use crate::memory::{AddressSpace, Standing};
use crate::paths::Paths;
use crate::signal::{SignalCell, Signals};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::processes::{Pid, Resource, Usage};
use mortise_service::{Context, Instant, Mutex, Result, Short};

/// The longest name of a process.
pub const NAME_BYTES: usize = 15;

/// The name of a process, as `ps` shows it.
pub type Name = Short<NAME_BYTES>;

/// A process, from its fork until its end has been waited for.
pub struct Process {
    pub pid: Pid,
    pub started: Instant,
    /// See [`Server::household`].
    household: Mutex<()>,
    pub signals: Mutex<Signals>,
    /// `None` once it has ended. Use them under the lock and keep no reference, so that the
    /// process or one of its threads holds the last and can release them.
    pub resources: Mutex<Option<Resources>>,
    /// What it is sent when its parent ends.
    pub bereavement_signal: SignalCell,
    /// Whether other processes of its user may look into it.
    pub is_dumpable: AtomicBool,
    /// Whether the orphans among its descendants become its children.
    pub adopts: AtomicBool,
    /// The session whose terminal it has given up without being the leader, or zero.
    pub detached_from: AtomicU32,
    /// Whether the shim's own thread has a booking for it.
    pub has_alarm: AtomicBool,
    pub standing: Standing,
    /// The slot of its control group.
    pub cgroup: AtomicU8,
    /// Which network stack it uses.
    pub stack: AtomicU8,
    /// What its parent is sent when it ends.
    end_signal: SignalCell,
    /// The page faults of all its threads.
    faults: AtomicU64,
    /// The most pages that it was seen to have had.
    peak_resident_pages: AtomicU64,
    parent: AtomicU32,
    /// How many it has, never fewer than `proc` knows once a birth is complete.
    children: AtomicU32,
    group: AtomicU32,
    session: AtomicU32,
    soft_limits: [AtomicU64; Resource::COUNT],
    /// The kernel's id of the thread that made it and still sleeps in `vfork`, or zero.
    held_parent: AtomicU32,
    /// Whether another process may have the same table of descriptors.
    shares_files: AtomicBool,
}

/// What a living process has. A thread may have other files and paths than the first.
#[derive(Clone)]
pub struct Resources {
    pub files: Arc<FdTable>,
    pub paths: Arc<Paths>,
    pub memory: Arc<AddressSpace>,
    /// The file that it runs.
    pub executable: Option<Arc<OpenFile>>,
}

/// Gives up a reference to `files`, and closes them if it was the last.
fn release_files(files: Arc<FdTable>, cx: &Context) {
    if let Some(files) = Arc::into_inner(files) {
        files.close_all(cx);
    }
}

/// Gives up a reference to `paths`, and lets go of the directories if it was the last.
fn release_paths(paths: Arc<Paths>, cx: &Context) {
    if let Some(paths) = Arc::into_inner(paths) {
        paths.release(cx);
    }
}

/// What a process or a thread is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Running,
    Sleeping,
    /// Asleep on a lock or a disk, where no signal reaches it.
    Blocked,
    Stopped,
    Zombie,
}

/// A process's threads, at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    /// That of the first, as on Linux.
    pub activity: Activity,
    pub threads: usize,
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

    /// Whether it runs in the address space of a parent that sleeps in `vfork`.
    pub fn borrows_memory(&self) -> bool {
        self.held_parent.load(Relaxed) != 0
    }

    /// The soft limit on `resource`, which must be one that Linux has.
    pub fn limit(&self, resource: Resource) -> u64 {
        self.soft_limits[resource.0 as usize].load(Relaxed)
    }

    /// The name of its first thread.
    pub fn name(&self, cx: &Context) -> Name {
        self.signals.lock(cx).threads[0].name
    }

    /// The ids of its threads, in order.
    pub fn thread_ids(&self, cx: &Context) -> Result<Vec<Pid>> {
        let mut ids = Vec::collect(self.signals.lock(cx).threads.iter().map(|thread| thread.tid))?;
        ids.sort_unstable();
        Ok(ids)
    }

    /// Describes its thread `tid`.
    pub fn thread_report(&self, shim: &Server, cx: &Context, tid: Pid) -> Option<ThreadReport> {
        let signals = self.signals.lock(cx);
        let mut report = signals.threads.get(tid)?.report(shim);
        if signals.stopped && report.activity != Activity::Zombie {
            report.activity = Activity::Stopped;
        }
        Some(report)
    }

    /// Brings its faults and the peak of its memory, as [`Process::status`] gives them, up to date.
    pub fn note_peak(&self, shim: &Server, cx: &Context) {
        if let Some(resources) = &*self.resources.lock(cx)
            && let Ok(tally) = shim.peers.mem.take_tally(cx, resources.memory.layout())
        {
            self.faults.fetch_add(tally.faults, Relaxed);
            self.peak_resident_pages.fetch_max(tally.peak_resident_pages, Relaxed);
        }
    }

    pub fn status(&self, shim: &Server, cx: &Context) -> Status {
        let signals = self.signals.lock(cx);
        let first = signals.threads[0].report(shim);
        let mut status = Status {
            activity: first.activity,
            threads: signals.threads.len(),
            usage: Usage {
                faults: self.faults.load(Relaxed),
                peak_resident_pages: self.peak_resident_pages.load(Relaxed),
                ..signals.ended_threads
            },
        };
        for thread in &signals.threads[1..] {
            status.usage = status.usage + thread.report(shim).usage;
        }
        status.usage = status.usage + first.usage;
        if signals.zombie {
            status.activity = Activity::Zombie;
        } else if signals.stopped {
            status.activity = Activity::Stopped;
        }
        status
    }
}
