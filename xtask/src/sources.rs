//! Where Mortise's sources are. A debug build, which is what `cargo xtask` runs, uses its checkout.
//! A release build, which is what `cargo install` makes, carries them and unpacks them in the cache.

use crate::{project::Project, setup::cache, tool};
use anyhow::{Context, Result, ensure};
use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

include!("../archive.rs");

/// Empty unless this is an installed tool.
const CARRIED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sources.tar.gz"));
const IS_INSTALLED: bool = !CARRIED.is_empty();

/// How users start this tool.
pub const COMMAND: &str = if IS_INSTALLED { "mortise" } else { "cargo xtask" };

static UNPACKED: OnceLock<PathBuf> = OnceLock::new();

/// The root of the sources.
pub fn workspace() -> &'static Path {
    let checkout = || Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("it is in a workspace");
    UNPACKED.get().map_or_else(checkout, PathBuf::as_path)
}

/// Makes sure that the sources are there.
pub fn prepare() -> Result<()> {
    if IS_INSTALLED {
        let entry = cache::entry(&format!("sources-{}", cache::key(CARRIED)), |folder| {
            let mut archive = tempfile::NamedTempFile::new()?;
            archive.write_all(CARRIED)?;
            let mut tar = Command::new("tar");
            tar.args(["--extract", "--touch", "--no-same-owner", "--strip-components=1", "--file"]);
            tool::run(tar.arg(archive.path()).current_dir(folder))
        })?;
        // Services' folders are resolved too, and Cargo must see each crate under one path.
        let folder = fs::canonicalize(entry)?;
        UNPACKED.get_or_init(|| folder);
    }
    ensure!(
        workspace().join("boards").is_dir(),
        "this is a debug build, and its checkout at {} is gone\n  \
         fix: install the tool again, without --debug",
        workspace().display()
    );
    Ok(())
}

/// The folder for images and profiles, which is made if need be.
pub fn outputs() -> Result<PathBuf> {
    let folder = match Project::find() {
        Some(project) => project.folder().join("target"),
        None if IS_INSTALLED => "target".into(),
        None => workspace().join("target"),
    };
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(folder)
}

/// Writes the archive from which the tool can be installed, and prints its path.
pub fn package() -> Result<()> {
    let file = std::path::absolute(outputs()?.join(format!("{ARCHIVE_ROOT}.tar.gz")))?;
    tool::run(&mut archive_command(workspace(), &file))?;
    Ok(writeln!(io::stdout(), "{}", file.display())?)
}
