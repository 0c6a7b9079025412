//! Interfaces, their addresses and `/etc/resolv.conf`.
//!
//! Assumes that loopback is interface 1, and that the NICs follow as `eth0`, `eth1` and so on.

mod netlink;

use crate::{Context, Result, allow, command};
use alloc::{format, string::String, vec::Vec};
use core::{ffi::CStr, time::Duration};
use linux_raw_sys::{
    ioctl::SIOCGIFADDR,
    net::{AF_INET, SOCK_DGRAM},
};
use mortise_guest::{Errno, Fd, eprintln, fs, io, linux, network, process, time};
use mortise_init::{Command, Description, Interface, Words};
use mortise_interfaces::network::{CHOOSE_STACK, START_DHCP};
use mortise_interfaces::routing::ADD_RULE;
use netlink::Netlink;

const LOOPBACK: u32 = 1;
const FIRST_NIC: u32 = 2;
const RESOLVER: &CStr = c"/etc/resolv.conf";

/// How long programs are held back for leases, and how often init looks for one.
const LEASE_PATIENCE: Duration = Duration::from_secs(10);
const LEASE_POLL: Duration = Duration::from_millis(2);

/// Has init use another stack than the first while it does `work`. Children keep that one.
pub fn on_stack<T>(stack: u8, work: impl FnOnce() -> Result<T>) -> Result<T> {
    if stack == 0 {
        return work();
    }
    let choose = |stack| network::choose_stack(CHOOSE_STACK, stack).to("choose a network stack");
    choose(stack)?;
    work().and_then(|outcome| choose(0).and(Ok(outcome)))
}

/// Sets up each stack that has a NIC or a program. The resolver's file is the first's.
pub fn set_up(Description { interfaces, programs, command, .. }: &Description) -> Result<()> {
    let used = interfaces.iter().map(|nic| nic.stack).chain(programs.iter().map(|it| it.stack));
    for stack in 0..=used.max().unwrap_or(0) {
        let own: Vec<_> = interfaces.iter().filter(|nic| nic.stack == stack).collect();
        let resolver = on_stack(stack, || set_up_stack(&own, &command.environment))?;
        if stack == 0 && !resolver.is_empty() {
            write_resolver(&resolver)?;
        }
    }
    Ok(())
}

/// Returns the text for `/etc/resolv.conf`. `environment` has the `PATH` on which BusyBox is.
fn set_up_stack(interfaces: &[&Interface], environment: &Words) -> Result<String> {
    let netlink = match Netlink::open() {
        // A kernel may be built without a network.
        Err(Errno::EAFNOSUPPORT) if interfaces.is_empty() => return Ok(String::new()),
        netlink => netlink.to("open a netlink socket")?,
    };
    netlink.bring_up(LOOPBACK).to("bring loopback up")?;
    // One NIC's name may be the one that another starts with.
    for (index, _) in (FIRST_NIC..).zip(interfaces) {
        netlink.rename(index, &format!("nic.{index}")).to("find a NIC")?;
    }
    // A filter is in place before its link is up.
    let needs_script = match add_rules(interfaces) {
        Err(Errno::EOPNOTSUPP) => true,
        added => added.map(|()| false).to("set the router up")?,
    };
    let mut resolver = String::new();
    for (index, interface) in (FIRST_NIC..).zip(interfaces) {
        configure(&netlink, index, interface).to(&format!("set up {}", interface.name))?;
        resolver.extend(interface.name_servers.iter().map(|ip| format!("nameserver {ip}\n")));
    }
    netlink.0.close().to("close a socket")?;

    if needs_script {
        let arguments = Words::join([Interface::ROUTER_SCRIPT.to_bytes()]);
        command::spawn(&Command { arguments, environment: environment.clone() }, || Ok(()))?;
        let ended = process::wait().to("set the router up")?;
        (ended.status == 0).then_some(()).ok_or(Errno::EIO).to("set the router up")?;
    }

    let leased: Vec<&str> =
        interfaces.iter().filter(|one| one.dhcp).map(|one| &*one.name).collect();
    if !leased.is_empty() {
        let learnt = lease(&leased, environment)?;
        let is_setting =
            |line: &&str| line.starts_with("nameserver ") || line.starts_with("domain ");
        resolver.extend(String::from_utf8_lossy(&learnt).split_inclusive('\n').filter(is_setting));
    }
    Ok(resolver)
}

