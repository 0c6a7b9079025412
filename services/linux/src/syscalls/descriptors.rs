//! Making, copying, closing and adjusting descriptors.

use crate::descriptor::{Entry, Fd, OnExec, OpenFile, OpenFlags, open_pipe};
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use linux_raw_sys::ioctl::{FIOASYNC, FIOCLEX, FIONBIO, FIONCLEX};
use mortise_interfaces::processes::Resource;
use mortise_service::{Error, Result};

const CLOSE_RANGE_UNSHARE: u32 = 1 << 1;
const CLOSE_RANGE_CLOEXEC: u32 = 1 << 2;
const F_DUPFD_QUERY: u32 = 1027;

pub fn close(task: &mut Task, fd: Fd) -> Result<()> {
    task.files.close(&task.cx, fd)
}

pub fn close_range(task: &mut Task, first: u32, last: u32, flags: u32) -> Result<()> {
    if first > last || flags & !(CLOSE_RANGE_UNSHARE | CLOSE_RANGE_CLOEXEC) != 0 {
        return Err(Error::INVAL);
    }
    if flags & CLOSE_RANGE_UNSHARE != 0 {
        task.unshare_files()?;
    }
    let (files, cx) = (&task.files, &task.cx);
    for fd in files.in_use(cx, first as usize..=last as usize) {
        // Another thread may have closed it first.
        let _ = match flags & CLOSE_RANGE_CLOEXEC {
            0 => files.close(cx, fd),
            _ => files.set_on_exec(cx, fd, OnExec::Close),
        };
    }
    Ok(())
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
        F_DUPFD_QUERY => {
            let other = task.files.get(cx, Fd(argument.cast_signed()))?;
            Ok(core::ptr::eq::<OpenFile>(&*file, &*other).into())
        }
        linux::F_GETFL => Ok(file.flags().bits() as usize),
        _ if file.flags().contains(OpenFlags::PATH) => Err(Error::BADF),
        linux::F_SETFL => {
            set_flags(task, fd, &file, OpenFlags::from_bits_retain(argument)).map(|()| 0)
        }
        linux::F_ADD_SEALS | linux::F_GET_SEALS => {
            super::memfd::seals(task, &file, command, argument)
        }
        // With no events it cancels the watch, and there is none. Asking for one gives `INVAL`.
        linux::F_NOTIFY if argument & !linux::DN_MULTISHOT == 0 => Ok(0),
        _ if super::locks::is_command(command) => {
            super::locks::control(task, fd, command, UserAddr(word)).map(|()| 0)
        }
        _ => match super::owners::control(task, &file, command, word)
            .or_else(|| file.kind().fcntl(task, &file, command, word))
        {
            Some(answer) => answer.map(|value| value as usize),
            None if matches!(command, linux::F_GETPIPE_SZ | linux::F_SETPIPE_SZ) => {
                Err(Error::BADF)
            }
            None => Err(Error::INVAL),
        },
    }
}

/// `F_SETFL`. A file that cannot signal ignores `O_ASYNC`.
fn set_flags(task: &Task, fd: Fd, file: &OpenFile, flags: OpenFlags) -> Result<()> {
    if flags.difference(file.flags()).contains(OpenFlags::NO_ACCESS_TIME)
        && let Some(node) = file.node()
        && task.shim.peers.fs.describe(&task.cx, node)?.user != task.credentials.user.effective
    {
        task.require_privilege()?;
    }
    if flags.contains(OpenFlags::ASYNC) {
        task.shim.herald.start(task, fd, file)?;
    } else {
        task.shim.herald.stop(task, file);
    }
    file.change_flags(OpenFlags::CHANGEABLE, flags);
    Ok(())
}

pub fn ioctl(task: &mut Task, fd: Fd, request: u32, argument: UserAddr) -> Result<u64> {
    let file = task.file(fd)?;
    match request {
        FIOCLEX => task.files.set_on_exec(&task.cx, fd, OnExec::Close)?,
        FIONCLEX => task.files.set_on_exec(&task.cx, fd, OnExec::Keep)?,
        FIONBIO if task.read::<i32>(argument)? == 0 => {
            file.change_flags(OpenFlags::NONBLOCK, OpenFlags::empty())
        }
        FIONBIO => file.change_flags(OpenFlags::NONBLOCK, OpenFlags::NONBLOCK),
        FIOASYNC if task.read::<i32>(argument)? == 0 => task.shim.herald.stop(task, &file),
        FIOASYNC if task.shim.herald.start(task, fd, &file)? => {}
        FIOASYNC => return Err(Error::NOTTY),
        _ => return file.kind().ioctl(task, request, argument),
    }
    Ok(0)
}
