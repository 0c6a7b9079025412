//! `epoll`: a list of files to poll.
//!
//! No file knows that it is on a list. A waiter reads every file's token, which takes no call, and
//! sleeps on all of them and on the list's own. An edge is a change in a file's tokens since it was
//! last reported. The list does not keep its files open, and drops those that it finds closed.
//!
//! A list's lock is taken before those of the files on it; see [`super::nesting`].

use super::nesting::Link;
use crate::Server;
use crate::descriptor::{Fd, Kind, Label, OpenFile, WeakFile};
use crate::io::watch::{Beacon, Stamp, Watch, poll_events};
use crate::task::Task;
use linux_raw_sys::general::{EPOLLERR, EPOLLET, EPOLLEXCLUSIVE, EPOLLHUP, EPOLLONESHOT};
use mortise_fallible::Vec;
use mortise_service::{Context, Error, Mutex, Readiness, Result, Token};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most files on one list.
const MAX_INTERESTS: usize = 1 << 20;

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

/// A file on a list. It can be there once for each descriptor.
struct Interest {
    fd: Fd,
    file: WeakFile,
    wanted: Event,
    /// The file's stamp when it was last reported.
    reported: Option<Stamp>,
}

impl Interest {
    fn has(&self, flag: u32) -> bool {
        self.wanted.events & flag != 0
    }

    /// The events to report, if there are any, and the stamp that goes with them.
    fn poll(&self, task: &Task, watch: &mut Watch) -> Result<Option<(u32, Stamp)>> {
        if self.file.is_closed() || (self.has(EPOLLONESHOT) && self.reported.is_some()) {
            return Ok(None);
        }
        let (readiness, stamp) = watch.stamped(|watch| self.file.kind().watch(task, watch))?;
        let events = poll_events(readiness) & (self.wanted.events | EPOLLERR | EPOLLHUP);
        let stale = self.has(EPOLLET) && self.reported == Some(stamp);
        // If it has been closed meanwhile, its token may already speak for another file.
        Ok((events != 0 && !stale && !self.file.is_closed()).then_some((events, stamp)))
    }
}

#[derive(Default)]
struct List {
    /// In the order of their descriptors.
    interests: Vec<Interest>,
    /// Where the next harvest starts, so that a small array starves no file.
    turn: usize,
}

impl List {
    /// Where `file` is under `fd`, or else where it would go.
    fn find(&mut self, fd: Fd, file: &OpenFile) -> Result<usize, usize> {
        let mut index = self.interests.partition_point(|interest| interest.fd < fd);
        while let Some(interest) = self.interests.get(index).filter(|interest| interest.fd == fd) {
            if interest.file.is(file) {
                return Ok(index);
            } else if interest.file.is_closed() {
                self.interests.remove(index);
            } else {
                index += 1;
            }
        }
        Err(index)
    }
}

pub struct Epoll {
    list: Mutex<List>,
    /// Tells of changes to the list. Its readiness is not used.
    beacon: Beacon,
}

impl Epoll {
    pub fn new(cx: &Context) -> Result<Self> {
        Ok(Self { list: Mutex::default(), beacon: Beacon::new(cx, Readiness::empty())? })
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
            (Operation::Add(_), Ok(_)) => return Err(Error::EXIST),
            (Operation::Add(_), Err(_)) if list.interests.len() >= MAX_INTERESTS => {
                return Err(Error::NOSPC);
            }
            (Operation::Add(wanted), Err(index)) => {
                list.interests.reserve(1)?;
                if let Some((links, link)) = &mut nested {
                    links.add(*link)?;
                }
                let interest = Interest { fd, file: file.downgrade(), wanted, reported: None };
                list.interests.insert(index, interest)?;
            }
            (_, Err(_)) => return Err(Error::NOENT),
            (Operation::Modify(wanted), Ok(index)) => {
                let interest = &mut list.interests[index];
                if interest.has(EPOLLEXCLUSIVE) {
                    return Err(Error::INVAL);
                }
                (interest.wanted, interest.reported) = (wanted, None);
            }
            (Operation::Delete, Ok(index)) => {
                list.interests.remove(index);
                if let Some((links, link)) = &mut nested {
                    links.remove(*link);
                }
            }
        }
        self.beacon.publish(Readiness::empty());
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
        let List { interests, turn } = &mut *self.list.lock(&task.cx);
        watch.token(task, self.beacon.token())?;
        interests.retain(|interest| !interest.file.is_closed());
        let (first, mut count) = (interests.len().min(*turn), 0);
        *turn = 0;
        for index in (first..interests.len()).chain(0..first) {
            let interest = &mut interests[index];
            let outcome = interest.poll(task, watch).and_then(|found| {
                let Some((events, stamp)) = found else { return Ok(()) };
                report(count, &Event { events, ..interest.wanted })?;
                (interest.reported, count) = (Some(stamp), count + 1);
                Ok(())
            });
            if let Err(error) = outcome {
                return crate::io::partial(count, error);
            }
            if count == room {
                *turn = index + 1;
                break;
            }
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

    /// It looks at every file, since an outer list's edges are those of all of them.
    fn watch(&self, task: &Task, watch: &mut Watch) -> Result<Readiness> {
        let list = self.list.lock(&task.cx);
        watch.token(task, self.beacon.token())?;
        let mut readiness = Readiness::empty();
        for interest in &list.interests {
            if interest.poll(task, watch)?.is_some() {
                readiness = Readiness::READABLE;
            }
        }
        Ok(readiness)
    }

    fn close(&self, shim: &'static Server, cx: &Context) {
        let mut links = shim.nesting.lock(cx);
        *self.list.lock(cx) = List::default();
        links.forget(self.beacon.token());
    }
}
