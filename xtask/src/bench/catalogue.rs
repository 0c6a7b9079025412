//! Every row.
//!
//! Where one of LMbench's tests runs for whole guest seconds whatever it is told, the same operation
//! from `operations/` stands in for it, under a name of its own. Files are in a tmpfs.

use super::row::{Group, Reading, Row, Setup, Unit};
use super::stream::{self, Direction};
use std::fmt::Display;

const KIB: u32 = 1024;
const MIB: u32 = 1024 * KIB;
/// For the rows that grow with the size of memory.
const SMALL_MEMORY_MIB: u32 = 256;

/// Few repetitions, since a count of instructions hardly varies.
const LMBENCH_OPTIONS: &str = "-N 3";
const LMBENCH_FILE: &str = "dd if=/dev/zero of=/tmp/file bs=64k count=128 2>/dev/null";
/// `lat_proc` prints a time even if this program is missing or cannot be run.
const LMBENCH_HELLO: &str = "mkdir -p /var/tmp/lmbench; cp /lmbench/hello /var/tmp/lmbench; sync
    sh -c /var/tmp/lmbench/hello | grep -q 'Hello world'";

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for (group, list) in [
        (Group::Paper, paper()),
        (Group::Lmbench, more_lmbench()),
        (Group::Operations, operations()),
        (Group::Operations, rings()),
        (Group::Applications, applications()),
        (Group::System, system()),
        (Group::Cores, cores()),
        (Group::Drivers, super::drivers::rows()),
        (Group::Experiments, experiments()),
        (Group::Experiments, storage_restarts()),
        (Group::Experiments, tee()),
    ] {
        rows.extend(list.into_iter().map(|row| Row { group, ..row }));
    }
    rows
}

fn row(name: &str, script: impl Into<String>, reading: Reading) -> Row {
    let (name, script, setup) = (name.to_owned(), script.into(), Setup::default());
    let group = Group::Operations;
    Row { name, group, family: None, versus: None, setup, script, reading, is_difference: false }
}

/// `count` repeats of one of the operations in `operations/`. Most take a size as `argument`.
pub fn operation(name: &str, operation: &str, count: u32, argument: impl Display) -> Row {
    let script = format!("/operations repeat {operation} {count} '{argument}'");
    row(name, script, Reading::Counted(count))
}

/// One of LMbench's tests, named by its command.
fn lmbench(command: &str, output: &'static str, unit: Unit) -> Row {
    let (program, arguments) = command.split_once(' ').unwrap_or((command, ""));
    let script = format!(
        "cd /tmp; export ENOUGH=10000 TIMING_O=0 LOOP_O=0
        /operations run /lmbench/{program} {LMBENCH_OPTIONS} {arguments}"
    );
    let setup = Setup { packages: &["dash", "libtirpc3"], has_lmbench: true, ..Setup::default() };
    row(command, script, Reading::Printed(output, unit)).on(setup).family(command)
}

fn latency(command: &str, output: &'static str) -> Row {
    lmbench(command, output, Unit::Microseconds)
}

fn bandwidth(command: &str) -> Row {
    lmbench(command, "* {}", Unit::MegabytesPerSecond).named(&format!("{command}, per KiB"))
}

impl Row {
    fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    fn family(self, family: &str) -> Self {
        Self { family: Some(family.to_owned()), ..self }
    }

    /// It does not enter the OS, so it has no place in a mean.
    fn outside_the_os(self) -> Self {
        Self { family: None, ..self }
    }

    fn difference(self) -> Self {
        Self { is_difference: true, ..self }
    }

    fn after(self, preparation: &str) -> Self {
        Self { script: format!("{preparation}\n{}", self.script), ..self }
    }

    fn on(self, setup: Setup) -> Self {
        Self { setup, ..self }
    }

    /// Runs `command` on the 8 MiB in `/tmp/file`.
    fn with_file(self) -> Self {
        Self { script: format!("{LMBENCH_FILE}\n{} /tmp/file", self.script), ..self }
    }
}

