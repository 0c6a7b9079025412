//! Makes unpacked packages into a root that works, as dpkg and the maintainer scripts would have.
//!
//! A link in the root may point at the host's own files, so nothing is written through one.

use super::{is_present, script::Effects, servers};
use crate::{root::accounts::Accounts, tool};
use anyhow::{Context, Result};
use std::{
    cmp::Reverse,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

const MERGED: [&str; 4] = ["bin", "lib", "lib64", "sbin"];
const FILES: [(&str, &str); 5] = [
    ("etc/hostname", "mortise\n"),
    ("etc/hosts", "127.0.0.1 localhost mortise\n::1 localhost\n"),
    ("etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n"),
    ("etc/profile", "export PS1='\\w \\$ '\n"),
    ("etc/shells", "/bin/sh\n"),
];

/// `scripts` has a folder of control files for each package. It returns what [`servers::prepare`] does.
pub fn configure(root: &Path, scripts: &Path, applets: &[PathBuf]) -> Result<String> {
    for name in MERGED.into_iter().filter(|name| root.join(name).exists()) {
        let merged = Path::new("usr").join(name);
        merge(&root.join(name), &root.join(&merged))?;
        symlink(merged, root.join(name))?;
    }
    for path in ["mnt", "opt", "run/lock", "srv", "usr/local/bin", "usr/local/lib"] {
        fs::create_dir_all(root.join(path))?;
    }
    for (path, text) in FILES.into_iter().filter(|(path, _)| !is_present(&root.join(path))) {
        fs::write(root.join(path), text)?;
    }
    link(root, Path::new("etc/mtab"), Path::new("/proc/mounts"))?;
    for (path, target) in [("var/run", "/run"), ("var/lock", "/run/lock")] {
        // One that a package has put something in stays a directory.
        let _ = fs::remove_dir(root.join(path));
        link(root, Path::new(path), Path::new(target))?;
    }

    let mut effects = read_scripts(scripts)?;
    effects.alternatives.sort_by_key(|alternative| Reverse(alternative.priority));
    for alternative in &effects.alternatives {
        let [path, target] = [&alternative.link, &alternative.target].map(|path| merged(path));
        if is_present(&root.join(&target)) {
            link(root, &path, Path::new(&alternative.target))?;
        }
    }
    let accounts = add_accounts(root, &effects)?;
    add_applets(root, applets)?;
    compile_python(root)?;
    servers::prepare(root, &accounts)
}

/// Moves `from` to `to`. Where both have a name, one is a link for the other's sake, and goes.
fn merge(from: &Path, to: &Path) -> Result<()> {
    let kind = from.symlink_metadata()?.file_type();
    match to.symlink_metadata() {
        Ok(there) if kind.is_dir() && there.is_dir() => {
            for child in fs::read_dir(from)? {
                let name = child?.file_name();
                merge(&from.join(&name), &to.join(&name))?;
            }
            fs::remove_dir(from)
        }
        Ok(_) if kind.is_symlink() => fs::remove_file(from),
        Ok(_) => fs::remove_file(to).and_then(|()| fs::rename(from, to)),
        Err(_) => fs::rename(from, to),
    }
    .with_context(|| format!("cannot merge {} into /usr", from.display()))
}

/// Where a path of the guest is in the root, once `/usr` is merged.
fn merged(path: &str) -> PathBuf {
    let path = Path::new(path.trim_start_matches('/'));
    let moved = MERGED.iter().any(|name| path.starts_with(name));
    Path::new(if moved { "usr" } else { "" }).join(path)
}

/// Whether nothing is at `path`, and all that leads there is a plain directory.
pub fn is_free(root: &Path, path: &Path) -> bool {
    let is_directory = |path| root.join::<&Path>(path).symlink_metadata().is_ok_and(|m| m.is_dir());
    path.ancestors().skip(1).all(is_directory) && !is_present(&root.join(path))
}

/// Makes a link, if its place [`is_free`].
pub fn link(root: &Path, path: &Path, target: &Path) -> Result<()> {
    if is_free(root, path) {
        symlink(target, root.join(path))?;
    }
    Ok(())
}

fn read_scripts(scripts: &Path) -> Result<Effects> {
    let mut packages = fs::read_dir(scripts)?.map(|p| Ok(p?.path())).collect::<Result<Vec<_>>>()?;
    packages.sort();
    let mut effects = Effects::default();
    for package in packages {
        let scripts = ["preinst", "postinst"].map(|name| package.join(name));
        for script in scripts.iter().filter(|script| script.exists()) {
            effects.read(&String::from_utf8_lossy(&fs::read(script)?));
        }
    }
    Ok(effects)
}

fn add_accounts(root: &Path, effects: &Effects) -> Result<Accounts> {
    let master =
        |name| fs::read_to_string(root.join(format!("usr/share/base-passwd/{name}.master")));
    let mut accounts = Accounts { passwd: master("passwd")?, group: master("group")? };
    if !is_present(&root.join("usr/bin/bash")) {
        accounts.passwd = accounts.passwd.replace("/bin/bash", "/bin/sh");
    }
    for name in &effects.groups {
        accounts.add_group(name, Accounts::FIRST_SYSTEM_ID);
    }
    for name in &effects.users {
        accounts.add_user(name, Accounts::FIRST_SYSTEM_ID);
    }
    fs::write(root.join("etc/passwd"), &accounts.passwd)?;
    fs::write(root.join("etc/group"), &accounts.group)?;
    Ok(accounts)
}

/// Links every applet whose name no package has taken anywhere on the `PATH`.
fn add_applets(root: &Path, applets: &[PathBuf]) -> Result<()> {
    // An applet at the top is a rival init.
    for applet in applets.iter().filter(|applet| applet.iter().count() > 1) {
        let name = applet.file_name().unwrap_or_default();
        if !["usr/bin", "usr/sbin"].iter().any(|place| is_present(&root.join(place).join(name))) {
            link(root, &merged(&applet.to_string_lossy()), Path::new("/usr/bin/busybox"))?;
        }
    }
    Ok(())
}

/// Writes the `.pyc` files, which are alike on every architecture, if the host has the same
/// version of Python. Without them the guest compiles what it imports, in every run.
fn compile_python(root: &Path) -> Result<()> {
    const PYTHON: &str = "python3.11";
    let python = Some(Path::new("/usr/bin").join(PYTHON)).filter(|python| python.exists());
    let Some(python) = python.or_else(|| tool::find(PYTHON)) else { return Ok(()) };
    let folders = [PYTHON, "python3"].map(|name| root.join("usr/lib").join(name));
    if !folders[0].exists() {
        return Ok(());
    }
    let mut compile = Command::new(python);
    compile.args(["-I", "-W", "ignore", "-m", "compileall", "-qq", "-j0", "-x", "/test_[^/]*$"]);
    compile.arg("-e").arg(root).arg("-s").arg(root).args(["-p", "/"]).args(folders);
    // Its status says nothing of use: some of Python's test data is meant not to compile.
    compile.stdin(Stdio::null()).stdout(Stdio::null()).status().context("cannot start Python")?;
    Ok(())
}
