//! Requests that every service may make.

use super::{Kernel, asker, fetch, group, notification, text};
use crate::call::lease;
use crate::capability::{self, Object};
use crate::sync::Masked;
use crate::thread;
use crate::thread::wait::{self, Key};
use crate::unit::{life, watchdog};
use crate::{Programs, arch, clock, log, report, unit};
use core::time::Duration;
use mortise_abi::layout::MAX_NAME_BYTES;
use mortise_fallible::Arc;
use mortise_service::programs::{Programs as _, ThreadId, Wake};
use mortise_service::system::{
    Basics, Capability, Group, Notification, PageRange, ServiceId, UnitId,
};
use mortise_service::{
    AddressToken, Error, Instant, MAX_OBJECT_CHANGES, Readiness, Result, Sink, Source, Token,
};
use zerocopy::IntoBytes;

/// The longest message of a service.
const TEXT_BYTES: usize = 256;
/// The bits of a lock's word that name its owner.
const LOCK_OWNER: u32 = u32::MAX >> 1;

fn lock_key(word: Source<'_>) -> Key {
    Key::lock(asker().index(), word.descriptor().address)
}

impl Basics for Kernel {
    fn transfer(&self, to: Sink<'_>, from: Source<'_>) -> usize {
        let _masked = Masked::new();
        lease::transfer(arch::core(), &to.descriptor(), &from.descriptor())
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
        let masked = Masked::new();
        arch::core().lock_waits.add(1);
        drop(masked);
        let is_still_held = || fetch(word, &mut [0; 4]) == seen.to_ne_bytes() && !asker().is_dead();
        watchdog::wait_for_lock(
            asker(),
            lock_key(word),
            ThreadId(seen & LOCK_OWNER),
            is_still_held,
        );
    }

    #[inline(never)]
    fn lock_wake(&self, word: Source<'_>) {
        wait::release_lock(lock_key(word));
    }

    fn token_new(&self) -> Result<Token> {
        asker().new_token()
    }

    fn token_free(&self, token: Token) {
        asker().free_token(token);
    }

    fn token_notify(&self, token: Token) {
        asker().notify(token);
    }

    fn token_publish(&self, token: Token, readiness: Readiness) {
        asker().publish(token, readiness);
    }

    fn object_fetch(&self, token: AddressToken, index: usize) -> Result<u64> {
        asker().objects.read(token, index)
    }

    #[inline(never)]
    fn object_store(&self, token: AddressToken, changes: Source<'_>) -> Result<()> {
        let mut all = [[0u64; 2]; MAX_OBJECT_CHANGES];
        let bytes = fetch(changes, all.as_mut_bytes()).len();
        if bytes != changes.len() || !bytes.is_multiple_of(size_of::<[u64; 2]>()) {
            return Err(Error::INVAL);
        }
        asker().objects.write(token, &all[..bytes / size_of::<[u64; 2]>()])
    }

    fn group_new(&self, parent: Option<Group>) -> Result<Group> {
        let new = Arc::new(thread::Group::new(asker(), parent.map(group).transpose()?)?)?;
        let object = new.token();
        Ok(Group { capability: capability::grant(asker(), Object::Group(new))?, object })
    }

    fn notification_new(&self) -> Result<Notification> {
        capability::grant(asker(), Object::Notification(Arc::new(Default::default())?))
            .map(Notification)
    }

    fn notification_signal(&self, which: Notification) -> Result<()> {
        notification(which).map(|notification| notification.raise())
    }

    fn notification_wait(&self, which: Notification, deadline: Instant) -> Result<()> {
        watchdog::wait_for(&*notification(which)?, asker(), deadline).map(drop)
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

    fn heap_map(&self, range: PageRange) -> Result<()> {
        asker().map_heap(range.start..range.end)
    }

    fn heap_unmap(&self, range: PageRange) -> Result<()> {
        asker().unmap_heap(range.start..range.end)
    }

    #[inline(never)]
    fn abort(&self, message: Source<'_>, frame_pointer: u64) {
        let mut line = [0; TEXT_BYTES];
        let site = report::Site { pc: None, frame_pointer };
        report::death("panicked", format_args!("{}", text(fetch(message, &mut line))), site);
    }

    fn peer_wait(&self, peer: Option<ServiceId>, deadline: Instant) -> Result<u32> {
        let Some(ServiceId(index)) = peer else { return Ok(asker().generation()) };
        life::await_up(asker(), index, deadline)
    }

    #[inline(never)]
    fn token_wait(&self, token: Token, wanted: Readiness, deadline: Instant) -> Result<()> {
        let unit = asker().index();
        if token.unit() != unit || thread::current().watch.home.get() != unit {
            return Err(Error::PERM);
        }
        loop {
            let seen = Programs.sequence(token).ok_or(Error::STALE)?;
            if seen.readiness().intersects(wanted) {
                return Ok(());
            }
            watchdog::progress();
            match Programs.wait(&[(token, seen)], deadline)? {
                Wake::Woken => {}
                Wake::Interrupted => return Err(Error::INTR),
                Wake::TimedOut => return Err(Error::TIMEDOUT),
            }
        }
    }

    fn heartbeat(&self) {
        watchdog::progress();
    }

    fn thread_start(&self) -> Result<()> {
        life::add_thread(asker())
    }

    fn notification_take(&self, which: Notification, deadline: Instant) -> Result<u64> {
        let notification = notification(which)?;
        let causes = match deadline {
            // A look is no sign of progress, or a thread could spin on it unnoticed.
            Instant(0) => notification.wait(asker(), deadline),
            _ => watchdog::wait_for(&notification, asker(), deadline),
        };
        if causes == Err(Error::TIMEDOUT) { Ok(0) } else { causes }
    }

    #[inline(never)]
    fn log_note(&self, message: Source<'_>) {
        log::note(asker().name(), format_args!("{}", text(fetch(message, &mut [0; TEXT_BYTES]))));
    }
}
