//! What `std` would supply: the entry point, a heap and a panic handler.

use crate::{Sysno, eprintln, linux, process, syscall};
use alloc::vec::Vec;
use core::{
    alloc::{GlobalAlloc, Layout},
    arch::naked_asm,
    ffi::{CStr, c_char},
    panic::PanicInfo,
    ptr,
};

const PAGE_BYTES: usize = 4096;
const PANIC_STATUS: u8 = 101;

unsafe extern "Rust" {
    /// Defined by [`crate::entry`].
    safe fn mortise_guest_main(arguments: &[&CStr]) -> u8;
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn _start() -> ! {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("xor ebp, ebp", "mov rdi, [rsp]", "lea rsi, [rsp + 8]", "call {}", sym start);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x29, xzr", "ldr x0, [sp]", "add x1, sp, 8", "bl {}", sym start);
}

unsafe extern "C" fn start(count: usize, words: *const *const c_char) -> ! {
    // SAFETY: a program starts with `count` pointers to strings on its stack, above every frame.
    let word = |index| unsafe { CStr::from_ptr(*words.add(index)) };
    process::exit(mortise_guest_main(&(0..count).map(word).collect::<Vec<_>>()))
}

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

#[panic_handler]
fn panic(panic: &PanicInfo) -> ! {
    eprintln!("{panic}");
    process::exit(PANIC_STATUS)
}
