//! Open files: what descriptors stand for.

use crate::counter::Counter;
use crate::epoll::Epoll;
use crate::link::{CX, RUNNER};
use crate::lock::Lock;
use crate::wait::{self, Interruption};
use alloc::{collections::VecDeque, sync::Arc};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use core::time::Duration;
use linux_raw_sys::general::{O_APPEND, O_NONBLOCK};
use mortise_interfaces::files::FileKind;
use mortise_interfaces::sockets::{Kind, Socket};
use mortise_native::{Endpoint, Runner, Watch};
use mortise_service::{Error, Handle, Instant, Readiness, Result, Token, Wire};

/// An open file. It is closed with the last reference.
pub type Shared = Arc<File>;

/// An open file.
pub struct File {
    pub(crate) object: Object,
    /// Linux's `O_*`.
    pub(crate) flags: AtomicU32,
    /// How long a call may wait in each [`Direction`], in nanoseconds, or zero for ever.
    pub(crate) patience_ns: [AtomicU64; 2],
}

pub enum Object {
    Served(Served),
    Void(Void),
    /// What has not been read of a report.
    Text(Lock<VecDeque<u8>>),
    Counter(Counter),
    Epoll(Epoll),
}

/// A file that a service has.
#[derive(Clone, Copy, Debug, PartialEq, Wire)]
pub struct Served {
    /// Which service.
    pub endpoint: Endpoint,
    /// Its name there.
    pub handle: Handle,
    /// Where its readiness is published, unless it is always ready.
    pub token: Option<Token>,
    /// What it is.
    pub kind: FileKind,
    /// Its number, unless `fs` has it.
    pub inode: u64,
    /// A socket's family and kind.
    pub socket: Option<(u16, Kind)>,
}

/// A device that keeps nothing.
#[derive(Clone, Copy, Debug, PartialEq, Wire)]
pub enum Void {
    Null,
    Zero,
    Random,
}

#[derive(Clone, Copy)]
pub enum Direction {
    In,
    Out,
}

impl Served {
    pub(crate) fn in_fs(handle: Handle, kind: FileKind) -> Self {
        Self { endpoint: Endpoint::Fs, handle, token: None, kind, inode: 0, socket: None }
    }

    /// This socket's likeness, for one that it has accepted.
    #[must_use]
    pub fn offspring(&self, Socket { handle, token, inode }: Socket) -> Self {
        Self { handle, token: Some(token), inode, ..*self }
    }
}

impl File {
    pub(crate) fn new(object: Object, flags: u32) -> Shared {
        Arc::new(Self { object, flags: flags.into(), patience_ns: Default::default() })
    }

    /// Whether writes go to its end.
    pub fn appends(&self) -> bool {
        self.has(O_APPEND)
    }

    pub(crate) fn has(&self, flag: u32) -> bool {
        self.flags.load(Relaxed) & flag != 0
    }

    pub(crate) fn served(&self) -> Option<&Served> {
        if let Object::Served(served) = &self.object { Some(served) } else { None }
    }

    /// Its handle in `fs`, or else `INVAL`.
    pub(crate) fn node(&self) -> Result<Handle> {
        let served = self.served().filter(|it| it.endpoint == Endpoint::Fs);
        served.map(|it| it.handle).ok_or(Error::INVAL)
    }

    /// `None` if it is always ready.
    pub(crate) fn token(&self) -> Result<Option<Token>> {
        match &self.object {
            Object::Served(served) => Ok(served.token),
            Object::Void(_) | Object::Text(_) => Ok(None),
            Object::Counter(counter) => counter.token().map(Some),
            Object::Epoll(_) => Err(Error::INVAL),
        }
    }

    /// Repeats `call` while it would block, unless the file is non-blocking or has run out of time.
    pub(crate) fn blocking<T>(
        &self,
        direction: Direction,
        mut call: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let mut result = call();
        if !matches!(result, Err(Error::AGAIN)) || self.has(O_NONBLOCK) {
            return result;
        }
        let Some(token) = self.token()? else { return result };
        let (deadline, interruption) = match self.patience_ns[direction as usize].load(Relaxed) {
            0 => (Instant::NEVER, Interruption::UnlessRestarting),
            time => (crate::time::now() + Duration::from_nanos(time), Interruption::Always),
        };
        let wanted = match direction {
            Direction::In => Readiness::READABLE | Readiness::READ_HANG_UP,
            Direction::Out => Readiness::WRITABLE,
        };
        let wanted = wanted | Readiness::ERROR | Readiness::HANG_UP;
        let mut watch = Watch::new(token, Watch::UNSEEN, wanted);
        while let Err(Error::AGAIN) = result {
            match wait::for_one(&mut watch, deadline, interruption) {
                Err(Error::TIMEDOUT) => break,
                waited => waited?,
            }
            result = call();
        }
        result
    }
}

impl Drop for File {
    fn drop(&mut self) {
        if let Object::Served(served) = self.object {
            // It is refused only if the program has gone round the library to close it.
            let _ = RUNNER.close(CX, served.endpoint, served.handle);
        }
    }
}

/// A token of the process's own, for a file that lives in the library.
#[derive(Default)]
pub struct Beacon {
    /// With the count of forks at its making, since a child has to make its own.
    made: Option<(Token, u32)>,
}

impl Beacon {
    fn existing(&self) -> Option<Token> {
        self.made.filter(|it| it.1 == crate::process::FORKS.load(Relaxed)).map(|it| it.0)
    }

    /// A new token starts with `readiness`.
    pub fn token(&mut self, readiness: Readiness) -> Result<Token> {
        if let Some(token) = self.existing() {
            return Ok(token);
        }
        let token = RUNNER.token_new(CX)?;
        self.made = Some((token, crate::process::FORKS.load(Relaxed)));
        self.publish(readiness).map(|()| token)
    }

    /// Until somebody has asked for the token, nobody can be waiting.
    pub fn publish(&self, readiness: Readiness) -> Result<()> {
        self.existing().map_or(Ok(()), |token| RUNNER.token_publish(CX, token, readiness))
    }
}

impl Drop for Beacon {
    fn drop(&mut self) {
        let _ = self.existing().map(|token| RUNNER.token_free(CX, token));
    }
}
