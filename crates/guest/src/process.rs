//! Starting, grouping, waiting for and ending processes. Assumes a program of one thread.

use crate::{Errno, Result, Sysno, linux, syscall};
use alloc::vec::Vec;
use core::{ffi::CStr, ptr};

/// A process id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pid(pub i32);

/// How a child ended.
#[derive(Clone, Copy, Debug)]
pub struct Ended {
    /// Which child.
    pub pid: Pid,
    /// What it passed to `exit`, or 128 plus the signal that killed it.
    pub status: u8,
}

/// The id of this process.
pub fn id() -> Pid {
    // SAFETY: no memory is involved.
    Pid(unsafe { syscall!(Sysno::getpid) }.unwrap_or_default() as i32)
}

/// Copies this process. The parent gets the child's id, and the child `None`.
pub fn fork() -> Result<Option<Pid>> {
    // SAFETY: the child has its own copy of all memory, and there is no other thread to lose.
    let pid = unsafe { syscall!(Sysno::clone, linux::SIGCHLD, 0, 0, 0, 0) }?;
    Ok((pid != 0).then_some(Pid(pid as i32)))
}

/// Replaces this program, and returns only the reason why it could not.
pub fn exec(path: &CStr, arguments: &[&CStr], environment: &[&CStr]) -> Errno {
    let [arguments, environment] = [arguments, environment].map(|words| {
        words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect::<Vec<_>>()
    });
    // SAFETY: the kernel only reads the strings and the two lists, which end in null.
    unsafe { syscall!(Sysno::execve, path.as_ptr(), arguments.as_ptr(), environment.as_ptr()) }
        .expect_err("a successful exec does not return")
}

/// Waits for any child to end.
pub fn wait() -> Result<Ended> {
    wait_with(0)
}

/// Collects a child that has already ended, if there is one.
pub fn try_wait() -> Result<Option<Ended>> {
    wait_with(linux::WNOHANG).map(|ended| (ended.pid != Pid(0)).then_some(ended))
}

fn wait_with(options: u32) -> Result<Ended> {
    let mut status = 0i32;
    // SAFETY: the kernel writes only the status.
    let pid = unsafe { syscall!(Sysno::wait4, -1isize, &raw mut status, options, 0) }?;
    let status = match status & 0x7f {
        0 => status >> 8,
        signal => 128 + signal,
    };
    Ok(Ended { pid: Pid(pid as i32), status: status as u8 })
}

/// Makes this process the leader of a new session.
pub fn start_session() -> Result<()> {
    // SAFETY: no memory is involved.
    unsafe { syscall!(Sysno::setsid) }.map(drop)
}

/// Makes this process the leader of a new process group.
pub fn start_group() -> Result<()> {
    // SAFETY: no memory is involved.
    unsafe { syscall!(Sysno::setpgid, 0, 0) }.map(drop)
}

/// Takes these ids for good.
pub fn become_user(user: u32, group: u32, other_groups: &[u32]) -> Result<()> {
    // SAFETY: the kernel only reads the list.
    unsafe { syscall!(Sysno::setgroups, other_groups.len(), other_groups.as_ptr()) }?;
    // SAFETY: no memory is involved.
    unsafe { syscall!(Sysno::setgid, group).and_then(|_| syscall!(Sysno::setuid, user)) }.map(drop)
}

/// Ends this process.
pub fn exit(status: u8) -> ! {
    loop {
        // SAFETY: no memory is involved.
        let _ = unsafe { syscall!(Sysno::exit_group, status) };
    }
}

/// Turns the machine off, and returns only the reason why it could not.
pub fn power_off() -> Errno {
    use linux::{LINUX_REBOOT_CMD_POWER_OFF, LINUX_REBOOT_MAGIC1, LINUX_REBOOT_MAGIC2};
    let command = LINUX_REBOOT_CMD_POWER_OFF;
    // SAFETY: no memory is involved.
    unsafe { syscall!(Sysno::reboot, LINUX_REBOOT_MAGIC1, LINUX_REBOOT_MAGIC2, command, 0) }
        .expect_err("a machine that is off does not return")
}
