//! Sleeping, waking and switching threads.
//!
//! A core's queue stays locked across a switch, and the next thread unlocks it. So whoever finds a
//! thread asleep under that lock knows that it has left its stack.

mod terms;

pub use terms::{
    bequeath, lend_priority, return_priority, set_affinity, set_group, set_priority, urgency,
};

use super::entity::State;
use super::placement;
use super::queue::{DEFAULT_WEIGHT, Errand};
use super::{Queue, Role, Thread};
use crate::cpu::{self, Core};
use crate::sync::{Held, Masked};
use crate::{arch, clock, unit};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::time::Duration;
use mortise_fallible::try_box;
use mortise_service::programs::{CpuTime, Priority, ThreadStatus};
use mortise_service::{Instant, Result};

/// The length of a turn. An idle core does not tick.
pub const TICK: Duration = Duration::from_millis(4);

/// How long a fair thread may keep the core from one that it has just made data or room for.
const GRACE: Duration = Duration::from_micros(500);

/// How many of a queue's threads a tick looks at, to weigh the queue and to find one to move.
const BALANCE_SAMPLE: usize = 16;

pub const DEFAULT_PRIORITY: Priority = Priority::Fair(DEFAULT_WEIGHT);

/// A core and its queue, locked.
struct Locked {
    core: &'static Core,
    queue: Held<'static, Queue>,
}

impl Locked {
    fn new(core: &'static Core, masked: &Masked) -> Self {
        Self { core, queue: core.queue.lock_masked(masked) }
    }

    /// The caller's own core, with its thread charged up to the time that is returned.
    fn local(masked: &Masked) -> (Self, Instant) {
        let mut local = Self::new(arch::core(), masked);
        let now = local.charge();
        (local, now)
    }

    /// The core that `thread` belongs to.
    fn home_of(thread: &Thread, masked: &Masked) -> Self {
        loop {
            let home = Self::new(cpu::by_index(thread.scheduling.core.load(Relaxed)), masked);
            if home.core.index == thread.scheduling.core.load(Relaxed) {
                return home;
            }
        }
    }

    /// The lock keeps the core from switching, so this holds for other cores too.
    fn running(&self) -> &'static Thread {
        self.core.thread()
    }

    fn charge(&mut self) -> Instant {
        let (running, now) = (self.running(), clock::now());
        self.queue.charge(running, now);
        now
    }

    fn count_waiting(&self, change: isize) {
        self.core
            .waiting
            .store(self.core.waiting.load(Relaxed).wrapping_add_signed(change), Relaxed);
    }

    fn admit(&mut self, thread: &Thread) {
        self.queue.admit(thread);
        self.count_waiting(1);
    }

    fn pull(&mut self, thread: &Thread) {
        self.queue.pull(thread);
        self.count_waiting(-1);
    }

    fn pop(&mut self) -> Option<&'static Thread> {
        self.queue.pop().inspect(|_| self.count_waiting(-1))
    }

    /// Marks the core for preemption if it is due, and says whether to interrupt it for that. On
    /// the caller's own core a fair thread waits until the caller leaves the kernel or its turn
    /// ends, because the caller may well hold the lock that the woken thread wants.
    fn request_preemption(&self, newcomer: &Thread) -> bool {
        let due = self.queue.has_more_urgent(self.running());
        if due {
            self.core.preempt.store(true, Relaxed);
        }
        due && (self.core.index != arch::core().index || newcomer.scheduling.level() > 0)
    }

    /// Unlocks the core, and interrupts it if `newcomer` should have it.
    fn unlock_for(self, newcomer: &Thread) {
        let (core, interrupt) = (self.core, self.request_preemption(newcomer));
        drop(self);
        if interrupt {
            arch::kick(core);
        }
    }

    /// Takes in a thread that was asleep or on its way here, and unlocks the core.
    fn receive(mut self, thread: &Thread) {
        self.charge();
        self.admit(thread);
        self.unlock_for(thread);
    }

    /// Moves a ready thread to `target`, and unlocks this core.
    fn send(mut self, thread: &Thread, target: &'static Core, masked: &Masked) {
        self.pull(thread);
        self.queue.dismiss(thread, State::Moving);
        thread.scheduling.core.store(target.index, Relaxed);
        drop(self);
        Self::new(target, masked).receive(thread);
    }

    /// Publishes the core's load, and sends away one thread that would be better off elsewhere.
    fn balance(self, masked: &Masked) {
        let (running, core) = (self.running(), self.core);
        if cpu::online().len() == 1 || self.queue.is_idle_thread(running) {
            return;
        }
        let sample = || self.queue.waiting().take(BALANCE_SAMPLE);
        let load = sample().chain([running]).map(|thread| thread.scheduling.weight()).sum();
        core.load.store(load, Relaxed);
        let moved = sample().find_map(|thread| {
            Some((thread, placement::for_waiting(&thread.scheduling, core, load)?))
        });
        if let Some((thread, target)) = moved {
            core.load.store(load.saturating_sub(thread.scheduling.weight()), Relaxed);
            target.load.fetch_add(thread.scheduling.weight(), Relaxed);
            self.send(thread, target, masked);
        }
    }

    /// Brings the caller's timer forward to the next deadline or the end of `running`'s turn.
    fn set_alarm(&mut self, running: &Thread, now: Instant) {
        let is_idle = self.queue.is_idle_thread(running);
        if self.queue.turn_end <= now {
            self.queue.turn_end = now + TICK;
        }
        let turn_end = if is_idle { Instant::NEVER } else { self.queue.turn_end };
        let wanted = turn_end.min(self.queue.next_deadline());
        if wanted < self.queue.alarm {
            self.queue.alarm = wanted;
            arch::set_timer(wanted.since(now));
        }
    }

    /// Puts the running thread back among the ready ones, and runs the most urgent.
    fn requeue_and_switch(mut self, now: Instant) {
        let running = self.running();
        if !running.scheduling.may_run_on(self.core.index) {
            self.queue.dismiss(running, State::Sleeping);
            self.queue.errand = Some(Errand::Move(running.id));
        } else if !self.queue.is_idle_thread(running) {
            self.queue.put_back(running);
            self.count_waiting(1);
        }
        self.switch(now);
    }

    /// Runs the most urgent thread. The caller has decided what becomes of the running one.
    fn switch(mut self, now: Instant) {
        let (core, previous) = (self.core, self.running());
        let next = self.pop().or(self.queue.idle_thread).expect("the core has an idle thread");
        next.scheduling.state.set(State::Running);
        self.queue.is_turn_over = false;
        core.level.store(next.scheduling.level(), Relaxed);
        core.preempt.store(false, Relaxed);
        core.idle.store(self.queue.is_idle_thread(next), Relaxed);
        self.set_alarm(next, now);
        if core::ptr::eq(next, previous) {
            return;
        }
        core.current.store(core::ptr::from_ref(next).cast_mut(), Relaxed);
        core.thread_switches.add(1);
        core::mem::forget(self);
        // SAFETY: interrupts are masked, and the lock keeps every other core off both contexts.
        unsafe { arch::switch(core, previous.context.get(), next.context.get()) };
        finish_switch();
    }
}

