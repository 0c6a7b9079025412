//! A machine's timers, and its estimate of the round trip (RFC 6298). The figures are Linux's.

use super::receiver::Urgency;
use super::sender::Duty;
use super::{Distance, Machine, State};
use crate::Call;
use crate::socket::{Number, Switches};
use crate::tcp::segment::Seq;
use core::time::Duration;
use mortise_service::{Error, Instant};

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;

const FIRST_TIMEOUT: u64 = SECOND;
const MIN_TIMEOUT: u64 = 200 * MILLISECOND;
const MAX_TIMEOUT: u64 = 120 * SECOND;
const ACKNOWLEDGE_DELAY: u64 = 40 * MILLISECOND;
const CORK_DELAY: u64 = 200 * MILLISECOND;
const TIME_WAIT: u64 = 60 * SECOND;

/// How often a segment is sent again: with data, as an answer to a `SYN`, and for no program.
const RETRIES: u8 = 15;
const ANSWER_RETRIES: u8 = 5;
const ORPHAN_RETRIES: u8 = 8;

#[derive(Clone, Copy)]
pub enum Timer {
    /// For what is not acknowledged, or else for what the window holds back.
    Retransmit,
    Acknowledge,
    Cork,
    KeepAlive,
    /// For the end of `TIME_WAIT`, and of an orphan's `FIN_WAIT2`.
    Expiry,
}

/// Times are in nanoseconds.
pub struct Clock {
    deadlines: [Instant; Timer::Expiry as usize + 1],
    /// Zero until it has been measured.
    pub round_trip: u64,
    pub variation: u64,
    timeout: u64,
    /// The byte that is being timed, and when it was sent, once the clock has been read.
    sample: Option<(Seq, Instant)>,
    /// When the peer began to owe progress.
    stalled: Instant,
    /// How often the time-out has doubled.
    pub backoff: u8,
    /// How many retransmissions have had no answer.
    pub retries: u8,
    /// How many probes for life have had none.
    pub probes: u8,
}

impl Clock {
    pub fn new(distance: Distance) -> Self {
        Self {
            deadlines: [Instant::NEVER; _],
            round_trip: 0,
            variation: 0,
            timeout: if distance == Distance::Local { MIN_TIMEOUT } else { FIRST_TIMEOUT },
            sample: None,
            stalled: Instant::NEVER,
            backoff: 0,
            retries: 0,
            probes: 0,
        }
    }

    pub fn timeout(&self) -> u64 {
        (self.timeout << self.backoff.min(16)).min(MAX_TIMEOUT)
    }

    pub fn stop(&mut self, timer: Timer) {
        self.deadlines[timer as usize] = Instant::NEVER;
    }

    /// Stops `timer` if it has no `delay`, and starts it if it has one and is not running.
    #[inline]
    fn run(&mut self, call: &Call, timer: Timer, delay: Option<u64>) {
        let deadline = &mut self.deadlines[timer as usize];
        match delay {
            None => *deadline = Instant::NEVER,
            Some(delay) if *deadline == Instant::NEVER => *deadline = Instant(call.now().0 + delay),
            Some(_) => {}
        }
    }

    fn take_due(&mut self, call: &Call, timer: Timer) -> bool {
        let is_due = self.deadlines[timer as usize] <= call.now();
        if is_due {
            self.stop(timer);
        }
        is_due
    }

    pub fn take_sample(&mut self, seq: Seq) {
        self.sample.get_or_insert((seq, Instant::NEVER));
    }

    /// After a retransmission, nobody knows which copy is acknowledged.
    pub fn spoil_sample(&mut self) {
        self.sample = None;
    }

    /// A segment has come.
    pub fn hear(&mut self) {
        self.probes = 0;
        self.stop(Timer::KeepAlive);
    }

    /// The peer answers, though it takes nothing.
    pub fn forgive(&mut self) {
        self.retries = 0;
    }

    /// The peer has acknowledged more, up to `ack`.
    pub fn progress(&mut self, call: &Call, ack: Seq) {
        (self.retries, self.backoff, self.stalled) = (0, 0, Instant::NEVER);
        self.stop(Timer::Retransmit);
        if let Some((_, sent)) = self.sample.take_if(|(seq, _)| *seq < ack)
            && sent != Instant::NEVER
        {
            self.measure(call.now().0.saturating_sub(sent.0).clamp(1, MAX_TIMEOUT));
        }
    }

    fn measure(&mut self, time: u64) {
        (self.round_trip, self.variation) = match self.round_trip {
            0 => (time, time / 2),
            old => ((7 * old + time) / 8, (3 * self.variation + old.abs_diff(time)) / 4),
        };
        self.timeout = self.round_trip + MIN_TIMEOUT.max(4 * self.variation);
    }
}

impl Machine {
    fn seconds(&self, option: Number) -> u64 {
        self.options[option].max(0) as u64 * SECOND
    }

