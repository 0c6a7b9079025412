//! What a socket has yet to receive: the bytes in one ring, and a record for each message.
//!
//! In a stream, bytes from the same sender share a record, unless they have a ticket.

use super::address::Name;
use crate::ring::Ring;
use mortise_fallible::{Arc, VecDeque};
use mortise_interfaces::pipes::ATOMIC_WRITE_BYTES;
use mortise_interfaces::sockets::{Kind, Receipt, Received, Sender, Ticket};
use mortise_service::{Context, Error, Result, Sink, Source};

/// What a record counts for, so that a queue of empty messages is bounded too.
const RECORD_BYTES: usize = 256;

/// What is known of a message beside its bytes.
pub struct Label {
    pub sender: Sender,
    pub origin: Option<Arc<Name>>,
    pub ticket: Option<Ticket>,
}

struct Record {
    length: usize,
    label: Label,
}

/// Whether the receiver is told who sent what, so that a stream's senders must be kept apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Senders {
    Shown,
    Hidden,
}

pub struct Inbox {
    kind: Kind,
    bytes: Ring,
    records: VecDeque<Record>,
}

impl Inbox {
    pub fn new(kind: Kind) -> Self {
        Self { kind, bytes: Ring::default(), records: VecDeque::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// What the contents count for against a sender's `SO_SNDBUF`.
    pub fn load(&self) -> usize {
        self.bytes.len() + self.records.len() * RECORD_BYTES
    }

    /// What `FIONREAD` says.
    pub fn unread_bytes(&self) -> usize {
        match self.kind {
            Kind::Datagram | Kind::Raw => self.records.front().map_or(0, |record| record.length),
            Kind::Stream | Kind::Sequenced => self.bytes.len(),
        }
    }

    pub fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.records.iter().filter_map(|record| record.label.ticket)
    }

    /// Adds a message, or as much of a stream as `room` allows, and returns how much. A short
    /// write to a stream is not split.
    pub fn push(
        &mut self,
        cx: &Context,
        label: Label,
        from: Source<'_>,
        room: usize,
    ) -> Result<usize> {
        let is_stream = self.kind == Kind::Stream;
        let from = if is_stream { from.take(room.max(ATOMIC_WRITE_BYTES)) } else { from };
        let is_plain = is_stream && label.ticket.is_none();
        self.records.reserve(1)?;
        self.bytes.reserve(from.len())?;
        let length = self.bytes.stage(cx, from);
        if length < from.len() && !(is_plain && length >= ATOMIC_WRITE_BYTES) {
            return Err(Error::FAULT);
        }
        self.bytes.commit(length);
        match self.records.get_mut(self.records.len().wrapping_sub(1)) {
            Some(last)
                if is_plain && last.label.ticket.is_none() && last.label.sender == label.sender =>
            {
                last.length += length;
            }
            _ => self.records.push_back(Record { length, label })?,
        }
        Ok(length)
    }

    /// Receives from the front, or fails with `AGAIN` if there is nothing.
    pub fn receive(
        &mut self,
        cx: &Context,
        receipt: Receipt,
        senders: Senders,
        address: Sink<'_>,
        into: Sink<'_>,
    ) -> Result<Received> {
        let first = self.records.front().ok_or(Error::AGAIN)?;
        let is_stream = self.kind == Kind::Stream;
        let (extent, ticket) = if is_stream {
            self.run(first.label.sender, senders, into.len())
        } else {
            (first.length, first.label.ticket)
        };
        let wanted = extent.min(into.len());
        let copied_bytes = self.bytes.peek(cx, into.take(wanted));
        let divisible = is_stream && ticket.is_none() && receipt == Receipt::Take;
        if copied_bytes < wanted && !(divisible && copied_bytes > 0) {
            return Err(Error::FAULT);
        }
        let origin = first.label.origin.as_ref().map_or(&[][..], |name| &name.address);
        if !origin.is_empty() && !address.is_empty() {
            cx.copy(address, origin);
        }
        let received = Received {
            copied_bytes,
            message_bytes: if is_stream { copied_bytes } else { extent },
            address_bytes: origin.len(),
            control_bytes: 0,
            sender: (senders == Senders::Shown).then_some(first.label.sender),
            ticket,
        };
        if receipt == Receipt::Take {
            self.consume(received.message_bytes);
        }
        Ok(received)
    }

    /// How far a read of `most` bytes may go in a stream, and the ticket that it meets.
    fn run(&self, sender: Sender, senders: Senders, most: usize) -> (usize, Option<Ticket>) {
        let mut extent = 0;
        for Record { length, label } in self.records.iter() {
            if senders == Senders::Shown && label.sender != sender {
                break;
            }
            extent += length;
            if label.ticket.is_some() || extent >= most {
                return (extent, label.ticket);
            }
        }
        (extent, None)
    }

    /// Removes `count` bytes, and the tickets of all the records that they touch.
    fn consume(&mut self, mut count: usize) {
        self.bytes.discard(count);
        while let Some(first) = self.records.get_mut(0) {
            if count < first.length {
                (first.length, first.label.ticket) = (first.length - count, None);
                return;
            }
            count -= first.length;
            self.records.pop_front();
            if count == 0 {
                return;
            }
        }
    }

    /// Drops messages up to the first with a ticket, and returns that. Once there is none, the
    /// inbox holds no memory.
    pub fn discard_to_ticket(&mut self) -> Option<Ticket> {
        while let Some(Record { length, label }) = self.records.pop_front() {
            self.bytes.discard(length);
            if label.ticket.is_some() {
                return label.ticket;
            }
        }
        *self = Self::new(self.kind);
        None
    }
}
