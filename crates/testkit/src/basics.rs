//! Calls, clocks, locks, tokens and notifications.

use crate::{Machine, TOKENS};
use mortise_abi::call::{Descriptor, Head, Inbox, MAX_BUFFERS, MAX_WORDS, TokenCell};
use mortise_service::glue::{Request, Transport};
use mortise_service::system::{
    Aperture, Basics, Capability, Device, Devices, Fifo, Frame, Group, InterruptMessage,
    Notification, PageRange, PciHost, Register, Serial, ServiceId, UnitId,
};
use mortise_service::{
    AddressToken, Error, Identity, Instant, Readiness, Result, Sink, Source, Token,
};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

impl Transport for Machine {
    unsafe fn call(
        &self,
        head: Head,
        words: *mut u64,
        buffers: *const Descriptor,
        identity: &Identity,
    ) -> u16 {
        let Some(unit) = self.state().unit else { return Error::to_status(Err(Error::PERM)) };
        // SAFETY: a machine is only ever made by `new`, which leaks it.
        let cx = unsafe { &*std::ptr::from_ref(self) }.context(*identity);
        let mut inbox = Inbox {
            head,
            caller: cx.caller,
            room: [0; 2],
            words: [0; MAX_WORDS],
            buffers: [Descriptor::default(); MAX_BUFFERS],
        };
        // SAFETY: the caller vouches for the arrays, and for the memory that they describe, which
        // the callee shares.
        unsafe {
            words.copy_to(inbox.words.as_mut_ptr(), head.inputs());
            buffers.copy_to(inbox.buffers.as_mut_ptr(), head.buffers());
            let result = unit(&cx, Request::new(&mut inbox));
            words.copy_from(inbox.words.as_ptr(), head.outputs());
            Error::to_status(result)
        }
    }

    fn token_cell(&self, token: Token) -> Option<&TokenCell> {
        self.tokens.get(token.index())
    }

    fn object_words(&self, token: AddressToken) -> Option<&'static [AtomicU64]> {
        self.state().memory.published.words(token)
    }
}

