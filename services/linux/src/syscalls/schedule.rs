//! Cores, and a thread's share of them.

use crate::process::{Process, Scheduling};
use crate::task::Task;
use crate::time::Timespec;
use crate::user::UserAddr;
use core::time::Duration;
use linux_raw_sys::general as linux;
use mortise_fallible::Vec;
use mortise_interfaces::processes::{Pid, Privileges, Resource};
use mortise_service::programs::Priority;
use mortise_service::{Error, PAGE_BYTES, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `getpriority` and the limit on nice values count down from here, so as to stay positive.
const NICE_ORIGIN: i32 = 20;

/// How long the kernel lets a thread run while an equal waits.
const TURN: Duration = Duration::from_millis(4);

pub fn sched_yield(task: &mut Task) -> Result<()> {
    task.shim.peers.programs.yield_now();
    Ok(())
}

/// The thread that a syscall's `tid` stands for.
fn target(task: &Task, tid: i32) -> Result<Pid> {
    match tid {
        0 => Ok(task.tid),
        _ => u32::try_from(tid).map(Pid).map_err(|_| Error::INVAL),
    }
}

pub(super) fn scheduling_of(task: &Task, tid: Pid) -> Result<Scheduling> {
    let process = task.shim.process_of_thread(&task.cx, tid)?;
    Ok(process.signals.lock(&task.cx).threads.get(tid).ok_or(Error::SRCH)?.scheduling)
}

/// Whether the limits of `process` allow one of its threads to go from `old` to `new`.
fn is_modest(process: &Process, old: Scheduling, new: Scheduling) -> bool {
    let allows_nice = (NICE_ORIGIN - new.nice) as u64 <= process.limit(Resource::NICE);
    let ceiling = process.limit(Resource::FIXED_PRIORITY);
    let leaves_idle = old.policy == linux::SCHED_IDLE && new.policy != old.policy;
    (allows_nice || (new.nice >= old.nice && !leaves_idle))
        && (!new.is_fixed() || new.policy == old.policy || ceiling != 0)
        && (new.priority <= old.priority || u64::from(new.priority) <= ceiling)
        && (new.resets_on_fork || !old.resets_on_fork)
}

/// Applies `change` to the thread `tid`. It fails with `PERM` if that is not the caller's to
/// change, and with `greedy` if it would go beyond its limits.
pub(super) fn reschedule(
    task: &Task,
    tid: Pid,
    greedy: Error,
    change: impl FnOnce(Scheduling) -> Result<Scheduling>,
) -> Result<()> {
    let process = task.shim.process_of_thread(&task.cx, tid)?;
    let owner = task.shim.peers.proc.describe(&task.cx, tid)?.credentials.user;
    let mut signals = process.signals.lock(&task.cx);
    let thread = signals.threads.get_mut(tid).ok_or(Error::SRCH)?;
    let new = change(thread.scheduling)?;
    if !task.credentials.has(Privileges::SYS_NICE) {
        if ![owner.real, owner.effective].contains(&task.credentials.user.effective) {
            return Err(Error::PERM);
        }
        if !is_modest(&process, thread.scheduling, new) {
            return Err(greedy);
        }
    }
    thread.scheduling = new;
    thread.apply_scheduling(task.shim);
    Ok(())
}

/// The lowest and the highest priority of `policy`. There is no `SCHED_DEADLINE`.
fn priorities(policy: u32) -> Result<(u32, u32)> {
    match policy {
        linux::SCHED_FIFO | linux::SCHED_RR => Ok((1, 99)),
        linux::SCHED_NORMAL | linux::SCHED_BATCH | linux::SCHED_IDLE => Ok((0, 0)),
        _ => Err(Error::INVAL),
    }
}

fn with_policy(old: Scheduling, policy: u32, priority: u32) -> Result<Scheduling> {
    let (lowest, highest) = priorities(policy)?;
    let is_valid = (lowest..=highest).contains(&priority);
    is_valid.then_some(Scheduling { policy, priority: priority as u8, ..old }).ok_or(Error::INVAL)
}

pub fn sched_get_priority_min(_: &mut Task, policy: u32) -> Result<u32> {
    Ok(priorities(policy)?.0)
}

pub fn sched_get_priority_max(_: &mut Task, policy: u32) -> Result<u32> {
    Ok(priorities(policy)?.1)
}

fn given(address: UserAddr) -> Result<UserAddr> {
    address.required().map_err(|_| Error::INVAL)
}

pub fn sched_getscheduler(task: &mut Task, tid: i32) -> Result<u32> {
    let Scheduling { policy, resets_on_fork, .. } = scheduling_of(task, target(task, tid)?)?;
    Ok(policy | if resets_on_fork { linux::SCHED_RESET_ON_FORK } else { 0 })
}

pub fn sched_setscheduler(
    task: &mut Task,
    tid: i32,
    policy: u32,
    priority: UserAddr,
) -> Result<()> {
    let (tid, priority) = (target(task, tid)?, task.read(given(priority)?)?);
    let resets_on_fork = policy & linux::SCHED_RESET_ON_FORK != 0;
    reschedule(task, tid, Error::PERM, |old| {
        with_policy(
            Scheduling { resets_on_fork, ..old },
            policy & !linux::SCHED_RESET_ON_FORK,
            priority,
        )
    })
}

pub fn sched_getparam(task: &mut Task, tid: i32, into: UserAddr) -> Result<()> {
    task.write(given(into)?, &u32::from(scheduling_of(task, target(task, tid)?)?.priority))
}

pub fn sched_setparam(task: &mut Task, tid: i32, priority: UserAddr) -> Result<()> {
    let (tid, priority) = (target(task, tid)?, task.read(given(priority)?)?);
    reschedule(task, tid, Error::PERM, |old| with_policy(old, old.policy, priority))
}

/// The first version of `struct sched_attr`. Later ones add what is not implemented.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Attributes {
    bytes: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    deadline_times: [u64; 3],
}

