//! The keys of `[net.NAME]` that make a machine a router.

use super::{origin::At, value::Value};
use anyhow::Result;
use mortise_init::Interface;
use mortise_interfaces::routing::{MAX_FLOWS, MAX_POOL, Mode, Pool, Protocol, Rule};
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};

pub const KEYS: [&str; 9] = [
    "forward",
    "nat",
    "filter",
    "max_flows",
    "allow",
    "port_forwards",
    "dhcp_pool",
    "dhcp_lease_seconds",
    "dhcp_dns",
];

/// The most values of `allow`, and of `port_forwards`.
const MAX_RULES: usize = 60;
const DEFAULT_FLOWS: u32 = 4096;
const DEFAULT_LEASE_SECONDS: u32 = 3600;

/// Those of one table, as written.
#[derive(Default)]
pub struct Routing {
    forward: Option<bool>,
    pub nat: bool,
    filter: Option<bool>,
    max_flows: Option<u32>,
    allowed: Vec<At<Rule>>,
    redirected: Vec<At<Rule>>,
    pool: Option<At<(Ipv4Addr, Ipv4Addr)>>,
    lease_seconds: Option<u32>,
    name_servers: [Option<Ipv4Addr>; 2],
}

impl Routing {
    /// Reads an entry whose key is one of [`KEYS`].
    pub fn merge(&mut self, entry: Value) -> Result<()> {
        match entry.key {
            "forward" => self.forward = Some(entry.boolean()?),
            "nat" => self.nat = entry.boolean()?,
            "filter" => self.filter = Some(entry.boolean()?),
            "max_flows" => self.max_flows = Some(entry.number(1..=MAX_FLOWS)?),
            "allow" => self.allowed = each(entry, MAX_RULES, "tcp 22", admission)?,
            "port_forwards" => {
                self.redirected = each(entry, MAX_RULES, "tcp 8080 192.168.1.2:80", redirection)?;
            }
            "dhcp_pool" => self.pool = each(entry, 1, "192.168.1.100-192.168.1.199", range)?.pop(),
            "dhcp_lease_seconds" => self.lease_seconds = Some(entry.number(10..=u32::MAX >> 1)?),
            _ => {
                let servers = each(entry, 2, "192.168.1.1", host)?;
                self.name_servers = [0, 1].map(|index| servers.get(index).map(|at| at.value));
            }
        }
        Ok(())
    }

    /// The rules of `interface`, which is one of `all`. `has_nat` says whether any of them has.
    pub fn resolve(
        &self,
        interface: &At<Interface>,
        all: &[&Interface],
        has_nat: bool,
    ) -> Result<Vec<Rule>> {
        let Interface { name, addresses, .. } = &interface.value;
        let mut mode = Mode {
            forwards: self.forward.unwrap_or(has_nat),
            translates: self.nat,
            filters: self.filter.unwrap_or(self.nat),
            max_flows: 0,
        };
        mode.max_flows = if mode.tracks() { self.max_flows.unwrap_or(DEFAULT_FLOWS) } else { 0 };
        if mode.translates && !mode.forwards {
            let cause = format!("`{name}` has `nat` but does not forward");
            return Err(interface.origin.refuse(cause, "remove `forward = false`"));
        }
        if mode.filters && addresses.iter().any(|address| address.ip.is_ipv6()) {
            let cause = format!("`{name}` has an IPv6 address, and a filter lets no IPv6 in");
            return Err(interface
                .origin
                .refuse(cause, "remove the address, or set `filter = false`"));
        }
        let mut rules = Vec::from_iter((mode != Mode::default()).then_some(Rule::Mode(mode)));
        rules.extend(self.allowed.iter().map(|rule| rule.value));
        let is_own = |ip: Ipv4Addr| all.iter().flat_map(|it| &it.addresses).any(|own| own.ip == ip);
        for rule in &self.redirected {
            let Rule::Redirect(protocol, port, to) = rule.value else { continue };
            if !mode.translates {
                return Err(rule.origin.refuse(format!("`{name}` has no NAT"), "set `nat = true`"));
            }
            if is_own(*to.ip()) {
                let cause = format!("{} is this machine's own address", to.ip());
                return Err(rule.origin.refuse(cause, "list the port in `allow` instead"));
            }
            if rules
                .iter()
                .any(|old| matches!(*old, Rule::Redirect(a, b, _) if (a, b) == (protocol, port)))
            {
                return Err(rule
                    .origin
                    .refuse(format!("port {port} is forwarded twice"), "keep one"));
            }
            rules.push(rule.value);
        }
        rules.extend(self.pool.as_ref().map(|pool| self.lend(pool, &interface.value)).transpose()?);
        Ok(rules)
    }

