//! What a kind of open file does.
//!
//! A file that a service serves through [`Stream`] needs only [`Kind::served`]. One that lives in
//! the shim has [`Kind::try_read`], [`Kind::try_write`] and a [`Beacon`](mortise_service::Beacon)
//! behind [`Kind::token`]. For both, the other methods' defaults wait and bring pages in.

use super::OpenFile;
use crate::Server;
use crate::io::watch::Watch;
use crate::io::{self, Buffer, Transfer};
use crate::task::Task;
use crate::user::UserAddr;
use core::any::Any;
use core::fmt;
use linux_raw_sys::general as linux;
use mortise_interfaces::files::{DeviceNumber, FileKind};
use mortise_interfaces::stream::{Opened, Position, Seek, Stream};
use mortise_service::{Context, Error, Readiness, Result, Sink, Source, Token};

/// An open file in a service.
#[derive(Clone, Copy)]
pub struct Served {
    pub service: &'static dyn Stream,
    pub opened: Opened,
}

/// Where a file's readiness comes from, for as long as it is open.
#[derive(Clone, Copy)]
pub enum Polling {
    /// It can always be read and written.
    Always,
    /// This token says it all, while it lives.
    Token(Token),
    /// Only [`Kind::watch`] knows.
    Ask,
}

/// The behaviour of an open file. The access mode has been checked before any of it is asked for.
pub trait Kind: Any + Send + Sync {
    /// The service behind it, to which the other methods go by default. The handle is closed with
    /// the file, and also if the file cannot be made.
    fn served(&self, _shim: &Server) -> Option<Served> {
        None
    }

    /// What `fstat` and `/proc/PID/fd` make of it, unless it was opened through a node.
    fn label(&self) -> Label {
        Label::Anonymous("[file]")
    }

    /// Where its readiness is published. Without a token it is always ready, and `epoll` refuses it.
    fn token(&self, task: &Task) -> Option<Token> {
        self.served(task.shim)?.opened.token
    }

    /// What it is ready for, with no call. It adds to `watch` whatever may change the answer.
    fn watch(&self, task: &Task, watch: &mut Watch) -> Result<Readiness> {
        let always = Ok(Readiness::READABLE | Readiness::WRITABLE);
        self.token(task).map_or(always, |token| watch.token(task, token))
    }

    /// A short cut to what [`Kind::watch`] would say.
    fn polling(&self) -> Polling {
        Polling::Ask
    }

    /// Whether it has no offsets, so that `lseek` and `pread` give `SPIPE`.
    fn is_stream(&self) -> bool {
        true
    }

    /// One attempt to read, which answers as [`Stream::read`] does.
    fn try_read(&self, task: &Task, position: Position, into: Sink<'_>) -> Result<usize> {
        let Served { service, opened } = self.served(task.shim).ok_or(Error::INVAL)?;
        service.read(&task.cx, opened.handle, position, into)
    }

    /// One attempt to write, which answers as [`Stream::write`] does.
    fn try_write(&self, task: &Task, position: Position, from: Source<'_>) -> Result<usize> {
        let Served { service, opened } = self.served(task.shim).ok_or(Error::INVAL)?;
        service.write(&task.cx, opened.handle, position, from)
    }

    /// The whole of a `readv`, for a file that has messages or timers of its own.
    fn read(&self, task: &Task, transfer: Transfer, buffers: &[Buffer]) -> Result<usize> {
        io::read_bytes(task, self, transfer, buffers)
    }

    /// The whole of a `writev`.
    fn write(&self, task: &Task, transfer: Transfer, sources: &[Source<'_>]) -> Result<usize> {
        io::write_bytes(task, self, transfer, sources)
    }

    /// Moves the offset of a file that is no stream, and returns it.
    fn seek(&self, task: &Task, to: Seek) -> Result<u64> {
        let Some(Served { service, opened }) = self.served(task.shim) else { return Ok(0) };
        service.seek(&task.cx, opened.handle, to)
    }

    /// An `ioctl` that is not about the descriptor.
    fn ioctl(&self, task: &Task, request: u32, argument: UserAddr) -> Result<u64> {
        io::control(task, self.served(task.shim).ok_or(Error::NOTTY)?, request, argument)
    }

    /// An `fcntl` that not every file has. `None` stands for a command that this one lacks.
    fn fcntl(&self, _: &Task, _: &OpenFile, _command: u32, _argument: u64) -> Option<Result<u64>> {
        None
    }

    /// Runs after the last reference has gone, before the handle is closed. No lock is held.
    fn close(&self, _shim: &'static Server, _cx: &Context) {}
}

impl Kind for Served {
    fn served(&self, _: &Server) -> Option<Served> {
        Some(*self)
    }

    fn is_stream(&self) -> bool {
        false
    }
}

/// Stands for the node of a file that has none in `fs`. It displays as its link in `/proc/PID/fd`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    /// A pipe, with its inode number.
    Pipe(u64),
    /// A socket, with its inode number.
    Socket(u64),
    /// Anything else, with a name such as `[eventfd]`. All of these share one inode.
    Anonymous(&'static str),
}

impl Label {
    /// The volume that it is said to be on. `fs` counts its own from one.
    pub fn volume(self) -> DeviceNumber {
        let minor = match self {
            Self::Pipe(_) => 0xf_ffff,
            Self::Socket(_) => 0xf_fffe,
            Self::Anonymous(_) => 0xf_fffd,
        };
        DeviceNumber { major: 0, minor }
    }

    /// The type of that volume, for `statfs`.
    pub fn magic(self) -> u32 {
        match self {
            Self::Pipe(_) => linux::PIPEFS_MAGIC,
            Self::Socket(_) => linux::SOCKFS_MAGIC,
            Self::Anonymous(_) => linux::ANON_INODE_FS_MAGIC,
        }
    }

    pub fn inode(self) -> u64 {
        match self {
            Self::Pipe(inode) | Self::Socket(inode) => inode,
            Self::Anonymous(_) => 1,
        }
    }

    /// Its kind. An anonymous inode has none.
    pub fn kind(self) -> Option<FileKind> {
        match self {
            Self::Pipe(_) => Some(FileKind::Fifo),
            Self::Socket(_) => Some(FileKind::Socket),
            Self::Anonymous(_) => None,
        }
    }

    /// Its permission bits.
    pub fn mode(self) -> u16 {
        if let Self::Socket(_) = self { 0o777 } else { 0o600 }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pipe(inode) => write!(f, "pipe:[{inode}]"),
            Self::Socket(inode) => write!(f, "socket:[{inode}]"),
            Self::Anonymous(name) => write!(f, "anon_inode:{name}"),
        }
    }
}
