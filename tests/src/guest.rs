//! The scripts and C programs of `tests/guest`.

use anyhow::Result;
use mortise::{arch::Arch, setup, tool};
use std::{path::PathBuf, process::Command};
use tempfile::{NamedTempFile, TempPath};

pub fn file(name: &str) -> PathBuf {
    mortise::workspace().join("tests/guest").join(name)
}

/// Builds `NAME.c` as a static program, which lasts as long as the result.
pub fn compile(name: &str, arch: Arch) -> Result<TempPath> {
    let program = NamedTempFile::new()?.into_temp_path();
    let mut compiler = Command::new(setup::c_compiler(arch)?);
    compiler.args(["-static", "-std=gnu2x", "-O1", "-Wall", "-Wextra"]);
    compiler.args(["-Wno-missing-field-initializers", "-o"]).arg(&program);
    tool::run(compiler.arg(file(&format!("{name}.c"))).arg("-lm"))?;
    Ok(program)
}
