//! Linux's structures and numbers, as far as they are served.

use mortise_service::Error;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `ETIME`, the result of a time-out.
pub const EXPIRED: Error = Error::new(62);

/// `struct io_uring_sqe`. A field is named for its commonest use.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Submission {
    /// One of [`op`].
    pub opcode: u8,
    /// [`RequestFlags`].
    pub flags: u8,
    /// An I/O priority, or more flags for a socket.
    pub priority: u16,
    /// A descriptor, or the index of a registered file.
    pub fd: i32,
    /// An offset, or a second address.
    pub offset: u64,
    /// A buffer, or the tag of another request.
    pub address: u64,
    /// Its length.
    pub length: u32,
    /// The flags of the operation.
    pub options: u32,
    /// What names the request in its completion.
    pub tag: u64,
    /// The index of a registered buffer.
    pub buffer: u16,
    /// Registered credentials.
    pub personality: u16,
    /// One more than the index at which to register a new file, or zero for a descriptor.
    pub file_slot: u32,
    /// Not used by any operation that is served.
    pub spare: [u64; 2],
}

/// `struct io_uring_cqe`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Completion {
    /// The request's.
    pub tag: u64,
    /// What the syscall would return, or its negated errno.
    pub result: i32,
    /// [`Completion::MORE`], or zero.
    pub flags: u32,
}

impl Completion {
    /// The request goes on.
    pub const MORE: u32 = 2;
}

/// `struct io_uring_params`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Parameters {
    /// The size of the submission queue.
    pub submissions: u32,
    /// The size of the completion queue.
    pub completions: u32,
    /// [`SetupFlags`].
    pub flags: u32,
    /// Where the thread of `SQPOLL` runs.
    pub core: u32,
    /// The longest that it spins.
    pub idle_ms: u32,
    /// What the ring can do.
    pub features: u32,
    /// A ring to share workers with.
    pub sibling: u32,
    /// Zeros.
    pub reserved: [u32; 3],
    /// `struct io_sqring_offsets`.
    pub submission_offsets: [u32; 10],
    /// `struct io_cqring_offsets`.
    pub completion_offsets: [u32; 10],
}

bitflags::bitflags! {
    /// `IORING_SETUP_*`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct SetupFlags: u32 {
        /// A worker watches the submission queue.
        const SQPOLL = 1 << 1;
        /// It stays on [`Parameters::core`].
        const SQ_AFF = 1 << 2;
        /// The program chooses the size of the completion queue.
        const CQSIZE = 1 << 3;
        /// A size that is too large stands for the largest.
        const CLAMP = 1 << 4;
        /// A malformed request does not end its batch.
        const SUBMIT_ALL = 1 << 7;
        /// Completions need not interrupt the program. They never do.
        const COOP_TASKRUN = 1 << 8;
        /// A flag says when completions wait for the program to enter. They never do.
        const TASKRUN_FLAG = 1 << 9;
        /// Only the thread that made the ring submits.
        const SINGLE_ISSUER = 1 << 12;
        /// Completions may wait for the program to enter.
        const DEFER_TASKRUN = 1 << 13;
        /// Submissions are in order, with no array of indices.
        const NO_SQARRAY = 1 << 16;
    }

    /// `IORING_ENTER_*`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct EnterFlags: u32 {
        /// Wait for completions.
        const GETEVENTS = 1;
        /// Wake the worker that watches the submission queue.
        const SQ_WAKEUP = 1 << 1;
        /// Wait for room in that queue.
        const SQ_WAIT = 1 << 2;
        /// The last argument has a time-out as well as a signal mask.
        const EXT_ARG = 1 << 3;
        /// That is a reading of the monotonic clock.
        const ABS_TIMER = 1 << 5;
    }

    /// `IOSQE_*`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct RequestFlags: u8 {
        /// The descriptor is the index of a registered file.
        const FIXED_FILE = 1;
        /// It runs alone, after all earlier requests and before all later ones.
        const DRAIN = 1 << 1;
        /// The next request starts when this one has succeeded.
        const LINK = 1 << 2;
        /// The next request starts when this one has ended.
        const HARD_LINK = 1 << 3;
        /// A helper makes the first attempt.
        const ASYNC = 1 << 4;
        /// Its buffer comes from a pool. There are none.
        const BUFFER_SELECT = 1 << 5;
        /// It has a completion only if it fails.
        const SKIP_SUCCESS = 1 << 6;
    }

    /// `IORING_SQ_*`, which the ring shows to the program.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Notices: u32 {
        /// The worker that watches the submission queue sleeps.
        const NEED_WAKEUP = 1;
        /// Completions wait for room.
        const OVERFLOW = 1 << 1;
    }
}

/// `IORING_OP_*`.
#[allow(missing_docs, reason = "the names are Linux's")]
pub mod op {
    pub const NOP: u8 = 0;
    pub const READV: u8 = 1;
    pub const WRITEV: u8 = 2;
    pub const FSYNC: u8 = 3;
    pub const READ_FIXED: u8 = 4;
    pub const WRITE_FIXED: u8 = 5;
    pub const POLL_ADD: u8 = 6;
    pub const POLL_REMOVE: u8 = 7;
    pub const SYNC_FILE_RANGE: u8 = 8;
    pub const SENDMSG: u8 = 9;
    pub const RECVMSG: u8 = 10;
    pub const TIMEOUT: u8 = 11;
    pub const TIMEOUT_REMOVE: u8 = 12;
    pub const ACCEPT: u8 = 13;
    pub const ASYNC_CANCEL: u8 = 14;
    pub const LINK_TIMEOUT: u8 = 15;
    pub const CONNECT: u8 = 16;
    pub const FALLOCATE: u8 = 17;
    pub const OPENAT: u8 = 18;
    pub const CLOSE: u8 = 19;
    pub const FILES_UPDATE: u8 = 20;
    pub const STATX: u8 = 21;
    pub const READ: u8 = 22;
    pub const WRITE: u8 = 23;
    pub const FADVISE: u8 = 24;
    pub const SEND: u8 = 26;
    pub const RECV: u8 = 27;
    pub const SHUTDOWN: u8 = 34;
    pub const SOCKET: u8 = 45;

    /// Every operation that is served, in order.
    pub fn served() -> impl Iterator<Item = u8> {
        (NOP..=FADVISE).chain([SEND, RECV, SHUTDOWN, SOCKET])
    }
}
