//! The signal state of a process and its threads. It is plain data: nothing here wakes a thread
//! or touches a program's memory.

use super::{Info, Signal, SignalSet};
use linux_raw_sys::general::{SA_NOCLDSTOP, SA_NOCLDWAIT, SI_USER};
use mortise_fallible::Vec;
use mortise_interfaces::processes::{Change, Pid, Usage};
use mortise_service::programs::ThreadId;
use mortise_service::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Action {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: SignalSet,
}

impl Action {
    pub const DEFAULT: u64 = 0;
    pub const IGNORE: u64 = 1;

    pub fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }
}

/// What delivering a signal comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Nothing,
    Handler,
    Stop,
    End,
}

/// What sending a signal came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Posted {
    /// It was recorded or dropped.
    Quietly,
    /// It also ended a stop, which the parent is to hear of.
    Continued,
}

/// Signals that wait to be delivered. One that there was no room to queue is in the set alone.
#[derive(Default)]
pub struct Pending {
    pub set: SignalSet,
    queue: Vec<Info>,
}

impl Pending {
    fn add(&mut self, info: Info, limit: u64) -> Result<()> {
        let real_time = info.signal.is_real_time();
        if !real_time && self.set.contains(info.signal) {
            return Ok(());
        }
        let has_room = !real_time || (self.queue.len() as u64) < limit;
        let queued = has_room && self.queue.push(info).is_ok();
        if !queued && real_time && info.code != SI_USER as i32 {
            return Err(Error::AGAIN);
        }
        self.set = self.set | info.signal.into();
        Ok(())
    }

    fn take(&mut self, wanted: SignalSet) -> Option<Info> {
        let signal = (self.set & wanted).first()?;
        let info = match self.queue.iter().position(|info| info.signal == signal) {
            Some(index) => self.queue.remove(index),
            None => Info::from_process(signal, SI_USER as i32, Pid::NONE, 0),
        };
        if self.queue.iter().all(|info| info.signal != signal) {
            self.set = self.set - signal.into();
        }
        Some(info)
    }

    fn discard(&mut self, signals: SignalSet) {
        self.set = self.set - signals;
        self.queue.retain(|info| !signals.contains(info.signal));
    }
}

/// What other threads need to know of a thread.
pub struct Thread {
    pub tid: Pid,
    /// The kernel's thread, while it runs.
    pub id: Option<ThreadId>,
    pub blocked: SignalSet,
    /// What it waits for in `sigtimedwait`.
    pub awaited: SignalSet,
    pub pending: Pending,
}

/// The signal state of a process.
pub struct Signals {
    actions: Vec<Action>,
    /// Signals for whichever thread takes them.
    pub pending: Pending,
    /// Never empty.
    pub threads: Vec<Thread>,
    /// What the threads that no longer run have used.
    pub ended_threads: Usage,
    /// How the process ends, once that is settled.
    pub end: Option<Change>,
    pub zombie: bool,
    pub stopped: bool,
    /// Whether a thread has taken a signal that stops the process, and no SIGCONT has come since.
    pub stopping: bool,
}

impl Signals {
    /// The state of the first process.
    pub fn new() -> Result<Self> {
        Self::with(Vec::collect((0..Signal::COUNT).map(|_| Action::default()))?, SignalSet::EMPTY)
    }

    /// The state of a child of the thread `tid`. Its thread is yet to be given an id.
    pub fn fork(&self, tid: Pid) -> Result<Self> {
        Self::with(Vec::from_slice(&self.actions)?, self.thread(tid).blocked)
    }

    fn with(actions: Vec<Action>, blocked: SignalSet) -> Result<Self> {
        let (awaited, pending) = Default::default();
        Ok(Self {
            actions,
            pending: Pending::default(),
            threads: Vec::collect([Thread {
                tid: Pid::NONE,
                id: None,
                blocked,
                awaited,
                pending,
            }])?,
            ended_threads: Usage::default(),
            end: None,
            zombie: false,
            stopped: false,
            stopping: false,
        })
    }

    /// Forgets the handlers, whose code is gone.
    pub fn exec(&mut self) {
        for action in self.actions.iter_mut() {
            let ignored = action.handler == Action::IGNORE;
            let handler = if ignored { Action::IGNORE } else { Action::DEFAULT };
            *action = Action { handler, ..Action::default() };
        }
    }

    /// Notes that the last thread has ended, and that all of them together used `usage`.
    pub fn become_zombie(&mut self, usage: Usage) {
        self.threads.iter_mut().for_each(|thread| thread.id = None);
        (self.ended_threads, self.zombie) = (usage, true);
    }

    pub fn has_thread(&self, tid: Pid) -> bool {
        self.threads.iter().any(|thread| thread.tid == tid)
    }

    /// The thread `tid`, which must be one of this process's.
    pub fn thread(&self, tid: Pid) -> &Thread {
        self.threads.iter().find(|thread| thread.tid == tid).expect("a thread of this process")
    }