impl Machine {
    fn text(&self, source: Source<'_>) -> String {
        let mut bytes = vec![0; source.len()];
        self.transfer(bytes.as_mut_slice().into(), source);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Basics for Machine {
    fn transfer(&self, to: Sink<'_>, from: Source<'_>) -> usize {
        self.state().memory.transfer(to, from)
    }

    fn now(&self) -> Instant {
        self.state().now
    }

    fn date(&self) -> Duration {
        Self::BOOT_DATE + self.now().since_boot()
    }

    fn unit(&self) -> UnitId {
        UnitId(1)
    }

    fn share(&self, _: Capability, _: UnitId) -> Result<Capability> {
        Err(Error::PERM)
    }

    fn generation(&self) -> u32 {
        self.state().generation
    }

    fn log_write(&self, service: Source<'_>, text: Source<'_>) {
        let seconds = self.now().since_boot().as_secs_f64();
        let line = format!("[{seconds:11.6}] {}: {}\n", self.text(service), self.text(text));
        self.state().log.push_str(&line);
    }

    fn lock_wait(&self, word: Source<'_>, seen: u32) {
        // SAFETY: only `Mutex` makes this request, and it lends its atomic word.
        let word = unsafe { AtomicU32::from_ptr(word.descriptor().address as *mut u32) };
        drop(self.changed.wait_while(self.state(), |_| word.load(SeqCst) == seen));
    }

    fn lock_wake(&self, _: Source<'_>) {
        let _state = self.state();
        self.changed.notify_all();
    }

    fn token_new(&self) -> Result<Token> {
        let mut state = self.state();
        let index = (0..TOKENS as u32)
            .find(|&index| state.used_tokens.insert(index))
            .ok_or(Error::NOMEM)?;
        self.tokens[index as usize].state.fetch_and(!0xff, SeqCst);
        Ok(Token::new(1, state.generation, index))
    }

    fn token_free(&self, token: Token) {
        assert!(
            self.state().used_tokens.remove(&(token.index() as u32)),
            "{token:?} was freed twice"
        );
    }

    fn token_notify(&self, _: Token) {
        self.changed.notify_all();
    }

    fn token_publish(&self, token: Token, readiness: Readiness) {
        self.tokens[token.index()].publish(readiness.bits());
        self.token_notify(token);
    }

    fn object_fetch(&self, _: AddressToken, _: usize) -> Result<u64> {
        Err(Error::STALE)
    }

    fn object_store(&self, _: AddressToken, _: Source<'_>) -> Result<()> {
        Err(Error::STALE)
    }

    fn group_new(&self, _: Option<Group>) -> Result<Group> {
        Err(Error::NOSYS)
    }

    fn notification_new(&self) -> Result<Notification> {
        let mut state = self.state();
        let capability = state.new_capability();
        state.notifications.insert(capability.0, false);
        Ok(Notification(capability))
    }

    fn notification_signal(&self, Notification(capability): Notification) -> Result<()> {
        *self.state().notifications.get_mut(&capability.0).ok_or(Error::STALE)? = true;
        self.changed.notify_all();
        Ok(())
    }

    fn notification_wait(
        &self,
        Notification(capability): Notification,
        deadline: Instant,
    ) -> Result<()> {
        let mut state = self.state();
        while !std::mem::take(state.notifications.get_mut(&capability.0).ok_or(Error::STALE)?) {
            if state.now >= deadline {
                return Err(Error::TIMEDOUT);
            }
            state = self.changed.wait(state).expect("another thread of the test panicked");
        }
        Ok(())
    }

    fn revoke(&self, capability: Capability) -> Result<()> {
        let mut state = self.state();
        self.changed.notify_all();
        match state.notifications.remove(&capability.0) {
            Some(_) => Ok(()),
            None => state.memory.revoke(capability),
        }
    }

    fn heap_map(&self, _: PageRange) -> Result<()> {
        Err(Error::NOSYS)
    }

    fn heap_unmap(&self, _: PageRange) -> Result<()> {
        Err(Error::NOSYS)
    }

    fn abort(&self, message: Source<'_>, _: u64) {
        panic!("{}", self.text(message));
    }

    fn peer_wait(&self, peer: Option<ServiceId>, deadline: Instant) -> Result<u32> {
        self.await_peer(peer, deadline)
    }

    fn token_wait(&self, _: Token, _: Readiness, _: Instant) -> Result<()> {
        Err(Error::NOSYS)
    }

    fn heartbeat(&self) {}

    fn log_note(&self, text: Source<'_>) {
        self.log_write(b"unit"[..].into(), text);
    }

    fn thread_start(&self) -> Result<()> {
        Err(Error::NOSYS)
    }

    fn notification_take(&self, notification: Notification, deadline: Instant) -> Result<u64> {
        match self.notification_wait(notification, deadline) {
            Err(Error::TIMEDOUT) => Ok(0),
            outcome => outcome.map(|()| 1),
        }
    }
}

impl Devices for Machine {
    fn console(&self) -> Result<Serial> {
        Err(Error::NODEV)
    }

    fn pci_host(&self) -> Result<PciHost> {
        Err(Error::NODEV)
    }

    fn device_new(&self, _: Aperture) -> Result<Device> {
        Err(Error::NODEV)
    }

    fn interrupt_new(&self) -> Result<InterruptMessage> {
        Err(Error::NOSPC)
    }

    fn interrupt_wired(&self, _: u32, _: bool) -> Result<Device> {
        Err(Error::INVAL)
    }

    fn device_tree(&self, _: Sink<'_>) -> Result<usize> {
        Ok(0)
    }

    fn words_read(&self, _: Device, _: u32, _: Sink<'_>) -> Result<()> {
        Err(Error::STALE)
    }

    fn words_write(&self, _: Device, _: u32, _: Source<'_>) -> Result<()> {
        Err(Error::STALE)
    }

    fn frame_load(&self, frame: Frame, offset: u16) -> Result<u32> {
        let mut word = [0; 4];
        let copied =
            self.transfer(word.as_mut_slice().into(), Source::frame(frame).skip(offset.into()));
        (copied == word.len()).then_some(u32::from_ne_bytes(word)).ok_or(Error::STALE)
    }

    fn frame_store(&self, frame: Frame, offset: u16, value: u32) -> Result<()> {
        let word = value.to_ne_bytes();
        let copied = self.transfer(Sink::frame(frame).skip(offset.into()), word[..].into());
        (copied == word.len()).then_some(()).ok_or(Error::STALE)
    }

    fn register_read(&self, _: Device, _: Register) -> Result<u32> {
        Err(Error::STALE)
    }

    fn register_write(&self, _: Device, _: Register, _: u32) -> Result<()> {
        Err(Error::STALE)
    }

    fn fifo_read(&self, _: Device, _: Fifo, _: Sink<'_>) -> Result<usize> {
        Err(Error::STALE)
    }

    fn fifo_write(&self, _: Device, _: Fifo, _: Source<'_>) -> Result<usize> {
        Err(Error::STALE)
    }

    fn interrupt_arm(&self, _: Device, _: Notification) -> Result<()> {
        Err(Error::STALE)
    }

    fn frames_pin(&self, _: Source<'_>, _: UnitId) -> Result<Capability> {
        Err(Error::PERM)
    }

    fn driver_generation(&self, _: UnitId) -> Result<u32> {
        Err(Error::PERM)
    }

    fn interrupt_route(&self, _: Device, _: Notification, _: u8) -> Result<()> {
        Err(Error::STALE)
    }

    fn device_map(&self, _: Device) -> Result<()> {
        Err(Error::STALE)
    }

    fn device_lend(&self, _: Device) -> Result<Device> {
        Err(Error::STALE)
    }

    fn arena_map(&self, _: usize) -> Result<(u64, u64)> {
        Err(Error::NOMEM)
    }

    fn arena_alias(&self) -> Result<()> {
        Err(Error::PERM)
    }

    fn driver_arena(&self, _: UnitId) -> Result<Option<Aperture>> {
        Ok(None)
    }
}
