//! The shape of a call. A service enters the kernel for two things only: to call, and to reply.
//!
//! A caller passes a [`Head`], the address of its words and the address of its [`Descriptor`]s,
//! both on its stack. The kernel builds an [`Inbox`] at the top of a stack of the callee, and
//! enters the callee with its address. The callee leaves its answer in the same words and replies
//! with a status, zero for success.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// The most words of arguments, or of results.
pub const MAX_WORDS: usize = 48;
/// The most inline slices and leases in one call.
pub const MAX_BUFFERS: usize = 4;
/// The most inline bytes in one call: two paths and a little more.
pub const MAX_INLINE_BYTES: usize = 2 * 4096 + 512;

/// The endpoint that the kernel itself serves.
pub const KERNEL_ENDPOINT: u8 = 0xff;

/// A process passes this in place of a [`Head`] to reply, with the status as the next argument.
pub const REPLY: u64 = u64::MAX;

/// Whom a call is for and what it carries. From the low byte up: the endpoint, the numbers of
/// buffers, argument words and result words, the method, and 24 bits that name the interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Head(pub u64);

impl Head {
    /// The head of a method, addressed to endpoint zero.
    pub const fn new(
        interface: u32,
        method: u8,
        buffers: usize,
        inputs: usize,
        outputs: usize,
    ) -> Self {
        assert!(buffers <= MAX_BUFFERS, "a method takes at most four slices and leases");
        assert!(inputs <= MAX_WORDS && outputs <= MAX_WORDS, "too large a message: use a lease");
        let counts = (buffers << 8 | inputs << 16 | outputs << 24) as u64;
        Self(counts | (method as u64) << 32 | (interface as u64) << 40)
    }

    /// The same call, addressed to `endpoint`.
    pub const fn to(self, endpoint: u8) -> Self {
        Self(self.0 & !0xff | endpoint as u64)
    }

    /// The callee's index on the board, or [`KERNEL_ENDPOINT`].
    pub const fn endpoint(self) -> u8 {
        self.0 as u8
    }

    /// How many descriptors the call has.
    pub const fn buffers(self) -> usize {
        (self.0 >> 8) as u8 as usize
    }

    /// How many words go to the callee.
    pub const fn inputs(self) -> usize {
        (self.0 >> 16) as u8 as usize
    }

    /// How many words come back.
    pub const fn outputs(self) -> usize {
        (self.0 >> 24) as u8 as usize
    }

    /// The method's place in its interface.
    pub const fn method(self) -> u8 {
        (self.0 >> 32) as u8
    }

    /// The interface that the method belongs to.
    pub const fn interface(self) -> u32 {
        (self.0 >> 40) as u32
    }
}

/// A range of memory that accompanies a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Descriptor {
    /// What the callee may do with it: a constant of [`usage`].
    pub usage: u32,
    /// What `address` is relative to: a constant of [`origin`].
    pub origin: u32,
    /// The first byte.
    pub address: u64,
    /// The number of bytes.
    pub length: u64,
}

/// Values of [`Descriptor::usage`].
pub mod usage {
    /// Copied onto the callee's stack.
    pub const INLINE: u32 = 1;
    /// Lent for reading.
    pub const READ: u32 = 2;
    /// Lent for writing.
    pub const WRITE: u32 = 3;
}

/// Values of [`Descriptor::origin`].
pub mod origin {
    /// This and the next three: a lease of the call being served, by its position.
    pub const LEASE: u32 = 0;
    /// The unit's own memory.
    pub const OWN: u32 = 4;
    /// The address space of the thread's program. Only the kernel's unit may name it.
    pub const PROGRAM: u32 = 5;
    /// A frame that the unit holds: the frame's number times the page size, plus an offset.
    pub const FRAME: u32 = 6;
}

/// The root caller of a chain of calls, as the shim stated it. The kernel copies it along unread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, align(8))]
pub struct Identity {
    /// The calling process, or zero for the system itself.
    pub client: u32,
    /// The user that access checks apply to.
    pub user: u32,
    /// The group that access checks apply to.
    pub group: u32,
    /// The calling process's session.
    pub session: u32,
}

/// Who is calling. The kernel fills it in, so a callee can rely on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Caller {
    /// The root caller.
    pub identity: Identity,
    /// The calling thread. Never zero, and below 2^31.
    pub thread: u32,
    /// The unit that made the call; zero is the kernel's.
    pub badge: u32,
}

/// A call as its callee receives it.
#[derive(Debug)]
#[repr(C, align(16))]
pub struct Inbox {
    /// The call's head.
    pub head: Head,
    /// Who made it.
    pub caller: Caller,
    /// For the callee's own use.
    pub room: [u64; 2],
    /// Arguments on entry, results on reply.
    pub words: [u64; MAX_WORDS],
    /// Inline slices, now in the callee's memory, and leases.
    pub buffers: [Descriptor; MAX_BUFFERS],
}

/// A readiness token, in memory that a unit shares with the kernel.
#[derive(Debug, Default)]
#[repr(C, align(8))]
pub struct TokenCell {
    /// Readiness in the low byte, above it a count of publications. The unit writes it.
    pub state: AtomicU32,
    /// Not zero while somebody waits for a change. The kernel writes it, and never relies on it.
    pub watched: AtomicU32,
}

impl TokenCell {
    /// Moves on to a new state with `readiness`, and says whether the kernel must be told.
    #[inline]
    pub fn publish(&self, readiness: u8) -> bool {
        let next = (self.state.load(SeqCst) | 0xff).wrapping_add(1);
        self.state.store(next | u32::from(readiness), SeqCst);
        self.watched.load(SeqCst) != 0
    }
}

/// What the kernel shows every unit, read-only.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Facts {
    /// Whether the board has address tokens. If not, a unit asks for everything else.
    pub has_tokens: AtomicBool,
    /// The processor's counter at boot.
    pub counter_origin: AtomicU64,
    /// Nanoseconds a tick of the counter, times 2^32.
    pub counter_scale: AtomicU64,
    /// What to add to the monotonic clock, modulo 2^64, for nanoseconds since 1970.
    pub boot_date_ns: AtomicU64,
}

impl Facts {
    /// All zero.
    pub const fn new() -> Self {
        Self {
            has_tokens: AtomicBool::new(false),
            counter_origin: AtomicU64::new(0),
            counter_scale: AtomicU64::new(0),
            boot_date_ns: AtomicU64::new(0),
        }
    }
}
