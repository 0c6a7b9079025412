//! The instructions that differ between processors.

use core::arch::asm;
use mortise_native::TRAP;

/// The machine's name in `uname`.
pub const MACHINE: &str = if cfg!(target_arch = "x86_64") { "x86_64" } else { "aarch64" };

/// Makes the trap, and returns the status and the signals that are due.
///
/// # Safety
///
/// As for `Transport::call`.
#[inline]
pub unsafe fn trap(head: u64, words: u64, buffers: u64) -> (u64, u64) {
    let (status, due);
    // SAFETY: the caller vouches for the message, and no other register changes.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inout("rax") TRAP => status, in("rdi") head, in("rsi") words,
            inout("rdx") buffers => due, out("rcx") _, out("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") TRAP, inout("x0") head => status, inout("x1") words => due,
            in("x2") buffers, options(nostack));
    }
    (status, due)
}

/// The counter that the clocks are made from.
#[inline]
pub fn counter() -> u64 {
    // SAFETY: programs may read it, and that changes nothing.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        {
            let (low, high): (u32, u32);
            asm!("lfence", "rdtsc", out("eax") low, out("edx") high, options(nomem, nostack));
            u64::from(high) << 32 | u64::from(low)
        }
        #[cfg(target_arch = "aarch64")]
        {
            let ticks;
            asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack));
            ticks
        }
    }
}
