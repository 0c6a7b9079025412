//! Adds the files of a root archive to the root, replacing any that have the same names.

use crate::{Context, Result, allow};
use alloc::{ffi::CString, format, vec};
use core::ffi::CStr;
use mortise_guest::{Errno, Fd, fs};
use mortise_image::{
    PAGE_BYTES,
    root::{self, Content, Entry, Extent, PREFIX_BYTES},
};

const BUFFER_BYTES: usize = 64 << 10;

pub fn unpack(archive: Fd) -> Result<()> {
    let mut prefix = [0; PREFIX_BYTES];
    archive.read_exact_at(&mut prefix, 0).to("read its additions")?;
    let mut index = vec![0; u64::from_le_bytes(prefix) as usize];
    archive.read_exact_at(&mut index, PREFIX_BYTES as u64).to("read its additions")?;

    let first_page = root::index_pages(index.len()) as u64;
    let mut unpacker = Unpacker { archive, first_page, buffer: &mut vec![0; BUFFER_BYTES] };
    for entry in root::entries(&index) {
        let entry = entry.map_err(|_| Errno::EINVAL).to("decode its additions")?;
        unpacker.add(entry).to(&format!("add /{} to the root", entry.path.escape_ascii()))?;
    }
    archive.close().to("close its additions")
}

struct Unpacker<'a> {
    archive: Fd,
    first_page: u64,
    buffer: &'a mut [u8],
}

impl Unpacker<'_> {
    fn add(&mut self, entry: Entry) -> mortise_guest::Result<()> {
        let text = |bytes| CString::new(bytes).map_err(|_| Errno::EINVAL);
        let path = &text(entry.path)?;
        match entry.content {
            Content::Directory => match fs::make_directory(path, 0o700) {
                // It may be a link to one, as `/bin` often is.
                Err(Errno::EEXIST) => return Ok(()),
                result => result?,
            },
            Content::File(extent) => self.write(path, extent)?,
            Content::Symlink(target) => {
                allow(Errno::ENOENT, fs::remove(path))?;
                return fs::symlink(&text(target)?, path);
            }
        }
        fs::set_mode(path, entry.mode.into())?;
        fs::set_times(path, entry.modified)
    }

    fn write(&mut self, path: &CStr, extent: Extent) -> mortise_guest::Result<()> {
        allow(Errno::ENOENT, fs::remove(path))?;
        let file = fs::create(path, 0o600)?;
        let start = (self.first_page + extent.page) * PAGE_BYTES as u64;
        for done in (0..extent.bytes).step_by(BUFFER_BYTES) {
            let piece = &mut self.buffer[..BUFFER_BYTES.min((extent.bytes - done) as usize)];
            self.archive.read_exact_at(piece, start + done)?;
            file.write_all(piece)?;
        }
        file.close()
    }
}
