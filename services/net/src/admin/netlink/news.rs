//! Telling the members of groups what has changed, whoever changed it.

use super::message::{Body, Header};
use super::{Station, addresses, links, routes};
use crate::Call;
use crate::topology::{Address, Interface, Route, Topology};
use linux_raw_sys::netlink::*;
use mortise_fallible::{Arc, Vec};
use mortise_service::Result;

/// What is in `one` but not in `other`.
fn only_in<'a, T: PartialEq>(one: &'a [T], other: &'a [T]) -> impl Iterator<Item = &'a T> {
    one.iter().filter(|item| !other.contains(item))
}

fn address_group(address: &Address) -> u32 {
    if address.prefix.address.is_ipv4() { RTMGRP_IPV4_IFADDR } else { RTMGRP_IPV6_IFADDR }
}

fn route_group(route: &Route) -> u32 {
    if route.destination.address.is_ipv4() { RTMGRP_IPV4_ROUTE } else { RTMGRP_IPV6_ROUTE }
}

impl Call<'_> {
    /// Announces how `new` differs from `old`.
    pub(crate) fn announce(&self, old: &Topology, new: &Topology) {
        let stations = self.net.stations.0.lock(self.cx);
        let groups = |station: &Arc<Station>| station.state.lock(self.cx).groups;
        if stations.values().all(|station| groups(station) == 0) {
            return;
        }
        let tell = |group, kind, body: Result<Body>| {
            for station in stations.values().filter(|station| groups(station) & group != 0) {
                let datagrams = body.as_ref().map_err(|&error| error).and_then(|body| {
                    let mut datagram = Vec::new();
                    body.write(Header { kind, ..Header::default() }, &mut datagram)?;
                    Ok(Vec::collect([datagram])?)
                });
                station.deliver(self, group, datagrams);
            }
        };
        let settings = |interface: &Interface| (interface.name, interface.mtu, interface.is_up);
        for (before, after) in old.interfaces().iter().zip(new.interfaces()) {
            if settings(before) != settings(after) {
                tell(RTMGRP_LINK, RTM_NEWLINK as u16, links::describe(self, after));
            }
        }
        for (one, other, kinds) in
            [(old, new, [RTM_DELADDR, RTM_DELROUTE]), (new, old, [RTM_NEWADDR, RTM_NEWROUTE])]
        {
            for address in only_in(one.addresses(), other.addresses()) {
                tell(address_group(address), kinds[0] as u16, addresses::describe(one, address));
            }
            for route in only_in(one.routes(), other.routes()) {
                tell(route_group(route), kinds[1] as u16, routes::describe(route));
            }
        }
    }
}
