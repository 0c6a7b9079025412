//! `--disk`: what is written persists, is sound to e2fsprogs, and survives a crash of the
//! machine or of a service.

use super::resources;
use crate::{
    Set, Suite,
    disk::Disk,
    guest,
    running::{FIRST_LINE_LIMIT, Running},
    system::System,
    xtask::{Outcome, Xtask, tail},
};
use anyhow::{Context, Result, ensure};
use mortise::{arch::Arch, tool};
use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    process::Command,
    thread,
    time::Duration,
};

/// The layouts that today's tools and older ones make.
const LAYOUTS: [(&str, &[&str]); 4] = [
    ("ext4_4k", &["-t", "ext4", "-b", "4096"]),
    ("ext4_1k", &["-t", "ext4", "-b", "1024"]),
    ("ext3", &["-t", "ext3"]),
    ("ext2", &["-t", "ext2"]),
];

pub fn add(suite: &mut Suite) {
    let usual = || [System::fast(Arch::X86_64)];
    let others = || {
        System::boards().skip(1).chain(System::containers()).chain([System::linux(Arch::X86_64)])
    };
    let name = "a_disk_persists_and_is_left_clean";
    suite.add_on(Set::Default, usual(), name, persists);
    suite.add_on(Set::Full, others(), name, persists);
    suite.add(Set::Default, "a_missing_locked_or_blank_disk_fails_before_boot", unusable);
    suite.add_on(Set::Full, usual(), "an_unknown_feature_is_refused_by_name", refused);
    suite.add_on(
        Set::Full,
        usual().into_iter().chain(others()),
        "a_partition_is_mounted",
        partition,
    );

    suite.add(Set::Full, "each_of_two_ext4_services_has_its_own_disk", two_stacks);

    // One board has `fs` and `mem` coalesced, and the other has them apart.
    let both = [System::fast, System::isolated].map(|board| board(Arch::X86_64));
    let name = "mappings_and_truncation_work_on_a_disk";
    suite.add_on(Set::Default, both.map(|system| system.cores(4)), name, mapped);
    suite.add_on(Set::Full, others().skip(1).map(|system| system.cores(4)), name, mapped);

    for (layout, options) in LAYOUTS {
        let name = format!("debugfs_reads_back_a_mixed_workload_on_{layout}");
        let systems = usual().into_iter().chain(others().filter(|_| layout == LAYOUTS[0].0));
        suite.add_on(Set::Full, systems, &name, |system| mixed(system, options));
    }
    suite.add_on(Set::Full, usual(), "synced_files_survive_30_crashes", |system| {
        crashes(30, system, system)
    });
    suite.add_on(Set::Full, System::containers(), "synced_files_survive_5_crashes", |system| {
        crashes(5, system, system)
    });
    suite.add_on(Set::Full, usual(), "linux_replays_its_journal", |system| {
        crashes(3, system, &System::linux(system.arch))
    });
    suite.add_on(Set::Full, usual(), "it_replays_the_journal_of_linux", |system| {
        crashes(3, &System::linux(system.arch), system)
    });

    let small = |system: System| system.memory_mib(128);
    let (name, thirty) =
        ("programs_notice_none_of_30_kills", |system: &System| kills(system, 30).map(drop));
    suite.add_on(Set::Default, usual().map(small), name, thirty);
    suite.add_on(Set::Full, System::containers().map(small), name, thirty);
    let name = "programs_notice_none_of_1000_kills";
    suite.add_on(Set::Full, System::boards().map(small), name, |system| {
        let run = kills(system, 1000)?;
        let mut replays = run.stderr.split("vdb: replayed the journal").skip(1);
        let cut_short = replays.any(|rest| {
            rest.split("vdb: resumed").next().is_some_and(|during| during.contains("ext4 killed"))
        });
        run.check(cut_short, "no kill came while the disk was being resumed")
    });
}