/// What a thread does first when it gets a core.
pub fn finish_switch() {
    let queue = &arch::core().queue;
    // SAFETY: the thread that switched here forgot its guard.
    let errand = unsafe { queue.inherit(|queue| queue.errand.take()) };
    match errand {
        Some(Errand::Free(id)) => Thread::destroy(id),
        Some(Errand::Move(id)) => _ = super::with(id, wake),
        None => {}
    }
}

/// Sleeps until [`wake`] or `deadline`. It may return early, so callers check and repeat.
pub fn park(deadline: Instant) {
    let masked = Masked::new();
    let (mut local, now) = Locked::local(&masked);
    let thread = local.running();
    if !thread.scheduling.woken.swap(false, SeqCst) && deadline > now {
        local.queue.sleep(thread, deadline);
        local.switch(now);
        thread.scheduling.woken.swap(false, SeqCst);
    }
}

/// Ends the thread's current or next [`park`].
pub fn wake(thread: &Thread) {
    wake_with(thread, |home, _| home.unlock_for(thread));
}

/// The same, for a thread that the running one has served. If both are fair and share the core, the
/// running one has a moment to serve it further, or to sleep. Otherwise the two would take turns
/// for each message.
pub fn wake_soon(thread: &Thread) {
    wake_with(thread, |mut home, now| {
        let running = home.running();
        let are_equals = running.scheduling.level() == 0 && thread.scheduling.level() == 0;
        if !are_equals
            || home.core.index != arch::core().index
            || home.queue.is_idle_thread(running)
        {
            home.unlock_for(thread);
        } else if now + GRACE < home.queue.alarm && home.queue.has_more_urgent(running) {
            home.queue.alarm = now + GRACE;
            arch::set_timer(GRACE);
        }
    });
}

/// Makes `thread` ready. If it stays on its core, `finish` decides whether it runs at once.
#[inline(always)]
fn wake_with(thread: &Thread, finish: impl FnOnce(Locked, Instant)) {
    let entity = &thread.scheduling;
    entity.woken.store(true, SeqCst);
    let masked = Masked::new();
    let mut home = Locked::home_of(thread, &masked);
    if entity.state.get() != State::Sleeping {
        return;
    }
    let now = home.charge();
    home.queue.rouse(thread);
    if let Some(target) = placement::for_waking(entity, home.core) {
        entity.state.set(State::Moving);
        entity.core.store(target.index, Relaxed);
        drop(home);
        return Locked::new(target, &masked).receive(thread);
    }
    home.admit(thread);
    finish(home, now);
}

