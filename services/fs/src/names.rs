//! Adding names to directories, and removing them.

use crate::client::Client;
use crate::disk::Mark;
use crate::entry::Entry;
use crate::location::Location;
use crate::node::{Attributes, Role, SET_GROUP, STICKY, State};
use crate::volumes::Groups;
use crate::walk::{Tail, Walk};
use core::sync::atomic::Ordering::SeqCst;
use mortise_fallible::Arc;
use mortise_interfaces::files::{Access, Events, FileKind, Removal, Timestamp};
use mortise_interfaces::processes::Privileges;
use mortise_interfaces::volumes::Inode;
use mortise_service::{Error, Result};

/// A file to be made.
pub struct Blueprint {
    pub kind: FileKind,
    pub mode: u16,
    pub role: Role,
}

impl Client<'_> {
    /// Checks that `directory`, whose attributes are `parent`, may be given a new name.
    pub fn check_addition(self, directory: &Location, parent: &Attributes) -> Result<()> {
        if parent.links == 0 || directory.node().volume.driver.is_some() {
            return Err(Error::NOENT);
        }
        directory.check_writable()?;
        self.check(parent, Access::WRITE | Access::EXECUTE)
    }

    /// Checks that the directory whose attributes are `parent` may lose `child`.
    pub fn check_removal(self, parent: &Attributes, child: &Entry) -> Result<()> {
        self.check(parent, Access::WRITE | Access::EXECUTE)?;
        let child = child.node.lock(self.cx).attributes;
        parent.check_unprotected().and(child.check_unprotected())?;
        if parent.mode & STICKY != 0 && self.user() != parent.user && !self.owns(&child) {
            return Err(Error::PERM);
        }
        Ok(())
    }

    /// The attributes of a file that the caller makes in the directory with those of `parent`.
    pub fn new_attributes(self, parent: &Attributes, kind: FileKind, mode: u16) -> Attributes {
        let mut file = Attributes::new(kind, mode, self.now());
        (file.user, file.group) = (self.user(), self.cx.caller.identity.group);
        if parent.mode & SET_GROUP != 0 {
            file.group = parent.group;
            if kind == FileKind::Directory {
                file.mode |= SET_GROUP;
            } else if !file.mode & (SET_GROUP | 0o010) == 0 && !self.speaks_for(file.group) {
                file.mode &= !SET_GROUP;
            }
        }
        file
    }

    /// Takes a link from the file of `child`, whose parent is locked and about to lose it, once
    /// `commit` has done the same on the disk.
    pub fn retire(
        self,
        child: &Entry,
        expected: Removal,
        now: Timestamp,
        commit: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut state = child.node.lock(self.cx);
        let links = match (expected, child.node.is_directory()) {
            (Removal::File, true) => return Err(Error::ISDIR),
            (Removal::Directory, false) => return Err(Error::NOTDIR),
            _ if child.covers.load(SeqCst) != 0 => return Err(Error::BUSY),
            _ if state.children.len() != 0 => return Err(Error::NOTEMPTY),
            (Removal::File, false) => state.attributes.links.checked_sub(1).ok_or(Error::IO)?,
            (Removal::Directory, true) => 0,
        };
        commit()?;
        (state.attributes.links, state.attributes.changed) = (links, now);
        child.node.mark(if links == 0 { Mark::Orphan } else { Mark::Dirty });
        child.mark_removed(self.cx);
        if expected == Removal::File {
            child.node.report(self.cx, Events::ATTRIBUTES);
        }
        Ok(())
    }
}

