//! What a machine does with a segment, with the defences of RFC 5961.

use super::clock::Timer;
use super::congestion::Reno;
use super::receiver::Urgency;
use super::sender::Duty;
use super::{Distance, Machine, Payload, State};
use crate::Call;
use crate::ip::Trouble;
use crate::tcp::segment::{Flags, Segment, Seq};
use mortise_service::Error;

/// What a peer takes if it does not say, and the least that is believed.
const DEFAULT_SEGMENT: usize = 536;
const MIN_SEGMENT: usize = 48;
/// The least that news of a small MTU brings segments down to.
const MIN_DISCOVERED_SEGMENT: usize = 512;

impl Machine {
    /// Makes a new machine the answer to `request`.
    pub fn answer(&mut self, request: &Segment) {
        let Self { sender, receiver, .. } = self;
        let offered =
            if request.max_segment == 0 { DEFAULT_SEGMENT } else { request.max_segment.into() };
        sender.max_segment = sender.max_segment.min(offered.max(MIN_SEGMENT));
        sender.congestion = Reno::new(sender.max_segment);
        sender.set_window(request.seq, request.window.into());
        match request.scale {
            Some(bits) => sender.scale = bits,
            None => receiver.scale = 0,
        }
        receiver.begin(request.seq + 1);
        self.state = State::SynReceived;
    }

    pub fn receive(&mut self, call: &Call, segment: &Segment, payload: Payload) {
        let is_usual = self.state == State::Established
            && segment.flags - Flags::PSH == Flags::ACK
            && segment.seq == self.receiver.next;
        if !is_usual && !self.screen(call, segment) || !self.take_acknowledgement(call, segment) {
            return;
        }
        self.clock.hear();
        if segment.length > 0 || segment.has(Flags::FIN | Flags::URG) {
            self.take_data(call, segment, payload);
        }
    }

    /// Deals with all that is not data or acknowledgement, and says whether to go on to those.
    fn screen(&mut self, call: &Call, segment: &Segment) -> bool {
        let receiver = &mut self.receiver;
        match self.state {
            State::Closed => self.reset = segment.refusal(),
            State::SynSent => self.take_answer(call, segment),
            _ if segment.has(Flags::RST) => {
                if segment.seq == receiver.next
                    || receiver.is_finished && segment.seq + 1 == receiver.next
                {
                    self.take_reset(call);
                } else if receiver.next < segment.seq && segment.seq < receiver.edge {
                    receiver.acknowledge = Urgency::Now;
                }
            }
            State::SynReceived if segment.is_request() && segment.seq + 1 == receiver.next => {
                self.sender.next = self.sender.unacknowledged;
            }
            State::SynReceived if !segment.has(Flags::ACK) => {}
            State::SynReceived if segment.ack != self.sender.highest => {
                self.reset = segment.refusal()
            }
            _ if segment.end() < receiver.next || segment.seq > receiver.edge => {
                receiver.acknowledge = Urgency::Now;
            }
            State::SynReceived => {
                self.establish(call);
                return !segment.has(Flags::SYN);
            }
            _ if segment.has(Flags::SYN) => receiver.acknowledge = Urgency::Now,
            _ => return segment.has(Flags::ACK),
        }
        false
    }

    /// Deals with what comes in `SYN_SENT`.
    fn take_answer(&mut self, call: &Call, segment: &Segment) {
        let acknowledges = segment.has(Flags::ACK);
        if acknowledges && segment.ack != self.sender.highest {
            self.reset = segment.refusal();
        } else if segment.has(Flags::RST) {
            if acknowledges {
                self.take_reset(call);
            }
        } else if segment.has(Flags::SYN) {
            self.answer(segment);
            if acknowledges {
                self.establish(call);
                self.receiver.acknowledge = Urgency::Now;
            } else {
                self.sender.next = self.sender.unacknowledged;
            }
        }
    }

    fn establish(&mut self, call: &Call) {
        let sender = &mut self.sender;
        (sender.unacknowledged, sender.next) = (sender.highest, sender.highest);
        self.clock.progress(call, sender.highest);
        self.state = if sender.is_shut { State::FinWait1 } else { State::Established };
    }

    fn take_reset(&mut self, call: &Call) {
        let error = match self.state {
            State::SynSent | State::SynReceived => Some(Error::CONNREFUSED),
            State::CloseWait => Some(Error::PIPE),
            State::TimeWait => None,
            _ => Some(Error::CONNRESET),
        };
        self.end(call, error);
    }

