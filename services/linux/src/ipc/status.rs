//! The commands that the three families of System V share, and the forms that a status takes.

use super::segments::mappings_of;
use crate::task::Task;
use crate::user::UserAddr;
use core::fmt::Write;
use mortise_fallible::Vec;
use mortise_interfaces::ipc::{Detail, Family, Id, Lookup, Ownership, Status};
use mortise_interfaces::processes::Pid;
use mortise_service::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const REMOVE: u32 = 0;
const SET: u32 = 1;
const STAT: u32 = 2;
pub const INFO: u32 = 3;

/// How many objects an id has room for, below its sequence number.
const PLACES: i32 = 1 << 15;

/// `struct msqid64_ds`, `semid64_ds` or `shmid64_ds`, each cut to its own length.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    key: i32,
    user: u32,
    group: u32,
    creator: [u32; 2],
    mode: u32,
    sequence: u64,
    unused: [u64; 2],
    rest: [u64; 9],
}

/// Where a queue's capacity is in [`Record::rest`].
const CAPACITY_WORD: usize = 5;

fn record_bytes(family: Family) -> usize {
    match family {
        Family::Queue => 120,
        Family::Set if cfg!(target_arch = "x86_64") => 104,
        Family::Set => 88,
        Family::Segment => 112,
    }
}

fn record(task: &Task, status: &Status) -> Result<Record> {
    let Status { id, key, ownership: Ownership { user, group, mode }, creator, changed, .. } =
        *status;
    let pair = |low: Pid, high: Pid| u64::from(high.0) << 32 | u64::from(low.0);
    let words: &[u64] = match status.detail {
        Detail::Queue { sent, received, messages, bytes, capacity } => {
            &[sent.1, received.1, changed, bytes, messages, capacity, pair(sent.0, received.0)]
        }
        Detail::Set { count, operated } if cfg!(target_arch = "x86_64") => {
            &[operated, 0, changed, 0, count]
        }
        Detail::Set { count, operated } => &[operated, changed, count],
        Detail::Segment { bytes, attached, detached, maker, last_user, storage } => {
            let mappings = mappings_of(task.shim, &task.cx, storage)?;
            &[bytes, attached, detached, changed, pair(maker, last_user), mappings]
        }
    };
    let (creator, sequence) = (creator.into(), (id.0 / PLACES) as u64);
    let mut record =
        Record { key, user, group, creator, mode: mode.into(), sequence, ..Record::default() };
    record.rest[..words.len()].copy_from_slice(words);
    Ok(record)
}

/// Serves a command that every family has. Each has its own numbers for the two that take an
/// index: `by_index` and, two further on, the one that needs no permission.
pub fn control(
    task: &Task,
    (family, by_index): (Family, u32),
    id: Id,
    command: u32,
    argument: UserAddr,
) -> Result<u64> {
    let (cx, ipc, length) = (&task.cx, task.shim.peers.ipc, record_bytes(family));
    let index = (id.0 % PLACES).cast_unsigned();
    let which = match command {
        REMOVE => return ipc.remove(cx, family, id).map(|()| 0),
        SET => {
            let mut new = Record::default();
            task.read_bytes(argument, &mut new.as_mut_bytes()[..length])?;
            let ownership = Ownership { user: new.user, group: new.group, mode: new.mode as u16 };
            return ipc.adjust(cx, family, id, ownership, new.rest[CAPACITY_WORD]).map(|()| 0);
        }
        STAT => Lookup::Id(id),
        _ if command == by_index => Lookup::Index(index),
        _ if command == by_index + 2 => Lookup::AnyIndex(index),
        _ => return Err(Error::INVAL),
    };
    let status = ipc.status(cx, family, which)?;
    task.write_bytes(argument, &record(task, &status)?.as_bytes()[..length])?;
    Ok(if command == STAT { 0 } else { status.id.0 as u64 })
}

/// A count as the `int` that Linux reports it in.
pub fn narrow(count: u64) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

/// The text of a file in `/proc/sysvipc`.
pub fn list(task: &Task, family: Family, text: &mut Vec<u8>) -> Result<()> {
    let (cx, ipc) = (&task.cx, task.shim.peers.ipc);
    let _segments = super::segments::lock(task.shim, cx)?;
    let titles = match family {
        Family::Queue => "msqid perms cbytes qnum lspid lrpid uid gid cuid cgid stime rtime ctime",
        Family::Set => "semid perms nsems uid gid cuid cgid otime ctime",
        Family::Segment => {
            "shmid perms size cpid lpid nattch uid gid cuid cgid atime dtime ctime rss swap"
        }
    };
    write!(text, "{:>10}", "key")?;
    titles.split(' ').try_for_each(|title| write!(text, " {title:>10}"))?;
    text.push(b'\n')?;
    for index in 0..=ipc.census(cx, family)?.highest_index {
        let Ok(status) = ipc.status(cx, family, Lookup::AnyIndex(index)) else { continue };
        let Status { id, key, ownership, creator, changed, detail } = status;
        let owners = [ownership.user, ownership.group, creator.0, creator.1].map(u64::from);
        let (before, after): (&[u64], &[u64]) = match detail {
            Detail::Queue { sent, received, messages, bytes, .. } => (
                &[bytes, messages, sent.0.0.into(), received.0.0.into()],
                &[sent.1, received.1, changed],
            ),
            Detail::Set { count, operated } => (&[count], &[operated, changed]),
            Detail::Segment { bytes, attached, detached, maker, last_user, storage } => (
                &[bytes, maker.0.into(), last_user.0.into(), mappings_of(task.shim, cx, storage)?],
                &[attached, detached, changed, super::segments::resident_bytes(task, storage)?, 0],
            ),
        };
        write!(text, "{key:>10} {:>10} {:>10o}", id.0, ownership.mode)?;
        before
            .iter()
            .chain(&owners)
            .chain(after)
            .try_for_each(|value| write!(text, " {value:>10}"))?;
        text.push(b'\n')?;
    }
    Ok(())
}
