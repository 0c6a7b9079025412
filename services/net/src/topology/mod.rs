//! Interfaces, their addresses, and routes.
//!
//! They change seldom, so a reader takes a snapshot and a writer replaces the whole.

mod path;
mod prefix;
mod rules;
mod saved;

pub use path::{Cast, Hints, Path};
pub use prefix::{Prefix, is_link_local};

use crate::Call;
use crate::link::{Device, Port};
use core::fmt::Write;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::links::Properties;
use mortise_interfaces::network::InterfaceName;
use mortise_interfaces::routing::{Mode, Rule};
use mortise_service::{Context, Error, Mutex, Readiness, Result, Token, Wire};

/// The index of `lo`. The others follow it, and zero stands for any.
pub const LOOPBACK: u32 = 1;

/// The most addresses, the most routes and the most rules.
const MAX_ENTRIES: usize = 1024;

/// The least MTU that IPv4 allows.
const MIN_MTU: usize = 68;

/// An interface.
#[derive(Clone)]
pub struct Interface {
    /// Its name.
    pub name: InterfaceName,
    /// The most bytes of an IP packet.
    pub mtu: usize,
    /// Whether it has been brought up.
    pub is_up: bool,
    /// What it does as a router's.
    pub mode: Mode,
    /// What does not change: its index, its link, its counters and its neighbours.
    pub device: Arc<Device>,
}

/// An address of this machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Address {
    /// Where it is.
    pub interface: u32,
    /// The address, with the length of its network's prefix.
    pub prefix: Prefix,
    /// The broadcast address that was given with it. The last of its network is one in any case.
    pub broadcast: Option<Ipv4Addr>,
}

/// Who made a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Origin {
    /// It came with an address.
    Address,
    /// A program.
    Program,
    /// The DHCP client.
    Dhcp,
}

/// The way to a network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Route {
    /// The network.
    pub destination: Prefix,
    /// The router, unless the network is on the link.
    pub gateway: Option<IpAddr>,
    /// The interface.
    pub interface: u32,
    /// The address to send from, if it is to be a certain one.
    pub source: Option<IpAddr>,
    /// Of two routes with prefixes of one length, that with the lower metric is taken.
    pub metric: u32,
    /// Who made it.
    pub origin: Origin,
}

/// All of them, at one moment.
#[derive(Default)]
pub struct Topology {
    interfaces: Vec<Interface>,
    addresses: Vec<Address>,
    /// In order of preference.
    routes: Vec<Route>,
    /// Each with the index of its interface.
    rules: Vec<(u32, Rule)>,
    generation: u32,
}

pub(crate) struct Shared {
    current: Mutex<Arc<Topology>>,
    /// That of `current`, by which a [`Path`] is known to be out of date.
    generation: AtomicU32,
    /// Published, under that lock, when there is something new to save.
    pub changes: Token,
}

impl Shared {
    pub fn new(cx: &Context, topology: Topology) -> Result<Self> {
        let current = Mutex::new(Arc::new(topology)?);
        Ok(Self { current, generation: 0.into(), changes: cx.token_new()? })
    }

    /// Says that a setting has changed which is saved with the topology.
    pub fn note_change(&self, cx: &Context) {
        let _current = self.current.lock(cx);
        cx.publish(self.changes, Readiness::empty());
    }
}

impl Call<'_> {
    /// A snapshot.
    pub fn topology(&self) -> Arc<Topology> {
        self.net.topology.current.lock(self.cx).clone()
    }

    /// Makes all of a `change`, or none if it fails.
    pub fn reconfigure<T>(&self, change: impl FnOnce(&mut Topology) -> Result<T>) -> Result<T> {
        let mut current = self.net.topology.current.lock(self.cx);
        let mut next = Topology {
            interfaces: Vec::from_slice(&current.interfaces)?,
            addresses: Vec::from_slice(&current.addresses)?,
            routes: Vec::from_slice(&current.routes)?,
            rules: Vec::from_slice(&current.rules)?,
            generation: current.generation.wrapping_add(1),
        };
        let outcome = change(&mut next)?;
        let old = core::mem::replace(&mut *current, Arc::new(next)?);
        self.net.topology.generation.store(current.generation, Relaxed);
        self.cx.publish(self.net.topology.changes, Readiness::empty());
        self.announce(&old, &current);
        Ok(outcome)
    }

    /// Whether the topology has stayed as it was when `path` was found.
    pub(crate) fn is_current(&self, path: &Path) -> bool {
        path.generation == self.net.topology.generation.load(Relaxed)
    }
}