    /// Takes the acknowledgement and the window, and says whether the segment is believable.
    fn take_acknowledgement(&mut self, call: &Call, segment: &Segment) -> bool {
        let (sender, ack) = (&mut self.sender, segment.ack);
        if ack > sender.highest || ack < sender.unacknowledged - sender.largest_window {
            self.receiver.acknowledge = Urgency::Now;
            return false;
        }
        if ack < sender.unacknowledged {
            return true;
        }
        let (window, old_window) = (usize::from(segment.window) << sender.scale, sender.window);
        if ack != sender.unacknowledged || segment.seq >= sender.window_seq {
            sender.set_window(segment.seq, window);
        }
        if ack != sender.unacknowledged {
            self.advance(call, ack);
        } else if window == 0 || !sender.is_owed() {
            self.clock.forgive();
        } else if window == old_window
            && segment.end() == segment.seq
            && self.distance == Distance::Remote
            && sender.congestion.duplicate(sender.highest, sender.flight(), sender.max_segment)
        {
            sender.duty = Duty::Resend;
        }
        self.state != State::Closed
    }

    /// The peer has all that is before `ack`, and that is news.
    fn advance(&mut self, call: &Call, ack: Seq) {
        let sender = &mut self.sender;
        let (count, flight) = (ack - sender.unacknowledged, sender.flight());
        let is_finished = ack > sender.end();
        let stored = (ack - sender.start).min(sender.queue.len());
        if stored > 0 {
            sender.queue.discard(call, stored);
            sender.start += stored;
        }
        sender.acknowledged_bytes += count as u64;
        (sender.unacknowledged, sender.next) = (ack, sender.next.max(ack));
        sender.urgent.take_if(|end| *end <= ack);
        sender.small_end.take_if(|end| *end <= ack);
        self.has_news |=
            core::mem::take(&mut sender.is_starved) || sender.is_shut && sender.queue.is_empty();
        if sender.congestion.advance(ack, count, flight, sender.max_segment) {
            sender.duty = Duty::Resend;
        }
        self.clock.progress(call, ack);
        self.suspicion = None;
        match self.state {
            State::FinWait1 if is_finished => self.state = State::FinWait2,
            State::Closing if is_finished => self.state = State::TimeWait,
            State::LastAck if is_finished => self.end(call, None),
            _ => {}
        }
    }

    fn take_data(&mut self, call: &Call, segment: &Segment, payload: Payload) {
        let (receiver, end) = (&mut self.receiver, segment.seq + segment.length);
        if receiver.is_finished {
            receiver.acknowledge = Urgency::Now;
            return;
        }
        let is_unwanted = self.is_orphan || receiver.is_shut && self.sender.is_shut;
        if is_unwanted && segment.length > 0 && end > receiver.next {
            return self.abort(call, Some(Error::CONNRESET));
        }
        let mark = segment.urgent - 1;
        if segment.has(Flags::URG)
            && mark >= receiver.next
            && receiver.urgent.is_none_or(|(old, _)| old < mark)
        {
            self.pass_mark(call);
            self.receiver.urgent = Some((mark, false));
        }
        let receiver = &mut self.receiver;
        let (before, had_gap) = (receiver.next, receiver.has_gap());
        receiver.store(call, segment.seq, segment.length, payload);
        self.has_news |= receiver.next != before;
        let can_wait = self.distance == Distance::Remote
            && receiver.is_interactive
            && (segment.seq, end, had_gap) == (before, receiver.next, false)
            && receiver.next - receiver.acknowledged <= receiver.max_segment;
        receiver.acknowledge =
            receiver.acknowledge.max(if can_wait { Urgency::Soon } else { Urgency::Now });
        if segment.has(Flags::FIN) && end <= receiver.edge {
            receiver.fin = Some(end);
        }
        if receiver.fin == Some(receiver.next) {
            self.take_fin();
        }
    }

    fn take_fin(&mut self) {
        let receiver = &mut self.receiver;
        receiver.next += 1;
        receiver.edge = receiver.edge.max(receiver.next);
        (receiver.is_finished, receiver.acknowledge) = (true, Urgency::Now);
        receiver.forget_early();
        self.clock.stop(Timer::Expiry);
        self.state = match self.state {
            State::FinWait1 => State::Closing,
            State::FinWait2 => State::TimeWait,
            _ => State::CloseWait,
        };
    }

    /// The segment numbered `seq` did not arrive. Its headers had `header_bytes`.
    pub fn take_trouble(&mut self, call: &Call, seq: Seq, trouble: Trouble, header_bytes: usize) {
        let sender = &mut self.sender;
        if seq < sender.unacknowledged || seq > sender.highest || self.state.is_over() {
            return;
        }
        if trouble.error == Error::MSGSIZE {
            let fitting =
                (trouble.mtu as usize).saturating_sub(header_bytes).max(MIN_DISCOVERED_SEGMENT);
            if fitting < sender.max_segment {
                (sender.max_segment, sender.next) = (fitting, sender.unacknowledged);
            }
        } else if self.state.is_opening() {
            self.end(call, Some(trouble.error));
        } else {
            self.suspicion = Some(trouble.error);
        }
    }
}
