//! A native program's entry point. It takes over what the previous program left, lays the stack out
//! as Linux does, and goes on to the usual `_start`.

use crate::legacy::Legacy;
use crate::link::{CX, RUNNER};
use crate::{process, signals};
use alloc::vec::Vec;
use core::arch::{asm, global_asm};
use linux_raw_sys::auxvec;
use mortise_interfaces::processes::Change;
use mortise_native::{Runner, SIGNATURE, TRAP};
use mortise_service::PAGE_BYTES;

const REFUSAL: &str = "this is a native program of Mortise, for a board without the shim\n";
const CANNOT_RUN: u8 = 126;

// Linux answers the trap with a negative number, and it has left no arguments in the registers.
#[cfg(target_arch = "x86_64")]
global_asm!(
    ".pushsection .text.mortise_start, \"ax\"",
    ".quad {signature}",
    ".globl mortise_start",
    "mortise_start:",
    "mov eax, {trap}", "mov r12, rdi", "mov r13, rsi", "mov edi, 0xff", "syscall",
    "mov rdi, r12", "mov rsi, r13",
    "test rax, rax", "jns {begin}",
    "mov eax, 1", "mov edi, 2", "lea rsi, [rip + {refusal}]", "mov edx, {length}", "syscall",
    "mov eax, 231", "mov edi, {status}", "syscall",
    ".popsection",
    signature = const u64::from_le_bytes(SIGNATURE), trap = const TRAP, begin = sym begin,
    refusal = sym MESSAGE, length = const REFUSAL.len(), status = const CANNOT_RUN,
);

#[cfg(target_arch = "aarch64")]
global_asm!(
    ".pushsection .text.mortise_start, \"ax\"",
    ".balign 8",
    ".quad {signature}",
    ".globl mortise_start",
    "mortise_start:",
    "mov x8, {trap}", "mov x19, x0", "mov x20, x1", "mov x0, 0xff", "svc 0",
    "tbnz x0, 63, 1f",
    "mov x0, x19", "mov x1, x20", "b {begin}",
    "1: mov x8, 64", "mov x0, 2", "adrp x1, {refusal}", "add x1, x1, :lo12:{refusal}",
    "mov x2, {length}", "svc 0",
    "mov x8, 94", "mov x0, {status}", "svc 0",
    ".popsection",
    signature = const u64::from_le_bytes(SIGNATURE), trap = const TRAP, begin = sym begin,
    refusal = sym MESSAGE, length = const REFUSAL.len(), status = const CANNOT_RUN,
);

static MESSAGE: [u8; REFUSAL.len()] = *REFUSAL.as_bytes().first_chunk().unwrap();

/// As much of an ELF header as leads to the program headers.
#[repr(C)]
struct Header {
    _start: [u64; 4],
    headers_offset: u64,
    _middle: [u16; 7],
    header_bytes: u16,
    headers: u16,
}

unsafe extern "C" {
    safe static __ehdr_start: Header;
    fn _start() -> !;
}

unsafe extern "C" fn begin(legacy: *const u8, bytes: usize) -> ! {
    // SAFETY: the runner has put that many bytes above every frame of the first stack.
    let legacy = unsafe { core::slice::from_raw_parts(legacy, bytes) };
    let legacy = if legacy.is_empty() { Legacy::first().ok() } else { Legacy::decode(legacy) };
    let (Some(legacy), Ok(random)) = (legacy, RUNNER.random(CX)) else {
        process::end(Change::Exited(CANNOT_RUN))
    };
    legacy.take_over();
    signals::claim();

    let mut stack = Vec::from([legacy.arguments.len() as u64]);
    for list in [&legacy.arguments, &legacy.environment] {
        stack.extend(list.iter().map(|word| word.as_ptr() as u64).chain([0]));
    }
    let header = &__ehdr_start;
    for (key, value) in [
        (auxvec::AT_PHDR, &raw const *header as u64 + header.headers_offset),
        (auxvec::AT_PHENT, header.header_bytes.into()),
        (auxvec::AT_PHNUM, header.headers.into()),
        (auxvec::AT_PAGESZ, PAGE_BYTES as u64),
        (auxvec::AT_RANDOM, random.as_ptr() as u64),
        (auxvec::AT_NULL, 0),
    ] {
        stack.extend([key.into(), value]);
    }
    stack.resize(stack.len().next_multiple_of(2), 0);
    let words = stack.as_ptr_range();
    // SAFETY: this frame and the vector are never left, so what the words point to stays.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("and rsp, -16", "2: sub rsi, 8", "push qword ptr [rsi]", "cmp rsi, rdi", "jne 2b",
            "xor edx, edx", "jmp {}", sym _start, in("rdi") words.start, in("rsi") words.end,
            options(noreturn));
        #[cfg(target_arch = "aarch64")]
        asm!("2: ldp x2, x3, [x1, -16]!", "stp x2, x3, [sp, -16]!", "cmp x1, x0", "b.ne 2b",
            "b {}", sym _start, in("x0") words.start, in("x1") words.end, options(noreturn));
    }
}
