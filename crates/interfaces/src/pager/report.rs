//! What the pager tells about an address space.

use super::{CommonPage, Traits};
use crate::pages::Backing;
use mortise_service::Wire;
use mortise_service::system::{Account, PageRange, Permissions, Sharing};

/// The size of an address space, in pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Usage {
    /// Of all regions.
    pub mapped_pages: u64,
    /// The most that `mapped_pages` has been.
    pub peak_mapped_pages: u64,
    /// Of those that have a frame.
    pub resident_pages: u64,
    /// The most that `resident_pages` has been.
    pub peak_resident_pages: u64,
    /// Of executable regions that cannot be written.
    pub code_pages: u64,
    /// Of private, writable regions other than stacks.
    pub data_pages: u64,
    /// Of stacks.
    pub stack_pages: u64,
    /// Of locked regions.
    pub locked_pages: u64,
}

/// What the kernel has done in an address space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Tally {
    /// How many faults it has resolved without a call, since the last tally.
    pub faults: u64,
    /// The most pages that have had a frame at once.
    pub peak_resident_pages: u64,
}

/// What came of looking for frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Relief {
    /// They are not short, or no longer.
    Needless,
    /// The page cache has made room.
    Reclaimed,
    /// This account is full, and only the end of a program would help.
    Exhausted(Account),
}

/// What a region shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Shown {
    /// Private zeros.
    Zeros,
    /// Private zeros, among them the heap's.
    Heap,
    /// Private zeros that grow downwards.
    Stack,
    /// A page that all programs have.
    Common(CommonPage),
    /// A file, or shared zeros.
    Cache {
        /// Their name in `fs`, for as long as they stay mapped.
        backing: Backing,
        /// The page of them that appears at the region's start.
        first_page: u64,
    },
}

/// A run of pages that are alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Region {
    /// Where it is.
    pub range: PageRange,
    /// What the program may do with it.
    pub permissions: Permissions,
    /// The most that `permissions` may ever be.
    pub ceiling: Permissions,
    /// Whether stores reach the other users of the contents.
    pub sharing: Sharing,
    /// What else the program has asked for it.
    pub traits: Traits,
    /// What it shows.
    pub shown: Shown,
}

/// The pages of a range that have a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Residency {
    /// All of them.
    pub resident_pages: u64,
    /// Those that are anonymous, that are copies of a file's, or that a store would not fault on.
    pub dirty_pages: u64,
    /// Those whose frame no other mapping has, nor the page cache. They are all dirty.
    pub exclusive_pages: u64,
}
