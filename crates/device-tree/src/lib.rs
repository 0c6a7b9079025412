//! Reads flattened device trees, with no heap.
//!
//! No input panics it. Whatever follows damage in a tree is left out, and so is any node that is
//! more than [`MAX_DEPTH`] levels deep.

#![no_std]
#![forbid(unsafe_code)]

mod excerpt;
mod node;

use core::iter;
use core::ops::Range;
pub use node::{Interrupt, Node};

/// How many bytes [`Tree::extent`] needs.
pub const HEADER_BYTES: usize = 40;
/// The most nodes on a path, with the root.
pub const MAX_DEPTH: usize = 8;

const MAGIC: u32 = 0xd00d_feed;
const CELL_BYTES: usize = 4;

/// A device tree.
#[derive(Clone, Copy)]
pub struct Tree<'a> {
    structure: &'a [u8],
    strings: &'a [u8],
    reservations: &'a [u8],
}

enum Token<'a> {
    Begin(&'a [u8]),
    End,
    Property { name_offset: usize, value: &'a [u8] },
}

fn cell(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_be_bytes)
}

/// The value of some cells. Of more than two, the last two count.
fn number(cells: &[u8]) -> u64 {
    cells.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn text(bytes: &[u8]) -> Option<&[u8]> {
    core::ffi::CStr::from_bytes_until_nul(bytes).ok().map(|text| text.to_bytes())
}

fn span(start: u64, bytes: u64) -> Range<u64> {
    start..start.saturating_add(bytes)
}

/// Where the structure and the strings are.
fn blocks(header: &[u8]) -> Option<[Range<usize>; 2]> {
    let field = |index| cell(header, index * CELL_BYTES).map(|field| field as usize);
    let block = |start, bytes| Some(field(start)?..field(start)?.checked_add(field(bytes)?)?);
    (cell(header, 0)? == MAGIC).then_some([block(2, 9)?, block(3, 8)?])
}

impl<'a> Tree<'a> {
    /// The length of the tree that starts with `header`, less the spare room at its end.
    pub fn extent(header: &[u8; HEADER_BYTES]) -> Option<usize> {
        blocks(header).map(|[structure, strings]| structure.end.max(strings.end))
    }

    /// Gives `None` if `bytes` are not a tree, or not all of one.
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let [structure, strings] = blocks(bytes)?;
        Some(Self {
            structure: bytes.get(structure)?,
            strings: bytes.get(strings)?,
            reservations: bytes.get(cell(bytes, 16)? as usize..)?,
        })
    }

    /// The tokens from `offset` on, each with its own offset.
    fn tokens(self, mut offset: usize) -> impl Iterator<Item = (usize, Token<'a>)> {
        /// What an editor leaves in the place of a node or a property that it has removed.
        const NOTHING: u32 = 4;
        iter::from_fn(move || {
            while cell(self.structure, offset)? == NOTHING {
                offset += CELL_BYTES;
            }
            let (start, rest) = (offset, self.structure.get(offset + CELL_BYTES..)?);
            let (token, bytes) = match cell(self.structure, start)? {
                1 => text(rest).map(|name| (Token::Begin(name), name.len() + 1))?,
                2 => (Token::End, 0),
                3 => {
                    let value = rest.get(2 * CELL_BYTES..)?.get(..cell(rest, 0)? as usize)?;
                    let name_offset = cell(rest, CELL_BYTES)? as usize;
                    (Token::Property { name_offset, value }, 2 * CELL_BYTES + value.len())
                }
                _ => return None,
            };
            offset += CELL_BYTES + bytes.next_multiple_of(CELL_BYTES);
            Some((start, token))
        })
    }

    /// Every node, each before its children.
    pub fn nodes(self) -> impl Iterator<Item = Node<'a>> {
        let (mut path, mut depth) = ([0; MAX_DEPTH], 0usize);
        self.tokens(0).filter_map(move |(offset, token)| match token {
            Token::Begin(_) => {
                depth += 1;
                *path.get_mut(depth - 1)? = offset as u32;
                Some(Node::new(self, path, depth - 1))
            }
            Token::End => {
                depth = depth.saturating_sub(1);
                None
            }
            Token::Property { .. } => None,
        })
    }

    /// The nodes that are not disabled, and that a driver of `model` can drive.
    pub fn compatible(self, model: &str) -> impl Iterator<Item = Node<'a>> {
        self.nodes().filter(move |node| node.is_compatible(model) && node.is_enabled())
    }

    /// The nodes that are not disabled, and whose `device_type` is `kind`.
    pub fn of_type(self, kind: &str) -> impl Iterator<Item = Node<'a>> {
        self.nodes().filter(move |node| node.lists("device_type", kind) && node.is_enabled())
    }

    /// The child of the root that is called `name`.
    pub fn top(self, name: &str) -> Option<Node<'a>> {
        self.nodes().find(|node| node.is_top(name))
    }

    /// The node that others refer to by `phandle`.
    pub fn referred(self, phandle: u32) -> Option<Node<'a>> {
        self.nodes().find(|node| node.cell("phandle") == Some(phandle))
    }

    /// Where `pin`, from 1 to 4, of `function` on the first PCI bus leads.
    pub fn pci_interrupt(self, function: u8, pin: u8) -> Option<Interrupt> {
        /// An entry is the function's three cells of address, the pin, and the controller's handle.
        const CHILD_CELLS: usize = 5;
        let host = self.compatible("pci-host-ecam-generic").next()?;
        let (map, mask) = (host.property("interrupt-map")?, host.property("interrupt-map-mask")?);
        let controller = self.referred(cell(map, 4 * CELL_BYTES)?)?;
        let skipped = CHILD_CELLS + controller.cell("#address-cells").unwrap_or(0).min(4) as usize;
        let wanted = [(0, u32::from(function) << 8), (3 * CELL_BYTES, pin.into())];
        let entry = map.chunks_exact((skipped + 3) * CELL_BYTES).find(|entry| {
            wanted.iter().all(|&(at, value)| cell(entry, at) == cell(mask, at).map(|it| it & value))
        })?;
        Interrupt::read(&entry[skipped * CELL_BYTES..])
    }

    /// The machine's RAM, less what the firmware has set aside.
    pub fn free_memory(self) -> impl Iterator<Item = Range<u64>> {
        self.of_type("memory").flat_map(Node::registers).flat_map(move |mut left| {
            iter::from_fn(move || {
                while !left.is_empty() {
                    let holes =
                        self.reserved().filter(|hole| hole.end > left.start.max(hole.start));
                    let hole = holes.min_by_key(|hole| hole.start).unwrap_or(left.end..left.end);
                    let free = left.start..hole.start.min(left.end);
                    left.start = hole.end;
                    if !free.is_empty() {
                        return Some(free);
                    }
                }
                None
            })
        })
    }

    fn reserved(self) -> impl Iterator<Item = Range<u64>> {
        let listed = self.reservations.as_chunks::<16>().0.iter();
        let listed = listed.take_while(|entry| **entry != [0; 16]);
        let nodes = self.nodes().filter(|node| {
            node.parent().is_some_and(|parent| parent.is_top("reserved-memory"))
                && node.is_enabled()
        });
        (listed.map(|entry| span(number(&entry[..8]), number(&entry[8..]))))
            .chain(nodes.flat_map(Node::registers))
    }
}
