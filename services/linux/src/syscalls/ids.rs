//! Who a process is: its ids, group, session, credentials and limits.

use crate::task::Task;
use crate::user::UserAddr;
use mortise_fallible::Vec;
use mortise_interfaces::processes::{
    IdChange, IdKind, Ids, Limit, MAX_GROUPS, Pid, Privileges, Resource,
};
use mortise_service::{Error, Result};
use zerocopy::IntoBytes;

/// `pid`, where zero stands for the caller.
fn or_caller(task: &Task, pid: Pid) -> Pid {
    if pid == Pid::NONE { task.process.pid } else { pid }
}

pub fn getpid(task: &mut Task) -> Result<Pid> {
    Ok(task.process.pid)
}

pub fn getppid(task: &mut Task) -> Result<Pid> {
    Ok(task.process.parent())
}

pub fn gettid(task: &mut Task) -> Result<Pid> {
    Ok(task.tid)
}

#[cfg(target_arch = "x86_64")]
pub fn getpgrp(task: &mut Task) -> Result<Pid> {
    Ok(task.process.group())
}

pub fn getpgid(task: &mut Task, pid: Pid) -> Result<Pid> {
    Ok(task.shim.process_of_thread(&task.cx, or_caller(task, pid))?.group())
}

pub fn getsid(task: &mut Task, pid: Pid) -> Result<Pid> {
    Ok(task.shim.process_of_thread(&task.cx, or_caller(task, pid))?.session())
}

pub fn setpgid(task: &mut Task, pid: Pid, group: Pid) -> Result<()> {
    let pid = or_caller(task, pid);
    let group = if group == Pid::NONE { pid } else { group };
    if group.0.cast_signed() < 0 {
        return Err(Error::INVAL);
    }
    task.shim.family(&task.cx).set_group(pid, group)
}

pub fn setsid(task: &mut Task) -> Result<Pid> {
    task.shim.family(&task.cx).new_session(&task.process)?;
    // Every thread learns of its session before it next runs the program.
    task.process.signals.lock(&task.cx).interrupt_all(task.shim);
    Ok(task.process.pid)
}

pub fn getuid(task: &mut Task) -> Result<u32> {
    Ok(task.credentials.user.real)
}

pub fn geteuid(task: &mut Task) -> Result<u32> {
    Ok(task.credentials.user.effective)
}

pub fn getgid(task: &mut Task) -> Result<u32> {
    Ok(task.credentials.group.real)
}

pub fn getegid(task: &mut Task) -> Result<u32> {
    Ok(task.credentials.group.effective)
}

fn write_ids(task: &Task, ids: Ids, into: [UserAddr; 3]) -> Result<()> {
    let ids = [ids.real, ids.effective, ids.saved];
    into.into_iter().zip(ids).try_for_each(|(address, id)| task.write(address, &id))
}

pub fn getresuid(
    task: &mut Task,
    real: UserAddr,
    effective: UserAddr,
    saved: UserAddr,
) -> Result<()> {
    write_ids(task, task.credentials.user, [real, effective, saved])
}

pub fn getresgid(
    task: &mut Task,
    real: UserAddr,
    effective: UserAddr,
    saved: UserAddr,
) -> Result<()> {
    write_ids(task, task.credentials.group, [real, effective, saved])
}

/// `id`, unless it is the -1 that asks for no change.
fn given(id: u32) -> Option<u32> {
    (id != u32::MAX).then_some(id)
}

fn change(task: &mut Task, kind: IdKind, change: IdChange) -> Result<()> {
    let credentials = task.shim.peers.proc.change_ids(&task.as_thread(), kind, change)?;
    task.set_credentials(credentials);
    Ok(())
}

pub fn setuid(task: &mut Task, id: u32) -> Result<()> {
    change(task, IdKind::User, IdChange::One(id))
}

pub fn setgid(task: &mut Task, id: u32) -> Result<()> {
    change(task, IdKind::Group, IdChange::One(id))
}

pub fn setreuid(task: &mut Task, real: u32, effective: u32) -> Result<()> {
    change(task, IdKind::User, IdChange::Two(given(real), given(effective)))
}

pub fn setregid(task: &mut Task, real: u32, effective: u32) -> Result<()> {
    change(task, IdKind::Group, IdChange::Two(given(real), given(effective)))
}

pub fn setresuid(task: &mut Task, real: u32, effective: u32, saved: u32) -> Result<()> {
    change(task, IdKind::User, IdChange::Three(given(real), given(effective), given(saved)))
}

pub fn setresgid(task: &mut Task, real: u32, effective: u32, saved: u32) -> Result<()> {
    change(task, IdKind::Group, IdChange::Three(given(real), given(effective), given(saved)))
}

/// It returns the old id whether or not the change is allowed, which is all that Linux tells.
pub fn setfsuid(task: &mut Task, id: u32) -> Result<u32> {
    let old = task.credentials.file_user;
    let _ = change(task, IdKind::User, IdChange::Files(id));
    Ok(old)
}

pub fn setfsgid(task: &mut Task, id: u32) -> Result<u32> {
    let old = task.credentials.file_group;
    let _ = change(task, IdKind::Group, IdChange::Files(id));
    Ok(old)
}

pub fn getgroups(task: &mut Task, room: i32, into: UserAddr) -> Result<usize> {
    let room = usize::try_from(room).map_err(|_| Error::INVAL)?;
    let (proc, pid) = (task.shim.peers.proc, task.process.pid);
    let count = proc.groups(&task.cx, pid, (&mut [][..]).into())?;
    if room == 0 || count == 0 {
        return Ok(count);
    }
    if count > room.min(MAX_GROUPS) {
        return Err(Error::INVAL);
    }
    let mut groups = Vec::collect(core::iter::repeat_n(0u32, count))?;
    proc.groups(&task.cx, pid, groups.as_mut_bytes().into())?;
    task.write_bytes(into, groups.as_bytes()).map(|()| count)
}

pub fn setgroups(task: &mut Task, count: u32, from: UserAddr) -> Result<()> {
    task.require(Privileges::SETGID)?;
    if count as usize > MAX_GROUPS {
        return Err(Error::INVAL);
    }
    let mut groups = Vec::collect(core::iter::repeat_n(0u32, count as usize))?;
    task.read_bytes(from, groups.as_mut_bytes())?;
    task.shim.peers.proc.set_groups(&task.as_thread(), groups.as_bytes().into())
}

pub fn prlimit64(
    task: &mut Task,
    pid: Pid,
    resource: u32,
    new: UserAddr,
    old: UserAddr,
) -> Result<()> {
    let new = task.read_optional(new)?.map(|[soft, hard]: [u64; 2]| Limit { soft, hard });
    let (cx, pid) = (task.as_thread(), or_caller(task, pid));
    let is_own = pid == task.tid || pid == task.process.pid;
    let family =
        if is_own { task.shim.household(&cx, &task.process) } else { task.shim.family(&cx) };
    let previous = family.limit(pid, Resource(resource), new)?;
    drop(family);
    task.write_optional(old, &[previous.soft, previous.hard])
}

pub fn getrlimit(task: &mut Task, resource: u32, into: UserAddr) -> Result<()> {
    prlimit64(task, Pid::NONE, resource, UserAddr::NULL, into.required()?)
}

pub fn setrlimit(task: &mut Task, resource: u32, from: UserAddr) -> Result<()> {
    prlimit64(task, Pid::NONE, resource, from.required()?, UserAddr::NULL)
}
