//! A program's processor state. The kernel's entry code relies on these layouts.

/// The general registers.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
#[expect(missing_docs, reason = "the processor's manual names them")]
pub struct Registers {
    pub r15: u64,
    pub r14: u64,
    pub r13: u64,
    pub r12: u64,
    pub r11: u64,
    pub r10: u64,
    pub r9: u64,
    pub r8: u64,
    pub rbp: u64,
    pub rdi: u64,
    pub rsi: u64,
    pub rdx: u64,
    pub rcx: u64,
    pub rbx: u64,
    pub rax: u64,
    pub rip: u64,
    pub rflags: u64,
    pub rsp: u64,
}

/// The general registers.
#[cfg(target_arch = "aarch64")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, align(16))]
pub struct Registers {
    /// X0 to X30.
    pub x: [u64; 31],
    /// The stack pointer.
    pub sp: u64,
    /// The program counter.
    pub pc: u64,
    /// The condition flags, as SPSR holds them.
    pub pstate: u64,
}

/// The x87, SSE and AVX state, in the standard form of XSAVE. On a processor without XSAVE only
/// the first 512 bytes, which are those of FXSAVE, count.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Debug, PartialEq, Eq)]
#[repr(C, align(64))]
pub struct FpState(pub [u8; 832]);

#[cfg(target_arch = "x86_64")]
impl FpState {
    /// Every exception masked, and round to nearest.
    pub const INITIAL: Self = {
        let mut bytes = [0; 832];
        [bytes[0], bytes[1]] = 0x037f_u16.to_le_bytes();
        [bytes[24], bytes[25]] = 0x1f80_u16.to_le_bytes();
        Self(bytes)
    };
}

#[cfg(target_arch = "x86_64")]
impl Default for FpState {
    fn default() -> Self {
        Self::INITIAL
    }
}

/// The FP and SIMD state.
#[cfg(target_arch = "aarch64")]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[repr(C, align(16))]
pub struct FpState {
    /// V0 to V31.
    pub v: [u128; 32],
    /// The status register.
    pub fpsr: u32,
    /// The control register.
    pub fpcr: u32,
}
