//! Deaths of `ext4` and of the driver, which no caller of `fs` may notice.

use crate::disk::{FRAMES, PAGE, boot, cycle, formatted, made_with, mount, pattern};
use crate::drive::Drive;
use crate::mortal::Mortal;
use crate::process::{CREATE, FOLLOW, Process, done};
use fastrand::Rng;
use mortise_interfaces::files::*;
use mortise_interfaces::pages::Pages;
use mortise_interfaces::stream::{Seek, Stream};
use mortise_interfaces::volumes::Expect;
use mortise_service::{Error, Handle, Result};
use mortise_testkit::Machine;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

fn boot_mortal(image: Vec<u8>) -> (Process, &'static Mortal) {
    let machine = Machine::new();
    machine.set_frames(FRAMES);
    let (mortal, root) =
        (Mortal::new(machine, Drive::holding(image)), mortise_image::root::encode([]));
    let process = Process::boot_on(machine, &root.unwrap(), mortal, mortal).unwrap();
    process.mount("devtmpfs", "/dev", MountFlags::empty(), "").unwrap();
    mount(&process, "/d", MountFlags::empty()).unwrap();
    (process, mortal)
}

fn digest(bytes: Vec<u8>) -> (usize, u64) {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    (bytes.len(), hasher.finish())
}

/// What does not depend on where a file has been put.
fn summary(file: Metadata) -> String {
    let Metadata { kind, mode, links, bytes, modified, changed, .. } = file;
    format!("{kind:?} {mode:o} {links} {bytes} {modified:?} {changed:?}")
}

fn xattr(process: &Process, path: &str) -> Result<Vec<u8>> {
    let (Process { fs, cx, view, .. }, mut value) = (process, vec![0; 1000]);
    let into = (&mut value[..]).into();
    let length = done(fs.get_xattr(cx, *view, path.as_bytes(), FOLLOW, b"user.a", into))?;
    Ok(value[..length].to_vec())
}

/// Describes everything under `path`.
fn survey(process: &Process, path: &str) -> Vec<String> {
    let file = process.lstat(path).unwrap();
    let mut lines =
        vec![format!("{path} {} {:?}", summary(file), xattr(process, path).map(digest))];
    match file.kind {
        FileKind::Directory => lines.extend(
            process
                .list(path)
                .unwrap()
                .iter()
                .flat_map(|it| survey(process, &format!("{path}/{it}"))),
        ),
        FileKind::Symlink => lines.push(process.read_link(path).unwrap()),
        _ => {
            let handle = process.open(path, OpenFlags::READ).unwrap();
            lines
                .push(format!("{:?}", process.read_at(handle, 0, file.bytes as usize).map(digest)));
            process.close(handle);
        }
    }
    lines
}

/// A program that does the same for the same seed, in a folder of its own.
struct Program {
    process: Process,
    home: String,
    dice: Rng,
    open: [Option<Handle>; 6],
}

impl Program {
    fn new(process: Process, seed: u64) -> Self {
        let home = format!("/d/{seed}");
        process.mkdir(&home).unwrap();
        ["a", "b"].iter().for_each(|name| process.mkdir(&format!("{home}/{name}")).unwrap());
        Self { process, home, dice: Rng::with_seed(seed), open: [None; 6] }
    }

    /// Long names fill directories soon.
    fn path(&mut self) -> String {
        let (folder, number) =
            (["a", "b", "a/0", "."][self.dice.usize(..4)], self.dice.usize(..12));
        format!("{}/{folder}/{number}{}", self.home, "n".repeat(number * 20))
    }

