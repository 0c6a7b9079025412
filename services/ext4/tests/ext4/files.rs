//! Contents, space and attributes.

use crate::image::Image;
use crate::rig::{Host, Rig, new_file, noise};
use fastrand::Rng;
use mortise_interfaces::files::{DeviceNumber, FileKind, Timestamp};
use mortise_interfaces::volumes::{Allocation, Expect, NewFile, Region, Update, Volumes};
use mortise_service::{Error, Identity};

#[test]
fn reads_the_tree_that_mke2fs_copied_in() {
    let tree = tempfile::tempdir().unwrap();
    let big = noise(1, 700_001);
    std::fs::write(tree.path().join("big"), &big).unwrap();
    (0..300).for_each(|n| {
        std::fs::write(tree.path().join(format!("small{n}")), format!("{n}")).unwrap()
    });
    std::os::unix::fs::symlink("l".repeat(200), tree.path().join("link")).unwrap();
    for options in ["-t ext4 -b 4096", "-t ext2 -b 1024", "-t ext2 -r 0"] {
        let rig = Rig::format(8, &format!("{options} -d {}", tree.path().display()));
        assert!(rig.contents("big").unwrap() == big);
        assert_eq!(rig.contents("small299").unwrap(), b"299");
        assert_eq!(
            rig.link_target(rig.look_up(rig.root, "link").unwrap().inode).unwrap(),
            [b'l'; 200]
        );
        assert_eq!(rig.names(rig.root).unwrap().len(), 302);
        rig.delete(rig.root, "big").unwrap();
        rig.file("new", &big);
        rig.unmount().assert_consistent();
    }
}

#[test]
fn an_extent_tree_grows_to_three_levels_and_shrinks_to_none() {
    let rig = Rig::format(16, "-t ext4 -b 1024");
    let (file, free) = (rig.file("f", b""), rig.free_blocks());
    let mut blocks: Vec<u64> = (0..6000).map(|n| n * 2).collect();
    Rng::with_seed(1).shuffle(&mut blocks);
    blocks.iter().for_each(|&n| rig.write(file, n * 1024, &noise(n, 1024)).unwrap());
    rig.sync();
    assert!(rig.image().inspect("ex f").contains("2/ 2"));
    let (_, report) = rig.image().after_e2fsck(&["-fy", "-E", "no_optimize_extents"]);
    assert!(!report.contains("Fix"), "{report}");

    for &n in &blocks[300..] {
        assert!(rig.read(file, n * 1024, 1024).unwrap() == noise(n, 1024));
        rig.ext4.allocate(&rig.cx, file, n * 1024, 1024, Allocation::PunchHole).unwrap();
    }
    let rig = Rig::mount(rig.unmount());
    let file = rig.look_up(rig.root, "f").unwrap().inode;
    assert!(
        blocks[..300].iter().all(|&n| rig.read(file, n * 1024, 1024).unwrap() == noise(n, 1024))
    );
    assert_eq!(free - rig.free_blocks(), 300 + 4);
    rig.ext4.resize(&rig.cx, file, 0).unwrap();
    assert_eq!(rig.free_blocks(), free);
    rig.unmount().assert_consistent();
}

#[test]
fn a_truncation_that_takes_many_steps_frees_everything() {
    for options in ["-t ext4 -b 1024", "-t ext3 -b 1024"] {
        let rig = Rig::format(16, options);
        let (file, free) = (rig.file("f", &[1; 1000]), rig.free_blocks());
        (1..3000).for_each(|n| rig.write(file, n * 3072, &[2; 1024]).unwrap());
        rig.ext4.resize(&rig.cx, file, 10).unwrap();
        assert_eq!(rig.free_blocks(), free);
        rig.ext4.resize(&rig.cx, file, 12).unwrap();
        assert_eq!(rig.read(file, 8, 4).unwrap(), [1, 1, 0, 0]);
        rig.unmount().assert_consistent();
    }
}

#[test]
fn a_sparse_file_reaches_the_greatest_length_and_no_further() {
    for (options, limit) in
        [("-t ext4 -b 4096", (1 << 44) - 4096), ("-t ext2 -b 1024", 17_247_252_480)]
    {
        let rig = Rig::format(8, options);
        let file = rig.file("f", b"head");
        rig.write(file, limit - 4, b"tail").unwrap();
        assert_eq!(rig.write(file, limit, b"x"), Err(Error::FBIG));
        assert_eq!(rig.ext4.resize(&rig.cx, file, limit + 1), Err(Error::FBIG));
        assert_eq!(rig.read(file, limit - 5, 6).unwrap(), b"\0tail\0");
        assert!(rig.ext4.seek(&rig.cx, file, 4096, Region::Data).unwrap() >= limit - 4096);
        rig.unmount().assert_consistent();
    }
}

