//! A router's rules as Linux takes them: for `nft`, and for BusyBox's `udhcpd`.

use mortise_init::Interface;
use mortise_interfaces::routing::{Mode, Pool, Protocol, Rule};
use std::net::{IpAddr, Ipv4Addr};

/// The script that applies the rules of `interfaces`. It runs in a folder with `nft` and its
/// libraries, which it removes, so that they do not count as memory in use.
pub fn script(interfaces: &[Interface]) -> String {
    let mut linux = Linux::default();
    for interface in interfaces {
        let mut mode = Mode::default();
        for rule in interface.rules.iter().filter_map(|&rule| Rule::decode(rule)) {
            match rule {
                Rule::Mode(new) => mode = new,
                Rule::Admit(protocol, to) if to.ip().is_unspecified() => {
                    linux.input += &format!(
                        "iif {:?} {} accept\n",
                        interface.name,
                        to_port(protocol, to.port())
                    );
                }
                Rule::Admit(protocol, to) => {
                    let (name, ip, port) = (&interface.name, to.ip(), to_port(protocol, to.port()));
                    linux.forward += &format!("iif {name:?} ip daddr {ip} {port} accept\n");
                }
                Rule::Redirect(protocol, port, to) => {
                    let (name, port) = (&interface.name, to_port(protocol, port));
                    linux.before += &format!("iif {name:?} {port} dnat ip to {to}\n");
                }
                Rule::Lend(pool) => linux.lend(interface, mode, pool),
            }
        }
        linux.set_mode(&interface.name, mode);
    }
    let Linux { input, forward, before, after, commands, flows } = linux;
    let known = "ct state established,related accept";
    format!(
        r#"#!/bin/sh -e
cd "${{0%/*}}"
cat > rules << END
table inet router {{
chain input {{ type filter hook input priority 0; {known}
{input}}}
chain forward {{ type filter hook forward priority 0; {known}
{forward}}}
chain before {{ type nat hook prerouting priority -100;
{before}}}
chain after {{ type nat hook postrouting priority 100;
{after}}}
}}
END
./ld-linux* --library-path . ./nft -f rules
echo {flows} > /proc/sys/net/netfilter/nf_conntrack_max
rm -r "$PWD"
cd /
{commands}"#
    )
}

#[derive(Default)]
struct Linux {
    input: String,
    forward: String,
    before: String,
    after: String,
    commands: String,
    flows: u32,
}

impl Linux {
    fn set_mode(&mut self, name: &str, mode: Mode) {
        self.flows += mode.max_flows;
        if mode.forwards {
            self.commands += &format!("echo 1 > /proc/sys/net/ipv4/conf/{name}/forwarding\n");
        } else {
            self.forward.insert_str(0, &format!("oif {name:?} drop\n"));
        }
        if mode.translates {
            self.after += &format!("oif {name:?} meta nfproto ipv4 masquerade\n");
        }
        if mode.filters {
            self.input.insert_str(0, &format!("iif {name:?} meta nfproto ipv6 drop\n"));
            self.input +=
                &format!("iif {name:?} udp sport 67 udp dport 68 accept\niif {name:?} drop\n");
            self.forward += &format!("iif {name:?} ct status dnat accept\niif {name:?} drop\n");
        }
    }

    fn lend(&mut self, interface: &Interface, mode: Mode, pool: Pool) {
        let (Pool { first, last, lease_seconds, name_servers }, name) = (pool, &interface.name);
        let Some(own) = interface.addresses.iter().find(|own| own.reaches(IpAddr::V4(first)))
        else {
            return;
        };
        let mask = Ipv4Addr::from_bits(u32::MAX << (32 - own.prefix_bits));
        let count = last.to_bits() - first.to_bits() + 1;
        let mut settings = format!(
            "interface {name}\nstart {first}\nend {last}\nmax_leases {count}\n\
             lease_file /tmp/{name}.leases\npidfile /tmp/{name}.pid\n\
             option subnet {mask}\noption lease {lease_seconds}\n"
        );
        settings.extend(mode.forwards.then(|| format!("option router {}\n", own.ip)));
        settings.extend(name_servers.iter().flatten().map(|ip| format!("option dns {ip}\n")));
        self.input += &format!("iif {name:?} udp sport 68 udp dport 67 accept\n");
        self.commands += &format!(
            "cat > /tmp/{name}.dhcp << END\n{settings}END\n\
             : > /tmp/{name}.leases\nbusybox udhcpd /tmp/{name}.dhcp\n"
        );
    }
}

fn to_port(protocol: Protocol, port: u16) -> String {
    match protocol {
        Protocol::Ping => "icmp type echo-request".into(),
        Protocol::Tcp => format!("tcp dport {port}"),
        Protocol::Udp => format!("udp dport {port}"),
    }
}
