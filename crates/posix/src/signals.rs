//! Signal handlers. A thread runs them when it waits, and on its way out of the library.

use crate::link::{CX, RUNNER};
use crate::lock::Lock;
use crate::{process, wait};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use linux_raw_sys::general as linux;
use mortise_interfaces::processes::Change;
use mortise_native::{Runner, signal_bit};
use mortise_service::{Error, Instant, Result};

/// Set when the runner has told some thread that it has a signal to take.
pub static MAY_BE_DUE: AtomicBool = AtomicBool::new(false);

pub static ACTIONS: Lock<[Action; 64]> = Lock::new([Action::DEFAULT; 64]);

const DEFAULT: usize = 0;
const IGNORE: usize = 1;

/// The signal with which a C library interrupts a thread that it cancels. Its handler would want
/// the registers, and the interruption is enough.
const CANCEL: u8 = 33;

/// Those whose default is not to end the process. Nothing can be stopped.
const HARMLESS: [u32; 8] = {
    use linux::*;
    [SIGCHLD, SIGCONT, SIGURG, SIGWINCH, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU]
};

/// Linux's `struct sigaction`, on both architectures.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    blocked: u64,
}

impl Action {
    const DEFAULT: Self = Self { handler: DEFAULT, flags: 0, restorer: 0, blocked: 0 };

    fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }
}

/// What the signals that were taken mean for a call that was waiting.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Delivery {
    /// No handler ran.
    Unnoticed,
    /// Each that did has `SA_RESTART`.
    Restarting,
    /// It fails with `INTR`.
    Interrupting,
}

fn set_of(actions: &[Action; 64], chosen: impl Fn(u8, &Action) -> bool) -> u64 {
    (1..).zip(actions).filter(|&(signal, it)| chosen(signal, it)).map(|it| signal_bit(it.0)).sum()
}

/// Tells the runner which signals do not end the process.
pub fn claim() {
    let actions = ACTIONS.lock();
    let survives =
        |signal: u8, it: &Action| it.handler != DEFAULT || HARMLESS.contains(&signal.into());
    let _ = RUNNER.signals_claim(CX, set_of(&actions, survives));
}

pub fn ignored() -> u64 {
    set_of(&ACTIONS.lock(), |_, action| action.handler == IGNORE)
}

pub fn ignore(set: u64) {
    let mut actions = ACTIONS.lock();
    let chosen = (1..).zip(actions.iter_mut()).filter(|it| set & signal_bit(it.0) != 0);
    chosen.for_each(|(_, action)| action.handler = IGNORE);
}

/// # Safety
///
/// A new handler is a function that may be called with the signal's number and two pointers.
pub unsafe fn action(signal: u32, new: Option<Action>, old: Option<&mut Action>) -> Result<()> {
    let mut actions = ACTIONS.lock();
    let action = actions.get_mut(signal.wrapping_sub(1) as usize).ok_or(Error::INVAL)?;
    old.into_iter().for_each(|old| *old = *action);
    let Some(new) = new else { return Ok(()) };
    if let linux::SIGKILL | linux::SIGSTOP = signal {
        return Err(Error::INVAL);
    }
    *action = new;
    drop(actions);
    claim();
    Ok(())
}

pub fn block(how: u32, set: Option<u64>, old: Option<&mut u64>) -> Result<()> {
    let (clear, set) = match (how, set) {
        (_, None) => (0, 0),
        (linux::SIG_BLOCK, Some(set)) => (0, set),
        (linux::SIG_UNBLOCK, Some(set)) => (set, 0),
        (linux::SIG_SETMASK, Some(set)) => (u64::MAX, set),
        _ => return Err(Error::INVAL),
    };
    let before = RUNNER.signals_block(CX, clear, set)?;
    old.into_iter().for_each(|old| *old = before);
    Ok(())
}

/// Runs `wait` with only the signals in `mask` blocked, if there is one.
pub fn with_mask<T>(mask: Option<u64>, wait: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(mask) = mask else { return wait() };
    let before = RUNNER.signals_block(CX, u64::MAX, mask)?;
    let result = wait();
    RUNNER.signals_block(CX, u64::MAX, before).and(result)
}

pub fn suspend(mask: Option<u64>) -> Result<()> {
    with_mask(mask, || wait::for_any(&mut [], Instant::NEVER, wait::Interruption::Always))
}

pub fn number(signal: u32) -> Result<u8> {
    signal.try_into().or(Err(Error::INVAL))
}

pub fn raise_if_broken(error: &Error) {
    if let (Error::PIPE, Ok((_, thread))) = (*error, RUNNER.ids(CX)) {
        let _ = RUNNER.signal_thread(CX, thread, linux::SIGPIPE as u8);
    }
}

/// Takes the signals that are due to this thread, and does what they ask.
pub fn deliver() -> Delivery {
    let mut delivery = Delivery::Unnoticed;
    MAY_BE_DUE.store(false, Relaxed);
    while let Ok(Some(signal)) = RUNNER.signal_take(CX) {
        let action = ACTIONS.lock()[usize::from(signal) - 1];
        delivery = delivery.max(match action.handler {
            DEFAULT if !HARMLESS.contains(&signal.into()) => process::end(Change::Killed(signal)),
            DEFAULT | IGNORE => Delivery::Unnoticed,
            _ if signal == CANCEL => Delivery::Interrupting,
            _ => handle(signal, action),
        });
    }
    delivery
}

fn handle(signal: u8, action: Action) -> Delivery {
    if action.has(linux::SA_RESETHAND) {
        ACTIONS.lock()[usize::from(signal) - 1] = Action::DEFAULT;
        claim();
    }
    let itself = if action.has(linux::SA_NODEFER) { 0 } else { signal_bit(signal) };
    let before = RUNNER.signals_block(CX, 0, action.blocked | itself);
    // A `siginfo_t` that says only which signal it is.
    let mut info = [0u64; 16];
    info[0] = signal.into();
    // SAFETY: whoever set the action vouched for the handler.
    let handler: extern "C" fn(i32, *mut u64, usize) =
        unsafe { core::mem::transmute(action.handler) };
    handler(signal.into(), info.as_mut_ptr(), 0);
    let _ = before.map(|before| RUNNER.signals_block(CX, u64::MAX, before));
    if action.has(linux::SA_RESTART) { Delivery::Restarting } else { Delivery::Interrupting }
}
