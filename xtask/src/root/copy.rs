//! `--copy`: the host's files in the guest's root.

use super::{Content, Node, Root};
use anyhow::{Context, Result, bail, ensure};
use mortise_image::PAGE_BYTES;
use mortise_init::{Description, Interface};
use std::{
    ffi::{OsStr, OsString},
    fs::{self, Metadata},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Component, Path, PathBuf},
};

/// One `HOST:GUEST`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostCopy {
    host: PathBuf,
    /// Absolute and without `..`. A trailing slash says that it names a directory.
    guest: PathBuf,
}

impl HostCopy {
    /// The contents of `folder`, at the top of the root.
    pub fn whole(folder: &Path) -> Self {
        Self { host: folder.to_owned(), guest: "/".into() }
    }

    /// Splits at the last `:/`, so both paths may have colons in their names.
    pub fn parse(text: OsString) -> Result<Self> {
        let bytes = text.as_bytes();
        let colon = bytes.windows(2).rposition(|pair| pair == b":/").filter(|&colon| colon > 0);
        let colon =
            colon.context("write HOST:GUEST with an absolute GUEST, as in data:/srv/data")?;
        let [host, guest] = [&bytes[..colon], &bytes[colon + 1..]].map(OsStr::from_bytes);
        let (host, guest) = (PathBuf::from(host), PathBuf::from(guest));
        ensure!(
            guest.components().all(|c| c != Component::ParentDir),
            "GUEST may not contain `..`"
        );
        Ok(Self { host, guest })
    }
}

impl Root {
    /// Adds the copies in order, and refuses early what cannot fit in the guest's memory.
    pub fn copy_in(&mut self, copies: &[HostCopy], memory_mib: u32) -> Result<()> {
        let mut copier = Copier { root: self, room_bytes: u64::from(memory_mib) << 20 };
        copies.iter().try_for_each(|copy| {
            copier.start(copy).with_context(|| {
                format!("cannot copy {} to {}", copy.host.display(), copy.guest.display())
            })
        })
    }
}

struct Copier<'a> {
    root: &'a mut Root,
    room_bytes: u64,
}

impl Copier<'_> {
    fn start(&mut self, HostCopy { host, guest }: &HostCopy) -> Result<()> {
        // A link that is named outright is followed; those inside a directory are kept.
        let metadata = fs::metadata(host)?;
        let mut path: PathBuf = guest.components().skip(1).collect();
        if !metadata.is_dir()
            && (guest.as_os_str().as_bytes().ends_with(b"/")
                || self.root.is_directory(&path)
                || self.root.inherits(&path.join("."))?)
        {
            path.extend(host.file_name());
        }
        self.copy(host, &metadata, &path)
    }

    fn copy(&mut self, host: &Path, metadata: &Metadata, guest: &Path) -> Result<()> {
        check_destination(guest)?;
        // Charging a page for every name bounds the number of names too.
        let bytes = metadata.len().max(1).next_multiple_of(PAGE_BYTES as u64);
        let room_bytes = self.room_bytes.checked_sub(bytes);
        self.room_bytes =
            room_bytes.context("it is larger than the guest's memory; raise --mem")?;

        let unreadable = || format!("cannot read {}", host.display());
        let content = if metadata.is_dir() {
            Content::Directory
        } else if metadata.is_file() {
            Content::File(fs::read(host).with_context(unreadable)?)
        } else if metadata.is_symlink() {
            Content::Symlink(fs::read_link(host).with_context(unreadable)?)
        } else {
            bail!("{} is not a file, a directory or a symbolic link", host.display());
        };
        let mode = (metadata.mode() & 0o7777) as u16;
        self.root.insert(guest, Node { mode, modified: metadata.mtime(), content })?;

        if metadata.is_dir() {
            for child in fs::read_dir(host).with_context(unreadable)? {
                let child = child.with_context(unreadable)?;
                let metadata = child.metadata().with_context(unreadable)?;
                self.copy(&child.path(), &metadata, &guest.join(child.file_name()))?;
            }
        }
        Ok(())
    }
}

fn check_destination(guest: &Path) -> Result<()> {
    let absolute = Path::new("/").join(guest);
    for mount in ["/dev", "/proc", "/sys"] {
        let hidden = absolute.parent().is_some_and(|parent| parent.starts_with(mount));
        ensure!(!hidden, "the mount on {mount} would hide it");
    }
    for own in [c"/init", Description::PATH, Interface::DHCP_SCRIPT, Description::MODULES]
        .map(|path| OsStr::from_bytes(path.to_bytes()))
    {
        ensure!(!absolute.starts_with(own), "the guest needs its own {}", own.display());
    }
    Ok(())
}
