//! What a machine knows of the bytes that it receives, in order or not.

use crate::Call;
use crate::memory::Queue;
use crate::tcp::segment::Seq;
use mortise_fallible::Vec;

/// By how many bits this end shifts its windows, which allows 8 MiB.
pub const SCALE: u8 = 7;

/// The window at first, and how far it grows for a program that keeps reading.
const INITIAL_BYTES: usize = 128 << 10;
const MAX_GROWN_BYTES: usize = 2 << 20;

/// The most separate runs of bytes that are kept beyond a gap.
const MAX_RUNS: usize = 64;

/// The data of a segment.
pub enum Payload<'a> {
    Bytes(&'a [u8]),
    /// The front of the other end's queue, from which it is taken.
    Queue(&'a mut Queue),
}

/// How soon the peer must hear from this end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    None,
    Soon,
    Now,
}

pub struct Receiver {
    pub queue: Queue,
    /// The number of the queue's first byte.
    pub start: Seq,
    /// The first number that has not arrived.
    pub next: Seq,
    /// The end of the window that the peer has been given. It never moves back.
    pub edge: Seq,
    /// What `next` was in the last acknowledgement.
    pub acknowledged: Seq,
    pub acknowledge: Urgency,
    /// The urgent byte, and whether the program has had it.
    pub urgent: Option<(Seq, bool)>,
    /// A `FIN` that has been seen but not reached.
    pub fin: Option<Seq>,
    /// Whether the `FIN` has been reached.
    pub is_finished: bool,
    /// Whether the program has shut this direction.
    pub is_shut: bool,
    /// Whether this end tends to answer, so that an acknowledgement can wait for that.
    pub is_interactive: bool,
    pub scale: u8,
    pub max_segment: usize,
    /// How long the queue may be.
    pub capacity: usize,
    pub received_bytes: u64,
    /// Bytes beyond a gap, in order and without overlap.
    early: Vec<(Seq, Queue)>,
}

impl Receiver {
    pub fn new(max_segment: usize, capacity: Option<usize>, queue: Queue) -> Self {
        Self {
            queue,
            start: Seq(0),
            next: Seq(0),
            edge: Seq(0),
            acknowledged: Seq(0),
            acknowledge: Urgency::None,
            urgent: None,
            fin: None,
            is_finished: false,
            is_shut: false,
            is_interactive: false,
            scale: SCALE,
            max_segment,
            capacity: capacity.unwrap_or(INITIAL_BYTES),
            received_bytes: 0,
            early: Vec::new(),
        }
    }

    /// The window of a `SYN`, which is not scaled.
    pub fn first_window(&self) -> u16 {
        self.capacity.min(u16::MAX.into()) as u16
    }

    /// The peer's data starts at `first`.
    pub fn begin(&mut self, first: Seq) {
        (self.start, self.next, self.acknowledged) = (first, first, first);
        self.edge = first + self.first_window().into();
    }

    /// The window that the peer has.
    pub fn window(&self) -> usize {
        self.edge - self.next
    }

    /// The window that it could be given: a wider one only if that is worth sending into, and only
    /// if there is no gap, since an acknowledgement with a new window is no duplicate.
    fn possible_window(&self) -> usize {
        let room =
            self.capacity.saturating_sub(self.queue.len()).min(usize::from(u16::MAX) << self.scale);
        let step = self.max_segment.min(self.capacity / 2);
        let is_open_wide = room >= self.capacity / 2 && room > self.window();
        let widens = (is_open_wide || room >= self.window() + step) && self.early.is_empty();
        if widens { room } else { self.window() }
    }

    /// The window to put in a segment, which acknowledges all that has come.
    pub fn advertise(&mut self) -> u16 {
        let window = self.possible_window();
        (self.edge, self.acknowledged) = (self.next + window, self.next);
        self.acknowledge = Urgency::None;
        (window >> self.scale).min(u16::MAX.into()) as u16
    }

    /// The program has read `count` bytes. The peer is told if that doubles its window.
    pub fn consume(&mut self, call: &Call, count: usize) {
        self.queue.discard(call, count);
        self.start += count;
        self.urgent.take_if(|(mark, _)| *mark < self.start);
        if self.window() <= self.capacity / 2 && !self.is_finished {
            let possible = self.possible_window();
            if possible > self.window() && possible >= 2 * self.window() {
                self.acknowledge = Urgency::Now;
            }
        }
    }

    /// Lets the queue be longer, if the program has read several times what it holds.
    pub fn grow(&mut self) {
        if self.capacity < MAX_GROWN_BYTES && self.received_bytes > 4 * self.capacity as u64 {
            self.capacity *= 2;
        }
    }

    pub fn has_gap(&self) -> bool {
        !self.early.is_empty()
    }

    pub fn forget_early(&mut self) {
        self.early = Vec::new();
    }

    /// Keeps what is new and in the window of the `length` bytes from `seq`, as far as memory allows.
    pub fn store(&mut self, call: &Call, seq: Seq, length: usize, payload: Payload) {
        let (old, length) = (self.next - seq, length.min(self.edge - seq));
        let count = match payload {
            _ if old >= length => 0,
            Payload::Bytes(bytes) if seq > self.next => {
                return self.store_early(call, seq, &bytes[..length]);
            }
            Payload::Bytes(bytes) => self.queue.push_slice(call, &bytes[old..length]).unwrap_or(0),
            Payload::Queue(from) if seq == self.next => self.queue.take_from(call, from, length),
            Payload::Queue(_) => 0,
        };
        self.advance(count);
        while self.early.first().is_some_and(|(start, _)| *start <= self.next) {
            let (start, mut run) = self.early.remove(0);
            run.discard(call, self.next - start);
            let length = run.len();
            let count = self.queue.take_from(call, &mut run, length);
            self.advance(count);
        }
    }

    fn advance(&mut self, count: usize) {
        self.next += count;
        self.received_bytes += count as u64;
    }

    /// Keeps the part of `bytes` that lies in one gap.
    fn store_early(&mut self, call: &Call, seq: Seq, mut bytes: &[u8]) {
        let position = self.early.partition_point(|(start, _)| *start <= seq);
        if let Some((following, _)) = self.early.get(position) {
            bytes = &bytes[..bytes.len().min(*following - seq)];
        }
        if let Some((start, run)) = self.early[..position].last_mut()
            && let end = *start + run.len()
            && end >= seq
        {
            // What there is no memory for is sent again.
            let _ = run.push(call, bytes.get(end - seq..).unwrap_or_default().into());
        } else if self.early.len() < MAX_RUNS && self.queue.is_affordable() {
            let mut run = self.queue.sibling();
            if run.push(call, bytes.into()).is_ok() {
                let _ = self.early.insert(position, (seq, run));
            }
        }
    }
}
