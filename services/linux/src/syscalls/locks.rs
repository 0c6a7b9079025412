//! File locks: decoding, and waiting for one. `fs` keeps them.

use crate::Server;
use crate::descriptor::{Fd, OpenFile};
use crate::io::wait::until_ready;
use crate::task::Task;
use crate::user::UserAddr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;
use linux_raw_sys::general as linux;
use mortise_interfaces::locks::{Conflict, Holder, Mode, Refusal, Request, Span};
use mortise_interfaces::stream::Seek;
use mortise_service::{Context, Error, Handle, Instant, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The name under which a table of descriptors holds record locks. It is zero until the table asks
/// for one, so that other tables close their files without a second call.
#[derive(Default)]
pub struct LockOwner(AtomicU64);

impl LockOwner {
    fn holder(&self) -> Holder {
        static LAST: AtomicU64 = AtomicU64::new(0);
        let name = |old| (old == 0).then(|| LAST.fetch_add(1, SeqCst) + 1);
        // It fails if the table has a name already.
        let _ = self.0.try_update(SeqCst, SeqCst, name);
        Holder::Table(self.0.load(SeqCst))
    }

    /// Gives up the table's locks on `file`, as closing any descriptor of that file does.
    pub fn release(&self, shim: &Server, cx: &Context, file: &OpenFile) {
        if let (name @ 1.., Some(node)) = (self.0.load(SeqCst), file.node())
            && file.flags().bits() & linux::O_PATH == 0
        {
            // It splits no lock, so it fails only with `fs`.
            let _ = shim.peers.fs.unlock(cx, node, Holder::Table(name), Span::ALL);
        }
    }
}

/// `struct flock`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    kind: u16,
    whence: u16,
    _padding: u32,
    start: i64,
    length: i64,
    pid: i32,
    _tail: u32,
}

impl Record {
    /// `None` asks to unlock.
    fn mode(&self) -> Result<Option<Mode>> {
        match self.kind.into() {
            linux::F_RDLCK => Ok(Some(Mode::Shared)),
            linux::F_WRLCK => Ok(Some(Mode::Exclusive)),
            linux::F_UNLCK => Ok(None),
            _ => Err(Error::INVAL),
        }
    }

    fn span(&self, task: &Task, file: &OpenFile) -> Result<Span> {
        let base = match self.whence.into() {
            linux::SEEK_SET => 0,
            // A file that cannot seek stays at its start.
            linux::SEEK_CUR => file.kind().seek(task, Seek::Current(0)).unwrap_or(0),
            linux::SEEK_END => task.shim.peers.fs.describe(&task.cx, node_of(file)?)?.bytes,
            _ => return Err(Error::INVAL),
        };
        let from = base.cast_signed().checked_add(self.start).ok_or(Error::OVERFLOW)?;
        let from = u64::try_from(from).map_err(|_| Error::INVAL)?;
        let length = self.length.unsigned_abs();
        let span = match self.length {
            0 => Span { start: from, ..Span::ALL },
            1.. => Span { start: from, end: from + length },
            _ => Span { start: from.checked_sub(length).ok_or(Error::INVAL)?, end: from },
        };
        if span.end > Span::ALL.end { Err(Error::OVERFLOW) } else { Ok(span) }
    }

    fn describing(self, Conflict { mode, span, process }: Conflict) -> Self {
        let length = if span.end == Span::ALL.end { 0 } else { span.end.wrapping_sub(span.start) };
        Self {
            kind: if mode == Mode::Shared { linux::F_RDLCK } else { linux::F_WRLCK } as u16,
            whence: linux::SEEK_SET as u16,
            start: span.start.cast_signed(),
            length: length.cast_signed(),
            pid: process.map_or(-1, |pid| pid.0.cast_signed()),
            ..self
        }
    }
}

/// Only what has a node in `fs` can be locked.
fn node_of(file: &OpenFile) -> Result<Handle> {
    file.node().ok_or(Error::NOLCK)
}

fn acquire(task: &Task, node: Handle, request: Request, refusal: Refusal) -> Result<()> {
    let (cx, fs) = (&task.cx, task.shim.peers.fs);
    match fs.lock(cx, node, request, Refusal::GiveUp) {
        Err(Error::AGAIN) if refusal == Refusal::Wait => {}
        result => return result,
    }
    let token = Some(fs.lock_token(cx, node)?);
    until_ready(task, token, Instant::NEVER, || fs.lock(cx, node, request, Refusal::Wait))
        .or_else(|error| fs.stop_waiting(cx).and(Err(error)))
}

/// Whether `command` of `fcntl` is for [`control`].
pub fn is_command(command: u32) -> bool {
    matches!(command, linux::F_GETLK..=linux::F_SETLKW | linux::F_OFD_GETLK..=linux::F_OFD_SETLKW)
}

/// The commands of `fcntl` that test, take and give up record locks.
pub fn control(task: &Task, fd: Fd, command: u32, argument: UserAddr) -> Result<()> {
    let (cx, fs, file) = (&task.cx, task.shim.peers.fs, task.file(fd)?);
    let record: Record = task.read(argument)?;
    let (span, mode) = (record.span(task, &file)?, record.mode()?);
    let holder = match command {
        linux::F_GETLK..=linux::F_SETLKW => task.files.lock_owner.holder(),
        _ if record.pid != 0 => return Err(Error::INVAL),
        _ => Holder::OpenFile,
    };
    let (node, request) = (node_of(&file)?, mode.map(|mode| Request { holder, mode, span }));
    let refusal = match command {
        linux::F_SETLK | linux::F_OFD_SETLK => Refusal::GiveUp,
        linux::F_SETLKW | linux::F_OFD_SETLKW => Refusal::Wait,
        _ => {
            let free = Record { kind: linux::F_UNLCK as u16, ..record };
            let conflict = fs.conflict(cx, node, request.ok_or(Error::INVAL)?)?;
            return task.write(argument, &conflict.map_or(free, |lock| record.describing(lock)));
        }
    };
    let Some(request) = request else { return fs.unlock(cx, node, holder, span) };
    if !if request.mode == Mode::Shared { file.flags().reads() } else { file.flags().writes() } {
        return Err(Error::BADF);
    }
    acquire(task, node, request, refusal)?;
    // If another thread has closed the descriptor meanwhile, nothing would release the lock.
    if holder != Holder::OpenFile && !task.file(fd).is_ok_and(|now| now.node() == Some(node)) {
        return fs.unlock(cx, node, holder, Span::ALL).and(Err(Error::BADF));
    }
    Ok(())
}

pub fn flock(task: &mut Task, fd: Fd, operation: u32) -> Result<()> {
    let mode = match operation & !linux::LOCK_NB {
        linux::LOCK_SH => Some(Mode::Shared),
        linux::LOCK_EX => Some(Mode::Exclusive),
        linux::LOCK_UN => None,
        _ => return Err(Error::INVAL),
    };
    let file = task.file(fd)?;
    let (node, holder, span) = (node_of(&file)?, Holder::WholeFile, Span::ALL);
    let refusal = if operation & linux::LOCK_NB == 0 { Refusal::Wait } else { Refusal::GiveUp };
    match mode {
        Some(mode) => acquire(task, node, Request { holder, mode, span }, refusal),
        None => task.shim.peers.fs.unlock(&task.cx, node, holder, span),
    }
}
