//! Frames and page tables. The kernel counts references and edits tables; `mem` decides what goes where.

use super::Capability;
use crate::{PAGE_BYTES, Result, Sink, Source, Wire, interface};

/// A page of physical memory, from one allocation until its holder releases it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Wire)]
#[repr(transparent)]
pub struct Frame(u64);

impl Frame {
    /// How many bits a generation has.
    pub const GENERATION_BITS: u32 = 22;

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

/// Whether stores to a mapped frame are meant to be seen by its other users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Sharing {
    /// No: the page stays read-only until [`Memory::space_unshare`].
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
    }
}

/// Where the machine's frames are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct FrameCounts {
    /// All that the kernel manages.
    pub total: u64,
    /// Unused.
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

    /// The request behind [`Context::recall`](crate::Context::recall).
    fn frames_recall(&self, frames: Source<'_>);

    /// Takes hold of page `page` of the root archive, once; or fails with `NOENT` past its end.
    /// It needs the `root` grant.
    fn root_frame(&self, page: u64) -> Result<Frame>;

    /// Makes an empty address space. It needs the `spaces` grant.
    fn space_new(&self) -> Result<Space>;

    /// Maps `frame`, which any service may hold, at `address` unless a page is there already. It
    /// fails with `STALE` if the holder has released the frame.
    fn space_map(
        &self,
        space: Space,
        address: u64,
        frame: Frame,
        permissions: Permissions,
        sharing: Sharing,
    ) -> Result<()>;

    /// Maps a private, zeroed frame wherever `range` has no page. These are writable at once if
    /// `permissions` say so. After `NOMEM`, part of the range may be mapped.
    fn space_fill(&self, space: Space, range: PageRange, permissions: Permissions) -> Result<()>;

    /// Gives the page at `address` its full `permissions`. A private page whose frame has another
    /// user is copied first. It fails with `NOENT` if there is no page.
    fn space_unshare(&self, space: Space, address: u64, permissions: Permissions) -> Result<()>;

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

    /// How many pages are mapped.
    fn space_resident(&self, space: Space) -> Result<u64>;
}
