//! Copying to and from addresses that may have no page. It is the one place where SMAP is lifted.

use core::arch::{asm, global_asm};

global_asm!(
    ".global mortise_try_copy, mortise_copy_failed",
    "mortise_try_copy:",
    "    stac",
    "    mov rcx, rdx",
    "    shr rcx, 3",
    "    rep movsq",
    "    and edx, 7",
    "    mov ecx, edx",
    "    rep movsb",
    "    xor eax, eax",
    "mortise_copy_failed:",
    "    clac",
    "    ret",
);

unsafe extern "C" {
    safe static mortise_try_copy: [u8; 0];
    safe static mortise_copy_failed: [u8; 0];
}

/// Where to go on after a page fault at `rip`, if that is in [`try_copy`].
pub fn recovery(rip: u64) -> Option<u64> {
    let end = mortise_copy_failed.as_ptr() as u64;
    (mortise_try_copy.as_ptr() as u64..end).contains(&rip).then_some(end)
}

/// Copies bytes that others may be changing, and says whether every page was there.
///
/// # Safety
///
/// Interrupts are masked, and the caller may use whatever is mapped in both ranges.
#[inline(always)]
pub unsafe fn try_copy(to: *mut u8, from: *const u8, count: usize) -> bool {
    let failed: u32;
    // SAFETY: the caller vouches for the ranges, and a fault leads to the routine's own return.
    unsafe {
        asm!(
            "call mortise_try_copy",
            inout("eax") 1 => failed, inout("rdi") to => _, inout("rsi") from => _, inout("rdx") count => _, out("rcx") _,
        );
    }
    failed == 0
}
