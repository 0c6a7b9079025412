//! Journals and orphans that pass between this service and e2fsprogs.

use crate::image::Image;
use crate::rig::{DISK, Event, Host, Rig, new_file, noise};
use crate::workload::{Model, Workload};
use mortise_interfaces::files::{FileKind, Removal};
use mortise_interfaces::volumes::{Volumes, Writability};
use mortise_service::Error;
use tempfile::NamedTempFile;

const MAGIC: [u8; 4] = [0xc0, 0x3b, 0x39, 0x98];

#[test]
fn replays_the_committed_and_unrevoked_blocks_of_a_journal_from_debugfs() {
    let variants = [
        ("-t ext4", "-c -v 3"),
        ("-t ext4", "-c -v 2"),
        ("-t ext4 -O ^64bit", "-c -v 2"),
        ("-t ext3", ""),
    ];
    for (options, checksums) in variants {
        let rig = Rig::format(8, &format!("{options} -b 1024"));
        rig.file("f", &[7; 4096]);
        let image = rig.unmount();
        let first = image.number_after("bmap f 0", "bmap f 0\n");
        let [a, b, c, d] = [0, 1, 2, 3].map(|step| first + step);
        // The first block looks like one of the journal's own, so it is escaped.
        let new = [&MAGIC[..], &noise(1, 3068)].concat();
        let source = NamedTempFile::new().unwrap();
        std::fs::write(&source, &new).unwrap();
        let source = source.path().display();
        let image = image.edited(&format!(
            "jo {checksums}\njw -b {a},{b},{c} {source}\njw -r {b},{c}\njw -b {c} {source}\njw -b {d} -c {source}\njc"
        ));

        let rig = Rig::mount(image);
        assert!(rig.machine.log().contains("transactions: 3"), "{}", rig.machine.log());
        let expected = [&new[..1024], &[7; 1024], &new[..1024], &[7; 1024]].concat();
        assert!(rig.contents("f").unwrap() == expected, "{options} {checksums}");
        rig.unmount().assert_consistent();
    }
}

/// The disk just after a commit, with none of the transaction's blocks at their homes.
fn committed_but_not_home(rig: &Rig, blank: &Image) -> Image {
    use crate::rig::Event;
    rig.sync();
    let (history, mut image) = (&rig.disk.0.lock().unwrap().history, blank.clone());
    let commit = history.iter().rposition(|event| matches!(event, Event::Flush)).unwrap();
    for event in &history[..commit] {
        if let Event::Write(offset, bytes) = event {
            image.write(*offset, bytes);
        }
    }
    image
}

#[test]
fn e2fsck_replays_a_journal_of_ours() {
    for options in ["-t ext4 -b 1024", "-t ext4 -b 4096 -O ^metadata_csum", "-t ext3 -b 1024"] {
        let blank = Image::format(16, options);
        let mut work = Workload::new(Rig::mount(blank.clone()), 5);
        (0..400).for_each(|_| work.step());
        let crashed = committed_but_not_home(&work.rig, &blank);
        let (image, report) = crashed.after_e2fsck(&["-y", "-E", "journal_only"]);
        assert!(report.contains("recovering journal"), "{report}");
        image.assert_consistent();
        assert!(Model::read(&Rig::mount(image)) == work.model);
    }
}

#[test]
fn a_damaged_block_in_a_committed_transaction_refuses_the_mount() {
    let blank = Image::format(8, "-t ext4 -b 1024");
    let rig = Rig::mount(blank.clone());
    rig.file("f", b"data");
    let mut image = committed_but_not_home(&rig, &blank);
    let position = image.number_after("logdump", "Journal starts at block") + 2;
    let command = format!("bmap <8> {position}");
    image.write(image.number_after(&command, &format!("{command}\n")) * 1024 + 100, b"rot");
    let host = Host::new(image);
    assert_eq!(host.mount(Writability::Writable).err(), Some(Error::IO));
    assert!(host.machine.log().contains("the journal's copy of block"));
}

