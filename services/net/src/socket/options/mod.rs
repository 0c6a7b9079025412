//! A socket's options, and what they mean for its addresses and its packets.

mod table;

pub use table::{Number, Switches};

use super::{Destination, Endpoint, Family, Identity, give, integer};
use crate::Call;
use crate::ip::Header;
use crate::ports::Terms;
use crate::topology::{Cast, Hints, Path, is_link_local};
use core::net::IpAddr;
use linux_raw_sys::net::*;
use mortise_interfaces::processes::Privileges;
use mortise_interfaces::sockets::MAX_BUFFER_BYTES;
use mortise_service::{Error, Result, Sink};
use smoltcp::wire::IpProtocol;
use table::NUMBERS;
use zerocopy::IntoBytes;

/// Linux's least sizes of buffers, and its least segment.
const MIN_SEND_BYTES: i32 = 4608;
const MIN_RECEIVE_BYTES: i32 = 2304;
const MIN_SEGMENT: i32 = 88;
/// The largest buffer that a privileged program can force.
const MAX_FORCED_BYTES: i32 = 8 << 20;

/// The ports below this need a privilege.
const FIRST_OPEN_PORT: u16 = 1024;

#[derive(Clone, Copy)]
pub struct Options {
    switches: Switches,
    numbers: [i32; NUMBERS.len()],
}

impl Default for Options {
    fn default() -> Self {
        let numbers = core::array::from_fn(|index| NUMBERS[index].default);
        Self { switches: Switches::LOOP_V4 | Switches::LOOP_V6, numbers }
    }
}

impl core::ops::Index<Number> for Options {
    type Output = i32;

    fn index(&self, number: Number) -> &i32 {
        &self.numbers[number as usize]
    }
}

impl core::ops::IndexMut<Number> for Options {
    fn index_mut(&mut self, number: Number) -> &mut i32 {
        &mut self.numbers[number as usize]
    }
}

impl Options {
    /// Whether any of `switches` is on.
    pub fn has(&self, switches: Switches) -> bool {
        self.switches.intersects(switches)
    }

    pub fn turn_on(&mut self, switches: Switches) {
        self.switches |= switches;
    }

    fn chosen(&self, number: Number) -> Option<usize> {
        Some(self[number] as usize).filter(|&value| value != 0)
    }

    /// `SO_SNDBUF`, if the program has set it.
    pub fn send_bytes(&self) -> Option<usize> {
        self.chosen(Number::SendBuffer)
    }

    /// `SO_RCVBUF`, if the program has set it.
    pub fn receive_bytes(&self) -> Option<usize> {
        self.chosen(Number::ReceiveBuffer)
    }

    /// The only interface, or zero.
    pub fn interface(&self) -> u32 {
        self[Number::Interface] as u32
    }

    pub fn limit_segment(&self, bytes: usize) -> usize {
        self.chosen(Number::MaxSegment).map_or(bytes, |limit| bytes.min(limit))
    }

    pub fn resets_on_close(&self) -> bool {
        self.has(Switches::LINGER) && self[Number::Linger] == 0
    }

    /// The header of a packet along `path`.
    pub fn header(&self, path: &Path, protocol: IpProtocol) -> Header {
        let (hops, class) = match (path.target, path.cast) {
            (IpAddr::V4(_), Cast::Multicast) => (Number::MulticastHopsV4, Number::ClassV4),
            (IpAddr::V4(_), _) => (Number::HopsV4, Number::ClassV4),
            (IpAddr::V6(_), Cast::Multicast) => (Number::MulticastHopsV6, Number::ClassV6),
            (IpAddr::V6(_), _) => (Number::HopsV6, Number::ClassV6),
        };
        let (hop_limit, class) = (self[hops] as u8, self[class] as u8);
        Header { source: path.source, target: path.target, protocol, hop_limit, class }
    }

