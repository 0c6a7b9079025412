//! Frames and page tables. The kernel counts references and edits tables; `mem` decides what goes where.

use super::Capability;
use crate::{AddressToken, PAGE_BYTES, Result, Sink, Source, Wire, interface};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A page of physical memory, from one allocation until its holder releases it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Wire, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Frame(u64);

impl Frame {
    /// How many bits a generation has.
    pub const GENERATION_BITS: u32 = 22;

    /// Stands for no frame, in a list.
    pub const NONE: Self = Self(0);

    /// The frame that [`Frame::bits`] gave a word for.
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// Its name, as a word.
    pub const fn bits(self) -> u64 {
        self.0
    }

    /// Frame `number`, in its use numbered `generation`.
    pub const fn new(number: u32, generation: u32) -> Self {
        Self((generation as u64) << 32 | number as u64)
    }

    /// Its physical address over the page size.
    pub const fn number(self) -> u32 {
        self.0 as u32
    }

    /// What the frame is called after it has been recalled.
    pub(crate) const fn renewed(self) -> Self {
        Self::new(self.number(), (self.generation() + 1) % (1 << Self::GENERATION_BITS))
    }

    /// Tells this use of the frame from earlier ones.
    pub const fn generation(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// A program's page tables. End it with [`Basics::revoke`](super::Basics::revoke).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Wire)]
pub struct Space(pub Capability);

impl Space {
    /// The end of the addresses that a program can use.
    pub const END: u64 = (1 << 47) - PAGE_BYTES as u64;
}

/// Whole pages, from `start` up to `end`. Requests fail with `INVAL` unless both are aligned and
/// within [`Space::END`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct PageRange {
    /// The first address.
    pub start: u64,
    /// The address past the last.
    pub end: u64,
}

bitflags::bitflags! {
    /// What a program may do with a page. The bits are those of Linux's `mmap`. As on Linux, any
    /// of them allows reading.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Permissions: u8 {
        /// Load from it.
        const READ = 1;
        /// Store to it.
        const WRITE = 2;
        /// Run it.
        const EXECUTE = 4;
    }
}

crate::wire_flags!(Permissions);

impl Permissions {
    /// Whether they let a program make `access`. Neither processor has pages that can be written
    /// or run but not read.
    #[inline]
    pub fn allow(self, access: Self) -> bool {
        !self.is_empty() && (self | Self::READ).contains(access)
    }
}

/// Whether stores to a mapped frame are meant to be seen by its other users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Sharing {
    /// No: the page stays read-only until [`Memory::space_resolve`].
    Private,
    /// Yes.
    Shared,
}

bitflags::bitflags! {
    /// What is at a page of an address space.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct PageState: u8 {
        /// It has a frame.
        const PRESENT = 1;
        /// A store would not fault.
        const WRITABLE = 2;
        /// Nobody else maps or holds the frame.
        const EXCLUSIVE = 4;
        /// The frame is the zero page, which all share.
        const ZERO = 8;
    }
}

/// What to do about a fault on a private page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Rule {
    /// What the program may do there. A store gets a frame of its own, a copy if need be.
    pub permissions: Permissions,
    /// What is there while the page has no frame.
    pub absent: Absent,
}

/// What a private page holds while it has no frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Absent {
    /// Zeros. Until it is stored to, it is mapped to the zero page.
    Zeros,
    /// Something that only the pager can supply.
    Elsewhere,
}

/// A count of frames, with a limit. A frame is charged to the account of the program that caused
/// it to be allocated, in whichever service, and to every account above that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Account(pub u8);

impl Account {
    /// The one above all others. Its limit is the machine's memory, less the reserve.
    pub const ROOT: Self = Self(0);
    /// How far below the root an account may be.
    pub const MAX_DEPTH: usize = 16;
}

/// The state of an account other than the root, in frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Balance {
    /// The account above it.
    pub parent: Account,
    /// What it is charged, with those below it.
    pub used: u64,
    /// The most that `used` has been.
    pub peak: u64,
    /// The most that `used` may become.
    pub limit: u64,
    /// How many frames have been refused for that.
    pub refusals: u64,
}

/// What an address space has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Resident {
    /// The pages that are mapped, but for those of the zero page.
    pub pages: u64,
    /// The most that `pages` has been.
    pub peak_pages: u64,
    /// Where its frames are charged.
    pub account: Account,
}

/// The most frames that one request maps.
pub const MAX_MAPPED_FRAMES: usize = 32;

/// The most frames that one request copies from.
pub const MAX_READ_FRAMES: usize = 16;

