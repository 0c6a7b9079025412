//! One core's threads: those that are ready, in order of urgency, and those with a deadline.
//!
//! Fixed priorities come first, in turns. Fair threads follow, ordered by virtual time, which is
//! time on the core divided by weight.

use super::Thread;
use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicUsize};
use core::time::Duration;
use intrusive_collections::{KeyAdapter, RBTree, RBTreeLink, UnsafeRef, intrusive_adapter};
use mortise_service::Instant;
use mortise_service::programs::{CpuTime, Priority, ThreadId};

pub const DEFAULT_WEIGHT: u32 = 1024;
/// The most virtual time that a thread gains by sleeping.
const SLEEP_CREDIT_NS: i64 = 3_000_000;
/// How far ahead a fair thread must be to take the core from another at once.
const PREEMPTION_LEAD_NS: i64 = 1_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Running,
    Ready,
    Sleeping,
    /// Between two queues, and in neither.
    Moving,
    Ended,
}

/// Time on a core. The total is exact, and timer ticks sample how much of it was a program's.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    total_ns: u64,
    ticks: u64,
    program_ticks: u64,
    /// What was last reported as the program's, so that neither part ever goes back.
    reported: (u64, u64),
}

impl Usage {
    const ZERO: Self = Self { total_ns: 0, ticks: 0, program_ticks: 0, reported: (0, 0) };

    fn report(&mut self) -> CpuTime {
        let (user, system) = self.reported;
        let sampled = (u128::from(self.total_ns) * u128::from(self.program_ticks))
            .checked_div(self.ticks.into());
        let user =
            sampled.map_or(self.total_ns, |ns| ns as u64).clamp(user, self.total_ns - system);
        self.reported = (user, self.total_ns - user);
        CpuTime {
            user: Duration::from_nanos(user),
            system: Duration::from_nanos(self.total_ns - user),
        }
    }
}

/// A thread's place in the scheduler. The lock of `core`'s queue guards every cell.
pub struct Entity {
    pub core: AtomicUsize,
    /// Makes the next or current `park` return.
    pub woken: AtomicBool,
    pub state: Cell<State>,
    pub priority: Cell<Priority>,
    /// A fixed priority that a waiter for a lock has lent it, or zero.
    pub borrowed: Cell<u8>,
    /// The cores that it may run on, one bit each.
    pub allowed: Cell<u8>,
    /// Absolute while the thread is ready or running, and otherwise relative to the floor.
    virtual_ns: Cell<i64>,
    slept_at: Cell<Instant>,
    usage: Cell<Usage>,
    key: Cell<(u8, i64)>,
    /// In `ready` or in `sleepers`.
    link: RBTreeLink,
}

impl Entity {
    pub fn new(priority: Priority) -> Self {
        Self {
            core: AtomicUsize::new(0),
            woken: AtomicBool::new(false),
            state: Cell::new(State::Sleeping),
            priority: Cell::new(priority),
            borrowed: Cell::new(0),
            allowed: Cell::new(u8::MAX),
            virtual_ns: Cell::new(0),
            slept_at: Cell::new(Instant::NEVER),
            usage: Cell::default(),
            key: Cell::default(),
            link: RBTreeLink::new(),
        }
    }

    /// Its fixed priority, own or borrowed; zero in the fair class.
    pub fn level(&self) -> u8 {
        match self.priority.get() {
            Priority::Fixed(level) => level.max(self.borrowed.get()),
            Priority::Fair(_) => self.borrowed.get(),
        }
    }

    pub fn may_run_on(&self, core: usize) -> bool {
        self.allowed.get() >> core & 1 != 0
    }

    pub fn time(&self) -> CpuTime {
        let mut usage = self.usage.get();
        let time = usage.report();
        self.usage.set(usage);
        time
    }

    fn thread(&self) -> &'static Thread {
        // SAFETY: an entity exists only as this field of a thread.
        unsafe {
            &*core::ptr::from_ref(self).byte_sub(core::mem::offset_of!(Thread, scheduling)).cast()
        }
    }
}

