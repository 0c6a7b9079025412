//! The file systems and links that programs take for granted. Assumes that `/dev` is mounted.

use crate::{Context, Result};
use mortise_guest::{Errno, fs};
use mortise_init::Description;

pub fn mount_all(description: &Description) -> Result<()> {
    for path in [c"/dev/pts", c"/dev/shm"] {
        allow(Errno::EEXIST, fs::make_directory(path, 0o755)).to("make a directory in /dev")?;
    }
    for (target, path) in [
        (c"/proc/self/fd", c"/dev/fd"),
        (c"/proc/self/fd/0", c"/dev/stdin"),
        (c"/proc/self/fd/1", c"/dev/stdout"),
        (c"/proc/self/fd/2", c"/dev/stderr"),
    ] {
        allow(Errno::EEXIST, fs::symlink(target, path)).to("make a link in /dev")?;
    }
    fs::mount(c"proc", c"/proc").to("mount /proc")?;
    fs::mount(c"tmpfs", c"/dev/shm").to("mount /dev/shm")?;
    if !description.keep_tmp {
        fs::mount(c"tmpfs", c"/tmp").to("mount /tmp")?;
    }
    // A kernel may be built without these two.
    allow(Errno::ENODEV, fs::mount(c"sysfs", c"/sys")).to("mount /sys")?;
    allow(Errno::ENODEV, fs::mount(c"devpts", c"/dev/pts")).to("mount /dev/pts")
}

fn allow(harmless: Errno, result: mortise_guest::Result<()>) -> mortise_guest::Result<()> {
    if result == Err(harmless) { Ok(()) } else { result }
}
