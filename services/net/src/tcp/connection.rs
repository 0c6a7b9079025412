//! A connection: the one lock of its end on this machine, or of both if both are here.
//!
//! Two local ends run the same protocol as any others, but hand each other segments that are never
//! written out, and whose data is passed on in the buffers that hold it.

use super::Flow;
use super::end::End;
use super::machine::{Machine, Payload, State};
use super::segment::{Flags, Segment};
use crate::Call;
use crate::counters::Counter;
use crate::memory::Shelf;
use crate::topology::{Hints, LOOPBACK};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};
use mortise_fallible::{Arc, Box};
use mortise_interfaces::links::HEADER_BYTES;
use mortise_service::{Error, Instant, Mutex, Result};

/// The most segments that two local ends exchange at one go. Timers see to any that remain.
const MAX_EXCHANGES: usize = 256;

pub struct Connection {
    ends: Mutex<Ends>,
    /// Its place among the timers, which their lock guards.
    pub place: AtomicUsize,
    /// Two local ends pass buffers to each other, so they share one.
    shelf: Shelf,
    /// For each end, whether it is local and in `TIME_WAIT`.
    gives_way: [AtomicBool; 2],
}

struct Ends {
    /// The second is the one that a local listener has made.
    sides: [Option<Box<End>>; 2],
    /// When the timers will look at it. Its own deadlines may have moved on since.
    scheduled: Instant,
}

/// A reference to one end of a connection.
#[derive(Clone)]
pub struct Grip {
    connection: Arc<Connection>,
    side: bool,
}

impl Grip {
    /// Makes a connection with the end that `make` gives, and sends its first segment. Packets that
    /// find it meanwhile wait for its lock.
    pub fn open(call: &Call, make: impl FnOnce(&Self) -> Result<Box<End>>) -> Result<Self> {
        let ends = Mutex::new(Ends { sides: [None, None], scheduled: Instant::NEVER });
        let connection = Connection {
            ends,
            place: usize::MAX.into(),
            shelf: call.net.memory.next_shelf(),
            gives_way: Default::default(),
        };
        let grip = Self { connection: Arc::new(connection)?, side: false };
        let mut ends = grip.connection.ends.lock(call.cx);
        ends.sides[0] = Some(make(&grip)?);
        grip.settle(call, &mut ends);
        drop(ends);
        Ok(grip)
    }

