//! What every root has: BusyBox, a few files in `/etc`, and this repository's guest programs.

use super::{Content, Node, Root, plan::relative};
use crate::{arch::Arch, drive::Drive, setup, tool};
use anyhow::{Context, Result};
use mortise_init::Storage;
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

const BUSYBOX: &str = "bin/busybox";
/// Where BusyBox is in a `--rootfs`: last on the `PATH`, and in the way of nothing.
pub const APPLETS_FOLDER: &str = "usr/lib/busybox";

const DIRECTORIES: [(&str, u16); 10] = [
    ("dev", 0o755),
    ("home", 0o755),
    ("mnt", 0o755),
    ("proc", 0o555),
    ("root", 0o700),
    ("run", 0o755),
    ("sys", 0o555),
    ("tmp", 0o1777),
    ("usr/local/bin", 0o755),
    ("var/tmp", 0o1777),
];

const FILES: [(&str, &str); 5] = [
    ("etc/group", "root:x:0:\ntty:x:5:\nnogroup:x:65534:\n"),
    ("etc/hosts", "127.0.0.1 localhost mortise\n::1 localhost\n"),
    ("etc/passwd", "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n"),
    ("etc/profile", "export PS1='\\w \\$ '\n"),
    ("etc/shells", "/bin/sh\n"),
];

/// The packages of this repository's guest programs.
const PROGRAMS: [&str; 2] = ["mortise-init", "svcctl"];

/// What a root's programs are built for.
#[derive(Clone, Copy, PartialEq)]
pub enum Abi {
    /// Linux, or the shim.
    Linux,
    /// A board without the shim.
    Native,
}

impl Root {
    /// The directories, and the files in `/etc`.
    pub(super) fn skeleton() -> Result<Self> {
        let mut root = Self::default();
        for (path, mode) in DIRECTORIES {
            root.insert(Path::new(path), Node::new(mode, Content::Directory))?;
        }
        for (path, text) in FILES {
            root.write(path, 0o644, text)?;
        }
        root.link("etc/mtab", "/proc/mounts")?;
        Ok(root)
    }

    /// The root of a run that asks for no other.
    pub(super) fn base(arch: Arch) -> Result<Self> {
        let mut root = Self::skeleton()?;
        for applet in applets()? {
            root.link(applet, Path::new("/").join(BUSYBOX))?;
        }
        root.install(BUSYBOX, &setup::busybox(arch)?)?;
        Ok(root)
    }

    /// What the user's own root lacks of the base.
    pub(super) fn completing(drive: Drive, arch: Arch) -> Result<Self> {
        let mut root = Self::over(drive);
        let folder = Path::new(APPLETS_FOLDER);
        for applet in applets()? {
            root.link(folder.join(applet.file_name().unwrap_or_default()), "busybox")?;
        }
        root.install(folder.join("busybox"), &setup::busybox(arch)?)?;
        let mut usual = Self::skeleton()?;
        usual.link("bin/sh", Path::new("/").join(folder).join("busybox"))?;
        for (path, node) in usual.nodes {
            if node.content == Content::Directory || !root.inherits(&path)? {
                root.insert(&path, node)?;
            }
        }
        Ok(root)
    }

    /// A root whose only use is to take `additions` to one on a drive.
    pub(super) fn carrying(additions: &Self) -> Result<Self> {
        let mut root = Self::default();
        root.write(relative(Storage::ADDITIONS), 0o600, additions.archive()?)?;
        Ok(root)
    }

    fn link(&mut self, path: impl AsRef<Path>, target: impl Into<PathBuf>) -> Result<()> {
        self.insert(path.as_ref(), Node::new(0o777, Content::Symlink(target.into())))
    }

    pub(super) fn install(&mut self, path: impl AsRef<Path>, program: &Path) -> Result<()> {
        let bytes = fs::read(program);
        self.write(
            path,
            0o755,
            bytes.with_context(|| format!("cannot read {}", program.display()))?,
        )
    }
}

fn applets() -> Result<impl Iterator<Item = PathBuf>> {
    // An applet at the top is a rival init.
    Ok(setup::busybox_applets()?.into_iter().filter(|applet| applet.iter().count() > 1))
}

/// Returns the folder of the binaries.
pub fn build_programs(arch: Arch, abi: Abi) -> Result<PathBuf> {
    let (mut cargo, binaries) = cargo_for_programs(arch, abi, "build")?;
    cargo.arg("--bins").args(PROGRAMS.map(|package| format!("--package={package}")));
    cargo.args((abi == Abi::Native).then_some("--features=mortise-guest/native"));
    tool::run(&mut cargo).context("the guest's programs did not build")?;
    Ok(binaries)
}

/// `cargo SUBCOMMAND` for programs of the guest, and the folder that it builds them in. They have a
/// target folder of their own, because their flags are not the services' and because the two can
/// then build at the same time.
pub fn cargo_for_programs(arch: Arch, abi: Abi, subcommand: &str) -> Result<(Command, PathBuf)> {
    let folder = if abi == Abi::Native { "target/native" } else { "target/guest" };
    let target = crate::workspace().join(folder);
    let binaries = target.join(arch.rust_target()).join("release");
    let mut cargo = setup::rust::cargo(arch, subcommand)?;
    // Without a position-independent image there is nothing for a program to relocate.
    setup::rust::add_rustflags(&mut cargo, arch, &["-Crelocation-model=static"]);
    if abi == Abi::Native {
        setup::rust::add_rustflags(&mut cargo, arch, &["-Clink-arg=--entry=mortise_start"]);
    }
    for setting in ["lto=true", "opt-level='s'", "strip=true"] {
        cargo.arg("--config").arg(format!("profile.release.{setting}"));
    }
    cargo.args(["--release", "--target-dir"]).arg(target);
    // Only the first build is long enough to be worth watching.
    cargo.args(binaries.exists().then_some("--quiet"));
    Ok((cargo, binaries))
}
