//! A ring's threads. They are started when needed, and end after a while without work.
//!
//! The *lead* is there while any request is parked. With `SQPOLL` it stays, and spins on the
//! submission queue for as long as that has lately been worth it. *Helpers* make slow calls.

use crate::abi::Notices;
use crate::engine::Engine;
use crate::queues::Lookout;
use crate::request::{Action, Id, Stage};
use crate::{Host, Outcome, Ring};
use core::time::Duration;
use mortise_fallible::VecDeque;
use mortise_service::programs::ThreadId;
use mortise_service::{Error, Instant, Result, Sequence};

/// The most helpers of one ring.
const MAX_HELPERS: usize = 16;
/// How long a worker stays without work.
const LINGER: Duration = Duration::from_secs(1);
/// The shortest spin, which is about what a sleep and a wake-up cost.
const LEAST_SPIN: Duration = Duration::from_micros(50);
/// How many looks a spinning lead takes before it lets other threads of its core run.
const LOOKS_PER_YIELD: u32 = 64;

#[derive(Default)]
pub struct Crew {
    /// A worker from another era has been dismissed.
    era: u64,
    /// When the lead will next look by itself, if there is one.
    lead: Option<Instant>,
    helpers: usize,
    /// How many of them are in a call.
    busy: usize,
    offered: VecDeque<Id>,
}

impl Crew {
    pub fn has_lead(&self) -> bool {
        self.lead.is_some()
    }

    pub fn withdraw(&mut self, id: Id) {
        self.offered.retain(|&offered| offered != id);
    }
}

/// A call that a helper makes without the lock.
struct Job<H: Host> {
    id: Id,
    call: H::Call,
    file: Option<H::File>,
}

impl<H: Host> Engine<'_, H> {
    fn hire(&self, is_lead: bool) -> Result<()> {
        let worker = Worker { ring: self.ring.join(), era: self.state.crew.era, is_lead };
        // Whoever hires is a user too, so this is not the last to leave.
        self.host.spawn(worker).inspect_err(|_| self.ring.leave(self.host.cx()))
    }

    pub fn hire_lead(&mut self) -> Result<()> {
        if !self.state.crew.has_lead() {
            self.hire(true)?;
            self.state.crew.lead = Some(Instant(0));
        }
        Ok(())
    }

    /// Wakes the lead if it would sleep past a request's time.
    #[inline]
    pub fn alert_lead(&mut self) {
        if let Some(next_look) = &mut self.state.crew.lead
            && self.state.waits.next_due() < *next_look
        {
            *next_look = Instant(0);
            self.state.waits.wake_lead();
        }
    }

    /// Leaves a call to a helper. The lead is there to cancel it if the ring is closed.
    pub fn offer(&mut self, id: Id) -> Result<()> {
        self.hire_lead()?;
        self.state.crew.offered.reserve(1)?;
        let Crew { helpers, busy, ref offered, .. } = self.state.crew;
        if busy + offered.len() >= helpers && helpers < MAX_HELPERS {
            match self.hire(false) {
                Ok(()) => self.state.crew.helpers += 1,
                Err(error) if helpers == 0 => return Err(error),
                Err(_) => {}
            }
        }
        self.state.crew.offered.push_back(id)?;
        self.state.requests[id].stage = Stage::Offered;
        self.ring.sound(self.host.cx(), self.ring.bells().helpers);
        Ok(())
    }

    /// Sends away the workers of a ring that has no requests.
    pub fn dismiss_crew(&mut self) {
        self.state.crew = Crew { era: self.state.crew.era + 1, ..Crew::default() };
        self.state.waits.wake_lead();
        self.ring.sound(self.host.cx(), self.ring.bells().helpers);
    }

    fn take_job(&mut self) -> Option<Job<H>> {
        let id = self.state.crew.offered.pop_front()?;
        let request = &mut self.state.requests[id];
        let helper = ThreadId(self.host.cx().caller.thread);
        request.stage = Stage::Running { helper, is_cancelled: false };
        self.state.crew.busy += 1;
        let Action::Call { call, .. } = &mut request.action else { return None };
        Some(Job { id, call: call.take()?, file: request.file.clone() })
    }

    fn return_job(&mut self, Job { id, call, file }: Job<H>, outcome: Result<Outcome<H::File>>) {
        self.release(file);
        self.state.crew.busy -= 1;
        let request = &mut self.state.requests[id];
        let is_cancelled = matches!(request.stage, Stage::Running { is_cancelled: true, .. });
        request.stage = Stage::Queued;
        if let Action::Call { call: place, .. } = &mut request.action {
            *place = Some(call);
        }
        let turn = match outcome {
            Err(Error::INTR) if is_cancelled => Err(Error::INTR),
            // The interruption was for the program: a stop, or its end.
            Err(Error::INTR) => self.offer(id).and(Ok(None)),
            outcome => self.judge(id, outcome),
        };
        let is_cut = is_cancelled && matches!(turn, Ok(None));
        self.conclude(id, if is_cut { Err(Error::CANCELED) } else { turn });
    }

    /// Has a worker that must end take all requests with it, since its program is ending or the
    /// ring is closed.
    fn wind_up(&mut self) {
        self.cancel_all();
        // The program may have unmapped the queues.
        let _ = self.settle();
        self.ring.sound(self.host.cx(), self.ring.bells().program);
    }
}

