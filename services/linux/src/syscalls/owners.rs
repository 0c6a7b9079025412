//! The commands of `fcntl` that choose whom a file signals, and with what.

use crate::descriptor::OpenFile;
use crate::events::Target;
use crate::signal::Signal;
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use mortise_interfaces::processes::Pid;
use mortise_service::{Error, Result};

/// Serves `command`, if it is one of these.
pub fn control(task: &Task, file: &OpenFile, command: u32, word: u64) -> Option<Result<u64>> {
    let (address, number) = (UserAddr(word), word as i32);
    let owner = || *file.owner().lock(&task.cx);
    let done = match command {
        linux::F_GETSIG => return Some(Ok(owner().signal.map_or(0, Signal::number).into())),
        linux::F_GETOWN => {
            let (kind, id) = describe(task, owner().target);
            return Some(Ok(if kind == linux::F_OWNER_PGRP {
                u64::from(id).wrapping_neg()
            } else {
                id.into()
            }));
        }
        linux::F_GETOWN_EX => {
            task.write(address, &<[u32; 2]>::from(describe(task, owner().target)))
        }
        linux::F_SETOWN => match number {
            i32::MIN => Err(Error::INVAL),
            -0x7fff_ffff..0 => set_target(task, file, [linux::F_OWNER_PGRP, number.unsigned_abs()]),
            0.. => set_target(task, file, [linux::F_OWNER_PID, number.unsigned_abs()]),
        },
        linux::F_SETOWN_EX => task.read(address).and_then(|new| set_target(task, file, new)),
        linux::F_SETSIG => {
            let signal = Signal::optional(word as u32);
            signal.map(|signal| file.owner().lock(&task.cx).signal = signal)
        }
        _ => return None,
    };
    Some(done.map(|()| 0))
}

/// The fields of `struct f_owner_ex`. A target that is no more has the id zero.
fn describe(task: &Task, target: Target) -> (u32, u32) {
    let (kind, Pid(id)) = match target {
        Target::Thread(tid) => (linux::F_OWNER_TID, tid),
        Target::Process(pid) => (linux::F_OWNER_PID, pid),
        Target::Group(group) => (linux::F_OWNER_PGRP, group),
    };
    (kind, if exists(task, target) { id } else { 0 })
}

fn set_target(task: &Task, file: &OpenFile, [kind, id]: [u32; 2]) -> Result<()> {
    let target = match kind {
        linux::F_OWNER_TID => Target::Thread(Pid(id)),
        linux::F_OWNER_PID => Target::Process(Pid(id)),
        linux::F_OWNER_PGRP => Target::Group(Pid(id)),
        _ => return Err(Error::INVAL),
    };
    // Any id that is in use will do, as for a group that is yet to be made.
    if id != 0 && !exists(task, target) && !exists(task, Target::Thread(Pid(id))) {
        return Err(Error::SRCH);
    }
    let mut owner = file.owner().lock(&task.cx);
    owner.target = target;
    owner.users = [task.credentials.user.real, task.credentials.user.effective];
    Ok(())
}

fn exists(task: &Task, target: Target) -> bool {
    let family = task.shim.family(&task.cx);
    family.all().any(|process| target.includes(&family, &process))
}
