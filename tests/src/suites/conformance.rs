//! CPython's tests of the operating system, and pjdfstest, each scored against Linux.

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
    "test_epoll",
    "test_fcntl",
    "test_mmap",
    "test_os",
    "test_poll",
    "test_posix",
    "test_pty",
    "test_select",
    "test_shutil",
    "test_signal",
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
    // Linux need only judge the cases that did not pass, and one that did, to show that it can.
    let left_out = Vec::from_iter(here.iter().skip(1).map(String::as_str)).join("\n");
    let inputs = (PYTHON_PACKAGES, fs::read(&script)?, &left_out);
    let linux = on_linux(system.arch, module, inputs, |linux| Ok(passed(&run(linux, &left_out)?)))?;
    compare(system, module, &outcome.stderr, &here, &linux)
}

fn pjdfstest(system: &System, name: &str, directory: &str) -> Result<()> {
    let (binary, settings) = (pjdfstest_binary()?, guest::file("suites/pjdfstest.toml"));
    let command = ["/pjdfstest", "-c", "/pjdfstest.toml", "-p", directory, "-s", "/dev/shm"];
    let run = |system: &System| {
        let disk = Disk::new(256)?;
        let run = system.run_long().args(["--packages", "libc6"]).path("--disk", &disk.path);
        let run = run.copy(&binary, "/").copy(&settings, "/").guest(&command)?;
        run.check(run.text().contains("\nSummary: "), "pjdfstest did not reach its end")?;
        disk.check().map(|()| run.text())
    };
    let passed = |log: &str| {
        log.lines().filter_map(|line| Some(line.strip_suffix(" ok")?.trim().to_owned())).collect()
    };
    let (name, log) = (format!("pjdfstest-{name}"), run(system)?);
    let inputs = (PJDFSTEST_VERSION, fs::read(&settings)?, command);
    let linux = on_linux(system.arch, &name, inputs, |linux| Ok(passed(&run(linux)?)))?;
    compare(system, &name, &log, &passed(&log), &linux)
}

fn pjdfstest_binary() -> Result<PathBuf> {
    let entry = cache::entry(&format!("pjdfstest-{PJDFSTEST_VERSION}"), |folder| {
        let mut cargo = tool::cargo("install");
        cargo.args(["pjdfstest", "--locked", "--debug", "--version", PJDFSTEST_VERSION]);
        tool::run(cargo.args(["--config", "profile.dev.strip=true", "--root"]).arg(folder))
    })?;
    Ok(entry.join("bin/pjdfstest"))
}