#[test]
fn written_and_reserved_blocks_are_data_and_allocated_ones_are_not() {
    let rig = Rig::format(8, "-t ext4 -b 4096");
    let file = rig.file("f", &[1; 4096]);
    rig.ext4.allocate(&rig.cx, file, 4096, 8192, Allocation::Extend).unwrap();
    rig.ext4.resize(&rig.cx, file, 40_000).unwrap();
    rig.ext4.reserve(&rig.cx, file, 20_480, 1).unwrap();
    let seek = |offset, region| rig.ext4.seek(&rig.cx, file, offset, region);
    assert_eq!((seek(5, Region::Data), seek(5, Region::Hole)), (Ok(5), Ok(4096)));
    assert_eq!((seek(4096, Region::Data), seek(20_480, Region::Hole)), (Ok(20_480), Ok(24_576)));
    assert_eq!(
        (seek(24_576, Region::Data), seek(40_000, Region::Hole)),
        (Err(Error::NXIO), Err(Error::NXIO))
    );
    assert_eq!(rig.attributes(file).sectors, 4 * 8);
}

#[test]
fn a_full_disk_keeps_its_promises_and_stays_consistent() {
    for options in ["-t ext4 -b 1024", "-t ext4 -b 4096", "-t ext3 -b 1024"] {
        let rig = Rig::format(12, options);
        let (promised, filler, free) = (rig.file("a", b""), rig.file("b", b""), rig.free_blocks());
        let pages: Vec<u64> = (0..300).map(|n| n * 307 % 300 * 300 * 4096).collect();
        for &offset in &pages {
            rig.ext4.reserve(&rig.cx, promised, offset, 4096).unwrap();
        }
        let error = (0..).find_map(|n| rig.write(filler, n * 4096, &[1; 4096]).err());
        assert_eq!(error, Some(Error::NOSPC));

        assert_eq!(rig.ext4.reserve(&rig.cx, promised, 4096, 4096), Err(Error::NOSPC));
        assert_eq!(rig.make(rig.root, "d", FileKind::Directory), Err(Error::NOSPC));
        rig.ext4.reserve(&rig.cx, filler, 0, 8192).unwrap();
        pages.iter().for_each(|&offset| rig.write(promised, offset, &[2; 4096]).unwrap());
        rig.sync();
        let (_, report) = rig.image().after_e2fsck(&["-fy", "-E", "no_optimize_extents"]);
        assert!(!report.contains("Fix"), "{report}");

        ["a", "b"].iter().for_each(|name| rig.delete(rig.root, name).unwrap());
        assert_eq!(rig.free_blocks(), free);
        rig.file("again", &vec![3; 4 << 20]);
        rig.unmount().assert_consistent();
    }
}

#[test]
fn running_out_of_inodes_gives_enospc() {
    let rig = Rig::format(20, "-t ext4 -b 1024 -N 96");
    let free = rig.ext4.usage(&rig.cx, rig.root.volume).unwrap().free_inodes;
    assert!((0..free).all(|n| rig.make(rig.root, &n.to_string(), FileKind::Directory).is_ok()));
    assert_eq!(rig.make(rig.root, "more", FileKind::Fifo), Err(Error::NOSPC));
    rig.delete(rig.root, "0").unwrap();
    rig.make(rig.root, "more", FileKind::Fifo).unwrap();
    rig.unmount().assert_consistent();
}

#[test]
fn only_root_takes_the_blocks_that_are_kept_for_it() {
    let rig = Rig::format(8, "-t ext4 -b 4096 -m 20");
    let file = rig.file("f", b"");
    let cx = rig.machine.context(Identity { user: 1000, ..Identity::default() });
    let bytes = rig.ext4.usage(&cx, file.volume).unwrap().available_blocks * 4096;
    assert_eq!(rig.ext4.reserve(&cx, file, 0, bytes + 1), Err(Error::NOSPC));
    assert_eq!(rig.ext4.reserve(&cx, file, 0, bytes), Ok(bytes / 4096));
    assert_eq!(rig.ext4.reserve(&rig.cx, file, 0, bytes + 1), Ok(bytes / 4096 + 1));
}

