//! Opening what `fs` does not serve itself. An [`Object`] goes straight into [`FileRef::new`].

use super::{FileRef, Object, OpenFlags, PipeEnd, Void, character};
use crate::io::wait::{until_ready, until_restarted};
use crate::task::Task;
use crate::terminal;
use mortise_interfaces::files::DeviceNumber;
use mortise_interfaces::pipes::{Direction, End, FifoKey, Pipes, Unread};
use mortise_interfaces::processes::Pid;
use mortise_service::{Error, Instant, Result};

/// Opens a character device, or fails with `NXIO` if there is none with these numbers.
pub fn open_device(task: &Task, major: u32, minor: u32, flags: OpenFlags) -> Result<Object> {
    match (major, minor) {
        (1, 3) => Ok(Object::Void(Void::Null)),
        (1, 5) => Ok(Object::Void(Void::Zero)),
        (1, 7) => Ok(Object::Void(Void::Full)),
        (1, 8 | 9) => Ok(Object::Random),
        _ => match terminal::open(task, major, minor, flags) {
            Err(Error::NXIO) => character::open(task, DeviceNumber { major, minor }),
            opened => opened,
        },
    }
}

/// The two instances of the pipe service. The first process's pipes carry a command's streams to
/// and from the console, so they are kept where a restart of `pipe` does not break them.
#[derive(Clone, Copy)]
enum Instance {
    Pipe,
    Stdio,
}

impl Instance {
    fn service(self, task: &Task) -> &'static dyn Pipes {
        match self {
            Self::Pipe => task.shim.peers.pipe,
            Self::Stdio => task.shim.peers.stdio,
        }
    }

    fn end(self, task: &Task, End { opened, pipe }: End) -> PipeEnd {
        PipeEnd {
            service: self.service(task),
            opened,
            pipe: pipe << 1 | self as u64,
            is_named: false,
        }
    }
}

/// Makes a pipe, and returns its reading and its writing end.
pub fn open_pipe(task: &Task, flags: OpenFlags) -> Result<(FileRef, FileRef)> {
    let is_init = Pid(task.cx.caller.identity.client) == Pid::INIT;
    let instance = if is_init { Instance::Stdio } else { Instance::Pipe };
    let (reader, writer) = until_restarted(task, || instance.service(task).create(&task.cx))?;
    let file = |end, flags| {
        FileRef::new(task.shim, &task.cx, Object::Pipe(instance.end(task, end)), None, flags)
    };
    let (reader, writer) = (file(reader, flags), file(writer, flags | OpenFlags::WRITE_ONLY));
    Ok((reader?, writer?))
}

/// Opens an end of a FIFO and, without `O_NONBLOCK`, waits for an opposite one.
pub fn open_fifo(task: &Task, key: FifoKey, flags: OpenFlags) -> Result<Object> {
    let (pipes, cx, direction) = (task.shim.peers.pipe, &task.cx, direction(flags)?);
    let patient = !flags.contains(OpenFlags::NONBLOCK);
    let unread = if patient { Unread::Open } else { Unread::Refuse };
    let end = until_restarted(task, || pipes.open_fifo(cx, key, direction, unread))?;
    let End { opened, .. } = end;
    if patient
        && let Err(error) =
            until_ready(task, opened.token, Instant::NEVER, || pipes.rendezvous(cx, opened.handle))
        // A partner that came at the last moment counts on this end.
        && pipes.withdraw(cx, opened.handle) != Err(Error::BUSY)
    {
        return Err(error);
    }
    Ok(Object::Pipe(PipeEnd { is_named: true, ..Instance::Pipe.end(task, end) }))
}

/// Opens the pipe of `end` once more, as `/proc/PID/fd` allows.
pub fn reopen_pipe(task: &Task, end: &PipeEnd, flags: OpenFlags) -> Result<Object> {
    let End { opened, .. } = end.service.reopen(&task.cx, end.opened.handle, direction(flags)?)?;
    Ok(Object::Pipe(PipeEnd { opened, ..*end }))
}

fn direction(flags: OpenFlags) -> Result<Direction> {
    match (flags.reads(), flags.writes()) {
        (true, false) => Ok(Direction::Read),
        (false, true) => Ok(Direction::Write),
        (true, true) => Ok(Direction::Both),
        (false, false) => Err(Error::INVAL),
    }
}
