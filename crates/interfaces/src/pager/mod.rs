//! Programs' address spaces: what is mapped where, and the pages that faults bring in.

mod report;

pub use report::{Region, Relief, Residency, Shown, Tally, Usage};

use mortise_service::system::{Account, Balance, PageRange, Permissions, Sharing, Space};
use mortise_service::{Context, Handle, Result, Source, Wire, interface, wire_flags};

/// The lowest address that can be mapped, so that a null pointer with an offset still faults.
pub const LOWEST_ADDRESS: u64 = 64 << 10;

/// The most regions in one address space. Neighbours that are alike count as one.
pub const MAX_REGIONS: usize = 65_530;

/// Names the regions of one address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Wire)]
pub struct Layout(pub Handle);

/// A new address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Created {
    /// Its name in later calls.
    pub layout: Layout,
    /// Its page tables, for threads to attach to.
    pub space: Space,
}

/// Where a mapping goes. Addresses are those of pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Place {
    /// Here if there is room, and otherwise as high as there is. Zero expresses no preference.
    Near(u64),
    /// The same, within the lowest two gigabytes.
    Low(u64),
    /// Here, in place of whatever was mapped.
    Replacing(u64),
    /// Here, or nowhere: `EXIST` if anything is mapped.
    Vacant(u64),
}

/// The pages that every program may map, and that [`Pager::write_common`] fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum CommonPage {
    /// What the code reads.
    Data,
    /// The code that serves syscalls without a trap.
    Code,
}

/// What a mapping shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Contents {
    /// Zeros. A private, writable mapping that is larger than the machine's memory is refused.
    Zeros,
    /// Zeros that the program does not expect to use in full, so any size is accepted.
    SparseZeros,
    /// Private zeros, which [`Pager::grow_stack`] extends downwards.
    Stack,
    /// One page, which is mapped privately.
    Common(CommonPage),
    /// A file.
    File {
        /// The file, open in `fs`. The mapping outlives the handle.
        file: Handle,
        /// The page of the file that appears at the mapping's start.
        first_page: u64,
    },
}

bitflags::bitflags! {
    /// What a program has asked for a region, apart from permissions.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Traits: u8 {
        /// Its pages count against [`Limits::locked_bytes`], and advice does not drop them.
        const LOCKED = 1;
        /// Though it is locked, its pages come only when they are touched.
        const LAZY = 2;
        /// A fork leaves it out.
        const NOT_INHERITED = 4;
        /// A fork gives the child zeros in its place.
        const WIPED_ON_FORK = 8;

        /// The two that are about locking.
        const LOCKING = Self::LOCKED.bits() | Self::LAZY.bits();
    }
}

wire_flags!(Traits);

/// A request for a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Mapping {
    /// Where it goes.
    pub place: Place,
    /// Its size, a whole number of pages.
    pub bytes: u64,
    /// What it shows.
    pub contents: Contents,
    /// Whether stores reach the other users of the contents.
    pub sharing: Sharing,
    /// What the program may do with it.
    pub permissions: Permissions,
    /// The most that `permissions` may ever be. Asking for more gives `ACCES`.
    pub ceiling: Permissions,
    /// Its traits, to which [`Pager::lock_all`] may add.
    pub traits: Traits,
}

impl Mapping {
    /// A private mapping without traits, which may later be given any permissions.
    pub const fn private(
        place: Place,
        bytes: u64,
        contents: Contents,
        permissions: Permissions,
    ) -> Self {
        let (sharing, ceiling, traits) = (Sharing::Private, Permissions::all(), Traits::empty());
        Self { place, bytes, contents, sharing, permissions, ceiling, traits }
    }
}

/// How large a request may make an address space. One that makes it no larger is never refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Limits {
    /// All regions. Passing it gives `NOMEM`.
    pub mapped_bytes: u64,
    /// Private, writable regions other than stacks. Passing it gives `NOMEM`.
    pub data_bytes: u64,
    /// Locked regions. Passing it gives `AGAIN` for a mapping, and `NOMEM` for a lock.
    pub locked_bytes: u64,
    /// Each stack.
    pub stack_bytes: u64,
}

