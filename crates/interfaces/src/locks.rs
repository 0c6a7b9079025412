//! Advisory locks on files: those of `flock`, and record locks of both kinds.

use crate::processes::Pid;
use mortise_service::{Context, Handle, Result, Sink, Token, Wire, interface};

/// Whom a lock belongs to. Locks of one holder never conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Holder {
    /// The open file, as with `flock`. Such locks conflict only with each other.
    WholeFile,
    /// The open file, as with `F_OFD_SETLK`.
    OpenFile,
    /// A table of descriptors, as with `F_SETLK`. The caller numbers them.
    Table(u64),
}

/// Whom a lock keeps out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Mode {
    /// Those who want it exclusively.
    Shared,
    /// Everybody.
    Exclusive,
}

/// Bytes of a file, which need not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Span {
    /// The offset of the first.
    pub start: u64,
    /// The offset after the last.
    pub end: u64,
}

impl Span {
    /// All that a file can ever have.
    pub const ALL: Self = Self { start: 0, end: 1 << 63 };
}

/// A lock that is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Request {
    /// For whom.
    pub holder: Holder,
    /// Of which kind.
    pub mode: Mode,
    /// On what. It is not empty, and lies within [`Span::ALL`].
    pub span: Span,
}

/// A lock that stands in the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Conflict {
    /// Its kind.
    pub mode: Mode,
    /// What it covers.
    pub span: Span,
    /// The process that took it, unless it belongs to an open file.
    pub process: Option<Pid>,
}

/// What the caller does if a lock is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Refusal {
    /// It gives up.
    GiveUp,
    /// It sleeps and asks again, until it has the lock or calls [`Locks::stop_waiting`].
    Wait,
}

/// The locks on files. Those of an open file end when its handle is closed.
#[interface]
pub trait Locks {
    /// Takes a lock in place of what its holder had there, or fails with `AGAIN`. It fails with
    /// `DEADLK` if tables would wait for each other in a circle.
    fn lock(&self, cx: &Context, file: Handle, request: Request, refusal: Refusal) -> Result<()>;

    /// Gives up what `holder` has within `span`. It can fail only if that splits a lock.
    fn unlock(&self, cx: &Context, file: Handle, holder: Holder, span: Span) -> Result<()>;

    /// A lock for which `request` would be refused.
    fn conflict(&self, cx: &Context, file: Handle, request: Request) -> Result<Option<Conflict>>;

    /// What to sleep on until a refused lock on `file` may be free.
    fn lock_token(&self, cx: &Context, file: Handle) -> Result<Token>;

    /// Notes that the calling thread no longer waits for a lock.
    fn stop_waiting(&self, cx: &Context) -> Result<()>;

    /// Copies as much of the text of `/proc/locks` as fits, and returns its whole length.
    fn lock_table(&self, cx: &Context, into: Sink<'_>) -> Result<usize>;
}
