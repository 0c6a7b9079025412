//! Making, replacing and ending processes and threads.

use crate::arch;
use crate::descriptor::Fd;
use crate::loader::Arguments;
use crate::paths::PathBuffer;
use crate::process::{CloneFlags, CloneRequest};
use crate::signal::Signal;
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use mortise_interfaces::files::Lookup;
use mortise_interfaces::processes::{Change, Pid};
use mortise_service::system::Space;
use mortise_service::{Error, Result};
use zerocopy::{FromBytes, IntoBytes};

/// Flags of `clone` that ask for a difference in what the system does not have.
const IDLE_FLAGS: u32 = linux::CLONE_DETACHED | linux::CLONE_SYSVSEM | linux::CLONE_IO;

/// Namespaces give `EINVAL`.
fn clone_flags(flags: u64) -> Result<CloneFlags> {
    CloneFlags::from_bits(flags & !u64::from(IDLE_FLAGS)).ok_or(Error::INVAL)
}

pub fn clone(
    task: &mut Task,
    flags: u32,
    stack: UserAddr,
    parent_word: UserAddr,
    fourth: u64,
    fifth: u64,
) -> Result<Pid> {
    let end_signal = Signal::new(flags & linux::CSIGNAL).ok();
    let flags = clone_flags((flags & !linux::CSIGNAL).into())?;
    let (child_word, thread_pointer) = arch::clone_arguments(fourth, fifth);
    // One argument serves for both.
    if flags.contains(CloneFlags::OPEN_CHILD | CloneFlags::TELL_PARENT) {
        return Err(Error::INVAL);
    }
    let pidfd = parent_word;
    task.fork(CloneRequest {
        flags,
        end_signal,
        stack,
        parent_word,
        child_word,
        thread_pointer,
        pidfd,
    })
}

/// `struct clone_args`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct CloneArguments {
    flags: u64,
    pidfd: UserAddr,
    child_word: UserAddr,
    parent_word: UserAddr,
    end_signal: u64,
    stack: UserAddr,
    stack_bytes: usize,
    thread_pointer: u64,
    /// Ids of the caller's choosing, which are not implemented.
    chosen_ids: [u64; 2],
    control_group: u64,
}

pub fn clone3(task: &mut Task, from: UserAddr, bytes: usize) -> Result<Pid> {
    if bytes < linux::CLONE_ARGS_SIZE_VER0 as usize {
        return Err(Error::INVAL);
    }
    let given: CloneArguments = task.read_extensible(from, bytes)?;
    let CloneArguments { parent_word, child_word, thread_pointer, pidfd, .. } = given;
    let (flags, stack) = (clone_flags(given.flags)?, given.stack.offset(given.stack_bytes));
    let end_signal = Signal::optional(given.end_signal.try_into().map_err(|_| Error::INVAL)?)?;
    if given.flags & u64::from(linux::CLONE_DETACHED) != 0
        || (flags.intersects(CloneFlags::THREAD | CloneFlags::SIBLING) && end_signal.is_some())
        || given.stack.is_null() != (given.stack_bytes == 0)
        || stack.0 > Space::END
        || given.chosen_ids != [0; 2]
    {
        return Err(Error::INVAL);
    }
    task.fork(CloneRequest {
        flags,
        end_signal,
        stack,
        parent_word,
        child_word,
        thread_pointer,
        pidfd,
    })
}

/// What only a process with one thread may ask for, it has already.
pub fn unshare(task: &mut Task, flags: u64) -> Result<()> {
    let whole = CloneFlags::THREAD | CloneFlags::SHARE_ACTIONS | CloneFlags::SHARE_MEMORY;
    let flags = CloneFlags::from_bits_retain(flags & !u64::from(linux::CLONE_SYSVSEM));
    let is_alone = task.process.signals.lock(&task.cx).threads.len() == 1;
    let allowed = CloneFlags::SHARE_FILES | CloneFlags::SHARE_PATHS;
    if !(if is_alone { allowed | whole } else { allowed }).contains(flags) {
        return Err(Error::INVAL);
    }
    if flags.contains(CloneFlags::SHARE_PATHS) {
        task.unshare_paths()?;
    }
    if flags.contains(CloneFlags::SHARE_FILES) {
        task.unshare_files()?;
    }
    Ok(())
}

#[cfg(target_arch = "x86_64")]
pub fn fork(task: &mut Task) -> Result<Pid> {
    task.fork(CloneRequest { end_signal: Some(Signal::CHLD), ..CloneRequest::default() })
}

#[cfg(target_arch = "x86_64")]
pub fn vfork(task: &mut Task) -> Result<Pid> {
    let flags = CloneFlags::SHARE_MEMORY | CloneFlags::HOLD_PARENT;
    task.fork(CloneRequest { flags, end_signal: Some(Signal::CHLD), ..CloneRequest::default() })
}

pub fn execve(
    task: &mut Task,
    path: UserAddr,
    arguments: UserAddr,
    environment: UserAddr,
) -> Result<()> {
    execveat(task, Fd::CWD, path, arguments, environment, 0)
}

pub fn execveat(
    task: &mut Task,
    directory: Fd,
    path: UserAddr,
    arguments: UserAddr,
    environment: UserAddr,
    flags: u32,
) -> Result<()> {
    if flags & !(linux::AT_EMPTY_PATH | linux::AT_SYMLINK_NOFOLLOW) != 0 {
        return Err(Error::INVAL);
    }
    let (mut buffer, mut lookup) = (PathBuffer::new(), Lookup::empty());
    lookup.set(Lookup::FOLLOW, flags & linux::AT_SYMLINK_NOFOLLOW == 0);
    lookup.set(Lookup::EMPTY, flags & linux::AT_EMPTY_PATH != 0);
    let path = buffer.read(task, path)?;
    task.exec(directory, path, lookup, |task| Arguments::read(task, arguments, environment))
}

pub fn exit(task: &mut Task, status: u32) -> Result<()> {
    task.end_thread(status as u8);
    Ok(())
}

pub fn exit_group(task: &mut Task, status: u32) -> Result<()> {
    task.end_process(Change::Exited(status as u8));
    Ok(())
}

pub fn set_tid_address(task: &mut Task, word: UserAddr) -> Result<Pid> {
    task.clear_tid = word;
    Ok(task.tid)
}
