//! Boards without the shim, and the programs that are built for them.

mod debian;

use super::network::free_port;
use crate::{Set, Suite, disk::Disk, guest, running::Running, system::System};
use anyhow::{Context, Result, ensure};
use mortise::{
    arch::Arch,
    root::{self, Abi},
    sdk::Sdk,
    tool,
};
use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream},
    process::{Command, Stdio},
    thread,
    time::Duration,
};
use tempfile::{NamedTempFile, TempDir, TempPath};

pub fn add(suite: &mut Suite) {
    let (both, x86) = (|| Arch::ALL.map(System::native), || [System::native(Arch::X86_64)]);
    suite.add_on(Set::Default, x86(), "packages_are_refused", |system| {
        let outcome = system.run().args(["--packages", "sqlite3"]).guest(&["sqlite3"])?;
        outcome.exits(125)?.logs("has no Linux shim")?.logs("cargo xtask sdk").map(drop)
    });
    suite.add_on(Set::Full, both(), "a_small_system_serves_a_command", small_system);
    suite.add_on(Set::Full, both(), "executor_and_gate", rust_cases);
    suite.add_on(Set::Full, x86().map(|it| it.cores(1)), "executor_and_gate", rust_cases);
    suite.add_on(Set::Full, both(), "posix", |system| c_cases(system, &compile("native", system)?));
    suite.add_on(Set::Full, [System::linux(Arch::X86_64)], "posix", |system| {
        c_cases(system, &guest::compile("native", system.arch)?)
    });
    suite.add_on(Set::Full, x86(), "a_program_for_linux_is_refused", |system| {
        let busybox = mortise::setup::busybox(system.arch)?;
        let outcome = system.run().copy(&busybox, "/busybox").guest(&["/busybox"])?;
        outcome.exits(126)?.logs("Exec format error").map(drop)
    });
    suite.add_on(Set::Full, both(), "sqlite", sqlite);
    suite.add_on(Set::Full, both(), "memcached", memcached);
}

fn compile(name: &str, system: &System) -> Result<TempPath> {
    let program = NamedTempFile::new()?.into_temp_path();
    let mut compiler = Command::new(Sdk::build(system.arch)?.compiler());
    compiler.args(["-std=gnu2x", "-O1", "-Wall", "-o"]).arg(&program);
    tool::run(compiler.arg(guest::file(&format!("{name}.c"))))?;
    Ok(program)
}

/// Its programs start, its NICs are set up, and their settings outlast `net`.
fn small_system(system: &System) -> Result<()> {
    const TABLES: &str = r#"
        net.wan.dhcp = true
        net.lan.address = "192.168.7.1/24"
        root.users = ["web"]
        programs.denied = { command = ["svcctl", "kill", "net"], user = "web" }
    "#;
    let folder = TempDir::new()?;
    let mib = if system.arch == Arch::X86_64 { 16 } else { 32 };
    let system = system.extended(&folder.path().join("board.toml"), TABLES)?.memory_mib(mib);
    let commands = b"kill net\nkill virtio-net\nlist\nshow /proc/net/route\nnonsense\n";
    let outcome = system.run().input(commands).finish()?.exits(2)?.logs("`kill` needs root")?;
    let text = outcome.text();
    for part in ["\nnet process 2 up", "\nrunner kernel 1 up", "\nlan\t0007A8C0"] {
        outcome.check(text.contains(part), &format!("expected {part:?}"))?;
    }
    outcome.check(!text.contains("\nlinux "), "expected no shim")
}

fn rust_cases(system: &System) -> Result<()> {
    let (mut cargo, binaries) = root::cargo_for_programs(system.arch, Abi::Native, "build")?;
    tool::run(cargo.arg("--package=native-cases"))?;
    let run = system.run().copy(&binaries.join("native-cases"), "/cases");
    let outcome = run.guest(&["/cases"])?.exits(0)?.logs("corrupted its queue")?;
    outcome.check(outcome.text().starts_with("ok "), "expected cases to run")
}

fn c_cases(system: &System, program: &TempPath) -> Result<()> {
    system.run().copy(program, "/native").guest(&["/native"])?.exits(0).map(drop)
}

/// A second boot finds what the first one wrote, through a write-ahead log on a disk.
fn sqlite(system: &System) -> Result<()> {
    let (program, disk) = (debian::sqlite(system.arch)?, Disk::new(32)?);
    let ask = |script: &str| {
        let run = system.run().copy(&program, "/usr/bin/sqlite3").path("--disk", &disk.path);
        run.input(script.as_bytes()).guest(&["sqlite3", "/data/numbers.db"])?.exits(0)
    };
    let fill = "pragma journal_mode = wal; create table t (n, root);
        insert into t select value, hex(value) from generate_series(1, 20000);
        create index i on t (root); delete from t where n % 2 = 0;";
    ask(fill)?.prints("wal\n")?;
    ask("pragma integrity_check; select count(*), sum(n), avg(n) from t;")?
        .prints("ok\n10000|100000000|10000.0\n")?;
    disk.check()
}

/// It is one of the board's programs, with four threads and several clients on the host.
fn memcached(system: &System) -> Result<()> {
    let (program, port, folder) = (debian::memcached(system.arch)?, free_port()?, TempDir::new()?);
    let tables =
        "net.eth0.dhcp = true\nprograms.cache.command = [\"memcached\", \"-u\", \"nobody\"]";
    let system = system.extended(&folder.path().join("board.toml"), tables)?;
    let run = system.run().copy(&program, "/usr/bin/memcached");
    let run = run.args(["--forward", &format!("{port}:11211")]);
    let client = |number: u8| -> Result<()> {
        // QEMU accepts a connection before the guest listens, and then drops it.
        let greet = |_| {
            thread::sleep(Duration::from_millis(100));
            let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok()?;
            stream.set_read_timeout(Some(Duration::from_secs(120))).ok()?;
            exchange(&mut stream, "mn\r\n", "MN\r\n").ok().map(|()| stream)
        };
        let mut stream = (0..6000).find_map(greet).context("memcached does not answer")?;
        for bytes in [1, 1000, 300_000] {
            let (key, value) = (format!("{number}-{bytes}"), number.to_string().repeat(bytes));
            exchange(&mut stream, &format!("set {key} 0 0 {bytes}\r\n{value}\r\n"), "STORED\r\n")?;
            let found = format!("VALUE {key} 0 {bytes}\r\n{value}\r\nEND\r\n");
            exchange(&mut stream, &format!("get {key}\r\n"), &found)?;
        }
        exchange(&mut stream, &format!("incr {number}-1 10\r\n"), &format!("{}\r\n", number + 10))
    };
    let running = Running::with_input(&run, Stdio::piped())?;
    let clients = || {
        thread::scope(|scope| {
            let threads: Vec<_> =
                (0..8).map(|number| scope.spawn(move || client(number))).collect();
            threads.into_iter().try_for_each(|it| it.join().ok().context("a client panicked")?)
        })
    };
    running.finish(clients).map(drop)
}

fn exchange(stream: &mut TcpStream, request: &str, expected: &str) -> Result<()> {
    let mut answer = vec![0; expected.len()];
    stream.write_all(request.as_bytes())?;
    stream.read_exact(&mut answer)?;
    ensure!(answer == expected.as_bytes(), "wrong answer to {:?}", request.lines().next());
    Ok(())
}
