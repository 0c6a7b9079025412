//! What a process does about each signal.

use super::{Signal, SignalSet};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use mortise_fallible::{Arc, Vec};
use mortise_service::Result;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Action {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: SignalSet,
}

impl Action {
    pub const DEFAULT: u64 = 0;
    pub const IGNORE: u64 = 1;

    pub fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    fn words(self) -> [u64; 4] {
        zerocopy::transmute!(self)
    }
}

/// An action for each signal. A process uses it under its own lock. A clone is the same table, for
/// the rare processes that share one; they may see an action that the other has half changed.
#[derive(Clone)]
pub struct Actions(Arc<Vec<[AtomicU64; 4]>>);

impl Actions {
    fn from_fn(action: impl Fn(Signal) -> Action) -> Result<Self> {
        let all = Signal::all().map(|signal| action(signal).words().map(AtomicU64::new));
        Ok(Self(Arc::new(Vec::collect(all)?)?))
    }

    pub fn new() -> Result<Self> {
        Self::from_fn(|_| Action::default())
    }

    pub fn copy(&self) -> Result<Self> {
        Self::from_fn(|signal| self.get(signal))
    }

    /// A copy for a program that does not have the handlers' code.
    pub fn without_handlers(&self) -> Result<Self> {
        Self::from_fn(|signal| match self.get(signal).handler {
            handler @ Action::IGNORE => Action { handler, ..Action::default() },
            _ => Action::default(),
        })
    }

    pub fn get(&self, signal: Signal) -> Action {
        zerocopy::transmute!(self.0[signal.index()].each_ref().map(|word| word.load(Relaxed)))
    }

    pub(super) fn set(&mut self, signal: Signal, action: Action) {
        for (word, value) in self.0[signal.index()].iter().zip(action.words()) {
            word.store(value, Relaxed);
        }
    }
}
