//! What `std` would supply: the entry point and a panic handler.

use crate::{eprintln, process};
use alloc::vec::Vec;
use core::{
    arch::naked_asm,
    ffi::{CStr, c_char},
    panic::PanicInfo,
};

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

#[panic_handler]
fn panic(panic: &PanicInfo) -> ! {
    eprintln!("{panic}");
    process::exit(PANIC_STATUS)
}
