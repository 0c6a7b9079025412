//! A thread's alternate stack for handlers.

use crate::arch;
use linux_raw_sys::general::{SS_AUTODISARM, SS_DISABLE, SS_ONSTACK};
use mortise_service::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `stack_t`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StackRecord {
    base: u64,
    flags: u32,
    padding: u32,
    bytes: u64,
}

/// The default is no stack.
#[derive(Clone, Copy, Default)]
pub struct AlternateStack {
    base: u64,
    bytes: u64,
    /// Whether it is given up while a handler runs.
    disarms: bool,
}

impl AlternateStack {
    /// Whether `pointer` is a stack pointer within it.
    pub fn contains(&self, pointer: u64) -> bool {
        pointer > self.base && pointer - self.base <= self.bytes
    }

    fn is_in_use(&self, pointer: u64) -> bool {
        !self.disarms && self.contains(pointer)
    }

    /// Where a handler's frames start, if a thread at `pointer` is to switch to this stack.
    pub fn top(&self, pointer: u64) -> Option<u64> {
        (self.bytes != 0 && !self.is_in_use(pointer)).then(|| self.base.wrapping_add(self.bytes))
    }

    /// Notes that a handler is about to run.
    pub fn enter_handler(&mut self) {
        if self.disarms {
            *self = Self::default();
        }
    }

    /// Describes it to a thread whose stack pointer is `pointer`.
    pub fn record(&self, pointer: u64) -> StackRecord {
        let state = match self.bytes {
            0 => SS_DISABLE,
            _ if self.is_in_use(pointer) => SS_ONSTACK,
            _ => 0,
        };
        let flags = state | if self.disarms { SS_AUTODISARM } else { 0 };
        StackRecord { base: self.base, flags, padding: 0, bytes: self.bytes }
    }

    /// Replaces it for a thread whose stack pointer is `pointer`.
    pub fn set(&mut self, new: StackRecord, pointer: u64) -> Result<()> {
        if self.is_in_use(pointer) {
            return Err(Error::PERM);
        }
        let disarms = new.flags & SS_AUTODISARM != 0;
        *self = match new.flags & !SS_AUTODISARM {
            SS_DISABLE => Self { disarms, ..Self::default() },
            0 | SS_ONSTACK if new.bytes < arch::MIN_SIGNAL_STACK_BYTES => return Err(Error::NOMEM),
            0 | SS_ONSTACK => Self { base: new.base, bytes: new.bytes, disarms },
            _ => return Err(Error::INVAL),
        };
        Ok(())
    }
}
