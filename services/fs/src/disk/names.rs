//! Finding and making files on a disk. The directory is locked throughout.

use super::Mark;
use crate::entry::{Entry, Name, Place};
use crate::node::{Attributes, Node, Role, State};
use core::sync::atomic::Ordering::SeqCst;
use mortise_fallible::Arc;
use mortise_interfaces::files::{DeviceNumber, FileKind, Removal};
use mortise_interfaces::volumes::NewFile;
use mortise_service::{Context, Error, Result};

fn new_file(file: &Attributes, role: &Role) -> NewFile {
    let device = if let &Role::Device(number) = role { number } else { DeviceNumber::default() };
    NewFile { kind: file.kind, mode: file.mode, user: file.user, group: file.group, device }
}

impl Entry {
    /// The entry for the plain `name` in `parent`, whose state is `directory`, from the cache or
    /// else from the disk.
    pub fn find(
        cx: &Context,
        parent: &Arc<Self>,
        directory: &mut State,
        name: &[u8],
    ) -> Result<Option<Arc<Self>>> {
        if let Some(entry) = directory.children.get(name) {
            entry.node.mark(Mark::Used);
            return Ok(Some(entry.clone()));
        }
        let Some((disk, inode)) = parent.node.on_disk().filter(|_| directory.attributes.links != 0)
        else {
            return Ok(None);
        };
        let volume = &parent.node.volume;
        let look_up =
            || disk.session.ask(cx, inode, |service, parent| service.look_up(cx, parent, name));
        let node = match disk.node(cx, volume, look_up) {
            Err(Error::NOENT) => return Ok(None),
            node => node?,
        };
        if disk.session.mounted.has_aliases && node.entries.load(SeqCst) != 0 {
            let mut known = directory.children.list_from(0).map(|(.., entry)| entry);
            if let Some(entry) = known.find(|entry| Arc::ptr_eq(&entry.node, &node)) {
                return Ok(Some(entry.clone()));
            }
        }
        let name = Name::new(name)?;
        let entry = Self::new(node, Some(Place::new(parent, name.clone())))?;
        // Locks are taken down the tree, so a damaged disk must not give a directory two names.
        if entry.node.is_directory() && entry.node.entries.load(SeqCst) != 1 {
            return Err(Error::IO);
        }
        directory.children.set(&name, entry.clone())?;
        volume.cache.count_name();
        Ok(Some(entry))
    }

    /// Makes a file with the name `name`, which is not in the cache, or fails with `EXIST`.
    pub fn create(
        cx: &Context,
        parent: &Arc<Self>,
        directory: &mut State,
        name: &[u8],
        attributes: Attributes,
        role: Role,
    ) -> Result<Arc<Self>> {
        let volume = &parent.node.volume;
        let Some((disk, inode)) = parent.node.on_disk() else {
            return Self::add(parent, directory, name, Node::new(volume, attributes, role)?);
        };
        let target = if let Role::Symlink(text) = &role { &text[..] } else { &[] };
        let file = new_file(&attributes, &role);
        let stored = disk
            .session
            .change(cx, inode, |service, parent| service.create(cx, parent, name, file, target))?;
        let node = disk.new_node(cx, volume, &stored);
        let entry = node.clone().and_then(|node| Self::add(parent, directory, name, node));
        entry.inspect_err(|_| {
            let what = if attributes.kind == FileKind::Directory {
                Removal::Directory
            } else {
                Removal::File
            };
            let removed =
                disk.session.change(cx, inode, |service, at| service.remove(cx, at, name, what));
            if removed.is_ok() {
                node.iter().for_each(|node| disk.release_orphan(cx, node));
                disk.forget(cx, stored.inode.number);
            }
        })
    }
}

impl Node {
    /// Makes a regular file with no name, on the volume of `directory`.
    pub fn unnamed(cx: &Context, directory: &Self, attributes: Attributes) -> Result<Arc<Self>> {
        let volume = &directory.volume;
        let Some((disk, inode)) = directory.on_disk() else {
            return Self::new(volume, attributes, Role::Stored);
        };
        let file = new_file(&attributes, &Role::Stored);
        let stored = disk
            .session
            .change(cx, inode, |service, near| service.create_unnamed(cx, near, file))?;
        let node = disk
            .new_node(cx, volume, &stored)
            .inspect_err(|_| disk.forget(cx, stored.inode.number))?;
        node.mark(Mark::Orphan);
        Ok(node)
    }
}
