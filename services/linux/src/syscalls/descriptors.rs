//! Making, copying, closing and adjusting descriptors.

use crate::descriptor::{Entry, Fd, OnExec, OpenFlags, open_pipe};
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use linux_raw_sys::ioctl::{FIOCLEX, FIONBIO, FIONCLEX};
use mortise_interfaces::processes::Resource;
use mortise_service::{Error, Result};

/// The one flag of `close_range` that is implemented.
const CLOSE_RANGE_CLOEXEC: u32 = 1 << 2;

pub fn close(task: &mut Task, fd: Fd) -> Result<()> {
    task.files.close(&task.cx, fd)
}

pub fn close_range(task: &mut Task, first: u32, last: u32, flags: u32) -> Result<()> {
    if first > last || flags & !CLOSE_RANGE_CLOEXEC != 0 {
        return Err(Error::INVAL);
    }
    let (files, cx) = (&task.files, &task.cx);
    files.in_use(cx, first as usize..=last as usize).try_for_each(|fd| {
        if flags & CLOSE_RANGE_CLOEXEC == 0 {
            files.close(cx, fd)
        } else {
            files.set_on_exec(cx, fd, OnExec::Close)
        }
    })
}

pub fn dup(task: &mut Task, fd: Fd) -> Result<Fd> {
    task.install(&task.files.get(&task.cx, fd)?, OnExec::Keep)
}

#[cfg(target_arch = "x86_64")]
pub fn dup2(task: &mut Task, old: Fd, new: Fd) -> Result<Fd> {
    if old == new { task.files.get(&task.cx, old).map(|_| old) } else { dup3(task, old, new, 0) }
}

pub fn dup3(task: &mut Task, old: Fd, new: Fd, flags: u32) -> Result<Fd> {
    if old == new || flags & !linux::O_CLOEXEC != 0 {
        return Err(Error::INVAL);
    }
    let on_exec = OpenFlags::from_bits_retain(flags).into();
    task.install_at(&task.files.get(&task.cx, old)?, Entry::At(new.0 as usize), on_exec)
}

#[cfg(target_arch = "x86_64")]
pub fn pipe(task: &mut Task, fds: UserAddr) -> Result<()> {
    pipe2(task, fds, 0)
}

pub fn pipe2(task: &mut Task, fds: UserAddr, flags: u32) -> Result<()> {
    if flags & !(linux::O_CLOEXEC | linux::O_NONBLOCK) != 0 {
        return Err(Error::INVAL);
    }
    let flags = OpenFlags::from_bits_retain(flags);
    let undo = |fd| task.files.close(&task.cx, fd).unwrap_or_default();
    let (reader, writer) = open_pipe(task, flags)?;
    let reader = task.install(&reader, flags.into())?;
    let writer = task.install(&writer, flags.into()).inspect_err(|_| undo(reader))?;
    task.write(fds, &[reader.0, writer.0])
        .inspect_err(|_| [reader, writer].into_iter().for_each(undo))
}

pub fn fcntl(task: &mut Task, fd: Fd, command: u32, word: u64) -> Result<usize> {
    let (cx, argument) = (&task.cx, word as u32);
    let file = task.files.get(cx, fd)?;
    match command {
        linux::F_DUPFD | linux::F_DUPFD_CLOEXEC => {
            if u64::from(argument) >= task.process.limit(Resource::OPEN_FILES) {
                return Err(Error::INVAL);
            }
            let on_exec = if command == linux::F_DUPFD { OnExec::Keep } else { OnExec::Close };
            task.install_at(&file, Entry::From(argument as usize), on_exec).map(|fd| fd.0 as usize)
        }
        linux::F_GETFD => Ok((task.files.on_exec(cx, fd)? == OnExec::Close).into()),
        linux::F_SETFD => {
            let on_exec =
                if argument & linux::FD_CLOEXEC == 0 { OnExec::Keep } else { OnExec::Close };
            task.files.set_on_exec(cx, fd, on_exec).map(|()| 0)
        }
        linux::F_GETFL => Ok(file.flags().bits() as usize),
        _ if file.flags().contains(OpenFlags::PATH) => Err(Error::BADF),
        linux::F_SETFL => {
            file.set_flags(OpenFlags::from_bits_retain(argument));
            Ok(0)
        }
        linux::F_ADD_SEALS | linux::F_GET_SEALS => {
            super::memfd::seals(task, &file, command, argument)
        }
        _ if super::locks::is_command(command) => {
            super::locks::control(task, fd, command, UserAddr(word)).map(|()| 0)
        }
        _ => match file.kind().fcntl(task, &file, command, word) {
            Some(answer) => answer.map(|value| value as usize),
            None if matches!(command, linux::F_GETPIPE_SZ | linux::F_SETPIPE_SZ) => {
                Err(Error::BADF)
            }
            None => Err(Error::INVAL),
        },
    }
}

pub fn ioctl(task: &mut Task, fd: Fd, request: u32, argument: UserAddr) -> Result<u64> {
    let file = task.file(fd)?;
    match request {
        FIOCLEX => task.files.set_on_exec(&task.cx, fd, OnExec::Close)?,
        FIONCLEX => task.files.set_on_exec(&task.cx, fd, OnExec::Keep)?,
        FIONBIO => {
            let mut flags = file.flags();
            flags.set(OpenFlags::NONBLOCK, task.read::<i32>(argument)? != 0);
            file.set_flags(flags);
        }
        _ => return file.kind().ioctl(task, request, argument),
    }
    Ok(0)
}
