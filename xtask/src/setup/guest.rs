//! Debian's programs that run in the guest: BusyBox, and the Linux that Mortise is compared with.

use super::{
    apt::{Apt, BACKPORTS},
    cache,
};
use crate::{arch::Arch, tool};
use anyhow::{Context, Result};
use std::{fs, path::PathBuf, process::Command};

pub(super) const LINUX_SERIES: &str = "6.12";

/// The modules for a kind of device, each after those that it needs. The kernel has ext4 and
/// virtio's PCI transport built in.
pub const DISK_MODULES: &[&str] = &["drivers/block/virtio_blk.ko.xz"];
/// Like [`DISK_MODULES`].
pub const NIC_MODULES: &[&str] =
    &["net/core/failover.ko.xz", "drivers/net/net_failover.ko.xz", "drivers/net/virtio_net.ko.xz"];
/// Like [`DISK_MODULES`]. Only Arm has them.
pub const TEE_MODULES: &[&str] = &["drivers/tee/tee.ko.xz", "drivers/tee/optee/optee.ko.xz"];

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

/// Debian's Linux kernel for virtual machines.
pub fn linux_kernel(arch: Arch) -> Result<PathBuf> {
    Ok(linux(arch)?.join("vmlinuz"))
}

/// The file of one of that kernel's [`DISK_MODULES`], [`NIC_MODULES`] or [`TEE_MODULES`].
pub fn linux_module(arch: Arch, module: &str) -> Result<PathBuf> {
    Ok(linux(arch)?.join(module.replace('/', "-")))
}

fn linux(arch: Arch) -> Result<PathBuf> {
    let (kind, own_modules) =
        if arch == Arch::Aarch64 { ("tee", TEE_MODULES) } else { ("virtio", &[][..]) };
    cache::entry(&format!("linux-{kind}-{LINUX_SERIES}-{arch}"), |folder| {
        eprintln!("setup: fetching Linux {LINUX_SERIES} for {arch}");
        let apt = Apt::open(arch)?;
        let version = linux_version(&apt, &format!("linux-image-cloud-{}", arch.debian()))?;
        let root = folder.join("root");
        apt.unpack(&format!("linux-image-{version}"), &root)?;
        fs::rename(root.join(format!("boot/vmlinuz-{version}")), folder.join("vmlinuz"))?;
        for module in DISK_MODULES.iter().chain(NIC_MODULES).chain(own_modules) {
            let file = root.join(format!("lib/modules/{version}/kernel/{module}"));
            fs::rename(file, folder.join(module.replace('/', "-")))
                .with_context(|| format!("Linux {version} has no {module}"))?;
        }
        Ok(fs::remove_dir_all(root)?)
    })
}

/// The version in the name of the package that the metapackage `flavour` stands for.
pub(super) fn linux_version(apt: &Apt, flavour: &str) -> Result<String> {
    let packages = apt.dependencies(&format!("{flavour}/{BACKPORTS}"))?;
    let mut versions = packages.iter().filter_map(|package| package.strip_prefix("linux-image-"));
    let version = versions.find(|version| version.starts_with(&format!("{LINUX_SERIES}.")));
    version
        .map(String::from)
        .with_context(|| format!("{flavour} is not Linux {LINUX_SERIES}: {packages:?}"))
}
