//! Who traces whom, and what `wait` tells a tracer.

use super::{Link, Options, Pace};
use crate::process::{Family, Process, Thread};
use crate::signal::{Info, Signal};
use linux_raw_sys::general::CLD_TRAPPED;
use mortise_fallible::Vec;
use mortise_interfaces::processes::{Awaited, Change, Event, Pid, Selector, Usage};
use mortise_service::{Error, Result};

/// Every thread that is traced, or whose end its tracer has yet to wait for.
#[derive(Default)]
pub struct Tracees(Vec<Tracee>);

#[derive(Clone, Copy)]
struct Tracee {
    tracer: Pid,
    tid: Pid,
    /// How it ended, and in which process group.
    end: Option<(Event, Pid)>,
}

impl Tracees {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn living(&self, tid: Pid) -> Option<usize> {
        self.0.iter().position(|one| one.tid == tid && one.end.is_none())
    }

    /// Follows the thread `old`, whose `exec` has given it the place of the thread `new`.
    pub fn rename(&mut self, old: Pid, new: Pid) {
        self.living(new).map(|replaced| self.0.remove(replaced));
        self.living(old).inspect(|&index| self.0[index].tid = new);
    }
}

/// What `wait` has found.
#[derive(Clone, Copy)]
pub struct Found {
    pub event: Event,
    /// For a stop under a tracer, the number of its event, or zero.
    pub trap: Option<u8>,
}

impl Found {
    /// The signal that announces it.
    pub fn info(&self) -> Info {
        let mut info = Info::from_child(Signal::CHLD, &self.event);
        if let Some(trap) = self.trap {
            (info.code, info.details[1]) =
                (CLD_TRAPPED as i32, info.details[1] | u64::from(trap) << 8);
        }
        info
    }
}

