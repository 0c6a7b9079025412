//! CPython's tests of the operating system, and pjdfstest, each scored against Linux.

use crate::{
    Set, Suite,
    disk::Disk,
    guest,
    system::System,
    verdicts::{Passed, match_linux},
};
use anyhow::Result;
use mortise::{arch::Arch, setup::cache, tool};
use std::path::PathBuf;

const PYTHON_MODULES: [&str; 14] = [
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
    for module in PYTHON_MODULES {
        suite.add_on(
            Set::Full,
            Arch::ALL.map(System::fast),
            &format!("cpython::{module}"),
            |system| match_linux(system, |system| cpython(system, module)),
        );
    }
    // It is built for the host, so the guest must have the same architecture.
    let systems = || System::boards().filter(|system| Some(system.arch) == Arch::host());
    for (name, directory) in [("tmpfs", "/tmp"), ("ext4", "/data")] {
        suite.add_on(Set::Full, systems(), &format!("pjdfstest::{name}"), |system| {
            match_linux(system, |system| pjdfstest(system, directory))
        });
    }
}

fn cpython(system: &System, module: &str) -> Result<Passed> {
    let run = system.run_long().args(["--packages", "python3,libpython3.11-testsuite,netbase"]);
    let run = run.copy(&guest::file("suites/cpython.py"), "/");
    let run = run.guest(&["python3", "/cpython.py", module])?.exits(0)?;
    Ok(run.text().lines().map(String::from).collect())
}

fn pjdfstest(system: &System, directory: &str) -> Result<Passed> {
    let disk = Disk::new(256)?;
    let run = system.run_long().args(["--packages", "libc6"]).path("--disk", &disk.path);
    let run = run.copy(&pjdfstest_binary()?, "/").copy(&guest::file("suites/pjdfstest.toml"), "/");
    let run = run.guest(&["/pjdfstest", "-c", "/pjdfstest.toml", "-p", directory])?;
    let text = run.text();
    run.check(text.contains("\nSummary: "), "pjdfstest did not reach its end")?;
    disk.check()?;
    Ok(text.lines().filter_map(|line| Some(line.strip_suffix(" ok")?.trim().to_owned())).collect())
}

fn pjdfstest_binary() -> Result<PathBuf> {
    let entry = cache::entry(&format!("pjdfstest-{PJDFSTEST_VERSION}"), |folder| {
        let mut cargo = tool::cargo("install");
        cargo.args(["pjdfstest", "--locked", "--debug", "--version", PJDFSTEST_VERSION]);
        tool::run(cargo.args(["--config", "profile.dev.strip=true", "--root"]).arg(folder))
    })?;
    Ok(entry.join("bin/pjdfstest"))
}
