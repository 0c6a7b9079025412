//! Linux's conventions on AArch64.

use super::{Handling, Saved};
use crate::signal::{Siginfo, SignalSet, StackRecord};
use crate::task::Task;
use crate::user::UserAddr;
use core::mem::offset_of;
use linux_raw_sys::general::SA_RESTORER;
use mortise_service::programs::{FpState, Registers};
use mortise_service::{Error, Result};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// The machine's name in `uname`.
pub const MACHINE: &str = "aarch64";
pub const MIN_SIGNAL_STACK_BYTES: u64 = 5120;
/// What a function may use below its stack pointer.
pub const RED_ZONE_BYTES: u64 = 0;
/// The most that calling a handler takes of its stack, alignment included.
pub const HANDLER_FRAME_BYTES: u64 = (RECORDS + RECORDS_BYTES + 32) as u64;
pub const ILLEGAL_INSTRUCTION_CODE: u32 = linux_raw_sys::general::ILL_ILLOPC;
/// How far the program counter has passed a syscall.
const SYSCALL_BYTES: u64 = 4;

const FRAME_POINTER: usize = 29;
const LINK: usize = 30;
const FP_MAGIC: u32 = 0x4650_8001;
/// The room for records at the end of `struct sigcontext`.
const RECORDS_BYTES: usize = 4096;

pub fn syscall_number(registers: &Registers) -> usize {
    registers.x[8] as u32 as usize
}

pub fn syscall_arguments(registers: &Registers) -> [u64; 6] {
    core::array::from_fn(|index| registers.x[index])
}

/// The register that takes a syscall's result.
pub fn syscall_result(registers: &mut Registers) -> &mut u64 {
    &mut registers.x[0]
}

/// Has the program repeat a syscall whose result has not been stored.
pub fn repeat_syscall(registers: &mut Registers) {
    registers.pc = registers.pc.wrapping_sub(SYSCALL_BYTES);
}

/// Sorts the last two arguments of `clone` into the child's id word and its thread pointer.
pub fn clone_arguments(fourth: u64, fifth: u64) -> (UserAddr, u64) {
    (UserAddr(fifth), fourth)
}

pub fn program_counter(registers: &Registers) -> u64 {
    registers.pc
}

pub fn stack_pointer(registers: &Registers) -> u64 {
    registers.sp
}

pub fn set_stack_pointer(registers: &mut Registers, pointer: u64) {
    registers.sp = pointer;
}

/// The registers of a new program.
pub fn initial_registers(entry: u64, stack: u64) -> Registers {
    Registers { pc: entry, sp: stack, ..Registers::default() }
}

/// `struct rt_sigframe`, as far as it is used. Its only record is that of the FP state.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Frame {
    info: Siginfo,
    // `struct ucontext`.
    flags: u64,
    link: u64,
    stack: StackRecord,
    mask: SignalSet,
    unused: [u64; 16],
    // `struct sigcontext`.
    fault_address: u64,
    x: [u64; 31],
    sp: u64,
    pc: u64,
    pstate: u64,
    padding: u64,
    // `struct fpsimd_context`.
    fp_magic: u32,
    fp_bytes: u32,
    fpsr: u32,
    fpcr: u32,
    v: [u128; 32],
    /// The empty record that ends the list.
    end: [u64; 2],
}

const RECORDS: usize = offset_of!(Frame, fp_magic);
const FP_BYTES: u32 = (offset_of!(Frame, end) - RECORDS) as u32;
const _: () = assert!(offset_of!(Frame, fault_address) == 304 && RECORDS == 592 && FP_BYTES == 528);

/// Saves the processor's state on the program's stack, and sets it up to call a handler.
pub fn enter_handler(task: &mut Task, handling: &Handling) -> Result<()> {
    let Handling { info, action, stack_top, saved } = handling;
    let Registers { x, sp, pc, pstate } = task.registers;
    // A frame record lets a debugger walk from the handler to the interrupted code.
    let record = stack_top.wrapping_sub(16) & !15;
    task.write(UserAddr(record), &[x[FRAME_POINTER], x[LINK]])?;

    let FpState { v, fpsr, fpcr } = task.shim.peers.programs.fp_state();
    let frame = Frame {
        info: (*info).into(),
        stack: saved.stack,
        mask: saved.mask,
        fault_address: info.fault_address(),
        x,
        sp,
        pc,
        pstate,
        fp_magic: FP_MAGIC,
        fp_bytes: FP_BYTES,
        fpsr,
        fpcr,
        v,
        ..Frame::new_zeroed()
    };
    let address = record.wrapping_sub((RECORDS + RECORDS_BYTES) as u64);
    task.write(UserAddr(address), &frame)?;

    let sigreturn = task.memory.sigreturn_address(&task.cx);
    let registers = &mut task.registers;
    registers.x[0] = info.signal.number().into();
    registers.x[1] = address + offset_of!(Frame, info) as u64;
    registers.x[2] = address + offset_of!(Frame, flags) as u64;
    registers.x[FRAME_POINTER] = record;
    registers.x[LINK] = if action.has(SA_RESTORER) { action.restorer } else { sigreturn };
    (registers.sp, registers.pc) = (address, action.handler);
    Ok(())
}

/// Restores the processor's state from the frame of a handler that has returned.
pub fn leave_handler(task: &mut Task) -> Result<Saved> {
    let address = task.registers.sp;
    let frame: Frame = task.read(UserAddr(address))?;
    if !address.is_multiple_of(16) || (frame.fp_magic, frame.fp_bytes) != (FP_MAGIC, FP_BYTES) {
        return Err(Error::INVAL);
    }
    let Frame { x, sp, pc, pstate, v, fpsr, fpcr, mask, stack, .. } = frame;
    task.shim.peers.programs.set_fp_state(&FpState { v, fpsr, fpcr });
    task.registers = Registers { x, sp, pc, pstate };
    Ok(Saved { mask, stack })
}
