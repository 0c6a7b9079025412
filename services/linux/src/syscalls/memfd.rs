//! Files that exist only in memory, and their seals.

use crate::descriptor::{Fd, FileRef, Object, OnExec, OpenFile, OpenFlags};
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use mortise_interfaces::files::{MAX_NAME_BYTES, Seals};
use mortise_interfaces::stream::Opened;
use mortise_service::{Error, Result};

const PREFIX: &[u8] = b"memfd:";

pub fn memfd_create(task: &mut Task, name: UserAddr, flags: u32) -> Result<Fd> {
    if flags & !(linux::MFD_CLOEXEC | linux::MFD_ALLOW_SEALING) != 0 {
        return Err(Error::INVAL);
    }
    let mut label = [0; MAX_NAME_BYTES + 1];
    let (prefix, rest) = label.split_at_mut(PREFIX.len());
    prefix.copy_from_slice(PREFIX);
    let length = match task.read_path(name, rest) {
        Err(Error::NAMETOOLONG) => return Err(Error::INVAL),
        name => PREFIX.len() + name?.len(),
    };
    let seals = if flags & linux::MFD_ALLOW_SEALING == 0 { Seals::SEAL } else { Seals::empty() };
    let handle = task.shim.peers.fs.open_memory(&task.cx, &label[..length], seals)?;
    let object = Object::File(Opened { handle, token: None });
    let access = OpenFlags::READ_WRITE | OpenFlags::LARGE;
    let file = FileRef::new(task.shim, &task.cx, object, None, access)?;
    task.install(&file, if flags & linux::MFD_CLOEXEC == 0 { OnExec::Keep } else { OnExec::Close })
}

/// `F_ADD_SEALS` and `F_GET_SEALS`.
pub fn seals(task: &Task, file: &OpenFile, command: u32, argument: u32) -> Result<usize> {
    let Object::File(opened) = file.object() else { return Err(Error::INVAL) };
    let new = (command == linux::F_ADD_SEALS).then_some(Seals::from_bits_retain(argument));
    let all = task.shim.peers.fs.seal(&task.cx, opened.handle, new)?;
    Ok(if new.is_some() { 0 } else { all.bits() as usize })
}
