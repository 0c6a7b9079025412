//! What a machine sends next.

use super::clock::Timer;
use super::receiver::Urgency;
use super::sender::Duty;
use super::{Distance, Machine, State};
use crate::socket::Switches;
use crate::tcp::segment::{Flags, Segment, Seq};
use mortise_interfaces::links::MAX_BATCH;

/// The most data of a segment for a link, which with its headers still fits one packet of IP.
const MAX_BURST_BYTES: usize = 65_400;

impl Machine {
    /// The next segment to send, which then counts as sent. Its data is in the sender's queue.
    #[inline(always)]
    pub fn next_segment(&mut self) -> Option<Segment> {
        let sender = &self.sender;
        let is_drained = match self.state {
            State::Established | State::CloseWait => sender.next == sender.end(),
            State::FinWait2 | State::TimeWait => true,
            _ => false,
        };
        if !is_drained || sender.duty != Duty::None || self.reset.is_some() {
            return self.compose();
        }
        self.owes_acknowledgement().then(|| self.acknowledgement())
    }

    /// Whether the peer must hear from this end at once.
    pub fn owes_acknowledgement(&self) -> bool {
        self.receiver.acknowledge == Urgency::Now
    }

    fn acknowledgement(&mut self) -> Segment {
        self.segment(Flags::empty(), self.sender.highest, 0)
    }

    #[inline(never)]
    fn compose(&mut self) -> Option<Segment> {
        if self.reset.is_some() || self.state == State::Closed {
            return self.reset.take();
        }
        if self.state.is_opening() {
            return self.compose_opening();
        }
        let sender = &mut self.sender;
        // A local peer may have taken data whose acknowledgement is yet to come.
        sender.next = sender.next.max(sender.start);
        let (seq, length, finishes) = match core::mem::replace(&mut sender.duty, Duty::None) {
            Duty::Probe => {
                return Some(self.segment(Flags::empty(), self.sender.unacknowledged - 1, 0));
            }
            Duty::Resend if sender.is_owed() => {
                let length =
                    sender.queue.len().min(sender.highest - sender.start).min(sender.max_segment);
                (
                    sender.start,
                    length,
                    length == sender.queue.len() && sender.highest > sender.end(),
                )
            }
            duty => {
                let length = self.sendable(duty);
                let sender = &self.sender;
                (sender.next, length, sender.is_shut && sender.next + length == sender.end())
            }
        };
        if length == 0 && !finishes {
            return self.owes_acknowledgement().then(|| self.acknowledgement());
        }
        let mut flags = if finishes { Flags::FIN } else { Flags::empty() };
        if length > 0 && seq + length == self.sender.end() {
            flags |= Flags::PSH;
            self.clock.stop(Timer::Cork);
        }
        if length < self.sender.max_segment
            || self.distance == Distance::Remote && length % self.sender.max_segment != 0
        {
            self.sender.small_end = Some(seq + length);
        }
        self.receiver.is_interactive |= self.receiver.received_bytes > 0;
        let segment = self.segment(flags, seq, length);
        self.note_sent(&segment);
        Some(segment)
    }

    /// The `SYN`, if it has yet to be sent or must be sent again.
    fn compose_opening(&mut self) -> Option<Segment> {
        let Self { sender, receiver, .. } = self;
        let is_due = core::mem::replace(&mut receiver.acknowledge, Urgency::None) == Urgency::Now;
        if sender.next != sender.unacknowledged && !is_due {
            return None;
        }
        let segment = Segment {
            flags: if self.state == State::SynSent { Flags::SYN } else { Flags::SYN | Flags::ACK },
            seq: sender.unacknowledged,
            ack: receiver.next,
            window: receiver.first_window(),
            max_segment: receiver.max_segment as u16,
            scale: Some(receiver.scale).filter(|&bits| bits != 0),
            ..Segment::default()
        };
        self.note_sent(&segment);
        Some(segment)
    }

    /// How many new bytes should go now.
    fn sendable(&self, duty: Duty) -> usize {
        let (sender, full) = (&self.sender, self.sender.max_segment);
        let unsent = sender.unsent();
        if unsent == 0 {
            return 0;
        }
        let usable =
            sender.window.min(sender.congestion.allowance()).saturating_sub(sender.flight());
        let length = match self.distance {
            Distance::Local => unsent.min(usable),
            Distance::Remote => unsent.min(usable).min(MAX_BURST_BYTES.min(MAX_BATCH * full)),
        };
        if duty == Duty::Push || length == unsent && !self.holds_tail() {
            return length;
        }
        let whole = match self.distance {
            Distance::Local if length < unsent => sender.queue.whole_buffers(length),
            _ => length - length % full,
        };
        // A sliver of a window is filled only if the peer's are never much larger (RFC 9293 3.8.6.2).
        let is_best = length < unsent && (length >= full || length * 2 >= sender.largest_window);
        if whole == 0 && is_best { length } else { whole }
    }

    /// Whether the end of the queue waits to become a full segment: because the program says so,
    /// or by Nagle's rule in Minshall's form.
    pub(super) fn holds_tail(&self) -> bool {
        let sender = &self.sender;
        let is_nagged = sender.small_end.is_some() && !self.options.has(Switches::NO_DELAY);
        (sender.expects_more || self.options.has(Switches::CORK) || is_nagged)
            && !sender.is_shut
            && sender.urgent.is_none()
            && sender.next == sender.highest
    }

    fn segment(&mut self, mut flags: Flags, seq: Seq, length: usize) -> Segment {
        flags.set(Flags::URG, self.sender.urgent.is_some());
        self.clock.stop(Timer::Acknowledge);
        Segment {
            flags: flags | Flags::ACK,
            seq,
            ack: self.receiver.next,
            urgent: self.sender.urgent.unwrap_or(seq),
            length,
            window: self.receiver.advertise(),
            ..Segment::default()
        }
    }

    fn note_sent(&mut self, segment: &Segment) {
        let sender = &mut self.sender;
        if !sender.is_owed() {
            self.clock.stop(Timer::Retransmit);
        }
        if segment.seq < sender.highest {
            sender.retransmissions = sender.retransmissions.wrapping_add(1);
            self.clock.spoil_sample();
        } else {
            self.clock.take_sample(segment.seq);
        }
        sender.next = sender.next.max(segment.end());
        sender.highest = sender.highest.max(sender.next);
    }
}