/// Gives the core to a more urgent thread, if one has asked. Interrupts are masked.
#[inline]
pub fn preempt_if_asked() {
    #[cold]
    fn preempt() {
        let masked = Masked::new();
        let (local, now) = Locked::local(&masked);
        local.requeue_and_switch(now);
    }

    if arch::core().preempt.load(Relaxed) {
        preempt();
    }
}

pub fn yield_now() {
    let masked = Masked::new();
    let (mut local, now) = Locked::local(&masked);
    local.queue.step_back(local.running());
    local.queue.is_turn_over = true;
    local.requeue_and_switch(now);
}

pub fn exit() -> ! {
    let masked = Masked::new();
    let (mut local, now) = Locked::local(&masked);
    let thread = local.running();
    local.queue.dismiss(thread, State::Ended);
    local.queue.errand = Some(Errand::Free(thread.id));
    local.switch(now);
    unreachable!("a thread ran after its end")
}

/// What the timer interrupted.
#[derive(Clone, Copy, PartialEq)]
pub enum Interrupted {
    Program,
    System,
}

/// Handles the core's timer.
pub fn tick(interrupted: Interrupted) {
    let masked = Masked::new();
    let (mut local, now) = Locked::local(&masked);
    let running = local.running();
    local.queue.sample(running, (interrupted == Interrupted::Program).into());
    while let Some(sleeper) = local.queue.expired(now) {
        local.queue.rouse(sleeper);
        local.admit(sleeper);
    }
    local.queue.alarm = Instant::NEVER;
    // A deadline of some other thread's does not end the turn.
    local.queue.is_turn_over |= now >= local.queue.turn_end && local.queue.has_as_urgent(running);
    local.set_alarm(running, now);
    if local.queue.is_turn_over
        || local.queue.has_more_urgent(running)
        || !running.scheduling.may_run_on(local.core.index)
    {
        local.core.preempt.store(true, Relaxed);
    }
    local.balance(&masked);
}

/// Interrupts the core that is running `thread`, if another one is.
pub fn kick_if_running(thread: &Thread) {
    let masked = Masked::new();
    let home = Locked::home_of(thread, &masked);
    if thread.scheduling.state.get() == State::Running && home.core.index != arch::core().index {
        arch::kick(home.core);
    }
}

pub fn status(thread: &Thread) -> ThreadStatus {
    let masked = Masked::new();
    let mut home = Locked::home_of(thread, &masked);
    home.charge();
    let runnable = !matches!(thread.scheduling.state.get(), State::Sleeping | State::Ended);
    ThreadStatus {
        runnable,
        waiting: thread.waiting.load(Relaxed),
        core: home.core.index as u8,
        time: thread.scheduling.usage.borrow_mut().report(),
    }
}

pub fn core_time(core: &'static Core) -> CpuTime {
    let masked = Masked::new();
    let mut locked = Locked::new(core, &masked);
    locked.charge();
    locked.queue.time()
}

/// Takes a waiting thread from a busy core, if there is one.
fn steal(masked: &Masked) {
    let me = arch::core();
    let busy = cpu::online()
        .iter()
        .filter(|core| core.index != me.index && core.waiting.load(Relaxed) > 0);
    for core in busy {
        let victim = Locked::new(core, masked);
        let found = victim.queue.waiting().find(|it| it.scheduling.may_run_on(me.index));
        if let Some(thread) = found.filter(|_| !victim.queue.is_idle_thread(victim.running())) {
            return victim.send(thread, me, masked);
        }
    }
}

fn idle() -> ! {
    let masked = Masked::new();
    let core = arch::core();
    loop {
        if core.waiting.load(Relaxed) == 0 {
            steal(&masked);
        }
        let (local, now) = Locked::local(&masked);
        if core.waiting.load(Relaxed) > 0 {
            local.switch(now);
            continue;
        }
        core.idle.store(true, Relaxed);
        core.load.store(0, Relaxed);
        drop(local);
        // With no space loaded, the core need not be woken when one changes.
        core.load(arch::empty_root());
        arch::wait_for_interrupt();
    }
}

/// Makes `first` the idle thread of the caller's core, and leaves the boot stack for it. It runs
/// before the core has anything else to do.
pub fn start(core: &'static Core, first: fn()) -> Result<core::convert::Infallible> {
    let body = try_box(move |_| {
        first();
        idle()
    })?;
    let thread = Thread::create(body, Role::System, DEFAULT_PRIORITY)?;
    thread.scheduling.core.store(core.index, Relaxed);
    thread.scheduling.state.set(State::Running);
    core.current.store(core::ptr::from_ref(thread).cast_mut(), Relaxed);
    let mut queue = core.queue.lock();
    queue.idle_thread = Some(thread);
    queue.power_mw = unit::power_mw(core.index).into();
    core::mem::forget(queue);
    let mut abandoned = arch::Context::new(0..0, super::begin, Role::System);
    // SAFETY: interrupts are masked, and the core is not online, so nobody else knows the thread.
    unsafe { arch::switch(core, &raw mut abandoned, thread.context.get()) };
    unreachable!("the boot stack was resumed")
}