    pub fn shelf(&self) -> Shelf {
        self.connection.shelf
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.connection, &other.connection) && self.side == other.side
    }

    /// Whether a new connection may take its flow.
    pub fn gives_way(&self) -> bool {
        self.connection.gives_way[usize::from(self.side)].load(Relaxed)
    }

    pub fn give_way(&self) {
        self.connection.gives_way[usize::from(self.side)].store(true, Relaxed);
    }

    /// Runs `act` on the end. Nothing follows from what it changes until the next [`Grip::act`].
    /// It fails with `NOTCONN` if the end has gone, which one with a socket has not.
    #[inline]
    pub fn look<T>(&self, call: &Call, act: impl FnOnce(&mut End) -> Result<T>) -> Result<T> {
        let mut ends = self.connection.ends.lock(call.cx);
        act(ends.sides[usize::from(self.side)].as_mut().ok_or(Error::NOTCONN)?)
    }

    /// The same, followed by all that follows from it.
    #[inline]
    pub fn act<T>(&self, call: &Call, act: impl FnOnce(&mut End) -> Result<T>) -> Result<T> {
        let mut ends = self.connection.ends.lock(call.cx);
        let outcome = act(ends.sides[usize::from(self.side)].as_mut().ok_or(Error::NOTCONN)?);
        // A call that must wait has changed nothing, unless memory has run out.
        if outcome.as_ref().err() != Some(&Error::AGAIN) || ends.is_starved(self.side) {
            self.settle(call, &mut ends);
        }
        outcome
    }

    /// The same for `act` that reads, from which a segment seldom follows and a timer never.
    #[inline]
    pub fn read<T>(&self, call: &Call, act: impl FnOnce(&mut Machine) -> Result<T>) -> Result<T> {
        let mut ends = self.connection.ends.lock(call.cx);
        let end = ends.sides[usize::from(self.side)].as_mut().ok_or(Error::NOTCONN)?;
        let outcome = act(&mut end.machine);
        if end.machine.owes_acknowledgement() {
            self.settle(call, &mut ends);
        } else if outcome.as_ref().err() != Some(&Error::AGAIN) {
            end.publish(call);
        }
        outcome
    }

    /// Runs the timers of a connection that they have let go of.
    pub fn expire(call: &Call, connection: Arc<Connection>) {
        let grip = Self { connection, side: false };
        let mut ends = grip.connection.ends.lock(call.cx);
        ends.scheduled = Instant::NEVER;
        ends.sides.iter_mut().flatten().for_each(|end| end.machine.expire(call));
        grip.settle(call, &mut ends);
    }

    fn of_side(&self, side: bool) -> Self {
        Self { connection: self.connection.clone(), side }
    }

    /// Sends what there is to send, tells the waiters, sets the timers, and drops what is finished.
    fn settle(&self, call: &Call, ends: &mut Ends) {
        match &mut ends.sides {
            [Some(end), None] if !end.is_local() => end.transmit(call),
            _ => self.exchange(call, ends),
        }
        let mut deadline = Instant::NEVER;
        for (slot, side) in ends.sides.iter_mut().zip([false, true]) {
            let Some(end) = slot else { continue };
            if end.has_moved() {
                end.review(call, &self.of_side(side));
            }
            end.publish(call);
            deadline = deadline.min(end.machine.arm(call));
            slot.take_if(|end| end.machine.state == State::Closed && end.machine.is_orphan);
        }
        if deadline < ends.scheduled {
            self.schedule(call, ends, deadline);
        } else if ends.scheduled != Instant::NEVER && ends.sides.iter().all(Option::is_none) {
            call.unschedule(&self.connection);
        }
    }

    #[cold]
    fn schedule(&self, call: &Call, ends: &mut Ends, deadline: Instant) {
        if call.schedule(&self.connection, deadline).is_ok() {
            ends.scheduled = deadline;
        } else {
            let all = ends.sides.iter_mut().flatten();
            all.for_each(|end| end.machine.abort(call, Some(Error::NOBUFS)));
            self.settle(call, ends);
        }
    }

    /// Lets local ends answer each other in turn, until neither has more to say.
    fn exchange(&self, call: &Call, ends: &mut Ends) {
        let (mut side, mut silent, mut count, mut bytes) = (self.side, 0, 0, 0);
        while silent < 2 && count < MAX_EXCHANGES {
            let [first, second] = &mut ends.sides;
            let (from, to) = if side { (second, first) } else { (first, second) };
            (side, silent) = (!side, silent + 1);
            let Some(from) = from else { continue };
            let Some(segment) = from.machine.next_segment() else { continue };
            silent = 0;
            count += 1;
            if from.refresh_path(call) {
                bytes += HEADER_BYTES + from.header_bytes() + segment.length;
                self.hand_over(call, from, &segment, to, side);
            }
        }
        if count > 0
            && let Some(end) = ends.sides.iter().flatten().next()
        {
            end.path.device.count_looped(count, bytes);
            call.net.counters.add(Counter::TcpOutSegs, count);
            call.net.counters.add(Counter::TcpInSegs, count);
        }
    }

    /// Gives a segment to the end at `side`, which is made if the segment asks a listener for it.
    #[inline]
    fn hand_over(
        &self,
        call: &Call,
        from: &mut End,
        segment: &Segment,
        to: &mut Option<Box<End>>,
        side: bool,
    ) {
        if let Some(to) = to {
            let sender = &mut from.machine.sender;
            let before = sender.queue.len();
            let segment =
                if segment.length == 0 || segment.seq == sender.start { segment } else { return };
            to.receive(call, || self.of_side(side), segment, Payload::Queue(&mut sender.queue));
            sender.start += before - sender.queue.len();
        } else {
            *to = self.knock(call, from, segment, side);
        }
    }

    /// What becomes of a segment for a local end that does not exist.
    #[cold]
    fn knock(
        &self,
        call: &Call,
        from: &mut End,
        segment: &Segment,
        side: bool,
    ) -> Option<Box<End>> {
        let flow @ Flow { local, remote } = from.flow.reversed();
        if segment.is_request()
            && let Some(listener) = call.net.tcp.ports.find(call, local, remote, LOOPBACK)
        {
            let path = call
                .topology()
                .path(remote.address, Hints { source: Some(local.address), ..Default::default() });
            return path
                .and_then(|path| {
                    End::answer(call, &listener, &self.of_side(side), flow, path, segment)
                })
                .ok();
        }
        if !segment.has(Flags::RST) {
            call.count(Counter::TcpOutRsts);
        }
        from.machine.receive(call, &segment.refusal()?, Payload::Bytes(&[]));
        None
    }
}

impl Ends {
    fn is_starved(&self, side: bool) -> bool {
        self.sides[usize::from(side)].as_ref().is_some_and(|end| end.machine.sender.is_starved)
    }
}
