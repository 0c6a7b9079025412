//! ICMP of both versions: echoes, and errors in both directions.

use super::{Fragmenting, Header, Inbound, Trouble, Verdict};
use crate::Call;
use crate::checksum::Sum;
use crate::counters::Counter;
use crate::topology::{Cast, LOOPBACK};
use core::net::IpAddr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use smoltcp::wire::{IPV4_MIN_MTU, IPV6_MIN_MTU, Icmpv6Message, IpProtocol};

/// The size of the header of an echo, and of an error.
pub const ECHO_HEADER_BYTES: usize = 8;

/// The numbers in which the two versions differ.
pub struct Icmp {
    pub protocol: IpProtocol,
    pub echo_request: u8,
    pub echo_reply: u8,
    /// The type and the code for a port and for a protocol, and the word that follows.
    complaints: [([u8; 2], u32); 2],
    /// The longest packet that carries an error.
    error_bytes: usize,
}

/// Why a packet was not delivered.
#[derive(Clone, Copy)]
pub enum Complaint {
    Port,
    Protocol,
    // A router makes the others, about IPv4 alone.
    Network,
    Prohibited,
    Expired,
    /// With the MTU.
    TooLong(u16),
}

impl Icmp {
    /// The version that goes with `address`.
    pub fn of(address: IpAddr) -> &'static Self {
        match address {
            IpAddr::V4(_) => &Self {
                protocol: IpProtocol::Icmp,
                echo_request: 8,
                echo_reply: 0,
                complaints: [([3, 3], 0), ([3, 2], 0)],
                error_bytes: IPV4_MIN_MTU,
            },
            IpAddr::V6(_) => &Self {
                protocol: IpProtocol::Icmpv6,
                echo_request: 128,
                echo_reply: 129,
                complaints: [([1, 4], 0), ([4, 1], 6)],
                error_bytes: IPV6_MIN_MTU,
            },
        }
    }
}

/// Limits the errors that go to other machines to a thousand a second, in bursts of fifty.
#[derive(Default)]
pub struct ErrorBudget {
    /// The time up to which it has been spent, in nanoseconds.
    spent: AtomicU64,
}

impl ErrorBudget {
    const COST: u64 = 1_000_000;
    const BURST: u64 = 50;

    pub fn spend(&self, call: &Call) -> bool {
        let now = call.now().0;
        let spend = |spent: u64| {
            (spent < now + Self::BURST * Self::COST).then(|| spent.max(now) + Self::COST)
        };
        self.spent.fetch_update(Relaxed, Relaxed, spend).is_ok()
    }
}

impl Header {
    /// The sum of an ICMP message under this header.
    pub fn sum_icmp(&self, message: &[u8]) -> Sum {
        if self.target.is_ipv4() { Sum::default().bytes(message) } else { self.sum_with(message) }
    }

    /// Fills in the checksum of `message`, which has room for one.
    pub fn seal_icmp(&self, message: &mut [u8]) {
        message[2..4].fill(0);
        let checksum = self.sum_icmp(message).checksum();
        message[2..4].copy_from_slice(&checksum.to_be_bytes());
    }
}

impl Call<'_> {
    pub(super) fn receive_icmp(&self, packet: &Inbound) -> Verdict {
        self.count(Counter::IcmpInMsgs);
        let (head, body) = packet.payload.split_first_chunk().ok_or(Counter::IcmpInErrors)?;
        if !packet.header.sum_icmp(packet.payload).is_right() {
            return Err(Counter::IcmpInErrors);
        }
        let (source, kind) = (packet.header.source, head[0]);
        let icmp = Icmp::of(source);
        let discovery = [Icmpv6Message::NeighborSolicit, Icmpv6Message::NeighborAdvert];
        if kind == icmp.echo_request {
            if packet.cast == Cast::Unicast || source.is_ipv6() {
                self.answer(packet, [&[icmp.echo_reply, 0], &head[2..], body]);
            }
        } else if kind == icmp.echo_reply {
            self.deliver_echo(packet, u16::from_be_bytes([head[4], head[5]]));
        } else if source.is_ipv6() && discovery.contains(&kind.into()) {
            return self.receive_discovery(packet);
        } else if let Some(trouble) = Trouble::of_message(source, *head) {
            self.report_trouble(body, trouble);
        }
        Ok(())
    }

    /// Tells the sender of `packet` why it was not delivered.
    pub(crate) fn complain(&self, packet: &Inbound, complaint: Complaint) {
        let is_local = packet.arrival.device.index == LOOPBACK;
        if packet.cast != Cast::Unicast || !is_local && !self.net.errors.spend(self) {
            return;
        }
        let icmp = Icmp::of(packet.header.source);
        let ([kind, code], word) = match complaint {
            Complaint::Port => icmp.complaints[0],
            Complaint::Protocol => icmp.complaints[1],
            Complaint::Network => ([3, 0], 0),
            Complaint::Prohibited => ([3, 13], 0),
            Complaint::Expired => ([11, 0], 0),
            Complaint::TooLong(mtu) => ([3, 4], mtu.into()),
        };
        let [a, b, c, d] = word.to_be_bytes();
        let room = icmp.error_bytes - packet.header.len() - ECHO_HEADER_BYTES;
        let quoted = &packet.raw_header[..packet.raw_header.len().min(room)];
        let rest = &packet.payload[..packet.payload.len().min(room - quoted.len())];
        self.answer(packet, [&[kind, code, 0, 0, a, b, c, d], quoted, rest]);
    }

    /// Sends the message that consists of `parts` to the sender of `packet`, if that is possible.
    fn answer(&self, packet: &Inbound, parts: [&[u8]; 3]) {
        if packet.header.source.is_unspecified() {
            return;
        }
        let _ = self.with_buffer(parts.iter().map(|part| part.len()).sum(), |message| {
            parts.iter().fold(0, |at, part| {
                message[at..][..part.len()].copy_from_slice(part);
                at + part.len()
            });
            let path = packet.return_path()?;
            let header = Header::new(path.source, path.target, Icmp::of(path.target).protocol);
            header.seal_icmp(message);
            self.count(Counter::IcmpOutMsgs);
            self.send_packet(packet.arrival.topology, &path, header, message, Fragmenting::Allowed)
        });
    }
}
