//! The `[net.NAME]` tables: how each NIC gets its addresses, and what it does as a router's.

use super::{
    origin::At,
    routing::{self, Routing},
    value::Value,
};
use crate::network::{MAX_NICS, check_name};
use anyhow::Result;
use mortise_init::{Address, Interface};
use mortise_interfaces::routing::Rule;
use std::net::IpAddr;

/// The most values of one key.
const MAX_VALUES: usize = 8;

/// The tables as written, in order of first mention.
#[derive(Default)]
pub struct NetTables(Vec<(At<Interface>, Routing)>);

impl NetTables {
    pub fn merge(&mut self, table: Value) -> Result<()> {
        let known = self.0.iter().position(|(known, _)| known.value.name == table.key);
        let index = known.map_or_else(|| self.add(table), Ok)?;
        let (At { value: interface, origin }, routing) = &mut self.0[index];
        *origin = table.origin();
        for entry in table.table()? {
            match entry.key {
                "dhcp" => interface.dhcp = entry.boolean()?,
                "address" => interface.addresses = each(entry, "192.168.1.2/24", address)?,
                "gateway" => interface.gateways = each(entry, "192.168.1.1", unicast)?,
                "dns" => interface.name_servers = each(entry, "192.168.1.1", unicast)?,
                key if routing::KEYS.contains(&key) => routing.merge(entry)?,
                _ => {
                    let known =
                        [&["dhcp", "address", "gateway", "dns"][..], &routing::KEYS].concat();
                    return Err(entry.unknown_key(&format!("in [net.{}]", table.key), &known));
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, table: Value) -> Result<usize> {
        check_name(table.key)
            .map_err(|cause| table.origin().refuse(cause, "name it like `eth0`"))?;
        if self.0.len() == MAX_NICS {
            let cause = format!("too many NICs: a board has at most {MAX_NICS}");
            return Err(table.origin().refuse(cause, "remove one"));
        }
        let interface = Interface { name: table.key.to_owned(), ..Interface::default() };
        self.0.push((table.at(interface), Routing::default()));
        Ok(self.0.len() - 1)
    }

    /// Checks each table as a whole, once every file has been read.
    pub fn resolve(&self) -> Result<Vec<Interface>> {
        let all: Vec<_> = self.0.iter().map(|(table, _)| &table.value).collect();
        let has_nat = self.0.iter().any(|(_, routing)| routing.nat);
        let check = |(table, routing): &(At<Interface>, Routing)| {
            let At { value: interface, origin } = table;
            let Interface { name, dhcp, addresses, gateways, .. } = interface;
            let is_near = |gateway: IpAddr| {
                matches!(gateway, IpAddr::V6(ip) if ip.is_unicast_link_local())
                    || addresses.iter().any(|own| own.ip != gateway && own.reaches(gateway))
            };
            let twins = |pair: &[IpAddr]| pair[0].is_ipv4() == pair[1].is_ipv4();
            if *dhcp && addresses.iter().any(|address| address.ip.is_ipv4()) {
                let cause = format!("`{name}` has both `dhcp` and an IPv4 `address`");
                Err(origin.refuse(cause, "remove the address, or set `dhcp = false`"))
            } else if let Some(gateway) = gateways.iter().find(|&&gateway| !is_near(gateway)) {
                let cause = format!("the gateway {gateway} is not a neighbour of `{name}`");
                Err(origin.refuse(cause, "give `address` another address on the gateway's network"))
            } else if gateways.len() > 2 || gateways.windows(2).any(twins) {
                let cause = format!("`{name}` has two gateways for one version of IP");
                Err(origin.refuse(cause, "keep one"))
            } else {
                let rules = routing.resolve(table, &all, has_nat)?.into_iter().map(Rule::encode);
                Ok(Interface { rules: rules.collect(), ..interface.clone() })
            }
        };
        self.0.iter().map(check).collect()
    }
}

/// One string, or a list of different ones.
fn each<T: PartialEq>(entry: Value, example: &str, parse: fn(&str) -> Option<T>) -> Result<Vec<T>> {
    let mut values = Vec::new();
    for item in entry.one_or_list()? {
        let (text, key) = (item.text()?, entry.key);
        let value = parse(text).ok_or_else(|| {
            item.origin().refuse(
                format!("`{text}` is not a valid `{key}`"),
                format!("write it like \"{example}\""),
            )
        })?;
        if values.len() == MAX_VALUES || values.contains(&value) {
            let cause = format!("`{key}` takes up to {MAX_VALUES} values, each once");
            return Err(item.origin().refuse(cause, "remove this one"));
        }
        values.push(value);
    }
    Ok(values)
}

fn unicast(text: &str) -> Option<IpAddr> {
    text.parse().ok().filter(|ip: &IpAddr| !ip.is_unspecified() && !ip.is_multicast())
}

fn address(text: &str) -> Option<Address> {
    let (ip, bits) = text.split_once('/')?;
    let ip = unicast(ip).filter(|ip| !ip.is_loopback())?;
    let lengths = 1..=if ip.is_ipv4() { 32 } else { 128 };
    Some(Address { ip, prefix_bits: bits.parse().ok().filter(|bits| lengths.contains(bits))? })
}
