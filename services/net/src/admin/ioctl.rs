//! The `ioctl`s about interfaces, routes and neighbours.

use super::interfaces::{self, ETHERNET, QUEUE_PACKETS, RoutePattern, Status, until_zero};
use crate::Call;
use crate::link::{Hardware, Neighbour, Reachability};
use crate::topology::{Address, Hints, Interface, Prefix, Topology};
use core::net::{IpAddr, Ipv4Addr};
use linux_raw_sys::ioctl::*;
use linux_raw_sys::net::{AF_INET, AF_INET6};
use mortise_fallible::Vec;
use mortise_interfaces::network::START_DHCP;
use mortise_interfaces::processes::Privileges;
use mortise_interfaces::routing::{ADD_RULE, Rule};
use mortise_service::{Error, Result};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

// Linux's `RTF_*` and `ATF_*`.
pub const ROUTE_UP: u32 = 0x1;
pub const ROUTE_GATEWAY: u32 = 0x2;
pub const ROUTE_HOST: u32 = 0x4;
const ROUTE_REJECT: u32 = 0x200;
const NEIGHBOUR_COMPLETE: u32 = 0x2;
const NEIGHBOUR_PERMANENT: u32 = 0x4;

/// `struct sockaddr`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct AnyAddress {
    family: u16,
    data: [u8; 14],
}

impl AnyAddress {
    fn of_ip(address: Ipv4Addr) -> Self {
        let mut this = Self { family: AF_INET as u16, data: [0; 14] };
        this.data[2..6].copy_from_slice(&address.octets());
        this
    }

    fn of_hardware(family: u16, address: Hardware) -> Self {
        let mut this = Self { family, data: [0; 14] };
        this.data[..address.len()].copy_from_slice(&address);
        this
    }

    /// The address that it would hold if it were of IPv4.
    fn bits(self) -> Ipv4Addr {
        let [_, _, a, b, c, d, ..] = self.data;
        Ipv4Addr::new(a, b, c, d)
    }

    fn ip(self, otherwise: Error) -> Result<Ipv4Addr> {
        (u32::from(self.family) == AF_INET).then(|| self.bits()).ok_or(otherwise)
    }
}

/// `struct ifreq`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct InterfaceRequest {
    name: [u8; 16],
    value: [u8; 24],
}

impl InterfaceRequest {
    fn new(interface: &Interface, value: &(impl IntoBytes + Immutable)) -> Self {
        let mut this = Self::new_zeroed();
        this.name[..interface.name.len()].copy_from_slice(&interface.name);
        this.value[..size_of_val(value)].copy_from_slice(value.as_bytes());
        this
    }
}

/// `struct in6_ifreq`.
#[derive(FromBytes)]
#[repr(C)]
struct AddressRequest6 {
    address: [u8; 16],
    prefix_length: u32,
    index: u32,
}

/// `struct rtentry`.
#[derive(FromBytes)]
#[repr(C)]
struct RouteRequest {
    _first: u64,
    destination: AnyAddress,
    gateway: AnyAddress,
    mask: AnyAddress,
    flags: u16,
    _middle: [u64; 2],
    /// One more than the route's, unless it is zero.
    metric: u16,
    _last: [u64; 4],
}

/// `struct in6_rtmsg`.
#[derive(FromBytes)]
#[repr(C)]
struct RouteRequest6 {
    destination: [u8; 16],
    _source: [u8; 16],
    gateway: [u8; 16],
    _kind: u32,
    length: u16,
    source_length: u16,
    metric: u32,
    _info: u64,
    flags: u32,
    index: u32,
}

/// `struct arpreq`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct NeighbourRequest {
    address: AnyAddress,
    hardware: AnyAddress,
    flags: u32,
    _mask: AnyAddress,
    name: [u8; 16],
}

fn decode<T: FromBytes>(bytes: &[u8]) -> Result<T> {
    T::read_from_prefix(bytes).map(|(value, _)| value).map_err(|_| Error::INVAL)
}

fn encode(answer: &(impl IntoBytes + Immutable + ?Sized)) -> Result<Vec<u8>> {
    Ok(Vec::from_slice(answer.as_bytes())?)
}

