//! Waiting on, and waking, a word of memory.

use crate::futex::{ANY, Patience, Word};
use crate::task::Task;
use crate::time::Timespec;
use crate::user::UserAddr;
use core::time::Duration;
use linux_raw_sys::general as linux;
use mortise_interfaces::processes::Pid;
use mortise_service::system::Sharing;
use mortise_service::{Error, Instant, Result};

/// The size of `struct robust_list_head`.
const ROBUST_HEAD_BYTES: usize = 24;

/// How many to wake. Linux looks at the count only after it has woken one.
fn at_least_one(count: u32) -> usize {
    count.cast_signed().max(1) as usize
}

fn not_negative(count: u32) -> Result<usize> {
    usize::try_from(count.cast_signed()).map_err(|_| Error::INVAL)
}

/// The fourth argument is a timeout for the operations that sleep, and a count for the others.
pub fn futex(
    task: &mut Task,
    first: UserAddr,
    operation: u32,
    value: u32,
    fourth: u64,
    second: UserAddr,
    last: u32,
) -> Result<usize> {
    let command = operation & !(linux::FUTEX_PRIVATE_FLAG | linux::FUTEX_CLOCK_REALTIME);
    let is_date = operation & linux::FUTEX_CLOCK_REALTIME != 0;
    let timeout = match command {
        linux::FUTEX_WAIT | linux::FUTEX_LOCK_PI if is_date => return Err(Error::NOSYS),
        linux::FUTEX_WAIT
        | linux::FUTEX_WAIT_BITSET
        | linux::FUTEX_LOCK_PI
        | linux::FUTEX_LOCK_PI2
        | linux::FUTEX_WAIT_REQUEUE_PI => {
            task.read_optional(UserAddr(fourth))?.map(Timespec::duration).transpose()?
        }
        _ if is_date => return Err(Error::NOSYS),
        _ => None,
    };
    let deadline = match timeout {
        None => Instant::NEVER,
        Some(date) if is_date || command == linux::FUTEX_LOCK_PI => task.instant_of(date),
        Some(time) => Instant(0) + time,
    };
    let sharing =
        if operation & linux::FUTEX_PRIVATE_FLAG == 0 { Sharing::Shared } else { Sharing::Private };
    let word = || Word::new(task, first, sharing);
    let words = || Ok::<_, Error>([word()?, Word::new(task, second, sharing)?]);
    let (futexes, count) = (&task.shim.futexes, fourth as u32);
    match command {
        linux::FUTEX_WAIT_BITSET | linux::FUTEX_WAKE_BITSET if last == 0 => Err(Error::INVAL),
        linux::FUTEX_WAIT => {
            let word = word()?;
            wait(task, timeout, |task, deadline| futexes.wait(task, word, value, ANY, deadline))
        }
        linux::FUTEX_WAIT_BITSET => {
            let word = word()?;
            wait(task, timeout, |task, _| futexes.wait(task, word, value, last, deadline))
        }
        linux::FUTEX_WAKE => futexes.wake(task, word()?, ANY, at_least_one(value)),
        linux::FUTEX_WAKE_BITSET => futexes.wake(task, word()?, last, at_least_one(value)),
        linux::FUTEX_REQUEUE | linux::FUTEX_CMP_REQUEUE => {
            let counts = [not_negative(value)?, not_negative(count)?];
            futexes.requeue(
                task,
                words()?,
                counts,
                (command == linux::FUTEX_CMP_REQUEUE).then_some(last),
            )
        }
        linux::FUTEX_WAKE_OP => {
            change_and_wake(task, words()?, [value, count].map(at_least_one), last)
        }
        linux::FUTEX_LOCK_PI | linux::FUTEX_LOCK_PI2 => {
            futexes.lock(task, word()?, Patience::Until(deadline)).map(|()| 0)
        }
        linux::FUTEX_TRYLOCK_PI => futexes.lock(task, word()?, Patience::None).map(|()| 0),
        linux::FUTEX_UNLOCK_PI => futexes.unlock(task, word()?).map(|()| 0),
        linux::FUTEX_WAIT_REQUEUE_PI => {
            futexes.wait_to_own(task, words()?, value, deadline).map(|()| 0)
        }
        linux::FUTEX_CMP_REQUEUE_PI if value != 1 => Err(Error::INVAL),
        linux::FUTEX_CMP_REQUEUE_PI => futexes.transfer(task, words()?, not_negative(count)?, last),
        _ => Err(Error::NOSYS),
    }
}

/// `SA_RESTART` restarts only a wait that has no timeout.
fn wait(
    task: &mut Task,
    timeout: Option<Duration>,
    sleep: impl FnOnce(&mut Task, Instant) -> Result<()>,
) -> Result<usize> {
    match timeout {
        None => sleep(task, Instant::NEVER)?,
        Some(_) => task.with_timeout(timeout, sleep)?,
    }
    Ok(0)
}

/// `code` holds an operation and a comparison, in four bits each, and their operands, in twelve.
fn change_and_wake(task: &Task, words: [Word; 2], counts: [usize; 2], code: u32) -> Result<usize> {
    let (mut operand, bound) =
        ((code.cast_signed() << 8 >> 20).cast_unsigned(), code.cast_signed() << 20 >> 20);
    if code >> 28 & linux::FUTEX_OP_OPARG_SHIFT != 0 {
        operand = 1u32.wrapping_shl(operand);
    }
    let change: fn(u32, u32) -> u32 = match code >> 28 & !linux::FUTEX_OP_OPARG_SHIFT {
        linux::FUTEX_OP_SET => |_, operand| operand,
        linux::FUTEX_OP_ADD => u32::wrapping_add,
        linux::FUTEX_OP_OR => |old, operand| old | operand,
        linux::FUTEX_OP_ANDN => |old, operand| old & !operand,
        linux::FUTEX_OP_XOR => |old, operand| old ^ operand,
        _ => return Err(Error::NOSYS),
    };
    let test = match code >> 24 & 0xf {
        linux::FUTEX_OP_CMP_EQ => i32::eq,
        linux::FUTEX_OP_CMP_NE => i32::ne,
        linux::FUTEX_OP_CMP_LT => i32::lt,
        linux::FUTEX_OP_CMP_LE => i32::le,
        linux::FUTEX_OP_CMP_GT => i32::gt,
        linux::FUTEX_OP_CMP_GE => i32::ge,
        _ => return Err(Error::NOSYS),
    };
    task.shim.futexes.change_and_wake(
        task,
        words,
        counts,
        |old| change(old, operand),
        |old| test(&old.cast_signed(), &bound),
    )
}

pub fn set_robust_list(task: &mut Task, head: UserAddr, bytes: usize) -> Result<()> {
    if bytes != ROBUST_HEAD_BYTES {
        return Err(Error::INVAL);
    }
    task.with_thread(|thread| thread.robust_list = head);
    Ok(())
}

pub fn get_robust_list(task: &mut Task, tid: Pid, head: UserAddr, bytes: UserAddr) -> Result<()> {
    let tid = if tid == Pid::NONE { task.tid } else { tid };
    let process = task.shim.process_of_thread(&task.cx, tid)?;
    task.require_insight(&process)?;
    let list = process.signals.lock(&task.cx).threads.get(tid).ok_or(Error::SRCH)?.robust_list;
    task.write(bytes, &ROBUST_HEAD_BYTES)?;
    task.write(head, &list)
}
