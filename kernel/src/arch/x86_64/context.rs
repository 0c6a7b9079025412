//! Switching threads, and the registers that only programs use.

use super::paging;
use crate::cpu::Core;
use crate::thread::Role;
use core::arch::asm;
use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use mortise_service::programs::FpState;
use mortise_service::system::Space;
use mortise_service::{Error, Result};
use x86_64::VirtAddr;
use x86_64::registers::control::{Cr4, Cr4Flags};
use x86_64::registers::model_specific::FsBase;
use x86_64::registers::xcontrol::{XCr0, XCr0Flags};

const MXCSR: Range<usize> = 24..28;
const XSAVE_HEADER: Range<usize> = 512..576;

/// The state that XSAVE handles, or zero where there is only FXSAVE.
static COMPONENTS: AtomicU64 = AtomicU64::new(0);

pub fn init_core() {
    let features = core::arch::x86_64::__cpuid(1).ecx;
    let (has_xsave, has_avx) = (features >> 26 & 1 != 0, features >> 28 & 1 != 0);
    // SAFETY: the processor has what is enabled, and `FpState` has room for it.
    unsafe {
        Cr4::update(|flags| *flags |= Cr4Flags::OSFXSR | Cr4Flags::OSXMMEXCPT_ENABLE);
        if has_xsave && has_avx {
            let components = XCr0Flags::X87 | XCr0Flags::SSE | XCr0Flags::AVX;
            Cr4::update(|flags| *flags |= Cr4Flags::OSXSAVE);
            XCr0::write(components);
            COMPONENTS.store(components.bits(), Relaxed);
        }
    }
}

pub fn save_fp(state: &mut FpState) {
    // SAFETY: the area is large enough, and aligned.
    unsafe {
        match COMPONENTS.load(Relaxed) {
            0 => asm!("fxsave64 [{}]", in(reg) state, options(nostack, preserves_flags)),
            all => {
                asm!("xsave64 [{}]", in(reg) state, in("rax") all, in("rdx") 0u64, options(nostack, preserves_flags))
            }
        }
    }
}

/// `state` has no reserved bit set.
unsafe fn load_fp(state: &FpState) {
    // SAFETY: the caller vouches for the contents, and the kernel does not use these registers.
    unsafe {
        match COMPONENTS.load(Relaxed) {
            0 => asm!("fxrstor64 [{}]", in(reg) state, options(readonly, nostack, preserves_flags)),
            all => {
                asm!("xrstor64 [{}]", in(reg) state, in("rax") all, in("rdx") 0u64, options(readonly, nostack, preserves_flags))
            }
        }
    }
}

pub fn load_untrusted_fp(state: &FpState) {
    #[cold]
    fn mend_and_load(mut state: FpState) {
        state.0[MXCSR][2..].fill(0);
        state.0[XSAVE_HEADER][1..].fill(0);
        state.0[XSAVE_HEADER][0] &= COMPONENTS.load(Relaxed) as u8;
        // SAFETY: the bits that could fault were just cleared.
        unsafe { load_fp(&state) }
    }

    let (header, _) = state.0[XSAVE_HEADER].as_chunks::<8>();
    let mut words = header.iter().map(|&word| u64::from_le_bytes(word));
    let unknown = words.next().unwrap_or(0) & !COMPONENTS.load(Relaxed);
    if words.fold(unknown, |all, word| all | word) == 0 && state.0[MXCSR][2..] == [0; 2] {
        // SAFETY: none of the bits that could fault is set.
        unsafe { load_fp(state) }
    } else {
        mend_and_load(state.clone());
    }
}

pub fn thread_pointer() -> u64 {
    FsBase::read().as_u64()
}

pub fn set_thread_pointer(address: u64) -> Result<()> {
    (address < Space::END).then(|| FsBase::write(VirtAddr::new(address))).ok_or(Error::PERM)
}

/// A thread that is not running.
pub struct Context {
    sp: u64,
    pc: u64,
    kernel_sp: u64,
    stack: Range<u64>,
    /// The cores, one bit each, that have forgotten the previous owner of its stack's addresses.
    flushed_on: u8,
    role: Role,
    thread_pointer: VirtAddr,
    fp: FpState,
}

impl Context {
    pub fn new(stack: Range<u64>, start: extern "C" fn() -> !, role: Role) -> Self {
        // A function expects a return address on the stack. The stack is zeroed, so that is null.
        let (sp, pc) = (stack.end.wrapping_sub(8), start as usize as u64);
        Self {
            sp,
            pc,
            kernel_sp: 0,
            stack,
            flushed_on: 0,
            role,
            thread_pointer: VirtAddr::zero(),
            fp: FpState::default(),
        }
    }
}

/// Stops the thread of `from`, and continues that of `to`.
///
/// # Safety
///
/// Interrupts are masked, `from` is the running thread's, and nobody else is using either.
#[inline]
pub unsafe fn switch(core: &Core, from: *mut Context, to: *mut Context) {
    // SAFETY: the caller vouches for both. Every register is saved here or declared clobbered.
    unsafe {
        let (old, new) = (&mut *from, &mut *to);
        if old.role == Role::Program {
            save_fp(&mut old.fp);
            old.thread_pointer = FsBase::read();
        }
        if new.role == Role::Program {
            load_fp(&new.fp);
            FsBase::write(new.thread_pointer);
        }
        if new.flushed_on >> core.index & 1 == 0 {
            new.flushed_on |= 1 << core.index;
            paging::flush_pages_here(new.stack.clone());
        }
        old.kernel_sp = core.arch.kernel_sp.load(Relaxed);
        core.arch.kernel_sp.store(new.kernel_sp, Relaxed);
        asm!(
            "push rbp",
            "push rbx",
            "lea rax, [rip + 2f]",
            "mov [rdi + {pc}], rax",
            "mov [rdi + {sp}], rsp",
            "mov rsp, [rsi + {sp}]",
            "xor ebp, ebp",
            "jmp [rsi + {pc}]",
            "2:",
            "pop rbx",
            "pop rbp",
            sp = const offset_of!(Context, sp),
            pc = const offset_of!(Context, pc),
            in("rdi") from, in("rsi") to,
            lateout("r12") _, lateout("r13") _, lateout("r14") _, lateout("r15") _, clobber_abi("C"),
        );
    }
}
