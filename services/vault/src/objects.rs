//! The store's plain text: objects end to end, each a [`Header`], a name and contents.

use core::ops::Range;
use mortise_fallible::Vec;
use mortise_service::{Error, Result};
use mortise_ta::Uuid;
use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    owner: [u8; 16],
    name_bytes: U16,
    content_bytes: U16,
}

#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub owner: Uuid,
    pub name: &'a [u8],
}

/// Where an object is, and its contents.
fn find<'a>(store: &'a [u8], wanted: Name<'_>) -> Option<(Range<usize>, &'a [u8])> {
    let mut rest = store;
    loop {
        let start = store.len() - rest.len();
        let header;
        (header, rest) = Header::read_from_prefix(rest).ok()?;
        let name = rest.split_off(..header.name_bytes.into())?;
        let contents = rest.split_off(..header.content_bytes.into())?;
        if header.owner == wanted.owner.0 && name == wanted.name {
            return Some((start..store.len() - rest.len(), contents));
        }
    }
}

pub fn get<'a>(store: &'a [u8], name: Name<'_>) -> Option<&'a [u8]> {
    Some(find(store, name)?.1)
}

pub fn remove(store: &mut Vec<u8>, name: Name<'_>) -> Option<()> {
    let (range, _) = find(store, name)?;
    store.drain(range);
    Some(())
}

/// Adds an object of `bytes`, if the store stays within `limit`, and returns its contents.
pub fn append<'a>(
    store: &'a mut Vec<u8>,
    Name { owner: Uuid(owner), name }: Name<'_>,
    bytes: usize,
    limit: usize,
) -> Result<&'a mut [u8]> {
    let start = store.len() + size_of::<Header>() + name.len();
    let end = start.checked_add(bytes).filter(|&end| end <= limit).ok_or(Error::NOSPC)?;
    let length = |bytes| u16::try_from(bytes).map(U16::new).map_err(|_| Error::NOSPC);
    let header = Header { owner, name_bytes: length(name.len())?, content_bytes: length(bytes)? };
    store.extend_from_slice(header.as_bytes())?;
    store.extend_from_slice(name)?;
    store.resize_with(end, || 0)?;
    Ok(&mut store[start..])
}