intrusive_adapter!(ByKey = UnsafeRef<Entity>: Entity { link => RBTreeLink });

impl KeyAdapter<'_> for ByKey {
    type Key = (u8, i64);

    fn get_key(&self, entity: &Entity) -> Self::Key {
        entity.key.get()
    }
}

/// What a thread cannot do for itself while it is on its stack.
pub enum Errand {
    Free(ThreadId),
    /// It may not run on this core any more.
    Move(ThreadId),
}

pub struct Queue {
    ready: RBTree<ByKey>,
    sleepers: RBTree<ByKey>,
    /// Follows the least virtual time of the fair threads, and never goes back.
    floor_ns: i64,
    /// Orders threads of one fixed priority.
    turn: i64,
    /// Up to when the running thread has been charged.
    charged: Instant,
    usage: Usage,
    /// When the core's timer will fire.
    pub alarm: Instant,
    pub idle_thread: Option<&'static Thread>,
    /// What the next thread must do for the one that is leaving the core.
    pub errand: Option<Errand>,
}

// SAFETY: the entities in it are reached only under its lock.
unsafe impl Send for Queue {}

fn insert(tree: &mut RBTree<ByKey>, entity: &Entity, key: (u8, i64)) {
    entity.key.set(key);
    // SAFETY: a thread is out of both trees before it ends.
    tree.insert(unsafe { UnsafeRef::from_raw(entity) });
}

fn remove(tree: &mut RBTree<ByKey>, entity: &Entity) {
    // SAFETY: callers name the tree that the entity's state implies.
    unsafe { tree.cursor_mut_from_ptr(entity) }.remove();
}

impl Queue {
    pub const fn new() -> Self {
        Self {
            ready: RBTree::new(ByKey::NEW),
            sleepers: RBTree::new(ByKey::NEW),
            floor_ns: 0,
            turn: 0,
            charged: Instant(0),
            usage: Usage::ZERO,
            alarm: Instant::NEVER,
            idle_thread: None,
            errand: None,
        }
    }

    pub fn is_idle_thread(&self, thread: &Thread) -> bool {
        self.idle_thread.is_some_and(|idle| core::ptr::eq(idle, thread))
    }

    /// Charges the time up to `now` to the thread that is running.
    pub fn charge(&mut self, running: &Thread, now: Instant) {
        let elapsed_ns = now.0.saturating_sub(self.charged.0);
        self.charged = self.charged.max(now);
        if self.is_idle_thread(running) {
            return;
        }
        let entity = &running.scheduling;
        self.usage.total_ns += elapsed_ns;
        entity.usage.update(|usage| Usage { total_ns: usage.total_ns + elapsed_ns, ..usage });
        if let Priority::Fair(weight) = entity.priority.get() {
            let cost = elapsed_ns * u64::from(DEFAULT_WEIGHT) / u64::from(weight.max(1));
            entity.virtual_ns.update(|time| time + cost as i64);
            let next = self.ready.front().get().map_or(i64::MAX, |next| next.virtual_ns.get());
            self.floor_ns = self.floor_ns.max(entity.virtual_ns.get().min(next));
        }
    }

    /// Records that a tick found `running` in its program, `program_ticks` times: once or not.
    pub fn sample(&mut self, running: &Thread, program_ticks: u64) {
        let count = |usage: Usage| Usage {
            ticks: usage.ticks + 1,
            program_ticks: usage.program_ticks + program_ticks,
            ..usage
        };
        if !self.is_idle_thread(running) {
            self.usage = count(self.usage);
            running.scheduling.usage.update(count);
        }
    }

    pub fn time(&mut self) -> CpuTime {
        self.usage.report()
    }

    /// Adds a thread whose virtual time is this queue's, behind its equals.
    pub fn push(&mut self, thread: &Thread) {
        let entity = &thread.scheduling;
        self.turn += 1;
        let order = if entity.level() == 0 { entity.virtual_ns.get() } else { self.turn };
        entity.state.set(State::Ready);
        insert(&mut self.ready, entity, (!entity.level(), order));
    }

