//! A ring, as the threads that enter it see it.

use crate::abi::{EXPIRED, EnterFlags, SetupFlags};
use crate::engine::{Engine, State};
use crate::waits::Waits;
use crate::{Geometry, Host, Place};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};
use mortise_fallible::{Arc, Box};
use mortise_service::programs::PollList;
use mortise_service::{Context, Error, Instant, Mutex, Readiness, Result, Token};

/// The most requests that a ring holds, with the completions that wait for room in its queue.
/// Beyond that, submitting gives `BUSY`.
pub const MAX_BACKLOG: usize = 1 << 16;

/// The tokens through which a ring wakes threads. Their readiness means nothing.
#[derive(Clone, Copy)]
pub struct Bells {
    /// For those who wait for completions, or for room to submit.
    pub program: Token,
    /// For the lead worker. The ring's poll list publishes through it.
    pub lead: Token,
    /// For the helpers.
    pub helpers: Token,
}

struct Shared<H: Host> {
    geometry: Geometry,
    bells: Bells,
    /// The thread that made it.
    maker: u32,
    is_closed: AtomicBool,
    /// One until it is closed, and one for each worker.
    users: AtomicUsize,
    state: Mutex<State<H>>,
    /// It may own the bells, which must outlast the poll list.
    fixture: H::Fixture,
}

/// A pair of queues, and the requests between them. One of its clones must be closed.
pub struct Ring<H: Host>(Arc<Shared<H>>);

impl<H: Host> Clone for Ring<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H: Host> Ring<H> {
    /// Makes a ring whose memory starts with [`Geometry::header`] and is otherwise zeros. If that
    /// fails, the memory is the caller's to free.
    pub fn new(
        host: &H,
        geometry: Geometry,
        bells: Bells,
        list: Box<dyn PollList>,
        fixture: H::Fixture,
    ) -> Result<Self> {
        let place = Place { owner: host.owner(), address: 0 };
        let ring = Self(Arc::new(Shared {
            geometry,
            bells,
            maker: host.cx().caller.thread,
            is_closed: AtomicBool::new(false),
            users: AtomicUsize::new(1),
            state: Mutex::new(State::new(geometry, place, Waits::new(list)?)),
            fixture,
        })?);
        let address = host.map(ring.fixture())?;
        ring.0.state.lock(host.cx()).queues.address = address;
        Ok(ring)
    }

    /// Starts the worker that watches the submission queue, if the ring is to have one.
    pub fn start(&self, host: &mut H) -> Result<()> {
        if self.is_polled() { self.locked(host, |engine| engine.hire_lead()) } else { Ok(()) }
    }

    /// What was asked of it.
    pub fn geometry(&self) -> &Geometry {
        &self.0.geometry
    }

    /// What the system keeps for it.
    pub fn fixture(&self) -> &H::Fixture {
        &self.0.fixture
    }

    /// Its tokens.
    pub fn bells(&self) -> Bells {
        self.0.bells
    }

    /// Whether it has `SQPOLL`.
    pub fn is_polled(&self) -> bool {
        self.geometry().flags.contains(SetupFlags::SQPOLL)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.is_closed.load(Acquire)
    }

    /// It takes the lock, unless the ring is being closed: a thread that misses that change of a
    /// token has read the token after the ring was marked.
    pub(crate) fn sound(&self, cx: &Context, bell: Token) {
        cx.publish(bell, Readiness::empty());
    }

