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

/// Runs `suite`, which also returns its log, on `system`.
/// What passes [on Linux](on_linux) must pass here too, unless
/// `suites/known-failures.txt` lists it, and then it must not.
pub fn match_linux(
    system: &System,
    name: &str,
    inputs: impl Hash,
    suite: impl Fn(&System) -> Result<(Passed, String)>,
) -> Result<()> {
    let linux = on_linux(system.arch, name, inputs, |linux| Ok(suite(linux)?.0))?;
    let (here, log) = suite(system)?;
    let log_path = mortise::workspace().join(format!("target/{name}-{}.log", system.label));
    fs::write(&log_path, log)?;
    let known = fs::read_to_string(guest::file("suites/known-failures.txt"))?;
    let known: BTreeSet<_> = known.lines().collect();

    let (passed, failed): (Vec<_>, Vec<_>) =
        linux.iter().map(String::as_str).partition(|case| here.contains(*case));
    println!("{}: {} of the {} cases that pass on Linux", system.label, passed.len(), linux.len());
    let failed: Vec<_> = failed.into_iter().filter(|case| !known.contains(case)).collect();
    ensure!(
        failed.is_empty(),
        "these pass only on Linux; see {}:\n{}",
        log_path.display(),
        failed.join("\n")
    );
    let mended: Vec<_> = passed.into_iter().filter(|case| known.contains(case)).collect();
    ensure!(mended.is_empty(), "these are listed as failures, but pass:\n{}", mended.join("\n"));
    Ok(())
}
