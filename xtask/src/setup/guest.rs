//! Debian's programs that run in the guest.

use super::{apt::Apt, cache};
use crate::{arch::Arch, tool};
use anyhow::{Context, Result};
use std::{fs, path::PathBuf, process::Command};

/// Debian's static BusyBox.
pub fn busybox(arch: Arch) -> Result<PathBuf> {
    let root = cache::entry(&format!("busybox-{arch}"), |root| {
        eprintln!("setup: fetching BusyBox for {arch}");
        Apt::open(arch)?.unpack("busybox-static", root)
    })?;
    Ok(root.join("bin/busybox"))
}

/// Where BusyBox's applets belong, relative to the root.
///
/// Debian configures every architecture's BusyBox alike, so the one that the host can run answers.
pub fn busybox_applets() -> Result<Vec<PathBuf>> {
    let entry = cache::entry("busybox-applets", |folder| {
        let host = Arch::host().context("the host must be x86_64 or AArch64")?;
        let list = tool::output(Command::new(busybox(host)?).arg("--list-full"))?;
        Ok(fs::write(folder.join("list"), list)?)
    })?;
    Ok(fs::read_to_string(entry.join("list"))?.lines().map(PathBuf::from).collect())
}

/// A folder of LMbench's programs. They need only the C library and libtirpc, though their package
/// asks for a compiler and Perl.
pub fn lmbench(arch: Arch) -> Result<PathBuf> {
    let root = cache::entry(&format!("lmbench-{arch}"), |root| {
        eprintln!("setup: fetching LMbench for {arch}");
        Apt::open(arch)?.unpack("lmbench", root)
    })?;
    // Only some architectures' packages have a folder named for theirs.
    let programs = root.join("usr/lib/lmbench/bin");
    Ok(Some(programs.join(format!("{arch}-linux-gnu"))).filter(|f| f.exists()).unwrap_or(programs))
}

/// A folder with `nft`, its libraries and their loader.
pub fn nft(arch: Arch) -> Result<PathBuf> {
    const LIBRARIES: [&str; 11] = [
        "libc.so.6",
        "libbsd.so.0",
        "libedit.so.2",
        "libgmp.so.10",
        "libjansson.so.4",
        "libmd.so.0",
        "libmnl.so.0",
        "libnftables.so.1",
        "libnftnl.so.11",
        "libtinfo.so.6",
        "libxtables.so.12",
    ];
    cache::entry(&format!("nft-{arch}"), |folder| {
        eprintln!("setup: fetching nftables for {arch}");
        let root = folder.join("root");
        Apt::open(arch)?.unpack_with_scripts(&["nftables"], &root, &root.join("scripts"))?;
        let places = [
            format!("lib/{arch}-linux-gnu"),
            format!("usr/lib/{arch}-linux-gnu"),
            "usr/sbin".into(),
        ];
        for name in LIBRARIES.into_iter().chain([arch.loader(), "nft"]) {
            let file =
                places.iter().map(|place| root.join(place).join(name)).find(|it| it.exists());
            fs::copy(
                file.with_context(|| format!("nftables came without {name}"))?,
                folder.join(name),
            )?;
        }
        Ok(fs::remove_dir_all(root)?)
    })
}
