//! A service from outside the repository joins a system, and builds redo only what has changed.

use crate::{Set, Suite, system::System, xtask::Xtask};
use anyhow::Result;
use mortise::setup::cache;
use std::{fs, path::Path};

pub fn add(suite: &mut Suite) {
    suite.add(Set::Default, "an_edit_rebuilds_only_the_unit_that_contains_it", edit);
    suite.add(Set::Default, "switching_boards_rebuilds_nothing_and_needs_no_network", switch);
}

fn edit() -> Result<()> {
    // A unit is named after its paths, so a new folder each time would fill the build directory.
    let folder = mortise::workspace().join("target/tests/an outside service");
    let _lock = cache::lock(&folder)?;
    let source = fs::read_to_string(mortise::workspace().join("tests/services/echo/src/lib.rs"))?;
    write_outside_service(&folder, &source)?;
    let board = folder.join("board.toml");
    let run = || Xtask::new("run").path("--board", &board).args(["--timeout", "300"]);

    let listed = run().shell("svcctl list | awk '$1 == \"outside\" { print $2 }'")?;
    listed.exits(0)?.prints("process\n")?;
    fs::write(folder.join("lib.rs"), source + "\n// Edited.\n")?;
    let second = run().guest(&["true"])?.exits(0)?;
    let only_its_own = matches!(
        compiled(&second.stderr)[..],
        ["outside-echo", unit] if unit.starts_with("outside-")
    );
    second.check(only_its_own, "expected the service and its unit to be compiled, and no more")
}

fn write_outside_service(folder: &Path, source: &str) -> Result<()> {
    let service = serde_json::to_string(&mortise::workspace().join("crates/service"))?;
    let manifest = format!(
        "package = {{ name = \"outside-echo\", edition = \"2024\" }}\n\
         lib.path = \"lib.rs\"\n\
         dependencies.mortise-service.path = {service}\n"
    );
    let board = "extends = \"qemu-x86_64\"\nservices.outside.path = \".\"\n";
    fs::create_dir_all(folder)?;
    for (name, text) in [("Cargo.toml", &*manifest), ("lib.rs", source), ("board.toml", board)] {
        fs::write(folder.join(name), text)?;
    }
    Ok(())
}

fn switch() -> Result<()> {
    let image = tempfile::NamedTempFile::new()?;
    let build = |system: &System| system.xtask("image").path("--out", image.path());
    for system in System::boards() {
        build(&system).finish()?.exits(0)?;
    }
    for system in System::boards() {
        let run = build(&system).finish()?.exits(0)?;
        // Cargo announces each use of a registry, and xtask each download.
        let fetched = ["Updating ", "Download", "setup: fetching"].map(|s| run.stderr.contains(s));
        run.check(compiled(&run.stderr).is_empty(), "a warm build compiled something")?;
        run.check(!fetched.contains(&true), "a warm build used the network")?;
    }
    Ok(())
}

/// The packages that Cargo says it compiled.
fn compiled(progress: &str) -> Vec<&str> {
    progress
        .lines()
        .filter_map(|line| line.trim().strip_prefix("Compiling ")?.split(' ').next())
        .collect()
}
