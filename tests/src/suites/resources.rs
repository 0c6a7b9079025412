//! Processes that have come and gone leave nothing behind.

use crate::{Set, Suite, guest, system::System};
use anyhow::Result;
use mortise::arch::Arch;

const COUNTS: [&str; 7] = [
    "frames.free",
    "frames.programs",
    "frames.tables",
    "stacks.kernel",
    "stacks.service",
    "capabilities",
    "threads",
];

/// The short rounds fill pools and caches, and the shell's own heap. The pause lets the last
/// threads finish dying on other cores. `svcctl` counts its own pages and page tables too, so it
/// runs without address randomisation, which would make their number vary.
///
/// A service's timer can be in the middle of a call at any one moment, so each round is sampled
/// three times and the quietest counts. A leak is in every sample.
const SCRIPT: &str = "for count in 200 200 5000; do /cycles $count || exit; \
    for pause in 1 0.3 0.4; do sleep $pause; linux64 -R svcctl stats; done; echo; done";

pub fn add(suite: &mut Suite) {
    let name = "five_thousand_processes_leak_nothing";
    suite.add_on(Set::Default, Arch::ALL.map(|arch| System::fast(arch).cores(4)), name, cycles);
    suite.add_on(Set::Full, Arch::ALL.map(|arch| System::isolated(arch).cores(4)), name, cycles);
}

fn cycles(system: &System) -> Result<()> {
    let program = guest::compile("cycles", system.arch)?;
    let run = system.run().copy(&program, "/cycles").shell(SCRIPT)?.exits(0)?;
    let text = run.text();
    let count = |round: usize, key: &str| -> Option<u64> {
        let value = |line: &str| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok();
        let samples = text.split("\n\n").nth(round)?.lines().filter_map(value);
        if key == "frames.free" { samples.max() } else { samples.min() }
    };
    let changes = COUNTS.iter().filter_map(|key| match (count(1, key), count(2, key)) {
        (Some(before), Some(after)) if before == after => None,
        (Some(before), Some(after)) => Some(format!("{key} went from {before} to {after}")),
        _ => Some(format!("{key} is not reported")),
    });
    let changes: Vec<_> = changes.collect();
    run.check(changes.is_empty(), &changes.join("\n"))
}
