//! The connections that have a deadline, in a binary heap.
//!
//! A connection comes here only when its deadline moves earlier. One that has moved later is found
//! out when the old one passes, so a busy connection costs one visit for each time-out's length.

use super::connection::{Connection, Grip};
use crate::Call;
use core::sync::atomic::Ordering::Relaxed;
use mortise_fallible::{Arc, Vec};
use mortise_service::{Instant, Result};

/// Deadlines are rounded up to a multiple of this many nanoseconds, so that one wake serves many.
const GRAIN: u64 = 4_000_000;

#[derive(Default)]
pub struct Timers(Vec<(Instant, Arc<Connection>)>);

impl Timers {
    fn swap(&mut self, a: usize, b: usize) {
        self.0.swap(a, b);
        for place in [a, b] {
            self.0[place].1.place.store(place, Relaxed);
        }
    }

    /// Moves the entry at `place` to where its deadline belongs.
    fn sift(&mut self, mut place: usize) {
        while place > 0 && self.0[place].0 < self.0[(place - 1) / 2].0 {
            self.swap(place, (place - 1) / 2);
            place = (place - 1) / 2;
        }
        while let Some(child) =
            (2 * place + 1..self.0.len()).take(2).min_by_key(|&child| self.0[child].0)
            && self.0[child].0 < self.0[place].0
        {
            self.swap(place, child);
            place = child;
        }
    }

    fn remove(&mut self, place: usize) -> Option<Arc<Connection>> {
        let last = self.0.len().checked_sub(1).filter(|&last| place <= last)?;
        self.swap(place, last);
        let (_, connection) = self.0.pop()?;
        connection.place.store(usize::MAX, Relaxed);
        if place < last {
            self.sift(place);
        }
        Some(connection)
    }

    fn first(&self) -> Instant {
        self.0.first().map_or(Instant::NEVER, |(deadline, _)| *deadline)
    }
}

impl Call<'_> {
    pub(super) fn schedule(&self, connection: &Arc<Connection>, deadline: Instant) -> Result<()> {
        let deadline = Instant(deadline.0.next_multiple_of(GRAIN));
        let mut timers = self.net.tcp.timers.lock(self.cx);
        let place = connection.place.load(Relaxed).min(timers.0.len());
        match timers.0.get_mut(place) {
            Some(entry) => entry.0 = deadline,
            None => timers.0.push((deadline, connection.clone()))?,
        }
        connection.place.store(place, Relaxed);
        timers.sift(place);
        drop(timers);
        self.net.alarm.set(self, deadline);
        Ok(())
    }

    pub(super) fn unschedule(&self, connection: &Connection) {
        let mut timers = self.net.tcp.timers.lock(self.cx);
        timers.remove(connection.place.load(Relaxed));
    }

    pub(crate) fn expire_connections(&self) {
        loop {
            let mut timers = self.net.tcp.timers.lock(self.cx);
            if timers.first() > self.now() {
                return self.net.alarm.keep(timers.first());
            }
            let connection = timers.remove(0);
            drop(timers);
            connection.into_iter().for_each(|connection| Grip::expire(self, connection));
        }
    }
}