    /// The thread `tid`, which must be one of this process's.
    pub fn thread_mut(&mut self, tid: Pid) -> &mut Thread {
        self.threads.iter_mut().find(|thread| thread.tid == tid).expect("a thread of this process")
    }

    pub fn action(&self, signal: Signal) -> Action {
        self.actions[signal.index()]
    }

    /// Sets an action. If it is to ignore the signal, that goes for pending ones too.
    pub fn set_action(&mut self, signal: Signal, action: Action) {
        self.actions[signal.index()] = action;
        let is_harmless = action.handler == Action::DEFAULT && SignalSet::HARMLESS.contains(signal);
        if action.handler == Action::IGNORE || is_harmless {
            self.discard(signal.into());
        }
    }

    /// The signals whose handler `accept`s.
    pub fn with_handler(&self, accept: impl Fn(u64) -> bool) -> SignalSet {
        let bits = self.actions.iter().rev().map(|action| u64::from(accept(action.handler)));
        SignalSet(bits.fold(0, |set, bit| set << 1 | bit))
    }

    pub fn effect(&self, signal: Signal) -> Effect {
        match self.action(signal).handler {
            Action::IGNORE => Effect::Nothing,
            Action::DEFAULT if SignalSet::HARMLESS.contains(signal) => Effect::Nothing,
            // The first process gets only the signals that it has asked for.
            Action::DEFAULT if self.threads[0].tid == Pid::INIT => Effect::Nothing,
            Action::DEFAULT if SignalSet::STOPPING.contains(signal) => Effect::Stop,
            Action::DEFAULT => Effect::End,
            _ => Effect::Handler,
        }
    }

    /// Whether it is sent SIGCHLD when a child stops or continues.
    pub fn hears_of_stops(&self) -> bool {
        !self.action(Signal::CHLD).has(SA_NOCLDSTOP)
    }

    /// Whether its children stay until it waits for them.
    pub fn keeps_zombies(&self) -> bool {
        let action = self.action(Signal::CHLD);
        action.handler != Action::IGNORE && !action.has(SA_NOCLDWAIT)
    }

    fn discard(&mut self, signals: SignalSet) {
        self.pending.discard(signals);
        self.threads.iter_mut().for_each(|thread| thread.pending.discard(signals));
    }

    /// Records a signal for the process, or for its thread `tid`. It fails with `AGAIN` if the
    /// signal would have to be queued behind `limit` others.
    pub fn post(&mut self, tid: Option<Pid>, info: Info, limit: u64) -> Result<Posted> {
        let (signal, mut posted) = (info.signal, Posted::Quietly);
        if self.end.is_some() {
            return Ok(posted);
        }
        if SignalSet::STOPPING.contains(signal) {
            self.discard(Signal::CONT.into());
        } else if signal == Signal::CONT {
            self.discard(SignalSet::STOPPING);
            self.stopping = false;
            if core::mem::take(&mut self.stopped) {
                posted = Posted::Continued;
            }
        }
        // A blocked signal is kept whatever its action, which may have changed by its delivery.
        let is_open = (self.threads.iter()).any(|thread| {
            tid.is_none_or(|tid| tid == thread.tid) && !thread.blocked.contains(signal)
        });
        match self.effect(signal) {
            Effect::Nothing if is_open => {}
            Effect::End if is_open && (!self.stopped || signal == Signal::KILL) => {
                self.end = Some(Change::Killed(signal.number()));
            }
            _ => match tid {
                Some(tid) => self.thread_mut(tid).pending.add(info, limit)?,
                None => self.pending.add(info, limit)?,
            },
        }
        Ok(posted)
    }

    /// Records a signal that the thread `tid` has brought on itself. It cannot go on without
    /// handling it, so the process ends unless a handler is ready.
    pub fn force(&mut self, tid: Pid, info: Info) {
        let is_blocked = self.thread(tid).blocked.contains(info.signal);
        let is_ready = !is_blocked && self.effect(info.signal) == Effect::Handler;
        if !is_ready || self.thread_mut(tid).pending.add(info, u64::MAX).is_err() {
            self.end.get_or_insert(Change::Killed(info.signal.number()));
        }
    }

    /// The signals that are pending for `thread`.
    pub fn pending_for(&self, thread: &Thread) -> SignalSet {
        self.pending.set | thread.pending.set
    }

    /// Whether `thread` has something to do before it runs the program again.
    pub fn concerns(&self, thread: &Thread) -> bool {
        self.end.is_some() || !(self.pending_for(thread) - thread.blocked).is_empty()
    }

    /// Takes one of the `wanted` signals that are pending for the thread `tid`.
    pub fn take(&mut self, tid: Pid, wanted: SignalSet) -> Option<Info> {
        self.thread_mut(tid).pending.take(wanted).or_else(|| self.pending.take(wanted))
    }
}
