//! Trusted Firmware-A for QEMU's virt machine, built from Debian's source package.

use super::{apt::Apt, c_compiler, cache, host_tool};
use crate::{arch::Arch, tool};
use anyhow::Result;
use std::{fs, path::PathBuf, process::Command};

/// Where the firmware starts the normal world, which something else has loaded.
pub const NORMAL_WORLD_ADDRESS: u64 = 0x4040_0000;

const STAGES: [&str; 3] = ["bl1", "bl2", "bl31"];
const SETTINGS: [&str; 6] = [
    "PLAT=qemu",
    "SPD=opteed",
    "ARM_LINUX_KERNEL_AS_BL33=1",
    "CROSS_COMPILE=aarch64-linux-gnu-",
    "LDFLAGS=--no-warn-rwx-segments",
    // It shares the normal world's console, where it would report powering off as an error.
    "LOG_LEVEL=0",
];

/// A folder with `bl1.bin`, `bl2.bin` and `bl31.bin`.
pub fn trusted_firmware() -> Result<PathBuf> {
    let name = format!("trusted-firmware-{}", cache::key((SETTINGS, NORMAL_WORLD_ADDRESS)));
    cache::entry(&name, |folder| {
        eprintln!("setup: building Trusted Firmware-A");
        c_compiler(Arch::Aarch64)?;
        let source = folder.join("source");
        Apt::open(Arch::Aarch64)?.unpack_source("arm-trusted-firmware", &source)?;
        let mut make = Command::new(host_tool("make", "make")?);
        make.current_dir(&source).env_clear().envs(std::env::var_os("PATH").map(|it| ("PATH", it)));
        make.args(["--silent", "--jobs=4"]).args(SETTINGS);
        tool::output(
            make.arg(format!("PRELOADED_BL33_BASE={NORMAL_WORLD_ADDRESS:#x}")).args(STAGES),
        )?;
        for file in STAGES.map(|stage| format!("{stage}.bin")) {
            fs::rename(source.join("build/qemu/release").join(&file), folder.join(file))?;
        }
        Ok(fs::remove_dir_all(source)?)
    })
}
