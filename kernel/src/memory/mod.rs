//! Frames, page tables and the kernel's own memory.

pub mod account;
pub mod frames;
pub mod free;
mod heap;
pub mod paging;
mod ranges;
mod space;
pub mod stacks;
pub mod table;
pub mod window;

pub use space::{AddressSpace, read_only};

use crate::arch;
use mortise_abi::layout::PAGE_BYTES;
use mortise_service::system::{Permissions, Sharing};

pub const PAGE: u64 = PAGE_BYTES as u64;

pub const READ_WRITE: Permissions = Permissions::READ.union(Permissions::WRITE);
pub const READ_EXECUTE: Permissions = Permissions::READ.union(Permissions::EXECUTE);

/// A physical address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PhysAddr(pub u64);

impl PhysAddr {
    #[inline]
    pub fn of_frame(number: u32) -> Self {
        Self(u64::from(number) * PAGE)
    }

    #[inline]
    pub fn frame_number(self) -> u32 {
        (self.0 / PAGE) as u32
    }

    /// Its alias in the direct map, which exists below [`arch::direct_map_end`].
    #[inline]
    pub fn direct<T>(self) -> *mut T {
        self.0.wrapping_add(arch::direct_map_offset()) as *mut T
    }

    #[inline]
    pub fn page(self) -> Self {
        Self(self.0 & !(PAGE - 1))
    }
}

impl core::ops::Add<u64> for PhysAddr {
    type Output = Self;

    #[inline]
    fn add(self, bytes: u64) -> Self {
        Self(self.0 + bytes)
    }
}

/// What a core loads to enter an address space: the top table, and above it the space's tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Root(core::num::NonZeroU64);

impl Root {
    pub fn new(table: PhysAddr, tag: u16) -> Self {
        Self((table.0 | u64::from(tag) << 48).try_into().expect("frame zero is never handed out"))
    }

    #[inline]
    pub fn bits(self) -> u64 {
        self.0.get()
    }

    #[inline]
    pub fn table(self) -> PhysAddr {
        PhysAddr(self.bits() & ((1 << 48) - 1))
    }
}

/// Who can reach a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Kernel,
    /// The kernel, without caching.
    Device,
    /// The kernel, and the domain in this slot.
    Domain(u8),
    /// User mode.
    User(Sharing),
}

/// What a process reaches without caching.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Uncached {
    Registers,
    Memory,
}
