//! A runtime for small static Linux programs, built for the bare-metal targets.
//!
//! Such a program needs no C library and no cross linker, and the same binary runs on Mortise and
//! on Linux. It has `alloc`. Built for the host it is an ordinary program, so it can have tests.
//! With the feature `native`, the same source makes a program for a board without the shim.
//!
//! ```no_run
//! #![cfg_attr(target_os = "none", no_std, no_main)]
//!
//! mortise_guest::entry!(run);
//!
//! fn run(arguments: &[&core::ffi::CStr]) -> u8 {
//!     mortise_guest::println!("{} arguments", arguments.len());
//!     0
//! }
//! ```

#![cfg_attr(target_os = "none", no_std)]

extern crate alloc;

pub mod fs;
#[cfg(all(target_os = "none", not(feature = "native")))]
mod heap;
pub mod io;
#[cfg(all(target_os = "none", feature = "native"))]
#[doc(hidden)]
pub mod native;
pub mod network;
pub mod process;
#[cfg(target_os = "none")]
mod runtime;
pub mod signal;
pub mod terminal;
pub mod time;

pub use io::Fd;
pub use linux_raw_sys::general as linux;
#[cfg(not(all(target_os = "none", feature = "native")))]
pub use syscalls::syscall;
pub use syscalls::{Errno, Sysno};

/// What a system call returns.
pub type Result<T> = core::result::Result<T, Errno>;

/// Names the program's main function, a `fn(&[&CStr]) -> u8` from its arguments (its own name
/// first) to its exit status.
#[macro_export]
macro_rules! entry {
    ($main:path) => {
        #[cfg(target_os = "none")]
        #[unsafe(no_mangle)]
        fn mortise_guest_main(arguments: &[&::core::ffi::CStr]) -> u8 {
            $main(arguments)
        }

        #[cfg(not(target_os = "none"))]
        fn main() -> ::std::process::ExitCode {
            $crate::call_with_arguments($main).into()
        }
    };
}

#[doc(hidden)]
#[cfg(not(target_os = "none"))]
pub fn call_with_arguments(main: fn(&[&core::ffi::CStr]) -> u8) -> u8 {
    let owned: Vec<_> = std::env::args_os()
        .map(|word| std::ffi::CString::new(word.into_encoded_bytes()).expect("a C string"))
        .collect();
    main(&owned.iter().map(|word| word.as_c_str()).collect::<Vec<_>>())
}
