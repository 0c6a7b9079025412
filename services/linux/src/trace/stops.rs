//! The life of a traced thread, and the places where it stops. Other threads run none of this.

use super::{Cause, Link, Options, Pace, Processor, Stop, machine};
use crate::process::{CloneFlags, CloneRequest};
use crate::signal::{self, Info, Signal};
use crate::task::Task;
use crate::{arch, syscalls};
use core::ops::ControlFlow;
use linux_raw_sys::general::{self, SI_USER, TRAP_TRACE};
use linux_raw_sys::ptrace as linux;
use mortise_fallible::{Box, try_box};
use mortise_interfaces::processes::Pid;
use mortise_service::programs::{Exception, Exit};
use mortise_service::{Error, Result};

/// Added to SIGTRAP at a syscall, for a tracer that has asked.
const SYSCALL_MARK: u8 = 0x80;

/// What a tracer makes of a signal that is about to stop a process.
#[derive(PartialEq, Eq)]
pub enum Verdict {
    Stop,
    GoOn,
}

fn failure(error: Error) -> u64 {
    u64::from(error.errno()).wrapping_neg()
}

impl Task {
    fn link(&self) -> Option<Link> {
        self.with_thread(|thread| thread.tracing.link)
    }

    fn pace(&self) -> Pace {
        self.link().unwrap_or_default().pace
    }

    /// Runs the program for as long as the thread is traced, and breaks if it is to end.
    #[cold]
    #[inline(never)]
    pub fn run_traced(&mut self) -> ControlFlow<()> {
        while self.is_traced {
            let steps = self.pace() == Pace::Instructions;
            let programs = self.shim.peers.programs;
            let run = |registers: &mut _| programs.run(registers);
            let registers = &mut self.registers;
            let exit = if steps { machine::step(registers, run) } else { run(registers) };
            let mut restart = None;
            match exit {
                Exit::Syscall => restart = self.traced_syscall(),
                Exit::PageFault(fault) | Exit::Forbidden(fault) => self.page_fault(fault),
                Exit::Exception(Exception::Breakpoint) if steps => {}
                Exit::Exception(exception) => self.exception(exception),
                Exit::Interrupted => {}
            }
            if steps && matches!(exit, Exit::Syscall | Exit::Exception(Exception::Breakpoint)) {
                let next = arch::program_counter(&self.registers);
                self.force(Info::from_fault(Signal::TRAP, TRAP_TRACE, next));
            }
            self.deliver_due(restart)?;
        }
        ControlFlow::Continue(())
    }

    /// Serves a syscall between its two stops, and returns the restart that it asks for.
    fn traced_syscall(&mut self) -> Option<Error> {
        let mut number = arch::syscall_number(&self.registers) as i64;
        if self.pace() == Pace::Syscalls {
            machine::show_entry(&mut self.registers, failure(Error::NOSYS));
            number = self
                .halt(Cause::SyscallEntry, number)
                .map_or(number, |stop| stop.processor.syscall);
            if self.process.signals.lock(&self.cx).dooms(self.tid) {
                return None;
            }
        }
        let mut restart = if number < 0 { None } else { self.dispatch_traced(number) };
        if self.pace() == Pace::Syscalls && self.exit_status.is_none() {
            self.halt_after(Cause::SyscallExit, number, &mut restart);
        }
        restart
    }

    fn dispatch_traced(&mut self, number: i64) -> Option<Error> {
        machine::set_syscall_number(&mut self.registers, number);
        let (name, old_tid) = (number as u32, self.tid);
        if matches!(name, general::__NR_exit | general::__NR_exit_group) {
            let [status, ..] = arch::syscall_arguments(&self.registers);
            self.report_event(linux::PTRACE_EVENT_EXIT, (status & 0xff) << 8);
        }
        match syscalls::dispatch(self) {
            Err(error) if signal::is_restart(error) => return Some(error),
            Err(error) => self.fail_syscall(error),
            Ok(value) => {
                *arch::syscall_result(&mut self.registers) = value;
                if matches!(name, general::__NR_execve | general::__NR_execveat) {
                    self.report_exec(old_tid, number);
                }
            }
        }
        None
    }

