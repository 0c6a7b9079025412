//! The guest's root file system, or what is added to one on a drive, put together in memory.
//!
//! `base` supplies what every root has, and `copy` what the user adds. Mortise and Linux get the
//! same tree, each in its own archive format.

pub(crate) mod accounts;
mod base;
pub(crate) mod commands;
mod copy;
mod cpio;
mod plan;
mod stage;
#[cfg(test)]
mod tests;

pub(crate) use base::build_programs;
pub use base::{Abi, cargo_for_programs};
pub use copy::HostCopy;
pub(crate) use plan::{CardPlan, Plan};

use crate::drive::Drive;
use anyhow::{Context, Result, bail, ensure};
use mortise_image::root::{self, Entry};
use std::{
    collections::BTreeMap,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

const MAX_DEPTH: usize = 64;
const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 4094;

/// A tree of files. Paths are relative, and their order puts each directory before its contents.
#[derive(Debug, Default)]
pub(crate) struct Root {
    nodes: BTreeMap<PathBuf, Node>,
    /// The root that these are added to, if they are not all of it.
    beneath: Option<Drive>,
}

#[derive(Debug)]
struct Node {
    mode: u16,
    /// In seconds since 1970.
    modified: i64,
    content: Content,
}

#[derive(Debug, PartialEq, Eq)]
enum Content {
    Directory,
    File(Vec<u8>),
    Symlink(PathBuf),
}

impl Node {
    fn new(mode: u16, content: Content) -> Self {
        Self { mode, modified: 0, content }
    }
}

impl Root {
    fn over(drive: Drive) -> Self {
        Self { beneath: Some(drive), ..Self::default() }
    }

    /// The contents of a file, or nothing.
    fn read(&self, path: &str) -> Result<Vec<u8>> {
        match (self.nodes.get(Path::new(path)), &self.beneath) {
            (Some(Node { content: Content::File(bytes), .. }), _) => Ok(bytes.clone()),
            (None, Some(drive)) => drive.read(Path::new(path)),
            _ => Ok(Vec::new()),
        }
    }

    /// Whether the root beneath has anything at `path`.
    fn inherits(&self, path: &Path) -> Result<bool> {
        self.beneath.as_ref().map_or(Ok(false), |drive| drive.has(path))
    }

    /// Whether the directory `path` has anything in it.
    pub fn has_files_in(&self, path: &str) -> bool {
        self.nodes.keys().any(|known| known.parent() == Some(Path::new(path)))
    }

    /// Adds a file, or replaces one.
    pub fn write(
        &mut self,
        path: impl AsRef<Path>,
        mode: u16,
        bytes: impl Into<Vec<u8>>,
    ) -> Result<()> {
        self.insert(path.as_ref(), Node::new(mode, Content::File(bytes.into())))
    }

    /// The archive that Mortise boots from.
    pub fn archive(&self) -> Result<Vec<u8>> {
        root::encode(self.entries()).map_err(anyhow::Error::msg).context("cannot encode the root")
    }

    /// The archive that Linux boots from.
    pub fn initramfs(&self) -> Result<Vec<u8>> {
        cpio::encode(self.entries())
    }

    fn entries(&self) -> impl Iterator<Item = Entry<'_, &[u8]>> {
        self.nodes.iter().map(|(path, node)| Entry {
            path: path.as_os_str().as_bytes(),
            mode: node.mode,
            modified: node.modified,
            content: match &node.content {
                Content::Directory => root::Content::Directory,
                Content::File(bytes) => root::Content::File(&bytes[..]),
                Content::Symlink(target) => root::Content::Symlink(target.as_os_str().as_bytes()),
            },
        })
    }

    fn is_directory(&self, path: &Path) -> bool {
        path.as_os_str().is_empty()
            || self.nodes.get(path).is_some_and(|node| node.content == Content::Directory)
    }

    /// Adds a node and any missing parents. A directory that is already there stays as it is, and
    /// anything else is replaced by its like.
    fn insert(&mut self, path: &Path, node: Node) -> Result<()> {
        let shown = path.display();
        ensure!(path.iter().count() <= MAX_DEPTH, "/{shown} is more than {MAX_DEPTH} levels deep");
        let fits = path.as_os_str().len() <= MAX_PATH_BYTES
            && path.iter().all(|name| name.len() <= MAX_NAME_BYTES);
        ensure!(fits, "the name /{shown} is too long");
        match (self.is_directory(path), node.content == Content::Directory) {
            (true, true) => return Ok(()),
            (true, false) => bail!("/{shown} is a directory in the guest"),
            (false, true) if self.nodes.contains_key(path) => {
                bail!("/{shown} is not a directory in the guest")
            }
            (false, _) => {}
        }
        if let Some(parent) = path.parent() {
            self.insert(parent, Node::new(0o755, Content::Directory))?;
        }
        self.nodes.insert(path.to_owned(), node);
        Ok(())
    }
}