impl Limits {
    /// No limits.
    pub const NONE: Self = Self {
        mapped_bytes: u64::MAX,
        data_bytes: u64::MAX,
        locked_bytes: u64::MAX,
        stack_bytes: u64::MAX,
    };
}

/// Where a mapping may go when its size changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Motion {
    /// Nowhere.
    Stay,
    /// Anywhere, if there is no room where it is.
    IfNeeded,
    /// To this place, which does not overlap the old one.
    To(Place),
    /// The same, but the old range stays mapped, without its pages.
    PagesTo(Place),
}

/// Why the pages of a range are dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Discard {
    /// They are not needed. A locked region gives `INVAL`.
    Unneeded,
    /// They are not needed, even if they are locked.
    EvenLocked,
    /// They are free. Anything but private zeros that are not locked gives `INVAL`.
    Free,
}

/// Lays address spaces out, and pages them in. A request that is refused changes nothing.
///
/// A range that is not made of whole pages gives `INVAL`. `NOMEM` stands for a lack of memory, of
/// room or of regions, and, as on Linux, for a hole in a range that has to be mapped.
#[interface]
pub trait Pager {
    /// Makes an empty address space.
    fn create(&self, cx: &Context) -> Result<Created>;

    /// Copies an address space. Private pages are copied when either side first writes to them.
    fn fork(&self, cx: &Context, layout: Layout) -> Result<Created>;

    /// Ends an address space.
    fn destroy(&self, cx: &Context, layout: Layout) -> Result<()>;

    /// Adds a mapping, and returns its address. An exact place below [`LOWEST_ADDRESS`] gives `PERM`.
    fn map(&self, cx: &Context, layout: Layout, mapping: Mapping, limits: Limits) -> Result<u64>;

    /// Gives `range` a size of `bytes`, and returns where it then starts. What is kept of it must
    /// lie in one region, or the error is `FAULT`. An empty range in a shared region asks for a
    /// second mapping of the same contents.
    fn remap(
        &self,
        cx: &Context,
        layout: Layout,
        range: PageRange,
        bytes: u64,
        motion: Motion,
        limits: Limits,
    ) -> Result<u64>;

    /// Has `range` show its contents from `first_page` on. It fails with `INVAL` unless all of the
    /// range is of one shared mapping.
    fn show_from(
        &self,
        cx: &Context,
        layout: Layout,
        range: PageRange,
        first_page: u64,
    ) -> Result<()>;

    /// Removes whatever is mapped in `range`.
    fn unmap(&self, cx: &Context, layout: Layout, range: PageRange) -> Result<()>;

    /// Sets the permissions of `range`, all of which is mapped.
    fn protect(
        &self,
        cx: &Context,
        layout: Layout,
        range: PageRange,
        permissions: Permissions,
        limits: Limits,
    ) -> Result<()>;

    /// Gives the traits in `which` the values in `traits`, throughout `range`, all of which is
    /// mapped. Only private zeros can be wiped on fork; anything else gives `INVAL`.
    fn set_traits(
        &self,
        cx: &Context,
        layout: Layout,
        range: PageRange,
        which: Traits,
        traits: Traits,
        limits: Limits,
    ) -> Result<()>;

    /// Sets the [`Traits::LOCKING`] of every region, unless `current` is `None`, and of those that
    /// are mapped from now on. It brings in the pages that this locks, as far as it can.
    fn lock_all(
        &self,
        cx: &Context,
        layout: Layout,
        current: Option<Traits>,
        future: Traits,
        limits: Limits,
    ) -> Result<()>;

    /// Drops the pages of `range`. Private changes are lost. As on Linux, a hole is reported after
    /// all else has been done.
    fn discard(&self, cx: &Context, layout: Layout, range: PageRange, why: Discard) -> Result<()>;

