//! Making, replacing and ending processes, and the settings of a thread.

use crate::arch;
use crate::loader::Arguments;
use crate::paths::PathBuffer;
use crate::process::{CloneFlags, CloneRequest, NAME_BYTES};
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use linux_raw_sys::prctl::{PR_GET_NAME, PR_SET_NAME};
use mortise_interfaces::processes::{Change, Pid};
use mortise_service::{Error, Result};

/// Flags of `clone` that ask for a difference in what the system does not have.
const IDLE_FLAGS: u32 = linux::CLONE_PTRACE
    | linux::CLONE_UNTRACED
    | linux::CLONE_DETACHED
    | linux::CLONE_SYSVSEM
    | linux::CLONE_IO;

/// Threads, namespaces and children that end with another signal than SIGCHLD give `EINVAL`.
pub fn clone(
    task: &mut Task,
    flags: u32,
    stack: UserAddr,
    parent_word: UserAddr,
    fourth: u64,
    fifth: u64,
) -> Result<Pid> {
    if flags & linux::CSIGNAL != linux::SIGCHLD {
        return Err(Error::INVAL);
    }
    let flags =
        CloneFlags::from_bits(flags & !(linux::CSIGNAL | IDLE_FLAGS)).ok_or(Error::INVAL)?;
    let (child_word, thread_pointer) = arch::clone_arguments(fourth, fifth);
    task.fork(CloneRequest { flags, stack, parent_word, child_word, thread_pointer })
}

#[cfg(target_arch = "x86_64")]
pub fn fork(task: &mut Task) -> Result<Pid> {
    task.fork(CloneRequest::default())
}

#[cfg(target_arch = "x86_64")]
pub fn vfork(task: &mut Task) -> Result<Pid> {
    let flags = CloneFlags::SHARE_MEMORY | CloneFlags::HOLD_PARENT;
    task.fork(CloneRequest { flags, ..CloneRequest::default() })
}

pub fn execve(
    task: &mut Task,
    path: UserAddr,
    arguments: UserAddr,
    environment: UserAddr,
) -> Result<()> {
    let mut buffer = PathBuffer::new();
    let path = buffer.read(task, path)?;
    task.exec(path, |task| Arguments::read(task, arguments, environment))
}

/// It serves `exit` too, since a process has one thread.
pub fn exit_group(task: &mut Task, status: u32) -> Result<()> {
    task.end_process(Change::Exited(status as u8));
    Ok(())
}

pub fn set_tid_address(task: &mut Task, word: UserAddr) -> Result<Pid> {
    task.clear_tid = word;
    Ok(task.tid)
}

pub fn prctl(task: &mut Task, option: u32, name: UserAddr) -> Result<()> {
    match option {
        PR_SET_NAME => {
            let mut buffer = [0; NAME_BYTES];
            let length = match task.read_path(name, &mut buffer) {
                Err(Error::NAMETOOLONG) => NAME_BYTES,
                read => read?.len(),
            };
            task.process.set_name(&task.cx, &buffer[..length]);
            Ok(())
        }
        PR_GET_NAME => {
            let (text, mut buffer) = (task.process.name(&task.cx), [0; NAME_BYTES + 1]);
            buffer[..text.len()].copy_from_slice(&text);
            task.write(name, &buffer)
        }
        _ => Err(Error::INVAL),
    }
}

#[cfg(target_arch = "x86_64")]
pub fn arch_prctl(task: &mut Task, option: u32, address: UserAddr) -> Result<()> {
    const ARCH_GET_FS: u32 = 0x1003;
    match option {
        linux::ARCH_SET_FS => task.shim.peers.programs.set_thread_pointer(address.0),
        ARCH_GET_FS => task.write(address, &task.shim.peers.programs.thread_pointer()),
        _ => Err(Error::INVAL),
    }
}
