//! Copying to and from addresses that may have no page. It is the one place where PAN is lifted.

use core::arch::asm;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

/// The bit of a saved state by which `entry.s` knows a fault to be this module's: PSTATE.UAO,
/// which nothing else sets and which `memcpy` is indifferent to.
pub const MARK_BIT: u32 = 23;

static IS_POSSIBLE: AtomicBool = AtomicBool::new(false);

pub fn init_core() {
    let features: u64;
    // SAFETY: it only reads ID_AA64MMFR2_EL1, which is zero where it is not implemented.
    unsafe { asm!("mrs {}, s3_0_c0_c7_2", out(reg) features, options(nomem, nostack)) };
    IS_POSSIBLE.store(super::can_hide_programs() && features >> 4 & 0xf != 0, Relaxed);
}

/// Copies bytes that others may be changing, and says whether every page was there. On a processor
/// older than Armv8.2 it always says no.
///
/// # Safety
///
/// Interrupts are masked, and the caller may use whatever is mapped in both ranges.
#[inline(always)]
pub unsafe fn try_copy(to: *mut u8, from: *const u8, count: usize) -> bool {
    if !IS_POSSIBLE.load(Relaxed) {
        return false;
    }
    let returned: *mut u8;
    // SAFETY: the caller vouches for the ranges. A fault makes `memcpy` return null.
    unsafe {
        asm!(
            ".arch_extension pan", ".inst 0xd500417f // msr uao, #1", "msr pan, #0",
            "bl memcpy",
            "msr pan, #1", ".inst 0xd500407f // msr uao, #0",
            inout("x0") to => returned, in("x1") from, in("x2") count, clobber_abi("C"),
        );
    }
    !returned.is_null()
}
