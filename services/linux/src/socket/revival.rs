//! A socket whose service dies. One without a connection is made again, and its calls wait for that.
//!
//! The [steward](super::steward) revives those that it finds in processes, and whoever uses one
//! that it has missed does so then. A socket's fate is locked for calls to its service, and for
//! nothing else.

use super::recipe::{Recipe, Step};
use super::{Endpoint, Species};
use crate::io::wait::AT_ONCE;
use crate::io::watch::Watch;
use crate::signal;
use crate::task::Task;
use crate::{NAME, Server};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use linux_raw_sys::net::AF_NETLINK;
use mortise_interfaces::sockets::Socket;
use mortise_service::{Context, Error, Handle, Instant, Readiness, Result, Token, Wire};

/// What becomes of a socket when its service dies.
pub enum Fate {
    Revived(Recipe),
    /// Its calls fail with this.
    Lost(Error),
    /// It is lost, and its reader has been told so.
    Ended,
}

impl Fate {
    pub const CONNECTION: Self = Self::Lost(Error::CONNRESET);
    pub const OTHER: Self = Self::Lost(Error::IO);

    /// Adds the step that `make` gives. If that fails the socket works on, but will not come back.
    pub fn record(&mut self, make: impl FnOnce(&mut Recipe) -> Result<Step>) {
        if let Self::Revived(recipe) = self
            && make(recipe).and_then(|step| recipe.add(step)).is_err()
        {
            *self = Self::OTHER;
        }
    }
}

/// The names that the service has for a socket. A reader of both takes the token first.
pub struct Names {
    handle: AtomicU64,
    token: AtomicU64,
}

#[inline]
fn word(value: impl Wire) -> u64 {
    let mut words = [0];
    value.put(&mut words);
    words[0]
}

#[inline]
fn name<T: Wire>(word: u64) -> T {
    T::take(&[word]).expect("any word is a handle, and a token")
}

impl Names {
    pub fn new(socket: Socket) -> Self {
        Self { handle: word(socket.handle).into(), token: word(socket.token).into() }
    }

    fn replace(&self, socket: Socket) {
        self.handle.store(word(socket.handle), Relaxed);
        self.token.store(word(socket.token), Release);
    }
}

/// Whether a socket that is not lost can be used.
#[derive(PartialEq, Eq)]
pub enum Standing {
    Alive,
    /// The steward's token will change.
    Awaited,
}

impl Endpoint {
    #[inline]
    pub fn handle(&self) -> Handle {
        name(self.names.handle.load(Relaxed))
    }

    #[inline]
    pub fn token(&self) -> Token {
        name(self.names.token.load(Acquire))
    }

    /// Makes it again in the instance of `generation`, if its own is an earlier one.
    pub(super) fn revive(&self, shim: &Server, cx: &Context, generation: u32) -> Result<Standing> {
        let mut fate = self.fate.lock(cx);
        if shim.peers.programs.sequence(self.token()).is_some() {
            return Ok(Standing::Alive);
        }
        let recipe = match &*fate {
            Fate::Lost(error) => return Err(*error),
            Fate::Ended => return Err(Error::IO),
            Fate::Revived(_) if generation <= self.token().generation() => {
                return Ok(Standing::Awaited);
            }
            Fate::Revived(recipe) => recipe,
        };
        let Self { service, stack, family, kind, inode, .. } = *self;
        match recipe.follow(cx, Species { service, stack, family, kind }, generation) {
            Ok(socket) => self.names.replace(socket),
            Err(error) if error.is_restart() => return Ok(Standing::Awaited),
            Err(error) => {
                cx.log(NAME, format_args!("socket:[{inode}] cannot be made again: {error}"));
                *fate = Fate::OTHER;
                return Err(Error::IO);
            }
        }
        Ok(Standing::Alive)
    }

    fn standing(&self, task: &Task) -> Result<Standing> {
        self.revive(task.shim, &task.cx, task.shim.steward(self.stack).admitted()?)
    }

    /// Waits for the socket to have another token than `dead`. It fails as [`Task::wait`] does.
    #[cold]
    pub(super) fn outlast(&self, task: &Task, dead: Token, deadline: Instant) -> Result<()> {
        // A service that only says that it has died would be waited for in vain.
        if task.cx.peer_generation(self.service) == Ok(dead.generation()) {
            return Err(Error::IO);
        }
        let mut watch = Watch::new();
        loop {
            watch.token(task, task.shim.steward(self.stack).token())?;
            if self.standing(task)? == Standing::Alive && self.token() != dead {
                return Ok(());
            } else if deadline == AT_ONCE {
                return Err(Error::AGAIN);
            }
            // Calls begin to fail a moment before tokens do.
            watch.token(task, dead)?;
            watch.sleep(task, deadline)?;
        }
    }

    /// Whether a read that has failed is to give the end of the data instead. A lost netlink socket
    /// does from the second on: BusyBox repeats a read after any error, and glibc aborts at the end.
    #[cold]
    pub(super) fn has_ended(&self, task: &Task) -> bool {
        u32::from(self.family) == AF_NETLINK
            && task.shim.peers.programs.sequence(self.token()).is_none()
            && matches!(
                core::mem::replace(&mut *self.fate.lock(&task.cx), Fate::Ended),
                Fate::Ended
            )
    }

    /// Makes a call that does not wait for readiness, and again if the socket comes back.
    #[inline]
    pub fn call<T>(&self, task: &Task, mut call: impl FnMut(Handle) -> Result<T>) -> Result<T> {
        loop {
            let token = self.token();
            match call(self.handle()) {
                Err(error) if error.is_restart() => {
                    // On Linux these calls do not sleep, so no program expects `EINTR` of them.
                    self.outlast(task, token, Instant::NEVER).map_err(|error| {
                        if signal::is_restart(error) { signal::RESTART_ALWAYS } else { error }
                    })?;
                }
                outcome => return outcome,
            }
        }
    }

    /// The same for a call that changes the socket, which `note` records if it succeeds.
    pub fn change(
        &self,
        task: &Task,
        call: impl Fn(Handle) -> Result<()>,
        note: impl Fn(&mut Fate),
    ) -> Result<()> {
        self.call(task, |_| {
            let mut fate = self.fate.lock(&task.cx);
            call(self.handle()).map(|()| note(&mut fate))
        })
    }

    /// What it is ready for, once its token has been found dead. While it is awaited, that is nothing.
    #[cold]
    pub(super) fn watch_dead(&self, task: &Task, watch: &mut Watch) -> Result<Readiness> {
        let (mut standing, mut is_watching) = (self.standing(task), false);
        loop {
            match standing {
                Err(_) => return Ok(Watch::DEAD),
                Ok(Standing::Awaited) if is_watching => return Ok(Readiness::empty()),
                Ok(Standing::Awaited) => {
                    watch.token(task, task.shim.steward(self.stack).token())?;
                    is_watching = true;
                }
                Ok(Standing::Alive) => {
                    if let Some(readiness) = watch.live_token(task, self.token())? {
                        return Ok(readiness);
                    }
                }
            }
            standing = self.standing(task);
        }
    }
}
