//! Rust's bare-metal targets.
//!
//! They come from the toolchain, or else from rustup. Where rustup cannot reach its server, `core`
//! and `alloc` are built from source, once, into a sysroot in the cache. So they are for
//! branch protection, which the toolchain's lack.

use super::cache;
use crate::{arch::Arch, tool};
use anyhow::{Context, Result};
use std::{
    fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};
use wait_timeout::ChildExt;

const RELEASE: &str = env!("RUST_RELEASE");
const FRAME_POINTERS: &str = "-Cforce-frame-pointers=yes";

/// How long rustup may take when there is another way, and when there is none.
const RUSTUP_PATIENCE: Duration = Duration::from_secs(20);
const RUSTUP_LIMIT: Duration = Duration::from_secs(600);

/// Whether code signs its return addresses and has landing pads.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Branches {
    /// It does not.
    Plain,
    /// It does, on AArch64.
    Guarded,
}

/// `cargo SUBCOMMAND` at the root of the workspace, ready for the bare-metal target of `arch`.
///
/// Flags given to [`add_rustflags`] join those set here. The user's `RUSTFLAGS` are meant for the
/// host and would replace both, so they are dropped.
pub fn cargo(arch: Arch, subcommand: &str) -> Result<Command> {
    cargo_with(arch, Branches::Plain, subcommand)
}

/// [`cargo`], for code with such `branches`.
pub fn cargo_with(arch: Arch, branches: Branches, subcommand: &str) -> Result<Command> {
    let mut cargo = target_cargo(arch, branches, subcommand);
    let sysroot = match branches {
        Branches::Plain => fallback_sysroot(arch)?,
        Branches::Guarded => {
            let build = |sysroot: &Path| build_sysroot(arch, branches, sysroot);
            Some(cache::entry(&format!("sysroot-{RELEASE}-{arch}-guarded"), build)?)
        }
    };
    if let Some(sysroot) = sysroot {
        let sysroot = sysroot.to_str().context("cargo needs a cache whose path is UTF-8")?;
        add_rustflags(&mut cargo, arch, &["--sysroot", sysroot]);
    }
    Ok(cargo)
}

/// Gives the compiler more flags for every crate that `cargo` builds for `arch`.
pub fn add_rustflags(cargo: &mut Command, arch: Arch, flags: &[&str]) {
    // A JSON array of strings is a TOML one too.
    let flags = serde_json::Value::from(flags);
    cargo.arg("--config").arg(format!("target.{}.rustflags={flags}", arch.rust_target()));
}

fn target_cargo(arch: Arch, branches: Branches, subcommand: &str) -> Command {
    let mut cargo = tool::cargo(subcommand);
    cargo.args(["--target", arch.rust_target()]);
    cargo.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
    add_rustflags(&mut cargo, arch, &[FRAME_POINTERS]);
    if branches == Branches::Guarded {
        add_rustflags(&mut cargo, arch, &["-Zbranch-protection=bti,pac-ret,b-key"]);
        cargo.env("RUSTC_BOOTSTRAP", "1");
    }
    cargo
}

fn libraries(sysroot: &Path, arch: Arch) -> PathBuf {
    sysroot.join("lib/rustlib").join(arch.rust_target()).join("lib")
}

/// The sysroot to use in place of the toolchain's, if that cannot have the target.
fn fallback_sysroot(arch: Arch) -> Result<Option<PathBuf>> {
    let installed = || libraries(Path::new(env!("RUST_SYSROOT")), arch).exists();
    let name = format!("sysroot-{RELEASE}-{arch}");
    if !installed() && !cache::path(&name)?.exists() {
        let _lock = cache::lock(&cache::path("rustup")?)?;
        // The source is in the cache only if rustup has failed before.
        if !installed() && !cache::path(&source_entry())?.exists() {
            try_rustup("target", arch.rust_target())?;
            if !installed() {
                fetched_source(&format!("target add {}", arch.rust_target()))?;
            }
        }
    }
    if installed() {
        return Ok(None);
    }
    cache::entry(&name, |sysroot| build_sysroot(arch, Branches::Plain, sysroot)).map(Some)
}

