//! Checks an ELF file, and says what to map. Whatever is wrong with it gives `NOEXEC`.
//!
//! It asks no more than Linux does: segments may come in any order, overlap, or reach past the end
//! of the file, and the entry may be anywhere. Every other address in an [`Elf`] is at most
//! [`Space::END`], so arithmetic on them cannot overflow.

use crate::memory::PAGE;
use crate::user::PATH_MAX;
use core::ops::Range;
use goblin::elf64::header::{self, Header};
use goblin::elf64::program_header::{self as program, ProgramHeader};
use mortise_fallible::Vec;
use mortise_interfaces::pager::LOWEST_ADDRESS;
use mortise_service::system::{PageRange, Permissions, Space};
use mortise_service::{Error, Result};
use plain::Plain;

pub const HEADER_BYTES: usize = header::SIZEOF_EHDR;
pub const PROGRAM_HEADER_BYTES: usize = program::SIZEOF_PHDR;

/// The largest table of program headers.
const MAX_TABLE_BYTES: usize = 64 << 10;

pub const MACHINE: u16 =
    if cfg!(target_arch = "aarch64") { header::EM_AARCH64 } else { header::EM_X86_64 };

/// Bytes to load: those up to `stored_end` from the file, and then zeros.
#[derive(Debug)]
pub struct Segment {
    start: u64,
    stored_end: u64,
    end: u64,
    /// The page of the file that holds its first byte.
    pub first_page: u64,
    pub permissions: Permissions,
}

impl Segment {
    fn parse(header: &ProgramHeader) -> Result<Self> {
        let &ProgramHeader { p_vaddr: start, p_offset: offset, p_filesz, p_memsz, .. } = header;
        require(p_filesz <= p_memsz && fits(start, p_memsz, Space::END))?;
        require(
            p_filesz == 0
                || fits(offset, p_filesz, i64::MAX as u64) && offset % PAGE == start % PAGE,
        )?;
        Ok(Self {
            start,
            stored_end: start + p_filesz,
            end: start + p_memsz,
            first_page: offset / PAGE,
            permissions: permissions(header),
        })
    }

    /// The pages that come from the file. There may be none.
    pub fn stored(&self) -> PageRange {
        let start = self.start / PAGE * PAGE;
        let is_empty = self.stored_end == self.start;
        PageRange {
            start,
            end: if is_empty { start } else { self.stored_end.next_multiple_of(PAGE) },
        }
    }

    /// The pages of zeros after them. There may be none.
    pub fn zeroed(&self) -> PageRange {
        PageRange { start: self.stored().end, end: self.end.next_multiple_of(PAGE) }
    }
}

/// A file that can be run. Addresses are the file's own.
#[derive(Debug)]
pub struct Elf {
    /// Whether it may be loaded anywhere.
    pub relocatable: bool,
    pub entry: u64,
    /// At least one. Where two overlap, the later one counts.
    pub segments: Vec<Segment>,
    /// The pages from the lowest segment to the highest.
    pub extent: PageRange,
    /// The power of two, a page or more, by whose multiples it may be moved.
    pub alignment: u64,
    /// Where its program headers are loaded, or zero if they are not.
    pub headers_address: u64,
    /// How many there are.
    pub headers: u16,
    /// The path of the dynamic linker that it needs.
    pub interpreter: Option<Vec<u8>>,
    pub stack_permissions: Permissions,
}

