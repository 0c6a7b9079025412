//! Network stacks, of which a board may have several or none.
//!
//! Each process has one, which its children inherit. Only init can change its own, so no privilege
//! leads to another: that takes being handed one of its sockets.

use super::{Settings, Steward};
use crate::process::Process;
use crate::task::Task;
use core::sync::atomic::Ordering::Relaxed;
use mortise_interfaces::network::Network;
use mortise_interfaces::processes::Pid;
use mortise_service::{Context, Error, Result};

/// One instance of `net`, and what the shim keeps for it.
pub struct Stack {
    pub service: &'static dyn Network,
    pub steward: Steward,
    pub(super) settings: Settings,
}

impl Stack {
    pub fn new(cx: &Context, service: &'static dyn Network) -> Result<Self> {
        Ok(Self { service, steward: Steward::new(cx, service)?, settings: Settings::default() })
    }
}

impl Task {
    /// The stack of its process, unless the board has none.
    #[inline]
    pub fn stack(&self) -> Option<&'static Stack> {
        self.shim.stacks.get(usize::from(self.process.stack.load(Relaxed)))
    }

    /// Whether that is the board's first, whose interfaces `/sys` names.
    pub fn has_first_stack(&self) -> bool {
        self.process.stack.load(Relaxed) == 0
    }

    /// Has init, and the children that it makes from here on, use stack `index`.
    pub fn choose_stack(&self, index: u64) -> Result<()> {
        if self.process.pid != Pid::INIT {
            return Err(Error::PERM);
        }
        let index = u8::try_from(index).ok().filter(|&it| usize::from(it) < self.shim.stacks.len());
        self.process.stack.store(index.ok_or(Error::INVAL)?, Relaxed);
        Ok(())
    }

    /// Whether control of `process` would lead to a stack that is not this task's.
    pub fn is_walled_off_from(&self, process: &Process) -> bool {
        match process.pid {
            Pid::INIT => self.shim.stacks.len() > 1 && self.process.pid != Pid::INIT,
            _ => process.stack.load(Relaxed) != self.process.stack.load(Relaxed),
        }
    }
}