/// What a new thread of a ring is to do.
pub struct Worker<H: Host> {
    ring: Ring<H>,
    era: u64,
    is_lead: bool,
}

/// What the lead found at one look.
struct Look {
    has_submitted: bool,
    lookout: Lookout,
    due: Instant,
}

impl<H: Host> Worker<H> {
    /// The ring that it works for.
    pub fn ring(&self) -> &Ring<H> {
        &self.ring
    }

    /// Whether it watches the submission queue.
    pub fn polls(&self) -> bool {
        self.is_lead && self.ring.is_polled()
    }

    /// The body of the thread.
    pub fn run(self, host: &mut H) {
        if self.is_lead {
            self.lead(host)
        } else {
            self.help(host)
        }
        self.ring.leave(host.cx());
    }

    /// Runs `act` under the lock, unless this worker has to end.
    fn at_work<T>(
        &self,
        host: &mut H,
        act: impl FnOnce(&mut Engine<'_, H>) -> Option<T>,
    ) -> Option<T> {
        let must_end = host.heed().is_break() || self.ring.is_closed();
        self.ring.locked(host, |engine| {
            if engine.state.crew.era != self.era {
                return None;
            }
            let outcome = if must_end { None } else { act(engine) };
            match outcome {
                None if self.is_lead => engine.state.crew.lead = None,
                None => engine.state.crew.helpers -= 1,
                Some(_) => {}
            }
            if must_end {
                engine.wind_up();
            }
            outcome
        })
    }

    fn lead(&self, host: &mut H) {
        let (bell, most_spin) = (self.ring.bells().lead, self.ring.geometry().idle);
        let (mut spin, mut last_work, mut is_drowsy) = (most_spin, host.now(), false);
        loop {
            let seen = host.sequence(bell);
            let Some(look) = self.look(host, is_drowsy, &mut last_work) else { return };
            if !self.polls() || (is_drowsy && !look.has_submitted) {
                // Whatever ends the sleep, the next look deals with it.
                let _ = host.sleep(bell, seen, look.due);
                continue;
            }
            let now = host.now();
            if look.has_submitted && is_drowsy {
                // A spin twice as long as this pause will catch the next like it.
                let pause = now.since(last_work);
                spin = if pause < most_spin { spin.max(2 * pause) } else { spin / 4 };
                spin = spin.clamp(LEAST_SPIN, most_spin);
            }
            if look.has_submitted {
                last_work = now;
            }
            is_drowsy = !self.spin(host, &look, seen, last_work + spin);
        }
    }

    /// Does all that the lead has to. If it `is_drowsy`, the program is first told to wake it.
    fn look(&self, host: &mut H, is_drowsy: bool, last_work: &mut Instant) -> Option<Look> {
        self.at_work(host, |engine| {
            engine.state.crew.lead = Some(Instant(0));
            let mut has_submitted = false;
            // A program that has spoilt its queues finds out when it enters.
            if self.polls() {
                let _ = engine.state.queues.notify(engine.host, Notices::NEED_WAKEUP, is_drowsy);
                has_submitted = engine.submit(u32::MAX).is_ok_and(|count| count != 0);
                let stays_drowsy = is_drowsy && !has_submitted;
                let _ = engine.state.queues.notify(engine.host, Notices::NEED_WAKEUP, stays_drowsy);
            }
            engine.revisit();
            let _ = engine.settle();
            let mut due = engine.state.waits.next_due();
            if !self.polls() {
                let now = engine.host.now();
                match engine.state.requests.len() {
                    0 if now >= *last_work + LINGER => return None,
                    0 => due = *last_work + LINGER,
                    _ => (*last_work, due) = (now, due.min(now + LINGER)),
                }
            }
            engine.state.crew.lead = Some(due);
            Some(Look { has_submitted, lookout: engine.state.queues.lookout(), due })
        })
    }

    /// Spins until there is reason for another look, or returns false at `limit`.
    fn spin(&self, host: &mut H, look: &Look, seen: Sequence, limit: Instant) -> bool {
        loop {
            for _ in 0..if host.can_spin() { LOOKS_PER_YIELD } else { 0 } {
                if look.lookout.has_news(host) || host.sequence(self.ring.bells().lead) != seen {
                    return true;
                }
                core::hint::spin_loop();
            }
            host.yield_now();
            let now = host.now();
            if now >= look.due || look.lookout.has_news(host) || host.heed().is_break() {
                return true;
            }
            if now >= limit || !host.can_spin() {
                return false;
            }
        }
    }

    fn help(&self, host: &mut H) {
        let (bell, mut last_work) = (self.ring.bells().helpers, host.now());
        loop {
            let seen = host.sequence(bell);
            let is_tired = host.now() >= last_work + LINGER;
            let found = self.at_work(host, |engine| {
                Some(engine.take_job()).filter(|job| job.is_some() || !is_tired)
            });
            match found {
                None => return,
                Some(None) => drop(host.sleep(bell, seen, last_work + LINGER)),
                Some(Some(mut job)) => {
                    let outcome = host.attempt(&mut job.call, job.file.as_ref());
                    self.ring.locked(host, |engine| {
                        engine.return_job(job, outcome);
                        // A program that has spoilt its queues finds out when it enters.
                        let _ = engine.settle();
                    });
                    last_work = host.now();
                }
            }
        }
    }
}
