//! Signals: their names, who has which pending, and their delivery.
//!
//! A sender records the signal in the process's [`Signals`] and raises a thread's interrupt flag.
//! That ends the thread's run or sleep, and it delivers the signal to itself.

mod actions;
mod deliver;
mod info;
mod send;
mod set;
mod stack;
mod state;
#[cfg(test)]
mod tests;
mod timer;

pub use actions::{Action, Actions};
pub use info::{Info, Siginfo};
pub use set::{Signal, SignalCell, SignalSet};
pub use stack::{AlternateStack, StackRecord};
pub use state::{Pending, Posted, Signals};
pub use timer::{Notice, Setting, Timer, TimerId, Timers};

use mortise_service::Error;

// A syscall that a signal cut short fails with one of these, and no program sees them. If no
// handler runs, the syscall is always restarted.

/// After a handler, restart if it has `SA_RESTART`, and otherwise fail with `EINTR`.
pub const RESTART_SYS: Error = Error::new(512);
/// After a handler, restart.
pub const RESTART_ALWAYS: Error = Error::new(513);
/// After a handler, fail with `EINTR`.
pub const RESTART_NO_HANDLER: Error = Error::new(514);

/// Whether `error` asks for a restart.
pub fn is_restart(error: Error) -> bool {
    matches!(error, RESTART_SYS | RESTART_ALWAYS | RESTART_NO_HANDLER)
}
