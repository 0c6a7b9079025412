//! Linux's Ethernet devices.

use crate::{Task, Visit, checked};
use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use mortise_interfaces::links::{Arrivals, Link, Packet};
use mortise_service::system::Notification;
use mortise_service::{Error, Result};

/// What a link is.
#[derive(Default)]
#[repr(C)]
pub struct LinkProperties {
    /// Its hardware address.
    pub address: [u8; 6],
    /// The most bytes after an Ethernet header.
    pub mtu: u16,
    /// Whether it completes checksums.
    pub has_checksums: bool,
    /// Whether it cuts up TCP.
    pub has_segmentation: bool,
    /// Whether it is connected.
    pub has_carrier: bool,
}

#[repr(C)]
struct RawArrivals {
    count: u32,
    bytes: u32,
    dropped: u32,
    more: u32,
}

unsafe extern "C" {
    fn mortise_links_open(bell: u64) -> c_int;
    fn mortise_link_describe(link: u32, into: &mut LinkProperties);
    fn mortise_link_transmit(link: u32, packets: *const Packet, count: u32, from: *const u8)
    -> u32;
    fn mortise_link_receive(
        link: u32,
        packets: *mut Packet,
        count: u32,
        into: *mut u8,
        bytes: u32,
    ) -> RawArrivals;
}

static COUNT: AtomicUsize = AtomicUsize::new(0);

fn index(Link(index): Link) -> Result<u32> {
    (usize::from(index) < COUNT.load(Relaxed)).then_some(index.into()).ok_or(Error::NODEV)
}

impl Task {
    /// Brings every link up, and returns how many there are. They raise `events`.
    pub fn open_links(&self, events: Notification) -> Result<usize> {
        // SAFETY: this is a task.
        checked(unsafe { mortise_links_open(events.0.0) })
            .inspect(|&count| COUNT.store(count, Relaxed))
    }
}

impl Visit {
    /// Describes a link.
    pub fn link(&self, link: Link) -> Result<LinkProperties> {
        let mut properties = LinkProperties::default();
        // SAFETY: this is a visit, and the link exists.
        unsafe { mortise_link_describe(index(link)?, &mut properties) };
        Ok(properties)
    }

    /// Queues the first of `packets`, which lie end to end in `from`, and returns how many.
    pub fn transmit(&self, link: Link, packets: &[Packet], from: &[u8]) -> Result<usize> {
        if packets.iter().map(|packet| packet.bytes as usize).sum::<usize>() > from.len() {
            return Err(Error::INVAL);
        }
        let (link, count) = (index(link)?, packets.len() as u32);
        // SAFETY: this is a visit, the link exists, and the packets are within their buffer.
        Ok(unsafe { mortise_link_transmit(link, packets.as_ptr(), count, from.as_ptr()) } as usize)
    }

    /// Takes the packets that fit, and also returns the length of them all.
    pub fn receive(
        &self,
        link: Link,
        packets: &mut [Packet],
        into: &mut [u8],
    ) -> Result<(Arrivals, usize)> {
        let (link, count, room) = (index(link)?, packets.len() as u32, into.len() as u32);
        // SAFETY: this is a visit, the link exists, and Linux keeps within both buffers.
        let RawArrivals { count, bytes, dropped, more } = unsafe {
            mortise_link_receive(link, packets.as_mut_ptr(), count, into.as_mut_ptr(), room)
        };
        let arrivals =
            Arrivals { count: count as usize, dropped: dropped as usize, more: more != 0 };
        Ok((arrivals, bytes as usize))
    }
}
