//! Names, and the tree that they form.
//!
//! A directory holds its entries and each entry holds its parent, so an open file always knows
//! its path. Removing the name breaks the cycle, and [`Tree`] does so for a whole volume.

use crate::disk::Mark;
use crate::node::{Attributes, Node, Role, State};
use crate::volumes::Volume;
use core::borrow::Borrow;
use core::hash::{Hash, Hasher};
use core::ops::Deref;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::Events;
use mortise_service::{Context, Error, Mutex, Result};

/// One component of a path.
#[derive(Clone)]
pub struct Name(Arc<Vec<u8>>);

impl Name {
    pub fn new(text: &[u8]) -> Result<Self> {
        Ok(Self(Arc::new(Vec::from_slice(text)?)?))
    }
}

impl Deref for Name {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (**self).hash(hasher);
    }
}

/// A name of a file. It follows the file through a rename.
pub struct Entry {
    pub node: Arc<Node>,
    /// How many mounts cover it. It rises only under the node's lock.
    pub covers: AtomicU32,
    /// `None` for the root of a volume. It changes only under the parent's lock.
    place: Mutex<Option<Place>>,
}

/// Where an entry is, or last was.
#[derive(Clone)]
pub struct Place {
    pub parent: Arc<Entry>,
    pub name: Name,
    pub removed: bool,
}

impl Entry {
    /// An entry that no directory holds yet.
    pub fn new(node: Arc<Node>, place: Option<Place>) -> Result<Arc<Self>> {
        node.entries.fetch_add(1, SeqCst);
        Ok(Arc::new(Self { node, covers: AtomicU32::new(0), place: Mutex::new(place) })?)
    }

    /// Gives `node` the free name `name` in `parent`, whose state is `directory`.
    pub fn add(
        parent: &Arc<Self>,
        directory: &mut State,
        name: &[u8],
        node: Arc<Node>,
    ) -> Result<Arc<Self>> {
        let name = Name::new(name)?;
        let entry = Self::new(node, Some(Place::new(parent, name.clone())))?;
        directory.children.set(&name, entry.clone())?;
        let links = &mut directory.attributes.links;
        *links = links.saturating_add(entry.node.is_directory().into());
        Ok(entry)
    }

    /// Makes a file in `parent` with no checks, to fill a new volume.
    pub fn populate(
        cx: &Context,
        parent: &Arc<Self>,
        name: &[u8],
        attributes: Attributes,
        role: Role,
    ) -> Result<Arc<Self>> {
        let mut directory = parent.node.lock(cx);
        if directory.children.get(name).is_some() {
            return Err(Error::EXIST);
        }
        Self::add(parent, &mut directory, name, Node::new(&parent.node.volume, attributes, role)?)
    }

    pub fn place(&self, cx: &Context) -> Option<Place> {
        self.place.lock(cx).clone()
    }

    /// Its name in its directory, which on some disks is not the only one that finds it.
    pub fn name(&self, cx: &Context) -> Result<Name> {
        self.place.lock(cx).as_ref().map(|place| place.name.clone()).ok_or(Error::BUSY)
    }

    pub fn parent(&self, cx: &Context) -> Option<Arc<Self>> {
        self.place.lock(cx).as_ref().map(|place| place.parent.clone())
    }

    pub fn move_to(&self, cx: &Context, place: Place) {
        *self.place.lock(cx) = Some(place);
    }

    pub fn mark_removed(&self, cx: &Context) {
        if let Some(place) = &mut *self.place.lock(cx) {
            place.removed = true;
        }
    }

    pub fn is_removed(&self, cx: &Context) -> bool {
        self.place.lock(cx).as_ref().is_some_and(|place| place.removed)
    }

    /// Whether `inner` is `outer` or lies below it. The answer holds under `Volume::renaming`.
    pub fn contains(cx: &Context, outer: &Arc<Self>, inner: &Arc<Self>) -> bool {
        core::iter::successors(Some(inner.clone()), |entry| entry.parent(cx))
            .any(|ancestor| Arc::ptr_eq(&ancestor, outer))
    }
}

impl Place {
    pub fn new(parent: &Arc<Entry>, name: Name) -> Self {
        Self { parent: parent.clone(), name, removed: false }
    }
}

/// Frees a chain of removed ancestors with a loop, because a program chooses how long it is.
impl Drop for Entry {
    fn drop(&mut self) {
        let node = &self.node;
        if node.entries.fetch_sub(1, SeqCst) == 1 && node.is(Mark::Orphan) {
            let cx = &node.volume.kernel;
            node.report(cx, Events::DELETE_SELF);
            node.volume.disk.iter().for_each(|disk| disk.release_orphan(cx, node));
        }
        let mut above = self.place.get_mut().take();
        while let Some(mut entry) = above.and_then(|place| Arc::into_inner(place.parent)) {
            above = entry.place.get_mut().take();
        }
    }
}

/// All the entries of a volume. Whoever can reach one of them also holds this.
pub struct Tree {
    pub root: Arc<Entry>,
}

impl Tree {
    /// A tree of one empty directory.
    pub fn new(volume: &Arc<Volume>, attributes: Attributes, role: Role) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { root: Entry::new(Node::new(volume, attributes, role)?, None)? })?)
    }

    pub fn volume(&self) -> &Arc<Volume> {
        &self.root.node.volume
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        // Nobody else can reach these directories, so it does not matter whose context locks them.
        let cx = &self.volume().kernel;
        self.volume().watches.end(cx);
        let mut next = Some(self.root.clone());
        while let Some(directory) = next {
            let child = directory.node.lock(cx).children.pop();
            next = match child {
                Some(child) if child.node.is_directory() => Some(child),
                Some(_) => Some(directory),
                None => directory.parent(cx),
            };
        }
        if let Some(disk) = &self.volume().disk {
            disk.unmount(cx);
            self.volume().cache.remove_disk(cx, self.volume());
        }
    }
}
