//! POSIX message queues.

use crate::files::Access;
use crate::locks::Refusal;
use crate::processes::Pid;
use crate::stream::{Opened, Stream};
use mortise_service::{Context, Handle, Result, Sink, Source, Wire, interface};

/// How much a queue can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Capacity {
    /// So many messages.
    pub messages: u64,
    /// Of this size each.
    pub message_bytes: u64,
}

/// How to make a queue whose name is free.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Creation {
    /// Its permission bits, from which the caller has taken its umask.
    pub mode: u16,
    /// Its capacity, unless that is to be the usual one.
    pub capacity: Option<Capacity>,
    /// The most bytes that the queues of the caller's user may take together.
    pub user_limit: u64,
}

/// What [`NamedQueues::open_queue`] expects of the name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Usage {
    /// That it is taken.
    Existing,
    /// Nothing.
    Either(Creation),
    /// That it is free.
    New(Creation),
}

/// A queue, at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct QueueState {
    /// What it can hold.
    pub capacity: Capacity,
    /// How many messages it does hold.
    pub messages: u64,
}

/// What a process wants when a message reaches an empty queue on which nobody waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Notice {
    /// The signal, or zero for none.
    pub signal: u8,
    /// The value that goes with it.
    pub value: u64,
}

/// A message that has been taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Delivery {
    /// Its length.
    pub bytes: usize,
    /// Its priority.
    pub priority: u32,
}

/// Queues that have names and are used through open files. Reading one gives a line about it. A
/// copy that a missing page cuts short gives `FAULT`, and changes nothing.
#[interface]
pub trait NamedQueues: Stream {
    /// Opens a queue. Its name has no slash.
    fn open_queue(&self, cx: &Context, name: &[u8], access: Access, usage: Usage)
    -> Result<Opened>;

    /// Removes a name. The queue ends with its last handle.
    fn unlink_queue(&self, cx: &Context, name: &[u8]) -> Result<()>;

    /// Describes a queue.
    fn queue_state(&self, cx: &Context, queue: Handle) -> Result<QueueState>;

    /// Adds a message behind those of its priority, and returns whom the caller is to notify.
    fn post(
        &self,
        cx: &Context,
        queue: Handle,
        priority: u32,
        message: Source<'_>,
    ) -> Result<Option<(Pid, Notice)>>;

    /// Takes the first message. With [`Refusal::Wait`], the calling thread counts as waiting from
    /// an `AGAIN` until its next call of this or of [`NamedQueues::stop_taking`].
    fn take(
        &self,
        cx: &Context,
        queue: Handle,
        refusal: Refusal,
        into: Sink<'_>,
    ) -> Result<Delivery>;

    /// Notes that the calling thread no longer waits for a message.
    fn stop_taking(&self, cx: &Context, queue: Handle) -> Result<()>;

    /// Asks for one notice, or with `None` no longer does. It fails with `BUSY` if a process has
    /// asked already. Closing `queue` ends the request.
    fn notify(&self, cx: &Context, queue: Handle, notice: Option<Notice>) -> Result<()>;
}
