//! The heap of a program for Linux. A native one has the POSIX library's.

use crate::{Sysno, linux, syscall};
use core::{
    alloc::{GlobalAlloc, Layout},
    ptr,
};

const PAGE_BYTES: usize = 4096;

/// A mapping for each allocation, which suits programs that make a handful.
struct Mappings;

#[global_allocator]
static HEAP: Mappings = Mappings;

// SAFETY: a fresh mapping is aligned to a page and overlaps nothing.
unsafe impl GlobalAlloc for Mappings {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.align() > PAGE_BYTES {
            return ptr::null_mut();
        }
        let access = linux::PROT_READ | linux::PROT_WRITE;
        let flags = linux::MAP_PRIVATE | linux::MAP_ANONYMOUS;
        // SAFETY: the kernel picks an unused address.
        let address = unsafe { syscall!(Sysno::mmap, 0, layout.size(), access, flags, -1isize, 0) };
        address.map_or(ptr::null_mut(), ptr::with_exposed_provenance_mut)
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a mapping that `alloc` made. A failure only leaks it.
        let _ = unsafe { syscall!(Sysno::munmap, address, layout.size()) };
    }
}
