//! Extent trees: B-trees with their root in the inode.
//!
//! The key of a child is the first logical block in it, as `e2fsck` requires. Neighbours are
//! repacked whenever they would fit in fewer blocks, and the tree loses a level when it can.

use super::node::{self, Entry, Extent, MAX_DEPTH};
use super::{Backing, Contents, END, Run};
use crate::cache::Role;
use crate::inode::{Inode, MAP_BYTES};
use crate::volume::{Volume, damage};
use core::ops::Range;
use mortise_fallible::Vec;
use mortise_service::{Error, Result};

/// How many neighbours are repacked together, which bounds the cost of one change.
const WINDOW: usize = 8;

#[derive(Clone, Copy, Default)]
struct Step {
    /// The node's block, or none for the root.
    block: Option<u64>,
    /// The entry that was followed. In the leaf, how many extents start at or before the target.
    index: usize,
}

/// The way from the root to the leaf for a logical block.
struct Path {
    steps: [Step; MAX_DEPTH + 1],
    /// The level of the leaf. The root's is zero.
    depth: usize,
    /// The extent that starts at or before the target, and the one after it, within the leaf.
    before: Option<Extent>,
    after: Option<Extent>,
    /// Where the next leaf starts.
    limit: u64,
}

impl Volume {
    fn node<'a>(&'a mut self, inode: &'a Inode, block: Option<u64>) -> Result<&'a [u8]> {
        match block {
            Some(number) => self.block(number, Role::Extents { seed: inode.seed }),
            None => Ok(&inode.raw.map),
        }
    }

