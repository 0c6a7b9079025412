//! Handing packets, and news of lost ones, to datagram sockets.

use super::inbox::Record;
use super::{HEADERS_ONLY, Inner, Shared, Transport, UDP_LITE};
use crate::Call;
use crate::counters::Counter;
use crate::ip::{Header, Icmp, Inbound, Trouble, Verdict};
use crate::socket::{Endpoint, Family, Switches};
use crate::topology::{Cast, LOOPBACK};
use core::sync::atomic::Ordering::Relaxed;
use mortise_fallible::{Arc, Vec};
use mortise_service::{Error, Result, Source};
use smoltcp::wire::{
    DHCP_SERVER_PORT, IPV4_MULTICAST_ALL_SYSTEMS, IPV6_LINK_LOCAL_ALL_NODES, IpProtocol,
    UDP_HEADER_LEN, UdpPacket,
};

impl Inner {
    fn record(&self, call: &Call, peer: Endpoint, header: Header, interface: u32) -> Record {
        let is_dated = self.options.has(Switches::TIMESTAMP | Switches::TIMESTAMP_NANOSECONDS);
        Record { peer, header, interface, date: is_dated.then(|| call.cx.date()), trouble: None }
    }
}

impl Shared {
    /// Queues a message from `port`, unless it is for a group that the socket has not joined.
    fn take(
        &self,
        call: &Call,
        header: &Header,
        interface: u32,
        port: u16,
        parts: &[Source<'_>],
    ) -> Result<()> {
        let inner = &mut *self.inner.lock(call.cx);
        if header.target.is_multicast()
            && !is_of_all_nodes(header)
            && !inner.groups.contains(&(header.target, interface))
        {
            return Ok(());
        }
        let record =
            inner.record(call, Endpoint { address: header.source, port }, *header, interface);
        inner.inbox.push(call, &inner.options, record, parts).map(|()| self.announce(call, inner))
    }

    /// The same for a packet, and says whether there was room.
    fn take_packet(&self, call: &Call, packet: &Inbound, port: u16, parts: &[Source<'_>]) -> bool {
        self.take(call, &packet.header, packet.arrival.device.index, port, parts).is_ok()
    }

    /// Only a socket that has asked hears of all trouble. One with a peer hears of what is hard.
    fn take_trouble(&self, call: &Call, header: &Header, port: u16, data: &[u8], trouble: Trouble) {
        let inner = &mut *self.inner.lock(call.cx);
        if inner.options.has(if header.target.is_ipv4() {
            Switches::ERRORS_V4
        } else {
            Switches::ERRORS_V6
        }) {
            let record = inner.record(call, Endpoint { address: header.target, port }, *header, 0);
            // Without room for it, the error is still reported once.
            let _ = inner.errors.push(
                call,
                &inner.options,
                Record { trouble: Some(trouble), ..record },
                &[data.into()],
            );
        } else if !trouble.is_hard || inner.peer.is_none() {
            return;
        }
        inner.error = Some(trouble.error);
        self.announce(call, inner);
    }
}

/// Whether a packet is for the group that every station is in.
fn is_of_all_nodes(header: &Header) -> bool {
    header.target == IPV4_MULTICAST_ALL_SYSTEMS || header.target == IPV6_LINK_LOCAL_ALL_NODES
}

/// The header and the data of a packet of UDP or UDP-Lite, if it is intact.
fn open_udp<'a>(packet: &Inbound<'a>) -> Option<(UdpPacket<&'a [u8]>, &'a [u8])> {
    let (header, payload) = (&packet.header, packet.payload);
    let udp = UdpPacket::new_unchecked(payload.get(..UDP_HEADER_LEN)?);
    let (whole, covered) = match (header.protocol, usize::from(udp.len())) {
        (UDP_LITE, 0) => (payload, payload),
        (_, ..UDP_HEADER_LEN) => return None,
        (UDP_LITE, length) => (payload, payload.get(..length)?),
        (_, length) => (payload.get(..length)?, &payload[..length]),
    };
    let is_intact = match udp.checksum() {
        _ if packet.arrival.is_verified => true,
        0 => header.target.is_ipv4() && header.protocol == IpProtocol::Udp,
        _ => header.sum().number(whole.len()).bytes(covered).is_right(),
    };
    is_intact.then_some((udp, &whole[UDP_HEADER_LEN..]))
}

impl Call<'_> {
    pub(crate) fn receive_udp(&self, packet: &Inbound) -> Verdict {
        let (udp, data) = open_udp(packet).ok_or(Counter::UdpInErrors)?;
        let header = packet.header;
        if self.receive_dhcp(packet) {
            return Ok(());
        }
        if (header.protocol, udp.dst_port()) == (IpProtocol::Udp, DHCP_SERVER_PORT)
            && let Some(pool) = packet.arrival.topology.pool(packet.arrival.device.index)
            && header.target.is_ipv4()
        {
            self.serve_dhcp(packet, pool, data);
            return Ok(());
        }
        let local = Endpoint { address: header.target, port: udp.dst_port() };
        let remote = Endpoint { address: header.source, port: udp.src_port() };
        let (ports, interface) =
            (self.net.datagrams.udp_ports(header.protocol), packet.arrival.device.index);
        let give = |socket: &Arc<Shared>| {
            let is_kept = socket.take_packet(self, packet, remote.port, &[data.into()]);
            self.count_udp(is_kept);
        };
        if packet.cast != Cast::Unicast {
            let sockets = ports.targets_of(self, local.port, |terms| {
                terms.fit(local.address, remote, interface).is_some()
            });
            sockets.iter().flatten().for_each(give);
        } else if let Some(socket) = ports.find(self, local, remote, interface) {
            give(&socket);
        } else {
            self.count(Counter::UdpNoPorts);
            self.refuse_port(packet);
        }
        Ok(())
    }

