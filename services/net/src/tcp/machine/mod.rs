//! One end of a connection (RFC 9293).
//!
//! Whoever changes a machine then takes its segments with [`Machine::next_segment`], and asks with
//! [`Machine::arm`] when it next needs the time. Timers are only started there, so a segment that
//! is acknowledged on the spot never has the clock read.

mod clock;
mod congestion;
mod input;
mod output;
mod program;
mod receiver;
mod sender;

pub use receiver::Payload;

use super::segment::{Flags, Segment, Seq};
use crate::Call;
use crate::counters::Counter;
use crate::memory::Queue;
use crate::socket::Options;
use clock::Clock;
use mortise_service::Error;
use receiver::Receiver;
use sender::Sender;

/// The states, with Linux's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Established = 1,
    SynSent,
    SynReceived,
    FinWait1,
    FinWait2,
    TimeWait,
    Closed,
    CloseWait,
    LastAck,
    Listen,
    Closing,
}

impl State {
    pub fn is_opening(self) -> bool {
        matches!(self, Self::SynSent | Self::SynReceived)
    }

    /// Whether a program would call it closed.
    pub fn is_over(self) -> bool {
        matches!(self, Self::Closed | Self::TimeWait)
    }
}

/// How far away the other end is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Distance {
    /// On this machine, so that a segment is answered at once and may have any length.
    Local,
    Remote,
}

pub struct Machine {
    pub state: State,
    pub options: Options,
    /// What the program has yet to be told.
    pub error: Option<Error>,
    /// What to tell it instead of `TIMEDOUT`.
    pub suspicion: Option<Error>,
    /// Whether no program will read from it again.
    pub is_orphan: bool,
    /// Whether something has happened that waiters must hear of, even if readiness is as it was.
    pub has_news: bool,
    pub distance: Distance,
    pub sender: Sender,
    pub receiver: Receiver,
    pub clock: Clock,
    /// A reset that is to be sent.
    reset: Option<Segment>,
}

impl Machine {
    /// One that is about to send a `SYN` numbered `first`. Its path carries segments of
    /// `max_segment`, and `queue` is empty.
    pub fn new(
        options: Options,
        distance: Distance,
        first: Seq,
        max_segment: usize,
        queue: Queue,
    ) -> Self {
        let max_segment = options.limit_segment(max_segment);
        Self {
            state: State::SynSent,
            error: None,
            suspicion: None,
            is_orphan: false,
            has_news: false,
            distance,
            sender: Sender::new(first, max_segment, queue.sibling()),
            receiver: Receiver::new(max_segment, options.receive_bytes(), queue),
            clock: Clock::new(distance),
            reset: None,
            options,
        }
    }

    /// Whether its `SYN` has ever been acknowledged.
    pub fn was_established(&self) -> bool {
        self.sender.unacknowledged >= self.sender.start
    }

    /// Ends the connection without a word to the peer. What has arrived in order can still be read.
    pub fn end(&mut self, call: &Call, error: Option<Error>) {
        match self.state {
            State::SynSent | State::SynReceived => call.count(Counter::TcpAttemptFails),
            State::Established | State::CloseWait => call.count(Counter::TcpEstabResets),
            _ => {}
        }
        (self.state, self.error) = (State::Closed, error.or(self.error));
        self.sender.queue.truncate(call, 0);
        self.receiver.forget_early();
    }

    /// Ends it with a reset, if the peer still expects anything.
    pub fn abort(&mut self, call: &Call, error: Option<Error>) {
        if !self.state.is_over() && self.state != State::SynSent {
            let (seq, ack) = (self.sender.highest, self.receiver.next);
            self.reset =
                Some(Segment { flags: Flags::RST | Flags::ACK, seq, ack, ..Segment::default() });
        }
        self.end(call, error);
    }
}
