//! Threads that run programs: what the kernel offers the one service that gives them an ABI.
//!
//! That service is linked into the kernel. Each of its threads is a loop around
//! [`Programs::run`], which enters user mode and returns when the program needs something. The
//! kernel gives no meaning to a syscall or a fault.

mod message;
mod registers;

pub use message::{Message, Parts};
pub use registers::{FpState, Registers};

use crate::system::{Group, Permissions, Space};
use crate::{Context, Instant, Result, Sequence, Token};
use core::time::Duration;
use mortise_fallible::Box;

/// Names a thread, as `Caller::thread` does. Using it after the thread has ended does nothing, except that it may wake or
/// interrupt a much later thread for no reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadId(pub u32);

/// An access to a page that is absent, or that does not allow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageFault {
    /// The address.
    pub address: u64,
    /// The one permission that was needed.
    pub access: Permissions,
}

/// A processor exception that is not a page fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exception {
    /// An instruction that is undefined in user mode.
    IllegalInstruction,
    /// A breakpoint instruction, or a single step.
    Breakpoint,
    /// An integer division by zero, or one that overflows.
    Division,
    /// An unmasked floating-point exception.
    FloatingPoint,
    /// A misaligned access, stack pointer or program counter.
    Misaligned,
    /// A general protection fault, or anything else.
    Protection,
}

/// Why [`Programs::run`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// A syscall. The program counter is past the instruction.
    Syscall,
    /// A page fault that the kernel could not resolve. The program counter is at the instruction.
    PageFault(PageFault),
    /// The same, on a page that the pager has published as mapped without that permission.
    Forbidden(PageFault),
    /// Another exception.
    Exception(Exception),
    /// [`Programs::interrupt`]. The flag has been lowered.
    Interrupted,
}

/// Why [`Programs::wait`] returned. If several hold, it is the first of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// A token changed or its service died, [`Programs::wake`] was called, or nothing happened.
    Woken,
    /// The interrupt flag is raised. It stays so.
    Interrupted,
    /// The deadline has passed.
    TimedOut,
}

/// How a thread competes for a core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// A share in proportion to this weight. Threads start with 1024.
    Fair(u32),
    /// Ahead of every fair thread and of every lower number, from 1 to 99, taking turns with
    /// equals. Services' own threads have 100.
    Fixed(u8),
    /// The same, but it keeps the core from its equals until it sleeps or yields.
    Fifo(u8),
}

/// Time on a core. The total is exact, and its division sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuTime {
    /// In programs.
    pub user: Duration,
    /// In the kernel and in services.
    pub system: Duration,
    /// The energy that this took, in nanojoules, by the manifest's model.
    pub energy_nj: u64,
}

/// A thread, at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadStatus {
    /// Whether it is running or waits only for a core.
    pub runnable: bool,
    /// Whether it is in [`Programs::wait`], and so not asleep on a lock or a disk.
    pub waiting: bool,
    /// The core that it last ran on.
    pub core: u8,
    /// What it has used.
    pub time: CpuTime,
}

/// How the processor's counter, which programs can read, gives the time: the monotonic clock is
/// `(counter - origin) * scale >> 32` nanoseconds, in 128-bit arithmetic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockSource {
    /// The counter at boot. A reading below it counts as this.
    pub origin: u64,
    /// Nanoseconds a tick, times 2^32.
    pub scale: u64,
    /// What to add to the monotonic clock, modulo 2^64, for nanoseconds since 1970.
    pub boot_date_ns: u64,
}

/// How to stop the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shutdown {
    /// Turn it off.
    PowerOff,
    /// Reset it.
    Reboot,
}

/// The body of a thread, which ends when it returns. The context names the new thread, and
/// has the system's own identity. A thread has 32 KiB of stack, which services placed in the
/// kernel share, so keep large buffers on the heap.
pub type ThreadBody = Box<dyn FnOnce(Context) + Send>;

/// Says which of many tokens have changed, at a cost that does not depend on how many have not.
pub trait PollList: Send {
    /// Makes the next key, counting from zero. Any other key is a bug in the caller.
    fn add_key(&mut self) -> Result<u32>;

    /// Has `key` fire once, when `token` differs from `seen` or its service dies. That queues the
    /// key, unless it is queued, and changes the list's own token.
    fn arm(&mut self, key: u32, token: Token, seen: Sequence);

    /// Has `key` fire now.
    fn fire(&mut self, key: u32);

