//! Page-table entries, TLBs, caches and the direct map.
//!
//! A watchpoint covers at most 2 GiB, and every alias of the kernel's memory must be under one. So
//! the direct map holds only the first gigabyte of RAM, in the upper half of the kernel's window.
//! Programs' frames may lie beyond it; a core reaches those through two pages of its own.

use super::branches;
use crate::cpu;
use crate::memory::account::Payer;
use crate::memory::frames::{self, Kind};
use crate::memory::{Owner, PAGE, PhysAddr, READ_WRITE, Root, Uncached, table, window};
use crate::sync::Masked;
use core::arch::asm;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use mortise_abi::layout::{KERNEL_WINDOW, MAX_CORES};
use mortise_service::Result;
use mortise_service::system::{Permissions, Sharing};

const VALID: u64 = 1;
/// In a valid entry: a table or a page, and not a block.
const NOT_BLOCK: u64 = 1 << 1;
const DEVICE: u64 = 1 << 2;
const UNCACHED_MEMORY: u64 = 2 << 2;
const USER: u64 = 1 << 6;
const READ_ONLY: u64 = 1 << 7;
const SHAREABLE_ACCESSED: u64 = 7 << 8;
const TAGGED: u64 = 1 << 11;
const ADDRESS: u64 = 0x0000_ffff_ffff_f000;
/// An indirect branch into the page must land on a pad.
const GUARDED: u64 = 1 << 50;
const KERNEL_NO_EXECUTE: u64 = 1 << 53;
const USER_NO_EXECUTE: u64 = 1 << 54;
const NO_EXECUTE: u64 = KERNEL_NO_EXECUTE | USER_NO_EXECUTE;
/// For software: [`Sharing::Shared`].
const SHARED: u64 = 1 << 55;

const DIRECT_MAP_BYTES: u64 = 1 << 30;
const DIRECT_MAP: u64 = KERNEL_WINDOW + DIRECT_MAP_BYTES;

static DIRECT_MAP_START: AtomicU64 = AtomicU64::new(0);
static EMPTY_TABLE: AtomicU64 = AtomicU64::new(0);

/// A page with no permissions keeps its address, and is not valid.
#[derive(Clone, Copy)]
pub struct Entry(pub u64);

impl Entry {
    pub const EMPTY: Self = Self(0);

    pub fn table(table: PhysAddr) -> Self {
        Self(table.0 | VALID | NOT_BLOCK)
    }

    /// 2 MiB of the direct map.
    pub fn block(start: PhysAddr) -> Self {
        Self(start.0 | VALID | SHAREABLE_ACCESSED | NO_EXECUTE)
    }

    #[inline]
    pub fn page(frame: PhysAddr, owner: Owner, permissions: Permissions) -> Self {
        let bit = |condition, bit| if condition { bit } else { 0 };
        let owner = match owner {
            Owner::Kernel => USER_NO_EXECUTE,
            Owner::Domain(_) => USER_NO_EXECUTE | bit(branches::in_use(), GUARDED),
            Owner::Device => DEVICE,
            Owner::User(sharing) => {
                USER | TAGGED | KERNEL_NO_EXECUTE | bit(sharing == Sharing::Shared, SHARED)
            }
        };
        let rights = bit(!permissions.is_empty(), VALID)
            | bit(!permissions.contains(Permissions::WRITE), READ_ONLY)
            | bit(!permissions.contains(Permissions::EXECUTE), NO_EXECUTE);
        Self(frame.0 | NOT_BLOCK | SHAREABLE_ACCESSED | owner | rights)
    }

    /// For a process.
    pub fn uncached(page: PhysAddr, kind: Uncached) -> Self {
        let caching = if kind == Uncached::Registers { DEVICE } else { UNCACHED_MEMORY };
        Self(Self::page(page, Owner::User(Sharing::Shared), READ_WRITE).0 | caching)
    }

    #[inline]
    pub fn without_write(self) -> Self {
        Self(self.0 | READ_ONLY)
    }

    #[inline]
    pub fn is_private_and_writable(self) -> bool {
        self.0 & (SHARED | READ_ONLY) == 0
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
        (self.0 & NOT_BLOCK != 0).then(|| self.address())
    }

