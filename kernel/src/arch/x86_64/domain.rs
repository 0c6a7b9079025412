//! Domains, by supervisor protection keys. Every page of the kernel's half has a key, and the PKRS
//! register says which keys may be used. The kernel runs with PKRS zero, which allows all.

use super::KERNEL_SP;
use crate::call::{self, Next};
use crate::cpu::Core;
use core::arch::{asm, global_asm};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

pub const PKRS: u32 = 0x6e1;

// Key 0 is the kernel's, and that of the direct map.
pub const TABLES_KEY: u8 = 1;
pub const ENTRY_STACKS_KEY: u8 = 2;
pub const FIRST_DOMAIN_KEY: u8 = 3;

static IN_USE: AtomicBool = AtomicBool::new(false);

/// Has cores that start from now on enforce domains, or names what the processor lacks.
pub fn enable_domains() -> Result<(), &'static str> {
    let has_pks = core::arch::x86_64::__cpuid_count(7, 0).ecx >> 31 != 0;
    IN_USE.store(has_pks, Relaxed);
    has_pks.then_some(()).ok_or("PKS (supervisor protection keys)")
}

pub fn in_use() -> bool {
    IN_USE.load(Relaxed)
}

/// SMAP is always on, and return addresses are never signed.
pub const DOMAINS_MAY_NEED_COVER: bool = false;

pub fn can_hide_programs() -> bool {
    true
}

pub struct Domain {
    /// Two bits a key: the lower forbids access, the upper writing.
    rights: u32,
}

impl Domain {
    pub fn new(slot: u8) -> Self {
        let allow = |key: u8, bits: u32| bits << (2 * key);
        Self {
            rights: !(allow(FIRST_DOMAIN_KEY + slot, 3)
                | allow(ENTRY_STACKS_KEY, 3)
                | allow(TABLES_KEY, 1)),
        }
    }
}

/// There is nothing to do early: the rights change on the very last step out.
#[inline(always)]
pub fn prepare_domain(_: &Core, _: &Domain) {}

/// Runs a domain from `entry` until it replies or dies, and returns the status.
///
/// # Safety
///
/// Interrupts are masked, and `sp` is an aligned address in a stack of the domain.
#[inline(always)]
pub unsafe fn enter_domain(domain: &Domain, entry: u64, inbox: u64, sp: u64) -> u16 {
    let status: u64;
    // SAFETY: the domain comes back by a `ret` on this stack, with every register declared clobbered.
    unsafe {
        asm!(
            "push rbp",
            "push rbx",
            "push gs:[{kernel_sp}]",
            "call mortise_enter_domain",
            "pop gs:[{kernel_sp}]",
            "pop rbx",
            "pop rbp",
            kernel_sp = const KERNEL_SP,
            inlateout("rax") u64::from(domain.rights) => status, in("rdi") inbox, in("rsi") sp, in("r8") entry,
            lateout("r12") _, lateout("r13") _, lateout("r14") _, lateout("r15") _, clobber_abi("C"),
        );
    }
    status as u16
}

global_asm!(
    ".global mortise_enter_domain",
    "mortise_enter_domain:",
    "    mov gs:[{kernel_sp}], rsp",
    "    mov rsp, rsi",
    "    mov ecx, {pkrs}",
    "    xor edx, edx",
    "    xor ebp, ebp",
    "    wrmsr",
    "    sti",
    "    call r8",

    // A C function of three arguments, called on the domain's stack and with its rights.
    ".pushsection .gate.call, \"ax\"",
    "    cli",
    "    mov r8, rdx",
    "    mov ecx, {pkrs}",
    "    rdmsr",
    "    mov r9d, eax",
    "    xor eax, eax",
    "    wrmsr",
    "    mov rcx, rsp",
    "    mov rsp, gs:[{kernel_sp}]",
    "    push rcx",
    "    push r9",
    "    mov rdx, r8",
    "    call {from_domain}",
    "    bt eax, {leave}",
    "    jc 2f",
    "    mov esi, eax",
    "    pop rax",
    "    pop rsp",
    "    mov ecx, {pkrs}",
    "    xor edx, edx",
    "    wrmsr",
    "    mov eax, esi",
    "    sti",
    "    ret",
    "2:  add rsp, 16",
    "    ret",
    ".popsection",

    // A C function of the status, which does not return to its caller.
    ".pushsection .gate.reply, \"ax\"",
    "    cli",
    "    mov ecx, {pkrs}",
    "    xor eax, eax",
    "    xor edx, edx",
    "    wrmsr",
    "    mov eax, edi",
    "    mov rsp, gs:[{kernel_sp}]",
    "    ret",
    ".popsection",
    kernel_sp = const KERNEL_SP,
    pkrs = const PKRS,
    leave = const Next::LEAVE_BIT,
    from_domain = sym call::from_domain,
);
