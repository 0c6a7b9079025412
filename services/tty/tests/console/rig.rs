//! The service with its own thread running, on a port whose far end is the test.

use mortise_interfaces::processes::Pid;
use mortise_interfaces::stream::{Position, Stream};
use mortise_interfaces::terminal::{Event, Line, Modes, Session, Settings, Terminal};
use mortise_service::system::Notification;
use mortise_service::{Context, Identity, Readiness, Result, Service};
use mortise_testkit::Machine;
use mortise_tty::{Peers, Server};
use mortise_uart::{Causes, Port};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub const SESSION: Session = Session { id: Pid(2), foreground: Pid(5) };

/// The far end of the port.
#[derive(Default)]
pub struct Cable {
    pub typed: VecDeque<u8>,
    pub shown: Vec<u8>,
    /// How many more bytes the port takes.
    pub credit: usize,
    /// Whether it is still sending what it has taken.
    pub busy: bool,
    /// The armed interrupt, which fires once.
    pub watch: Option<(Causes, Notification)>,
}

impl Cable {
    fn interrupt_if_due(&mut self, cx: &Context) {
        let mut holding = Causes::empty();
        holding.set(Causes::RECEIVED, !self.typed.is_empty());
        holding.set(Causes::ROOM, self.credit > 0);
        if let Some((_, wake)) = self.watch.take_if(|(causes, _)| causes.intersects(holding)) {
            cx.notification_signal(wake).unwrap();
        }
    }
}

#[derive(Clone, Default)]
pub struct Mock(Arc<Mutex<Cable>>);

thread_local! {
    /// The port that the next service to start will find.
    static PLUGGED: RefCell<Mock> = RefCell::default();
}

impl Port for Mock {
    fn console(_: &Context) -> Result<Self> {
        Ok(PLUGGED.take())
    }

    fn receive(&self, _: &Context, into: &mut [u8]) -> Result<usize> {
        let typed = &mut self.0.lock().unwrap().typed;
        Ok(std::io::Read::read(typed, into).unwrap())
    }

    fn send(&self, _: &Context, bytes: &[u8]) -> Result<usize> {
        let mut cable = self.0.lock().unwrap();
        let count = bytes.len().min(cable.credit);
        cable.credit -= count;
        cable.shown.extend(&bytes[..count]);
        Ok(count)
    }

    fn is_idle(&self, _: &Context) -> Result<bool> {
        Ok(!self.0.lock().unwrap().busy)
    }

    fn watch(&self, cx: &Context, causes: Causes, notification: Notification) -> Result<()> {
        let mut cable = self.0.lock().unwrap();
        cable.watch = Some((causes, notification));
        cable.interrupt_if_due(cx);
        Ok(())
    }
}

/// Waits for the service's thread to make `condition` true. The limit only ends a hung test.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let limit = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < limit, "the console has hung");
        std::thread::sleep(Duration::from_micros(100));
    }
}

pub struct Rig {
    pub machine: &'static Machine,
    pub cx: Context,
    pub tty: &'static Server<Mock>,
    pub line: Line,
    pub settings: Settings,
    port: Mock,
}

impl Rig {
    /// A console in the default modes as `adjust` leaves them.
    pub fn new(adjust: impl FnOnce(&mut Modes)) -> Self {
        Self::typed_ahead(b"", adjust)
    }

    /// The same, with `typed` waiting in the port since before the console was opened.
    pub fn typed_ahead(typed: &[u8], adjust: impl FnOnce(&mut Modes)) -> Self {
        let (machine, port) = (Machine::new(), Mock::default());
        *port.0.lock().unwrap() =
            Cable { typed: typed.to_vec().into(), credit: usize::MAX, ..Cable::default() };
        PLUGGED.set(port.clone());
        let cx = machine.context(Identity::default());
        let tty = &*Box::leak(Box::new(Server::start(&cx, Peers {}).unwrap()));
        std::thread::spawn(move || tty.run(&machine.context(Identity::default())));
        eventually(|| port.0.lock().unwrap().watch.is_some());
        let mut settings = Settings { session: Some(SESSION), ..Settings::default() };
        adjust(&mut settings.modes);
        Self { machine, cx, tty, line: tty.open_console(&cx, settings).unwrap(), settings, port }
    }

    pub fn cable<T>(&self, act: impl FnOnce(&mut Cable) -> T) -> T {
        let mut cable = self.port.0.lock().unwrap();
        let outcome = act(&mut cable);
        cable.interrupt_if_due(&self.cx);
        outcome
    }

    /// Types `bytes`, and waits until the console has acted on them.
    pub fn press(&self, bytes: &[u8]) {
        self.cable(|cable| cable.typed.extend(bytes));
        eventually(|| self.cable(|cable| cable.typed.is_empty() && cable.watch.is_some()));
    }

    /// Takes what has been sent to the screen, escaped so that failures are legible.
    pub fn screen(&self) -> String {
        self.cable(|cable| std::mem::take(&mut cable.shown)).escape_ascii().to_string()
    }

    pub fn configure(&mut self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.settings);
        self.tty.configure(&self.cx, self.line.handle, self.settings).unwrap();
    }

    pub fn read(&self, most: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; most];
        let into = bytes.as_mut_slice().into();
        let count = self.tty.read(&self.cx, self.line.handle, Position::Current, into)?;
        Ok(bytes[..count].to_vec())
    }

    pub fn write(&self, bytes: &[u8]) -> Result<usize> {
        self.tty.write(&self.cx, self.line.handle, Position::Current, bytes.into())
    }

    /// Makes a request, and returns the count that it answers with.
    pub fn control(&self, request: u32, value: u32) -> Result<u32> {
        let mut count = [0; 4];
        let (input, output) = ([].as_slice().into(), count.as_mut_slice().into());
        self.tty.control(&self.cx, self.line.handle, request, value.into(), input, output)?;
        Ok(u32::from_ne_bytes(count))
    }

    pub fn events(&self) -> Vec<Event> {
        std::iter::from_fn(|| self.tty.next_event(&self.cx, self.line.handle).unwrap()).collect()
    }

    pub fn is(&self, ready: Readiness) -> bool {
        self.machine.sequence(self.line.token).readiness().contains(ready)
    }
}
