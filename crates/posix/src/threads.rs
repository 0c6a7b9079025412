//! Threads, and the words that they sleep on.

use crate::link::{CX, RUNNER};
use crate::wait::{self, Interruption};
use crate::{memory, time};
use alloc::boxed::Box;
use linux_raw_sys::general::{self as linux, timespec};
use mortise_native::{Runner, ThreadStart};
use mortise_service::system::{PageRange, Permissions};
use mortise_service::{Error, PAGE_BYTES, Result};

const STACK_BYTES: u64 = 256 << 10;

/// Ends this thread, and unmaps its stack if that is given.
pub fn end(stack: Option<PageRange>) -> ! {
    loop {
        let _ = RUNNER.thread_end(CX, stack);
    }
}

/// Runs `body` on a new thread, with 256 KiB of stack. A C library does not know of the thread, so
/// `body` must not call one.
pub fn spawn<F: FnOnce() + Send + 'static>(body: F) -> Result<()> {
    unsafe extern "C" fn enter<F: FnOnce()>(body: *mut F, start: u64) -> ! {
        // SAFETY: `spawn` has given the box up to this thread.
        (unsafe { Box::from_raw(body) })();
        end(Some(PageRange { start, end: start + STACK_BYTES }))
    }

    let (access, flags) =
        (linux::PROT_READ | linux::PROT_WRITE, linux::MAP_PRIVATE | linux::MAP_ANONYMOUS);
    let stack = memory::range(memory::map(0, STACK_BYTES, access, flags, -1, 0)?, STACK_BYTES)?;
    let body = Box::into_raw(Box::new(body));
    let start = ThreadStart {
        entry: enter::<F> as *const () as u64,
        arguments: (body as u64, stack.start),
        stack: stack.end,
        thread_pointer: 0,
        id_word: 0,
        end_word: 0,
    };
    let guard = PageRange { end: stack.start + PAGE_BYTES as u64, ..stack };
    let started = RUNNER
        .protect(CX, guard, Permissions::empty())
        .and_then(|()| RUNNER.thread_start(CX, start));
    started.map(drop).inspect_err(|_| {
        // SAFETY: no thread has taken the box.
        drop(unsafe { Box::from_raw(body) });
        let _ = RUNNER.unmap(CX, stack);
    })
}

/// Whether the fourth argument of `operation` is a time.
pub fn has_time(operation: u32) -> bool {
    matches!(operation & linux::FUTEX_CMD_MASK as u32, linux::FUTEX_WAIT | linux::FUTEX_WAIT_BITSET)
}

/// Words are never shared between processes. `moved` is the fourth argument, as a number.
pub fn futex(
    word: u64,
    operation: u32,
    value: u32,
    time: Option<&timespec>,
    moved: u32,
) -> Result<u32> {
    let is_dated = operation & linux::FUTEX_CLOCK_REALTIME != 0;
    let clock = if is_dated { linux::CLOCK_REALTIME } else { linux::CLOCK_MONOTONIC };
    let deadline = match operation & linux::FUTEX_CMD_MASK as u32 {
        linux::FUTEX_WAIT => time::after(time)?,
        linux::FUTEX_WAIT_BITSET => time::when(clock, time)?,
        linux::FUTEX_WAKE => return RUNNER.word_wake(CX, word, value),
        // Sleepers must allow for being woken early, so those that would be moved are woken.
        linux::FUTEX_REQUEUE => return RUNNER.word_wake(CX, word, value.saturating_add(moved)),
        _ => return Err(Error::NOSYS),
    };
    let sleep = || RUNNER.word_wait(CX, word, value, deadline);
    wait::through_signals(Interruption::UnlessRestarting, sleep).map(|()| 0)
}
