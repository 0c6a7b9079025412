//! Domains, by watchpoints. Watchpoint 3 covers the kernel's window. The other three cover the
//! seven slots that are not the running domain's: its neighbour, the other pair, the other four.
//!
//! They fire only while PSTATE.D is clear, which it is in a domain and never in the kernel. So
//! they stay set while the kernel runs, and change only when a different domain is entered.

use super::context::clobbering_all;
use crate::call::{self, Next};
use crate::cpu::Core;
use aarch64_cpu::registers::{ID_AA64DFR0_EL1, ID_AA64MMFR1_EL1, Readable};
use core::arch::{asm, global_asm};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use mortise_abi::layout::{KERNEL_WINDOW, UNIT_BYTES, domain_base};

static IN_USE: AtomicBool = AtomicBool::new(false);

/// Has cores that start from now on enforce domains, or names what the processor lacks.
pub fn enable_domains() -> Result<(), &'static str> {
    let has_four = ID_AA64DFR0_EL1.read(ID_AA64DFR0_EL1::WRPs) + 1 >= 4;
    IN_USE.store(has_four, Relaxed);
    has_four.then_some(()).ok_or("four watchpoints")
}

/// It may lack PAN, or sign return addresses.
pub const DOMAINS_MAY_NEED_COVER: bool = true;

/// Whether the processor has PAN.
pub fn can_hide_programs() -> bool {
    ID_AA64MMFR1_EL1.get() >> 20 & 0xf != 0
}

#[repr(C)]
pub struct Domain {
    slot: u64,
    /// Where watchpoints 0 to 2 start.
    watched: [u64; 3],
}

impl Domain {
    pub fn new(slot: u8) -> Self {
        Self {
            slot: slot.into(),
            watched: [0, 1, 2].map(|bit| domain_base((slot ^ 1 << bit) >> bit << bit)),
        }
    }
}

/// A watchpoint on loads and stores of 2^`size_log2` bytes. It covers EL0's too, or else `ldtr`
/// and `sttr` would slip past.
fn control(size_log2: u32) -> u64 {
    const ENABLED: u64 = 1;
    const EL0_AND_EL1: u64 = 0b11 << 1;
    const LOADS_AND_STORES: u64 = 0b11 << 3;
    const ALL_BYTES: u64 = 0xff << 5;
    u64::from(size_log2) << 24 | ALL_BYTES | LOADS_AND_STORES | EL0_AND_EL1 | ENABLED
}

macro_rules! set {
    ($($register:literal = $value:expr),*) => {$(
        asm!(concat!("msr ", $register, ", {}"), in(reg) $value, options(nostack, preserves_flags));
    )*};
}

/// Turns every breakpoint and watchpoint off. After a reset, any of them may be on.
fn clear_comparators() {
    let last =
        [ID_AA64DFR0_EL1::BRPs, ID_AA64DFR0_EL1::WRPs].map(|kind| ID_AA64DFR0_EL1.read(kind));
    // SAFETY: it skips the registers that the processor lacks, and nothing uses the others yet.
    unsafe {
        asm!(
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            r"cmp {0}, #\n", "b.lo 2f", r"msr dbgbcr\n\()_el1, xzr", "2:",
            r"cmp {1}, #\n", "b.lo 3f", r"msr dbgwcr\n\()_el1, xzr", "3:",
            ".endr",
            in(reg) last[0], in(reg) last[1], options(nostack),
        );
    }
}

