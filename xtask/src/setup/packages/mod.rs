//! A root made of Debian's packages, as a folder in the cache.
//!
//! The packages may be for another architecture, and whoever unpacks them has no privilege, so no
//! maintainer script runs. `configure` does the little that programs cannot do without.

mod configure;
mod script;
mod servers;

use super::{apt::Apt, cache};
use crate::{arch::Arch, tool};
use anyhow::{Context, Result, ensure};
use std::{
    collections::BTreeSet,
    fmt, fs,
    path::{Path, PathBuf},
    process::Command,
    str::FromStr,
};

/// Part of an entry's name. Raise it when the same packages are to give a different root.
const LAYOUT: u32 = 2;

/// What every package may assume, so that none depends on it. The BusyBox is the dynamic one,
/// because the static one's shell runs its own applets in place of those on the `PATH`.
const ESSENTIAL: [&str; 4] = ["base-files", "base-passwd", "libc-bin", "ncurses-base"];
const BUSYBOX: &str = "busybox";
const RIVAL_BUSYBOX: &str = "busybox-static";

/// The file beside a root that has a line `USER:GROUP PATH` for all in it that is not root's.
pub const OWNERS: &str = "root.owners";

const MAX_NAME_BYTES: usize = 128;

/// The name of a Debian package, which apt cannot take for an option, a pattern or a removal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PackageName(String);

impl FromStr for PackageName {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        ensure!(
            (2..=MAX_NAME_BYTES).contains(&name.len())
                && name.starts_with(plain)
                && name.chars().all(|c| plain(c) || "+-.".contains(c))
                && !name.ends_with('-'),
            "`{name}` is not the name of a Debian package"
        );
        Ok(Self(name.to_owned()))
    }
}

/// The error for a name that the archive does not have.
#[derive(Debug)]
pub struct UnknownPackage {
    /// What was asked for.
    pub name: PackageName,
    arch: Arch,
}

impl fmt::Display for UnknownPackage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "unknown package `{}`: Debian 12 has none for {}", self.name.0, self.arch)
    }
}

impl std::error::Error for UnknownPackage {}

/// The folder of a root that has these packages, and all that they depend on.
pub fn packages(arch: Arch, names: &[PackageName]) -> Result<PathBuf> {
    let mut names: BTreeSet<&str> = names.iter().map(|name| name.0.as_str()).collect();
    let wanted = names.iter().copied().collect::<Vec<_>>().join(", ");
    names.extend(ESSENTIAL);
    if !names.contains(RIVAL_BUSYBOX) {
        names.insert(BUSYBOX);
    }
    let name = format!("packages-{arch}-{}", cache::key((LAYOUT, &names)));
    let entry = cache::entry(&name, |folder| {
        eprintln!("setup: fetching {wanted} for {arch} into the cache; apt will only download");
        let (root, scripts) = (folder.join("root"), folder.join("scripts"));
        let applets = applets()?;
        let apt = Apt::open(arch)?;
        for &name in &names {
            ensure!(apt.knows(name)?, UnknownPackage { name: name.parse()?, arch });
        }
        apt.unpack_with_scripts(&Vec::from_iter(names), &root, &scripts)
            .with_context(|| format!("cannot fetch {wanted} from Debian 12 for {arch}"))?;
        drop(apt);
        fs::write(folder.join(OWNERS), configure::configure(&root, &scripts, &applets)?)?;
        Ok(fs::remove_dir_all(scripts)?)
    })?;
    Ok(entry.join("root"))
}

/// Where the dynamic BusyBox's applets belong. The one that the host can run answers for all.
fn applets() -> Result<Vec<PathBuf>> {
    let entry = cache::entry("busybox-dynamic-applets", |folder| {
        let host = Arch::host().context("the host must be x86_64 or AArch64")?;
        let (apt, root) = (Apt::open(host)?, folder.join("root"));
        [BUSYBOX, "libc6"].iter().try_for_each(|package| apt.unpack(package, &root))?;
        let libraries = root.join(format!("lib/{host}-linux-gnu"));
        let mut busybox = Command::new(libraries.join(host.loader()));
        busybox.arg("--library-path").arg(libraries).arg(root.join("bin/busybox"));
        fs::write(folder.join("list"), tool::output(busybox.arg("--list-full"))?)?;
        Ok(fs::remove_dir_all(root)?)
    })?;
    Ok(fs::read_to_string(entry.join("list"))?.lines().map(PathBuf::from).collect())
}

/// Whether `path` names anything, even a link that leads nowhere on the host.
fn is_present(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

#[cfg(test)]
mod tests {
    use super::PackageName;

    #[test]
    fn only_a_plain_name_reaches_apt() {
        for name in ["g++", "libpython3.11-testsuite", "7zip"] {
            assert!(name.parse::<PackageName>().is_ok(), "{name}");
        }
        for name in ["", "-oa=b", "bash-", "bash=5", "bash/sid", "py*", "?name(a)", "Bash", "a b"] {
            assert!(name.parse::<PackageName>().is_err(), "{name}");
        }
    }
}
