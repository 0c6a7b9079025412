//! The threads that make a restarted `net` or `pipe` fit for programs again, one for each.
//!
//! A steward sleeps on a token of its service. When that dies, it waits for the next instance, gives
//! it its settings, and revives the sockets. Only then are new sockets admitted, so that none can
//! take the address of an old one.

use super::Stack;
use super::listing::each_socket;
use crate::io::wait::{repeatable, until_restarted};
use crate::task::Task;
use crate::{NAME, Server};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;
use linux_raw_sys::net::{AF_INET, AF_UNIX};
use mortise_fallible::try_box;
use mortise_interfaces::sockets::{Kind, Socket, Sockets};
use mortise_service::{Beacon, Context, Error, Instant, Readiness, Result, Token};

/// The pause before an instance is tried again that has failed without dying.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// In place of a generation, for a service that will not come back.
const GIVEN_UP: u32 = u32::MAX;

pub struct Steward {
    service: &'static dyn Sockets,
    /// The latest generation that has been made fit.
    admitted: AtomicU32,
    /// Changes with that.
    beacon: Beacon,
}

impl Steward {
    pub fn new(cx: &Context, service: &'static dyn Sockets) -> Result<Self> {
        // No socket is older than the shim, so the instance of this moment lacks none.
        let admitted = cx.peer_generation(service).unwrap_or(0).into();
        Ok(Self { service, admitted, beacon: Beacon::new(cx, Readiness::empty())? })
    }

    pub(super) fn token(&self) -> Token {
        self.beacon.token()
    }

    /// The latest generation that has been made fit, or `IO` if the service has been given up.
    #[inline]
    pub(super) fn admitted(&self) -> Result<u32> {
        Some(self.admitted.load(SeqCst)).filter(|&it| it != GIVEN_UP).ok_or(Error::IO)
    }

    fn admit(&self, generation: u32) {
        self.admitted.store(generation, SeqCst);
        self.beacon.publish(Readiness::empty());
    }

    /// Repeats `make` until it gives sockets of an instance that is fit.
    #[inline]
    pub fn make<const N: usize>(
        &self,
        task: &Task,
        make: impl Fn() -> Result<[Socket; N]>,
    ) -> Result<[Socket; N]> {
        until_restarted(task, || {
            // Nothing is left of what an instance did before it died.
            let sockets = make().map_err(repeatable)?;
            if sockets.iter().all(|socket| self.admitted() == Ok(socket.token.generation())) {
                return Ok(sockets);
            }
            sockets.iter().for_each(|socket| _ = self.service.release(&task.cx, socket.handle));
            Err(Error::RESTARTED_UNDELIVERED)
        })
    }

    /// Repeats `call`, which names no socket, until an instance that is fit has had it.
    pub fn ask<T>(&self, task: &Task, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        until_restarted(task, || {
            match task.cx.peer_generation(self.service)? == self.admitted()? {
                true => call().map_err(repeatable),
                false => Err(Error::RESTARTED_UNDELIVERED),
            }
        })
    }
}

/// What a steward sleeps on.
#[derive(Clone, Copy)]
enum Sentinel {
    /// The token of a stack that changes with its settings.
    Settings(Token, &'static Stack),
    /// A socket of `pipe` that has no other use.
    Idle(Socket),
}

impl Server {
    /// The steward of `stack`, or else of `pipe`.
    #[inline]
    pub(crate) fn steward<'a>(&'a self, stack: Option<&'a Stack>) -> &'a Steward {
        stack.map_or(&self.pipe_steward, |stack| &stack.steward)
    }

    pub(crate) fn start_stewards(&'static self, cx: &Context) -> Result<()> {
        for stack in self.stacks.iter().map(Some).chain([None]) {
            // The first program is to find its interfaces.
            let first = self.make_fit(cx, stack);
            self.peers.programs.spawn(try_box(move |cx| self.attend(&cx, stack, first))?)?;
        }
        Ok(())
    }

    /// The body of a steward's thread, which ends when the service is given up.
    fn attend(
        &'static self,
        cx: &Context,
        stack: Option<&'static Stack>,
        mut sentinel: Result<Sentinel>,
    ) {
        let steward = self.steward(stack);
        loop {
            if let Ok(sentinel) = sentinel {
                self.await_death(cx, sentinel);
            }
            if cx.peer_generation(steward.service).is_ok() && sentinel.is_err()
                || cx.peer_generation(steward.service) == steward.admitted()
            {
                let _ = self.peers.programs.wait(&[], cx.now() + RETRY_PAUSE);
            }
            if cx.await_peer(steward.service).is_err() {
                return steward.admit(GIVEN_UP);
            }
            let earlier = core::mem::replace(&mut sentinel, self.make_fit(cx, stack));
            if let Some(error) =
                sentinel.err().filter(|it| !it.is_restart() && earlier.err() != Some(*it))
            {
                let family = if stack.is_some() { AF_INET } else { AF_UNIX };
                cx.log(
                    NAME,
                    format_args!("cannot prepare the sockets of family {family}: {error}"),
                );
            }
        }
    }

    fn make_fit(&'static self, cx: &Context, stack: Option<&'static Stack>) -> Result<Sentinel> {
        let steward = self.steward(stack);
        let generation = cx.peer_generation(steward.service)?;
        let sentinel = match stack {
            None => {
                Sentinel::Idle(steward.service.socket(cx, AF_UNIX as u16, Kind::Datagram, 0)?)
            }
            Some(stack) => Sentinel::Settings(self.restore_network(cx, stack)?, stack),
        };
        if cx.peer_generation(steward.service)? != generation {
            return Err(Error::RESTARTED_UNDELIVERED);
        }
        // Those that a lack of memory leaves out are revived when they are used.
        let _ = each_socket(self, cx, |socket| {
            if core::ptr::eq(self.steward(socket.stack), steward) {
                let _ = socket.revive(self, cx, generation);
            }
            Ok(())
        });
        steward.admit(generation);
        Ok(sentinel)
    }

    fn await_death(&'static self, cx: &Context, sentinel: Sentinel) {
        let (Sentinel::Settings(token, _) | Sentinel::Idle(Socket { token, .. })) = sentinel;
        while let Some(seen) = self.peers.programs.sequence(token) {
            if let Sentinel::Settings(_, stack) = sentinel {
                self.save_network(cx, stack);
            }
            if self.peers.programs.wait(&[(token, seen)], Instant::NEVER).is_err() {
                let _ = self.peers.programs.wait(&[], cx.now() + RETRY_PAUSE);
            }
        }
        if let Sentinel::Idle(socket) = sentinel {
            // This closes the files that were in flight.
            self.release_socket(cx, self.peers.pipe, socket);
        }
    }
}
