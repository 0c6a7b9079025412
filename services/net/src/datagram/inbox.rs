//! A queue of messages.

use super::ancillary;
use crate::Call;
use crate::ip::{Header, Trouble};
use crate::memory::Queue;
use crate::socket::{Endpoint, Family, Options, Sinks};
use core::time::Duration;
use mortise_fallible::VecDeque;
use mortise_interfaces::sockets::{MAX_BUFFER_BYTES, Receipt, Received};
use mortise_service::{Error, Result, Source};

/// The size of a buffer that the program has not chosen, which is Linux's.
pub const DEFAULT_BYTES: usize = MAX_BUFFER_BYTES / 2;

/// What a message counts for besides its data. It is roughly Linux's figure, and bounds the records.
const OVERHEAD_BYTES: usize = 768;

/// All about a message but its data.
#[derive(Clone, Copy)]
pub struct Record {
    /// Who sent it; or for an error, to whom it was sent.
    pub peer: Endpoint,
    pub header: Header,
    pub interface: u32,
    /// When it came, if the program wants to know.
    pub date: Option<Duration>,
    pub trouble: Option<Trouble>,
}

pub struct Inbox {
    /// Each with the length of its data.
    records: VecDeque<(Record, usize)>,
    bytes: Queue,
}

impl Inbox {
    pub fn new(bytes: Queue) -> Self {
        Self { records: VecDeque::new(), bytes }
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// How much of `SO_RCVBUF` is used.
    pub fn load(&self) -> usize {
        self.bytes.len() + self.records.len() * OVERHEAD_BYTES
    }

    pub fn first_bytes(&self) -> usize {
        self.records.front().map_or(0, |(_, length)| *length)
    }

    pub fn first_error(&self) -> Option<Error> {
        Some(self.records.front()?.0.trouble?.error)
    }

    /// Adds the message that consists of `parts`, or fails with `NOBUFS` or `FAULT`.
    pub fn push(
        &mut self,
        call: &Call,
        options: &Options,
        record: Record,
        parts: &[Source<'_>],
    ) -> Result<()> {
        if self.load() > options.receive_bytes().unwrap_or(DEFAULT_BYTES) {
            return Err(Error::NOBUFS);
        }
        self.records.reserve(1).or(Err(Error::NOBUFS))?;
        let before = self.bytes.len();
        let outcome = parts.iter().try_for_each(|&part| self.bytes.push_all(call, part));
        outcome.inspect_err(|_| self.bytes.truncate(call, before))?;
        Ok(self.records.push_back((record, self.bytes.len() - before))?)
    }

    /// Copies out the first message, or fails with `AGAIN`.
    pub fn receive(
        &mut self,
        call: &Call,
        family: Family,
        options: &Options,
        receipt: Receipt,
        into: Sinks<'_>,
    ) -> Result<Received> {
        let &(ref record, length) = self.records.front().ok_or(Error::AGAIN)?;
        let mut received = Received {
            copied_bytes: length.min(into.data.len()),
            message_bytes: length,
            ..Received::default()
        };
        if received.copied_bytes > 0
            && self.bytes.peek(call, 0, into.data.take(length)) < received.copied_bytes
        {
            return Err(Error::FAULT);
        }
        if !into.address.is_empty() {
            received.address_bytes =
                family.write(call, record.peer, record.interface, into.address)?;
        }
        if !into.control.is_empty() {
            received.control_bytes =
                ancillary::describe(call, family, options, record, into.control)?;
        }
        if receipt == Receipt::Take {
            self.records.pop_front();
            self.bytes.discard(call, length);
        }
        Ok(received)
    }
}
