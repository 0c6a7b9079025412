//! Which flow an IPv4 packet is of, and rewriting it for another.

use crate::checksum::Sum;
use core::net::{Ipv4Addr, SocketAddrV4};
use mortise_interfaces::routing::Protocol;
use smoltcp::wire::IPV4_HEADER_LEN;

// Places in an IP header.
const FRAGMENT: usize = 6;
const TTL: usize = 8;
const PROTOCOL: usize = 9;
const CHECKSUM: usize = 10;
const SOURCE: usize = 12;
const TARGET: usize = 16;

/// How much of a payload an ICMP error is sure to quote, and the size of that error's own header.
const START_BYTES: usize = 8;

const ECHO_REPLY: u8 = 0;
const ECHO_REQUEST: u8 = 8;
/// Destination unreachable, time exceeded and parameter problem.
const ERRORS: [u8; 3] = [3, 11, 12];

bitflags::bitflags! {
    /// What a packet means for its flow. The first four are TCP's flags.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Signs: u8 {
        const FIN = 0x01;
        /// An echo request has it too, and so has every datagram.
        const SYN = 0x02;
        const RST = 0x04;
        const ACK = 0x10;
        /// It is an ICMP error, about a packet that went the other way.
        const ERROR = 0x80;
    }
}

/// One of a packet's two ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Source,
    Target,
}

/// The flow of a packet. The identifier of an echo is the port of the end that asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuple {
    pub protocol: Protocol,
    pub source: SocketAddrV4,
    pub target: SocketAddrV4,
    pub signs: Signs,
}

fn header_bytes(packet: &[u8]) -> usize {
    usize::from(packet[0] & 0xf) * 4
}

