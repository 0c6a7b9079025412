//! The vDSO: a shared object of one page, through which Linux programs read the clocks without a
//! trap. The assembler lays out all of it, so it needs no linker and has no relocations.
//!
//! Its code reads a [`Clock`] from the start of the page below it. Whatever it cannot answer from
//! there, it passes on to the syscall, so it never waits.

#![no_std]

use core::mem::offset_of;
use zerocopy::{Immutable, IntoBytes};

/// The size of the image, and the distance from the [`Clock`] to it.
pub const IMAGE_BYTES: usize = 4096;

/// Where in the image the code is to which signal handlers return on AArch64.
pub const SIGRETURN_OFFSET: u64 = 0x404;

/// What the image's code makes the time from.
#[derive(Clone, Copy, Debug, IntoBytes, Immutable)]
#[repr(C)]
pub struct Clock {
    /// Odd while the other fields are changing, and different after each change.
    pub sequence: u64,
    /// The processor's counter at boot.
    pub origin: u64,
    /// Nanoseconds a tick, times 2^32.
    pub scale: u64,
    /// What to add to the time since boot, modulo 2^64, for nanoseconds since 1970.
    pub boot_date_ns: u64,
}

/// A bit for each clock id whose resolution is a nanosecond: `REALTIME`, `MONOTONIC`,
/// `MONOTONIC_RAW` and `BOOTTIME`.
const PRECISE_CLOCKS: u32 = 1 << 0 | 1 << 1 | 1 << 4 | 1 << 7;
/// Those, `REALTIME_COARSE` and `MONOTONIC_COARSE`.
const SERVED_CLOCKS: u32 = PRECISE_CLOCKS | 1 << 5 | 1 << 6;
/// The ones that count from 1970.
const DATE_CLOCKS: u32 = 1 << 0 | 1 << 5;

/// The hash of the System V ABI, by which a dynamic linker compares versions.
const fn elf_hash(name: &str) -> u32 {
    let (mut hash, mut rest) = (0u32, name.as_bytes());
    while let [byte, tail @ ..] = rest {
        hash = (hash << 4).wrapping_add(*byte as u32);
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff;
        rest = tail;
    }
    hash
}

/// Assembles the image from the code in a file, which defines the macros that `elf.s` uses.
macro_rules! image {
    ($code:literal, machine: $machine:literal, version: $version:literal) => {
        core::arch::global_asm!(
            concat!(".macro vdso_version\n.asciz \"", $version, "\"\n.endm"),
            include_str!($code),
            include_str!("elf.s"),
            image_bytes = const IMAGE_BYTES,
            code_offset = const SIGRETURN_OFFSET - 4,
            machine = const $machine,
            name_hash = const elf_hash("linux-vdso.so.1"),
            version_hash = const elf_hash($version),
            sequence = const offset_of!(Clock, sequence),
            origin = const offset_of!(Clock, origin),
            scale = const offset_of!(Clock, scale),
            boot_date = const offset_of!(Clock, boot_date_ns),
            precise_clocks = const PRECISE_CLOCKS,
            served_clocks = const SERVED_CLOCKS,
            date_clocks = const DATE_CLOCKS,
        );
    };
}

#[cfg(target_arch = "x86_64")]
image!("x86_64.s", machine: 62, version: "LINUX_2.6");
#[cfg(target_arch = "aarch64")]
image!("aarch64.s", machine: 183, version: "LINUX_2.6.39");

// SAFETY: `elf.s` defines the symbol in a read-only section, and pads it to this size.
unsafe extern "C" {
    /// The shared object, as it is mapped.
    #[link_name = "mortise_vdso_image"]
    pub safe static IMAGE: [u8; IMAGE_BYTES];
}
