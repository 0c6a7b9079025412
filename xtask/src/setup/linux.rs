//! Debian's Linux kernels, which Mortise is compared with, and their modules.

use super::{
    apt::{Apt, BACKPORTS},
    cache, host_tool,
};
use crate::{
    arch::Arch,
    manifest::{Controller, Hardware},
    tool,
};
use anyhow::{Context, Result};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

pub(super) const LINUX_SERIES: &str = "6.12";

/// What a run has that takes a driver.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// Drives.
    pub disks: bool,
    /// One of them is FAT.
    pub fat: bool,
    /// NICs.
    pub nics: bool,
    /// NAT and a filter.
    pub routing: bool,
    /// A secure world.
    pub tee: bool,
}

/// A kernel.
pub struct Linux {
    /// Its image.
    pub kernel: PathBuf,
    /// What it must load, each after those that it needs.
    pub modules: Vec<PathBuf>,
}

/// Debian's kernel for virtual machines.
pub fn linux_kernel(arch: Arch) -> Result<PathBuf> {
    Ok(Linux::with(arch, &Hardware::default(), Needs::default())?.kernel)
}

impl Linux {
    /// The kernel for virtual machines if all of `hardware` is virtio's, or else the general one.
    pub fn with(arch: Arch, hardware: &Hardware, needs: Needs) -> Result<Self> {
        let folder = fetch(arch, if *hardware == Hardware::default() { "cloud-" } else { "" })?;
        let controller: &[&str] = match hardware.controller {
            Controller::Virtio => &["virtio_blk"],
            Controller::Nvme => &["nvme"],
            Controller::Ahci => &["ahci", "sd_mod"],
            Controller::Ufs => &["governor_simpleondemand", "ufshcd_pci", "sd_mod"],
        };
        let extras = Vec::from_iter(hardware.extras.iter().map(String::as_str));
        let wanted = [
            (true, &["virtio_pci"][..]),
            (needs.disks, &["crc32c_generic", "ext4"]),
            (needs.disks, controller),
            (needs.fat, &["vfat", "nls_cp437", "nls_ascii", "nls_utf8"]),
            (needs.nics, &[hardware.nic.as_deref().unwrap_or("virtio_net")]),
            (needs.routing, &["crc32c_generic", "nft_ct", "nft_chain_nat", "nft_masq", "nft_nat"]),
            (needs.tee, &["optee"]),
            (true, &extras),
        ];
        let mut linux = Self { kernel: folder.join("vmlinuz"), modules: Vec::new() };
        for name in
            wanted.into_iter().filter(|(is_needed, _)| *is_needed).flat_map(|(_, names)| names)
        {
            linux.add(&folder, name)?;
        }
        Ok(linux)
    }

    /// A name that has no file is built in, or has no driver.
    fn add(&mut self, folder: &Path, name: &str) -> Result<()> {
        let file = folder.join(format!("{}.ko.xz", name.replace('-', "_")));
        if !file.exists() || self.modules.contains(&file) {
            return Ok(());
        }
        let mut xz = Command::new(host_tool("xz", "xz-utils")?);
        let module = tool::output(xz.args(["--decompress", "--stdout"]).arg(&file))?;
        let depends = module.split('\0').find_map(|field| field.strip_prefix("depends="));
        depends
            .unwrap_or_default()
            .split_terminator(',')
            .try_for_each(|it| self.add(folder, it))?;
        self.modules.push(file);
        Ok(())
    }
}

/// A folder with the image, and every module by its name.
fn fetch(arch: Arch, flavour: &str) -> Result<PathBuf> {
    cache::entry(&format!("linux-{flavour}{LINUX_SERIES}-{arch}"), |folder| {
        eprintln!("setup: fetching Linux {LINUX_SERIES} for {arch}");
        let (apt, root) = (Apt::open(arch)?, folder.join("root"));
        let version = linux_version(&apt, &format!("linux-image-{flavour}{}", arch.debian()))?;
        apt.unpack(&format!("linux-image-{version}"), &root)?;
        fs::rename(root.join(format!("boot/vmlinuz-{version}")), folder.join("vmlinuz"))?;
        let modules = root.join(format!("lib/modules/{version}"));
        for path in fs::read_to_string(modules.join("modules.order"))?.lines() {
            let name = path.rsplit('/').next().unwrap_or(path).replace('-', "_");
            fs::rename(modules.join(format!("{path}.xz")), folder.join(name + ".xz"))?;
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
