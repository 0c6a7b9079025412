//! Control-flow protection for domains: signed return addresses (PAC) and landing pads (BTI).
//!
//! Domains sign with key B. A program could sign with it too, and so forge their addresses. So the
//! secret is in the key's registers only while the lower half is empty, when nothing can run at
//! EL0, and these domains are entered with it empty.

use super::paging;
use crate::memory::Root;
use core::arch::asm;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use spin::Once;

static IN_USE: AtomicBool = AtomicBool::new(false);
static SECRET: Once<[u64; 2]> = Once::new();

/// Has domains that are loaded and cores that start from now on protected, or names what is missing.
pub fn enable() -> Result<(), &'static str> {
    let (instructions, more_instructions, features): (u64, u64, u64);
    // SAFETY: it only reads registers. The second is ID_AA64ISAR2_EL1, which is zero if unknown.
    unsafe {
        asm!(
            "mrs {}, id_aa64isar1_el1", "mrs {}, s3_0_c0_c6_2", "mrs {}, id_aa64pfr1_el1",
            out(reg) instructions, out(reg) more_instructions, out(reg) features, options(nomem, nostack),
        );
    }
    // Each of the three algorithms has a field.
    if instructions & 0xff0 == 0 && more_instructions & 0xf000 == 0 {
        return Err("FEAT_PAuth");
    }
    if features & 0xf == 0 {
        return Err("FEAT_BTI");
    }
    let seed = super::entropy().ok_or("a random seed in its device tree")?;
    // Folded, so that the key does not give away the seed of the system's generator.
    let word = |index: usize| u64::from_le_bytes(seed.as_chunks().0[index]);
    SECRET.call_once(|| [word(0) ^ word(2), word(1) ^ word(3)]);
    IN_USE.store(true, Relaxed);
    Ok(())
}

#[inline]
pub fn in_use() -> bool {
    IN_USE.load(Relaxed)
}

pub fn init_core() {
    const KEY_B: u64 = 1 << 30;
    /// `pacibsp` is no landing pad for a jump, only for a call.
    const STRICT_PADS: u64 = 1 << 36;
    if in_use() {
        load_key(paging::empty_root());
        // SAFETY: the kernel's own code signs nothing, and its pages are not guarded.
        unsafe {
            asm!(
                "mrs {0}, sctlr_el1", "orr {0}, {0}, {1}", "msr sctlr_el1, {0}", "isb",
                out(reg) _, in(reg) KEY_B | STRICT_PADS, options(nostack, preserves_flags),
            );
        }
    }
}

/// Sets the key that goes with `root`. An `isb` must follow.
#[cold]
pub fn load_key(root: Root) {
    let [low, high] =
        if root.bits() == paging::empty_root().bits() { *SECRET.wait() } else { [0; 2] };
    // SAFETY: these are APIBKeyLo_EL1 and APIBKeyHi_EL1, which the kernel's own code does not use.
    unsafe {
        asm!("msr s3_0_c2_c1_2, {}", "msr s3_0_c2_c1_3, {}", in(reg) low, in(reg) high, options(nostack, preserves_flags));
    }
}

/// A return address from a unit's stack, less any signature.
pub fn without_signature(address: u64) -> u64 {
    /// A signature leaves this bit as it was, and replaces those around it.
    const UPPER_HALF: u64 = 1 << 55;
    if address & UPPER_HALF != 0 { address | 0xffff << 48 } else { address }
}