    fn count_udp(&self, is_kept: bool) {
        self.count(if is_kept { Counter::UdpInDatagrams } else { Counter::UdpRcvbufErrors });
    }

    /// Gives a local socket a message that has never been a packet. It says no if no socket has
    /// the port, or if a raw one might want the packet.
    pub(super) fn deliver_local_udp(
        &self,
        header: &Header,
        source: u16,
        target: u16,
        data: Source<'_>,
    ) -> Result<bool> {
        let (tables, local) =
            (&self.net.datagrams, Endpoint { address: header.target, port: target });
        let remote = Endpoint { address: header.source, port: source };
        let socket = tables.udp_ports(header.protocol).find(self, local, remote, LOOPBACK);
        let Some(socket) = socket.filter(|_| !self.has_raw_sockets()) else {
            return Ok(false);
        };
        match socket.take(self, header, LOOPBACK, source, &[data]) {
            Err(Error::FAULT) => return Err(Error::FAULT),
            outcome => self.count_udp(outcome.is_ok()),
        }
        Ok(true)
    }

    /// Gives the answer to an echo to the socket that has its `identifier`.
    pub(crate) fn deliver_echo(&self, packet: &Inbound, identifier: u16) {
        let local = Endpoint { address: packet.header.target, port: identifier };
        let remote = Endpoint { address: packet.header.source, port: 0 };
        let socket = self.net.datagrams.echo.find(self, local, remote, packet.arrival.device.index);
        socket.map(|socket| socket.take_packet(self, packet, 0, &[packet.payload.into()]));
    }

    /// The raw sockets that would receive a packet with `header`.
    fn raw_sockets(&self, header: &Header, interface: u32) -> impl Iterator<Item = Arc<Shared>> {
        let all = Vec::from_slice(&self.net.datagrams.raw.lock(self.cx)).unwrap_or_default();
        all.into_iter().filter(move |socket| {
            let remote = Endpoint { address: header.source, port: 0 };
            socket.transport == Transport::Raw(header.protocol)
                && header.protocol != HEADERS_ONLY
                && socket
                    .terms(&socket.inner.lock(self.cx))
                    .fit(header.target, remote, interface)
                    .is_some()
        })
    }

    /// Gives a copy of `packet` to each raw socket that wants it, and says whether there was one.
    #[inline]
    pub(crate) fn deliver_raw(&self, packet: &Inbound) -> bool {
        self.has_raw_sockets() && self.copy_to_raw(packet)
    }

    pub(crate) fn has_raw_sockets(&self) -> bool {
        self.net.datagrams.raw_count.load(Relaxed) != 0
    }

    fn copy_to_raw(&self, packet: &Inbound) -> bool {
        let (header, mut is_wanted) = (&packet.header, false);
        let kind =
            packet.payload.first().filter(|_| header.protocol == Family::of(header.target).icmp());
        for socket in self.raw_sockets(header, packet.arrival.device.index) {
            is_wanted = true;
            let inner = socket.inner.lock(self.cx);
            let is_blocked = kind
                .is_some_and(|kind| inner.blocked[usize::from(kind / 32)] >> (kind % 32) & 1 != 0)
                || inner.checksum_offset.is_some() && !header.sum_with(packet.payload).is_right();
            drop(inner);
            if !is_blocked {
                let raw_header = if header.target.is_ipv4() { packet.raw_header } else { &[] };
                socket.take_packet(self, packet, 0, &[raw_header.into(), packet.payload.into()]);
            }
        }
        is_wanted
    }

    /// Tells the sender of a packet, whose `payload` begins with `start`, that it did not arrive.
    pub(crate) fn trouble_datagrams(
        &self,
        header: &Header,
        start: &[u8; 8],
        payload: &[u8],
        trouble: Trouble,
    ) {
        let (tables, icmp) = (&self.net.datagrams, Icmp::of(header.target));
        let number = |offset: usize| u16::from_be_bytes([start[offset], start[offset + 1]]);
        let reversed = Header { source: header.target, target: header.source, ..*header };
        self.raw_sockets(&reversed, 0)
            .for_each(|socket| socket.take_trouble(self, header, 0, payload, trouble));
        let (ports, local, remote, data) = match header.protocol {
            IpProtocol::Udp | UDP_LITE => (
                tables.udp_ports(header.protocol),
                number(0),
                number(2),
                &payload[UDP_HEADER_LEN..],
            ),
            protocol if (protocol, start[0]) == (icmp.protocol, icmp.echo_request) => {
                (&tables.echo, number(4), 0, payload)
            }
            _ => return,
        };
        let local = Endpoint { address: header.source, port: local };
        let interface = self.topology().owner(local.address).unwrap_or(0);
        if let Some(socket) =
            ports.find(self, local, Endpoint { address: header.target, port: remote }, interface)
        {
            socket.take_trouble(self, header, remote, data, trouble);
        }
    }
}
