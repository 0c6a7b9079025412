//! Forwarding IPv4, with translation and a filter. `docs/router.md` describes it.
//!
//! The thread that takes a batch from one link carries it to the others. An interface's flows have
//! a lock, under which only that of memory is taken.

mod border;
mod flows;
mod leases;
mod packet;

pub use flows::Flows;
pub use leases::{Loan, Loans};

use crate::Call;
use crate::checksum::Sum;
use crate::counters::Counter;
use crate::ip::{Arrival, Complaint, Header, Inbound, Piece, Verdict};
use crate::link::{Batch, Device};
use crate::tcp::Burst;
use crate::topology::{Cast, Hints, Path, Topology};
use core::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use mortise_interfaces::links::{HEADER_BYTES, MAX_BATCH, Packet};
use mortise_interfaces::routing::{Mode, Protocol};
use packet::{Side, Tuple};
use smoltcp::wire::{
    DHCP_CLIENT_PORT, DHCP_SERVER_PORT, EthernetProtocol, IPV4_HEADER_LEN, IpProtocol, Ipv4Packet,
};

const MALFORMED: Counter = Counter::IpInHdrErrors;

/// The most bytes of packets that leave in one batch. With their table they fit a buffer of 32 KiB.
const RUN_BYTES: usize = (32 << 10) - MAX_BATCH * (size_of::<Packet>() + HEADER_BYTES);

/// The packets of one incoming batch on their way out. Those that follow each other to one next
/// hop leave together.
#[derive(Default)]
pub struct Relay {
    /// How many frames have yet to be dealt with, and their bytes.
    pub left: (usize, usize),
    exit: Option<Exit>,
    /// What is to leave there.
    batch: Option<Batch>,
}

/// The way on for packets between two addresses.
struct Exit {
    between: (Ipv4Addr, Ipv4Addr),
    /// Its own mode is blank, so that packets are not taken for this machine's.
    path: Path,
    mode: Mode,
    /// The address that translated packets take.
    mask: Option<Ipv4Addr>,
}

/// Why a packet has no [`Exit`].
enum Halt {
    /// It is for this machine, or for nobody.
    Arrived,
    Unreachable,
}

impl Exit {
    #[inline(never)]
    fn find(topology: &Topology, between: (Ipv4Addr, Ipv4Addr)) -> Result<Self, Halt> {
        let is_abroad = |address: Ipv4Addr| {
            !matches!(address.octets()[0], 0 | 127)
                && !address.is_link_local()
                && topology.cast(address.into()) == Cast::Unicast
                && topology.owner(address.into()).is_none()
        };
        if !is_abroad(between.0) || !is_abroad(between.1) {
            return Err(Halt::Arrived);
        }
        Self::towards(topology, between).ok_or(Halt::Unreachable)
    }

    fn towards(topology: &Topology, between: (Ipv4Addr, Ipv4Addr)) -> Option<Self> {
        let mut path = topology.path(between.1.into(), Hints::default()).ok()?;
        let mode = core::mem::take(&mut path.mode);
        let IpAddr::V4(own) = path.source else { return None };
        let mask = mode.translates.then_some(own);
        (mode.forwards && !own.is_unspecified()).then_some(Self { between, path, mode, mask })
    }

    fn next_hop(&self) -> (u32, IpAddr) {
        (self.path.device.index, self.path.gateway.unwrap_or(self.path.target))
    }
}

impl Relay {
    /// Readies it for a batch. The last way on is kept, unless the topology has changed.
    pub fn begin(&mut self, call: &Call, packets: &[Packet]) {
        self.left = (packets.len(), packets.iter().map(|packet| packet.bytes as usize).sum());
        self.exit.take_if(|exit| !call.is_current(&exit.path));
    }

    /// Sends what has gathered.
    pub fn flush(&mut self, call: &Call) {
        if let Some((exit, batch)) = self.exit.as_ref().zip(self.batch.take()) {
            call.net.counters.add(Counter::IpForwDatagrams, batch.unsent());
            call.transmit(&exit.path, batch);
        }
    }

    #[inline]
    fn aim(
        &mut self,
        call: &Call,
        topology: &Topology,
        between: (Ipv4Addr, Ipv4Addr),
    ) -> Result<(), Halt> {
        if self.exit.as_ref().is_none_or(|exit| exit.between != between) {
            let exit = Exit::find(topology, between)?;
            if self.exit.as_ref().is_some_and(|last| last.next_hop() != exit.next_hop()) {
                self.flush(call);
            }
            self.exit = Some(exit);
        }
        Ok(())
    }

