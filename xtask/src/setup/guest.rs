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
/// Like [`DISK_MODULES`], for NAT and a filter.
pub const ROUTER_MODULES: &[&str] = &[
    "crypto/crc32c_generic.ko.xz",
    "lib/libcrc32c.ko.xz",
    "net/ipv4/netfilter/nf_defrag_ipv4.ko.xz",
    "net/ipv6/netfilter/nf_defrag_ipv6.ko.xz",
    "net/netfilter/nfnetlink.ko.xz",
    "net/netfilter/nf_conntrack.ko.xz",
    "net/netfilter/nf_nat.ko.xz",
    "net/netfilter/nf_tables.ko.xz",
    "net/netfilter/nft_ct.ko.xz",
    "net/netfilter/nft_chain_nat.ko.xz",
    "net/netfilter/nft_masq.ko.xz",
    "net/netfilter/nft_nat.ko.xz",
];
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
        let loader =
            if arch == Arch::Aarch64 { "ld-linux-aarch64.so.1" } else { "ld-linux-x86-64.so.2" };
        let places = [
            format!("lib/{arch}-linux-gnu"),
            format!("usr/lib/{arch}-linux-gnu"),
            "usr/sbin".into(),
        ];
        for name in LIBRARIES.into_iter().chain([loader, "nft"]) {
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

/// Debian's Linux kernel for virtual machines.
pub fn linux_kernel(arch: Arch) -> Result<PathBuf> {
    Ok(linux(arch)?.join("vmlinuz"))
}

/// The file of one of that kernel's modules that are listed here, unless it is built in.
pub fn linux_module(arch: Arch, module: &str) -> Result<Option<PathBuf>> {
    Ok(Some(linux(arch)?.join(module.replace('/', "-"))).filter(|file| file.exists()))
}

fn linux(arch: Arch) -> Result<PathBuf> {
    let (kind, own_modules) =
        if arch == Arch::Aarch64 { ("tee-nat", TEE_MODULES) } else { ("nat", &[][..]) };
    cache::entry(&format!("linux-{kind}-{LINUX_SERIES}-{arch}"), |folder| {
        eprintln!("setup: fetching Linux {LINUX_SERIES} for {arch}");
        let apt = Apt::open(arch)?;
        let version = linux_version(&apt, &format!("linux-image-cloud-{}", arch.debian()))?;
        let root = folder.join("root");
        apt.unpack(&format!("linux-image-{version}"), &root)?;
        fs::rename(root.join(format!("boot/vmlinuz-{version}")), folder.join("vmlinuz"))?;
        let built_in =
            fs::read_to_string(root.join(format!("lib/modules/{version}/modules.builtin")))?;
        let modules = [DISK_MODULES, NIC_MODULES, ROUTER_MODULES, own_modules].concat();
        for module in modules.iter().filter(|it| !built_in.contains(it.trim_end_matches(".xz"))) {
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
