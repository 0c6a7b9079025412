//! What every root has: BusyBox, a few files in `/etc`, and this repository's guest programs.

use super::{Content, Node, Root};
use crate::{arch::Arch, setup, tool};
use anyhow::{Context, Result};
use std::{
    fs,
    path::{Path, PathBuf},
};

const BUSYBOX: &str = "bin/busybox";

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

/// Each guest program's package, and its place in the root, which ends in its binary's name.
const PROGRAMS: &[(&str, &str)] = &[("mortise-init", "init"), ("svcctl", "usr/bin/svcctl")];

impl Root {
    /// The root before the user adds to it.
    pub fn base(arch: Arch) -> Result<Self> {
        let mut root = Self::default();
        for (path, mode) in DIRECTORIES {
            root.insert(Path::new(path), Node::new(mode, Content::Directory))?;
        }
        for (path, text) in FILES {
            root.write(path, 0o644, text)?;
        }
        root.link("etc/mtab", "/proc/mounts")?;
        for applet in setup::busybox_applets()? {
            // An applet at the top is a rival init.
            if applet.iter().count() > 1 {
                root.link(applet, Path::new("/").join(BUSYBOX))?;
            }
        }
        root.install(BUSYBOX, &setup::busybox(arch)?)?;
        Ok(root)
    }

    /// Adds this repository's guest programs.
    pub fn add_programs(&mut self, arch: Arch) -> Result<()> {
        let binaries = build_programs(arch)?;
        for (_, path) in PROGRAMS {
            self.install(path, &binaries.join(Path::new(path).file_name().unwrap_or_default()))?;
        }
        Ok(())
    }

    fn link(&mut self, path: impl AsRef<Path>, target: impl Into<PathBuf>) -> Result<()> {
        self.insert(path.as_ref(), Node::new(0o777, Content::Symlink(target.into())))
    }

    fn install(&mut self, path: &str, program: &Path) -> Result<()> {
        let bytes = fs::read(program);
        self.write(
            path,
            0o755,
            bytes.with_context(|| format!("cannot read {}", program.display()))?,
        )
    }
}

/// Returns the folder of the binaries. They have a target folder of their own, because their flags
/// are not the services' and because the two can then build at the same time.
fn build_programs(arch: Arch) -> Result<PathBuf> {
    let target = crate::workspace().join("target/guest");
    let binaries = target.join(arch.rust_target()).join("release");
    let mut cargo = setup::rust::cargo(arch, "build")?;
    // Without a position-independent image there is nothing for a program to relocate.
    setup::rust::add_rustflags(&mut cargo, arch, &["-Crelocation-model=static"]);
    for setting in ["lto=true", "opt-level='s'", "strip=true"] {
        cargo.arg("--config").arg(format!("profile.release.{setting}"));
    }
    cargo.args(["--release", "--bins", "--target-dir"]).arg(target);
    cargo.args(PROGRAMS.iter().map(|(package, _)| format!("--package={package}")));
    // Only the first build is long enough to be worth watching.
    cargo.args(binaries.exists().then_some("--quiet"));
    tool::run(&mut cargo).context("the guest's programs did not build")?;
    Ok(binaries)
}
