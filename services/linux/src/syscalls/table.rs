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
    __NR_close => descriptors::close,
    __NR_close_range => descriptors::close_range,
    __NR_dup => descriptors::dup,
    #[cfg(target_arch = "x86_64")]
    __NR_dup2 => descriptors::dup2,
    __NR_dup3 => descriptors::dup3,
    __NR_fcntl => descriptors::fcntl,
    __NR_ioctl => descriptors::ioctl,
    #[cfg(target_arch = "x86_64")]
    __NR_pipe => descriptors::pipe,
    __NR_pipe2 => descriptors::pipe2,
    __NR_lseek => io::lseek,
    __NR_pread64 => io::pread,
    __NR_preadv => io::preadv,
    __NR_pwrite64 => io::pwrite,
    __NR_pwritev => io::pwritev,
    __NR_read => io::read,
    __NR_readv => io::readv,
    __NR_sendfile => io::sendfile,
    __NR_write => io::write,
    __NR_writev => io::writev,
    #[cfg(target_arch = "x86_64")]
    __NR_poll => poll::poll,
    __NR_ppoll => poll::ppoll,
    __NR_pselect6 => poll::pselect6,
    #[cfg(target_arch = "x86_64")]
    __NR_select => poll::select,

    // Paths and metadata.

    // Memory.

    // Processes.
    __NR_clone3 => optional,
    __NR_rseq => optional,
    __NR_set_robust_list => optional,
}