fn write_resolver(resolver: &str) -> Result<()> {
    let file =
        allow(Errno::ENOENT, fs::remove(RESOLVER)).and_then(|()| fs::create(RESOLVER, 0o644));
    file.and_then(|file| file.write_all(resolver.as_bytes()).and(file.close()))
        .to("write /etc/resolv.conf")
}

fn add_rules(interfaces: &[&Interface]) -> mortise_guest::Result<()> {
    let routers = (FIRST_NIC..).zip(interfaces).filter(|(_, one)| !one.rules.is_empty());
    for (index, interface) in routers {
        let (socket, name) = (network::socket(AF_INET, SOCK_DGRAM)?, format!("nic.{index}"));
        let add = |&rule| network::tell_interface(socket, ADD_RULE, &name, rule);
        interface.rules.iter().try_for_each(add).and(socket.close())?;
    }
    Ok(())
}

fn configure(netlink: &Netlink, index: u32, interface: &Interface) -> mortise_guest::Result<()> {
    netlink.rename(index, &interface.name)?;
    netlink.bring_up(index)?;
    interface.addresses.iter().try_for_each(|&address| netlink.add_address(index, address))?;
    interface.gateways.iter().try_for_each(|&gateway| netlink.add_default_route(index, gateway))
}

/// Has the interfaces ask for addresses, and returns what they learn for `/etc/resolv.conf`.
fn lease(names: &[&str], environment: &Words) -> Result<Vec<u8>> {
    let socket = network::socket(AF_INET, SOCK_DGRAM).to("open a socket")?;
    let (mut learnt, mut end) = (Vec::new(), Duration::ZERO);
    for name in names {
        match network::ask_interface(socket, START_DHCP, name) {
            Err(Errno::EOPNOTSUPP) => learnt.extend(lease_with_busybox(name, environment)?),
            started => {
                started.to("start DHCP")?;
                end = time::since_boot().to("read the clock")? + LEASE_PATIENCE;
            }
        }
    }
    for name in names {
        while network::ask_interface(socket, SIOCGIFADDR, name).is_err() {
            if time::since_boot().to("read the clock")? >= end {
                eprintln!("init: {name} has no address: no DHCP server has answered");
                break;
            }
            time::sleep(LEASE_POLL).to("wait for DHCP")?;
        }
    }
    socket.close().to("close a socket")?;
    match fs::open(c"/proc/net/pnp", linux::O_CLOEXEC) {
        Err(Errno::ENOENT) => Ok(learnt),
        file => file.and_then(read_and_close).to("read /proc/net/pnp"),
    }
}

/// Linux has no client of its own. This one takes one lease, and does not renew it.
fn lease_with_busybox(name: &str, environment: &Words) -> Result<Vec<u8>> {
    let tries = format!("-t{}", LEASE_PATIENCE.as_secs());
    let options = ["busybox", "udhcpc", "-fnq", "-T1", &tries, "-i", name, "-s"].map(str::as_bytes);
    let arguments = Words::join(options.into_iter().chain([Interface::DHCP_SCRIPT.to_bytes()]));
    let output = io::pipe().to("make a pipe")?;
    command::spawn(&Command { arguments, environment: environment.clone() }, || {
        output.writer.duplicate_to(Fd::STDOUT)?;
        output.writer.duplicate_to(Fd::STDERR)
    })?;
    let learnt = output.writer.close().and_then(|()| read_and_close(output.reader));
    process::wait().and(learnt).to("run udhcpc")
}

fn read_and_close(file: Fd) -> mortise_guest::Result<Vec<u8>> {
    file.read_to_end().and_then(|bytes| file.close().map(|()| bytes))
}
