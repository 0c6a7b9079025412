//! System V IPC and POSIX message queues: decoding, waiting and mapping. `ipc` keeps the objects.

pub mod messages;
pub mod named;
pub mod segments;
pub mod semaphores;
mod status;

pub use status::list;

use crate::Server;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;
use mortise_interfaces::ipc::Id;
use mortise_interfaces::processes::Pid;
use mortise_service::{Context, Mutex};

const NO_WAIT: u32 = 0o4000;

/// What the shim keeps for `ipc`.
#[derive(Default)]
pub struct State {
    /// Whether any process has asked for something that its end must see to.
    used: AtomicBool,
    /// Whether a removed segment waits for its last mapping to go.
    has_removed: AtomicBool,
    /// Held for each operation on segments, so that none goes while it is being attached. It is
    /// taken before any other lock.
    segments: Mutex<()>,
}

impl crate::syscalls::Argument for Id {
    fn decode(word: u64) -> Self {
        Self(word as i32)
    }
}

/// Sees to the end of `pid`, whose address space has gone. It fails only with a service that the
/// system cannot outlive.
pub fn process_ended(shim: &Server, cx: &Context, pid: Pid) {
    if shim.ipc.used.load(SeqCst) {
        let _ = shim.peers.ipc.process_ended(cx, pid);
    }
    if shim.ipc.has_removed.load(SeqCst) {
        let _ = segments::lock(shim, cx);
    }
}
