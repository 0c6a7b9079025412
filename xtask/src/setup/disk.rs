//! Folders and tar archives as ext4 images in the cache, to be a guest's root.
//!
//! The tools run under fakeroot. To them a folder's files are root's, and an archive's have the
//! owners and the device numbers that it records, whoever runs this.

use super::{cache, host, packages::OWNERS};
use crate::tool;
use anyhow::{Context, Result};
use std::{
    fs::{self, File, Metadata},
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

const IMAGE: &str = "root.ext4";
const BLOCK_BYTES: u64 = 4096;
/// Room for the guest's writes. The image is sparse, so it costs nothing until they come.
const SPARE_BYTES: u64 = 4 << 30;
const SPARE_INODES: u64 = 1 << 18;

/// The image of a folder of [`packages`](super::packages). It is made again if the folder is.
pub fn packages_image(folder: &Path) -> Result<PathBuf> {
    let name = format!("root-{}", cache::key((folder, fs::metadata(folder)?.modified()?)));
    let entry = cache::entry(&name, |entry| {
        let owners = fs::read_to_string(folder.with_file_name(OWNERS)).unwrap_or_default();
        for (owner, path) in owners.lines().filter_map(|line| line.split_once(' ')) {
            tool::run(fakeroot(entry)?.args(["chown", owner]).arg(folder.join(path)))?;
        }
        format(entry, folder)
    })?;
    Ok(entry.join(IMAGE))
}

/// The image of the user's folder or tar archive, as it is now.
pub fn root_image(source: &Path) -> Result<PathBuf> {
    let source = fs::canonicalize(source)?;
    let family = format!("rootfs-{}-", cache::key(&source));
    let name = format!("{family}{:016x}", Survey::of(&source)?.versions.finish());
    let entry = cache::entry(&name, |entry| {
        eprintln!("setup: making an ext4 image of {} in the cache", source.display());
        cache::remove_all(&family)?;
        if source.is_dir() { format(entry, &source) } else { format_archive(entry, &source) }
    })?;
    Ok(entry.join(IMAGE))
}

fn format_archive(entry: &Path, archive: &Path) -> Result<()> {
    let tree = entry.join("tree");
    fs::create_dir(&tree)?;
    let mut tar = fakeroot(entry)?;
    tar.args(["tar", "--extract", "--numeric-owner", "--directory=tree", "--file"]).arg(archive);
    tool::run(&mut tar).context("it is not a folder, an ext4 image or a whole tar archive")?;
    format(entry, &tree)?;
    Ok(fs::remove_dir_all(tree)?)
}

fn format(entry: &Path, tree: &Path) -> Result<()> {
    let Survey { names, bytes, .. } = Survey::of(tree)?;
    File::create(entry.join(IMAGE))?.set_len(bytes + bytes / 4 + SPARE_BYTES)?;
    let mut mke2fs = fakeroot(entry)?;
    // Changes to a root are dropped, so a journal would have nothing to protect.
    mke2fs.arg(host::e2fsprogs("mke2fs")?).args(["-q", "-t", "ext4", "-O", "^has_journal"]);
    mke2fs.args(["-b", &BLOCK_BYTES.to_string(), "-N", &(names + SPARE_INODES).to_string()]);
    tool::run(mke2fs.args(["-m", "0", "-E", "root_owner=0:0", "-d"]).arg(tree).arg(IMAGE))
}

/// A fakeroot that remembers, in `entry`, what it has pretended.
fn fakeroot(entry: &Path) -> Result<Command> {
    const STATE: &str = "owners";
    host::ensure(&["fakeroot"], || tool::find("fakeroot").is_some())?;
    File::options().create(true).append(true).open(entry.join(STATE))?;
    let mut fakeroot = Command::new("fakeroot");
    fakeroot.current_dir(entry).args(["-i", STATE, "-s", STATE, "--"]);
    Ok(fakeroot)
}

/// What is at and under a path.
#[derive(Default)]
struct Survey {
    names: u64,
    bytes: u64,
    /// Differs after any change, since no program can set an inode's time of change.
    versions: DefaultHasher,
}

impl Survey {
    fn of(top: &Path) -> Result<Self> {
        let (mut survey, mut pending) = (Self::default(), vec![top.to_owned()]);
        while let Some(path) = pending.pop() {
            let unreadable = || format!("cannot read {}", path.display());
            let metadata = path.symlink_metadata().with_context(unreadable)?;
            survey.count(&path, &metadata);
            if metadata.is_dir() {
                for child in fs::read_dir(&path).with_context(unreadable)? {
                    pending.push(child.with_context(unreadable)?.path());
                }
            }
        }
        Ok(survey)
    }

    fn count(&mut self, path: &Path, file: &Metadata) {
        self.names += 1;
        self.bytes += file.len().max(1).next_multiple_of(BLOCK_BYTES);
        (path, file.ino(), file.len(), file.ctime(), file.ctime_nsec()).hash(&mut self.versions);
    }
}
