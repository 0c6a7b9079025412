//! The kernel's pools of stacks, its scheduler and its accounts, and the switches of a manifest.

use crate::{Set, Suite, disk::Disk, guest, system::System, xtask::Outcome};
use anyhow::{Context, Result};
use mortise::arch::Arch;

/// Sixteen programs that are in `fs` at once, each waiting for the disk.
const CROWD: &str = "for n in $(seq 16); do
    dd if=/dev/zero of=/data/$n bs=64k count=4 conv=fsync 2>/dev/null & done; wait
    test $(cat /data/[0-9]* | wc -c) = 4194304";

pub fn add(suite: &mut Suite) {
    let host = || [System::fast(Arch::X86_64)];
    let with_linux = Arch::ALL.map(System::fast).into_iter().chain([System::linux(Arch::X86_64)]);
    suite.add_on(Set::Default, with_linux, "scheduling", |system| {
        let program = guest::compile("scheduling", system.arch)?;
        let run = system.run().args(["--icount"]).copy(&program, "/scheduling");
        run.guest(&["/scheduling"])?.exits(0).map(drop)
    });
    let fast_and_isolated = || [System::fast(Arch::X86_64), System::isolated(Arch::Aarch64)];
    suite.add_on(Set::Default, host(), "a_pool_grows_and_shrinks", grows_and_shrinks);
    suite.add_on(Set::Default, fast_and_isolated(), "calls_wait_for_the_last_stack", last_stack);
    let both = Arch::ALL.into_iter().flat_map(|arch| [System::fast(arch), System::isolated(arch)]);
    suite.add_on(Set::Full, both, "a_chain_reuses_its_stack", reenters);
    suite.add_on(Set::Default, host(), "energy_follows_the_model", energy);
    suite.add_on(Set::Default, fast_and_isolated(), "works_without_address_tokens", no_tokens);
}

/// Runs `script` with a disk, on a board that adds `tables`.
fn run(system: &System, tables: &str, script: &str) -> Result<Outcome> {
    let (folder, disk) = (tempfile::tempdir()?, Disk::new(32)?);
    let run = system.extended(&folder.path().join("board.toml"), tables)?.run();
    let run = run.path("--disk", &disk.path).guest(&["sh", "-ec", script])?.exits(0)?;
    disk.check().map(|()| run)
}

/// Every number that follows `key` at the start of a line.
fn values(run: &Outcome, key: &str) -> Vec<u64> {
    let value = |line: &str| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok();
    run.text().lines().filter_map(value).collect()
}

fn value(run: &Outcome, key: &str) -> Result<u64> {
    values(run, key).pop().with_context(|| format!("{key} is not reported"))
}

fn grows_and_shrinks(system: &System) -> Result<()> {
    let count =
        "count() { svcctl stats | awk '/^stacks.(service|pooled)/ { n += $2 } END { print n }'; }";
    let script = format!(
        "{count}; sleep 3; before=$(count); most=$before
        while [ $most -le $before ]; do {CROWD}; most=$(count); done
        until [ $(count) -le $before ]; do sleep 0.5; done"
    );
    run(system, "", &script).map(drop)
}

fn last_stack(system: &System) -> Result<()> {
    let tables = "services.fs.max_stacks = 1\nservices.ext4.max_stacks = 1";
    let run = run(system, tables, &format!("{CROWD}; svcctl stats"))?;
    run.check(value(&run, "stacks.waits")? > 0, "no call waited")
}

/// `fs` calls `ext4`, which calls a driver that is in the unit of `fs`.
fn reenters(system: &System) -> Result<()> {
    let host = if system.label.contains("isolated") { "fs" } else { "mem" };
    let tables = format!("services.virtio-blk.with = \"{host}\"");
    let run = run(system, &tables, &format!("{CROWD}; svcctl stats"))?;
    run.check(value(&run, "stacks.reuses")? > 0, "no stack was reused")
}

/// One core draws two watts and the other nothing.
fn energy(system: &System) -> Result<()> {
    let script = "for cores in 2 1; do taskset -p $cores $$ >/dev/null; grep Energy /proc/$$/status
        n=0; while [ $n -lt 2000 ]; do n=$((n + 1)); done; grep Energy /proc/$$/status; done
        svcctl stats";
    let run = run(system, "machine.power_mw = [2000, 0]", script)?;
    let (total, time) = (value(&run, "cpu.energy_uj")?, value(&run, "cpu.time_us")?);
    let used = values(&run, "Energy:");
    let is_sound = matches!(used[..], [a, b, c, d] if a == b && c < d && d < total);
    run.check(is_sound && total < 2 * time, "expected energy to be used on the first core alone")
}

fn no_tokens(system: &System) -> Result<()> {
    let script = format!(
        "{CROWD}; seq 20000 | sort -rn | tail -1
        for access in read write checked-write; do svcctl probe $access 10 >/dev/null; done"
    );
    run(system, "mechanisms.address_tokens = false", &script)?.prints("1\n").map(drop)
}
