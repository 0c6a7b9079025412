//! NICs, what they are plugged into, and the tools that show and change their settings.

use crate::{Set, Suite, guest, running::Running, system::System};
use anyhow::{Result, ensure};
use mortise::arch::Arch;
use std::{
    fs,
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
};
use tempfile::TempDir;

pub fn add(suite: &mut Suite) {
    let mut add = |name, quick: System, test: fn(&System) -> Result<()>| {
        let others = everywhere().filter(|system| system.label != quick.label);
        suite.add_on(Set::Full, others, name, test);
        suite.add_on(Set::Default, [quick], name, test);
    };
    add("a_forwarded_port_serves_a_file", System::fast(Arch::X86_64), forwarded_fetch);
    add("two_guests_talk_over_a_link", System::fast(Arch::Aarch64), link);
    add("busybox_shows_and_changes_settings", System::isolated(Arch::X86_64), |system| {
        tools(system, "busybox", &[])
    });
    suite.add_on(Set::Full, everywhere(), "iproute2_shows_and_changes_settings", |system| {
        tools(system, "iproute2", &["--packages", "iproute2"])
    });
    suite.add_on(Set::Full, everywhere(), "a_lease_brings_a_route_and_name_servers", lease);
    suite.add(Set::Default, "a_port_in_use_fails_before_boot", || {
        let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = taken.local_addr()?.port();
        let run = System::fast(Arch::X86_64).run().args(["--forward", &format!("{port}:80")]);
        run.guest(&["echo", "booted"])?
            .exits(125)?
            .prints("")?
            .logs(&format!("port {port}"))
            .map(drop)
    });
}

/// The four boards, and Linux.
pub fn everywhere() -> impl Iterator<Item = System> {
    System::boards().chain([System::linux(Arch::X86_64)])
}

/// A port of the host's loopback that nothing uses.
pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

fn forwarded_fetch(system: &System) -> Result<()> {
    let (port, folder) = (free_port()?, TempDir::new()?);
    let pcap = folder.path().join("traffic");
    let run = system.run().args(["--forward", &format!("{port}:80")]).path("--pcap", &pcap);
    let script = "seq 100000 >/tmp/numbers && httpd -h /tmp && echo ready && cat";
    let expected: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    Running::until_ready(&run.args(["--", "sh", "-c", script]))?.finish(|| {
        let (mut server, mut answer) =
            (TcpStream::connect((Ipv4Addr::LOCALHOST, port))?, String::new());
        server.write_all(b"GET /numbers HTTP/1.0\r\n\r\n")?;
        server.read_to_string(&mut answer)?;
        let body = answer.split_once("\r\n\r\n").map(|(_, body)| body);
        ensure!(body == Some(&expected), "the answer is wrong, and has {} bytes", answer.len());
        Ok(())
    })?;
    let recording = fs::read(pcap)?;
    ensure!(recording.starts_with(&0xa1b2_c3d4u32.to_ne_bytes()), "the recording is no pcap file");
    let has_request = recording.windows(12).any(|bytes| bytes == b"GET /numbers");
    ensure!(has_request && recording.len() > expected.len(), "the recording lacks packets");
    Ok(())
}

fn link(system: &System) -> Result<()> {
    let folder = TempDir::new()?;
    let guest = |number: u8| -> Result<_> {
        let table = format!("net.lan.address = ['192.168.7.{number}/24', 'fd00::{number}/64']");
        let system = system.extended(&folder.path().join(format!("{number}.toml")), &table)?;
        let cable = format!("lan=link:{}", folder.path().join("cable,1").display());
        Ok(system.run().args(["--smp", "1", "--nic", &cable]))
    };
    let server = "seq 100000 >/tmp/numbers && httpd -h /tmp && echo ready && cat";
    let client = "seq 100000 >/tmp/numbers
        for server in 192.168.7.1 '[fd00::1]'; do
            wget -qO- http://$server/numbers | cmp - /tmp/numbers
        done
        for server in 192.168.7.1 fd00::1; do ping -c1 -W60 -s4000 $server >/dev/null; done
        awk '$6 == \"lan\" { print $1, $4 }' /proc/net/arp";
    let server = Running::until_ready(&guest(1)?.args(["--", "sh", "-c", server]))?;
    let expected = "192.168.7.1 52:54:00:12:34:56\n";
    server
        .finish(|| guest(2)?.guest(&["sh", "-ec", client])?.exits(0)?.prints(expected).map(drop))?;
    Ok(())
}

/// Runs `network/NAME.sh`, which prints `network/NAME.txt`.
fn tools(system: &System, name: &str, options: &[&str]) -> Result<()> {
    let folder = TempDir::new()?;
    let table =
        "net.lan = { address = '192.168.7.2/24', gateway = '192.168.7.1', dns = '192.168.7.3' }";
    let run = system.extended(&folder.path().join("board.toml"), table)?.run().args(options);
    let cable = format!("lan=link:{}", folder.path().join("cable").display());
    let run =
        run.args(["--nic", &cable]).copy(&guest::file(&format!("network/{name}.sh")), "/script");
    let expected = fs::read(guest::file(&format!("network/{name}.txt")))?;
    run.guest(&["sh", "-e", "/script"])?.prints(expected)?.exits(0).map(drop)
}

/// The server is BusyBox's, on Linux.
fn lease(system: &System) -> Result<()> {
    let folder = TempDir::new()?;
    let cable = format!("lan=link:{}", folder.path().join("cable").display());
    let server = System::linux(Arch::X86_64).run().args(["--smp", "1", "--nic", &cable]);
    let server = server.copy(&guest::file("network/dhcp-server.sh"), "/script");
    let client = system.extended(&folder.path().join("board.toml"), "net.lan.dhcp = true")?;
    let script = "cat /etc/resolv.conf; ip route get 192.0.2.1 | grep -o 'via [^ ]*\\|src [^ ]*'";
    let expected = "domain example.test\nnameserver 192.168.7.53\nnameserver 192.168.7.54\n\
        via 192.168.7.1\nsrc 192.168.7.20\n";
    Running::until_ready(&server.args(["--", "sh", "-e", "/script"]))?.finish(|| {
        client.run().args(["--nic", &cable]).shell(script)?.prints(expected).map(drop)
    })?;
    Ok(())
}
