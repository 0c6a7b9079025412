//! `epoll`, as a list that is handed to the runner at each wait.

use crate::file::{Beacon, File, Object};
use crate::lock::Lock;
use crate::wait::{self, Interruption};
use crate::{descriptors, poll};
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use linux_raw_sys::general::{self as linux, epoll_event};
use mortise_native::Watch;
use mortise_service::{Error, Instant, Readiness, Result};

#[derive(Default)]
pub struct Epoll(Lock<Set>);

#[derive(Default)]
struct Set {
    /// Those that were reported longest ago come first.
    interests: Vec<Interest>,
    /// It counts changes to the list, so that a waiter knows whether its copy is still good.
    version: u64,
    /// Tells those who wait of such a change.
    beacon: Beacon,
    /// A state that the beacon has had. If it has moved on, a wait only goes round once more.
    rung: u64,
    waiters: usize,
}

struct Interest {
    fd: i32,
    /// The interest ends with the file.
    file: Weak<File>,
    /// `None` once a one-shot has fired.
    event: Option<epoll_event>,
    /// The state that an edge-triggered one last reported.
    seen: u64,
}

pub fn create(flags: u32) -> Result<i32> {
    if flags & !linux::O_CLOEXEC != 0 {
        return Err(Error::INVAL);
    }
    descriptors::install(File::new(Object::Epoll(Epoll::default()), linux::O_RDWR), flags)
}

pub fn control(epoll: i32, operation: u32, fd: i32, event: Option<&epoll_event>) -> Result<()> {
    let (epoll, file) = (descriptors::get(epoll)?, descriptors::get(fd)?);
    let Object::Epoll(Epoll(set)) = &epoll.object else { return Err(Error::INVAL) };
    file.token()?.ok_or(Error::PERM)?;
    let (mut set, file) = (set.lock(), Arc::downgrade(&file));
    let known = set.interests.iter().position(|it| it.fd == fd && it.file.ptr_eq(&file));
    let interest = event.map(|&it| Interest { fd, file, event: Some(it), seen: Watch::UNSEEN });
    match (operation, known) {
        (linux::EPOLL_CTL_ADD, None) => set.interests.push(interest.ok_or(Error::FAULT)?),
        (linux::EPOLL_CTL_MOD, Some(index)) => {
            set.interests[index] = interest.ok_or(Error::FAULT)?
        }
        (linux::EPOLL_CTL_DEL, Some(index)) => _ = set.interests.remove(index),
        (linux::EPOLL_CTL_ADD, Some(_)) => return Err(Error::EXIST),
        (linux::EPOLL_CTL_MOD | linux::EPOLL_CTL_DEL, None) => return Err(Error::NOENT),
        _ => return Err(Error::INVAL),
    }
    set.note_change()
}

impl Set {
    fn note_change(&mut self) -> Result<()> {
        self.version += 1;
        if self.waiters > 0 { self.beacon.publish(Readiness::empty()) } else { Ok(()) }
    }

    /// A watch for each interest that is armed.
    fn watches(&mut self) -> Result<Vec<Watch>> {
        let (mut watches, mut failure, before) = (Vec::new(), Ok(()), self.interests.len());
        self.interests.retain(|interest| {
            let Some(file) = interest.file.upgrade() else { return false };
            match (interest.event, file.token()) {
                (Some(event), Ok(Some(token))) => {
                    watches.push(Watch::new(token, interest.seen, poll::readiness(event.events)));
                }
                (_, token) => failure = failure.and(token.map(drop)),
            }
            true
        });
        if self.interests.len() != before {
            self.note_change()?;
        }
        failure.map(|()| watches)
    }

    /// Reports what has fired among `watches`, which were made from the list as it is.
    fn report(&mut self, watches: &[Watch], into: &mut [epoll_event]) -> Result<usize> {
        let armed = self.interests.iter_mut().enumerate().filter(|it| it.1.event.is_some());
        let fired = armed.zip(watches).filter(|(_, watch)| watch.has_fired());
        let (mut count, mut next, mut has_changed) = (0, 0, false);
        for (slot, ((index, interest), watch)) in into.iter_mut().zip(fired) {
            let Some(event @ epoll_event { events, .. }) = interest.event else { continue };
            (count, next) = (count + 1, index + 1);
            *slot = epoll_event { events: poll::events(watch.state, events), ..event };
            interest.seen = if events & linux::EPOLLET == 0 { Watch::UNSEEN } else { watch.state };
            interest.event = interest.event.filter(|_| events & linux::EPOLLONESHOT == 0);
            has_changed |= events & (linux::EPOLLET | linux::EPOLLONESHOT) != 0;
        }
        if count == into.len() {
            self.interests.rotate_left(next);
        }
        if has_changed || count == into.len() {
            self.note_change()?;
        }
        Ok(count)
    }
}

pub fn wait(epoll: i32, into: &mut [epoll_event], deadline: Instant) -> Result<usize> {
    let epoll = descriptors::get(epoll)?;
    let (Object::Epoll(Epoll(lock)), false) = (&epoll.object, into.is_empty()) else {
        return Err(Error::INVAL);
    };
    let mut set = lock.lock();
    let mut changes =
        Watch::new(set.beacon.token(Readiness::empty())?, set.rung, Readiness::empty());
    loop {
        let (mut watches, version) = (set.watches()?, set.version);
        watches.push(changes);
        set.waiters += 1;
        drop(set);
        let waited = wait::for_any(&mut watches, deadline, Interruption::Always);
        set = lock.lock();
        set.waiters -= 1;
        changes.seen = watches.pop().map_or(Watch::UNSEEN, |it| it.state);
        set.rung = changes.seen;
        match waited {
            Err(Error::TIMEDOUT) => return Ok(0),
            waited => waited?,
        }
        if set.version == version
            && let count @ 1.. = set.report(&watches, into)?
        {
            return Ok(count);
        }
    }
}
