//! One core's threads: those that are ready, in order of urgency, and those with a deadline.
//!
//! Fixed priorities come first, in turns. Fair threads follow, ordered by virtual time, which is
//! time on the core divided by weight.

use super::Thread;
use super::entity::{Entity, State};
use super::usage::Usage;
use intrusive_collections::{KeyAdapter, RBTree, RBTreeLink, UnsafeRef, intrusive_adapter};
use mortise_service::Instant;
use mortise_service::programs::{CpuTime, Priority, ThreadId};

pub const DEFAULT_WEIGHT: u32 = 1024;
/// The most virtual time that a thread gains by sleeping.
const SLEEP_CREDIT_NS: i64 = 3_000_000;
/// How far ahead a fair thread must be to take the core from another at once.
const PREEMPTION_LEAD_NS: i64 = 1_000_000;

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
    /// What the core draws while it runs a thread.
    pub power_mw: u64,
    /// Whether the running thread goes behind its equals when it is next preempted.
    pub is_turn_over: bool,
    /// When the current turn ends. Threads that take the core meanwhile share what is left of it.
    pub turn_end: Instant,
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
            power_mw: 0,
            is_turn_over: false,
            turn_end: Instant(0),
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
        let energy_nj = elapsed_ns * self.power_mw / 1000;
        self.usage.charge(elapsed_ns, energy_nj);
        entity.usage.borrow_mut().charge(elapsed_ns, energy_nj);
        if let Some(group) = &*entity.group.borrow() {
            group.charge(elapsed_ns, energy_nj);
        }
        if let Some(cost) = (elapsed_ns * u64::from(DEFAULT_WEIGHT)).checked_div(entity.weight()) {
            entity.virtual_ns.update(|time| time + cost as i64);
            let next = self.ready.front().get().map_or(i64::MAX, |next| next.virtual_ns.get());
            self.floor_ns = self.floor_ns.max(entity.virtual_ns.get().min(next));
        }
    }

    /// Records that a tick found `running` in its program, `program_ticks` times: once or not.
    pub fn sample(&mut self, running: &Thread, program_ticks: u64) {
        if !self.is_idle_thread(running) {
            self.usage.sample(program_ticks);
            running.scheduling.usage.borrow_mut().sample(program_ticks);
        }
    }

    pub fn time(&mut self) -> CpuTime {
        self.usage.report()
    }

    /// Adds a thread whose virtual time is this queue's, behind its equals.
    pub fn push(&mut self, thread: &Thread) {
        self.push_at(thread, 1);
    }

    /// Puts back the thread that was running. Unless its turn is over, it leads its equals.
    pub fn put_back(&mut self, running: &Thread) {
        self.push_at(running, if self.is_turn_over { 1 } else { -1 });
    }

    fn push_at(&mut self, thread: &Thread, end: i64) {
        let entity = &thread.scheduling;
        self.turn += 1;
        let order = if entity.level() == 0 { entity.virtual_ns.get() } else { end * self.turn };
        entity.state.set(State::Ready);
        insert(&mut self.ready, entity, (!entity.level(), order));
    }

    /// Adds a thread that slept, or that comes from another core.
    pub fn admit(&mut self, thread: &Thread) {
        let entity = &thread.scheduling;
        entity.virtual_ns.update(|lag| self.floor_ns + lag.max(-SLEEP_CREDIT_NS));
        entity.count_in_group(State::Ready);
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

    /// The ready threads, the most urgent first.
    pub fn waiting(&self) -> impl Iterator<Item = &'static Thread> {
        self.ready.iter().map(Entity::thread)
    }

    /// Lets go of a thread that is running or was just popped, leaving it in `state`.
    pub fn dismiss(&mut self, thread: &Thread, state: State) {
        thread.scheduling.virtual_ns.update(|time| time - self.floor_ns);
        thread.scheduling.state.set(state);
        thread.scheduling.count_in_group(state);
    }

    /// Puts the running thread to sleep until `deadline`.
    pub fn sleep(&mut self, thread: &Thread, deadline: Instant) {
        self.dismiss(thread, State::Sleeping);
        thread.scheduling.slept_at_ns.set(Some(self.floor_ns));
        if let Ok(deadline) = deadline.0.try_into() {
            insert(&mut self.sleepers, &thread.scheduling, (0, deadline));
        }
    }

    /// Ends a thread's sleep here, so that any queue can admit it. The caller has just charged.
    ///
    /// It gains what the floor has risen by, and not the time that it slept. Otherwise a crowd of
    /// sleepers could fill the core and yet stay ahead of a thread that never sleeps.
    pub fn rouse(&mut self, thread: &Thread) {
        let entity = &thread.scheduling;
        if entity.link.is_linked() {
            remove(&mut self.sleepers, entity);
        }
        if let Some(then_ns) = entity.slept_at_ns.take() {
            entity.virtual_ns.update(|lag| lag - (self.floor_ns - then_ns));
        }
    }

    pub fn next_deadline(&self) -> Instant {
        self.sleepers
            .front()
            .get()
            .map_or(Instant::NEVER, |entity| Instant(entity.key.get().1 as u64))
    }

    /// A sleeper whose deadline has passed.
    pub fn expired(&self, now: Instant) -> Option<&'static Thread> {
        self.sleepers.front().get().filter(|_| self.next_deadline() <= now).map(Entity::thread)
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
        self.compare(running, |next, running| match next.level() {
            0 => next.virtual_ns.get() <= running.virtual_ns.get(),
            _ => !matches!(running.priority(), Priority::Fifo(_)),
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
