//! The console: a line discipline joined to a port. All of it is under one lock.
//!
//! A writer sends what the port takes at once. The service's thread sends the rest, receives, and
//! alone tells the port what to interrupt for. A refused call publishes nothing, or its caller
//! would never get to sleep.

use crate::discipline::{Discipline, Flow};
use crate::output::CHUNK_BYTES;
use core::time::Duration;
use linux_raw_sys::general as linux;
use mortise_fallible::VecDeque;
use mortise_interfaces::terminal::{Event, Session, Settings, Window};
use mortise_service::system::Notification;
use mortise_service::{Context, Error, Instant, Readiness, Result, Sink, Source, Token};
use mortise_uart::{Causes, Port};

/// The most bytes taken from the port at once.
const BATCH_BYTES: usize = 256;
/// Equal events merge, so this many are pending only if the client has stopped taking them.
const MAX_EVENTS: usize = 32;
/// How often a drain looks whether the port has sent its last bit.
const DRAIN_POLL: Duration = Duration::from_millis(1);

pub struct Console<P> {
    port: P,
    discipline: Discipline,
    window: Window,
    session: Option<Session>,
    events: VecDeque<Event>,
    /// Until a client has given the modes, no input may be interpreted.
    open: bool,
    /// Somebody waits for the port to fall idle.
    draining: bool,
    /// What will wake the thread.
    watched: Causes,
    wake: Notification,
    pub token: Token,
    pub events_token: Token,
}

impl<P: Port> Console<P> {
    pub fn new(cx: &Context, port: P, wake: Notification) -> Result<Self> {
        let mut events = VecDeque::new();
        events.reserve(MAX_EVENTS)?;
        Ok(Self {
            port,
            discipline: Discipline::new()?,
            window: Window::default(),
            session: None,
            events,
            open: false,
            draining: false,
            watched: Causes::empty(),
            wake,
            token: cx.token_new()?,
            events_token: cx.token_new()?,
        })
    }

    pub fn is_open(&self) -> bool {
        self.open
    }

    pub fn open(&mut self, cx: &Context, settings: Settings) -> Result<()> {
        (self.open, self.window) = (true, settings.window);
        self.configure(cx, settings)
    }

    pub fn close(&mut self) {
        self.open = false;
    }

    pub fn configure(&mut self, cx: &Context, settings: Settings) -> Result<()> {
        self.session = settings.session;
        self.discipline.set_modes(settings.modes);
        if core::mem::replace(&mut self.window, settings.window) != settings.window {
            self.raise(cx, linux::SIGWINCH as u8)?;
        }
        self.settle(cx)
    }

    pub fn next_event(&mut self, cx: &Context) -> Option<Event> {
        let event = self.events.pop_front()?;
        if self.events.is_empty() {
            cx.publish(self.events_token, Readiness::empty());
        }
        Some(event)
    }

    pub fn read(&mut self, cx: &Context, into: Sink<'_>) -> Result<usize> {
        if into.is_empty() {
            return Ok(0);
        }
        let modes = self.discipline.modes();
        let count = self.discipline.input.read(cx, &modes, into)?;
        self.settle(cx).map(|()| count)
    }

    pub fn write(&mut self, cx: &Context, from: Source<'_>) -> Result<usize> {
        let (modes, output) = (self.discipline.modes(), &mut self.discipline.output);
        if from.is_empty() {
            return Ok(0);
        }
        if !output.has_room() {
            return Err(Error::AGAIN);
        }
        let (mut chunk, mut total) = ([0; CHUNK_BYTES], 0);
        while total < from.len() && output.has_room() {
            let count = cx.copy(&mut chunk[..], from.skip(total));
            output.write(&modes, &chunk[..count]);
            total += count;
            if count < CHUNK_BYTES {
                break;
            }
        }
        if total == 0 {
            return Err(Error::FAULT);
        }
        self.settle(cx).map(|()| total)
    }

    pub fn unread_bytes(&self) -> usize {
        self.discipline.input.available(&self.discipline.modes())
    }

    pub fn unsent_bytes(&self) -> usize {
        self.discipline.output.queued().len()
    }

