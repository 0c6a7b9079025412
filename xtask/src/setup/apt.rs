//! Downloads and unpacks Debian's packages with an apt that has its own sources, lists and state.
//!
//! It needs no privilege and changes nothing on the host. Of the host's configuration it keeps
//! the mirror and the way to reach it.

use super::{cache, host};
use crate::{arch::Arch, tool};
use anyhow::{Context, Result, ensure};
use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

const RELEASE: &str = "bookworm";
/// The suite that has QEMU 10 and Linux 6.12.
pub const BACKPORTS: &str = "bookworm-backports";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const MIRROR_VARIABLE: &str = "MORTISE_DEBIAN_MIRROR";

/// Read after the host's configuration, whose hooks and extra indices are for the host's lists.
const CONFIGURATION: &str = r#"
#clear APT::Architectures;
#clear APT::Default-Release;
#clear APT::Update;
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
Acquire::Languages "none";
Acquire::Retries "3";
APT::Install-Recommends "false";
APT::Update::Error-Mode "any";
"#;

/// The archive for one architecture, with fresh lists. One run at a time has it.
pub struct Apt {
    arch: Arch,
    state: PathBuf,
    _lock: File,
}

impl Apt {
    pub fn open(arch: Arch) -> Result<Self> {
        tool::find("apt-get").context("Debian's packages are fetched with apt; install it")?;
        host::ensure(&["debian-archive-keyring"], || Path::new(KEYRING).exists())?;
        let mirror = mirror()?;
        let state = cache::path(&format!("apt-{arch}"))?;
        let apt = Self { arch, _lock: cache::lock(&state)?, state };
        for folder in ["lists/partial", "empty"] {
            fs::create_dir_all(apt.state.join(folder))?;
        }
        let source = |suite, parts| format!("deb [signed-by={KEYRING}] {mirror} {suite} {parts}\n");
        // LMbench is in non-free, and the Raspberry Pi's firmware in non-free-firmware.
        let sources =
            source(RELEASE, "main non-free non-free-firmware") + &source(BACKPORTS, "main");
        fs::write(apt.state.join("sources.list"), sources)?;
        fs::write(apt.state.join("apt.conf"), CONFIGURATION)?;
        fs::write(apt.state.join("blank"), "")?;
        tool::run(apt.command("apt-get").arg("update"))
            .with_context(|| format!("cannot read {mirror}; {MIRROR_VARIABLE} names another"))?;
        Ok(apt)
    }

    /// Unpacks one package into `root`.
    pub fn unpack(&self, package: &str, root: &Path) -> Result<()> {
        let downloads = self.empty_downloads()?;
        tool::run(self.command("apt-get").args(["download", package]).current_dir(&downloads))?;
        unpack_all(&downloads, root)
    }

    /// Unpacks packages from the backports into `root`, with all that they depend on.
    pub fn unpack_backports(&self, packages: &[&str], root: &Path) -> Result<()> {
        let downloads = self.empty_downloads()?;
        let mut install = self.command("apt-get");
        install.args(["install", "--download-only", "--yes", "--target-release", BACKPORTS]);
        tool::run(install.args(packages))?;
        unpack_all(&downloads, root)
    }

    /// Unpacks packages into `root`, with all that they depend on, and the control files of each
    /// into a folder of its own in `scripts`.
    pub fn unpack_with_scripts(
        &self,
        packages: &[&str],
        root: &Path,
        scripts: &Path,
    ) -> Result<()> {
        let downloads = self.empty_downloads()?;
        let mut install = self.command("apt-get");
        tool::run(install.args(["install", "--download-only", "--yes", "-qq"]).args(packages))?;
        fs::create_dir_all(scripts)?;
        for file in archives(&downloads)? {
            let folder = scripts.join(file.file_name().unwrap_or_default());
            tool::run(Command::new("dpkg-deb").arg("--control").arg(file).arg(folder))?;
        }
        unpack_all(&downloads, root)
    }

    /// Unpacks the upstream sources of a source package into `folder`.
    pub fn unpack_source(&self, package: &str, folder: &Path) -> Result<()> {
        let (list, downloads) = (self.state.join("sources.list"), self.empty_downloads()?);
        let source = format!("deb-src [signed-by={KEYRING}] {} {RELEASE} main\n", mirror()?);
        fs::write(&list, fs::read_to_string(&list)? + &source)?;
        tool::run(self.command("apt-get").arg("update"))?;
        let mut fetch = self.command("apt-get");
        tool::run(fetch.args(["source", "--download-only", package]).current_dir(&downloads))?;
        let mut files = fs::read_dir(&downloads)?.flatten();
        let is_upstream = |name: &str| name.contains(".orig.tar.") && !name.ends_with(".asc");
        let archive = files.find(|file| is_upstream(&file.file_name().to_string_lossy()));
        let archive = archive.with_context(|| format!("{package} has no upstream archive"))?.path();
        fs::create_dir_all(folder)?;
        let mut tar = Command::new("tar");
        tar.args(["--extract", "--no-same-owner", "--strip-components=1", "--file"]).arg(archive);
        tool::run(tar.current_dir(folder))?;
        Ok(fs::remove_dir_all(downloads)?)
    }

