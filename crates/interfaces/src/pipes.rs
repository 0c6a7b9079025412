//! Pipes and FIFOs.

use crate::sockets::Sockets;
use crate::splicing::Splicing;
use crate::stream::{Opened, Stream};
use mortise_service::{Context, Handle, Result, Wire, interface};

/// The longest write that is never split, nor mixed with another.
pub const ATOMIC_WRITE_BYTES: usize = 4096;

/// Which way data moves through an end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Direction {
    /// Out of the pipe.
    Read,
    /// Into the pipe.
    Write,
    /// Either way, so that the end is its own partner.
    Both,
}

/// What opening a writing end does while the pipe has no reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Unread {
    /// It succeeds, and the caller can wait for [`Pipes::rendezvous`].
    Open,
    /// It fails with `NXIO`.
    Refuse,
}

/// Names a FIFO by its node in a file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Wire)]
pub struct FifoKey {
    /// The file system.
    pub device: u64,
    /// The node.
    pub inode: u64,
}

/// An open end of a pipe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct End {
    /// Its handle, and a token of its own.
    pub opened: Opened,
    /// The same for all ends of a pipe and for no other pipe: the inode number that `fstat` gives.
    pub pipe: u64,
}

/// Byte queues between programs. The same service has the [`Sockets`] of the family `AF_UNIX`.
///
/// A write of up to [`ATOMIC_WRITE_BYTES`] takes place whole or not at all, also when it fails with
/// `FAULT`. A write that nobody could read fails with `PIPE`. `control` knows `FIONREAD`.
#[interface]
pub trait Pipes: Stream + Sockets + Splicing {
    /// Makes a pipe, and returns its reading and its writing end.
    fn create(&self, cx: &Context) -> Result<(End, End)>;

    /// Opens an end of the pipe behind a FIFO. The pipe lasts while it has an open end.
    fn open_fifo(
        &self,
        cx: &Context,
        key: FifoKey,
        direction: Direction,
        unread: Unread,
    ) -> Result<End>;

    /// Opens another end of the pipe that `file` is an end of.
    fn reopen(&self, cx: &Context, file: Handle, direction: Direction) -> Result<End>;

    /// Fails with `AGAIN` until `file` and an opposite end have been open at the same time.
    fn rendezvous(&self, cx: &Context, file: Handle) -> Result<()>;

    /// Gives up waiting for that, and closes `file`. It fails with `BUSY` if it is too late.
    fn withdraw(&self, cx: &Context, file: Handle) -> Result<()>;

    /// How many bytes the pipe can hold.
    fn capacity(&self, cx: &Context, file: Handle) -> Result<usize>;

    /// Lets the pipe hold at least `bytes`, and returns its capacity. It fails with `BUSY` if the
    /// contents would not fit, and with `PERM` above 1 MiB.
    fn set_capacity(&self, cx: &Context, file: Handle, bytes: usize) -> Result<usize>;
}
