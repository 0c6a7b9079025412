//! What the kernel does about interrupts, and about exceptions outside programs.

use crate::call::{self, Next};
use crate::report::{self, Site};
use crate::thread::scheduler::{self, Interrupted};
use crate::unit::{Protection, watchdog};
use crate::{arch, device};
use core::fmt;
use mortise_service::programs::{Exception, PageFault};
use mortise_service::system::Permissions;

/// An interrupt that the architecture has acknowledged.
#[derive(Clone, Copy)]
pub enum Interrupt {
    Timer,
    /// From another core, or this one; or spurious.
    Kick,
    Device(arch::Line),
}

/// Why the processor entered the kernel.
#[derive(Clone, Copy)]
pub enum Cause {
    Syscall,
    Interrupt(Interrupt),
    PageFault(PageFault),
    Exception(Exception),
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::PageFault(PageFault { address, access }) => {
                let verb = match access {
                    Permissions::WRITE => "write to",
                    Permissions::EXECUTE => "jump to",
                    Permissions::READ => "read of",
                    _ => "access to",
                };
                write!(f, "{verb} {address:#x}")
            }
            Self::Exception(exception) => write!(f, "exception {exception:?}"),
            Self::Syscall | Self::Interrupt(_) => f.write_str("unexpected trap"),
        }
    }
}

pub fn interrupt(interrupt: Interrupt, interrupted: Interrupted) {
    match interrupt {
        Interrupt::Timer => scheduler::tick(interrupted),
        Interrupt::Kick => arch::core().answer(),
        Interrupt::Device(line) => device::interrupt(line),
    }
}

/// A trap out of a domain or a process, other than a call.
pub fn in_unit(cause: Cause, site: Site) -> Next {
    let unit = arch::core().thread().frame().unit;
    match unit.protection() {
        Protection::Process(_) => arch::core().traps.add(1),
        _ => arch::core().domain_switches.add(2),
    }
    match cause {
        Cause::Interrupt(which) => interrupt(which, Interrupted::System),
        _ => report::death("faulted", format_args!("{cause}"), site),
    }
    if matches!(cause, Cause::Interrupt(Interrupt::Timer)) {
        watchdog::tick(site);
    }
    scheduler::preempt_if_asked();
    call::resume(unit, 0, |protection, core| {
        protection.prepare_if_domain(core);
        protection.prepare_if_process(core);
    })
}

/// A trap out of the kernel, or of a service placed in it. The kernel expects no exception.
pub fn in_kernel(cause: Cause, site: Site) {
    match cause {
        Cause::Interrupt(which) => interrupt(which, Interrupted::System),
        _ => report::fatal("faulted", format_args!("{cause}"), site),
    }
    scheduler::preempt_if_asked();
}
