//! What a caller's identity allows.

use crate::process::Process;
use mortise_interfaces::files::*;
use mortise_service::Error;

fn owner(user: u32, group: u32) -> Change {
    Change::Owner { user: Some(user), group: Some(group) }
}

#[test]
fn exactly_one_class_of_a_mode_applies() {
    let root = Process::boot();
    root.put("file", "text").unwrap();
    root.change("file", owner(1, 2)).unwrap();
    let readers = |mode| {
        root.change("file", Change::Mode(mode)).unwrap();
        [0, 1, 2, 3].map(|user| root.acting_as(user).get("file").is_ok())
    };
    assert_eq!(readers(0o400), [true, true, false, false]);
    assert_eq!(readers(0o040), [true, false, true, false]);
    assert_eq!(readers(0o004), [true, false, false, true]);
    root.proc.set_groups(&root.cx, 2u32.to_ne_bytes()[..].into()).unwrap();
    assert_eq!(readers(0o040), [true, false, true, true]);
}

#[test]
fn a_directory_must_be_searchable_to_pass_and_writable_to_change() {
    let (root, path) = (Process::boot(), "directory/file");
    let user = root.acting_as(1);
    root.mkdir("directory").unwrap();
    root.put(path, "text").unwrap();
    assert_eq!(user.get(path).unwrap(), "text");
    assert_eq!(user.unlink(path), Err(Error::ACCES));
    assert_eq!(user.mkdir("directory/new"), Err(Error::ACCES));
    root.change("directory", Change::Mode(0o766)).unwrap();
    assert_eq!(user.stat(path), Err(Error::ACCES));
    assert_eq!(user.open("directory", OpenFlags::SEARCH), Err(Error::ACCES));
}

#[test]
fn a_sticky_directory_keeps_users_from_each_others_names() {
    let root = Process::boot();
    root.mount("tmpfs", "/tmp", MountFlags::empty(), "").unwrap();
    let [first, second] = [1, 2].map(|user| root.acting_as(user).working_in("/tmp"));
    first.put("one", "").unwrap();
    second.put("two", "").unwrap();
    assert_eq!(second.unlink("one"), Err(Error::PERM));
    assert_eq!(second.rename("one", "three", Collision::Replace), Err(Error::PERM));
    assert_eq!(second.rename("two", "one", Collision::Replace), Err(Error::PERM));
    assert_eq!((first.unlink("one"), root.unlink("/tmp/two")), (Ok(()), Ok(())));
}

#[test]
fn attributes_are_the_owners_to_change_and_files_are_roots_to_give() {
    let root = Process::boot();
    let (own, other) = (root.acting_as(1), root.acting_as(2));
    root.put("file", "").unwrap();
    root.change("file", owner(1, 7)).unwrap();
    assert_eq!(other.change("file", Change::Mode(0o777)), Err(Error::PERM));
    assert_eq!(own.change("file", owner(2, 7)), Err(Error::PERM));
    assert_eq!(own.change("file", owner(1, 2)), Err(Error::PERM));
    assert_eq!(own.change("file", owner(1, 1)), Ok(()));
    let times = |time| Change::Times { accessed: time, modified: time };
    assert_eq!(other.change("file", times(NewTime::Now)), Err(Error::ACCES));
    own.change("file", Change::Mode(0o666)).unwrap();
    assert_eq!(other.change("file", times(NewTime::Now)), Ok(()));
    assert_eq!(other.change("file", times(NewTime::At(Timestamp::default()))), Err(Error::PERM));
}

#[test]
fn set_id_bits_are_inherited_by_directories_and_lost_to_writes() {
    let root = Process::boot();
    let user = root.acting_as(1);
    root.mkdir("shared").unwrap();
    root.change("shared", owner(0, 9)).unwrap();
    root.change("shared", Change::Mode(0o2777)).unwrap();
    user.mkdir("shared/inner").unwrap();
    let inner = root.stat("shared/inner").unwrap();
    assert_eq!((inner.user, inner.group, inner.mode), (1, 9, 0o2755));
    root.put("program", "").unwrap();
    root.change("program", Change::Mode(0o6777)).unwrap();
    user.put("program", "changed").unwrap();
    assert_eq!(root.stat("program").unwrap().mode, 0o777);
}

#[test]
fn only_root_mounts_and_makes_devices() {
    let root = Process::boot();
    root.change("/", Change::Mode(0o777)).unwrap();
    let (user, null) = (root.acting_as(1), DeviceNumber { major: 1, minor: 3 });
    assert_eq!(user.mount("tmpfs", "/mnt", MountFlags::empty(), ""), Err(Error::PERM));
    assert_eq!(user.make("null", FileKind::Character, null), Err(Error::PERM));
    assert_eq!(root.make("null", FileKind::Character, null), Ok(()));
}
