//! The normal world's device tree, which the firmware hands over before that world runs: taking
//! the secure world's seed out of it, and telling Linux of the TEE and its shared memory.

use core::ops::Range;
use mortise_fallible::Vec;
use mortise_service::system::Aperture;
use mortise_service::{Error, Result};
use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const MAGIC: u32 = 0xd00d_feed;
const BEGIN_NODE: u32 = 1;
const END_NODE: u32 = 2;
const PROPERTY: u32 = 3;
const NOP: u32 = 4;

const RESERVATION_BYTES: usize = 16;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: U32,
    total_bytes: U32,
    structure: U32,
    strings: U32,
    reservations: U32,
    versions_and_boot_core: [U32; 3],
    strings_bytes: U32,
    structure_bytes: U32,
}

/// The size of the tree that begins with `start`, if one does.
pub fn size(start: [u8; 8]) -> Option<usize> {
    let [magic, bytes]: [U32; 2] = zerocopy::transmute!(start);
    (magic == MAGIC).then_some(bytes.get() as usize)
}

struct Tree<'a> {
    header: Header,
    /// With the empty one that ends them.
    reservations: &'a [u8],
    structure: &'a [u8],
    strings: &'a [u8],
}

/// Places in a tree's structure.
#[derive(Default)]
struct Landmarks {
    seed: Option<Range<usize>>,
    /// The tokens that end these nodes.
    firmware_end: Option<usize>,
    root_end: usize,
}

fn text(bytes: &[u8], at: usize) -> Option<&[u8]> {
    core::ffi::CStr::from_bytes_until_nul(bytes.get(at..)?).ok().map(|text| text.to_bytes())
}

impl<'a> Tree<'a> {
    fn parse(bytes: &'a [u8]) -> Option<(Self, Landmarks)> {
        let (header, _) = Header::read_from_prefix(bytes).ok()?;
        let from = |start: U32| bytes.get(start.get() as usize..);
        let block = |start, size: U32| from(start)?.get(..size.get() as usize);
        let mut reservations = from(header.reservations)?.chunks_exact(RESERVATION_BYTES);
        let count = 1 + reservations.position(|entry| entry == [0; RESERVATION_BYTES])?;
        let tree = Self {
            reservations: &from(header.reservations)?[..count * RESERVATION_BYTES],
            structure: block(header.structure, header.structure_bytes)?,
            strings: block(header.strings, header.strings_bytes)?,
            header,
        };
        tree.survey().map(|landmarks| (tree, landmarks))
    }

    fn survey(&self) -> Option<Landmarks> {
        let word = |at| Some(u32::from_be_bytes(*self.structure.get(at..)?.first_chunk()?));
        let (mut found, mut at, mut depth, mut node) = (Landmarks::default(), 0, 0, &b""[..]);
        loop {
            let length = match (word(at)?, depth, node) {
                (BEGIN_NODE, ..) => {
                    let name = text(self.structure, at + 4)?;
                    depth += 1;
                    node = if depth == 2 { name } else { node };
                    name.len() + 1
                }
                (END_NODE, 1, _) => return Some(Landmarks { root_end: at, ..found }),
                (END_NODE, 2.., _) => {
                    if (depth, node) == (2, b"firmware") {
                        found.firmware_end = Some(at);
                    }
                    depth -= 1;
                    0
                }
                (PROPERTY, ..) => {
                    let (bytes, name) = (word(at + 4)? as usize, word(at + 8)? as usize);
                    if (depth, node, text(self.strings, name)?)
                        == (2, b"secure-chosen", b"rng-seed")
                    {
                        found.seed = Some(at + 12..at + 12 + bytes);
                    }
                    8 + bytes
                }
                (NOP, ..) => 0,
                _ => return None,
            };
            at += 4 + length.next_multiple_of(4);
        }
    }
}

/// Returns `/secure-chosen/rng-seed`, if it is long enough, and leaves zeros in its place.
pub fn take_seed(bytes: &mut [u8]) -> Result<Option<[u8; 32]>> {
    let (tree, Landmarks { seed, .. }) = Tree::parse(bytes).ok_or(Error::INVAL)?;
    let (start, Some(seed)) = (tree.header.structure.get() as usize, seed) else { return Ok(None) };
    let place = &mut bytes[start..][seed];
    let seed = place.first_chunk().copied();
    place.fill(0);
    Ok(seed)
}

/// The same tree with `/firmware/optee`, and with `shared` reserved.
pub fn announce(bytes: &[u8], shared: Aperture) -> Result<Vec<u8>> {
    let (Tree { mut header, reservations, structure, strings }, landmarks) =
        Tree::parse(bytes).ok_or(Error::INVAL)?;
    let (mut node, mut names) = (Vec::new(), Vec::new());
    let mut token = |words: &[u32], text: &str| {
        words.iter().try_for_each(|word| node.extend_from_slice(&word.to_be_bytes()))?;
        node.extend_from_slice(text.as_bytes())?;
        node.resize_with(node.len().next_multiple_of(4), || 0)
    };
    let path = &["firmware\0", "optee\0"][landmarks.firmware_end.is_some().into()..];
    path.iter().try_for_each(|name| token(&[BEGIN_NODE], name))?;
    for (name, value) in [("compatible\0", "linaro,optee-tz\0"), ("method\0", "smc\0")] {
        token(&[PROPERTY, value.len() as u32, (strings.len() + names.len()) as u32], value)?;
        names.extend_from_slice(name.as_bytes())?;
    }
    path.iter().try_for_each(|_| token(&[END_NODE], ""))?;

    let (before, after) = structure.split_at(landmarks.firmware_end.unwrap_or(landmarks.root_end));
    let reserved = [shared.address, shared.bytes].map(U64::new);
    let mut tree = Vec::from_slice(header.as_bytes())?;
    let mut block = |parts: &[&[u8]]| {
        let start = tree.len() as u32;
        parts.iter().try_for_each(|part| tree.extend_from_slice(part))?;
        Ok::<_, Error>((start.into(), (tree.len() as u32 - start).into()))
    };
    (header.reservations, _) = block(&[reserved.as_bytes(), reservations])?;
    (header.structure, header.structure_bytes) = block(&[before, &node, after])?;
    (header.strings, header.strings_bytes) = block(&[strings, &names])?;
    header.total_bytes = (tree.len() as u32).into();
    tree[..size_of::<Header>()].copy_from_slice(header.as_bytes());
    Ok(tree)
}
