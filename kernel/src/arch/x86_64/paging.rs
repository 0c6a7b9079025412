//! Page-table entries, TLBs and the direct map.
//!
//! Neither PCIDs nor global pages are used, so loading a root flushes the whole TLB, and only a
//! core that has a space loaded can have any of it cached.

use super::domain::FIRST_DOMAIN_KEY;
use crate::cpu;
use crate::memory::table::{self, ENTRIES, Table};
use crate::memory::{Owner, PAGE, PhysAddr, Root, Uncached, window};
use crate::sync::Masked;
use core::arch::asm;
use core::ops::Range;
use mortise_service::system::{Permissions, Sharing};

const PRESENT: u64 = 1;
const WRITABLE: u64 = 1 << 1;
const USER: u64 = 1 << 2;
const UNCACHED: u64 = 3 << 3;
/// Set in advance, so that the processor never writes to a table.
const ACCESSED_DIRTY: u64 = 3 << 5;
const BLOCK: u64 = 1 << 7;
/// For software: [`Sharing::Shared`].
const SHARED: u64 = 1 << 9;
const ADDRESS: u64 = 0x000f_ffff_ffff_f000;
const KEY_SHIFT: u32 = 59;
const NO_EXECUTE: u64 = 1 << 63;

/// Past this many pages, flushing everything is quicker.
const FEW_PAGES: u64 = 16;

/// A page with no permissions keeps its address, and is not present.
#[derive(Clone, Copy)]
pub struct Entry(pub u64);

impl Entry {
    pub const EMPTY: Self = Self(0);

    pub fn table(table: PhysAddr) -> Self {
        Self(table.0 | PRESENT | WRITABLE | USER | ACCESSED_DIRTY)
    }

    /// 2 MiB of the direct map.
    pub fn block(start: PhysAddr) -> Self {
        Self(start.0 | PRESENT | WRITABLE | ACCESSED_DIRTY | BLOCK | NO_EXECUTE)
    }

    #[inline]
    pub fn page(frame: PhysAddr, owner: Owner, permissions: Permissions) -> Self {
        let bit = |condition, bit| if condition { bit } else { 0 };
        let owner = match owner {
            Owner::Kernel => 0,
            Owner::Device => UNCACHED,
            Owner::Domain(slot) => u64::from(FIRST_DOMAIN_KEY + slot) << KEY_SHIFT,
            Owner::User(sharing) => USER | bit(sharing == Sharing::Shared, SHARED),
        };
        let rights = bit(!permissions.is_empty(), PRESENT)
            | bit(permissions.contains(Permissions::WRITE), WRITABLE)
            | bit(!permissions.contains(Permissions::EXECUTE), NO_EXECUTE);
        Self(frame.0 | ACCESSED_DIRTY | owner | rights)
    }

    /// For a process. Every device of a PC sees the caches, so memory stays cached.
    pub fn uncached(page: PhysAddr, kind: Uncached) -> Self {
        let caching = if kind == Uncached::Registers { UNCACHED } else { 0 };
        Self(page.0 | PRESENT | WRITABLE | USER | ACCESSED_DIRTY | NO_EXECUTE | caching)
    }

    pub(super) fn with_key(self, key: u8) -> Self {
        Self(self.0 | u64::from(key) << KEY_SHIFT)
    }

    #[inline]
    pub fn without_write(self) -> Self {
        Self(self.0 & !WRITABLE)
    }

