//! Reads a linked unit: its segments, checked against the room that it was given, and its symbols.

use super::scan::{self, Offence};
use crate::arch::Arch;
use anyhow::{Context, Result, bail, ensure};
use goblin::container::Ctx;
use goblin::elf::{Elf, ProgramHeader, program_header::PT_LOAD};
use mortise_image::symbols::{self, Symbol};
use mortise_image::{PAGE_BYTES, Segment, SegmentKind};
use std::{fs, ops::Range, path::Path};

/// The crate of one of a unit's services.
pub struct Library<'a> {
    /// Its name in Rust paths.
    pub name: &'a str,
    /// The service's index.
    pub service: u8,
}

/// A unit's ELF file.
pub struct Program {
    /// The address at which it is entered.
    pub entry: u64,
    /// Made by [`symbols::encode`].
    pub symbols: Vec<u8>,
    file: Vec<u8>,
    /// Ascending, on separate pages.
    loads: Vec<Load>,
}

struct Load {
    memory: Range<u64>,
    file: Range<usize>,
    kind: SegmentKind,
}

impl Program {
    /// Reads the file at `path`, which must lie within the addresses `room`.
    pub fn read(path: &Path, room: Range<u64>, libraries: &[Library]) -> Result<Program> {
        let file = fs::read(path)?;
        let header = Elf::parse_header(&file)?;
        let context = Ctx::new(header.container()?, header.endianness()?);
        let (offset, count) = (header.e_phoff as usize, header.e_phnum.into());
        let loads = loads(&ProgramHeader::parse(&file, offset, count, context)?, room)?;
        ensure!(loads.iter().all(|load| load.file.end <= file.len()), "it is cut short");
        let symbols = cached(path, "symbols", || symbol_table(&file, libraries))?;
        Ok(Program { entry: header.e_entry, symbols, file, loads })
    }

    /// Refuses code that a domain may not hold. `path` is the file that this was read from.
    pub fn scan(&self, path: &Path, arch: Arch) -> Result<()> {
        let scan = || {
            let mut code = self.segments().filter(|segment| segment.kind == SegmentKind::Code);
            let offence = code.find_map(|it| scan::first_offence(arch, it.address, it.data));
            let Some(Offence { address, instruction }) = offence else { return Ok(Vec::new()) };
            let symbol = symbols::find(&self.symbols, address).map_or("its code", |it| it.name);
            bail!(
                "it is a domain, and {symbol} holds {instruction} at {address:#x}\n  \
                 fix: remove that, or place the service in a process"
            )
        };
        cached(path, "scanned", scan).map(drop)
    }

    /// What the kernel maps.
    pub fn segments(&self) -> impl Iterator<Item = Segment<'_>> {
        self.loads.iter().map(|load| Segment {
            address: load.memory.start,
            bytes: load.memory.end - load.memory.start,
            kind: load.kind,
            data: &self.file[load.file.clone()],
        })
    }

    /// Its memory from `base`, the start of its room, to the end of its last page.
    pub fn flatten(&self, base: u64) -> Vec<u8> {
        let end = self.loads.last().map_or(base, |load| load.memory.end);
        let mut memory = vec![0; ((end - base) as usize).next_multiple_of(PAGE_BYTES)];
        for Segment { address, data, .. } in self.segments() {
            memory[(address - base) as usize..][..data.len()].copy_from_slice(data);
        }
        memory
    }
}

fn loads(headers: &[ProgramHeader], room: Range<u64>) -> Result<Vec<Load>> {
    let mut loads = Vec::new();
    let mut free = room.start;
    for header in headers.iter().filter(|h| h.p_type == PT_LOAD && h.p_memsz > 0) {
        let start = header.p_vaddr;
        let end = start.saturating_add(header.p_memsz);
        let kind = match (header.is_write(), header.is_executable()) {
            (false, true) => SegmentKind::Code,
            (false, false) => SegmentKind::Constants,
            (true, false) => SegmentKind::Data,
            (true, true) => bail!("the segment at {start:#x} is both writable and executable"),
        };
        ensure!(
            start % PAGE_BYTES as u64 == 0 && start >= free,
            "the segment at {start:#x} does not start on a free page at or above {free:#x}"
        );
        ensure!(
            end <= room.end,
            "its code and statics take {} KiB and there is room for {}; move large statics to \
             the heap",
            (end - room.start).div_ceil(1024),
            (room.end - room.start) / 1024
        );
        ensure!(header.p_filesz <= header.p_memsz, "the segment at {start:#x} overflows");
        loads.push(Load { memory: start..end, file: header.file_range(), kind });
        free = end;
    }
    ensure!(!loads.is_empty(), "it has nothing to load");
    Ok(loads)
}

