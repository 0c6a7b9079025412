//! The path syscalls from before the `at` family, which only x86_64 has.

use super::{attributes, paths, stat};
use crate::descriptor::Fd;
use crate::task::Task;
use crate::time::{Timespec, Timeval};
use crate::user::UserAddr;
use linux_raw_sys::general::{AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW, O_CREAT, O_TRUNC, O_WRONLY};
use mortise_service::{Error, Result};

pub fn open(task: &mut Task, path: UserAddr, flags: u32, mode: u16) -> Result<Fd> {
    paths::openat(task, Fd::CWD, path, flags, mode)
}

pub fn creat(task: &mut Task, path: UserAddr, mode: u16) -> Result<Fd> {
    open(task, path, O_CREAT | O_WRONLY | O_TRUNC, mode)
}

pub fn stat(task: &mut Task, path: UserAddr, into: UserAddr) -> Result<()> {
    stat::newfstatat(task, Fd::CWD, path, into, 0)
}

pub fn lstat(task: &mut Task, path: UserAddr, into: UserAddr) -> Result<()> {
    stat::newfstatat(task, Fd::CWD, path, into, AT_SYMLINK_NOFOLLOW)
}

pub fn access(task: &mut Task, path: UserAddr, mode: u32) -> Result<()> {
    stat::faccessat(task, Fd::CWD, path, mode)
}

pub fn readlink(task: &mut Task, path: UserAddr, into: UserAddr, length: i32) -> Result<usize> {
    paths::readlinkat(task, Fd::CWD, path, into, length)
}

pub fn mkdir(task: &mut Task, path: UserAddr, mode: u16) -> Result<()> {
    paths::mkdirat(task, Fd::CWD, path, mode)
}

pub fn mknod(task: &mut Task, path: UserAddr, mode: u16, device: u32) -> Result<()> {
    paths::mknodat(task, Fd::CWD, path, mode, device)
}

pub fn link(task: &mut Task, path: UserAddr, new_path: UserAddr) -> Result<()> {
    paths::linkat(task, Fd::CWD, path, Fd::CWD, new_path, 0)
}

pub fn symlink(task: &mut Task, target: UserAddr, path: UserAddr) -> Result<()> {
    paths::symlinkat(task, target, Fd::CWD, path)
}

pub fn unlink(task: &mut Task, path: UserAddr) -> Result<()> {
    paths::unlinkat(task, Fd::CWD, path, 0)
}

pub fn rmdir(task: &mut Task, path: UserAddr) -> Result<()> {
    paths::unlinkat(task, Fd::CWD, path, AT_REMOVEDIR)
}

pub fn rename(task: &mut Task, path: UserAddr, new_path: UserAddr) -> Result<()> {
    paths::renameat(task, Fd::CWD, path, Fd::CWD, new_path)
}

pub fn chmod(task: &mut Task, path: UserAddr, mode: u16) -> Result<()> {
    attributes::fchmodat(task, Fd::CWD, path, mode)
}

pub fn chown(task: &mut Task, path: UserAddr, user: u32, group: u32) -> Result<()> {
    attributes::fchownat(task, Fd::CWD, path, user, group, 0)
}

pub fn lchown(task: &mut Task, path: UserAddr, user: u32, group: u32) -> Result<()> {
    attributes::fchownat(task, Fd::CWD, path, user, group, AT_SYMLINK_NOFOLLOW)
}

pub fn utime(task: &mut Task, path: UserAddr, times: UserAddr) -> Result<()> {
    let times = task.read_optional::<[i64; 2]>(times)?;
    let times = times.map(|both| both.map(|seconds| Timespec { seconds, nanoseconds: 0 }));
    attributes::set_times(task, Fd::CWD, path, times, 0)
}

pub fn utimes(task: &mut Task, path: UserAddr, times: UserAddr) -> Result<()> {
    futimesat(task, Fd::CWD, path, times)
}

pub fn futimesat(task: &mut Task, directory: Fd, path: UserAddr, times: UserAddr) -> Result<()> {
    let refine = |Timeval { seconds, microseconds }| match microseconds {
        0..1_000_000 => Ok(Timespec { seconds, nanoseconds: microseconds * 1000 }),
        _ => Err(Error::INVAL),
    };
    let times = match task.read_optional::<[Timeval; 2]>(times)? {
        Some([accessed, modified]) => Some([refine(accessed)?, refine(modified)?]),
        None => None,
    };
    attributes::set_times(task, directory, path, times, 0)
}
