//! Reads a manifest and the files that it extends into one [`Draft`].
//!
//! Whatever can be judged from one value is checked here; whatever needs the whole board, in
//! `resolve`.

use super::entry::{Entry, Home};
use super::files::{locate, read_text};
use super::hardening::HardeningTable;
use super::hardware::{self, Hardware};
use super::network::NetTables;
use super::origin::{At, Origin, suggest};
use super::platform::{Platform, PlatformKeys};
use super::secure::SecureTable;
use super::tuning::{self, MechanismsTable};
use super::value::{Source, Value};
use super::{Place, Program, RootTable, iommu};
use crate::arch::Arch;
use anyhow::Result;
use mortise_abi::layout::MAX_CORES;
use std::{
    fs,
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

const MAX_FILES: usize = 16;
const MEMORY_MIB: RangeInclusive<u32> = 16..=65_536;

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
}