    #[inline]
    pub fn permissions(self) -> Permissions {
        let mut permissions = Permissions::empty();
        permissions.set(Permissions::READ, self.0 & VALID != 0);
        permissions.set(Permissions::WRITE, self.0 & (VALID | READ_ONLY) == VALID);
        permissions
            .set(Permissions::EXECUTE, self.0 & VALID != 0 && self.0 & NO_EXECUTE != NO_EXECUTE);
        permissions
    }

    #[inline]
    pub fn sharing(self) -> Sharing {
        if self.0 & SHARED != 0 { Sharing::Shared } else { Sharing::Private }
    }
}

/// Takes the direct map to be the gigabyte around the image, as the boot code does.
pub(super) fn set_direct_map(image: PhysAddr) {
    DIRECT_MAP_START.store(image.0 & !(DIRECT_MAP_BYTES - 1), Relaxed);
}

pub(super) fn init_machine() -> Result<()> {
    EMPTY_TABLE.store(frames::allocate(Kind::Table)?.0, Relaxed);
    for core in (0..MAX_CORES).map(cpu::by_index) {
        let first = window::reserve(2 * PAGE)?;
        let pages = [first, first + PAGE];
        pages.iter().try_for_each(|&page| {
            table::ensure_slot(window::space().root().table(), page, Payer::System).map(drop)
        })?;
        core.arch.portholes.store(first, Relaxed);
    }
    Ok(())
}

#[inline]
pub fn direct_map_offset() -> u64 {
    DIRECT_MAP.wrapping_sub(DIRECT_MAP_START.load(Relaxed))
}

#[inline]
pub fn direct_map_end() -> PhysAddr {
    PhysAddr(DIRECT_MAP_START.load(Relaxed) + DIRECT_MAP_BYTES)
}

/// The kernel's view of any byte of RAM and the rest of its page, until interrupts are unmasked or
/// this `side`, 0 or 1, is asked for again.
#[inline]
pub fn reach(address: PhysAddr, side: usize, _: &Masked) -> *mut u8 {
    if address < direct_map_end() { address.direct() } else { open_porthole(address, side) }
}

#[inline(never)]
fn open_porthole(address: PhysAddr, side: usize) -> *mut u8 {
    let page = super::core().arch.portholes.load(Relaxed) + side as u64 * PAGE;
    let slot =
        table::find(window::space().root().table(), page).expect("`init_machine` made the table");
    if slot.get().address() != address.page() {
        slot.take();
        // SAFETY: forgetting a translation is harmless. No other core uses this address.
        unsafe {
            asm!("dsb nshst", "tlbi vaale1, {}", "dsb nsh", in(reg) page_operand(page), options(nostack, preserves_flags))
        };
        slot.publish(Entry::page(address.page(), Owner::Kernel, READ_WRITE));
    }
    (page + address.0 % PAGE) as *mut u8
}

pub fn make_root(top: PhysAddr, tag: u16) -> Root {
    Root::new(top, tag)
}

pub fn empty_root() -> Root {
    Root::new(PhysAddr(EMPTY_TABLE.load(Relaxed)), 0)
}

#[inline]
pub fn load_root(root: Root) {
    if branches::in_use() {
        branches::load_key(root);
    }
    // SAFETY: the kernel uses nothing in the lower half. The monitor allows this write only from X0.
    unsafe {
        asm!("dsb ishst", "msr ttbr0_el1, x0", "isb", in("x0") root.bits(), options(nostack, preserves_flags))
    }
}

/// Forgets the boot code's lower half, whose entries have no tag.
pub(super) fn drop_lower_half() {
    load_root(empty_root());
    // SAFETY: forgetting translations is harmless.
    unsafe { asm!("tlbi vmalle1", "dsb nsh", "isb", options(nostack, preserves_flags)) }
}

#[inline]
pub fn sync_tables() {
    // SAFETY: barriers have no other effect.
    unsafe { asm!("dsb ishst", "isb", options(nostack, preserves_flags)) }
}

fn page_operand(address: u64) -> u64 {
    (address / PAGE) & ((1 << 44) - 1)
}

/// Runs TLB instructions on every core, after earlier stores to tables, and waits for them.
macro_rules! broadcast {
    ($instruction:literal $(, $operand:expr)?) => {
        // SAFETY: forgetting translations is harmless.
        unsafe { asm!("dsb ishst", $instruction, "dsb ish", "isb", $(in(reg) $operand,)? options(nostack, preserves_flags)) }
    };
}

