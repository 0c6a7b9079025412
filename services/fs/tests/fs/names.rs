//! Paths, directories and renames.

use crate::process::{CREATE, Process, done};
use mortise_interfaces::files::*;
use mortise_service::Error;
use proptest::prelude::*;
use std::collections::BTreeSet;

#[test]
fn a_path_passes_through_forty_links_and_no_more() {
    let process = Process::boot();
    process.mkdir("0").unwrap();
    process.put("0/file", "found").unwrap();
    for link in 1..=41 {
        process.symlink(&format!("{}/.", link - 1), &link.to_string()).unwrap();
    }
    assert_eq!(process.get("40/file").unwrap(), "found");
    assert_eq!(process.get("41/file"), Err(Error::LOOP));
    assert_eq!(process.stat("41"), Err(Error::LOOP));
    assert_eq!(process.get("21/../20/file"), Err(Error::LOOP));
}

#[test]
fn names_and_paths_have_the_limits_of_linux() {
    let process = Process::boot();
    process.mkdir(&"n".repeat(255)).unwrap();
    assert_eq!(process.mkdir(&"n".repeat(256)), Err(Error::NAMETOOLONG));
    assert_eq!(process.stat(&"n".repeat(256)), Err(Error::NAMETOOLONG));
    assert!(process.stat(&"/".repeat(4095)).is_ok());
    assert_eq!(process.stat(&"/".repeat(4096)), Err(Error::NAMETOOLONG));
    assert_eq!(process.stat(""), Err(Error::NOENT));
}

#[test]
fn nothing_leads_above_the_root_of_a_view() {
    let outer = Process::boot();
    outer.mkdir("jail").unwrap();
    outer.put("file", "outside").unwrap();
    outer.put("jail/file", "inside").unwrap();
    outer.symlink("/../file", "jail/link").unwrap();
    let mut inner = outer.working_in("jail");
    inner.view.root = inner.view.start;
    for path in ["../file", "/../../file", "link"] {
        assert_eq!(inner.get(path).unwrap(), "inside");
    }
    assert_eq!(inner.cwd().unwrap(), "/");
    inner.view.start = outer.view.root;
    assert_eq!(inner.cwd(), Err(Error::NOENT));
}

#[test]
fn a_working_directory_follows_renames_and_takes_no_names_once_removed() {
    let process = Process::boot();
    ["a", "a/b", "c"].iter().for_each(|path| process.mkdir(path).unwrap());
    let inside = process.working_in("a/b");
    process.rename("a/b", "c/d", Collision::Replace).unwrap();
    assert_eq!(inside.cwd().unwrap(), "/c/d");
    assert_eq!(inside.stat(".."), process.stat("c"));
    assert_eq!(["a", "c"].map(|path| process.stat(path).unwrap().links), [2, 3]);
    process.rmdir("c/d").unwrap();
    assert_eq!(inside.cwd(), Err(Error::NOENT));
    assert_eq!(inside.put("file", ""), Err(Error::NOENT));
    assert_eq!(process.stat("c").unwrap().links, 2);
}

#[test]
fn rename_can_refuse_a_taken_name_or_exchange_the_two() {
    let process = Process::boot();
    ["a", "b", "a/directory"].iter().for_each(|path| process.mkdir(path).unwrap());
    process.put("b/file", "text").unwrap();
    assert_eq!(process.rename("b/file", "a/directory", Collision::Refuse), Err(Error::EXIST));
    assert_eq!(process.rename("b/file", "a/free", Collision::Exchange), Err(Error::NOENT));
    assert_eq!(process.rename("b/file", "b", Collision::Exchange), Err(Error::INVAL));
    process.rename("a/directory", "b/file", Collision::Exchange).unwrap();
    assert_eq!(process.get("a/directory").unwrap(), "text");
    assert_eq!(process.working_in("b/file").cwd().unwrap(), "/b/file");
    assert_eq!(["a", "b"].map(|path| process.stat(path).unwrap().links), [2, 3]);
}

#[test]
fn an_exclusive_open_does_not_follow_a_link() {
    let process = Process::boot();
    process.symlink("target", "link").unwrap();
    assert_eq!(process.open("link", CREATE | OpenFlags::EXCLUSIVE), Err(Error::EXIST));
    assert_eq!(process.stat("target"), Err(Error::NOENT));
}