impl Call<'_> {
    /// Returns what is to be written over the start of the argument.
    pub(crate) fn configure(&self, family: u16, request: u32, argument: &[u8]) -> Result<Vec<u8>> {
        let (topology, is_v6) = (self.topology(), u32::from(family) == AF_INET6);
        let change = match request {
            SIOCGIFCONF => return list_addresses(&topology),
            SIOCGIFNAME => {
                let index = decode(&decode::<InterfaceRequest>(argument)?.value)?;
                return encode(&InterfaceRequest::new(topology.interface(index)?, &index));
            }
            SIOCGIFFLAGS | SIOCGIFINDEX | SIOCGIFMTU | SIOCGIFMETRIC | SIOCGIFTXQLEN
            | SIOCGIFMAP | SIOCGIFHWADDR | SIOCGIFADDR | SIOCGIFDSTADDR | SIOCGIFNETMASK
            | SIOCGIFBRDADDR => {
                return encode(&self.describe(&topology, request, named(&topology, argument)?)?);
            }
            SIOCGARP | SIOCSARP | SIOCDARP => {
                return self.neighbour(&topology, request, decode(argument)?);
            }
            START_DHCP => {
                self.require(Privileges::NET_ADMIN)?;
                return self
                    .start_dhcp(named(&topology, argument)?.device.index)
                    .map(|()| Vec::new());
            }
            ADD_RULE => add_rule,
            SIOCSIFADDR | SIOCDIFADDR if is_v6 => change_address6,
            SIOCADDRT | SIOCDELRT if is_v6 => change_route6,
            SIOCADDRT | SIOCDELRT => change_route,
            SIOCSIFADDR | SIOCSIFNETMASK | SIOCSIFBRDADDR => change_address,
            SIOCSIFFLAGS | SIOCSIFMTU | SIOCSIFNAME | SIOCSIFHWADDR | SIOCSIFMETRIC => {
                change_interface
            }
            _ => return Err(Error::NOTTY),
        };
        self.require(Privileges::NET_ADMIN)?;
        self.reconfigure(|topology| change(topology, request, argument)).map(|()| Vec::new())
    }

    fn describe(
        &self,
        topology: &Topology,
        request: u32,
        interface: &Interface,
    ) -> Result<InterfaceRequest> {
        let (device, number) =
            (&interface.device, |value: u32| InterfaceRequest::new(interface, &value));
        let address = |ip| match ip {
            IpAddr::V4(ip) => InterfaceRequest::new(interface, &AnyAddress::of_ip(ip)),
            IpAddr::V6(_) => number(0),
        };
        let own = || primary(topology, device.index).ok_or(Error::ADDRNOTAVAIL);
        Ok(match request {
            SIOCGIFFLAGS => {
                InterfaceRequest::new(interface, &(Status::of(self, interface).flags as u16))
            }
            SIOCGIFINDEX => number(device.index),
            SIOCGIFMTU => number(interface.mtu as u32),
            SIOCGIFTXQLEN => number(QUEUE_PACKETS),
            SIOCGIFHWADDR => {
                let hardware = AnyAddress::of_hardware(
                    Status::of(self, interface).hardware_type,
                    device.hardware,
                );
                InterfaceRequest::new(interface, &hardware)
            }
            SIOCGIFADDR | SIOCGIFDSTADDR => address(own()?.prefix.address),
            SIOCGIFNETMASK => address(own()?.prefix.mask()),
            SIOCGIFBRDADDR => address(own()?.broadcast.unwrap_or(Ipv4Addr::UNSPECIFIED).into()),
            _ => number(0),
        })
    }

    fn neighbour(
        &self,
        topology: &Topology,
        request: u32,
        mut entry: NeighbourRequest,
    ) -> Result<Vec<u8>> {
        if request != SIOCGARP {
            self.require(Privileges::NET_ADMIN)?;
        }
        let address = entry.address.ip(Error::PFNOSUPPORT)?.into();
        let device = match until_zero(&entry.name) {
            [] if request != SIOCGARP => topology.path(address, Hints::default())?.device,
            name => topology.named(name)?.device.clone(),
        };
        match request {
            SIOCDARP => device.forget_neighbour(self, address).map_err(|_| Error::NXIO)?,
            SIOCSARP if entry.flags & !NEIGHBOUR_COMPLETE != NEIGHBOUR_PERMANENT => {
                return Err(Error::OPNOTSUPP);
            }
            SIOCSARP => device.fix_neighbour(self, address, decode(&entry.hardware.data)?)?,
            _ => {
                let known = device.neighbours(self)?;
                let known =
                    known.iter().find(|known| known.address == address).ok_or(Error::NXIO)?;
                entry.hardware =
                    AnyAddress::of_hardware(ETHERNET, known.hardware.unwrap_or_default());
                entry.flags = neighbour_flags(known);
                return encode(&entry);
            }
        }
        Ok(Vec::new())
    }
}

pub fn neighbour_flags(neighbour: &Neighbour) -> u32 {
    match (neighbour.state, neighbour.hardware) {
        (Reachability::Permanent, _) => NEIGHBOUR_PERMANENT | NEIGHBOUR_COMPLETE,
        (_, Some(_)) => NEIGHBOUR_COMPLETE,
        (_, None) => 0,
    }
}

fn named<'a>(topology: &'a Topology, argument: &[u8]) -> Result<&'a Interface> {
    let [name @ .., _] = decode::<InterfaceRequest>(argument)?.name;
    topology.named(until_zero(&name))
}

/// The one IPv4 address of an interface that these requests know of.
fn primary(topology: &Topology, index: u32) -> Option<Address> {
    topology.addresses_of(index).find(|own| own.prefix.address.is_ipv4()).copied()
}

fn list_addresses(topology: &Topology) -> Result<Vec<u8>> {
    let mut list = Vec::new();
    for interface in topology.interfaces() {
        for own in topology.addresses_of(interface.device.index) {
            if let IpAddr::V4(ip) = own.prefix.address {
                list.extend_from_slice(
                    InterfaceRequest::new(interface, &AnyAddress::of_ip(ip)).as_bytes(),
                )?;
            }
        }
    }
    Ok(list)
}

