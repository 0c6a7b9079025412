//! `/proc/cpuinfo`. All cores are taken to be like the one that asks.

use core::fmt::{self, Write};

#[cfg(target_arch = "aarch64")]
pub fn describe(text: &mut impl Write, core: usize, _cores: usize) -> fmt::Result {
    writeln!(text, "processor\t: {core}\nFeatures\t: fp asimd\nCPU architecture: 8\n")
}

#[cfg(target_arch = "x86_64")]
pub fn describe(text: &mut impl Write, core: usize, cores: usize) -> fmt::Result {
    use core::arch::x86_64::__cpuid as cpuid;
    use zerocopy::IntoBytes;

    /// The features of leaf 1 that need nothing more of the kernel. Bits count from EDX into ECX.
    #[rustfmt::skip]
    const FEATURES: [(u8, &str); 20] = [
        (0, "fpu"), (4, "tsc"), (8, "cx8"), (15, "cmov"), (19, "clflush"), (23, "mmx"),
        (24, "fxsr"), (25, "sse"), (26, "sse2"), (32, "pni"), (33, "pclmulqdq"), (41, "ssse3"),
        (45, "cx16"), (51, "sse4_1"), (52, "sse4_2"), (54, "movbe"), (55, "popcnt"), (57, "aes"),
        (62, "rdrand"), (63, "hypervisor"),
    ];
    fn label(words: &[u32]) -> &str {
        str::from_utf8(words.as_bytes()).unwrap_or("unknown").trim_matches([' ', '\0'])
    }

    let (maker, kind) = (cpuid(0), cpuid(1));
    let brand =
        [2, 3, 4].map(|leaf| cpuid(0x8000_0000 + leaf)).map(|r| [r.eax, r.ebx, r.ecx, r.edx]);
    let family = (kind.eax >> 8 & 0xf) + (kind.eax >> 20 & 0xff);
    let model = kind.eax >> 4 & 0xf | kind.eax >> 12 & 0xf0;
    writeln!(text, "processor\t: {core}")?;
    writeln!(text, "vendor_id\t: {}", label(&[maker.ebx, maker.edx, maker.ecx]))?;
    writeln!(text, "cpu family\t: {family}\nmodel\t\t: {model}")?;
    writeln!(
        text,
        "model name\t: {}\nstepping\t: {}",
        label(brand.as_flattened()),
        kind.eax & 0xf
    )?;
    writeln!(
        text,
        "physical id\t: 0\nsiblings\t: {cores}\ncore id\t\t: {core}\ncpu cores\t: {cores}"
    )?;
    text.write_str("flags\t\t:")?;
    let present = u64::from(kind.ecx) << 32 | u64::from(kind.edx);
    for (_, name) in FEATURES.iter().filter(|(bit, _)| present >> bit & 1 != 0) {
        write!(text, " {name}")?;
    }
    writeln!(text, " syscall nx lm\nclflush size\t: {}\n", (kind.ebx >> 8 & 0xff) * 8)
}
