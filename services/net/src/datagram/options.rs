//! The options that only datagram sockets have.

use super::inbox::DEFAULT_BYTES;
use super::send::send_draft;
use super::{DatagramSocket, Inner, Transport};
use crate::Call;
use crate::socket::{Family, Number, Switches, give, integer};
use crate::topology::Hints;
use core::net::{IpAddr, Ipv4Addr};
use linux_raw_sys::net::*;
use mortise_service::{Error, Result, Sink};
use smoltcp::wire::IpProtocol;
use zerocopy::IntoBytes;

/// `ICMP_FILTER`, and `ICMPV6_FILTER`.
const FILTER: u32 = 1;

/// The most groups of one socket, which is Linux's `igmp_max_memberships`.
const MAX_GROUPS: usize = 20;

/// The interface that an `ip_mreqn` names, from its second field on; or zero.
fn interface_v4(call: &Call, value: &[u8]) -> Result<u32> {
    let (&address, rest) = value.split_first_chunk::<4>().ok_or(Error::INVAL)?;
    match (integer(rest).unwrap_or(0), Ipv4Addr::from(address)) {
        (0, Ipv4Addr::UNSPECIFIED) => Ok(0),
        (0, address) => call.topology().owner(address.into()).ok_or(Error::ADDRNOTAVAIL),
        (index, _) => Ok(index.cast_unsigned()),
    }
}

/// The group and the interface that an `ip_mreqn` or an `ipv6_mreq` names.
fn membership(call: &Call, level: u32, value: &[u8]) -> Result<(IpAddr, u32)> {
    let (group, interface): (IpAddr, _) = if level == SOL_IP {
        let (&group, rest) = value.split_first_chunk::<4>().ok_or(Error::INVAL)?;
        (
            group.into(),
            interface_v4(call, rest)
                .map_err(|error| if error == Error::INVAL { error } else { Error::NODEV })?,
        )
    } else {
        let (&group, rest) = value.split_first_chunk::<16>().ok_or(Error::INVAL)?;
        (group.into(), integer(rest)?.cast_unsigned())
    };
    if !group.is_multicast() {
        return Err(Error::INVAL);
    }
    let topology = call.topology();
    let index = match interface {
        0 => topology.path(group, Hints::default()).or(Err(Error::NODEV))?.device.index,
        _ => topology.interface(interface)?.device.index,
    };
    Ok((group, index))
}

impl Inner {
    fn join(&mut self, membership: (IpAddr, u32)) -> Result<()> {
        match self.groups.len() {
            _ if self.groups.contains(&membership) => Err(Error::ADDRINUSE),
            MAX_GROUPS => Err(Error::NOBUFS),
            _ => Ok(self.groups.push(membership)?),
        }
    }

    fn leave(&mut self, membership: (IpAddr, u32)) -> Result<()> {
        let position = self.groups.iter().position(|&joined| joined == membership);
        position.map(|position| _ = self.groups.remove(position)).ok_or(Error::ADDRNOTAVAIL)
    }
}

impl DatagramSocket {
    /// The size of the ICMP filter, if `level` is the one at which this socket has it.
    fn filter_bytes(&self, level: u32) -> Option<usize> {
        match (self.0.identity.family, self.0.transport, level) {
            (Family::V4, Transport::Raw(IpProtocol::Icmp), SOL_RAW) => Some(4),
            (Family::V6, Transport::Raw(IpProtocol::Icmpv6), SOL_ICMPV6) => Some(32),
            _ => None,
        }
    }

    fn is_raw(&self, family: Family) -> bool {
        matches!(self.0.transport, Transport::Raw(_)) && self.0.identity.family == family
    }