fn persists(system: &System) -> Result<()> {
    let disk = Disk::new(32)?;
    let run = |script| system.run().path("--disk", &disk.path).shell(script)?.exits(0);
    // What is left running keeps the disk busy until init ends it.
    run("mkdir /data/d && cd /data/d && seq 20000 >file && exec 3<file && { sleep 1000 & }")?;
    disk.check()?;
    run("seq 20000 | cmp - /data/d/file && rm -r /data/d && ls /data")?.prints("lost+found\n")?;
    disk.check()
}

/// The cases of `files.c`, among them a write from a file's own mapping that races a truncation.
fn mapped(system: &System) -> Result<()> {
    let (disk, program) = (Disk::new(32)?, guest::compile("files", system.arch)?);
    let run = system.run().path("--disk", &disk.path).copy(&program, "/files");
    run.shell("FILES_DIR=/data /files")?.exits(0)?;
    disk.check()
}

fn unusable() -> Result<()> {
    let disk = Disk::new(8)?;
    let fails = |why| {
        let run = Xtask::new("run").path("--disk", &disk.path).guest(&["echo"])?;
        run.exits(125)?.prints("")?.logs(why).map(drop)
    };
    let holder = File::open(&disk.path)?;
    holder.lock()?;
    fails("another run is using it")?;
    holder.unlock()?;
    fs::write(&disk.path, [0; 4096])?;
    fails("no ext4 file system")?;
    fs::remove_file(&disk.path)?;
    fails("No such file")
}

fn refused(system: &System) -> Result<()> {
    let disk = Disk::with(8, &["-t", "ext4", "-O", "casefold"])?;
    let before = fs::read(&disk.path)?;
    let run = system.run().path("--disk", &disk.path).guest(&["echo"])?;
    run.exits(125)?.prints("")?.logs("casefold")?.logs("cannot mount")?;
    ensure!(fs::read(&disk.path)? == before, "the image has changed");
    Ok(())
}

fn partition(system: &System) -> Result<()> {
    let disk = Disk::with(32, &["-t", "ext4", "-E", "offset=2097152"])?;
    let image = File::options().write(true).open(&disk.path)?;
    image.set_len(34 << 20)?;
    // An MBR with an empty partition, and then the file system. Sizes are in sectors.
    for (at, start, size) in [(446, 2048u32, 2048u32), (462, 4096, 65536)] {
        image.write_all_at(&[0x83], at + 4)?;
        image.write_all_at(&[start.to_le_bytes(), size.to_le_bytes()].concat(), at + 8)?;
    }
    image.write_all_at(&[0x55, 0xaa], 510)?;
    let run = system.run().path("--disk", &disk.path);
    let run = run.shell("ls /data; grep -o '^[^ ]* /data' /proc/mounts")?;
    let device = if system.drivers[0] == "nvme" { "nvme0n1p2" } else { "vda2" };
    run.exits(0)?.prints(format!("lost+found\n/dev/{device} /data\n")).map(drop)
}

/// The second `ext4` is made to fail for good, which only its own disk notices.
fn two_stacks() -> Result<()> {
    let (first, second) = (Disk::new(16)?, Disk::new(16)?);
    let file = second.path.to_string_lossy().replace(',', ",,");
    let drive = format!("if=none,id=second,format=raw,file={file}");
    let extra = ["-drive", &drive, "-device", "virtio-blk-pci,disable-legacy=on,drive=second"];
    let board = mortise::workspace().join("examples/two-disks.toml").display().to_string();
    let run = System::board(Arch::X86_64, board).run().path("--disk", &first.path);
    let script = "mount -t ext4 /dev/vdb /mnt; echo one >/data/file; echo two >/mnt/file
        svcctl kill second-ext4 >&2; svcctl kill second-blk >&2; mv /mnt/file /mnt/moved; umount /mnt
        while svcctl fault second-ext4 panic >&2; do :; done
        mount -t ext4 /dev/vdb /mnt 2>/dev/null || echo refused; mv /data/file /data/moved
        svcctl list | awk '$1 == \"ext4\" { print $3 }'";
    let run = run.args(extra.map(|it| format!("--qemu-arg={it}"))).guest(&["sh", "-ec", script])?;
    run.exits(0)?.prints("refused\n1\n")?;
    for (disk, text) in [(first, "one\n"), (second, "two\n")] {
        disk.check()?;
        ensure!(
            fs::read_to_string(disk.dump()?.join("moved"))? == text,
            "a file is on the wrong disk"
        );
    }
    Ok(())
}

