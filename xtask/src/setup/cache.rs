//! The cache of downloads, outside the sources and shared by concurrent runs.
//!
//! An entry is a folder that appears whole, by a rename, and never changes afterwards, so readers
//! take no lock. A writer may lock the entries that it is made from, never the reverse.

use anyhow::{Context, Result};
use std::{
    env,
    fs::{self, File, TryLockError},
    hash::{DefaultHasher, Hash, Hasher},
    path::{self, Path, PathBuf},
};

/// The folder of the entry `name`, which may not exist yet.
pub fn path(name: &str) -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = variable("MORTISE_CACHE")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("mortise")))
        .or_else(|| Some(env::home_dir()?.join(".cache/mortise")))
        .context("there is no home folder to keep downloads in; set MORTISE_CACHE")?;
    Ok(path::absolute(cache)?.join(name))
}

/// The folder of the entry `name`. If it is missing, `fill` makes it from an empty folder.
pub fn entry(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = path(name)?;
    fill_once(&folder, fill).with_context(|| format!("cannot set up {name}"))?;
    Ok(folder)
}

/// Removes the whole entries whose names start with `prefix`, since a newer one replaces them.
/// A run that has one of their files open goes on using it.
pub fn remove_all(prefix: &str) -> Result<()> {
    for entry in fs::read_dir(path("")?)? {
        let entry = entry?;
        let is_named = entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes());
        if is_named && entry.path().extension().is_none() {
            fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}

/// A short name for an entry that is made from `inputs`.
pub fn key(inputs: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    inputs.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// Keeps other runs away from `path` until the result is dropped.
pub fn lock(path: &Path) -> Result<File> {
    let lock_path = path.with_added_extension("lock");
    let file = fs::create_dir_all(path.with_file_name(""))
        .and_then(|()| File::create(&lock_path))
        .with_context(|| format!("cannot create {}", lock_path.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            eprintln!("setup: waiting for another run to finish with {}", path.display());
            file.lock()?;
        }
        result => result?,
    }
    Ok(file)
}

fn fill_once(folder: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if folder.exists() {
        return Ok(());
    }
    let _lock = lock(folder)?;
    if folder.exists() {
        return Ok(());
    }
    let partial = folder.with_added_extension("partial");
    if partial.exists() {
        fs::remove_dir_all(&partial)?;
    }
    fs::create_dir(&partial)?;
    if let Err(error) = fill(&partial) {
        // If this fails too, the next attempt clears up.
        let _ = fs::remove_dir_all(&partial);
        return Err(error);
    }
    Ok(fs::rename(partial, folder)?)
}