    /// Does one thing, and tells all that it learns.
    fn step(&mut self) -> String {
        let (from, to, slot) = (self.path(), self.path(), self.dice.usize(..self.open.len()));
        let (process, dice) = (&self.process, &mut self.dice);
        let (fs, cx, view) = (process.fs, &process.cx, process.view);
        let (offset, length) = (dice.u64(..400_000), dice.usize(1..200_000) >> dice.u32(..8) | 1);
        let (choice, seed) = (dice.u32(..32), dice.usize(..256));
        let collision = [Collision::Replace, Collision::Refuse, Collision::Exchange][seed % 3];
        let space = [SpaceChange::PunchHole, SpaceChange::Allocate, SpaceChange::Zero][seed % 3];
        let tell = |outcome: &dyn std::fmt::Debug| format!("{choice}: {outcome:?}");
        match (choice, self.open[slot]) {
            (0, _) => tell(&process.mkdir(&from)),
            (1, _) => tell(&process.rmdir(&from)),
            (2, _) => tell(&process.symlink(&"x".repeat(seed + 1), &from)),
            (3, _) => tell(&process.link(&from, &to)),
            (4..7, _) => tell(&process.unlink(&from)),
            (7..10, _) => tell(&process.rename(&from, &to, collision)),
            (10, _) => tell(&process.change(&from, Change::Mode(0o700 | seed as u16))),
            (11, _) => {
                let (path, value) = (from.as_bytes(), pattern(seed, seed * 3));
                let value = value[..].into();
                tell(&fs.set_xattr(cx, view, path, FOLLOW, b"user.a", value, Expect::Absent))
            }
            (12, _) => tell(&fs.remove_xattr(cx, view, from.as_bytes(), FOLLOW, b"user.a")),
            (13, _) => tell(&(process.lstat(&from).map(summary), xattr(process, &from))),
            (14, _) => tell(&process.list(&format!("{}/a", self.home))),
            (15, _) => tell(&fs.reclaim(cx, FRAMES).map(drop)),
            (16..19, old) | (_, old @ None) => {
                old.into_iter().for_each(|file| process.close(file));
                let file = match seed % 8 {
                    0 => process.open(&self.home, CREATE ^ OpenFlags::CREATE | OpenFlags::UNNAMED),
                    1 => process.open(&from, CREATE | OpenFlags::EXCLUSIVE),
                    2 => process.open(&from, CREATE | OpenFlags::TRUNCATE),
                    _ => process.open(&from, CREATE),
                };
                self.open[slot] = file.ok();
                tell(&file.map(drop))
            }
            (19..25, Some(file)) => tell(&process.write_at(file, offset, &pattern(seed, length))),
            (25, Some(file)) => tell(&fs.resize(cx, file, offset)),
            (26, Some(file)) => tell(&fs.change_space(cx, file, offset, length as u64, space)),
            (27, Some(file)) if seed % 4 == 0 => tell(&fs.flush(cx, file)),
            (27..29, Some(file)) => tell(&fs.seek(cx, file, Seek::Data(offset))),
            (_, Some(file)) => tell(&process.read_at(file, 0, 600_000).map(digest)),
        }
    }

    fn finish(self) {
        self.open.into_iter().flatten().for_each(|file| self.process.close(file));
    }
}

/// Runs a program on a system that keeps dying and on one that does not, and counts the deaths.
fn compare(options: &str, seed: u64) -> BTreeMap<&'static str, u32> {
    let image = made_with(16, options);
    let ((calm, _), (process, mortal)) = (boot(image.clone()), boot_mortal(image));
    mortal.doom(seed);
    let mut programs = [calm, process].map(|process| Program::new(process, seed));
    for step in 0..2500 {
        let [expected, found] = programs.each_mut().map(|program| {
            program.process.machine.advance(Duration::from_millis(10));
            program.step()
        });
        assert_eq!(found, expected, "{options}, seed {seed}, step {step}");
    }
    programs.into_iter().for_each(Program::finish);
    let expected = survey(&calm, "/d");
    process.fs.flush_volumes(&process.cx, None).unwrap();
    assert_eq!(survey(&boot(mortal.drive.durable()).0, "/d"), expected, "after a loss of power");
    cycle(&process, mortal.drive);
    assert_eq!(survey(&process, "/d"), expected);
    std::mem::take(&mut mortal.fate.lock().unwrap().deaths)
}

#[test]
fn every_answer_is_that_of_a_system_in_which_nothing_dies() {
    const LAYOUTS: [&str; 5] = [
        "-t ext4 -b 4096",
        "-t ext4 -b 1024",
        "-t ext3 -b 1024",
        "-t ext2 -b 4096",
        "-t ext4 -b 1024 -O ^has_journal",
    ];
    let mut deaths = BTreeMap::<_, u32>::new();
    for (seed, options) in (0..).zip(LAYOUTS) {
        for (call, count) in compare(options, seed) {
            *deaths.entry(call).or_default() += count;
        }
    }
    let calls = "driver resume copy_log sync create remove rename forget reserve write resize";
    assert!(calls.split(' ').all(|call| deaths.contains_key(call)), "{deaths:?}");
}

#[test]
fn threads_that_find_ext4_dead_together_resume_it_once() {
    let image = formatted(32, "4096");
    let ((calm, _), (process, mortal)) = (boot(image.clone()), boot_mortal(image));
    let work = |process: Process, seed| {
        let mut program = Program::new(process.acting_as(0), seed);
        let answers: Vec<_> = (0..1000).map(|_| program.step()).collect();
        program.finish();
        answers
    };
    // Enough that no thread fails for the frames of the others.
    [calm, process].iter().for_each(|process| process.machine.set_frames(16 * FRAMES));
    mortal.doom(1);
    let threads = [1, 2, 3].map(|seed| (seed, std::thread::spawn(move || work(process, seed))));
    for (seed, thread) in threads {
        assert!(thread.join().unwrap() == work(calm, seed), "seed {seed}");
    }
    cycle(&process, mortal.drive);
    assert_eq!(survey(&process, "/d"), survey(&calm, "/d"));
}