pub fn init_core() {
    const KERNEL_DEBUG: u64 = 1 << 13;
    const MONITOR_DEBUG: u64 = 1 << 15;
    const OS_LOCKED: u64 = 1 << 1;
    /// While this bit of SCTLR is clear, taking an exception sets PAN.
    const KEEP_PAN: u64 = 1 << 23;
    // SAFETY: the kernel never touches user pages, and runs with watchpoints masked.
    unsafe {
        if can_hide_programs() {
            asm!(
                "mrs {0}, sctlr_el1", "bic {0}, {0}, #{keep}", "msr sctlr_el1, {0}", ".arch_extension pan", "msr pan, #1",
                out(reg) _, keep = const KEEP_PAN, options(nostack, preserves_flags),
            );
        }
        if IN_USE.load(Relaxed) {
            clear_comparators();
            let (Domain { watched, .. }, slot_log2) = (Domain::new(0), UNIT_BYTES.ilog2());
            set!("dbgwvr0_el1" = watched[0], "dbgwcr0_el1" = control(slot_log2));
            set!("dbgwvr1_el1" = watched[1], "dbgwcr1_el1" = control(slot_log2 + 1));
            set!("dbgwvr2_el1" = watched[2], "dbgwcr2_el1" = control(slot_log2 + 2));
            set!("dbgwvr3_el1" = KERNEL_WINDOW, "dbgwcr3_el1" = control(31));
            set!(
                "osdlr_el1" = 0u64,
                "oslar_el1" = 0u64,
                "mdscr_el1" = KERNEL_DEBUG | MONITOR_DEBUG
            );
            let status: u64;
            asm!("isb", "mrs {}, oslsr_el1", out(reg) status, options(nostack, preserves_flags));
            assert!(status & OS_LOCKED == 0, "the OS lock would keep watchpoints from firing");
        }
    }
}

/// Moves those watchpoints that differ from the last domain's.
#[inline(always)]
pub fn prepare_domain(core: &Core, domain: &Domain) {
    let (slot, neighbour) = (domain.slot, domain.watched[0]);
    let difference = core.arch.watched_for.load(Relaxed) ^ slot;
    if difference == 0 {
        return;
    }
    core.arch.watched_for.store(slot, Relaxed);
    // SAFETY: the kernel runs with watchpoints masked.
    unsafe {
        if difference & 4 != 0 {
            let [_, pair, four] = domain.watched;
            set!("dbgwvr2_el1" = four, "dbgwvr1_el1" = pair);
        } else if difference & 2 != 0 {
            set!("dbgwvr1_el1" = domain.watched[1]);
        }
        set!("dbgwvr0_el1" = neighbour);
        asm!("isb", options(nostack, preserves_flags));
    }
}

/// Runs a domain from `entry` until it replies or dies, and returns the status.
///
/// # Safety
///
/// Interrupts are masked, the domain is prepared, and `sp` is an aligned address in its stack.
#[inline(always)]
pub unsafe fn enter_domain(_: &Domain, entry: u64, inbox: u64, sp: u64) -> u16 {
    let status: u64;
    // SAFETY: the domain comes back to the address that is pushed here, as `entry.s` describes. A
    // jump through X16 may land where a call may.
    unsafe {
        clobbering_all!(
            [
                "adr x30, 2f", "str x30, [sp, #-16]!",
                "msr sp_el0, {sp}", "mov x29, #0", "msr spsel, #0", "msr daifclr, #0b1010", "br x16",
                "2:",
            ],
            sp = in(reg) sp, in("x16") entry, inlateout("x0") inbox => status, out("x30") _,
        );
    }
    status as u16
}

global_asm!(
    // A C function of three arguments, called on the domain's stack.
    ".pushsection .gate.call, \"ax\"",
    "    msr daifset, #0b1010",
    "    mov x3, sp",
    "    msr spsel, #1",
    "    stp x3, x30, [sp, #-16]!",
    "    bl {from_domain}",
    "    ldp x9, x30, [sp], #16",
    "    tbnz x0, #{leave}, 2f",
    "    msr sp_el0, x9",
    "    msr spsel, #0",
    "    msr daifclr, #0b1010",
    "    ret",
    "2:  ldr x30, [sp], #16",
    "    ret",
    ".popsection",

    // A C function of the status, which does not return to its caller.
    ".pushsection .gate.reply, \"ax\"",
    "    msr daifset, #0b1010",
    "    msr spsel, #1",
    "    ldr x30, [sp], #16",
    "    ret",
    ".popsection",
    leave = const Next::LEAVE_BIT,
    from_domain = sym call::from_domain,
);