    /// Whether the archive has, or provides, a package of exactly this name.
    pub fn knows(&self, name: &str) -> Result<bool> {
        let names =
            tool::output(self.command("apt-cache").args(["pkgnames", "--all-names", name]))?;
        Ok(names.lines().any(|known| known == name))
    }

    /// The names of the packages that `package` depends on directly.
    pub fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        let listing = tool::output(self.command("apt-cache").args(["depends", package]))?;
        let names = listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(names.map(String::from).collect())
    }

    fn empty_downloads(&self) -> Result<PathBuf> {
        let downloads = self.state.join("downloads");
        if downloads.exists() {
            fs::remove_dir_all(&downloads)?;
        }
        fs::create_dir_all(downloads.join("partial"))?;
        Ok(downloads)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("LC_ALL", "C").arg("-c").arg(self.state.join("apt.conf"));
        for key in ["APT::Architecture", "APT::Architectures"] {
            command.arg("-o").arg(format!("{key}={}", self.arch.debian()));
        }
        for (key, name) in [
            ("Dir::Cache=", ""),
            ("Dir::Cache::Archives=", "downloads"),
            ("Dir::Etc::Preferences=", "blank"),
            ("Dir::Etc::PreferencesParts=", "empty"),
            ("Dir::Etc::SourceList=", "sources.list"),
            ("Dir::Etc::SourceParts=", "empty"),
            ("Dir::State=", ""),
            ("Dir::State::Status=", "blank"),
        ] {
            let mut option = OsString::from(key);
            option.push(self.state.join(name));
            command.arg("-o").arg(option);
        }
        command
    }
}

fn unpack_all(downloads: &Path, root: &Path) -> Result<()> {
    for file in archives(downloads)? {
        tool::run(Command::new("dpkg-deb").arg("--extract").arg(file).arg(root))?;
    }
    Ok(fs::remove_dir_all(downloads)?)
}

fn archives(downloads: &Path) -> Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(downloads)?.map(|f| Ok(f?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "deb"));
    files.sort();
    Ok(files)
}

fn mirror() -> Result<String> {
    if let Some(mirror) = env::var(MIRROR_VARIABLE).ok().filter(|mirror| !mirror.is_empty()) {
        let is_url = mirror.contains(':') && !mirror.contains(char::is_whitespace);
        ensure!(is_url, "{MIRROR_VARIABLE} must be one URL, not {mirror:?}");
        return Ok(mirror);
    }
    let mut list = Command::new("apt-get");
    list.args(["indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]);
    let sources = tool::output(list.arg("Component: main"))?;
    debian_mirror(&sources).map(String::from).with_context(|| {
        format!("apt's sources name no Debian mirror; set {MIRROR_VARIABLE} to the URL of one")
    })
}

/// Picks Debian's own archive from lines of `SUITE URL`. Vendors' repositories borrow its suites'
/// names, so a URL that ends as most mirrors' do comes first.
fn debian_mirror(sources: &str) -> Option<&str> {
    const SUITES: [&str; 8] =
        ["bookworm", "trixie", "forky", "sid", "oldstable", "stable", "testing", "unstable"];
    let sources = sources.lines().filter_map(|line| line.split_once(' '));
    let sources = sources.filter(|(suite, _)| SUITES.contains(suite));
    let best = sources.min_by_key(|&(suite, url)| (!url.ends_with("/debian/"), suite == "stable"));
    best.map(|(_, url)| url)
}

#[cfg(test)]
mod tests {
    use super::debian_mirror;

    #[test]
    fn the_mirror_is_debians_archive_and_not_a_vendors() {
        let sources = "bookworm http://vendor.example/apt/\n\
                       stable http://other.example/debian/\n\
                       bookworm-security http://security.example/debian/\n\
                       bookworm http://mirror.example/debian/\n";
        assert_eq!(debian_mirror(sources), Some("http://mirror.example/debian/"));
    }

    #[test]
    fn another_distribution_has_no_mirror() {
        assert_eq!(debian_mirror("noble http://mirror.example/ubuntu/\n"), None);
    }
}
