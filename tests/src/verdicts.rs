//! Scores an outside suite against Linux: a case counts only if it passes there.

use crate::{guest, system::System};
use anyhow::{Result, ensure};
use mortise::{
    arch::Arch,
    setup::{self, cache},
};
use std::{collections::BTreeSet, fs, hash::Hash};

/// The names of the cases that passed in one run of a suite.
pub type Passed = BTreeSet<String>;

/// What passes when `suite` runs on Linux. That is kept in the cache, until Linux or `inputs` change.
pub fn on_linux(
    arch: Arch,
    name: &str,
    inputs: impl Hash,
    suite: impl FnOnce(&System) -> Result<Passed>,
) -> Result<Passed> {
    let key = cache::key((fs::read(setup::linux_kernel(arch)?)?, inputs));
    let entry = cache::entry(&format!("verdicts-{name}-{arch}-{key}"), |folder| {
        let passed = suite(&System::linux(arch))?;
        ensure!(!passed.is_empty(), "no case passed on Linux");
        Ok(fs::write(folder.join("passed"), Vec::from_iter(passed).join("\n"))?)
    })?;
    Ok(fs::read_to_string(entry.join("passed"))?.lines().map(String::from).collect())
}

/// What passes on `linux` must pass `here` too, unless `suites/known-failures.txt` lists it, and
/// then it must not. The `log` of the run here is kept.
pub fn compare(
    system: &System,
    name: &str,
    log: &str,
    here: &Passed,
    linux: &Passed,
) -> Result<()> {
    let log_path = mortise::workspace().join(format!("target/{name}-{}.log", system.label));
    fs::write(&log_path, log)?;
    let known = fs::read_to_string(guest::file("suites/known-failures.txt"))?;
    let known: Passed = known.lines().map(String::from).collect();
    let list = |cases: Passed| Vec::from_iter(cases).join("\n");

    let failed = linux - here;
    println!("{} cases pass, and {} pass only on Linux", here.len(), failed.len());
    let (failed, mended) = (list(&failed - &known), list(here & &known));
    ensure!(failed.is_empty(), "these pass only on Linux; see {}:\n{failed}", log_path.display());
    ensure!(mended.is_empty(), "these are listed as failures, but pass:\n{mended}");
    Ok(())
}
