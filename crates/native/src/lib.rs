//! What native programs and the `runner` service agree on.
//!
//! A native program has one trap, which makes a call exactly as a service does: the number
//! [`TRAP`], and as arguments a head, the address of the words and that of the descriptors. The
//! head names an [`Endpoint`]. The status comes back in the first register of a result, and in the
//! second whether a signal is due.
//!
//! The runner answers [`Runner`] itself. It passes other calls on to the service, once it has seen
//! that the method is one for programs and that the process holds every handle in it.

#![no_std]
#![forbid(unsafe_code)]

pub mod queue;

use core::time::Duration;
use mortise_interfaces::pager::{Mapping, Motion};
use mortise_interfaces::processes::{Change, Pid, Selector};
use mortise_interfaces::sockets::Sender;
use mortise_service::system::{PageRange, Permissions};
use mortise_service::{
    Context, Error, Handle, Instant, Readiness, Remote, Result, Sink, Source, Token, Wire,
    interface,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The number of the trap. Linux has no such syscall.
pub const TRAP: u64 = 0x4d52;

/// The bytes before a native program's entry point. The last is the version of this agreement.
pub const SIGNATURE: [u8; 8] = *b"Mortise1";

/// The most handles that a process can hold, and the most tokens that it can make.
pub const MAX_HANDLES: usize = 4096;
/// The most [`Watch`]es in one wait.
pub const MAX_WATCHES: usize = 2 * MAX_HANDLES;
/// The most bytes that a program can leave to its successor.
pub const MAX_LEGACY_BYTES: usize = 2 << 20;

/// What [`Runner::fork`] gives in the child.
pub const IN_CHILD: Error = Error::new(0x1100);

/// The sender of a message whose program does not say who it is.
pub const NOBODY: Sender = Sender { process: 0, user: 65534, group: 65534 };

/// Whom a program can call. A handle is good only at the endpoint that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Wire)]
pub enum Endpoint {
    /// [`Runner`].
    Runner,
    /// `Processes`.
    Proc,
    /// `Files`.
    Fs,
    /// `Pipes`, for pipes.
    Pipe,
    /// `Pipes`, for pairs of Unix sockets.
    Unix,
    /// `Network`.
    Net,
    /// `Terminal`.
    Tty,
    /// `Supervisor`.
    Supervisor,
}

impl Endpoint {
    /// The endpoint with this number.
    pub fn numbered(number: u64) -> Option<Self> {
        Self::take(&[number])
    }

    /// It implements every interface, by calling this endpoint.
    pub const fn remote(self) -> Remote {
        Remote::new(self as u8)
    }
}

/// The word that a one-word value travels as.
pub fn word_of(value: impl Wire) -> u64 {
    let mut word = [0];
    value.put(&mut word);
    word[0]
}

/// The bit of `signal`, from 1 to 64, in a set of signals.
pub const fn signal_bit(signal: u8) -> u64 {
    1 << (signal.wrapping_sub(1) % 64)
}

/// A token to wait on. It fires when its state is not `seen` and has a bit of `wanted`, if any.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Watch {
    /// The token.
    pub token: u64,
    /// A state that is no news, or [`Watch::UNSEEN`].
    pub seen: u64,
    /// Bits of [`Readiness`].
    pub wanted: u64,
    /// The state at the end of the wait. Its low byte is the readiness.
    pub state: u64,
}

impl Watch {
    /// No token is ever in this state.
    pub const UNSEEN: u64 = u64::MAX;
    /// The state of a token whose service has died: ready for everything but urgent data.
    pub const DEAD: u64 = 1 << 32 | Readiness::all().difference(Readiness::URGENT).bits() as u64;

    /// One that has not been waited on.
    pub fn new(token: Token, seen: u64, wanted: Readiness) -> Self {
        Self { token: word_of(token), seen, wanted: wanted.bits().into(), state: seen }
    }

    /// Whether it ended the wait, or would have.
    pub fn has_fired(&self) -> bool {
        self.state != self.seen && (self.wanted == 0 || self.state & self.wanted & 0xff != 0)
    }
}

/// What does not change while the machine runs.
#[derive(Clone, Copy, Debug, Wire)]
pub struct Machine {
    /// The processor's counter at boot.
    pub counter_origin: u64,
    /// Nanoseconds a tick of the counter, times 2^32.
    pub counter_scale: u64,
    /// What to add to the monotonic clock, modulo 2^64, for nanoseconds since 1970.
    pub boot_date_ns: u64,
    /// How many cores run.
    pub cores: u8,
}

/// How a thread begins.
#[derive(Clone, Copy, Debug, Wire)]
pub struct ThreadStart {
    /// A function of two words, which does not return.
    pub entry: u64,
    /// Those words.
    pub arguments: (u64, u64),
    /// The top of its stack.
    pub stack: u64,
    /// Its thread pointer.
    pub thread_pointer: u64,
    /// Where its id is stored before it runs, or zero.
    pub id_word: u64,
    /// As for [`Runner::set_end_word`].
    pub end_word: u64,
}

