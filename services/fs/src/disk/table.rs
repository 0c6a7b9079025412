//! The nodes of a disk that are in memory, by number, so that all names of a file share one.
//!
//! A node leaves when it is clean and nothing else holds it, or with its last entry if it has no
//! name left. Only then is the volume told to free it, so a number in here is never reused.

use super::Disk;
use crate::contents::OnDisk;
use crate::node::{Attributes, MODE_BITS, Node, Role};
use crate::volumes::Volume;
use core::sync::atomic::Ordering::SeqCst;
use mortise_fallible::{Arc, HashMap, Vec};
use mortise_interfaces::files::{FileKind, MAX_PATH_BYTES};
use mortise_interfaces::volumes;
use mortise_service::{Context, Error, Result};

/// What a sweep can learn about a node without locking it.
#[derive(Clone, Copy)]
pub enum Mark {
    /// Its pages or its times are newer than the volume's. It changes under the node's lock.
    Dirty = 1,
    /// It has pages.
    Resident = 2,
    /// A walk has reached it since names were last trimmed.
    Used = 4,
    /// It has no name.
    Orphan = 8,
}

impl Node {
    pub fn is(&self, mark: Mark) -> bool {
        self.marks.load(SeqCst) & mark as u8 != 0
    }

    pub fn mark(&self, mark: Mark) {
        if !self.is(mark) {
            self.marks.fetch_or(mark as u8, SeqCst);
        }
    }

    pub fn unmark(&self, mark: Mark) {
        self.marks.fetch_and(!(mark as u8), SeqCst);
    }
}

#[derive(Default)]
pub struct Table {
    /// Removal moves only the last, and downward, so a sweep from the end misses none.
    all: Vec<Arc<Node>>,
    slots: HashMap<u64, usize>,
    /// How many have left. Attributes that were read before one did may be out of date.
    departures: u64,
}

impl Table {
    fn get(&self, number: u64) -> Option<&Arc<Node>> {
        self.slots.get(&number).map(|&slot| &self.all[slot])
    }

    fn remove(&mut self, number: u64) -> Option<Arc<Node>> {
        let slot = self.slots.remove(&number)?;
        let node = self.all.swap_remove(slot);
        if let Some(moved) = self.all.get(slot).and_then(|moved| self.slots.get_mut(&moved.number))
        {
            *moved = slot;
        }
        self.departures += 1;
        Some(node)
    }

    fn insert(&mut self, node: &Arc<Node>) -> Result<()> {
        self.all.reserve(1)?;
        self.slots.insert(node.number, self.all.len())?;
        Ok(self.all.push(node.clone())?)
    }
}

impl Disk {
    /// The node of the file that `describe` finds, which has a name and keeps it meanwhile.
    pub(super) fn node(
        &self,
        cx: &Context,
        volume: &Arc<Volume>,
        describe: impl Fn() -> Result<volumes::Attributes>,
    ) -> Result<Arc<Node>> {
        loop {
            let departures = self.table.lock(cx).departures;
            let stored = describe()?;
            if stored.links == 0 {
                return Err(Error::IO);
            }
            let known = self.table.lock(cx).get(stored.inode.number.into()).cloned();
            let node = known.map_or_else(|| self.make_node(cx, volume, &stored), Ok)?;
            let mut table = self.table.lock(cx);
            match table.get(node.number) {
                Some(known) if known.kind != stored.kind || known.is(Mark::Orphan) => {
                    return Err(Error::IO);
                }
                Some(known) => return Ok(known.clone()),
                None if table.departures == departures => {
                    return table.insert(&node).map(|()| node);
                }
                None => {}
            }
        }
    }

    /// The node of a file that has just been made.
    pub(super) fn new_node(
        &self,
        cx: &Context,
        volume: &Arc<Volume>,
        stored: &volumes::Attributes,
    ) -> Result<Arc<Node>> {
        let node = self.make_node(cx, volume, stored)?;
        let mut table = self.table.lock(cx);
        // A damaged disk can hand out the number of a file that is in use.
        if table.get(node.number).is_some() {
            return Err(Error::IO);
        }
        table.insert(&node).map(|()| node)
    }

    fn make_node(
        &self,
        cx: &Context,
        volume: &Arc<Volume>,
        stored: &volumes::Attributes,
    ) -> Result<Arc<Node>> {
        let volumes::Attributes { kind, links, user, group, flags, .. } = *stored;
        let volumes::Attributes { accessed, modified, changed, .. } = *stored;
        let role = match kind {
            _ if i64::try_from(stored.bytes).is_err() => return Err(Error::IO),
            FileKind::Character | FileKind::Block => Role::Device(stored.device),
            FileKind::Symlink if (1..MAX_PATH_BYTES as u64).contains(&stored.bytes) => {
                let mut text = Vec::new();
                text.resize_with(stored.bytes as usize, || 0)?;
                let count = self.session.ask(cx, stored.inode.number, |service, link| {
                    service.read_link(cx, link, (&mut text[..]).into())
                })?;
                text.truncate(count);
                Role::Symlink(text)
            }
            FileKind::Symlink => return Err(Error::IO),
            _ => Role::Stored,
        };
        let mode = stored.mode & MODE_BITS;
        let attributes =
            Attributes { kind, mode, links, user, group, flags, accessed, modified, changed };
        let node = Node::numbered(volume, stored.inode.number.into(), attributes, role)?;
        let mut state = node.lock(cx);
        (state.bytes, state.disk) = (stored.bytes, OnDisk::new(stored));
        drop(state);
        volume.cache.count_name();
        Ok(node)
    }

    /// Lets go of an orphan whose last entry has gone.
    pub fn release_orphan(&self, cx: &Context, node: &Node) {
        let node = self.table.lock(cx).remove(node.number);
        drop(node);
    }

    /// The last node before the slot `end` that is `wanted`, and its slot.
    pub(super) fn next_node(
        &self,
        cx: &Context,
        end: usize,
        wanted: impl Fn(&Node) -> bool,
    ) -> Option<(usize, Arc<Node>)> {
        let all = &self.table.lock(cx).all;
        let slot = all[..end.min(all.len())].iter().rposition(|node| wanted(node))?;
        Some((slot, all[slot].clone()))
    }

    /// Lets go of the nodes that have no entry, no page and nothing to write, and starts a new
    /// period of use for the rest.
    pub(super) fn trim_nodes(&self, cx: &Context) {
        let mut table = self.table.lock(cx);
        for slot in (0..table.all.len()).rev() {
            let node = &table.all[slot];
            node.unmark(Mark::Used);
            // The node ends under the lock, so the volume has forgotten it before it is found anew.
            if Arc::is_unique(node) && !node.is(Mark::Dirty) && !node.is(Mark::Resident) {
                let number = node.number;
                table.remove(number);
            }
        }
    }
}