/// Where the machine's frames are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct FrameCounts {
    /// All that the kernel manages.
    pub total: u64,
    /// Unused, or blank in a PCache.
    pub free: u64,
    /// Programs' pages and files' contents.
    pub programs: u64,
    /// Page tables.
    pub tables: u64,
    /// Images, heaps and stacks of the kernel and of services.
    pub system: u64,
}

/// Requests about memory. A frame is freed when it is neither held nor mapped.
#[interface(kernel)]
pub trait Memory {
    /// Counts frames. It needs no grant.
    fn frame_counts(&self) -> FrameCounts;

    /// Takes hold of a zeroed frame, or fails with `NOMEM`. It needs the `frames` grant.
    fn frame_new(&self) -> Result<Frame>;

    /// Lets go of a frame. Its mappings stay.
    fn frame_release(&self, frame: Frame) -> Result<()>;

    /// The request behind [`Context::read_frames`](crate::Context::read_frames).
    fn frames_read(&self, frames: Source<'_>, skipped: usize, into: Sink<'_>) -> usize;

    /// The request behind [`Context::recall`](crate::Context::recall).
    fn frames_recall(&self, frames: Source<'_>);

    /// Takes hold of page `page` of the root archive, once; or fails with `NOENT` past its end.
    /// It needs the `root` grant.
    fn root_frame(&self, page: u64) -> Result<Frame>;

    /// Takes hold of blank frames, as many as `names` has room for and programs may have, and
    /// returns how many. They are good only for a PCache. It needs the `spaces` grant, as do the
    /// requests from here to [`Memory::space_new`].
    fn frames_blank(&self, names: Sink<'_>) -> Result<usize>;

    /// Keeps the last `frames` free frames for the kernel and for services' own memory.
    fn frames_reserve(&self, frames: u64) -> Result<()>;

    /// Grants the PCache of `core`. It fails with `NOENT` past the last core, and with `OPNOTSUPP`
    /// on a board without kernel paging.
    fn pcache_new(&self, core: usize) -> Result<AddressToken>;

    /// Starts `account` afresh below `parent`, without a limit. What it was charged passes to its
    /// former parent.
    fn account_open(&self, account: Account, parent: Account) -> Result<()>;

    /// Has frames refused that would bring `account` above `frames`.
    fn account_limit(&self, account: Account, frames: u64) -> Result<()>;

    /// Describes an account.
    fn account_balance(&self, account: Account) -> Result<Balance>;

    /// Makes an empty address space, on the account of the root caller.
    fn space_new(&self) -> Result<Space>;

    /// Grants an empty VSpace for `space`, until that ends. It fails as [`Memory::pcache_new`] does.
    fn space_publish(&self, space: Space) -> Result<AddressToken>;

    /// Has what is allocated for `space` and its threads from now on charged to `account`.
    fn space_charge(&self, space: Space, account: Account) -> Result<()>;

    /// Maps up to [`MAX_MAPPED_FRAMES`] `frames`, which any service may hold, from `address` on. It
    /// passes over a page that is there already, and a frame that its holder has released.
    fn space_map(
        &self,
        space: Space,
        address: u64,
        frames: Source<'_>,
        permissions: Permissions,
        sharing: Sharing,
    ) -> Result<()>;

    /// Makes `access` to the private pages of `range` possible by `rule`. It stops at the first that
    /// fails: with `NOMEM`, `ACCES`, or `NOENT` for one that is [`Absent::Elsewhere`].
    fn space_resolve(
        &self,
        space: Space,
        range: PageRange,
        access: Permissions,
        rule: Rule,
    ) -> Result<()>;

    /// Sets the permissions of the pages in `range`. A private page that is read-only stays so.
    fn space_protect(&self, space: Space, range: PageRange, permissions: Permissions)
    -> Result<()>;

    /// Removes the pages in `range`.
    fn space_unmap(&self, space: Space, range: PageRange) -> Result<()>;

    /// Moves the pages of `from` so that they start at `to`. It fails, with nothing moved, if the
    /// two ranges overlap (`INVAL`) or a page would land on another (`EXIST`).
    fn space_move(&self, space: Space, from: PageRange, to: u64) -> Result<()>;

    /// Writes one [`PageState`] for each page of `range`, as far as `into` has room, and returns
    /// how many.
    fn space_pages(&self, space: Space, range: PageRange, into: Sink<'_>) -> Result<usize>;

    /// Makes an address space with the pages of `space`. Private pages become read-only in both.
    fn space_clone(&self, space: Space) -> Result<Space>;

    /// Counts its pages. It waits for a fault that the kernel is resolving there.
    fn space_resident(&self, space: Space) -> Result<Resident>;
}
