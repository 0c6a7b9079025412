//! The generated Cargo workspace in `target/units`, which all boards share.
//!
//! Its members are the units of the board being built; the crates of other boards lie beside them,
//! with their outputs intact. A file is written only if it changes, since Cargo goes by its time.

use super::source::Crate;
use crate::{
    arch::Arch,
    manifest::Dependency,
    setup::{self, cache, rust::Branches},
    tool,
};
use anyhow::{Context, Result};
use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::{Path, PathBuf},
};

const PROFILE: &str = r#"[profile.release]
opt-level = 3
lto = "fat"
codegen-units = 1
panic = "abort"
debug = "line-tables-only"
overflow-checks = false
"#;

/// The workspace, kept from other runs for as long as this lives.
pub struct Workspace {
    folder: PathBuf,
    _lock: File,
}

impl Workspace {
    /// Waits for other runs to finish building.
    pub fn lock() -> Result<Workspace> {
        let folder = crate::workspace().join("target/units");
        Ok(Workspace { _lock: cache::lock(&folder)?, folder })
    }

    /// Builds `crates`, and returns the path of each one's ELF file.
    pub fn build(&self, arch: Arch, crates: &[Crate]) -> Result<Vec<PathBuf>> {
        self.write(crates).with_context(|| format!("cannot write {}", self.folder.display()))?;
        let output = |branches| match branches {
            Branches::Plain => self.folder.join("target"),
            Branches::Guarded => self.folder.join("target/guarded"),
        };
        for branches in BTreeSet::from_iter(crates.iter().map(|unit| unit.branches)) {
            let mut cargo = setup::rust::cargo_with(arch, branches, "build")?;
            cargo.arg("--release").arg("--manifest-path").arg(self.folder.join("Cargo.toml"));
            let others = crates.iter().filter(|unit| unit.branches != branches);
            cargo.arg("--workspace").args(others.map(|unit| format!("--exclude={}", unit.name)));
            cargo.arg("--target-dir").arg(output(branches));
            tool::run(&mut cargo).context("the units did not build")?;
        }
        let binaries =
            |unit: &Crate| output(unit.branches).join(arch.rust_target()).join("release");
        Ok(crates.iter().map(|unit| binaries(unit).join(&unit.name)).collect())
    }

    fn write(&self, crates: &[Crate]) -> Result<()> {
        for unit in crates {
            let folder = self.folder.join(&unit.name);
            fs::create_dir_all(&folder)?;
            unit.files.iter().try_for_each(|(name, text)| update(&folder.join(name), text))?;
        }
        let members = toml::Value::from(Vec::from_iter(crates.iter().map(|unit| &*unit.name)));
        let manifest = format!(
            "[workspace]\nresolver = \"3\"\nmembers = {members}\n\n{PROFILE}{}",
            patches(crates)?
        );
        update(&self.folder.join("Cargo.toml"), &manifest)?;

        // Cargo prunes the lock file to what these members use, so each new set of members starts
        // again from the repository's: the versions stay pinned, and no registry is asked.
        let pinned = fs::read_to_string(crate::workspace().join("Cargo.lock"))?;
        let (stamp, seed) = (self.folder.join("seed"), manifest + &pinned);
        let lock_file = self.folder.join("Cargo.lock");
        if !holds(&stamp, &seed) || !lock_file.exists() {
            fs::write(lock_file, pinned)?;
            fs::write(stamp, seed)?;
        }
        Ok(())
    }
}

/// Stands Mortise's own crates in for those that outside services name by version.
fn patches(crates: &[Crate]) -> Result<String> {
    let names = BTreeSet::from_iter(crates.iter().flat_map(|unit| &unit.wanted));
    let own =
        names.into_iter().filter_map(|name| match Dependency::Fetched(name.clone()).or_own() {
            Dependency::Local(folder) => Some((name, folder)),
            Dependency::Fetched(_) => None,
        });
    let line = |(name, folder): (_, PathBuf)| {
        Ok(format!("{name}.path = {}\n", toml::Value::try_from(folder)?))
    };
    Ok(format!("\n[patch.crates-io]\n{}", own.map(line).collect::<Result<String>>()?))
}

fn holds(file: &Path, text: &str) -> bool {
    fs::read(file).is_ok_and(|old| old == text.as_bytes())
}

fn update(file: &Path, text: &str) -> Result<()> {
    if !holds(file, text) {
        fs::write(file, text)?;
    }
    Ok(())
}