#[test]
fn an_unnamed_file_can_be_named_unless_it_was_made_exclusive() {
    let process = Process::boot();
    let name = |flags, path: &[u8]| {
        let start = process.open("/", OpenFlags::UNNAMED | OpenFlags::WRITE | flags).unwrap();
        process.write_at(start, 0, b"text").unwrap();
        let (view, root) = (View { start, ..process.view }, process.view.root);
        done(process.fs.link(&process.cx, view, b"", Lookup::EMPTY, root, path))
    };
    assert_eq!(name(OpenFlags::empty(), b"named"), Ok(()));
    assert_eq!(name(OpenFlags::EXCLUSIVE, b"refused"), Err(Error::NOENT));
    assert_eq!(process.list("/").unwrap(), ["named"]);
    assert_eq!(process.get("named").unwrap(), "text");
}

#[test]
fn a_deep_tree_is_freed_on_a_small_stack() {
    let body = || {
        let process = Process::boot();
        process.mount("tmpfs", "/mnt", MountFlags::empty(), "").unwrap();
        let free = process.usage("/mnt").free_inodes;
        let dig = || {
            (0..3000).fold(vec![process.working_in("/mnt")], |mut levels, _| {
                let deepest = levels[levels.len() - 1];
                deepest.mkdir("d").unwrap();
                levels.push(deepest.working_in("d"));
                levels
            })
        };
        // The deepest handle is closed last, when it alone holds a chain of removed directories.
        let levels = dig();
        assert_eq!(levels[3000].cwd(), Err(Error::NAMETOOLONG));
        levels[..3000].iter().rev().for_each(|level| level.rmdir("d").unwrap());
        levels.iter().for_each(|level| process.close(level.view.start));
        assert_eq!(process.usage("/mnt").free_inodes, free);

        let levels = dig();
        levels[3000].put("file", "text").unwrap();
        levels.iter().for_each(|level| process.close(level.view.start));
        process.unmount("/mnt", Unmount::IfIdle).unwrap();
        assert_eq!(process.frames(), 0);
    };
    std::thread::Builder::new().stack_size(96 << 10).spawn(body).unwrap().join().unwrap();
}

#[test]
fn a_listing_needs_room_for_one_record_and_loses_none_to_a_fault() {
    let process = Process::boot();
    (0..200).for_each(|number| process.mkdir(&number.to_string()).unwrap());
    let directory = process.open("/", OpenFlags::READ).unwrap();
    assert_eq!(process.list_some(directory, 23), Err(Error::INVAL));
    let list = |reachable| {
        let address = process.machine.program_memory(&vec![0; reachable]);
        process.fs.list(&process.cx, directory, mortise_service::Sink::program(address, 8192))
    };
    assert_eq!(list(10), Err(Error::FAULT));
    let Ok(Listing::Written(bytes @ 1..=1500)) = list(1500) else { panic!("no partial listing") };
    assert_eq!(bytes / 24 + process.list_some(directory, 8192).unwrap().len(), 202);
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    #[test]
    fn a_name_that_stays_is_listed_once_whatever_happens_to_others(
        rounds in prop::collection::vec(prop::collection::vec(0..60u8, 0..12), 25),
    ) {
        let process = Process::boot();
        let mut untouched: BTreeSet<_> = (0..40).map(|number: u8| number.to_string()).collect();
        untouched.iter().for_each(|name| process.mkdir(name).unwrap());
        let directory = process.open("/", OpenFlags::READ).unwrap();
        let mut seen = process.list_some(directory, 72).unwrap();
        for toggled in rounds {
            for name in toggled.iter().map(u8::to_string) {
                process.rmdir(&name).or_else(|_| process.mkdir(&name)).unwrap();
                untouched.remove(&name);
            }
            let batch = process.list_some(directory, 48).unwrap();
            prop_assert!(batch.iter().all(|name| process.stat(name).is_ok()));
            seen.extend(batch);
        }
        let distinct: BTreeSet<_> = seen.iter().cloned().collect();
        prop_assert_eq!(distinct.len(), seen.len());
        prop_assert!(distinct.is_superset(&untouched));
    }
}
