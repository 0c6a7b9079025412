//! Ten times as much costs at most twice as much for each operation.
//!
//! Under `--icount` the guest's CPU time counts instructions, so the host's speed plays no part.

use crate::{Set, Suite, disk::Disk, guest, system::System};
use anyhow::Result;
use mortise::arch::Arch;

/// A name, the memory in MiB, and the directory, kind and count for `storage/scale.c`.
const LOADS: [(&str, u32, &str, &str, u32); 4] = [
    ("100000_files_on_tmpfs", 1024, "/tmp", "names", 100_000),
    ("100000_files_on_ext4", 1024, "/data", "names", 100_000),
    ("a_file_of_1_gib", 256, "/data", "pages", 1 << 18),
    ("2000_blocked_threads", 1024, "/", "threads", 2000),
];

pub fn add(suite: &mut Suite) {
    for (name, memory_mib, directory, kind, count) in LOADS {
        let systems =
            [System::fast, System::linux].map(|system| system(Arch::X86_64).memory_mib(memory_mib));
        suite.add_on(Set::Full, systems, name, move |system| {
            scales(
                system,
                &format!("cd {directory}; /scale {kind} {}; /scale {kind} {count}", count / 10),
            )
        });
    }
}

fn scales(system: &System, script: &str) -> Result<()> {
    let (disk, program) = (Disk::new(2048)?, guest::compile("storage/scale", system.arch)?);
    let run = system.run_long().args(["--icount"]).path("--disk", &disk.path);
    let run = run.copy(&program, "/scale").guest(&["sh", "-ec", script])?.exits(0)?;
    let costs = run.text().lines().map(str::parse).collect::<Result<Vec<u64>, _>>()?;
    println!("{costs:?} instructions each");
    let is_flat = matches!(costs[..], [tenth, whole] if (1..=2 * tenth).contains(&whole));
    run.check(is_flat, "expected the second cost to be within twice the first")?;
    disk.check()
}
