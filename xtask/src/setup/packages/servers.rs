//! What the scripts of some servers would have made, without which they do not start.
//!
//! Each is known by a file of its package. A link in the root may point at the host's own files, so
//! all of this goes only into plain directories, under names that are free.

use super::configure::{is_free, link};
use crate::{root::accounts::Accounts, setup::host, tool};
use anyhow::{Context, Result};
use std::{fmt::Write, fs, path::Path, process::Command};

/// The modules that Debian enables, with those that they need.
const APACHE_MODULES: &str = "access_compat alias auth_basic authn_core authn_file authz_core \
    authz_host authz_user autoindex deflate dir env filter mime mpm_event negotiation reqtimeout \
    setenvif status";
const APACHE_SETTINGS: &str =
    "charset localized-error-pages other-vhosts-access-log security serve-cgi-bin";

/// The stacks that every user of PAM includes: Unix accounts, and nothing else.
const PAM_STACKS: [(&str, &str); 5] = [
    ("account", "account required pam_unix.so\n"),
    ("auth", "auth required pam_unix.so nullok\n"),
    ("password", "password required pam_unix.so obscure yescrypt\n"),
    ("session", "session required pam_unix.so\n"),
    ("session-noninteractive", "session required pam_unix.so\n"),
];

/// Directories that belong to a package's user, if the root has that user.
const HOMES: [(&str, &[&str]); 2] = [
    ("mysql", &["run/mysqld", "var/lib/mysql"]),
    ("redis", &["run/redis", "var/lib/redis", "var/log/redis"]),
];

/// Returns a line `USER:GROUP PATH` for each directory that is not to be root's.
pub fn prepare(root: &Path, accounts: &Accounts) -> Result<String> {
    let has = |path| root.join::<&str>(path).is_file();
    if has("etc/nginx/sites-available/default") {
        enable(root, "etc/nginx/sites", "default")?;
        copy(root, "usr/share/nginx/html/index.html", "var/www/html/index.nginx-debian.html")?;
    }
    if has("etc/apache2/apache2.conf") {
        apache(root)?;
    }
    if has("usr/share/pam/common-auth") {
        for (name, stack) in PAM_STACKS {
            write(root, &format!("etc/pam.d/common-{name}"), stack.as_bytes())?;
        }
    }
    if has("usr/share/openssh/sshd_config") {
        sshd(root)?;
    }
    let mut owners = String::new();
    for (user, paths) in HOMES {
        let Some((identity, _)) = accounts.find(user) else { continue };
        for path in paths {
            make_directory(root, Path::new(path))?;
            if is_free(root, &Path::new(path).join("?")) {
                writeln!(owners, "{}:{} {path}", identity.user, identity.group)?;
            }
        }
    }
    Ok(owners)
}

fn apache(root: &Path) -> Result<()> {
    for module in APACHE_MODULES.split(' ') {
        for part in ["load", "conf"] {
            enable(root, "etc/apache2/mods", &format!("{module}.{part}"))?;
        }
    }
    for name in APACHE_SETTINGS.split(' ') {
        enable(root, "etc/apache2/conf", &format!("{name}.conf"))?;
    }
    enable(root, "etc/apache2/sites", "000-default.conf")?;
    make_directory(root, Path::new("run/apache2"))?;
    copy(root, "usr/share/apache2/default-site/index.html", "var/www/html/index.html")
}

/// The host keys are made once for each set of packages, and stay in the cache with it.
fn sshd(root: &Path) -> Result<()> {
    copy(root, "usr/share/openssh/sshd_config", "etc/ssh/sshd_config")?;
    make_directory(root, Path::new("run/sshd"))?;
    for kind in ["ecdsa", "ed25519", "rsa"] {
        let key = Path::new("etc/ssh").join(format!("ssh_host_{kind}_key"));
        if is_free(root, &key) && is_free(root, &key.with_extension("pub")) {
            let mut keygen = Command::new(host::host_tool("ssh-keygen", "openssh-client")?);
            keygen.args(["-q", "-N", "", "-C", "root@mortise", "-t", kind, "-f"]);
            tool::run(keygen.arg(root.join(key)))?;
        }
    }
    Ok(())
}

/// Links `name` of `FOLDER-available` into `FOLDER-enabled`, if it is there.
fn enable(root: &Path, folder: &str, name: &str) -> Result<()> {
    let available = format!("{folder}-available/{name}");
    if !root.join(&available).is_file() {
        return Ok(());
    }
    link(root, format!("{folder}-enabled/{name}").as_ref(), &Path::new("/").join(available))
}

fn copy(root: &Path, from: &str, to: &str) -> Result<()> {
    write(root, to, &fs::read(root.join(from)).with_context(|| format!("cannot read /{from}"))?)
}

fn write(root: &Path, path: &str, contents: &[u8]) -> Result<()> {
    let path = Path::new(path);
    path.parent().map_or(Ok(()), |parent| make_directory(root, parent))?;
    if is_free(root, path) {
        fs::write(root.join(path), contents)?;
    }
    Ok(())
}

fn make_directory(root: &Path, path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| make_directory(root, parent))?;
    if is_free(root, path) {
        fs::create_dir(root.join(path))?;
    }
    Ok(())
}