    /// What a socket that is bound to `local` asks of a path to `to`, if it can go there at all.
    pub fn hints(&self, local: IpAddr, to: Destination) -> Result<Hints> {
        let target = to.endpoint.address;
        let is_dual = local.is_ipv6() && local.is_unspecified() && !self.has(Switches::V6_ONLY);
        if local.is_ipv4() != target.is_ipv4() && !is_dual {
            return Err(if target.is_ipv4() { Error::NETUNREACH } else { Error::AFNOSUPPORT });
        }
        let group = if target.is_multicast() { self[Number::MulticastInterface] as u32 } else { 0 };
        let interface = [to.scope, self.interface(), group].into_iter().find(|&index| index != 0);
        let source = Some(local).filter(|local| !local.is_unspecified() && !local.is_multicast());
        Ok(Hints {
            source,
            interface: interface.unwrap_or(0),
            is_direct: self.has(Switches::DONT_ROUTE),
        })
    }

    /// The terms on which `socket` would have a port at `address`.
    pub fn terms(&self, socket: &Identity, address: IpAddr) -> Terms {
        Terms {
            address,
            is_dual: address.is_ipv6() && !self.has(Switches::V6_ONLY),
            interface: self.interface(),
            user: socket.account().user,
            reuses_address: self.has(Switches::REUSE_ADDRESS),
            reuses_port: self.has(Switches::REUSE_PORT),
            listens: false,
            peer: None,
        }
    }

    /// Brings up to date those terms that can change while a port is held.
    pub fn revise(&self, terms: &mut Terms) {
        terms.interface = self.interface();
        terms.reuses_address = self.has(Switches::REUSE_ADDRESS);
        terms.reuses_port = self.has(Switches::REUSE_PORT);
    }

    /// Checks that the caller may bind to `address`. One that is link-local fixes the interface.
    pub fn admit_local(&mut self, call: &Call, family: Family, address: &[u8]) -> Result<Endpoint> {
        let (Destination { endpoint, scope }, topology) = (family.parse(address)?, call.topology());
        let own = endpoint.address;
        if Destination::is_none(address)? && !own.is_unspecified() {
            return Err(Error::AFNOSUPPORT);
        }
        if family == Family::V6 && own.is_ipv4() && self.has(Switches::V6_ONLY) {
            return Err(Error::INVAL);
        }
        if scope != 0 {
            self[Number::Interface] = topology.interface(scope)?.device.index as i32;
        } else if is_link_local(own) && self.interface() == 0 {
            return Err(Error::INVAL);
        }
        let is_here = own.is_unspecified()
            || topology.owner(own).is_some()
            || topology.cast(own) != Cast::Unicast;
        if !is_here && !self.has(Switches::FREE_BIND) {
            return Err(Error::ADDRNOTAVAIL);
        }
        if (1..FIRST_OPEN_PORT).contains(&endpoint.port) {
            call.require(Privileges::NET_BIND_SERVICE).or(Err(Error::ACCES))?;
        }
        Ok(endpoint)
    }

    /// Reads an option that every protocol keeps in the same way.
    pub fn get(
        &self,
        call: &Call,
        family: Family,
        level: u32,
        name: u32,
        into: Sink<'_>,
    ) -> Result<usize> {
        let number = match (level, name) {
            (SOL_IPV6, _) if family == Family::V4 => return Err(Error::OPNOTSUPP),
            (SOL_SOCKET, SO_DOMAIN) => family as i32,
            (SOL_SOCKET, SO_SNDLOWAT) => 1,
            (SOL_SOCKET, SO_DEBUG | SO_MARK) => 0,
            (SOL_SOCKET, SO_LINGER) => {
                return give(
                    call,
                    [self.has(Switches::LINGER).into(), self[Number::Linger]].as_bytes(),
                    into,
                );
            }
            (SOL_SOCKET, SO_PEERCRED) => {
                return give(call, [0, u32::MAX, u32::MAX].as_bytes(), into);
            }
            (SOL_SOCKET, SO_BINDTODEVICE)
                if let Ok(interface) = call.topology().interface(self.interface()) =>
            {
                let mut name = [0; IFNAMSIZ as usize];
                name[..interface.name.len()].copy_from_slice(&interface.name);
                return give(call, &name[..=interface.name.len()], into);
            }
            (SOL_SOCKET, SO_BINDTODEVICE) | (SOL_IP, IP_OPTIONS) => return Ok(0),
            _ if let Some(switch) = table::switch(level, name) => self.has(switch).into(),
            _ if let Some(row) =
                NUMBERS.iter().find(|row| (row.level, row.name) == (level, name)) =>
            {
                self[row.number]
            }
            (SOL_SOCKET | SOL_IP | SOL_IPV6 | SOL_TCP | SOL_UDP, _) => {
                return Err(Error::NOPROTOOPT);
            }
            _ => {
                return Err(if family == Family::V4 {
                    Error::OPNOTSUPP
                } else {
                    Error::NOPROTOOPT
                });
            }
        };
        give(call, number.as_bytes(), into)
    }