    /// Starts and stops timers to suit the state, and returns when the first is due.
    #[inline]
    pub fn arm(&mut self, call: &Call) -> Instant {
        let is_at_rest = self.state == State::Established
            && self.sender.queue.is_empty()
            && !self.sender.is_owed()
            && self.receiver.acknowledge == Urgency::None
            && !self.keeps_alive();
        if !is_at_rest {
            return self.arm_each(call);
        }
        self.clock.deadlines = [Instant::NEVER; _];
        Instant::NEVER
    }

    /// A local peer cannot vanish unnoticed.
    fn keeps_alive(&self) -> bool {
        self.distance == Distance::Remote && self.options.has(Switches::KEEP_ALIVE)
    }

    #[inline(never)]
    fn arm_each(&mut self, call: &Call) -> Instant {
        let (sender, state) = (&self.sender, self.state);
        if state == State::Closed {
            return Instant::NEVER;
        }
        let (is_owed, unsent) = (sender.is_owed(), sender.unsent());
        let is_corked = unsent > 0 && unsent < sender.max_segment && self.holds_tail();
        let is_waiting = is_owed || unsent > 0 && !is_corked;

        let silence = if self.clock.probes == 0 { Number::KeepIdle } else { Number::KeepInterval };
        let keep_alive =
            (self.keeps_alive() && !is_waiting && !state.is_over()).then(|| self.seconds(silence));
        let expiry = match state {
            State::TimeWait => Some(TIME_WAIT),
            State::FinWait2 if self.is_orphan => Some(self.seconds(Number::Linger2)),
            _ => None,
        };
        let clock = &mut self.clock;
        clock.run(call, Timer::Retransmit, is_waiting.then(|| clock.timeout()));
        clock.run(
            call,
            Timer::Acknowledge,
            (self.receiver.acknowledge != Urgency::None).then_some(ACKNOWLEDGE_DELAY),
        );
        clock.run(call, Timer::Cork, is_corked.then_some(CORK_DELAY));
        clock.run(call, Timer::KeepAlive, keep_alive);
        clock.run(call, Timer::Expiry, expiry);
        if is_waiting {
            clock.stalled = clock.stalled.min(call.now());
            if let Some((_, sent)) = &mut clock.sample {
                *sent = call.now().min(*sent);
            }
        }
        clock.deadlines.into_iter().fold(Instant::NEVER, Instant::min)
    }

    /// Acts on the timers that are due.
    pub fn expire(&mut self, call: &Call) {
        if self.clock.take_due(call, Timer::Acknowledge) {
            (self.receiver.acknowledge, self.receiver.is_interactive) = (Urgency::Now, false);
        }
        if self.clock.take_due(call, Timer::Cork) {
            self.sender.duty = Duty::Push;
        }
        if self.clock.take_due(call, Timer::Expiry) {
            self.end(call, None);
        }
        if self.clock.take_due(call, Timer::KeepAlive) && self.state != State::Closed {
            if i32::from(self.clock.probes) >= self.options[Number::KeepCount] {
                return self.abort(call, self.suspicion.or(Some(Error::TIMEDOUT)));
            }
            self.clock.probes += 1;
            self.sender.duty = Duty::Probe;
        }
        if self.clock.take_due(call, Timer::Retransmit) && self.state != State::Closed {
            self.time_out(call);
        }
    }

    fn time_out(&mut self, call: &Call) {
        let Self { clock, sender, .. } = self;
        let is_hopeless = match (self.state, self.options[Number::UserTimeout]) {
            (State::SynReceived, _) => clock.retries >= ANSWER_RETRIES,
            (_, limit @ 1..) => {
                call.now().since(clock.stalled) >= Duration::from_millis(limit as u64)
            }
            (State::SynSent, _) => i32::from(clock.retries) >= self.options[Number::SynCount],
            _ if self.is_orphan => clock.backoff >= ORPHAN_RETRIES,
            _ => clock.retries >= RETRIES,
        };
        if is_hopeless {
            return self.end(call, self.suspicion.or(Some(Error::TIMEDOUT)));
        }
        if sender.window > 0 && !sender.is_owed() {
            (sender.duty, sender.largest_window) = (Duty::Push, sender.window);
            return;
        }
        (clock.retries, clock.backoff) =
            (clock.retries.saturating_add(1), clock.backoff.saturating_add(1));
        if self.state.is_opening() {
            sender.next = sender.unacknowledged;
            return;
        }
        if sender.is_owed() {
            sender.congestion.time_out(sender.highest, sender.flight(), sender.max_segment);
            sender.next = sender.unacknowledged;
        }
        sender.duty =
            if sender.window == 0 && sender.unsent() > 0 { Duty::Probe } else { Duty::Push };
    }

    /// Whether `TCP_DEFER_ACCEPT` would still have a connection wait for data.
    pub fn is_deferred(&self, call: &Call) -> bool {
        let patience = Duration::from_nanos(self.seconds(Number::DeferAccept));
        !patience.is_zero()
            && self.clock.retries < ANSWER_RETRIES
            && call.now().since(self.clock.stalled) < patience
    }
}