pub fn flush_user(root: Root, range: Range<u64>) {
    let tag = root.bits() - root.table().0;
    if range.end - range.start == PAGE {
        broadcast!("tlbi vale1is, {}", tag | page_operand(range.start));
    } else {
        broadcast!("tlbi aside1is, {}", tag);
    }
}

pub fn flush_kernel() {
    broadcast!("tlbi vmalle1is");
}

pub fn flush_thread_stack(stack: Range<u64>) {
    for page in stack.step_by(PAGE as usize) {
        broadcast!("tlbi vaale1is, {}", page_operand(page));
    }
}

/// The step of a loop over a page that does four blocks a turn, from the field that has their size.
#[inline]
fn stride(words_log2: u64) -> u64 {
    (4 << (words_log2 & 0xf)).min(PAGE / 4)
}

/// Makes what was written to `frames` visible to instruction fetches.
pub fn sync_instructions(frames: impl IntoIterator<Item = PhysAddr>) {
    const COHERENT_DATA: u64 = 1 << 28;
    const COHERENT_INSTRUCTIONS: u64 = 1 << 29;
    let caches: u64;
    // SAFETY: cleaning and invalidating these caches loses nothing, and each page is mapped.
    unsafe {
        asm!("mrs {}, ctr_el0", out(reg) caches, options(nomem, nostack, preserves_flags));
        if caches & COHERENT_DATA == 0 {
            for frame in frames {
                let masked = Masked::new();
                asm!(
                    "2: .rept 4", "dc cvau, {line}", "add {line}, {line}, {step}", ".endr",
                    "tst {line}, #0xfff", "b.ne 2b",
                    line = inout(reg) reach(frame, 0, &masked) => _, step = in(reg) stride(caches >> 16),
                    options(nostack),
                );
                asm!("dsb ish", options(nostack, preserves_flags));
            }
        }
        asm!("dsb ishst", options(nostack, preserves_flags));
        if caches & COHERENT_INSTRUCTIONS == 0 {
            asm!("ic ialluis", "dsb ish", options(nostack, preserves_flags));
        }
    }
}

/// # Safety
///
/// `page` is a whole writable page.
#[inline]
pub unsafe fn zero_page(page: *mut u8) {
    // SAFETY: the caller vouches for the page. EL1 may always zero by blocks, which divide a page.
    unsafe {
        let block: u64;
        asm!("mrs {}, dczid_el0", out(reg) block, options(nomem, nostack, preserves_flags));
        asm!(
            "2: .rept 4", "dc zva, {page}", "add {page}, {page}, {step}", ".endr",
            "tst {page}, #0xfff", "b.ne 2b",
            page = inout(reg) page => _, step = in(reg) stride(block), options(nostack),
        );
    }
}

/// # Safety
///
/// Both are whole pages, and `to` is writable.
#[inline]
pub unsafe fn copy_page(to: *mut u8, from: *const u8) {
    // SAFETY: the caller vouches for the pages.
    unsafe { copy_bytes(to, from, PAGE as usize) }
}

/// Copies bytes that others may be changing.
///
/// # Safety
///
/// Both ranges are mapped RAM, and `to` is writable.
#[inline]
pub unsafe fn copy_bytes(to: *mut u8, from: *const u8, count: usize) {
    // SAFETY: the caller vouches for the ranges. This is the runtime's routine, called from
    // assembly so that the compiler assumes nothing about the bytes.
    unsafe { asm!("bl memcpy", in("x0") to, in("x1") from, in("x2") count, clobber_abi("C")) }
}

/// The same, for `count` whole words, which are at least one.
///
/// # Safety
///
/// As for [`copy_bytes`].
#[inline(always)]
pub unsafe fn copy_words(to: *mut u64, from: *const u64, count: usize) {
    // SAFETY: the caller vouches for the ranges.
    unsafe {
        asm!(
            "tbz {count}, #0, 3f", "ldr {a}, [{from}], #8", "str {a}, [{to}], #8",
            "subs {count}, {count}, #1", "b.eq 4f",
            "3: ldp {a}, {b}, [{from}], #16", "stp {a}, {b}, [{to}], #16",
            "subs {count}, {count}, #2", "b.ne 3b",
            "4:",
            count = inout(reg) count => _, to = inout(reg) to => _, from = inout(reg) from => _,
            a = out(reg) _, b = out(reg) _, options(nostack),
        );
    }
}
