//! Filling the first tmpfs from the root archive. Files adopt the archive's frames as they are.

use crate::entry::Entry;
use crate::node::{Attributes, Node, Role};
use mortise_fallible::{Arc, Vec};
use mortise_image::root::{self, Content, Extent, PREFIX_BYTES};
use mortise_interfaces::files::{FileKind, MAX_NAME_BYTES, Timestamp};
use mortise_service::{Context, Error, PAGE_BYTES, Result, Source};

pub fn unpack(cx: &Context, root: &Arc<Entry>) -> Result<()> {
    let damaged = |error| {
        cx.log("fs", format_args!("the index of the root archive is damaged: {error}"));
        Error::INVAL
    };
    let mut index = Vec::new();
    take_page(cx, &mut index)?;
    let prefix = index.first_chunk::<PREFIX_BYTES>().ok_or(Error::INVAL)?;
    let index_bytes =
        u32::try_from(u64::from_le_bytes(*prefix)).map_err(|_| Error::INVAL)? as usize;
    let index_pages = root::index_pages(index_bytes);
    (1..index_pages).try_for_each(|_| take_page(cx, &mut index))?;
    for entry in root::entries(&index[PREFIX_BYTES..][..index_bytes]) {
        let entry = entry.map_err(damaged)?;
        add(cx, root, &entry, index_pages as u64).inspect_err(|error| {
            let path = entry.path.escape_ascii();
            cx.log("fs", format_args!("cannot unpack /{path} from the root archive: {error}"));
        })?;
    }
    Ok(())
}

/// Appends the next page of the archive to `index`, and frees its frame.
fn take_page(cx: &Context, index: &mut Vec<u8>) -> Result<()> {
    let start = index.len();
    index.resize_with(start + PAGE_BYTES, || 0)?;
    let frame = cx.root_frame((start / PAGE_BYTES) as u64)?;
    cx.copy_all(&mut index[start..], Source::frame(frame))?;
    cx.frame_release(frame)
}

fn add(cx: &Context, root: &Arc<Entry>, entry: &root::Entry<'_>, first_page: u64) -> Result<()> {
    let mut names = entry.path.split(|&byte| byte == b'/');
    let name = names.next_back().unwrap_or_default();
    let parent = names.try_fold(root.clone(), |directory, name| {
        directory.node.lock(cx).children.get(name).cloned().ok_or(Error::NOENT)
    })?;
    if !parent.node.is_directory() {
        return Err(Error::NOTDIR);
    }
    if matches!(name, b"" | b"." | b"..") || name.len() > MAX_NAME_BYTES {
        return Err(Error::INVAL);
    }
    let (kind, role) = match entry.content {
        Content::Directory => (FileKind::Directory, Role::Stored),
        Content::File(_) => (FileKind::Regular, Role::Stored),
        Content::Symlink(target) => (FileKind::Symlink, Role::Symlink(Vec::from_slice(target)?)),
    };
    let modified = Timestamp { seconds: entry.modified, nanoseconds: 0 };
    let made =
        Entry::populate(cx, &parent, name, Attributes::new(kind, entry.mode, modified), role)?;
    match entry.content {
        Content::File(extent) => adopt(cx, &made.node, extent, first_page),
        _ => Ok(()),
    }
}

fn adopt(cx: &Context, node: &Node, extent: Extent, first_page: u64) -> Result<()> {
    let mut state = node.lock(cx);
    for page in 0..extent.bytes.div_ceil(PAGE_BYTES as u64) {
        let frame = node.volume.adopt_frame(extent.page.saturating_add(first_page + page))?;
        state.pages.insert(page, frame)?;
    }
    state.bytes = extent.bytes;
    Ok(())
}
