//! Reads a manifest and the files that it extends into one [`Draft`].
//!
//! Whatever can be judged from one value is checked here; whatever needs the whole board, in
//! `resolve`.

use super::container::{self, Container};
use super::devices::{self, Device};
use super::hardening::HardeningTable;
use super::hardware::{self, Hardware};
use super::network::NetTables;
use super::origin::{At, Origin, suggest};
use super::platform::{Platform, PlatformKeys};
use super::secure::{self, SecureTable};
use super::tuning::{self, MechanismsTable, StackKeys};
use super::value::{Source, Value};
use super::{GRANTS, Place, Placement, Program, RootTable, iommu, roles};
use crate::arch::Arch;
use anyhow::Result;
use mortise_abi::layout::{MAX_CORES, MAX_NAME_BYTES, MAX_SERVICES};
use mortise_image::Grants;
use std::{
    fs::{self, File},
    io::Read,
    ops::{Range, RangeInclusive},
    path::{Path, PathBuf},
};

const MAX_FILE_BYTES: u64 = 64 << 10;
const MAX_FILES: usize = 16;
const MEMORY_MIB: RangeInclusive<u32> = 16..=65_536;
/// The kernel's own name, a field of the generated wiring, and what Rust cannot use as a name.
pub const RESERVED_NAMES: [&str; 5] = ["kernel", "programs", "crate", "self", "super"];

