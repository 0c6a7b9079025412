//! Blocking, catching and sending signals.

use crate::{Result, Sysno, linux, syscall};
use core::arch::naked_asm;

/// A set of signals.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Signals(u64);

impl Signals {
    /// No signal.
    pub const NONE: Self = Self(0);
    /// Every signal.
    pub const ALL: Self = Self(u64::MAX);

    /// This set less one `SIG*`.
    pub const fn without(self, signal: u32) -> Self {
        Self(self.0 & !(1 << (signal - 1)))
    }
}

/// Blocks these signals, and no others.
pub fn set_blocked(signals: Signals) -> Result<()> {
    let set = &raw const signals;
    // SAFETY: the kernel only reads the set.
    unsafe { syscall!(Sysno::rt_sigprocmask, linux::SIG_SETMASK, set, 0, size_of::<Signals>()) }
        .map(drop)
}

/// Makes `signal` interrupt a wait, and do nothing else.
pub fn wake_on(signal: u32) -> Result<()> {
    /// Both architectures' `struct sigaction`.
    #[repr(C)]
    struct Action {
        handler: extern "C" fn(),
        flags: u64,
        restorer: unsafe extern "C" fn(),
        blocked: Signals,
    }
    extern "C" fn handler() {}

    let flags = linux::SA_RESTORER.into();
    let action = Action { handler, flags, restorer, blocked: Signals::NONE };
    // SAFETY: the kernel only reads the action, whose handler touches nothing.
    unsafe { syscall!(Sysno::rt_sigaction, signal, &raw const action, 0, size_of::<Signals>()) }
        .map(drop)
}

#[unsafe(naked)]
unsafe extern "C" fn restorer() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("mov eax, {}", "syscall", const linux::__NR_rt_sigreturn);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x8, {}", "svc 0", const linux::__NR_rt_sigreturn);
}

/// Sends `signal` to every other process that this one may signal.
pub fn send_to_all(signal: u32) -> Result<()> {
    // SAFETY: no memory is involved.
    unsafe { syscall!(Sysno::kill, -1isize, signal) }.map(drop)
}
