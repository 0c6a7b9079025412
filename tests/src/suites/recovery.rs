//! What programs see when a service is killed, hangs, or keeps on dying.

use super::network::free_port;
use crate::{Set, Suite, disk::Disk, guest, running::Running, system::System};
use anyhow::{Result, ensure};
use mortise::{arch::Arch, setup};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::{fs, process::Command, thread};
use tempfile::TempDir;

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
    add("descriptors_fail_or_come_back", System::fast(x86), descriptors);
    add("a_connection_outlasts_ten_kills_of_the_nic_driver", System::fast(x86), transfer);
    add("httpd_serves_again_after_net_is_killed", System::fast(x86), |system| {
        server(system, &[], &["httpd", "-h", "/var/www/html"])
    });
    suite.add_on(
        Set::Full,
        System::containers(),
        "a_connection_outlasts_ten_kills_of_the_nic_driver",
        transfer,
    );
    suite.add_on(Set::Full, System::boards(), "nginx_serves_again_after_net_is_killed", |system| {
        server(system, &["--packages", "nginx-light"], &["nginx"])
    });
    suite.add_on(Set::Full, [System::fast(x86)], "loopback_outlives_the_nic_driver", given_up);
    suite.add_on(Set::Full, [System::isolated(x86)], "a_lying_service_harms_no_bystander", liar);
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

fn descriptors(system: &System) -> Result<()> {
    let program = guest::compile("restarts", system.arch)?;
    system.run().copy(&program, "/program").guest(&["/program"])?.exits(0).map(drop)
}

/// Sends 20 MiB to the guest, which sends them back.
fn transfer(system: &System) -> Result<()> {
    let port = free_port()?;
    let run = system.run().args(["--forward", &format!("{port}:80")]);
    let [_, driver] = system.drivers;
    let script = &format!(
        "nc -l -p 80 -e sh /echo.sh {driver} &
        until netstat -ltn | grep -q ':80 '; do sleep 0.1; done
        echo ready; wait; cat
        svcctl list | awk '$1 ~ /^({driver}|net)$/ {{ print $1, $3 }}'"
    );
    let run = run.copy(&guest::file("network/echo.sh"), "/echo.sh");
    let sent: Vec<u8> = (0..5u32 << 20).flat_map(u32::to_le_bytes).collect();
    let lines = Running::until_ready(&run.args(["--", "sh", "-c", script]))?.finish(|| {
        let (guest, mut echo) = (&TcpStream::connect((Ipv4Addr::LOCALHOST, port))?, Vec::new());
        thread::scope(|scope| {
            scope.spawn(|| {
                { guest }.write_all(&sent).and_then(|()| guest.shutdown(Shutdown::Write))
            });
            { guest }.read_to_end(&mut echo)
        })?;
        ensure!(echo == sent, "the echo is wrong, and has {} bytes", echo.len());
        Ok(())
    })?;
    ensure!(lines == [&format!("{driver} 11"), "net 1"], "the generations are {lines:?}");
    Ok(())
}

fn server(system: &System, options: &[&str], command: &[&str]) -> Result<()> {
    let port = free_port()?;
    let run = system.run().args(options).args(["--forward", &format!("{port}:80")]);
    let run = run.copy(&guest::file("servers/outlast.sh"), "/script");
    let running = Running::until_ready(&run.args(["--", "sh", "-e", "/script"]).args(command))?;
    let fetch = || {
        let (mut guest, mut page) =
            (TcpStream::connect((Ipv4Addr::LOCALHOST, port))?, String::new());
        guest.write_all(b"GET /page HTTP/1.0\r\n\r\n")?;
        guest.read_to_string(&mut page)?;
        ensure!(page.ends_with("\r\n\r\nserved\n"), "the answer is {page:?}");
        Ok(())
    };
    running.finish(fetch).map(drop)
}

/// First the driver is given up, and then `net`.
fn given_up(system: &System) -> Result<()> {
    let script = "give_up() { while svcctl fault $1 panic > /dev/null 2>&1; do :; done; }
        fetch() { wget -qO- http://127.0.0.1/page 2>&1; }
        echo served > /tmp/page; httpd -h /tmp
        give_up virtio-net; fetch
        svcctl kill net > /dev/null; fetch; ls /sys/class/net
        give_up net; fetch";
    let run = system.run().args(["--nic", "eth0=user"]).shell(script)?;
    run.prints("served\nserved\nlo\nwget: socket: Input/output error\n").map(drop)
}

fn liar(system: &System) -> Result<()> {
    let (folder, program) = (TempDir::new()?, guest::compile("deceived", system.arch)?);
    let path = serde_json::to_string(&mortise::workspace().join("tests/services/liar"))?;
    let service = format!("services.net = {{ path = {path}, calls = [] }}");
    let run = system.extended(&folder.path().join("a.toml"), &service)?.run();
    let script = "/program >&2 && svcctl list | awk '$3 != 1 || $4 != \"up\"'";
    run.copy(&program, "/program").shell(script)?.exits(0)?.prints("").map(drop)
}
