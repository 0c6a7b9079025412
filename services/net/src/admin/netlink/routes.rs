//! `RTM_*ROUTE`. There is one table, the main one, and its routes are all unicast.

use super::message::{Body, Request, family};
use crate::admin::interfaces::{RoutePattern, Scope};
use crate::topology::{Cast, Hints, Origin, Prefix, Route, Topology};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use linux_raw_sys::net::AF_INET;
use linux_raw_sys::netlink::rtattr_type_t::*;
use linux_raw_sys::netlink::*;
use mortise_service::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `struct rtmsg`.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Fixed {
    family: u8,
    destination_length: u8,
    source_length: u8,
    service_type: u8,
    table: u8,
    protocol: u8,
    scope: u8,
    kind: u8,
    flags: u32,
}

const MAIN_TABLE: u8 = rt_class_t::RT_TABLE_MAIN as u8;

pub fn describe(route: &Route) -> Result<Body> {
    let protocol = match route.origin {
        Origin::Address => RTPROT_KERNEL,
        Origin::Program => RTPROT_BOOT,
        Origin::Dhcp => RTPROT_DHCP,
    };
    let is_v4 = route.destination.address.is_ipv4();
    let scope = if is_v4 && route.gateway.is_none() { Scope::Link } else { Scope::Global };
    let fixed = Fixed {
        protocol: protocol as u8,
        scope: scope as u8,
        kind: RTN_UNICAST as u8,
        ..Fixed::default()
    };
    let is_implied = !is_v4 && route.origin == Origin::Address;
    encode(fixed, &Route { source: route.source.filter(|_| !is_implied), ..*route })
}

fn encode(fixed: Fixed, route: &Route) -> Result<Body> {
    let Prefix { address, length, .. } = route.destination;
    let mut body = Body::new(&Fixed {
        family: family(address),
        destination_length: length,
        table: MAIN_TABLE,
        ..fixed
    })?;
    body.put(RTA_TABLE as u16, &u32::from(MAIN_TABLE))?;
    body.put_address(RTA_DST as u16, (length > 0).then_some(address))?;
    if route.metric != 0 {
        body.put(RTA_PRIORITY as u16, &route.metric)?;
    }
    body.put_address(RTA_PREFSRC as u16, route.source)?;
    body.put_address(RTA_GATEWAY as u16, route.gateway)?;
    body.put(RTA_OIF as u16, &route.interface)?;
    Ok(body)
}

fn anywhere(family: u8) -> IpAddr {
    if u32::from(family) == AF_INET {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    }
}

/// The way that a packet would take.
pub fn look_up(topology: &Topology, request: &Request) -> Result<Body> {
    let (Fixed { family, .. }, attributes) = request.parse()?;
    let target = attributes.address(RTA_DST as u16, family)?.unwrap_or(anywhere(family));
    let source = attributes.address(RTA_SRC as u16, family)?;
    let interface = attributes.get(RTA_OIF as u16)?.unwrap_or(0);
    let path = topology.path(target, Hints { source, interface, is_direct: false })?;
    let kind = match path.cast {
        Cast::Unicast if path.is_local() => RTN_LOCAL,
        Cast::Unicast => RTN_UNICAST,
        Cast::Broadcast => RTN_BROADCAST,
        Cast::Multicast => RTN_MULTICAST,
    };
    let route = Route {
        destination: Prefix::new(path.target, if target.is_ipv4() { 32 } else { 128 })?,
        gateway: path.gateway,
        interface: path.device.index,
        source: Some(path.source),
        metric: 0,
        origin: Origin::Program,
    };
    encode(Fixed { kind: kind as u8, ..Fixed::default() }, &route)
}

fn parse(request: &Request) -> Result<RoutePattern> {
    let (fixed @ Fixed { family, .. }, attributes) = request.parse()?;
    let known = [RTA_DST, RTA_OIF, RTA_GATEWAY, RTA_PRIORITY, RTA_PREFSRC, RTA_TABLE, RTA_PREF];
    attributes.allow_only(&known.map(|kind| kind as u16))?;
    let table = attributes.get::<u32>(RTA_TABLE as u16)?.unwrap_or(fixed.table.into());
    let is_plain =
        (fixed.source_length, fixed.service_type) == (0, 0) && fixed.kind <= RTN_UNICAST as u8;
    if !is_plain || ![0, MAIN_TABLE.into()].contains(&table) {
        return Err(Error::OPNOTSUPP);
    }
    let address = attributes.address(RTA_DST as u16, family)?.unwrap_or(anywhere(family));
    Ok(RoutePattern {
        destination: Prefix::new(address, fixed.destination_length)?,
        gateway: attributes.address(RTA_GATEWAY as u16, family)?.filter(|ip| !ip.is_unspecified()),
        interface: attributes.get(RTA_OIF as u16)?.unwrap_or(0),
        source: attributes.address(RTA_PREFSRC as u16, family)?,
        metric: attributes.get(RTA_PRIORITY as u16)?.unwrap_or(0),
    })
}

pub fn add(topology: &mut Topology, request: &Request) -> Result<()> {
    let route = parse(request)?.complete(topology)?;
    let is_rival =
        |other: &Route| (other.destination, other.metric) == (route.destination, route.metric);
    match topology.routes().iter().any(is_rival) {
        true if request.has(NLM_F_EXCL) => return Err(Error::EXIST),
        true if request.has(NLM_F_REPLACE) => drop(topology.remove_route(is_rival)?),
        false if !request.has(NLM_F_CREATE) => return Err(Error::NOENT),
        _ => {}
    }
    topology.add_route(route)
}

pub fn remove(topology: &mut Topology, request: &Request) -> Result<()> {
    parse(request)?.remove_from(topology)
}
