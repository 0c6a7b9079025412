//! The life of a thread: run the program, serve what it stops for, and run it again.

use crate::signal::{self, Info, Signal};
use crate::task::Task;
use crate::{arch, syscalls};
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general as linux;
use mortise_service::Error;
use mortise_service::programs::{Exception, Exit, PageFault};

impl Task {
    /// Runs the program until the thread is to end.
    pub(super) fn run(&mut self) {
        let programs = self.shim.peers.programs;
        loop {
            let restart = match programs.run(&mut self.registers) {
                Exit::Syscall => match syscalls::dispatch(self) {
                    Ok(value) => {
                        *arch::syscall_result(&mut self.registers) = value;
                        continue;
                    }
                    Err(error) if signal::is_restart(error) => Some(error),
                    Err(error) => {
                        self.fail_syscall(error);
                        continue;
                    }
                },
                Exit::PageFault(fault) => {
                    self.page_fault(fault);
                    continue;
                }
                Exit::Forbidden(PageFault { address, .. }) => {
                    self.force_quietly(Info::from_fault(Signal::SEGV, linux::SEGV_ACCERR, address));
                    None
                }
                Exit::Exception(exception) => {
                    self.exception(exception);
                    continue;
                }
                Exit::Interrupted => None,
            };
            if self.deliver_signals(restart).is_break() {
                return;
            }
        }
    }

    /// Stores `error` as the result of the current syscall.
    pub fn fail_syscall(&mut self, error: Error) {
        *arch::syscall_result(&mut self.registers) = u64::from(error.errno()).wrapping_neg();
    }

    #[inline(never)]
    pub fn page_fault(&self, fault: PageFault) {
        let (signal, code) = match self.memory.fault(self, fault) {
            Ok(()) => {
                self.process.faults.fetch_add(1, Relaxed);
                return;
            }
            Err(Error::FAULT) => (Signal::SEGV, linux::SEGV_MAPERR),
            Err(Error::ACCES) => (Signal::SEGV, linux::SEGV_ACCERR),
            Err(Error::NOMEM) => return self.starve(),
            Err(_) => (Signal::BUS, linux::BUS_ADRERR),
        };
        self.force(Info::from_fault(signal, code, fault.address));
    }

    #[cold]
    pub fn exception(&self, exception: Exception) {
        let (signal, code) = match exception {
            Exception::IllegalInstruction => (Signal::ILL, arch::ILLEGAL_INSTRUCTION_CODE),
            Exception::Breakpoint => (Signal::TRAP, linux::TRAP_BRKPT),
            Exception::Division => (Signal::FPE, linux::FPE_INTDIV),
            Exception::FloatingPoint => (Signal::FPE, linux::FPE_FLTUNK),
            Exception::Misaligned => (Signal::BUS, linux::BUS_ADRALN),
            Exception::Protection => return self.force(Info::from_system(Signal::SEGV)),
        };
        self.force(Info::from_fault(signal, code, arch::program_counter(&self.registers)));
    }
}
