//! Disjoint regions in the order of their addresses: an AVL tree in which each node knows the
//! widest gap beneath it, so that finding a region and finding room both take logarithmic time.
//!
//! The nodes are one array. A fork copies it in one piece, room is reserved ahead of a change,
//! and removal allocates nothing.

use crate::region::Region;
use mortise_fallible::Vec;
use mortise_service::Result;

/// A node's position in the array.
type Link = Option<u32>;

const BELOW: usize = 0;
const ABOVE: usize = 1;

#[derive(Clone)]
struct Node {
    region: Region,
    children: [Link; 2],
    subtree: Summary,
}

#[derive(Clone, Copy)]
struct Summary {
    height: u8,
    /// The floor of the lowest region.
    floor: u64,
    /// The end of the highest.
    end: u64,
    /// The most room between the end of a region and the floor of the next.
    widest_gap_bytes: u64,
}

impl Summary {
    fn of(region: &Region) -> Self {
        Self { height: 1, floor: region.floor(), end: region.end, widest_gap_bytes: 0 }
    }

    /// Of these regions and those `above` them, as the children of a node see it.
    fn join(self, above: Self) -> Self {
        let between = above.floor.saturating_sub(self.end);
        Self {
            height: self.height.max(above.height),
            floor: self.floor,
            end: above.end,
            widest_gap_bytes: between.max(self.widest_gap_bytes).max(above.widest_gap_bytes),
        }
    }
}

pub struct Tree {
    nodes: Vec<Node>,
    root: Link,
}