impl Topology {
    pub(crate) fn with_loopback() -> Result<Self> {
        let mut topology = Self::default();
        topology.add_interface(InterfaceName::new(b"lo"), Device::loopback())?;
        for prefix in [(Ipv4Addr::LOCALHOST.into(), 8), (Ipv6Addr::LOCALHOST.into(), 128)] {
            let prefix = Prefix::new(prefix.0, prefix.1)?;
            topology.add_address(Address { interface: LOOPBACK, prefix, broadcast: None })?;
        }
        topology.bring_up(LOOPBACK).map(|()| topology)
    }

    /// Adds the interface of a link. It fails with `PROTO` if no packet could cross that.
    pub(crate) fn add_link(&mut self, port: Port, properties: Properties) -> Result<()> {
        if usize::from(properties.mtu) < MIN_MTU {
            return Err(Error::PROTO);
        }
        let mut name = InterfaceName::EMPTY;
        write!(name, "eth{}", self.interfaces.len() - 1)?;
        let index = LOOPBACK + self.interfaces.len() as u32;
        self.add_interface(name, Device::of_link(index, port, properties))
    }

    fn add_interface(&mut self, name: InterfaceName, device: Device) -> Result<()> {
        let (mtu, device) = (device.max_mtu, Arc::new(device)?);
        Ok(self.interfaces.push(Interface {
            name,
            mtu,
            is_up: false,
            mode: Mode::default(),
            device,
        })?)
    }

    /// The interfaces, by index.
    pub fn interfaces(&self) -> &[Interface] {
        &self.interfaces
    }

    /// The addresses, oldest first.
    pub fn addresses(&self) -> &[Address] {
        &self.addresses
    }

    /// The routes, in order of preference. Those to this machine's own addresses are implied.
    pub fn routes(&self) -> &[Route] {
        &self.routes
    }

    /// The interface numbered `index`, or `NODEV`.
    pub fn interface(&self, index: u32) -> Result<&Interface> {
        self.interfaces.get(index.wrapping_sub(LOOPBACK) as usize).ok_or(Error::NODEV)
    }

    /// The interface called `name`, or `NODEV`.
    pub fn named(&self, name: &[u8]) -> Result<&Interface> {
        self.interfaces.iter().find(|interface| *interface.name == *name).ok_or(Error::NODEV)
    }

    fn interface_mut(&mut self, index: u32) -> Result<&mut Interface> {
        self.interfaces.get_mut(index.wrapping_sub(LOOPBACK) as usize).ok_or(Error::NODEV)
    }

    /// Renames an interface, unless another has that name (`EXIST`).
    pub fn rename(&mut self, index: u32, name: InterfaceName) -> Result<()> {
        if self.named(&name).is_ok_and(|other| other.device.index != index) {
            return Err(Error::EXIST);
        }
        self.interface_mut(index).map(|interface| interface.name = name)
    }

    /// Sets an MTU that the link can carry, or fails with `INVAL`.
    pub fn set_mtu(&mut self, index: u32, mtu: usize) -> Result<()> {
        let interface = self.interface_mut(index)?;
        let is_possible = (MIN_MTU..=interface.device.max_mtu).contains(&mtu);
        is_possible.then(|| interface.mtu = mtu).ok_or(Error::INVAL)
    }