impl Family<'_> {
    /// Starts to trace the thread `tid`, or fails with `PERM` if it is traced or has ended.
    pub fn trace(&mut self, tid: Pid, link: Link) -> Result<()> {
        let process = self.of_thread(tid)?;
        let mut signals = process.signals.lock(self.cx);
        let thread = signals.threads.get_mut(tid).ok_or(Error::SRCH)?;
        if thread.tracing.link.is_some() || thread.ended.is_some() {
            return Err(Error::PERM);
        }
        self.tracees().0.push(Tracee { tracer: link.tracer, tid, end: None })?;
        thread.tracing.link = Some(link);
        thread.id.inspect(|&id| self.shim.peers.programs.interrupt(id));
        Ok(())
    }

    /// Runs `act` on the thread `tid`, or fails with `SRCH` unless `tracer` traces it.
    pub fn with_tracee<T>(
        &self,
        tracer: Pid,
        tid: Pid,
        act: impl FnOnce(&mut Thread) -> Result<T>,
    ) -> Result<T> {
        let process = self.of_thread(tid)?;
        let mut signals = process.signals.lock(self.cx);
        let is_own =
            |thread: &&mut Thread| thread.tracing.link.is_some_and(|link| link.tracer == tracer);
        act(signals.threads.get_mut(tid).filter(is_own).ok_or(Error::SRCH)?)
    }

    /// Lets `thread` go on, at `pace`.
    pub fn resume(&self, thread: &mut Thread, pace: Pace) {
        thread.tracing.link.iter_mut().for_each(|link| link.pace = pace);
        thread.tracing.held().into_iter().for_each(|stop| stop.is_held = false);
        thread.id.inspect(|&id| self.shim.peers.programs.wake(id));
    }

    /// Ends the tracing of the thread `tid`, and lets it go on.
    pub fn untrace(&mut self, tid: Pid) {
        let Some(index) = self.tracees().living(tid) else { return };
        let Tracee { tracer, .. } = self.tracees().0.remove(index);
        // It may be gone already.
        let _ = self.with_tracee(tracer, tid, |thread| {
            self.resume(thread, Pace::Free);
            thread.tracing.link = None;
            Ok(())
        });
    }

    /// Lets go of all that `tracer` traces, because it has ended.
    pub fn abandon_tracees(&mut self, tracer: Pid) {
        self.tracees().0.retain(|one| one.tracer != tracer || one.end.is_none());
        while let Some(&Tracee { tid, .. }) =
            self.tracees().0.iter().find(|one| one.tracer == tracer)
        {
            let link = self.with_tracee(tracer, tid, |thread| Ok(thread.tracing.link));
            if let (Ok(Some(link)), Ok(process)) = (link, self.of_thread(tid))
                && link.options.contains(Options::KILL_AT_EXIT)
            {
                // Only a queued real-time signal can be refused.
                let _ = self.signal(&process, None, Info::from_system(Signal::KILL));
            }
            self.untrace(tid);
        }
    }

    /// Tells its tracer, if it has one, that the thread `tid` of `process` has ended. A tracer that
    /// is the parent of a process hears of its end as any parent does.
    pub fn report_traced_end(&mut self, process: &Process, tid: Pid, change: Change, usage: Usage) {
        let Some(index) = self.tracees().living(tid) else { return };
        let tracer = self.tracees().0[index].tracer;
        if tid == process.pid && tracer == process.parent() {
            self.tracees().0.remove(index);
        } else {
            let event = self.event(process, tid, change, usage);
            self.tracees().0[index].end = Some((event, process.group()));
            self.tell(tracer, Found { event, trap: None });
        }
    }

    fn event(&self, process: &Process, tid: Pid, change: Change, usage: Usage) -> Event {
        let described = self.shim.peers.proc.describe(self.cx, process.pid);
        let user = described.map_or(0, |process| process.credentials.user.real);
        Event { child: tid, user, change, usage }
    }

    pub(super) fn found_stop(&self, process: &Process, tid: Pid, news: u16) -> Found {
        let ([signal, event], usage) =
            (news.to_le_bytes(), process.status(self.shim, self.cx).usage);
        Found { event: self.event(process, tid, Change::Stopped(signal), usage), trap: Some(event) }
    }

    pub(super) fn tell(&self, tracer: Pid, found: Found) {
        let Ok(tracer) = self.get(tracer) else { return };
        if found.trap.is_none() || tracer.signals.lock(self.cx).hears_of_stops() {
            // Only a queued real-time signal can be refused.
            let _ = self.signal(&tracer, None, found.info());
        }
        tracer.wake_for_child(self.shim, self.cx);
    }

    /// Takes a change in a tracee or a child of `waiter`, which is the caller, if there is one yet.
    pub fn reap_any(
        &mut self,
        waiter: &Process,
        chosen: Selector,
        awaited: Awaited,
    ) -> Result<Option<Found>> {
        let (mut has_tracees, peeks) = (false, awaited.contains(Awaited::PEEK));
        for index in 0..self.tracees().0.len() {
            let tracee = self.tracees().0[index];
            if tracee.tracer != waiter.pid || !self.selects(chosen, &tracee) {
                continue;
            }
            has_tracees = true;
            let found = match tracee.end {
                Some((event, _)) => {
                    awaited.contains(Awaited::EXITED).then_some(Found { event, trap: None })
                }
                None => self.take_news(&tracee, awaited),
            };
            if found.is_some() {
                // One that has had its turn goes last, so that it starves no other.
                self.tracees().0[index..].rotate_left(usize::from(!peeks));
                if tracee.end.is_some() && !peeks {
                    self.tracees().0.pop();
                }
                return Ok(found);
            }
        }
        match self.reap(waiter, chosen, awaited) {
            Err(Error::CHILD) if has_tracees => Ok(None),
            reaped => Ok(reaped?.map(|event| Found { event, trap: None })),
        }
    }

    fn selects(&self, chosen: Selector, tracee: &Tracee) -> bool {
        match (chosen, tracee.end) {
            (Selector::Any, _) => true,
            (Selector::Process(tid), _) => tid == tracee.tid,
            (Selector::Group(group), Some((_, last))) => group == last,
            (Selector::Group(group), None) => {
                self.of_thread(tracee.tid).is_ok_and(|process| process.group() == group)
            }
        }
    }

    fn take_news(&self, &Tracee { tracer, tid, .. }: &Tracee, awaited: Awaited) -> Option<Found> {
        let news = self.with_tracee(tracer, tid, |thread| {
            let news = thread.tracing.held().map(|stop| &mut stop.news);
            Ok(news
                .and_then(|news| if awaited.contains(Awaited::PEEK) { *news } else { news.take() }))
        });
        Some(self.found_stop(&*self.of_thread(tid).ok()?, tid, news.ok()??))
    }
}
