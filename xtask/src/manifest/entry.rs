//! A `[services.NAME]` or `[tas.NAME]` table.

use super::container::{self, Container};
use super::devices::{self, Device};
use super::draft::Draft;
use super::origin::{At, Origin};
use super::tuning::StackKeys;
use super::value::Value;
use super::{GRANTS, Placement, roles, secure};
use anyhow::Result;
use mortise_abi::layout::{MAX_NAME_BYTES, MAX_SERVICES};
use mortise_image::Grants;
use std::{ops::Range, path::PathBuf};

/// The kernel's own name, a field of the generated wiring, and what Rust cannot use as a name.
pub const RESERVED_NAMES: [&str; 5] = ["kernel", "programs", "crate", "self", "super"];

/// A service as written.
pub struct Entry {
    pub name: String,
    /// Its first mention.
    pub origin: Origin,
    pub home: At<Home>,
    pub path: Option<At<PathBuf>>,
    /// Names that callers may know it by, whichever services have them.
    pub provides: Vec<String>,
    pub devices: Vec<At<Device>>,
    pub container: Option<Container>,
    pub calls: Vec<At<String>>,
    pub grants: Grants,
    /// Crates that may bring `unsafe` into its domain.
    pub approved: Vec<String>,
    pub restartable: bool,
    pub stacks: StackKeys,
    /// Whether it is under `[tas]`.
    pub is_application: bool,
    pub uuid: Option<At<[u8; 16]>>,
    pub registers: Option<At<Range<u64>>>,
}

/// `placement` or `with`: setting either replaces the other.
pub enum Home {
    Own(Placement),
    With(String),
}

impl Draft {
    pub(super) fn merge_service(&mut self, section: &str, table: Value) -> Result<()> {
        let entries = table.table()?;
        if let Some(omit) = entries.iter().find(|entry| entry.key == "omit") {
            if !omit.boolean()? || entries.len() > 1 {
                let fix = "write `omit = true` alone, or remove it";
                return Err(omit.origin().refuse("`omit` drops a service, keys and all", fix));
            }
            self.services.remove(self.find(table.key, &table.origin())?);
            return Ok(());
        }
        let mut homes = entries.iter().filter(|entry| matches!(entry.key, "placement" | "with"));
        if let Some(second) = homes.nth(1) {
            return Err(second.origin().refuse(
                format!("`{}` has both `with` and `placement`", table.key),
                "remove one: a coalesced service runs wherever its host is placed",
            ));
        }
        let service = self.entry(table)?;
        service.is_application |= section == "tas";
        // Another driver is for other devices.
        if entries.iter().any(|entry| entry.key == "path") {
            service.devices.clear();
        }
        for entry in entries {
            match entry.key {
                "placement" => service.home = entry.at(Home::Own(entry.choice(&Placement::NAMED)?)),
                "with" => service.home = entry.at(Home::With(entry.text()?.to_owned())),
                "path" => service.path = Some(entry.at(entry.source.folder().join(entry.text()?))),
                "provides" => service.provides = roles::provided(entry)?,
                "devices" => service.devices = devices::read(entry)?,
                "linux" if section == "services" => container::merge(service, entry)?,
                "calls" => {
                    let callee = |item: Value| Ok(item.at(item.text()?.to_owned()));
                    service.calls = entry.list()?.into_iter().map(callee).collect::<Result<_>>()?;
                }
                "grants" => {
                    let grants = entry.list()?.into_iter().map(|item| item.choice(&GRANTS));
                    service.grants = grants.collect::<Result<_>>()?;
                }
                "approved" => {
                    let names = entry.list()?.into_iter().map(|item| Ok(item.text()?.to_owned()));
                    service.approved = names.collect::<Result<_>>()?;
                }
                "uuid" if section == "tas" => service.uuid = Some(secure::uuid(entry)?),
                "registers" => service.registers = Some(secure::registers(entry)?),
                "stacks" | "max_stacks" => service.stacks.merge(entry)?,
                "restart" => {
                    service.restartable = entry.choice(&[("always", true), ("never", false)])?;
                }
                _ => {
                    let known = [
                        "placement",
                        "with",
                        "path",
                        "provides",
                        "devices",
                        "linux",
                        "omit",
                        "calls",
                        "grants",
                        "approved",
                        "restart",
                        "stacks",
                        "max_stacks",
                        if section == "tas" { "uuid" } else { "registers" },
                    ];
                    return Err(entry.unknown_key(&format!("in [{section}.{}]", table.key), &known));
                }
            }
        }
        Ok(())
    }

    /// The service that `table` describes, added with the least authority if it is new.
    pub fn entry(&mut self, table: Value) -> Result<&mut Entry> {
        if let Some(index) = self.services.iter().position(|entry| entry.name == table.key) {
            return Ok(&mut self.services[index]);
        }
        self.check_name(table.key, &table.origin())?;
        if self.services.len() == MAX_SERVICES {
            return Err(table.origin().refuse(
                format!("too many services: a board has at most {MAX_SERVICES}"),
                "remove a service, or merge two crates into one",
            ));
        }
        Ok(self.services.push_mut(Entry {
            name: table.key.to_owned(),
            origin: table.origin(),
            home: table.at(Home::Own(Placement::Process)),
            path: None,
            provides: Vec::new(),
            devices: Vec::new(),
            container: None,
            calls: Vec::new(),
            grants: Grants::empty(),
            approved: Vec::new(),
            restartable: true,
            stacks: StackKeys::default(),
            is_application: false,
            uuid: None,
            registers: None,
        }))
    }

    fn check_name(&self, name: &str, origin: &Origin) -> Result<()> {
        let in_rust = name.replace('-', "_");
        let twin = self.services.iter().find(|other| other.name.replace('-', "_") == in_rust);
        let (cause, fix) = if !is_well_formed(name) {
            (
                "is not allowed".to_owned(),
                "start with a lower-case letter, and go on with those, digits, `-` and `_`",
            )
        } else if name.len() > MAX_NAME_BYTES {
            (format!("is longer than {MAX_NAME_BYTES} bytes"), "shorten it")
        } else if RESERVED_NAMES.contains(&name) {
            ("is reserved".to_owned(), "choose another")
        } else if let Some(twin) = twin {
            (
                format!("differs from `{}` only in `-` and `_`", twin.name),
                "spell both alike, or choose another",
            )
        } else {
            return Ok(());
        };
        Err(origin.refuse(format!("the service name `{name}` {cause}"), fix))
    }
}

pub fn is_well_formed(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
}
