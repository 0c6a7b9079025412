//! The Rust side of `entry.s`.

use super::tables::{KERNEL_CODE, USER_CODE, USER_DATA};
use super::{ENTRY_TOP, KERNEL_SP, SCRATCH, apic, copy, domain};
use crate::call::{self, Next};
use crate::report::Site;
use crate::trap::{self, Cause};
use core::arch::{asm, global_asm};
use core::mem::offset_of;
use mortise_service::programs::{Exception, PageFault, Registers};
use mortise_service::system::Permissions;
use x86_64::VirtAddr;
use x86_64::registers::control::Cr2;
use x86_64::registers::model_specific::{LStar, SFMask, Star};
use x86_64::registers::rflags::RFlags;

pub const VECTORS: usize = 128;

/// The flags that a program may choose: arithmetic, trap, direction, alignment check and ID.
const USER_FLAGS: u64 = 0x24_0dd5;
/// Interrupts on, and the bit that is always set.
const FORCED_FLAGS: u64 = 0x202;

const GENERAL_REGISTERS: usize = offset_of!(Registers, rip) / 8;

#[repr(C)]
struct TrapFrame {
    /// The interrupted rights, twice to keep the stack aligned. Zero but in a domain.
    rights: [u64; 2],
    /// In the order of [`Registers`].
    general: [u64; GENERAL_REGISTERS],
    vector: u64,
    error: u64,
    rip: u64,
    cs: u64,
    rflags: u64,
    rsp: u64,
    ss: u64,
}

global_asm!(
    include_str!("entry.s"),
    kernel_sp = const KERNEL_SP,
    scratch = const SCRATCH,
    entry_top = const ENTRY_TOP,
    rip = const offset_of!(Registers, rip),
    rflags = const offset_of!(Registers, rflags),
    rsp = const offset_of!(Registers, rsp),
    rcx = const offset_of!(Registers, rcx),
    r11 = const offset_of!(Registers, r11),
    user_code = const USER_CODE,
    user_data = const USER_DATA,
    vectors = const VECTORS,
    pkrs = const domain::PKRS,
    leave = const Next::LEAVE_BIT,
    frame_bytes = const size_of::<TrapFrame>(),
    frame_vector = const offset_of!(TrapFrame, vector),
    frame_cs = const offset_of!(TrapFrame, cs),
    frame_rsp = const offset_of!(TrapFrame, rsp),
    from_process = sym call::from_process,
    trap = sym handle_trap,
);

unsafe extern "C" {
    safe static mortise_stubs: [[u8; 16]; VECTORS];
    safe static mortise_syscall: [u8; 0];
}

pub fn stub(vector: usize) -> u64 {
    mortise_stubs[vector].as_ptr() as u64
}

pub fn init_core() {
    // SAFETY: SYSRET takes its selectors 8 and 16 above the base, as `tables` lays them out.
    unsafe { Star::write_raw(USER_DATA - 8, KERNEL_CODE) };
    LStar::write(VirtAddr::from_ptr(mortise_syscall.as_ptr()));
    SFMask::write(
        RFlags::INTERRUPT_FLAG
            | RFlags::TRAP_FLAG
            | RFlags::DIRECTION_FLAG
            | RFlags::ALIGNMENT_CHECK
            | RFlags::NESTED_TASK,
    );
}

fn cause(vector: u8, error: u64) -> Cause {
    const WRITE: u64 = 1 << 1;
    const FETCH: u64 = 1 << 4;
    Cause::Exception(match vector {
        32.. => return Cause::Interrupt(apic::acknowledge(vector)),
        14 => {
            let access = match error {
                _ if error & FETCH != 0 => Permissions::EXECUTE,
                _ if error & WRITE != 0 => Permissions::WRITE,
                _ => Permissions::READ,
            };
            return Cause::PageFault(PageFault { address: Cr2::read_raw(), access });
        }
        0 => Exception::Division,
        1 | 3 => Exception::Breakpoint,
        6 => Exception::IllegalInstruction,
        16 | 19 => Exception::FloatingPoint,
        17 => Exception::Misaligned,
        _ => Exception::Protection,
    })
}

extern "C" fn handle_trap(frame: &mut TrapFrame) -> Next {
    let in_user_mode = frame.cs & 3 != 0;
    let cause = cause(frame.vector as u8, frame.error);
    let site =
        Site { pc: Some(frame.rip), frame_pointer: frame.general[offset_of!(Registers, rbp) / 8] };
    if in_user_mode || frame.rights[0] != 0 {
        return trap::in_unit(cause, site);
    }
    match (cause, copy::recovery(frame.rip)) {
        (Cause::PageFault(_), Some(rip)) => frame.rip = rip,
        _ => trap::in_kernel(cause, site),
    }
    Next::CONTINUE
}

/// Calls `$routine` of `entry.s` with `$tag` beside the return address, and gives what is in RAX.
macro_rules! leave_kernel {
    ($routine:literal, $tag:literal, $($operands:tt)*) => {{
        let result: u64;
        asm!(
            "push rbp",
            "push rbx",
            "push gs:[{kernel_sp}]",
            concat!("push ", $tag),
            concat!("call ", $routine),
            "pop rbx",
            "pop gs:[{kernel_sp}]",
            "pop rbx",
            "pop rbp",
            kernel_sp = const KERNEL_SP,
            $($operands)*,
            lateout("rax") result, lateout("r12") _, lateout("r13") _, lateout("r14") _, lateout("r15") _,
            clobber_abi("C"),
        );
        result
    }};
}

/// Runs a program until its next trap.
///
/// # Safety
///
/// Interrupts are masked, and the loaded address space is the program's.
#[inline(always)]
pub unsafe fn run_program(registers: &mut Registers) -> Cause {
    // Returning to an address that is not canonical would fault in the kernel.
    if registers.rip >> 47 != 0 {
        return Cause::Exception(Exception::Protection);
    }
    registers.rflags = registers.rflags & USER_FLAGS | FORCED_FLAGS;
    // SAFETY: the program comes back by a `ret` on this stack, with every register declared clobbered.
    match unsafe { leave_kernel!("mortise_run_program", "rdi", in("rdi") registers) } {
        0 => Cause::Syscall,
        trap => cause(trap as u8, trap >> 32),
    }
}

/// Runs a process from `entry` until it replies or dies, and returns the status.
///
/// # Safety
///
/// Interrupts are masked, the loaded address space is the process's, and `entry` is canonical.
#[inline(always)]
pub unsafe fn enter_process(entry: u64, inbox: u64, sp: u64) -> u16 {
    // SAFETY: as in `run_program`.
    unsafe {
        leave_kernel!("mortise_enter_process", "0", in("rdi") inbox, in("rsi") sp, in("rcx") entry)
            as u16
    }
}
