//! Debian's servers, with clients on the host.
//!
//! Each has a script in `tests/guest/servers`, which says `ready`, serves until its input ends, and
//! then checks what it can from within.

use super::network::{everywhere, free_port};
use crate::{Set, Suite, disk::Disk, guest, running::Running, system::System, xtask::Xtask};
use anyhow::{Context, Result, ensure};
use mortise::{arch::Arch, setup::host_tool, tool};
use std::{fs, path::Path, process::Command};
use tempfile::TempDir;

/// How long a client may take, in seconds. It ends a hang.
const CLIENT_LIMIT: &str = "1200";

pub fn add(suite: &mut Suite) {
    suite.add_on(Set::Full, everywhere().chain(System::containers()), "nginx", nginx);
    suite.add_on(Set::Full, everywhere(), "apache", |system| {
        let (run, port) = server(system, "apache", "apache2", 80)?;
        serve(run, || wrk(port))
    });
    suite.add_on(Set::Full, everywhere(), "redis", redis);
    suite.add_on(Set::Full, everywhere(), "ssh", ssh);
    let x86 = everywhere().filter(|system| system.arch == Arch::X86_64);
    suite.add_on(Set::Full, x86, "mariadb", mariadb);
}

/// A run of `servers/NAME.sh`, and the host's port that leads to `guest_port`.
fn server(system: &System, name: &str, packages: &str, guest_port: u16) -> Result<(Xtask, u16)> {
    let port = free_port()?;
    let run = system.run_long().args([
        "--packages",
        packages,
        "--forward",
        &format!("{port}:{guest_port}"),
    ]);
    Ok((run.copy(&guest::file(&format!("servers/{name}.sh")), "/script"), port))
}

fn serve(run: Xtask, clients: impl FnOnce() -> Result<()>) -> Result<()> {
    Running::until_ready(&run.args(["--", "sh", "-e", "/script"]))?.finish(clients).map(drop)
}

fn client(name: &str, package: &str) -> Result<Command> {
    let mut command = Command::new("timeout");
    command.arg(CLIENT_LIMIT).arg(host_tool(name, package)?);
    Ok(command)
}

/// A file in which no part is like another.
fn write_noise(file: &Path, bytes: usize) -> Result<Vec<u8>> {
    let words = (0..bytes as u64 / 8).map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let noise: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
    Ok(fs::write(file, &noise).map(|()| noise)?)
}

fn nginx(system: &System) -> Result<()> {
    let (folder, disk) = (TempDir::new()?, TempDir::new()?);
    let noise = write_noise(&disk.path().join("large"), 100_000_000)?;
    let disk = Disk::with(256, &["-t", "ext4", "-d", &disk.path().to_string_lossy()])?;
    let (run, port) = server(system, "nginx", "nginx-light", 80)?;
    serve(run.path("--disk", &disk.path), || {
        let (mut curl, fetched) = (client("curl", "curl")?, folder.path().join("fetched"));
        curl.args(["-q", "--fail", "--no-progress-meter", "--noproxy", "*", "--output"])
            .arg(&fetched);
        tool::run(curl.arg(format!("http://127.0.0.1:{port}/large")))?;
        ensure!(fs::read(fetched)? == noise, "the file has changed on its way");
        wrk(port)
    })
}

/// How long an answer takes depends on the host, so the time-out is longer than the run.
fn wrk(port: u16) -> Result<()> {
    let mut wrk = client("wrk", "wrk")?;
    wrk.args(["--threads=1", "--connections=200", "--duration=15s", "--timeout=30s"]);
    let report = tool::output(wrk.arg(format!("http://127.0.0.1:{port}/")))?;
    println!("{report}");
    let requests = report
        .lines()
        .find_map(|line| line.split_once(" requests in ")?.0.trim().parse::<u32>().ok());
    let has_errors = report.contains("Socket errors") || report.contains("Non-2xx");
    ensure!(!has_errors && requests.is_some_and(|count| count > 0), "wrk says:\n{report}");
    Ok(())
}

