//! Advisory locks on files.

use crate::link::{CX, FS};
use crate::{descriptors, process, wait};
use linux_raw_sys::general::{self as linux, flock};
use mortise_interfaces::locks::{Holder, Mode, Refusal, Request, Span};
use mortise_interfaces::stream::Seek;
use mortise_service::{Error, Handle, Result};

/// The commands of `fcntl` that [`record`] serves.
pub const COMMANDS: [u32; 3] = [linux::F_GETLK, linux::F_SETLK, linux::F_SETLKW];

fn take_when_free(file: Handle, request: Request) -> Result<()> {
    let attempt = || wait::unless_blocked(FS.lock(CX, file, request, Refusal::GiveUp));
    wait::until(FS.lock_token(CX, file)?, attempt)
}

pub fn record(fd: i32, command: u32, lock: &mut flock) -> Result<()> {
    let open = descriptors::get(fd)?;
    let (file, holder) = (open.node()?, Holder::Table(process::id()?.0.into()));
    let origin = match lock.l_whence as u32 {
        linux::SEEK_SET => 0,
        linux::SEEK_CUR => FS.seek(CX, file, Seek::Current(0))?,
        linux::SEEK_END => FS.describe(CX, file)?.bytes,
        _ => return Err(Error::INVAL),
    };
    let start = origin.checked_add_signed(lock.l_start).ok_or(Error::INVAL)?;
    let span = match (lock.l_len, start.checked_add_signed(lock.l_len).ok_or(Error::INVAL)?) {
        (0, _) => Span { start, ..Span::ALL },
        (_, other) => Span { start: start.min(other), end: start.max(other) },
    };
    let mode = match lock.l_type as u32 {
        linux::F_RDLCK => Mode::Shared,
        linux::F_WRLCK => Mode::Exclusive,
        linux::F_UNLCK if command != linux::F_GETLK => return FS.unlock(CX, file, holder, span),
        _ => return Err(Error::INVAL),
    };
    let request = Request { holder, mode, span };
    match command {
        linux::F_SETLK => return FS.lock(CX, file, request, Refusal::GiveUp),
        linux::F_SETLKW => return take_when_free(file, request),
        _ => lock.l_type = linux::F_UNLCK as _,
    }
    if let Some(other) = FS.conflict(CX, file, request)? {
        let Span { start, end } = other.span;
        *lock = flock {
            l_type: if other.mode == Mode::Shared { linux::F_RDLCK } else { linux::F_WRLCK } as _,
            l_whence: linux::SEEK_SET as _,
            l_start: start as _,
            l_len: if end == Span::ALL.end { 0 } else { end - start } as _,
            l_pid: other.process.map_or(-1, |pid| pid.0 as _),
        };
    }
    Ok(())
}

pub fn whole_file(fd: i32, operation: u32) -> Result<()> {
    let open = descriptors::get(fd)?;
    let (file, holder, span) = (open.node()?, Holder::WholeFile, Span::ALL);
    let mode = match operation & !linux::LOCK_NB {
        linux::LOCK_SH => Mode::Shared,
        linux::LOCK_EX => Mode::Exclusive,
        linux::LOCK_UN => return FS.unlock(CX, file, holder, span),
        _ => return Err(Error::INVAL),
    };
    match operation & linux::LOCK_NB {
        0 => take_when_free(file, Request { holder, mode, span }),
        _ => FS.lock(CX, file, Request { holder, mode, span }, Refusal::GiveUp),
    }
}
