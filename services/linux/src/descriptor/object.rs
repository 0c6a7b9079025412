//! What an open file can be, and the kinds that are too small for a file of their own.

use super::{Kind, Label, OpenFile, Polling, Served, Void};
use crate::io::wait::until_hopeful;
use crate::io::{self, Buffer, Transfer};
use crate::task::Task;
use crate::user::UserAddr;
use crate::{Server, terminal};
use core::any::Any;
use linux_raw_sys::general::{F_GETPIPE_SZ, F_SETPIPE_SZ};
use mortise_fallible::{Box, try_box};
use mortise_interfaces::pipes::Pipes;
use mortise_interfaces::stream::{Opened, Position};
use mortise_service::{Error, Readiness, Result, Sink, Source};

/// What an open file is. A new kind needs no variant: see [`Object::other`].
pub enum Object {
    /// Anything that `fs` serves itself.
    File(Opened),
    /// An end of a pipe or FIFO.
    Pipe(PipeEnd),
    /// The console. [`crate::terminal`] holds the one handle, so that it can be replaced.
    Terminal,
    /// A file with offsets in any other service.
    Served(Served),
    /// `/dev/random` or `/dev/urandom`.
    Random,
    /// `/dev/null` and its kin.
    Void(Void),
    /// Anything else.
    Other(Box<dyn Kind>),
}

impl Object {
    /// An object of any kind, which [`Object::downcast`] gives back.
    pub fn other(task: &Task, kind: impl Kind) -> Result<Self> {
        let served = kind.served(task.shim);
        let boxed = try_box(kind).inspect_err(|_| super::file::close(&task.cx, served))?;
        Ok(Self::Other(boxed))
    }

    /// How it behaves.
    #[inline]
    pub fn kind(&self) -> &dyn Kind {
        match self {
            Self::File(opened) => opened,
            Self::Pipe(end) => end,
            Self::Terminal => terminal::CONSOLE,
            Self::Served(served) => served,
            Self::Random => &Random,
            Self::Void(void) => void,
            Self::Other(kind) => &**kind,
        }
    }

    /// The object as a `K`, if it is one.
    pub fn downcast<K: Kind>(&self) -> Option<&K> {
        (self.kind() as &dyn Any).downcast_ref()
    }
}

/// A file of `fs`.
impl Kind for Opened {
    fn served(&self, shim: &Server) -> Option<Served> {
        Some(Served { service: shim.peers.fs, opened: *self })
    }

    fn polling(&self) -> Polling {
        self.token.map_or(Polling::Always, Polling::Token)
    }

    fn is_stream(&self) -> bool {
        false
    }
}

/// An open end of a pipe.
#[derive(Clone, Copy)]
pub struct PipeEnd {
    /// The instance of the service that holds the pipe.
    pub service: &'static dyn Pipes,
    pub opened: Opened,
    /// The inode number, which no pipe of either instance shares.
    pub pipe: u64,
    /// An end of a FIFO can be at the end of the file without its token's saying so.
    pub is_named: bool,
}

impl Kind for PipeEnd {
    fn served(&self, _: &Server) -> Option<Served> {
        Some(Served { service: self.service, opened: self.opened })
    }

    fn label(&self) -> Label {
        Label::Pipe(self.pipe)
    }

    fn polling(&self) -> Polling {
        self.opened.token.map_or(Polling::Always, Polling::Token)
    }

    fn read(&self, task: &Task, transfer: Transfer, buffers: &[Buffer]) -> Result<usize> {
        io::read_with(task, transfer, buffers, |Transfer { position, deadline }, mut into| {
            let is_foretold = !self.is_named && !into.is_empty();
            let hopeful = |readiness: Readiness| {
                readiness.intersects(Readiness::READABLE | Readiness::HANG_UP) || !is_foretold
            };
            until_hopeful(task, self.opened.token, deadline, hopeful, || {
                self.service.read(&task.cx, self.opened.handle, position, into.reborrow())
            })
        })
    }

    fn fcntl(&self, task: &Task, _: &OpenFile, command: u32, argument: u64) -> Option<Result<u64>> {
        let (cx, handle) = (&task.cx, self.opened.handle);
        let capacity = match (command, argument as u32) {
            (F_GETPIPE_SZ, _) => self.service.capacity(cx, handle),
            (F_SETPIPE_SZ, 0x8000_0001..) => Err(Error::INVAL),
            (F_SETPIPE_SZ, bytes) => self.service.set_capacity(cx, handle, bytes as usize),
            _ => return None,
        };
        Some(capacity.map(|bytes| bytes as u64))
    }
}

struct Random;

/// How many random bytes pass through the stack at a time.
const RANDOM_PIECE_BYTES: usize = 256;

impl Kind for Random {
    fn is_stream(&self) -> bool {
        false
    }

    fn try_read(&self, task: &Task, _: Position, into: Sink<'_>) -> Result<usize> {
        let mut piece = [0; RANDOM_PIECE_BYTES];
        task.shim.random_bytes(&task.cx, &mut piece);
        io::copy_some(&task.cx, into, &piece[..])
    }

    fn read(&self, task: &Task, _: Transfer, buffers: &[Buffer]) -> Result<usize> {
        let mut total = 0;
        for buffer in buffers {
            match task.read_random(buffer.address, buffer.length) {
                Ok(count) if count == buffer.length => total += count,
                Ok(count) => return Ok(total + count),
                Err(error) => return io::partial(total, error),
            }
        }
        Ok(total)
    }

    /// What is written counts for no entropy on Linux, and is dropped here.
    fn try_write(&self, task: &Task, _: Position, from: Source<'_>) -> Result<usize> {
        io::copy_some(&task.cx, &mut [0; RANDOM_PIECE_BYTES][..], from)
    }

    fn ioctl(&self, _: &Task, _: u32, _: UserAddr) -> Result<u64> {
        Err(Error::INVAL)
    }
}
