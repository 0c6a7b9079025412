//! Scores an outside suite against Linux: a case counts only if it passes there.

use crate::{guest, system::System};
use anyhow::{Result, ensure};
use std::{collections::BTreeSet, fs};

/// The names of the cases that passed in one run of a suite.
pub type Passed = BTreeSet<String>;

/// Runs `suite` on Linux and on `system`. What passes on Linux must pass here too, unless
/// `suites/known-failures.txt` lists it, and then it must not.
pub fn match_linux(system: &System, suite: impl Fn(&System) -> Result<Passed>) -> Result<()> {
    let (linux, here) = (suite(&System::linux(system.arch))?, suite(system)?);
    ensure!(!linux.is_empty(), "no case passed on Linux");
    let known = fs::read_to_string(guest::file("suites/known-failures.txt"))?;
    let known: BTreeSet<_> = known.lines().collect();

    let (passed, failed): (Vec<_>, Vec<_>) =
        linux.iter().map(String::as_str).partition(|case| here.contains(*case));
    println!("{}: {} of the {} cases that pass on Linux", system.label, passed.len(), linux.len());
    let failed: Vec<_> = failed.into_iter().filter(|case| !known.contains(case)).collect();
    ensure!(failed.is_empty(), "these pass only on Linux:\n{}", failed.join("\n"));
    let mended: Vec<_> = passed.into_iter().filter(|case| known.contains(case)).collect();
    ensure!(mended.is_empty(), "these are listed as failures, but pass:\n{}", mended.join("\n"));
    Ok(())
}