    /// Adds a thread that slept, or that comes from another core.
    pub fn admit(&mut self, thread: &Thread, now: Instant) {
        let entity = &thread.scheduling;
        let slept_ns = now.0.saturating_sub(entity.slept_at.replace(Instant::NEVER).0) as i64;
        entity.virtual_ns.update(|lag| self.floor_ns + (lag - slept_ns).max(-SLEEP_CREDIT_NS));
        self.push(thread);
    }

    /// Removes a thread that is ready.
    pub fn pull(&mut self, thread: &Thread) {
        remove(&mut self.ready, &thread.scheduling);
    }

    /// Removes the most urgent thread.
    pub fn pop(&mut self) -> Option<&'static Thread> {
        self.ready.front_mut().remove().map(|entity| entity.thread())
    }

    /// The most urgent thread that may run on `core`.
    pub fn first_for(&self, core: usize) -> Option<&'static Thread> {
        self.ready.iter().find(|entity| entity.may_run_on(core)).map(Entity::thread)
    }

    /// Lets go of a thread that is running or was just popped, leaving it in `state`.
    pub fn dismiss(&mut self, thread: &Thread, state: State) {
        thread.scheduling.virtual_ns.update(|time| time - self.floor_ns);
        thread.scheduling.state.set(state);
    }

    /// Puts the running thread to sleep until `deadline`.
    pub fn sleep(&mut self, thread: &Thread, now: Instant, deadline: Instant) {
        self.dismiss(thread, State::Sleeping);
        thread.scheduling.slept_at.set(now);
        if let Ok(deadline) = deadline.0.try_into() {
            insert(&mut self.sleepers, &thread.scheduling, (0, deadline));
        }
    }

    /// Forgets the deadline of a sleeping thread.
    pub fn cancel_deadline(&mut self, thread: &Thread) {
        if thread.scheduling.link.is_linked() {
            remove(&mut self.sleepers, &thread.scheduling);
        }
    }

    pub fn next_deadline(&self) -> Instant {
        self.sleepers
            .front()
            .get()
            .map_or(Instant::NEVER, |entity| Instant(entity.key.get().1 as u64))
    }

    /// Removes a sleeper whose deadline has passed.
    pub fn pop_expired(&mut self, now: Instant) -> Option<&'static Thread> {
        (self.next_deadline() <= now)
            .then(|| self.sleepers.front_mut().remove())?
            .map(|entity| entity.thread())
    }

    /// Whether a ready thread should interrupt `running`.
    pub fn has_more_urgent(&self, running: &Thread) -> bool {
        self.compare(running, |next, running| {
            next.level() == 0
                && next.virtual_ns.get() + PREEMPTION_LEAD_NS < running.virtual_ns.get()
        })
    }

    /// Whether a ready thread should follow `running` now that its turn is over.
    pub fn has_as_urgent(&self, running: &Thread) -> bool {
        self.compare(running, |next, running| {
            next.level() > 0 || next.virtual_ns.get() <= running.virtual_ns.get()
        })
    }

    fn compare(
        &self,
        running: &Thread,
        among_equals: impl FnOnce(&Entity, &Entity) -> bool,
    ) -> bool {
        self.ready.front().get().is_some_and(|next| {
            let level = running.scheduling.level();
            self.is_idle_thread(running)
                || next.level() > level
                || (next.level() == level && among_equals(next, &running.scheduling))
        })
    }

    /// Moves a fair thread that is running behind the next one.
    pub fn step_back(&self, running: &Thread) {
        if let Some(next) = self.ready.front().get().filter(|next| next.level() == 0) {
            running.scheduling.virtual_ns.update(|time| time.max(next.virtual_ns.get() + 1));
        }
    }

    /// Keeps the virtual time of a thread that is changing class within reach of the others'.
    pub fn rebase(&self, thread: &Thread) {
        thread.scheduling.virtual_ns.update(|time| time.max(self.floor_ns - SLEEP_CREDIT_NS));
    }
}