impl Elf {
    /// Parses a file of `file_bytes` that starts with `head`. `read` is asked only for bytes that
    /// the file has.
    pub fn parse(
        head: &[u8],
        file_bytes: u64,
        mut read: impl FnMut(u64, &mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let mut fetch = |offset, length: usize| -> Result<Vec<u8>> {
            require(fits(offset, length as u64, file_bytes))?;
            let mut bytes = Vec::new();
            bytes.resize_with(length, || 0)?;
            read(offset, &mut bytes).map(|()| bytes)
        };
        let header: Header = decode(head)?;
        let table_bytes = usize::from(header.e_phnum) * PROGRAM_HEADER_BYTES;
        require(
            header.e_ident.starts_with(header::ELFMAG)
                && matches!(header.e_type, header::ET_EXEC | header::ET_DYN)
                && header.e_machine == MACHINE
                && usize::from(header.e_phentsize) == PROGRAM_HEADER_BYTES
                && table_bytes <= MAX_TABLE_BYTES,
        )?;

        let mut segments = Vec::<Segment>::new();
        let (mut headers_address, mut interpreter, mut alignment) = (0, None, PAGE);
        let mut stack_permissions = Permissions::READ | Permissions::WRITE;
        for bytes in fetch(header.e_phoff, table_bytes)?.chunks(PROGRAM_HEADER_BYTES) {
            let entry: ProgramHeader = decode(bytes)?;
            match entry.p_type {
                program::PT_LOAD if entry.p_memsz | entry.p_filesz != 0 => {
                    let segment = Segment::parse(&entry)?;
                    if entry.p_align.is_power_of_two() {
                        alignment = alignment.max(entry.p_align);
                    }
                    let inside = header.e_phoff.checked_sub(entry.p_offset);
                    if let Some(inside) = inside.filter(|&inside| inside < entry.p_filesz) {
                        headers_address = segment.start + inside;
                    }
                    segments.push(segment)?;
                }
                program::PT_INTERP if interpreter.is_none() => {
                    require((2..=PATH_MAX as u64).contains(&entry.p_filesz))?;
                    let mut path = fetch(entry.p_offset, entry.p_filesz as usize)?;
                    require(path.last() == Some(&0))?;
                    path.truncate(path.iter().take_while(|&&byte| byte != 0).count());
                    interpreter = Some(path);
                }
                program::PT_GNU_STACK => {
                    stack_permissions |= permissions(&entry) & Permissions::EXECUTE;
                }
                _ => {}
            }
        }

        let start = segments.iter().map(|segment| segment.stored().start).min();
        let end = segments.iter().map(|segment| segment.zeroed().end).max();
        let (start, end) = start.zip(end).ok_or(Error::NOEXEC)?;
        let extent = PageRange { start, end };
        let (relocatable, entry) = (header.e_type == header::ET_DYN, header.e_entry);
        require(relocatable || extent.start >= LOWEST_ADDRESS)?;
        Ok(Self {
            relocatable,
            entry,
            segments,
            extent,
            alignment,
            headers_address,
            headers: header.e_phnum,
            interpreter,
            stack_permissions,
        })
    }

    /// From the lowest executable byte to the highest.
    pub fn code(&self) -> Range<u64> {
        let code = self.segments.iter().filter(|it| it.permissions.contains(Permissions::EXECUTE));
        let start = code.clone().map(|segment| segment.start).min();
        start.unwrap_or(0)..code.map(|segment| segment.stored_end).max().unwrap_or(0)
    }

    /// The bytes that the highest segment takes from the file.
    pub fn data(&self) -> Range<u64> {
        let highest = self.segments.iter().max_by_key(|segment| segment.start);
        highest.map_or(0..0, |segment| segment.start..segment.stored_end)
    }

    /// The addresses from which a page of the file has to be cleared to its end, because zeros
    /// start there. As on Linux, that is left undone in a segment that cannot be written.
    pub fn tails(&self) -> impl Iterator<Item = u64> {
        self.segments.iter().enumerate().filter_map(|(index, segment)| {
            let (tail, page_end) = (segment.stored_end, segment.stored().end);
            // A page that two segments share belongs to the later one.
            let covers =
                |later: &Segment| (later.stored().start..later.zeroed().end).contains(&tail);
            let is_kept = !self.segments[index + 1..].iter().any(covers);
            let is_writable = segment.permissions.contains(Permissions::WRITE);
            (tail < segment.end && tail < page_end && is_kept && is_writable).then_some(tail)
        })
    }
}

fn require(condition: bool) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::NOEXEC) }
}

/// Whether the `bytes` from `start` end by `end`.
fn fits(start: u64, bytes: u64, end: u64) -> bool {
    start.checked_add(bytes).is_some_and(|last| last <= end)
}

fn decode<T: Plain + Default>(bytes: &[u8]) -> Result<T> {
    let mut value = T::default();
    value.copy_from_bytes(bytes).map_err(|_| Error::NOEXEC)?;
    Ok(value)
}

fn permissions(header: &ProgramHeader) -> Permissions {
    let mut permissions = Permissions::empty();
    permissions.set(Permissions::READ, header.p_flags & program::PF_R != 0);
    permissions.set(Permissions::WRITE, header.p_flags & program::PF_W != 0);
    permissions.set(Permissions::EXECUTE, header.p_flags & program::PF_X != 0);
    permissions
}
