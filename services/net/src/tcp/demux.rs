//! Finding whom a packet is for.

use super::Flow;
use super::connection::Grip;
use super::end::End;
use super::machine::{Payload, State};
use super::segment::{Flags, Segment, Seq};
use crate::Call;
use crate::checksum::Sum;
use crate::counters::Counter;
use crate::ip::{Arrival, Fragmenting, Header, Inbound, Trouble, Verdict};
use crate::socket::Endpoint;
use crate::topology::Cast;
use mortise_service::{Error, Result};
use smoltcp::wire::{IpProtocol, Ipv4Packet, TCP_HEADER_LEN, TcpPacket};

/// The connection of the last packet in a batch. It answers, and wakes its program, only when the
/// packets for it stop.
#[derive(Default)]
pub struct Burst(Option<(Flow, Grip)>);

impl Burst {
    /// Whether a packet has the addresses of that one, which have been checked.
    pub fn continues(&self, header: &Header) -> bool {
        self.0.as_ref().is_some_and(|(flow, _)| {
            flow.remote.address == header.source && flow.local.address == header.target
        })
    }

    pub fn finish(&mut self, call: &Call) {
        if let Some((_, grip)) = self.0.take() {
            let _ = grip.act(call, |_| Ok(()));
        }
    }
}

impl Call<'_> {
    pub(crate) fn receive_tcp(&self, packet: &Inbound, burst: &mut Burst) -> Verdict {
        self.count(Counter::TcpInSegs);
        let tcp = TcpPacket::new_checked(packet.payload).or(Err(Counter::TcpInErrs))?;
        let is_intact =
            packet.arrival.is_verified || packet.header.sum_with(packet.payload).is_right();
        let segment = Segment::parse(&tcp).filter(|_| is_intact).ok_or(Counter::TcpInErrs)?;
        let local = Endpoint { address: packet.header.target, port: tcp.dst_port() };
        let flow = Flow {
            local,
            remote: Endpoint { address: packet.header.source, port: tcp.src_port() },
        };
        if packet.cast != Cast::Unicast
            || flow.remote.port == 0
            || flow.remote.address.is_unspecified()
        {
            return Err(Counter::TcpInErrs);
        }
        if burst.0.as_ref().is_none_or(|(last, _)| *last != flow) {
            burst.finish(self);
            burst.0 = self.find_flow(&flow).map(|grip| (flow, grip));
        }
        let outcome = burst.0.as_ref().ok_or(Error::NOTCONN).and_then(|(_, grip)| {
            grip.look(self, |end| self.give(end, grip, &segment, tcp.payload()))
        });
        if outcome != Ok(true) {
            burst.finish(self);
        }
        if outcome.is_err() {
            self.receive_stray(packet, flow, &segment);
        }
        Ok(())
    }

    /// The fast path, for one more plain segment of the burst's connection. Any other packet is
    /// left untouched for the general one.
    #[inline]
    pub(crate) fn continue_burst(
        &self,
        arrival: Arrival,
        packet: &Ipv4Packet<&[u8]>,
        burst: &mut Burst,
    ) -> Option<()> {
        let (Flow { local, remote }, grip) = burst.0.as_ref()?;
        let (source, target) = (packet.src_addr(), packet.dst_addr());
        let is_whole = !packet.more_frags() && packet.frag_offset() == 0;
        if packet.next_header() != IpProtocol::Tcp || !is_whole || self.has_raw_sockets() {
            return None;
        }
        let payload = packet.payload();
        let tcp = TcpPacket::new_checked(payload).ok()?;
        let segment = Segment::parse(&tcp)?;
        let sum = || Sum::pseudo_header(source.into(), target.into(), IpProtocol::Tcp);
        let is_plain = (remote.address == source && local.address == target)
            && (remote.port, local.port) == (tcp.src_port(), tcp.dst_port())
            && segment.flags - Flags::PSH == Flags::ACK
            && (arrival.is_verified || sum().number(payload.len()).bytes(payload).is_right());
        let give = |end: &mut End| self.give(end, grip, &segment, tcp.payload());
        if !is_plain.then(|| grip.look(self, give))?.ok()? {
            burst.finish(self);
        }
        self.count(Counter::TcpInSegs);
        Some(())
    }

    /// Gives `end` a segment, and says whether its answer can wait for more of them. It fails if the
    /// segment is for a connection that is to follow this one.
    #[inline]
    fn give(&self, end: &mut End, grip: &Grip, segment: &Segment, data: &[u8]) -> Result<bool> {
        let expected = end.machine.receiver.next;
        if end.machine.state == State::TimeWait && segment.is_request() && segment.seq > expected {
            end.machine.end(self, None);
            return Err(Error::NOTCONN);
        }
        end.receive(self, || grip.clone(), segment, Payload::Bytes(data));
        // A gap needs an acknowledgement for each segment, for the sender to count.
        Ok(segment.seq == expected && end.machine.state == State::Established)
    }

    /// Deals with a segment that is of no connection.
    #[cold]
    fn receive_stray(&self, packet: &Inbound, flow: Flow, segment: &Segment) {
        let Ok(path) = packet.return_path() else { return };
        if segment.is_request()
            && let Some(listener) =
                self.net.tcp.ports.find(self, flow.local, flow.remote, packet.arrival.device.index)
        {
            // If there is no room, the peer asks again.
            let _ =
                Grip::open(self, |grip| End::answer(self, &listener, grip, flow, path, segment));
        } else if let Some(refusal) = segment.refusal() {
            let (header, mut bytes) =
                (Header::new(path.source, path.target, IpProtocol::Tcp), [0; TCP_HEADER_LEN]);
            refusal.emit(flow.local.port, flow.remote.port, &mut bytes);
            let checksum = header.sum_with(&bytes).checksum();
            TcpPacket::new_unchecked(&mut bytes).set_checksum(checksum);
            self.count(Counter::TcpOutRsts);
            let _ = self.send_packet(
                packet.arrival.topology,
                &path,
                header,
                &bytes,
                Fragmenting::Forbidden,
            );
        }
    }

    /// Tells a connection that its segment, which began with `start`, did not arrive.
    pub(crate) fn trouble_connection(&self, header: &Header, start: &[u8; 8], trouble: Trouble) {
        let tcp = TcpPacket::new_unchecked(start);
        let local = Endpoint { address: header.source, port: tcp.src_port() };
        let flow =
            Flow { local, remote: Endpoint { address: header.target, port: tcp.dst_port() } };
        let Some(grip) = self.find_flow(&flow) else { return };
        let _ = grip.act(self, |end| {
            let seq = Seq(tcp.seq_number().0.cast_unsigned());
            end.machine.take_trouble(self, seq, trouble, end.header_bytes());
            Ok(())
        });
    }
}
