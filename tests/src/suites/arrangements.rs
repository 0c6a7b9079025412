//! The four arrangements in `examples`: each at work, and with no authority to spare.

use super::network::free_port;
use crate::{Set, Suite, disk::Disk, running::Running, system::System};
use anyhow::{Context, Result, ensure};
use mortise::arch::Arch;
use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream},
    time::SystemTime,
};
use tempfile::TempDir;

/// An example, a test of it, and for each of its own components the line that [`authority`] gives.
type Arrangement = (&'static str, fn(&System) -> Result<()>, &'static [&'static str]);

const ARRANGEMENTS: [Arrangement; 4] = [
    (
        "unikernel",
        unikernel,
        &[
            "clock in net: grants -; devices -; calls net; called by -",
            "net in net: grants -; devices -; calls proc, virtio-net; called by clock, runner",
            "virtio-net in net: grants frames; devices 1af4:1041, 1af4:1000; calls devices; called by net",
        ],
    ),
    (
        "trusted-service",
        trusted_service,
        &[
            "keys in keys: grants -; devices -; calls -; called by alice, bob",
            "alice in alice: grants -; devices -; calls keys; called by -",
            "bob in bob: grants -; devices -; calls keys; called by -",
        ],
    ),
    (
        "network-stack",
        network_stack,
        &[
            "net in net: grants -; devices -; calls proc, virtio-net; called by linux",
            "virtio-net in net: grants frames; devices 1af4:1041, 1af4:1000; calls devices; called by net",
        ],
    ),
    (
        "layered-storage",
        layered_storage,
        &[
            "fs in fs: grants frames, root; devices -; calls proc, ext4, virtio-blk; called by mem, linux",
            "ext4 in ext4: grants -; devices -; calls virtio-blk; called by fs",
            "virtio-blk in virtio-blk: grants frames; devices 1af4:1042, 1af4:1001; calls devices; called by ext4, fs",
        ],
    ),
];

pub fn add(suite: &mut Suite) {
    for (name, test, expected) in ARRANGEMENTS {
        let systems = Arch::ALL.map(|arch| System::portable_example(name, arch));
        suite.add_on(Set::Full, systems, name, move |system| {
            test(&system.adapted(TempDir::new()?.path(), "")?)
        });
        suite.add(Set::Default, &format!("{name}::has_least_authority"), move || {
            let check =
                System::portable_example(name, Arch::X86_64).xtask("check").finish()?.exits(0)?;
            let found = authority(&check.text(), expected)?;
            check.check(found == expected, &format!("its components are {found:#?}"))
        });
    }
}

/// The rows of the table in `report` whose title starts with `title`.
fn table<'a>(report: &'a str, title: &str) -> Vec<Vec<&'a str>> {
    let rows = report.lines().skip_while(|line| !line.starts_with(title)).skip(2);
    let cells = |row: &'a str| row.split("  ").map(str::trim).filter(|it| !it.is_empty()).collect();
    rows.take_while(|row| !row.is_empty()).map(cells).collect()
}

/// What `check` says of the service that starts each of `lines`. Each must be in a process, and all
/// that share one must be among them.
fn authority(report: &str, lines: &[&str]) -> Result<Vec<String>> {
    let (places, powers) = (table(report, "Placement"), table(report, "Authority"));
    let names: Vec<_> = lines.iter().filter_map(|line| line.split(' ').next()).collect();
    let unit = |row: &[&str]| if row[2] == "-" { row[0] } else { row[2] }.to_owned();
    let describe = |name: &&str| {
        let index =
            places.iter().position(|row| row[0] == *name).context("a service is missing")?;
        let (home, [_, grants, devices, calls]) =
            (unit(&places[index]), powers[index][..].try_into()?);
        ensure!(places[index][1] == "process", "{name} is not in a process");
        let stranger = places.iter().find(|row| unit(row) == home && !names.contains(&row[0]));
        ensure!(stranger.is_none(), "{name} shares its process with {stranger:?}");
        let callers = powers.iter().filter(|row| row[3].split(", ").any(|callee| callee == *name));
        let callers = callers.map(|row| row[0]).collect::<Vec<_>>().join(", ");
        let callers = if callers.is_empty() { "-" } else { &callers };
        Ok(format!(
            "{name} in {home}: grants {grants}; devices {devices}; calls {calls}; called by {callers}"
        ))
    };
    names.iter().map(describe).collect()
}

