//! The tree of `/dev`, and the devices that are simple enough for `fs` to serve.

use crate::entry::Entry;
use crate::file::Data;
use crate::node::{Attributes, Role};
use mortise_fallible::Arc;
use mortise_interfaces::files::{DeviceNumber, FileKind};
use mortise_service::{Context, Result};

/// Each device's name, major and minor number, and mode.
const DEVICES: [(&str, u32, u32, u16); 9] = [
    ("null", 1, 3, 0o666),
    ("zero", 1, 5, 0o666),
    ("full", 1, 7, 0o666),
    ("random", 1, 8, 0o666),
    ("urandom", 1, 9, 0o666),
    ("tty", 5, 0, 0o666),
    ("console", 5, 1, 0o600),
    ("ptmx", 5, 2, 0o666),
    if cfg!(target_arch = "aarch64") {
        ("ttyAMA0", 204, 64, 0o600)
    } else {
        ("ttyS0", 4, 64, 0o600)
    },
];

pub fn populate(cx: &Context, root: &Arc<Entry>) -> Result<()> {
    let now = cx.date().into();
    for (name, major, minor, mode) in DEVICES {
        let attributes = Attributes::new(FileKind::Character, mode, now);
        let role = Role::Device(DeviceNumber { major, minor });
        Entry::populate(cx, root, name.as_bytes(), attributes, role)?;
    }
    Ok(())
}

/// What `fs` has to do with the character device `number`.
pub fn data_of(number: DeviceNumber) -> Data {
    if (number.major, number.minor) == (1, 5) { Data::Zero } else { Data::Elsewhere }
}
