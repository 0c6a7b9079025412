//! On a board without the shim, a syscall is a call to the POSIX library.

use crate::{Errno, Result, Sysno};

/// Makes a call with up to six arguments.
#[macro_export]
macro_rules! syscall {
    ($number:expr $(, $argument:expr)* $(,)?) => {
        $crate::native::call($number, [$($argument as usize),*])
    };
}

/// The function behind the macro.
///
/// # Safety
///
/// As for `mortise_posix::syscall`.
pub unsafe fn call<const N: usize>(number: Sysno, given: [usize; N]) -> Result<usize> {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    // SAFETY: the contract is the same.
    Errno::from_ret(unsafe { mortise_posix::syscall(number.id() as usize, arguments) } as usize)
}
