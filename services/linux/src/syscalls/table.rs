//! Every syscall that the shim serves, by family.

use super::{Entry, Handler, NUMBERS};

/// Builds [`TABLE`] from rows of `__NR_name => family::function,`.
macro_rules! table {
    ($($(#[$condition:meta])* $number:ident => $($function:ident)::+,)*) => {
        pub static TABLE: [Entry; NUMBERS] = {
            let mut table: [Entry; NUMBERS] = [super::missing; NUMBERS];
            let mut taken = [false; NUMBERS];
            $($(#[$condition])* {
                let number = linux_raw_sys::general::$number as usize;
                assert!(!taken[number], concat!(stringify!($number), " has two rows"));
                taken[number] = true;
                table[number] = |task| Handler::handle(super::$($function)::+, task);
            })*
            let _ = taken;
            table
        };
    };
}

table! {
    // Descriptors, I/O and polling.

    // Paths and metadata.

    // Memory.

    // Processes.
    __NR_clone3 => optional,
    __NR_rseq => optional,
    __NR_set_robust_list => optional,
}