#[test]
fn files_that_were_open_without_a_name_are_freed_after_a_crash() {
    let rig = Rig::format(8, "-t ext4");
    let free = rig.free_blocks();
    let files = ["a", "b", "c"].map(|name| {
        let file = rig.file(name, &[1; 50_000]);
        rig.ext4.remove(&rig.cx, rig.root, name.as_bytes(), Removal::File).unwrap();
        file
    });
    let unnamed = rig.ext4.create_unnamed(&rig.cx, rig.root, new_file(FileKind::Regular)).unwrap();
    rig.ext4.forget(&rig.cx, files[1]).unwrap();
    rig.ext4.link(&rig.cx, rig.root, b"named", unnamed.inode).unwrap();
    assert_eq!(rig.read(files[0], 49_999, 2).unwrap(), [1, 0]);
    rig.sync();

    let after = Rig::mount(rig.image());
    assert_eq!(
        (after.free_blocks(), after.names(after.root).unwrap()),
        (free, vec!["named".into()])
    );
    after.unmount().assert_consistent();
    let (image, report) = rig.image().after_e2fsck(&["-y"]);
    assert_eq!(report.matches("Clearing orphaned inode").count(), 2, "{report}");
    image.assert_consistent();
    rig.unmount().assert_consistent();
}

#[test]
fn orphans_in_an_orphan_file_are_freed() {
    let rig = Rig::format(8, "-t ext4 -b 1024 -O orphan_file,^metadata_csum");
    let free = rig.free_blocks();
    let file = rig.file("f", &[1; 50_000]);
    let mut image = rig.unmount().edited("sif f links_count 0\nunlink f\nfeature orphan_present");
    let command = format!("bmap <{}> 1", image.number_after("stats", "Orphan file inode:"));
    let block = image.number_after(&command, &format!("{command}\n"));
    image.write(block * 1024 + 40, &file.number.to_le_bytes());
    let rig = Rig::mount(image);
    assert_eq!(rig.free_blocks(), free);
    rig.unmount().assert_consistent();
}

#[test]
fn without_a_journal_a_commit_that_no_log_could_mend_is_not_resumed() {
    let rig = Rig::format(8, "-t ext2");
    let (mut image, before) = (rig.image(), rig.events());
    rig.make(rig.root, "uncopied", FileKind::Regular).unwrap();
    rig.sync();
    let Event::Write(offset, bytes) = &rig.disk.0.lock().unwrap().history[before] else {
        panic!("the commit did not begin with a write");
    };
    image.write(*offset, bytes);
    let Host { ext4, cx, machine, .. } = Host::new(image);
    let resumed = ext4.resume(&cx, DISK, Writability::Writable, Default::default(), b""[..].into());
    assert_eq!(resumed, Err(Error::IO));
    assert!(machine.log().contains("cut short; run e2fsck"));
}

#[test]
fn a_sync_with_nothing_to_do_leaves_the_disk_alone() {
    let rig = Rig::format(8, "-t ext4");
    rig.file("f", b"data");
    rig.sync();
    let events = rig.events();
    rig.sync();
    assert_eq!(rig.events(), events);
}

#[test]
fn a_commit_that_fails_stops_all_changes_and_spoils_nothing() {
    let rig = Rig::format(8, "-t ext4");
    rig.file("kept", b"data");
    rig.sync();
    rig.file("lost", b"data");
    rig.disk.0.lock().unwrap().is_broken = true;
    assert_eq!(rig.ext4.sync(&rig.cx, rig.root.volume), Err(Error::IO));
    rig.disk.0.lock().unwrap().is_broken = false;
    assert_eq!(rig.make(rig.root, "later", FileKind::Regular), Err(Error::IO));
    assert_eq!(rig.ext4.sync(&rig.cx, rig.root.volume), Err(Error::IO));
    let after = Rig::mount(rig.image());
    assert_eq!(after.names(after.root).unwrap(), ["kept"]);
    after.unmount().assert_consistent();
}

#[test]
fn a_read_only_volume_is_clean_and_is_never_written() {
    let rig = Rig::format(8, "-t ext4");
    let file = rig.file("f", b"data");
    rig.ext4.remount(&rig.cx, file.volume, Writability::ReadOnly).unwrap();
    assert_eq!(rig.write(file, 0, b"more"), Err(Error::ROFS));
    rig.image().assert_consistent();

    let reader = Host::new(rig.image()).mount(Writability::ReadOnly).unwrap();
    assert_eq!(reader.contents("f").unwrap(), b"data");
    assert_eq!(reader.delete(reader.root, "f"), Err(Error::ROFS));
    assert_eq!(reader.host.mount(Writability::ReadOnly).err(), Some(Error::BUSY));
    assert_eq!(reader.events(), 0);

    rig.ext4.remount(&rig.cx, file.volume, Writability::Writable).unwrap();
    rig.write(file, 4, b"more").unwrap();
    assert_eq!(Rig::mount(rig.unmount()).contents("f").unwrap(), b"datamore");
}
