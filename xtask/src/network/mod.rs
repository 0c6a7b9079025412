//! A machine's NICs: which there are, what each is plugged into, and how init sets it up.

mod backlog;
mod cable;
mod capture;
mod netfilter;
mod options;
#[cfg(test)]
mod tests;

pub(crate) use netfilter::script as router_script;
pub(crate) use options::check_name;
pub use options::{Forward, NicOption};

use crate::{cli::Options, manifest::Hardware, qemu::Inherit};
use anyhow::{Context, Result, bail, ensure};
use cable::End;
use capture::Capture;
use mortise_init::Interface;
use options::Socket;
use std::{
    fs::File,
    net::{IpAddr, Ipv4Addr, TcpListener},
    path::PathBuf,
    process::{Child, Command},
};

/// The most NICs that a machine has.
pub(crate) const MAX_NICS: usize = 8;

/// What Linux's DHCP client runs.
pub(crate) const DHCP_SCRIPT: &str = include_str!("dhcp.sh");

/// The last byte of the first address that QEMU leases. The host's is 2.
const LEASED: u8 = 15;

/// The NICs, in the order of the bus.
pub(crate) struct Network {
    nics: Vec<Nic>,
    pcap: Option<PathBuf>,
}

struct Nic {
    settings: Interface,
    socket: Socket,
    forwards: Vec<Forward>,
}

/// What must last as long as QEMU does.
#[derive(Default)]
pub(crate) struct Plugs {
    names: Vec<cable::Name>,
    capture: Option<Capture>,
}

impl Plugs {
    /// Completes the recording, once QEMU has ended.
    pub fn pull(&mut self) {
        self.capture.take().into_iter().for_each(Capture::finish);
    }
}

impl Network {
    /// The NICs of `--nic`, then those that only the manifest's `tables` name, then one for
    /// `--forward` if the host can reach none of those.
    pub fn new(tables: &[Interface], options: &Options) -> Result<Self> {
        let mut network = Self { nics: Vec::new(), pcap: options.pcap.clone() };
        for NicOption { name, socket } in &options.nics {
            ensure!(!network.has(name), "--nic names {name} twice");
            let is_same_cable = |nic: &Nic| nic.socket == *socket && *socket != Socket::User;
            ensure!(
                !network.nics.iter().any(is_same_cable),
                "--nic {name}: another NIC has that path"
            );
            match tables.iter().find(|table| table.name == *name) {
                Some(table) => network.add(table.clone(), socket.clone()),
                None => network.add_plain(name, socket.clone()),
            }
        }
        for table in tables {
            if !network.has(&table.name) {
                network.add(table.clone(), Socket::User);
            }
        }
        // Stacks, and a router's drivers, know NICs by their places, which options must not change.
        if tables.iter().any(|table| table.stack != 0 || !table.rules.is_empty()) {
            let place = |nic: &Nic| tables.iter().position(|table| table.name == nic.settings.name);
            network.nics.sort_by_key(|nic| place(nic).unwrap_or(tables.len()));
        }
        if !options.forwards.is_empty() {
            let reachable =
                (0..network.nics.len()).find(|&index| network.guest_address(index).is_some());
            let index = reachable.unwrap_or_else(|| {
                let name =
                    (0..).map(|number| format!("eth{number}")).find(|name| !network.has(name));
                network.add_plain(&name.expect("the names do not run out"), Socket::User);
                network.nics.len() - 1
            });
            network.nics[index].forwards = options.forwards.clone();
        }
        ensure!(network.nics.len() <= MAX_NICS, "a machine has at most {MAX_NICS} NICs");
        ensure!(
            network.pcap.is_none() || !network.nics.is_empty(),
            "--pcap has no NIC to record; add one with --nic or --forward"
        );
        Ok(network)
    }

    fn has(&self, name: &str) -> bool {
        self.nics.iter().any(|nic| nic.settings.name == name)
    }

    fn add(&mut self, settings: Interface, socket: Socket) {
        self.nics.push(Nic { settings, socket, forwards: Vec::new() });
    }

    /// Adds a NIC that has no table. Only QEMU's network is sure to have a DHCP server.
    fn add_plain(&mut self, name: &str, socket: Socket) {
        let dhcp = socket == Socket::User;
        self.add(Interface { name: name.to_owned(), dhcp, ..Interface::default() }, socket);
    }

    /// An address on the private network of NIC `index`. The first such network is 10.0.2.0/24.
    fn private_address(&self, index: usize, last: u8) -> Ipv4Addr {
        let earlier = self.nics[..index].iter().filter(|nic| nic.socket == Socket::User).count();
        Ipv4Addr::new(10, 0, (2 + earlier) as u8, last)
    }

