//! Trees whose names programs cannot change, and among them `devpts` and `sysfs`.

use super::{Driver, Volume};
use crate::entry::{Entry, Tree};
use crate::node::{Attributes, Node, Role};
use mortise_fallible::Arc;
use mortise_interfaces::files::{DeviceNumber, DirectoryRecord, FileKind, Report, Target};
use mortise_interfaces::processes::Pid;
use mortise_service::{Context, Error, Result};

pub const PROCESSORS: &str = "devices/system/cpu";

/// Stands behind a tree that has no names but those in memory.
pub struct Fixed;

impl Driver for Fixed {
    fn look_up(&self, _: &Context, _: Pid, _: &Arc<Entry>, _: &[u8]) -> Result<Arc<Entry>> {
        Err(Error::NOENT)
    }

    fn list(
        &self,
        _: &Context,
        _: &Node,
        _: u64,
        _: &mut dyn FnMut(DirectoryRecord<'_>) -> Result<()>,
    ) -> Result<()> {
        Ok(())
    }
}

/// The directory at `path` below `top`, made if need be.
pub fn directory(cx: &Context, top: &Arc<Entry>, path: &str) -> Result<Arc<Entry>> {
    let attributes = Attributes::new(FileKind::Directory, 0o555, cx.date().into());
    path.split_terminator('/').map(str::as_bytes).try_fold(top.clone(), |parent, name| {
        let known = parent.node.lock(cx).children.get(name).cloned();
        known.map_or_else(|| Entry::populate(cx, &parent, name, attributes, Role::Stored), Ok)
    })
}

/// Makes a regular file at `path` below `top`, and the directories that lead to it.
pub fn add_file(cx: &Context, top: &Arc<Entry>, path: &str, mode: u16, role: Role) -> Result<()> {
    let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
    let attributes = Attributes::new(FileKind::Regular, mode, cx.date().into());
    Entry::populate(cx, &directory(cx, top, parent)?, name.as_bytes(), attributes, role).map(drop)
}

fn empty(cx: &Context, volume: &Arc<Volume>, mode: u16) -> Result<Arc<Tree>> {
    Tree::new(volume, Attributes::new(FileKind::Directory, mode, cx.date().into()), Role::Stored)
}

/// The tree of `devpts`.
pub fn terminals(cx: &Context, volume: &Arc<Volume>) -> Result<Arc<Tree>> {
    let tree = empty(cx, volume, 0o755)?;
    let attributes = Attributes::new(FileKind::Character, 0, cx.date().into());
    let role = Role::Device(DeviceNumber { major: 5, minor: 2 });
    Entry::populate(cx, &tree.root, b"ptmx", attributes, role).map(|_| tree)
}

/// The tree of `sysfs`. No core is ever taken offline, so the three lists are the same.
pub fn system(cx: &Context, volume: &Arc<Volume>) -> Result<Arc<Tree>> {
    let tree = empty(cx, volume, 0o555)?;
    let processors = directory(cx, &tree.root, PROCESSORS)?;
    for name in ["online", "possible", "present"] {
        add_file(cx, &processors, name, 0o444, Role::Redirect(Target::Report(Report::Cores)))?;
    }
    directory(cx, &tree.root, "fs/cgroup").map(|_| tree)
}
