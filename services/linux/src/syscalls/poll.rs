//! Waiting for any of several descriptors. Readiness is read from tokens, with no call.

use super::io::zeroed;
use crate::descriptor::{Fd, OpenFlags, Polling};
use crate::io::watch::{Watch, poll_events};
use crate::signal::SignalSet;
use crate::task::Task;
use crate::time::Timespec;
use crate::user::UserAddr;
use core::time::Duration;
use linux_raw_sys::general::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI};
use mortise_fallible::Vec;
use mortise_interfaces::processes::Resource;
use mortise_service::{Error, Instant, Readiness, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What is reported whether or not it was asked for.
const ALWAYS: u32 = POLLERR | POLLHUP | POLLNVAL;
/// The events that put a descriptor in each of the three sets of `select`.
const SELECTED: [u32; 3] = [POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI];
const WORD_BITS: usize = u64::BITS as usize;
/// Sets of up to this many words need no heap.
const FEW_WORDS: usize = 4;

/// `struct pollfd`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PollFd {
    fd: i32,
    wanted: u16,
    found: u16,
}

/// How a wait is to end, if no descriptor gets ready.
#[derive(Clone, Copy)]
struct Limits {
    timeout: Option<Duration>,
    mask: Option<SignalSet>,
}

#[cfg(target_arch = "x86_64")]
pub fn poll(task: &mut Task, array: UserAddr, count: u32, milliseconds: i32) -> Result<usize> {
    let timeout = milliseconds.try_into().ok().map(Duration::from_millis);
    poll_array(task, array, count, Limits { timeout, mask: None })
}

pub fn ppoll(
    task: &mut Task,
    array: UserAddr,
    count: u32,
    time: UserAddr,
    mask: UserAddr,
    mask_bytes: usize,
) -> Result<usize> {
    let timeout = task.read_optional(time)?.map(Timespec::duration).transpose()?;
    let limits = Limits { timeout, mask: task.read_signal_set(mask, mask_bytes)? };
    counting_down::<Timespec>(task, time, timeout, |task| poll_array(task, array, count, limits))
}

#[cfg(target_arch = "x86_64")]
pub fn select(
    task: &mut Task,
    count: i32,
    read: UserAddr,
    write: UserAddr,
    urgent: UserAddr,
    time: UserAddr,
) -> Result<usize> {
    use crate::time::Timeval;
    // Here, unlike elsewhere, whole seconds may be given as microseconds.
    let normalise = |Timeval { seconds, microseconds }| Timeval {
        seconds: seconds.saturating_add(microseconds / 1_000_000),
        microseconds: microseconds % 1_000_000,
    };
    let timeout = task.read_optional(time)?.map(normalise).map(Timeval::duration).transpose()?;
    counting_down::<Timeval>(task, time, timeout, |task| {
        select_sets(task, count, [read, write, urgent], Limits { timeout, mask: None })
    })
}

pub fn pselect6(
    task: &mut Task,
    count: i32,
    read: UserAddr,
    write: UserAddr,
    urgent: UserAddr,
    time: UserAddr,
    mask: UserAddr,
) -> Result<usize> {
    let [mask, mask_bytes] = task.read_optional::<[u64; 2]>(mask)?.unwrap_or_default();
    let timeout = task.read_optional(time)?.map(Timespec::duration).transpose()?;
    let mask = task.read_signal_set(UserAddr(mask), mask_bytes as usize)?;
    counting_down::<Timespec>(task, time, timeout, |task| {
        select_sets(task, count, [read, write, urgent], Limits { timeout, mask })
    })
}

/// Runs `wait`, and leaves what remains of `timeout` at `time`.
fn counting_down<T: From<Duration> + IntoBytes + Immutable>(
    task: &mut Task,
    time: UserAddr,
    timeout: Option<Duration>,
    wait: impl FnOnce(&mut Task) -> Result<usize>,
) -> Result<usize> {
    let Some(timeout) = timeout.filter(|timeout| !timeout.is_zero()) else { return wait(task) };
    let start = task.cx.now();
    let result = wait(task);
    // The timeout may be in memory that cannot be written, which Linux tolerates.
    let _ = task.write(time, &T::from(timeout.saturating_sub(task.cx.now().since(start))));
    result
}

fn poll_array(task: &mut Task, array: UserAddr, count: u32, limits: Limits) -> Result<usize> {
    if u64::from(count) > task.process.limit(Resource::OPEN_FILES) {
        return Err(Error::INVAL);
    }
    let mut entries = zeroed::<PollFd>(count as usize)?;
    task.read_bytes(array, entries.as_mut_bytes())?;
    let outcome = wait(task, &mut entries, ALWAYS, limits);
    let written = task.write_bytes(array, entries.as_bytes());
    outcome.and(written).map(|()| entries.iter().filter(|entry| entry.found != 0).count())
}

