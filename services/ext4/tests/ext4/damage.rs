//! Disks that are damaged, or that have features which the service lacks.

use crate::image::Image;
use crate::rig::{Event, Host, Rig, noise};
use crate::workload::Workload;
use fastrand::Rng;
use mortise_interfaces::files::{Collision, FileKind};
use mortise_interfaces::volumes::{Allocation, Expect, Inode, Region, Volumes, Writability};
use mortise_service::{Error, Result};

#[track_caller]
fn assert_refused(image: Image, error: Error, cause: &str) {
    let host = Host::new(image);
    assert_eq!(host.mount(Writability::Writable).err(), Some(error));
    assert!(host.machine.log().contains(cause), "{}", host.machine.log());
    assert_eq!(host.events(), 0);
}

#[test]
fn an_unknown_feature_is_refused_by_name_with_the_image_untouched() {
    for feature in ["inline_data", "encrypt", "casefold", "ea_inode", "bigalloc"] {
        assert_refused(Image::format(8, &format!("-t ext4 -O {feature}")), Error::INVAL, feature);
    }
    assert_refused(
        Image::format(4, "-t ext4").edited("feature FEATURE_I30"),
        Error::INVAL,
        "0x40000000",
    );
}

#[test]
fn a_feature_that_only_writers_need_allows_reading() {
    let image = Image::format(4, "-t ext4 -O quota");
    assert_refused(image.clone(), Error::ROFS, "quota");
    let rig = Host::new(image).mount(Writability::ReadOnly).unwrap();
    assert!(rig.look_up(rig.root, "lost+found").is_ok());
}

#[test]
fn a_refused_mount_names_the_cause() {
    let sound = Image::format(4, "-t ext4 -b 1024");
    let with = |offset, bytes: &[u8]| {
        let mut image = sound.clone();
        image.write(offset, bytes);
        image
    };
    assert_refused(with(1080, b"no"), Error::INVAL, "no ext2, ext3 or ext4 signature");
    assert_refused(with(1150, b"x"), Error::INVAL, "the superblock has a wrong checksum");
    assert_refused(with(1030, &[1]), Error::INVAL, "more blocks than the disk");
    assert_refused(with(2060, &[1]), Error::IO, "the descriptor of group 0 has a wrong checksum");
}

#[test]
fn a_flipped_bit_in_any_kind_of_metadata_gives_eio_and_a_line_in_the_log() {
    let rig = Rig::format(4, "-t ext4 -b 1024");
    let file = rig.file("f", b"");
    (0..10).for_each(|n| rig.write(file, n * 2048, b"x").unwrap());
    rig.ext4.set_xattr(&rig.cx, file, b"user.x", [1; 200][..].into(), Expect::Any).unwrap();
    let sound = rig.unmount();
    let inodes = sound.number_after("imap f", "located at block");
    for (block, offset, cause) in [
        (inodes, 1000, "inode 12 has a wrong checksum"),
        (sound.number_after("stat f", "(ETB0):"), 500, "extent tree"),
        (sound.number_after("stat f", "File ACL:"), 500, "extended attributes"),
        (sound.number_after("stat /", "(0):"), 500, "part of a directory"),
        (sound.number_after("stats", "block bitmap at"), 400, "a block bitmap"),
        (sound.number_after("stats", "inode bitmap at"), 50, "an inode bitmap"),
    ] {
        let mut image = sound.clone();
        let offset = block * 1024 + offset;
        image.write(offset, &[sound.read(offset, 1)[0] ^ 4]);
        let rig = Rig::mount(image);
        assert_eq!(rig.delete(rig.root, "f"), Err(Error::IO), "{cause}");
        assert!(rig.machine.log().contains(cause), "{}", rig.machine.log());
    }
}

/// Does everything to a file and what is under it, and counts the calls that met damage.
fn exercise(rig: &Rig, parent: Inode, name: &str, budget: &mut u32) -> usize {
    let met = |results: &[Result<()>]| results.iter().filter(|&&r| r == Err(Error::IO)).count();
    let file = match rig.look_up(parent, name) {
        Ok(file) if *budget > 0 => file.inode,
        other => return met(&[other.map(drop)]),
    };
    *budget -= 1;
    let (ext4, cx, names) = (rig.ext4, &rig.cx, rig.names(file));
    let below: usize = names.iter().flatten().map(|name| exercise(rig, file, name, budget)).sum();
    below
        + met(&[
            names.map(drop),
            rig.read(file, 100_000, 50_000).map(drop),
            rig.link_target(file).map(drop),
            rig.xattr_names(file).map(drop),
            ext4.seek(cx, file, 0, Region::Data).map(drop),
            ext4.reserve(cx, file, 150_000, 9000).map(drop),
            rig.write(file, 150_000, &[1; 3000]),
            ext4.allocate(cx, file, 200_000, 9000, Allocation::Extend),
            ext4.allocate(cx, file, 3000, 90_000, Allocation::PunchHole),
            ext4.resize(cx, file, 250_001),
            ext4.set_xattr(cx, file, b"user.new", [1; 150][..].into(), Expect::Any),
            rig.make(file, &"n".repeat(250), FileKind::Directory).map(drop),
            ext4.rename(cx, parent, name.as_bytes(), rig.root, b"moved", Collision::Replace),
            rig.delete(rig.root, "moved"),
        ])
}

