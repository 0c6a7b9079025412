//! Sleeping, and running signal handlers meanwhile.

use crate::link::{CX, RUNNER};
use crate::signals::{self, Delivery};
use crate::terminal;
use alloc::vec::Vec;
use mortise_native::{Runner, Watch};
use mortise_service::{Error, Instant, Readiness, Result, Token};
use zerocopy::IntoBytes;

/// When a handler that runs during a wait ends it with `INTR`.
#[derive(Clone, Copy, PartialEq)]
pub enum Interruption {
    Always,
    /// Unless it has `SA_RESTART`.
    UnlessRestarting,
}

/// Repeats `sleep`, a request to the runner, for as long as signals that do not matter end it.
pub fn through_signals(how: Interruption, mut sleep: impl FnMut() -> Result<()>) -> Result<()> {
    loop {
        match (sleep(), how) {
            (Err(Error::INTR), _) => match (signals::deliver(), how) {
                (Delivery::Unnoticed, _)
                | (Delivery::Restarting, Interruption::UnlessRestarting) => {}
                _ => return Err(Error::INTR),
            },
            (result, _) => return result,
        }
    }
}

/// Sleeps until one of `watches` has fired, or fails with `TIMEDOUT`.
pub fn for_any(watches: &mut [Watch], deadline: Instant, how: Interruption) -> Result<()> {
    let Some(keyboard) = terminal::keyboard() else { return sleep(watches, deadline, how) };
    let keys = Watch::new(keyboard, Watch::UNSEEN, Readiness::READABLE);
    let mut all: Vec<_> = watches.iter().copied().chain([keys]).collect();
    loop {
        let slept = sleep(&mut all, deadline, how);
        let (own, keys) = all.split_at_mut(watches.len());
        watches.copy_from_slice(own);
        if keys[0].has_fired() {
            keys[0].seen = keys[0].state;
            terminal::send_keyboard_signals();
        }
        if slept.is_err() || watches.iter().any(Watch::has_fired) {
            return slept;
        }
    }
}

fn sleep(watches: &mut [Watch], deadline: Instant, how: Interruption) -> Result<()> {
    let (address, bytes) = (watches.as_mut_ptr() as u64, watches.as_bytes().len());
    // The runner reads and writes the same array, which two borrows could not say.
    let (source, sink) = (mortise_service::Source::program, mortise_service::Sink::program);
    through_signals(how, || RUNNER.wait(CX, source(address, bytes), sink(address, bytes), deadline))
}

/// Sleeps until `watch` fires, and notes what it saw for the next time.
pub fn for_one(watch: &mut Watch, deadline: Instant, how: Interruption) -> Result<()> {
    for_any(core::slice::from_mut(watch), deadline, how)?;
    watch.seen = watch.state;
    Ok(())
}

/// Repeats `attempt` after each change of `token`, until it has an answer.
pub fn until<T>(token: Token, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let mut watch = Watch::new(token, Watch::UNSEEN, Readiness::empty());
    loop {
        for_one(&mut watch, Instant::NEVER, Interruption::UnlessRestarting)?;
        if let Some(answer) = attempt()? {
            return Ok(answer);
        }
    }
}

/// For [`until`]: `None` if the call would block.
pub fn unless_blocked<T>(result: Result<T>) -> Result<Option<T>> {
    if let Err(Error::AGAIN) = result { Ok(None) } else { result.map(Some) }
}
