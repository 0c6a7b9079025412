//! Changing the terms on which a thread runs: its priority, own or borrowed, its group and its cores.

use super::{DEFAULT_PRIORITY, Locked, wake};
use crate::sync::Masked;
use crate::thread::entity::{Entity, State};
use crate::thread::wait::Key;
use crate::thread::{Group, Thread};
use crate::{arch, cpu};
use core::sync::atomic::Ordering::Relaxed;
use mortise_fallible::Arc;
use mortise_service::programs::Priority;

/// Changes what decides a thread's urgency.
fn reprioritise(thread: &Thread, change: impl FnOnce(&Entity)) {
    let masked = Masked::new();
    let mut home = Locked::home_of(thread, &masked);
    home.charge();
    change(&thread.scheduling);
    thread.scheduling.count_in_group(thread.scheduling.state.get());
    match thread.scheduling.state.get() {
        State::Ready => {
            home.queue.pull(thread);
            home.queue.rebase(thread);
            home.queue.push(thread);
        }
        State::Running => {
            home.queue.rebase(thread);
            home.core.level.store(thread.scheduling.level(), Relaxed);
        }
        _ => return,
    }
    let (core, due) = (home.core, home.queue.has_more_urgent(home.running()));
    drop(home);
    if due {
        core.preempt.store(true, Relaxed);
        arch::kick(core);
    }
}

pub fn set_priority(thread: &Thread, priority: Priority) {
    reprioritise(thread, |entity| entity.set_priority(priority));
}

/// Gives a thread that is in no queue yet the caller's priority, cores and group.
pub fn bequeath(heir: &Thread) {
    let masked = Masked::new();
    let local = Locked::new(arch::core(), &masked);
    let (own, theirs) = (&local.running().scheduling, &heir.scheduling);
    theirs.set_priority(own.priority());
    theirs.allowed.set(own.allowed.get());
    theirs.core.store(local.core.index, Relaxed);
    theirs.group.replace(own.group.borrow().clone());
}

pub fn set_group(thread: &Thread, mut group: Option<Arc<Group>>) {
    // The old one is dropped with no queue locked.
    reprioritise(thread, |entity| {
        entity.count_in_group(State::Moving);
        group = entity.group.replace(group.take());
    });
}

pub fn set_affinity(thread: &Thread, cores: u8) {
    if cores.trailing_zeros() as usize >= cpu::online().len() {
        return;
    }
    let masked = Masked::new();
    let mut home = Locked::home_of(thread, &masked);
    thread.scheduling.allowed.set(cores);
    if thread.scheduling.may_run_on(home.core.index) {
        return;
    }
    match thread.scheduling.state.get() {
        State::Running => {
            home.core.preempt.store(true, Relaxed);
            return arch::kick(home.core);
        }
        State::Ready => {
            home.pull(thread);
            home.queue.dismiss(thread, State::Sleeping);
        }
        _ => {}
    }
    drop(home);
    wake(thread);
}

/// The thread's priority, own or borrowed.
pub fn urgency(thread: &Thread) -> Priority {
    let masked = Masked::new();
    let _home = Locked::home_of(thread, &masked);
    thread.scheduling.urgency()
}

/// Lets `owner` be as urgent as `lender` until it gives `lock` up.
pub fn lend_priority(owner: &Thread, lock: Key, lender: Priority) {
    if lender != DEFAULT_PRIORITY || urgency(owner) != DEFAULT_PRIORITY {
        reprioritise(owner, |entity| entity.borrow(lock, lender));
    }
}

pub fn return_priority(thread: &Thread, lock: Key) {
    if !matches!(urgency(thread), Priority::Fair(_)) {
        reprioritise(thread, |entity| entity.repay(lock));
    }
}
