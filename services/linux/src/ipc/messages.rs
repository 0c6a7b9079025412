//! The message queues of System V.

use super::NO_WAIT;
use super::status::{self, narrow};
use crate::io::wait::until_ready;
use crate::signal;
use crate::task::Task;
use crate::user::UserAddr;
use mortise_interfaces::ipc::{Family, Id, Tunable, Wanted};
use mortise_service::{Error, Instant, Result};

const MAY_CUT: u32 = 0o10000;
const EXCEPT: u32 = 0o20000;
const COPY: u32 = 0o40000;

const STAT_BY_INDEX: u32 = 11;
const USAGE: u32 = 12;

pub fn msgget(task: &mut Task, key: i32, flags: u32) -> Result<i32> {
    Ok(task.shim.peers.ipc.get(&task.cx, Family::Queue, key, 0, flags)?.0)
}

/// The size of a message whose text has `length` bytes.
fn with_type(length: isize) -> Result<usize> {
    Ok(usize::try_from(length).map_err(|_| Error::INVAL)? + size_of::<i64>())
}

/// Repeats `call` while `queue` refuses it, unless `flags` forbid waiting.
fn persist<T>(task: &Task, queue: Id, flags: u32, call: impl Fn() -> Result<T>) -> Result<T> {
    match task.with_paging(&call) {
        Err(Error::AGAIN) if flags & NO_WAIT == 0 => {}
        result => return result,
    }
    let token = task.shim.peers.ipc.queue_token(&task.cx, queue).map_err(|_| Error::IDRM)?;
    until_ready(task, Some(token), Instant::NEVER, || task.with_paging(&call)).map_err(|error| {
        match error {
            // The arguments have passed once, so it is the id that has become invalid.
            Error::INVAL => Error::IDRM,
            signal::RESTART_SYS => signal::RESTART_NO_HANDLER,
            other => other,
        }
    })
}

pub fn msgsnd(task: &mut Task, queue: Id, from: UserAddr, length: isize, flags: u32) -> Result<()> {
    let message = from.source(with_type(length)?);
    persist(task, queue, flags, || task.shim.peers.ipc.send(&task.cx, queue, message))
}

pub fn msgrcv(
    task: &mut Task,
    queue: Id,
    into: UserAddr,
    length: isize,
    kind: i64,
    flags: u32,
) -> Result<usize> {
    let bytes = with_type(length)?;
    let wanted = match kind {
        _ if flags & COPY != 0 && flags & (EXCEPT | NO_WAIT) != NO_WAIT => {
            return Err(Error::INVAL);
        }
        // What a Linux built without checkpoints answers.
        _ if flags & COPY != 0 => return Err(Error::NOSYS),
        0 => Wanted::Any,
        ..0 => Wanted::Lowest(kind.saturating_neg()),
        _ if flags & EXCEPT != 0 => Wanted::Except(kind),
        _ => Wanted::Type(kind),
    };
    let (ipc, may_cut) = (task.shim.peers.ipc, flags & MAY_CUT != 0);
    persist(task, queue, flags, || ipc.receive(&task.cx, queue, wanted, may_cut, into.sink(bytes)))
        .map_err(|error| if error == Error::AGAIN { Error::NOMSG } else { error })
}

pub fn msgctl(task: &mut Task, queue: Id, command: u32, argument: UserAddr) -> Result<u64> {
    if queue.0 < 0 || !matches!(command, status::INFO | USAGE) {
        return status::control(task, (Family::Queue, STAT_BY_INDEX), queue, command, argument);
    }
    let (cx, ipc) = (&task.cx, task.shim.peers.ipc);
    let (census, limit) = (ipc.census(cx, Family::Queue)?, |tunable| ipc.tune(cx, tunable, None));
    // `struct msginfo`. The constants are Linux's, which uses none of them.
    let [pool, map, total] = match command {
        USAGE => [census.objects, census.units, census.bytes],
        _ => [512_000, 16_384, 16_384],
    };
    let (text, bytes) = (limit(Tunable::MessageBytes)?, limit(Tunable::QueueBytes)?);
    let info = [pool, map, text, bytes, limit(Tunable::Queues)?, 16, total, 0xffff];
    task.write(argument, &info.map(narrow)).map(|()| census.highest_index.into())
}
