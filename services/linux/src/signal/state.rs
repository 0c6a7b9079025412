//! The signal state of a process and its threads. Nothing here wakes a thread
//! or touches a program's memory.

use super::{Action, Actions, Info, Signal, SignalSet, TimerId, Timers};
use crate::process::{Thread, Threads};
use linux_raw_sys::general::{SA_NOCLDSTOP, SA_NOCLDWAIT, SI_USER};
use mortise_fallible::Vec;
use mortise_interfaces::processes::{Change, Pid, Usage};
use mortise_service::{Beacon, Error, Result, Token};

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
    /// It also ended a stop that the parent had not heard of.
    Resumed,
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
        if info.timer().is_some() && self.queue.iter_mut().any(|queued| queued.absorb(&info)) {
            return Ok(());
        }
        // Each timer is heard from, whatever its signal.
        let real_time = info.signal.is_real_time() || info.timer().is_some();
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

/// The signal state of a process.
pub struct Signals {
    pub actions: Actions,
    /// Signals for whichever thread takes them.
    pub pending: Pending,
    pub threads: Threads,
    /// What the threads that have been removed used.
    pub ended_threads: Usage,
    /// How the process ends, once that is settled.
    pub end: Option<Change>,
    /// The thread for whose `exec` all the others are to end.
    pub survivor: Option<Pid>,
    pub zombie: bool,
    /// Whether its threads are to stop.
    pub stopped: bool,
    /// How many of them have.
    pub parked: usize,
    /// The signal that stopped it, until the parent has been told.
    pub unannounced_stop: Option<Signal>,
    /// Changes whenever a signal becomes pending. It is made when somebody first asks.
    pub arrivals: Option<Token>,
    /// What its pidfds wait on, while there are any, and how many there are.
    pub ending: Option<(Beacon, usize)>,
    pub timers: Timers,
    /// Whether it has said that it will call `membarrier`.
    pub uses_barriers: bool,
    /// Whether a thread has taken a signal that stops the process, and no SIGCONT has come since.
    pub stopping: bool,
}

impl Signals {
    /// The state of a process whose one thread is `first`.
    pub fn new(actions: Actions, first: Thread) -> Result<Self> {
        Ok(Self {
            actions,
            pending: Pending::default(),
            threads: Threads::new(first)?,
            ended_threads: Usage::default(),
            end: None,
            survivor: None,
            zombie: false,
            stopped: false,
            parked: 0,
            unannounced_stop: None,
            arrivals: None,
            ending: None,
            timers: Timers::default(),
            uses_barriers: false,
            stopping: false,
        })
    }

    /// Forgets what belonged to the old program, such as its handlers.
    pub fn exec(&mut self) -> Result<()> {
        self.uses_barriers = false;
        self.timers.exec();
        self.actions.without_handlers().map(|actions| self.actions = actions)
    }

    /// The thread `tid`, which must be one of this process's.
    pub fn thread(&self, tid: Pid) -> &Thread {
        self.threads.get(tid).expect("a thread of this process")
    }

    /// The thread `tid`, which must be one of this process's.
    pub fn thread_mut(&mut self, tid: Pid) -> &mut Thread {
        self.threads.get_mut(tid).expect("a thread of this process")
    }

    pub fn action(&self, signal: Signal) -> Action {
        self.actions.get(signal)
    }

    /// Sets an action. If it is to ignore the signal, that goes for pending ones too.
    pub fn set_action(&mut self, signal: Signal, action: Action) {
        self.actions.set(signal, action);
        let is_harmless = action.handler == Action::DEFAULT && SignalSet::HARMLESS.contains(signal);
        if action.handler == Action::IGNORE || is_harmless {
            self.discard(signal.into());
        }
    }

