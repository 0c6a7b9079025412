//! The `syscalls` list of the Linux Test Project, scored against Linux.
//!
//! `MORTISE_LTP` names the folder where it is installed, built for the host's architecture.
//! `MORTISE_LTP_CASES`, if set, has the starts of the names of the only cases to run.

mod project;

use crate::{Suite, system::System};
use anyhow::{Result, ensure};
use mortise::{arch::Arch, syscalls};
use project::Project;
use std::{collections::BTreeMap, env, path::Path};

const FOLDER_VARIABLE: &str = "MORTISE_LTP";
const CASES_VARIABLE: &str = "MORTISE_LTP_CASES";
const LEAST_PASSES: usize = 800;

pub fn add(suite: &mut Suite) {
    match (env::var_os(FOLDER_VARIABLE), Arch::host()) {
        (Some(folder), Some(arch)) => {
            suite.add(crate::Set::Full, "syscalls", move || score(folder.as_ref(), arch));
        }
        _ => suite.skip("syscalls", format!("{FOLDER_VARIABLE} names no folder")),
    }
}

fn score(folder: &Path, arch: Arch) -> Result<()> {
    let project = Project::new(folder, arch)?;
    let mut linux = project.passed_on_linux()?;
    let mut cases = project.cases.clone();
    let chosen = env::var(CASES_VARIABLE).ok();
    if let Some(starts) = &chosen {
        let is_chosen = |name: &str| starts.split_whitespace().any(|start| name.starts_with(start));
        cases.retain(|case| is_chosen(&case.name));
        linux.retain(|name| is_chosen(name));
    }
    let mortise = project.run(&System::fast(arch), &cases)?;

    let mut families = BTreeMap::<_, (usize, Vec<&str>)>::new();
    for name in &linux {
        let (counted, failed) = families.entry(family(name)).or_default();
        *counted += 1;
        failed.extend((!mortise.passed.contains(name)).then_some(name.as_str()));
    }
    println!("\n| Family | Pass on Linux | Pass on both | Fail on Mortise |\n|---|---|---|---|");
    for (family, (counted, failed)) in &families {
        println!("| {family} | {counted} | {} | {} |", counted - failed.len(), failed.join(" "));
    }
    let passes = linux.intersection(&mortise.passed).count();
    println!("| All, of {} | {} | {passes} | |", cases.len(), linux.len());

    ensure!(mortise.harms.is_empty(), "cases harmed the system:\n{}", mortise.harms.join("\n"));
    let least = if chosen.is_some() { linux.len().max(1) } else { LEAST_PASSES };
    ensure!(passes >= least, "only {passes} cases pass, not {least}");
    Ok(())
}

/// The family of the syscall whose name has the most in common with the start of the case's.
fn family(case: &str) -> &'static str {
    const LEAST_SHARED: usize = 3;
    let shared = |call: &str| {
        let call = call.trim_start_matches("rt_").bytes();
        let case = case.trim_start_matches("rt_").trim_start_matches("posix_").bytes();
        call.zip(case).take_while(|(a, b)| a == b).count()
    };
    let nearest = syscalls::families()
        .flat_map(|(family, calls)| calls.into_iter().map(move |call| (call, family)))
        .max_by_key(|(call, _)| (shared(call), usize::MAX - call.len()));
    nearest.filter(|(call, _)| shared(call) >= LEAST_SHARED).map_or("Other", |(_, family)| family)
}
