//! What every terminal has, whatever is at its far end: a line discipline, a size, a session, and
//! the signals that it wants sent.

use crate::discipline::{Discipline, Flow};
use crate::output::CHUNK_BYTES;
use linux_raw_sys::general as linux;
use linux_raw_sys::ioctl::{FIONREAD, TCFLSH, TCSBRK, TCXONC, TIOCOUTQ};
use mortise_fallible::VecDeque;
use mortise_interfaces::terminal::{Event, Line, Session, Settings, Window};
use mortise_service::{Context, Error, Handle, Readiness, Result, Sink, Source, Token};

/// Equal events merge, so this many are pending only if the client has stopped taking them.
const MAX_EVENTS: usize = 32;

pub struct Tty {
    pub discipline: Discipline,
    window: Window,
    session: Option<Session>,
    events: VecDeque<Event>,
    /// For those who read what is typed, and write to the screen.
    pub token: Token,
    pub events_token: Token,
}

impl Tty {
    pub fn new(cx: &Context) -> Result<Self> {
        let (discipline, mut events) = (Discipline::new()?, VecDeque::new());
        events.reserve(MAX_EVENTS)?;
        let token = cx.token_new()?;
        let events_token = cx.token_new().inspect_err(|_| cx.token_free(token))?;
        let window = Window::default();
        Ok(Self { discipline, window, session: None, events, token, events_token })
    }

    pub fn line(&self, handle: Handle) -> Line {
        Line { handle, token: self.token, events: self.events_token }
    }

    /// Takes on `settings`, and tells nobody.
    pub fn adopt(&mut self, settings: Settings) {
        (self.session, self.window) = (settings.session, settings.window);
        self.discipline.set_modes(settings.modes);
    }

    /// Acts on a typed byte, for which the input must have room.
    pub fn receive(&mut self, cx: &Context, byte: u8) -> Result<()> {
        self.discipline.receive(byte).map_or(Ok(()), |signal| self.raise(cx, signal))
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

    pub fn next_event(&mut self, cx: &Context) -> Option<Event> {
        let event = self.events.pop_front()?;
        if self.events.is_empty() {
            cx.publish(self.events_token, Readiness::empty());
        }
        Some(event)
    }

    pub fn unsent_bytes(&self) -> usize {
        self.discipline.output.queued().len()
    }

    pub fn readiness(&self) -> Readiness {
        let Discipline { input, output, .. } = &self.discipline;
        let mut readiness = Readiness::empty();
        readiness.set(Readiness::READABLE, input.is_readable(&self.discipline.modes()));
        readiness.set(Readiness::WRITABLE, output.has_room());
        readiness
    }
}

/// Answers an `ioctl` with an `int`.
pub fn answer(cx: &Context, output: Sink<'_>, count: usize) -> Result<()> {
    cx.copy_all(output, &(count as u32).to_ne_bytes()[..])
}

/// A terminal with its far end. A refused call publishes nothing, or its caller would never get
/// to sleep.
pub trait Device {
    fn tty(&mut self) -> &mut Tty;

    /// Follows up on a call that changed something: sends what can be sent, and publishes.
    fn settle(&mut self, cx: &Context) -> Result<()>;

    /// Fails with `AGAIN` until all output has left.
    fn drain(&mut self, cx: &Context) -> Result<()>;

    /// Sends what the far end takes at once, and returns how much.
    fn send(&mut self, cx: &Context, bytes: &[u8]) -> Result<usize>;

    /// Fails with `IO` if the far end is gone for good.
    fn check_carrier(&self) -> Result<()> {
        Ok(())
    }
}

impl dyn Device + '_ {
    pub fn configure(&mut self, cx: &Context, settings: Settings) -> Result<()> {
        let tty = self.tty();
        let resized = tty.window != settings.window;
        tty.adopt(settings);
        if resized {
            tty.raise(cx, linux::SIGWINCH as u8)?;
        }
        self.settle(cx)
    }

    pub fn read(&mut self, cx: &Context, into: Sink<'_>) -> Result<usize> {
        self.check_carrier()?;
        if into.is_empty() {
            return Ok(0);
        }
        let discipline = &mut self.tty().discipline;
        let count = discipline.input.read(cx, &discipline.modes(), into)?;
        self.settle(cx).map(|()| count)
    }

    pub fn write(&mut self, cx: &Context, from: Source<'_>) -> Result<usize> {
        self.check_carrier()?;
        let discipline = &mut self.tty().discipline;
        let (modes, output) = (discipline.modes(), &mut discipline.output);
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

    pub fn control(
        &mut self,
        cx: &Context,
        request: u32,
        value: u32,
        output: Sink<'_>,
    ) -> Result<()> {
        let tty = self.tty();
        match request {
            FIONREAD => answer(cx, output, tty.discipline.input.available(&tty.discipline.modes())),
            TIOCOUTQ => answer(cx, output, tty.unsent_bytes()),
            TCSBRK => self.drain(cx),
            TCFLSH => self.flush(cx, value),
            TCXONC => self.control_flow(cx, value),
            _ => Err(Error::NOTTY),
        }
    }

    /// Does as `tcflush`.
    fn flush(&mut self, cx: &Context, queues: u32) -> Result<()> {
        if !matches!(queues, linux::TCIFLUSH | linux::TCOFLUSH | linux::TCIOFLUSH) {
            return Err(Error::INVAL);
        }
        if queues != linux::TCOFLUSH {
            self.tty().discipline.flush_input();
        }
        if queues != linux::TCIFLUSH {
            self.tty().discipline.flush_output();
        }
        self.settle(cx)
    }

    /// Does as `tcflow`.
    fn control_flow(&mut self, cx: &Context, action: u32) -> Result<()> {
        let flow = &mut self.tty().discipline.flow;
        match action {
            linux::TCOOFF => *flow = Flow::Suspended,
            linux::TCOON if *flow == Flow::Suspended => *flow = Flow::Running,
            linux::TCOON => {}
            linux::TCIOFF => self.send_key(cx, linux::VSTOP)?,
            linux::TCION => self.send_key(cx, linux::VSTART)?,
            _ => return Err(Error::INVAL),
        }
        self.settle(cx)
    }

    /// Sends a control character ahead of the queue, or behind it if the far end is busy.
    fn send_key(&mut self, cx: &Context, index: u32) -> Result<()> {
        let modes = self.tty().discipline.modes();
        let key = modes.characters[index as usize];
        if key != 0 && self.send(cx, &[key])? == 0 {
            self.tty().discipline.output.write(&modes, &[key]);
        }
        Ok(())
    }
}
