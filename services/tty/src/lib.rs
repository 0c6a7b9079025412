//! The console, pseudo-terminals, and their line discipline.
//!
//! This file turns calls into operations on a terminal, and holds the thread that serves the
//! port's interrupts. A terminal's lock is taken before that of the handles.

#![no_std]
#![forbid(unsafe_code)]

mod console;
mod discipline;
mod input;
mod output;
mod pseudo;
mod tty;

use console::Console;
use mortise_fallible::Arc;
use mortise_interfaces::stream::{Position, Seek, Stream};
use mortise_interfaces::terminal::{Event, Line, Settings, Terminal};
use mortise_service::system::Notification;
use mortise_service::{Context, Error, Handle, HandleTable, Mutex, Result, Service, Sink, Source};
use mortise_uart::{Port, Uart};
use pseudo::Pseudo;
use tty::Device;

/// The service. Tests give it a port of their own.
pub struct Server<P = Uart> {
    console: Mutex<Console<P>>,
    handles: HandleTable<End>,
    /// Raised by the port's interrupt, and by calls that leave work for the thread.
    wake: Notification,
}

/// What a handle names.
enum End {
    Console,
    Master(Arc<Mutex<Pseudo>>),
    Slave(Arc<Mutex<Pseudo>>),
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

impl<P: Port> Server<P> {
    /// Runs `act` on the terminal that `end` belongs to, under its lock.
    fn with_device<T>(&self, cx: &Context, end: &End, act: impl FnOnce(&mut dyn Device) -> T) -> T {
        match end {
            End::Console => act(&mut *self.console.lock(cx)),
            End::Master(pseudo) | End::Slave(pseudo) => act(&mut *pseudo.lock(cx)),
        }
    }

    fn name(&self, cx: &Context, end: End) -> Result<Handle> {
        self.handles.insert(cx, Arc::new(end)?)
    }

    /// The end that `file` names, for a transfer at `position`.
    fn end(&self, cx: &Context, file: Handle, position: Position) -> Result<Arc<End>> {
        if let Position::At(_) = position { Err(Error::SPIPE) } else { self.handles.get(cx, file) }
    }
}

impl<P: Port> Terminal for Server<P> {
    fn open_console(&self, cx: &Context, settings: Settings) -> Result<Line> {
        let mut console = self.console.lock(cx);
        if console.is_open() {
            return Err(Error::BUSY);
        }
        let handle = self.name(cx, End::Console)?;
        console.open(cx, settings)?;
        Ok(console.tty().line(handle))
    }

    fn open_master(&self, cx: &Context, settings: Settings) -> Result<Line> {
        let shared = Pseudo::open(cx, settings)?;
        let mut pseudo = shared.lock(cx);
        let handle = self.name(cx, End::Master(shared.clone()));
        let handle = handle.inspect_err(|_| pseudo.close_master(cx))?;
        Ok(Line { token: pseudo.master_token, ..pseudo.tty().line(handle) })
    }

    fn open_slave(&self, cx: &Context, master: Handle) -> Result<Line> {
        let End::Master(shared) = &*self.handles.get(cx, master)? else { return Err(Error::INVAL) };
        let mut pseudo = shared.lock(cx);
        pseudo.check_carrier()?;
        let handle = self.name(cx, End::Slave(shared.clone()))?;
        pseudo.open_slave(cx);
        Ok(pseudo.tty().line(handle))
    }

    fn configure(&self, cx: &Context, file: Handle, settings: Settings) -> Result<()> {
        let end = self.handles.get(cx, file)?;
        self.with_device(cx, &end, |device| device.configure(cx, settings))
    }

    fn next_event(&self, cx: &Context, file: Handle) -> Result<Option<Event>> {
        let end = self.handles.get(cx, file)?;
        Ok(self.with_device(cx, &end, |device| device.tty().next_event(cx)))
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
        match &*self.end(cx, file, position)? {
            End::Master(pseudo) => pseudo.lock(cx).read_screen(cx, into),
            end => self.with_device(cx, end, |device| device.read(cx, into)),
        }
    }

    fn write(
        &self,
        cx: &Context,
        file: Handle,
        position: Position,
        from: Source<'_>,
    ) -> Result<usize> {
        match &*self.end(cx, file, position)? {
            End::Master(pseudo) => pseudo.lock(cx).type_in(cx, from),
            end => self.with_device(cx, end, |device| device.write(cx, from)),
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
        let value = value as u32;
        match &*self.handles.get(cx, file)? {
            End::Master(pseudo) => pseudo.lock(cx).control_master(cx, request, value, output),
            end => self.with_device(cx, end, |device| device.control(cx, request, value, output)),
        }
        .map(|()| 0)
    }

    fn close(&self, cx: &Context, file: Handle) -> Result<()> {
        match &*self.handles.remove(cx, file)? {
            End::Console => self.console.lock(cx).close(),
            End::Master(pseudo) => pseudo.lock(cx).close_master(cx),
            End::Slave(pseudo) => pseudo.lock(cx).close_slave(cx),
        }
        Ok(())
    }
}
