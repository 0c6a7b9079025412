//! The header of either version.

use crate::checksum::Sum;
use core::net::IpAddr;
use smoltcp::wire::{
    EthernetProtocol, IPV4_HEADER_LEN, IPV6_HEADER_LEN, IpProtocol, Ipv4Packet, Ipv6FragmentHeader,
    Ipv6Packet,
};

/// The size of IPv6's fragment header.
pub const FRAGMENT_HEADER_BYTES: usize = 8;

/// The fields that both versions have. The addresses are of one version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub source: IpAddr,
    pub target: IpAddr,
    pub protocol: IpProtocol,
    pub hop_limit: u8,
    /// The type of service, or the traffic class.
    pub class: u8,
}

/// Which part of a packet a fragment is.
#[derive(Clone, Copy)]
pub struct Piece {
    /// What the fragments of one packet have in common.
    pub identity: u32,
    pub offset: usize,
    pub is_last: bool,
}

impl Piece {
    pub fn is_whole(self) -> bool {
        self.offset == 0 && self.is_last
    }
}

impl Header {
    pub const HOP_LIMIT: u8 = 64;

    pub fn new(source: IpAddr, target: IpAddr, protocol: IpProtocol) -> Self {
        Self { source, target, protocol, hop_limit: Self::HOP_LIMIT, class: 0 }
    }

    /// Reads a header that is known to be long enough.
    pub fn of_v4(packet: &Ipv4Packet<&[u8]>) -> Self {
        Self {
            source: packet.src_addr().into(),
            target: packet.dst_addr().into(),
            protocol: packet.next_header(),
            hop_limit: packet.hop_limit(),
            class: packet.dscp() << 2 | packet.ecn(),
        }
    }

    /// Reads a header that is known to be long enough.
    pub fn of_v6(packet: &Ipv6Packet<&[u8]>) -> Self {
        Self {
            source: packet.src_addr().into(),
            target: packet.dst_addr().into(),
            protocol: packet.next_header(),
            hop_limit: packet.hop_limit(),
            class: packet.traffic_class(),
        }
    }

    /// Splits the start of a packet, whatever length that claims, into its header and the rest.
    pub fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let first = bytes.first()?;
        match first >> 4 {
            4 => (bytes.get(IPV4_HEADER_LEN.max(usize::from(first & 0xf) * 4)..))
                .map(|rest| (Self::of_v4(&Ipv4Packet::new_unchecked(bytes)), rest)),
            6 => (bytes.get(IPV6_HEADER_LEN..))
                .map(|rest| (Self::of_v6(&Ipv6Packet::new_unchecked(bytes)), rest)),
            _ => None,
        }
    }

    /// Its size, in a packet to `target`.
    pub fn len_for(target: IpAddr) -> usize {
        if target.is_ipv4() { IPV4_HEADER_LEN } else { IPV6_HEADER_LEN }
    }

    pub fn len(&self) -> usize {
        Self::len_for(self.target)
    }

    /// The longest payload.
    pub fn max_payload(&self) -> usize {
        usize::from(u16::MAX) - if self.target.is_ipv4() { IPV4_HEADER_LEN } else { 0 }
    }

    pub fn ethertype(&self) -> EthernetProtocol {
        if self.target.is_ipv4() { EthernetProtocol::Ipv4 } else { EthernetProtocol::Ipv6 }
    }

    /// The sum of the pseudo-header, but for the length.
    pub fn sum(&self) -> Sum {
        Sum::pseudo_header(self.source, self.target, self.protocol)
    }

    /// The sum of the pseudo-header and `payload`.
    pub fn sum_with(&self, payload: &[u8]) -> Sum {
        self.sum().number(payload.len()).bytes(payload)
    }

    /// Writes it at the start of `packet`, which routers may not fragment, and returns the rest.
    pub fn emit_whole<'a>(&self, packet: &'a mut [u8]) -> &'a mut [u8] {
        let (header, payload) = packet.split_at_mut(self.len());
        self.emit(header, payload.len(), None);
        payload
    }

    /// Writes it into `into`, for a payload of `length`. With `piece`, IPv6 needs room for its
    /// fragment header too.
    #[inline]
    pub fn emit(&self, into: &mut [u8], length: usize, piece: Option<Piece>) {
        match (self.source, self.target) {
            (IpAddr::V4(source), IpAddr::V4(target)) => {
                let mut packet = Ipv4Packet::new_unchecked([0; IPV4_HEADER_LEN]);
                packet.set_version(4);
                packet.set_header_len(IPV4_HEADER_LEN as u8);
                packet.set_dscp(self.class >> 2);
                packet.set_ecn(self.class & 3);
                packet.set_total_len((IPV4_HEADER_LEN + length) as u16);
                packet.set_dont_frag(piece.is_none());
                if let Some(piece) = piece {
                    packet.set_ident(piece.identity as u16);
                    packet.set_more_frags(!piece.is_last);
                    packet.set_frag_offset(piece.offset as u16);
                }
                packet.set_hop_limit(self.hop_limit);
                packet.set_next_header(self.protocol);
                packet.set_src_addr(source);
                packet.set_dst_addr(target);
                packet.set_checksum(Sum::of_header(packet.as_ref()).checksum());
                into[..IPV4_HEADER_LEN].copy_from_slice(&packet.into_inner());
            }
            (IpAddr::V6(source), IpAddr::V6(target)) => {
                let mut packet = Ipv6Packet::new_unchecked([0; IPV6_HEADER_LEN]);
                packet.set_version(6);
                packet.set_traffic_class(self.class);
                packet.set_payload_len(length as u16);
                packet.set_next_header(self.protocol);
                packet.set_hop_limit(self.hop_limit);
                packet.set_src_addr(source);
                packet.set_dst_addr(target);
                if let Some(piece) = piece.filter(|piece| !piece.is_whole()) {
                    packet.set_payload_len((FRAGMENT_HEADER_BYTES + length) as u16);
                    packet.set_next_header(IpProtocol::Ipv6Frag);
                    let extension = &mut into[IPV6_HEADER_LEN..][..FRAGMENT_HEADER_BYTES];
                    extension.fill(0);
                    extension[0] = self.protocol.into();
                    let mut fields = Ipv6FragmentHeader::new_unchecked(&mut extension[2..]);
                    fields.set_frag_offset((piece.offset / 8) as u16);
                    fields.set_more_frags(!piece.is_last);
                    fields.set_ident(piece.identity);
                }
                into[..IPV6_HEADER_LEN].copy_from_slice(&packet.into_inner());
            }
            _ => into.fill(0),
        }
    }
}