/// Runs `job` once for each point in it, with a death of `ext4` there, and then checks the disk.
fn at_every_point(image: &[u8], job: impl Fn(&Process, &dyn Fn())) {
    for point in 0.. {
        let (process, mortal) = boot_mortal(image.to_vec());
        job(&process, &|| mortal.fate.lock().unwrap().points_left = Some(point));
        if mortal.fate.lock().unwrap().points_left.take().is_some() {
            return assert!(point > 10);
        }
        cycle(&process, mortal.drive);
    }
}

#[test]
fn what_would_fail_a_second_time_is_done_once_whenever_ext4_dies() {
    at_every_point(&formatted(3, "1024"), |process, arm| {
        let Process { fs, cx, view, .. } = process;
        let inodes = process.usage("/d").free_inodes;
        arm();
        let file = process.open("/d/a", CREATE | OpenFlags::EXCLUSIVE).unwrap();
        process.write_at(file, 0, b"one").and_then(|_| fs.flush(cx, file)).unwrap();
        process.link("/d/a", "/d/b").and_then(|()| process.put("/d/c", "two")).unwrap();
        process.rename("/d/b", "/d/c", Collision::Exchange).unwrap();
        let value = b"three"[..].into();
        done(fs.set_xattr(cx, *view, b"/d/b", FOLLOW, b"user.a", value, Expect::Absent)).unwrap();
        assert_eq!(process.get("/d/c").unwrap(), "one");
        process.unlink("/d/a").and_then(|()| process.unlink("/d/c")).unwrap();
        fs.reclaim(cx, FRAMES).unwrap();
        assert_eq!(process.read_at(file, 0, 9).unwrap(), b"one");
        process.close(file);
        assert_eq!(process.list("/d").unwrap(), ["b", "lost+found"]);
        assert_eq!(xattr(process, "/d/b").unwrap(), b"three");
        assert_eq!(process.usage("/d").free_inodes, inodes - 1);
    });
}

#[test]
fn a_sync_is_durable_whenever_ext4_dies() {
    for image in ["-t ext4", "-t ext2"].map(|options| made_with(3, options)) {
        for point in 0.. {
            let (process, mortal) = boot_mortal(image.clone());
            process.put("/d/file", "text").unwrap();
            mortal.fate.lock().unwrap().points_left = Some(point);
            process.fs.flush_volumes(&process.cx, None).unwrap();
            let (rebooted, _) = boot(mortal.drive.durable());
            assert_eq!(rebooted.get("/d/file").as_deref(), Ok("text"), "at point {point}");
            if mortal.fate.lock().unwrap().points_left.is_some() {
                break;
            }
        }
    }
}

#[test]
fn a_disk_is_remounted_unmounted_and_mounted_whenever_ext4_dies() {
    at_every_point(&formatted(3, "1024"), |process, arm| {
        let point = process.open("/d", OpenFlags::empty()).unwrap();
        let remount = |flags| process.fs.remount(&process.cx, point, flags, b"").unwrap();
        process.put("/d/first", "one").unwrap();
        arm();
        remount(MountFlags::READ_ONLY);
        assert_eq!(process.put("/d/second", "two"), Err(Error::ROFS));
        remount(MountFlags::empty());
        process.close(point);
        process.put("/d/second", "two").unwrap();
        process.unmount("/d", Unmount::IfIdle).unwrap();
        mount(process, "/d", MountFlags::empty()).unwrap();
        assert_eq!(
            ["/d/first", "/d/second"].map(|path| process.get(path).unwrap()),
            ["one", "two"]
        );
    });
}

#[test]
fn a_truncation_that_spans_commits_is_finished_whenever_ext4_dies() {
    // Each page has a table of blocks to itself, so freeing them all outgrows a transaction.
    let (process, drive) = boot(made_with(16, "-t ext3 -b 1024 -J size=1"));
    let file = process.open("/d/sparse", CREATE).unwrap();
    (0..300).for_each(|index| assert_eq!(process.write_at(file, index << 18, b"x"), Ok(1)));
    process.close(file);
    process.unmount("/d", Unmount::IfIdle).unwrap();
    let (image, mut counts) = (drive.durable(), Vec::new());
    for seed in 0..10 {
        let (process, mortal) = boot_mortal(image.clone());
        mortal.doom(seed);
        process.change("/d/sparse", Change::Size(1)).unwrap();
        process.unlink("/d/sparse").unwrap();
        counts.push(process.usage("/d").free_pages);
        cycle(&process, mortal.drive);
        counts.push(process.usage("/d").free_pages);
    }
    assert!(counts.iter().all(|&count| count == counts[0]), "{counts:?}");
}

