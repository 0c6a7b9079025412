//! Sending a packet, to a link or to this machine.

use super::header::FRAGMENT_HEADER_BYTES;
use super::{Arrival, Header, Piece};
use crate::Call;
use crate::counters::Counter;
use crate::link::Batch;
use crate::tcp::Burst;
use crate::topology::{Cast, Path, Topology};
use mortise_interfaces::links::{HEADER_BYTES, MAX_BATCH, Packet};
use mortise_service::{Error, Result};

/// What becomes of a packet that is too long for a link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fragmenting {
    Allowed,
    /// It fails with `MSGSIZE`.
    Forbidden,
}

impl Call<'_> {
    /// Sends one packet, whose checksum may be missing if it is UDP and stays on this machine. The
    /// caller holds no lock of a socket.
    pub(crate) fn send_packet(
        &self,
        topology: &Topology,
        path: &Path,
        header: Header,
        payload: &[u8],
        fragmenting: Fragmenting,
    ) -> Result<()> {
        let bytes = header.len() + payload.len();
        if payload.len() > header.max_payload()
            || bytes > path.mtu && fragmenting == Fragmenting::Forbidden
        {
            return Err(Error::MSGSIZE);
        }
        self.count(Counter::IpOutRequests);
        if path.is_local() {
            path.device.count_looped(1, HEADER_BYTES + bytes);
            self.loop_back(topology, path, header, payload);
            return Ok(());
        }
        if bytes > path.mtu {
            return self.send_fragments(path, header, payload);
        }
        let mut batch = Batch::new(self, &path.device, header.ethertype(), 1, bytes)?;
        let (head, body) = batch.push(bytes, Packet::default()).split_at_mut(header.len());
        let whole = || Piece { identity: self.net.secret.draw() as u32, offset: 0, is_last: true };
        header.emit(head, body.len(), (fragmenting == Fragmenting::Allowed).then(whole));
        body.copy_from_slice(payload);
        self.transmit(path, batch);
        Ok(())
    }

    /// Receives a packet of this machine's own, as if it had come in where `path` leads out.
    pub(crate) fn loop_back(
        &self,
        topology: &Topology,
        path: &Path,
        header: Header,
        payload: &[u8],
    ) {
        self.count(Counter::IpInReceives);
        let (arrival, mut burst) =
            (Arrival { topology, device: &path.device, is_verified: true }, Burst::default());
        let cast =
            if path.cast == Cast::Unicast { Cast::Unicast } else { topology.cast(header.target) };
        if let Err(counter) = self.deliver_bare(arrival, header, cast, payload, &mut burst) {
            self.count(counter);
        }
        burst.finish(self);
    }

    pub(crate) fn send_fragments(&self, path: &Path, header: Header, payload: &[u8]) -> Result<()> {
        let head_bytes =
            header.len() + if header.target.is_ipv4() { 0 } else { FRAGMENT_HEADER_BYTES };
        let step = path.mtu.saturating_sub(head_bytes).max(8) & !7;
        let (identity, mut offset) = (self.net.secret.draw() as u32, 0);
        for group in payload.chunks(step * MAX_BATCH) {
            let count = group.len().div_ceil(step);
            let bytes = count * head_bytes + group.len();
            let mut batch = Batch::new(self, &path.device, header.ethertype(), count, bytes)?;
            for part in group.chunks(step) {
                let packet = batch.push(head_bytes + part.len(), Packet::default());
                let (head, body) = packet.split_at_mut(head_bytes);
                let is_last = offset + part.len() == payload.len();
                header.emit(head, part.len(), Some(Piece { identity, offset, is_last }));
                body.copy_from_slice(part);
                offset += part.len();
            }
            self.net.counters.add(Counter::IpFragCreates, count);
            self.transmit(path, batch);
        }
        Ok(())
    }
}
