//! Linux's conventions on x86_64.

use super::{Handling, Saved};
use crate::signal::{Siginfo, SignalSet, StackRecord};
use crate::task::Task;
use crate::user::UserAddr;
use core::mem::offset_of;
use linux_raw_sys::general::SA_RESTORER;
use mortise_service::programs::{FpState, Registers};
use mortise_service::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The machine's name in `uname`.
pub const MACHINE: &str = "x86_64";
pub const MIN_SIGNAL_STACK_BYTES: u64 = 2048;
/// What a function may use below its stack pointer.
pub const RED_ZONE_BYTES: u64 = 128;
/// The most that calling a handler takes of its stack, alignment included.
pub const HANDLER_FRAME_BYTES: u64 = (size_of::<Frame>() + XSAVE_BYTES + 96) as u64;
pub const ILLEGAL_INSTRUCTION_CODE: u32 = linux_raw_sys::general::ILL_ILLOPN;
/// How far the program counter has passed a syscall.
const SYSCALL_BYTES: u64 = 2;

const INTERRUPTS_ENABLED: u64 = 1 << 9;
/// The trap, direction and resume flags.
const CLEARED_FOR_HANDLERS: u64 = 1 << 8 | 1 << 10 | 1 << 16;
/// Linux's selectors for CS, GS, FS and SS.
const SELECTORS: [u16; 4] = [0x33, 0, 0, 0x2b];

/// Where FXSAVE leaves room for software to describe the state that follows.
const FP_DESCRIPTION: usize = 464;
const FXSAVE_BYTES: usize = 512;
const XSAVE_BYTES: usize = size_of::<FpState>();
const XSAVE_MAGIC: u32 = 0x4650_5853;
const XSAVE_END_MAGIC: u32 = 0x4650_5845;
/// The bits in XSAVE's header of the x87 and SSE state, and of those with AVX.
const LEGACY_FEATURES: u8 = 0b011;
const FEATURES: u32 = 0b111;
/// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: u64 = 0b111;

pub fn syscall_number(registers: &Registers) -> usize {
    registers.rax as u32 as usize
}

pub fn syscall_arguments(r: &Registers) -> [u64; 6] {
    [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9]
}

/// The register that takes a syscall's result.
pub fn syscall_result(registers: &mut Registers) -> &mut u64 {
    &mut registers.rax
}

/// Has the program repeat a syscall whose result has not been stored.
pub fn repeat_syscall(registers: &mut Registers) {
    registers.rip = registers.rip.wrapping_sub(SYSCALL_BYTES);
}

/// Sorts the last two arguments of `clone` into the child's id word and its thread pointer.
pub fn clone_arguments(fourth: u64, fifth: u64) -> (UserAddr, u64) {
    (UserAddr(fourth), fifth)
}

pub fn program_counter(registers: &Registers) -> u64 {
    registers.rip
}

pub fn stack_pointer(registers: &Registers) -> u64 {
    registers.rsp
}

pub fn set_stack_pointer(registers: &mut Registers, pointer: u64) {
    registers.rsp = pointer;
}

/// The registers of a new program.
pub fn initial_registers(entry: u64, stack: u64) -> Registers {
    Registers { rip: entry, rsp: stack, rflags: INTERRUPTS_ENABLED, ..Registers::default() }
}

/// `struct ucontext`, with its `struct sigcontext` spelt out.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct UserContext {
    flags: u64,
    link: u64,
    stack: StackRecord,
    general: [u64; 18],
    selectors: [u16; 4],
    error_code: u64,
    trap: u64,
    old_mask: SignalSet,
    fault_address: u64,
    fp_state: UserAddr,
    reserved: [u64; 8],
    mask: SignalSet,
}

/// `struct rt_sigframe`. The FP state lies above it.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Frame {
    return_address: u64,
    context: UserContext,
    info: Siginfo,
}