    #[inline]
    pub fn is_private_and_writable(self) -> bool {
        self.0 & (SHARED | WRITABLE) == WRITABLE
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub fn address(self) -> PhysAddr {
        PhysAddr(self.0 & ADDRESS)
    }

    /// The table that an entry above level 0 leads to.
    #[inline]
    pub fn next_table(self) -> Option<PhysAddr> {
        (self.0 & (PRESENT | BLOCK) == PRESENT).then(|| self.address())
    }

    #[inline]
    pub fn permissions(self) -> Permissions {
        let mut permissions = Permissions::empty();
        permissions.set(Permissions::READ, self.0 & PRESENT != 0);
        permissions.set(Permissions::WRITE, self.0 & WRITABLE != 0);
        permissions.set(Permissions::EXECUTE, self.0 & (PRESENT | NO_EXECUTE) == PRESENT);
        permissions
    }

    #[inline]
    pub fn sharing(self) -> Sharing {
        if self.0 & SHARED != 0 { Sharing::Shared } else { Sharing::Private }
    }
}

#[inline]
pub fn direct_map_offset() -> u64 {
    0xffff_8000_0000_0000
}

/// All RAM that the kernel uses is below this.
#[inline]
pub fn direct_map_end() -> PhysAddr {
    PhysAddr(1 << 40)
}

/// The kernel's view of any byte of RAM.
#[inline]
pub fn reach(address: PhysAddr, _side: usize, _: &Masked) -> *mut u8 {
    address.direct()
}

/// Makes an empty table the top of an address space, by giving it the kernel's half.
pub fn make_root(top: PhysAddr, _tag: u16) -> Root {
    let kernel = Table(empty_root().table()).slots();
    let direct_map = (0..direct_map_end().0).step_by(table::span(table::TOP) as usize);
    for index in direct_map
        .map(|start| table::index(direct_map_offset() + start, table::TOP))
        .chain([ENTRIES - 1])
    {
        Table(top).slot(index).set(kernel[index].get());
    }
    Root::new(top, 0)
}

pub fn empty_root() -> Root {
    window::space().root()
}

#[inline]
pub fn load_root(root: Root) {
    // SAFETY: every root has the kernel's half.
    unsafe { asm!("mov cr3, {}", in(reg) root.bits(), options(nostack, preserves_flags)) }
}

/// The processor sees stores to tables in order.
#[inline]
pub fn sync_tables() {
    core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
}

/// Instruction fetches see stores without help.
#[inline]
pub fn sync_instructions(_: impl IntoIterator<Item = PhysAddr>) {}

pub(super) fn flush_pages_here(range: Range<u64>) {
    for page in range.step_by(PAGE as usize) {
        // SAFETY: forgetting a translation is harmless.
        unsafe { asm!("invlpg [{}]", in(reg) page, options(nostack, preserves_flags)) }
    }
}

pub fn flush_user(root: Root, range: Range<u64>) {
    let _masked = Masked::new();
    let here = super::core();
    match here.has_loaded(root) {
        true if range.end - range.start <= FEW_PAGES * PAGE => flush_pages_here(range),
        true => load_root(root),
        false => {}
    }
    cpu::unload(|core| core.index != here.index && core.has_loaded(root));
}

pub fn flush_kernel() {
    cpu::unload(|_| true);
}

/// Nothing is done now. Only the next thread of that slot will touch these addresses, and `switch`
/// flushes them on each core before that thread first runs there.
pub fn flush_thread_stack(_: Range<u64>) {}

/// # Safety
///
/// `page` is a whole writable page.
#[inline]
pub unsafe fn zero_page(page: *mut u8) {
    // SAFETY: the caller vouches for the page.
    unsafe {
        asm!("rep stosq", inout("rdi") page => _, inout("rcx") PAGE / 8 => _, in("rax") 0u64, options(nostack, preserves_flags));
    }
}

/// # Safety
///
/// Both are whole pages, and `to` is writable.
#[inline]
pub unsafe fn copy_page(to: *mut u8, from: *const u8) {
    // SAFETY: the caller vouches for the pages.
    unsafe { copy_words(to.cast(), from.cast(), PAGE as usize / 8) }
}

/// Copies bytes that others may be changing.
///
/// # Safety
///
/// Both ranges are mapped, and `to` is writable.
#[inline]
pub unsafe fn copy_bytes(to: *mut u8, from: *const u8, count: usize) {
    // SAFETY: the caller vouches for the ranges.
    unsafe {
        asm!(
            "rep movsq", "mov ecx, {rest:e}", "rep movsb",
            rest = in(reg) count % 8, inout("rcx") count / 8 => _, inout("rdi") to => _, inout("rsi") from => _,
            options(nostack, preserves_flags),
        );
    }
}

/// The same, for `count` whole words.
///
/// # Safety
///
/// As for [`copy_bytes`].
#[inline(always)]
pub unsafe fn copy_words(to: *mut u64, from: *const u64, count: usize) {
    // SAFETY: the caller vouches for the ranges.
    unsafe {
        asm!(
            "rep movsq", inout("rcx") count => _, inout("rdi") to => _, inout("rsi") from => _,
            options(nostack, preserves_flags),
        );
    }
}
