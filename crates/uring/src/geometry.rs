//! The sizes of a ring's queues, and where everything is in its memory: a [`Header`], the
//! completions, the array of indices, and from the next page on the submissions.

use crate::abi::{Completion, Notices, Parameters, SetupFlags, Submission};
use core::mem::offset_of;
use core::time::Duration;
use mortise_service::{Error, PAGE_BYTES, Readiness, Result};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const MAX_SUBMISSIONS: u32 = 32768;
const MAX_COMPLETIONS: u32 = 2 * MAX_SUBMISSIONS;
const DEFAULT_IDLE_MS: u32 = 1000;

/// `IORING_FEAT_*`: the first ten, from `SINGLE_MMAP` to `NATIVE_WORKERS`, then `CQE_SKIP` and
/// `LINKED_FILE`.
const FEATURES: u32 = 0x3ff | 1 << 11 | 1 << 12;

/// The offsets that `mmap` takes.
const SUBMISSION_RING: u64 = 0;
const COMPLETION_RING: u64 = 0x800_0000;
const SUBMISSIONS: u64 = 0x1000_0000;

/// A position in a queue, on a cache line of its own.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Cursor(u32, [u32; 15]);

/// The start of a ring's memory.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub(crate) submission_head: Cursor,
    pub(crate) submission_tail: Cursor,
    pub(crate) completion_head: Cursor,
    pub(crate) completion_tail: Cursor,
    masks: [u32; 2],
    sizes: [u32; 2],
    pub(crate) notices: u32,
    /// How many indices were out of range.
    pub(crate) dropped: u32,
    /// How many completions were lost, which none ever is.
    lost: u32,
    /// The program sets the lowest bit to silence its `eventfd`.
    pub(crate) wishes: u32,
    padding: [u32; 8],
}

impl Header {
    /// What a ring with this header is ready for.
    pub fn readiness(&self) -> Readiness {
        let mut readiness = Readiness::empty();
        let has_results = self.completion_head.0 != self.completion_tail.0
            || self.notices & Notices::OVERFLOW.bits() != 0;
        readiness.set(Readiness::READABLE, has_results);
        let queued = self.submission_tail.0.wrapping_sub(self.submission_head.0);
        readiness.set(Readiness::WRITABLE, queued < self.sizes[0]);
        readiness
    }
}

/// What a program has asked of a ring, once checked.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub(crate) submissions: u32,
    pub(crate) completions: u32,
    /// The flags.
    pub flags: SetupFlags,
    pub(crate) idle: Duration,
}

impl Geometry {
    pub(crate) const COMPLETIONS_AT: usize = size_of::<Header>();

    /// Checks the arguments of `io_uring_setup`, and fills in its answers.
    pub fn negotiate(entries: u32, parameters: &mut Parameters) -> Result<Self> {
        use SetupFlags as Flags;
        let flags = Flags::from_bits(parameters.flags).ok_or(Error::INVAL)?;
        let needs = |flag, any| flags.contains(flag) && !flags.intersects(any);
        let deferring = Flags::COOP_TASKRUN | Flags::DEFER_TASKRUN;
        if parameters.reserved != [0; 3]
            || needs(Flags::SQ_AFF, Flags::SQPOLL)
            || needs(Flags::TASKRUN_FLAG, deferring)
            || needs(Flags::DEFER_TASKRUN, Flags::SINGLE_ISSUER)
            || (flags.contains(Flags::SQPOLL) && flags.intersects(deferring))
        {
            return Err(Error::INVAL);
        }
        let size = |wanted: u32, most| match wanted {
            0 => Err(Error::INVAL),
            _ if wanted > most && !flags.contains(Flags::CLAMP) => Err(Error::INVAL),
            _ => Ok(wanted.min(most).next_power_of_two()),
        };
        let submissions = size(entries, MAX_SUBMISSIONS)?;
        let completions = match flags.contains(Flags::CQSIZE) {
            true => size(parameters.completions, MAX_COMPLETIONS)?,
            false => 2 * submissions,
        };
        if completions < submissions {
            return Err(Error::INVAL);
        }
        let idle_ms = if parameters.idle_ms == 0 { DEFAULT_IDLE_MS } else { parameters.idle_ms };
        let idle = Duration::from_millis(idle_ms.into());
        let geometry = Self { submissions, completions, flags, idle };
        geometry.describe(parameters);
        Ok(geometry)
    }

    fn describe(&self, parameters: &mut Parameters) {
        let (masks, sizes) = (offset_of!(Header, masks), offset_of!(Header, sizes));
        let submission = [
            offset_of!(Header, submission_head),
            offset_of!(Header, submission_tail),
            masks,
            sizes,
            offset_of!(Header, notices),
            offset_of!(Header, dropped),
            if self.flags.contains(SetupFlags::NO_SQARRAY) { 0 } else { self.indices_at() },
        ];
        let completion = [
            offset_of!(Header, completion_head),
            offset_of!(Header, completion_tail),
            masks + size_of::<u32>(),
            sizes + size_of::<u32>(),
            offset_of!(Header, lost),
            Self::COMPLETIONS_AT,
            offset_of!(Header, wishes),
        ];
        let padded =
            |offsets: [usize; 7]| core::array::from_fn(|at| *offsets.get(at).unwrap_or(&0) as u32);
        *parameters = Parameters {
            submissions: self.submissions,
            completions: self.completions,
            features: FEATURES,
            submission_offsets: padded(submission),
            completion_offsets: padded(completion),
            ..*parameters
        };
    }

    /// The header of an empty ring.
    pub fn header(&self) -> Header {
        let sizes = [self.submissions, self.completions];
        Header { masks: sizes.map(|size| size - 1), sizes, ..Header::new_zeroed() }
    }

    pub(crate) fn indices_at(&self) -> usize {
        Self::COMPLETIONS_AT + self.completions as usize * size_of::<Completion>()
    }

    pub(crate) fn submissions_at(&self) -> usize {
        (self.indices_at() + self.submissions as usize * size_of::<u32>())
            .next_multiple_of(PAGE_BYTES)
    }

    /// The size of the ring's memory, which is whole pages.
    pub fn bytes(&self) -> u64 {
        let submissions = self.submissions as usize * size_of::<Submission>();
        (self.submissions_at() + submissions.next_multiple_of(PAGE_BYTES)) as u64
    }

    /// Where in that memory the `bytes` start that a program maps from `offset`.
    pub fn mapped_from(&self, offset: u64, bytes: u64) -> Result<u64> {
        let (start, end) = match offset {
            SUBMISSION_RING | COMPLETION_RING => (0, self.submissions_at() as u64),
            SUBMISSIONS => (self.submissions_at() as u64, self.bytes()),
            _ => return Err(Error::INVAL),
        };
        if bytes <= end - start { Ok(start) } else { Err(Error::INVAL) }
    }
}
