//! Switching threads, and the registers that only programs use.

use crate::cpu::Core;
use crate::thread::Role;
use aarch64_cpu::registers::{CPACR_EL1, Readable, TPIDR_EL0, TPIDRRO_EL0, Writeable};
use core::arch::asm;
use core::mem::offset_of;
use core::ops::Range;
use mortise_service::Result;
use mortise_service::programs::FpState;

/// Programs may read the virtual counter, as on Linux.
pub const USER_COUNTER: u64 = 1 << 1;

pub fn init_core() {
    CPACR_EL1.write(CPACR_EL1::FPEN::TrapNothing);
    TPIDRRO_EL0.set(0);
    // SAFETY: it only lets user mode read the time.
    unsafe {
        asm!("msr cntkctl_el1, {}", "isb", in(reg) USER_COUNTER, options(nostack, preserves_flags))
    };
}

/// Loads or stores all vector registers at `$state`, which is left at the words after them.
macro_rules! vectors {
    ($instruction:literal) => {
        vectors!($instruction: 0 3, 4 7, 8 11, 12 15, 16 19, 20 23, 24 27, 28 31)
    };
    ($instruction:literal: $($first:literal $last:literal),*) => {
        concat!(
            ".arch_extension fp\n.arch_extension simd\n",
            $($instruction, " {{v", $first, ".2d-v", $last, ".2d}}, [{state}], #64\n",)*
        )
    };
}

pub fn save_fp(state: &mut FpState) {
    // SAFETY: this is the layout of `FpState`.
    unsafe {
        asm!(
            vectors!("st1"), "mrs {status}, fpsr", "mrs {control}, fpcr", "stp {status:w}, {control:w}, [{state}]",
            state = inout(reg) core::ptr::from_mut(state) => _, status = out(reg) _, control = out(reg) _,
            options(nostack, preserves_flags),
        );
    }
}

/// The processor ignores reserved bits by itself.
pub fn load_untrusted_fp(state: &FpState) {
    // SAFETY: this is the layout of `FpState`, and the kernel does not use these registers.
    unsafe {
        asm!(
            vectors!("ld1"), "ldp {status:w}, {control:w}, [{state}]", "msr fpsr, {status}", "msr fpcr, {control}",
            state = inout(reg) core::ptr::from_ref(state) => _, status = out(reg) _, control = out(reg) _,
            options(readonly, nostack),
        );
    }
}

pub fn thread_pointer() -> u64 {
    TPIDR_EL0.get()
}

pub fn set_thread_pointer(address: u64) -> Result<()> {
    TPIDR_EL0.set(address);
    Ok(())
}

/// A thread that is not running.
#[repr(C)]
pub struct Context {
    sp: u64,
    pc: u64,
    role: Role,
    thread_pointer: u64,
    fp: FpState,
}

impl Context {
    pub fn new(stack: Range<u64>, start: extern "C" fn() -> !, role: Role) -> Self {
        Self {
            sp: stack.end,
            pc: start as usize as u64,
            role,
            thread_pointer: 0,
            fp: FpState::default(),
        }
    }
}

/// Runs instructions that come back with only SP intact. X19 and X29, which the compiler does not
/// let go of, are kept on the stack.
macro_rules! clobbering_all {
    ([$($instruction:expr),* $(,)?], $($operands:tt)*) => {
        core::arch::asm!(
            "stp x19, x29, [sp, #-16]!", $($instruction,)* "ldp x19, x29, [sp], #16",
            $($operands)*
            lateout("x20") _, lateout("x21") _, lateout("x22") _, lateout("x23") _, lateout("x24") _,
            lateout("x25") _, lateout("x26") _, lateout("x27") _, lateout("x28") _, clobber_abi("C"),
        )
    };
}

pub(super) use clobbering_all;

/// Stops the thread of `from`, and continues that of `to`.
///
/// # Safety
///
/// Interrupts are masked, `from` is the running thread's, and nobody else is using either.
#[inline]
pub unsafe fn switch(_: &Core, from: *mut Context, to: *mut Context) {
    const { assert!(offset_of!(Context, sp) == 0 && offset_of!(Context, pc) == 8) };
    // SAFETY: the caller vouches for both. Every register is saved here or declared clobbered.
    unsafe {
        let (old, new) = (&mut *from, &*to);
        if old.role == Role::Program {
            save_fp(&mut old.fp);
            old.thread_pointer = TPIDR_EL0.get();
        }
        if new.role == Role::Program {
            load_untrusted_fp(&new.fp);
            TPIDR_EL0.set(new.thread_pointer);
        }
        clobbering_all!(
            [
                // TLB and cache maintenance that the thread began must end before it can move.
                "dsb ish",
                "mov x2, sp", "adr x3, 2f", "stp x2, x3, [x0]",
                "ldp x2, x3, [x1]", "mov sp, x2", "mov x29, #0", "mov x30, #0", "br x3",
                "2:",
            ],
            in("x0") from, in("x1") to,
        );
    }
}