const ATTRIBUTES_BYTES: usize = size_of::<Attributes>();
const RESET_ON_FORK: u64 = linux::SCHED_FLAG_RESET_ON_FORK as u64;
const KEEP_POLICY: u64 = linux::SCHED_FLAG_KEEP_POLICY as u64;
const KEEP_PARAMETERS: u64 = linux::SCHED_FLAG_KEEP_PARAMS as u64;

pub fn sched_getattr(
    task: &mut Task,
    tid: i32,
    into: UserAddr,
    bytes: u32,
    flags: u32,
) -> Result<()> {
    if flags != 0 || !(ATTRIBUTES_BYTES..=PAGE_BYTES).contains(&(bytes as usize)) {
        return Err(Error::INVAL);
    }
    let (into, own) = (given(into)?, scheduling_of(task, target(task, tid)?)?);
    let attributes = Attributes {
        bytes: ATTRIBUTES_BYTES as u32,
        policy: own.policy,
        flags: if own.resets_on_fork { RESET_ON_FORK } else { 0 },
        nice: if own.is_fixed() { 0 } else { own.nice },
        priority: own.priority.into(),
        ..Attributes::default()
    };
    task.write(into, &attributes)
}

pub fn sched_setattr(task: &mut Task, tid: i32, from: UserAddr, flags: u32) -> Result<()> {
    let (tid, from) = (target(task, tid)?, given(from)?);
    if flags != 0 {
        return Err(Error::INVAL);
    }
    let new: Attributes = match task.read::<u32>(from)? as usize {
        0 => task.read(from)?,
        1..ATTRIBUTES_BYTES => return Err(Error::TOOBIG),
        bytes => task.read_extensible(from, bytes)?,
    };
    if new.flags & !(RESET_ON_FORK | KEEP_POLICY | KEEP_PARAMETERS) != 0 {
        return Err(Error::INVAL);
    }
    reschedule(task, tid, Error::PERM, |old| {
        let (policy, resets_on_fork) = match new.flags & KEEP_POLICY {
            0 => (new.policy, new.flags & RESET_ON_FORK != 0),
            _ => (old.policy, old.resets_on_fork),
        };
        let (priority, nice) = match new.flags & KEEP_PARAMETERS {
            0 if new.priority == 0 => (0, new.nice.clamp(-20, 19)),
            0 => (new.priority, old.nice),
            _ => (old.priority.into(), old.nice),
        };
        with_policy(Scheduling { nice, resets_on_fork, ..old }, policy, priority)
    })
}

pub fn sched_rr_get_interval(task: &mut Task, tid: i32, into: UserAddr) -> Result<()> {
    let is_fifo = scheduling_of(task, target(task, tid)?)?.policy == linux::SCHED_FIFO;
    task.write(into, &Timespec::from(if is_fifo { Duration::ZERO } else { TURN }))
}

