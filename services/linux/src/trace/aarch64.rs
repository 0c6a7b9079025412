//! What a tracer sees of an AArch64 thread. The module for x86_64 has the same items.

use super::Processor;
use mortise_service::Result;
use mortise_service::programs::{Exit, Registers};
use zerocopy::IntoBytes;

pub const AUDIT_ARCH: u32 = linux_raw_sys::ptrace::AUDIT_ARCH_AARCH64;
/// The debug hardware guards domains.
pub const CAN_STEP: bool = false;
/// The size of `struct user_pt_regs`, in words.
pub const GENERAL_WORDS: usize = 34;
/// The size of `struct user_fpsimd_state`.
pub const FP_BYTES: usize = 528;

const VECTOR_BYTES: usize = 512;

/// No thread is asked to step.
pub fn step(registers: &mut Registers, run: impl FnOnce(&mut Registers) -> Exit) -> Exit {
    run(registers)
}

/// The register of the result still holds the first argument.
pub fn show_entry(_: &mut Registers, _result: u64) {}

pub fn set_syscall_number(registers: &mut Registers, number: i64) {
    registers.x[8] = number.cast_unsigned();
}

impl Processor {
    pub fn general(&self) -> [u64; GENERAL_WORDS] {
        let Registers { x, sp, pc, pstate } = self.registers;
        core::array::from_fn(|index| {
            x.get(index).copied().unwrap_or_else(|| [sp, pc, pstate][index - x.len()])
        })
    }

    pub fn set_general(&mut self, words: [u64; GENERAL_WORDS]) -> Result<()> {
        let [x @ .., sp, pc, pstate] = words;
        self.registers = Registers { x, sp, pc, pstate };
        Ok(())
    }

    pub fn floating_point(&self) -> [u8; FP_BYTES] {
        let (mut bytes, state) = ([0; FP_BYTES], &self.fp_state);
        let (vectors, rest) = bytes.split_at_mut(VECTOR_BYTES);
        vectors.copy_from_slice(state.v.as_bytes());
        rest.copy_from_slice([state.fpsr, state.fpcr, 0, 0].as_bytes());
        bytes
    }

    pub fn set_floating_point(&mut self, bytes: &[u8; FP_BYTES]) {
        let ((vectors, rest), mut words) = (bytes.split_at(VECTOR_BYTES), [0u32; 4]);
        self.fp_state.v.as_mut_bytes().copy_from_slice(vectors);
        words.as_mut_bytes().copy_from_slice(rest);
        [self.fp_state.fpsr, self.fp_state.fpcr, _, _] = words;
    }
}
