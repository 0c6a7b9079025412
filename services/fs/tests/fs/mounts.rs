//! Mounts, their flags and their options.

use crate::process::{CREATE, Process};
use mortise_interfaces::files::*;
use mortise_service::Error;
use proptest::prelude::*;

const PLAIN: MountFlags = MountFlags::empty();

#[test]
fn a_mount_hides_its_point_until_it_ends() {
    let process = Process::boot();
    ["a", "a/mnt"].iter().for_each(|path| process.mkdir(path).unwrap());
    process.put("a/mnt/file", "below").unwrap();
    for layer in ["first", "second"] {
        process.mount("tmpfs", "a/mnt", PLAIN, "").unwrap();
        process.put("a/mnt/file", layer).unwrap();
    }
    assert_eq!(process.get("a/mnt/../mnt/file").unwrap(), "second");
    assert_eq!(process.rmdir("a/mnt"), Err(Error::BUSY));
    assert_eq!(process.rename("a/mnt", "b", Collision::Replace), Err(Error::BUSY));
    assert_eq!(process.rename("a/mnt/file", "file", Collision::Replace), Err(Error::XDEV));
    assert_eq!(process.link("a/mnt/file", "file"), Err(Error::XDEV));
    for layer in ["first", "below"] {
        process.unmount("a/mnt", Unmount::IfIdle).unwrap();
        assert_eq!(process.get("a/mnt/file").unwrap(), layer);
    }
    assert_eq!(process.unmount("a/mnt", Unmount::IfIdle), Err(Error::INVAL));
    assert_eq!(process.frames(), 1);
}

#[test]
fn a_busy_mount_can_only_be_detached_and_ends_with_its_last_user() {
    let process = Process::boot();
    process.mount("tmpfs", "/mnt", PLAIN, "").unwrap();
    process.mount("tmpfs", "/mnt/inner", PLAIN, "").unwrap();
    assert_eq!(process.unmount("/mnt", Unmount::IfIdle), Err(Error::BUSY));
    process.put("/mnt/file", "outer").unwrap();
    process.put("/mnt/inner/file", "inner").unwrap();
    let user = process.working_in("/mnt/inner");
    assert_eq!(user.cwd().unwrap(), "/mnt/inner");
    assert_eq!(process.unmount("/mnt/inner", Unmount::IfIdle), Err(Error::BUSY));
    process.unmount("/mnt", Unmount::Detach).unwrap();
    assert_eq!((user.get("../file").unwrap(), process.frames()), ("inner".into(), 1));
    process.close(user.view.start);
    assert_eq!((process.rmdir("/mnt"), process.frames()), (Ok(()), 0));
}

#[test]
fn flags_forbid_what_they_name() {
    let process = Process::boot();
    process.mount("tmpfs", "/mnt", MountFlags::NO_DEVICES | MountFlags::NO_EXECUTE, "").unwrap();
    let inside = process.working_in("/mnt");
    inside.make("null", FileKind::Character, DeviceNumber { major: 1, minor: 3 }).unwrap();
    inside.make("program", FileKind::Regular, DeviceNumber::default()).unwrap();
    assert_eq!(inside.get("null"), Err(Error::ACCES));
    assert_eq!(inside.open("program", OpenFlags::EXECUTE), Err(Error::ACCES));

    let freeze = || process.fs.remount(&process.cx, inside.view.start, MountFlags::READ_ONLY, b"");
    let writer = inside.open("file", CREATE).unwrap();
    assert_eq!(freeze(), Err(Error::BUSY));
    process.close(writer);
    freeze().unwrap();
    let changes = [
        inside.put("file", ""),
        inside.mkdir("new"),
        inside.unlink("file"),
        inside.change("file", Change::Mode(0)),
    ];
    assert_eq!(changes, [Err(Error::ROFS); 4]);
    assert_eq!(inside.open("null", OpenFlags::WRITE).err(), None);
}

#[test]
fn options_set_limits_and_the_table_shows_them() {
    let process = Process::boot();
    process.mount("proc", "/proc", MountFlags::NO_SET_ID, "").unwrap();
    process.mount("tmpfs", "/a b", PLAIN, "size=1m,nr_inodes=2,mode=750,uid=4").unwrap();
    let root = process.stat("/a b").unwrap();
    assert_eq!((root.mode, root.user), (0o750, 4));
    assert_eq!((process.mkdir("/a b/1"), process.mkdir("/a b/2")), (Ok(()), Err(Error::NOSPC)));
    assert_eq!(
        process.get("/proc/mounts").unwrap().lines().collect::<Vec<_>>(),
        [
            "rootfs / tmpfs rw,relatime,size=131072k,nr_inodes=32768 0 0",
            "proc /proc proc rw,nosuid,relatime 0 0",
            "tmpfs /a\\040b tmpfs rw,relatime,size=1024k,nr_inodes=2 0 0",
        ]
    );
    assert_eq!(process.mount("ext4", "/mnt", PLAIN, ""), Err(Error::NODEV));
    for wrong in ["size", "size=1x", "size=99999999999999g", "mode=9", "colour=red"] {
        assert_eq!(process.mount("tmpfs", "/mnt", PLAIN, wrong), Err(Error::INVAL), "{wrong}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    #[test]
    fn a_size_is_rounded_up_to_pages_or_refused(number in any::<u64>(), cut in 0..64u32, unit in 0..4usize) {
        let (process, number): (_, u64) = (Process::boot(), number >> cut);
        let options = format!("size={number}{}", ["", "k", "M", "g"][unit]);
        let mounted = process.mount("tmpfs", "/mnt", PLAIN, &options);
        let expected = number.checked_mul(1 << (10 * unit)).map(|bytes| bytes.div_ceil(4096));
        prop_assert_eq!(mounted.map(|()| process.usage("/mnt").pages), expected.ok_or(Error::INVAL));
    }
}