fn half(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

fn set_half(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

fn address(header: &[u8], at: usize) -> Ipv4Addr {
    Ipv4Addr::new(header[at], header[at + 1], header[at + 2], header[at + 3])
}

/// Splits a packet of IPv4 that has the start of its payload.
fn split(packet: &[u8]) -> Option<(&[u8; IPV4_HEADER_LEN], &[u8])> {
    let header = packet.first_chunk().filter(|header| (0x45..=0x4f).contains(&header[0]))?;
    let payload = packet.get(header_bytes(header)..)?;
    (half(header, FRAGMENT) & 0x1fff == 0 && payload.len() >= START_BYTES)
        .then_some((header, payload))
}

/// Whether a packet of ICMP that has this `payload` may be an error.
pub fn may_be_error(payload: &[u8]) -> bool {
    payload.first().is_none_or(|kind| ![ECHO_REQUEST, ECHO_REPLY].contains(kind))
}

impl Tuple {
    /// That of a packet, if its flow can be told.
    #[inline]
    pub fn of(packet: &[u8]) -> Option<Self> {
        let (header, payload) = split(packet)?;
        if header[PROTOCOL] == Protocol::Ping as u8 && ERRORS.contains(&payload[0]) {
            return Self::of_error(header, payload);
        }
        let mut tuple = Self::of_start(header, payload)?;
        if tuple.protocol == Protocol::Tcp {
            let flags = payload.first_chunk::<20>()?[13];
            tuple.signs = Signs::from_bits_truncate(flags) - Signs::ERROR;
        }
        Some(tuple)
    }

    #[cold]
    fn of_error(header: &[u8], message: &[u8]) -> Option<Self> {
        let (quoted, start) = split(&message[START_BYTES..])?;
        let Self { protocol, source, target, .. } = Self::of_start(quoted, start)?;
        (*source.ip() == address(header, TARGET) && Sum::default().bytes(message).is_right())
            .then_some(Self { protocol, source: target, target: source, signs: Signs::ERROR })
    }

    #[inline]
    fn of_start(header: &[u8; IPV4_HEADER_LEN], payload: &[u8]) -> Option<Self> {
        let protocol = Protocol::of_number(header[PROTOCOL])?;
        let (from, to, signs) = match (protocol, payload[0]) {
            (Protocol::Ping, ECHO_REQUEST) => (half(payload, 4), 0, Signs::SYN),
            (Protocol::Ping, ECHO_REPLY) => (0, half(payload, 4), Signs::empty()),
            (Protocol::Ping, _) => return None,
            _ => (half(payload, 0), half(payload, 2), Signs::SYN),
        };
        let source = SocketAddrV4::new(address(header, SOURCE), from);
        let target = SocketAddrV4::new(address(header, TARGET), to);
        Some(Self { protocol, source, target, signs })
    }

    /// Gives the `packet` that this was read from another address and port on one `side`.
    #[inline]
    pub fn rewrite(&self, packet: &mut [u8], side: Side, new: SocketAddrV4) {
        if !self.signs.contains(Signs::ERROR) {
            return rewrite_end(packet, self.protocol, side, new);
        }
        let (header, message) = packet.split_at_mut(header_bytes(packet));
        set_address(header, side, *new.ip());
        let other = if side == Side::Source { Side::Target } else { Side::Source };
        rewrite_end(&mut message[START_BYTES..], self.protocol, other, new);
        set_half(message, 2, 0);
        set_half(message, 2, Sum::default().bytes(message).checksum());
    }
}

/// What a checksum's sum gains when `old` becomes `new` (RFC 1624).
fn difference(old: u32, new: u32) -> u64 {
    u64::from(!old) + u64::from(new)
}

#[inline]
fn adjust(bytes: &mut [u8], checksum: usize, difference: u64) {
    let sum = u64::from(!half(bytes, checksum)) + difference;
    let sum = (sum & 0xffff) + (sum >> 16);
    let sum = (sum & 0xffff) + (sum >> 16);
    set_half(bytes, checksum, !((sum & 0xffff) + (sum >> 16)) as u16);
}

#[inline]
fn set_address(header: &mut [u8], side: Side, new: Ipv4Addr) -> u64 {
    let at = if side == Side::Source { SOURCE } else { TARGET };
    let change = difference(address(header, at).to_bits(), new.to_bits());
    header[at..at + 4].copy_from_slice(&new.octets());
    adjust(header, CHECKSUM, change);
    change
}

/// `packet` may end after the start of its payload.
#[inline]
fn rewrite_end(packet: &mut [u8], protocol: Protocol, side: Side, new: SocketAddrV4) {
    let (header, payload) = packet.split_at_mut(header_bytes(packet));
    let change = set_address(header, side, *new.ip());
    let port = if side == Side::Source { 0 } else { 2 };
    let (port, checksum, change) = match protocol {
        Protocol::Tcp => (port, 16, change),
        Protocol::Udp => (port, 6, change),
        Protocol::Ping if (payload[0] == ECHO_REQUEST) == (side == Side::Source) => (4, 2, 0),
        Protocol::Ping => return,
    };
    let change = change + difference(half(payload, port).into(), new.port().into());
    set_half(payload, port, new.port());
    // To UDP, zero says that there is no checksum.
    let is_blank = |payload: &[u8]| protocol == Protocol::Udp && half(payload, checksum) == 0;
    if payload.len() >= checksum + 2 && !is_blank(payload) {
        adjust(payload, checksum, change);
        if is_blank(payload) {
            set_half(payload, checksum, u16::MAX);
        }
    }
}

/// Takes one from the time to live of a packet that has some.
#[inline]
pub fn age(packet: &mut [u8]) {
    packet[TTL] -= 1;
    adjust(packet, CHECKSUM, difference(1 << 8, 0));
}

/// Works out the TCP or UDP checksum of a whole packet, which a link may have left incomplete.
#[cold]
pub fn complete(packet: &mut [u8]) {
    let (header, payload) = packet.split_at_mut(header_bytes(packet));
    let checksum = match Protocol::of_number(header[PROTOCOL]) {
        Some(Protocol::Tcp) if payload.len() >= 20 => 16,
        Some(Protocol::Udp) if payload.len() >= START_BYTES => 6,
        _ => return,
    };
    let [source, target] = [SOURCE, TARGET].map(|at| address(header, at).into());
    set_half(payload, checksum, 0);
    let sum = Sum::pseudo_header(source, target, header[PROTOCOL].into()).number(payload.len());
    let sum = sum.bytes(payload).checksum();
    set_half(payload, checksum, if sum == 0 { u16::MAX } else { sum });
}
