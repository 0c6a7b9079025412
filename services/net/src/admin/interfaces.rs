//! Interfaces and routes in Linux's terms, which netlink, the `ioctl`s and the reports share.

use crate::Call;
use crate::link::{Device, Hardware};
use crate::topology::{Interface, LOOPBACK, Origin, Prefix, Route, Topology, is_link_local};
use core::net::IpAddr;
use linux_raw_sys::net::net_device_flags::*;
use mortise_fallible::Vec;
use mortise_interfaces::network::{InterfaceName, MAX_NAME_BYTES};
use mortise_service::{Error, Result};

/// What is shown as the length of a queue. The real limit is in bytes.
pub const QUEUE_PACKETS: u32 = 1000;

/// Linux's `ARPHRD_*`.
pub const ETHERNET: u16 = 1;
const LOOPED: u16 = 772;

/// The flags that Linux lets a program change. Of those, only `IFF_UP` can change here.
const SETTABLE: u32 = IFF_UP as u32
    | IFF_DEBUG as u32
    | IFF_NOTRAILERS as u32
    | IFF_NOARP as u32
    | IFF_PROMISC as u32
    | IFF_ALLMULTI as u32
    | IFF_MULTICAST as u32
    | IFF_PORTSEL as u32
    | IFF_AUTOMEDIA as u32
    | IFF_DYNAMIC as u32;

/// The metric of an IPv6 route that is given none.
const DEFAULT_METRIC6: u32 = 1024;

/// Linux's `IF_OPER_*`.
#[derive(Clone, Copy)]
pub enum Operation {
    Unknown = 0,
    Down = 2,
    Up = 6,
}

/// How an interface is described.
#[derive(Clone, Copy)]
pub struct Status {
    pub flags: u32,
    pub hardware_type: u16,
    pub broadcast: Hardware,
    pub has_carrier: bool,
    pub operation: Operation,
}

impl Status {
    pub fn of(call: &Call, interface: &Interface) -> Self {
        let has_carrier = interface.device.has_carrier(call);
        let (is_running, is_loopback) =
            (interface.is_up && has_carrier, interface.device.index == LOOPBACK);
        let running = if is_running { IFF_RUNNING as u32 | IFF_LOWER_UP as u32 } else { 0 };
        let operation = match (is_running, is_loopback) {
            (false, _) => Operation::Down,
            (true, false) => Operation::Up,
            (true, true) => Operation::Unknown,
        };
        let (hardware_type, broadcast) =
            if is_loopback { (LOOPED, [0; 6]) } else { (ETHERNET, [0xff; 6]) };
        Self {
            flags: settled_flags(interface) | running,
            hardware_type,
            broadcast,
            has_carrier,
            operation,
        }
    }
}

/// The flags that do not depend on the carrier.
pub fn settled_flags(interface: &Interface) -> u32 {
    let kind = match interface.device.index {
        LOOPBACK => IFF_LOOPBACK as u32,
        _ => IFF_BROADCAST as u32 | IFF_MULTICAST as u32,
    };
    kind | if interface.is_up { IFF_UP as u32 } else { 0 }
}

/// Sets the flags in `mask` as they are in `flags`.
pub fn set_flags(topology: &mut Topology, index: u32, flags: u32, mask: u32) -> Result<()> {
    const UP: u32 = IFF_UP as u32;
    match (settled_flags(topology.interface(index)?) ^ flags) & mask & SETTABLE {
        0 => Ok(()),
        UP if flags & UP != 0 => topology.bring_up(index),
        UP => topology.take_down(index),
        _ => Err(Error::OPNOTSUPP),
    }
}

/// The start of a `struct rtnl_link_stats`: packets, bytes, errors and drops, each in and out.
pub fn statistics(Device { received: inward, sent: out, .. }: &Device) -> [u64; 8] {
    let tallies = [
        &inward.packets,
        &out.packets,
        &inward.bytes,
        &out.bytes,
        &inward.errors,
        &out.errors,
        &inward.dropped,
        &out.dropped,
    ];
    tallies.map(|tally| tally.get())
}

pub fn until_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Renames an interface, if `name` could be that of a directory.
pub fn rename(topology: &mut Topology, index: u32, name: &[u8]) -> Result<()> {
    let name = until_zero(name);
    let is_odd = |byte: &u8| b"/:%\x0b".contains(byte) || byte.is_ascii_whitespace();
    if matches!(name, b"" | b"." | b"..") || name.len() > MAX_NAME_BYTES || name.iter().any(is_odd)
    {
        return Err(Error::INVAL);
    }
    topology.rename(index, InterfaceName::new(name))
}

/// Linux's `RT_SCOPE_*`.
#[derive(Clone, Copy)]
pub enum Scope {
    Global = 0,
    Link = 253,
    Host = 254,
}

impl Scope {
    pub fn of(address: IpAddr) -> Self {
        match address {
            _ if address.is_loopback() => Self::Host,
            _ if is_link_local(address) => Self::Link,
            _ => Self::Global,
        }
    }
}

/// The routes in the order of Linux's lists: by address, and there the narrowest first.
pub fn sorted_routes(topology: &Topology) -> Result<Vec<Route>> {
    let mut routes = Vec::from_slice(topology.routes())?;
    routes.sort_unstable_by_key(|route| {
        (route.destination.address, !route.destination.length, route.metric, route.interface)
    });
    Ok(routes)
}

/// A route as a program gives it. What is zero or absent is left open.
pub struct RoutePattern {
    pub destination: Prefix,
    pub gateway: Option<IpAddr>,
    pub interface: u32,
    pub source: Option<IpAddr>,
    pub metric: u32,
}

impl RoutePattern {
    /// The route to add.
    pub fn complete(self, topology: &Topology) -> Result<Route> {
        let Self { destination, gateway, interface, source, metric } = self;
        if source.is_some_and(|source| topology.owner(source).is_none()) {
            return Err(Error::INVAL);
        }
        let metric =
            if metric == 0 && destination.address.is_ipv6() { DEFAULT_METRIC6 } else { metric };
        Ok(Route { destination, gateway, interface, source, metric, origin: Origin::Program })
    }

    /// Removes the first route that fits.
    pub fn remove_from(&self, topology: &mut Topology) -> Result<()> {
        let fits = |route: &Route| {
            route.destination == self.destination
                && [None, route.gateway].contains(&self.gateway)
                && [0, route.interface].contains(&self.interface)
                && [None, route.source].contains(&self.source)
                && [0, route.metric].contains(&self.metric)
        };
        topology.remove_route(fits).map(drop)
    }
}