    /// Brings an interface up, with a link-local address and the routes of its addresses.
    pub fn bring_up(&mut self, index: u32) -> Result<()> {
        let interface = self.interface_mut(index)?;
        if core::mem::replace(&mut interface.is_up, true) || index == LOOPBACK {
            return Ok(());
        }
        let [a, b, c, d, e, f] = interface.device.hardware;
        let identifier = u64::from_be_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f]);
        let address = Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(identifier));
        let prefix = Prefix::new(address.into(), 64)?;
        match self.add_address(Address { interface: index, prefix, broadcast: None }) {
            Ok(()) | Err(Error::EXIST) => self.add_network_routes(index),
            Err(error) => Err(error),
        }
    }

    /// Takes an interface down. As on Linux, a link loses its routes and its IPv6 addresses.
    pub fn take_down(&mut self, index: u32) -> Result<()> {
        self.interface_mut(index)?.is_up = false;
        self.routes.retain(|route| route.interface != index);
        self.addresses.retain(|address| {
            address.interface != index || index == LOOPBACK || address.prefix.address.is_ipv4()
        });
        Ok(())
    }

    /// Adds an address and the route to its network, or fails with `EXIST`.
    pub fn add_address(&mut self, address: Address) -> Result<()> {
        self.interface(address.interface)?;
        let own = address.prefix.address;
        if own.is_unspecified() || own.is_multicast() {
            return Err(Error::INVAL);
        }
        if self.addresses_of(address.interface).any(|other| other.prefix.address == own) {
            return Err(Error::EXIST);
        }
        if self.addresses.len() == MAX_ENTRIES {
            return Err(Error::NOBUFS);
        }
        self.addresses.push(address)?;
        self.add_network_routes(address.interface)
    }

    /// Removes an address and the routes that depend on it, or fails with `ADDRNOTAVAIL`.
    pub fn remove_address(&mut self, interface: u32, address: IpAddr) -> Result<()> {
        let is_it =
            |other: &Address| (other.interface, other.prefix.address) == (interface, address);
        let position = self.addresses.iter().position(is_it).ok_or(Error::ADDRNOTAVAIL)?;
        let network = self.addresses.remove(position).prefix.network();
        let is_kept = self.addresses_of(interface).any(|other| other.prefix.network() == network);
        self.routes.retain(|route| {
            let leads_there = route.gateway.is_some_and(|gateway| network.contains(gateway));
            route.interface != interface
                || route.source != Some(address) && (is_kept || !leads_there)
        });
        self.add_network_routes(interface)
    }

    /// The addresses of one interface.
    pub fn addresses_of(&self, interface: u32) -> impl Iterator<Item = &Address> + Clone {
        self.addresses.iter().filter(move |address| address.interface == interface)
    }

    /// Adds the routes to the networks of a link's addresses, where they are lacking.
    fn add_network_routes(&mut self, interface: u32) -> Result<()> {
        if interface == LOOPBACK || !self.interface(interface)?.is_up {
            return Ok(());
        }
        let prefixes = Vec::collect(self.addresses_of(interface).map(|address| address.prefix))?;
        for prefix in prefixes.into_iter().filter(|prefix| !prefix.is_host()) {
            let (destination, source) = (prefix.network(), Some(prefix.address));
            let metric = if prefix.address.is_ipv4() { 0 } else { 256 };
            let origin = Origin::Address;
            let route = Route { destination, gateway: None, interface, source, metric, origin };
            match self.add_route(route) {
                Ok(()) | Err(Error::EXIST) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Adds a route. If it has a gateway and its interface is zero, that is found from the gateway.
    /// The errors are Linux's.
    pub fn add_route(&mut self, mut route: Route) -> Result<()> {
        let network = route.destination;
        let is_foreign = |address: IpAddr| address.is_ipv4() != network.address.is_ipv4();
        if network != network.network()
            || route.gateway.into_iter().chain(route.source).any(is_foreign)
        {
            return Err(Error::INVAL);
        }
        if let Some(gateway) = route.gateway {
            let direct = self.routes.iter().find(|direct| {
                direct.gateway.is_none()
                    && direct.destination.contains(gateway)
                    && [0, direct.interface].contains(&route.interface)
            });
            route.interface = direct.ok_or(Error::NETUNREACH)?.interface;
        }
        if !self.interface(route.interface)?.is_up {
            return Err(Error::NETDOWN);
        }
        let key = |route: &Route| (route.destination, route.metric, route.gateway, route.interface);
        if self.routes.iter().any(|other| key(other) == key(&route)) {
            return Err(Error::EXIST);
        }
        if self.routes.len() == MAX_ENTRIES {
            return Err(Error::NOBUFS);
        }
        let rank = |route: &Route| (u8::MAX - route.destination.length, route.metric);
        let position = self.routes.partition_point(|other| rank(other) <= rank(&route));
        Ok(self.routes.insert(position, route)?)
    }

    /// Removes the first route that is `chosen`, or fails with `SRCH`.
    pub fn remove_route(&mut self, chosen: impl FnMut(&Route) -> bool) -> Result<Route> {
        let position = self.routes.iter().position(chosen).ok_or(Error::SRCH)?;
        Ok(self.routes.remove(position))
    }
}
