//! Folders and tar archives as ext4 file systems: images in the cache, or partitions of a card.
//!
//! The tools run under fakeroot. To them a folder's files are root's, and an archive's have the
//! owners and the device numbers that it records, whoever runs this.

use super::{cache, host, packages::OWNERS};
use crate::tool;
use anyhow::{Context, Result};
use std::{
    fs::{self, File, Metadata},
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};
use tempfile::TempDir;

const IMAGE: &str = "root.ext4";
const BLOCK_BYTES: u64 = 4096;
/// Room for the guest's writes. The image is sparse, so it costs nothing until they come.
const SPARE_BYTES: u64 = 4 << 30;
const SPARE_INODES: u64 = 1 << 18;

/// The image of a folder of [`packages`](super::packages). It is made again if the folder is.
pub fn packages_image(folder: &Path) -> Result<PathBuf> {
    let name = format!("root-{}", cache::key((folder, fs::metadata(folder)?.modified()?)));
    let entry = cache::entry(&name, |entry| {
        give_owners(entry, folder, folder)?;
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

/// Gives the files of `tree` the owners that they have in a folder of packages.
fn give_owners(entry: &Path, packages: &Path, tree: &Path) -> Result<()> {
    let owners = fs::read_to_string(packages.with_file_name(OWNERS)).unwrap_or_default();
    for (owner, path) in owners.lines().filter_map(|line| line.split_once(' ')) {
        tool::run(fakeroot(entry)?.args(["chown", owner]).arg(tree.join(path)))?;
    }
    Ok(())
}

/// Unpacks `archive` into the folder `tree` of `entry`.
fn extract(entry: &Path, archive: &Path) -> Result<()> {
    let mut tar = fakeroot(entry)?;
    tar.args(["tar", "--extract", "--numeric-owner", "--directory=tree", "--file"]).arg(archive);
    tool::run(&mut tar).context("it is not a folder, an ext4 image or a whole tar archive")
}

fn format_archive(entry: &Path, archive: &Path) -> Result<()> {
    let tree = entry.join("tree");
    fs::create_dir(&tree)?;
    extract(entry, archive)?;
    format(entry, &tree)?;
    Ok(fs::remove_dir_all(tree)?)
}

fn format(entry: &Path, tree: &Path) -> Result<()> {
    let Survey { names, bytes, .. } = Survey::of(tree)?;
    File::create(entry.join(IMAGE))?.set_len(bytes + bytes / 4 + SPARE_BYTES)?;
    // Changes to a root are dropped, so a journal would have nothing to protect.
    let mut mke2fs = mke2fs(entry, tree, names + SPARE_INODES)?;
    tool::run(mke2fs.args(["-O", "^has_journal", "-E", "root_owner=0:0", IMAGE]))
}

fn mke2fs(entry: &Path, tree: &Path, inodes: u64) -> Result<Command> {
    let mut mke2fs = fakeroot(entry)?;
    mke2fs.arg(host::e2fsprogs("mke2fs")?).args(["-q", "-t", "ext4", "-m", "0", "-d"]).arg(tree);
    mke2fs.args(["-b", &BLOCK_BYTES.to_string(), "-N", &inodes.to_string()]);
    Ok(mke2fs)
}

/// A temporary folder that is to become a partition.
pub struct Staging(TempDir);

impl Staging {
    /// One with nothing in it.
    pub fn empty() -> Result<Self> {
        let staging = Self(tempfile::tempdir()?);
        fs::create_dir(staging.attic())?;
        fs::create_dir(staging.tree())?;
        Ok(staging)
    }

    /// A copy of a folder of [`packages`](super::packages).
    pub fn of_packages(folder: &Path) -> Result<Self> {
        let staging = Self::of(folder)?;
        give_owners(staging.0.path(), folder, &staging.tree()).and(Ok(staging))
    }

    /// A copy of a folder, or the contents of a tar archive.
    pub fn of(source: &Path) -> Result<Self> {
        let (staging, source) = (Self::empty()?, fs::canonicalize(source)?);
        if source.is_dir() {
            let mut copy = Command::new("cp");
            copy.args(["--archive", "--no-preserve=ownership", "--no-target-directory"]);
            tool::run(copy.arg(source).arg(staging.tree()))?;
        } else {
            extract(staging.0.path(), &source)
                .context("a card's root is made from a folder or a tar archive")?;
        }
        Ok(staging)
    }

    /// The top of the file system.
    pub fn tree(&self) -> PathBuf {
        self.0.path().join("tree")
    }

    /// A folder beside it, for what has been taken out.
    pub fn attic(&self) -> PathBuf {
        self.0.path().join("attic")
    }

    /// How much room it needs.
    pub fn bytes(&self) -> Result<u64> {
        Survey::of(&self.tree()).map(|survey| survey.bytes + survey.bytes / 4)
    }

    /// Makes it a journalled file system at `place` in `image`, which has zeros there.
    pub fn format(&self, label: &str, image: &Path, place: &Range<u64>) -> Result<()> {
        let blocks = (place.end - place.start) / BLOCK_BYTES;
        let inodes = Survey::of(&self.tree())?.names + blocks / 4;
        let options = format!(
            "root_owner=0:0,nodiscard,lazy_itable_init,lazy_journal_init,offset={}",
            place.start
        );
        let mut mke2fs = mke2fs(self.0.path(), &self.tree(), inodes)?;
        tool::run(
            mke2fs.args(["-F", "-L", label, "-E", &options]).arg(image).arg(blocks.to_string()),
        )
    }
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
