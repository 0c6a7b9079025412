//! A machine on one of the router's links, which the host plays frame by frame.

use anyhow::{Result, ensure};
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, EthernetFrame, EthernetProtocol, IpProtocol,
    Ipv4Packet, TcpPacket, TcpSeqNumber, UdpPacket,
};
use std::{
    io::{BufReader, Read, Write},
    net::{Ipv4Addr, SocketAddrV4},
    os::unix::net::UnixStream,
};

const HARDWARE: EthernetAddress = EthernetAddress([2, 0, 0, 0, 0, 1]);
const ETHERNET_BYTES: usize = 14;
const IP_BYTES: usize = 20;

pub struct Station {
    /// QEMU puts its length before each frame.
    cable: BufReader<UnixStream>,
    pub own: SocketAddrV4,
    router: EthernetAddress,
    /// Frames that are to go together.
    queued: Vec<u8>,
    identity: u16,
    /// Its next sequence number.
    pub sequence: TcpSeqNumber,
}

impl Station {
    pub fn new(cable: UnixStream, own: SocketAddrV4) -> Self {
        let (cable, router) = (BufReader::new(cable), EthernetAddress::BROADCAST);
        Self { cable, own, router, queued: Vec::new(), identity: 0, sequence: TcpSeqNumber(0) }
    }

    /// Asks once for the router's Ethernet address, and waits for as long as the cable does.
    pub fn find_router(&mut self, address: Ipv4Addr) -> Result<()> {
        self.arp(ArpOperation::Request, address)?;
        while self.router.is_broadcast() {
            self.frame()?;
        }
        Ok(())
    }

    fn arp(&mut self, operation: ArpOperation, target: Ipv4Addr) -> Result<()> {
        let message = ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr: HARDWARE,
            source_protocol_addr: *self.own.ip(),
            target_hardware_addr: self.router,
            target_protocol_addr: target,
        };
        let room = self.queue(EthernetProtocol::Arp, message.buffer_len());
        message.emit(&mut ArpPacket::new_unchecked(room));
        self.flush()
    }

    fn queue(&mut self, protocol: EthernetProtocol, bytes: usize) -> &mut [u8] {
        self.queued.extend(((ETHERNET_BYTES + bytes) as u32).to_be_bytes());
        self.queued
            .extend([&self.router.0[..], &HARDWARE.0, &u16::from(protocol).to_be_bytes()].concat());
        let start = self.queued.len();
        self.queued.resize(start + bytes, 0);
        &mut self.queued[start..]
    }

    /// Queues a packet of `bytes`, and returns its payload.
    fn queue_ip(&mut self, to: SocketAddrV4, protocol: IpProtocol, bytes: usize) -> &mut [u8] {
        self.identity = self.identity.wrapping_add(1);
        let (own, identity) = (*self.own.ip(), self.identity);
        let mut packet = Ipv4Packet::new_unchecked(self.queue(EthernetProtocol::Ipv4, bytes));
        packet.set_version(4);
        packet.set_header_len(IP_BYTES as u8);
        packet.set_total_len(bytes as u16);
        packet.set_ident(identity);
        packet.set_dont_frag(true);
        packet.set_hop_limit(64);
        packet.set_next_header(protocol);
        packet.set_src_addr(own);
        packet.set_dst_addr(*to.ip());
        packet.fill_checksum();
        &mut packet.into_inner()[IP_BYTES..]
    }

    /// Queues a UDP packet of `bytes`.
    pub fn datagram(&mut self, to: SocketAddrV4, bytes: usize) {
        let own = self.own;
        let mut udp = UdpPacket::new_unchecked(self.queue_ip(to, IpProtocol::Udp, bytes));
        udp.set_src_port(own.port());
        udp.set_dst_port(to.port());
        udp.set_len((bytes - IP_BYTES) as u16);
        udp.fill_checksum(&(*own.ip()).into(), &(*to.ip()).into());
    }

    /// Queues a TCP segment with `data_bytes`. The first of a connection is a SYN.
    pub fn segment(
        &mut self,
        to: SocketAddrV4,
        acknowledged: Option<TcpSeqNumber>,
        data_bytes: usize,
    ) {
        let (own, sequence, is_first) = (self.own, self.sequence, self.sequence.0 == 0);
        self.sequence += data_bytes + usize::from(is_first);
        let mut tcp =
            TcpPacket::new_unchecked(self.queue_ip(to, IpProtocol::Tcp, 2 * IP_BYTES + data_bytes));
        tcp.set_src_port(own.port());
        tcp.set_dst_port(to.port());
        tcp.set_header_len(20);
        tcp.set_seq_number(sequence);
        tcp.set_ack_number(acknowledged.unwrap_or_default());
        tcp.set_syn(is_first);
        tcp.set_ack(acknowledged.is_some());
        tcp.set_window_len(u16::MAX);
        tcp.fill_checksum(&(*own.ip()).into(), &(*to.ip()).into());
    }

    pub fn flush(&mut self) -> Result<()> {
        Ok(self.cable.get_mut().write_all(&std::mem::take(&mut self.queued))?)
    }

    /// Reads one frame, and returns its packet if that is of IPv4. It deals with ARP.
    fn frame(&mut self) -> Result<Option<Vec<u8>>> {
        let mut length = [0; 4];
        self.cable.read_exact(&mut length)?;
        let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
        self.cable.read_exact(&mut bytes)?;
        let frame = EthernetFrame::new_checked(&bytes[..])?;
        if frame.ethertype() == EthernetProtocol::Arp {
            let arp = ArpPacket::new_checked(frame.payload())?;
            self.router = frame.src_addr();
            if arp.operation() == ArpOperation::Request {
                self.arp(
                    ArpOperation::Reply,
                    <[u8; 4]>::try_from(arp.source_protocol_addr())?.into(),
                )?;
            }
        }
        Ok((frame.ethertype() == EthernetProtocol::Ipv4).then(|| frame.payload().to_vec()))
    }

    /// Waits for `count` sound packets that have passed one router, and returns their source.
    pub fn receive(&mut self, mut count: usize) -> Result<SocketAddrV4> {
        loop {
            let Some(bytes) = self.frame()? else { continue };
            let packet = Ipv4Packet::new_checked(&bytes[..])?;
            let (from, to, payload) = (packet.src_addr(), packet.dst_addr(), packet.payload());
            let is_intact = match packet.next_header() {
                IpProtocol::Tcp => {
                    TcpPacket::new_checked(payload)?.verify_checksum(&from.into(), &to.into())
                }
                _ => UdpPacket::new_checked(payload)?.verify_checksum(&from.into(), &to.into()),
            };
            let ports = UdpPacket::new_unchecked(payload);
            let is_ours = SocketAddrV4::new(to, ports.dst_port()) == self.own;
            ensure!(
                packet.verify_checksum() && is_intact && is_ours && packet.hop_limit() == 63,
                "a wrong packet came to {}: {:02x?}",
                self.own,
                &bytes[..bytes.len().min(48)]
            );
            count -= 1;
            if count == 0 {
                return Ok(SocketAddrV4::new(from, ports.src_port()));
            }
        }
    }
}
