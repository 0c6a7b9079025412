//! One split queue. Its counts run modulo 2^16, and a count's place in a ring is the remainder by
//! the number of entries.

use mortise_service::system::{Device, Frame, Register};
use mortise_service::{Context, PAGE_BYTES, Result, Sink, Source};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most entries that a queue has: one frame of descriptors.
pub const MAX_ENTRIES: u16 = (PAGE_BYTES / size_of::<Descriptor>()) as u16;

// The two rings share a frame. Each has 16 bits of flags, 16 of count, its entries, and then the
// count at which its reader wants to be told.
const AVAILABLE: u16 = 0;
const USED: u16 = 1024;
const RING_HEADER_BYTES: u16 = 4;

/// A buffer.
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Descriptor {
    address: u64,
    bytes: u32,
    flags: u16,
    next: u16,
}

/// Who fills a buffer.
#[derive(Clone, Copy, PartialEq)]
pub enum Writer {
    /// The device only reads it.
    Driver,
    /// The device only writes it.
    Device,
}

impl Descriptor {
    const HAS_NEXT: u16 = 1;
    const DEVICE_WRITES: u16 = 2;

    /// `bytes` of `frame`, from `offset`.
    pub fn new(frame: Frame, offset: usize, bytes: usize, writer: Writer) -> Self {
        let flags = if writer == Writer::Device { Self::DEVICE_WRITES } else { 0 };
        Self { address: address(frame) + offset as u64, bytes: bytes as u32, flags, next: 0 }
    }

    /// Has its chain go on at descriptor `next`.
    pub fn link(&mut self, next: u16) {
        (self.flags, self.next) = (self.flags | Self::HAS_NEXT, next);
    }
}

/// What a device says of a chain that it has finished with. Neither number can be trusted.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Completion {
    /// The chain's first descriptor.
    pub head: u32,
    /// How much it wrote.
    pub bytes: u32,
}

fn address(frame: Frame) -> u64 {
    u64::from(frame.number()) * PAGE_BYTES as u64
}

/// A queue of a device.
pub struct Queue {
    index: u16,
    entries: u16,
    descriptors: Frame,
    rings: Frame,
    doorbell: (Device, Register),
    has_event_index: bool,
    offered: u16,
}

impl Queue {
    pub(crate) fn new(
        [descriptors, rings]: [Frame; 2],
        index: u16,
        entries: u16,
        doorbell: (Device, Register),
        has_event_index: bool,
    ) -> Self {
        Self { index, entries, descriptors, rings, doorbell, has_event_index, offered: 0 }
    }

    /// Where the device finds the descriptors and the two rings.
    pub(crate) fn addresses(&self) -> [u64; 3] {
        let rings = address(self.rings);
        [address(self.descriptors), rings + u64::from(AVAILABLE), rings + u64::from(USED)]
    }

    /// Sets the descriptors from `first` on.
    pub fn describe(&self, cx: &Context, first: u16, buffers: &[Descriptor]) -> Result<()> {
        let offset = usize::from(first) * size_of::<Descriptor>();
        cx.copy_all(Sink::frame(self.descriptors).skip(offset), buffers.as_bytes())
    }

    /// Says at which descriptor the chain at each place of the ring starts. At first all start at 0.
    pub fn set_heads(&self, cx: &Context, heads: &[u16]) -> Result<()> {
        let offset = AVAILABLE + RING_HEADER_BYTES;
        cx.copy_all(Sink::frame(self.rings).skip(offset.into()), heads.as_bytes())
    }

    /// How many chains have been offered.
    pub fn offered(&self) -> u16 {
        self.offered
    }

    /// Gives the device the next `count` chains, and tells it unless it has asked not to be told.
    pub fn offer(&mut self, cx: &Context, count: u16) -> Result<()> {
        let before = self.offered;
        self.offered = before.wrapping_add(count);
        cx.frame_store(self.rings, AVAILABLE, u32::from(self.offered) << 16)?;
        if self.has_event_index {
            let offset = USED + RING_HEADER_BYTES + self.entries * size_of::<Completion>() as u16;
            if (cx.frame_load(self.rings, offset)? as u16).wrapping_sub(before) >= count {
                return Ok(());
            }
        }
        cx.register_write(self.doorbell.0, self.doorbell.1, self.index.into())
    }

    /// How many chains the device has finished with.
    pub fn completed(&self, cx: &Context) -> Result<u16> {
        Ok((cx.frame_load(self.rings, USED)? >> 16) as u16)
    }

    /// Reads the completions that follow the first `seen`, up to the end of the ring.
    pub fn completions<'a>(
        &self,
        cx: &Context,
        seen: u16,
        into: &'a mut [Completion],
    ) -> Result<&'a [Completion]> {
        let place = seen % self.entries;
        let count = into.len().min((self.entries - place).into());
        let offset = USED + RING_HEADER_BYTES + place * size_of::<Completion>() as u16;
        let from = Source::frame(self.rings).skip(offset.into());
        cx.copy_all(into[..count].as_mut_bytes(), from.take(count * size_of::<Completion>()))?;
        Ok(&into[..count])
    }

    /// Asks for an interrupt on the completion that follows the first `seen`. A device with
    /// [`EVENT_INDEX`](crate::EVENT_INDEX) then raises no other.
    pub fn interrupt_after(&self, cx: &Context, seen: u16) -> Result<()> {
        let offset = AVAILABLE + RING_HEADER_BYTES + self.entries * size_of::<u16>() as u16;
        cx.frame_store(self.rings, offset, seen.into())
    }
}
