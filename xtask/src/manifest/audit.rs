//! Keeps `unsafe` code out of domains, but for a list of approved crates.

use super::entry::Entry;
use super::origin::Origin;
use super::package::{Dependency, Package};
use crate::arch::Arch;
use anyhow::Result;
use std::{collections::BTreeSet, path::PathBuf};

/// The folders in `crates` that every domain is built on. What they depend on is approved too.
const OWN: [&str; 3] = ["fallible", "runtime", "service"];

/// Crates of the registry, with what they depend on.
const FETCHED: [&str; 12] = [
    "bitflags",
    "chacha20poly1305",
    "crc",
    "hkdf",
    "linux-raw-sys",
    "postcard",
    "serde",
    "sha2",
    "siphasher",
    "smoltcp",
    "spin",
    "zerocopy",
];

/// A search of the crates that a board's domains link.
pub struct Audit {
    arch: Arch,
    /// Folders whose crates need no approval from a manifest.
    cleared: BTreeSet<PathBuf>,
}

/// A crate that has not been approved.
struct Finding {
    /// From that crate back to the service's.
    chain: Vec<String>,
    cause: String,
}

impl Audit {
    pub fn new(arch: Arch) -> Audit {
        let folder = |name| crate::workspace().join("crates").join(name).canonicalize().ok();
        Audit { arch, cleared: OWN.into_iter().filter_map(folder).collect() }
    }

    /// Refuses a service, which `placed_by` put in a domain, if it links unapproved `unsafe` code.
    pub fn service(&mut self, entry: &Entry, package: &Package, placed_by: &Origin) -> Result<()> {
        let name = &entry.name;
        let mut seen = self.cleared.clone();
        match self.search(package, &entry.approved, &mut seen) {
            Ok(None) if entry.approved.is_empty() => self.cleared = seen,
            Ok(None) => {}
            Ok(Some(Finding { mut chain, cause })) => {
                let culprit = chain[0].clone();
                chain.reverse();
                return Err(placed_by.refuse(
                    format!("`{name}` is in a domain, but {cause} ({})", chain.join(" -> ")),
                    format!(
                        "unsafe code can leave a domain: place the service in a process, or vouch \
                         for the crate with `approved = [\"{culprit}\"]`"
                    ),
                ));
            }
            Err(error) => {
                return Err(placed_by.refuse(
                    format!("`{name}` is in a domain, but cannot be checked: {error:#}"),
                    "mend the file; `cargo check` in its crate shows where",
                ));
            }
        }
        Ok(())
    }

    fn search(
        &self,
        package: &Package,
        approved: &[String],
        seen: &mut BTreeSet<PathBuf>,
    ) -> Result<Option<Finding>> {
        let is_new = seen.insert(package.folder.clone());
        if !is_new || approved.contains(&package.name) || package.is_macro()? {
            return Ok(None);
        }
        if !package.forbids_unsafe()? {
            let cause = format!("{} lacks `#![forbid(unsafe_code)]`", package.root.display());
            return Ok(Some(Finding { chain: vec![package.name.clone()], cause }));
        }
        for dependency in package.dependencies(self.arch.name())? {
            let finding = match dependency.or_own() {
                Dependency::Local(folder) => {
                    self.search(&Package::read(&folder)?, approved, seen)?
                }
                Dependency::Fetched(name) if FETCHED.contains(&&*name) => None,
                Dependency::Fetched(name) if approved.contains(&name) => None,
                // Cargo turns such a crate's lints off, so its `forbid` would prove nothing.
                Dependency::Fetched(name) => Some(Finding {
                    cause: format!("`{name}` is fetched, and not an approved crate"),
                    chain: vec![name],
                }),
            };
            if let Some(mut finding) = finding {
                finding.chain.push(package.name.clone());
                return Ok(Some(finding));
            }
        }
        Ok(None)
    }
}
