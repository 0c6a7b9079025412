//! The values of `--nic` and `--forward`.

use anyhow::{Context, Result, bail, ensure};
use std::{
    ffi::{OsStr, OsString},
    num::NonZeroU16,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    str::FromStr,
};

/// Linux's limit.
const MAX_NAME_BYTES: usize = 15;

/// What a NIC is plugged into.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Socket {
    /// A private network inside QEMU.
    User,
    /// A cable to the other run that names this path.
    Link(PathBuf),
}

/// A `--nic NAME=SOCKET` option.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NicOption {
    pub(super) name: String,
    pub(super) socket: Socket,
}

impl NicOption {
    /// Reads one. The path may hold any bytes.
    pub fn parse(text: OsString) -> Result<Self> {
        const USAGE: &str = "write NAME=user or NAME=link:PATH, for example eth0=user";
        let mut halves = text.as_bytes().splitn(2, |&byte| byte == b'=');
        let (name, socket) = halves.next().zip(halves.next()).context(USAGE)?;
        let socket = match socket.strip_prefix(b"link:") {
            None if socket == b"user" => Socket::User,
            Some(path @ [_, ..]) => Socket::Link(OsStr::from_bytes(path).into()),
            _ => bail!(USAGE),
        };
        let name = String::from_utf8_lossy(name).into_owned();
        check_name(&name)?;
        Ok(Self { name, socket })
    }
}

/// Refuses what cannot be the name of a NIC.
pub fn check_name(name: &str) -> Result<()> {
    ensure!(!["lo", "all", "default"].contains(&name), "the name `{name}` is not for a NIC");
    ensure!(
        name.len() <= MAX_NAME_BYTES
            && name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_')),
        "a NIC's name is a lower-case letter, then those, digits, `-` and `_`, \
         {MAX_NAME_BYTES} in all at most; `{name}` is not"
    );
    Ok(())
}

/// A `--forward HOSTPORT:GUESTPORT` option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Forward {
    pub(super) host: u16,
    pub(super) guest: u16,
}

impl FromStr for Forward {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let port = |text: &str| text.parse().ok().map(NonZeroU16::get);
        let ports = text.split_once(':').and_then(|(host, guest)| port(host).zip(port(guest)));
        let (host, guest) =
            ports.context("write HOSTPORT:GUESTPORT, each from 1 to 65535, for example 8080:80")?;
        Ok(Self { host, guest })
    }
}
