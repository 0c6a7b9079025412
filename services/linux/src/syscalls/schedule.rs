//! Cores, and a process's share of them. Every thread is in the fair class and may use any core.

use crate::process::Process;
use crate::task::Task;
use crate::user::UserAddr;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general::{PRIO_PGRP, PRIO_PROCESS, PRIO_USER, SCHED_NORMAL};
use mortise_interfaces::processes::{Credentials, Pid, Resource};
use mortise_service::{Error, Result};

/// `getpriority` and the limit on nice values count down from here, so as to stay positive.
const NICE_ORIGIN: i32 = 20;

pub fn sched_yield(task: &mut Task) -> Result<()> {
    task.shim.peers.programs.yield_now();
    Ok(())
}

fn check_exists(task: &Task, pid: Pid) -> Result<()> {
    if pid == Pid::NONE { Ok(()) } else { task.shim.process(&task.cx, pid).map(drop) }
}

pub fn sched_getscheduler(task: &mut Task, pid: Pid) -> Result<u32> {
    if pid.0.cast_signed() < 0 {
        return Err(Error::INVAL);
    }
    check_exists(task, pid).map(|()| SCHED_NORMAL)
}

pub fn sched_getaffinity(task: &mut Task, pid: Pid, bytes: u32, into: UserAddr) -> Result<usize> {
    if bytes == 0 || !bytes.is_multiple_of(8) {
        return Err(Error::INVAL);
    }
    check_exists(task, pid)?;
    let mask = (1u64 << task.shim.peers.programs.cores()) - 1;
    task.write(into, &mask).map(|()| size_of_val(&mask))
}

pub fn getcpu(task: &mut Task, core: UserAddr, node: UserAddr) -> Result<()> {
    task.write_optional(core, &u32::from(task.process.status(task.shim, &task.cx).core))?;
    task.write_optional(node, &0u32)
}

/// Visits the processes that `which` and `who` choose, and fails with `SRCH` if there are none.
fn visit(
    task: &Task,
    which: u32,
    who: u32,
    mut act: impl FnMut(&Process, Credentials),
) -> Result<()> {
    let own = match which {
        PRIO_PROCESS => task.process.pid.0,
        PRIO_PGRP => task.process.group().0,
        PRIO_USER => task.credentials.user.real,
        _ => return Err(Error::INVAL),
    };
    let who = if who == 0 { own } else { who };
    let mut outcome = Err(Error::SRCH);
    let family = task.shim.family(&task.cx);
    for process in family.all().filter(|process| match which {
        PRIO_PROCESS => process.pid.0 == who,
        PRIO_PGRP => process.group().0 == who,
        _ => true,
    }) {
        let owner = task.shim.peers.proc.describe(&task.cx, process.pid)?.credentials;
        if which != PRIO_USER || owner.user.real == who {
            act(process, owner);
            outcome = Ok(());
        }
    }
    outcome
}

pub fn getpriority(task: &mut Task, which: u32, who: u32) -> Result<i32> {
    let mut lowest = i32::MAX;
    visit(task, which, who, |process, _| lowest = lowest.min(process.nice.load(Relaxed)))?;
    Ok(NICE_ORIGIN - lowest)
}

pub fn setpriority(task: &mut Task, which: u32, who: u32, nice: i32) -> Result<()> {
    let nice = nice.clamp(-20, 19);
    let mut outcome = Ok(());
    visit(task, which, who, |process, owner| {
        let is_own =
            [owner.user.real, owner.user.effective].contains(&task.credentials.user.effective);
        let is_modest = nice >= process.nice.load(Relaxed)
            || (NICE_ORIGIN - nice) as u64 <= process.limit(Resource::NICE);
        if task.is_privileged() || (is_own && is_modest) {
            process.set_nice(task.shim, &task.cx, nice);
        } else {
            outcome = Err(if is_own { Error::ACCES } else { Error::PERM });
        }
    })?;
    outcome
}
