//! The life of a request: its place in a chain, its attempts, and its end.
//!
//! Room for a request and for its last completion is reserved before it is taken from the queue, so
//! nothing after that can lose it. Chains are followed in a loop, never by recursion.

use crate::abi::{Completion, EXPIRED, Notices, RequestFlags, SetupFlags, Submission};
use crate::queues::{BATCH, Queues};
use crate::registry::Registry;
use crate::request::{Action, Control, Destination, Id, Stage, Table, Target};
use crate::shortcut::Recent;
use crate::waits::Waits;
use crate::workers::Crew;
use crate::{Geometry, Host, MAX_BACKLOG, Manner, Outcome, Place, Ring, decode};
use core::ops::ControlFlow;
use mortise_fallible::{Vec, VecDeque};
use mortise_service::{Error, Instant, Result};

/// `POLLERR`, `POLLHUP`, `POLLNVAL` and `POLLRDHUP`, which end a wait whether or not it is for them.
const UNASKED_EVENTS: u32 = 0x2038;
const LINKS: RequestFlags = RequestFlags::LINK.union(RequestFlags::HARD_LINK);

/// What a ring's lock guards.
pub struct State<H: Host> {
    pub owner: H::Owner,
    pub queues: Queues,
    pub registry: Registry<H>,
    pub requests: Table<H>,
    pub waits: Waits,
    pub crew: Crew,
    /// Completions that have not been posted, for now or for lack of room.
    pub results: Vec<Completion>,
    /// How many completions there have been, but for those of time-outs.
    pub completed: u64,
    /// How many time-outs have ended.
    pub timeouts: u64,
    /// The time-outs that end when `completed` reaches the number beside them.
    pub counted: Vec<(u64, Id)>,
    /// Requests whose turn has come. It has room for all.
    ready: VecDeque<Id>,
    /// Chains that a drain holds back, each with whether it is one. It has room for all.
    held: VecDeque<(Id, bool)>,
    /// How many chains have started and not ended.
    active: usize,
    /// Whether the latest to start was a drain.
    is_draining: bool,
}

impl<H: Host> State<H> {
    pub fn new(geometry: Geometry, place: Place<H::Owner>, waits: Waits) -> Self {
        Self {
            owner: place.owner,
            queues: Queues::new(geometry, place.address),
            registry: Registry::new(),
            requests: Table::new(),
            waits,
            crew: Crew::default(),
            results: Vec::new(),
            completed: 0,
            timeouts: 0,
            counted: Vec::new(),
            ready: VecDeque::new(),
            held: VecDeque::new(),
            active: 0,
            is_draining: false,
        }
    }

    pub fn place(&self) -> Place<H::Owner> {
        Place { owner: self.owner, address: self.queues.address }
    }

    /// Whether a drain keeps new requests waiting.
    fn holds_back(&self) -> bool {
        self.is_draining || !self.held.is_empty()
    }

    fn reserve(&mut self, count: usize) -> Result<()> {
        let all = self.requests.len() + count;
        if all + self.results.len() > MAX_BACKLOG {
            return Err(Error::BUSY);
        }
        self.requests.reserve(count)?;
        self.results.reserve(all)?;
        self.ready.reserve(all)?;
        Ok(self.held.reserve(all - self.held.len())?)
    }
}

/// How a request ended.
#[derive(Clone, Copy)]
pub struct End {
    pub result: i32,
    /// Whether the rest of its chain may run.
    is_success: bool,
}

impl From<i32> for End {
    fn from(result: i32) -> Self {
        Self { result, is_success: true }
    }
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self { result: -i32::from(error.errno()), is_success: false }
    }
}

/// What a turn came to: the request's end, or `None` if it waits.
pub type Turn = Result<Option<End>>;

/// A chain that is being read from the queue.
struct Chain {
    first: Id,
    last: Id,
    is_drain: bool,
    is_malformed: bool,
}