    /// The signals whose handler `accept`s.
    pub fn with_handler(&self, accept: impl Fn(u64) -> bool) -> SignalSet {
        let chosen = Signal::all().filter(|&signal| accept(self.action(signal).handler));
        chosen.fold(SignalSet::EMPTY, |set, signal| set | signal.into())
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

    /// The thread that is to take `signal`, which is for the process or for its thread `tid`.
    pub fn recipient(&self, tid: Option<Pid>, signal: Signal) -> Option<&Thread> {
        let is_ready = |thread: &&Thread| {
            thread.ended.is_none() && !(thread.blocked - thread.awaited).contains(signal)
        };
        match tid {
            Some(tid) => self.threads.get(tid).filter(is_ready),
            None => self.threads.iter().find(is_ready),
        }
    }

    /// Records a signal for the process, or for its thread `tid`. It fails with `AGAIN` if the
    /// signal would have to be queued behind `limit` others, and with `SRCH` without that thread.
    pub fn post(&mut self, tid: Option<Pid>, info: Info, limit: u64) -> Result<Posted> {
        let (signal, mut posted) = (info.signal, Posted::Quietly);
        let addressee = self.threads.get(tid.unwrap_or(self.threads[0].tid)).ok_or(Error::SRCH)?;
        let is_kept = addressee.blocked.contains(signal) || addressee.tracing.link.is_some();
        if self.end.is_some() {
            return Ok(posted);
        }
        if SignalSet::STOPPING.contains(signal) {
            self.discard(Signal::CONT.into());
        } else if signal == Signal::CONT {
            self.discard(SignalSet::STOPPING);
            self.stopping = false;
            if core::mem::take(&mut self.stopped) {
                posted = if self.unannounced_stop.take().is_some() {
                    Posted::Resumed
                } else {
                    Posted::Continued
                };
            }
        }
        // A blocked signal is kept whatever its action, which may have changed by its delivery. So
        // is one for a tracer to see.
        let is_open = || {
            self.recipient(tid, signal).is_some_and(|thread| {
                !thread.blocked.contains(signal) && thread.tracing.link.is_none()
            })
        };
        match self.effect(signal) {
            Effect::Nothing if !is_kept => {}
            Effect::End if signal == Signal::KILL || (!self.stopped && is_open()) => {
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
    /// handling it, so the process ends unless a handler is ready or a tracer steps in.
    pub fn force(&mut self, tid: Pid, info: Info) {
        let is_blocked = self.thread(tid).blocked.contains(info.signal);
        let is_ready = !is_blocked && self.effect(info.signal) == Effect::Handler;
        let is_traced = self.thread(tid).tracing.link.is_some();
        if is_traced && !is_ready {
            self.actions
                .set(info.signal, Action { handler: Action::DEFAULT, ..self.action(info.signal) });
            let blocked = &mut self.thread_mut(tid).blocked;
            *blocked = *blocked - info.signal.into();
        }
        if !(is_ready || is_traced) || self.thread_mut(tid).pending.add(info, u64::MAX).is_err() {
            self.end.get_or_insert(Change::Killed(info.signal.number()));
        }
    }

    /// The signals that are pending for `thread`.
    pub fn pending_for(&self, thread: &Thread) -> SignalSet {
        self.pending.set | thread.pending.set
    }

    /// Whether `thread` has something to do before it runs the program again.
    pub fn concerns(&self, thread: &Thread) -> bool {
        self.dooms(thread.tid)
            || self.stopped
            || thread.tracing.is_wanted()
            || !(self.pending_for(thread) - thread.blocked).is_empty()
    }

    /// Whether the thread `tid` is to end.
    pub fn dooms(&self, tid: Pid) -> bool {
        self.end.is_some() || self.survivor.is_some_and(|survivor| survivor != tid)
    }

    /// The signal to tell the parent of, once, when every thread has stopped.
    pub fn take_completed_stop(&mut self) -> Option<Signal> {
        let is_complete = self.parked == self.threads.living() && self.end.is_none();
        self.unannounced_stop.take_if(|_| is_complete)
    }

    /// Takes one of the `wanted` signals that are pending for the thread `tid`.
    pub fn take(&mut self, tid: Pid, wanted: SignalSet) -> Option<Info> {
        let info =
            self.thread_mut(tid).pending.take(wanted).or_else(|| self.pending.take(wanted))?;
        if let Some((id, overruns)) = info.timer()
            && let Ok(timer) = self.timers.get(TimerId::Posix(id))
        {
            timer.overruns = overruns;
        }
        Some(info)
    }
}