/// Has rustup add the target or the component called `name`.
fn try_rustup(kind: &str, name: &str) -> Result<()> {
    let Some(rustup) = tool::find("rustup") else { return Ok(()) };
    let limit = if tool::find("micromamba").is_some() { RUSTUP_PATIENCE } else { RUSTUP_LIMIT };
    eprintln!("setup: adding the Rust {kind} {name} with rustup");
    let mut rustup = Command::new(rustup);
    rustup.args([kind, "add", name, "--toolchain"]);
    rustup.args(Path::new(env!("RUST_SYSROOT")).file_name());
    let mut child = rustup.stdin(Stdio::null()).stdout(io::stderr()).spawn()?;
    if child.wait_timeout(limit)?.is_none() {
        eprintln!("setup: rustup did not finish in {limit:?}");
        child.kill()?;
        child.wait()?;
    }
    Ok(())
}

fn source_entry() -> String {
    format!("rust-src-{RELEASE}")
}

/// The source of `core` and `alloc`.
fn library_source() -> Result<PathBuf> {
    let installed = Path::new(env!("RUST_SYSROOT")).join("lib/rustlib/src/rust/library");
    if !installed.exists() && !cache::path(&source_entry())?.exists() {
        let _lock = cache::lock(&cache::path("rustup")?)?;
        try_rustup("component", "rust-src")?;
    }
    if installed.exists() { Ok(installed) } else { fetched_source("component add rust-src") }
}

/// The same from conda-forge. `failed` is what rustup could not do.
fn fetched_source(failed: &str) -> Result<PathBuf> {
    let entry = cache::entry(&source_entry(), |folder| {
        let micromamba = tool::find("micromamba").with_context(|| {
            format!("run `rustup {failed}`, or install micromamba to fetch Rust's source")
        })?;
        eprintln!("setup: fetching the source of Rust {RELEASE}'s library with micromamba");
        let mut create = Command::new(micromamba);
        create.args(["create", "--yes", "--quiet", "--no-deps", "--always-copy"]);
        create.args(["--override-channels", "--channel", "conda-forge"]);
        create.arg("--root-prefix").arg(folder.join("mamba"));
        create.arg("--prefix").arg(folder.join("prefix"));
        tool::run(create.arg(format!("rust-src={RELEASE}")))?;
        fs::rename(folder.join("prefix/lib/rustlib/src/rust/library"), folder.join("library"))?;
        fs::remove_dir_all(folder.join("prefix"))?;
        Ok(fs::remove_dir_all(folder.join("mamba"))?)
    })?;
    Ok(entry.join("library"))
}

/// An empty crate, built only for the libraries that cargo builds before it.
const EMPTY_CRATE: &str = r#"
package = { name = "empty", edition = "2024" }
lib = { path = "lib.rs" }
workspace = {}
profile.release = { opt-level = 3, debug = "line-tables-only", panic = "abort" }
"#;

fn build_sysroot(arch: Arch, branches: Branches, sysroot: &Path) -> Result<()> {
    let source = library_source()?;
    eprintln!("setup: building core and alloc for {}", arch.rust_target());
    let build = sysroot.join("build");
    fs::create_dir(&build)?;
    fs::write(build.join("Cargo.toml"), EMPTY_CRATE)?;
    fs::write(build.join("lib.rs"), "#![no_std]\n")?;

    let mut cargo = target_cargo(arch, branches, "build");
    // Link-time optimisation needs the bitcode.
    add_rustflags(&mut cargo, arch, &["-Cembed-bitcode=yes"]);
    cargo.arg("--manifest-path").arg(build.join("Cargo.toml")).arg("--target-dir").arg(&build);
    cargo.args(["--release", "-Zbuild-std=core,alloc"]);
    cargo.arg("-Zbuild-std-features=compiler-builtins-mem");
    tool::run(cargo.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", source))?;

    let libraries = libraries(sysroot, arch);
    fs::create_dir_all(&libraries)?;
    for file in fs::read_dir(build.join(arch.rust_target()).join("release/deps"))? {
        let file = file?;
        let name = file.file_name().to_string_lossy().into_owned();
        if ["libcore-", "liballoc-", "libcompiler_builtins-"].iter().any(|c| name.starts_with(c)) {
            fs::rename(file.path(), libraries.join(name))?;
        }
    }
    Ok(fs::remove_dir_all(build)?)
}