    /// Where the host can reach the guest through NIC `index`, if anywhere.
    fn guest_address(&self, index: usize) -> Option<Ipv4Addr> {
        let Nic { settings, socket: Socket::User, .. } = &self.nics[index] else { return None };
        let host = self.private_address(index, 2);
        let fixed = settings.addresses.iter().find_map(|address| match address.ip {
            IpAddr::V4(ip) if ip.octets()[..3] == host.octets()[..3] && ip != host => Some(ip),
            _ => None,
        });
        fixed.or(settings.dhcp.then(|| self.private_address(index, LEASED)))
    }

    /// What init is to do.
    pub fn interfaces(&self) -> Vec<Interface> {
        self.nics.iter().map(|nic| nic.settings.clone()).collect()
    }

    /// Refuses a forward whose port on the host is taken, also by another forward.
    pub fn check_ports(&self) -> Result<()> {
        let bind = |Forward { host, guest }: &Forward| {
            TcpListener::bind((Ipv4Addr::LOCALHOST, *host)).with_context(|| {
                format!("--forward {host}:{guest}: cannot listen on the host's port {host}")
            })
        };
        self.nics
            .iter()
            .flat_map(|nic| &nic.forwards)
            .map(bind)
            .collect::<Result<Vec<_>>>()
            .map(drop)
    }

    /// Refuses what a QEMU that is started later, by someone else, cannot have.
    pub fn check_standalone(&self) -> Result<()> {
        if self.pcap.is_some() || self.nics.iter().any(|nic| nic.socket != Socket::User) {
            bail!("--pcap and --nic NAME=link:PATH work only with `run`");
        }
        Ok(())
    }

    /// Gives `qemu` the NICs.
    pub fn plug_into(&self, qemu: &mut Command, hardware: &Hardware) -> Result<Plugs> {
        // No NIC is to bring firmware, which would try to boot from it.
        let model = match hardware.nic.as_deref() {
            None => "virtio-net-pci,disable-legacy=on,romfile=".to_owned(),
            Some("usb-net") => "usb-net".to_owned(),
            Some(model) => format!("{model},romfile="),
        };
        let mut plugs = Plugs::default();
        for (index, nic) in self.nics.iter().enumerate() {
            let (backend, side) = match &nic.socket {
                Socket::User => (self.private_network(index), 0),
                Socket::Link(path) => {
                    let end = cable::plug(path)
                        .with_context(|| format!("cannot use {} as a link", path.display()))?;
                    let (fd, is_first) = match end {
                        End::First(fd, name) => {
                            plugs.names.push(name);
                            (fd, true)
                        }
                        End::Second(fd) => (fd, false),
                    };
                    let (fd, server) = (qemu.inherit(fd), if is_first { "on" } else { "off" });
                    (
                        format!("stream,server={server},addr.type=fd,addr.str={fd}"),
                        u8::from(!is_first),
                    )
                }
            };
            let (id, mac) = (
                &nic.settings.name,
                format!("52:54:00:12:{:02x}:{:02x}", 0x34 + side, 0x56 + index),
            );
            qemu.arg("-netdev").arg(format!("{backend},id={id}"));
            qemu.arg("-device").arg(format!("{model},netdev={id},mac={mac}"));
        }
        if let Some(path) = &self.pcap {
            let file = File::create(path).with_context(|| format!("--pcap {}", path.display()))?;
            let capture = plugs.capture.insert(Capture::new(file));
            for id in self.nics.iter().map(|nic| &nic.settings.name) {
                let pipe = qemu.inherit_path(capture.tap()?.into());
                qemu.arg("-object")
                    .arg(format!("filter-dump,id=pcap.{id},netdev={id},file={pipe}"));
            }
        }
        Ok(plugs)
    }

    /// Does what can be done only once `qemu` runs.
    pub fn attend(&self, qemu: &Child) {
        let ports = self.nics.iter().flat_map(|nic| &nic.forwards).map(|forward| forward.host);
        backlog::lengthen(rustix::process::Pid::from_child(qemu), ports.collect());
    }

    /// `restrict` keeps the guest from the host and from all beyond it.
    fn private_network(&self, index: usize) -> String {
        let mut backend = format!("user,restrict=on,net={}/24", self.private_address(index, 0));
        if let Some(address) = self.guest_address(index) {
            for Forward { host, guest } in &self.nics[index].forwards {
                backend +=
                    &format!(",hostfwd=tcp:{}:{host}-{address}:{guest}", Ipv4Addr::LOCALHOST);
            }
        }
        backend
    }
}
