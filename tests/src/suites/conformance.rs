//! CPython's tests of the operating system, and pjdfstest, each scored against Linux.

use crate::{Set, Suite, disk::Disk, guest, system::System, verdicts::match_linux};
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
    match_linux(system, module, (PYTHON_PACKAGES, fs::read(&script)?), |system| {
        let run = system.run_long().args(["--icount", "--packages", PYTHON_PACKAGES]);
        let run = run.copy(&script, "/").guest(&["python3", "/cpython.py", module])?.exits(0)?;
        Ok((run.text().lines().map(String::from).collect(), run.stderr))
    })
}

fn pjdfstest(system: &System, name: &str, directory: &str) -> Result<()> {
    let (binary, settings) = (pjdfstest_binary()?, guest::file("suites/pjdfstest.toml"));
    let inputs = (PJDFSTEST_VERSION, fs::read(&settings)?);
    match_linux(system, &format!("pjdfstest-{name}"), inputs, |system| {
        let disk = Disk::new(256)?;
        let run = system.run_long().args(["--icount", "--packages", "libc6"]);
        let run = run.path("--disk", &disk.path).copy(&binary, "/").copy(&settings, "/");
        let run = run.guest(&["/pjdfstest", "-c", "/pjdfstest.toml", "-p", directory])?;
        let text = run.text();
        run.check(text.contains("\nSummary: "), "pjdfstest did not reach its end")?;
        disk.check()?;
        let passed = text.lines().filter_map(|line| line.strip_suffix(" ok"));
        Ok((passed.map(|case| case.trim().to_owned()).collect(), text + &run.stderr))
    })
}

fn pjdfstest_binary() -> Result<PathBuf> {
    let entry = cache::entry(&format!("pjdfstest-{PJDFSTEST_VERSION}"), |folder| {
        let mut cargo = tool::cargo("install");
        cargo.args(["pjdfstest", "--locked", "--debug", "--version", PJDFSTEST_VERSION]);
        tool::run(cargo.args(["--config", "profile.dev.strip=true", "--root"]).arg(folder))
    })?;
    Ok(entry.join("bin/pjdfstest"))
}
