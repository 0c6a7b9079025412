//! What makes a board a TEE: the `[secure]` table, `[tas.NAME]`, and drivers' `registers`.

use super::draft::Draft;
use super::entry::{Entry, Home};
use super::origin::{At, Origin};
use super::value::Value;
use super::{Board, Placement};
use crate::arch::Arch;
use anyhow::Result;
use mortise_image::{Grants, PAGE_BYTES};
use std::{fs::File, io::Read, ops::Range, path::Path};

/// The service that faces the normal world, and the one that has the device key.
pub const MONITOR: &str = "tee";
pub const VAULT: &str = "vault";

/// What a board has if it names no key. Everybody knows it.
const DEVELOPMENT_KEY: [u8; 32] = *b"Mortise's public development key";
/// The kernel's boot tables map the image in blocks of this size.
const IMAGE_ALIGNMENT: u64 = 2 << 20;
/// The kernel has 15 MiB of addresses for shared memory, the device tree and registers.
const MAX_SHARED_BYTES: u64 = 8 << 20;
const MAX_REGISTER_BYTES: u64 = 1 << 20;
const DEVICE_TREE_BYTES: u64 = 1 << 20;

/// The `[secure]` table, checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Secure {
    pub load_address: u64,
    pub memory: Range<u64>,
    pub shared: Range<u64>,
    pub device_tree: u64,
    pub log: u64,
    pub device_key: [u8; 32],
}

impl Secure {
    pub fn has_development_key(&self) -> bool {
        self.device_key == DEVELOPMENT_KEY
    }
}

/// The same, as written.
pub struct SecureTable {
    origin: Origin,
    load_address: Option<At<u64>>,
    memory: Option<At<Range<u64>>>,
    shared: Option<At<Range<u64>>>,
    device_tree: Option<At<u64>>,
    log: Option<At<u64>>,
    device_key: [u8; 32],
}

impl SecureTable {
    pub fn merge(known: &mut Option<Self>, table: Value) -> Result<()> {
        let secure = known.get_or_insert_with(|| Self {
            origin: table.origin(),
            load_address: None,
            memory: None,
            shared: None,
            device_tree: None,
            log: None,
            device_key: DEVELOPMENT_KEY,
        });
        for entry in table.table()? {
            match entry.key {
                "load_address" => secure.load_address = Some(address(entry, IMAGE_ALIGNMENT)?),
                "memory" => secure.memory = Some(region(entry, 1 << 30)?),
                "shared" => secure.shared = Some(region(entry, MAX_SHARED_BYTES)?),
                "device_tree" => secure.device_tree = Some(address(entry, PAGE_BYTES as u64)?),
                "log" => secure.log = Some(address(entry, PAGE_BYTES as u64)?),
                "device_key" => secure.device_key = device_key(entry)?,
                _ => {
                    let known =
                        ["load_address", "memory", "shared", "device_tree", "log", "device_key"];
                    return Err(entry.unknown_key("in [secure]", &known));
                }
            }
        }
        Ok(())
    }

    fn required<T: Clone>(&self, key: &str, value: &Option<At<T>>) -> Result<At<T>> {
        let fix = "set it, or start with `extends = \"qemu-tee\"`";
        value.clone().ok_or_else(|| self.origin.refuse(format!("[secure] lacks `{key}`"), fix))
    }
}

fn address(entry: Value, alignment: u64) -> Result<At<u64>> {
    let address = entry.number(0..=u64::from(u32::MAX))?;
    if !address.is_multiple_of(alignment) {
        let fix = format!("use a multiple of {alignment:#x}");
        return Err(entry.origin().refuse(format!("`{}` is not aligned", entry.key), fix));
    }
    Ok(entry.at(address))
}

/// `[ADDRESS, BYTES]`, in whole pages below 4 GiB.
fn region(entry: Value, most_bytes: u64) -> Result<At<Range<u64>>> {
    let numbers: Vec<u64> = entry.numbers(0..=u32::MAX)?.into_iter().map(u64::from).collect();
    match numbers[..] {
        [start, bytes @ (1..)]
            if (start | bytes).is_multiple_of(PAGE_BYTES as u64)
                && bytes <= most_bytes
                && start + bytes <= 1 << 32 =>
        {
            Ok(entry.at(start..start + bytes))
        }
        _ => Err(entry.origin().refuse(
            format!("`{}` is not a range of whole pages below 4 GiB", entry.key),
            format!("write `{} = [ADDRESS, BYTES]`, with at most {most_bytes:#x} bytes", entry.key),
        )),
    }
}

pub fn registers(entry: Value) -> Result<At<Range<u64>>> {
    region(entry, MAX_REGISTER_BYTES)
}

fn device_key(entry: Value) -> Result<[u8; 32]> {
    let file = entry.source.folder().join(entry.text()?);
    let read = |file: &Path| {
        let mut bytes = Vec::new();
        File::open(file)?.take(33).read_to_end(&mut bytes)?;
        bytes.try_into().map_err(|_| std::io::Error::other("it is not 32 bytes long"))
    };
    read(&file).map_err(|error| {
        let cause = format!("{} is no device key: {error}", file.display());
        entry.origin().refuse(cause, "make one with `head -c 32 /dev/urandom`")
    })
}

