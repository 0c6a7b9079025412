//! What a service is given with each call, in place of thread-locals.

use crate::system::{Frame, System};
use crate::{Caller, Error, Instant, Peer, Readiness, Remote, Result, Short, Sink, Source, Token};
use core::fmt::{self, Write};
use core::mem::offset_of;
use core::time::Duration;
use mortise_abi::call::{Inbox, origin};
use zerocopy::IntoBytes;

/// The longest line of the system log.
const LOG_LINE_BYTES: usize = 240;

/// The current call: who made it, and the way to the kernel, to which it dereferences.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Context {
    /// Who is calling. Between coalesced services it stays what it was on entry to the unit.
    pub caller: Caller,
    system: &'static dyn System,
}

impl Context {
    /// A call by `caller` on `system`.
    #[inline]
    pub const fn new(system: &'static dyn System, caller: Caller) -> Self {
        Self { caller, system }
    }

    /// The context of the call in `inbox`, which is completed where it lies.
    ///
    /// # Safety
    ///
    /// The inbox has its caller, which nothing writes for `'a`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn in_inbox<'a>(inbox: *mut Inbox, system: &'static dyn System) -> &'a Self {
        const {
            assert!(offset_of!(Inbox, caller) + size_of::<Self>() == offset_of!(Inbox, words));
        }
        // SAFETY: a context is a caller, and a reference for which the inbox has room after it.
        unsafe {
            let context = inbox.byte_add(offset_of!(Inbox, caller)).cast::<Self>();
            (&raw mut (*context).system).write(system);
            &*context
        }
    }

    /// Copies as many bytes as the shorter range has, and returns how many. The count is smaller
    /// where a page is not present.
    #[inline]
    pub fn copy<'a, 'b>(&self, to: impl Into<Sink<'a>>, from: impl Into<Source<'b>>) -> usize {
        let (to, from) = (to.into(), from.into());
        let (target, source) = (to.descriptor(), from.descriptor());
        if target.origin != origin::OWN || source.origin != origin::OWN {
            return self.system.transfer(to, from);
        }
        let count = to.len().min(from.len());
        // SAFETY: ranges of the unit's own memory come from a shared and an exclusive borrow that
        // both still last.
        unsafe {
            core::ptr::copy_nonoverlapping(
                source.address as *const u8,
                target.address as *mut u8,
                count,
            )
        };
        count
    }

    /// Copies all of `from`, or fails with `FAULT`.
    #[inline]
    pub fn copy_all<'a, 'b>(
        &self,
        to: impl Into<Sink<'a>>,
        from: impl Into<Source<'b>>,
    ) -> Result<()> {
        let from = from.into();
        if self.copy(to, from) == from.len() { Ok(()) } else { Err(Error::FAULT) }
    }

    /// Copies as [`Context::copy`] does from up to [`MAX_READ_FRAMES`](crate::system::MAX_READ_FRAMES)
    /// `frames` that this service holds, one after the other. It starts `skipped` bytes into the first.
    #[inline]
    pub fn read_frames(&self, into: Sink<'_>, frames: &[Frame], skipped: usize) -> usize {
        match frames {
            &[only] => self.copy(into, Source::frame(only).skip(skipped)),
            _ => self.system.frames_read(frames.as_bytes().into(), skipped, into),
        }
    }

    /// Removes every mapping of `frames`, which this service holds, and renames them, so that a
    /// name that it lent earlier is stale. When it returns, no program can reach them. It looks
    /// through every address space once, unless none of the frames is mapped.
    pub fn recall(&self, frames: &mut [Frame]) {
        let address = frames.as_ptr().expose_provenance() as u64;
        self.system.frames_recall(Source::new(origin::OWN, address, size_of_val(frames)));
        frames.iter_mut().for_each(|frame| *frame = frame.renewed());
    }

    /// States what the object behind `token` is ready for, and wakes whoever waits for a change.
    /// Call it under the object's lock, after every change that may let a refused call succeed.
    /// It enters the kernel only if somebody waits.
    #[inline]
    pub fn publish(&self, token: Token, readiness: Readiness) {
        match self.system.token_cell(token).map(|cell| cell.publish(readiness.bits())) {
            Some(false) => {}
            Some(true) => self.system.token_notify(token),
            None => self.system.token_publish(token, readiness),
        }
    }

    /// The monotonic clock.
    #[inline]
    pub fn now(&self) -> Instant {
        self.system.clock().map_or_else(|| self.system.now(), |(now, _)| now)
    }

    /// The real date, as the time since 1970.
    #[inline]
    pub fn date(&self) -> Duration {
        let date = |(now, boot): (Instant, u64)| Duration::from_nanos(boot.wrapping_add(now.0));
        self.system.clock().map_or_else(|| self.system.date(), date)
    }

    /// Sleeps, uninterruptibly, until `peer` is up, and returns its generation. If that has not
    /// changed, the peer did not die but passed on the error of one of its own.
    ///
    /// It fails with `IO` once the supervisor has given the peer up. In [`Service::start`]
    /// it does not sleep, since that is the supervisor's thread: fail the start, which is repeated.
    ///
    /// [`Service::start`]: crate::Service::start
    pub fn await_peer(&self, peer: &(impl Peer + ?Sized)) -> Result<u32> {
        self.system.peer_wait(peer.remote().map(Remote::id), Instant::NEVER)
    }

    /// The same without sleeping. It fails with `RESTARTED_UNDELIVERED` while `peer` is down.
    pub fn peer_generation(&self, peer: &(impl Peer + ?Sized)) -> Result<u32> {
        self.system.peer_wait(peer.remote().map(Remote::id), Instant(0))
    }

    #[inline]
    pub(crate) fn system(&self) -> &'static dyn System {
        self.system
    }

    /// Adds a line to the system log under the name of `service`, which must be in this unit.
    pub fn log(&self, service: &str, message: fmt::Arguments<'_>) {
        let mut line = Short::<LOG_LINE_BYTES>::default();
        // `Short` cuts off what does not fit, and a failing `Display` leaves a partial line.
        let _ = line.write_fmt(message);
        self.system.log_write(service.as_bytes().into(), line[..].into());
    }
}

impl core::ops::Deref for Context {
    type Target = dyn System;

    #[inline]
    fn deref(&self) -> &Self::Target {
        self.system
    }
}
