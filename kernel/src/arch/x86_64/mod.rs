//! x86_64: booted by Multiboot, with protection keys (PKS) for domains.

mod acpi;
mod apic;
mod boot;
mod context;
mod copy;
mod domain;
mod entry;
mod paging;
mod pc;
mod tables;

pub use acpi::pci_host;
pub use apic::{Line, counter, kick, set_timer};
pub use boot::{core_count, image_start, init_core, init_machine, start_core};
pub use context::{
    Context, load_untrusted_fp, save_fp, set_thread_pointer, switch, thread_pointer,
};
pub use copy::try_copy;
pub use domain::{
    DOMAINS_MAY_NEED_COVER, Domain, can_hide_programs, enable_domains, enter_domain, prepare_domain,
};
pub use entry::{enter_process, run_program};
pub use paging::*;
pub use pc::{Ports, can_reboot, device_tree, entropy, log_byte, shut_down};
pub use x86_64::instructions::interrupts::{
    are_enabled as interrupts_are_on, disable as interrupts_off,
};

use crate::cpu::Core;
use crate::thread::Thread;
use core::arch::asm;
use core::mem::offset_of;
use core::sync::atomic::AtomicU64;

/// The start of each core's [`Core`], which GS points at while the kernel or a domain runs.
#[repr(C)]
pub struct Local {
    this: AtomicU64,
    /// Where the current thread left its kernel stack to run a program or a unit. A return
    /// address is there, and for user mode the next word points at a program's registers or is zero.
    kernel_sp: AtomicU64,
    scratch: AtomicU64,
    /// The top of the stack on which every interrupt and exception arrives.
    entry_top: AtomicU64,
}

const KERNEL_SP: usize = offset_of!(Local, kernel_sp);
const SCRATCH: usize = offset_of!(Local, scratch);
const ENTRY_TOP: usize = offset_of!(Local, entry_top);

impl Local {
    pub const fn new() -> Self {
        Self {
            this: AtomicU64::new(0),
            kernel_sp: AtomicU64::new(0),
            scratch: AtomicU64::new(0),
            entry_top: AtomicU64::new(0),
        }
    }
}

/// The caller's core. Unless interrupts are masked, the thread may have moved on by now.
#[inline(always)]
pub fn core() -> &'static Core {
    let core: *const Core;
    // SAFETY: the boot code points GS at a core, which starts with its own address.
    unsafe {
        asm!("mov {}, gs:[0]", out(reg) core, options(pure, readonly, nostack, preserves_flags));
        &*core
    }
}

/// The caller's thread, read in one instruction so that it cannot change cores halfway.
#[inline(always)]
pub fn current_thread() -> *const Thread {
    let thread;
    // SAFETY: as in `core`.
    unsafe {
        asm!(
            "mov {}, gs:[{}]", out(reg) thread, const offset_of!(Core, current),
            options(readonly, nostack, preserves_flags),
        );
    }
    thread
}

#[inline(always)]
pub fn interrupts_on() {
    // SAFETY: every interrupt has a handler.
    unsafe { asm!("sti", options(nostack, preserves_flags)) }
}

/// Sleeps until an interrupt has been handled. Interrupts are masked before and after.
pub fn wait_for_interrupt() {
    // SAFETY: `sti` takes effect only after `hlt` has begun, so no interrupt is missed.
    unsafe { asm!("sti", "hlt", "cli") }
}

/// Lets in any interrupt that is pending. Interrupts are masked before and after.
#[inline]
pub fn admit_interrupts() {
    // SAFETY: every interrupt has a handler. `sti` takes effect after the next instruction.
    unsafe { asm!("sti", "nop", "cli") }
}

/// Accesses to memory and to devices stay in order by themselves.
pub fn sync_device() {
    core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
}

pub fn pause() {
    core::hint::spin_loop();
}

pub fn halt() -> ! {
    loop {
        interrupts_off();
        x86_64::instructions::hlt();
    }
}

pub fn enable_branch_protection() -> Result<(), &'static str> {
    Err("PAC and BTI")
}

/// Return addresses are not signed.
pub fn without_signature(address: u64) -> u64 {
    address
}

/// There is no monitor, and a board that asks for one is refused.
pub mod monitor {
    use mortise_service::{Error, Result};

    pub fn missing_feature() -> Option<&'static str> {
        Some("EL2")
    }

    pub fn prepare(_: impl Iterator<Item = core::ops::Range<u64>>) -> Result<()> {
        Err(Error::NOSYS)
    }

    pub fn seal_core() {}
}
