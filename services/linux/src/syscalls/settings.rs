//! The odd settings of a thread and of its process.

use crate::process::{NAME_BYTES, Name};
use crate::signal::Signal;
use crate::task::Task;
use crate::user::UserAddr;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::prctl as linux;
use mortise_interfaces::network::CHOOSE_STACK;
use mortise_interfaces::processes::{Credentials, PrivilegeChange, Privileges, SecureBits};
use mortise_service::{Error, Result};

/// The capability numbered `number`.
fn privilege(number: u64) -> Result<Privileges> {
    let bit = u32::try_from(number).ok().and_then(|number| 1u64.checked_shl(number));
    bit.and_then(Privileges::from_bits).ok_or(Error::INVAL)
}

fn set_name(task: &Task, from: UserAddr) -> Result<()> {
    let mut buffer = [0; NAME_BYTES];
    let length = match task.read_path(from, &mut buffer) {
        Err(Error::NAMETOOLONG) => NAME_BYTES,
        read => read?.len(),
    };
    task.with_thread(|thread| thread.name = Name::new(&buffer[..length]));
    Ok(())
}

pub fn prctl(
    task: &mut Task,
    option: u32,
    first: u64,
    second: u64,
    third: u64,
    fourth: u64,
) -> Result<u64> {
    let (process, address) = (&*task.process, UserAddr(first));
    match (option, first) {
        (linux::PR_SET_NAME, _) => set_name(task, address)?,
        (linux::PR_GET_NAME, _) => {
            let (text, mut buffer) = (task.with_thread(|thread| thread.name), [0; NAME_BYTES + 1]);
            buffer[..text.len()].copy_from_slice(&text);
            task.write(address, &buffer)?;
        }
        (linux::PR_SET_PDEATHSIG, 0..=0xff) => {
            process.bereavement_signal.set(Signal::optional(first as u32)?)
        }
        (linux::PR_GET_PDEATHSIG, _) => {
            task.write(
                address,
                &u32::from(process.bereavement_signal.get().map_or(0, Signal::number)),
            )?;
        }
        (linux::PR_SET_DUMPABLE, 0 | 1) => process.is_dumpable.store(first == 1, Relaxed),
        (linux::PR_GET_DUMPABLE, _) => return Ok(process.is_dumpable.load(Relaxed).into()),
        (linux::PR_SET_CHILD_SUBREAPER, _) => {
            let _family = task.shim.family(&task.cx);
            task.shim.peers.proc.set_adopting(&task.cx, first != 0)?;
            process.adopts.store(first != 0, Relaxed);
        }
        (linux::PR_GET_CHILD_SUBREAPER, _) => {
            task.write(address, &u32::from(process.adopts.load(Relaxed)))?
        }
        (linux::PR_GET_TID_ADDRESS, _) => task.write(address, &task.clear_tid)?,
        (linux::PR_SET_TIMERSLACK, 0) => task.timer_slack_ns = task.default_timer_slack_ns,
        (linux::PR_SET_TIMERSLACK, _) => task.timer_slack_ns = first,
        (linux::PR_GET_TIMERSLACK, _) => return Ok(task.timer_slack_ns),
        (CHOOSE_STACK, _) => task.choose_stack(first)?,
        _ => return control_privileges(task, option, [first, second, third, fourth]),
    }
    Ok(0)
}

fn control_privileges(task: &mut Task, option: u32, arguments: [u64; 4]) -> Result<u64> {
    let Credentials { bounding, ambient, secure_bits, gains_nothing, .. } = task.credentials;
    let change = match (option, arguments) {
        (linux::PR_GET_KEEPCAPS, _) => return Ok(secure_bits.contains(SecureBits::KEEP).into()),
        (linux::PR_SET_KEEPCAPS, [keeps @ (0 | 1), ..]) => PrivilegeChange::Keep(keeps == 1),
        (linux::PR_GET_SECUREBITS, _) => return Ok(secure_bits.bits().into()),
        (linux::PR_SET_SECUREBITS, [bits, ..]) => PrivilegeChange::Secure(
            SecureBits::from_bits_retain(bits.try_into().map_err(|_| Error::PERM)?),
        ),
        (linux::PR_CAPBSET_READ, [number, ..]) => {
            return Ok(bounding.contains(privilege(number)?).into());
        }
        (linux::PR_CAPBSET_DROP, [number, ..]) => PrivilegeChange::Unbound(privilege(number)?),
        (linux::PR_GET_NO_NEW_PRIVS, [0, 0, 0, 0]) => return Ok(gains_nothing.into()),
        (linux::PR_SET_NO_NEW_PRIVS, [1, 0, 0, 0]) => PrivilegeChange::GainNothing,
        (linux::PR_CAP_AMBIENT, [request @ 0..=0xff, number, 0, 0]) => match request as u32 {
            linux::PR_CAP_AMBIENT_IS_SET => return Ok(ambient.contains(privilege(number)?).into()),
            linux::PR_CAP_AMBIENT_RAISE => PrivilegeChange::RaiseAmbient(privilege(number)?),
            linux::PR_CAP_AMBIENT_LOWER => PrivilegeChange::LowerAmbient(privilege(number)?),
            linux::PR_CAP_AMBIENT_CLEAR_ALL if number == 0 => {
                PrivilegeChange::LowerAmbient(Privileges::all())
            }
            _ => return Err(Error::INVAL),
        },
        _ => return Err(Error::INVAL),
    };
    task.change_privileges(change).map(|()| 0)
}

/// Linux keeps any value, and all ones only asks.
pub fn personality(task: &mut Task, new: u32) -> Result<u32> {
    let old = task.personality;
    if new != u32::MAX {
        task.personality = new;
    }
    Ok(old)
}

#[cfg(target_arch = "x86_64")]
pub fn arch_prctl(task: &mut Task, option: u32, address: UserAddr) -> Result<()> {
    const ARCH_GET_FS: u32 = 0x1003;
    match option {
        linux_raw_sys::general::ARCH_SET_FS => {
            task.shim.peers.programs.set_thread_pointer(address.0)
        }
        ARCH_GET_FS => task.write(address, &task.shim.peers.programs.thread_pointer()),
        _ => Err(Error::INVAL),
    }
}
