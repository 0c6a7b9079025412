//! The console and its line discipline.
//!
//! This file turns calls into operations on the console, and holds the thread that serves the
//! port's interrupts. The console's lock is taken before that of the handles.

#![no_std]
#![forbid(unsafe_code)]

mod console;
mod discipline;
mod input;
mod output;

use console::Console;
use linux_raw_sys::ioctl::{FIONREAD, TCFLSH, TCSBRK, TCXONC, TIOCOUTQ};
use mortise_fallible::Arc;
use mortise_interfaces::stream::{Position, Seek, Stream};
use mortise_interfaces::terminal::{Event, Line, Settings, Terminal};
use mortise_service::system::Notification;
use mortise_service::{
    Context, Error, Handle, HandleTable, Mutex, MutexGuard, Result, Service, Sink, Source,
};
use mortise_uart::{Port, Uart};

/// The service. Tests give it a port of their own.
pub struct Server<P = Uart> {
    console: Mutex<Console<P>>,
    handles: HandleTable<()>,
    /// Raised by the port's interrupt, and by calls that leave work for the thread.
    wake: Notification,
}

/// It calls nobody.
pub struct Peers {}

impl<P: Port> Service for Server<P> {
    type Interface = dyn Terminal;
    type Peers = Peers;

    const HAS_THREAD: bool = true;

    fn start(cx: &Context, _: Peers) -> Result<Self> {
        let wake = cx.notification_new()?;
        let console = Mutex::new(Console::new(cx, P::console(cx)?, wake)?);
        Ok(Self { console, handles: HandleTable::new(cx), wake })
    }

    fn run(&'static self, cx: &Context) -> Result<()> {
        loop {
            let deadline = self.console.lock(cx).serve(cx)?;
            match cx.notification_wait(self.wake, deadline) {
                Ok(()) | Err(Error::TIMEDOUT) => {}
                Err(error) => return Err(error),
            }
        }
    }
}

impl<P> Server<P> {
    fn console<'a>(&'a self, cx: &'a Context, file: Handle) -> Result<MutexGuard<'a, Console<P>>> {
        self.handles.get(cx, file).map(|_| self.console.lock(cx))
    }
}

impl<P: Port> Terminal for Server<P> {
    fn open_console(&self, cx: &Context, settings: Settings) -> Result<Line> {
        let mut console = self.console.lock(cx);
        if console.is_open() {
            return Err(Error::BUSY);
        }
        let handle = self.handles.insert(cx, Arc::new(())?)?;
        console.open(cx, settings)?;
        Ok(Line { handle, token: console.token, events: console.events_token })
    }

    fn configure(&self, cx: &Context, file: Handle, settings: Settings) -> Result<()> {
        self.console(cx, file)?.configure(cx, settings)
    }

    fn next_event(&self, cx: &Context, file: Handle) -> Result<Option<Event>> {
        Ok(self.console(cx, file)?.next_event(cx))
    }
}

impl<P: Port> Stream for Server<P> {
    fn read(
        &self,
        cx: &Context,
        file: Handle,
        position: Position,
        into: Sink<'_>,
    ) -> Result<usize> {
        match position {
            Position::At(_) => Err(Error::SPIPE),
            _ => self.console(cx, file)?.read(cx, into),
        }
    }

    fn write(
        &self,
        cx: &Context,
        file: Handle,
        position: Position,
        from: Source<'_>,
    ) -> Result<usize> {
        match position {
            Position::At(_) => Err(Error::SPIPE),
            _ => self.console(cx, file)?.write(cx, from),
        }
    }

    fn seek(&self, _: &Context, _: Handle, _: Seek) -> Result<u64> {
        Err(Error::SPIPE)
    }

    fn control(
        &self,
        cx: &Context,
        file: Handle,
        request: u32,
        value: u64,
        _: Source<'_>,
        output: Sink<'_>,
    ) -> Result<u64> {
        let mut console = self.console(cx, file)?;
        let answer = |count: usize| cx.copy_all(output, &(count as u32).to_ne_bytes()[..]);
        match request {
            FIONREAD => answer(console.unread_bytes()),
            TIOCOUTQ => answer(console.unsent_bytes()),
            TCSBRK => console.drain(cx),
            TCFLSH => console.flush(cx, value as u32),
            TCXONC => console.control_flow(cx, value as u32),
            _ => Err(Error::NOTTY),
        }
        .map(|()| 0)
    }

    fn close(&self, cx: &Context, file: Handle) -> Result<()> {
        let mut console = self.console.lock(cx);
        self.handles.remove(cx, file).map(|_| console.close())
    }
}
