//! Putting fragments together.

use super::{Header, Piece};
use crate::Call;
use crate::counters::Counter;
use core::net::IpAddr;
use core::ops::Range;
use core::time::Duration;
use mortise_fallible::Vec;
use mortise_service::Instant;
use smoltcp::wire::IpProtocol;

/// The most packets that are incomplete at one time, which is 4 MiB; fewer on a small machine. The oldest makes way.
const MAX_PACKETS: usize = 64;
/// The most separate parts of one.
const MAX_PARTS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(30);

const FAILED: Counter = Counter::IpReasmFails;

/// The packets that are incomplete, oldest first.
#[derive(Default)]
pub struct Fragments(Vec<Partial>);

struct Partial {
    key: (IpAddr, IpAddr, IpProtocol, u32),
    deadline: Instant,
    bytes: Vec<u8>,
    /// What has arrived.
    parts: Vec<Range<usize>>,
    /// Whether the last fragment has, so that the length of `bytes` is final.
    has_end: bool,
}

impl Partial {
    /// Adds a fragment. One that contradicts another spoils the packet (RFC 5722).
    fn add(&mut self, piece: Piece, data: &[u8]) -> Result<(), Counter> {
        let mut range = piece.offset..piece.offset + data.len();
        if self.parts.iter().any(|part| part.start < range.end && range.start < part.end) {
            let is_there =
                self.parts.iter().any(|part| part.start <= range.start && range.end <= part.end);
            return (is_there && self.bytes[range] == *data).then_some(()).ok_or(FAILED);
        }
        let length = self.bytes.len();
        if self.has_end && range.end > length || piece.is_last && range.end < length {
            return Err(FAILED);
        }
        self.has_end |= piece.is_last;
        self.bytes.resize_with(length.max(range.end), || 0).or(Err(FAILED))?;
        self.bytes[range.clone()].copy_from_slice(data);
        self.parts.retain(|part| {
            let adjoins = part.end == range.start || part.start == range.end;
            if adjoins {
                range = part.start.min(range.start)..part.end.max(range.end);
            }
            !adjoins
        });
        (self.parts.len() < MAX_PARTS && self.parts.push(range).is_ok()).then_some(()).ok_or(FAILED)
    }

    fn is_complete(&self) -> bool {
        self.has_end && matches!(&self.parts[..], [whole] if whole.len() == self.bytes.len())
    }
}

impl Call<'_> {
    /// Keeps a fragment, and returns the payload of its packet if that is now complete.
    pub(crate) fn reassemble(
        &self,
        header: &Header,
        piece: Piece,
        data: &[u8],
    ) -> Result<Option<Vec<u8>>, Counter> {
        let is_aligned = piece.is_last || data.len().is_multiple_of(8);
        if data.is_empty() || !is_aligned || piece.offset + data.len() > header.max_payload() {
            return Err(FAILED);
        }
        let key = (header.source, header.target, header.protocol, piece.identity);
        let all = &mut self.net.fragments.lock(self.cx).0;
        let position = match all.iter().position(|partial| partial.key == key) {
            Some(position) => position,
            None => {
                if all.len() >= MAX_PACKETS.min(self.net.memory.queue_bytes >> 16).max(1) {
                    self.count(FAILED);
                    all.remove(0);
                }
                let (deadline, bytes, parts) = (self.now() + PATIENCE, Vec::new(), Vec::new());
                all.push(Partial { key, deadline, bytes, parts, has_end: false })
                    .or(Err(FAILED))?;
                self.net.alarm.set(self, deadline);
                all.len() - 1
            }
        };
        all[position].add(piece, data).inspect_err(|_| drop(all.remove(position)))?;
        Ok(all[position].is_complete().then(|| {
            self.count(Counter::IpReasmOks);
            all.remove(position).bytes
        }))
    }

    pub(crate) fn expire_fragments(&self) {
        let all = &mut self.net.fragments.lock(self.cx).0;
        let expired = all.partition_point(|partial| partial.deadline <= self.now());
        self.net.counters.add(FAILED, all.drain(..expired).count());
        self.net.alarm.keep(all.first().map_or(Instant::NEVER, |oldest| oldest.deadline));
    }
}
