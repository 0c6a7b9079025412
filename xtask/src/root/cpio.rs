//! The "newc" cpio format, which Linux unpacks into its first root.
//!
//! Names are bytes here, as they are to Linux; the `cpio` crate takes only UTF-8.

use anyhow::{Context, Result};
use mortise_image::root::{Content, Entry};
use rustix::fs::FileType;
use std::io::Write;

pub fn encode<'a>(entries: impl Iterator<Item = Entry<'a, &'a [u8]>>) -> Result<Vec<u8>> {
    // Left to itself, the top of the root has the mode of a `/tmp`.
    let top = Entry { path: b".", mode: 0o755, modified: 0, content: Content::Directory };
    let trailer = Entry { path: b"TRAILER!!!", content: Content::File(&[][..]), ..top };
    let mut archive = Vec::new();
    for (inode, entry) in (1..).zip([top].into_iter().chain(entries).chain([trailer])) {
        let (kind, data) = match entry.content {
            Content::Directory => (FileType::Directory, &[][..]),
            Content::File(bytes) => (FileType::RegularFile, bytes),
            Content::Symlink(target) => (FileType::Symlink, target),
        };
        let mode = kind.as_raw_mode() | u32::from(entry.mode);
        let modified = entry.modified.clamp(0, u32::MAX.into()) as u32;
        let data_bytes =
            u32::try_from(data.len()).context("an initramfs holds files under 4 GiB")?;
        let name_bytes = entry.path.len() as u32 + 1;
        let (owner, links) = (0, 1);

        archive.extend_from_slice(b"070701");
        // The zeros are two device numbers, major and minor, and a checksum that is not used.
        let head = [inode, mode, owner, owner, links, modified, data_bytes];
        for field in head.into_iter().chain([0, 0, 0, 0, name_bytes, 0]) {
            write!(archive, "{field:08x}")?;
        }
        for part in [&[entry.path, b"\0"].concat(), data] {
            archive.extend_from_slice(part);
            archive.resize(archive.len().next_multiple_of(4), 0);
        }
    }
    Ok(archive)
}
