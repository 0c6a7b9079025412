//! How a unit enters the kernel: a domain through a gate, a process by a trap. Either may change
//! the registers that a C function may, and no others.

use core::arch::asm;
use mortise_abi::call::{Descriptor, Head, REPLY};
use mortise_abi::layout::{GATE_CALL, GATE_REPLY};

/// A way into the kernel.
pub trait Placement: Sync + 'static {
    /// Makes a call, and returns its status.
    ///
    /// # Safety
    ///
    /// As for [`Transport::call`](mortise_service::glue::Transport::call).
    unsafe fn call(head: Head, words: *mut u64, buffers: *const Descriptor) -> u16;

    /// Answers the current call, and gives its stack back.
    fn reply(status: u16) -> !;
}

/// A guarded domain in the kernel's mode.
pub struct Domain;

/// An address space in user mode.
pub struct Process;

impl Placement for Domain {
    #[inline(always)]
    unsafe fn call(head: Head, words: *mut u64, buffers: *const Descriptor) -> u16 {
        type Gate = unsafe extern "C" fn(Head, *mut u64, *const Descriptor) -> u64;
        // SAFETY: the kernel's linker script puts a gate of this type at this address.
        unsafe { core::mem::transmute::<u64, Gate>(GATE_CALL)(head, words, buffers) as u16 }
    }

    #[inline(always)]
    fn reply(status: u16) -> ! {
        // SAFETY: the kernel's linker script puts a gate of this type at this address.
        unsafe { core::mem::transmute::<u64, extern "C" fn(u64) -> !>(GATE_REPLY)(status.into()) }
    }
}

impl Placement for Process {
    #[inline(always)]
    unsafe fn call(head: Head, words: *mut u64, buffers: *const Descriptor) -> u16 {
        let status: u64;
        // SAFETY: the kernel touches only the memory that the caller vouched for.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("syscall", in("rdi") head.0, in("rsi") words, in("rdx") buffers, lateout("rax") status, clobber_abi("C"), options(nostack));
            #[cfg(target_arch = "aarch64")]
            asm!("svc #0", inlateout("x0") head.0 => status, in("x1") words, in("x2") buffers, clobber_abi("C"), options(nostack));
        }
        status as u16
    }

    #[inline(always)]
    fn reply(status: u16) -> ! {
        // SAFETY: the kernel never returns from a reply.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("syscall", in("rdi") REPLY, in("rsi") u64::from(status), options(noreturn, nostack));
            #[cfg(target_arch = "aarch64")]
            asm!("svc #0", in("x0") REPLY, in("x1") u64::from(status), options(noreturn, nostack));
        }
    }
}

macro_rules! register {
    ($(#[$doc:meta])* $name:ident, $x86_64:literal, $aarch64:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub fn $name() -> u64 {
            let value;
            // SAFETY: it only reads a register.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                asm!(concat!("mov {}, ", $x86_64), out(reg) value, options(nomem, nostack, preserves_flags));
                #[cfg(target_arch = "aarch64")]
                asm!(concat!("mov {}, ", $aarch64), out(reg) value, options(nomem, nostack, preserves_flags));
            }
            value
        }
    };
}

register!(
    /// The stack pointer.
    stack_pointer, "rsp", "sp"
);
register!(
    /// The frame pointer, from which a backtrace starts.
    frame_pointer, "rbp", "x29"
);

/// The processor's counter, from which the kernel makes its clock.
#[inline(always)]
pub fn counter() -> u64 {
    let ticks: u64;
    // SAFETY: it only reads the counter, which the kernel lets every mode do.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("rdtsc", "shl rdx, 32", "or rax, rdx", out("rax") ticks, out("rdx") _, options(nomem, nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack, preserves_flags));
    }
    ticks
}
