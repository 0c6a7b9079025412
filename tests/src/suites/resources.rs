//! Processes that have come and gone leave nothing behind, however they behaved and however they went.

use crate::{Set, Suite, disk::Disk, guest, system::System, xtask::Outcome};
use anyhow::{Context, Result};
use mortise::arch::Arch;
use tempfile::TempDir;

pub const COUNTS: [&str; 6] =
    ["tokens", "frames.programs", "stacks.kernel", "stacks.service", "capabilities", "threads"];

/// Prints the counts, and a blank line. The pause lets the last threads finish dying on other cores.
/// `svcctl` counts its own pages and page tables too, so it runs without address randomisation,
/// which would make their number vary.
///
/// A service's timer can be in the middle of a call at any one moment, so there are three samples
/// and the quietest counts. A leak is in every sample.
pub const SAMPLE: &str =
    "for pause in 1 0.3 0.4; do sleep $pause; linux64 -R svcctl stats; done; echo";

/// What may stay with heaps, pools of stacks and the tables that map them, in hundredths.
const KEPT_PERCENT: u64 = 2;

/// A heap's smallest block takes 24 bytes, so five thousand fill two arenas of twelve frames.
const SMALLEST_LEAK_FRAMES: u64 = 24;

pub fn add(suite: &mut Suite) {
    let mut on_all = |name, shape: fn(System) -> System, test: fn(&System) -> Result<()>| {
        suite.add_on(Set::Default, Arch::ALL.map(|arch| shape(System::fast(arch))), name, test);
        suite.add_on(Set::Full, Arch::ALL.map(|arch| shape(System::isolated(arch))), name, test);
    };
    on_all("five_thousand_processes_leak_nothing", |system| system.cores(4), cycles);
    on_all("faults_in_races_leak_no_page", |system| system.cores(4), races);
    on_all("a_thousand_deaths_in_mid_call_leak_nothing", |system| system.memory_mib(128), deaths);
    on_all("bombs_and_hogs_are_contained", |system| system.memory_mib(128), hogs);
    on_all("scribbled_tokens_harm_nobody_else", |system| system.cores(1), scribbles);
    let name = "a_million_fuzzed_syscalls_do_no_harm";
    suite.add_on(Set::Full, Arch::ALL.map(System::fast), name, fuzzed);
    let together_and_apart = [System::fast, System::isolated].map(|board| board(Arch::X86_64));
    let small = together_and_apart.map(|system| system.memory_mib(128));
    suite.add_on(Set::Default, small, "the_page_cache_makes_way", reclaim);
    let name = "programs_run_without_kernel_paging";
    suite.add_on(Set::Default, [System::fast(Arch::X86_64).cores(4)], name, |system| {
        let folder = TempDir::new()?;
        races(&system.extended(&folder.path().join("a.toml"), "mechanisms.kernel_paging = false")?)
    });
}

/// Runs `/program` with each of `rounds` as its arguments, and samples the counts after each.
fn sample(system: &System, program: &str, rounds: &[&str]) -> Result<Outcome> {
    let program = guest::compile(program, system.arch)?;
    let script = rounds.iter().map(|round| format!("/program {round} >&2 || exit; {SAMPLE}\n"));
    system.run().copy(&program, "/program").shell(&script.collect::<String>())?.exits(0)
}

/// One of the counts, after each of the last rounds.
pub fn last<const ROUNDS: usize>(run: &Outcome, key: &str) -> Result<[u64; ROUNDS]> {
    let count = |round: &str| {
        let value = |line: &str| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok();
        let samples = round.lines().filter_map(value);
        if key == "frames.free" { samples.max() } else { samples.min() }
    };
    let counts: Vec<_> = run.text().split("\n\n").filter_map(count).collect();
    counts.last_chunk().copied().with_context(|| format!("{key} is not reported"))
}

pub fn check_unchanged(run: &Outcome, keys: &[&str]) -> Result<()> {
    keys.iter().try_for_each(|key| {
        let [before, after] = last(run, key)?;
        run.check(before == after, &format!("{key} went from {before} to {after}"))
    })
}

/// For loads that heaps have to grow for: nothing has leaked, and little has stayed with them.
fn check_recovered(run: &Outcome) -> Result<()> {
    check_unchanged(run, &COUNTS)?;
    let [before, after] = last(run, "frames.free")?;
    let complaint = format!("frames.free went from {before} to {after}");
    run.check(after >= before - before * KEPT_PERCENT / 100, &complaint)
}