/// What `derive` makes of the file at `path`, kept under `extension` until that file changes.
fn cached(
    path: &Path,
    extension: &str,
    derive: impl FnOnce() -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    // A new build of this tool may derive something else.
    let times =
        [path, &std::env::current_exe()?].map(|p| p.metadata().and_then(|m| m.modified()).ok());
    let stamp = format!("{times:?}\n");
    let cache = path.with_added_extension(extension);
    if let Some(kept) = fs::read(&cache).unwrap_or_default().strip_prefix(stamp.as_bytes()) {
        return Ok(kept.to_vec());
    }
    let derived = derive()?;
    let partial = cache.with_added_extension("partial");
    fs::write(&partial, [stamp.as_bytes(), &derived].concat())?;
    fs::rename(partial, cache)?;
    Ok(derived)
}

fn symbol_table(file: &[u8], libraries: &[Library]) -> Result<Vec<u8>> {
    let elf = Elf::parse(file)?;
    let mut functions: Vec<_> = (elf.syms.iter())
        .filter(|symbol| symbol.is_function() && symbol.st_size > 0)
        .filter_map(|symbol| Some((symbol, elf.strtab.get_at(symbol.st_name)?)))
        .map(|(symbol, name)| (symbol, format!("{:#}", rustc_demangle::demangle(name))))
        .collect();
    functions.sort_by_key(|(symbol, _)| symbol.st_value);
    functions.dedup_by_key(|(symbol, _)| symbol.st_value);
    let symbols = functions.iter().map(|(symbol, name)| Symbol {
        address: symbol.st_value,
        bytes: symbol.st_size as u32,
        service: owner(name, libraries),
        name,
    });
    symbols::encode(symbols).map_err(anyhow::Error::msg).context("cannot encode its symbols")
}

/// The service whose crate a function's name mentions first. That covers its own functions, and
/// its implementations of other crates' traits, which start with `<`.
fn owner(function: &str, libraries: &[Library]) -> Option<u8> {
    let paths = function.split(|c: char| !(c.is_alphanumeric() || c == '_' || c == ':'));
    paths.filter_map(|path| path.split_once("::")).find_map(|(first, _)| {
        libraries.iter().find(|library| library.name == first).map(|library| library.service)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use goblin::elf::program_header::{PF_R, PF_W, PF_X};

    const ROOM: Range<u64> = 0x10000..0x20000;

    fn load(p_vaddr: u64, p_memsz: u64, p_flags: u32) -> ProgramHeader {
        ProgramHeader { p_type: PT_LOAD, p_vaddr, p_memsz, p_flags, ..Default::default() }
    }

    #[test]
    fn a_layout_that_cannot_be_mapped_safely_is_refused() {
        for (headers, cause) in [
            (vec![load(0x10000, 8, PF_W | PF_X)], "writable and executable"),
            (vec![load(0x10008, 8, PF_R)], "free page"),
            (vec![load(0, 8, PF_R)], "free page"),
            (vec![load(0x10000, 0x1001, PF_X), load(0x11000, 8, PF_W)], "free page"),
            (vec![load(0x10000, 0x10001, PF_W)], "take 65 KiB and there is room for 64"),
            (vec![], "nothing to load"),
        ] {
            let error = loads(&headers, ROOM).err().expect(cause).to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_flat_image_has_zeros_in_its_gaps_and_ends_on_a_page() {
        let code = ProgramHeader { p_filesz: 2, ..load(0x10000, 2, PF_X) };
        let data = ProgramHeader { p_offset: 2, p_filesz: 1, ..load(0x12000, 0x1001, PF_W) };
        let loads = loads(&[code, data], ROOM).unwrap();
        let program = Program { entry: 0, symbols: Vec::new(), file: vec![1, 2, 3, 4], loads };
        let mut expected = vec![0; 0x4000];
        (expected[0], expected[1], expected[0x2000]) = (1, 2, 3);
        assert_eq!(program.flatten(ROOM.start), expected);
    }

    #[test]
    fn a_function_belongs_to_the_first_service_that_it_names() {
        let libraries = [Library { name: "fs", service: 2 }, Library { name: "mem", service: 3 }];
        assert_eq!(owner("fs::walk::step", &libraries), Some(2));
        assert_eq!(owner("<mem::Mem<fs::Fs> as pager::Pager>::fault", &libraries), Some(3));
        assert_eq!(owner("core::mem::swap", &libraries), None);
        assert_eq!(owner("tmpfs::read", &libraries), None);
    }
}
