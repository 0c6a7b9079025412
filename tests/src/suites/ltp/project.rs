//! An installed Linux Test Project, as a root that either kernel can boot and run cases in.
//!
//! Guests count instructions, so sleeping costs nothing and no verdict depends on the host's speed.

use crate::{
    disk::Disk,
    guest,
    running::{FIRST_LINE_LIMIT, Running},
    system::System,
    verdicts::{Passed, on_linux},
    xtask::tail,
};
use anyhow::{Context, Result, ensure};
use mortise::{
    arch::Arch,
    setup::{self, cache},
    tool,
};
use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};
use tempfile::{NamedTempFile, TempPath};

/// The least that the cases which format a device accept.
const SCRATCH_MIB: u64 = 300;
/// The guest has limits of its own. After this long with no word from it, it has hung.
const SILENCE_LIMIT: Duration = Duration::from_secs(900);
const LAST_WORDS_LINES: usize = 30;

/// Mortise has no kernel configuration for a case to look its needs up in, and no loop devices.
const SCRIPT: &str = "umount /data && exec env PATH=/ltp/testcases/bin:$PATH LTPROOT=/ltp \
    KCONFIG_SKIP_CHECK=1 LTP_DEV=/dev/vdb LTP_DEV_FS_TYPE=ext4 LTP_SINGLE_FS_TYPE=ext4 \
    LTP_VIRT_OVERRIDE=kvm LTP_TIMEOUT_MUL=2 /runner </list";

#[derive(Clone, Hash)]
pub struct Case {
    pub name: String,
    command: String,
}

pub struct Project {
    /// Those whose programs were built.
    pub cases: Vec<Case>,
    arch: Arch,
    root: PathBuf,
    runner: TempPath,
}

#[derive(Default)]
pub struct Results {
    pub passed: Passed,
    /// Each case that killed a service or stopped the system, and the log's last words.
    pub harms: Vec<String>,
}

impl Project {
    pub fn new(folder: &Path, arch: Arch) -> Result<Self> {
        let (list, binaries) = (folder.join("runtest/syscalls"), folder.join("testcases/bin"));
        let list =
            fs::read_to_string(&list).with_context(|| format!("cannot read {}", list.display()))?;
        let cases = list.lines().filter(|line| !line.starts_with('#')).filter_map(|line| {
            let (name, command) = line.trim().split_once(char::is_whitespace)?;
            let is_built = binaries.join(command.split_whitespace().next()?).exists();
            is_built.then(|| Case { name: name.to_owned(), command: command.to_owned() })
        });
        let (root, runner) = (root(&binaries, arch)?, guest::compile("suites/ltp", arch)?);
        Ok(Self { cases: cases.collect(), arch, root, runner })
    }

    /// Linux is run once for a set of programs, and its verdicts are kept in the cache.
    pub fn passed_on_linux(&self) -> Result<Passed> {
        let runner = fs::read(guest::file("suites/ltp.c"))?;
        let inputs = (&self.root, &self.cases, runner, SCRIPT);
        on_linux(self.arch, "ltp", inputs, |linux| Ok(self.run(linux, &self.cases)?.passed))
    }

    /// Boots again only after a case that ended the run.
    pub fn run(&self, system: &System, mut cases: &[Case]) -> Result<Results> {
        let mut results = Results::default();
        let path = mortise::workspace().join(format!("target/ltp-{}.log", system.label));
        eprintln!("{}: verdicts and failures go to {}", system.label, path.display());
        let transcript = File::create(path)?;
        while !cases.is_empty() {
            cases = &cases[self.boot(system, cases, &transcript, &mut results)?..];
        }
        Ok(results)
    }

    /// Returns how many of the cases started.
    fn boot(
        &self,
        system: &System,
        cases: &[Case],
        mut transcript: &File,
        results: &mut Results,
    ) -> Result<usize> {
        let (mut list, scratch) = (NamedTempFile::new()?, Disk::new(SCRATCH_MIB)?);
        cases.iter().try_for_each(|case| writeln!(list, "{} {}", case.name, case.command))?;
        let xtask = system.xtask("run").args(["--icount"]);
        let xtask = xtask.path("--rootfs", &self.root).path("--disk", &scratch.path);
        let xtask = xtask.copy(list.path(), "/list").copy(&self.runner, "/runner");
        let running = Running::start(&xtask.args(["--", "sh", "-c", SCRIPT]))?;

        let (mut started, mut unfinished, mut limit) = (0, None, FIRST_LINE_LIMIT);
        while let Some(line) = running.line(limit) {
            writeln!(transcript, "{line}")?;
            if line.starts_with("start ") {
                (unfinished, started, limit) = (cases.get(started), started + 1, SILENCE_LIMIT);
            } else if let Some(case) = unfinished.take_if(|_| line == "pass" || line == "fail") {
                results.passed.extend((line == "pass").then(|| case.name.clone()));
            }
        }
        let (_, log) = running.kill()?;
        ensure!(started > 0, "{} ran no case:\n{}", system.label, tail(&log));
        if let Some(case) = unfinished {
            let last_words = log.lines().skip(log.lines().count().saturating_sub(LAST_WORDS_LINES));
            let harm =
                last_words.fold(format!("{}:", case.name), |all, line| all + "\n    " + line);
            eprintln!("{}: the run ended at {harm}", system.label);
            results.harms.push(harm);
        }
        Ok(started)
    }
}

/// A folder in the cache with the programs, the C library and `mkfs.ext4`.
fn root(binaries: &Path, arch: Arch) -> Result<PathBuf> {
    let packages = setup::packages(arch, &["e2fsprogs".parse()?, "libgcc-s1".parse()?])?;
    let versions = fs::read_dir(binaries)?.map(|file| {
        let file = file?;
        Ok((file.file_name(), file.metadata()?.modified()?))
    });
    let mut versions = versions.collect::<Result<Vec<_>>>()?;
    versions.sort();
    cache::entry(&format!("ltp-root-{}", cache::key((&packages, versions))), |root| {
        let installed = root.join("ltp/testcases/bin");
        fs::create_dir_all(&installed)?;
        [(&*packages, root), (binaries, &installed)].into_iter().try_for_each(|(from, to)| {
            tool::run(Command::new("cp").arg("--archive").arg(from.join(".")).arg(to))
        })
    })
}