/// A board as written, after overrides.
pub struct Draft {
    pub name: String,
    /// The first line of the board's own file, for what is missing from it.
    pub origin: Origin,
    pub arch: Option<Arch>,
    pub platform: PlatformKeys,
    pub cpu: Option<String>,
    pub hardware: Hardware,
    pub cores: u8,
    pub memory_mib: u32,
    /// Where it asks for an IOMMU, if it does.
    pub iommu: Option<Origin>,
    pub power_mw: [u32; MAX_CORES],
    pub mechanisms: MechanismsTable,
    pub hardening: HardeningTable,
    /// In order of first mention.
    pub services: Vec<Entry>,
    pub root: RootTable,
    pub programs: Vec<Program>,
    pub net: NetTables,
    pub secure: Option<SecureTable>,
}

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
    /// Reads the board that `--board` names.
    pub fn read(name_or_path: &str) -> Result<Draft> {
        let option = Origin::Board(name_or_path.to_owned());
        let file = locate(name_or_path, Path::new(""), &option)?;
        let mut draft = Draft {
            name: file.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
            origin: Origin::Line { file: file.as_path().into(), line: 1, depth: 0 },
            arch: None,
            platform: PlatformKeys::default(),
            cpu: None,
            hardware: Hardware::default(),
            cores: 2,
            memory_mib: 1024,
            iommu: None,
            power_mw: [0; MAX_CORES],
            mechanisms: MechanismsTable::default(),
            hardening: HardeningTable::default(),
            services: Vec::new(),
            root: RootTable::default(),
            programs: Vec::new(),
            net: NetTables::default(),
            secure: None,
        };
        draft.merge_file(&file, &option, &mut Vec::new())?;
        Ok(draft)
    }

    /// Applies a `--place` option.
    pub fn place(&mut self, place: &Place) -> Result<()> {
        let origin = Origin::Place(place.clone());
        let index = self.find(&place.service, &origin)?;
        self.services[index].home = At { value: Home::Own(place.placement), origin };
        Ok(())
    }

    /// The index of the service that `origin` refers to.
    pub fn find(&self, name: &str, origin: &Origin) -> Result<usize> {
        self.services.iter().position(|entry| entry.name == name).ok_or_else(|| {
            let known = self.services.iter().map(|entry| entry.name.as_str());
            origin.refuse(format!("unknown service `{name}`"), suggest(name, known))
        })
    }

    /// Merges what `file` extends and then `file`. `chain` holds the files that lead here.
    fn merge_file(&mut self, file: &Path, named: &Origin, chain: &mut Vec<PathBuf>) -> Result<()> {
        let identity = fs::canonicalize(file).unwrap_or_else(|_| file.to_owned());
        if let Some(start) = chain.iter().position(|earlier| *earlier == identity) {
            let files = chain[start..].iter().chain([&identity]);
            let files: Vec<_> = files.map(|file| file.display().to_string()).collect();
            return Err(named.refuse(
                format!("`extends` loop: {}", files.join(" -> ")),
                "remove this `extends`, or name a file outside the loop",
            ));
        }
        if chain.len() == MAX_FILES {
            return Err(named.refuse(
                format!("`extends` goes more than {MAX_FILES} files deep"),
                "merge some of the files",
            ));
        }
        let source = Source::new(file, chain.len(), read_text(file, named)?);
        chain.push(identity);
        let document = source.parse()?;
        let entries = Value::root(&source, &document).table()?;

        if let Some(extends) = entries.iter().find(|entry| entry.key == "extends") {
            let parent = locate(extends.text()?, source.folder(), &extends.origin())?;
            self.merge_file(&parent, &extends.origin(), chain)?;
        }
        for entry in entries {
            match entry.key {
                "extends" => {}
                "machine" => self.merge_machine(entry)?,
                "services" | "tas" => {
                    entry
                        .table()?
                        .into_iter()
                        .try_for_each(|it| self.merge_service(entry.key, it))?;
                }
                "secure" => SecureTable::merge(&mut self.secure, entry)?,
                "mechanisms" => self.mechanisms.merge(entry)?,
                "hardening" => self.hardening.merge(entry)?,
                "net" => entry.table()?.into_iter().try_for_each(|nic| self.net.merge(nic))?,
                "root" => self.root.merge(entry)?,
                "partitions" => entry
                    .table()?
                    .into_iter()
                    .try_for_each(|part| self.platform.merge_partition(part))?,
                "programs" => {
                    for table in entry.table()? {
                        Program::merge(&mut self.programs, table)?;
                    }
                }
                _ => {
                    let known = [
                        "extends",
                        "machine",
                        "mechanisms",
                        "hardening",
                        "services",
                        "root",
                        "partitions",
                        "programs",
                        "net",
                        "secure",
                        "tas",
                    ];
                    return Err(entry.unknown_key("at the top level", &known));
                }
            }
        }
        Ok(())
    }

    fn merge_machine(&mut self, table: Value) -> Result<()> {
        let mut cpu = None;
        for entry in table.table()? {
            if matches!(entry.key, "cpu" | "cores" | "memory_mib" | "disk" | "nic" | "extras") {
                self.platform.virtual_only = Some(entry.origin());
            }
            match entry.key {
                "platform" => self.platform.platform = entry.choice(&Platform::NAMED)?,
                "arch" => {
                    let arch = entry.choice(&Arch::ALL.map(|arch| (arch.name(), arch)))?;
                    // A CPU model means nothing on another architecture.
                    if self.arch.replace(arch).is_some_and(|inherited| inherited != arch) {
                        self.cpu = None;
                    }
                }
                "cpu" => cpu = Some(hardware::model(entry, "cpu")?),
                "disk" | "nic" | "extras" => self.hardware.merge(entry)?,
                "cores" => self.cores = entry.number(1..=MAX_CORES as u8)?,
                "memory_mib" => self.memory_mib = entry.number(MEMORY_MIB)?,
                "iommu" => iommu::merge(self, entry)?,
                "power_mw" => self.power_mw = tuning::power_model(entry)?,
                _ => {
                    let known = [
                        "arch",
                        "platform",
                        "cpu",
                        "cores",
                        "memory_mib",
                        "iommu",
                        "power_mw",
                        "disk",
                        "nic",
                        "extras",
                    ];
                    return Err(entry.unknown_key("in [machine]", &known));
                }
            }
        }
        self.cpu = cpu.or(self.cpu.take());
        Ok(())
    }

    fn merge_service(&mut self, section: &str, table: Value) -> Result<()> {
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

/// Finds a board of this repository by its name, or else a file relative to `folder`.
fn locate(name_or_path: &str, folder: &Path, origin: &Origin) -> Result<PathBuf> {
    let boards = crate::workspace().join("boards");
    let mut names: Vec<String> = fs::read_dir(&boards)?
        .filter_map(|entry| Some(entry.ok()?.file_name().to_str()?.strip_suffix(".toml")?.into()))
        .collect();
    if names.iter().any(|name| name == name_or_path) {
        return Ok(boards.join(format!("{name_or_path}.toml")));
    }
    let file = folder.join(name_or_path);
    if file.is_file() {
        Ok(file)
    } else if name_or_path.contains(['/', '.']) || file.exists() {
        let what = if file.exists() { "is not a regular file" } else { "does not exist" };
        let fix = match origin {
            Origin::Line { .. } => "give a manifest's path, relative to the file that names it",
            _ => "give a manifest's path, or a board's name",
        };
        Err(origin.refuse(format!("{} {what}", file.display()), fix))
    } else {
        names.sort();
        let fix = suggest(name_or_path, names.iter().map(String::as_str));
        Err(origin.refuse(format!("unknown board `{name_or_path}`"), fix))
    }
}

fn read_text(file: &Path, named: &Origin) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(file).and_then(|f| f.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).map_err(
        |error| {
            named.refuse(format!("cannot read {}: {error}", file.display()), "make it readable")
        },
    )?;
    let line_at = |bytes: &[u8]| Origin::Line {
        file: file.into(),
        line: bytes.split(|&byte| byte == b'\n').count(),
        depth: 0,
    };
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(line_at(&bytes).refuse(
            format!("the file is larger than {} KiB", MAX_FILE_BYTES >> 10),
            "check that it is a manifest; if so, split it with `extends`",
        ));
    }
    String::from_utf8(bytes).map_err(|error| {
        line_at(&error.as_bytes()[..error.utf8_error().valid_up_to()])
            .refuse("the text is not UTF-8", "save the file as UTF-8")
    })
}
