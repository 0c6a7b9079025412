//! `poll` and `select`.

use crate::descriptors;
use crate::wait::{self, Interruption};
use alloc::vec::Vec;
use linux_raw_sys::general::{self as linux, pollfd};
use mortise_native::Watch;
use mortise_service::{Error, Instant, Readiness, Result};

/// What is reported whether or not it was asked for.
pub const ALWAYS: u32 = linux::POLLERR | linux::POLLHUP;

const EVENTS: [(Readiness, u32); 6] = [
    (Readiness::READABLE, linux::POLLIN | linux::POLLRDNORM),
    (Readiness::URGENT, linux::POLLPRI),
    (Readiness::WRITABLE, linux::POLLOUT | linux::POLLWRNORM),
    (Readiness::ERROR, linux::POLLERR),
    (Readiness::HANG_UP, linux::POLLHUP),
    (Readiness::READ_HANG_UP, linux::POLLRDHUP),
];

/// The readiness that would give one of `events`.
pub fn readiness(events: u32) -> Readiness {
    EVENTS.into_iter().filter(|it| (events | ALWAYS) & it.1 != 0).map(|it| it.0).collect()
}

/// Those of `wanted` that a token's `state` gives.
pub fn events(state: u64, wanted: u32) -> u32 {
    let given = EVENTS.into_iter().filter(|it| state as u8 & it.0.bits() != 0);
    given.fold(0, |all, it| all | it.1) & (wanted | ALWAYS)
}

pub fn poll(list: &mut [pollfd], mut deadline: Instant) -> Result<usize> {
    if list.len() > descriptors::LIMIT {
        return Err(Error::INVAL);
    }
    let (mut watches, mut watched) = (Vec::new(), Vec::new());
    for (index, entry) in list.iter_mut().enumerate() {
        let wanted = u32::from(entry.events as u16);
        entry.revents = match descriptors::get(entry.fd).map(|file| (file.token(), file)) {
            _ if entry.fd < 0 => 0,
            Ok((Ok(Some(token)), file)) => {
                watches.push(Watch::new(token, Watch::UNSEEN, readiness(wanted)));
                watched.push((index, file));
                0
            }
            Ok((Ok(None), _)) => {
                events((Readiness::READABLE | Readiness::WRITABLE).bits().into(), wanted)
            }
            Ok((Err(_), _)) | Err(_) => linux::POLLNVAL,
        } as _;
        if entry.revents != 0 {
            deadline = Instant(0);
        }
    }
    match wait::for_any(&mut watches, deadline, Interruption::Always) {
        Ok(()) | Err(Error::TIMEDOUT) => {}
        Err(error) => return Err(error),
    }
    for (watch, &(index, _)) in watches.iter().zip(&watched) {
        list[index].revents = events(watch.state, u32::from(list[index].events as u16)) as _;
    }
    Ok(list.iter().filter(|entry| entry.revents != 0).count())
}

/// The `sets` are for reading, for writing and for exceptions, and have a bit for each of `count`.
pub fn select(count: usize, mut sets: [Option<&mut [u64]>; 3], deadline: Instant) -> Result<usize> {
    const ASKED: [u32; 3] = [linux::POLLIN, linux::POLLOUT, linux::POLLPRI];
    const ALSO: [u32; 3] = [ALWAYS, linux::POLLERR, 0];
    let mut list = Vec::new();
    for fd in 0..count {
        let has = |set: &Option<&mut [u64]>| {
            set.as_ref().is_some_and(|it| it[fd / 64] >> (fd % 64) & 1 != 0)
        };
        let events: u32 = sets.iter().zip(ASKED).filter(|it| has(it.0)).map(|it| it.1).sum();
        if events != 0 {
            list.push(pollfd { fd: fd as i32, events: events as _, revents: 0 });
        }
    }
    let is_ready = |entry: &pollfd, kind: usize| {
        entry.events as u32 & ASKED[kind] != 0
            && entry.revents as u32 & (ASKED[kind] | ALSO[kind]) != 0
    };
    // A hang-up ends a poll, though it may be in no set that was asked about.
    while poll(&mut list, deadline)? > 0 {
        if list.iter().any(|entry| entry.revents as u32 == linux::POLLNVAL) {
            return Err(Error::BADF);
        }
        if list.iter().any(|entry| (0..ASKED.len()).any(|kind| is_ready(entry, kind))) {
            break;
        }
        list.retain(|entry| entry.revents == 0);
    }
    let mut found = 0;
    for (kind, set) in sets.iter_mut().enumerate() {
        let Some(set) = set else { continue };
        set.fill(0);
        for fd in list.iter().filter(|entry| is_ready(entry, kind)).map(|entry| entry.fd as usize) {
            set[fd / 64] |= 1 << (fd % 64);
            found += 1;
        }
    }
    Ok(found)
}
