//! Stand-ins for the kernel's threads and for `tty`.
//!
//! A test has one thread. What others would do while it sleeps is a script, whose steps run inside
//! `wait` until one of them changes a token. So a missed wake-up fails the test, every time.

use super::std;
use core::cell::{Cell, RefCell};
use core::time::Duration;
use mortise_interfaces::stream::{Position, Seek, Stream};
use mortise_interfaces::terminal::{Event, Line, Settings, Terminal};
use mortise_service::programs::*;
use mortise_service::system::{Basics, Group, Space};
use mortise_service::{
    Context, Error, Handle, Instant, Readiness, Result, Sequence, Sink, Source, Token, Wire,
};
use mortise_testkit::Machine;
use std::boxed::Box;
use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};
use std::vec::Vec;

std::thread_local! {
    pub static SCRIPT: RefCell<VecDeque<Box<dyn FnOnce()>>> = RefCell::default();
    static INTERRUPTED: Cell<bool> = const { Cell::new(false) };
}

pub struct Kernel(pub &'static Machine);

impl Programs for Kernel {
    /// The test itself stands for the first process's thread.
    fn spawn(&self, _: ThreadBody) -> Result<ThreadId> {
        Ok(ThreadId(1))
    }

    fn attach(&self, space: Option<Space>) -> Result<()> {
        space.into_iter().for_each(|space| self.0.attach(space));
        Ok(())
    }

    fn take_copy_fault(&self) -> Option<PageFault> {
        self.0.take_copy_fault()
    }

    fn interrupt(&self, _: ThreadId) {
        INTERRUPTED.set(true);
    }

    fn take_interrupt(&self) -> bool {
        INTERRUPTED.take()
    }

    fn sequence(&self, token: Token) -> Option<Sequence> {
        (token.generation() == self.0.generation()).then(|| self.0.sequence(token))
    }

    fn wait(&self, tokens: &[(Token, Sequence)], deadline: Instant) -> Result<Wake> {
        loop {
            if tokens.iter().any(|&(token, seen)| self.sequence(token) != Some(seen)) {
                return Ok(Wake::Woken);
            }
            if INTERRUPTED.get() {
                return Ok(Wake::Interrupted);
            }
            let Some(step) = SCRIPT.with_borrow_mut(VecDeque::pop_front) else {
                assert_ne!(deadline, Instant::NEVER, "the thread would sleep for ever");
                self.0.advance(deadline.since(self.0.now()));
                return Ok(Wake::TimedOut);
            };
            step();
        }
    }

    fn poll_list(&self, _: Token) -> Result<Box<dyn PollList>> {
        panic!("these tests use no epoll")
    }

    fn set_group(&self, _: ThreadId, _: Option<Group>) -> Result<()> {
        Ok(())
    }

    fn entropy(&self) -> Option<[u8; 32]> {
        Some([0; 32])
    }

    fn compare_exchange(&self, _: u64, _: u32, _: u32) -> Result<u32, PageFault> {
        panic!("these tests use no futex")
    }

    fn clock_source(&self) -> ClockSource {
        ClockSource::default()
    }

    fn set_affinity(&self, _: ThreadId, _: u8) {}
    fn wake(&self, _: ThreadId) {}
    fn yield_now(&self) {}
    fn set_priority(&self, _: ThreadId, _: Priority) {}
    fn set_fp_state(&self, _: &FpState) {}
    fn set_date(&self, _: Duration) {}

    fn fp_state(&self) -> FpState {
        FpState::default()
    }

    fn thread_pointer(&self) -> u64 {
        0
    }

    fn set_thread_pointer(&self, _: u64) -> Result<()> {
        Ok(())
    }

    fn thread_status(&self, _: ThreadId) -> Option<ThreadStatus> {
        None
    }

    fn cores(&self) -> usize {
        1
    }

    fn core_time(&self, _: usize) -> CpuTime {
        CpuTime::default()
    }

    fn run(&self, _: &mut Registers) -> Exit {
        panic!("these tests run no program")
    }

    fn shut_down(&self, _: Shutdown) -> ! {
        panic!("the machine was shut down")
    }
}

/// A terminal with no line discipline.
#[derive(Default)]
pub struct Tty(Mutex<Instance>);

/// All that a restart of `tty` loses.
#[derive(Default)]
pub struct Instance {
    pub down: bool,
    pub line: Option<Line>,
    pub settings: Settings,
    pub typed: Vec<u8>,
    pub shown: Vec<u8>,
}

impl Tty {
    pub fn instance(&self) -> MutexGuard<'_, Instance> {
        self.0.lock().unwrap()
    }

    pub fn press(&self, cx: &Context, bytes: &[u8]) {
        let mut instance = self.instance();
        instance.typed.extend(bytes);
        cx.publish(instance.line.unwrap().token, Readiness::READABLE);
    }

    fn opened(&self, file: Handle) -> Result<MutexGuard<'_, Instance>> {
        Some(self.instance())
            .filter(|instance| instance.line.is_some_and(|line| line.handle == file))
            .ok_or(Error::RESTARTED_UNDELIVERED)
    }
}

impl Terminal for Tty {
    fn open_console(&self, cx: &Context, settings: Settings) -> Result<Line> {
        let mut instance = self.instance();
        if instance.down {
            return Err(Error::RESTARTED_UNDELIVERED);
        }
        instance.settings = settings;
        let handle = Handle::take(&[cx.generation().into()]).unwrap();
        Ok(*instance.line.insert(Line { handle, token: cx.token_new()?, events: cx.token_new()? }))
    }

    fn open_master(&self, _: &Context, _: Settings) -> Result<Line> {
        Err(Error::NOSPC)
    }

    fn open_slave(&self, _: &Context, _: Handle) -> Result<Line> {
        Err(Error::INVAL)
    }

    fn configure(&self, _: &Context, file: Handle, settings: Settings) -> Result<()> {
        self.opened(file).map(|mut instance| instance.settings = settings)
    }

    fn next_event(&self, _: &Context, _: Handle) -> Result<Option<Event>> {
        Ok(None)
    }
}

impl Stream for Tty {
    fn read(&self, cx: &Context, file: Handle, _: Position, into: Sink<'_>) -> Result<usize> {
        let typed = &mut self.opened(file)?.typed;
        if typed.is_empty() {
            return Err(Error::AGAIN);
        }
        let count = cx.copy(into, &typed[..]);
        Ok(typed.drain(..count).len())
    }

    fn write(&self, cx: &Context, file: Handle, _: Position, from: Source<'_>) -> Result<usize> {
        let mut bytes = std::vec![0; from.len()];
        cx.copy_all(&mut bytes[..], from)?;
        self.opened(file)?.shown.extend(bytes);
        Ok(from.len())
    }

    fn seek(&self, _: &Context, _: Handle, _: Seek) -> Result<u64> {
        Err(Error::SPIPE)
    }

    fn control(
        &self,
        _: &Context,
        _: Handle,
        _: u32,
        _: u64,
        _: Source<'_>,
        _: Sink<'_>,
    ) -> Result<u64> {
        Err(Error::NOTTY)
    }

    fn close(&self, _: &Context, _: Handle) -> Result<()> {
        panic!("the shim keeps the console open")
    }
}
