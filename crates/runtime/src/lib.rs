//! Links services into a domain or a process: the entry point, the way to the kernel, the heap
//! and the panic handler. Only generated code names this crate.

#![no_std]

pub mod area;
pub mod heap;
#[cfg(target_os = "none")]
pub mod placement;
mod shelves;
#[cfg(target_os = "none")]
pub mod unit;

#[cfg(all(target_os = "none", target_arch = "aarch64"))]
core::arch::global_asm!(include_str!("bytes-aarch64.s"));
#[cfg(all(target_os = "none", target_arch = "x86_64"))]
core::arch::global_asm!(include_str!("bytes-x86_64.s"));

/// Completes a unit whose services `mortise_service::unit!` has wired up. The argument is
/// `Domain` or `Process`.
#[macro_export]
macro_rules! entry {
    ($placement:ident) => {
        type Runtime = $crate::unit::Runtime<$crate::placement::$placement>;

        #[global_allocator]
        static RUNTIME: Runtime = Runtime::new();

        #[unsafe(no_mangle)]
        unsafe extern "C" fn mortise_serve(inbox: *mut $crate::unit::Inbox) -> ! {
            // SAFETY: only the kernel comes here, with a call.
            unsafe { Runtime::serve(inbox, serve) }
        }

        #[panic_handler]
        fn panic(info: &::core::panic::PanicInfo<'_>) -> ! {
            Runtime::abort(info)
        }
    };
}
