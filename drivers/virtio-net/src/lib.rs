//! The driver of virtio network devices on PCI.
//!
//! It has no thread. Its devices' interrupts raise the notification that it shares with its client,
//! whose thread then calls for the packets. It offers no offloads: QEMU has them only on a tap.
//!
//! Each queue has a lock, and none is held with another.

#![no_std]
#![forbid(unsafe_code)]

mod ledger;
mod receive;
mod ring;
mod transmit;

use mortise_fallible::Vec;
use mortise_interfaces::bus::{Bus, Function};
use mortise_interfaces::links::{
    Arrivals, Attachment, HEADER_BYTES, Link, Links, Offloads, Packet, Properties,
};
use mortise_service::system::{Notification, Register, UnitId};
use mortise_service::{Context, Error, Mutex, Result, Service, Sink, Source};
use mortise_virtio::{EVENT_INDEX, Transport};
use receive::Receiver;
use ring::Ring;
use transmit::Transmitter;
use zerocopy::{FromBytes, Unalign};

const NAME: &str = "virtio-net";

/// Links are numbered in this order: modern devices, then those that speak the old protocol too.
const DEVICE_NUMBERS: [u16; 2] = [0x1041, 0x1000];

const MTU: u16 = 1500;
/// The lengths that a packet may have.
const PACKET_BYTES: core::ops::RangeInclusive<usize> = HEADER_BYTES..=HEADER_BYTES + MTU as usize;

const HAS_ADDRESS: u32 = 1 << 5;
const HAS_STATUS: u32 = 1 << 16;
const STATUS: Register = Register::half(6);
const LINK_UP: u32 = 1;

/// The service.
pub struct Server {
    cards: Vec<Card>,
    events: Notification,
}

/// What the driver calls.
pub struct Peers {
    /// Hands it its devices.
    pub devices: &'static dyn Bus,
}

struct Card {
    transport: Transport,
    address: [u8; 6],
    receiver: Mutex<Receiver>,
    transmitter: Mutex<Transmitter>,
}

impl Card {
    fn start(
        cx: &Context,
        bus: &'static dyn Bus,
        function: Function,
        events: Notification,
    ) -> Result<Self> {
        let transport = Transport::new(cx, bus, function, HAS_ADDRESS | HAS_STATUS | EVENT_INDEX)?;
        if transport.features & HAS_ADDRESS == 0 {
            return Err(Error::OPNOTSUPP);
        }
        let mut address = [0; 6];
        for (offset, byte) in (0..).zip(&mut address) {
            *byte = cx.register_read(transport.configuration, Register::byte(offset))? as u8;
        }
        // It is a message, so it stays armed.
        cx.interrupt_route(transport.interrupt, events, 0)?;
        let inwards = Ring::new(cx, &transport, 0)?;
        let transmitter = Mutex::new(Transmitter(Ring::new(cx, &transport, 1)?));
        transport.start(cx)?;
        Ok(Self {
            transport,
            address,
            receiver: Mutex::new(Receiver::start(cx, inwards)?),
            transmitter,
        })
    }
}

impl Service for Server {
    type Interface = dyn Links;
    type Peers = Peers;

    fn start(cx: &Context, Peers { devices }: Peers) -> Result<Self> {
        let (mut cards, events) = (Vec::new(), cx.notification_new()?);
        mortise_virtio::claim_each(cx, devices, NAME, DEVICE_NUMBERS, |function| {
            Ok(cards.push(Card::start(cx, devices, function, events)?)?)
        })?;
        Ok(Self { cards, events })
    }
}

impl Server {
    fn card(&self, Link(index): Link) -> Result<&Card> {
        self.cards.get(usize::from(index)).ok_or(Error::NODEV)
    }
}

impl Links for Server {
    fn attach(&self, cx: &Context, client: UnitId) -> Result<Attachment> {
        let events = Notification(cx.share(self.events.0, client)?);
        // The client's first calls ask for the interrupts.
        cx.notification_signal(self.events)?;
        Ok(Attachment { events, links: self.cards.len().try_into().unwrap_or(u8::MAX) })
    }

    fn properties(&self, cx: &Context, link: Link) -> Result<Properties> {
        let Card { transport, address, .. } = self.card(link)?;
        let carrier = transport.features & HAS_STATUS == 0
            || cx.register_read(transport.configuration, STATUS)? & LINK_UP != 0;
        Ok(Properties { address: *address, mtu: MTU, offloads: Offloads::empty(), carrier })
    }

    fn transmit(
        &self,
        cx: &Context,
        link: Link,
        packets: &[u8],
        from: Source<'_>,
    ) -> Result<usize> {
        let packets = <[Unalign<Packet>]>::ref_from_bytes(packets).map_err(|_| Error::INVAL)?;
        let is_plain = |packet: Packet| {
            packet == Packet::plain(packet.bytes) && PACKET_BYTES.contains(&(packet.bytes as usize))
        };
        let lengths = packets.iter().map(|packet| packet.get().bytes as usize);
        if !packets.iter().all(|packet| is_plain(packet.get()))
            || lengths.clone().sum::<usize>() > from.len()
        {
            return Err(Error::INVAL);
        }
        self.card(link)?.transmitter.lock(cx).transmit(cx, lengths, from)
    }

    fn receive(
        &self,
        cx: &Context,
        link: Link,
        packets: Sink<'_>,
        into: Sink<'_>,
    ) -> Result<Arrivals> {
        self.card(link)?.receiver.lock(cx).receive(cx, packets, into)
    }
}
