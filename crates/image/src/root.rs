//! The archive of the first root file system.
//!
//! It starts with the length of its index, as eight little-endian bytes, and the index: one
//! [`Entry`] after another, each directory before what it contains. Files follow, each starting
//! on a page and padded with zeros, so that `fs` adopts their frames and copies nothing.

use crate::{Error, PAGE_BYTES};
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// The bytes before the index.
pub const PREFIX_BYTES: usize = 8;

/// A name in the root. `F` stands for a file's contents: an [`Extent`] in an archive, and the
/// bytes themselves on the way into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry<'a, F = Extent> {
    /// Relative to the root, with no leading slash.
    pub path: &'a [u8],
    /// The permission bits.
    pub mode: u16,
    /// The time of last modification, in seconds since 1970.
    pub modified: i64,
    /// What it is.
    #[serde(borrow)]
    pub content: Content<'a, F>,
}

/// What an [`Entry`] names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content<'a, F = Extent> {
    /// A directory.
    Directory,
    /// A regular file.
    File(F),
    /// A symbolic link to this target.
    Symlink(&'a [u8]),
}

/// Where a file's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    /// Its first page, counted from the end of the index's [`index_pages`].
    pub page: u64,
    /// Its length.
    pub bytes: u64,
}

/// How many pages the prefix and an index of `index_bytes` take.
pub const fn index_pages(index_bytes: usize) -> usize {
    (PREFIX_BYTES + index_bytes).div_ceil(PAGE_BYTES)
}

/// Makes an archive.
pub fn encode<'a>(
    entries: impl IntoIterator<Item = Entry<'a, &'a [u8]>>,
) -> Result<Vec<u8>, Error> {
    let (mut index, mut files) = (Vec::new(), Vec::new());
    for Entry { path, mode, modified, content } in entries {
        let content = match content {
            Content::Directory => Content::Directory,
            Content::Symlink(target) => Content::Symlink(target),
            Content::File(data) => {
                let page = (files.len() / PAGE_BYTES) as u64;
                files.extend_from_slice(data);
                files.resize(files.len().next_multiple_of(PAGE_BYTES), 0);
                Content::File(Extent { page, bytes: data.len() as u64 })
            }
        };
        index = postcard::to_extend(&Entry { path, mode, modified, content }, index)?;
    }
    let mut archive = [&(index.len() as u64).to_le_bytes()[..], &index].concat();
    archive.resize(index_pages(index.len()) * PAGE_BYTES, 0);
    archive.extend_from_slice(&files);
    Ok(archive)
}

/// The entries of an index. A damaged one ends with an error.
pub fn entries(mut index: &[u8]) -> impl Iterator<Item = Result<Entry<'_>, Error>> {
    core::iter::from_fn(move || {
        let unread = core::mem::take(&mut index);
        (!unread.is_empty()).then(|| {
            let (entry, rest) = postcard::take_from_bytes(unread)?;
            index = rest;
            Ok(entry)
        })
    })
}
