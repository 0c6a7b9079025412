//! The network bridge. A batch crosses in one copy, to or from a buffer that Linux works on.

use crate::Server;
use mortise_container_ffi::{LinkProperties, Linux, Visit};
use mortise_fallible::Vec;
use mortise_interfaces::links::{
    Arrivals, Attachment, HEADER_BYTES, Link, Links, MAX_BATCH, MAX_SEGMENTED_BYTES, Offloads,
    Packet, Properties,
};
use mortise_service::system::{Notification, UnitId};
use mortise_service::{Context, Error, Mutex, Result, Sink, Source};
use zerocopy::{FromBytes, IntoBytes, Unalign};

/// Room for the longest packet, or a whole batch of ordinary ones.
const BUFFER_BYTES: usize = 96 << 10;
/// The least header of TCP, and where its checksum is.
const TCP_HEADER: (usize, u16) = (20, 16);

pub struct State {
    events: Notification,
    /// As they were at the start.
    links: Vec<Properties>,
    outwards: Mutex<Batch>,
    inwards: Mutex<Batch>,
}

#[derive(Default)]
struct Batch {
    packets: Vec<Packet>,
    bytes: Vec<u8>,
}

fn properties(link: LinkProperties) -> Properties {
    let mut offloads = Offloads::empty();
    offloads.set(Offloads::CHECKSUM, link.has_checksums);
    offloads.set(Offloads::SEGMENTATION, link.has_segmentation);
    Properties { address: link.address, mtu: link.mtu, offloads, carrier: link.has_carrier }
}

/// Whether `link` can send `packet`, and all that it points to is within it.
fn can_carry(link: &Properties, packet: Packet) -> bool {
    let (bytes, start) = (packet.bytes as usize, usize::from(packet.checksum_start));
    let has_checksum = link.offloads.contains(Offloads::CHECKSUM)
        && start >= HEADER_BYTES
        && start + usize::from(packet.checksum_offset) + 2 <= bytes;
    match packet.segment_bytes {
        0 => {
            (HEADER_BYTES..=HEADER_BYTES + usize::from(link.mtu)).contains(&bytes)
                && (start == 0 || has_checksum)
        }
        _ => {
            link.offloads.contains(Offloads::SEGMENTATION)
                && has_checksum
                && packet.checksum_offset == TCP_HEADER.1
                && (start + TCP_HEADER.0..=MAX_SEGMENTED_BYTES).contains(&bytes)
        }
    }
}

impl State {
    pub fn new(cx: &Context) -> Result<Self> {
        let (outwards, inwards) = Default::default();
        Ok(Self { events: cx.notification_new()?, links: Vec::new(), outwards, inwards })
    }

    pub fn open(&mut self, cx: &Context, linux: &Linux) -> Result<()> {
        for link in 0..linux.task(cx, |task| task.open_links(self.events))? as u8 {
            self.links.push(properties(linux.visit(cx, |visit| visit.link(Link(link)))?))?;
        }
        for batch in
            [&mut self.outwards, &mut self.inwards].into_iter().filter(|_| !self.links.is_empty())
        {
            batch.get_mut().packets.resize_with(MAX_BATCH, Packet::default)?;
            batch.get_mut().bytes.resize_with(BUFFER_BYTES, || 0)?;
        }
        Ok(())
    }
}

impl Links for Server {
    fn attach(&self, cx: &Context, client: UnitId) -> Result<Attachment> {
        let events = Notification(cx.share(self.links.events.0, client)?);
        // Packets may have come already.
        cx.notification_signal(self.links.events)?;
        Ok(Attachment { events, links: self.links.links.len() as u8 })
    }

    fn properties(&self, cx: &Context, link: Link) -> Result<Properties> {
        self.linux()?.visit(cx, |visit| visit.link(link)).map(properties)
    }

    fn transmit(
        &self,
        cx: &Context,
        link: Link,
        packets: &[u8],
        mut from: Source<'_>,
    ) -> Result<usize> {
        let able = self.links.links.get(usize::from(link.0)).ok_or(Error::NODEV)?;
        let all = <[Unalign<Packet>]>::ref_from_bytes(packets).map_err(|_| Error::INVAL)?;
        if !all.iter().all(|packet| can_carry(able, packet.get()))
            || all.iter().map(|packet| packet.get().bytes as usize).sum::<usize>() > from.len()
        {
            return Err(Error::INVAL);
        }
        let (linux, mut done) = (self.linux()?, 0);
        let Batch { packets, bytes } = &mut *self.links.outwards.lock(cx);
        while done < all.len() {
            let (mut count, mut length) = (0, 0);
            for (slot, packet) in packets.iter_mut().zip(&all[done..]) {
                *slot = packet.get();
                if length + slot.bytes as usize > BUFFER_BYTES {
                    break;
                }
                (count, length) = (count + 1, length + slot.bytes as usize);
            }
            cx.copy_all(&mut bytes[..length], from.take(length))?;
            let taken = linux.visit(cx, |visit| visit.transmit(link, &packets[..count], bytes))?;
            (done, from) = (done + taken, from.skip(length));
            if taken < count {
                break;
            }
        }
        Ok(done)
    }

    fn receive(
        &self,
        cx: &Context,
        link: Link,
        list: Sink<'_>,
        into: Sink<'_>,
    ) -> Result<Arrivals> {
        let able = self.links.links.get(usize::from(link.0)).ok_or(Error::NODEV)?;
        let (most, room) =
            (MAX_BATCH.min(list.len() / size_of::<Packet>()), BUFFER_BYTES.min(into.len()));
        if most == 0 || room < HEADER_BYTES + usize::from(able.mtu) {
            return Err(Error::INVAL);
        }
        let Batch { packets, bytes } = &mut *self.links.inwards.lock(cx);
        let receive = |visit: &Visit| visit.receive(link, &mut packets[..most], &mut bytes[..room]);
        let (arrivals, length) = self.linux()?.visit(cx, receive)?;
        if arrivals.count > 0 {
            cx.copy_all(list, packets[..arrivals.count].as_bytes())?;
            cx.copy_all(into, &bytes[..length])?;
        }
        Ok(arrivals)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_offload_reaches_linux_that_points_outside_its_packet_or_that_the_link_lacks() {
        let link = |offloads| Properties { address: [0; 6], mtu: 1500, offloads, carrier: true };
        let (plain, able) = (link(Offloads::empty()), link(Offloads::all()));
        let summed = Packet { checksum_start: 34, checksum_offset: 16, ..Packet::plain(54) };
        let long = Packet { bytes: 30_000, segment_bytes: 1460, ..summed };
        assert_eq!(
            [13, 14, 1514, 1515].map(|it| can_carry(&plain, Packet::plain(it))),
            [false, true, true, false]
        );
        assert_eq!(
            [summed, long].map(|it| [&plain, &able].map(|link| can_carry(link, it))),
            [[false, true]; 2]
        );
        for wrong in [
            Packet { bytes: 51, ..summed },
            Packet { bytes: 53, ..long },
            Packet { checksum_start: 0, ..long },
        ] {
            assert!(!can_carry(&able, wrong), "{wrong:?}");
        }
    }
}
