//! Signals and sets of them. Both architectures number them alike.

use core::ops::{BitAnd, BitOr, Sub};
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general as linux;
use mortise_service::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A signal, from 1 to [`Signal::COUNT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(u8);

impl Signal {
    pub const COUNT: usize = 64;

    pub const HUP: Self = Self(linux::SIGHUP as u8);
    pub const INT: Self = Self(linux::SIGINT as u8);
    pub const QUIT: Self = Self(linux::SIGQUIT as u8);
    pub const ILL: Self = Self(linux::SIGILL as u8);
    pub const TRAP: Self = Self(linux::SIGTRAP as u8);
    pub const BUS: Self = Self(linux::SIGBUS as u8);
    pub const FPE: Self = Self(linux::SIGFPE as u8);
    pub const KILL: Self = Self(linux::SIGKILL as u8);
    pub const SEGV: Self = Self(linux::SIGSEGV as u8);
    pub const PIPE: Self = Self(linux::SIGPIPE as u8);
    pub const ALRM: Self = Self(linux::SIGALRM as u8);
    pub const CHLD: Self = Self(linux::SIGCHLD as u8);
    pub const CONT: Self = Self(linux::SIGCONT as u8);
    pub const STOP: Self = Self(linux::SIGSTOP as u8);
    pub const TSTP: Self = Self(linux::SIGTSTP as u8);
    pub const TTIN: Self = Self(linux::SIGTTIN as u8);
    pub const TTOU: Self = Self(linux::SIGTTOU as u8);
    pub const URG: Self = Self(linux::SIGURG as u8);
    pub const XCPU: Self = Self(linux::SIGXCPU as u8);
    pub const VTALRM: Self = Self(linux::SIGVTALRM as u8);
    pub const PROF: Self = Self(linux::SIGPROF as u8);
    pub const WINCH: Self = Self(linux::SIGWINCH as u8);

    /// The signal numbered `number`, or `INVAL`.
    pub fn new(number: u32) -> Result<Self> {
        (1..=Self::COUNT as u32).contains(&number).then_some(Self(number as u8)).ok_or(Error::INVAL)
    }

    /// Like [`Signal::new`], where zero stands for no signal.
    pub fn optional(number: u32) -> Result<Option<Self>> {
        (number != 0).then(|| Self::new(number)).transpose()
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (1..=Self::COUNT as u8).map(Self)
    }

    pub const fn number(self) -> u8 {
        self.0
    }

    /// Its place among the signals, from zero.
    pub const fn index(self) -> usize {
        self.0 as usize - 1
    }

    /// Whether it can be pending more than once.
    pub fn is_real_time(self) -> bool {
        u32::from(self.0) >= linux::SIGRTMIN
    }
}

/// A signal or none, which threads can share without a lock.
#[derive(Default)]
pub struct SignalCell(AtomicU8);

impl SignalCell {
    pub fn get(&self) -> Option<Signal> {
        Signal::new(self.0.load(Relaxed).into()).ok()
    }

    pub fn set(&self, signal: Option<Signal>) {
        self.0.store(signal.map_or(0, Signal::number), Relaxed);
    }
}

/// The kernel's `sigset_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct SignalSet(pub u64);

impl SignalSet {
    pub const EMPTY: Self = Self(0);
    pub const ALL: Self = Self(!0);
    /// Those that cannot be caught, blocked or ignored.
    pub const UNSTOPPABLE: Self = Self::of(&[Signal::KILL, Signal::STOP]);
    /// Those that stop a process by default.
    pub const STOPPING: Self = Self::of(&[Signal::STOP, Signal::TSTP, Signal::TTIN, Signal::TTOU]);
    /// Those that are ignored by default.
    pub const HARMLESS: Self = Self::of(&[Signal::CHLD, Signal::CONT, Signal::URG, Signal::WINCH]);
    /// Those that an instruction causes.
    const SYNCHRONOUS: Self =
        Self::of(&[Signal::ILL, Signal::TRAP, Signal::BUS, Signal::FPE, Signal::SEGV]);

    pub const fn of(signals: &[Signal]) -> Self {
        match signals {
            [] => Self::EMPTY,
            [first, rest @ ..] => Self(1 << first.index() | Self::of(rest).0),
        }
    }

    pub fn is_empty(self) -> bool {
        self == Self::EMPTY
    }

    pub fn contains(self, signal: Signal) -> bool {
        !(self & signal.into()).is_empty()
    }

    pub fn iter(self) -> impl Iterator<Item = Signal> {
        Signal::all()
            .take_while(move |signal| self.0 >> signal.index() != 0)
            .filter(move |&signal| self.contains(signal))
    }

    /// The one to deliver first. A fault comes before the rest, so that its handler finds the
    /// faulting instruction in its context.
    pub fn first(self) -> Option<Signal> {
        let faults = self & Self::SYNCHRONOUS;
        let urgent = if faults.is_empty() { self } else { faults };
        Signal::new(urgent.0.trailing_zeros() + 1).ok()
    }
}

impl From<Signal> for SignalSet {
    fn from(signal: Signal) -> Self {
        Self(1 << signal.index())
    }
}

impl BitOr for SignalSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for SignalSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for SignalSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
