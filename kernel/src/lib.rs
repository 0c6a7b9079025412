//! The core kernel: threads, scheduling, capabilities, calls, waits, page tables, interrupt
//! routing, the timer and early serial. It knows no file, process id or signal.
//!
//! The kernel is preemptible except under a spin lock or a `Masked`. Only `call::lease` touches
//! user memory, and it looks at which address space is loaded. Elsewhere that does not matter:
//! every way out loads what is needed.
//!
//! Spin locks nest in this order: a unit's lock (pool, capabilities, tokens, objects)
//! or a device; a wait bucket or a token's queue; a poll list's queue; a thread slot; one run queue; an id set; a core's
//! shelves; the heap; one address space; the untouched frames; a core's free frames. The log's is taken last.

#![cfg(target_os = "none")]
#![no_std]

mod arch;
mod boot;
mod call;
mod capability;
mod clock;
mod cpu;
mod device;
mod hardening;
mod log;
mod memory;
mod programs;
mod report;
mod requests;
mod sync;
mod thread;
mod token;
mod trap;
mod unit;

pub use mortise_secure::Layout;
pub use programs::Programs;

/// Completes the kernel's unit, whose services `mortise_service::unit!` has wired up. With the
/// fields of a [`Layout`], it runs in Arm's secure world.
#[macro_export]
macro_rules! entry {
    () => {
        $crate::entry!(@ None);
    };
    ($($field:ident: $value:expr),+) => {
        $crate::entry!(@ Some($crate::Layout { $($field: $value),+ }));
    };
    (@ $layout:expr) => {
        #[unsafe(no_mangle)]
        static MORTISE_SECURE_WORLD: Option<$crate::Layout> = $layout;
        #[unsafe(no_mangle)]
        static MORTISE_KERNEL_UNIT: ::mortise_service::glue::Unit = serve;
    };
}
