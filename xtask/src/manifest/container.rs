//! A service's `linux` table, which makes it a container of Linux's drivers.

use super::entry::{Entry, Home};
use super::software::Cited;
use super::{Placement, value::Value};
use anyhow::Result;
use mortise_abi::layout::MAX_ARENA_BYTES;
use mortise_image::Grants;

const MAX_ITEMS: usize = 64;
const MAX_ITEM_BYTES: usize = 120;
/// Linux's command line also holds what every container is told.
const MAX_PARAMETER_BYTES: usize = 800;

/// What a container's Linux is built and started with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pub config: Vec<Cited<Setting>>,
    pub memory_mib: u32,
    /// The types of file system that it serves.
    pub filesystems: Vec<String>,
    /// For Linux's command line.
    pub parameters: Vec<String>,
}

/// A symbol of Kconfig, without `CONFIG_`, and its value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Setting {
    pub symbol: String,
    pub value: String,
}

/// Also gives `service` the crate of a container.
pub fn merge(service: &mut Entry, table: Value) -> Result<()> {
    service.path.get_or_insert(table.at(crate::workspace().join("drivers/container")));
    let container = service.container.get_or_insert(Container {
        config: Vec::new(),
        memory_mib: 6,
        filesystems: Vec::new(),
        parameters: Vec::new(),
    });
    for entry in table.table()? {
        match entry.key {
            "config" => container.config = words(entry, setting)?,
            "memory_mib" => {
                container.memory_mib = entry.number(3..=(MAX_ARENA_BYTES >> 20) as u32)?
            }
            "filesystems" => container.filesystems = words(entry, |_, word| Ok(word.to_owned()))?,
            "parameters" => {
                container.parameters = words(entry, |_, word| Ok(word.to_owned()))?;
                if container.parameters.join(" ").len() > MAX_PARAMETER_BYTES {
                    let cause = format!("`parameters` are over {MAX_PARAMETER_BYTES} bytes");
                    return Err(entry.origin().refuse(cause, "leave some out"));
                }
            }
            _ => {
                let known = ["config", "memory_mib", "filesystems", "parameters"];
                return Err(entry.unknown_key("in a `linux` table", &known));
            }
        }
    }
    Ok(())
}

fn words<T>(list: Value, read: impl Fn(Value, &str) -> Result<T>) -> Result<Vec<T>> {
    let items = list.list()?;
    if items.len() > MAX_ITEMS {
        let cause = format!("`{}` has more than {MAX_ITEMS} items", list.key);
        return Err(list.origin().refuse(cause, "make two containers of it"));
    }
    let word = |item: Value| match item.text()? {
        text if (1..=MAX_ITEM_BYTES).contains(&text.len())
            && text.bytes().all(|c| c.is_ascii_graphic()) =>
        {
            read(item, text)
        }
        text => Err(item.origin().refuse(
            format!("{text:?} is not a word"),
            format!("use up to {MAX_ITEM_BYTES} characters of ASCII, and no space"),
        )),
    };
    items.into_iter().map(word).collect()
}

fn setting(item: Value, word: &str) -> Result<Cited<Setting>> {
    let (symbol, value) = word.split_once('=').unwrap_or((word, "y"));
    let symbol = symbol.strip_prefix("CONFIG_").unwrap_or(symbol);
    if symbol.is_empty() || !symbol.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_') {
        let cause = format!("`{word}` is no symbol of Kconfig");
        return Err(item.origin().refuse(cause, "write `SYMBOL`, or `SYMBOL=VALUE`"));
    }
    Ok(Cited::new(Setting { symbol: symbol.into(), value: value.into() }, item))
}

/// Its own, and those that a container needs.
pub fn grants(service: &Entry) -> Grants {
    match service.container {
        Some(_) => service.grants | Grants::FRAMES | Grants::THREADS,
        None => service.grants,
    }
}

/// Refuses a container that is not a process, or not alone in it.
pub fn check(services: &[Entry]) -> Result<()> {
    let is_container =
        |name: &str| services.iter().any(|it| it.name == name && it.container.is_some());
    for Entry { name, home, container, calls, .. } in services {
        let cause = match (&home.value, container) {
            (Home::With(host), _) if is_container(host) => {
                format!("`{name}` cannot be coalesced with `{host}`, which is a Linux container")
            }
            (Home::With(_), Some(_)) => {
                format!("`{name}` is a Linux container, so it cannot be coalesced")
            }
            (Home::Own(placement), Some(_)) if *placement != Placement::Process => {
                format!("`{name}` is a Linux container, so it cannot be placed in a {placement}")
            }
            (_, Some(_)) => {
                let is_known =
                    |word: &str| matches!(word.split('=').next(), Some("devices" | "disks"));
                if let Some(call) = calls.iter().find(|call| !is_known(&call.value)) {
                    let cause = format!("a Linux container has no use for `{}`", call.value);
                    return Err(call.origin.refuse(cause, "it may call `devices` and `disks`"));
                }
                continue;
            }
            _ => continue,
        };
        let fix = "C runs only in a process of its own: use `placement = \"process\"`";
        return Err(home.origin.refuse(cause, fix));
    }
    Ok(())
}
