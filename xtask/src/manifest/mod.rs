//! Board manifests: from TOML files and `--place` options to a [`Board`] that can be built.
//!
//! `draft` merges the files, remembering where each value was written; `resolve` checks the
//! result as a whole. The rest of the tool may assume that a `Board` is consistent.

mod audit;
mod container;
mod devices;
mod draft;
mod entry;
mod files;
mod hardening;
mod hardware;
mod iommu;
mod native;
mod network;
mod order;
mod origin;
mod package;
mod platform;
mod resolve;
mod roles;
mod routing;
mod secure;
mod software;
mod stacks;
#[cfg(test)]
mod tests;
mod tuning;
mod value;

use crate::arch::Arch;
use anyhow::{Result, bail};
use mortise_abi::layout;
use mortise_image::Grants;
use std::{fmt, str::FromStr};

pub(crate) use container::{Container, Setting};
pub(crate) use devices::Device;
pub use hardware::{Controller, Hardware};
pub(crate) use package::{Dependency, Package};
pub use platform::Platform;
pub(crate) use secure::{MONITOR, Secure, VAULT};
pub(crate) use software::{Cited, Program, RootTable};

/// A system that has passed every check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Board {
    /// The manifest's file name, without its extension.
    pub name: String,
    /// What it runs on.
    pub machine: Machine,
    /// In starting order: the supervisor, every callee before its callers, and the shim last.
    pub(crate) services: Vec<Service>,
    /// The kernel, then the other units in the starting order of their hosts.
    pub(crate) units: Vec<Unit>,
    /// What makes it a TEE.
    pub(crate) secure: Option<Secure>,
    pub(crate) mechanisms: mortise_image::Mechanisms,
    /// By core.
    pub(crate) power_mw: [u32; layout::MAX_CORES],
    pub(crate) root: RootTable,
    pub(crate) partitions: platform::Partitions,
    /// In order of first mention.
    pub(crate) programs: Vec<Program>,
    /// The `[net.NAME]` tables, in order of first mention.
    pub(crate) interfaces: Vec<mortise_init::Interface>,
}

/// The `[machine]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    /// The instruction set.
    pub arch: Arch,
    /// What is around the processor.
    pub platform: Platform,
    /// QEMU's name for the CPU model.
    pub cpu: String,
    /// How many cores it has.
    pub cores: u8,
    /// How much RAM it has.
    pub memory_mib: u32,
    /// The protections that it must be able to give.
    pub hardening: mortise_image::Hardening,
    /// Whether its PCI devices are behind an IOMMU.
    pub iommu: bool,
    /// Its devices.
    pub hardware: Hardware,
}

/// A `[services.NAME]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Service {
    pub name: String,
    pub package: Package,
    /// An index into [`Board::units`].
    pub unit: usize,
    /// Indices into [`Board::services`].
    pub calls: Vec<usize>,
    /// The names that it knows them by.
    pub peers: Vec<roles::Peer>,
    pub grants: Grants,
    /// The hardware that it alone may have.
    pub devices: Vec<Device>,
    pub container: Option<Container>,
    /// False also if it shares a unit with something that cannot start again.
    pub restartable: bool,
    /// Its name for clients, if it is a trusted application.
    pub uuid: Option<[u8; 16]>,
    pub registers: Option<std::ops::Range<u64>>,
}

/// What one link produces and one fault takes down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Unit {
    /// The service that hosts the others, or `kernel`.
    pub name: String,
    pub placement: mortise_image::Placement,
    pub stacks: mortise_image::Stacks,
    /// Indices into [`Board::services`], ascending.
    pub services: Vec<usize>,
}

impl Board {
    /// Reads the board called `name_or_path` in `boards/`, or else the file at that path, and
    /// applies `places` in order. An error says where the mistake is and how to mend it.
    pub fn load(name_or_path: &str, places: &[Place]) -> Result<Board> {
        let mut draft = draft::Draft::read(name_or_path)?;
        for place in places {
            draft.place(place)?;
        }
        secure::link_applications(&mut draft)?;
        resolve::board(&draft).and_then(stacks::assign)
    }
}

/// Where a service runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    Kernel,
    Domain,
    Process,
}

impl Placement {
    const NAMED: [(&str, Placement); 3] =
        [("kernel", Self::Kernel), ("domain", Self::Domain), ("process", Self::Process)];
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(Self::NAMED[*self as usize].0)
    }
}

impl From<mortise_image::Placement> for Placement {
    fn from(placement: mortise_image::Placement) -> Self {
        match placement {
            mortise_image::Placement::Kernel => Self::Kernel,
            mortise_image::Placement::Domain(_) => Self::Domain,
            mortise_image::Placement::Process(_) => Self::Process,
        }
    }
}

/// A `--place SERVICE=PLACEMENT` option.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    service: String,
    placement: Placement,
}

impl FromStr for Place {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((service, word)) = text.split_once('=') else {
            bail!("write SERVICE=PLACEMENT, for example pipe=process");
        };
        match Placement::NAMED.iter().find(|(name, _)| *name == word) {
            Some(&(_, placement)) => Ok(Place { service: service.to_owned(), placement }),
            None => bail!(
                "unknown placement `{word}`; {}",
                origin::suggest(word, Placement::NAMED.map(|(name, _)| name))
            ),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={}", self.service, self.placement)
    }
}

/// The words of `grants`.
pub(crate) const GRANTS: [(&str, Grants); 8] = [
    ("frames", Grants::FRAMES),
    ("spaces", Grants::SPACES),
    ("root", Grants::ROOT),
    ("console", Grants::CONSOLE),
    ("devices", Grants::DEVICES),
    ("threads", Grants::THREADS),
    ("supervise", Grants::SUPERVISE),
    ("programs", Grants::PROGRAMS),
];

/// How many domains the hardware can keep apart.
pub(crate) fn max_domains(arch: Arch) -> usize {
    match arch {
        Arch::X86_64 => layout::MAX_DOMAINS_X86_64,
        Arch::Aarch64 => layout::MAX_DOMAINS_AARCH64,
    }
}