    /// Room for a packet of `bytes`, which goes where the relay is aimed.
    #[inline]
    fn push(&mut self, call: &Call, bytes: usize) -> Option<&mut [u8]> {
        if self.batch.as_ref().is_none_or(|batch| !batch.has_room(bytes)) {
            self.flush(call);
            let (device, (count, left)) = (&self.exit.as_ref()?.path.device, self.left);
            let room = left.min(RUN_BYTES).max(bytes);
            self.batch = Batch::new(call, device, EthernetProtocol::Ipv4, count.max(1), room).ok();
        }
        Some(self.batch.as_mut()?.push(bytes, Packet::default()))
    }
}

/// A whole packet that is passing through.
struct Passage<'a> {
    packet: Ipv4Packet<&'a [u8]>,
    /// Its flow, once that has been needed.
    tuple: Option<Tuple>,
    /// What its ends are to become, if they change.
    source: Option<SocketAddrV4>,
    target: Option<SocketAddrV4>,
    is_incomplete: bool,
}

impl<'a> Passage<'a> {
    fn new(bytes: &'a [u8], is_incomplete: bool) -> Self {
        let packet = Ipv4Packet::new_unchecked(bytes);
        Self { packet, tuple: None, source: None, target: None, is_incomplete }
    }

    fn bytes(&self) -> &'a [u8] {
        self.packet.clone().into_inner()
    }

    fn between(&self) -> (Ipv4Addr, Ipv4Addr) {
        (self.packet.src_addr(), self.target.map_or(self.packet.dst_addr(), |target| *target.ip()))
    }

    /// Writes it as it is to leave.
    #[inline]
    fn emit(&self, into: &mut [u8]) {
        into.copy_from_slice(self.bytes());
        packet::age(into);
        if let Some(tuple) = &self.tuple {
            self.target.inspect(|&target| tuple.rewrite(into, Side::Target, target));
            self.source.inspect(|&source| tuple.rewrite(into, Side::Source, source));
        }
        if self.is_incomplete {
            packet::complete(into);
        }
    }
}

