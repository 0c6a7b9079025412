//! Descriptors that stand for processes. Those for single threads give `EINVAL`.

use crate::descriptor::{Fd, OnExec, OpenFlags};
use crate::task::Task;
use mortise_interfaces::processes::Pid;
use mortise_service::{Error, Result};

pub fn pidfd_open(task: &mut Task, pid: Pid, flags: u32) -> Result<Fd> {
    let flags = OpenFlags::from_bits_retain(flags);
    if pid.0.cast_signed() <= 0 || !OpenFlags::NONBLOCK.contains(flags) {
        return Err(Error::INVAL);
    }
    let process = task.shim.process_of_thread(&task.cx, pid)?;
    if process.pid == pid { task.open_process(&process, flags) } else { Err(Error::INVAL) }
}

pub fn pidfd_getfd(task: &mut Task, pidfd: Fd, theirs: Fd, flags: u32) -> Result<Fd> {
    if flags != 0 {
        return Err(Error::INVAL);
    }
    let process = task.process_behind(pidfd)?;
    task.require_insight(&process)?;
    let file = process
        .resources
        .lock(&task.cx)
        .as_ref()
        .ok_or(Error::SRCH)?
        .files
        .get(&task.cx, theirs)?;
    task.install(&file, OnExec::Close)
}
