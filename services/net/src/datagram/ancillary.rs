//! The control messages that go with datagrams.

use super::inbox::Record;
use crate::Call;
use crate::socket::{self, Endpoint, Family, Options, Switches, mapped};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use linux_raw_sys::net::*;
use mortise_interfaces::control::{self, MAX_CONTROL_BYTES, Message};
use mortise_service::{Error, Result, Short, Sink};
use zerocopy::IntoBytes;

/// `SO_EE_ORIGIN_ICMP`. That of ICMPv6 is the next.
const ORIGIN_ICMP: u8 = 2;

/// What a sender has said about one message.
#[derive(Default)]
pub struct Wishes {
    pub source: Option<IpAddr>,
    pub interface: u32,
    pub hop_limit: Option<u8>,
    pub class: Option<u8>,
}

impl Wishes {
    /// Reads the messages that concern the version of IP of `target`.
    pub fn parse(control: &[u8], target: IpAddr) -> Result<Self> {
        let mut wishes = Self::default();
        for message in control::messages(control) {
            let Message { level, kind, data } = message?;
            // -1 stands for the socket's own setting.
            let byte = |least| match socket::integer(data)? {
                value if data.len() != 4 || !(least..=255).contains(&value) => Err(Error::INVAL),
                value => Ok(u8::try_from(value).ok()),
            };
            match (level, kind, data) {
                (SOL_IPV6, IPV6_PKTINFO, _) => {
                    let (&source, rest) = data.split_first_chunk::<16>().ok_or(Error::INVAL)?;
                    wishes.source = Some(Ipv6Addr::from(source).to_canonical());
                    wishes.interface = socket::integer(rest)?.cast_unsigned();
                }
                _ if level != if target.is_ipv4() { SOL_IP } else { SOL_IPV6 } => {}
                (SOL_IP, IP_PKTINFO, &[_, _, _, _, a, b, c, d, _, _, _, _]) => {
                    wishes.source = Some([a, b, c, d].into());
                    wishes.interface = socket::integer(data)?.cast_unsigned();
                }
                (SOL_IP, IP_TTL, _) => wishes.hop_limit = byte(1)?,
                (SOL_IP, IP_TOS, &[class]) => wishes.class = Some(class),
                (SOL_IP, IP_TOS, _) => wishes.class = byte(0)?,
                (SOL_IPV6, IPV6_HOPLIMIT, _) => wishes.hop_limit = byte(-1)?,
                (SOL_IPV6, IPV6_TCLASS, _) => wishes.class = byte(-1)?,
                _ => return Err(Error::INVAL),
            }
        }
        wishes.source.take_if(|source| source.is_unspecified());
        Ok(wishes)
    }
}

struct Writer {
    bytes: [u8; MAX_CONTROL_BYTES],
    length: usize,
}

impl Writer {
    fn add(&mut self, level: u32, kind: u32, parts: &[&[u8]]) {
        let mut data = Short::<64>::EMPTY;
        parts.iter().for_each(|part| data.append(part));
        self.length += Message { level, kind, data: &data }
            .encode(&mut self.bytes[self.length..])
            .unwrap_or(0);
    }
}

/// Writes the control messages that `options` ask for, in Linux's order, and returns their length.
pub fn describe(
    call: &Call,
    family: Family,
    options: &Options,
    record: &Record,
    into: Sink<'_>,
) -> Result<usize> {
    let mut writer = Writer { bytes: [0; _], length: 0 };
    let Record { header, interface, .. } = *record;
    let (hop_limit, class) = (u32::from(header.hop_limit), u32::from(header.class));
    if let Some(date) = record.date {
        let (kind, fraction) = match options.has(Switches::TIMESTAMP_NANOSECONDS) {
            true => (SO_TIMESTAMPNS_OLD, date.subsec_nanos()),
            false => (SO_TIMESTAMP_OLD, date.subsec_micros()),
        };
        writer.add(SOL_SOCKET, kind, &[[date.as_secs(), fraction.into()].as_bytes()]);
    }
    if options.has(Switches::PACKET_INFO_V6) {
        writer.add(
            SOL_IPV6,
            IPV6_PKTINFO,
            &[&mapped(header.target).octets(), interface.as_bytes()],
        );
    }
    if let IpAddr::V4(target) = header.target {
        if options.has(Switches::PACKET_INFO_V4) {
            let own = answering_address(call, target, interface);
            writer.add(
                SOL_IP,
                IP_PKTINFO,
                &[interface.as_bytes(), &own.octets(), &target.octets()],
            );
        }
        if options.has(Switches::HOP_LIMIT_V4) {
            writer.add(SOL_IP, IP_TTL, &[hop_limit.as_bytes()]);
        }
        if options.has(Switches::CLASS_V4) {
            writer.add(SOL_IP, IP_TOS, &[&[header.class]]);
        }
    } else {
        if options.has(Switches::HOP_LIMIT_V6) {
            writer.add(SOL_IPV6, IPV6_HOPLIMIT, &[hop_limit.as_bytes()]);
        }
        if options.has(Switches::CLASS_V6) {
            writer.add(SOL_IPV6, IPV6_TCLASS, &[class.as_bytes()]);
        }
    }
    if let Some(trouble) = record.trouble {
        let (level, kind) =
            if family == Family::V4 { (SOL_IP, IP_RECVERR) } else { (SOL_IPV6, IPV6_RECVERR) };
        let origin = ORIGIN_ICMP + u8::from(trouble.reporter.is_ipv6());
        let reporter = family.encode(Endpoint { address: trouble.reporter, port: 0 }, interface);
        let (errno, about) =
            (u32::from(trouble.error.errno()), [origin, trouble.kind, trouble.code, 0]);
        writer.add(
            level,
            kind,
            &[errno.as_bytes(), &about, [trouble.mtu, 0].as_bytes(), &reporter],
        );
    }
    socket::give(call, &writer.bytes[..writer.length], into)
}

/// The address from which to answer a packet that came to `target` through `interface`.
fn answering_address(call: &Call, target: Ipv4Addr, interface: u32) -> Ipv4Addr {
    let topology = call.topology();
    let mut own = topology.addresses_of(interface).filter_map(|own| match own.prefix.address {
        IpAddr::V4(address) => Some(address),
        IpAddr::V6(_) => None,
    });
    own.next().filter(|_| topology.owner(target.into()).is_none()).unwrap_or(target)
}
