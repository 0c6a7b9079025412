//! A block of names: a chain of records, each of which says how far it is to the next.
//!
//! With checksums, the last twelve bytes of the block are a false record that holds one.

use super::index;
use crate::bytes::{le16, le32, put, put_le16, put_le32};
use crate::checksum::{Seal, crc32c};
use crate::volume::Malformed;

const HEADER_BYTES: usize = 8;
const TAIL_BYTES: usize = 12;
const TAIL: [u8; HEADER_BYTES] = [0, 0, 0, 0, TAIL_BYTES as u8, 0, 0, 0xde];

/// What a name stands for. A record with inode zero is vacant.
#[derive(Clone, Copy, Default)]
pub struct Target {
    pub inode: u32,
    /// The kind of file, in the format's own code; or zero if the volume does not record it.
    pub code: u8,
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub offset: usize,
    /// The distance to the next record.
    pub span: usize,
    pub target: Target,
    pub name: &'a [u8],
}

impl Record<'_> {
    pub fn is_live(&self) -> bool {
        self.target.inode != 0
    }

    pub fn is_dot(&self) -> bool {
        matches!(self.name, b"." | b"..")
    }
}

/// The room that a record takes.
pub fn size(name: &[u8]) -> usize {
    (HEADER_BYTES + name.len()).next_multiple_of(4)
}

/// Where the records of a block end, in a directory whose checksums have this seed.
pub fn end(block: &[u8], seed: Option<u32>) -> usize {
    let has_tail = seed.is_some() && index::table_offset(block).is_none();
    block.len() - if has_tail { TAIL_BYTES } else { 0 }
}

/// The records of `area`, which is a block without its tail. They stop at one that is malformed.
pub fn all(area: &[u8]) -> impl Iterator<Item = Result<Record<'_>, Malformed>> {
    let mut offset = 0;
    core::iter::from_fn(move || {
        let record = (offset < area.len()).then(|| parse(area, offset))?;
        offset = record.map_or(area.len(), |record| offset + record.span);
        Some(record.ok_or(Malformed))
    })
}

fn parse(area: &[u8], offset: usize) -> Option<Record<'_>> {
    let header = area.get(offset..offset + HEADER_BYTES)?;
    let span = usize::from(le16(header, 4));
    let name = area.get(offset + HEADER_BYTES..offset + span)?.get(..header[6].into())?;
    let target = Target { inode: le32(header, 0), code: header[7] };
    span.is_multiple_of(4).then_some(Record { offset, span, target, name })
}

/// The record of `name`, and the offset of the one before it.
pub fn find<'a>(
    area: &'a [u8],
    name: &[u8],
) -> Result<Option<(Record<'a>, Option<usize>)>, Malformed> {
    let mut previous = None;
    for record in all(area) {
        let record = record?;
        if record.is_live() && record.name == name {
            return Ok(Some((record, previous)));
        }
        previous = Some(record.offset);
    }
    Ok(None)
}

/// Unused room at the end of a record.
#[derive(Clone, Copy)]
pub struct Gap {
    record: usize,
    used: usize,
    span: usize,
}

/// The first gap that has room for `name`.
pub fn gap(area: &[u8], name: &[u8]) -> Result<Option<Gap>, Malformed> {
    for record in all(area) {
        let record = record?;
        let used = if record.is_live() { size(record.name) } else { 0 };
        if record.span - used >= size(name) {
            return Ok(Some(Gap { record: record.offset, used, span: record.span }));
        }
    }
    Ok(None)
}

pub fn fill(block: &mut [u8], gap: Gap, target: Target, name: &[u8]) {
    put_le16(block, gap.record + 4, gap.used as u16);
    write(block, gap.record + gap.used, gap.span - gap.used, target, name);
}

pub fn write(block: &mut [u8], offset: usize, span: usize, target: Target, name: &[u8]) {
    retarget(block, offset, target);
    put_le16(block, offset + 4, span as u16);
    block[offset + 6] = name.len() as u8;
    put(block, offset + HEADER_BYTES, name);
}

pub fn retarget(block: &mut [u8], offset: usize, target: Target) {
    put_le32(block, offset, target.inode);
    block[offset + 7] = target.code;
}

/// Wipes a record, and gives its room to the one before. No other record moves.
pub fn erase(block: &mut [u8], offset: usize, previous: Option<usize>) {
    let (span, keeper) = (usize::from(le16(block, offset + 4)), previous.unwrap_or(offset));
    block[offset..offset + span].fill(0);
    put_le16(block, keeper + 4, (offset + span - keeper) as u16);
}

/// Makes `block` hold these names, which fit, and nothing else.
pub fn pack<'a>(
    block: &mut [u8],
    seed: Option<u32>,
    names: impl IntoIterator<Item = (Target, &'a [u8])>,
) {
    block.fill(0);
    let end = end(block, seed);
    if end < block.len() {
        put(block, end, &TAIL);
    }
    let mut gap = Gap { record: 0, used: 0, span: end };
    put_le16(block, 4, end as u16);
    for (target, name) in names {
        fill(block, gap, target, name);
        gap = Gap { record: gap.record + gap.used, used: size(name), span: gap.span - gap.used };
    }
}

/// The checksum of any block of a directory.
pub fn seal(seed: u32, block: &[u8]) -> Result<Seal, Malformed> {
    if index::table_offset(block).is_some() {
        return index::seal(seed, block);
    }
    let (area, tail) = block.split_at(block.len() - TAIL_BYTES);
    let seal = Seal { offset: block.len() - 4, value: crc32c(seed, &[area]) };
    if tail.starts_with(&TAIL) { Ok(seal) } else { Err(Malformed) }
}
