//! The objects of System V. An [`Id`] that names none gives `INVAL`.

use crate::files::{Access, DeviceNumber};
use crate::processes::Pid;
use mortise_service::{Context, Handle, Result, Sink, Source, Token, Wire, interface};

/// The kinds of object. Each has its own keys and ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Family {
    /// Message queues.
    Queue,
    /// Sets of semaphores.
    Set,
    /// Segments of shared memory.
    Segment,
}

/// Names an object to programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Id(pub i32);

/// Which object to describe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Lookup {
    /// This one, if the caller may read it.
    Id(Id),
    /// The one in this place of the table, if the caller may read it.
    Index(u32),
    /// The same, whoever the caller is.
    AnyIndex(u32),
}

/// Whose an object is, and who may use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Ownership {
    /// Its owner.
    pub user: u32,
    /// Its group.
    pub group: u32,
    /// Its permission bits. Those of a segment have `SHM_DEST` and `SHM_LOCKED` above them.
    pub mode: u16,
}

/// The file in `fs` that holds a segment. `ipc` only keeps this for the shim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Storage {
    /// The open file.
    pub file: Handle,
    /// Its volume and its inode number, by which its mappings are known.
    pub identity: (DeviceNumber, u64),
}

/// An object, at one moment. Times are seconds since 1970, or zero for never.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Status {
    /// Its id.
    pub id: Id,
    /// Its key, or zero if it is private.
    pub key: i32,
    /// Whose it is.
    pub ownership: Ownership,
    /// The user and the group that made it.
    pub creator: (u32, u32),
    /// When it was made or last adjusted.
    pub changed: u64,
    /// What only its family has.
    pub detail: Detail,
}

/// See [`Status`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Detail {
    /// Of a message queue.
    Queue {
        /// Who last sent to it, and when.
        sent: (Pid, u64),
        /// Who last received from it, and when.
        received: (Pid, u64),
        /// How many messages it holds.
        messages: u64,
        /// Their size.
        bytes: u64,
        /// The most that either count may be.
        capacity: u64,
    },
    /// Of a set of semaphores.
    Set {
        /// How many it has.
        count: u64,
        /// When they were last operated on.
        operated: u64,
    },
    /// Of a segment.
    Segment {
        /// Its size.
        bytes: u64,
        /// When it was last attached.
        attached: u64,
        /// When it was last detached.
        detached: u64,
        /// The process that made it.
        maker: Pid,
        /// The process that last attached or detached it.
        last_user: Pid,
        /// Its contents, once it has been attached.
        storage: Option<Storage>,
    },
}

/// Counts over a family.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Census {
    /// The highest place in use in its table, or zero.
    pub highest_index: u32,
    /// Its objects.
    pub objects: u64,
    /// Their messages, semaphores or pages.
    pub units: u64,
    /// The size of their messages.
    pub bytes: u64,
}

/// Which message to take from a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Wanted {
    /// The first.
    Any,
    /// The first of this type.
    Type(i64),
    /// The first of another type than this.
    Except(i64),
    /// The first of the lowest type, if that is at most this.
    Lowest(i64),
}

/// How far operations on semaphores have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Progress {
    /// They have been carried out.
    Done,
    /// They are queued, and whoever makes them possible carries them out. The thread sleeps on this
    /// token until [`SystemV::collect`] has the outcome, or else calls [`SystemV::withdraw`].
    Queued(Token),
}

/// What can be asked about one semaphore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum SemaphoreFact {
    /// Its value.
    Value,
    /// The process that last set it or operated on it.
    LastUser,
    /// How many threads wait for it to rise.
    AwaitingRise,
    /// How many wait for it to be zero.
    AwaitingZero,
}

/// A segment, for one who may map it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct SegmentUse {
    /// Its key.
    pub key: i32,
    /// Its size.
    pub bytes: u64,
    /// Its contents. If it has none yet, the caller makes them.
    pub storage: Option<Storage>,
}

