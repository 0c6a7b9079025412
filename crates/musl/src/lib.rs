//! The POSIX library, as musl's syscall hook calls it. `cargo xtask sdk` adds this to `libc.a`.

#![no_std]

use mortise_native::{Runner, ThreadStart};
use mortise_posix::direct::{CX, RUNNER};
use mortise_service::PAGE_BYTES;
use mortise_service::system::PageRange;

/// Stands in for the `syscall` instruction.
///
/// # Safety
///
/// As for [`mortise_posix::syscall`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __mortise_syscall(number: usize, arguments: &[usize; 6]) -> isize {
    // SAFETY: the contract is the same.
    unsafe { mortise_posix::syscall(number, *arguments) }
}

/// Starts a thread, and returns its id or the negated errno.
///
/// # Safety
///
/// The words are the fields of a sound [`ThreadStart`], in their order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __mortise_thread_start(words: &[u64; 7]) -> isize {
    let [entry, first, second, stack, thread_pointer, id_word, end_word] = *words;
    let arguments = (first, second);
    let start = ThreadStart { entry, arguments, stack, thread_pointer, id_word, end_word };
    RUNNER
        .thread_start(CX, start)
        .map_or_else(|error| -(error.errno() as isize), |id| id.0 as isize)
}

/// Ends this thread, and then unmaps its stack.
///
/// # Safety
///
/// Nothing else is in that range.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __unmapself(start: u64, bytes: u64) -> ! {
    let end = start + bytes.next_multiple_of(PAGE_BYTES as u64);
    loop {
        let _ = RUNNER.thread_end(CX, Some(PageRange { start, end }));
    }
}

#[cfg(target_os = "none")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