    fn node_mut<'a>(
        &'a mut self,
        inode: &'a mut Inode,
        block: Option<u64>,
    ) -> Result<&'a mut [u8]> {
        match block {
            Some(number) => self.block_mut(number, Role::Extents { seed: inode.seed }),
            None => Ok(&mut inode.raw.map),
        }
    }

    fn malformed_tree(&self, inode: &Inode) -> Error {
        damage!(self, "inode {} has a malformed extent tree", inode.number)
    }

    fn descend(&mut self, inode: &Inode, logical: u64) -> Result<Path> {
        let depth = node::depth(&inode.raw.map);
        let mut path =
            Path { steps: Default::default(), depth, before: None, after: None, limit: END };
        let mut block = None;
        for level in 0..=depth {
            let node = self.node(inode, block)?;
            let entries = node::entries(node);
            let is_leaf = level == depth;
            let end =
                |entry| if is_leaf { Extent::decode(entry).end() } else { node::key(entry) + 1 };
            if node::depth(node) != depth - level
                || entries.last().map_or(!is_leaf, |last| end(last) > path.limit)
            {
                return Err(self.malformed_tree(inode));
            }
            let mut index = entries.partition_point(|entry| node::key(entry) <= logical);
            if is_leaf {
                path.before = index.checked_sub(1).map(|index| Extent::decode(&entries[index]));
                path.after = entries.get(index).map(Extent::decode);
                path.steps[level] = Step { block, index };
            } else {
                index = index.saturating_sub(1);
                path.limit = entries.get(index + 1).map_or(path.limit, node::key);
                path.steps[level] = Step { block, index };
                block = Some(node::child(&entries[index]));
            }
        }
        if path.limit <= logical { Err(self.malformed_tree(inode)) } else { Ok(path) }
    }

    pub(super) fn map_extent(&mut self, inode: &Inode, logical: u64) -> Result<Run> {
        let path = self.descend(inode, logical)?;
        let Some(rest) = path.before.and_then(|extent| extent.part(logical..extent.end())) else {
            let end = path.after.map_or(path.limit, |next| next.logical);
            return Ok(Run { backing: Backing::Hole, blocks: end - logical });
        };
        let backing = match rest.contents {
            Contents::Written => Backing::Written(rest.physical),
            Contents::Unwritten => Backing::Unwritten(rest.physical),
        };
        Ok(Run { backing, blocks: rest.blocks })
    }

    /// Maps logical blocks that are a hole.
    pub(super) fn insert_extent(&mut self, inode: &mut Inode, extent: Extent) -> Result<()> {
        // Each turn makes room at one level, from the top down.
        for turn in 0..2 * MAX_DEPTH + 2 {
            let path = self.descend(inode, extent.logical)?;
            let Step { block, index } = path.steps[path.depth];
            if path.before.is_some_and(|before| before.end() > extent.logical)
                || path.after.is_some_and(|after| after.logical < extent.end())
            {
                break;
            }
            let (mut merged, mut replaced) = (extent, index..index);
            if let Some(joined) = path.before.and_then(|before| before.join(merged)) {
                (merged, replaced.start) = (joined, index - 1);
            }
            if let Some(joined) = path.after.and_then(|after| merged.join(after)) {
                (merged, replaced.end) = (joined, index + 1);
            }
            if replaced.is_empty() && node::is_full(self.node(inode, block)?) {
                self.make_room(inode, &path)?;
                continue;
            }
            let is_looser = turn > 0 || replaced.len() > 1;
            self.replace_entries(inode, &path, path.depth, replaced, &[merged.encode()])?;
            return if is_looser { self.tighten(inode, extent.logical) } else { Ok(()) };
        }
        Err(self.malformed_tree(inode))
    }

    /// Makes a hole of logical blocks that lie in one extent. Their physical ones stay allocated.
    pub(super) fn cut_extent(&mut self, inode: &mut Inode, range: Range<u64>) -> Result<()> {
        let path = self.descend(inode, range.start)?;
        let extent = path.before.ok_or_else(|| self.malformed_tree(inode))?;
        let index = path.steps[path.depth].index - 1;
        let head = extent.part(extent.logical..range.start);
        let tail = extent.part(range.end..extent.end());
        let kept = head.or(tail).map(Extent::encode);
        self.replace_entries(inode, &path, path.depth, index..index + 1, kept.as_slice())?;
        match (head, tail) {
            (Some(_), Some(tail)) => self.insert_extent(inode, tail),
            (None, None) => self.tighten_path(inode, &path),
            _ => Ok(()),
        }
    }

    /// Notes that blocks of one unwritten extent, from `physical` on, have been written.
    pub fn mark_written(
        &mut self,
        inode: &mut Inode,
        range: Range<u64>,
        physical: u64,
    ) -> Result<()> {
        let (logical, blocks) = (range.start, range.end - range.start);
        self.cut_extent(inode, range)?;
        self.insert_extent(inode, Extent { logical, physical, blocks, contents: Contents::Written })
    }

    /// Changes the node at `level` of a path, and the keys above it.
    fn replace_entries(
        &mut self,
        inode: &mut Inode,
        path: &Path,
        level: usize,
        range: Range<usize>,
        new: &[Entry],
    ) -> Result<()> {
        let node = self.node_mut(inode, path.steps[level].block)?;
        let is_first = range.start == 0;
        node::splice(node, range, new);
        match (node::entries(node).first().map(node::key), path.steps[level].block) {
            (Some(key), Some(block)) if is_first => {
                let (index, entry) = (path.steps[level - 1].index, node::child_entry(key, block));
                self.replace_entries(inode, path, level - 1, index..index + 1, &[entry])
            }
            _ => Ok(()),
        }
    }

    /// Makes `block` a node with these entries, and returns the entry for its parent.
    fn write_node(
        &mut self,
        inode: &Inode,
        block: u64,
        depth: usize,
        entries: &[Entry],
    ) -> Result<Entry> {
        let node = self.block_mut(block, Role::Extents { seed: inode.seed })?;
        node::initialise(node, depth);
        node::splice(node, 0..0, entries);
        Ok(node::child_entry(entries.first().map_or(0, node::key), block))
    }

    /// Splits the highest of the full nodes at the end of a path, or moves the root's entries down.
    fn make_room(&mut self, inode: &mut Inode, path: &Path) -> Result<()> {
        let mut level = path.depth;
        while level > 0 && node::is_full(self.node(inode, path.steps[level - 1].block)?) {
            level -= 1;
        }
        let (Step { block, index }, depth) = (path.steps[level], path.depth - level);
        let entries = Vec::from_slice(node::entries(self.node(inode, block)?))?;
        let new = self.allocate_metadata(inode, Role::Extents { seed: inode.seed })?;
        if level == 0 {
            if depth == MAX_DEPTH {
                return Err(Error::FBIG);
            }
            let entry = self.write_node(inode, new, depth, &entries)?;
            node::initialise(&mut inode.raw.map, depth + 1);
            node::splice(&mut inode.raw.map, 0..0, &[entry]);
            return Ok(());
        }
        // A file that grows at its end leaves its nodes all but full.
        let is_appending = path.limit == END && index + 1 >= entries.len();
        let kept = if is_appending { entries.len() - 1 } else { entries.len() / 2 };
        let entry = self.write_node(inode, new, depth, &entries[kept..])?;
        node::splice(self.node_mut(inode, block)?, kept..entries.len(), &[]);
        let after = path.steps[level - 1].index + 1;
        self.replace_entries(inode, path, level - 1, after..after, &[entry])
    }

    fn tighten(&mut self, inode: &mut Inode, logical: u64) -> Result<()> {
        let path = self.descend(inode, logical)?;
        self.tighten_path(inode, &path)
    }

    /// Frees the nodes along a path that the tree can do without, empty ones among them.
    fn tighten_path(&mut self, inode: &mut Inode, path: &Path) -> Result<()> {
        for level in (0..path.depth).rev() {
            self.repack_children(inode, path, level)?;
        }
        while let depth @ 1.. = node::depth(&inode.raw.map) {
            let block = match node::entries(&inode.raw.map) {
                [] => {
                    node::initialise(&mut inode.raw.map, 0);
                    break;
                }
                [only] => node::child(only),
                _ => break,
            };
            let entries = node::entries(self.node(inode, Some(block))?);
            if entries.len() > node::room(MAP_BYTES) {
                break;
            }
            let mut root = [0; MAP_BYTES];
            node::initialise(&mut root, depth - 1);
            node::splice(&mut root, 0..0, entries);
            inode.raw.map = root;
            self.free_blocks(inode, block..block + 1)?;
        }
        Ok(())
    }

    /// Spreads the entries of the children around a path over fewer of them, if they fit.
    fn repack_children(&mut self, inode: &mut Inode, path: &Path, level: usize) -> Result<()> {
        let (Step { block, index }, depth) = (path.steps[level], path.depth - level - 1);
        let all = node::entries(self.node(inode, block)?);
        let end = all.len().min(index.saturating_sub(WINDOW / 2) + WINDOW);
        let window = end.saturating_sub(WINDOW)..end;
        let mut children = [Entry::default(); WINDOW];
        let children = &mut children[..window.len()];
        children.copy_from_slice(&all[window.clone()]);

        let mut total = 0;
        for (position, entry) in children.iter().enumerate() {
            let is_repeated =
                children[..position].iter().any(|e| node::child(e) == node::child(entry));
            let child = self.node(inode, Some(node::child(entry)))?;
            total += node::entries(child).len();
            if node::depth(child) != depth || is_repeated {
                return Err(self.malformed_tree(inode));
            }
        }
        let needed = total.div_ceil(node::room(self.layout.block_bytes));
        if needed == children.len() {
            return Ok(());
        }
        let mut entries = Vec::new();
        entries.reserve(total)?;
        for entry in &*children {
            entries
                .extend_from_slice(node::entries(self.node(inode, Some(node::child(entry)))?))?;
        }
        if !entries.is_sorted_by(|a, b| node::key(a) < node::key(b)) {
            return Err(self.malformed_tree(inode));
        }
        for (position, entry) in children.iter_mut().enumerate() {
            let block = node::child(entry);
            if position < needed {
                let share = position * total / needed..(position + 1) * total / needed;
                *entry = self.write_node(inode, block, depth, &entries[share])?;
            } else {
                self.free_blocks(inode, block..block + 1)?;
            }
        }
        self.replace_entries(inode, path, level, window, &children[..needed])
    }
}
