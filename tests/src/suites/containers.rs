//! Linux's drivers in containers. `storage`, `servers` and `recovery` run on their two boards too.
//!
//! All of these build Linux, which takes minutes, so none is in the default set.

use super::storage;
use crate::{Set, Suite, disk::Disk, guest, system::System, xtask::Xtask};
use anyhow::{Result, ensure};
use mortise::{arch::Arch, setup, tool};
use std::{fs, path::Path, process::Command};
use tempfile::TempDir;

/// What a container may take, in all.
const MOST_KIB: u64 = 16 << 10;

pub fn add(suite: &mut Suite) {
    let mut add = |example, name, test: fn(&System) -> Result<()>| {
        let systems = Arch::ALL.map(|arch| System::example(example, arch));
        suite.add_on(Set::Full, systems, name, move |system| {
            let (folder, machine) =
                (TempDir::new()?, format!("machine.arch = \"{}\"", system.arch));
            test(&system.extended(&folder.path().join("board.toml"), &machine)?)
        });
    };
    add("pc", "other_drivers_need_only_manifest_entries", other_drivers);
    add("ufs-twin", "debugfs_reads_back_a_mixed_workload", |system| {
        storage::mixed(system, &["-t", "ext4"])
    });
    add("ufs-twin", "an_error_goes_to_the_container_and_io_resumes", injected_error);
    add("ufs-twin", "no_write_is_lost_when_either_twin_is_killed", twins_killed);
    add("ufs-twin", "a_request_that_outlives_the_twin_is_waited_for", outlived);
    add("vfat", "fsck_accepts_what_was_written", vfat);
    add("vfat", "a_dead_file_system_fails_its_files_and_mounts_again", vfat_killed);
    let [x86, _] = System::containers();
    suite.add_on(Set::Full, System::containers(), "each_takes_under_16_mib", memory);
    suite.add_on(Set::Full, [x86.clone()], "drives_keep_their_numbers_over_restarts", numbers);
    suite.add_on(
        Set::Full,
        [x86.clone()],
        "a_failed_probe_a_panic_and_a_hang_are_contained",
        failures,
    );
    suite.add_on(Set::Full, [x86], "check_refuses_what_kconfig_does", refusals);
}

fn other_drivers(system: &System) -> Result<()> {
    let (disk, program) = (Disk::new(32)?, guest::compile("characters", system.arch)?);
    let run = system.run().path("--disk", &disk.path).args(["--nic", "eth0=user"]);
    let script = "/program >&2; seq 50000 >/data/file; umount /data; mount /dev/sda /data
        seq 50000 | cmp - /data/file; ping -qc 3 -s 4000 10.0.2.2 >&2; ip -o -4 addr show eth0 | wc -l";
    run.copy(&program, "/program").guest(&["sh", "-ec", script])?.exits(0)?.prints("1\n")?;
    disk.check()
}

/// The second drive fails the first read of one block, and every read of another.
fn injected_error(system: &System) -> Result<()> {
    let (disk, folder) = (Disk::new(8)?, TempDir::new()?);
    let [faulty, rules] = ["faulty", "rules"].map(|name| folder.path().join(name));
    fs::write(&faulty, Vec::from_iter((0..1 << 20).map(|at| (at >> 12) as u8)))?;
    let rule = |sector, once| {
        format!(
            "[inject-error]\nevent = \"read_aio\"\nerrno = \"5\"\nsector = \"{sector}\"\nonce = \"{once}\"\n"
        )
    };
    fs::write(&rules, rule(65 * 8, "on") + &rule(100 * 8, "off"))?;
    let drive = format!(
        "if=none,id=faulty,format=raw,file=blkdebug:{}:{}",
        rules.display(),
        faulty.display()
    );
    let extra = ["-drive", &drive, "-device", "ufs-lu,bus=disks,lun=1,drive=faulty"];
    let run =
        system.run().path("--disk", &disk.path).args(extra.map(|it| format!("--qemu-arg={it}")));
    let script = "block() { dd if=/dev/sdb bs=4k skip=$1 count=1 2>/tmp/said | tail -c 1; }
        sent() { svcctl log ufs | grep -c 'goes to the container'; }
        block 66; sent; block 65; sent; block 100; grep -o 'Input/output error' /tmp/said
        before=$(sent); block 67; test $(sent) = $before && svcctl list | awk '/^ufs/ { print $3 }'";
    let run = run.shell(script)?.exits(0)?.prints("B0\nA1\nInput/output error\nC1\n1\n")?;
    run.logs("ufshcd: ").map(drop)
}

