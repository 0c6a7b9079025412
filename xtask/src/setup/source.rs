//! The upstream sources of Debian's source packages.

use super::{apt::Apt, cache};
use crate::{arch::Arch, tool};
use anyhow::Result;
use std::{path::Path, process::Command};

/// Makes `folder` a copy of those of `package`.
pub fn copy_source(package: &str, folder: &Path) -> Result<()> {
    let source = cache::entry(&format!("source-{package}"), |source| {
        eprintln!("setup: fetching the source of {package}");
        Apt::open(Arch::X86_64)?.unpack_source(package, source)
    })?;
    // Generated files must stay newer than what they are made from.
    tool::run(
        Command::new("cp").args(["-R", "-T", "--preserve=timestamps"]).arg(source).arg(folder),
    )
}
