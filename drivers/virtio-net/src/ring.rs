//! A queue whose every descriptor has a slot of pinned memory, with room for one packet.

use crate::ledger::{Ledger, SLOTS};
use mortise_fallible::Vec;
use mortise_service::system::Frame;
use mortise_service::{Context, PAGE_BYTES, Result, Sink, Source};
use mortise_virtio::{Completion, Descriptor, Queue, Transport, Writer};

const SLOT_BYTES: usize = 2048;
const SLOTS_IN_FRAME: usize = PAGE_BYTES / SLOT_BYTES;

/// The size of what precedes a packet in its slot. Without offloads it is all zero.
pub const PREAMBLE_BYTES: usize = 12;

pub struct Ring {
    pub queue: Queue,
    pub ledger: Ledger,
    /// How many completions have been dealt with, modulo 2^16.
    seen: u16,
    frames: Vec<Frame>,
}

impl Ring {
    pub fn new(cx: &Context, transport: &Transport, index: u16) -> Result<Self> {
        let queue = transport.queue(cx, index, SLOTS)?;
        let frames = transport.buffers(cx, usize::from(SLOTS) / SLOTS_IN_FRAME)?;
        queue.set_heads(cx, &Vec::collect(0..SLOTS)?)?;
        Ok(Self { queue, ledger: Ledger::new(), seen: 0, frames })
    }

    fn locate(&self, slot: u16) -> (Frame, usize) {
        let slot = usize::from(slot);
        (self.frames[slot / SLOTS_IN_FRAME], slot % SLOTS_IN_FRAME * SLOT_BYTES)
    }

    /// The descriptor of `slot`, for a packet of `bytes`.
    pub fn descriptor(&self, slot: u16, bytes: usize, writer: Writer) -> Descriptor {
        let (frame, offset) = self.locate(slot);
        Descriptor::new(frame, offset, PREAMBLE_BYTES + bytes, writer)
    }

    /// The packet of `bytes` in `slot`.
    pub fn source(&self, slot: u16, bytes: usize) -> Source<'static> {
        let (frame, offset) = self.locate(slot);
        Source::frame(frame).skip(offset + PREAMBLE_BYTES).take(bytes)
    }

    /// Where the packet of `slot` goes.
    pub fn sink(&self, slot: u16) -> Sink<'static> {
        let (frame, offset) = self.locate(slot);
        Sink::frame(frame).skip(offset + PREAMBLE_BYTES).take(SLOT_BYTES - PREAMBLE_BYTES)
    }

    /// Gives the device the next `count` slots.
    pub fn lend(&mut self, cx: &Context, count: u16) -> Result<()> {
        self.ledger.lend(count);
        self.queue.offer(cx, count)
    }

    /// The first of the completions that wait. Each is to be passed to [`Ring::settle`].
    pub fn pending<'a>(
        &self,
        cx: &Context,
        into: &'a mut [Completion],
    ) -> Result<&'a [Completion]> {
        match into.len().min(self.queue.completed(cx)?.wrapping_sub(self.seen).into()) {
            0 => Ok(&[]),
            count => self.queue.completions(cx, self.seen, &mut into[..count]),
        }
    }

    /// Deals with the oldest completion, and returns its slot unless the device has made that up.
    pub fn settle(&mut self, completion: Completion) -> Option<u16> {
        self.seen = self.seen.wrapping_add(1);
        self.ledger.take_back(completion.head)
    }

    /// Has the next completion cause an interrupt, and says whether it has come already.
    pub fn watch(&self, cx: &Context) -> Result<bool> {
        self.queue.interrupt_after(cx, self.seen)?;
        Ok(self.queue.completed(cx)? != self.seen)
    }
}