fn select_sets(task: &mut Task, count: i32, sets: [UserAddr; 3], limits: Limits) -> Result<usize> {
    // As on Linux, bits past the size of the table are neither read nor cleared.
    let table_bits = task.files.extent(&task.cx).next_power_of_two().max(WORD_BITS);
    let count = usize::try_from(count).map_err(|_| Error::INVAL)?.min(table_bits);
    let words = count.div_ceil(WORD_BITS);
    let (mut few, mut many) = ([0; 3 * FEW_WORDS], Vec::new());
    if words > FEW_WORDS {
        many = zeroed(3 * words)?;
    }
    let bits = &mut (if words > FEW_WORDS { &mut many[..] } else { &mut few[..] })[..3 * words];
    let given = || (0..3).filter(|&set| !sets[set].is_null());
    for set in given() {
        let bits = &mut bits[set * words..][..words];
        task.read_bytes(sets[set], bits.as_mut_bytes())?;
        bits.last_mut()
            .into_iter()
            .for_each(|last| *last &= u64::MAX >> (count.wrapping_neg() % 64));
    }

    // One entry for each bit that is set, since each counts in the result.
    let mut entries = Vec::new();
    entries.reserve(bits.iter().map(|word| word.count_ones() as usize).sum())?;
    let mut starts = [0; 4];
    for set in 0..3 {
        for (index, word) in bits[set * words..][..words].iter_mut().enumerate() {
            let mut rest = core::mem::take(word);
            while rest != 0 {
                let fd = (index * WORD_BITS) as i32 + rest.trailing_zeros() as i32;
                entries.push(PollFd { fd, wanted: SELECTED[set] as u16, found: 0 })?;
                rest &= rest - 1;
            }
        }
        starts[set + 1] = entries.len();
    }
    wait(task, &mut entries, POLLNVAL, limits)?;

    let mut ready = 0;
    for set in 0..3 {
        let bits = &mut bits[set * words..][..words];
        for entry in entries[starts[set]..starts[set + 1]].iter().filter(|it| it.found != 0) {
            if entry.found == POLLNVAL as u16 {
                return Err(Error::BADF);
            }
            bits[entry.fd as usize / WORD_BITS] |= 1 << (entry.fd as usize % WORD_BITS);
            ready += 1;
        }
    }
    given()
        .try_for_each(|set| task.write_bytes(sets[set], bits[set * words..][..words].as_bytes()))?;
    Ok(ready)
}

/// Fills in what is `found` under one taking of the table's lock, and says whether anything was. It
/// gives up at a file that has to be asked.
fn glance(task: &Task, entries: &mut [PollFd], unasked: u32) -> Option<bool> {
    let programs = task.shim.peers.programs;
    task.files.glance(&task.cx, |table| {
        let mut any = 0;
        for entry in entries {
            let file = table.file(Fd(entry.fd)).filter(|it| !it.flags().contains(OpenFlags::PATH));
            let found = match file.map(|file| file.polling) {
                Some(Polling::Always) => poll_events(Readiness::READABLE | Readiness::WRITABLE),
                Some(Polling::Token(token)) => poll_events(programs.sequence(token)?.readiness()),
                Some(Polling::Ask) => return None,
                None if entry.fd < 0 => 0,
                None => POLLNVAL,
            };
            entry.found = (found & (u32::from(entry.wanted) | unasked)) as u16;
            any |= entry.found;
        }
        Some(any != 0)
    })
}

/// Fills in what is `found` of the events that are wanted or `unasked`, once there are any or the
/// time is up.
fn wait(task: &mut Task, entries: &mut [PollFd], unasked: u32, limits: Limits) -> Result<()> {
    let is_impatient = limits.timeout == Some(Duration::ZERO) && limits.mask.is_none();
    if glance(task, entries, unasked).is_some_and(|has_found| has_found || is_impatient) {
        task.resumed = None;
        return Ok(());
    }
    task.with_signal_mask(limits.mask, |task| {
        task.with_timeout(limits.timeout, |task, deadline| {
            match watch(task, entries, unasked, deadline) {
                Err(Error::TIMEDOUT) => Ok(()),
                outcome => outcome,
            }
        })
    })
}

fn watch(task: &Task, entries: &mut [PollFd], unasked: u32, deadline: Instant) -> Result<()> {
    let mut watch = Watch::new();
    loop {
        for entry in entries.iter_mut() {
            let found = match task.file(Fd(entry.fd)) {
                Ok(file) => poll_events(file.kind().watch(task, &mut watch)?),
                Err(_) if entry.fd < 0 => 0,
                Err(_) => POLLNVAL,
            };
            entry.found = (found & (u32::from(entry.wanted) | unasked)) as u16;
        }
        if entries.iter().any(|entry| entry.found != 0) {
            return Ok(());
        }
        watch.sleep(task, deadline)?;
    }
}
