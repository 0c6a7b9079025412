//! What others need to know of a process's threads. It is kept under the lock of its signals.

use super::{Activity, Name};
use crate::Server;
use crate::signal::{Pending, SignalSet};
use crate::trace::Tracing;
use crate::user::UserAddr;
use linux_raw_sys::general::{SCHED_FIFO, SCHED_IDLE, SCHED_NORMAL, SCHED_RR};
use mortise_fallible::{HashMap, Vec};
use mortise_interfaces::processes::{Pid, Usage};
use mortise_service::programs::{Priority, ThreadId};
use mortise_service::{Instant, Result};

/// How a thread competes for the cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scheduling {
    /// One of Linux's `SCHED_` numbers.
    pub policy: u32,
    /// From 1 to 99 under a fixed policy, and otherwise zero.
    pub priority: u8,
    pub nice: i32,
    /// Whether its children start without its advantages.
    pub resets_on_fork: bool,
    /// The cores that it may use, one bit each.
    pub cores: u8,
    /// What `ioprio_set` was given.
    pub io_priority: u16,
}

impl Default for Scheduling {
    fn default() -> Self {
        Self {
            policy: SCHED_NORMAL,
            priority: 0,
            nice: 0,
            resets_on_fork: false,
            cores: u8::MAX,
            io_priority: 0,
        }
    }
}

impl Scheduling {
    pub fn is_fixed(&self) -> bool {
        matches!(self.policy, SCHED_FIFO | SCHED_RR)
    }

    fn inherited(self) -> Self {
        match self.resets_on_fork {
            false => self,
            true if self.is_fixed() => {
                Self { cores: self.cores, io_priority: self.io_priority, ..Self::default() }
            }
            true => Self { nice: self.nice.max(0), resets_on_fork: false, ..self },
        }
    }

    /// Linux's weights: each step of the nice value is a quarter.
    fn weight(&self) -> u32 {
        let steps = self.nice.unsigned_abs();
        match (self.policy, self.nice) {
            (SCHED_IDLE, _) => 3,
            (_, 1..) => (1024 * 4u64.pow(steps) / 5u64.pow(steps)) as u32,
            _ => (1024 * 5u64.pow(steps) / 4u64.pow(steps)) as u32,
        }
    }
}

impl Server {
    /// The cores that the machine has, one bit each.
    pub(crate) fn all_cores(&self) -> u8 {
        ((1u16 << self.peers.programs.cores()) - 1) as u8
    }
}

/// A thread. The first of a process stays after its end, for as long as the process does.
#[derive(Default)]
pub struct Thread {
    pub tid: Pid,
    /// The kernel's thread, while it runs.
    pub id: Option<ThreadId>,
    pub name: Name,
    pub started: Instant,
    /// What it had used when it ended.
    pub ended: Option<Usage>,
    pub blocked: SignalSet,
    /// What it waits for in `sigtimedwait`.
    pub awaited: SignalSet,
    pub pending: Pending,
    /// Whether it is to be woken by a change in a child.
    pub awaits_child: bool,
    pub scheduling: Scheduling,
    /// The highest priority of those who wait for a lock that it owns.
    pub lent_priority: u8,
    pub robust_list: UserAddr,
    /// False once it has let go of its futexes for good.
    pub may_own_futexes: bool,
    /// Whether anybody has ever slept on a lock that it owned.
    pub is_waited_for: bool,
    pub tracing: Tracing,
    /// Whether it works in the shim, and never runs the program.
    pub is_worker: bool,
}

/// A thread, at one moment.
#[derive(Clone, Copy, Debug)]
pub struct ThreadReport {
    pub name: Name,
    pub started: Instant,
    pub activity: Activity,
    /// The core that it last ran on.
    pub core: u8,
    pub usage: Usage,
    pub scheduling: Scheduling,
    /// Who traces it, or [`Pid::NONE`].
    pub tracer: Pid,
}