impl Call<'_> {
    /// Takes a packet from an interface whose `mode` is not a host's.
    pub(crate) fn route(
        &self,
        arrival: Arrival,
        mode: Mode,
        bytes: &[u8],
        burst: &mut Burst,
        relay: &mut Relay,
    ) -> Verdict {
        let packet = Ipv4Packet::new_checked(bytes).or(Err(MALFORMED))?;
        let (header, bytes) =
            (&bytes[..packet.header_len().into()], &bytes[..packet.total_len().into()]);
        if packet.version() != 4
            || header.len() < IPV4_HEADER_LEN
            || !Sum::of_header(header).is_right()
        {
            return Err(MALFORMED);
        }
        if packet.more_frags() || packet.frag_offset() != 0 {
            return self.route_fragment(arrival, mode, packet, burst, relay);
        }
        let mut passage = Passage::new(bytes, arrival.is_verified);
        if mode.tracks() {
            passage.tuple = Tuple::of(bytes);
            match &passage.tuple {
                Some(tuple) if !is_dhcp(arrival, tuple) => {
                    let Some(target) = self.let_in(arrival, mode, tuple) else { return Ok(()) };
                    passage.target = Some(target).filter(|&target| target != tuple.target);
                }
                None if mode.filters => {
                    self.count(Counter::IpInDiscards);
                    return Ok(());
                }
                _ => return self.receive_v4(arrival, bytes, burst),
            }
        }
        let aimed = if mode.forwards {
            relay.aim(self, arrival.topology, passage.between())
        } else {
            Err(Halt::Arrived)
        };
        let complaint = match (aimed, &relay.exit) {
            (Err(Halt::Arrived), _) if passage.target.is_none() => {
                return self.receive_v4(arrival, bytes, burst);
            }
            (Err(_), _) | (_, None) => Complaint::Network,
            // Options could route it around the filter.
            _ if header.len() > IPV4_HEADER_LEN => Complaint::Prohibited,
            _ if packet.hop_limit() <= 1 => Complaint::Expired,
            (_, Some(exit)) if bytes.len() > exit.path.mtu && packet.dont_frag() => {
                Complaint::TooLong(exit.path.mtu as u16)
            }
            _ => {
                self.count(Counter::IpInReceives);
                self.pass(passage, relay);
                return Ok(());
            }
        };
        self.turn_back(arrival, packet, complaint);
        Ok(())
    }

    /// Only a whole packet shows its flow, so fragments are put together, and cut up again.
    #[cold]
    fn route_fragment(
        &self,
        arrival: Arrival,
        mode: Mode,
        packet: Ipv4Packet<&[u8]>,
        burst: &mut Burst,
        relay: &mut Relay,
    ) -> Verdict {
        let (header, identity) = (Header::of_v4(&packet), packet.ident().into());
        let piece =
            Piece { identity, offset: packet.frag_offset().into(), is_last: !packet.more_frags() };
        let Some(payload) = self.reassemble(&header, piece, packet.payload())? else {
            return Ok(());
        };
        let arrival = Arrival { is_verified: false, ..arrival };
        let route = |whole: &mut [u8]| {
            let (head, body) = whole.split_at_mut(IPV4_HEADER_LEN);
            header.emit(head, body.len(), Some(Piece { identity, offset: 0, is_last: true }));
            body.copy_from_slice(&payload);
            Ok(self.route(arrival, mode, whole, burst, relay))
        };
        self.with_buffer(IPV4_HEADER_LEN + payload.len(), route).or(Err(Counter::IpReasmFails))?
    }

    /// Sends a packet on to where `relay` is aimed, if it may leave there.
    #[inline]
    fn pass(&self, mut passage: Passage, relay: &mut Relay) -> Option<()> {
        let (exit, bytes) = (relay.exit.as_ref()?, passage.bytes());
        if exit.mode.tracks() {
            passage.tuple = passage.tuple.or_else(|| Tuple::of(bytes));
            let tuple = passage.tuple?;
            let inside = Tuple { target: passage.target.unwrap_or(tuple.target), ..tuple };
            let source = self.let_out(&exit.path.device, exit.mode, exit.mask, &inside)?;
            passage.source = Some(source).filter(|&source| source != tuple.source);
        }
        if bytes.len() > exit.path.mtu {
            return self.pass_in_pieces(&passage, relay);
        }
        relay.push(self, bytes.len()).map(|room| passage.emit(room))
    }

    #[cold]
    fn pass_in_pieces(&self, passage: &Passage, relay: &mut Relay) -> Option<()> {
        relay.flush(self);
        self.count(Counter::IpForwDatagrams);
        let path = &relay.exit.as_ref()?.path;
        let send = |whole: &mut [u8]| {
            passage.emit(whole);
            let whole = Ipv4Packet::new_unchecked(&*whole);
            self.send_fragments(path, Header::of_v4(&whole), whole.payload())
        };
        self.with_buffer(passage.bytes().len(), send).ok()
    }

    /// Tells the sender of `packet` why it goes no further, unless it is an error itself.
    #[cold]
    fn turn_back(&self, arrival: Arrival, packet: Ipv4Packet<&[u8]>, complaint: Complaint) {
        let (header, payload) = (Header::of_v4(&packet), packet.payload());
        let raw_header = &packet.as_ref()[..packet.header_len().into()];
        if header.protocol != IpProtocol::Icmp || !packet::may_be_error(payload) {
            self.complain(
                &Inbound { arrival, header, cast: Cast::Unicast, raw_header, payload },
                complaint,
            );
        }
    }

    /// Tells the sender of a forwarded `packet` that its next hop on `device` did not answer. The
    /// error takes the way of one that has come in there, which undoes the packet's translation.
    pub(crate) fn bounce(&self, topology: &Topology, device: &Device, packet: &[u8]) -> Option<()> {
        let mode = topology.interface(device.index).ok()?.mode;
        let ((lost, _), tuple) = Header::split(packet).zip(Tuple::of(packet))?;
        if !mode.forwards
            || tuple.signs.contains(packet::Signs::ERROR)
            || !self.net.errors.spend(self)
        {
            return None;
        }
        let own = topology.path(lost.target, Hints::default()).ok()?.source;
        let mut error = [0; 2 * (IPV4_HEADER_LEN + 8)];
        let header = Header::new(own, lost.source, IpProtocol::Icmp);
        let message = header.emit_whole(&mut error);
        message[..2].copy_from_slice(&[3, 1]);
        message[8..].copy_from_slice(&packet[..IPV4_HEADER_LEN + 8]);
        header.seal_icmp(message);

        let mut passage = Passage::new(&error, false);
        if mode.tracks() {
            passage.tuple = Tuple::of(&error);
            let arrival = Arrival { topology, device, is_verified: false };
            passage.target = Some(self.let_in(arrival, mode, passage.tuple.as_ref()?)?);
        }
        let mut relay =
            Relay { exit: Exit::towards(topology, passage.between()), ..Relay::default() };
        self.pass(passage, &mut relay).map(|()| relay.flush(self))
    }
}

/// Whether a packet is for this machine's DHCP client or server, which no filter keeps it from.
#[inline]
fn is_dhcp(arrival: Arrival, tuple: &Tuple) -> bool {
    tuple.protocol == Protocol::Udp
        && match (tuple.source.port(), tuple.target.port()) {
            (DHCP_SERVER_PORT, DHCP_CLIENT_PORT) => true,
            (DHCP_CLIENT_PORT, DHCP_SERVER_PORT) => {
                arrival.topology.pool(arrival.device.index).is_some()
            }
            _ => false,
        }
}
