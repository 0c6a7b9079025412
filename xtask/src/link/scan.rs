//! Decodes a domain's code, and finds what only the kernel may execute.
//!
//! A domain runs in the kernel's mode, so nothing but this stands between such an instruction and
//! the processor. On x86_64 it sees the instructions that the compiler meant, and not those that a
//! jump into the middle of one would find.

use crate::arch::Arch;
use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode};

/// An instruction that a domain may not hold.
#[derive(Debug, PartialEq, Eq)]
pub struct Offence {
    pub address: u64,
    /// What it is, for a message.
    pub instruction: String,
}

/// The first offence in `code`, which is loaded at `address`.
pub fn first_offence(arch: Arch, address: u64, code: &[u8]) -> Option<Offence> {
    match arch {
        Arch::X86_64 => x86_64(address, code),
        Arch::Aarch64 => aarch64(address, code),
    }
}

const UNKNOWN: &str = "bytes that are no known instruction";

fn privileged(name: impl std::fmt::Display) -> String {
    format!("the privileged instruction `{name}`")
}

fn x86_64(address: u64, code: &[u8]) -> Option<Offence> {
    use Mnemonic::*;
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().find_map(|it| {
        // These are harmless in ring 3. In ring 0 they lift SMAP, mask interrupts, move the core's
        // own data or enter the kernel past its gates.
        let is_harmful =
            matches!(
                it.mnemonic(),
                Popf | Popfq | Iret | Iretd | Iretq | Retf | Wrfsbase | Wrgsbase | Lss | Lfs | Lgs
            ) || matches!(it.mnemonic(), Syscall | Sysenter | Int | Int1 | Vmcall | Vmmcall)
                || it.is_jmp_far_indirect()
                || it.is_call_far_indirect()
                || matches!(it.mnemonic(), Mov | Pop) && it.op0_register().is_segment_register();
        let instruction = if it.is_invalid() {
            UNKNOWN.to_owned()
        } else if it.is_privileged() || is_harmful {
            privileged(format!("{:?}", it.mnemonic()).to_lowercase())
        } else {
            return None;
        };
        Some(Offence { address: it.ip(), instruction })
    })
}

fn aarch64(address: u64, code: &[u8]) -> Option<Offence> {
    use Opcode::*;
    /// What the linker fills gaps with. It is undefined, so it traps.
    const PADDING: u32 = 0xd4d4_d4d4;
    /// `mrs` of the counter, and `mrs` and `msr` of the flags, less their general register.
    const HARMLESS: [u32; 3] = [0xd53b_e040, 0xd53b_4200, 0xd51b_4200];
    let decoder = InstDecoder::default();
    (address..).step_by(4).zip(code.as_chunks::<4>().0).find_map(|(address, bytes)| {
        let word = u32::from_le_bytes(*bytes);
        if word == PADDING || HARMLESS.contains(&(word & !0x1f)) {
            return None;
        }
        let Ok(it) = decoder.decode(&mut U8Reader::new(bytes)) else {
            return Some(Offence { address, instruction: UNKNOWN.to_owned() });
        };
        let is_system = matches!(it.opcode, MSR | MRS | SYS(_) | SYSL(_));
        let changes_level = matches!(
            it.opcode,
            SVC | HVC | SMC | HLT | DCPS1 | DCPS2 | DCPS3 | ERET | ERETAA | ERETAB | DRPS
        );
        // These reach a program's memory in spite of PAN.
        let acts_as_user = matches!(
            it.opcode,
            LDTR | LDTRB | LDTRH | LDTRSB | LDTRSH | LDTRSW | STTR | STTRB | STTRH
        );
        (is_system || changes_level || acts_as_user)
            .then(|| Offence { address, instruction: privileged(it) })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn found(arch: Arch, before: &[u8], instruction: &[u8]) -> Option<String> {
        let offence = first_offence(arch, 0x1000, &[before, instruction].concat())?;
        assert_eq!(offence.address, 0x1000 + before.len() as u64);
        Some(offence.instruction)
    }

    #[test]
    fn what_would_free_a_domain_on_x86_64_is_found() {
        // `mov eax, 0x300f`, which holds the bytes of `wrmsr`; `rdtsc`; `rep movsb`; `int3`.
        let harmless = b"\xb8\x0f\x30\x00\x00\x0f\x31\xf3\xa4\xcc";
        assert_eq!(found(Arch::X86_64, harmless, b""), None);
        for (bytes, name) in [
            (&b"\x0f\x30"[..], "`wrmsr`"),
            (b"\x0f\x22\xd8", "`mov`"),
            (b"\x0f\x01\xcb", "`stac`"),
            (b"\x0f\x01\xf8", "`swapgs`"),
            (b"\x0f\x01\x18", "`lidt`"),
            (b"\xf3\x48\x0f\xae\xd8", "`wrgsbase`"),
            (b"\x8e\xe8", "`mov`"),
            (b"\xfa", "`cli`"),
            (b"\xee", "`out`"),
            (b"\x9d", "`popfq`"),
            (b"\x48\xcf", "`iretq`"),
            (b"\x0f\x05", "`syscall`"),
            (b"\x06", UNKNOWN),
        ] {
            let instruction = found(Arch::X86_64, harmless, bytes).expect(name);
            assert!(instruction.contains(name), "{instruction}");
        }
    }

    #[test]
    fn what_would_free_a_domain_on_aarch64_is_found() {
        // `isb`; `mrs x3, cntvct_el0`; `dmb ish`; `brk #1`; `udf #0`; `ret`; padding.
        let harmless =
            [0xd503_3fdf, 0xd53b_e043, 0xd503_3bbf, 0xd420_0020, 0, 0xd65f_03c0, 0xd4d4_d4d4];
        let harmless = harmless.map(u32::to_le_bytes).concat();
        assert_eq!(found(Arch::Aarch64, &harmless, b""), None);
        for (word, name) in [
            (0xd518_1000_u32, "`msr"),   // sctlr_el1
            (0xd503_48df, "`msr"),       // daifset
            (0xd510_03ff, "`msr"),       // dbgwcr3_el1
            (0xd538_2020, "`mrs"),       // ttbr1_el1
            (0xd508_7620, "privileged"), // dc ivac
            (0xd400_0003, "`smc"),
            (0xd69f_03e0, "`eret"),
            (0xf800_0820, "`sttr"),
            (0xffff_ffff, UNKNOWN),
        ] {
            let instruction = found(Arch::Aarch64, &harmless, &word.to_le_bytes()).expect(name);
            assert!(instruction.contains(name), "{instruction}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(7),
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_write_to_a_register_of_el1_passes(register in 0..1u32 << 11, source in 0..32u32) {
            let word = 0xd518_0000 | register << 5 | source;
            prop_assert!(first_offence(Arch::Aarch64, 0, &word.to_le_bytes()).is_some());
        }
    }
}
