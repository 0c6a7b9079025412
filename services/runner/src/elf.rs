//! Reading a native program's file: static, at a fixed address, and signed at its entry point.

use crate::arch::ELF_MACHINE;
use goblin::elf64::header::{ELFCLASS64, ELFMAG, ET_EXEC, Header};
use goblin::elf64::program_header::{PF_W, PF_X, PT_INTERP, PT_LOAD, ProgramHeader};
use mortise_fallible::Vec;
use mortise_native::SIGNATURE;
use mortise_service::system::{Permissions, Space};
use mortise_service::{Error, PAGE_BYTES, Result};

const PAGE: u64 = PAGE_BYTES as u64;
const MAX_HEADERS: u16 = 32;

pub struct Program {
    pub entry: u64,
    pub segments: Vec<Segment>,
}

/// `start <= stored_end <= end <= Space::END`.
#[derive(Debug)]
pub struct Segment {
    /// The address of its first page.
    pub start: u64,
    /// Where the bytes from the file end, and the zeros begin.
    pub stored_end: u64,
    pub end: u64,
    /// The page of the file that is at `start`.
    pub first_page: u64,
    pub permissions: Permissions,
}

/// `read` fills a slice from an offset in the file. What is not a native program gives `NOEXEC`.
pub fn parse(read: impl Fn(u64, &mut [u8]) -> Result<()>) -> Result<Program> {
    let header = record::<Header, { size_of::<Header>() }>(&read, 0)?;
    let is_ours = header.e_ident.starts_with(ELFMAG)
        && header.e_ident[ELFMAG.len()] == ELFCLASS64
        && (header.e_type, header.e_machine) == (ET_EXEC, ELF_MACHINE)
        && usize::from(header.e_phentsize) == size_of::<ProgramHeader>()
        && header.e_phnum <= MAX_HEADERS;
    if !is_ours {
        return Err(Error::NOEXEC);
    }
    let (mut segments, mut signature) = (Vec::new(), [0; SIGNATURE.len()]);
    let signed_at = header.e_entry.wrapping_sub(SIGNATURE.len() as u64);
    for index in 0..u64::from(header.e_phnum) {
        let offset = header.e_phoff.saturating_add(index * u64::from(header.e_phentsize));
        let part = record::<ProgramHeader, { size_of::<ProgramHeader>() }>(&read, offset)?;
        match part.p_type {
            PT_INTERP => return Err(Error::NOEXEC),
            PT_LOAD => segments.push(segment(&part).ok_or(Error::NOEXEC)?)?,
            _ => continue,
        }
        if let Some(within) = signed_at.checked_sub(part.p_vaddr).filter(|&at| at < part.p_filesz) {
            read(part.p_offset.saturating_add(within), &mut signature)?;
        }
    }
    let program = Program { entry: header.e_entry, segments };
    (signature == SIGNATURE).then_some(program).ok_or(Error::NOEXEC)
}

fn record<T: plain::Plain + Default, const BYTES: usize>(
    read: impl Fn(u64, &mut [u8]) -> Result<()>,
    offset: u64,
) -> Result<T> {
    let (mut bytes, mut record) = ([0; BYTES], T::default());
    read(offset, &mut bytes)?;
    record.copy_from_bytes(&bytes).map(|()| record).or(Err(Error::NOEXEC))
}

fn segment(part: &ProgramHeader) -> Option<Segment> {
    let end = part.p_vaddr.checked_add(part.p_memsz).filter(|&end| end <= Space::END)?;
    let mut permissions = Permissions::READ;
    permissions.set(Permissions::WRITE, part.p_flags & PF_W != 0);
    permissions.set(Permissions::EXECUTE, part.p_flags & PF_X != 0);
    let is_sound = part.p_vaddr % PAGE == part.p_offset % PAGE
        && (part.p_filesz == part.p_memsz
            || part.p_filesz < part.p_memsz && permissions.contains(Permissions::WRITE));
    let start = part.p_vaddr / PAGE * PAGE;
    is_sound.then(|| Segment {
        start,
        stored_end: if part.p_filesz == 0 { start } else { part.p_vaddr + part.p_filesz },
        end,
        first_page: part.p_offset / PAGE,
        permissions,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    const BASE: u64 = 0x40_0000;

    /// A header, one segment that holds the whole file, the signature and the entry point.
    fn file() -> [u8; 136] {
        let mut file = [0; 136];
        let mut put = |at: usize, bytes: &[u8]| file[at..][..bytes.len()].copy_from_slice(bytes);
        put(0, b"\x7fELF\x02");
        put(16, [ET_EXEC, ELF_MACHINE].map(u16::to_le_bytes).as_flattened());
        put(24, [BASE + 128, 64].map(u64::to_le_bytes).as_flattened());
        put(54, &[56, 0, 1, 0]);
        put(64, [PT_LOAD, PF_X].map(u32::to_le_bytes).as_flattened());
        put(72, [0, BASE, BASE, 136, 136].map(u64::to_le_bytes).as_flattened());
        put(120, &SIGNATURE);
        file
    }

    fn parse_bytes(file: &[u8]) -> Result<Program> {
        parse(|offset, into| {
            let bytes = file.get(offset as usize..).and_then(|rest| rest.get(..into.len()));
            bytes.map(|bytes| into.copy_from_slice(bytes)).ok_or(Error::NOEXEC)
        })
    }

    #[test]
    fn only_a_signed_program_is_accepted() {
        let mut file = file();
        assert_eq!(parse_bytes(&file).map(|program| program.entry), Ok(BASE + 128));
        file[127] = b'2';
        assert_eq!(parse_bytes(&file).err(), Some(Error::NOEXEC));
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 4096, ..Config::default()
        })]

        #[test]
        fn a_damaged_file_is_refused_or_has_orderly_segments(
            damage in proptest::collection::vec((16..120usize, any::<u8>()), 1..4),
        ) {
            let mut file = file();
            damage.into_iter().for_each(|(at, byte)| file[at] = byte);
            for it in parse_bytes(&file).iter().flat_map(|program| &program.segments) {
                prop_assert!([it.start, it.stored_end, it.end, Space::END].is_sorted(), "{it:?}");
            }
        }
    }
}
