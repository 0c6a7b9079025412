//! The way to the services.

use crate::{arch, signals};
use core::sync::atomic::Ordering::Relaxed;
use mortise_abi::call::Descriptor;
use mortise_interfaces::files::Files;
use mortise_interfaces::processes::Processes;
use mortise_native::Endpoint;
use mortise_service::glue::{Head, Link, Transport};
use mortise_service::{Caller, Context, Identity, Remote};

/// What every call is made with. The runner knows who is calling, so it says nothing.
pub static CX: &Context = &Context::new(
    &Link(Trap),
    Caller { identity: Identity { client: 0, user: 0, group: 0, session: 0 }, thread: 1, badge: 0 },
);

/// It implements `mortise_native::Runner`.
pub const RUNNER: Remote = Endpoint::Runner.remote();
pub const FS: &dyn Files = &Endpoint::Fs.remote();
pub const PROC: &dyn Processes = &Endpoint::Proc.remote();

struct Trap;

impl Transport for Trap {
    unsafe fn call(
        &self,
        head: Head,
        words: *mut u64,
        buffers: *const Descriptor,
        _: &Identity,
    ) -> u16 {
        // SAFETY: the contract is the same.
        let (status, due) = unsafe { arch::trap(head.0, words as u64, buffers as u64) };
        if due != 0 {
            signals::MAY_BE_DUE.store(true, Relaxed);
        }
        status as u16
    }
}
