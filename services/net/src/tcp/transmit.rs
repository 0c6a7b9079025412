//! Writing an end's segments out for a link.

use super::end::End;
use super::segment::{Flags, Segment};
use crate::Call;
use crate::counters::Counter;
use crate::link::Batch;
use mortise_interfaces::links::{HEADER_BYTES, Offloads, Packet};
use mortise_service::Result;
use smoltcp::wire::{IpProtocol, TcpPacket};

/// Where the checksum is in a header.
const CHECKSUM_OFFSET: u16 = 16;

impl End {
    /// Sends all that the machine has to send. What there is no path or memory for is lost.
    pub fn transmit(&mut self, call: &Call) {
        let mut retransmissions = self.machine.sender.retransmissions;
        while let Some(segment) = self.machine.next_segment() {
            if self.refresh_path(call)
                && let Ok(batch) = self.write_out(call, &segment)
            {
                call.transmit(&self.path, batch);
            }
            if segment.has(Flags::RST) {
                call.count(Counter::TcpOutRsts);
            }
            if retransmissions != self.machine.sender.retransmissions {
                retransmissions = self.machine.sender.retransmissions;
                call.count(Counter::TcpRetransSegs);
            }
        }
    }

    /// Cuts `segment` into packets, unless the link does that.
    fn write_out(&self, call: &Call, segment: &Segment) -> Result<Batch> {
        let (sender, device) = (&self.machine.sender, &self.path.device);
        let header = self.machine.options.header(&self.path, IpProtocol::Tcp);
        let (ip_bytes, tcp_bytes) = (header.len(), segment.header_len());
        let (mut work, mut step) = (Packet::default(), sender.max_segment);
        if device.offloads.contains(Offloads::CHECKSUM) {
            (work.checksum_start, work.checksum_offset) =
                ((HEADER_BYTES + ip_bytes) as u16, CHECKSUM_OFFSET);
            if device.offloads.contains(Offloads::SEGMENTATION)
                && segment.length > step
                && !segment.has(Flags::URG)
            {
                (work.segment_bytes, step) = (step as u16, segment.length);
            }
        }
        let count = segment.length.div_ceil(step).max(1);
        let mut batch = Batch::new(
            call,
            device,
            header.ethertype(),
            count,
            count * (ip_bytes + tcp_bytes) + segment.length,
        )?;
        let (mut slices, mut slice) = (sender.queue.slices(segment.seq - sender.start), &[][..]);
        let sum = header.sum();
        for offset in (0..count).map(|index| index * step) {
            let part = segment.part(offset, step.min(segment.length - offset));
            let body = header.emit_whole(batch.push(ip_bytes + tcp_bytes + part.length, work));
            let (head, mut data) = body.split_at_mut(tcp_bytes);
            part.emit(self.flow.local.port, self.flow.remote.port, head);
            while !data.is_empty() {
                if slice.is_empty() {
                    let Some(next) = slices.next() else { break };
                    slice = next;
                }
                let length = data.len().min(slice.len());
                let (filled, rest) = data.split_at_mut(length);
                filled.copy_from_slice(&slice[..length]);
                (data, slice) = (rest, &slice[length..]);
            }
            let sum = sum.number(body.len());
            let checksum =
                if work.checksum_start == 0 { sum.bytes(body).checksum() } else { sum.folded() };
            TcpPacket::new_unchecked(body).set_checksum(checksum);
        }
        call.net.counters.add(Counter::TcpOutSegs, count);
        call.net.counters.add(Counter::IpOutRequests, count);
        Ok(batch)
    }
}
