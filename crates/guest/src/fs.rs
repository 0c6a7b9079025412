//! System calls that take a path.

use crate::{
    Fd, Result, Sysno,
    linux::{self, AT_FDCWD},
    syscall,
};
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

/// Makes a new file, open for writing.
pub fn create(path: &CStr, mode: u32) -> Result<Fd> {
    let flags = linux::O_WRONLY | linux::O_CREAT | linux::O_EXCL | linux::O_CLOEXEC;
    // SAFETY: the kernel only reads the string.
    unsafe { syscall!(Sysno::openat, AT_FDCWD, path.as_ptr(), flags, mode) }.map(|fd| Fd(fd as i32))
}

/// Removes a name that is not a directory's.
pub fn remove(path: &CStr) -> Result<()> {
    // SAFETY: the kernel only reads the string.
    unsafe { syscall!(Sysno::unlinkat, AT_FDCWD, path.as_ptr(), 0) }.map(drop)
}

/// Sets the permission bits.
pub fn set_mode(path: &CStr, mode: u32) -> Result<()> {
    // SAFETY: the kernel only reads the string.
    unsafe { syscall!(Sysno::fchmodat, AT_FDCWD, path.as_ptr(), mode) }.map(drop)
}

/// Sets the times of access and modification, in seconds since 1970.
pub fn set_times(path: &CStr, seconds: i64) -> Result<()> {
    let times = [linux::timespec { tv_sec: seconds, tv_nsec: 0 }; 2];
    // SAFETY: the kernel only reads the string and the two times.
    unsafe { syscall!(Sysno::utimensat, AT_FDCWD, path.as_ptr(), times.as_ptr(), 0) }.map(drop)
}

/// Makes `path` both the root and the working directory.
pub fn change_root(path: &CStr) -> Result<()> {
    // SAFETY: the kernel only reads the string.
    unsafe { syscall!(Sysno::chroot, path.as_ptr()) }?;
    // SAFETY: likewise.
    unsafe { syscall!(Sysno::chdir, c"/".as_ptr()) }.map(drop)
}

/// Mounts `source`, a file system of this `kind`, on `path`.
pub fn mount(source: &CStr, kind: &CStr, path: &CStr) -> Result<()> {
    // SAFETY: the kernel only reads the strings.
    unsafe { syscall!(Sysno::mount, source.as_ptr(), path.as_ptr(), kind.as_ptr(), 0, 0) }.map(drop)
}

/// Remounts the file system on `path` for reading only.
pub fn make_read_only(path: &CStr) -> Result<()> {
    let flags = linux::MS_REMOUNT | linux::MS_RDONLY;
    // SAFETY: the kernel only reads the string.
    unsafe { syscall!(Sysno::mount, 0, path.as_ptr(), 0, flags, 0) }.map(drop)
}

/// Unmounts the file system on `path`, which must be idle.
pub fn unmount(path: &CStr) -> Result<()> {
    // SAFETY: the kernel only reads the string.
    unsafe { syscall!(Sysno::umount2, path.as_ptr(), 0) }.map(drop)
}

/// Writes every change to its disk.
pub fn sync() {
    // SAFETY: no memory is involved. The call cannot fail.
    let _ = unsafe { syscall!(Sysno::sync) };
}
