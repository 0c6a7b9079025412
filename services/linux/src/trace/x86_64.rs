//! What a tracer sees of an x86_64 thread. The module for AArch64 has the same items.

use super::Processor;
use mortise_service::programs::{Exit, Registers};
use mortise_service::system::Space;
use mortise_service::{Error, Result};

pub const AUDIT_ARCH: u32 = linux_raw_sys::ptrace::AUDIT_ARCH_X86_64;
pub const CAN_STEP: bool = true;
/// The size of `struct user_regs_struct`, in words.
pub const GENERAL_WORDS: usize = 27;
/// The size of `struct user_fpregs_struct`.
pub const FP_BYTES: usize = 512;

const TRAP_FLAG: u64 = 1 << 8;
/// Linux's selectors.
const CODE: u64 = 0x33;
const STACK: u64 = 0x2b;

/// Has `run` run one instruction.
pub fn step(registers: &mut Registers, run: impl FnOnce(&mut Registers) -> Exit) -> Exit {
    registers.rflags |= TRAP_FLAG;
    let exit = run(registers);
    registers.rflags &= !TRAP_FLAG;
    exit
}

/// Shows a syscall that has yet to be served as one that gives `result`.
pub fn show_entry(registers: &mut Registers, result: u64) {
    registers.rax = result;
}

pub fn set_syscall_number(registers: &mut Registers, number: i64) {
    registers.rax = number.cast_unsigned();
}

#[rustfmt::skip]
impl Processor {
    pub fn general(&self) -> [u64; GENERAL_WORDS] {
        let r = &self.registers;
        [
            r.r15, r.r14, r.r13, r.r12, r.rbp, r.rbx, r.r11, r.r10, r.r9, r.r8, r.rax, r.rcx, r.rdx,
            r.rsi, r.rdi, self.syscall.cast_unsigned(), r.rip, CODE, r.rflags, r.rsp, STACK,
            self.thread_pointer, 0, 0, 0, 0, 0,
        ]
    }

    /// The selectors and the base of GS cannot be changed, and trying gives `IO`.
    pub fn set_general(&mut self, words: [u64; GENERAL_WORDS]) -> Result<()> {
        let [
            r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi, syscall, rip,
            CODE, rflags, rsp, STACK, thread_pointer @ ..Space::END, 0, 0, 0, 0, 0,
        ] = words else { return Err(Error::IO) };
        self.registers = Registers {
            r15, r14, r13, r12, r11, r10, r9, r8, rbp, rdi, rsi, rdx, rcx, rbx, rax, rip, rflags, rsp,
        };
        (self.syscall, self.thread_pointer) = (syscall.cast_signed(), thread_pointer);
        Ok(())
    }
}

impl Processor {
    pub fn floating_point(&self) -> [u8; FP_BYTES] {
        core::array::from_fn(|index| self.fp_state.0[index])
    }

    pub fn set_floating_point(&mut self, bytes: &[u8; FP_BYTES]) {
        self.fp_state.0[..FP_BYTES].copy_from_slice(bytes);
        // XSAVE's header says that the x87 and SSE registers are to be loaded.
        self.fp_state.0[FP_BYTES] |= 0b11;
    }
}
