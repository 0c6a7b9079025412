//! C programs that check Linux's behaviour one system call at a time.

use crate::{Set, Suite, guest, system::System, xtask::Outcome};
use anyhow::Result;
use mortise::arch::Arch;

/// Each program, and the numbers of cores that it needs to show anything.
const PROGRAMS: &[(&str, &[u8])] = &[
    ("pointers", &[2]),
    ("exec", &[2]),
    ("locks", &[2]),
    ("ipc", &[4]),
    ("tree", &[2]),
    ("files", &[4]),
    ("missing", &[2]),
    ("memory", &[4]),
    ("mappings", &[4]),
    ("paging", &[4]),
    ("groups", &[2]),
    ("loader", &[2]),
    ("signals", &[4]),
    ("threads", &[1, 4]),
    ("timers", &[2]),
    ("processes", &[2]),
    ("vectors", &[1, 4]),
    ("pipes", &[4]),
    ("events", &[4]),
    ("transfers", &[4]),
    ("preemption", &[1, 2]),
    ("sockets", &[4]),
    ("tcp", &[4]),
    ("udp", &[2]),
    ("terminals", &[4]),
    ("tracing", &[2]),
    ("requests", &[2]),
    ("uring", &[2]),
];

pub fn add(suite: &mut Suite) {
    for &(name, cores) in PROGRAMS {
        let test = move |system: &System| run(system, &[name]).map(drop);
        for &cores in cores {
            suite.add_on(Set::Default, System::boards().map(|s| s.cores(cores)), name, test);
            let monolithic = Arch::ALL.map(|arch| System::monolithic(arch).cores(cores));
            suite.add_on(Set::Full, monolithic, name, test);
        }
    }
    suite.add_on(Set::Default, Arch::ALL.map(System::linux), "all", |system| {
        run(system, &PROGRAMS.iter().map(|&(name, _)| name).collect::<Vec<_>>()).map(drop)
    });
    let systems = System::boards().map(|system| system.cores(1));
    suite.add_on(Set::Full, systems, "10000_idle_connections", |system| {
        let program = guest::compile("idle", system.arch)?;
        let run = system.run_long().args(["--icount"]).copy(&program, "/idle");
        run.guest(&["/idle"])?.exits(0).map(drop)
    });
    let name = "a_missing_call_is_logged_once_by_name";
    suite.add_on(Set::Default, Arch::ALL.map(System::fast), name, |system| {
        let run = run(system, &["missing"])?;
        let mentions = run.stderr.lines().filter(|line| line.contains("nfsservctl")).count();
        run.check(mentions == 1, "expected one line about nfsservctl")
    });
}

/// Runs the programs in one boot.
fn run(system: &System, names: &[&str]) -> Result<Outcome> {
    let programs = names.iter().map(|name| guest::compile(name, system.arch));
    let programs = programs.collect::<Result<Vec<_>>>()?;
    let mut xtask = system.run();
    for (name, program) in names.iter().zip(&programs) {
        xtask = xtask.copy(program, &format!("/tests/{name}"));
    }
    let run = xtask.shell("for program in /tests/*; do $program || exit; done")?.exits(0)?;
    let passed = run.text().lines().filter(|line| line.ends_with(" ran, 0 failed")).count();
    run.check(passed == names.len(), "a program did not reach its end")?;
    Ok(run)
}
