//! Requests that every service may make.

use super::{Kernel, asker, fetch, notification, text};
use crate::call::lease::{self, Lease};
use crate::capability::{self, Object};
use crate::thread::wait::{self, Enlisted, Key};
use crate::thread::{self, scheduler};
use crate::{clock, log, report, unit};
use core::time::Duration;
use mortise_abi::layout::MAX_NAME_BYTES;
use mortise_fallible::Arc;
use mortise_service::programs::ThreadId;
use mortise_service::system::{Basics, Capability, Notification, UnitId};
use mortise_service::{Error, Instant, Result, Sink, Source, Token};

/// The longest message of a service.
const TEXT_BYTES: usize = 256;
/// The bits of a lock's word that name its owner.
const LOCK_OWNER: u32 = u32::MAX >> 1;

fn lock_key(word: Source<'_>) -> Key {
    Key::Lock(asker().index(), word.descriptor().address)
}

impl Basics for Kernel {
    fn transfer(&self, to: Sink<'_>, from: Source<'_>) -> usize {
        let thread = thread::current();
        match (
            Lease::resolve(thread.frame(), to.descriptor()),
            Lease::resolve(thread.frame(), from.descriptor()),
        ) {
            (Ok(to), Ok(from)) => lease::copy(thread, &to, &from),
            _ => 0,
        }
    }

    fn now(&self) -> Instant {
        clock::now()
    }

    fn date(&self) -> Duration {
        clock::date()
    }

    fn unit(&self) -> UnitId {
        UnitId(asker().index())
    }

    fn generation(&self) -> u32 {
        asker().generation()
    }

    #[inline(never)]
    fn log_write(&self, service: Source<'_>, message: Source<'_>) {
        let (mut claimed, mut line) = ([0; MAX_NAME_BYTES], [0; TEXT_BYTES]);
        let claimed = text(fetch(service, &mut claimed));
        let name = asker().members().map(|(_, member)| member.name).find(|&name| name == claimed);
        log::write(
            name.unwrap_or(asker().name()),
            format_args!("{}", text(fetch(message, &mut line))),
        );
    }

    #[inline(never)]
    fn lock_wait(&self, word: Source<'_>, seen: u32) {
        let (level, mut still_held) = (scheduler::level(thread::current()), false);
        // The owner's `lock_wake` needs the bucket too, so it finds this waiter and this loan.
        let _enlisted = Enlisted::one(lock_key(word), || {
            still_held = fetch(word, &mut [0; 4]) == seen.to_ne_bytes();
            if still_held && level > 0 {
                thread::with(ThreadId(seen & LOCK_OWNER), |owner| {
                    scheduler::lend_priority(owner, level)
                });
            }
        });
        if still_held && !asker().is_dead() {
            scheduler::park(Instant::NEVER);
        }
    }

    #[inline(never)]
    fn lock_wake(&self, word: Source<'_>) {
        wait::wake_one(lock_key(word));
        scheduler::return_priority(thread::current());
    }

    fn token_new(&self) -> Result<Token> {
        asker().new_token()
    }

    fn token_free(&self, token: Token) {
        asker().free_token(token);
    }

    fn token_notify(&self, token: Token) {
        if token.unit() == asker().index() {
            wait::wake_all(Key::Token(token));
        }
    }

    fn notification_new(&self) -> Result<Notification> {
        capability::grant(asker(), Object::Notification(Arc::new(Default::default())?))
            .map(Notification)
    }

    fn notification_signal(&self, which: Notification) -> Result<()> {
        notification(which).map(|notification| notification.raise())
    }

    fn notification_wait(&self, which: Notification, deadline: Instant) -> Result<()> {
        notification(which)?.wait(asker(), deadline)
    }

    fn share(&self, capability: Capability, UnitId(holder): UnitId) -> Result<Capability> {
        capability::share(
            asker(),
            capability,
            unit::all().get(usize::from(holder)).ok_or(Error::PERM)?,
        )
    }

    fn revoke(&self, capability: Capability) -> Result<()> {
        capability::revoke(asker(), capability)
    }

    fn heap_grow(&self, bytes: usize) -> Result<u64> {
        asker().grow_heap(bytes as u64)
    }

    #[inline(never)]
    fn abort(&self, message: Source<'_>, frame_pointer: u64) {
        let mut line = [0; TEXT_BYTES];
        let site = report::Site { pc: None, frame_pointer };
        report::death("panicked", format_args!("{}", text(fetch(message, &mut line))), site);
    }
}
