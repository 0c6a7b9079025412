//! `sockaddr_in` and `sockaddr_in6`. Inside the service, an address of IPv4 is never mapped.

use crate::Call;
use crate::topology::is_link_local;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use linux_raw_sys::net::{AF_INET, AF_INET6, AF_UNSPEC};
use mortise_service::{Error, Result, Short, Sink};
use smoltcp::wire::IpProtocol;

const V4_BYTES: usize = 16;
const V6_BYTES: usize = 28;

/// The address family of a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// `AF_INET`.
    V4 = AF_INET as isize,
    /// `AF_INET6`.
    V6 = AF_INET6 as isize,
}

/// An address and a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    /// The address.
    pub address: IpAddr,
    /// The port.
    pub port: u16,
}

/// What a program has written in a `sockaddr`.
#[derive(Clone, Copy)]
pub struct Destination {
    pub endpoint: Endpoint,
    /// The interface of an address that is link-local, or zero.
    pub scope: u32,
}

fn family_of(address: &[u8]) -> Result<u32> {
    address.first_chunk().map(|&family| u16::from_ne_bytes(family).into()).ok_or(Error::INVAL)
}

impl Destination {
    /// Whether `address` has the family `AF_UNSPEC`.
    pub fn is_none(address: &[u8]) -> Result<bool> {
        Ok(family_of(address)? == AF_UNSPEC)
    }
}

impl Family {
    /// The family that Linux numbers so, or `AFNOSUPPORT`.
    pub fn of_number(number: u16) -> Result<Self> {
        [Self::V4, Self::V6]
            .into_iter()
            .find(|&family| family as u16 == number)
            .ok_or(Error::AFNOSUPPORT)
    }

    /// The family of `address`.
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    /// The unspecified address, with port zero.
    pub fn nowhere(self) -> Endpoint {
        let address = match self {
            Self::V4 => Ipv4Addr::UNSPECIFIED.into(),
            Self::V6 => Ipv6Addr::UNSPECIFIED.into(),
        };
        Endpoint { address, port: 0 }
    }

    pub(crate) fn icmp(self) -> IpProtocol {
        crate::ip::Icmp::of(self.nowhere().address).protocol
    }

    /// Reads an address of this family. As on Linux, IPv4 takes `AF_UNSPEC` for its own.
    pub(crate) fn parse(self, bytes: &[u8]) -> Result<Destination> {
        let (address, scope) = match (self, bytes) {
            (Self::V4, &[_, _, _, _, a, b, c, d, ..]) if bytes.len() >= V4_BYTES => {
                (IpAddr::from([a, b, c, d]), 0)
            }
            (Self::V6, [_, _, _, _, _, _, _, _, rest @ ..]) => {
                let (&address, rest) = rest.split_first_chunk::<16>().ok_or(Error::INVAL)?;
                (
                    Ipv6Addr::from(address).to_canonical(),
                    rest.first_chunk().map_or(0, |&scope| u32::from_ne_bytes(scope)),
                )
            }
            _ => return Err(Error::INVAL),
        };
        let family = family_of(bytes)?;
        if family != self as u32 && (self, family) != (Self::V4, AF_UNSPEC) {
            return Err(Error::AFNOSUPPORT);
        }
        let endpoint = Endpoint { address, port: u16::from_be_bytes([bytes[2], bytes[3]]) };
        Ok(Destination { endpoint, scope: if is_link_local(address) { scope } else { 0 } })
    }

    /// The same for a datagram socket, which takes a `sockaddr_in` in either family.
    pub(crate) fn parse_loosely(self, bytes: &[u8]) -> Result<Destination> {
        if family_of(bytes)? == AF_INET { Self::V4 } else { self }.parse(bytes)
    }

    /// The `sockaddr` of `endpoint`, which is reached through `interface`.
    pub(crate) fn encode(
        self,
        Endpoint { address, port }: Endpoint,
        interface: u32,
    ) -> Short<V6_BYTES> {
        let mut bytes = [0; V6_BYTES];
        bytes[..2].copy_from_slice(&(self as u16).to_ne_bytes());
        bytes[2..4].copy_from_slice(&port.to_be_bytes());
        match (self, address) {
            (Self::V4, IpAddr::V4(address)) => {
                bytes[4..8].copy_from_slice(&address.octets());
                return Short::new(&bytes[..V4_BYTES]);
            }
            _ => bytes[8..24].copy_from_slice(&mapped(address).octets()),
        }
        if is_link_local(address) {
            bytes[24..].copy_from_slice(&interface.to_ne_bytes());
        }
        Short::new(&bytes)
    }

    /// Copies as much of that as fits, and returns its whole length.
    pub(crate) fn write(
        self,
        call: &Call,
        endpoint: Endpoint,
        interface: u32,
        into: Sink<'_>,
    ) -> Result<usize> {
        let bytes = self.encode(endpoint, interface);
        super::give(call, &bytes, into).map(|_| bytes.len())
    }
}

/// `address` as a socket of IPv6 shows it.
pub fn mapped(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}
