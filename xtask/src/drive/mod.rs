//! The image files that a machine has as drives, each with a file system for init to mount.

mod partitions;

use crate::{manifest::Controller, setup};
use anyhow::{Context, Result, bail, ensure};
use partitions::Volume;
pub use partitions::first_partition;
use std::{
    ffi::{CString, OsString},
    fs::{self, File, TryLockError},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{self, Path, PathBuf},
    process::Command,
};

const NOT_EXT4: &str = "it has no ext4 file system; mke2fs -t ext4 makes one";

/// What becomes of the guest's writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Changes {
    /// They go to a file of QEMU's own, so any number of runs can share the image.
    Dropped,
    /// They go to the image, which one run at a time may have.
    Kept,
}

/// An open image.
#[derive(Debug)]
pub struct Drive {
    path: PathBuf,
    /// Holds the lock, if changes are kept.
    file: File,
    changes: Changes,
    volume: Volume,
}

/// Opens an image, and locks it if changes are kept.
pub fn open_image(path: &Path, changes: Changes) -> Result<File> {
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
    let file = File::options().read(true).write(changes == Changes::Kept).open(path)?;
    if changes == Changes::Kept {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("it is locked: another run is using it"),
            result => result?,
        }
    }
    Ok(file)
}

impl Drive {
    pub fn open(path: &Path, changes: Changes) -> Result<Self> {
        Self::probe(path, changes)?.context(NOT_EXT4)
    }

    /// The same for a disk that may be FAT, if the board has a service for that.
    pub fn open_data(path: &Path, reads_fat: bool) -> Result<Self> {
        let (file, changes) = (open_image(path, Changes::Kept)?, Changes::Kept);
        let volume = match (partitions::first_ext4(&file)?, partitions::first_fat(&file)?) {
            (Some(volume), _) => volume,
            (None, Some(volume)) if reads_fat => volume,
            (None, Some(_)) => bail!("it is FAT, and no container of the board serves `vfat`"),
            (None, None) => bail!(NOT_EXT4),
        };
        Ok(Self { path: path::absolute(path)?, file, changes, volume })
    }

    /// Gives `None` for a file that holds something else.
    pub fn probe(path: &Path, changes: Changes) -> Result<Option<Self>> {
        let file = open_image(path, changes)?;
        let path = path::absolute(path)?;
        Ok(partitions::first_ext4(&file)?.map(|volume| Self { path, file, changes, volume }))
    }

    pub fn is_fat(&self) -> bool {
        self.volume.is_fat
    }

    /// Moves to a sparse copy of the image at `path`.
    pub fn copy_to(&mut self, path: &Path) -> Result<()> {
        crate::tool::run(Command::new("cp").arg("--sparse=always").arg(&self.path).arg(path))?;
        *self = Self::open(path, self.changes)?;
        Ok(())
    }

    pub fn changes(&self) -> Changes {
        self.changes
    }

    /// The guest's device for the file system, if this is the machine's drive number `index`.
    pub fn device(&self, controller: Controller, index: u8) -> CString {
        let letter = char::from(b'a' + index);
        let (drive, joint) = match controller {
            Controller::Virtio => (format!("vd{letter}"), ""),
            Controller::Ahci | Controller::Ufs => (format!("sd{letter}"), ""),
            Controller::Nvme => (format!("nvme0n{}", index + 1), "p"),
        };
        let partition = self.volume.partition.map(|number| format!("{joint}{number}"));
        CString::new(format!("/dev/{drive}{}", partition.unwrap_or_default()))
            .expect("letters and digits")
    }

    /// Makes it `qemu`'s drive number `index`. The first brings the controller.
    pub fn attach(&self, qemu: &mut Command, controller: Controller, index: usize) {
        let snapshot = if self.changes == Changes::Dropped { "on" } else { "off" };
        let option = format!("if=none,id=vd{index},format=raw,snapshot={snapshot},file=");
        qemu.arg("-drive").arg(crate::qemu::option_value(&option, &self.path));
        let (shared, device) = match controller {
            Controller::Virtio => (None, "virtio-blk-pci,disable-legacy=on".to_owned()),
            Controller::Nvme => {
                (Some("nvme,serial=mortise"), format!("nvme-ns,bus=disks,nsid={}", index + 1))
            }
            Controller::Ahci => (Some("ich9-ahci"), format!("ide-hd,bus=disks.{index}")),
            Controller::Ufs => (Some("ufs"), format!("ufs-lu,bus=disks,lun={index}")),
        };
        if let Some(shared) = shared.filter(|_| index == 0) {
            qemu.arg("-device").arg(format!("{shared},id=disks"));
        }
        qemu.arg("-device").arg(format!("{device},drive=vd{index}"));
    }

    /// The contents of a file on it, or nothing.
    pub fn read(&self, path: &Path) -> Result<Vec<u8>> {
        self.debugfs("cat", path)
    }

    /// Whether it has anything at `path`. One that ends in `/.` can only be a directory.
    pub fn has(&self, path: &Path) -> Result<bool> {
        Ok(!self.debugfs("imap", path)?.is_empty())
    }

    /// A request that fails prints nothing. If the image is damaged, the guest will say how.
    fn debugfs(&self, verb: &str, path: &Path) -> Result<Vec<u8>> {
        let parts: Vec<_> = path.as_os_str().as_bytes().split(|&byte| byte == b'"').collect();
        let request = [verb.as_bytes(), b" \"/", &parts.join(&b"\"\""[..]), b"\""].concat();
        let mut debugfs = Command::new(setup::e2fsprogs("debugfs")?);
        debugfs.args(["-c", "-R"]).arg(OsString::from_vec(request));
        // Options follow a `?`, which the image's own name may have in it.
        debugfs.arg(format!("/dev/stdin?offset={}", self.volume.start_bytes));
        Ok(debugfs.stdin(self.file.try_clone()?).output().context("cannot start debugfs")?.stdout)
    }
}
