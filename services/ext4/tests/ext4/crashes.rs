//! Losses of power, on a disk that keeps any of the sectors written since its last flush.

use crate::image::Image;
use crate::rig::{Event, Rig};
use crate::workload::{Model, Workload};
use fastrand::Rng;
use mortise_interfaces::disks::SECTOR_BYTES;
use std::collections::HashMap;

/// What is left of `image` if power fails after these events.
fn crash(mut image: Image, events: &[Event], rng: &mut Rng) -> Image {
    let flushed = events.iter().rposition(|event| matches!(event, Event::Flush)).unwrap_or(0);
    let (mut in_flight, kept_percent) = (Vec::new(), [10, 50, 90, 100][rng.usize(..4)]);
    for (index, event) in events.iter().enumerate() {
        match event {
            Event::Write(offset, bytes) if index < flushed => image.write(*offset, bytes),
            Event::Write(offset, bytes) => {
                in_flight.extend((*offset..).step_by(SECTOR_BYTES).zip(bytes.chunks(SECTOR_BYTES)));
            }
            Event::Flush => {}
        }
    }
    rng.shuffle(&mut in_flight);
    for (offset, sector) in in_flight {
        if rng.u32(..100) < kept_percent {
            image.write(offset, sector);
        }
    }
    image
}

/// The volume at a sync.
struct Synced {
    /// How many events there had been when it returned.
    events: usize,
    model: Model,
    /// The files that were changed between it and the next.
    touched: Vec<u32>,
}

fn survives_crashes(options: &str) {
    let blank = Image::format(16, options);
    let mut work = Workload::new(Rig::mount(blank.clone()), 2);
    let mut syncs = vec![Synced { events: 0, model: work.model.clone(), touched: Vec::new() }];
    for _ in 0..30 {
        for _ in 0..12 {
            work.step();
            syncs.last_mut().unwrap().touched.extend(work.touched);
        }
        work.rig.sync();
        syncs.push(Synced {
            events: work.rig.events(),
            model: work.model.clone(),
            touched: Vec::new(),
        });
    }
    let history = std::mem::take(&mut work.rig.disk.0.lock().unwrap().history);
    let flushes = (0..history.len()).filter(|&index| matches!(history[index], Event::Flush));
    let flushes: Vec<_> = flushes.collect();

    let mut rng = Rng::with_seed(3);
    for round in 0..60 {
        // Most is in flight just before a flush, and least is durable just after one.
        let flush = flushes[rng.usize(..flushes.len())];
        let cut = [flush, flush, flush + 1, rng.usize(..history.len())][round % 4];
        let rig = Rig::mount(crash(blank.clone(), &history[..cut], &mut rng));
        let found = Model::read(&rig);

        let last = syncs.iter().rposition(|sync| sync.events <= cut).unwrap();
        let tree = found.without_data();
        let mut candidates = syncs[last..].iter().take(2);
        assert!(candidates.any(|sync| sync.model.without_data() == tree), "cut at {cut}");
        let files: HashMap<_, _> = found.files().collect();
        for (number, bytes) in syncs[last].model.files() {
            assert!(
                syncs[last].touched.contains(&number) || files[&number] == bytes,
                "cut at {cut}"
            );
        }
        rig.unmount().assert_consistent();
    }
}

#[test]
fn what_was_synced_survives_a_crash_on_ext4() {
    survives_crashes("-t ext4 -b 1024");
}

#[test]
fn what_was_synced_survives_a_crash_on_ext3() {
    survives_crashes("-t ext3 -b 4096");
}

#[test]
fn a_crash_while_mounting_or_unmounting_harms_nothing() {
    let blank = Image::format(8, "-t ext4");
    let rig = Rig::mount(blank.clone());
    let file = rig.file("kept", b"whole");
    rig.sync();
    let synced = rig.events();
    mortise_interfaces::volumes::Volumes::unmount(rig.ext4, &rig.cx, file.volume).unwrap();
    let (history, mut rng) = (&rig.disk.0.lock().unwrap().history, Rng::with_seed(4));
    for cut in (0..history.len()).filter(|&index| matches!(history[index], Event::Flush)) {
        for _ in 0..4 {
            let after = Rig::mount(crash(blank.clone(), &history[..cut], &mut rng));
            assert!(cut < synced || after.contents("kept").unwrap() == b"whole");
            after.unmount().assert_consistent();
        }
    }
}

#[test]
fn blocks_of_a_deleted_file_are_not_reused_before_the_commit() {
    let rig = Rig::format(8, "-t ext4");
    let blocks = rig.free_blocks() as usize;
    let old = vec![1; blocks * 600];
    rig.file("old", &old);
    rig.sync();
    rig.delete(rig.root, "old").unwrap();
    rig.file("new", &vec![2; blocks * 300]);
    assert!(Rig::mount(rig.image()).contents("old").unwrap() == old);

    // More only fits in those blocks, which takes a commit.
    rig.file("newer", &vec![3; blocks * 500]);
    let after = Rig::mount(rig.image());
    assert!(after.look_up(after.root, "old").is_err());
}