/// A locked ring, and the thread that has locked it.
pub struct Engine<'a, H: Host> {
    pub ring: &'a Ring<H>,
    pub state: &'a mut State<H>,
    pub host: &'a mut H,
}

impl<H: Host> Engine<'_, H> {
    /// Takes up to `most` requests from the queue and starts them. It returns how many.
    pub fn submit(&mut self, most: u32) -> Result<u32> {
        let wanted = self.state.queues.submitted(self.host)?.min(most);
        if wanted == 0 {
            return Ok(0);
        }
        let (mut taken, mut chain, mut recent) = (0, None, Recent::NONE);
        let outcome = self.take(wanted, &mut taken, &mut chain, &mut recent);
        self.release(recent.file);
        chain.into_iter().for_each(|chain| self.admit(chain));
        if taken == 0 { outcome.and(Ok(0)) } else { Ok(taken) }
    }

    fn take(
        &mut self,
        wanted: u32,
        taken: &mut u32,
        chain: &mut Option<Chain>,
        recent: &mut Recent<H::File>,
    ) -> Result<()> {
        let takes_all = self.ring.geometry().flags.contains(SetupFlags::SUBMIT_ALL);
        let mut batch = [Submission::default(); BATCH];
        while *taken < wanted {
            let room = BATCH.min((wanted - *taken) as usize);
            self.state.reserve(room)?;
            let submissions = self.state.queues.peek(self.host, &mut batch[..room])?;
            if submissions.is_empty() {
                break;
            }
            let (mut is_alone, mut last) = (chain.is_none() && !self.state.holds_back(), None);
            for (index, submission) in submissions.iter().enumerate() {
                if is_alone && let Some(result) = self.shortcut(submission, recent) {
                    let completion = Completion { tag: submission.tag, result, flags: 0 };
                    self.state
                        .results
                        .push(completion)
                        .expect("there is room for each request's last");
                    self.state.completed += 1;
                    continue;
                }
                // The request may change what a descriptor names.
                self.release(recent.file.take());
                if self.enlist(chain, submission).is_break() && !takes_all {
                    last = Some(index);
                    break;
                }
                is_alone = chain.is_none() && !self.state.holds_back();
            }
            let count = last.map_or(submissions.len(), |last| last + 1) as u32;
            self.state.queues.consume(count);
            *taken += count;
            if last.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// Adds a request to `chain`, and admits that if it is complete. It breaks if the request that
    /// completes it is malformed.
    #[inline(never)]
    fn enlist(&mut self, chain: &mut Option<Chain>, submission: &Submission) -> ControlFlow<()> {
        let is_malformed = self.append(chain, submission);
        let Some(whole) = chain.take_if(|_| submission.flags & LINKS.bits() == 0) else {
            return ControlFlow::Continue(());
        };
        self.admit(whole);
        if is_malformed { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// Adds a request to `chain`, and says whether it is malformed.
    #[inline]
    fn append(&mut self, chain: &mut Option<Chain>, submission: &Submission) -> bool {
        let State { requests, registry, .. } = &mut *self.state;
        let id = requests.insert(decode::request(self.host, registry, submission));
        let last = chain.as_ref().map(|chain| chain.last);
        let chain = chain.get_or_insert(Chain {
            first: id,
            last: id,
            is_drain: false,
            is_malformed: false,
        });
        let guarded = last.filter(|&last| requests[last].guard.is_none());
        let (mut is_guard, request) = (false, &mut requests[id]);
        if let Action::Control(control @ Control::Guard { .. }) = &mut request.action {
            match (control, guarded) {
                (Control::Guard { of, .. }, Some(_)) => (*of, is_guard) = (guarded, true),
                (control, _) => *control = Control::Refused(Error::INVAL),
            }
        }
        let is_malformed = matches!(request.action, Action::Control(Control::Refused(_)));
        chain.is_malformed |= is_malformed;
        chain.is_drain |= request.flags.contains(RequestFlags::DRAIN);
        match last {
            Some(last) if is_guard => requests[last].guard = Some(id),
            Some(last) => (requests[last].next, chain.last) = (Some(id), id),
            None => {}
        }
        is_malformed
    }

    #[inline]
    fn admit(&mut self, Chain { first, is_drain, is_malformed, .. }: Chain) {
        let state = &mut *self.state;
        if is_malformed {
            return self.abandon(Some(first), false);
        }
        if is_drain || state.holds_back() {
            state.held.push_back((first, is_drain)).expect("there is room for all");
            self.release_held();
        } else {
            state.active += 1;
            self.turn(first);
        }
        self.run_ready();
    }

    /// Starts the chains that no drain holds back any longer.
    fn release_held(&mut self) {
        let state = &mut *self.state;
        state.is_draining &= state.active != 0;
        while let Some(&(first, is_drain)) = state.held.front()
            && (state.active == 0 || !(is_drain || state.is_draining))
        {
            state.held.pop_front();
            (state.active, state.is_draining) = (state.active + 1, is_drain);
            state.ready.push_back(first).expect("there is room for all");
        }
    }

    /// Ends every request that has not started.
    pub fn abandon_queued(&mut self) {
        while let Some((first, _)) = self.state.held.pop_front() {
            self.abandon(Some(first), false);
        }
        while let Some(id) = self.state.ready.pop_front() {
            self.abandon(Some(id), false);
            self.state.active -= 1;
        }
    }

    #[inline]
    fn run_ready(&mut self) {
        while let Some(id) = self.state.ready.pop_front() {
            self.turn(id);
        }
    }

    /// Gives a turn to each parked request that has been woken.
    pub fn revisit(&mut self) {
        if self.state.requests.len() == 0 {
            return;
        }
        let now = self.host.now();
        for _ in 0..self.state.waits.capacity() {
            let Some(id) = self.state.waits.woken(now) else { break };
            self.unpark(id);
            match self.state.requests[id].action {
                Action::Control(Control::Timeout { expiry_succeeds, .. }) => {
                    self.finish(id, End { is_success: expiry_succeeds, ..EXPIRED.into() });
                }
                Action::Control(Control::Guard { of, .. }) => self.expire_guard(id, of),
                _ => self.turn(id),
            }
        }
    }

    #[inline]
    pub fn unpark(&mut self, id: Id) {
        let request = &mut self.state.requests[id];
        self.state.waits.clear(&mut request.wait, id);
        request.stage = Stage::Queued;
    }

    #[inline]
    pub fn turn(&mut self, id: Id) {
        let turn = self.act(id);
        self.conclude(id, turn);
    }

    #[inline]
    pub fn conclude(&mut self, id: Id, turn: Turn) {
        match turn {
            Ok(Some(end)) => self.finish(id, end),
            Ok(None) => self.start_guard(id),
            Err(error) => self.finish(id, error.into()),
        }
    }

    #[inline]
    fn act(&mut self, id: Id) -> Turn {
        let request = &mut self.state.requests[id];
        if let Some(target) = request.target.take() {
            request.file = Some(match target {
                Target::Descriptor(fd) => self.host.file(fd)?,
                Target::Registered(index) => self.state.registry.file(index)?,
            });
        }
        match request.action {
            Action::Control(Control::Nothing) => Ok(Some(0.into())),
            Action::Control(control) => self.control(id, control),
            Action::Call { manner, .. }
                if manner == Manner::Slow || request.flags.contains(RequestFlags::ASYNC) =>
            {
                request.flags.remove(RequestFlags::ASYNC);
                self.offer(id).and(Ok(None))
            }
            Action::Call { .. } => {
                let outcome = self.attempt(id);
                self.judge(id, outcome)
            }
        }
    }

    #[inline]
    fn attempt(&mut self, id: Id) -> Result<Outcome<H::File>> {
        let request = &mut self.state.requests[id];
        let Action::Call { call: Some(call), .. } = &mut request.action else {
            unreachable!("only a call that no helper has is attempted");
        };
        self.host.attempt(call, request.file.as_ref())
    }

    /// Goes on from the outcome of an attempt at a call.
    #[inline]
    pub fn judge(&mut self, id: Id, outcome: Result<Outcome<H::File>>) -> Turn {
        match (outcome, &self.state.requests[id].action) {
            (Ok(Outcome::Whole(result)), _) => Ok(Some(result.into())),
            (outcome, &Action::Call { manner, destination, .. }) => {
                self.persist(id, outcome, manner, destination)
            }
            (_, Action::Control(_)) => unreachable!("only a call is attempted"),
        }
    }

    fn persist(
        &mut self,
        id: Id,
        mut outcome: Result<Outcome<H::File>>,
        manner: Manner,
        destination: Destination,
    ) -> Turn {
        // Tokens that were read before an attempt announce every change after it.
        let mut is_watched = false;
        loop {
            match (outcome.and_then(|outcome| self.deliver(outcome, destination)), manner) {
                (Ok(end), Manner::Repeated(_)) if self.report(id, end.result) => {}
                (Err(Error::AGAIN), Manner::Patient(events) | Manner::Repeated(events)) => {
                    if is_watched || self.watch(id, events)? == 0 {
                        let can_end = self.state.requests[id].wait.is_set();
                        return if can_end { self.park(id) } else { Err(Error::AGAIN) };
                    }
                    is_watched = true;
                }
                (end, _) => return end.map(Some),
            }
            outcome = self.attempt(id);
        }
    }

    /// Puts a new file where it belongs.
    fn deliver(&mut self, outcome: Outcome<H::File>, destination: Destination) -> Result<End> {
        let (file, closes_on_exec) = match outcome {
            Outcome::Whole(result) => return Ok(result.into()),
            Outcome::Short(result) => return Ok(End { result, is_success: false }),
            Outcome::Opened(file, closes_on_exec) => (file, closes_on_exec),
        };
        let registry = &mut self.state.registry;
        let placed = match destination {
            Destination::Descriptor => {
                self.host.install(&file, closes_on_exec).map(|fd| (fd, None))
            }
            _ if closes_on_exec => Err(Error::INVAL),
            Destination::Slot(index) => registry.replace(index, Some(&file)).map(|old| (0, old)),
            Destination::AnySlot => registry
                .free_slot()
                .and_then(|index| Ok((index as i32, registry.replace(index, Some(&file))?))),
        };
        self.release(Some(file));
        let (result, old) = placed?;
        self.release(old);
        Ok(result.into())
    }

    #[inline]
    pub fn release(&self, file: Option<H::File>) {
        file.into_iter().for_each(|file| H::release(self.ring.fixture(), self.host.cx(), file));
    }

    /// Has a request woken when its file changes, and returns those of `events` that it has now.
    pub fn watch(&mut self, id: Id, events: u32) -> Result<u32> {
        let State { requests, waits, .. } = &mut *self.state;
        let request = &mut requests[id];
        let (file, wait) = (request.file.as_ref().ok_or(Error::BADF)?, &mut request.wait);
        let (found, due) = self.host.watch(file, |token, seen| waits.arm(wait, id, token, seen))?;
        waits.book(wait, id, due).and(Ok(found & (events | UNASKED_EVENTS)))
    }

    pub fn park(&mut self, id: Id) -> Turn {
        self.hire_lead()?;
        self.state.requests[id].stage = Stage::Parked;
        Ok(None)
    }

    /// Parks a request until `due`.
    pub fn park_until(&mut self, id: Id, due: Instant) -> Turn {
        self.state.waits.book(&mut self.state.requests[id].wait, id, due)?;
        self.park(id)
    }

    /// Gives a request a completion that is not its last. As on Linux, a program that has stopped
    /// taking them gets no more.
    pub fn report(&mut self, id: Id, result: i32) -> bool {
        let State { requests, results, queues, completed, .. } = &mut *self.state;
        let completion = Completion { tag: requests[id].tag, result, flags: Completion::MORE };
        let size = self.ring.geometry().completions as usize;
        let has_room =
            queues.unread(self.host).is_ok_and(|unread| unread as usize + results.len() < size);
        let is_reported =
            has_room && results.reserve(requests.len() + 1).and(results.push(completion)).is_ok();
        *completed += u64::from(is_reported);
        is_reported
    }

    /// Ends a request that has started, and lets its chain go on or ends that too.
    #[inline]
    pub fn finish(&mut self, id: Id, end: End) {
        let request = &self.state.requests[id];
        let (flags, next) = (request.flags, request.next);
        let skips = flags.contains(RequestFlags::SKIP_SUCCESS);
        self.retire(id, Some(end.result).filter(|_| !(skips && end.is_success)));
        match next {
            Some(next) if end.is_success || flags.contains(RequestFlags::HARD_LINK) => {
                return self.state.ready.push_back(next).expect("there is room for all");
            }
            Some(_) => self.abandon(next, skips),
            None => {}
        }
        self.state.active -= 1;
        if self.state.holds_back() {
            self.release_held();
        }
    }

    /// Ends the rest of a chain, none of which has started.
    #[cold]
    pub fn abandon(&mut self, mut next: Option<Id>, is_silent: bool) {
        while let Some(id) = next {
            let error = match self.state.requests[id].action {
                Action::Control(Control::Refused(error)) => error,
                _ => Error::CANCELED,
            };
            next = self.state.requests[id].next;
            self.retire(id, (!is_silent).then_some(End::from(error).result));
        }
    }

    /// Removes a request and its guard, with a completion if it has a `result`.
    #[inline]
    fn retire(&mut self, id: Id, result: Option<i32>) {
        let guard = self.state.requests[id].guard;
        self.remove(id, result);
        guard.into_iter().for_each(|guard| self.fail_guard(guard, Error::CANCELED));
    }

    #[cold]
    pub fn fail_guard(&mut self, guard: Id, error: Error) {
        let is_silent = self.state.requests[guard].flags.contains(RequestFlags::SKIP_SUCCESS);
        self.remove(guard, (!is_silent).then_some(End::from(error).result));
    }

    #[inline]
    fn remove(&mut self, id: Id, result: Option<i32>) {
        let state = &mut *self.state;
        let request = &mut state.requests[id];
        if request.wait.is_set() {
            state.waits.clear(&mut request.wait, id);
        }
        if let Action::Control(Control::Timeout { .. }) = request.action {
            state.timeouts += 1;
            state.counted.retain(|&(_, timeout)| timeout != id);
        } else {
            state.completed += u64::from(result.is_some());
        }
        if let Some(result) = result {
            let completion = Completion { tag: request.tag, result, flags: 0 };
            state.results.push(completion).expect("there is room for each request's last");
        }
        let file = request.file.take();
        state.requests.remove(id);
        self.release(file);
    }

    /// Runs what has become ready, and tells the program and the workers what has happened. It ends
    /// every use of the lock that can change a request.
    pub fn settle(&mut self) -> Result<()> {
        loop {
            self.run_ready();
            let State { counted, completed, .. } = &*self.state;
            let Some(&(_, id)) = counted.iter().find(|(goal, _)| goal <= completed) else { break };
            self.finish(id, 0.into());
        }
        self.alert_lead();
        let State { queues, results, registry, .. } = &mut *self.state;
        let mut has_news = queues.show_consumed(self.host)?;
        if !results.is_empty() {
            let posted = queues.post(self.host, results)?;
            results.drain(..posted);
            queues.notify(self.host, Notices::OVERFLOW, !results.is_empty())?;
            has_news |= posted != 0;
            if let Some(counter) = &registry.counter
                && posted != 0
                && queues.wants_counting(self.host)?
            {
                self.host.count(counter);
            }
        }
        if has_news {
            self.ring.sound(self.host.cx(), self.ring.bells().program);
        }
        Ok(())
    }
}
