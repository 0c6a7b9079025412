//! Large directories, their indexes, and listings that run while they change.

use crate::image::Image;
use crate::rig::Rig;
use mortise_interfaces::files::FileKind;
use mortise_interfaces::volumes::{Inode, Volumes};
use mortise_service::Error;
use std::collections::BTreeSet;

fn link(rig: &Rig, directory: Inode, name: &str, file: Inode) {
    rig.ext4.link(&rig.cx, directory, name.as_bytes(), file).unwrap();
}

#[test]
fn every_hash_agrees_with_e2fsprogs() {
    let blank = Image::format(4, "-t ext4 -b 1024");
    for hash in ["legacy", "half_md4", "tea"] {
        for signedness in [1, 2] {
            let rig = Rig::mount(
                blank.edited(&format!("ssv def_hash_version {hash}\nssv flags {signedness}")),
            );
            let file = rig.file("f", b"");
            let names: Vec<_> = (0..250).map(|n| format!("{n}{}", "ü".repeat(n / 2))).collect();
            names.iter().for_each(|name| link(&rig, rig.root, name, file));
            let image = rig.unmount();
            image.assert_consistent();
            assert!(image.inspect("htree /").contains("Root node dump"));

            let rig = Rig::mount(image.after_e2fsck(&["-fyD"]).0);
            assert!(names.iter().all(|name| rig.look_up(rig.root, name).is_ok()), "{hash}");
        }
    }
}

#[test]
fn a_name_among_a_hundred_thousand_is_found_in_a_few_reads() {
    let rig = Rig::format(32, "-t ext4 -b 1024");
    let files = [rig.file("a", b""), rig.file("b", b"")];
    let directory = rig.make(rig.root, "d", FileKind::Directory).unwrap();
    (0..100_000).for_each(|n| link(&rig, directory, &format!("name{n}"), files[n % 2]));
    assert_eq!(rig.names(directory).unwrap().len(), 100_000);
    let image = rig.unmount();
    image.assert_consistent();

    let rig = Rig::mount(image);
    let directory = rig.look_up(rig.root, "d").unwrap().inode;
    let reads = rig.disk.0.lock().unwrap().reads;
    assert_eq!(rig.look_up(directory, "name77777").unwrap().inode.number, files[1].number);
    assert!(rig.disk.0.lock().unwrap().reads - reads <= 6);
    assert_eq!(rig.look_up(directory, "name100000"), Err(Error::NOENT));
}

#[test]
fn an_index_has_a_third_level_only_with_large_dir() {
    for (options, expected) in [("", Err(Error::NOSPC)), ("-O large_dir", Ok(()))] {
        let rig = Rig::format(40, &format!("-t ext4 -b 1024 {options}"));
        let file = rig.file("f", b"");
        let name = |n| format!("{n:0250}");
        let result = (0..36_000)
            .try_for_each(|n| rig.ext4.link(&rig.cx, rig.root, name(n).as_bytes(), file));
        assert_eq!(result, expected);
        assert_eq!(rig.names(rig.root).unwrap().len(), rig.attributes(file).links as usize);
        rig.unmount().assert_consistent();
    }
}

#[test]
fn a_name_that_stays_is_listed_once_while_others_come_and_go() {
    for options in ["-t ext4 -b 1024", "-t ext2 -b 1024 -O ^dir_index"] {
        let rig = Rig::format(8, options);
        let file = rig.file("f", b"");
        let directory = rig.make(rig.root, "d", FileKind::Directory).unwrap();
        let stable: BTreeSet<_> = (0..40).map(|n| format!("stable{n}")).collect();
        stable.iter().for_each(|name| link(&rig, directory, name, file));
        let (mut position, mut seen) = (0, BTreeSet::new());
        for round in 0.. {
            let names = rig.list_some(directory, &mut position, 100).unwrap();
            if names.is_empty() {
                break;
            }
            for name in names {
                if name.starts_with("passing") {
                    rig.delete(directory, &name).unwrap();
                }
                assert!(seen.insert(name));
            }
            if round < 20 {
                (0..30).for_each(|n| link(&rig, directory, &format!("passing{round}-{n}"), file));
            }
        }
        assert!(stable.is_subset(&seen) && seen.contains(".") && seen.contains(".."));
        assert_eq!(rig.list_some(directory, &mut 0, 16), Err(Error::INVAL));
    }
}

#[test]
fn names_are_refused_with_linuxs_errors() {
    let rig = Rig::format(4, "-t ext4");
    let file = rig.file("f", b"");
    let directory = rig.make(rig.root, "d", FileKind::Directory).unwrap();
    let make = |parent, name: &str| rig.make(parent, name, FileKind::Regular).err();
    assert_eq!(make(rig.root, "f"), Some(Error::EXIST));
    assert_eq!(make(file, "x"), Some(Error::NOTDIR));
    assert_eq!(make(rig.root, "a/b"), Some(Error::INVAL));
    assert_eq!(make(rig.root, &"x".repeat(256)), Some(Error::NAMETOOLONG));
    assert_eq!(make(rig.root, &"x".repeat(255)), None);
    assert_eq!(rig.ext4.link(&rig.cx, rig.root, b"e", directory), Err(Error::PERM));
    let removal = mortise_interfaces::files::Removal::Directory;
    rig.ext4.remove(&rig.cx, rig.root, b"d", removal).unwrap();
    assert_eq!(make(directory, "x"), Some(Error::NOENT));
    rig.unmount().assert_consistent();
}
