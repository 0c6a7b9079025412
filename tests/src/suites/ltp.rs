//! The `syscalls` list of the Linux Test Project, scored against Linux.
//!
//! `MORTISE_LTP` names the folder where it is installed, built for the host's architecture.

use crate::{
    Suite, guest,
    running::{FIRST_LINE_LIMIT, Running},
    system::System,
    verdicts::Passed,
    xtask::tail,
};
use anyhow::{Context, Result, anyhow, ensure};
use mortise::{arch::Arch, syscalls};
use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    io::Write,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};
use tempfile::NamedTempFile;

const VARIABLE: &str = "MORTISE_LTP";
const LEAST_PASSES: usize = 700;
const CASES_A_BOOT: usize = 60;
const CASE_LIMIT_SECONDS: u64 = 10;
/// After this long with no word from the guest, its own time limit has failed too.
const SILENCE_LIMIT: Duration = Duration::from_secs(4 * CASE_LIMIT_SECONDS);

pub fn add(suite: &mut Suite) {
    match (env::var_os(VARIABLE), Arch::host()) {
        (Some(folder), Some(arch)) => {
            suite.add(crate::Set::Full, "syscalls", move || score(folder.as_ref(), arch));
        }
        _ => suite.skip("syscalls", format!("{VARIABLE} names no folder")),
    }
}

fn score(folder: &Path, arch: Arch) -> Result<()> {
    let path = folder.join("runtest/syscalls");
    let list =
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let project = Project::new(folder, &list)?;
    let (linux, mortise) = thread::scope(|scope| {
        let linux = scope.spawn(|| project.run(&System::linux(arch)));
        let mortise = project.run(&System::fast(arch));
        (linux.join().unwrap_or_else(|_| Err(anyhow!("the run on Linux panicked"))), mortise)
    });
    let (linux, mortise) = (linux?, mortise?);

    let mut families = BTreeMap::<_, (usize, Vec<&str>)>::new();
    for name in &linux.passed {
        let (counted, failed) = families.entry(family(name)).or_default();
        *counted += 1;
        failed.extend((!mortise.passed.contains(name)).then_some(name.as_str()));
    }
    println!("\n| Family | Pass on Linux | Pass on both | Fail on Mortise |\n|---|---|---|---|");
    for (family, (counted, failed)) in &families {
        println!("| {family} | {counted} | {} | {} |", counted - failed.len(), failed.join(" "));
    }
    let passes = linux.passed.intersection(&mortise.passed).count();
    println!("| All, of {} | {} | {passes} | |", project.cases.len(), linux.passed.len());

    ensure!(mortise.harms.is_empty(), "cases harmed the system:\n{}", mortise.harms.join("\n"));
    ensure!(passes >= LEAST_PASSES, "only {passes} cases pass, not {LEAST_PASSES}");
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

struct Case<'a> {
    name: &'a str,
    program: &'a str,
    line: &'a str,
}

struct Project<'a> {
    cases: Vec<Case<'a>>,
    binaries: PathBuf,
    /// The programs that cases start, which unlike a case's own have no number at their end.
    helpers: Vec<String>,
}

#[derive(Default)]
struct Results {
    passed: Passed,
    /// Each case that killed a service or stopped the system, and the log's last words.
    harms: Vec<String>,
}

impl<'a> Project<'a> {
    fn new(folder: &Path, list: &'a str) -> Result<Self> {
        let binaries = folder.join("testcases/bin");
        let cases = list.lines().filter(|line| !line.starts_with('#')).filter_map(|line| {
            let mut words = line.split_whitespace();
            Some(Case { name: words.next()?, program: words.next()?, line })
        });
        let cases = cases.filter(|case| binaries.join(case.program).exists()).collect();
        let names =
            fs::read_dir(&binaries)?.map(|file| Ok(file?.file_name().display().to_string()));
        let mut helpers = names.collect::<Result<Vec<_>>>()?;
        helpers.retain(|name| !name.ends_with(|c: char| c.is_ascii_digit()));
        Ok(Self { cases, binaries, helpers })
    }

    fn run(&self, system: &System) -> Result<Results> {
        let (mut results, mut done) = (Results::default(), 0);
        while let rest @ [_, ..] = &self.cases[done..] {
            done += self.boot(system, &rest[..rest.len().min(CASES_A_BOOT)], &mut results)?;
            let (label, passed) = (&system.label, results.passed.len());
            eprintln!("{label}: {passed} passed of {done} run, of {}", self.cases.len());
        }
        Ok(results)
    }

    /// Returns how many of the cases started, which is fewer than all if one ended the run.
    fn boot(&self, system: &System, cases: &[Case], results: &mut Results) -> Result<usize> {
        let mut list = NamedTempFile::new()?;
        cases.iter().try_for_each(|case| writeln!(list, "{}", case.line))?;
        let mut xtask = system.xtask("run").args(["--packages", "libc6"]);
        xtask = xtask.copy(list.path(), "/list").copy(&guest::file("suites/ltp.sh"), "/");
        let programs =
            cases.iter().map(|case| case.program).chain(self.helpers.iter().map(|h| &**h));
        for program in BTreeSet::from_iter(programs) {
            xtask = xtask.copy(&self.binaries.join(program), "/ltp/testcases/bin/");
        }
        let script = format!("exec sh /ltp.sh {CASE_LIMIT_SECONDS} </list");
        let running = Running::start(&xtask.args(["--", "sh", "-c", &script]))?;

        let (mut started, mut unfinished) = (0, None);
        while let Some(line) =
            running.line(if started == 0 { FIRST_LINE_LIMIT } else { SILENCE_LIMIT })
        {
            match line.split_once(' ') {
                Some(("start", _)) => (unfinished, started) = (cases.get(started), started + 1),
                Some(("pass", _)) => {
                    results.passed.extend(unfinished.take().map(|c| c.name.into()))
                }
                Some(("fail", _)) => unfinished = None,
                _ => {}
            }
        }
        let (_, log) = running.kill()?;
        ensure!(started > 0, "{} ran no case:\n{}", system.label, tail(&log));
        if let Some(case) = unfinished {
            let last_words = log.lines().skip(log.lines().count().saturating_sub(6));
            let harm =
                last_words.fold(format!("{}:", case.name), |all, line| all + "\n    " + line);
            eprintln!("{}: the run ended at {harm}", system.label);
            results.harms.push(harm);
        }
        Ok(started)
    }
}
