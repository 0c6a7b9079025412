//! Partition tables: GPT, and MBR with its logical partitions. They are numbered as Linux numbers
//! them, and any past [`Disk::MAX_PARTITIONS`] is left out, as is any that is not within its drive.
//!
//! [`Drives`] makes a service of them, and of a driver for the hardware.

#![no_std]
#![forbid(unsafe_code)]

mod blocks;
mod drives;

pub use drives::{Drive, Drives, OnBus, Peers};
use mortise_interfaces::disks::{Disk, SECTOR_BYTES};
use mortise_service::Result;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, KnownLayout};

/// The most bytes of GPT entries that are read. The usual table has 16 KiB.
const MAX_ENTRY_BYTES: u64 = 1 << 20;
const CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);

/// One sector of a drive.
pub type Sector = [u8; SECTOR_BYTES];

/// A run of sectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The first.
    pub start: u64,
    /// How many.
    pub sectors: u64,
}

/// A drive's parts, by number. Part 0 is the whole drive.
pub type Table = [Option<Extent>; Disk::MAX_PARTITIONS as usize + 1];

/// Reads the table of a drive of `sectors`. A drive with no valid table has only part 0.
pub fn read(sectors: u64, read_sector: impl FnMut(u64) -> Result<Sector>) -> Result<Table> {
    let mut drive = Reader { sectors, read_sector, table: Table::default() };
    drive.table[0] = Some(Extent { start: 0, sectors });
    match drive.boot_record(0)? {
        None => {}
        Some(entries) if entries.iter().any(|entry| entry.kind == MbrEntry::GPT) => {
            // The copy in the last sector stands in for a damaged table.
            let _found = drive.read_gpt(1)? || drive.read_gpt(sectors - 1)?;
        }
        Some(entries) => drive.read_mbr(&entries)?,
    }
    Ok(drive.table)
}

#[derive(FromBytes)]
#[repr(C)]
struct MbrEntry {
    status: u8,
    _first_chs: [u8; 3],
    kind: u8,
    _last_chs: [u8; 3],
    start: U32,
    sectors: U32,
}

impl MbrEntry {
    const GPT: u8 = 0xee;

    fn is_extended(&self) -> bool {
        matches!(self.kind, 0x05 | 0x0f | 0x85)
    }

    fn start(&self) -> u64 {
        self.start.get().into()
    }
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct GptHeader {
    signature: [u8; 8],
    _revision: U32,
    bytes: U32,
    checksum: U32,
    _reserved: U32,
    own_sector: U64,
    _other_sector_and_usable_range: [U64; 3],
    _id: [u8; 16],
    entries_sector: U64,
    entry_count: U32,
    entry_bytes: U32,
    entries_checksum: U32,
}

#[derive(FromBytes)]
#[repr(C)]
struct GptEntry {
    kind: [u8; 16],
    _id: [u8; 16],
    first: U64,
    last: U64,
    _attributes_and_name: [u8; 80],
}

struct Reader<R> {
    sectors: u64,
    read_sector: R,
    table: Table,
}

impl<R: FnMut(u64) -> Result<Sector>> Reader<R> {
    /// A sector. Past the end of the drive it is zeros, which no table accepts.
    fn sector(&mut self, index: u64) -> Result<Sector> {
        if index < self.sectors { (self.read_sector)(index) } else { Ok([0; SECTOR_BYTES]) }
    }

    fn record(&mut self, number: usize, start: u64, sectors: u64) {
        let fits = sectors > 0 && start.checked_add(sectors).is_some_and(|end| end <= self.sectors);
        if let Some(slot) = self.table.get_mut(number) {
            *slot = fits.then_some(Extent { start, sectors });
        }
    }

    /// The entries of a boot record. A file system's boot sector has the same mark at its end, but
    /// code where the entries' statuses would be.
    fn boot_record(&mut self, index: u64) -> Result<Option<[MbrEntry; 4]>> {
        let sector = self.sector(index)?;
        let entries = <[MbrEntry; 4]>::read_from_bytes(&sector[446..510]).ok();
        Ok(entries.filter(|entries| {
            sector.ends_with(&[0x55, 0xaa]) && entries.iter().all(|entry| entry.status & 0x7f == 0)
        }))
    }

    fn read_mbr(&mut self, entries: &[MbrEntry; 4]) -> Result<()> {
        for (number, entry) in (1..).zip(entries).filter(|(_, entry)| !entry.is_extended()) {
            self.record(number, entry.start(), entry.sectors.get().into());
        }
        let Some(extended) = entries.iter().find(|entry| entry.is_extended()).map(MbrEntry::start)
        else {
            return Ok(());
        };
        let mut link = extended;
        for number in 5..self.table.len() {
            let Some([logical, next, ..]) = self.boot_record(link)? else { break };
            self.record(number, link + logical.start(), logical.sectors.get().into());
            if !next.is_extended() || extended + next.start() == link {
                break;
            }
            link = extended + next.start();
        }
        Ok(())
    }

    /// Reads the table whose header is in sector `index`, and says whether it was whole.
    fn read_gpt(&mut self, index: u64) -> Result<bool> {
        let mut sector = self.sector(index)?;
        let Ok((header, _)) = GptHeader::read_from_prefix(&sector) else { return Ok(false) };
        sector[16..20].fill(0);
        let covered = sector
            .get(..header.bytes.get() as usize)
            .filter(|covered| covered.len() >= size_of::<GptHeader>());
        let total_bytes = u64::from(header.entry_count.get()) * size_of::<GptEntry>() as u64;
        let is_valid = &header.signature == b"EFI PART"
            && covered.is_some_and(|covered| CRC.checksum(covered) == header.checksum.get())
            && header.own_sector.get() == index
            && header.entry_bytes.get() as usize == size_of::<GptEntry>()
            && total_bytes <= MAX_ENTRY_BYTES;
        if !is_valid {
            return Ok(false);
        }
        let (mut digest, mut number) = (CRC.digest(), 0);
        for done in (0..total_bytes).step_by(SECTOR_BYTES) {
            let sector = self
                .sector(header.entries_sector.get().saturating_add(done / SECTOR_BYTES as u64))?;
            let entries = &sector[..SECTOR_BYTES.min((total_bytes - done) as usize)];
            digest.update(entries);
            for entry in entries.chunks(size_of::<GptEntry>()).flat_map(GptEntry::read_from_bytes) {
                number += 1;
                let sectors = entry.last.get().saturating_add(1).saturating_sub(entry.first.get());
                self.record(
                    number,
                    entry.first.get(),
                    if entry.kind == [0; 16] { 0 } else { sectors },
                );
            }
        }
        let is_whole = digest.finalize() == header.entries_checksum.get();
        if !is_whole {
            self.table[1..].fill(None);
        }
        Ok(is_whole)
    }
}
