//! Extended attributes. They lie in the spare bytes of an inode, and in one block that files may share.
//!
//! Both places have a list of entries at the front and the values at the back. A change reads all
//! of a file's attributes and lays them out anew. Kinds that are not served, such as access
//! control lists, are kept but not shown.

use crate::bytes::{le16, le32, put, put_le16, put_le32, zeros};
use crate::cache::Role;
use crate::checksum::{Seal, crc32c, crc32c_around};
use crate::features::Compatible;
use crate::inode::{BASE_BYTES, Inode};
use crate::volume::{Volume, damage};
use mortise_fallible::Vec;
use mortise_interfaces::volumes::Expect;
use mortise_service::{Error, Result, Sink, Source};

const MAGIC: u32 = 0xea02_0000;
const PREFIXES: [(u8, &[u8]); 3] = [(1, b"user."), (4, b"trusted."), (6, b"security.")];
const MAX_NAME_BYTES: usize = 255;
const ENTRY_BYTES: usize = 16;
/// Four zeros end a list.
const END_BYTES: usize = 4;
// Offsets in a block.
const USERS: usize = 4;
const BLOCKS: usize = 8;
const HASH: usize = 12;
const CHECKSUM: usize = 16;
const ENTRIES: usize = 32;

struct Attribute {
    /// Stands for the prefix of the name.
    index: u8,
    name: Vec<u8>,
    value: Vec<u8>,
}

impl Attribute {
    fn entry_bytes(&self) -> usize {
        ENTRY_BYTES + self.name.len().next_multiple_of(4)
    }

    fn bytes(&self) -> usize {
        self.entry_bytes() + self.value.len().next_multiple_of(4)
    }

    /// Linux needs the entries of a block in this order.
    fn key(&self) -> (u8, usize, &[u8]) {
        (self.index, self.name.len(), &self.name)
    }
}

pub fn seal(seed: u32, number: u64, block: &[u8]) -> Seal {
    let seed = crc32c(seed, &[&number.to_le_bytes()]);
    Seal { offset: CHECKSUM, value: crc32c_around(seed, block, CHECKSUM) }
}

/// Takes the prefix off a name, and gives its index.
fn split(name: &[u8]) -> Result<(u8, &[u8])> {
    let known =
        PREFIXES.iter().find_map(|&(index, prefix)| Some((index, name.strip_prefix(prefix)?)));
    match known.ok_or(Error::OPNOTSUPP)? {
        _ if name.len() > MAX_NAME_BYTES => Err(Error::RANGE),
        (_, rest) if rest.is_empty() || rest.contains(&0) => Err(Error::INVAL),
        parts => Ok(parts),
    }
}

/// Adds the attributes of the list at `offset` to `all`. It fails with `IO` if that is malformed.
fn parse(area: &[u8], mut offset: usize, all: &mut Vec<Attribute>) -> Result<()> {
    let part = |start: usize, length: usize| area.get(start..start + length).ok_or(Error::IO);
    let mut total = 0;
    while le32(part(offset, END_BYTES)?, 0) != 0 {
        let entry = part(offset, ENTRY_BYTES)?;
        let name = Vec::from_slice(part(offset + ENTRY_BYTES, entry[0].into())?)?;
        let value = match le32(entry, 8) {
            0 => Vec::new(),
            length => Vec::from_slice(part(le16(entry, 2).into(), length as usize)?)?,
        };
        let attribute = Attribute { index: entry[1], name, value };
        offset += attribute.entry_bytes();
        total += attribute.bytes();
        // The word at 4 would name an inode that holds the value.
        if le32(entry, 4) != 0 || total > area.len() {
            return Err(Error::IO);
        }
        all.push(attribute)?;
    }
    Ok(())
}

/// Writes attributes that fit into an area of zeros, and returns the hash of them all.
fn lay_out(area: &mut [u8], mut offset: usize, attributes: &[Attribute]) -> u32 {
    let (mut values, mut total) = (area.len(), 0u32);
    for attribute @ Attribute { index, name, value } in attributes {
        let padded = values - value.len().next_multiple_of(4)..values;
        values = padded.start;
        put(area, values, value);
        let hash = name.iter().fold(0u32, |hash, &byte| hash.rotate_left(5) ^ u32::from(byte));
        let hash =
            area[padded].chunks(4).fold(hash, |hash, word| hash.rotate_left(16) ^ le32(word, 0));
        put(area, offset, &[name.len() as u8, *index]);
        put_le16(area, offset + 2, if value.is_empty() { 0 } else { values as u16 });
        put_le32(area, offset + 8, value.len() as u32);
        put_le32(area, offset + 12, hash);
        put(area, offset + ENTRY_BYTES, name);
        offset += attribute.entry_bytes();
        total = total.rotate_left(16) ^ hash;
    }
    total
}

impl Volume {
    /// Where the magic number would be in an inode's slot, if that has room for attributes.
    fn spare_offset(&self, inode: &Inode) -> Option<usize> {
        let offset = BASE_BYTES + usize::from(inode.raw.extra_bytes.get());
        (offset > BASE_BYTES && offset + 4 + END_BYTES <= self.layout.inode_bytes).then_some(offset)
    }

    fn xattr_block(&mut self, inode: &Inode) -> Result<&[u8]> {
        let block = self.block(inode.xattr_block, Role::Xattrs)?;
        if le32(block, 0) != MAGIC || le32(block, BLOCKS) != 1 {
            return Err(self.malformed_xattrs(inode));
        }
        self.block(inode.xattr_block, Role::Xattrs)
    }

    fn malformed_xattrs(&self, inode: &Inode) -> Error {
        damage!(self, "inode {} has malformed extended attributes", inode.number)
    }

