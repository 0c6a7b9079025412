//! The Rust side of `entry.s`.

use super::context::clobbering_all;
use super::{gic, monitor};
use crate::call::{self, Next};
use crate::report::Site;
use crate::trap::{self, Cause};
use aarch64_cpu::registers::{ESR_EL1, FAR_EL1, Readable, VBAR_EL1, Writeable};
use core::arch::global_asm;
use mortise_service::programs::{Exception, PageFault, Registers};
use mortise_service::system::Permissions;

/// The exception class of `svc`.
const SUPERVISOR_CALL: u64 = 0x15;

global_asm!(
    include_str!("entry.s"),
    frame_bytes = const size_of::<Registers>(),
    supervisor_call = const SUPERVISOR_CALL,
    open = const super::copy::MARK_BIT,
    leave = const Next::LEAVE_BIT,
    from_process = sym call::from_process,
    trap = sym handle_trap,
);

unsafe extern "C" {
    safe static mortise_vectors: [u8; 0];
}

pub fn init_core() {
    super::copy::init_core();
    VBAR_EL1.set(mortise_vectors.as_ptr() as u64);
    aarch64_cpu::asm::barrier::isb(aarch64_cpu::asm::barrier::SY);
}

/// Decodes the trap that just happened. `kind` is zero unless it was an interrupt.
#[inline(always)]
fn cause(kind: u64) -> Cause {
    if kind != 0 {
        return Cause::Interrupt(gic::acknowledge());
    }
    match ESR_EL1.get() {
        syndrome if syndrome >> 26 & 0x3f == SUPERVISOR_CALL => Cause::Syscall,
        syndrome => exception(syndrome),
    }
}

fn exception(syndrome: u64) -> Cause {
    const WRITE: u64 = 1 << 6;
    const CACHE_MAINTENANCE: u64 = 1 << 8;
    const ALIGNMENT: u64 = 0x21;
    /// Lower fault codes are about translation and permissions.
    const EXTERNAL: u64 = 0x10;
    let fault = |access| Cause::PageFault(PageFault { address: FAR_EL1.get(), access });
    Cause::Exception(match (syndrome >> 26 & 0x3f, syndrome & 0x3f) {
        (0x20 | 0x21, ..EXTERNAL) => return fault(Permissions::EXECUTE),
        (0x24 | 0x25, ..EXTERNAL) if syndrome & (WRITE | CACHE_MAINTENANCE) == WRITE => {
            return fault(Permissions::WRITE);
        }
        (0x24 | 0x25, ..EXTERNAL) => return fault(Permissions::READ),
        // A watchpoint. Its direction bit cannot be relied on.
        (0x34 | 0x35, _) => return fault(Permissions::READ | Permissions::WRITE),
        (0x24 | 0x25, ALIGNMENT) | (0x22 | 0x26, _) => Exception::Misaligned,
        (0x20 | 0x21 | 0x24 | 0x25, _) => Exception::Protection,
        (monitor::REFUSED, class) => {
            monitor::report(class);
            Exception::Protection
        }
        // A branch that missed its landing pad, or an address with the wrong signature.
        (0x0d | 0x1c, _) => Exception::Protection,
        (0x2c, _) => Exception::FloatingPoint,
        (0x30..=0x33 | 0x3c, _) => Exception::Breakpoint,
        _ => Exception::IllegalInstruction,
    })
}

extern "C" fn handle_trap(frame: &Registers, kind: u64) -> Next {
    /// The mode of EL1 on its own stack.
    const KERNEL_MODE: u64 = 0b0101;
    let (cause, site) = (cause(kind), Site { pc: Some(frame.pc), frame_pointer: frame.x[29] });
    if frame.pstate & 0xf != KERNEL_MODE {
        return trap::in_unit(cause, site);
    }
    trap::in_kernel(cause, site);
    Next::CONTINUE
}

/// Runs a program until its next trap.
///
/// # Safety
///
/// Interrupts are masked, and the loaded address space is the program's.
#[inline(always)]
pub unsafe fn run_program(registers: &mut Registers) -> Cause {
    let kind: u64;
    // SAFETY: the program comes back to this call, with every register declared clobbered.
    unsafe {
        clobbering_all!(["bl mortise_run_program"], inlateout("x0") core::ptr::from_mut(registers) => kind,)
    };
    cause(kind)
}

/// Runs a process from `entry` until it replies or dies, and returns the status.
///
/// # Safety
///
/// Interrupts are masked, and the loaded address space is the process's.
#[inline(always)]
pub unsafe fn enter_process(entry: u64, inbox: u64, sp: u64) -> u16 {
    let status: u64;
    // SAFETY: as in `run_program`.
    unsafe {
        clobbering_all!(["bl mortise_enter_process"], inlateout("x0") inbox => status, in("x1") sp, in("x2") entry,)
    };
    status as u16
}
