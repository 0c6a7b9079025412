//! A thread's priority at the disks. They serve requests as they come, like those of a Linux with
//! the scheduler `none`, so it is only kept and inherited.

use super::schedule::{chosen, reschedule, scheduling_of};
use crate::process::Scheduling;
use crate::task::Task;
use mortise_interfaces::processes::Privileges;
use mortise_service::{Error, Result};

const CLASS_SHIFT: u32 = 13;
const LEVEL_MASK: u16 = 7;

const UNSET: u16 = 0;
const REAL_TIME: u16 = 1;
const BEST_EFFORT: u16 = 2;
const IDLE: u16 = 3;

/// `which` counts from one, and otherwise as it does for `getpriority`.
pub fn ioprio_get(task: &mut Task, which: u32, who: u32) -> Result<u16> {
    let all = chosen(task, which.wrapping_sub(1), who)?
        .into_iter()
        .flat_map(|tid| scheduling_of(task, tid));
    all.map(|scheduling| scheduling.io_priority).min().ok_or(Error::SRCH)
}

pub fn ioprio_set(task: &mut Task, which: u32, who: u32, io_priority: u16) -> Result<()> {
    match (io_priority >> CLASS_SHIFT, io_priority & LEVEL_MASK) {
        (REAL_TIME, _) => task.require(Privileges::SYS_NICE).or(task.require_privilege())?,
        (UNSET, 0) | (BEST_EFFORT | IDLE, _) => {}
        _ => return Err(Error::INVAL),
    }
    let threads = chosen(task, which.wrapping_sub(1), who)?;
    let set = |tid| reschedule(task, tid, Error::PERM, |old| Ok(Scheduling { io_priority, ..old }));
    let outcomes = threads.into_iter().map(set).filter(|outcome| *outcome != Err(Error::SRCH));
    outcomes.reduce(Result::and).unwrap_or(Err(Error::SRCH))
}