/// Message queues, semaphores and shared memory. A copy that a missing page cuts short gives
/// `FAULT`, and changes nothing.
///
/// Only the shim sees mappings. So it tells when a removed segment has none left, and it makes
/// its calls about segments one at a time.
#[interface]
pub trait SystemV {
    /// Finds or makes an object of `size` semaphores or bytes. `flags` are those of `shmget`.
    fn get(&self, cx: &Context, family: Family, key: i32, size: u64, flags: u32) -> Result<Id>;

    /// Describes an object.
    fn status(&self, cx: &Context, family: Family, which: Lookup) -> Result<Status>;

    /// As `IPC_SET`. `capacity` matters only to a queue.
    fn adjust(
        &self,
        cx: &Context,
        family: Family,
        id: Id,
        ownership: Ownership,
        capacity: u64,
    ) -> Result<()>;

    /// Ends an object. A segment only loses its key, and lasts until [`SystemV::destroy`].
    fn remove(&self, cx: &Context, family: Family, id: Id) -> Result<()>;

    /// Counts a family.
    fn census(&self, cx: &Context, family: Family) -> Result<Census>;

    /// What to sleep on after a queue has answered `AGAIN`.
    fn queue_token(&self, cx: &Context, queue: Id) -> Result<Token>;

    /// Adds a message, which is a type of eight bytes and then a text.
    fn send(&self, cx: &Context, queue: Id, message: Source<'_>) -> Result<()>;

    /// Takes a message, and returns the length of its text. One that does not fit is cut off if
    /// `may_cut`, and otherwise stays and gives `TOOBIG`.
    fn receive(
        &self,
        cx: &Context,
        queue: Id,
        wanted: Wanted,
        may_cut: bool,
        into: Sink<'_>,
    ) -> Result<usize>;

    /// Carries out all of an array of Linux's `struct sembuf`, or none.
    fn operate(&self, cx: &Context, set: Id, operations: Source<'_>) -> Result<Progress>;

    /// The outcome of the calling thread's queued operations, or `AGAIN` if they still wait. It is
    /// `TIMEDOUT` if they have since come to one that must not wait.
    fn collect(&self, cx: &Context) -> Result<()>;

    /// The same, but they wait no longer.
    fn withdraw(&self, cx: &Context) -> Result<()>;

    /// Tells a fact about one semaphore.
    fn semaphore(&self, cx: &Context, set: Id, number: u32, fact: SemaphoreFact) -> Result<u32>;

    /// Sets the value of one semaphore.
    fn set_value(&self, cx: &Context, set: Id, number: u32, value: u32) -> Result<()>;

    /// Copies the values of all, as 16 bits each, to the start of `into`.
    fn values(&self, cx: &Context, set: Id, into: Sink<'_>) -> Result<()>;

    /// Sets them from the start of `from`.
    fn set_values(&self, cx: &Context, set: Id, from: Source<'_>) -> Result<()>;

    /// Checks that the caller has `access` to a segment.
    fn use_segment(&self, cx: &Context, segment: Id, access: Access) -> Result<SegmentUse>;

    /// Notes that the caller has mapped a segment, whose contents are in `storage`.
    fn attached(&self, cx: &Context, segment: Id, storage: Storage) -> Result<()>;

    /// Notes that the caller unmaps the segment in the file `identity`, and returns its size.
    fn detached(&self, cx: &Context, identity: (DeviceNumber, u64)) -> Result<u64>;

    /// Sets or clears `SHM_LOCKED`. Pages of segments never leave memory in either case.
    fn set_locked(&self, cx: &Context, segment: Id, locked: bool) -> Result<()>;

    /// The removed segment that follows `after`, or the first.
    fn removed(&self, cx: &Context, after: Option<Id>) -> Result<Option<(Id, Option<Storage>)>>;

    /// Forgets a removed segment.
    fn destroy(&self, cx: &Context, segment: Id) -> Result<()>;
}
