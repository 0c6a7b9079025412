//! Ethernet links, as a driver offers them to `net`.
//!
//! Packets move in batches: one call carries up to [`MAX_BATCH`] of them, laid end to end in one
//! lease, and the driver copies each once between there and the pinned frames of its device. So
//! the device never sees the client's memory, and the client holds nothing of the driver's but a
//! notification. That is revoked when the driver dies; the client then attaches again.

use mortise_service::system::{Notification, UnitId};
use mortise_service::{Context, Result, Sink, Source, Wire, interface, wire_flags};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The most packets in one call.
pub const MAX_BATCH: usize = 64;

/// The size of an Ethernet header, which the MTU does not count.
pub const HEADER_BYTES: usize = 14;

/// The size of the longest packet that a link with [`Offloads::SEGMENTATION`] takes.
pub const MAX_SEGMENTED_BYTES: usize = HEADER_BYTES + u16::MAX as usize;

/// One of a driver's links. They are numbered from zero, in the order of the bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Link(pub u8);

/// What a driver gives its client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Attachment {
    /// Raised by the devices' interrupts, when any link has packets, or room that was lacking. The
    /// client may raise it too. Waiting on it gives `STALE` once the driver has died.
    pub events: Notification,
    /// How many links there are.
    pub links: u8,
}

bitflags::bitflags! {
    /// Work that a link does for packets that it sends.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Offloads: u8 {
        /// It completes a checksum; see [`Packet::checksum_start`].
        const CHECKSUM = 1;
        /// It cuts up TCP, over either version of IP; see [`Packet::segment_bytes`].
        const SEGMENTATION = 2;
    }
}

wire_flags!(Offloads);

/// What a link is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Properties {
    /// Its hardware address.
    pub address: [u8; 6],
    /// The most bytes that may follow an Ethernet header.
    pub mtu: u16,
    /// What it can do.
    pub offloads: Offloads,
    /// Whether it is connected, at this moment.
    pub carrier: bool,
}

/// Describes one packet of a batch. Without offloads, all but its length is zero.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Packet {
    /// Its length, from the Ethernet header on, without a frame check sequence.
    pub bytes: u32,
    /// Outwards, if not zero: where the bytes start whose checksum the link is to complete. The
    /// field holds the sum of the pseudo-header.
    pub checksum_start: u16,
    /// Where that field is, from there.
    pub checksum_offset: u16,
    /// Outwards, if not zero: the payload of each segment that the link is to make of it.
    pub segment_bytes: u16,
    /// Inwards, if not zero: its TCP or UDP checksum needs no checking, and may be incomplete.
    pub verified: u16,
}

impl Packet {
    /// A packet of `bytes` that is complete as it is.
    pub const fn plain(bytes: u32) -> Self {
        Self { bytes, checksum_start: 0, checksum_offset: 0, segment_bytes: 0, verified: 0 }
    }
}

/// What [`Links::receive`] found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Arrivals {
    /// How many packets were copied.
    pub count: usize,
    /// How many were dropped, for a length that the link does not allow.
    pub dropped: usize,
    /// Whether others wait. If not, the next to arrive raises [`Attachment::events`].
    pub more: bool,
}

/// A driver of Ethernet devices. No method waits, and a link that it lacks gives `NODEV`. Each
/// direction of each link has a lock of its own.
///
/// Repeating a call after the driver's death loses or duplicates packets, as a network may.
#[interface]
pub trait Links {
    /// Makes `client` the one that the driver serves.
    fn attach(&self, cx: &Context, client: UnitId) -> Result<Attachment>;

    /// Describes `link`.
    fn properties(&self, cx: &Context, link: Link) -> Result<Properties>;

    /// Queues the first of `packets`, which is an array of [`Packet`], whose bytes lie end to end
    /// in `from`, and returns how many. If that is not all, [`Attachment::events`] is raised when
    /// there is room. A packet that the link cannot carry gives `INVAL`, with none queued.
    fn transmit(&self, cx: &Context, link: Link, packets: &[u8], from: Source<'_>)
    -> Result<usize>;

    /// Takes as many packets as fit, writes an array of [`Packet`], and lays their bytes end to
    /// end. None is longer than the MTU and a header, and `into` must have room for one such. They
    /// include all multicast, and may include packets for other stations.
    fn receive(
        &self,
        cx: &Context,
        link: Link,
        packets: Sink<'_>,
        into: Sink<'_>,
    ) -> Result<Arrivals>;
}