    /// Keeps `key` from firing, and takes it out of the queue.
    fn disarm(&mut self, key: u32);

    /// Takes the key that has been queued the longest.
    fn take_fired(&mut self) -> Option<u32>;
}

/// The kernel's requests for running programs. Unless one takes a [`ThreadId`], it is about the
/// current thread.
pub trait Programs: Sync {
    /// Starts a thread, with no address space, a zero thread pointer and initial FP state. If
    /// the caller was started this way too, the thread gets its priority, cores and group.
    fn spawn(&self, body: ThreadBody) -> Result<ThreadId>;

    /// Chooses the address space that [`Programs::run`] and ranges of program memory refer to.
    fn attach(&self, space: Option<Space>) -> Result<()>;

    /// Runs the program from `registers`, and leaves its state there. Privileged bits are ignored.
    /// If the interrupt flag is raised, it returns at once.
    fn run(&self, registers: &mut Registers) -> Exit;

    /// Fills `into` from the program's `address` if that is quick, and says whether it did. If
    /// not, [`Context::copy`] does it, or finds the page that is missing.
    fn try_read(&self, _address: u64, _into: &mut [u8]) -> bool {
        false
    }

    /// The same, the other way.
    fn try_write(&self, _address: u64, _from: &[u8]) -> bool {
        false
    }

    /// Takes the fault, if any, that cut short the latest copy to or from program memory by this
    /// thread, in whichever service. A fault that is not taken is remembered.
    fn take_copy_fault(&self) -> Option<PageFault>;

    /// Atomically replaces the program's word at `address`, which is aligned, with `new` if it is
    /// `expected`, and returns what it was. The page must be writable either way.
    fn compare_exchange(&self, address: u64, expected: u32, new: u32) -> Result<u32, PageFault>;

    /// Raises a thread's interrupt flag, which ends its `run` or `wait`.
    fn interrupt(&self, thread: ThreadId);

    /// Lowers the interrupt flag, and says whether it was raised.
    fn take_interrupt(&self) -> bool;

    /// Ends a thread's current `wait`, or else its next.
    fn wake(&self, thread: ThreadId);

    /// Reads a token, without a call. It gives `None` once the token's service has died.
    fn sequence(&self, token: Token) -> Option<Sequence>;

    /// Sleeps until one of the tokens differs from the sequence beside it, or as [`Wake`] says.
    fn wait(&self, tokens: &[(Token, Sequence)], deadline: Instant) -> Result<Wake>;

    /// Makes a poll list that publishes through `token`, one of the caller's. Lists that are armed
    /// on each other's tokens must form no loop, and no chain of more than a few.
    fn poll_list(&self, token: Token) -> Result<Box<dyn PollList>>;

    /// Lets other threads of this core run.
    fn yield_now(&self);

    /// Sets a thread's priority.
    fn set_priority(&self, thread: ThreadId, priority: Priority);

    /// Moves a thread into `group`, or out of any.
    fn set_group(&self, thread: ThreadId, group: Option<Group>) -> Result<()>;

    /// Confines a thread to some cores, one bit each. A set with no running core is ignored.
    fn set_affinity(&self, thread: ThreadId, cores: u8);

    /// The FP and vector registers.
    fn fp_state(&self) -> FpState;

    /// Sets them. Invalid bits are dropped.
    fn set_fp_state(&self, state: &FpState);

    /// The FS base on x86_64, and TPIDR_EL0 on AArch64.
    fn thread_pointer(&self) -> u64;

    /// Sets it. On x86_64 an address outside user memory fails with `PERM`.
    fn set_thread_pointer(&self, address: u64) -> Result<()>;

    /// Describes a thread, unless it has ended.
    fn thread_status(&self, thread: ThreadId) -> Option<ThreadStatus>;

    /// How many cores are running.
    fn cores(&self) -> usize;

    /// What `core` has spent on threads since boot. The rest was idle.
    fn core_time(&self, core: usize) -> CpuTime;

    /// What the clocks are made from. Only [`Programs::set_date`] changes it.
    fn clock_source(&self) -> ClockSource;

    /// Sets the date, as the time since 1970.
    fn set_date(&self, date: Duration);

    /// A seed from the processor or the firmware, if either gives one.
    fn entropy(&self) -> Option<[u8; 32]>;

    /// Stops the machine.
    fn shut_down(&self, how: Shutdown) -> !;
}
