//! A thread's delivery of signals to itself, on its way back to the program.

use super::state::Effect;
use super::{Action, Info, RESTART_ALWAYS, RESTART_SYS, Signal, SignalSet, Signals};
use crate::arch::{self, Handling, Saved};
use crate::task::Task;
use crate::trace::Verdict;
use core::ops::ControlFlow;
use linux_raw_sys::general::{SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_RESTART};
use linux_raw_sys::ptrace::PTRACE_EVENT_EXIT;
use mortise_interfaces::processes::Change;
use mortise_service::{Error, Instant, Result};

impl Task {
    /// Acts on every signal that is due, and breaks if the thread is to end.
    /// `restart` is the error of a syscall that was cut short, whose result has not been stored. A
    /// traced thread runs its program from here, so that others pay nothing for tracing.
    #[cold]
    #[inline(never)]
    pub fn deliver_signals(&mut self, restart: Option<Error>) -> ControlFlow<()> {
        self.deliver_due(restart)?;
        if self.is_traced { self.run_traced() } else { ControlFlow::Continue(()) }
    }

    /// The same, but it returns although the thread is traced.
    pub fn deliver_due(&mut self, mut restart: Option<Error>) -> ControlFlow<()> {
        // Lowered before looking, so that a signal which this misses raises it again.
        self.shim.peers.programs.take_interrupt();
        // Another thread may have called `setsid`.
        self.cx.caller.identity.session = self.process.session().0;
        loop {
            let mut signals = self.process.signals.lock(&self.cx);
            if signals.dooms(self.tid) || self.exit_status.is_some() {
                return ControlFlow::Break(());
            }
            let thread = signals.thread(self.tid);
            let blocked = thread.blocked;
            self.is_traced = thread.tracing.link.is_some();
            if thread.tracing.is_wanted() {
                drop(signals);
                self.answer_tracer(&mut restart);
                continue;
            }
            if signals.stopped {
                signals.parked += 1;
                drop(signals);
                self.park();
                continue;
            }
            let Some(mut info) = signals.take(self.tid, SignalSet::ALL - blocked) else { break };
            if self.is_traced {
                drop(signals);
                let Some(chosen) = self.offer_signal(info, &mut restart) else { continue };
                (info, signals) = (chosen, self.process.signals.lock(&self.cx));
            }
            match signals.effect(info.signal) {
                Effect::Nothing => {}
                Effect::End => {
                    drop(signals);
                    self.report_event(PTRACE_EVENT_EXIT, info.signal.number().into());
                    self.end_process(Change::Killed(info.signal.number()));
                }
                Effect::Stop => {
                    signals.stopping = true;
                    drop(signals);
                    if !self.is_traced
                        || self.offer_stop(info.signal, &mut restart) == Verdict::Stop
                    {
                        self.stop(info.signal);
                    }
                }
                Effect::Handler => {
                    let action = signals.action(info.signal);
                    if action.has(SA_RESETHAND) {
                        let reset = Action { handler: Action::DEFAULT, ..action };
                        signals.set_action(info.signal, reset);
                    }
                    drop(signals);
                    if let Some(error) = restart.take() {
                        self.settle_syscall(error, &action);
                    }
                    if self.call_handler(info, action, blocked).is_err() {
                        self.fail_delivery(info.signal);
                    }
                }
            }
        }
        if restart.is_some() {
            arch::repeat_syscall(&mut self.registers);
        }
        if let Some(mask) = self.saved_mask.take() {
            self.change_mask(|_| mask);
        }
        ControlFlow::Continue(())
    }

    /// Sleeps while `condition` holds, heeding no signal but one that ends the thread. Whoever
    /// changes the condition must wake or interrupt the thread.
    pub fn sleep_while(&self, condition: impl Fn(&Signals) -> bool) {
        let programs = self.shim.peers.programs;
        loop {
            programs.take_interrupt();
            let signals = self.process.signals.lock(&self.cx);
            if signals.dooms(self.tid) || !condition(&signals) {
                break;
            }
            drop(signals);
            // With no token to watch, a wait cannot fail.
            let _ = programs.wait(&[], Instant::NEVER);
        }
        if self.has_signal() {
            self.interrupt();
        }
    }

    /// Stops the process for `signal`, unless a SIGCONT has overtaken it.
    fn stop(&self, signal: Signal) {
        // Nobody would continue an orphaned group, so a terminal cannot stop one.
        let is_spared = signal != Signal::STOP
            && self.shim.peers.proc.is_orphaned(&self.cx, self.process.group()) != Ok(false);
        let mut signals = self.process.signals.lock(&self.cx);
        if core::mem::take(&mut signals.stopping) && !is_spared && !signals.stopped {
            (signals.stopped, signals.unannounced_stop) = (true, Some(signal));
            signals.interrupt_all(self.shim);
        }
    }

    /// Sleeps through a stop, as one of the threads that are counted as parked.
    fn park(&self) {
        // It fails only with `proc`, and then so does the system.
        let _ = self.shim.family(&self.cx).announce_stop(&self.process);
        self.sleep_while(|signals| {
            signals.stopped && !signals.thread(self.tid).tracing.is_wanted()
        });
        self.process.signals.lock(&self.cx).parked -= 1;
    }

    /// Decides what the program finds of a syscall once the handler that cut it short returns.
    fn settle_syscall(&mut self, error: Error, action: &Action) {
        if error == RESTART_ALWAYS || (error == RESTART_SYS && action.has(SA_RESTART)) {
            arch::repeat_syscall(&mut self.registers);
        } else {
            self.fail_syscall(Error::INTR);
        }
    }

    fn call_handler(&mut self, info: Info, action: Action, blocked: SignalSet) -> Result<()> {
        self.resumed = None;
        let pointer = arch::stack_pointer(&self.registers);
        let alternate = self.alternate_stack;
        let switched = alternate.top(pointer).filter(|_| action.has(SA_ONSTACK));
        let stack_top = switched.unwrap_or(pointer.wrapping_sub(arch::RED_ZONE_BYTES));
        let overflows = !alternate.contains(stack_top.wrapping_sub(arch::HANDLER_FRAME_BYTES));
        if (switched.is_some() || alternate.contains(pointer)) && overflows {
            return Err(Error::FAULT);
        }
        let mask = self.saved_mask.unwrap_or(blocked);
        let saved = Saved { mask, stack: alternate.record(pointer) };
        arch::enter_handler(self, &Handling { info, action, stack_top, saved })?;

        self.saved_mask = None;
        self.alternate_stack.enter_handler();
        let own = if action.has(SA_NODEFER) { SignalSet::EMPTY } else { info.signal.into() };
        self.change_mask(|mask| mask | action.mask | own);
        Ok(())
    }

    /// Answers a stack that has no room for the frame of `signal`.
    fn fail_delivery(&self, signal: Signal) {
        if signal == Signal::SEGV {
            self.end_process(Change::Killed(signal.number()));
        } else {
            self.force(Info::from_system(Signal::SEGV));
        }
    }
}