    fn report_exec(&mut self, old_tid: Pid, number: i64) {
        match self.link() {
            Some(link) if link.options.contains(Options::EXEC) => {
                self.halt(Cause::Event(linux::PTRACE_EVENT_EXEC, old_tid.0.into()), number);
            }
            Some(link) if !link.is_seized => self.raise(Signal::TRAP),
            _ => {}
        }
    }

    /// Stops for `event`, if the tracer has asked for it. What it writes to the registers is dropped.
    pub fn report_event(&self, event: u32, message: u64) {
        if self.is_traced && self.link().is_some_and(|link| link.options.bits() >> event & 1 != 0) {
            self.wait_for_tracer(
                Cause::Event(event, message),
                arch::syscall_number(&self.registers) as i64,
            );
        }
    }

    /// Has `start` start the new thread `tid`, under this thread's tracer if that has asked for it.
    pub fn with_birth_traced(
        &self,
        tid: Pid,
        request: &CloneRequest,
        start: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if !self.is_traced {
            return start();
        }
        let event = match request.end_signal {
            _ if request.flags.contains(CloneFlags::HOLD_PARENT) => linux::PTRACE_EVENT_VFORK,
            Some(Signal::CHLD) => linux::PTRACE_EVENT_FORK,
            _ => linux::PTRACE_EVENT_CLONE,
        };
        let is_reported = !request.flags.contains(CloneFlags::UNTRACED);
        let is_followed = |link: &Link| {
            request.flags.contains(CloneFlags::TRACED)
                || is_reported && link.options.bits() >> event & 1 != 0
        };
        let mut family = self.shim.family(&self.cx);
        if let Some(link) = self.link().filter(is_followed) {
            family.trace(tid, Link { pace: Pace::Free, is_wanted: true, ..link })?;
        }
        drop(family);
        start().inspect_err(|_| self.shim.family(&self.cx).untrace(tid))?;
        if is_reported {
            self.report_event(event, tid.0.into());
        }
        Ok(())
    }

    /// Makes the stop that the tracer has asked for, by attaching or with `PTRACE_INTERRUPT`.
    pub fn answer_tracer(&mut self, restart: &mut Option<Error>) {
        let cause = match self.link() {
            Some(link) if link.is_seized => Cause::Event(linux::PTRACE_EVENT_STOP, 0),
            _ => Cause::Signal(Info::from_process(Signal::STOP, SI_USER as i32, Pid::NONE, 0)),
        };
        if let Some(info) = self.halt_for_signal(cause, restart) {
            self.inject(info);
        }
    }

    /// Shows the tracer a signal that is due, and returns the one to act on instead.
    pub fn offer_signal(&mut self, info: Info, restart: &mut Option<Error>) -> Option<Info> {
        let info = self.halt_for_signal(Cause::Signal(info), restart)?;
        if self.with_thread(|thread| thread.blocked.contains(info.signal)) {
            self.inject(info);
            return None;
        }
        Some(info)
    }

    /// Shows the tracer that `signal` is about to stop the process.
    pub fn offer_stop(&mut self, signal: Signal, restart: &mut Option<Error>) -> Verdict {
        self.halt_for_signal(Cause::Group(signal), restart);
        if self.link().is_none_or(|link| link.pace == Pace::Listening) {
            Verdict::Stop
        } else {
            Verdict::GoOn
        }
    }

    fn inject(&self, info: Info) {
        // Only a queued real-time signal can be refused.
        let _ = self.shim.family(&self.cx).signal(&self.process, Some(self.tid), info);
    }

    /// Stops on the way back to the program. For a signal, it returns the one that the tracer chose.
    fn halt_for_signal(&mut self, cause: Cause, restart: &mut Option<Error>) -> Option<Info> {
        let number = restart.map_or(-1, |_| arch::syscall_number(&self.registers) as i64);
        let stop = self.halt_after(cause, number, restart);
        let Cause::Signal(original) = cause else { return None };
        let Some(stop) = stop else { return Some(original) };
        let (signal, tracer) = (stop.signal?, self.link().unwrap_or_default().tracer);
        let substitute = Info::from_process(signal, SI_USER as i32, tracer, 0);
        Some(stop.info.filter(|info| info.signal == signal).unwrap_or(substitute))
    }

