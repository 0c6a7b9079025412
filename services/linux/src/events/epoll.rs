//! `epoll`: a list of files to poll.
//!
//! No file knows that it is on a list: a waiter reads files' tokens, which takes no call. An edge is
//! a change in a file's tokens since it was last reported. The list does not keep its files open,
//! and drops those that it finds closed.
//!
//! A list's lock is taken before those of the files on it; see [`super::nesting`].

use super::interests::{Interest, Interests};
use super::nesting::Link;
use crate::Server;
use crate::descriptor::{Fd, Kind, Label, OpenFile, Polling};
use crate::io::watch::{Stamp, Watch, poll_events};
use crate::task::Task;
use linux_raw_sys::general::{EPOLLERR, EPOLLET, EPOLLEXCLUSIVE, EPOLLHUP, EPOLLONESHOT};
use mortise_service::{Beacon, Context, Error, Mutex, Readiness, Result, Token};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `struct epoll_event`, which is packed on x86_64 alone.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Event {
    pub events: u32,
    #[cfg(not(target_arch = "x86_64"))]
    padding: u32,
    data: [u8; 8],
}

/// A change to a list.
#[derive(Clone, Copy)]
pub enum Operation {
    Add(Event),
    Modify(Event),
    Delete,
}

impl Interest {
    fn has(&self, flag: u32) -> bool {
        self.wanted.events & flag != 0
    }

    /// Whether it waits to be modified.
    fn is_spent(&self) -> bool {
        self.has(EPOLLONESHOT) && self.reported.is_some()
    }

    /// The events to report, if there are any, and the stamp that goes with them.
    #[inline(always)]
    fn poll(&self, task: &Task, watch: &mut Watch) -> Result<Option<(u32, Stamp)>> {
        if self.file.is_closed() {
            return Ok(None);
        }
        let (readiness, stamp) = watch.stamped(|watch| {
            if let Polling::Token(token) = self.polling
                && let Some(readiness) = watch.token_if_alive(task, token)?
            {
                return Ok(readiness);
            }
            self.file.kind().watch(task, watch)
        })?;
        let events = poll_events(readiness) & (self.wanted.events | EPOLLERR | EPOLLHUP);
        let stale = self.has(EPOLLET) && self.reported == Some(stamp);
        // If it has been closed meanwhile, its token may already speak for another file.
        Ok((events != 0 && !stale && !self.file.is_closed()).then_some((events, stamp)))
    }
}

pub struct Epoll {
    list: Mutex<Interests>,
    /// Changes whenever a file on the list may have. Its readiness is not used.
    beacon: Beacon,
}

/// What became of events that were found.
enum Verdict {
    Reported,
    Left,
}

impl Epoll {
    pub fn new(task: &Task) -> Result<Self> {
        let beacon = Beacon::new(&task.cx, Readiness::empty())?;
        let resting = task.shim.peers.programs.poll_list(beacon.token())?;
        Ok(Self { list: Mutex::new(Interests::new(resting)), beacon })
    }

    /// Changes the interest in `file`, which the program calls `fd`.
    pub fn change(&self, task: &Task, fd: Fd, file: &OpenFile, operation: Operation) -> Result<()> {
        let cx = &task.cx;
        let mut nested = file.object().downcast::<Self>().map(|inner| {
            let link = Link { outer: self.beacon.token(), inner: inner.beacon.token() };
            (task.shim.nesting.lock(cx), link)
        });
        let mut list = self.list.lock(cx);
        match (operation, list.find(fd, file)) {
            (Operation::Add(_), Some(_)) => return Err(Error::EXIST),
            (Operation::Add(wanted), None) => {
                list.reserve()?;
                if let Some((links, link)) = &mut nested {
                    links.add(*link)?;
                }
                let (polling, file) = (file.polling, file.downgrade());
                list.add(Interest { fd, file, polling, wanted, reported: None })?;
            }
            (_, None) => return Err(Error::NOENT),
            (Operation::Modify(wanted), Some(key)) => {
                let interest = list.get(key).filter(|it| !it.has(EPOLLEXCLUSIVE));
                let interest = interest.ok_or(Error::INVAL)?;
                (interest.wanted, interest.reported) = (wanted, None);
                list.touch(key);
            }
            (Operation::Delete, Some(key)) => {
                list.remove(key);
                if let Some((links, link)) = &mut nested {
                    links.remove(*link);
                }
            }
        }
        Ok(())
    }

    /// Passes up to `room` events to `report`, each with its number, and returns how many. One
    /// that cannot be reported stays pending. If there are none, `watch` says what to sleep on.
    pub fn harvest(
        &self,
        task: &Task,
        watch: &mut Watch,
        room: usize,
        mut report: impl FnMut(usize, &Event) -> Result<()>,
    ) -> Result<usize> {
        let mut count = 0;
        let outcome = self.survey(task, watch, room, |event| {
            report(count, event)?;
            count += 1;
            Ok(Verdict::Reported)
        });
        outcome.map_or_else(|error| crate::io::partial(count, error), Ok)
    }

    /// Offers `judge` the events of up to `room` pending files, and returns of how many.
    #[inline]
    fn survey(
        &self,
        task: &Task,
        watch: &mut Watch,
        room: usize,
        mut judge: impl FnMut(&Event) -> Result<Verdict>,
    ) -> Result<usize> {
        let (mut list, mut count) = (self.list.lock(&task.cx), 0);
        watch.token_if_alive(task, self.beacon.token())?;
        for _ in 0..list.gather() {
            let Some(key) = (count < room).then(|| list.next_pending()).flatten() else { break };
            let Some(interest) = list.get(key).filter(|it| !it.is_spent()) else { continue };
            let mark = watch.mark();
            let is_due_again = interest.poll(task, watch).and_then(|found| {
                let Some((events, stamp)) = found else { return Ok(false) };
                let verdict = judge(&Event { events, ..interest.wanted })?;
                count += 1;
                let Verdict::Reported = verdict else { return Ok(true) };
                interest.reported = Some(stamp);
                Ok(!interest.has(EPOLLET))
            });
            if interest.file.is_closed() {
                list.remove(key);
            } else if is_due_again == Ok(false)
                && let Some((token, seen)) = watch.take_sole(mark)
            {
                list.rest(key, token, seen);
            } else {
                list.keep_pending(key);
            }
            is_due_again?;
        }
        Ok(count)
    }
}

impl Kind for Epoll {
    fn label(&self) -> Label {
        Label::Anonymous("[eventpoll]")
    }

    fn token(&self, _: &Task) -> Option<Token> {
        Some(self.beacon.token())
    }

    /// It looks at every pending file, since an outer list's edges are those of all of them.
    fn watch(&self, task: &Task, watch: &mut Watch) -> Result<Readiness> {
        let ready = self.survey(task, watch, usize::MAX, |_| Ok(Verdict::Left))?;
        Ok(if ready > 0 { Readiness::READABLE } else { Readiness::empty() })
    }

    fn close(&self, shim: &'static Server, cx: &Context) {
        let mut links = shim.nesting.lock(cx);
        self.list.lock(cx).clear();
        links.forget(self.beacon.token());
    }
}