impl Walk<'_> {
    /// Makes a file, or fails with `EXIST`.
    pub fn make(&self, tail: &Tail<'_>, blueprint: Blueprint) -> Result<Location> {
        let Blueprint { kind, mode, role } = blueprint;
        if let Role::Group(groups, parent) = &tail.directory.node().role
            && tail.is_plain()
            && self.step(&tail.directory, tail.name).is_err()
        {
            let attributes = self.client.new_attributes(&self.check_group(tail)?, kind, mode);
            let is_group = (kind == FileKind::Directory).then_some(()).ok_or(Error::ACCES);
            let add = |()| Groups::add(groups, self.client.cx, *parent, tail.name, attributes);
            return is_group.and_then(add).map(|entry| tail.directory.beside(entry));
        }
        self.add_name(tail, kind, |parent| {
            if matches!(role, Role::Device(_)) {
                self.client.require(Privileges::MKNOD)?;
            }
            let attributes = self.client.new_attributes(&parent.attributes, kind, mode);
            let (cx, directory) = (self.client.cx, &tail.directory.entry);
            let entry = Entry::create(cx, directory, parent, tail.name, attributes, role)?;
            if kind == FileKind::Directory {
                directory.node.recount(cx, parent);
            }
            directory.node.note_names(parent, attributes.changed);
            Ok(entry)
        })
    }

    /// Checks that the caller may make and remove control groups in the directory of `tail`, and
    /// returns its attributes.
    fn check_group(&self, tail: &Tail<'_>) -> Result<Attributes> {
        let attributes = tail.directory.node().lock(self.client.cx).attributes;
        tail.directory.check_writable()?;
        self.client.check(&attributes, Access::WRITE | Access::EXECUTE).map(|()| attributes)
    }

    /// Gives `file` another name.
    pub fn link(&self, file: &Location, tail: &Tail<'_>) -> Result<()> {
        let node = file.node();
        let link = |parent: &mut State| {
            if !Arc::ptr_eq(&file.mount, &tail.directory.mount) {
                return Err(Error::XDEV);
            }
            if node.is_directory() {
                return Err(Error::PERM);
            }
            let mut state = node.lock(self.client.cx);
            if state.attributes.links == 0 && !state.awaits_name {
                return Err(Error::NOENT);
            }
            state.attributes.check_unprotected()?;
            let links = state.attributes.links.checked_add(1).ok_or(Error::MLINK)?;
            let entry = Entry::add(&tail.directory.entry, parent, tail.name, node.clone())?;
            if let Some((disk, directory)) = tail.directory.node().on_disk()
                && let Some((_, number)) = node.on_disk()
                && let Err(error) = disk.session.change(self.client.cx, directory, |service, at| {
                    service.link(self.client.cx, at, tail.name, Inode { number, ..at })
                })
            {
                parent.children.remove(tail.name);
                return Err(error);
            }
            node.unmark(Mark::Orphan);
            node.mark(Mark::Dirty);
            node.report(self.client.cx, Events::ATTRIBUTES);
            let now = self.client.now();
            (state.attributes.links, state.attributes.changed) = (links, now);
            state.awaits_name = false;
            tail.directory.node().note_names(parent, now);
            Ok(entry)
        };
        self.add_name(tail, FileKind::Regular, link).map(drop)
    }

    /// Calls `add` with the directory locked, if the name is free and the caller may take it.
    /// Only a name for a new `kind` that is a directory can end in a slash.
    fn add_name(
        &self,
        tail: &Tail<'_>,
        kind: FileKind,
        add: impl FnOnce(&mut State) -> Result<Arc<Entry>>,
    ) -> Result<Location> {
        let directory = &tail.directory;
        let driven = directory.node().volume.driver.is_some();
        if !tail.is_plain() || (driven && self.step(directory, tail.name).is_ok()) {
            return Err(Error::EXIST);
        }
        let mut parent = directory.node().lock(self.client.cx);
        if parent.children.get(tail.name).is_some() {
            return Err(Error::EXIST);
        }
        let allowed = if tail.slash && kind != FileKind::Directory {
            Err(Error::NOENT)
        } else {
            self.client.check_addition(directory, &parent.attributes)
        };
        // A disk is searched beforehand only by whoever adds the name.
        match allowed.and_then(|()| add(&mut parent)) {
            Ok(entry) => {
                entry.report_name(self.client.cx, Events::CREATE);
                Ok(directory.beside(entry))
            }
            Err(error) => {
                match Entry::find(self.client.cx, &directory.entry, &mut parent, tail.name)? {
                    Some(_) => Err(Error::EXIST),
                    // A damaged disk can refuse a name that it does not have.
                    None if error == Error::EXIST => Err(Error::IO),
                    None => Err(error),
                }
            }
        }
    }

    /// Fails unless names can leave the directory of `tail`.
    pub fn check_mutable(&self, tail: &Tail<'_>) -> Result<()> {
        tail.directory.check_writable()?;
        if tail.directory.node().volume.driver.is_some() {
            return self.step(&tail.directory, tail.name).and(Err(Error::PERM));
        }
        Ok(())
    }

    pub fn remove(&self, tail: &Tail<'_>, what: Removal) -> Result<()> {
        match (what, tail.name) {
            (Removal::File, _) if !tail.is_plain() => return Err(Error::ISDIR),
            (_, b"") => return Err(Error::BUSY),
            (_, b".") => return Err(Error::INVAL),
            (_, b"..") => return Err(Error::NOTEMPTY),
            (Removal::Directory, _) if matches!(tail.directory.node().role, Role::Group(..)) => {
                self.check_group(tail)?;
                let cx = self.client.cx;
                let child = tail.directory.node().lock(cx).children.get(tail.name).cloned();
                return match &child.ok_or(Error::NOENT)?.node.role {
                    Role::Group(groups, id) => groups.remove(cx, *id),
                    _ => Err(Error::NOTDIR),
                };
            }
            _ => self.check_mutable(tail)?,
        }
        let (cx, directory) = (self.client.cx, &tail.directory.entry);
        let mut parent = directory.node.lock(cx);
        let child = Entry::find(cx, directory, &mut parent, tail.name)?.ok_or(Error::NOENT)?;
        if tail.slash && !child.node.is_directory() {
            return Err(Error::NOTDIR);
        }
        self.client.check_removal(&parent.attributes, &child)?;
        let now = self.client.now();
        self.client.retire(&child, what, now, || match directory.node.on_disk() {
            Some((disk, inode)) => disk
                .session
                .change(cx, inode, |service, at| service.remove(cx, at, tail.name, what)),
            None => Ok(()),
        })?;
        parent.children.remove(&child.name(cx)?);
        directory.node.count_subdirectories(cx, &mut parent, -i32::from(child.node.is_directory()));
        directory.node.note_names(&mut parent, now);
        child.report_name(cx, Events::DELETE);
        // Releasing a large file's frames need not keep the directory locked.
        drop(parent);
        Ok(())
    }
}
