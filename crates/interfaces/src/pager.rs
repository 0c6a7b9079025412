//! Programs' address spaces: what is mapped where, and the pages that faults bring in.

use mortise_service::system::{PageRange, Permissions, Sharing, Space};
use mortise_service::{Context, Handle, Result, Wire, interface};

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
    /// Here, in place of whatever was mapped.
    Replacing(u64),
    /// Here, or nowhere: `EXIST` if anything is mapped.
    Vacant(u64),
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
    /// A file.
    File {
        /// The file, open in `fs`. The mapping outlives the handle.
        file: Handle,
        /// The page of the file that appears at the mapping's start.
        first_page: u64,
    },
}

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
}

/// The size of an address space, in pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Usage {
    /// Of all regions.
    pub mapped_pages: u64,
    /// Of those that have a frame.
    pub resident_pages: u64,
    /// Of executable regions that cannot be written.
    pub code_pages: u64,
    /// Of private, writable regions other than stacks.
    pub data_pages: u64,
    /// Of stacks.
    pub stack_pages: u64,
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
    fn map(&self, cx: &Context, layout: Layout, mapping: Mapping) -> Result<u64>;

    /// Removes whatever is mapped in `range`.
    fn unmap(&self, cx: &Context, layout: Layout, range: PageRange) -> Result<()>;

    /// Sets the permissions of `range`, all of which is mapped.
    fn protect(
        &self,
        cx: &Context,
        layout: Layout,
        range: PageRange,
        permissions: Permissions,
    ) -> Result<()>;

    /// Drops the pages of `range`, all of which is mapped. Private changes are lost.
    fn discard(&self, cx: &Context, layout: Layout, range: PageRange) -> Result<()>;

    /// Checks that all of `range` is mapped.
    fn check_mapped(&self, cx: &Context, layout: Layout, range: PageRange) -> Result<()>;

    /// Says where the heap starts. It is empty.
    fn start_heap(&self, cx: &Context, layout: Layout, address: u64) -> Result<()>;

    /// Moves the end of the heap to `address` if it can, and returns where the end now is.
    fn move_break(&self, cx: &Context, layout: Layout, address: u64) -> Result<u64>;

    /// Makes `access` to `address` possible. It fails with `FAULT` if nothing is mapped there,
    /// `ACCES` if the mapping forbids it, `NXIO` if the file has no such page, and `NOMEM` if the
    /// frames that programs may have are used up.
    fn fault(&self, cx: &Context, layout: Layout, address: u64, access: Permissions) -> Result<()>;

    /// Extends the stack above `address` down to it. It fails with `FAULT` if there is none, or if
    /// it would outgrow `limit_bytes` or come close to another region.
    fn grow_stack(
        &self,
        cx: &Context,
        layout: Layout,
        address: u64,
        limit_bytes: u64,
    ) -> Result<()>;

    /// Measures an address space.
    fn usage(&self, cx: &Context, layout: Layout) -> Result<Usage>;
}
