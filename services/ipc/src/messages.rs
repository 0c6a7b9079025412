//! A message queue of System V.

use crate::client::Client;
use crate::now;
use mortise_fallible::{Vec, VecDeque};
use mortise_interfaces::ipc::{Detail, Wanted};
use mortise_interfaces::processes::Pid;
use mortise_service::{Error, Result, Sink, Source};

pub const TYPE_BYTES: usize = size_of::<i64>();

pub struct Message {
    kind: i64,
    /// The type again, and the text.
    bytes: Vec<u8>,
}

impl Message {
    pub fn new(bytes: Vec<u8>) -> Result<Self> {
        let kind = i64::from_ne_bytes(*bytes.first_chunk().ok_or(Error::INVAL)?);
        if kind > 0 { Ok(Self { kind, bytes }) } else { Err(Error::INVAL) }
    }

    fn text_bytes(&self) -> u64 {
        (self.bytes.len() - TYPE_BYTES) as u64
    }
}

#[derive(Default)]
pub struct Queue {
    messages: VecDeque<Message>,
    bytes: u64,
    /// Bounds both the bytes and the number of messages, since those may be empty.
    pub capacity: u64,
    sent: (Pid, u64),
    received: (Pid, u64),
}

impl Queue {
    pub fn new(capacity: u64) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub fn detail(&self) -> Detail {
        let Self { bytes, capacity, sent, received, .. } = *self;
        Detail::Queue { sent, received, messages: self.messages.len() as u64, bytes, capacity }
    }

    pub fn send(&mut self, client: &Client<'_>, message: Message) -> Result<()> {
        let bytes = self.bytes + message.text_bytes();
        if bytes > self.capacity || self.messages.len() as u64 >= self.capacity {
            return Err(Error::AGAIN);
        }
        self.messages.push_back(message)?;
        (self.bytes, self.sent) = (bytes, (client.pid, now(client.cx)));
        Ok(())
    }

    pub fn receive(
        &mut self,
        client: &Client<'_>,
        wanted: Wanted,
        may_cut: bool,
        into: Sink<'_>,
    ) -> Result<usize> {
        let mut all = self.messages.iter().enumerate();
        let found = match wanted {
            Wanted::Any => all.next(),
            Wanted::Type(kind) => all.find(|(_, message)| message.kind == kind),
            Wanted::Except(kind) => all.find(|(_, message)| message.kind != kind),
            Wanted::Lowest(most) => {
                all.filter(|(_, message)| message.kind <= most).min_by_key(|(_, one)| one.kind)
            }
        };
        let (index, message) = found.ok_or(Error::AGAIN)?;
        let fitting = Source::from(&message.bytes[..]).take(into.len());
        if fitting.len() < message.bytes.len() && !may_cut {
            return Err(Error::TOOBIG);
        }
        let length = fitting.len().checked_sub(TYPE_BYTES).ok_or(Error::INVAL)?;
        client.cx.copy_all(into, fitting)?;
        self.bytes -= message.text_bytes();
        self.messages.remove(index);
        self.received = (client.pid, now(client.cx));
        Ok(length)
    }
}
