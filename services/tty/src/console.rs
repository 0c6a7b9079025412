//! The console: a line discipline joined to a port. All of it is under one lock.
//!
//! A writer sends what the port takes at once. The service's thread sends the rest, receives, and
//! alone tells the port what to interrupt for. A refused call publishes nothing, or its caller
//! would never get to sleep.

use crate::discipline::Flow;
use crate::tty::{Device, Tty};
use core::time::Duration;
use mortise_interfaces::terminal::Settings;
use mortise_service::system::Notification;
use mortise_service::{Context, Error, Instant, Result};
use mortise_uart::{Causes, Port};

/// The most bytes taken from the port at once.
const BATCH_BYTES: usize = 256;
/// How often a drain looks whether the port has sent its last bit.
const DRAIN_POLL: Duration = Duration::from_millis(1);

pub struct Console<P> {
    port: P,
    tty: Tty,
    /// Until a client has given the modes, no input may be interpreted.
    open: bool,
    /// Somebody waits for the port to fall idle.
    draining: bool,
    /// What will wake the thread.
    watched: Causes,
    wake: Notification,
}

impl<P: Port> Console<P> {
    pub fn new(cx: &Context, port: P, wake: Notification) -> Result<Self> {
        let tty = Tty::new(cx)?;
        Ok(Self { port, tty, open: false, draining: false, watched: Causes::empty(), wake })
    }

    pub fn is_open(&self) -> bool {
        self.open
    }

    pub fn open(&mut self, cx: &Context, settings: Settings) -> Result<()> {
        self.open = true;
        self.tty.adopt(settings);
        self.settle(cx)
    }

    pub fn close(&mut self) {
        self.open = false;
    }

    /// One round of the thread. It returns how long to sleep, unless the thread is woken.
    pub fn serve(&mut self, cx: &Context) -> Result<Instant> {
        self.receive(cx)?;
        self.transmit(cx)?;
        let mut deadline = Instant::NEVER;
        if self.draining && self.tty.unsent_bytes() == 0 {
            self.draining = !self.port.is_idle(cx)?;
            if self.draining {
                deadline = cx.now() + DRAIN_POLL;
            }
        }
        self.publish(cx);
        self.watched = self.wanted();
        self.port.watch(cx, self.watched, self.wake)?;
        Ok(deadline)
    }

    /// Takes no more than fits. The rest stays in the port, which holds the sender back.
    fn receive(&mut self, cx: &Context) -> Result<()> {
        let mut batch = [0; BATCH_BYTES];
        let room = if self.open { self.tty.discipline.input.room().min(BATCH_BYTES) } else { 0 };
        let count = self.port.receive(cx, &mut batch[..room])?;
        for &byte in batch.iter().take(count) {
            self.tty.receive(cx, byte)?;
        }
        Ok(())
    }

    fn transmit(&mut self, cx: &Context) -> Result<()> {
        if self.wanted().contains(Causes::ROOM) {
            let output = &mut self.tty.discipline.output;
            output.discard(self.port.send(cx, output.queued())?);
        }
        Ok(())
    }

    fn wanted(&self) -> Causes {
        let mut causes = Causes::empty();
        causes.set(Causes::RECEIVED, self.open && self.tty.discipline.input.room() > 0);
        causes.set(
            Causes::ROOM,
            self.tty.discipline.flow == Flow::Running && self.tty.unsent_bytes() > 0,
        );
        causes
    }

    fn publish(&self, cx: &Context) {
        cx.publish(self.tty.token, self.tty.readiness());
    }
}

impl<P: Port> Device for Console<P> {
    fn tty(&mut self) -> &mut Tty {
        &mut self.tty
    }

    fn settle(&mut self, cx: &Context) -> Result<()> {
        self.transmit(cx)?;
        self.publish(cx);
        if self.draining || !self.watched.contains(self.wanted()) {
            cx.notification_signal(self.wake)?;
        }
        Ok(())
    }

    fn drain(&mut self, cx: &Context) -> Result<()> {
        if self.tty.unsent_bytes() == 0 && self.port.is_idle(cx)? {
            return Ok(());
        }
        if !core::mem::replace(&mut self.draining, true) {
            cx.notification_signal(self.wake)?;
        }
        Err(Error::AGAIN)
    }

    fn send(&mut self, cx: &Context, bytes: &[u8]) -> Result<usize> {
        self.port.send(cx, bytes)
    }
}
