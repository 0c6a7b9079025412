//! AArch64: booted as a Linux `Image` with a device tree, with watchpoints for domains.
//!
//! The kernel runs on SP_EL1 with PSTATE.D set, and domains on SP_EL0 with it clear.

mod bcm2711;
mod board;
mod boot;
mod branches;
mod context;
mod copy;
mod domain;
mod entry;
mod gic;
pub mod monitor;
mod paging;
mod power;
mod secure;

pub use board::{device_tree, entropy, pci_host};
pub use boot::{image_start, init_core, init_machine, start_core};
pub use branches::{enable as enable_branch_protection, without_signature};
pub use context::{
    Context, load_untrusted_fp, save_fp, set_thread_pointer, switch, thread_pointer,
};
pub use copy::try_copy;
pub use domain::{
    DOMAINS_MAY_NEED_COVER, Domain, can_hide_programs, enable_domains, enter_domain, prepare_domain,
};
pub use entry::{enter_process, run_program};
pub use gic::{Line, counter, kick, set_timer};
pub use paging::*;

use crate::cpu::Core;
use aarch64_cpu::registers::{DAIF, Readable};
use core::arch::asm;
use core::sync::atomic::AtomicU64;
use mortise_service::programs::Shutdown;

/// The start of each core's [`Core`], which TPIDR_EL1 points at.
#[repr(C)]
pub struct Local {
    /// The slot of the domain that the watchpoints are set for.
    watched_for: AtomicU64,
    /// Two pages of addresses through which it reaches frames beyond the direct map.
    portholes: AtomicU64,
    /// Its bit in the interrupt controller's target lists.
    gic_target: AtomicU64,
}

impl Local {
    pub const fn new() -> Self {
        Self {
            watched_for: AtomicU64::new(0),
            portholes: AtomicU64::new(0),
            gic_target: AtomicU64::new(0),
        }
    }
}

/// The caller's core. Unless interrupts are masked, the thread may have moved on by now.
#[inline(always)]
pub fn core() -> &'static Core {
    let core: *const Core;
    // SAFETY: the boot code points the register at a core.
    unsafe {
        asm!("mrs {}, tpidr_el1", out(reg) core, options(readonly, nostack, preserves_flags));
        &*core
    }
}

/// The caller's thread.
#[inline(always)]
pub fn current_thread() -> *const crate::thread::Thread {
    let _masked = crate::sync::Masked::new();
    core().thread()
}

#[inline(always)]
pub fn interrupts_are_on() -> bool {
    !DAIF.is_set(DAIF::I)
}

#[inline(always)]
pub fn interrupts_on() {
    // SAFETY: every interrupt has a handler.
    unsafe { asm!("msr daifclr, #2", options(nostack, preserves_flags)) }
}

#[inline(always)]
pub fn interrupts_off() {
    // SAFETY: masking is harmless.
    unsafe { asm!("msr daifset, #2", options(nostack, preserves_flags)) }
}

/// Sleeps until an interrupt has been handled. Interrupts are masked before and after.
pub fn wait_for_interrupt() {
    if secure::is_here() {
        return secure::idle();
    }
    // SAFETY: `wfi` ends on a masked interrupt too, so none is missed.
    unsafe {
        asm!("dsb sy", "wfi", "msr daifclr, #2", "isb", "msr daifset, #2", options(preserves_flags))
    }
}

/// Lets in any interrupt that is pending. Interrupts are masked before and after.
#[inline]
pub fn admit_interrupts() {
    // SAFETY: every interrupt has a handler.
    unsafe { asm!("msr daifclr, #2", "isb", "msr daifset, #2", options(preserves_flags)) }
}

/// There are no I/O ports.
#[derive(Clone, Copy)]
pub enum Ports {}

impl Ports {
    pub fn access(self, _: u64, _: Option<u32>) -> Option<u32> {
        match self {}
    }
}

/// Keeps accesses to memory and to devices in order, as a device sees them.
pub fn sync_device() {
    // SAFETY: a barrier has no other effect.
    unsafe { asm!("dmb osh", options(nostack, preserves_flags)) }
}

/// `yield`, unlike the `isb` of `spin_loop`, lets an emulator run another core.
pub fn pause() {
    // SAFETY: it is only a hint.
    unsafe { asm!("yield", options(nomem, nostack, preserves_flags)) }
}

pub fn core_count() -> usize {
    if secure::is_here() { 1 } else { power::core_count() }
}

pub fn log_byte(byte: u8) {
    if secure::is_here() { secure::log_byte(byte) } else { board::log_byte(byte) }
}

/// The secure world leaves the machine to the normal one.
pub fn can_reboot() -> bool {
    !secure::is_here()
}

pub fn shut_down(how: Shutdown) -> ! {
    if secure::is_here() { secure::stop() } else { power::shut_down(how) }
}

pub fn halt() -> ! {
    interrupts_off();
    gic::stop_core();
    loop {
        aarch64_cpu::asm::wfi();
    }
}