    #[inline]
    pub(crate) fn locked<T>(&self, host: &mut H, act: impl FnOnce(&mut Engine<'_, H>) -> T) -> T {
        let cx = *host.cx();
        act(&mut Engine { ring: self, state: &mut self.0.state.lock(&cx), host })
    }

    /// The same, for a thread that may be of another program than the last to enter. The ring moves
    /// to that program if it is idle, and otherwise the error is `EXIST`.
    #[inline]
    fn entered<T>(
        &self,
        host: &mut H,
        act: impl FnOnce(&mut Engine<'_, H>) -> Result<T>,
    ) -> Result<T> {
        self.locked(host, |engine| {
            if engine.state.owner != engine.host.owner() {
                engine.move_here()?;
            }
            act(engine)
        })
    }

    fn check_issuer(&self, host: &H) -> Result<()> {
        let is_single = self.geometry().flags.contains(SetupFlags::SINGLE_ISSUER);
        let is_other = is_single && !self.is_polled() && host.cx().caller.thread != self.0.maker;
        if is_other { Err(Error::EXIST) } else { Ok(()) }
    }

    /// The first half of `io_uring_enter`: submits up to `count` requests, and returns how many.
    pub fn submit(&self, host: &mut H, count: u32, flags: EnterFlags) -> Result<u32> {
        if self.is_polled() {
            return self.prod(host, flags).and(Ok(count));
        }
        if count == 0 {
            return Ok(0);
        }
        self.check_issuer(host)?;
        self.entered(host, |engine| {
            let submitted = engine.submit(count);
            engine.settle().and(submitted)
        })
    }

    fn prod(&self, host: &mut H, flags: EnterFlags) -> Result<()> {
        if flags.contains(EnterFlags::SQ_WAKEUP) {
            self.locked(host, |engine| engine.state.waits.wake_lead());
        }
        loop {
            let seen = host.sequence(self.bells().program);
            let is_full = self.locked(host, |engine| match engine.state.crew.has_lead() {
                false => Err(Error::OWNERDEAD),
                true if engine.state.owner != engine.host.owner() => Err(Error::EXIST),
                true if !flags.contains(EnterFlags::SQ_WAIT) => Ok(false),
                true => {
                    Ok(engine.state.queues.submitted(engine.host)? == self.geometry().submissions)
                }
            })?;
            if !is_full {
                return Ok(());
            }
            host.sleep(self.bells().program, seen, Instant::NEVER)?;
        }
    }

    /// The second half: waits until the queue has `least` completions, or a time-out request ends.
    /// If the wait is cut short while the queue is empty, it fails with [`EXPIRED`] or as
    /// [`Host::sleep`] does.
    pub fn wait(&self, host: &mut H, least: u32, deadline: Instant) -> Result<()> {
        let least = least.min(self.geometry().completions);
        let (mut first_timeouts, mut slept) = (None, Ok(()));
        loop {
            let seen = host.sequence(self.bells().program);
            let (unread, has_timed_out) = self.entered(host, |engine| {
                let before = *first_timeouts.get_or_insert(engine.state.timeouts);
                engine.revisit();
                engine.settle()?;
                Ok((engine.state.queues.unread(engine.host)?, engine.state.timeouts != before))
            })?;
            if unread >= least || has_timed_out || (slept.is_err() && unread != 0) {
                return Ok(());
            }
            slept.map_err(|error| if error == Error::TIMEDOUT { EXPIRED } else { error })?;
            slept = host.sleep(self.bells().program, seen, deadline);
        }
    }

    /// Serves `io_uring_register`.
    pub fn register(&self, host: &mut H, opcode: u32, argument: u64, count: u32) -> Result<u32> {
        self.check_issuer(host)?;
        self.locked(host, |engine| {
            engine.state.registry.serve(engine.host, self.fixture(), opcode, argument, count)
        })
    }

    /// Has every request cancelled and every file released. Nobody may enter after this.
    pub fn close(&self, cx: &Context) {
        self.0.is_closed.store(true, Release);
        self.sound(cx, self.bells().lead);
        self.sound(cx, self.bells().helpers);
        self.leave(cx);
    }

    /// Another reference, which must end in [`Ring::leave`].
    pub(crate) fn join(&self) -> Self {
        self.0.users.fetch_add(1, Relaxed);
        self.clone()
    }

    /// The last to leave takes the ring apart. No request outlasts the workers.
    pub(crate) fn leave(&self, cx: &Context) {
        if self.0.users.fetch_sub(1, AcqRel) == 1 {
            let mut state = self.0.state.lock(cx);
            state.registry.release(self.fixture(), cx);
            H::unmap(self.fixture(), cx, state.place());
            H::dismantle(self.fixture(), cx);
        }
    }
}

impl<H: Host> Engine<'_, H> {
    #[cold]
    fn move_here(&mut self) -> Result<()> {
        if self.state.requests.len() != 0 || self.ring.is_polled() {
            return Err(Error::EXIST);
        }
        let address = self.host.map(self.ring.fixture())?;
        H::unmap(self.ring.fixture(), self.host.cx(), self.state.place());
        (self.state.owner, self.state.queues.address) = (self.host.owner(), address);
        self.dismiss_crew();
        Ok(())
    }
}
