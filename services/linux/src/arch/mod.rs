//! What differs between the architectures in running a program: where a syscall's number,
//! arguments and result are, and what a handler finds on its stack. Both modules have the same items.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod current;

pub use current::*;

use crate::signal::{Action, Info, SignalSet, StackRecord};

/// A handler that is about to be called.
pub struct Handling {
    pub info: Info,
    pub action: Action,
    /// The address below which its frame goes.
    pub stack_top: u64,
    pub saved: Saved,
}

/// What a handler's frame keeps for its return, besides the processor's state.
pub struct Saved {
    pub mask: SignalSet,
    pub stack: StackRecord,
}
