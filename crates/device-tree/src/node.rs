//! A node's properties, and what they mean to the processor.

use crate::{CELL_BYTES, MAX_DEPTH, Token, Tree, cell, number, span, text};
use core::ops::Range;

/// A node of a [`Tree`].
#[derive(Clone, Copy)]
pub struct Node<'a> {
    tree: Tree<'a>,
    /// Where it and its ancestors begin, from the root down to `depth`.
    path: [u32; MAX_DEPTH],
    depth: usize,
}

/// A shared interrupt of a GIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interrupt {
    /// Counted from the first shared one.
    pub number: u32,
    /// Whether it is raised by an edge, and not by a level.
    pub is_edge: bool,
}

impl<'a> Node<'a> {
    pub(crate) fn new(tree: Tree<'a>, path: [u32; MAX_DEPTH], depth: usize) -> Self {
        Self { tree, path, depth }
    }

    pub(crate) fn parent(self) -> Option<Self> {
        Some(Self { depth: self.depth.checked_sub(1)?, ..self })
    }

    /// Where it begins in the tree's structure.
    pub(crate) fn offset(self) -> usize {
        self.path[self.depth] as usize
    }

    /// Whether it is `other`, or below that.
    pub fn is_within(self, other: Node<'_>) -> bool {
        self.depth >= other.depth && self.path[other.depth] == other.path[other.depth]
    }

    fn tokens(self) -> impl Iterator<Item = Token<'a>> {
        self.tree.tokens(self.offset()).map(|(_, token)| token)
    }

    pub(crate) fn is_top(self, name: &str) -> bool {
        self.depth == 1
            && matches!(self.tokens().next(), Some(Token::Begin(own)) if own == name.as_bytes())
    }

    /// The value of a property.
    pub fn property(self, name: &str) -> Option<&'a [u8]> {
        let mut properties = self.tokens().skip(1).map_while(|token| match token {
            Token::Property { name_offset, value } => {
                Some((self.tree.strings.get(name_offset..)?, value))
            }
            _ => None,
        });
        let is_named = |own: &[u8]| {
            own.first() == name.as_bytes().first() && text(own) == Some(name.as_bytes())
        };
        properties.find(|(own, _)| is_named(own)).map(|(_, value)| value)
    }

    /// The first cell of a property.
    pub fn cell(self, name: &str) -> Option<u32> {
        cell(self.property(name)?, 0)
    }

    /// A property of one or two cells.
    pub fn number(self, name: &str) -> Option<u64> {
        self.property(name).map(number)
    }

    /// The strings of a property.
    pub fn strings(self, name: &str) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let value = self.property(name).unwrap_or_default();
        value.split_inclusive(|&byte| byte == 0).filter_map(text)
    }

    /// Whether `wanted` is one of the strings of a property.
    pub fn lists(self, name: &str, wanted: &str) -> bool {
        self.strings(name).any(|string| string == wanted.as_bytes())
    }

    /// Whether a driver of `model` can drive it.
    pub fn is_compatible(self, model: &str) -> bool {
        self.lists("compatible", model)
    }

    /// Whether its `status` lets it be used.
    pub fn is_enabled(self) -> bool {
        self.strings("status").next().is_none_or(|status| status.starts_with(b"ok"))
    }

    /// How many bytes its children's addresses and sizes take.
    fn widths(self) -> (usize, usize) {
        let width = |name, usual| self.cell(name).unwrap_or(usual).min(4) as usize * CELL_BYTES;
        (width("#address-cells", 2), width("#size-cells", 1))
    }

    /// The ranges of `reg`, as the processor addresses them, up to the first that it cannot.
    pub fn registers(self) -> impl Iterator<Item = Range<u64>> {
        let (address, size) = self.parent().map_or((0, 0), Self::widths);
        let entries =
            self.property("reg").unwrap_or_default().chunks_exact((address + size).max(1));
        entries.map_while(move |entry| {
            let start = self.parent()?.translate(number(&entry[..address]))?;
            Some(span(start, number(&entry[address..])))
        })
    }

    /// The processor's address for one on this bus.
    fn translate(self, address: u64) -> Option<u64> {
        let Some(parent) = self.parent() else { return Some(address) };
        let (ranges, (inner, size), (outer, _)) =
            (self.property("ranges")?, self.widths(), parent.widths());
        if ranges.is_empty() {
            return parent.translate(address);
        }
        let mapped = ranges.chunks_exact((inner + outer + size).max(1)).find_map(|entry| {
            let offset = address.checked_sub(number(&entry[..inner]))?;
            let mapped = number(&entry[inner..][..outer]).checked_add(offset)?;
            (offset < number(&entry[inner + outer..])).then_some(mapped)
        });
        parent.translate(mapped?)
    }

    /// The node that its interrupts go to.
    pub fn interrupt_controller(self) -> Option<Self> {
        let mut line = core::iter::successors(Some(self), |node| node.parent());
        self.tree.referred(line.find_map(|node| node.cell("interrupt-parent"))?)
    }

    /// Its interrupts, up to the first that is not a shared one of a GIC.
    pub fn interrupts(self) -> impl Iterator<Item = Interrupt> {
        let is_gic = |controller: Self| controller.cell("#interrupt-cells") == Some(3);
        let cells = self.property("interrupts");
        let cells = cells.filter(|_| self.interrupt_controller().is_some_and(is_gic));
        cells.unwrap_or_default().chunks_exact(3 * CELL_BYTES).map_while(Interrupt::read)
    }

    /// The first of those.
    pub fn interrupt(self) -> Option<Interrupt> {
        self.interrupts().next()
    }
}

impl Interrupt {
    /// From a GIC's three cells.
    pub(crate) fn read(cells: &[u8]) -> Option<Self> {
        const SHARED: u32 = 0;
        const EDGES: u32 = 0b11;
        let [kind, number, flags] = [0, 1, 2].map(|index| cell(cells, index * CELL_BYTES));
        (kind? == SHARED).then_some(Self { number: number?, is_edge: flags? & EDGES != 0 })
    }
}