/// Boots `system` to run `command` on the input `orders`. Once that has printed a line, this sends
/// `request` to the guest's `port`, and returns the answer.
fn ask(
    system: &System,
    port: u16,
    command: &[&str],
    orders: &str,
    request: &[u8],
) -> Result<String> {
    let (own, mut answer) = (free_port()?, String::new());
    let run = system.run().args(["--forward", &format!("{own}:{port}"), "--"]).args(command);
    Running::until_answered(&run, orders)?.finish(|| {
        let mut guest = TcpStream::connect((Ipv4Addr::LOCALHOST, own))?;
        guest.write_all(request)?;
        Ok(guest.read_to_string(&mut answer).map(drop)?)
    })?;
    Ok(answer)
}

fn unikernel(system: &System) -> Result<()> {
    let answer = ask(system, 1313, &["svcctl", "shell"], "list\n", b"")?;
    let (theirs, ours) = (answer.trim_end().parse()?, SystemTime::UNIX_EPOCH.elapsed()?.as_secs());
    ensure!(ours.abs_diff(theirs) < 3600, "the guest's date is {theirs}, and the host's {ours}");
    Ok(())
}

fn trusted_service(system: &System) -> Result<()> {
    let orders = b"fault alice stray-read keys\nkill bob\nlog\n";
    let run = system.run().input(orders).guest(&["svcctl", "shell"])?.exits(0)?;
    let log = run.text();
    let signature = |client: &str, age: &str| {
        let start = format!("{client}: signed with its {age} key: ");
        log.lines().find_map(|line| Some(line.split_once(&start)?.1))
    };
    let [alice, bob] = ["alice", "bob"].map(|client| signature(client, "new"));
    run.check(alice.is_some() && bob.is_some() && alice != bob, "the keys do not differ")?;
    let again = ["alice", "bob"].map(|client| signature(client, "old"));
    run.check(again == [alice, bob], "a client that died has lost its key, or got the other's")
}

/// The stack and its driver die together, and the server's socket comes back with them.
fn network_stack(system: &System) -> Result<()> {
    let script = "set -e; echo hello >/tmp/page
        until netstat -ltn | grep -q ':8000 '; do sleep 0.1; done
        svcctl kill virtio-net >&2; svcctl list | grep -q '^net process 2 up'
        echo ready; cat";
    let answer = ask(system, 8000, &["sh", "-c", script], "", b"GET /page HTTP/1.0\r\n\r\n")?;
    ensure!(answer.ends_with("\r\n\r\nhello\n"), "the answer is {answer:?}");
    Ok(())
}

/// Each layer dies alone, under a file that stays open.
fn layered_storage(system: &System) -> Result<()> {
    let disk = Disk::new(32)?;
    let script = "set -e; exec 3>/data/log
        for layer in virtio-blk ext4; do echo $layer >&3; svcctl kill $layer >&2; sync; done
        svcctl list | grep -E '^(fs|ext4|virtio-blk|net) ' | cut -d' ' -f1,3 | sort
        nc -l -p 80 2>&1 | grep -o 'not supported'";
    let run = |script| system.run().path("--disk", &disk.path).shell(script)?.exits(0);
    run(script)?.prints("ext4 2\nfs 1\nvirtio-blk 2\nnot supported\n")?;
    run("cat /data/log")?.prints("virtio-blk\next4\n")?;
    disk.check()
}