impl Tree {
    pub const EMPTY: Self = Self { nodes: Vec::new(), root: None };

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { nodes: Vec::from_slice(&self.nodes)?, root: self.root })
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn reserve(&mut self, regions: usize) -> Result<()> {
        Ok(self.nodes.reserve(regions)?)
    }

    /// Every region, in no order.
    pub fn values(&self) -> impl Iterator<Item = &Region> {
        self.nodes.iter().map(|node| &node.region)
    }

    /// The region at `address`. Its addresses and origin must stay as they are.
    pub fn at_mut(&mut self, address: u64) -> Option<&mut Region> {
        let mut at = self.root?;
        loop {
            let Node { region, children, .. } = self.node(at);
            if (region.start..region.end).contains(&address) {
                return Some(&mut self.nodes[at as usize].region);
            }
            at = children[usize::from(address >= region.end)]?;
        }
    }

    /// Removes and yields every region, in no order.
    pub fn drain(&mut self) -> impl Iterator<Item = Region> {
        self.root = None;
        self.nodes.drain(..).map(|node| node.region)
    }

    fn node(&self, at: u32) -> &Node {
        &self.nodes[at as usize]
    }

    fn child(&mut self, at: u32, side: usize) -> &mut Link {
        &mut self.nodes[at as usize].children[side]
    }

    /// The last region that ends at or below `address`, and the first that ends above it.
    pub fn around(&self, address: u64) -> [Option<&Region>; 2] {
        let (mut link, mut found) = (self.root, [None; 2]);
        while let Some(Node { region, children, .. }) = link.map(|at| self.node(at)) {
            let side = usize::from(region.end > address);
            found[side] = Some(region);
            link = children[1 - side];
        }
        found
    }

    /// The highest address, not below `bottom`, with room for `bytes` that end at or below `top`.
    pub fn highest_room(&self, bytes: u64, bottom: u64, top: u64) -> Option<u64> {
        self.room_in(self.root, bytes, bottom, u64::MAX, top)
    }

    /// The same in a subtree, whose neighbours end at `end` and have their floor at `floor`.
    fn room_in(&self, link: Link, bytes: u64, end: u64, floor: u64, top: u64) -> Option<u64> {
        let Some(Node { region, children, subtree }) = link.map(|at| self.node(at)) else {
            return floor.min(top).checked_sub(bytes).filter(|&start| start >= end);
        };
        let edges = subtree.floor.saturating_sub(end).max(floor.saturating_sub(subtree.end));
        if subtree.widest_gap_bytes.max(edges) < bytes || end >= top {
            return None;
        }
        self.room_in(children[ABOVE], bytes, region.end.max(end), floor, top)
            .or_else(|| self.room_in(children[BELOW], bytes, end, region.floor(), top))
    }

    /// Adds a region that overlaps no other, in room that has been reserved or that a removal left.
    pub fn insert(&mut self, region: Region) {
        let (new, subtree) = (self.nodes.len() as u32, Summary::of(&region));
        self.nodes.push(Node { region, children: [None; 2], subtree }).expect("room is reserved");
        self.root = self.link_into(self.root, new);
    }

    fn side_of(&self, at: u32, start: u64) -> usize {
        usize::from(start > self.node(at).region.start)
    }

    fn link_into(&mut self, link: Link, new: u32) -> Link {
        let Some(at) = link else { return Some(new) };
        let side = self.side_of(at, self.node(new).region.start);
        *self.child(at, side) = self.link_into(self.node(at).children[side], new);
        Some(self.balance(at))
    }

    /// Takes out the region that starts at `start`, which there is.
    pub fn remove(&mut self, start: u64) -> Region {
        let (root, gone) = self.unlink(self.root, start);
        self.root = root;
        // The last node fills the hole, so that the array stays dense.
        let last = self.nodes.len() as u32 - 1;
        if gone != last {
            *self.link_to(last) = Some(gone);
        }
        self.nodes.swap_remove(gone as usize).region
    }

    fn link_to(&mut self, target: u32) -> &mut Link {
        let (start, mut link, mut parent) = (self.node(target).region.start, self.root, None);
        while let Some(at) = link.filter(|&at| at != target) {
            let side = self.side_of(at, start);
            (parent, link) = (Some((at, side)), self.node(at).children[side]);
        }
        match parent {
            Some((at, side)) => self.child(at, side),
            None => &mut self.root,
        }
    }

    /// What is left of a subtree without the region at `start`, and that region's node.
    fn unlink(&mut self, link: Link, start: u64) -> (Link, u32) {
        let at = link.expect("the region is in the tree");
        if self.node(at).region.start != start {
            let side = self.side_of(at, start);
            let (rest, gone) = self.unlink(self.node(at).children[side], start);
            *self.child(at, side) = rest;
            return (Some(self.balance(at)), gone);
        }
        let [below, above] = self.node(at).children;
        let Some(above) = above else { return (below, at) };
        let (above, heir) = self.unlink_lowest(above);
        self.nodes[heir as usize].children = [below, above];
        (Some(self.balance(heir)), at)
    }

    fn unlink_lowest(&mut self, at: u32) -> (Link, u32) {
        let [below, above] = self.node(at).children;
        let Some(below) = below else { return (above, at) };
        let (rest, lowest) = self.unlink_lowest(below);
        *self.child(at, BELOW) = rest;
        (Some(self.balance(at)), lowest)
    }

    fn heights(&self, at: u32) -> [u8; 2] {
        self.node(at).children.map(|link| link.map_or(0, |child| self.node(child).subtree.height))
    }

    /// Restores the balance and the summary of a node whose child has changed, and returns the
    /// node that takes its place.
    fn balance(&mut self, at: u32) -> u32 {
        let heights = self.heights(at);
        let side = usize::from(heights[ABOVE] > heights[BELOW]);
        match self.node(at).children[side] {
            Some(child) if heights[side] > heights[1 - side] + 1 => {
                let inner = self.heights(child);
                if inner[1 - side] > inner[side] {
                    *self.child(at, side) = Some(self.rotate(child, 1 - side));
                }
                self.rotate(at, side)
            }
            _ => self.summarise(at),
        }
    }

    /// Lifts the child on `side` into the place of `at`.
    fn rotate(&mut self, at: u32, side: usize) -> u32 {
        let lifted = self.node(at).children[side].expect("the taller side has a node");
        *self.child(at, side) = self.child(lifted, 1 - side).replace(at);
        self.summarise(at);
        self.summarise(lifted)
    }

    fn summarise(&mut self, at: u32) -> u32 {
        let Node { region, children, .. } = self.node(at);
        let [below, above] = children.map(|link| link.map(|child| self.node(child).subtree));
        let own = Summary { height: 0, ..Summary::of(region) };
        let lower = below.map_or(own, |below| below.join(own));
        let all = above.map_or(lower, |above| lower.join(above));
        self.nodes[at as usize].subtree = Summary { height: all.height + 1, ..all };
        at
    }

    #[cfg(test)]
    pub fn is_balanced(&self) -> bool {
        (0..self.nodes.len() as u32).map(|at| self.heights(at)).all(|[a, b]| a.abs_diff(b) <= 1)
    }
}