    pub(super) fn read_option(
        &self,
        call: &Call,
        level: u32,
        name: u32,
        into: Sink<'_>,
    ) -> Result<usize> {
        let (family, inner) = (self.0.identity.family, &mut *self.0.inner.lock(call.cx));
        let number = match (level, name) {
            (SOL_SOCKET, SO_TYPE) if self.is_raw(family) => SOCK_RAW,
            (SOL_SOCKET, SO_TYPE) => SOCK_DGRAM,
            (SOL_SOCKET, SO_PROTOCOL) => u8::from(self.0.protocol()).into(),
            (SOL_SOCKET, SO_ACCEPTCONN) => 0,
            (SOL_SOCKET, SO_ERROR) => {
                self.0.take_error(call, inner).err().map_or(0, Error::errno).into()
            }
            (SOL_SOCKET, SO_SNDBUF) => inner.options.send_bytes().unwrap_or(DEFAULT_BYTES) as u32,
            (SOL_SOCKET, SO_RCVBUF) => {
                inner.options.receive_bytes().unwrap_or(DEFAULT_BYTES) as u32
            }
            (SOL_IP, IP_MTU) | (SOL_IPV6, IPV6_MTU) => {
                let (peer, _) = inner.peer.ok_or(Error::NOTCONN)?;
                let hints = inner.options.hints(inner.local.address, peer)?;
                let path = call.topology().path(peer.endpoint.address, hints)?;
                path.mtu.min(if level == SOL_IP { u16::MAX.into() } else { usize::MAX }) as u32
            }
            (SOL_IPV6 | SOL_RAW, IPV6_CHECKSUM) if self.is_raw(Family::V6) => {
                inner.checksum_offset.map_or(u32::MAX, |offset| offset as u32)
            }
            (_, FILTER) if let Some(bytes) = self.filter_bytes(level) => {
                return give(call, &inner.blocked.as_bytes()[..bytes], into);
            }
            (SOL_TCP, _) if family == Family::V4 => return Err(Error::OPNOTSUPP),
            (SOL_TCP, _) => return Err(Error::NOPROTOOPT),
            _ => return inner.options.get(call, family, level, name, into),
        };
        give(call, number.as_bytes(), into)
    }

    pub(super) fn write_option(
        &self,
        call: &Call,
        level: u32,
        name: u32,
        value: &[u8],
    ) -> Result<()> {
        let (family, mut inner) = (self.0.identity.family, self.0.inner.lock(call.cx));
        match (level, name) {
            (SOL_TCP, _) => return Err(Error::NOPROTOOPT),
            (SOL_IP, IP_HDRINCL) if !self.is_raw(Family::V4) => return Err(Error::NOPROTOOPT),
            (SOL_IPV6, _) if family == Family::V4 => return Err(Error::NOPROTOOPT),
            (SOL_IPV6, IPV6_V6ONLY) if inner.local.port != 0 => return Err(Error::INVAL),
            (SOL_IP, IP_ADD_MEMBERSHIP) | (SOL_IPV6, IPV6_ADD_MEMBERSHIP) => {
                inner.join(membership(call, level, value)?)?
            }
            (SOL_IP, IP_DROP_MEMBERSHIP) | (SOL_IPV6, IPV6_DROP_MEMBERSHIP) => {
                inner.leave(membership(call, level, value)?)?
            }
            (SOL_IP, IP_MULTICAST_IF) => {
                // It is an `in_addr`, or one of the structures that start with a group.
                let fields = if value.len() >= 8 { &value[4..] } else { value };
                inner.options[Number::MulticastInterface] =
                    interface_v4(call, fields)?.cast_signed();
            }
            (SOL_IPV6 | SOL_RAW, IPV6_CHECKSUM) if self.is_raw(Family::V6) => {
                let offset = usize::try_from(integer(value)?).ok();
                if level == SOL_IPV6 && self.0.protocol() == IpProtocol::Icmpv6
                    || offset.is_some_and(|offset| offset % 2 != 0)
                {
                    return Err(Error::INVAL);
                }
                inner.checksum_offset = offset;
            }
            (_, FILTER) if let Some(bytes) = self.filter_bytes(level) => {
                let bytes = bytes.min(value.len());
                inner.blocked.as_mut_bytes()[..bytes].copy_from_slice(&value[..bytes]);
            }
            _ => inner.options.set(call, family, level, name, value)?,
        }
        self.0.restate(call, &inner);
        let is_released = level == SOL_UDP && !inner.options.has(Switches::CORK);
        let draft = inner.draft.take_if(|_| is_released);
        drop(inner);
        draft.map_or(Ok(()), |draft| send_draft(call, draft))
    }
}
