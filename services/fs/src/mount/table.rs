//! The mounts as text, in the two forms of `/proc`.

use super::{Mount, Mounts};
use crate::location::Location;
use core::fmt::Write;
use core::sync::atomic::Ordering::SeqCst;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{DeviceNumber, MountFlags};
use mortise_service::{Context, Result};

impl Mounts {
    /// Has `line` describe each mount that can be reached from `root`, given its path.
    fn describe(
        &self,
        cx: &Context,
        root: &Location,
        line: impl Fn(&mut Vec<u8>, &Arc<Mount>, &[u8]) -> Result<()>,
    ) -> Result<Vec<u8>> {
        let _changes = self.changes.lock(cx);
        let mut mounts = Mount::family(cx, self.root.clone())?;
        mounts.sort_unstable_by_key(|mount| mount.serial);
        let mut text = Vec::new();
        for mount in &mounts {
            let route = Location::root_of(mount.clone()).route_from(cx, root)?;
            if route.reachable {
                line(&mut text, mount, &route.text)?;
            }
        }
        Ok(text)
    }

    /// The text of `/proc/mounts`, for a reader whose root is `root`.
    pub fn table(&self, cx: &Context, root: &Location) -> Result<Vec<u8>> {
        self.describe(cx, root, |text, mount, path| {
            let volume = mount.tree.volume();
            append_field(text, &mount.source)?;
            append_field(text, path)?;
            append_field(text, volume.kind_name())?;
            append_flags(text, mount.flags())?;
            volume.write_options(text)?;
            Ok(text.write_str(" 0 0\n")?)
        })
    }

    /// The same for `mountinfo`.
    pub fn info(&self, cx: &Context, root: &Location) -> Result<Vec<u8>> {
        self.describe(cx, root, |text, mount, path| {
            let volume = mount.tree.volume();
            let parent = mount.point(cx).map_or(mount.serial, |point| point.mount.serial);
            let DeviceNumber { major, minor } = volume.number;
            write!(text, "{} {parent} {major}:{minor} ", mount.serial)?;
            // Through a mount of the whole volume, what this one shows has its path there.
            let whole = Location::root_of(Mount::new(
                mount.tree.clone(),
                None,
                0,
                b"",
                MountFlags::empty(),
            )?);
            append_field(text, &whole.beside(mount.root.clone()).route_from(cx, &whole)?.text)?;
            append_field(text, path)?;
            append_flags(text, mount.flags())?;
            text.write_str(if mount.unbindable.load(SeqCst) { " unbindable - " } else { " - " })?;
            append_field(text, volume.kind_name())?;
            append_field(text, &mount.source)?;
            let frozen = volume.disk.as_ref().is_some_and(|disk| !disk.is_writable());
            text.write_str(if frozen { "ro" } else { "rw" })?;
            volume.write_options(text)?;
            Ok(text.push(b'\n')?)
        })
    }
}

fn append_flags(text: &mut Vec<u8>, flags: MountFlags) -> core::fmt::Result {
    const WORDS: [(MountFlags, &str); 3] = [
        (MountFlags::NO_SET_ID, ",nosuid"),
        (MountFlags::NO_DEVICES, ",nodev"),
        (MountFlags::NO_EXECUTE, ",noexec"),
    ];
    text.write_str(if flags.contains(MountFlags::READ_ONLY) { "ro" } else { "rw" })?;
    for (_, word) in WORDS.iter().filter(|(flag, _)| flags.contains(*flag)) {
        text.write_str(word)?;
    }
    text.write_str(",relatime")
}

/// Appends a field and a space, escaped as `getmntent` expects.
fn append_field(text: &mut Vec<u8>, field: &[u8]) -> Result<()> {
    for &byte in if field.is_empty() { b"none" } else { field } {
        match byte {
            b' ' | b'\t' | b'\n' | b'\\' => write!(text, "\\{byte:03o}")?,
            _ => text.push(byte)?,
        }
    }
    Ok(text.push(b' ')?)
}
