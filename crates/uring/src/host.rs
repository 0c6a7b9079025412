//! What a ring needs of the system.

use crate::Worker;
use crate::abi::Submission;
use core::ops::ControlFlow;
use core::time::Duration;
use mortise_service::programs::ThreadId;
use mortise_service::{Context, Instant, Result, Sequence, Token};
use zerocopy::{FromBytes, IntoBytes};

/// Where a ring's memory is mapped for its own use.
#[derive(Clone, Copy)]
pub struct Place<Owner> {
    /// The program that has the mapping.
    pub owner: Owner,
    /// Its start.
    pub address: u64,
}

/// How a call is to be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// Once.
    Once,
    /// Once, by a helper, since it may take long.
    Slow,
    /// Again after each `AGAIN`, when its file has one of these events of `poll`.
    Patient(u32),
    /// The same, and again after each success.
    Repeated(u32),
}

/// A call whose arguments have been checked and copied, so that the program may reuse their memory.
pub struct Prepared<Call> {
    /// The call.
    pub call: Call,
    /// How to make it.
    pub manner: Manner,
    /// Whether it is made on the request's file.
    pub has_file: bool,
}

/// What a call that succeeded came to.
pub enum Outcome<File> {
    /// This result.
    Whole(i32),
    /// This count of bytes, which is less than was needed. It breaks a link.
    Short(i32),
    /// A new file, and whether `exec` is to close its descriptor.
    Opened(File, bool),
}

/// A thread of a program: one that has entered a ring, or a worker.
pub trait Host: Sized {
    /// A reference to an open file. It must end in [`Host::release`].
    type File: Clone;
    /// A request that has a syscall's effect.
    type Call;
    /// Tells programs apart: threads with the same one share memory and die together.
    type Owner: Copy + PartialEq;
    /// What the system keeps for each ring.
    type Fixture;

    /// The context of this thread's calls.
    fn cx(&self) -> &Context;
    /// The monotonic clock.
    fn now(&self) -> Instant;
    /// When it will be `date`.
    fn instant_of(&self, date: Duration) -> Instant;

    /// Whose thread this is.
    fn owner(&self) -> Self::Owner;
    /// Maps a ring's memory into this program, and returns where.
    fn map(&self, fixture: &Self::Fixture) -> Result<u64>;
    /// Undoes that, from any thread.
    fn unmap(fixture: &Self::Fixture, cx: &Context, place: Place<Self::Owner>);
    /// Runs when a ring has been closed and its workers have gone.
    fn dismantle(fixture: &Self::Fixture, cx: &Context);

    /// Copies from the program.
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()>;
    /// Copies to the program.
    fn write(&self, address: u64, from: &[u8]) -> Result<()>;
    /// Replaces a word of the program's with `new` if it is `expected`, and returns what it was. It
    /// is atomic, and in order with every copy before and after it.
    fn exchange(&self, address: u64, expected: u32, new: u32) -> Result<u32>;
    /// Reads a value from the program.
    fn fetch<T: FromBytes + IntoBytes>(&self, address: u64) -> Result<T> {
        let mut value = T::new_zeroed();
        self.read(address, value.as_mut_bytes()).map(|()| value)
    }
    /// Fails unless the program can write to all of a range.
    fn check_buffer(&self, address: u64, bytes: u64) -> Result<()>;

    /// The file that `fd` names.
    fn file(&self, fd: i32) -> Result<Self::File>;
    /// Gives `file` a descriptor.
    fn install(&self, file: &Self::File, closes_on_exec: bool) -> Result<i32>;
    /// Gives up a reference, from any thread.
    fn release(fixture: &Self::Fixture, cx: &Context, file: Self::File);
    /// Whether both are one open file.
    fn is_same(first: &Self::File, second: &Self::File) -> bool;
    /// Whether it is a ring.
    fn is_ring(file: &Self::File) -> bool;
    /// Whether it is an `eventfd`.
    fn is_counter(file: &Self::File) -> bool;
    /// Adds one to an `eventfd`.
    fn count(&self, counter: &Self::File);
    /// How many descriptors the program may have.
    fn file_limit(&self) -> u64;

    /// Decodes a request that the ring does not serve itself.
    fn prepare(&self, submission: &Submission) -> Result<Prepared<Self::Call>>;
    /// Makes a call once. Unless it is [`Manner::Slow`], it fails with `AGAIN` rather than wait for
    /// an event. It fails with `INTR` if the thread was interrupted and nothing was done.
    fn attempt(
        &mut self,
        call: &mut Self::Call,
        file: Option<&Self::File>,
    ) -> Result<Outcome<Self::File>>;
    /// Returns the events of `poll` that `file` has, and when they will change by themselves. It
    /// passes to `note` each token that may announce another change.
    fn watch(
        &self,
        file: &Self::File,
        note: impl FnMut(Token, Sequence) -> Result<()>,
    ) -> Result<(u32, Instant)>;

    /// Reads one of a ring's own tokens.
    fn sequence(&self, token: Token) -> Sequence;
    /// Sleeps until `token` differs from `seen`, or for no reason. It fails with `TIMEDOUT` at
    /// `deadline`, and otherwise if the thread is interrupted.
    fn sleep(&self, token: Token, seen: Sequence, deadline: Instant) -> Result<()>;
    /// Whether another thread can run while this one spins.
    fn can_spin(&self) -> bool;
    /// Lets other threads of this core run.
    fn yield_now(&self);

    /// Starts a thread of this program that calls [`Worker::run`].
    fn spawn(&self, worker: Worker<Self>) -> Result<()>;
    /// Interrupts a worker.
    fn interrupt(&self, thread: ThreadId);
    /// Has a worker deal with an interruption, if there was one. It breaks if the worker is to end.
    fn heed(&mut self) -> ControlFlow<()>;
}