fn paper() -> Vec<Row> {
    let two_cores = Setup { cores: Some(2), ..Setup::default() };
    let trips = |protocol: &str| {
        let trip = |size: &str, bytes| {
            let name = format!("{protocol} round trip, {size}");
            operation(&name, &format!("{protocol}-trip"), 500, bytes).family(protocol)
        };
        let across = trip("1 KiB, two cores", KIB).on(two_cores);
        [trip("16 bytes", 16), trip("1 KiB", KIB), trip("16 KiB", 16 * KIB), across]
    };
    let transfer = |kind: &str| {
        let name = format!("{kind} transfer, per KiB");
        operation(&name, &format!("{kind}-transfer"), 16 * KIB, 64 * KIB).family(&name)
    };
    let process = |kind: &str, output| latency(&format!("lat_proc {kind}"), output);

    let mut rows = vec![latency("lat_unix", "AF_UNIX sock stream latency: {} microseconds")];
    rows.extend(["tcp", "udp"].into_iter().flat_map(trips));
    rows.extend(["tcp", "unix", "pipe"].map(transfer));
    let copies = ["bcopy", "frd", "fcp", "fwr"].map(|kind| bandwidth(&format!("bw_mem 8m {kind}")));
    rows.extend(copies.map(Row::outside_the_os));
    rows.extend([
        bandwidth("bw_file_rd 8m io_only").with_file(),
        bandwidth("bw_mmap_rd 8m mmap_only").with_file().outside_the_os(),
        latency("lat_mmap 8m", "* {}").with_file(),
        latency("lat_pagefault", "Pagefaults on * {} microseconds").with_file(),
        latency("lat_ctx -s 16 8", "\"size=16k * 8 {}").difference(),
        operation("pipe round trip", "pipe-trip", 2_000, 1).family("pipe"),
        process("fork", "Process fork+exit: {} microseconds"),
        process("exec", "Process fork+execve: {} microseconds").after(LMBENCH_HELLO),
        process("shell", "Process fork+/bin/sh -c: {} microseconds").after(LMBENCH_HELLO),
        operation("thread create+join", "thread", 500, 0).family("thread"),
    ]);
    rows
}

fn more_lmbench() -> Vec<Row> {
    let simple = |call: &str| latency(&format!("lat_syscall {call}"), "Simple * {} microseconds");
    let files = |size: &str, verb: &str, output| {
        let row = lmbench(&format!("lat_fs -s {size} /tmp"), output, Unit::PerSecond);
        row.named(&format!("lat_fs {size} {verb}")).family(verb)
    };
    vec![
        simple("null"),
        simple("read"),
        simple("write"),
        simple("stat").with_file(),
        simple("fstat").with_file(),
        simple("open").with_file(),
        latency("lat_select -n 100 file", "Select on 100 fd's: {} microseconds"),
        latency("lat_sig install", "Signal handler installation: {} microseconds"),
        latency("lat_sig catch", "Signal handler overhead: {} microseconds").difference(),
        latency("lat_sig prot", "Protection fault: {} microseconds").with_file().difference(),
        files("1k", "create", "1k * {} *"),
        files("10k", "create", "10k * {} *"),
        files("1k", "delete", "1k * * {}"),
        files("10k", "delete", "10k * * {}"),
    ]
}

fn anonymous_fault() -> Row {
    operation("anonymous fault", "write-fault", 8_192, 4 * MIB)
}

fn anonymous_read_fault() -> Row {
    operation("anonymous read fault", "read-fault", 8_192, 4 * MIB)
}

fn file_write_fault() -> Row {
    operation("file write fault", "file-write-fault", 4_096, 4 * MIB)
}

fn append() -> Row {
    operation("tmpfs 4 KiB append", "append", 4_096, 4 * MIB)
}

fn epoll() -> Row {
    operation("epoll_wait", "epoll", 10_000, 0)
}

