//! Whether two processes share something.

use crate::descriptor::{Fd, FileRef, OpenFile};
use crate::process::{Process, Resources};
use crate::task::Task;
use mortise_interfaces::processes::Pid;
use mortise_service::{Error, Result};

const FILE: u32 = 0;
const MEMORY: u32 = 1;
const FILES: u32 = 2;
const PATHS: u32 = 3;
const HANDLERS: u32 = 4;
const KINDS: u32 = 8;

const SAME: u32 = 0;
/// They differ, and have no order. One would give away where the kernel keeps them.
const DIFFERENT: u32 = 3;

pub fn kcmp(
    task: &mut Task,
    first: Pid,
    second: Pid,
    kind: u32,
    first_fd: Fd,
    second_fd: Fd,
) -> Result<u32> {
    let processes = [
        task.shim.process_of_thread(&task.cx, first)?,
        task.shim.process_of_thread(&task.cx, second)?,
    ];
    let [first, second] = &processes;
    let address = |of: fn(&Resources) -> usize| {
        Ok::<_, Error>(
            look(task, first, |own| Ok(of(own)))? == look(task, second, |own| Ok(of(own)))?,
        )
    };
    let is_same = match kind {
        FILE => {
            let file =
                |process, fd| look::<FileRef>(task, process, |own| own.files.get(&task.cx, fd));
            core::ptr::eq::<OpenFile>(&*file(first, first_fd)?, &*file(second, second_fd)?)
        }
        MEMORY => address(|own| (&raw const *own.memory).addr())?,
        FILES => address(|own| (&raw const *own.files).addr())?,
        PATHS => address(|own| (&raw const *own.paths).addr())?,
        HANDLERS..KINDS => return Err(Error::OPNOTSUPP),
        _ => return Err(Error::INVAL),
    };
    Ok(if is_same { SAME } else { DIFFERENT })
}

fn look<T>(task: &Task, process: &Process, at: impl FnOnce(&Resources) -> Result<T>) -> Result<T> {
    let resources = process.resources.lock(&task.cx);
    task.require_insight(process)?;
    at(resources.as_ref().ok_or(Error::SRCH)?)
}