/// What only the kernel can do for a program.
///
/// A method that sleeps fails with `INTR` while a signal is due, and with `TIMEDOUT` at its
/// deadline. A signal is due if it is pending and the thread does not block it. The runner never
/// diverts a thread: the library takes signals, and calls their handlers.
#[interface]
pub trait Runner {
    /// Sleeps until one of the [`Watch`]es in `watches` fires, and writes them all to `outcome`.
    fn wait(
        &self,
        cx: &Context,
        watches: Source<'_>,
        outcome: Sink<'_>,
        deadline: Instant,
    ) -> Result<()>;

    /// Sleeps on the word at `address`, or fails with `AGAIN` unless it holds `expected`.
    fn word_wait(&self, cx: &Context, address: u64, expected: u32, deadline: Instant)
    -> Result<()>;

    /// Wakes up to `most` threads of the process that sleep on a word, and returns how many.
    fn word_wake(&self, cx: &Context, address: u64, most: u32) -> Result<u32>;

    /// Gives up a handle. Its object ends when no process holds it and no call is using it.
    fn close(&self, cx: &Context, endpoint: Endpoint, handle: Handle) -> Result<()>;

    /// Makes a token of the process's own, which a child does not inherit.
    fn token_new(&self, cx: &Context) -> Result<Token>;

    /// Changes its state.
    fn token_publish(&self, cx: &Context, token: Token, readiness: Readiness) -> Result<()>;

    /// Ends it.
    fn token_free(&self, cx: &Context, token: Token) -> Result<()>;

    /// `Pager::map`, for zeros or for a file that the process holds.
    fn map(&self, cx: &Context, mapping: Mapping) -> Result<u64>;

    /// `Pager::remap`.
    fn remap(&self, cx: &Context, range: PageRange, bytes: u64, motion: Motion) -> Result<u64>;

    /// `Pager::unmap`.
    fn unmap(&self, cx: &Context, range: PageRange) -> Result<()>;

    /// `Pager::protect`.
    fn protect(&self, cx: &Context, range: PageRange, permissions: Permissions) -> Result<()>;

    /// `Pager::discard`.
    fn discard(&self, cx: &Context, range: PageRange) -> Result<()>;

    /// `Pager::sync`.
    fn sync(&self, cx: &Context, range: PageRange) -> Result<()>;

    /// Starts a thread that blocks the signals that this one does, and returns its id.
    fn thread_start(&self, cx: &Context, start: ThreadStart) -> Result<Pid>;

    /// Ends this thread, and then unmaps its `stack`. With the last, the process has exited with 0.
    fn thread_end(&self, cx: &Context, stack: Option<PageRange>) -> Result<()>;

    /// The ids of the process and of this thread.
    fn ids(&self, cx: &Context) -> Result<(Pid, Pid)>;

    /// Names a word, or with zero none, that is cleared and woken when this thread has ended.
    fn set_end_word(&self, cx: &Context, address: u64) -> Result<()>;

    /// Sets this thread's pointer.
    fn set_thread_pointer(&self, cx: &Context, address: u64) -> Result<()>;

    /// Lets other threads run.
    fn give_way(&self, cx: &Context) -> Result<()>;

    /// The time that the process has had on cores: in its own code, and elsewhere.
    fn time_used(&self, cx: &Context) -> Result<(Duration, Duration)>;

    /// Copies this thread, the memory and the handles into a child. There it fails with [`IN_CHILD`].
    fn fork(&self, cx: &Context) -> Result<Pid>;

    /// Ends the other threads and runs the program at `file`, or fails and changes nothing.
    ///
    /// The process keeps the handles in `kept`, each a word for its endpoint and one for itself.
    /// The entry point is a function of the address and the length of a copy of `legacy`.
    fn exec(&self, cx: &Context, file: Handle, kept: Source<'_>, legacy: Source<'_>) -> Result<()>;

    /// Ends the process.
    fn exit(&self, cx: &Context, end: Change) -> Result<()>;

    /// A token that changes whenever a child has ended.
    fn kin(&self, cx: &Context) -> Result<Token>;

    /// Says which signals the library deals with. Any other ends the process, unless every thread
    /// blocks it.
    fn signals_claim(&self, cx: &Context, claimed: u64) -> Result<()>;

    /// Has this thread stop blocking the signals in `clear` and then block those in `set`, and
    /// returns what it blocked before.
    fn signals_block(&self, cx: &Context, clear: u64, set: u64) -> Result<u64>;

    /// Takes the lowest signal that is due.
    fn signal_take(&self, cx: &Context) -> Result<Option<u8>>;

    /// Sends a signal by the rules of `kill`.
    fn signal(&self, cx: &Context, to: Selector, signal: u8) -> Result<()>;

    /// Sends one to a thread of this process.
    fn signal_thread(&self, cx: &Context, thread: Pid, signal: u8) -> Result<()>;

    /// Starts serving the [`queue::Queue`] at `address`. A process has one at most.
    fn queue_open(&self, cx: &Context, address: u64) -> Result<()>;

    /// Wakes its worker.
    fn queue_wake(&self, cx: &Context) -> Result<()>;

    /// Has the call in `slot` complete with `CANCELED`, unless it has an outcome first.
    fn queue_cancel(&self, cx: &Context, slot: u32) -> Result<()>;

    /// Describes the machine.
    fn machine(&self, cx: &Context) -> Result<Machine>;

    /// Draws random bytes.
    fn random(&self, cx: &Context) -> Result<[u8; 256]>;

    /// Turns the machine off. It takes root.
    fn power_off(&self, cx: &Context) -> Result<()>;
}