fn operations() -> Vec<Row> {
    vec![
        operation("null syscall", "null", 20_000, 0),
        operation("read", "read", 10_000, 0),
        operation("write", "write", 10_000, 0),
        operation("stat", "stat", 4_000, 0),
        operation("open+close", "open", 4_000, 0),
        operation("signal caught", "signal", 4_000, 0),
        epoll(),
        operation("unix round trip", "unix-trip", 2_000, 1),
        anonymous_fault(),
        anonymous_read_fault(),
        operation("file fault, per page", "file-fault", 16_384, 8 * MIB),
        file_write_fault(),
        append(),
        operation("file read, per KiB", "read-file", 32 * KIB, 8 * MIB),
        operation("cached 4 KiB read", "read-page", 4_000, MIB),
        operation("pipe write+read", "own-pipe", 4_000, 0),
        operation("fork", "fork", 100, 0),
        operation("fork+exec", "exec", 60, 0),
    ]
}

/// Each is the cost of one request. With `SQPOLL` that includes the spinning of both cores.
fn rings() -> Vec<Row> {
    let on_disk = Setup { has_disk: true, ..Setup::default() };
    vec![
        operation("io_uring no-op, depth 32", "ring-nop", 32_000, 32).on(on_disk),
        operation("io_uring 4 KiB read, depth 32", "ring-read", 16_000, 32).on(on_disk),
        operation("io_uring 4 KiB read, SQPOLL, depth 4", "polled-ring-read", 8_000, 4)
            .on(Setup { cores: Some(2), ..on_disk }),
    ]
}

/// A row whose script is a file in `scripts/`, which is told the `count` of its operations.
macro_rules! scripted {
    ($name:expr, $file:literal, $count:expr, $packages:expr) => {
        row($name, include_str!(concat!("scripts/", $file)), Reading::Counted($count))
            .after(&format!("count={}", $count))
            .on(Setup { packages: $packages, ..Setup::default() })
    };
}

fn applications() -> Vec<Row> {
    const TOOLS: &[&str] = &["gcc", "libc6-dev", "python3", "sqlite3"];
    const SERVERS: &[&str] = &["apache2-utils", "iperf3", "nginx-light", "redis-server"];
    let through_nic = |name, direction| {
        let setup = Setup { packages: SERVERS, stream: Some(direction), ..Setup::default() };
        row(name, stream::SERVER, Reading::Transfer).on(setup)
    };
    vec![
        scripted!("sqlite, per transaction", "sqlite.sh", 300, TOOLS),
        scripted!("gcc build", "gcc.sh", 1, TOOLS),
        scripted!("python start-up", "python.sh", 1, TOOLS),
        scripted!("nginx, per connection", "nginx.sh", 500, SERVERS).after("options="),
        scripted!("nginx, per request", "nginx.sh", 2_000, SERVERS).after("options=-k"),
        scripted!("redis, per request", "redis.sh", 4_000, SERVERS),
        row("iperf3 on loopback, per KiB", include_str!("scripts/iperf3.sh"), Reading::Transfer)
            .on(Setup { packages: SERVERS, ..Setup::default() }),
        through_nic("iperf3 from the NIC, per KiB", Direction::ToGuest),
        through_nic("iperf3 to the NIC, per KiB", Direction::FromGuest),
    ]
}

fn small_machine() -> Setup {
    Setup { memory_mib: Some(SMALL_MEMORY_MIB), ..Setup::default() }
}

fn idle_memory() -> Row {
    let total = SMALL_MEMORY_MIB * KIB;
    let used = format!("awk '/^MemFree:/ {{ print {total} - $2 }}' /proc/meminfo");
    row("idle memory, KiB", used, Reading::Printed("{}", Unit::Kibibytes)).on(small_machine())
}

fn system() -> Vec<Row> {
    let delay = Reading::Printed("{}", Unit::Delay);
    vec![
        row("boot", "true", Reading::Boot).on(small_machine()),
        idle_memory(),
        row("cyclictest, worst latency", include_str!("scripts/cyclictest.sh"), delay)
            .on(Setup { packages: &["rt-tests"], ..Setup::default() }),
        operation("fsync beside a spinner", "fsync-beside-spinner", 100, 0).on(Setup {
            has_disk: true,
            cores: Some(1),
            ..Setup::default()
        }),
    ]
}