/// Linux probes the namespaces all at once.
fn numbers(system: &System) -> Result<()> {
    let (disk, folder) = (Disk::new(8)?, TempDir::new()?);
    let mut run = system.run().path("--disk", &disk.path);
    for number in 2..=4 {
        let file = folder.path().join(number.to_string());
        fs::write(&file, vec![b'0' + number; 1 << 20])?;
        let drive = format!("if=none,id=n{number},format=raw,file={}", file.display());
        let device = format!("nvme-ns,bus=disks,nsid={number},drive=n{number}");
        run = run.args(["-drive", &drive, "-device", &device].map(|it| format!("--qemu-arg={it}")));
    }
    let script = "for round in 1 2 3 4 5 6; do
        for n in 2 3 4; do dd if=/dev/nvme0n$n bs=4k skip=$((round * 40)) count=1 | tail -c 1; done
        svcctl kill nvme >&2; done";
    run.shell(script)?.exits(0)?.prints("234".repeat(6)).map(drop)
}

fn twins_killed(system: &System) -> Result<()> {
    let disk = Disk::new(64)?;
    let script = "cd /data
        (n=0; until [ -e /tmp/over ]; do n=$((n + 1)); seq $n 9000 >$((n % 20)); echo $n >last; sync; done) &
        for service in ufs ufshcd ufs ufs ufshcd ufshcd ufs; do sleep 0.3; svcctl kill $service >&2; done
        touch /tmp/over; wait $!; cd /; umount /data; mount /dev/sda /data
        n=$(cat /data/last); seq $n 9000 | cmp - /data/$((n % 20))
        svcctl list | awk '/^(ufs|ext4)/ { print $1, $3 }'";
    let run = system.run().path("--disk", &disk.path).guest(&["sh", "-ec", script])?;
    run.exits(0)?.prints("ufshcd 4\nufs 5\next4 1\n")?;
    disk.check()
}

/// The disk is so slow that each kill finds a request under way, and the next twin starts before its end.
fn outlived(system: &System) -> Result<()> {
    let disk = Disk::new(8)?;
    let slow = ["-set", "drive.vd0.throttling.iops-total=5"].map(|it| format!("--qemu-arg={it}"));
    let script = "cd /data; (for n in 1 2 3; do seq $n 9000 >$n; sync; done) &
        for kill in 1 2 3 4 5 6; do sleep 0.3; svcctl kill ufs >&2; done
        wait $!; cd /; umount /data; mount /dev/sda /data
        for n in 1 2 3; do seq $n 9000 | cmp - /data/$n; done
        svcctl log ufshcd | grep -c resetting || true";
    let run = system.run().path("--disk", &disk.path).args(slow).guest(&["sh", "-ec", script])?;
    run.exits(0)?.prints("0\n")?;
    disk.check()
}

fn make_fat(image: &Path) -> Result<()> {
    let mut mkfs = Command::new(setup::system_tool("mkfs.fat", "dosfstools")?);
    tool::output(mkfs.args(["-F", "32", "-C"]).arg(image).arg("65536")).map(drop)
}

