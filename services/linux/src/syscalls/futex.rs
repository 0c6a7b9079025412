//! Waiting on, and waking, a word of memory. The other operations of `futex` give `ENOSYS`.

use crate::futex::{ANY, Key};
use crate::task::Task;
use crate::time::Timespec;
use crate::user::UserAddr;
use linux_raw_sys::general::{
    FUTEX_CLOCK_REALTIME, FUTEX_PRIVATE_FLAG, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE,
    FUTEX_WAKE_BITSET,
};
use mortise_service::{Error, Instant, Result};

pub fn futex(
    task: &mut Task,
    word: UserAddr,
    operation: u32,
    value: u32,
    timeout: UserAddr,
    _second_word: UserAddr,
    bits: u32,
) -> Result<usize> {
    let command = operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME);
    let is_date = operation & FUTEX_CLOCK_REALTIME != 0;
    let bits = match command {
        FUTEX_WAIT | FUTEX_WAKE if !is_date => ANY,
        FUTEX_WAKE_BITSET if !is_date => bits,
        FUTEX_WAIT_BITSET => bits,
        _ => return Err(Error::NOSYS),
    };
    if bits == 0 || !word.0.is_multiple_of(4) {
        return Err(Error::INVAL);
    }
    let is_private = operation & FUTEX_PRIVATE_FLAG != 0;
    let key = if is_private { Key::private(task, word) } else { Key::shared(word) };
    let futexes = &task.shim.futexes;
    if matches!(command, FUTEX_WAKE | FUTEX_WAKE_BITSET) {
        return Ok(futexes.wake(task, key, bits, value.cast_signed().max(1) as usize));
    }

    let sleep = |task: &mut Task, deadline| {
        let is_unchanged = || (task.read::<u32>(word)? == value).then_some(()).ok_or(Error::AGAIN);
        futexes.wait(task, key, bits, deadline, is_unchanged).map(|()| 0)
    };
    let Some(timeout) = task.read_optional::<Timespec>(timeout)? else {
        return sleep(task, Instant::NEVER);
    };
    let origin = match command {
        FUTEX_WAIT => Default::default(),
        _ if is_date => task.cx.date(),
        _ => task.cx.now().since_boot(),
    };
    task.with_timeout(Some(timeout.duration()?.saturating_sub(origin)), sleep)
}
