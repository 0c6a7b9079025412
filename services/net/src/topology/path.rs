//! Finding the way to an address.

use super::{Interface, LOOPBACK, Route, Topology, is_link_local};
use crate::link::Device;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use mortise_fallible::Arc;
use mortise_interfaces::routing::Mode;
use mortise_service::{Error, Result};

/// To how many an address leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cast {
    /// One.
    Unicast,
    /// All on a link.
    Broadcast,
    /// The members of a group.
    Multicast,
}

/// What a sender insists on.
#[derive(Clone, Copy, Default)]
pub struct Hints {
    /// The address to send from.
    pub source: Option<IpAddr>,
    /// The interface, or zero.
    pub interface: u32,
    /// Whether routes through a gateway are ruled out.
    pub is_direct: bool,
}

/// How packets reach one address.
#[derive(Clone)]
pub struct Path {
    /// Where they leave.
    pub device: Arc<Device>,
    /// The address that they come from.
    pub source: IpAddr,
    /// The address that they go to. It is never the unspecified one.
    pub target: IpAddr,
    /// The router, unless the target is on the link.
    pub gateway: Option<IpAddr>,
    /// To how many they go.
    pub cast: Cast,
    /// The most bytes of one.
    pub mtu: usize,
    pub(crate) mode: Mode,
    pub(super) generation: u32,
}

impl Path {
    /// Whether it leads to this machine.
    pub fn is_local(&self) -> bool {
        self.device.index == LOOPBACK
    }

    /// What it takes to find the same path again.
    pub(crate) fn hints(&self) -> Hints {
        let interface = if is_link_local(self.target) { self.device.index } else { 0 };
        Hints { source: Some(self.source), interface, is_direct: false }
    }
}

impl Topology {
    /// The interface that has `address`. `lo` has all of its IPv4 networks.
    pub fn owner(&self, address: IpAddr) -> Option<u32> {
        let found = self.addresses.iter().find(|own| {
            let has_network = own.interface == LOOPBACK && address.is_ipv4();
            own.prefix.address == address || has_network && own.prefix.contains(address)
        });
        found.map(|own| own.interface)
    }

    /// To how many `address` leads.
    pub fn cast(&self, address: IpAddr) -> Cast {
        match address {
            _ if address.is_multicast() => Cast::Multicast,
            IpAddr::V4(address) if self.is_broadcast(address) => Cast::Broadcast,
            _ => Cast::Unicast,
        }
    }

    fn is_broadcast(&self, address: Ipv4Addr) -> bool {
        let is_its = |own: &super::Address| {
            own.broadcast == Some(address) || own.prefix.broadcast() == Some(address)
        };
        address.is_broadcast() || self.addresses.iter().any(is_its)
    }

    /// Finds the way to `target`, or fails with `NETUNREACH`. As on Linux, the unspecified address
    /// stands for this machine.
    pub fn path(&self, target: IpAddr, hints: Hints) -> Result<Path> {
        let target = match target {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => hints.source.unwrap_or(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            _ => target,
        };
        let cast = self.cast(target);
        let (index, route) = match self.owner(target) {
            Some(_) => (LOOPBACK, None),
            None => self.way_out(target, cast, hints).ok_or(Error::NETUNREACH)?,
        };
        let Interface { mtu, is_up, mode, device, .. } = self.interface(index)?;
        let gateway = route.and_then(|route| route.gateway).filter(|_| cast == Cast::Unicast);
        let source = (hints.source.or(route.and_then(|route| route.source)))
            .or_else(|| self.source_for(index, target, gateway));
        let source = source.filter(|source| *is_up && source.is_ipv4() == target.is_ipv4());
        let source = source.ok_or(Error::NETUNREACH)?;
        if source.is_loopback() && index != LOOPBACK {
            return Err(Error::INVAL);
        }
        let (device, generation) = (device.clone(), self.generation);
        Ok(Path { device, source, target, gateway, cast, mtu: *mtu, mode: *mode, generation })
    }

    /// The interface towards another machine, and the route if one is needed.
    fn way_out(&self, target: IpAddr, cast: Cast, hints: Hints) -> Option<(u32, Option<&Route>)> {
        let chosen = Some(hints.interface).filter(|&index| index != 0);
        if cast == Cast::Multicast || target == Ipv4Addr::BROADCAST {
            let index = chosen.or_else(|| self.owner(hints.source?));
            if let Some(index) = index {
                return Some((index, None));
            }
        }
        let route = self.routes.iter().find(|route| {
            route.destination.contains(target)
                && chosen.is_none_or(|index| index == route.interface)
                && !(hints.is_direct && route.gateway.is_some())
        });
        match (route, target) {
            (Some(route), _) => Some((route.interface, Some(route))),
            (None, IpAddr::V4(_)) => chosen.map(|index| (index, None)),
            (None, IpAddr::V6(_)) => {
                let link = self.interfaces.iter().skip(1).find(|interface| interface.is_up);
                link.filter(|_| cast == Cast::Multicast).map(|link| (link.device.index, None))
            }
        }
    }

    /// The best address to send from, through the interface numbered `index`.
    fn source_for(&self, index: u32, target: IpAddr, gateway: Option<IpAddr>) -> Option<IpAddr> {
        if index == LOOPBACK && !target.is_loopback() && !target.is_multicast() {
            return Some(target);
        }
        let prefixes = self.addresses_of(index).map(|own| own.prefix);
        let best =
            prefixes.filter(|own| own.address.is_ipv4() == target.is_ipv4()).min_by_key(|own| {
                let has_other_scope = is_link_local(own.address) != is_link_local(target);
                (has_other_scope, !own.contains(gateway.unwrap_or(target)))
            });
        // A link can broadcast before it has an address, which is how it asks for one.
        best.map(|own| own.address).or(target.is_ipv4().then_some(Ipv4Addr::UNSPECIFIED.into()))
    }
}
