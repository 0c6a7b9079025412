//! What programs see when a service is killed, hangs, or keeps on dying.

use crate::{Set, Suite, disk::Disk, system::System};
use anyhow::{Result, ensure};
use mortise::{arch::Arch, setup};
use std::{fs, process::Command};

pub fn add(suite: &mut Suite) {
    let mut add = |name, quick: System, test: fn(&System) -> Result<()>| {
        let others = System::boards().filter(|system| system.label != quick.label);
        suite.add_on(Set::Full, others, name, test);
        suite.add_on(Set::Default, [quick], name, test);
    };
    let x86 = Arch::X86_64;
    add("kills_are_listed_and_never_count_as_failures", System::fast(x86), kills);
    add("the_watchdog_ends_a_spin_and_a_deadlock", System::isolated(x86), |system| {
        hangs(
            system,
            &[("spin", "a call ran for 5 s"), ("deadlock", "its locks are in a deadlock")],
        )
    });
    add("a_crash_loop_is_given_up", System::fast(x86), crash_loop);
    add("the_death_of_fs_reboots_with_the_disk_consistent", System::fast(x86), |system| {
        reboot(system, "fs")
    });
    suite.add_on(Set::Full, [System::fast(x86)], "the_watchdog_ends_an_endless_sleep", |system| {
        hangs(system, &[("sleep", "a call slept for 60 s")])
    });
    for vital in ["mem", "proc", "supervisor"] {
        let name = format!("the_death_of_{vital}_reboots_with_the_disk_consistent");
        suite.add_on(Set::Full, System::boards(), &name, move |system| reboot(system, vital));
    }
}

fn kills(system: &System) -> Result<()> {
    let script = "for round in $(seq 15); do svcctl kill pipe > /dev/null; done
        svcctl list | grep '^pipe ' | cut -d ' ' -f 3-
        svcctl log pipe | grep -c 'restarted pipe as generation'
        svcctl log | grep -c 'in a row' || true";
    let run = system.run().guest(&["sh", "-ec", script])?.exits(0)?;
    run.prints("16 up pipe killed: asked for by svcctl\n15\n0\n").map(drop)
}

/// Each of `kinds` is a way to hang, and the cause that is then given.
fn hangs(system: &System, kinds: &[(&str, &str)]) -> Result<()> {
    let (mut script, mut expected) = (String::new(), String::new());
    for (kind, cause) in kinds {
        script += &format!("svcctl fault pipe hang {kind} > /dev/null\n");
        script += "svcctl list | grep '^pipe ' | cut -d ' ' -f 4-\n";
        expected += &format!("up pipe hung: {cause}\n");
    }
    system.run().guest(&["sh", "-ec", &script])?.exits(0)?.prints(expected).map(drop)
}

fn crash_loop(system: &System) -> Result<()> {
    let script = "while svcctl fault pipe panic > /dev/null; do :; done
        svcctl list > /tmp/list
        awk '$1 == \"pipe\" { print $3, $4 }' /tmp/list
        mkfifo /tmp/fifo
        cat /tmp/fifo 2>&1";
    let run = system.run().shell(script)?.exits(1)?;
    run.prints("10 failed\ncat: can't open '/tmp/fifo': Input/output error\n")?
        .logs("pipe failed 2 times in a row; waiting 100 ms")?
        .logs("pipe failed 10 times in a row; giving up")
        .map(drop)
}

/// Kills `vital` while files are being written.
fn reboot(system: &System, vital: &str) -> Result<()> {
    let disk = Disk::new(64)?;
    let script = format!(
        "cd /data; echo kept > synced; sync
        while :; do seq 3000 > new; mv new file$((count++ % 50)); sync file0; done &
        until [ -e file20 ]; do sleep 0.1; done
        svcctl kill {vital}"
    );
    let run = system.run().path("--disk", &disk.path).shell(&script)?.exits(125)?;
    run.logs(&format!("{vital} killed: asked for by svcctl"))?.logs("rebooting: ")?;
    let mut replay = Command::new(setup::e2fsprogs("e2fsck")?);
    mortise::tool::run(replay.args(["-p", "-E", "journal_only"]).arg(&disk.path))?;
    disk.check()?;
    ensure!(fs::read(disk.dump()?.join("synced"))? == b"kept\n", "a synced file is lost");
    Ok(())
}