    fn lend(&self, pool: &At<(Ipv4Addr, Ipv4Addr)>, interface: &Interface) -> Result<Rule> {
        let (first, last) = pool.value;
        if last.to_bits() - first.to_bits() >= MAX_POOL {
            let cause = format!("a pool has at most {MAX_POOL} addresses");
            return Err(pool.origin.refuse(cause, "narrow `dhcp_pool`"));
        }
        let ends = [first, last].map(IpAddr::V4);
        if !interface.addresses.iter().any(|own| ends.iter().all(|&end| own.reaches(end))) {
            let cause = format!("the pool is not on a network of `{}`", interface.name);
            return Err(pool
                .origin
                .refuse(cause, "make `address` and `dhcp_pool` agree, or set `dhcp_pool = []`"));
        }
        if let Some(own) =
            interface.addresses.iter().find(|own| (ends[0]..=ends[1]).contains(&own.ip))
        {
            let cause = format!("the pool has this machine's own address, {}", own.ip);
            return Err(pool.origin.refuse(cause, "narrow `dhcp_pool`"));
        }
        let lease_seconds = self.lease_seconds.unwrap_or(DEFAULT_LEASE_SECONDS);
        Ok(Rule::Lend(Pool { first, last, lease_seconds, name_servers: self.name_servers }))
    }
}

/// One string, or a list of up to `most`.
fn each<T>(
    entry: Value,
    most: usize,
    example: &str,
    parse: fn(&str) -> Option<T>,
) -> Result<Vec<At<T>>> {
    let (key, items) = (entry.key, entry.one_or_list()?);
    if let Some(extra) = items.get(most) {
        let cause = format!("`{key}` has too many values; the most is {most}");
        return Err(extra.origin().refuse(cause, "remove this one"));
    }
    let read = |item: Value| {
        let text = item.text()?;
        parse(text).map(|value| item.at(value)).ok_or_else(|| {
            let cause = format!("`{text}` is not valid in `{key}`");
            item.origin().refuse(cause, format!("write it like \"{example}\""))
        })
    };
    items.into_iter().map(read).collect()
}

fn host(text: &str) -> Option<Ipv4Addr> {
    text.parse().ok().filter(|ip: &Ipv4Addr| matches!(ip.octets()[0], 1..=126 | 128..=223))
}

fn port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|&port| port != 0)
}

fn endpoint(text: &str) -> Option<SocketAddrV4> {
    let (ip, number) = text.split_once(':')?;
    Some(SocketAddrV4::new(host(ip)?, port(number)?))
}

fn transport(word: &str) -> Option<Protocol> {
    match word {
        "tcp" => Some(Protocol::Tcp),
        "udp" => Some(Protocol::Udp),
        _ => None,
    }
}

fn admission(text: &str) -> Option<Rule> {
    let own = |port| SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port);
    Some(match text.split_whitespace().collect::<Vec<_>>()[..] {
        ["ping"] => Rule::Admit(Protocol::Ping, own(0)),
        ["ping", ip] => Rule::Admit(Protocol::Ping, SocketAddrV4::new(host(ip)?, 0)),
        [word, to] => Rule::Admit(transport(word)?, port(to).map(own).or_else(|| endpoint(to))?),
        _ => return None,
    })
}

fn redirection(text: &str) -> Option<Rule> {
    let [word, from, to] = text.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    Some(Rule::Redirect(transport(word)?, port(from)?, endpoint(to)?))
}

fn range(text: &str) -> Option<(Ipv4Addr, Ipv4Addr)> {
    let (first, last) = text.split_once('-')?;
    host(first.trim()).zip(host(last.trim())).filter(|(first, last)| first <= last)
}
