//! Asking for Ethernet addresses, and answering: ARP (RFC 826) and its IPv6 form (RFC 4861).

use super::{BROADCAST, Batch, Device, Egress, Hardware, Reachability, group_hardware};
use crate::Call;
use crate::counters::Counter;
use crate::ip::{Arrival, Header, Inbound, Verdict};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use mortise_interfaces::links::Packet;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, EthernetProtocol, IPV6_LINK_LOCAL_ALL_NODES,
    Icmpv6Message, Icmpv6Packet, IpProtocol, NdiscNeighborFlags, NdiscOption, NdiscOptionType,
    NdiscRepr,
};

/// A message with any other hop limit has passed a router.
const HOP_LIMIT: u8 = 255;

/// The group that `address` listens to for questions about itself.
fn solicited_group(address: Ipv6Addr) -> Ipv6Addr {
    let prefix = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
    Ipv6Addr::from_bits(prefix.to_bits() | address.to_bits() & 0xff_ffff)
}

/// The Ethernet address among `options`, if they are well-formed.
fn hardware_option(mut options: &[u8]) -> Result<Option<Hardware>, Counter> {
    let mut found = None;
    while !options.is_empty() {
        let option = NdiscOption::new_checked(options).or(Err(Counter::IcmpInErrors))?;
        let length = usize::from(option.data_len()) * 8;
        options = options.get(length..).filter(|_| length > 0).ok_or(Counter::IcmpInErrors)?;
        if let NdiscOptionType::SourceLinkLayerAddr | NdiscOptionType::TargetLinkLayerAddr =
            option.option_type()
        {
            found = option.link_layer_addr().as_bytes().try_into().ok();
        }
    }
    Ok(found.filter(|&hardware| EthernetAddress(hardware).is_unicast()))
}

impl Device {
    /// Asks the link who has `target`.
    pub(super) fn ask(&self, call: &Call, egress: &mut Egress, source: IpAddr, target: IpAddr) {
        let (to, question) = match (source, target) {
            (IpAddr::V4(source), IpAddr::V4(target)) => {
                (BROADCAST, self.arp(call, ArpOperation::Request, source, target, [0; 6]))
            }
            (_, IpAddr::V6(target_addr)) => {
                let lladdr = Some(EthernetAddress(self.hardware).into());
                let group = solicited_group(target_addr).into();
                let message = NdiscRepr::NeighborSolicit { target_addr, lladdr };
                (group_hardware(group), self.discovery(call, source, group, message))
            }
            _ => return,
        };
        question.into_iter().for_each(|batch| self.send(call, egress, to, batch));
    }

    fn answer(&self, call: &Call, to: Hardware, answer: Option<Batch>) {
        answer
            .into_iter()
            .for_each(|batch| self.send(call, &mut self.egress.lock(call.cx), to, batch));
    }

    fn arp(
        &self,
        call: &Call,
        operation: ArpOperation,
        source: Ipv4Addr,
        target: Ipv4Addr,
        hardware: Hardware,
    ) -> Option<Batch> {
        let message = ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr: EthernetAddress(self.hardware),
            source_protocol_addr: source,
            target_hardware_addr: EthernetAddress(hardware),
            target_protocol_addr: target,
        };
        let bytes = message.buffer_len();
        let mut batch = Batch::new(call, self, EthernetProtocol::Arp, 1, bytes).ok()?;
        message.emit(&mut ArpPacket::new_unchecked(batch.push(bytes, Packet::default())));
        Some(batch)
    }

    fn discovery(
        &self,
        call: &Call,
        source: IpAddr,
        target: IpAddr,
        message: NdiscRepr,
    ) -> Option<Batch> {
        let header =
            Header { hop_limit: HOP_LIMIT, ..Header::new(source, target, IpProtocol::Icmpv6) };
        let bytes = header.len() + message.buffer_len();
        let mut batch = Batch::new(call, self, EthernetProtocol::Ipv6, 1, bytes).ok()?;
        let body = header.emit_whole(batch.push(bytes, Packet::default()));
        body.fill(0);
        message.emit(&mut Icmpv6Packet::new_unchecked(&mut *body));
        header.seal_icmp(body);
        call.count(Counter::IcmpOutMsgs);
        Some(batch)
    }
}

impl Call<'_> {
    pub(super) fn receive_arp(&self, arrival: Arrival, packet: &[u8]) -> Verdict {
        let Ok(ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr: hardware,
            source_protocol_addr: source,
            target_protocol_addr: target,
            ..
        }) = ArpRepr::parse(&ArpPacket::new_unchecked(packet))
        else {
            return Err(Counter::IpInHdrErrors);
        };
        let device = arrival.device;
        if !hardware.is_unicast() {
            return Err(Counter::IpInHdrErrors);
        }
        if operation == ArpOperation::Request && arrival.is_own(target.into()) {
            if !source.is_unspecified() {
                device.learn(self, source.into(), hardware.0, Reachability::Stale);
            }
            device.answer(
                self,
                hardware.0,
                device.arp(self, ArpOperation::Reply, target, source, hardware.0),
            );
        } else {
            device.learn(self, source.into(), hardware.0, Reachability::Reachable);
        }
        Ok(())
    }

    /// Deals with a neighbour solicitation or advertisement.
    pub(crate) fn receive_discovery(&self, packet: &Inbound) -> Verdict {
        let message = Icmpv6Packet::new_checked(packet.payload).or(Err(Counter::IcmpInErrors))?;
        if packet.header.hop_limit != HOP_LIMIT || message.msg_code() != 0 {
            return Err(Counter::IcmpInErrors);
        }
        let (device, source, target_addr) =
            (packet.arrival.device, packet.header.source, message.target_addr());
        let hardware = hardware_option(message.payload())?;
        if message.msg_type() == Icmpv6Message::NeighborAdvert {
            if let Some(hardware) = hardware {
                device.learn(self, target_addr.into(), hardware, Reachability::Reachable);
            }
        } else if device.port.is_some() && packet.arrival.is_own(target_addr.into()) {
            let (mut flags, mut asker) =
                (NdiscNeighborFlags::OVERRIDE, IPV6_LINK_LOCAL_ALL_NODES.into());
            if !source.is_unspecified() {
                (flags, asker) = (flags | NdiscNeighborFlags::SOLICITED, source);
                hardware
                    .inspect(|&hardware| device.learn(self, source, hardware, Reachability::Stale));
            }
            let lladdr = Some(EthernetAddress(device.hardware).into());
            let answer = NdiscRepr::NeighborAdvert { flags, target_addr, lladdr };
            let to = hardware.unwrap_or(group_hardware(IPV6_LINK_LOCAL_ALL_NODES.into()));
            device.answer(self, to, device.discovery(self, target_addr.into(), asker, answer));
        }
        Ok(())
    }
}
