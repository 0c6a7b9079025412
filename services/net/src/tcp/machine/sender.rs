//! What a machine knows of the bytes that it sends.

use super::congestion::Reno;
use crate::memory::Queue;
use crate::tcp::segment::Seq;

pub struct Sender {
    pub queue: Queue,
    /// The number of the queue's first byte.
    pub start: Seq,
    pub unacknowledged: Seq,
    /// What to send next. A time-out sets it back.
    pub next: Seq,
    /// What has never been sent.
    pub highest: Seq,
    /// The byte after the urgent one, until that is acknowledged.
    pub urgent: Option<Seq>,
    /// The end of the last segment that was not full, until that is acknowledged.
    pub small_end: Option<Seq>,
    /// The peer's window, and the number of the segment that gave it.
    pub window: usize,
    pub window_seq: Seq,
    pub largest_window: usize,
    pub scale: u8,
    pub max_segment: usize,
    pub congestion: Reno,
    /// Whether a `FIN` follows the queue.
    pub is_shut: bool,
    /// Whether the program has promised more.
    pub expects_more: bool,
    /// Whether it has been refused memory, and waits for the queue to shrink.
    pub is_starved: bool,
    pub duty: Duty,
    pub retransmissions: u32,
    pub acknowledged_bytes: u64,
}

/// What must be sent, whatever the usual rules say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    None,
    /// The first segment that has not been acknowledged.
    Resend,
    /// Whatever the windows allow, however small.
    Push,
    /// An old number, to draw an acknowledgement.
    Probe,
}

impl Sender {
    pub fn new(first: Seq, max_segment: usize, queue: Queue) -> Self {
        Self {
            queue,
            start: first + 1,
            unacknowledged: first,
            next: first,
            highest: first,
            urgent: None,
            small_end: None,
            window: 0,
            window_seq: Seq(0),
            largest_window: 0,
            scale: 0,
            max_segment,
            congestion: Reno::new(max_segment),
            is_shut: false,
            expects_more: false,
            is_starved: false,
            duty: Duty::None,
            retransmissions: 0,
            acknowledged_bytes: 0,
        }
    }

    /// The number that follows the queue, which is that of the `FIN`.
    pub fn end(&self) -> Seq {
        self.start + self.queue.len()
    }

    /// How many bytes of the queue wait to be sent.
    pub fn unsent(&self) -> usize {
        self.end() - self.next
    }

    pub fn flight(&self) -> usize {
        self.next - self.unacknowledged
    }

    /// Whether anything has been sent and not acknowledged.
    pub fn is_owed(&self) -> bool {
        self.unacknowledged != self.highest
    }

    pub fn set_window(&mut self, seq: Seq, window: usize) {
        (self.window, self.window_seq) = (window, seq);
        self.largest_window = self.largest_window.max(window);
    }
}
