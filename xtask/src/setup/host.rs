//! The few tools that are installed on the host, because they do not work from another folder.

use super::cache;
use crate::{arch::Arch, tool};
use anyhow::{Context, Result, ensure};
use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

/// A GCC that can link static Linux programs for `arch`.
pub fn c_compiler(arch: Arch) -> Result<PathBuf> {
    let triple = format!("{arch}-linux-gnu");
    let (packages, library) = if Arch::host() == Some(arch) {
        (["gcc".into(), "libc6-dev".into()], format!("/usr/lib/{triple}/libc.a"))
    } else {
        let compiler = format!("gcc-{}", triple.replace('_', "-"));
        let library = format!("libc6-dev-{}-cross", arch.debian());
        ([compiler, library], format!("/usr/{triple}/lib/libc.a"))
    };
    let find = || tool::find(&format!("{triple}-gcc")).filter(|_| Path::new(&library).exists());
    ensure(&packages.each_ref().map(String::as_str), || find().is_some())?;
    find().with_context(|| format!("{triple}-gcc is not on the PATH"))
}

/// One of the ext4 tools.
pub fn e2fsprogs(name: &str) -> Result<PathBuf> {
    system_tool(name, "e2fsprogs")
}

/// An administrator's program in `package`, which a user's `PATH` often leaves out.
pub fn system_tool(name: &str, package: &str) -> Result<PathBuf> {
    let system = || ["/usr/sbin", "/sbin"].into_iter().map(|folder| Path::new(folder).join(name));
    let find = || tool::find(name).or_else(|| system().find(|path| path.is_file()));
    ensure(&[package], || find().is_some())?;
    find().with_context(|| format!("{name} is not on the PATH"))
}

/// tmux, through which tests drive an interactive run.
pub fn tmux() -> Result<PathBuf> {
    host_tool("tmux", "tmux")
}

/// The program `name`, which is in `package`.
pub fn host_tool(name: &str, package: &str) -> Result<PathBuf> {
    ensure(&[package], || tool::find(name).is_some())?;
    tool::find(name).with_context(|| format!("{name} is not on the PATH"))
}

/// Installs `packages` from the host's own sources, unless what they supply is `present`.
pub fn ensure(packages: &[&str], present: impl Fn() -> bool) -> Result<()> {
    if present() {
        return Ok(());
    }
    let _lock = cache::lock(&cache::path("host-packages")?)?;
    if present() {
        return Ok(());
    }
    let names = packages.join(" ");
    let advice = format!(
        "this needs packages on the host; install them with\n\n    \
         sudo apt-get update && sudo apt-get install --no-install-recommends {names}\n"
    );
    let is_root = rustix::process::geteuid().is_root();
    ensure!(tool::find("apt-get").is_some() && (is_root || may_sudo()), advice);
    let apt_get = |arguments: &[&str]| {
        let mut command = Command::new(if is_root { "env" } else { "sudo" });
        tool::run(command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get"]).args(arguments))
    };

    eprintln!("setup: installing on this host, with apt-get: {names}");
    // One unreachable repository fails the update, though it may not be the one that matters.
    if let Err(error) = apt_get(&["update"]) {
        eprintln!("setup: {error}; going on with the lists that there are");
    }
    apt_get(&[&["install", "--yes", "--no-install-recommends"], packages].concat()).context(advice)
}

fn may_sudo() -> bool {
    let mut sudo = Command::new("sudo");
    sudo.args(["--non-interactive", "true"]).stdin(Stdio::null());
    sudo.output().is_ok_and(|output| output.status.success())
}
