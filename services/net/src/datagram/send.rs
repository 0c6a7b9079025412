//! Sending a datagram. It is addressed under the socket's lock, and carried without it.

use super::ancillary::Wishes;
use super::{DatagramSocket, Inner, Transport};
use crate::Call;
use crate::counters::Counter;
use crate::ip::{ECHO_HEADER_BYTES, Fragmenting, Header, Icmp};
use crate::memory::Queue;
use crate::socket::{Destination, Number, Switches};
use crate::topology::{Cast, Path, Topology};
use linux_raw_sys::net::{IP_PMTUDISC_DO, IP_PMTUDISC_INTERFACE};
use mortise_interfaces::links::HEADER_BYTES;
use mortise_interfaces::sockets::{SendFlags, Shutdown};
use mortise_service::{Error, Result, Source};
use smoltcp::wire::{IpProtocol, UDP_HEADER_LEN, UdpPacket};

/// All that a message needs to be sent, but its data.
#[derive(Clone)]
pub struct Label {
    path: Path,
    header: Header,
    form: Form,
    fragmenting: Fragmenting,
    /// Whether this machine gets a copy of what goes to many.
    loops: bool,
}

/// What the program has written, and what must be done to it.
#[derive(Clone, Copy)]
enum Form {
    Udp {
        source: u16,
        target: u16,
        has_checksum: bool,
    },
    Echo {
        identifier: u16,
    },
    Payload {
        checksum_offset: Option<usize>,
    },
    /// A packet with its header, of which the addresses, protocol, hop limit and class are used.
    Packet,
}

impl DatagramSocket {
    pub(super) fn send_message(
        &self,
        call: &Call,
        flags: SendFlags,
        address: &[u8],
        control: &[u8],
        from: Source<'_>,
    ) -> Result<()> {
        if from.len() > u16::MAX.into() {
            return Err(Error::MSGSIZE);
        }
        if flags.contains(SendFlags::OUT_OF_BAND) {
            return Err(Error::OPNOTSUPP);
        }
        let (topology, mut inner) = (call.topology(), self.0.inner.lock(call.cx));
        let holds = flags.contains(SendFlags::MORE) || inner.options.has(Switches::CORK);
        if inner.draft.is_none() {
            let label = self.label(call, &topology, &mut inner, flags, address, control)?;
            if !holds {
                drop(inner);
                if label.hand_over(call, from)? {
                    return Ok(());
                }
                return label
                    .send(call, &topology, from.len(), |into| call.cx.copy_all(into, from));
            }
            inner.draft =
                Some((label, Queue::new(self.0.identity.account(), call.net.memory.next_shelf())));
        }
        inner.extend_draft(call, from)?;
        let draft = inner.draft.take_if(|_| !holds);
        drop(inner);
        draft.map_or(Ok(()), |draft| send_draft(call, draft))
    }

    fn label(
        &self,
        call: &Call,
        topology: &Topology,
        inner: &mut Inner,
        flags: SendFlags,
        address: &[u8],
        control: &[u8],
    ) -> Result<Label> {
        let is_udp = self.0.transport.is_udp();
        let to: Destination = match address {
            [] => inner.peer.ok_or(Error::DESTADDRREQ)?.0,
            _ => Some(self.destination(address)?)
                .filter(|to| to.endpoint.port != 0 || !is_udp)
                .ok_or(Error::INVAL)?,
        };
        let wishes = Wishes::parse(control, to.endpoint.address)?;
        self.claim(call, inner, 0).or(Err(Error::AGAIN))?;
        let options = &inner.options;
        let mut hints = options.hints(inner.local.address, to)?;
        hints.source.take_if(|source| topology.cast(*source) != Cast::Unicast);
        hints.is_direct |= flags.contains(SendFlags::DONT_ROUTE);
        if let Some(source) = wishes.source {
            hints.source = topology.owner(source).map(|_| Some(source)).ok_or(Error::INVAL)?;
        }
        if wishes.interface != 0 {
            hints.interface = topology.interface(wishes.interface)?.device.index;
        }
        let path = topology.path(to.endpoint.address, hints)?;
        if path.cast == Cast::Broadcast && !options.has(Switches::BROADCAST) {
            return Err(Error::ACCES);
        }
        let mut header = options.header(&path, self.0.protocol());
        header.hop_limit = wishes.hop_limit.unwrap_or(header.hop_limit);
        header.class = wishes.class.unwrap_or(header.class);
        let is_v4 = path.target.is_ipv4();
        let (discovery, loops) = if is_v4 {
            (Number::DiscoveryV4, Switches::LOOP_V4)
        } else {
            (Number::DiscoveryV6, Switches::LOOP_V6)
        };
        let is_whole = (IP_PMTUDISC_DO..=IP_PMTUDISC_INTERFACE)
            .contains(&(options[discovery] as u32))
            || !is_v4 && options.has(Switches::DONT_FRAGMENT_V6);
        let form = match self.0.transport {
            Transport::Udp(protocol) => {
                let is_optional = is_v4 && protocol == IpProtocol::Udp;
                let has_checksum =
                    !(path.is_local() || is_optional && options.has(Switches::NO_CHECKSUM));
                Form::Udp { source: inner.local.port, target: to.endpoint.port, has_checksum }
            }
            Transport::Echo => Form::Echo { identifier: inner.local.port },
            Transport::Raw(_) if options.has(Switches::HEADER_INCLUDED) => Form::Packet,
            Transport::Raw(_) => Form::Payload { checksum_offset: inner.checksum_offset },
        };
        let loops = !path.is_local()
            && (path.cast == Cast::Broadcast || path.cast == Cast::Multicast && options.has(loops));
        let fragmenting = if is_whole { Fragmenting::Forbidden } else { Fragmenting::Allowed };
        self.0.take_error(call, inner)?;
        if inner.shut.contains(Shutdown::SEND) {
            return Err(Error::PIPE);
        }
        Ok(Label { path, header, form, fragmenting, loops })
    }
}

