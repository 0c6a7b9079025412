//! Frames for one station, laid out as a driver takes them.

use super::{Device, Hardware, Port};
use crate::Call;
use crate::memory::{Buffer, Shelf};
use mortise_interfaces::links::{HEADER_BYTES, Packet};
use mortise_service::{Error, Result};
use smoltcp::wire::{EthernetAddress, EthernetFrame, EthernetProtocol};
use zerocopy::{FromBytes, IntoBytes};

const ENTRY_BYTES: usize = size_of::<Packet>();

/// One buffer, with a table of [`Packet`]s and then the frames.
pub struct Batch {
    buffer: Buffer,
    shelf: Shelf,
    /// What the Ethernet header of each frame is to be.
    header: [u8; HEADER_BYTES],
    /// The first frame that the link has not taken, and the place for the next.
    first: Cursor,
    end: Cursor,
}

/// Where a frame's entry is, and where its bytes are.
#[derive(Clone, Copy)]
struct Cursor {
    entry: usize,
    frame: usize,
}

impl Cursor {
    fn past(self, frame_bytes: usize) -> Self {
        Self { entry: self.entry + ENTRY_BYTES, frame: self.frame + frame_bytes }
    }
}

impl Batch {
    /// One with room for `count` packets of `protocol`, which have `bytes` together.
    pub fn new(
        call: &Call,
        device: &Device,
        protocol: EthernetProtocol,
        count: usize,
        bytes: usize,
    ) -> Result<Self> {
        let mut header = EthernetFrame::new_unchecked([0; HEADER_BYTES]);
        header.set_src_addr(EthernetAddress(device.hardware));
        header.set_ethertype(protocol);
        let (shelf, first) =
            (Shelf::of_thread(call.cx), Cursor { entry: 0, frame: count * ENTRY_BYTES });
        let buffer = shelf.take(call, first.frame + count * HEADER_BYTES + bytes)?;
        Ok(Self { buffer, shelf, header: header.into_inner(), first, end: first })
    }

    /// Adds a packet of `bytes`, for the caller to fill in. `work` says what the link is to do.
    pub fn push(&mut self, bytes: usize, work: Packet) -> &mut [u8] {
        let (Cursor { entry, frame }, length) = (self.end, HEADER_BYTES + bytes);
        let described = Packet { bytes: length as u32, ..work };
        self.buffer[entry..][..ENTRY_BYTES].copy_from_slice(described.as_bytes());
        self.end = self.end.past(length);
        &mut self.buffer[frame + HEADER_BYTES..][..bytes]
    }

    fn next(&self, at: Cursor) -> Cursor {
        let entry = Packet::read_from_prefix(&self.buffer[at.entry..]);
        at.past(entry.map_or(0, |(packet, _)| packet.bytes as usize))
    }

    /// Gives every frame its header.
    pub(super) fn address(&mut self, to: Hardware) {
        EthernetFrame::new_unchecked(&mut self.header).set_dst_addr(EthernetAddress(to));
        let mut at = self.first;
        while at.entry < self.end.entry {
            self.buffer[at.frame..][..HEADER_BYTES].copy_from_slice(&self.header);
            at = self.next(at);
        }
    }

    /// The first packet, without its Ethernet header.
    pub(super) fn first_packet(&self) -> &[u8] {
        let frame = self.first.frame + HEADER_BYTES..self.next(self.first).frame;
        self.buffer.get(frame).unwrap_or_default()
    }

    /// The packets that have yet to be sent, likewise.
    pub fn packets(&self) -> impl Iterator<Item = &[u8]> {
        let starts = core::iter::successors(Some(self.first), |&at| Some(self.next(at)));
        starts
            .take(self.unsent())
            .map(|at| &self.buffer[at.frame + HEADER_BYTES..self.next(at).frame])
    }

    /// Whether a packet of `bytes` can be added, before any has been sent.
    pub fn has_room(&self, bytes: usize) -> bool {
        let end = self.end.past(HEADER_BYTES + bytes);
        end.entry <= self.first.frame && end.frame <= self.buffer.len()
    }

    pub fn unsent(&self) -> usize {
        (self.end.entry - self.first.entry) / ENTRY_BYTES
    }

    /// How much memory it holds.
    pub(super) fn size(&self) -> usize {
        self.buffer.len()
    }

    /// Gives the link as many frames as it takes, and says whether none is left. They wait for
    /// a driver that restarts, and are lost if it fails otherwise.
    pub(super) fn offer(&mut self, call: &Call, device: &Device) -> bool {
        let (first, end, unsent) = (self.first, self.end, self.unsent());
        let (table, frames) =
            (&self.buffer[first.entry..end.entry], &self.buffer[first.frame..end.frame]);
        let transmit = |port: Port| port.peer.transmit(call.cx, port.link, table, frames.into());
        let taken = match device.port.ok_or(Error::NODEV).and_then(transmit) {
            Ok(taken) => taken,
            // Those that it had when it died are not offered again, since one may be the cause.
            Err(Error::RESTARTED_UNDELIVERED) => return false,
            Err(_) => {
                device.sent.errors.add(unsent);
                return true;
            }
        };
        self.first =
            if taken < unsent { (0..taken).fold(first, |at, _| self.next(at)) } else { end };
        device.sent.add(taken.min(unsent), self.first.frame - first.frame);
        taken >= unsent
    }

    pub(super) fn recycle(self, call: &Call) {
        self.shelf.put(call, self.buffer);
    }
}
