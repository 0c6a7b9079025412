//! The root, the disks, and the file systems and links that programs take for granted.
//!
//! Assumes that `/dev` is mounted in the first root.

use crate::{Context, Result, allow, unpack::unpack};
use alloc::{ffi::CString, format, vec::Vec};
use core::{ffi::CStr, time::Duration};
use mortise_guest::{Errno, Fd, fs, linux, time};
use mortise_init::Storage;

/// Most of Linux's drivers find their disks in the background.
const DISK_PATIENCE: Duration = Duration::from_secs(10);
const DISK_POLL: Duration = Duration::from_millis(10);

pub fn mount_all(storage: &Storage) -> Result<()> {
    let additions = storage.root.as_deref().map(change_root).transpose()?;
    mount(c"proc", c"/proc").to("mount /proc")?;
    mount(c"tmpfs", c"/dev/shm").to("mount /dev/shm")?;
    if !storage.keep_tmp {
        mount(c"tmpfs", c"/tmp").to("mount /tmp")?;
    }
    // A kernel may be built without these three.
    let system = mount(c"sysfs", c"/sys").and_then(|()| mount(c"cgroup2", c"/sys/fs/cgroup"));
    allow(Errno::ENODEV, system).to("mount /sys and /sys/fs/cgroup")?;
    allow(Errno::ENODEV, mount(c"devpts", c"/dev/pts")).to("mount /dev/pts")?;
    for (target, path) in [
        (c"/proc/self/fd", c"/dev/fd"),
        (c"/proc/self/fd/0", c"/dev/stdin"),
        (c"/proc/self/fd/1", c"/dev/stdout"),
        (c"/proc/self/fd/2", c"/dev/stderr"),
    ] {
        allow(Errno::EEXIST, fs::symlink(target, path)).to("make a link in /dev")?;
    }
    additions.map_or(Ok(()), unpack)?;
    if let Some(device) = &storage.data {
        let kind = if storage.data_is_fat { c"vfat" } else { c"ext4" };
        mount_disk(device, kind, c"/data").to(&format!("mount {device:?} on /data"))?;
    }
    Ok(())
}

/// Leaves every disk clean, but for a root whose changes nobody keeps. Assumes that no other
/// process is left. The command may have mounted or unmounted anything, so the kernel is asked.
pub fn unmount_disks(storage: &Storage) -> Result<()> {
    let open = || fs::open(c"/proc/mounts", linux::O_CLOEXEC);
    let table = open().or_else(|_| mount(c"proc", c"/proc").and_then(|()| open()));
    let table = table.and_then(Fd::read_to_end).to("list the mounts")?;
    let disks: Vec<_> = table.split(|&byte| byte == b'\n').filter_map(disk_mount_point).collect();
    if !disks.is_empty() {
        fs::sync();
    }
    disks.iter().rev().try_for_each(|point| {
        // One that has another mount inside it is busy, and is as clean once it is read-only.
        let result = fs::unmount(point).or_else(|_| fs::make_read_only(point));
        result.to(&format!("unmount {point:?}"))
    })?;
    if storage.root_persists {
        fs::sync();
        fs::make_read_only(c"/").to("make the root read-only")?;
    }
    Ok(())
}

fn disk_mount_point(line: &[u8]) -> Option<CString> {
    let mut fields = line.split(|&byte| byte == b' ');
    let (source, point) = (fields.next()?, fields.next()?);
    if point == b"/" || !source.starts_with(b"/dev/") {
        return None;
    }
    // Each backslash starts a byte in three octal digits.
    let mut parts = point.split(|&byte| byte == b'\\');
    let mut point = parts.next()?.to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(3)?;
        point.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
        point.extend(rest);
    }
    CString::new(point).ok()
}

/// Returns the archive of additions, whose memory is freed when it is closed.
fn change_root(device: &CStr) -> Result<Fd> {
    let additions = fs::open(Storage::ADDITIONS, linux::O_CLOEXEC).to("open its additions")?;
    fs::remove(Storage::ADDITIONS).to("remove its additions")?;
    mount_disk(device, c"ext4", c"/mnt").to(&format!("mount {device:?} as the root"))?;
    fs::change_root(c"/mnt").to("change root")?;
    mount(c"devtmpfs", c"/dev").to("mount /dev")?;
    Ok(additions)
}

fn mount_disk(device: &CStr, kind: &CStr, path: &CStr) -> mortise_guest::Result<()> {
    allow(Errno::EEXIST, fs::make_directory(path, 0o755))?;
    for _ in 0..DISK_PATIENCE.as_millis() / DISK_POLL.as_millis() {
        match fs::mount(device, kind, path) {
            Err(Errno::ENOENT | Errno::ENXIO) => time::sleep(DISK_POLL)?,
            outcome => return outcome,
        }
    }
    fs::mount(device, kind, path)
}

/// Mounts a file system of a kind that needs no device.
pub fn mount(kind: &CStr, path: &CStr) -> mortise_guest::Result<()> {
    allow(Errno::EEXIST, fs::make_directory(path, 0o755))?;
    fs::mount(kind, kind, path)
}
