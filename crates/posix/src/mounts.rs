//! Mounting, as far as init needs it: no binds, moves or lazy unmounts. A source that is an
//! absolute path is a disk.

use crate::link::{CX, FS};
use crate::paths::Path;
use linux_raw_sys::general::MS_REMOUNT;
use mortise_interfaces::files::{Lookup, MountFlags, OpenFlags, Unmount};
use mortise_service::{Error, Result};

pub fn mount(source: &[u8], point: &[u8], kind: &[u8], flags: u32, options: &[u8]) -> Result<()> {
    let restrictions = u8::try_from(flags & !MS_REMOUNT).ok().and_then(MountFlags::from_bits);
    let restrictions = restrictions.ok_or(Error::INVAL)?;
    let open = |path| Path::plain(path).place(Lookup::FOLLOW, OpenFlags::empty());
    let point = open(point)?;
    if flags & MS_REMOUNT != 0 {
        FS.remount(CX, point.node()?, restrictions, options)
    } else if source.starts_with(b"/") {
        let device = open(source)?;
        FS.mount_disk(CX, point.node()?, source, kind, device.node()?, restrictions, options)
    } else {
        FS.mount(CX, point.node()?, source, kind, restrictions, options)
    }
}

pub fn unmount(path: Path, flags: u32) -> Result<()> {
    if flags != 0 {
        return Err(Error::INVAL);
    }
    path.walk(|view| FS.unmount(CX, view, path.text, Lookup::FOLLOW, Unmount::IfIdle))
}
