//! System calls that take a path.

use crate::{Fd, Result, Sysno, linux::AT_FDCWD, syscall};
use core::ffi::CStr;

/// Opens an existing file with these `O_*` flags.
pub fn open(path: &CStr, flags: u32) -> Result<Fd> {
    // SAFETY: the kernel only reads the string.
    unsafe { syscall!(Sysno::openat, AT_FDCWD, path.as_ptr(), flags, 0) }.map(|fd| Fd(fd as i32))
}

/// Makes a directory.
pub fn make_directory(path: &CStr, mode: u32) -> Result<()> {
    // SAFETY: the kernel only reads the string.
    unsafe { syscall!(Sysno::mkdirat, AT_FDCWD, path.as_ptr(), mode) }.map(drop)
}

/// Makes `path` a symbolic link to `target`.
pub fn symlink(target: &CStr, path: &CStr) -> Result<()> {
    // SAFETY: the kernel only reads the strings.
    unsafe { syscall!(Sysno::symlinkat, target.as_ptr(), AT_FDCWD, path.as_ptr()) }.map(drop)
}

/// Mounts a file system of a kind that needs no device.
pub fn mount(kind: &CStr, path: &CStr) -> Result<()> {
    // SAFETY: the kernel only reads the strings.
    unsafe { syscall!(Sysno::mount, kind.as_ptr(), path.as_ptr(), kind.as_ptr(), 0, 0) }.map(drop)
}
