//! A thread's capabilities.

use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use mortise_interfaces::processes::{Pid, PrivilegeChange, PrivilegeSets, Privileges};
use mortise_service::{Error, Result};
use zerocopy::IntoBytes;

/// The low and the high halves of the effective, permitted and inheritable sets.
type Halves = [[u32; 3]; 2];

impl Task {
    pub(super) fn change_privileges(&mut self, change: PrivilegeChange) -> Result<()> {
        let credentials = self.shim.peers.proc.change_privileges(&self.as_thread(), change)?;
        self.set_credentials(credentials);
        Ok(())
    }
}

/// How many halves the version in `header` has. One that is unknown is replaced with the latest.
fn halves(task: &Task, header: UserAddr) -> Result<usize> {
    match task.read(header)? {
        linux::_LINUX_CAPABILITY_VERSION_1 => Ok(1),
        linux::_LINUX_CAPABILITY_VERSION_2 | linux::_LINUX_CAPABILITY_VERSION_3 => Ok(2),
        _ => task.write(header, &linux::_LINUX_CAPABILITY_VERSION_3).and(Err(Error::INVAL)),
    }
}

fn subject(task: &Task, header: UserAddr) -> Result<Pid> {
    let [_, tid]: [u32; 2] = task.read(header)?;
    Ok(if tid == 0 { task.tid } else { Pid(tid) })
}

pub fn capget(task: &mut Task, header: UserAddr, into: UserAddr) -> Result<()> {
    let count = match halves(task, header) {
        Ok(_) | Err(Error::INVAL) if into.is_null() => return Ok(()),
        count => count?,
    };
    let tid = subject(task, header)?;
    if tid.0.cast_signed() < 0 {
        return Err(Error::INVAL);
    }
    let sets = task.shim.peers.proc.describe(&task.cx, tid)?.credentials.privileges;
    let sets = [sets.effective, sets.permitted, sets.inheritable];
    let all: Halves = [0, 32].map(|shift| sets.map(|set| (set.bits() >> shift) as u32));
    task.write_bytes(into, all[..count].as_bytes())
}

pub fn capset(task: &mut Task, header: UserAddr, from: UserAddr) -> Result<()> {
    let (count, mut all) = (halves(task, header)?, Halves::default());
    if subject(task, header)? != task.tid {
        return Err(Error::PERM);
    }
    task.read_bytes(from, all[..count].as_mut_bytes())?;
    let [effective, permitted, inheritable] = [0, 1, 2].map(|set| {
        Privileges::from_bits_truncate(u64::from(all[1][set]) << 32 | u64::from(all[0][set]))
    });
    task.change_privileges(PrivilegeChange::Sets(PrivilegeSets {
        effective,
        permitted,
        inheritable,
    }))
}