const _: () = assert!(offset_of!(UserContext, mask) == 296 && size_of::<Frame>() == 440);

/// The registers in the order of `struct sigcontext`.
#[rustfmt::skip]
fn general(r: &mut Registers) -> [&mut u64; 18] {
    [
        &mut r.r8, &mut r.r9, &mut r.r10, &mut r.r11, &mut r.r12, &mut r.r13, &mut r.r14, &mut r.r15,
        &mut r.rdi, &mut r.rsi, &mut r.rbp, &mut r.rbx, &mut r.rdx, &mut r.rax, &mut r.rcx,
        &mut r.rsp, &mut r.rip, &mut r.rflags,
    ]
}

/// Saves the processor's state on the program's stack, and sets it up to call a handler.
pub fn enter_handler(task: &mut Task, handling: &Handling) -> Result<()> {
    let Handling { info, action, stack_top, saved } = handling;
    if !action.has(SA_RESTORER) {
        return Err(Error::FAULT);
    }
    let fp_bytes = XSAVE_BYTES + size_of_val(&XSAVE_END_MAGIC);
    let fp_address = UserAddr(stack_top.wrapping_sub(fp_bytes as u64) & !63);
    let mut fp_state = task.shim.peers.programs.fp_state();
    let description = [XSAVE_MAGIC, fp_bytes as u32, FEATURES, 0, XSAVE_BYTES as u32];
    fp_state.0[FP_DESCRIPTION..][..size_of_val(&description)]
        .copy_from_slice(description.as_bytes());
    // A handler that edits the legacy registers expects them to be loaded.
    fp_state.0[FXSAVE_BYTES] |= LEGACY_FEATURES;
    task.write_bytes(fp_address, &fp_state.0)?;
    task.write(fp_address.offset(XSAVE_BYTES), &XSAVE_END_MAGIC)?;

    let context = UserContext {
        flags: CONTEXT_FLAGS,
        stack: saved.stack,
        general: general(&mut task.registers).map(|register| *register),
        selectors: SELECTORS,
        old_mask: saved.mask,
        fault_address: info.fault_address(),
        fp_state: fp_address,
        mask: saved.mask,
        ..UserContext::default()
    };
    // As after a call, the stack pointer is one word below a multiple of 16.
    let address = (fp_address.0.wrapping_sub(size_of::<Frame>() as u64) & !15).wrapping_sub(8);
    let frame = Frame { return_address: action.restorer, context, info: (*info).into() };
    task.write(UserAddr(address), &frame)?;

    task.shim.peers.programs.set_fp_state(&FpState::INITIAL);
    let registers = &mut task.registers;
    registers.rdi = info.signal.number().into();
    registers.rsi = address + offset_of!(Frame, info) as u64;
    registers.rdx = address + offset_of!(Frame, context) as u64;
    (registers.rax, registers.rsp, registers.rip) = (0, address, action.handler);
    registers.rflags &= !CLEARED_FOR_HANDLERS;
    Ok(())
}

/// Restores the processor's state from the frame of a handler that has returned.
pub fn leave_handler(task: &mut Task) -> Result<Saved> {
    let context: UserContext = task.read(UserAddr(task.registers.rsp))?;
    let mut fp_state = FpState::default();
    if !context.fp_state.is_null() {
        let (legacy, extended) = fp_state.0.split_at_mut(FXSAVE_BYTES);
        task.read_bytes(context.fp_state, legacy)?;
        if legacy[FP_DESCRIPTION..].starts_with(XSAVE_MAGIC.as_bytes()) {
            task.read_bytes(context.fp_state.offset(FXSAVE_BYTES), extended)?;
        } else {
            extended[0] = LEGACY_FEATURES;
        }
    }
    task.shim.peers.programs.set_fp_state(&fp_state);
    for (register, value) in general(&mut task.registers).into_iter().zip(context.general) {
        *register = value;
    }
    Ok(Saved { mask: context.mask, stack: context.stack })
}