/// Each kind of work by one program, and then shared among four.
fn cores() -> Vec<Row> {
    let kinds = [("files", 4_000), ("streams", 10_000), ("memory", 4_000), ("processes", 1_000)];
    let pair = |(kind, count)| {
        let by = |name: &str, programs| {
            operation(&format!("{kind}, {name}"), &format!("crowd-{kind}"), count, programs)
                .on(Setup { cores: Some(4), ..Setup::default() })
        };
        let alone = by("one program", 1);
        let together = Row { versus: Some(alone.name.clone()), ..by("four programs", 4) };
        [alone, together]
    };
    kinds.into_iter().flat_map(pair).collect()
}

fn experiments() -> Vec<Row> {
    let placed = |places| Setup { places, ..Setup::default() };
    let without = |mechanism| Setup { without: Some(mechanism), ..Setup::default() };
    // Calls start in the supervisor. Each set of placements costs a link of every unit, so one
    // serves two experiments. Two services give up their domains, since AArch64 has only eight.
    let from_process = placed(&["supervisor=process", "pipe=domain", "devices=process"]);
    let from_domain = placed(&[
        "supervisor=domain",
        "pipe=domain",
        "mem=domain",
        "fs=domain",
        "tty=process",
        "virtio-net=process",
    ]);
    let apart = from_domain;
    let (no_tokens, no_paging) = (without("address_tokens"), without("kernel_paging"));
    let call = |name, callee: &str, setup| {
        operation(name, "svcctl", 40_000, format!("ping {callee}")).on(setup)
    };
    let access = |kind: &str| {
        operation(&format!("object {kind}"), "svcctl", 100_000, format!("probe {kind}"))
    };
    let vary = |row: Row, how: &str, setup| Row {
        name: format!("{}, {how}", row.name),
        versus: Some(row.name.clone()),
        ..row.on(setup)
    };
    let mut rows = vec![
        call("domain to kernel round trip", "linux", from_domain),
        call("domain round trip", "pipe", from_domain),
        call("domain to process round trip", "tty", from_domain),
        call("process to kernel round trip", "linux", from_process),
        call("process to domain round trip", "pipe", from_process),
        call("process round trip", "devices", from_process),
        vary(file_write_fault(), "fs apart", apart),
        vary(append(), "fs apart", apart),
        vary(idle_memory(), "fs apart", Setup { places: apart.places, ..small_machine() }),
    ];
    for row in ["read", "write", "checked-write"].map(access) {
        rows.extend([row.clone(), vary(row, "no tokens", no_tokens)]);
    }
    rows.push(vary(epoll(), "no tokens", no_tokens));
    let faults = [anonymous_fault(), anonymous_read_fault()];
    rows.extend(faults.map(|row| vary(row, "no kernel paging", no_paging)));
    rows
}

/// Each counts from the kill until a request that needs the service has been answered.
fn storage_restarts() -> Vec<Row> {
    let on_disk = Setup { has_disk: true, ..Setup::default() };
    let rows = [
        operation("virtio-blk, kill to service", "kill-disk-driver", 8, 0),
        operation("ext4, kill to service", "kill-ext4", 8, 1),
        operation("ext4 after 500 changes, kill to service", "kill-ext4", 8, 500),
    ];
    rows.map(|row| row.on(on_disk)).into()
}

/// As a client in the normal world sees them, with Linux's share.
fn tee() -> Vec<Row> {
    let delay = |name, script| {
        let setup = Setup { is_tee: true, ..Setup::default() };
        row(name, script, Reading::Printed("{}", Unit::Delay)).on(setup)
    };
    vec![
        delay("trusted application round trip", "/invoke echo 200"),
        // Only once, since the supervisor holds back a driver that keeps crashing.
        delay("secure driver, crash to service", "/invoke crash-uart 1"),
    ]
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    #[test]
    fn names_are_unique_and_every_variation_has_its_original() {
        let rows = super::rows();
        let names: HashSet<&str> = rows.iter().map(|row| row.name.as_str()).collect();
        assert_eq!(names.len(), rows.len());
        assert!(
            rows.iter().filter_map(|row| row.versus.as_deref()).all(|name| names.contains(name))
        );
    }
}