    /// Fails with `AGAIN` until all output has left the port.
    pub fn drain(&mut self, cx: &Context) -> Result<()> {
        if self.unsent_bytes() == 0 && self.port.is_idle(cx)? {
            return Ok(());
        }
        if !core::mem::replace(&mut self.draining, true) {
            cx.notification_signal(self.wake)?;
        }
        Err(Error::AGAIN)
    }

    /// Does as `tcflush`.
    pub fn flush(&mut self, cx: &Context, queues: u32) -> Result<()> {
        if !matches!(queues, linux::TCIFLUSH | linux::TCOFLUSH | linux::TCIOFLUSH) {
            return Err(Error::INVAL);
        }
        if queues != linux::TCOFLUSH {
            self.discipline.flush_input();
        }
        if queues != linux::TCIFLUSH {
            self.discipline.output.clear();
        }
        self.settle(cx)
    }

    /// Does as `tcflow`.
    pub fn control_flow(&mut self, cx: &Context, action: u32) -> Result<()> {
        match action {
            linux::TCOOFF => self.discipline.flow = Flow::Suspended,
            linux::TCOON if self.discipline.flow == Flow::Suspended => {
                self.discipline.flow = Flow::Running;
            }
            linux::TCOON => {}
            linux::TCIOFF => self.send_key(cx, linux::VSTOP)?,
            linux::TCION => self.send_key(cx, linux::VSTART)?,
            _ => return Err(Error::INVAL),
        }
        self.settle(cx)
    }

    /// Sends a control character ahead of the queue, or behind it if the port is busy.
    fn send_key(&mut self, cx: &Context, index: u32) -> Result<()> {
        let modes = self.discipline.modes();
        let key = modes.characters[index as usize];
        if key != 0 && self.port.send(cx, &[key])? == 0 {
            self.discipline.output.write(&modes, &[key]);
        }
        Ok(())
    }

    /// One round of the thread. It returns how long to sleep, unless the thread is woken.
    pub fn serve(&mut self, cx: &Context) -> Result<Instant> {
        self.receive(cx)?;
        self.transmit(cx)?;
        let mut deadline = Instant::NEVER;
        if self.draining && self.unsent_bytes() == 0 {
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
        let room = if self.open { self.discipline.input.room().min(BATCH_BYTES) } else { 0 };
        let count = self.port.receive(cx, &mut batch[..room])?;
        for &byte in batch.iter().take(count) {
            if let Some(signal) = self.discipline.receive(byte) {
                self.raise(cx, signal)?;
            }
        }
        Ok(())
    }

    fn transmit(&mut self, cx: &Context) -> Result<()> {
        if self.wanted().contains(Causes::ROOM) {
            let output = &mut self.discipline.output;
            output.discard(self.port.send(cx, output.queued())?);
        }
        Ok(())
    }

    /// Follows up on a call that changed something.
    fn settle(&mut self, cx: &Context) -> Result<()> {
        self.transmit(cx)?;
        self.publish(cx);
        if self.draining || !self.watched.contains(self.wanted()) {
            cx.notification_signal(self.wake)?;
        }
        Ok(())
    }

    fn wanted(&self) -> Causes {
        let mut causes = Causes::empty();
        causes.set(Causes::RECEIVED, self.open && self.discipline.input.room() > 0);
        causes.set(Causes::ROOM, self.discipline.flow == Flow::Running && self.unsent_bytes() > 0);
        causes
    }

    fn publish(&self, cx: &Context) {
        let Discipline { input, output, .. } = &self.discipline;
        let mut readiness = Readiness::empty();
        readiness.set(Readiness::READABLE, input.is_readable(&self.discipline.modes()));
        readiness.set(Readiness::WRITABLE, output.has_room());
        cx.publish(self.token, readiness);
    }

    /// Queues `signal` for the foreground group, if there is one.
    fn raise(&mut self, cx: &Context, signal: u8) -> Result<()> {
        let Some(session) = self.session else { return Ok(()) };
        let event = Event { signal, group: session.foreground };
        if self.events.len() < MAX_EVENTS && !self.events.contains(&event) {
            self.events.push_back(event)?;
            cx.publish(self.events_token, Readiness::READABLE);
        }
        Ok(())
    }
}
