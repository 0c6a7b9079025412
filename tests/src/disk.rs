//! Scratch ext4 images, made and judged by e2fsprogs.

use anyhow::{Result, ensure};
use mortise::{setup, tool};
use std::{fs::File, os::unix::fs::FileExt, path::PathBuf, process::Command, time::UNIX_EPOCH};
use tempfile::TempDir;

pub struct Disk {
    pub path: PathBuf,
    folder: TempDir,
}

impl Disk {
    /// As `mke2fs -t ext4` makes it by default.
    pub fn new(mib: u64) -> Result<Disk> {
        Disk::with(mib, &["-t", "ext4"])
    }

    pub fn with(mib: u64, options: &[&str]) -> Result<Disk> {
        let folder = TempDir::new()?;
        // QEMU would take the comma for the end of the name.
        let path = folder.path().join("my disk,1.img");
        File::create(&path)?.set_len(mib << 20)?;
        tool::run(Command::new(setup::e2fsprogs("mke2fs")?).arg("-q").args(options).arg(&path))?;
        Ok(Disk { path, folder })
    }

    /// It was unmounted, and `e2fsck -fn` has nothing to say.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.needs_replay()?, "the disk was not unmounted");
        let mut e2fsck = Command::new(setup::e2fsprogs("e2fsck")?);
        // A guest that skips its idle time lives in the future.
        e2fsck.env("E2FSCK_TIME", (UNIX_EPOCH.elapsed()?.as_secs() + 24 * 60 * 60).to_string());
        let output = e2fsck.env("LC_ALL", "C").arg("-fn").arg(&self.path).output()?;
        let report = String::from_utf8_lossy(&output.stdout);
        let is_routine = |line: &str| line.starts_with("Pass ") || line.contains("non-contiguous)");
        ensure!(
            output.status.success() && report.lines().all(is_routine),
            "e2fsck says:\n{report}"
        );
        Ok(())
    }

    /// Whether the superblock has the feature `needs_recovery`.
    pub fn needs_replay(&self) -> Result<bool> {
        let mut incompatible = [0];
        File::open(&self.path)?.read_exact_at(&mut incompatible, 1024 + 96)?;
        Ok(incompatible[0] & 4 != 0)
    }

    /// Has debugfs copy every file out, and returns the folder that it made.
    pub fn dump(&self) -> Result<PathBuf> {
        let folder = self.folder.path().join("dump");
        std::fs::create_dir(&folder)?;
        let mut debugfs = Command::new(setup::e2fsprogs("debugfs")?);
        debugfs.current_dir(&folder).args(["-R", "rdump / ."]).arg(&self.path).output()?;
        Ok(folder)
    }
}
