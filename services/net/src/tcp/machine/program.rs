//! What a program does to a machine, with Linux's answers.

use super::clock::Timer;
use super::receiver::Urgency;
use super::sender::Duty;
use super::{Machine, State};
use crate::Call;
use crate::socket::{Number, Options, Switches};
use mortise_interfaces::sockets::{Receipt, SendFlags, Shutdown};
use mortise_service::{Error, Readiness, Result, Sink, Source};

/// Between these, the queue to send holds two congestion windows, unless the program chooses.
const MIN_SEND_BYTES: usize = 128 << 10;
const MAX_SEND_BYTES: usize = 2 << 20;

impl Machine {
    /// How long the queue to send may be.
    pub fn send_capacity(&self) -> usize {
        let fitting = (2 * self.sender.congestion.window).clamp(MIN_SEND_BYTES, MAX_SEND_BYTES);
        self.options.send_bytes().unwrap_or(fitting)
    }

    /// Whether `TCP_NOTSENT_LOWAT` refuses more.
    fn has_backlog(&self) -> bool {
        let limit = self.options[Number::UnsentLowWater];
        limit > 0 && self.sender.unsent() >= limit as usize
    }

    fn can_send(&self) -> bool {
        !self.sender.is_shut && self.state != State::Closed
    }

    fn can_receive(&self) -> bool {
        !self.receiver.is_finished && !self.receiver.is_shut && self.state != State::Closed
    }

    pub fn write(&mut self, call: &Call, from: Source<'_>, flags: SendFlags) -> Result<usize> {
        if let Some(error) = self.error.take() {
            return Err(error);
        }
        if !self.can_send() {
            return Err(Error::PIPE);
        }
        let room = self.send_capacity().saturating_sub(self.sender.queue.len());
        if self.state.is_opening() || !from.is_empty() && (room == 0 || self.has_backlog()) {
            return Err(Error::AGAIN);
        }
        let sender = &mut self.sender;
        let count = match sender.queue.push(call, from.take(room)) {
            Err(Error::NOBUFS) if !sender.queue.is_empty() => {
                sender.is_starved = true;
                return Err(Error::AGAIN);
            }
            outcome => outcome?,
        };
        sender.expects_more = flags.contains(SendFlags::MORE);
        if flags.contains(SendFlags::OUT_OF_BAND) && count == from.len() && count > 0 {
            sender.urgent = Some(sender.end());
        }
        // A queue that is full cannot wait for more.
        if count == room && count < sender.max_segment {
            sender.duty = Duty::Push;
        }
        Ok(count)
    }

    /// Where in the queue the urgent byte is, or will be.
    fn mark(&self) -> Option<usize> {
        self.receiver.urgent.map(|(mark, _)| mark - self.receiver.start)
    }

    /// `SIOCATMARK`.
    pub fn is_at_mark(&self) -> bool {
        self.mark() == Some(0)
    }

    /// How many bytes at the front of the queue are urgent, and not to be read with the others.
    fn hidden(&self) -> usize {
        let is_hidden = self.is_at_mark() && !self.options.has(Switches::URGENT_INLINE);
        usize::from(is_hidden).min(self.receiver.queue.len())
    }

    /// Drops those.
    pub(super) fn pass_mark(&mut self, call: &Call) {
        self.receiver.consume(call, self.hidden());
    }

    /// `FIONREAD`.
    pub fn readable_bytes(&self) -> usize {
        let mark = self.mark().filter(|_| !self.options.has(Switches::URGENT_INLINE));
        self.receiver.queue.len().min(mark.unwrap_or(usize::MAX))
    }

    /// Reads, but not across the urgent byte.
    pub fn read(&mut self, call: &Call, receipt: Receipt, into: Sink<'_>) -> Result<usize> {
        let (hidden, receiver) = (self.hidden(), &self.receiver);
        if receiver.queue.len() == hidden {
            return match self.error.take_if(|_| !receiver.is_finished) {
                Some(error) => Err(error),
                None if self.can_receive() => Err(Error::AGAIN),
                None => Ok(0),
            };
        }
        if into.is_empty() {
            return Ok(0);
        }
        let limit = self.mark().filter(|&mark| mark > 0).unwrap_or(usize::MAX);
        let count = receiver.queue.peek(call, hidden, into.take(limit));
        if count == 0 {
            return Err(Error::FAULT);
        }
        if receipt == Receipt::Take {
            if self.options.receive_bytes().is_none() {
                self.receiver.grow();
            }
            self.receiver.consume(call, hidden + count);
        }
        Ok(count)
    }

