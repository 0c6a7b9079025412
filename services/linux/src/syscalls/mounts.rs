//! Mounting and unmounting.

use crate::descriptor::{Fd, FileRef};
use crate::paths::PathBuffer;
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use mortise_interfaces::files::{Lookup, MountFlags, OpenFlags, Unmount};
use mortise_interfaces::mounting::{Binding, Extent};
use mortise_service::{Error, Handle, Result};

const PROPAGATION: u32 =
    linux::MS_SHARED | linux::MS_PRIVATE | linux::MS_SLAVE | linux::MS_UNBINDABLE;

/// No mount passes events on, so none can be made shared, and making one a slave changes nothing.
pub fn set_propagation(task: &Task, mount: Handle, extent: Extent, flags: u32) -> Result<()> {
    let binding = match flags & !(linux::MS_REC | linux::MS_SILENT) {
        linux::MS_PRIVATE | linux::MS_SLAVE => Binding::Allowed,
        linux::MS_UNBINDABLE => Binding::Refused,
        _ => return Err(Error::INVAL),
    };
    task.shim.peers.fs.set_binding(&task.cx, mount, extent, binding)
}

/// The device at `source`, if a volume of `kind` is on a disk.
pub fn open_disk(task: &Task, kind: &[u8], source: &[u8]) -> Result<Option<FileRef>> {
    match task.shim.peers.fs.check_kind(&task.cx, kind) == Ok(true) {
        false => Ok(None),
        true if source.is_empty() => Err(Error::INVAL),
        true => task.open_in_fs(Fd::CWD, source, Lookup::FOLLOW, OpenFlags::empty()).map(Some),
    }
}

pub fn mount(
    task: &mut Task,
    source: UserAddr,
    point: UserAddr,
    kind: UserAddr,
    flags: u32,
    options: UserAddr,
) -> Result<()> {
    let (cx, fs) = (&task.cx, task.shim.peers.fs);
    let flags = if flags & linux::MS_MGC_MSK == linux::MS_MGC_VAL {
        flags & !linux::MS_MGC_MSK
    } else {
        flags
    };
    let [mut first, mut second, mut third] = [(); 3].map(|()| PathBuffer::new());
    let point =
        task.open_in_fs(Fd::CWD, first.read(task, point)?, Lookup::FOLLOW, OpenFlags::empty())?;
    let handle = point.node().ok_or(Error::NOTDIR)?;
    let (options, restrictions) =
        (first.read_optional(task, options)?, MountFlags::from_bits_truncate(flags as u8));
    let has = |flag| flags & flag != 0;
    let extent = if has(linux::MS_REC) { Extent::Recursive } else { Extent::Single };
    match (has(linux::MS_REMOUNT), has(linux::MS_BIND)) {
        (true, true) => {
            return fs.restrict(cx, handle, Extent::Single, restrictions, MountFlags::all());
        }
        (true, false) => return fs.remount(cx, handle, restrictions, options),
        (false, false) if has(PROPAGATION) => return set_propagation(task, handle, extent, flags),
        (false, false) if !has(linux::MS_MOVE) => {}
        (false, binds) => {
            let path = Some(second.read_optional(task, source)?).filter(|path| !path.is_empty());
            let file = task.open_in_fs(
                Fd::CWD,
                path.ok_or(Error::INVAL)?,
                Lookup::FOLLOW,
                OpenFlags::empty(),
            )?;
            let source = file.node().ok_or(Error::INVAL)?;
            return if binds {
                fs.bind(cx, source, handle, extent)
            } else {
                fs.relocate(cx, source, handle)
            };
        }
    }
    if kind.is_null() {
        return Err(Error::INVAL);
    }
    let (source, kind) = (second.read_optional(task, source)?, third.read(task, kind)?);
    if let Some(device) = open_disk(task, kind, source)? {
        let device = device.node().ok_or(Error::NOTBLK)?;
        return fs.mount_disk(cx, handle, source, kind, device, restrictions, options);
    }
    // No type has such a name, and the three texts together would not fit a call.
    if kind.len() > usize::from(u8::MAX) {
        return Err(Error::NODEV);
    }
    fs.mount(cx, handle, source, kind, restrictions, options)
}

/// `MNT_FORCE` only matters to volumes that wait for a server.
pub fn umount2(task: &mut Task, path: UserAddr, flags: u32) -> Result<()> {
    if flags & !(linux::MNT_FORCE | linux::MNT_DETACH | linux::UMOUNT_NOFOLLOW) != 0 {
        return Err(Error::INVAL);
    }
    let lookup = if flags & linux::UMOUNT_NOFOLLOW == 0 { Lookup::FOLLOW } else { Lookup::empty() };
    let how = if flags & linux::MNT_DETACH == 0 { Unmount::IfIdle } else { Unmount::Detach };
    let mut buffer = PathBuffer::new();
    let path = buffer.read(task, path)?;
    task.at(Fd::CWD, path, lookup, |fs, view| fs.unmount(&task.cx, view, path, lookup, how))?
        .or(Error::INVAL)
}