pub fn sched_getaffinity(task: &mut Task, tid: i32, bytes: u32, into: UserAddr) -> Result<usize> {
    if bytes == 0 || !bytes.is_multiple_of(8) {
        return Err(Error::INVAL);
    }
    let tid = target(task, tid).map_err(|_| Error::SRCH)?;
    let mask = u64::from(scheduling_of(task, tid)?.cores & task.shim.all_cores());
    task.write(into, &mask).map(|()| size_of_val(&mask))
}

pub fn sched_setaffinity(task: &mut Task, tid: i32, bytes: u32, from: UserAddr) -> Result<()> {
    let cores = if bytes == 0 { 0 } else { task.read::<u8>(from)? & task.shim.all_cores() };
    reschedule(task, target(task, tid).map_err(|_| Error::SRCH)?, Error::PERM, |old| {
        if cores == 0 { Err(Error::INVAL) } else { Ok(Scheduling { cores, ..old }) }
    })
}

pub fn getcpu(task: &mut Task, core: UserAddr, node: UserAddr) -> Result<()> {
    let status = task.shim.peers.programs.thread_status(task.thread_id()).ok_or(Error::SRCH)?;
    task.write_optional(core, &u32::from(status.core))?;
    task.write_optional(node, &0u32)
}

/// The threads that `which` and `who` choose.
pub(super) fn chosen(task: &Task, which: u32, who: u32) -> Result<Vec<Pid>> {
    let own = match which {
        linux::PRIO_PROCESS => {
            return Ok(Vec::from_slice(&[if who == 0 { task.tid } else { Pid(who) }])?);
        }
        linux::PRIO_PGRP => task.process.group().0,
        linux::PRIO_USER => task.credentials.user.real,
        _ => return Err(Error::INVAL),
    };
    let (who, mut threads) = (if who == 0 { own } else { who }, Vec::new());
    for process in task.shim.family(&task.cx).all() {
        let theirs = match which {
            linux::PRIO_PGRP => process.group().0,
            _ => task.shim.peers.proc.describe(&task.cx, process.pid)?.credentials.user.real,
        };
        if theirs == who {
            threads.extend_from_slice(&process.thread_ids(&task.cx)?)?;
        }
    }
    Ok(threads)
}

pub fn getpriority(task: &mut Task, which: u32, who: u32) -> Result<i32> {
    let all = chosen(task, which, who)?.into_iter().flat_map(|tid| scheduling_of(task, tid));
    all.map(|scheduling| NICE_ORIGIN - scheduling.nice).max().ok_or(Error::SRCH)
}

pub fn setpriority(task: &mut Task, which: u32, who: u32, nice: i32) -> Result<()> {
    let (nice, mut outcome) = (nice.clamp(-20, 19), Err(Error::SRCH));
    for tid in chosen(task, which, who)? {
        match reschedule(task, tid, Error::ACCES, |old| Ok(Scheduling { nice, ..old })) {
            Err(Error::SRCH) => {}
            Ok(()) if outcome != Err(Error::SRCH) => {}
            result => outcome = result,
        }
    }
    outcome
}

/// Orders the memory accesses of other threads. A thread that the kernel moves to a core has seen
/// that core stop whatever ran there, so the caller visits every core.
pub fn membarrier(task: &mut Task, command: u32, flags: u32) -> Result<u32> {
    const GLOBAL: u32 = 1;
    const PRIVATE: u32 = 8;
    const REGISTER_PRIVATE: u32 = 16;
    let programs = task.shim.peers.programs;
    let mut signals = task.process.signals.lock(&task.cx);
    match (command, flags) {
        (0, 0) => return Ok(GLOBAL | PRIVATE | REGISTER_PRIVATE),
        (REGISTER_PRIVATE, 0) => signals.uses_barriers = true,
        (PRIVATE, 0) if !signals.uses_barriers => return Err(Error::PERM),
        (GLOBAL | PRIVATE, 0) => {
            drop(signals);
            programs.set_priority(task.thread_id(), Priority::Fixed(99));
            for core in 0..programs.cores() {
                programs.set_affinity(task.thread_id(), 1 << core);
                while programs
                    .thread_status(task.thread_id())
                    .is_some_and(|status| usize::from(status.core) != core)
                {
                    programs.yield_now();
                }
            }
            task.with_thread(|thread| thread.apply_scheduling(task.shim));
        }
        _ => return Err(Error::INVAL),
    }
    Ok(0)
}