    fn xattrs(&mut self, inode: &Inode) -> Result<Vec<Attribute>> {
        let (mut all, mut parsed) = (Vec::new(), Ok(()));
        if let Some(offset) = self.spare_offset(inode) {
            let spare = &self.slot(inode.number)?[offset..];
            if le32(spare, 0) == MAGIC {
                parsed = parse(&spare[4..], 0, &mut all);
            }
        }
        if inode.xattr_block != 0 {
            parsed = parsed.and(parse(self.xattr_block(inode)?, ENTRIES, &mut all));
        }
        if parsed == Err(Error::IO) {
            Err(self.malformed_xattrs(inode))
        } else {
            parsed.map(|()| all)
        }
    }

    fn deliver(&self, bytes: &[u8], into: Sink<'_>) -> Result<usize> {
        match into.len() {
            0 => {}
            room if room < bytes.len() => return Err(Error::RANGE),
            _ => self.device.cx.copy_all(into, bytes)?,
        }
        Ok(bytes.len())
    }

    pub fn get_xattr(&mut self, file: u32, name: &[u8], into: Sink<'_>) -> Result<usize> {
        let ((index, name), inode) = (split(name)?, self.inode(file)?);
        let all = self.xattrs(&inode)?;
        let found = all.iter().find(|attribute| attribute.key() == (index, name.len(), name));
        self.deliver(&found.ok_or(Error::NODATA)?.value, into)
    }

    pub fn list_xattrs(&mut self, file: u32, into: Sink<'_>) -> Result<usize> {
        let (inode, mut names) = (self.inode(file)?, Vec::new());
        for attribute in self.xattrs(&inode)? {
            if let Some((_, prefix)) = PREFIXES.iter().find(|(index, _)| *index == attribute.index)
            {
                [prefix, &attribute.name[..], &[0]]
                    .iter()
                    .try_for_each(|part| names.extend_from_slice(part))?;
            }
        }
        self.deliver(&names, into)
    }

    /// Sets an attribute, or with no value removes it.
    pub fn set_xattr(
        &mut self,
        file: u32,
        name: &[u8],
        value: Option<Source<'_>>,
        expect: Expect,
    ) -> Result<()> {
        let (index, name) = split(name)?;
        if !self.layout.compatible.contains(Compatible::EXT_ATTR) {
            return Err(Error::OPNOTSUPP);
        }
        self.change(|volume| {
            let mut inode = volume.inode(file)?;
            let mut all = volume.xattrs(&inode)?;
            let count = all.len();
            all.retain(|attribute| attribute.key() != (index, name.len(), name));
            match (expect, all.len() < count) {
                (Expect::Absent, true) => return Err(Error::EXIST),
                (Expect::Present, false) => return Err(Error::NODATA),
                _ => {}
            }
            if let Some(source) = value {
                if source.len() > volume.layout.block_bytes {
                    return Err(Error::NOSPC);
                }
                let mut value = zeros(source.len())?;
                volume.device.cx.copy_all(&mut value[..], source)?;
                all.push(Attribute { index, name: Vec::from_slice(name)?, value })?;
            }
            volume.store_xattrs(&mut inode, all)?;
            volume.store(&inode)
        })
    }

    fn store_xattrs(&mut self, inode: &mut Inode, mut all: Vec<Attribute>) -> Result<()> {
        let offset = self.spare_offset(inode);
        let mut room = offset.map_or(0, |offset| self.layout.inode_bytes - offset - 4 - END_BYTES);
        let (mut inside, mut outside) = (Vec::new(), Vec::new());
        // The largest go first, so that little of the inode's room is wasted.
        all.sort_unstable_by_key(|attribute| core::cmp::Reverse(attribute.bytes()));
        for attribute in all {
            let rest = room.checked_sub(attribute.bytes());
            room = rest.unwrap_or(room);
            if rest.is_some() { &mut inside } else { &mut outside }.push(attribute)?;
        }
        if ENTRIES + outside.iter().map(Attribute::bytes).sum::<usize>() + END_BYTES
            > self.layout.block_bytes
        {
            return Err(Error::NOSPC);
        }
        if let Some(offset) = offset {
            let spare = &mut self.slot_mut(inode.number)?[offset..];
            spare.fill(0);
            put_le32(spare, 0, if inside.is_empty() { 0 } else { MAGIC });
            lay_out(&mut spare[4..], 0, &inside);
        }
        if outside.is_empty() {
            return self.release_xattr_block(inode);
        }
        if inode.xattr_block == 0 || le32(self.xattr_block(inode)?, USERS) > 1 {
            self.release_xattr_block(inode)?;
            inode.xattr_block = self.allocate_metadata(inode, Role::Xattrs)?;
        }
        outside.sort_unstable_by(|a, b| a.key().cmp(&b.key()));
        let block = self.new_block(inode.xattr_block, Role::Xattrs)?;
        let hash = lay_out(block, ENTRIES, &outside);
        for (offset, word) in [(0, MAGIC), (USERS, 1), (BLOCKS, 1), (HASH, hash)] {
            put_le32(block, offset, word);
        }
        Ok(())
    }

    /// Lets go of a file's block of attributes, if it has one, and frees it with its last user.
    pub fn release_xattr_block(&mut self, inode: &mut Inode) -> Result<()> {
        let number @ 1.. = inode.xattr_block else { return Ok(()) };
        match le32(self.xattr_block(inode)?, USERS) {
            ..=1 => self.free_blocks(inode, number..number + 1)?,
            users => {
                put_le32(self.block_mut(number, Role::Xattrs)?, USERS, users - 1);
                inode.sectors = inode.sectors.saturating_sub(self.sectors_per_block());
            }
        }
        inode.xattr_block = 0;
        Ok(())
    }
}