fn vfat(system: &System) -> Result<()> {
    let folder = TempDir::new()?;
    let image = folder.path().join("fat.img");
    make_fat(&image)?;
    let run = system.run_long().path("--disk", &image).copy(&guest::file("storage/fat.sh"), "/");
    run.guest(&["sh", "-e", "/fat.sh"])?.exits(0)?;
    let mut fsck = Command::new(setup::system_tool("fsck.fat", "dosfstools")?);
    let report = tool::output(fsck.arg("-n").arg(&image))?;
    ensure!(report.lines().count() == 2, "fsck.fat says:\n{report}");
    let mut mtype = Command::new(setup::host_tool("mtype", "mtools")?);
    let text = tool::output(mtype.arg("-i").arg(&image).arg("::/Folder/A long name.text"))?;
    ensure!(
        text.lines().map(str::parse).eq((1..=900_000u32).map(Ok)),
        "mtools reads something else"
    );
    Ok(())
}

fn vfat_killed(system: &System) -> Result<()> {
    let folder = TempDir::new()?;
    let image = folder.path().join("fat.img");
    make_fat(&image)?;
    let script = "echo kept >/data/file; sync; svcctl kill vfat >&2; touch /data/new 2>&1
        umount /data && mount -t vfat /dev/vda /data && cat /data/file";
    let run = system.run().path("--disk", &image).shell(script)?.exits(0)?;
    run.prints("touch: /data/new: Input/output error\nkept\n").map(drop)
}

fn memory(system: &System) -> Result<()> {
    let disk = Disk::new(8)?;
    let run = system.run().path("--disk", &disk.path).args(["--nic", "eth0=user"]);
    let run = run.shell("svcctl stats | grep -E '^frames.of.(nvme|e1000e)'")?.exits(0)?;
    println!("{}", run.text());
    let kib = |line: &str| Some(4 * line.split_whitespace().nth(1)?.parse::<u64>().ok()?);
    let sizes: Vec<_> = run.text().lines().filter_map(kib).collect();
    run.check(
        sizes.len() == 2 && sizes.iter().all(|kib| (6 << 10..MOST_KIB).contains(kib)),
        "too large",
    )
}

/// A third container has the watchdog's device, and no driver for it.
fn failures(system: &System) -> Result<()> {
    let (disk, folder) = (Disk::new(8)?, TempDir::new()?);
    let tables = "machine.extras = [\"i6300esb\"]
        [services.lost]
        calls = [\"devices\"]
        devices = [\"8086:25ab\"]
        linux.config = [\"BLK_DEV_NVME\"]";
    let run = system.extended(&folder.path().join("board.toml"), tables)?.run();
    let script =
        "svcctl fault nvme panic >&2; svcctl fault e1000e hang >&2; echo kept >/data/file; sync
        until svcctl list | grep -q '^lost process [0-9]* failed'; do sleep 1; done
        ping -qc 1 -w 60 10.0.2.2 >&2; svcctl log lost | grep -c 'no driver of this container'
        svcctl list | awk '$3 != 1 { print $1, $3 }'";
    let run = run
        .path("--disk", &disk.path)
        .args(["--nic", "eth0=user"])
        .guest(&["sh", "-ec", script])?;
    run.exits(0)?.prints("10\nnvme 2\ne1000e 2\nlost 10\n")?;
    disk.check()
}

fn refusals(system: &System) -> Result<()> {
    let folder = TempDir::new()?;
    let file = folder.path().join("board.toml");
    for (symbol, refusal, fix) in [
        ("BLK_DEV_NVM", "Linux 6.12 has no Kconfig symbol `BLK_DEV_NVM`", "`BLK_DEV_NVME`?"),
        ("SATA_AHCI", "Kconfig makes `SATA_AHCI` n, not y", "depends on"),
    ] {
        system.extended(&file, &format!("services.nvme.linux.config = [\"{symbol}\"]"))?;
        let run = Xtask::new("check").path("--board", &file).finish()?.exits(125)?;
        run.logs(&format!("board.toml:2: {refusal}"))?.logs(fix)?;
    }
    Ok(())
}
