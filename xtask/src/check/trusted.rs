//! Counts the code that runs with privilege, and says how far each crate is trusted.

use super::{list, table};
use crate::arch::Arch;
use crate::manifest::{Board, Dependency, Package, Placement, Service};
use anyhow::Result;
use mortise_image::Grants;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

/// What a crate could do to the system, worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trust {
    Kernel,
    Domain,
    /// In a process that maps frames into programs.
    Memory,
    /// In a process that sets devices up, or drives one with no IOMMU in its way.
    Devices,
}

impl Trust {
    fn title(self) -> &'static str {
        match self {
            Trust::Kernel => "Trusted code in the kernel, where a bug can break anything",
            Trust::Domain => "Trusted code in domains, which contain bugs but not hostile code",
            Trust::Memory => "Trusted code in processes that can reach programs' memory",
            Trust::Devices => "Trusted code in processes that can aim a device at any memory",
        }
    }
}

/// A table for each level of trust. A crate appears once, under the highest that it has.
pub fn report(board: &Board) -> Result<String> {
    let mut roots: BTreeMap<Trust, Vec<PathBuf>> = BTreeMap::new();
    for unit in &board.units {
        let services = unit.services.iter().map(|&index| &board.services[index]);
        let maps_frames = services.clone().any(|service| service.grants.contains(Grants::SPACES));
        let owns_devices = |service: &Service| service.grants.contains(Grants::DEVICES);
        let is_driver = |it: &Service| it.calls.iter().any(|&at| owns_devices(&board.services[at]));
        let aims_devices =
            services.clone().any(|it| owns_devices(it) || is_driver(it) && !board.machine.iommu);
        let (trust, base) = match Placement::from(unit.placement) {
            Placement::Kernel => (Trust::Kernel, "kernel"),
            Placement::Domain => (Trust::Domain, "crates/runtime"),
            Placement::Process if maps_frames => (Trust::Memory, "crates/runtime"),
            Placement::Process if aims_devices => (Trust::Devices, "crates/runtime"),
            Placement::Process => continue,
        };
        let folders = services.map(|service| service.package.folder.clone());
        roots.entry(trust).or_default().extend(folders.chain([crate::workspace().join(base)]));
    }
    let mut seen = BTreeSet::new();
    let sections = roots
        .into_iter()
        .map(|(trust, roots)| section(trust, roots, board.machine.arch, &mut seen));
    Ok(sections.collect::<Result<Vec<_>>>()?.join("\n"))
}

fn section(
    trust: Trust,
    mut pending: Vec<PathBuf>,
    arch: Arch,
    seen: &mut BTreeSet<String>,
) -> Result<String> {
    let (mut rows, mut fetched, mut total) = (Vec::new(), BTreeSet::new(), 0);
    while let Some(folder) = pending.pop() {
        let package = Package::read(&folder)?;
        if !seen.insert(package.name.clone()) || package.is_macro()? {
            continue;
        }
        for dependency in package.dependencies(arch.name())? {
            match dependency {
                Dependency::Local(folder) => pending.push(folder),
                Dependency::Fetched(name) => {
                    fetched.extend(seen.insert(name.clone()).then_some(name))
                }
            }
        }
        let lines = lines(package.root.parent().unwrap_or(&package.folder), arch)?;
        let safety = if package.forbids_unsafe()? { "forbidden" } else { "allowed" };
        rows.push([package.name, format!("{lines:>6}"), safety.to_owned()]);
        total += lines;
    }
    rows.sort();
    rows.push(["total".to_owned(), format!("{total:>6}"), String::new()]);
    let table = table(trust.title(), ["CRATE", " LINES", "UNSAFE"], rows);
    let fetched = list(fetched.iter().map(String::as_str));
    Ok(format!("{table}  from the registry, not counted: {fetched}\n"))
}

/// Lines of Rust and assembly under `folder`, less blank lines, comments, test modules and the
/// modules named after other architectures.
fn lines(folder: &Path, arch: Arch) -> Result<usize> {
    let mut total = 0;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        let stem = path.file_stem().unwrap_or_default();
        let foreign = Arch::ALL.iter().any(|&other| other != arch && stem == other.name());
        if foreign || stem == "tests" || stem == "target" {
            continue;
        }
        if entry.file_type()?.is_dir() {
            total += lines(&path, arch)?;
        } else if path.extension().is_some_and(|kind| kind == "rs" || kind == "s" || kind == "S") {
            total += code_lines(&fs::read_to_string(path)?);
        }
    }
    Ok(total)
}

fn code_lines(source: &str) -> usize {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap_or(source);
    code.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//")).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_blank_lines_and_tests_are_not_counted() {
        let source =
            "//! A.\n\nfn a() {\n    // b\n}\n#[cfg(test)]\nmod tests {\n    fn c() {}\n}\n";
        assert_eq!(code_lines(source), 2);
    }

    #[test]
    fn a_service_is_trusted_as_far_as_its_placement_lets_it_reach() {
        let places = ["tty=kernel".parse().unwrap()];
        let report = report(&Board::load("qemu-aarch64-isolated", &places).unwrap()).unwrap();
        let (kernel, memory) = report.split_once(Trust::Memory.title()).unwrap();
        assert!(kernel.contains("mortise-kernel") && kernel.contains("mortise-tty"), "{report}");
        assert!(memory.contains("mortise-mem") && !kernel.contains("mortise-mem"), "{report}");
        assert!(!report.contains("mortise-pipe"), "{report}");
    }

    #[test]
    fn a_driver_is_trusted_only_without_an_iommu() {
        let mut board = Board::load("qemu-x86_64-isolated", &[]).unwrap();
        let confined = report(&board).unwrap();
        assert!(confined.contains("mortise-iommu") && !confined.contains("virtio"), "{confined}");
        board.machine.iommu = false;
        let free = report(&board).unwrap();
        assert!(
            free.split_once(Trust::Devices.title()).unwrap().1.contains("virtio-blk"),
            "{free}"
        );
    }
}
