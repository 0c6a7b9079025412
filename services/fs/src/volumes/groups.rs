//! The tree of `cgroup2`: which control groups there are, and which files each has. The shim keeps
//! their members and limits, and serves the files.

use super::Volume;
use crate::entry::{Entry, Tree};
use crate::node::{Attributes, Node, Role, State};
use core::sync::atomic::Ordering::SeqCst;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{FileKind, GroupFile, Report, Target};
use mortise_interfaces::nodes::{Controllers, GroupFacts, GroupId};
use mortise_service::system::Account;
use mortise_service::{Context, Error, Mutex, Result, Sink};

/// The groups, by slot. The lock is taken before any directory's.
#[derive(Default)]
pub struct Groups(Mutex<Slots>);

#[derive(Default)]
struct Slots {
    all: Vec<Option<Group>>,
    last_serial: u64,
}

struct Group {
    id: GroupId,
    parent: GroupId,
    entry: Arc<Entry>,
    enabled: Controllers,
    is_occupied: bool,
}

const ROOT: GroupId = GroupId { slot: 0, serial: 0 };

/// The controller that a group has to have for `file` to be there.
fn controller(file: GroupFile) -> Controllers {
    match file {
        GroupFile::ProcessorWeight => Controllers::CPU,
        GroupFile::MemoryUsed | GroupFile::MemoryEvents => Controllers::MEMORY,
        GroupFile::MemoryLimit | GroupFile::MemoryPeak => Controllers::MEMORY,
        GroupFile::Threads | GroupFile::ThreadLimit => Controllers::PIDS,
        _ => Controllers::empty(),
    }
}

impl Group {
    /// Gives its directory just the files that go with `controllers`.
    fn furnish(&self, cx: &Context, controllers: Controllers) -> Result<()> {
        let directory = &mut *self.entry.node.lock(cx);
        for &(file, name, mode) in GroupFile::ALL {
            let name = name.as_bytes();
            if !controllers.contains(controller(file)) {
                remove_file(cx, directory, name);
            } else if directory.children.get(name).is_none() {
                let attributes = Attributes::new(FileKind::Regular, mode, cx.date().into());
                let role = Role::Redirect(Target::Report(Report::Group(self.id, file)));
                let node = Node::new(&self.entry.node.volume, attributes, role)?;
                Entry::add(&self.entry, directory, name, node)?;
            }
        }
        Ok(())
    }
}

fn remove_file(cx: &Context, directory: &mut State, name: &[u8]) {
    directory.children.remove(name).inspect(|entry| entry.mark_removed(cx));
}

impl Slots {
    fn get(&self, id: GroupId) -> Result<&Group> {
        let group = self.all.get(usize::from(id.slot)).and_then(Option::as_ref);
        group.filter(|group| group.id == id).ok_or(Error::NODEV)
    }

    fn get_mut(&mut self, id: GroupId) -> Result<&mut Group> {
        let group = self.all.get_mut(usize::from(id.slot)).and_then(Option::as_mut);
        group.filter(|group| group.id == id).ok_or(Error::NODEV)
    }

    fn children(&self, id: GroupId) -> impl Iterator<Item = &Group> {
        self.all.iter().skip(1).flatten().filter(move |group| group.parent == id)
    }

    /// The group and those above it, but for the root.
    fn lineage(&self, id: GroupId) -> impl Iterator<Item = &Group> {
        core::iter::successors(self.get(id).ok(), |group| self.get(group.parent).ok())
            .take_while(|group| group.id != ROOT)
    }

    fn available(&self, group: &Group) -> Result<Controllers> {
        Ok(if group.id == ROOT { Controllers::all() } else { self.get(group.parent)?.enabled })
    }
}

impl Groups {
    /// Makes the root, as the tree of `volume`.
    pub fn plant(this: &Arc<Self>, cx: &Context, volume: &Arc<Volume>) -> Result<Arc<Tree>> {
        let attributes = Attributes::new(FileKind::Directory, 0o555, cx.date().into());
        let tree = Tree::new(volume, attributes, Role::Group(this.clone(), ROOT))?;
        let (entry, enabled) = (tree.root.clone(), Controllers::empty());
        let root = Group { id: ROOT, parent: ROOT, entry, enabled, is_occupied: false };
        root.furnish(cx, enabled)?;
        this.0.lock(cx).all.push(Some(root))?;
        Ok(tree)
    }

