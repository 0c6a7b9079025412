//! Packets on their way in.

use crate::PACKET_BYTES;
use crate::ledger::SLOTS;
use crate::ring::{PREAMBLE_BYTES, Ring};
use mortise_fallible::Vec;
use mortise_interfaces::links::{Arrivals, MAX_BATCH, Packet};
use mortise_service::{Context, Error, Result, Sink};
use mortise_virtio::{Completion, Writer};
use zerocopy::IntoBytes;

/// Slots go back to the device when this many are free.
const REFILL_SLOTS: u16 = SLOTS / 8;

pub struct Receiver {
    ring: Ring,
    /// Kept from call to call, so that none pays for clearing them.
    completions: [Completion; MAX_BATCH],
    packets: [Packet; MAX_BATCH],
}

impl Receiver {
    /// Gives the device all the slots.
    pub fn start(cx: &Context, mut ring: Ring) -> Result<Self> {
        let buffers =
            (0..SLOTS).map(|slot| ring.descriptor(slot, *PACKET_BYTES.end(), Writer::Device));
        ring.queue.describe(cx, 0, &Vec::collect(buffers)?)?;
        ring.lend(cx, SLOTS)?;
        let (completions, packets) =
            ([Completion::default(); MAX_BATCH], [Packet::default(); MAX_BATCH]);
        Ok(Self { ring, completions, packets })
    }

    pub fn receive(
        &mut self,
        cx: &Context,
        list: Sink<'_>,
        mut into: Sink<'_>,
    ) -> Result<Arrivals> {
        let Self { ring, completions, packets } = self;
        let most = MAX_BATCH.min(list.len() / size_of::<Packet>());
        if most == 0 || into.len() < *PACKET_BYTES.end() {
            return Err(Error::INVAL);
        }
        let mut arrivals = Arrivals::default();
        for &completion in ring.pending(cx, &mut completions[..most])? {
            if into.len() < *PACKET_BYTES.end() {
                arrivals.more = true;
                break;
            }
            let bytes = (completion.bytes as usize).saturating_sub(PREAMBLE_BYTES);
            let Some(slot) = ring.settle(completion).filter(|_| PACKET_BYTES.contains(&bytes))
            else {
                arrivals.dropped += 1;
                continue;
            };
            cx.copy_all(into.reborrow(), ring.source(slot, bytes))?;
            into = into.skip(bytes);
            packets[arrivals.count] = Packet::plain(bytes as u32);
            arrivals.count += 1;
        }
        if arrivals.count > 0 {
            cx.copy_all(list, packets[..arrivals.count].as_bytes())?;
        }
        if let free @ REFILL_SLOTS.. = ring.ledger.free() {
            ring.lend(cx, free)?;
        }
        arrivals.more = arrivals.more || arrivals.count == most || ring.watch(cx)?;
        Ok(arrivals)
    }
}
