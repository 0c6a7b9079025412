//! Checking the packets that arrive, and handing them to their protocols.

use super::header::FRAGMENT_HEADER_BYTES;
use super::icmp::Complaint;
use super::{Arrival, Header, Inbound, Piece, Verdict};
use crate::Call;
use crate::checksum::Sum;
use crate::counters::Counter;
use crate::datagram::UDP_LITE;
use crate::tcp::Burst;
use crate::topology::{Cast, LOOPBACK};
use smoltcp::wire::{IPV6_HEADER_LEN, IpProtocol, Ipv4Packet, Ipv6FragmentHeader, Ipv6Packet};

const MALFORMED: Counter = Counter::IpInHdrErrors;

/// The most extension headers of a packet.
const MAX_EXTENSIONS: usize = 8;

impl Call<'_> {
    pub(crate) fn receive_v4(&self, arrival: Arrival, bytes: &[u8], burst: &mut Burst) -> Verdict {
        self.count(Counter::IpInReceives);
        let packet = Ipv4Packet::new_checked(bytes).or(Err(MALFORMED))?;
        let raw_header = &bytes[..packet.header_len().into()];
        if packet.version() != 4 || !Sum::of_header(raw_header).is_right() {
            return Err(MALFORMED);
        }
        if self.continue_burst(arrival, &packet, burst).is_some() {
            return Ok(());
        }
        let (identity, offset) = (packet.ident().into(), packet.frag_offset().into());
        let piece = Piece { identity, offset, is_last: !packet.more_frags() };
        self.admit(arrival, Header::of_v4(&packet), piece, raw_header, packet.payload(), burst)
    }

    pub(crate) fn receive_v6(&self, arrival: Arrival, bytes: &[u8], burst: &mut Burst) -> Verdict {
        self.count(Counter::IpInReceives);
        let packet = Ipv6Packet::new_checked(bytes).or(Err(MALFORMED))?;
        let is_mapped =
            [packet.src_addr(), packet.dst_addr()].map(|address| address.to_ipv4_mapped());
        if packet.version() != 6 || is_mapped != [None; 2] {
            return Err(MALFORMED);
        }
        let (mut header, mut payload) = (Header::of_v6(&packet), packet.payload());
        let mut piece = Piece { identity: 0, offset: 0, is_last: true };
        for _ in 0..MAX_EXTENSIONS {
            let length = match (header.protocol, payload) {
                // A routing header with segments left is for a router.
                (IpProtocol::HopByHop | IpProtocol::Ipv6Opts, [_, length, ..])
                | (IpProtocol::Ipv6Route, [_, length, _, 0, ..])
                    if piece.is_whole() =>
                {
                    (usize::from(*length) + 1) * 8
                }
                (IpProtocol::Ipv6Frag, [_, _, fields @ ..]) if piece.is_whole() => {
                    let fields = Ipv6FragmentHeader::new_checked(fields).or(Err(MALFORMED))?;
                    let (identity, offset) =
                        (fields.ident(), usize::from(fields.frag_offset()) * 8);
                    piece = Piece { identity, offset, is_last: !fields.more_frags() };
                    FRAGMENT_HEADER_BYTES
                }
                _ => {
                    let raw_header =
                        &bytes[..IPV6_HEADER_LEN + packet.payload().len() - payload.len()];
                    return self.admit(arrival, header, piece, raw_header, payload, burst);
                }
            };
            header.protocol = payload[0].into();
            payload = payload.get(length..).ok_or(MALFORMED)?;
        }
        Err(MALFORMED)
    }

    /// Takes a packet from a link, if it is for this machine and could have come from another.
    #[inline]
    fn admit(
        &self,
        arrival: Arrival,
        header: Header,
        piece: Piece,
        raw_header: &[u8],
        payload: &[u8],
        burst: &mut Burst,
    ) -> Verdict {
        let (topology, Header { source, target, .. }) = (arrival.topology, header);
        if burst.continues(&header) && piece.is_whole() {
            return self.deliver(
                &Inbound { arrival, header, cast: Cast::Unicast, raw_header, payload },
                burst,
            );
        }
        if topology.cast(source) != Cast::Unicast || topology.owner(source).is_some() {
            return Err(Counter::IpInAddrErrors);
        }
        let cast = topology.cast(target);
        let is_ours = match topology.owner(target) {
            Some(owner) => owner != LOOPBACK || !target.is_loopback(),
            None => cast != Cast::Unicast,
        };
        let packet = Inbound { arrival, header, cast, raw_header, payload };
        if !is_ours {
            // The answer of a DHCP server may be sent to the address that it offers.
            if !self.receive_dhcp(&packet) {
                self.count(Counter::IpInAddrErrors);
            }
            return Ok(());
        }
        if piece.is_whole() {
            return self.deliver(&packet, burst);
        }
        let Some(payload) = self.reassemble(&header, piece, payload)? else { return Ok(()) };
        let arrival = Arrival { is_verified: false, ..arrival };
        self.deliver_bare(arrival, header, cast, &payload, burst)
    }

    /// Delivers a payload whose header has never been written.
    pub(super) fn deliver_bare(
        &self,
        arrival: Arrival,
        header: Header,
        cast: Cast,
        payload: &[u8],
        burst: &mut Burst,
    ) -> Verdict {
        let raw_header = &mut [0; IPV6_HEADER_LEN][..header.len()];
        header.emit(raw_header, payload.len(), None);
        self.deliver(&Inbound { arrival, header, cast, raw_header, payload }, burst)
    }

    fn deliver(&self, packet: &Inbound, burst: &mut Burst) -> Verdict {
        let is_v4 = packet.header.target.is_ipv4();
        let was_wanted = self.deliver_raw(packet);
        match packet.header.protocol {
            IpProtocol::Tcp => self.receive_tcp(packet, burst),
            IpProtocol::Udp | UDP_LITE => self.receive_udp(packet),
            IpProtocol::Icmp if is_v4 => self.receive_icmp(packet),
            IpProtocol::Icmpv6 if !is_v4 => self.receive_icmp(packet),
            IpProtocol::Igmp | IpProtocol::Ipv6NoNxt => Ok(()),
            _ if was_wanted => Ok(()),
            _ => {
                self.count(Counter::IpInUnknownProtos);
                self.complain(packet, Complaint::Protocol);
                Ok(())
            }
        }
    }

    /// Tells the sender of a datagram that nobody has its port.
    pub(crate) fn refuse_port(&self, packet: &Inbound) {
        self.complain(packet, Complaint::Port);
    }
}