/// The first round fills pools and caches, and the shell's own heap. Later a heap may still take
/// another arena, when more cores are in it at once than ever before. A leak grows in every round.
fn cycles(system: &System) -> Result<()> {
    let run = sample(system, "cycles", &["5000"; 3])?;
    check_unchanged(&run, &COUNTS).and(check_unchanged(&run, &["frames.tables"]))?;
    let free @ [first, second, third] = last(&run, "frames.free")?;
    let lost = first.saturating_sub(second).min(second.saturating_sub(third));
    run.check(lost < SMALLEST_LEAK_FRAMES, &format!("frames.free went through {free:?}"))
}

fn races(system: &System) -> Result<()> {
    let quiet = "every_fault_is_counted";
    check_recovered(&sample(system, "paging", &[quiet, quiet, ""])?)
}

fn deaths(system: &System) -> Result<()> {
    check_recovered(&sample(
        system,
        "pressure",
        &["nothing", "nothing", "a_thousand_deaths_in_mid_call"],
    )?)
}

/// The shell that takes the last sample is the one that was there before.
fn hogs(system: &System) -> Result<()> {
    let all = "a_fork_bomb a_fork_bomb_that_fills_memory a_hog a_sleeping_hog_makes_way";
    check_recovered(
        &sample(system, "pressure", &["nothing", "nothing", all])?.logs("out of memory")?,
    )
}

/// A file fills the cache twice: for a program that needs its frames, and within a group's limit.
const RECLAIM: &str = "cd /data; (echo first; head -c 70000000 /dev/zero; echo last) > file
    /program most_of_the_memory >&2
    cd /sys/fs/cgroup; echo +memory > cgroup.subtree_control; mkdir small; echo 12M > small/memory.max
    (echo 0 > small/cgroup.procs; cp /data/file /data/copy; cmp /data/file /data/copy)
    head -n 1 /data/copy; tail -c 5 /data/copy; cat small/memory.peak; grep oom_kill /proc/vmstat";

fn reclaim(system: &System) -> Result<()> {
    let (disk, program) = (Disk::new(256)?, guest::compile("pressure", system.arch)?);
    let run = system.run().path("--disk", &disk.path).copy(&program, "/program");
    let expected = format!("first\nlast\n{}\noom_kill 0\n", 12 << 20);
    run.guest(&["sh", "-ec", RECLAIM])?.exits(0)?.prints(expected)?;
    disk.check()
}

fn scribbles(system: &System) -> Result<()> {
    let (folder, program) = (TempDir::new()?, guest::compile("scribbled", system.arch)?);
    let path = serde_json::to_string(&mortise::workspace().join("tests/services/scribbler"))?;
    let service = format!("services.scribbler = {{ path = {path}, with = \"mem\" }}");
    let run = system.extended(&folder.path().join("a.toml"), &service)?.run().args(["--icount"]);
    let run = run.copy(&program, "/program").shell("/program && svcctl list")?;
    run.exits(0)?.logs("has scribbled").map(drop)
}

/// One worker is on a tmpfs, and one on ext4. Short rounds come first, as for [`cycles`].
fn fuzzed(system: &System) -> Result<()> {
    let (disk, program) = (Disk::new(256)?, guest::compile("fuzz/main", system.arch)?);
    let script = format!(
        "mkdir /t; mount -t tmpfs -o mode=755 t /t
        /fuzz 0 10000 /t /data > /dev/null; {SAMPLE}
        /fuzz 1 10000 /t /data > /dev/null; {SAMPLE}
        /fuzz 2 1000000 /t /data >&2; {SAMPLE}; svcctl list | awk '$3 != 1 {{ exit 1 }}'"
    );
    let run = system.run_long().path("--disk", &disk.path).copy(&program, "/fuzz");
    let run = run.guest(&["sh", "-ec", &script])?.exits(0)?.logs("made 1000000 calls")?;
    let gaps = ["never worked", "not in the list"];
    run.check(!gaps.iter().any(|gap| run.stderr.contains(gap)), "the fuzzer misses syscalls")?;
    check_recovered(&run).and(disk.check())
}
