//! Communication between processes through objects that outlive them: System V's message queues,
//! semaphores and shared memory, and POSIX message queues. Errors are Linux's.

mod named;
mod system_v;

pub use named::{Capacity, Creation, Delivery, NamedQueues, Notice, QueueState, Usage};
pub use system_v::{
    Census, Detail, Family, Id, Lookup, Ownership, Progress, SegmentUse, SemaphoreFact, Status,
    Storage, SystemV, Wanted,
};

use crate::processes::Pid;
use mortise_service::{Context, Result, Wire, interface};

/// A limit that root can change, with the name that Linux gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Tunable {
    /// `msgmax`.
    MessageBytes,
    /// `msgmnb`.
    QueueBytes,
    /// `msgmni`.
    Queues,
    /// `semmsl`.
    SemaphoresPerSet,
    /// `semmns`.
    Semaphores,
    /// `semopm`.
    Operations,
    /// `semmni`.
    Sets,
    /// `shmmax`.
    SegmentBytes,
    /// `shmall`.
    SegmentPages,
    /// `shmmni`.
    Segments,
    /// `queues_max`.
    NamedQueues,
    /// `msg_max`.
    NamedMessages,
    /// `msgsize_max`.
    NamedMessageBytes,
}

/// The whole service.
#[interface]
pub trait Ipc: SystemV + NamedQueues {
    /// Returns a limit, and then replaces it with `new`. A value out of range gives `INVAL`.
    fn tune(&self, cx: &Context, tunable: Tunable, new: Option<u64>) -> Result<u64>;

    /// Undoes what `pid` did to semaphores with `SEM_UNDO`, and forgets the notices that it wanted.
    fn process_ended(&self, cx: &Context, pid: Pid) -> Result<()>;
}
