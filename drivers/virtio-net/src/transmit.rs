//! Packets on their way out. Slots are taken back only when they run short, so a packet that has
//! left causes no interrupt.

use crate::ledger::SLOTS;
use crate::ring::Ring;
use mortise_interfaces::links::MAX_BATCH;
use mortise_service::{Context, Result, Source};
use mortise_virtio::{Completion, Descriptor, Writer};

/// How many descriptors are written at a time.
const BURST: u16 = 8;

pub struct Transmitter(pub Ring);

impl Transmitter {
    /// Queues the first of the packets in `from`, none of which is too long, and returns how many.
    pub fn transmit(
        &mut self,
        cx: &Context,
        mut lengths: impl ExactSizeIterator<Item = usize>,
        mut from: Source<'_>,
    ) -> Result<usize> {
        let count = self.make_room(cx, lengths.len().min(SLOTS.into()) as u16)?;
        let (ring, mut done) = (&mut self.0, 0);
        while done < count {
            let first = (ring.ledger.next() + done) % SLOTS;
            let mut burst = [Descriptor::default(); BURST as usize];
            let burst = &mut burst[..BURST.min(count - done).min(SLOTS - first).into()];
            for ((slot, descriptor), bytes) in (first..).zip(&mut *burst).zip(&mut lengths) {
                cx.copy_all(ring.sink(slot), from.take(bytes))?;
                (*descriptor, from) =
                    (ring.descriptor(slot, bytes, Writer::Driver), from.skip(bytes));
            }
            ring.queue.describe(cx, first, burst)?;
            done += burst.len() as u16;
        }
        if count > 0 {
            ring.lend(cx, count)?;
        }
        Ok(count.into())
    }

    /// Frees `wanted` slots, or as many as it can and asks for an interrupt when there are more.
    fn make_room(&mut self, cx: &Context, wanted: u16) -> Result<u16> {
        let ring = &mut self.0;
        while ring.ledger.free() < wanted {
            let mut completions = [Completion::default(); MAX_BATCH];
            let pending = ring.pending(cx, &mut completions)?;
            pending.iter().for_each(|&completion| _ = ring.settle(completion));
            if pending.is_empty() && !ring.watch(cx)? {
                break;
            }
        }
        Ok(wanted.min(ring.ledger.free()))
    }
}