#[test]
fn owners_times_and_devices_are_stored_as_debugfs_reads_them() {
    let rig = Rig::format(4, "-t ext4");
    let device = DeviceNumber { major: 300, minor: 70_000 };
    let node = NewFile { device, user: 100_000, ..new_file(FileKind::Character) };
    let file = rig.ext4.create(&rig.cx, rig.root, b"n", node, b"").unwrap().inode;
    let accessed = Timestamp { seconds: -86_400, nanoseconds: 1 };
    let modified = Timestamp { seconds: 4_102_444_800, nanoseconds: 999_999_999 };
    let update = Update {
        mode: Some(0o4711),
        accessed: Some(accessed),
        modified: Some(modified),
        ..Update::default()
    };
    rig.ext4.update(&rig.cx, file, update).unwrap();
    let image = rig.unmount();
    image.assert_consistent();
    let report = image.inspect("stat n");
    for part in ["04711", "100000", "300:70000", "0xfffeae80:00000004", "0xf4865700:ee6b27fd"] {
        assert!(report.contains(part), "{part} in {report}");
    }
    let rig = Rig::mount(image);
    let found = rig.look_up(rig.root, "n").unwrap();
    assert_eq!(
        (found.device, found.user, found.accessed, found.modified),
        (device, 100_000, accessed, modified)
    );
}

#[test]
fn extended_attributes_pass_to_and_from_debugfs() {
    let long = "v".repeat(300);
    let script = format!("mkdir d\nea_set d user.short theirs\nea_set d trusted.long {long}");
    let rig = Rig::mount(Image::format(4, "-t ext4 -b 1024").edited(&script));
    let file = rig.look_up(rig.root, "d").unwrap().inode;
    assert_eq!(rig.xattr(file, "user.short").unwrap(), b"theirs");
    assert_eq!(rig.xattr(file, "trusted.long").unwrap(), long.as_bytes());

    let set = |name: &str, value: &[u8], expect| {
        rig.ext4.set_xattr(&rig.cx, file, name.as_bytes(), value.into(), expect)
    };
    assert_eq!(set("user.short", b"", Expect::Absent), Err(Error::EXIST));
    assert_eq!(set("user.none", b"", Expect::Present), Err(Error::NODATA));
    assert_eq!(set("user.huge", &[1; 800], Expect::Any), Err(Error::NOSPC));
    assert_eq!(set("other.x", b"", Expect::Any), Err(Error::OPNOTSUPP));
    assert_eq!(set("security.new", b"ours", Expect::Absent), Ok(()));
    assert_eq!(
        rig.ext4.get_xattr(&rig.cx, file, b"user.short", (&mut [0; 2][..]).into()),
        Err(Error::RANGE)
    );
    let image = rig.unmount();
    image.assert_consistent();
    let report = image.inspect("ea_list d\nea_get d trusted.long");
    assert!(report.contains("security.new (4) = \"ours\"") && report.contains(&long), "{report}");
}

#[test]
fn a_shared_block_of_attributes_is_copied_before_it_changes() {
    let rig = Rig::format(4, "-t ext2 -b 1024 -I 128");
    let [a, ..] = ["a", "b", "c"].map(|name| rig.file(name, b""));
    rig.ext4.set_xattr(&rig.cx, a, b"user.x", b"shared"[..].into(), Expect::Any).unwrap();
    let mut image = rig.unmount();
    let block = image.number_after("stat a", "File ACL:");
    image.write(block * 1024 + 4, &[3]);
    let share = |name| format!("sif {name} file_acl {block}\nsif {name} blocks 2\n");
    let rig = Rig::mount(image.edited(&(share("b") + &share("c"))));
    let [a, b] = ["a", "b"].map(|name| rig.look_up(rig.root, name).unwrap().inode);
    rig.ext4.set_xattr(&rig.cx, a, b"user.x", b"mine"[..].into(), Expect::Any).unwrap();
    rig.delete(rig.root, "c").unwrap();
    assert_eq!(rig.xattr(b, "user.x").unwrap(), b"shared");
    rig.unmount().assert_consistent();
}

#[test]
fn threads_share_a_volume() {
    let rig = Rig::format(16, "-t ext4 -b 4096");
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let rig = Rig {
                host: Host { cx: rig.machine.context(Identity::default()), ..rig.host },
                ..rig
            };
            scope.spawn(move || {
                for round in 0..100 {
                    let (name, bytes) = (thread.to_string(), noise(thread * 100 + round, 30_000));
                    rig.file(&name, &bytes);
                    rig.sync();
                    assert!(rig.contents(&name).unwrap() == bytes);
                    rig.delete(rig.root, &name).unwrap();
                }
            });
        }
    });
    rig.unmount().assert_consistent();
}
