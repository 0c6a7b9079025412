//! What the tool needs to know of a crate, read from its files without starting Cargo.

use anyhow::{Context, Result};
use std::{
    fs,
    path::{Path, PathBuf},
};
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Token, punctuated::Punctuated};
use toml::{Table, Value};

/// A library crate on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Package {
    /// Its name for Cargo.
    pub name: String,
    /// Its name in Rust paths.
    pub library: String,
    /// Absolute, with no symbolic links.
    pub folder: PathBuf,
    /// The library's root module.
    pub root: PathBuf,
}

/// A crate that a [`Package`] links.
pub enum Dependency {
    /// In this folder.
    Local(PathBuf),
    /// Fetched by Cargo, under this name.
    Fetched(String),
}

impl Dependency {
    /// Mortise's own crate, if this names one by version: the image builder stands it in.
    pub fn or_own(self) -> Dependency {
        let Dependency::Fetched(name) = &self else { return self };
        let own =
            name.strip_prefix("mortise-").map(|it| crate::workspace().join("crates").join(it));
        own.filter(|folder| folder.is_dir()).map_or(self, Dependency::Local)
    }
}

impl Package {
    /// Reads the crate in `folder`.
    pub fn read(folder: &Path) -> Result<Package> {
        let manifest = cargo_toml(folder)?;
        let folder = fs::canonicalize(folder)?;
        let text = |table, key| manifest.get(table)?.get(key)?.as_str();
        let name = text("package", "name")
            .with_context(|| format!("{}/Cargo.toml has no package name", folder.display()))?;
        let root = folder.join(text("lib", "path").unwrap_or("src/lib.rs"));
        anyhow::ensure!(root.is_file(), "{} does not exist", root.display());
        let library = text("lib", "name").unwrap_or(name).replace('-', "_");
        Ok(Package { name: name.to_owned(), library, folder, root })
    }

    /// Whether the root module opens with `#![forbid(unsafe_code)]`, which nothing in the crate
    /// can take back.
    pub fn forbids_unsafe(&self) -> Result<bool> {
        let source = fs::read_to_string(&self.root)?;
        let inner_attributes = |input: ParseStream| {
            let attributes = Attribute::parse_inner(input)?;
            input.parse::<proc_macro2::TokenStream>()?;
            Ok(attributes)
        };
        let attributes = inner_attributes.parse_str(source.trim_start_matches('\u{feff}'));
        let attributes = attributes.with_context(|| self.root.display().to_string())?;
        Ok(attributes
            .iter()
            .filter(|attribute| attribute.path().is_ident("forbid"))
            .filter_map(|forbid| {
                forbid.parse_args_with(Punctuated::<syn::Meta, Token![,]>::parse_terminated).ok()
            })
            .flatten()
            .any(|lint| lint.path().is_ident("unsafe_code")))
    }

    /// Whether it runs in the compiler and is not linked.
    pub fn is_macro(&self) -> Result<bool> {
        let manifest = cargo_toml(&self.folder)?;
        Ok(manifest.get("lib").and_then(|lib| lib.get("proc-macro")?.as_bool()) == Some(true))
    }

    /// Its direct dependencies, less those that it has only on architectures other than `arch`.
    pub fn dependencies(&self, arch: &str) -> Result<Vec<Dependency>> {
        let manifest = Value::Table(cargo_toml(&self.folder)?);
        let targets = manifest.get("target").and_then(Value::as_table).into_iter().flatten();
        let targets = targets.filter(|(cfg, _)| !cfg.contains("target_arch") || cfg.contains(arch));
        let tables = targets.map(|(_, table)| table).chain([&manifest]);
        let workspace = self
            .folder
            .ancestors()
            .find_map(|folder| Some((folder, cargo_toml(folder).ok()?.remove("workspace")?)));

        let entries = tables.filter_map(|table| table.get("dependencies")?.as_table()).flatten();
        let dependencies = entries.map(|(name, entry)| {
            let inherited =
                entry.get("workspace").and(workspace.as_ref()).and_then(|(folder, workspace)| {
                    Some((*folder, workspace.get("dependencies")?.get(name)?))
                });
            let (base, entry) = inherited.unwrap_or((&self.folder, entry));
            match entry.get("path").and_then(Value::as_str) {
                Some(path) => Dependency::Local(base.join(path)),
                None => {
                    let renamed = entry.get("package").and_then(Value::as_str);
                    Dependency::Fetched(renamed.unwrap_or(name).to_owned())
                }
            }
        });
        Ok(dependencies.collect())
    }
}

fn cargo_toml(folder: &Path) -> Result<Table> {
    let file = folder.join("Cargo.toml");
    let read = || Ok::<_, anyhow::Error>(fs::read_to_string(&file)?.parse()?);
    read().with_context(|| format!("cannot read {}", file.display()))
}