    /// Reads the urgent byte.
    pub fn read_urgent(&mut self, call: &Call, receipt: Receipt, into: Sink<'_>) -> Result<usize> {
        let (Some(offset), Some((_, is_taken @ false))) = (self.mark(), &mut self.receiver.urgent)
        else {
            return Err(Error::INVAL);
        };
        if self.options.has(Switches::URGENT_INLINE) {
            return Err(Error::INVAL);
        }
        let Some(slice) = self.receiver.queue.slices(offset).next() else {
            return if self.can_receive() { Err(Error::AGAIN) } else { Ok(0) };
        };
        let count = into.len().min(1);
        call.cx.copy_all(into, &slice[..count])?;
        *is_taken = receipt == Receipt::Take;
        Ok(count)
    }

    pub fn shut_down(&mut self, directions: Shutdown) {
        self.receiver.is_shut |= directions.contains(Shutdown::RECEIVE);
        if directions.contains(Shutdown::SEND) && self.can_send() {
            self.sender.is_shut = true;
            self.state = match self.state {
                State::Established => State::FinWait1,
                State::CloseWait => State::LastAck,
                other => other,
            };
        }
    }

    /// The program has gone. If it leaves data unread, the peer must know (RFC 2525 2.17).
    pub fn close(&mut self, call: &Call) {
        self.is_orphan = true;
        if !self.receiver.queue.is_empty()
            || self.options.resets_on_close()
            || self.state.is_opening()
        {
            self.receiver.queue.truncate(call, 0);
            return self.abort(call, None);
        }
        self.shut_down(Shutdown::all());
    }

    pub fn readiness(&self) -> Readiness {
        let (receiver, sender, mut ready) = (&self.receiver, &self.sender, Readiness::empty());
        if !receiver.queue.is_empty() {
            let wanted =
                (self.options[Number::ReceiveLowWater] as usize).min(receiver.capacity / 2);
            ready.set(Readiness::READABLE, receiver.queue.len() >= wanted + self.hidden());
            let is_urgent = |(mark, is_taken): (_, bool)| !is_taken && mark < receiver.next;
            ready.set(Readiness::URGENT, receiver.urgent.is_some_and(is_urgent));
        }
        if !self.can_receive() {
            ready |= Readiness::READABLE | Readiness::READ_HANG_UP;
            ready.set(Readiness::HANG_UP, !self.can_send());
        }
        // As on Linux, a third of the queue must be free.
        let has_room = sender.queue.is_empty()
            || sender.queue.len() * 3 <= self.send_capacity() * 2
                && !sender.is_starved
                && !self.has_backlog();
        ready.set(Readiness::WRITABLE, !self.state.is_opening() && (has_room || !self.can_send()));
        ready.set(Readiness::ERROR, self.error.is_some());
        ready
    }

    /// Takes the program's new options.
    pub fn configure(&mut self, options: Options) {
        let gained = |switch| options.has(switch) && !self.options.has(switch);
        if gained(Switches::NO_DELAY)
            || self.options.has(Switches::CORK) && !options.has(Switches::CORK)
        {
            (self.sender.duty, self.sender.expects_more) = (Duty::Push, false);
        }
        self.receiver.capacity = options.receive_bytes().unwrap_or(self.receiver.capacity);
        self.clock.stop(Timer::KeepAlive);
        self.options = options;
    }

    /// `TCP_QUICKACK`.
    pub fn set_quick(&mut self, is_quick: bool) {
        self.receiver.is_interactive = !is_quick;
        if is_quick && self.receiver.acknowledge == Urgency::Soon {
            self.receiver.acknowledge = Urgency::Now;
        }
    }
}