impl Inner {
    /// Adds all of `from` to the draft. Unless a page is missing, failure ends the draft.
    fn extend_draft(&mut self, call: &Call, from: Source<'_>) -> Result<()> {
        let Some((label, bytes)) = &mut self.draft else { return Ok(()) };
        let before = bytes.len();
        let outcome =
            label.check_length(before + from.len()).and_then(|()| bytes.push_all(call, from));
        match outcome {
            Err(Error::FAULT) if before > 0 => bytes.truncate(call, before),
            Err(_) => self.draft = None,
            Ok(()) => {}
        }
        outcome
    }
}

pub fn send_draft(call: &Call, (label, bytes): (Label, Queue)) -> Result<()> {
    label.send(call, &call.topology(), bytes.len(), |into| {
        bytes.peek(call, 0, into.into());
        Ok(())
    })
}

impl Label {
    /// The size of the header that is put before what the program has written.
    fn head_bytes(&self) -> usize {
        if matches!(self.form, Form::Udp { .. }) { UDP_HEADER_LEN } else { 0 }
    }

    fn check_length(&self, length: usize) -> Result<()> {
        let most = if matches!(self.form, Form::Packet) {
            self.path.mtu
        } else {
            self.header.max_payload()
        };
        (self.head_bytes() + length <= most).then_some(()).ok_or(Error::MSGSIZE)
    }

    /// Copies a message of UDP straight to the one local socket that it is for, if there is one,
    /// and says whether there was.
    fn hand_over(&self, call: &Call, from: Source<'_>) -> Result<bool> {
        let (Self { path, header, .. }, Form::Udp { source, target, .. }) = (self, self.form)
        else {
            return Ok(false);
        };
        let bytes = header.len() + UDP_HEADER_LEN + from.len();
        let is_simple = path.is_local() && path.cast == Cast::Unicast && bytes < path.mtu;
        if !is_simple || !call.deliver_local_udp(header, source, target, from)? {
            return Ok(false);
        }
        path.device.count_looped(1, HEADER_BYTES + bytes);
        call.count(Counter::UdpOutDatagrams);
        Ok(true)
    }

    /// Sends the `length` bytes that `fill` writes.
    fn send(
        &self,
        call: &Call,
        topology: &Topology,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        self.check_length(length)?;
        call.with_buffer(self.head_bytes() + length, |message| {
            fill(&mut message[self.head_bytes()..])?;
            let (header, payload) = self.seal(call, message)?;
            call.send_packet(topology, &self.path, header, payload, self.fragmenting)?;
            if self.loops {
                call.loop_back(topology, &self.path, header, payload);
            }
            Ok(())
        })
    }

    /// Completes `message`, and returns the packet's header and payload.
    fn seal<'a>(&self, call: &Call, message: &'a mut [u8]) -> Result<(Header, &'a [u8])> {
        let header = self.header;
        match self.form {
            Form::Udp { source, target, has_checksum } => {
                seal_udp(has_checksum.then_some(&header), source, target, message);
                call.count(Counter::UdpOutDatagrams);
            }
            Form::Echo { identifier } => {
                if message.len() < ECHO_HEADER_BYTES
                    || message[..2] != [Icmp::of(header.target).echo_request, 0]
                {
                    return Err(Error::INVAL);
                }
                message[4..6].copy_from_slice(&identifier.to_be_bytes());
                header.seal_icmp(message);
                call.count(Counter::IcmpOutMsgs);
            }
            Form::Payload { checksum_offset: Some(offset) } => {
                message.get_mut(offset..offset + 2).ok_or(Error::INVAL)?.fill(0);
                let checksum = header.sum_with(message).checksum();
                message[offset..offset + 2].copy_from_slice(&checksum.to_be_bytes());
            }
            Form::Payload { checksum_offset: None } => {}
            Form::Packet => {
                let (mut written, payload) = Header::split(message).ok_or(Error::INVAL)?;
                if written.source.is_unspecified() {
                    written.source = header.source;
                }
                let is_alike = written.target.is_ipv4() == header.target.is_ipv4();
                return is_alike.then_some((written, payload)).ok_or(Error::INVAL);
            }
        }
        Ok((header, message))
    }
}

/// Writes the UDP header at the start of `message`, with a checksum if it has an IP `header`.
pub fn seal_udp(header: Option<&Header>, source: u16, target: u16, message: &mut [u8]) {
    let length = message.len();
    let mut packet = UdpPacket::new_unchecked(message);
    packet.set_src_port(source);
    packet.set_dst_port(target);
    packet.set_len(length as u16);
    packet.set_checksum(0);
    if let Some(header) = header {
        // Zero would say that there is none.
        let checksum = header.sum_with(packet.as_ref()).checksum();
        packet.set_checksum(if checksum == 0 { u16::MAX } else { checksum });
    }
}