    /// Stops after the syscall `number`. A tracer sees a pending restart as the result, and can
    /// cancel it, or put back one that it saw earlier.
    fn halt_after(
        &mut self,
        cause: Cause,
        number: i64,
        restart: &mut Option<Error>,
    ) -> Option<Box<Stop>> {
        let result = arch::syscall_result(&mut self.registers);
        let unsettled = core::mem::replace(result, restart.map_or(*result, failure));
        let stop = self.halt(cause, number);
        let number = stop.as_ref().map_or(number, |stop| stop.processor.syscall);
        let result = arch::syscall_result(&mut self.registers);
        let restarts = [signal::RESTART_SYS, signal::RESTART_ALWAYS, signal::RESTART_NO_HANDLER];
        *restart = restarts.into_iter().find(|&error| number >= 0 && failure(error) == *result);
        if restart.is_some() {
            *result = unsettled;
            machine::set_syscall_number(&mut self.registers, number);
        }
        stop
    }

    /// Stops, and goes on with the processor's state as the tracer has left it.
    fn halt(&mut self, cause: Cause, syscall: i64) -> Option<Box<Stop>> {
        let (stop, programs) = (self.wait_for_tracer(cause, syscall)?, self.shim.peers.programs);
        self.registers = stop.processor.registers;
        programs.set_fp_state(&stop.processor.fp_state);
        // The tracer could write no pointer that is refused.
        let _ = programs.set_thread_pointer(stop.processor.thread_pointer);
        if let (Cause::SyscallEntry | Cause::SyscallExit, Some(signal)) = (cause, stop.signal) {
            self.inject(Info::from_system(signal));
        }
        Some(stop)
    }

    /// Leaves a stop for the tracer and sleeps. It gives `None` if the thread has no tracer, or is
    /// to end. Without the memory for a stop it cannot obey its tracer, so the process is killed.
    fn wait_for_tracer(&self, cause: Cause, syscall: i64) -> Option<Box<Stop>> {
        let family = self.shim.family(&self.cx);
        let mut signals = self.process.signals.lock(&self.cx);
        let link = signals.thread(self.tid).tracing.link.filter(|_| !signals.dooms(self.tid))?;
        let Ok(stop) = try_box(self.describe_stop(&link, cause, syscall)) else {
            drop((signals, family));
            self.inject(Info::from_system(Signal::KILL));
            return None;
        };
        let (news, tracing) = (stop.news?, &mut signals.thread_mut(self.tid).tracing);
        (tracing.link, tracing.stop) = (Some(Link { is_wanted: false, ..link }), Some(stop));
        drop(signals);
        family.tell(link.tracer, family.found_stop(&self.process, self.tid, news));
        drop(family);
        self.sleep_while(|signals| signals.thread(self.tid).tracing.is_held());
        self.with_thread(|thread| thread.tracing.stop.take())
    }

    fn describe_stop(&self, link: &Link, cause: Cause, syscall: i64) -> Stop {
        let marks = link.options.contains(Options::MARK_SYSCALLS);
        let (signal, mark, event) = match cause {
            Cause::Signal(info) => (info.signal, 0, 0),
            Cause::Group(signal) if link.is_seized => (signal, 0, linux::PTRACE_EVENT_STOP),
            Cause::Group(signal) => (signal, 0, 0),
            Cause::SyscallEntry | Cause::SyscallExit if marks => (Signal::TRAP, SYSCALL_MARK, 0),
            Cause::SyscallEntry | Cause::SyscallExit => (Signal::TRAP, 0, 0),
            Cause::Event(event, _) => (Signal::TRAP, 0, event),
        };
        let news = u16::from_le_bytes([signal.number() | mark, event as u8]);
        let (info, signal) = match cause {
            Cause::Signal(info) => (Some(info), Some(signal)),
            Cause::Group(_) if !link.is_seized => (None, None),
            _ => (
                Some(Info::from_process(signal, news.into(), self.tid, self.credentials.user.real)),
                None,
            ),
        };
        let programs = self.shim.peers.programs;
        let (fp_state, thread_pointer) = (programs.fp_state(), programs.thread_pointer());
        let processor = Processor { registers: self.registers, fp_state, thread_pointer, syscall };
        Stop {
            cause,
            info,
            processor,
            memory: self.memory.clone(),
            signal,
            news: Some(news),
            is_held: true,
        }
    }
}
