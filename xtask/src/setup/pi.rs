//! What a Raspberry Pi 4 needs on its boot partition, from Debian's packages.

use super::{apt::Apt, cache, linux};
use crate::arch::Arch;
use anyhow::{Context, Result};
use std::{fs, path::PathBuf};

/// The name of the board's device tree.
pub const PI_DEVICE_TREE: &str = "bcm2711-rpi-4-b.dtb";

/// A folder with the GPU's firmware, its licence and the device tree.
pub fn pi_firmware() -> Result<PathBuf> {
    cache::entry(&format!("rpi4-firmware-{}", linux::LINUX_SERIES), |folder| {
        eprintln!("setup: fetching the Raspberry Pi's firmware and device tree");
        let (apt, root) = (Apt::open(Arch::Aarch64)?, folder.join("root"));
        let version = linux::linux_version(&apt, "linux-image-arm64")?;
        apt.unpack("raspi-firmware", &root)?;
        apt.unpack(&format!("linux-image-{version}"), &root)?;
        for (path, name) in [
            ("usr/lib/raspi-firmware/start4.elf", "start4.elf"),
            ("usr/lib/raspi-firmware/fixup4.dat", "fixup4.dat"),
            ("usr/share/doc/raspi-firmware/copyright", "licence.txt"),
            (&format!("usr/lib/linux-image-{version}/broadcom/{PI_DEVICE_TREE}"), PI_DEVICE_TREE),
        ] {
            fs::rename(root.join(path), folder.join(name))
                .with_context(|| format!("Debian's packages have no /{path}"))?;
        }
        Ok(fs::remove_dir_all(root)?)
    })
}