    /// Makes a group in `parent`, or fails with `AGAIN` if there are too many or it is too deep.
    pub fn add(
        this: &Arc<Self>,
        cx: &Context,
        parent: GroupId,
        name: &[u8],
        attributes: Attributes,
    ) -> Result<Arc<Entry>> {
        let slots = &mut *this.0.lock(cx);
        let above = slots.get(parent).or(Err(Error::NOENT))?;
        let (directory, available) = (above.entry.clone(), above.enabled);
        // A controller's file may come later, and a path is one line of `/proc/PID/cgroup`.
        if GroupFile::ALL.iter().any(|&(_, taken, _)| taken.as_bytes() == name) {
            return Err(Error::EXIST);
        } else if name.contains(&b'\n') {
            return Err(Error::INVAL);
        }
        let index = slots.all.iter().position(Option::is_none).unwrap_or(slots.all.len());
        let slot = u8::try_from(index).ok();
        let slot = slot.filter(|_| slots.lineage(parent).count() < Account::MAX_DEPTH);
        let id = GroupId { slot: slot.ok_or(Error::AGAIN)?, serial: slots.last_serial + 1 };
        slots.all.resize_with(slots.all.len().max(index + 1), || None)?;
        let entry =
            Entry::populate(cx, &directory, name, attributes, Role::Group(this.clone(), id))?;
        let (enabled, is_occupied) = (Controllers::empty(), false);
        let group = Group { id, parent, entry: entry.clone(), enabled, is_occupied };
        let furnished = group.furnish(cx, available);
        (slots.all[index], slots.last_serial) = (Some(group), id.serial);
        furnished.or_else(|error| Self::remove_from(slots, cx, id).and(Err(error))).map(|()| entry)
    }

    /// Removes a group, or fails with `BUSY` while it has processes or groups.
    pub fn remove(&self, cx: &Context, id: GroupId) -> Result<()> {
        Self::remove_from(&mut self.0.lock(cx), cx, id)
    }

    fn remove_from(slots: &mut Slots, cx: &Context, id: GroupId) -> Result<()> {
        let Group { entry, is_occupied, .. } = slots.get(id).or(Err(Error::NOENT))?;
        let place = entry.place(cx).ok_or(Error::BUSY)?;
        if *is_occupied || slots.children(id).next().is_some() || entry.covers.load(SeqCst) != 0 {
            return Err(Error::BUSY);
        }
        let (mut above, mut own) = (place.parent.node.lock(cx), entry.node.lock(cx));
        GroupFile::ALL.iter().for_each(|(_, name, _)| remove_file(cx, &mut own, name.as_bytes()));
        (own.attributes.links, above.attributes.links) = (0, above.attributes.links - 1);
        remove_file(cx, &mut above, &place.name);
        drop(own);
        slots.all[usize::from(id.slot)] = None;
        Ok(())
    }

    pub fn describe(&self, cx: &Context, id: GroupId, mut path: Sink<'_>) -> Result<GroupFacts> {
        let slots = self.0.lock(cx);
        let group @ &Group { parent, enabled, .. } = slots.get(id)?;
        let places = Vec::collect(slots.lineage(id).filter_map(|group| group.entry.place(cx)))?;
        let pieces = places.iter().rev().flat_map(|place| [b"/", &place.name[..]]);
        let path_bytes = pieces.chain((id == ROOT).then_some(&b"/"[..])).fold(0, |done, piece| {
            cx.copy(path.reborrow().skip(done), piece);
            done + piece.len()
        });
        Ok(GroupFacts { parent, available: slots.available(group)?, enabled, path_bytes })
    }

    pub fn occupy(&self, cx: &Context, id: GroupId, is_occupied: bool) -> Result<()> {
        let mut slots = self.0.lock(cx);
        let group = slots.get_mut(id)?;
        if id != ROOT && is_occupied && !group.enabled.is_empty() {
            return Err(Error::BUSY);
        }
        group.is_occupied = is_occupied && id != ROOT;
        Ok(())
    }

    pub fn enable(&self, cx: &Context, id: GroupId, enabled: Controllers) -> Result<()> {
        let mut slots = self.0.lock(cx);
        let group = slots.get(id)?;
        if !slots.available(group)?.contains(enabled) {
            return Err(Error::NOENT);
        }
        let is_needed = slots.children(id).any(|child| !enabled.contains(child.enabled));
        if is_needed || (group.is_occupied && !enabled.is_empty()) {
            return Err(Error::BUSY);
        }
        // Adding can fail, and removing cannot.
        let furnish =
            |controllers| slots.children(id).try_for_each(|it| it.furnish(cx, controllers));
        furnish(group.enabled | enabled).or_else(|error| furnish(group.enabled).and(Err(error)))?;
        furnish(enabled)?;
        slots.get_mut(id)?.enabled = enabled;
        Ok(())
    }
}
