//! A thread of a program: it runs the program, serves what that stops for, and runs it again.

use crate::process::{Process, Thread};
use crate::{NAME, Server, arch};
use core::sync::atomic::Ordering::SeqCst;
use linux_raw_sys::general::{SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSYS, SIGTRAP};
use mortise_fallible::Arc;
use mortise_interfaces::pager::{Created, Layout, Limits, Relief};
use mortise_interfaces::processes::Change;
use mortise_native::{Endpoint, TRAP};
use mortise_service::glue::Head;
use mortise_service::programs::{Exception, Exit, PageFault, Parts, Registers};
use mortise_service::{Context, Error, Identity, Result, Sink, Source};

/// How large a program may make its address space.
pub const LIMITS: Limits = Limits { stack_bytes: 8 << 20, locked_bytes: 0, ..Limits::NONE };

pub struct Task {
    pub server: &'static Server,
    pub cx: Context,
    pub process: Arc<Process>,
    pub thread: Arc<Thread>,
    pub memory: Created,
    pub registers: Registers,
}

impl Task {
    /// Runs the program until the thread is to end.
    pub fn run(&mut self) {
        while !self.must_end() {
            match self.server.peers.programs.run(&mut self.registers) {
                Exit::Syscall => self.trap(),
                Exit::PageFault(fault) => {
                    match self.server.page_in(&self.cx, self.memory.layout, fault) {
                        Ok(()) => {}
                        Err(Error::NOMEM) => self.crash(SIGKILL, "ran out of memory"),
                        Err(Error::FAULT | Error::ACCES) => {
                            self.crash(SIGSEGV, "made a bad access")
                        }
                        Err(_) => self.crash(SIGBUS, "read past the end of a file"),
                    }
                }
                Exit::Forbidden(_) => self.crash(SIGSEGV, "made a bad access"),
                Exit::Exception(exception) => {
                    let signal = match exception {
                        Exception::IllegalInstruction => SIGILL,
                        Exception::Breakpoint => SIGTRAP,
                        Exception::Division | Exception::FloatingPoint => SIGFPE,
                        Exception::Misaligned => SIGBUS,
                        Exception::Protection => SIGSEGV,
                    };
                    self.crash(signal, "raised an exception");
                }
                Exit::Interrupted => {}
            }
        }
    }

    fn trap(&mut self) {
        let [number, head, words, buffers] = arch::trap(&self.registers);
        if number != TRAP {
            return self.crash(SIGSYS, "made a syscall of Linux's");
        }
        let parts = Parts { head: Head(head), words, buffers };
        let result = match Endpoint::numbered(parts.head.endpoint().into()) {
            Some(Endpoint::Runner) => match self.answer(parts) {
                Ok(core::ops::ControlFlow::Break(())) => return,
                result => result.map(drop),
            },
            Some(endpoint) => self.relay(endpoint, parts),
            None => Err(Error::PERM),
        };
        let results = (Error::to_status(result).into(), self.due_signals());
        arch::set_results(&mut self.registers, results);
    }

    pub fn must_end(&self) -> bool {
        self.thread.must_end.load(SeqCst)
    }

    /// Ends the process as `signal` would, and says why in the log.
    #[cold]
    pub fn crash(&self, signal: u32, why: &str) {
        let (pid, at) = (self.process.pid, arch::program_counter(&self.registers));
        self.cx.log(NAME, format_args!("process {pid} {why} at {at:#x}"));
        self.server.end(&self.cx, &self.process, Change::Killed(signal as u8));
    }

    /// Asks `proc` whom the process acts as.
    pub fn refresh_identity(&mut self) -> Result<()> {
        let mut state = self.process.lock(&self.cx);
        let own = self.server.peers.proc.describe(&self.cx, self.process.pid)?;
        let (user, group) = (own.credentials.file_user, own.credentials.file_group);
        state.identity = Identity { client: own.pid.0, user, group, session: own.session.0 };
        let identity = state.identity;
        drop(state);
        self.cx.caller.identity = identity;
        Ok(())
    }

    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        let from = Source::program(address, into.len());
        self.server.copy(&self.cx, self.memory.layout, into.into(), from)
    }

    pub fn write(&self, address: u64, from: &[u8]) -> Result<()> {
        self.server.write(&self.cx, self.memory.layout, address, from)
    }
}

impl Server {
    /// Makes an access possible, growing the stack or shrinking the page cache if it has to.
    pub(crate) fn page_in(&self, cx: &Context, layout: Layout, fault: PageFault) -> Result<()> {
        /// Memory that has been made free can go to another thread first.
        const TRIES: usize = 8;
        let mem = self.peers.mem;
        for _ in 0..TRIES {
            match mem.fault(cx, layout, fault.address, fault.access) {
                Err(Error::FAULT) => mem.grow_stack(cx, layout, fault.address, LIMITS)?,
                Err(Error::NOMEM) if !matches!(mem.relieve(cx, layout)?, Relief::Exhausted(_)) => {}
                result => return result,
            }
        }
        Err(Error::NOMEM)
    }

    /// Copies all of `from`. One side is in the program, whose pages are brought in as needed.
    pub(crate) fn copy(
        &self,
        cx: &Context,
        layout: Layout,
        mut to: Sink<'_>,
        from: Source<'_>,
    ) -> Result<()> {
        let mut done = 0;
        while done < from.len() {
            done += cx.copy(to.reborrow().skip(done), from.skip(done));
            if done < from.len() {
                let fault = self.peers.programs.take_copy_fault().ok_or(Error::FAULT)?;
                self.page_in(cx, layout, fault).or(Err(Error::FAULT))?;
            }
        }
        Ok(())
    }

    pub(crate) fn write(&self, cx: &Context, layout: Layout, to: u64, from: &[u8]) -> Result<()> {
        self.copy(cx, layout, Sink::program(to, from.len()), from.into())
    }
}