/// A used disk as a crash leaves it and when it is clean, and its kibibytes that hold metadata.
/// Without checksums, damage to those gets as far as the code that interprets it.
fn used_disk(options: &str) -> ([Image; 2], Vec<u64>) {
    let blank = Image::format(8, options);
    let mut work = Workload::new(Rig::mount(blank), 6);
    (0..150).for_each(|_| work.step());
    let ragged = work.rig.file("ragged", b"");
    (0..400).for_each(|n| work.rig.write(ragged, n * 2048, &noise(n, 10)).unwrap());
    // Data has been written already, so what the commit writes is metadata, in the log and at home.
    let before = work.rig.events();
    work.rig.sync();
    let crashed = work.rig.image();
    let blocks: Vec<u64> = work.rig.disk.0.lock().unwrap().history[before..]
        .iter()
        .flat_map(|event| match event {
            Event::Write(offset, bytes) => offset / 1024..(offset + bytes.len() as u64) / 1024,
            Event::Flush => 0..0,
        })
        .collect();
    ([crashed, work.rig.unmount()], blocks)
}

/// Mounts the disk and does everything to it. Returns how many calls met damage.
fn survive(host: Host) -> usize {
    let Ok(rig) = host.mount(Writability::Writable) else {
        assert_ne!(host.machine.log(), "");
        return 0;
    };
    let names = rig.names(rig.root).unwrap_or_default();
    let met: usize = names.iter().map(|name| exercise(&rig, rig.root, name, &mut 50)).sum();
    assert!(met == 0 || !rig.machine.log().is_empty());
    assert!(matches!(rig.ext4.unmount(&rig.cx, rig.root.volume), Ok(()) | Err(Error::IO)));
    rig.disk.0.lock().unwrap().history.clear();
    met
}

fn survives_corruption(options: &str) {
    let ([crashed, clean], blocks) = used_disk(options);
    let (mut rng, mut failures) = (Rng::with_seed(7), 0);
    for round in 0..400 {
        let mut image = if round % 4 == 0 { crashed.clone() } else { clean.clone() };
        for _ in 0..rng.usize(1..40) {
            let reach = [16, 64, 1024][rng.usize(..3)];
            let offset = blocks[rng.usize(..blocks.len())] * 1024 + rng.u64(..reach);
            let old = image.read(offset, 1)[0];
            image.write(
                offset,
                &[[0, 0xff, old ^ 1, old.wrapping_add(4), rng.u8(..)][rng.usize(..5)]],
            );
        }
        failures += survive(Host::new(image));
    }
    assert!(failures > 100, "only {failures} calls met damage");
}

#[test]
fn corruption_of_ext4_never_panics_or_hangs() {
    survives_corruption("-t ext4 -b 1024 -O ^metadata_csum");
}

#[test]
fn corruption_of_ext3_never_panics_or_hangs() {
    survives_corruption("-t ext3 -b 1024");
}

/// An input picks an image, and then has a block, an offset and two new bytes for each change.
#[test]
fn fuzzed_metadata_never_panics_or_hangs() {
    let disks = ["-t ext4 -b 1024 -O ^metadata_csum", "-t ext3 -b 1024"].map(used_disk);
    let samples = [0, 1, 2, 3].map(|image| vec![image, 1, 0, 2, 0, 3, 4]);
    mortise_testkit::fuzz(&samples, 4000, |input| {
        let Some((&choice, changes)) = input.split_first() else { return };
        let (images, blocks) = &disks[usize::from(choice % 2)];
        let mut image = images[usize::from(choice / 2 % 2)].clone();
        for &[a, b, c, d, ref bytes @ ..] in changes.as_chunks::<6>().0 {
            let block = blocks[usize::from(u16::from_le_bytes([a, b])) % blocks.len()];
            image.write(block * 1024 + u64::from(u16::from_le_bytes([c, d]) % 1023), bytes);
        }
        let host = Host::new(image);
        survive(host);
        host.disk.0.lock().unwrap().image = Image::default();
    });
}