fn redis(system: &System) -> Result<()> {
    let (run, port) = server(system, "redis", "redis-server", 6379)?;
    let benchmark = |options: &[&str]| -> Result<_> {
        let mut command = client("redis-benchmark", "redis-tools")?;
        command.args(["-h", "127.0.0.1", "-p", &port.to_string(), "--csv"]).args(options);
        Ok(command)
    };
    serve(run, || {
        let report = tool::output(&mut benchmark(&["-n", "200"])?)?;
        println!("{report}");
        ensure!(report.contains("\"MSET (10 keys)\""), "redis-benchmark stopped early:\n{report}");
        // The script saves once it has a thousand keys, and then stores `saved`.
        let ask = || {
            let mut command = client("redis-cli", "redis-tools")?;
            tool::output(command.args([
                "-h",
                "127.0.0.1",
                "-p",
                &port.to_string(),
                "exists",
                "saved",
            ]))
        };
        while ask()?.trim() != "1" {
            tool::output(&mut benchmark(&[
                "-n", "1500", "-r", "100000", "-d", "100", "-t", "set",
            ])?)?;
        }
        Ok(())
    })
}

fn ssh(system: &System) -> Result<()> {
    let folder = TempDir::new()?;
    let [key, sent, back] = ["key", "sent", "back"].map(|name| folder.path().join(name));
    let mut keygen = client("ssh-keygen", "openssh-client")?;
    tool::run(keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(&key))?;
    let noise = write_noise(&sent, 4 << 20)?;
    let (run, port) = server(system, "ssh", "openssh-server", 22)?;
    let connect = |name| -> Result<_> {
        let mut command = client(name, "openssh-client")?;
        command.args(["-F", "none", "-i"]).arg(&key).arg(format!("-oPort={port}"));
        command.args([
            "-oBatchMode=yes",
            "-oIdentitiesOnly=yes",
            "-oIdentityAgent=none",
            "-oLogLevel=error",
        ]);
        command.args(["-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]);
        Ok(command)
    };
    serve(run.copy(&key.with_extension("pub"), "/key.pub"), || {
        let session = "id -un; pwd; tty; stat -c %U $(tty); echo to the terminal >/dev/tty";
        let said = tool::output(connect("ssh")?.args(["-tt", "ada@127.0.0.1", session]))?;
        let expected = ["ada", "/home/ada", "/dev/pts/0", "ada", "to the terminal"];
        ensure!(said.lines().eq(expected), "the session says {said:?}");
        tool::run(connect("scp")?.arg(&sent).arg("ada@127.0.0.1:copy"))?;
        tool::run(connect("scp")?.arg("ada@127.0.0.1:copy").arg(&back))?;
        ensure!(fs::read(&back)? == noise, "the file has changed on its way");
        Ok(())
    })
}

fn mariadb(system: &System) -> Result<()> {
    let disk = Disk::new(1024)?;
    let (run, port) = server(system, "mariadb", "mariadb-server", 3306)?;
    let sysbench = |step| {
        let mut command = client("sysbench", "sysbench")?;
        command.args([
            "oltp_read_write",
            "--mysql-host=127.0.0.1",
            &format!("--mysql-port={port}"),
        ]);
        command.args([
            "--tables=2",
            "--table-size=2000",
            "--threads=4",
            "--events=200",
            "--time=0",
        ]);
        tool::output(command.arg(step))
    };
    serve(run.path("--disk", &disk.path), || {
        sysbench("prepare")?;
        let report = sysbench("run")?;
        println!("{report}");
        let count =
            report.split("transactions:").nth(1).and_then(|rest| rest.split_whitespace().next());
        ensure!(count.context("sysbench has no report")? == "200", "sysbench says:\n{report}");
        Ok(())
    })?;
    disk.check()?;
    let (again, _) = server(system, "mariadb", "mariadb-server", 3306)?;
    let expected = "sbtest.sbtest1 check status OK\nsbtest.sbtest2 check status OK\n2000\n2000\n";
    again
        .path("--disk", &disk.path)
        .guest(&["sh", "-e", "/script", "check"])?
        .exits(0)?
        .prints(expected)?;
    disk.check()
}