pub fn mixed(system: &System, options: &[&str]) -> Result<()> {
    const SUMS: &str = "find . -type f | sort | xargs md5sum";
    let disk = Disk::with(128, options)?;
    let run = system.run().path("--disk", &disk.path).copy(&guest::file("storage/mixed.sh"), "/");
    let run = run.shell(&format!("cd /data && sh -e /mixed.sh && {SUMS}"))?.exits(0)?;
    run.check(run.text().lines().count() > 500, "expected a sum for every file")?;
    disk.check()?;
    let mut sums = Command::new("sh");
    sums.args(["-c", SUMS]).env("LC_ALL", "C").current_dir(disk.dump()?);
    run.prints(tool::output(&mut sums)?).map(drop)
}

/// Kills `writer` this many times on one disk, and each time has `reader` replay and verify.
fn crashes(rounds: u32, writer: &System, reader: &System) -> Result<()> {
    let (disk, program) = (Disk::new(512)?, guest::compile("storage/durable", writer.arch)?);
    let durable = |system: &System, arguments: &[&str]| {
        let run = system.run().path("--disk", &disk.path).copy(&program, "/durable");
        run.args(["--", "/durable"]).args(arguments)
    };
    let mut seed = 1u64;
    let mut random = |limit: u64| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) % limit
    };
    let mut whole = 0;
    for round in 0..rounds {
        let running = Running::start(&durable(writer, &["write", &whole.to_string()]))?;
        let wanted = 1 + random(20) as usize;
        let seen = (0..wanted).map_while(|_| running.line(FIRST_LINE_LIMIT)).count();
        thread::sleep(Duration::from_micros(random(50_000)));
        let (later, log) = running.kill()?;
        ensure!(seen == wanted, "the writer stopped in round {round}:\n{}", tail(&log));
        ensure!(disk.needs_replay()?, "round {round} left no journal to replay");
        whole += seen + later.len();
        let verified = durable(reader, &["verify", &whole.to_string()]).finish()?.exits(0);
        verified.and_then(|_| disk.check()).with_context(|| format!("in round {round}"))?;
    }
    Ok(())
}

/// Kills `ext4` and the driver under load. A short round first fills the pools and the heaps.
fn kills(system: &System, count: u32) -> Result<Outcome> {
    /// What may stay with heaps. A page lost for each of 1,000 kills would be four times as much.
    const KEPT_KIB: u64 = 1000;
    let (disk, program) = (Disk::new(256)?, guest::compile("storage/kills", system.arch)?);
    let run = system.run_long().args(["--packages", "sqlite3"]).path("--disk", &disk.path);
    let run = run.copy(&program, "/kills").copy(&guest::file("storage/kills.sh"), "/");
    let round = |seed, count| {
        format!(
            "sh -e /kills.sh {seed} {count} {} || exit; {}\n",
            system.drivers[0],
            resources::SAMPLE
        )
    };
    let run = run.shell(&(round(1, 10) + &round(2, count)))?.exits(0)?;
    // Programs' frames include the root's cache, which the load has evicted and refilled.
    let counts: Vec<_> =
        resources::COUNTS.into_iter().filter(|&it| it != "frames.programs").collect();
    resources::check_unchanged(&run, &counts)?;
    let [before, after] = resources::last(&run, "held.kib")?;
    run.check(after <= before + KEPT_KIB, &format!("{before} KiB were held, and now {after}"))?;
    disk.check().map(|()| run)
}