    /// Sets such an option.
    pub fn set(
        &mut self,
        call: &Call,
        family: Family,
        level: u32,
        name: u32,
        value: &[u8],
    ) -> Result<()> {
        // IPv4's options may be one byte, or nothing.
        let integer_value = || match value {
            _ if level != SOL_IP || value.len() >= 4 => integer(value),
            _ => Ok(value.first().map_or(0, |&byte| byte.into())),
        };
        match (level, name) {
            (SOL_IPV6, _) if family == Family::V4 => return Err(Error::NOPROTOOPT),
            (SOL_IP, IP_OPTIONS) if value.is_empty() => {}
            (SOL_SOCKET, SO_LINGER) => {
                let (is_on, seconds) = (integer(value)? != 0, integer(&value[4..])?);
                self.switches.set(Switches::LINGER, is_on);
                self[Number::Linger] = if is_on { seconds } else { self[Number::Linger] };
            }
            (SOL_SOCKET, SO_BINDTODEVICE) => {
                self[Number::Interface] = match value.split(|&byte| byte == 0).next() {
                    None | Some([]) => 0,
                    Some(name) => call.topology().named(name)?.device.index as i32,
                };
            }
            (SOL_SOCKET, SO_SNDBUFFORCE | SO_RCVBUFFORCE) => {
                let bytes =
                    integer(value)?.saturating_mul(2).clamp(MIN_SEND_BYTES, MAX_FORCED_BYTES);
                call.require(Privileges::NET_ADMIN)?;
                self[if name == SO_SNDBUFFORCE {
                    Number::SendBuffer
                } else {
                    Number::ReceiveBuffer
                }] = bytes;
            }
            _ if let Some(switch) = table::switch(level, name) => {
                self.switches.set(switch, integer_value()? != 0)
            }
            _ if let Some(row) =
                NUMBERS.iter().find(|row| (row.level, row.name) == (level, name)) =>
            {
                self[row.number] = row.interpret(integer_value()?).ok_or(Error::INVAL)?;
            }
            _ => return Err(Error::NOPROTOOPT),
        }
        Ok(())
    }
}

impl table::Row {
    /// What the option becomes when it is set to `value`, if that is allowed.
    fn interpret(&self, value: i32) -> Option<i32> {
        // Linux doubles a size, to allow for its own records.
        let size =
            |least| ((value.cast_unsigned() as usize * 2).min(MAX_BUFFER_BYTES) as i32).max(least);
        Some(match (self.number, value) {
            _ if !self.range.contains(&value) => return None,
            (Number::HopsV4, 0) | (Number::MaxSegment, 1..MIN_SEGMENT) => return None,
            (Number::SendBuffer, _) => size(MIN_SEND_BYTES),
            (Number::ReceiveBuffer, _) => size(MIN_RECEIVE_BYTES),
            (Number::ReceiveLowWater, ..0) => i32::MAX,
            (Number::ReceiveLowWater | Number::Linger2, 0) => self.default,
            (Number::ClassV4, _) => value & 0xff,
            (_, -1) if *self.range.start() == -1 => self.default,
            _ => value,
        })
    }
}
