//! The `epoll` family.

use crate::descriptor::{Fd, OpenFlags};
use crate::events::{Epoll, Event, Operation};
use crate::io::watch::Watch;
use crate::signal::SignalSet;
use crate::task::Task;
use crate::time::Timespec;
use crate::user::UserAddr;
use core::time::Duration;
use linux_raw_sys::general as linux;
use mortise_service::system::Space;
use mortise_service::{Error, Result};

/// What may go with `EPOLLEXCLUSIVE`. It promises to wake at least one waiter, and wakes all.
const WITH_EXCLUSIVE: u32 = linux::EPOLLEXCLUSIVE
    | linux::EPOLLIN
    | linux::EPOLLOUT
    | linux::EPOLLERR
    | linux::EPOLLHUP
    | linux::EPOLLWAKEUP
    | linux::EPOLLET;

#[cfg(target_arch = "x86_64")]
pub fn create(task: &mut Task, size: i32) -> Result<Fd> {
    if size > 0 { create1(task, 0) } else { Err(Error::INVAL) }
}

pub fn create1(task: &mut Task, flags: u32) -> Result<Fd> {
    let flags = OpenFlags::for_new(flags, OpenFlags::CLOSE_ON_EXEC)?;
    task.install_new(Epoll::new(task)?, flags)
}

pub fn ctl(task: &mut Task, list: Fd, operation: u32, fd: Fd, event: UserAddr) -> Result<()> {
    let event =
        if operation == linux::EPOLL_CTL_DEL { Event::default() } else { task.read(event)? };
    let (list, file) = (task.file(list)?, task.file(fd)?);
    file.kind().token(task).ok_or(Error::PERM)?;
    let epoll = list.object().downcast::<Epoll>().ok_or(Error::INVAL)?;
    let shared = event.events & linux::EPOLLEXCLUSIVE == 0;
    let may_be_exclusive =
        event.events & !WITH_EXCLUSIVE == 0 && file.object().downcast::<Epoll>().is_none();
    let operation = match operation {
        _ if core::ptr::eq(&*list, &*file) => return Err(Error::INVAL),
        linux::EPOLL_CTL_ADD if shared || may_be_exclusive => Operation::Add(event),
        linux::EPOLL_CTL_MOD if shared => Operation::Modify(event),
        linux::EPOLL_CTL_DEL => Operation::Delete,
        _ => return Err(Error::INVAL),
    };
    epoll.change(task, fd, &file, operation)
}

#[cfg(target_arch = "x86_64")]
pub fn wait(
    task: &mut Task,
    fd: Fd,
    into: UserAddr,
    room: i32,
    milliseconds: i32,
) -> Result<usize> {
    pwait(task, fd, into, room, milliseconds, UserAddr::NULL, 0)
}

pub fn pwait(
    task: &mut Task,
    fd: Fd,
    into: UserAddr,
    room: i32,
    milliseconds: i32,
    mask: UserAddr,
    mask_bytes: usize,
) -> Result<usize> {
    let timeout = milliseconds.try_into().ok().map(Duration::from_millis);
    let mask = task.read_signal_set(mask, mask_bytes)?;
    collect(task, fd, into, room, timeout, mask)
}

pub fn pwait2(
    task: &mut Task,
    fd: Fd,
    into: UserAddr,
    room: i32,
    time: UserAddr,
    mask: UserAddr,
    mask_bytes: usize,
) -> Result<usize> {
    let timeout = task.read_optional(time)?.map(Timespec::duration).transpose()?;
    let mask = task.read_signal_set(mask, mask_bytes)?;
    collect(task, fd, into, room, timeout, mask)
}

fn collect(
    task: &mut Task,
    fd: Fd,
    into: UserAddr,
    room: i32,
    timeout: Option<Duration>,
    mask: Option<SignalSet>,
) -> Result<usize> {
    let room = room as usize;
    if !(1..=i32::MAX as usize / size_of::<Event>()).contains(&room) {
        return Err(Error::INVAL);
    }
    let place = |index: usize| into.offset(index * size_of::<Event>());
    if place(room).0 > Space::END {
        return Err(Error::FAULT);
    }
    let file = task.file(fd)?;
    let epoll = file.object().downcast::<Epoll>().ok_or(Error::INVAL)?;
    let mut watch = Watch::new();
    task.with_signal_mask(mask, |task| {
        task.with_timeout(timeout, |task, deadline| {
            loop {
                let report = |index, event: &Event| task.write(place(index), event);
                let count = epoll.harvest(task, &mut watch, room, report)?;
                if count > 0 || timeout == Some(Duration::ZERO) {
                    return Ok(count);
                }
                match watch.sleep(task, deadline) {
                    Err(Error::TIMEDOUT) => return Ok(0),
                    outcome => outcome?,
                }
            }
        })
    })
}