fn add_rule(topology: &mut Topology, _: u32, argument: &[u8]) -> Result<()> {
    let rule = Rule::decode(decode::<InterfaceRequest>(argument)?.value).ok_or(Error::INVAL)?;
    topology.add_rule(named(topology, argument)?.device.index, rule)
}

fn change_interface(topology: &mut Topology, request: u32, argument: &[u8]) -> Result<()> {
    let (index, InterfaceRequest { value, .. }) =
        (named(topology, argument)?.device.index, decode(argument)?);
    match request {
        SIOCSIFFLAGS => {
            interfaces::set_flags(topology, index, decode::<u16>(&value)?.into(), u32::MAX)
        }
        SIOCSIFMTU => topology.set_mtu(index, decode::<u32>(&value)? as usize),
        SIOCSIFNAME => interfaces::rename(topology, index, &value),
        _ => Err(Error::OPNOTSUPP),
    }
}

/// The length of the prefix that `mask` stands for.
fn mask_length(mask: Ipv4Addr) -> Result<u8> {
    let bits = mask.to_bits();
    (bits.leading_ones() == bits.count_ones())
        .then_some(bits.count_ones() as u8)
        .ok_or(Error::INVAL)
}

/// A new address has the netmask of its class.
fn change_address(topology: &mut Topology, request: u32, argument: &[u8]) -> Result<()> {
    let interface = named(topology, argument)?.device.index;
    let given =
        decode::<AnyAddress>(&decode::<InterfaceRequest>(argument)?.value)?.ip(Error::INVAL)?;
    let with = |prefix: Prefix| Some(Address { interface, prefix, broadcast: prefix.broadcast() });
    let old = primary(topology, interface);
    let new = match (request, old) {
        (SIOCSIFADDR, Some(old)) if old.prefix.address == given => Some(old),
        (SIOCSIFADDR, _) if given.is_unspecified() => None,
        (SIOCSIFADDR, _) => {
            let class = given.to_bits().leading_ones().min(2) as u8;
            with(Prefix::new(given.into(), 8 * (class + 1))?)
        }
        (_, None) => return Err(Error::ADDRNOTAVAIL),
        (SIOCSIFNETMASK, Some(old)) => with(Prefix::new(old.prefix.address, mask_length(given)?)?),
        (_, Some(old)) => Some(Address { broadcast: Some(given), ..old }),
    };
    if new == old {
        return Ok(());
    }
    old.map_or(Ok(()), |old| topology.remove_address(interface, old.prefix.address))?;
    new.map_or(Ok(()), |new| topology.add_address(new))
}

fn change_address6(topology: &mut Topology, request: u32, argument: &[u8]) -> Result<()> {
    let AddressRequest6 { address, prefix_length, index: interface } = decode(argument)?;
    let prefix = Prefix::new(address.into(), prefix_length.try_into().map_err(|_| Error::INVAL)?)?;
    match request {
        SIOCSIFADDR => topology.add_address(Address { interface, prefix, broadcast: None }),
        _ => topology.remove_address(interface, prefix.address),
    }
}

fn change_route(topology: &mut Topology, request: u32, argument: &[u8]) -> Result<()> {
    let (entry, name) = RouteRequest::read_from_prefix(argument).map_err(|_| Error::INVAL)?;
    let flags = u32::from(entry.flags);
    let length = if flags & ROUTE_HOST != 0 { 32 } else { mask_length(entry.mask.bits())? };
    let pattern = RoutePattern {
        destination: Prefix::new(entry.destination.ip(Error::AFNOSUPPORT)?.into(), length)?,
        gateway: entry.gateway.ip(Error::INVAL).ok().map(IpAddr::from),
        interface: if name.is_empty() { 0 } else { topology.named(name)?.device.index },
        source: None,
        metric: entry.metric.saturating_sub(1).into(),
    };
    apply(topology, request, flags, pattern)
}

fn change_route6(topology: &mut Topology, request: u32, argument: &[u8]) -> Result<()> {
    let entry: RouteRequest6 = decode(argument)?;
    let length =
        entry.length.try_into().ok().filter(|_| entry.source_length == 0).ok_or(Error::INVAL)?;
    let pattern = RoutePattern {
        destination: Prefix::new(entry.destination.into(), length)?.network(),
        gateway: Some(entry.gateway.into()),
        interface: entry.index,
        source: None,
        metric: entry.metric,
    };
    apply(topology, request, entry.flags, pattern)
}

fn apply(
    topology: &mut Topology,
    request: u32,
    flags: u32,
    mut pattern: RoutePattern,
) -> Result<()> {
    pattern.gateway = pattern.gateway.filter(|gateway| !gateway.is_unspecified());
    match request {
        SIOCDELRT => pattern.remove_from(topology),
        _ if flags & ROUTE_REJECT != 0 => Err(Error::OPNOTSUPP),
        _ if flags & ROUTE_GATEWAY != 0 && pattern.gateway.is_none() => Err(Error::INVAL),
        _ => topology.add_route(pattern.complete(topology)?),
    }
}