pub fn uuid(entry: Value) -> Result<At<[u8; 16]>> {
    let text = entry.text()?;
    let is_well_formed = text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit());
    match u128::from_str_radix(&text.replace('-', ""), 16) {
        Ok(number) if is_well_formed => Ok(entry.at(number.to_be_bytes())),
        _ => {
            Err(entry.origin().refuse(format!("`{text}` is not a UUID"), "make one with `uuidgen`"))
        }
    }
}

/// Has the monitor call every trusted application, or refuses one that lacks what it needs.
pub fn link_applications(draft: &mut Draft) -> Result<()> {
    let mut calls = Vec::new();
    for (index, entry) in draft.services.iter().enumerate().filter(|(_, it)| it.is_application) {
        let Some(uuid) = &entry.uuid else {
            let cause = format!("the trusted application `{}` has no `uuid`", entry.name);
            return Err(entry.origin.refuse(cause, "make one with `uuidgen`"));
        };
        let is_twin = |other: &&Entry| other.uuid.as_ref().is_some_and(|it| it.value == uuid.value);
        if let Some(twin) = draft.services[..index].iter().find(is_twin) {
            let cause = format!("`{}` has this UUID already", twin.name);
            return Err(uuid.origin.refuse(cause, "make another with `uuidgen`"));
        }
        calls.push(At { value: entry.name.clone(), origin: entry.origin.clone() });
    }
    if let Some(table) = &draft.secure {
        let monitor = draft.find(MONITOR, &table.origin)?;
        draft.services[monitor].calls.extend(calls);
    }
    Ok(())
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Checks the table against the rest of the board.
pub fn resolve(draft: &Draft) -> Result<Option<Secure>> {
    let Some(table) = &draft.secure else {
        let misplaced =
            draft.services.iter().find(|it| it.is_application || it.registers.is_some());
        return misplaced.map_or(Ok(None), |entry| {
            let cause =
                format!("`{}` is for the secure world, and there is no [secure]", entry.name);
            Err(entry.origin.refuse(cause, "start with `extends = \"qemu-tee\"`"))
        });
    };
    if draft.arch != Some(Arch::Aarch64) {
        return Err(table.origin.refuse("only Arm has a secure world", "set `arch = \"aarch64\"`"));
    }
    let load_address = table.required("load_address", &table.load_address)?;
    let memory = table.required("memory", &table.memory)?;
    let shared = table.required("shared", &table.shared)?;
    let tree = table.required("device_tree", &table.device_tree)?;
    let Range { start, end } = memory.value;
    if start >> 30 != (end - 1) >> 30 {
        let fix = "use the part on one side of it";
        return Err(memory.origin.refuse("`memory` crosses a multiple of 1 GiB", fix));
    }
    if !memory.value.contains(&load_address.value) {
        let fix = format!("choose an address from {start:#x} to {end:#x}");
        return Err(load_address.origin.refuse("`load_address` is outside `memory`", fix));
    }
    let tree = At { value: tree.value..tree.value + DEVICE_TREE_BYTES, origin: tree.origin };
    let registers = draft.services.iter().filter_map(|entry| entry.registers.as_ref());
    let regions: Vec<_> = [&memory, &shared, &tree].into_iter().chain(registers).collect();
    for (index, region) in regions.iter().enumerate() {
        if let Some(other) = regions[..index].iter().find(|it| overlap(&it.value, &region.value)) {
            let cause = format!("this range overlaps the one at {}", other.origin);
            return Err(region.origin.refuse(cause, "move one of them"));
        }
    }
    draft.services.iter().try_for_each(|entry| check_service(draft, entry))?;
    Ok(Some(Secure {
        load_address: load_address.value,
        memory: memory.value,
        shared: shared.value,
        device_tree: tree.value.start,
        log: table.required("log", &table.log)?.value,
        device_key: table.device_key,
    }))
}

fn check_service(draft: &Draft, entry: &Entry) -> Result<()> {
    let (name, At { value: home, origin }) = (&entry.name, &entry.home);
    let has_company = match home {
        Home::With(host) => {
            entry.is_application || draft.services[draft.find(host, origin)?].is_application
        }
        Home::Own(placement) => entry.is_application && *placement != Placement::Process,
    };
    if has_company {
        let cause = "a trusted application has an address space to itself";
        Err(origin.refuse(cause, format!("leave `{name}` in a process")))
    } else if matches!(home, Home::Own(Placement::Domain)) {
        let cause = "the secure world has no domains: the watchpoints are the normal world's";
        Err(origin.refuse(cause, format!("place `{name}` in a process")))
    } else if entry.grants.intersects(Grants::DEVICES | Grants::CONSOLE | Grants::PROGRAMS) {
        let cause =
            format!("the secure world has no `devices`, `console` or `programs` for `{name}`");
        Err(entry.origin.refuse(cause, "remove the grant; a driver takes `registers`"))
    } else {
        Ok(())
    }
}

impl Board {
    /// Whether it runs in the secure world, with Linux in the normal one.
    pub fn is_secure(&self) -> bool {
        self.secure.is_some()
    }
}