    /// Brings in the pages of `range`, up to the first that fails as [`Pager::fault`] would. An
    /// empty `access` stands for writing where that makes a private copy, and reading elsewhere.
    fn populate(
        &self,
        cx: &Context,
        layout: Layout,
        range: PageRange,
        access: Permissions,
    ) -> Result<()>;

    /// Writes what shared mappings in `range` show to the disk. A hole is reported last.
    fn sync(&self, cx: &Context, layout: Layout, range: PageRange) -> Result<()>;

    /// Makes a hole of what `range` shows. It fails with `INVAL` where that is locked or private
    /// zeros, and with `ACCES` where stores could never reach it.
    fn punch(&self, cx: &Context, layout: Layout, range: PageRange) -> Result<()>;

    /// Checks that all of `range` is mapped, and returns the traits that any part of it has.
    fn traits(&self, cx: &Context, layout: Layout, range: PageRange) -> Result<Traits>;

    /// Says where the empty heap starts, and below which address mappings are placed.
    fn arrange(&self, cx: &Context, layout: Layout, heap: u64, mappings_top: u64) -> Result<()>;

    /// Moves the end of the heap to `address` if it can, and returns where the end now is.
    fn move_break(&self, cx: &Context, layout: Layout, address: u64, limits: Limits)
    -> Result<u64>;

    /// Makes `access` to `address` possible. It fails with `FAULT` if nothing is mapped there,
    /// `ACCES` if the mapping forbids it, `NXIO` if the file has no such page, and `NOMEM` if the
    /// frames that it may have are used up, and the page cache has none to give.
    fn fault(&self, cx: &Context, layout: Layout, address: u64, access: Permissions) -> Result<()>;

    /// Extends the stack above `address` down to it. It fails with `FAULT` if there is none, or if
    /// it would pass a limit or come close to another region.
    fn grow_stack(&self, cx: &Context, layout: Layout, address: u64, limits: Limits) -> Result<()>;

    /// Copies `bytes` to the start of a common page, for every program that maps it to see.
    fn write_common(&self, cx: &Context, page: CommonPage, bytes: Source<'_>) -> Result<()>;

    /// Measures an address space.
    fn usage(&self, cx: &Context, layout: Layout) -> Result<Usage>;

    /// Says what has happened in an address space without the caller's knowing.
    fn take_tally(&self, cx: &Context, layout: Layout) -> Result<Tally>;

    /// Follows a `NOMEM` on behalf of an address space. If it has no room, this has the page cache
    /// make some, which may wait for a disk.
    fn relieve(&self, cx: &Context, layout: Layout) -> Result<Relief>;

    /// Has what is allocated for an address space from now on charged to `account`, and so what its
    /// threads have services allocate. A new one starts on the account of the root caller.
    fn charge(&self, cx: &Context, layout: Layout, account: Account) -> Result<()>;

    /// Starts `account` afresh below `parent`, without a limit. What it was charged passes to its
    /// former parent.
    fn open_account(&self, cx: &Context, account: Account, parent: Account) -> Result<()>;

    /// Limits `account` to `frames`, and reclaims what it can of any excess.
    fn limit_account(&self, cx: &Context, account: Account, frames: u64) -> Result<()>;

    /// Describes an account other than the root.
    fn balance(&self, cx: &Context, account: Account) -> Result<Balance>;

    /// The first region that ends above `address`. Asking from each region's end lists them all.
    fn region(&self, cx: &Context, layout: Layout, address: u64) -> Result<Option<Region>>;

    /// Counts the pages of `range` that have a frame. It takes time in proportion to the range.
    fn residency(&self, cx: &Context, layout: Layout, range: PageRange) -> Result<Residency>;

    /// Which pages of `range`, which has at most 64 and is all mapped, could be used without waiting
    /// for a disk or taking a frame, one bit each.
    fn presence(&self, cx: &Context, layout: Layout, range: PageRange) -> Result<u64>;
}