impl Thread {
    /// A thread that this one makes at `now`.
    pub fn child(&self, tid: Pid, now: Instant) -> Self {
        let Self { name, blocked, scheduling, .. } = *self;
        Self {
            tid,
            name,
            started: now,
            blocked,
            scheduling: scheduling.inherited(),
            may_own_futexes: true,
            ..Self::default()
        }
    }

    pub fn apply_priority(&self, shim: &Server) {
        let priority = match self.scheduling.priority.max(self.lent_priority) {
            0 => Priority::Fair(self.scheduling.weight()),
            fixed if self.scheduling.policy == SCHED_FIFO => Priority::Fifo(fixed),
            fixed => Priority::Fixed(fixed),
        };
        self.id.inspect(|&id| shim.peers.programs.set_priority(id, priority));
    }

    pub fn apply_scheduling(&self, shim: &Server) {
        self.apply_priority(shim);
        self.id.inspect(|&id| shim.peers.programs.set_affinity(id, self.scheduling.cores));
    }

    /// Describes it as if its process were not stopped.
    pub fn report(&self, shim: &Server) -> ThreadReport {
        let Self { name, started, scheduling, .. } = *self;
        let status = self.id.and_then(|id| shim.peers.programs.thread_status(id));
        let (activity, usage) = match (status, self.ended) {
            (_, Some(usage)) => (Activity::Zombie, usage),
            (None, None) => (Activity::Running, Usage::default()),
            (Some(status), None) => (
                match (status.runnable, status.waiting) {
                    (true, _) => Activity::Running,
                    (false, true) => Activity::Sleeping,
                    (false, false) => Activity::Blocked,
                },
                Usage {
                    user: status.time.user,
                    system: status.time.system,
                    energy_nj: status.time.energy_nj,
                    ..Usage::default()
                },
            ),
        };
        let core = status.map_or(0, |status| status.core);
        let tracer = self.tracing.link.unwrap_or_default().tracer;
        let activity = if self.tracing.is_held() { Activity::Stopped } else { activity };
        ThreadReport { name, started, activity, core, usage, scheduling, tracer }
    }
}

/// A process's threads. As a slice, they start with the first and go on in no particular order.
pub struct Threads {
    all: Vec<Thread>,
    /// Where those after the first are.
    places: HashMap<Pid, usize>,
}

impl Threads {
    pub fn new(first: Thread) -> Result<Self> {
        let mut all = Vec::new();
        all.push(first)?;
        Ok(Self { all, places: HashMap::new() })
    }

    #[inline(always)]
    fn place(&self, tid: Pid) -> Option<usize> {
        if tid == self.all[0].tid { Some(0) } else { self.later_place(tid) }
    }

    #[inline(never)]
    fn later_place(&self, tid: Pid) -> Option<usize> {
        self.places.get(&tid).copied()
    }

    pub fn get(&self, tid: Pid) -> Option<&Thread> {
        self.place(tid).map(|place| &self.all[place])
    }

    pub fn get_mut(&mut self, tid: Pid) -> Option<&mut Thread> {
        self.place(tid).map(|place| &mut self.all[place])
    }

    /// How many have not ended.
    pub fn living(&self) -> usize {
        self.all.len() - usize::from(self.all[0].ended.is_some())
    }

    pub fn add(&mut self, thread: Thread) -> Result<()> {
        self.all.reserve(1)?;
        self.places.insert(thread.tid, self.all.len())?;
        Ok(self.all.push(thread)?)
    }

    /// Removes a thread that is not the first.
    pub fn remove(&mut self, tid: Pid) -> Option<Thread> {
        let place = self.places.remove(&tid)?;
        let thread = self.all.swap_remove(place);
        if let Some(moved) = self.all.get(place).and_then(|moved| self.places.get_mut(&moved.tid)) {
            *moved = place;
        }
        Some(thread)
    }
}

impl core::ops::Deref for Threads {
    type Target = [Thread];

    fn deref(&self) -> &[Thread] {
        &self.all
    }
}

impl core::ops::DerefMut for Threads {
    fn deref_mut(&mut self) -> &mut [Thread] {
        &mut self.all
    }
}
