//! CPython's tests of the operating system, and pjdfstest, each scored against Linux.
//!
//! Linux need only judge the cases that did not pass here. It gets one that did too, to show that
//! it can run the suite.

use crate::{
    Set, Suite,
    disk::Disk,
    guest,
    system::System,
    verdicts::{Passed, compare, on_linux},
    xtask::Outcome,
};
use anyhow::Result;
use mortise::{arch::Arch, setup::cache, tool};
use std::{fs, path::PathBuf};

const PYTHON_PACKAGES: &str = "python3,libpython3.11-testsuite,netbase";
const PYTHON_MODULES: &[&str] = &[
    "test_asyncio",
    "test_epoll",
    "test_fcntl",
    "test_mmap",
    "test_os",
    "test_poll",
    "test_posix",
    "test_pty",
    "test_select",
    "test_selectors",
    "test_shutil",
    "test_signal",
    "test_socket",
    "test_subprocess",
    "test_tempfile",
    "test_threading",
    "test_time",
];
const PJDFSTEST_VERSION: &str = "0.2.2";

pub fn add(suite: &mut Suite) {
    for &module in PYTHON_MODULES {
        let name = format!("cpython::{module}");
        suite.add_on(Set::Full, System::boards(), &name, |system| cpython(system, module));
    }
    // It is built for the host, so the guest must have the same architecture.
    let systems = || System::boards().filter(|system| Some(system.arch) == Arch::host());
    for (name, directory) in [("tmpfs", "/tmp"), ("ext4", "/data")] {
        suite.add_on(Set::Full, systems(), &format!("pjdfstest::{name}"), move |system| {
            pjdfstest(system, name, directory)
        });
    }
}

fn cpython(system: &System, module: &str) -> Result<()> {
    let script = guest::file("suites/cpython.py");
    let run = |system: &System, left_out: &str| {
        let run = system.run_long().args(["--icount", "--packages", PYTHON_PACKAGES]);
        let run = run.copy(&script, "/").input(left_out.as_bytes());
        run.guest(&["python3", "/cpython.py", module])?.exits(0)
    };
    let passed = |run: &Outcome| run.text().lines().map(String::from).collect::<Passed>();
    let outcome = run(system, "")?;
    let here = passed(&outcome);
    outcome.check(!here.is_empty(), "no case passed")?;
    let left_out = Vec::from_iter(here.iter().skip(1).map(String::as_str)).join("\n");
    let inputs = (PYTHON_PACKAGES, fs::read(&script)?, &left_out);
    let linux = on_linux(system.arch, module, inputs, |linux| Ok(passed(&run(linux, &left_out)?)))?;
    compare(system, module, &outcome.stderr, &here, &linux)
}

fn pjdfstest(system: &System, name: &str, directory: &str) -> Result<()> {
    let (binary, settings) = (pjdfstest_binary()?, guest::file("suites/pjdfstest.toml"));
    let command = format!("/pjdfstest -c /pjdfstest.toml -p {directory} -s /dev/shm");
    let run = |system: &System, script: &str| {
        let disk = Disk::new(256)?;
        let run = system.run_long().args(["--packages", "libc6"]).path("--disk", &disk.path);
        let run = run.copy(&binary, "/").copy(&settings, "/").shell(script)?;
        let ends = run.text().matches("\nSummary: ").count();
        run.check(ends == script.lines().count(), "pjdfstest did not reach its end")?;
        disk.check().map(|()| run.text())
    };
    let with = |verdict: &str, log: &str| -> Passed {
        log.lines().filter_map(|line| Some(line.strip_suffix(verdict)?.trim().into())).collect()
    };
    // Some cases leave files open for writing, and after them no remount can be read-only.
    let log = run(system, &format!("{command}\n{command} erofs"))?;
    let here = with(" ok", &log);
    let others = &(&with(" FAILED", &log) | &with(" skipped", &log)) - &here;
    let judged = others.iter().chain(here.first());
    let script = judged.fold(command, |script, case| script + " " + case);
    let (name, inputs) = (format!("pjdfstest-{name}"), (&binary, fs::read(&settings)?, &script));
    let linux =
        on_linux(system.arch, &name, inputs, |linux| Ok(with(" ok", &run(linux, &script)?)))?;
    compare(system, &name, &log, &here, &linux)
}

fn pjdfstest_binary() -> Result<PathBuf> {
    let entry = cache::entry(&format!("pjdfstest-{PJDFSTEST_VERSION}"), |folder| {
        let mut cargo = tool::cargo("install");
        cargo.args(["pjdfstest", "--locked", "--debug", "--version", PJDFSTEST_VERSION]);
        tool::run(cargo.args(["--config", "profile.dev.strip=true", "--root"]).arg(folder))
    })?;
    Ok(entry.join("bin/pjdfstest"))
}
