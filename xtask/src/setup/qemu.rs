//! QEMU: the host's if it is new enough, or else Debian's, unpacked in the cache.
//!
//! The unpacked one brings every library that it needs and its own dynamic loader, so it depends
//! on nothing that the host has installed.

use super::{apt::Apt, cache};
use crate::{arch::Arch, tool};
use anyhow::{Context, Result};
use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
};

const OLDEST_MAJOR_VERSION: u32 = 10;

/// A QEMU that emulates `arch`.
pub fn qemu(arch: Arch) -> Result<PathBuf> {
    if let Some(installed) = tool::find(arch.qemu_binary())
        && major_version(&installed)?.is_some_and(|major| major >= OLDEST_MAJOR_VERSION)
    {
        return Ok(installed);
    }
    Ok(cache::entry(&format!("qemu-{OLDEST_MAJOR_VERSION}"), unpack)?.join(arch.qemu_binary()))
}

/// Asks each binary only once, since QEMU is slow to start.
fn major_version(qemu: &Path) -> Result<Option<u32>> {
    let file = fs::metadata(qemu)?;
    let name = format!("qemu-version-{}-{}-{}", file.ino(), file.size(), file.mtime());
    let entry = cache::entry(&name, |folder| {
        let banner = tool::output(Command::new(qemu).arg("--version"))?;
        Ok(fs::write(folder.join("banner"), banner)?)
    })?;
    let banner = fs::read_to_string(entry.join("banner"))?;
    Ok(banner.split_once("version ").and_then(|(_, rest)| rest.split('.').next()?.parse().ok()))
}

fn unpack(root: &Path) -> Result<()> {
    let host = Arch::host().context("the host must be x86_64 or AArch64")?;
    eprintln!("setup: fetching QEMU {OLDEST_MAJOR_VERSION} into the cache; apt will only download");
    Apt::open(host)?.unpack_backports(&["qemu-system-x86", "qemu-system-arm"], root)?;

    let libraries = format!("lib/{host}-linux-gnu");
    let loader = root.join(&libraries).join(host.loader());
    // A process is named after the file that was executed, so the loader borrows QEMU's names.
    fs::create_dir(root.join("usr/loader"))?;
    for name in Arch::ALL.map(Arch::qemu_binary) {
        fs::copy(&loader, root.join("usr/loader").join(name))?;
        let launcher = format!(
            r#"#!/bin/sh
root=${{0%/*}}
export QEMU_MODULE_DIR="$root/usr/{libraries}/qemu"
exec "$root/usr/loader/{name}" --library-path "$root/{libraries}:$root/usr/{libraries}" \
    "$root/usr/bin/{name}" -L "$root/usr/share/qemu" -L "$root/usr/share/seabios" "$@"
"#
        );
        fs::write(root.join(name), launcher)?;
        fs::set_permissions(root.join(name), fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}
