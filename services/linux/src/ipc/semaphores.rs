//! The semaphores of System V.

use super::status::{self, narrow};
use crate::io::wait::until_ready;
use crate::signal;
use crate::task::Task;
use crate::time::Timespec;
use crate::user::UserAddr;
use core::sync::atomic::Ordering::SeqCst;
use mortise_interfaces::ipc::{Family, Id, Progress, SemaphoreFact, Tunable};
use mortise_service::{Error, Instant, Result};

const GET_PID: u32 = 11;
const GET_VALUE: u32 = 12;
const GET_ALL: u32 = 13;
const GET_AWAITING_RISE: u32 = 14;
const GET_AWAITING_ZERO: u32 = 15;
const SET_VALUE: u32 = 16;
const SET_ALL: u32 = 17;
const STAT_BY_INDEX: u32 = 18;
const USAGE: u32 = 19;

/// The size of `struct sembuf`.
const OPERATION_BYTES: usize = 6;
/// More than the values of any set take. `ipc` copies only what the set has.
const VALUES_BYTES: usize = u32::MAX as usize;

pub fn semget(task: &mut Task, key: i32, count: u32, flags: u32) -> Result<i32> {
    Ok(task.shim.peers.ipc.get(&task.cx, Family::Set, key, count.into(), flags)?.0)
}

pub fn semop(task: &mut Task, set: Id, operations: UserAddr, count: u32) -> Result<()> {
    semtimedop(task, set, operations, count, UserAddr::NULL)
}

/// As on Linux, it is never restarted.
pub fn semtimedop(
    task: &mut Task,
    set: Id,
    operations: UserAddr,
    count: u32,
    timeout: UserAddr,
) -> Result<()> {
    let (cx, ipc) = (&task.cx, task.shim.peers.ipc);
    let timeout = task.read_optional(timeout)?.map(Timespec::duration).transpose()?;
    let operations = operations.source(count as usize * OPERATION_BYTES);
    task.shim.ipc.used.store(true, SeqCst);
    let Progress::Queued(token) = task.with_paging(|| ipc.operate(cx, set, operations))? else {
        return Ok(());
    };
    let deadline = timeout.map_or(Instant::NEVER, |timeout| cx.now() + timeout);
    let mut concluded = false;
    let waited = until_ready(task, Some(token), deadline, || {
        let outcome = ipc.collect(cx);
        concluded = outcome != Err(Error::AGAIN);
        outcome
    });
    // They may have been carried out at the last moment.
    match (if concluded { waited } else { ipc.withdraw(cx) }, waited) {
        (Err(Error::AGAIN), Err(signal::RESTART_SYS)) => Err(Error::INTR),
        (Err(Error::TIMEDOUT), _) => Err(Error::AGAIN),
        (outcome, _) => outcome,
    }
}

pub fn semctl(
    task: &mut Task,
    set: Id,
    number: u32,
    command: u32,
    argument: UserAddr,
) -> Result<u64> {
    let (cx, ipc) = (&task.cx, task.shim.peers.ipc);
    let tell = |fact| ipc.semaphore(cx, set, number, fact).map(u64::from);
    match command {
        _ if set.0 < 0 => Err(Error::INVAL),
        GET_PID => tell(SemaphoreFact::LastUser),
        GET_VALUE => tell(SemaphoreFact::Value),
        GET_AWAITING_RISE => tell(SemaphoreFact::AwaitingRise),
        GET_AWAITING_ZERO => tell(SemaphoreFact::AwaitingZero),
        SET_VALUE => ipc.set_value(cx, set, number, argument.0 as u32).map(|()| 0),
        GET_ALL => {
            task.with_paging(|| ipc.values(cx, set, argument.sink(VALUES_BYTES))).map(|()| 0)
        }
        SET_ALL => {
            task.with_paging(|| ipc.set_values(cx, set, argument.source(VALUES_BYTES))).map(|()| 0)
        }
        status::INFO | USAGE => {
            let (census, limit) = (ipc.census(cx, Family::Set)?, |one| ipc.tune(cx, one, None));
            let (sets, all) = (limit(Tunable::Sets)?, limit(Tunable::Semaphores)?);
            let (each, steps) = (limit(Tunable::SemaphoresPerSet)?, limit(Tunable::Operations)?);
            // `struct seminfo`. Linux uses none of its constants but the highest value.
            let (size, most) =
                if command == USAGE { (census.objects, census.units) } else { (20, 32_767) };
            let info =
                [1_024_000_000, sets, all, 1_024_000_000, each, steps, 500, size, 32_767, most];
            task.write(argument, &info.map(narrow)).map(|()| census.highest_index.into())
        }
        _ => status::control(task, (Family::Set, STAT_BY_INDEX), set, command, argument),
    }
}