#[test]
fn more_changes_than_the_log_holds_survive() {
    let (process, mortal) = boot_mortal(formatted(32, "4096"));
    process.put("/d/0", "text").unwrap();
    let inode = process.stat("/d/0").unwrap().inode;
    let writes = mortal.drive.platter().writes;
    for index in 0..5000 {
        process.machine.advance(Duration::from_micros(1));
        let (old, new) = (format!("/d/{index}"), format!("/d/{}", index + 1));
        process.rename(&old, &new, Collision::Refuse).unwrap();
    }
    assert!((1..100).contains(&(mortal.drive.platter().writes - writes)));
    mortal.kill_ext4();
    cycle(&process, mortal.drive);
    assert_eq!(process.list("/d").unwrap(), ["5000", "lost+found"]);
    assert_eq!(process.stat("/d/5000").unwrap().inode, inode);
}

#[test]
fn space_that_was_promised_to_a_write_stays_promised() {
    let (process, mortal) = boot_mortal(formatted(8, "4096"));
    let [promised, filler] =
        ["/d/promised", "/d/filler"].map(|it| process.open(it, CREATE).unwrap());
    process.write_at(promised, 0, &pattern(1, 100 * PAGE)).unwrap();
    let free = process.usage("/d").free_pages;
    mortal.kill_ext4();
    assert_eq!(process.usage("/d").free_pages, free);
    assert_eq!(process.stat("/d/promised").unwrap().pages, 100);
    assert_eq!(
        process.fs.change_space(&process.cx, filler, 0, 8 << 20, SpaceChange::Allocate),
        Err(Error::NOSPC)
    );
    mortal.kill_ext4();
    process.fs.flush(&process.cx, promised).unwrap();
    [promised, filler].into_iter().for_each(|file| process.close(file));
    cycle(&process, mortal.drive);
    let file = process.open("/d/promised", OpenFlags::READ).unwrap();
    assert!(process.read_at(file, 0, 1 << 20).unwrap() == pattern(1, 100 * PAGE));
}

#[test]
fn dirty_pages_outlast_a_lack_of_memory_for_resuming() {
    let (process, mortal) = boot_mortal(formatted(8, "4096"));
    let file = process.open("/d/file", CREATE).unwrap();
    process.write_at(file, 0, &pattern(1, 100 * PAGE)).unwrap();
    mortal.kill_ext4();
    mortal.fate.lock().unwrap().is_starved = true;
    assert_eq!(process.fs.flush(&process.cx, file), Err(Error::NOMEM));
    mortal.fate.lock().unwrap().is_starved = false;
    process.fs.flush(&process.cx, file).unwrap();
    process.close(file);
    cycle(&process, mortal.drive);
    let file = process.open("/d/file", OpenFlags::READ).unwrap();
    assert!(process.read_at(file, 0, 1 << 20).unwrap() == pattern(1, 100 * PAGE));
}

#[test]
fn space_that_was_promised_to_a_removed_file_comes_back() {
    let (process, mortal) = boot_mortal(formatted(8, "4096"));
    let free = process.usage("/d").free_pages;
    process.put("/d/file", &"x".repeat(100 * PAGE)).unwrap();
    mortal.kill_ext4();
    process.unlink("/d/file").and_then(|()| process.fs.flush_volumes(&process.cx, None)).unwrap();
    assert_eq!(process.usage("/d").free_pages, free);
}

#[test]
fn a_disk_that_has_yet_to_be_resumed_cannot_be_mounted_again() {
    let (process, mortal) = boot_mortal(formatted(8, "4096"));
    mortal.kill_ext4();
    assert_eq!(mount(&process, "/again", MountFlags::empty()), Err(Error::BUSY));
}

#[test]
fn a_disk_that_cannot_be_resumed_fails_until_it_is_mounted_again() {
    let (process, mortal) = boot_mortal(formatted(8, "4096"));
    process.mkdir("/d/lost").unwrap();
    mortal.kill_ext4();
    mortal.drive.platter().refuses_writes = true;
    assert_eq!(process.mkdir("/d/first"), Err(Error::IO));
    mortal.drive.platter().refuses_writes = false;
    assert_eq!(process.mkdir("/d/second"), Err(Error::IO));
    assert!(process.machine.log().contains("cannot resume a disk"));
    process.unmount("/d", Unmount::IfIdle).unwrap();
    mount(&process, "/d", MountFlags::empty()).unwrap();
    assert_eq!(process.list("/d").unwrap(), ["lost+found"]);
    cycle(&process, mortal.drive);
}
