//! Writes the small binary crate that turns a group of services into a unit.
//!
//! A crate is named by a hash of its text. So boards share the units that they have in common, and
//! building one board never undoes the build of another.

use crate::manifest::{Board, Dependency, Package, Unit};
use crate::setup::{self, rust::Branches};
use anyhow::{Context, Result};
use mortise_image::{Grants, Placement};
use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
};

/// The text of a unit's crate.
pub struct Crate {
    /// Its package's name, and its binary's.
    pub name: String,
    /// Each file's name and contents.
    pub files: [(&'static str, String); 3],
    /// What its services, and the crates beside them, want from a registry.
    pub wanted: BTreeSet<String>,
    pub branches: Branches,
}

impl Crate {
    /// The crate for `unit`, which is one of `board`'s.
    pub fn new(board: &Board, unit: &Unit) -> Result<Crate> {
        let (main, build) = (main(board, unit), build_script(board, unit)?);
        let dependencies = dependencies(board, unit)?;
        let mut hasher = DefaultHasher::new();
        (&main, &build, &dependencies).hash(&mut hasher);
        let name = format!("{}-{:012x}", unit.name, hasher.finish() >> 16);
        let manifest = format!(
            "[package]\nname = \"{name}\"\nedition = \"2024\"\n\n\
             [[bin]]\nname = \"{name}\"\npath = \"main.rs\"\n\n\
             [dependencies]\n{dependencies}"
        );
        let is_guarded = board.machine.hardening.branch_protection
            && matches!(unit.placement, Placement::Domain(_));
        Ok(Crate {
            name,
            branches: if is_guarded { Branches::Guarded } else { Branches::Plain },
            wanted: wanted(board, unit)?,
            files: [("Cargo.toml", manifest), ("build.rs", build), ("main.rs", main)],
        })
    }
}

fn main(board: &Board, unit: &Unit) -> String {
    let services: String = unit.services.iter().map(|&index| wiring(board, index)).collect();
    let entry = match unit.placement {
        Placement::Kernel => &format!("mortise_kernel::entry!({})", super::secure::layout(board)),
        Placement::Domain(_) => "mortise_runtime::entry!(Domain)",
        Placement::Process(_) => "mortise_runtime::entry!(Process)",
    };
    format!("#![no_std]\n#![no_main]\n\nmortise_service::unit! {{\n{services}}}\n\n{entry};\n")
}

/// The line that names a service and says how it reaches each of its peers.
fn wiring(board: &Board, index: usize) -> String {
    let service = &board.services[index];
    let mut calls = service.calls.iter();
    let named =
        &service.peers[..service.peers.len() - super::secure::unnamed_peers(board, service)];
    let peers = named.iter().map(|peer| {
        let callees = calls.by_ref().take(peer.many.unwrap_or(1)).map(|&index| {
            let callee = &board.services[index];
            // The runner passes on calls that it has not decoded, which takes an endpoint.
            if callee.unit == service.unit && peer.many.is_none() && !service.is_runner() {
                format!("local({})", identifier(&callee.name))
            } else if peer.many.is_none() {
                format!("remote({index})")
            } else if callee.unit == service.unit {
                format!("{}.started()", identifier(&callee.name))
            } else {
                format!("const {{ &mortise_service::Remote::new({index}) }}")
            }
        });
        let (name, callees) = (identifier(&peer.name), callees.collect::<Vec<_>>().join(", "));
        match peer.many {
            None => format!("{name}: {callees}"),
            Some(_) if callees.contains(".started()") => {
                format!("{name}: given(mortise_service::glue::keep([{callees}]))")
            }
            Some(_) => format!("{name}: given(const {{ &[{callees}] }})"),
        }
    });
    let programs = (service.grants.contains(Grants::PROGRAMS))
        .then(|| "programs: given(&mortise_kernel::Programs)".to_owned());
    let fields = peers
        .chain(programs)
        .chain(super::secure::given(board, service))
        .chain(super::tables::given(board, service))
        .collect::<Vec<_>>()
        .join(", ");
    let fields =
        service.container.as_ref().map_or(fields, |it| super::tables::container(service, it));
    format!(
        "    {} = {index}, {} {{ {fields} }};\n",
        identifier(&service.name),
        service.package.library
    )
}

fn identifier(name: &str) -> String {
    let name = name.replace('-', "_");
    // `syn` parses every edition, so it accepts the keyword that the latest added.
    let is_keyword = name == "gen" || syn::parse_str::<syn::Ident>(&name).is_err();
    if is_keyword { format!("r#{name}") } else { name }
}

fn build_script(board: &Board, unit: &Unit) -> Result<String> {
    let script = crate::workspace().join(match unit.placement {
        Placement::Kernel => "kernel/kernel.ld",
        _ => "crates/runtime/unit.ld",
    });
    let script = text(&script)?;
    // The script reads the symbol, so the symbol comes first.
    let base = format!("--defsym=IMAGE_BASE={:#x}", super::room(unit.placement).start);
    let containers =
        unit.services.iter().filter_map(|&index| board.services[index].container.as_ref());
    let mut linux = containers.map(|it| setup::container::object(board.machine.arch, &it.config));
    let linux = linux.next().transpose()?;
    let lines: String = ["--no-pie", &base, "-T", script]
        .into_iter()
        .chain(linux.as_deref().map(text).transpose()?)
        .map(|argument| format!("cargo::rustc-link-arg-bins={argument}"))
        .chain([format!("cargo::rerun-if-changed={script}")])
        .map(|line| format!("    println!(\"{{}}\", {line:?});\n"))
        .collect();
    Ok(format!("fn main() {{\n{lines}}}\n"))
}

fn dependencies(board: &Board, unit: &Unit) -> Result<String> {
    let (base, folder) = match unit.placement {
        Placement::Kernel => ("mortise-kernel", "kernel"),
        _ => ("mortise-runtime", "crates/runtime"),
    };
    let mut crates = BTreeMap::from([
        (base, crate::workspace().join(folder)),
        ("mortise-service", crate::workspace().join("crates/service")),
    ]);
    let packages = unit.services.iter().map(|&index| &board.services[index].package);
    crates.extend(packages.map(|package| (package.name.as_str(), package.folder.clone())));

    let quote = |text: &str| toml::Value::from(text);
    (crates.iter())
        .map(|(name, folder)| Ok(format!("{}.path = {}\n", quote(name), quote(text(folder)?))))
        .collect()
}

fn wanted(board: &Board, unit: &Unit) -> Result<BTreeSet<String>> {
    let folder = |&index: &usize| board.services[index].package.folder.clone();
    let mut pending: Vec<_> = unit.services.iter().map(folder).collect();
    let (mut seen, mut names) = (BTreeSet::new(), BTreeSet::new());
    while let Some(folder) = pending.pop() {
        let package = Package::read(&folder)?;
        if package.name.starts_with("mortise-") || !seen.insert(package.folder.clone()) {
            continue;
        }
        for dependency in package.dependencies(board.machine.arch.name())? {
            match dependency {
                Dependency::Local(folder) => pending.push(folder),
                Dependency::Fetched(name) => _ = names.insert(name),
            }
        }
    }
    Ok(names)
}

fn text(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("Cargo needs a UTF-8 path, not {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crates(board: &str, places: &[&str]) -> BTreeMap<String, Crate> {
        let places: Vec<_> = places.iter().map(|place| place.parse().unwrap()).collect();
        let board = Board::load(board, &places).unwrap();
        let named = |unit: &Unit| (unit.name.clone(), Crate::new(&board, unit).unwrap());
        board.units.iter().map(named).collect()
    }

    #[test]
    fn peers_in_the_same_unit_are_bound_directly() {
        let main = &crates("qemu-x86_64", &[])["mem"].files[2].1;
        assert!(main.contains("mortise_fs { proc: remote(1)"), "{main}");
        assert!(main.contains("mortise_mem { fs: local(fs) };"), "{main}");
        assert!(main.contains("mortise_runtime::entry!(Domain);"), "{main}");
    }

    #[test]
    fn moving_one_service_renames_only_its_own_unit() {
        let before = crates("qemu-x86_64", &[]);
        let after = crates("qemu-x86_64", &["tty=process"]);
        let renamed = before.iter().filter(|(unit, old)| old.name != after[*unit].name);
        assert_eq!(renamed.map(|(unit, _)| unit).collect::<Vec<_>>(), ["tty"]);
    }

    #[test]
    fn names_become_rust_identifiers() {
        for (name, expected) in [("virtio-blk", "virtio_blk"), ("loop", "r#loop"), ("gen", "r#gen")]
        {
            assert_eq!(identifier(name), expected);
        }
    }

    #[test]
    fn a_path_with_quotes_stays_one_string() {
        let mut board = Board::load("qemu-x86_64", &[]).unwrap();
        let folder = tempfile::TempDir::with_prefix("a b it's \"here\"\\").unwrap();
        let folder = folder.path().to_str().unwrap();
        let supervisor = &board.services[0].package.folder;
        std::fs::copy(supervisor.join("Cargo.toml"), format!("{folder}/Cargo.toml")).unwrap();
        std::os::unix::fs::symlink(supervisor.join("src"), format!("{folder}/src")).unwrap();
        board.services[0].package.folder = folder.into();
        let manifest = &Crate::new(&board, &board.units[1]).unwrap().files[0].1;
        let manifest: toml::Table = manifest.parse().unwrap();
        assert_eq!(manifest["dependencies"]["mortise-supervisor"]["path"].as_str(), Some(folder));
    }
}
