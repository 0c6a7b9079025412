//! What the auxiliary vector tells a program about the processor.

/// `AT_HWCAP`: the features in `edx` of CPUID's first leaf.
#[cfg(target_arch = "x86_64")]
pub fn capabilities() -> u64 {
    core::arch::x86_64::__cpuid(1).edx.into()
}

/// `AT_HWCAP`: FP, ASIMD, and the optional instructions that need no support from the kernel.
#[cfg(target_arch = "aarch64")]
pub fn capabilities() -> u64 {
    use aarch64_cpu::registers::{ID_AA64ISAR0_EL1, Readable};

    /// Linux's bit, the position of a field in the register, and the least that it must be.
    const FEATURES: [(u8, u8, u64); 14] = [
        (3, 4, 1),   // AES
        (4, 4, 2),   // PMULL
        (5, 8, 1),   // SHA1
        (6, 12, 1),  // SHA2
        (7, 16, 1),  // CRC32
        (8, 20, 2),  // ATOMICS
        (12, 28, 1), // ASIMDRDM
        (17, 32, 1), // SHA3
        (18, 36, 1), // SM3
        (19, 40, 1), // SM4
        (20, 44, 1), // ASIMDDP
        (21, 12, 2), // SHA512
        (23, 48, 1), // ASIMDFHM
        (27, 52, 1), // FLAGM
    ];
    let fields = ID_AA64ISAR0_EL1.get();
    let present = FEATURES.iter().filter(|(_, shift, least)| fields >> shift & 0xf >= *least);
    present.fold(0b11, |all, (bit, ..)| all | 1 << bit)
}
