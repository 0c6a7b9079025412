//! The cache in front of the real `ext4`, on a machine that is smaller than its disk.

use crate::drive::Drive;
use crate::process::{CREATE, Process};
use mortise_interfaces::files::*;
use mortise_interfaces::pages::{Pages, Stores};
use mortise_service::system::{Permissions, Sharing};
use mortise_service::{Error, Result, Service, Sink};
use mortise_testkit::Machine;
use proptest::prelude::*;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use zerocopy::IntoBytes;

pub const FRAMES: u64 = 1024;
pub const PAGE: usize = 4096;

/// Runs a tool of e2fsprogs on a copy of `image`, which it must accept, and returns that copy.
pub fn run(tool: &str, arguments: &[&str], image: &[u8]) -> Vec<u8> {
    static SERIAL: AtomicU32 = AtomicU32::new(0);
    let (folder, serial) = (env!("CARGO_TARGET_TMPDIR"), SERIAL.fetch_add(1, Relaxed));
    let path = format!("{folder}/disk-{}-{serial}", std::process::id());
    std::fs::write(&path, image).unwrap();
    let mut command = Command::new(tool);
    let output =
        command.env("PATH", "/usr/sbin:/sbin:/usr/bin").args(arguments).arg(&path).output();
    let image = std::fs::read(&path).unwrap();
    std::fs::remove_file(&path).unwrap();
    let output = output.expect("e2fsprogs is installed");
    assert!(output.status.success(), "{tool}: {}", String::from_utf8_lossy(&output.stdout));
    image
}

/// A new file system. Its seeds are fixed, so that each run fills its directories alike.
pub fn made_with(mib: usize, options: &str) -> Vec<u8> {
    const SEED: &str = "6d6f7274-6973-4500-8000-000000000001";
    let options = format!("-q -U {SEED} -E hash_seed={SEED} {options}");
    run("mke2fs", &options.split(' ').collect::<Vec<_>>(), &vec![0; mib << 20])
}

pub fn formatted(mib: usize, block_bytes: &str) -> Vec<u8> {
    made_with(mib, &format!("-t ext4 -b {block_bytes} -N 4096"))
}

pub fn mount(process: &Process, point: &str, flags: MountFlags) -> Result<()> {
    let _ = process.mkdir(point);
    let [point, device] =
        [point, "/dev/vda"].map(|path| process.open(path, OpenFlags::empty()).unwrap());
    let outcome =
        process.fs.mount_disk(&process.cx, point, b"/dev/vda", b"ext4", device, flags, b"");
    [point, device].into_iter().for_each(|file| process.close(file));
    outcome
}

/// A system with `image` mounted at `/d`.
pub fn boot(image: Vec<u8>) -> (Process, &'static Drive) {
    let (machine, drive) = (Machine::new(), Drive::holding(image));
    machine.set_frames(FRAMES);
    let process =
        Process::boot_with(machine, &mortise_image::root::encode([]).unwrap(), drive).unwrap();
    process.mount("devtmpfs", "/dev", MountFlags::empty(), "").unwrap();
    mount(&process, "/d", MountFlags::empty()).unwrap();
    (process, drive)
}

/// Unmounts, checks what is left on the disk, and mounts it with an empty cache.
pub fn cycle(process: &Process, drive: &Drive) {
    process.unmount("/d", Unmount::IfIdle).unwrap();
    assert_eq!(process.frames(), 0);
    run("e2fsck", &["-fn"], &drive.durable());
    mount(process, "/d", MountFlags::empty()).unwrap();
}

pub fn pattern(seed: usize, bytes: usize) -> Vec<u8> {
    (0..bytes).map(|index| (seed + index % 251 + index / PAGE) as u8).collect()
}

#[test]
fn a_file_larger_than_memory_moves_in_large_transfers() {
    let ((process, drive), chunk) = (boot(formatted(32, "4096")), 64 * PAGE);
    let file = process.open("/d/large", CREATE).unwrap();
    for index in 0..64 {
        assert_eq!(
            process.write_at(file, (index * chunk) as u64, &pattern(index, chunk)),
            Ok(chunk)
        );
    }
    let reads = drive.platter().reads;
    for page in 0..64 * 64 {
        let bytes = process.read_at(file, (page * PAGE) as u64, 1).unwrap();
        assert_eq!(bytes, pattern(page / 64 + page % 64 + page % 64 * PAGE % 251, 1));
    }
    assert!(drive.platter().reads - reads < 64 * 64 / 16);
    assert!(drive.platter().writes < 64 * 64 / 8);
    process.close(file);
    cycle(&process, drive);
}

#[test]
fn what_was_flushed_survives_a_loss_of_power() {
    let (process, drive) = boot(formatted(8, "4096"));
    process.mkdir("/d/folder").and_then(|()| process.put("/d/folder/flushed", "first")).unwrap();
    let file = process.open("/d/folder/flushed", OpenFlags::READ).unwrap();
    process.fs.flush(&process.cx, file).unwrap();
    let file = process.open("/d/synchronous", CREATE | OpenFlags::SYNC).unwrap();
    process.write_at(file, 0, b"second").unwrap();
    let (survivor, _) = boot(drive.durable());
    assert_eq!(survivor.get("/d/folder/flushed").unwrap(), "first");
    assert_eq!(survivor.get("/d/synchronous").unwrap(), "second");
    assert_eq!(survivor.stat("/d/synchronous"), process.stat("/d/synchronous"));
}

#[test]
fn the_thread_commits_a_change_within_seconds() {
    let (process, drive) = boot(formatted(8, "4096"));
    let thread = process.acting_as(0);
    std::thread::spawn(move || thread.fs.run(&thread.cx));
    process.put("/d/file", "text").unwrap();
    let is_durable = || boot(drive.durable()).0.get("/d/file").is_ok_and(|text| text == "text");
    assert!(!is_durable());
    assert!((0..2000).any(|_| {
        process.machine.advance(Duration::from_secs(5));
        std::thread::sleep(Duration::from_millis(20));
        is_durable()
    }));
}

#[test]
fn a_lost_write_fails_the_next_flush() {
    let (process, drive) = boot(formatted(8, "4096"));
    let file = process.open("/d/lost", CREATE).unwrap();
    process.write_at(file, 0, b"text").unwrap();
    drive.platter().refuses_writes = true;
    process.fs.advise(&process.cx, file, 0, 4, Advice::Finished).unwrap();
    drive.platter().refuses_writes = false;
    assert_eq!(process.fs.flush(&process.cx, file), Err(Error::IO));
}

#[test]
fn a_full_disk_refuses_the_write_and_a_removed_file_frees_it_when_closed() {
    let (process, drive) = boot(formatted(8, "1024"));
    let (free, file) = (process.usage("/d").free_pages, process.open("/d/full", CREATE).unwrap());
    let written = process.write_at(file, 0, &pattern(0, 8 << 20)).unwrap();
    assert_eq!(process.write_at(file, written as u64, &[1; PAGE]), Err(Error::NOSPC));
    process.unlink("/d/full").and_then(|()| process.fs.flush(&process.cx, file)).unwrap();
    assert!(process.read_at(file, 0, 8 << 20).unwrap() == pattern(0, written));
    process.close(file);
    process.fs.flush_volumes(&process.cx, None).unwrap();
    assert_eq!(process.usage("/d").free_pages, free);
    cycle(&process, drive);
}

#[test]
fn names_outlast_their_eviction_and_links_share_one_file() {
    let (process, drive) = boot(formatted(16, "1024"));
    process.mkdir("/d/many").unwrap();
    let held = process.open("/d/many/held", CREATE).unwrap();
    process.link("/d/many/held", "/d/alias").unwrap();
    process.write_at(held, 0, b"unwritten").unwrap();
    (0..1000)
        .for_each(|index| process.put(&format!("/d/many/{index}"), &index.to_string()).unwrap());
    assert_eq!(process.get("/d/alias").unwrap(), "unwritten");
    assert_eq!(process.mkdir("/d/many/0"), Err(Error::EXIST));
    process.rename("/d/many/1", "/d/many/2", Collision::Replace).unwrap();
    process.rename("/d/many/3", "/d/lost+found", Collision::Exchange).unwrap();
    assert_eq!(process.rmdir("/d/many"), Err(Error::NOTEMPTY));
    let before = ["/d", "/d/many", "/d/many/2"].map(|path| process.stat(path));
    process.close(held);
    cycle(&process, drive);
    assert_eq!(["/d", "/d/many", "/d/many/2"].map(|path| process.stat(path)), before);
    assert_eq!(process.list("/d/many").unwrap().len(), 1000);
    assert_eq!(["/d/many/2", "/d/lost+found"].map(|path| process.get(path).unwrap()), ["1", "3"]);
}

#[test]
fn write_back_takes_a_page_from_its_mappings_and_keeps_their_stores() {
    let (process, drive) = boot(formatted(8, "4096"));
    let (fs, cx) = (process.fs, &process.cx);
    process.put("/d/mapped", "....").unwrap();
    let file = process.open("/d/mapped", CREATE).unwrap();
    let (backing, space) = (fs.retain(cx, file, Stores::Shared).unwrap(), cx.space_new().unwrap());
    process.close(file);
    process.machine.attach(space);
    let store = |offset: u64| cx.copy(Sink::program(0x1000 + offset, 1), &b"x"[..]);
    for offset in 0..2 {
        let frame = process.page(backing, 0).unwrap();
        cx.space_map(space, 0x1000, frame.as_bytes().into(), Permissions::all(), Sharing::Shared)
            .unwrap();
        assert_eq!(store(offset), 1);
        assert_eq!(fs.reclaim(cx, 1), Ok(1));
        assert_eq!(store(3), 0);
    }
    assert_eq!(process.unmount("/d", Unmount::IfIdle), Err(Error::BUSY));
    fs.release(cx, backing).unwrap();
    cycle(&process, drive);
    assert_eq!(process.get("/d/mapped").unwrap(), "xx..");
}

#[test]
fn a_disk_is_mounted_once_and_is_clean_while_read_only() {
    let (process, drive) = boot(formatted(8, "4096"));
    assert_eq!(mount(&process, "/again", MountFlags::empty()), Err(Error::BUSY));
    let (point, file) = (process.open("/d", OpenFlags::empty()), process.open("/d/file", CREATE));
    let remount = |flags| process.fs.remount(&process.cx, point.unwrap(), flags, b"");
    process.machine.advance(Duration::from_secs(1));
    process.write_at(file.unwrap(), 0, b"text").unwrap();
    assert_eq!(remount(MountFlags::READ_ONLY), Err(Error::BUSY));
    process.close(file.unwrap());
    remount(MountFlags::READ_ONLY).unwrap();
    assert_eq!(process.put("/d/file", "other"), Err(Error::ROFS));
    let (survivor, _) = boot(run("e2fsck", &["-fn"], &drive.durable()));
    assert_eq!(
        survivor.stat("/d/file").unwrap().modified,
        process.stat("/d/file").unwrap().modified
    );
    assert_eq!(survivor.get("/d/file").unwrap(), "text");
    remount(MountFlags::empty()).and_then(|()| process.put("/d/file", "other")).unwrap();
}

#[test]
fn a_device_is_read_and_written_at_any_offset() {
    let (process, drive) = boot(formatted(8, "4096"));
    process.unmount("/d", Unmount::IfIdle).unwrap();
    let (device, bytes) = (process.open("/dev/vda", CREATE).unwrap(), pattern(7, 200_000));
    let mut expected = drive.platter().bytes.clone();
    expected[1100..][..bytes.len()].copy_from_slice(&bytes);
    assert_eq!(process.write_at(device, 1100, &bytes), Ok(bytes.len()));
    assert!(process.read_at(device, 3, 9 << 20).unwrap() == expected[3..]);
    assert_eq!(process.write_at(device, 8 << 20, b"x"), Err(Error::NOSPC));
}

proptest! {
    #![proptest_config(crate::seeded(12))]

    #[test]
    fn contents_match_a_vector_whatever_is_evicted(
        block_bytes in prop::sample::select(&["1024", "4096"][..]),
        steps in prop::collection::vec((0..7, 0..40_000usize, 1..20_000usize), 60),
    ) {
        let (process, drive) = boot(formatted(8, block_bytes));
        let (fs, cx, file) = (process.fs, &process.cx, process.open("/d/file", CREATE).unwrap());
        let mut model = Vec::new();
        for (seed, (step, start, length)) in steps.into_iter().enumerate() {
            let change = |how| fs.change_space(cx, file, start as u64, length as u64, how).unwrap();
            let end = start + length;
            match step {
                0..3 => {
                    process.write_at(file, start as u64, &pattern(seed, length)).unwrap();
                    model.resize(model.len().max(end), 0);
                    model[start..end].copy_from_slice(&pattern(seed, length));
                }
                3 => model.resize(fs.resize(cx, file, start as u64).map(|()| start).unwrap(), 0),
                4 => {
                    change(SpaceChange::PunchHole);
                    model.iter_mut().take(end).skip(start).for_each(|byte| *byte = 0);
                }
                5 => {
                    change(SpaceChange::Allocate);
                    model.resize(model.len().max(end), 0);
                }
                _ => prop_assert!(process.read_at(file, 0, 60_000).unwrap() == model),
            }
            if length % 3 == 0 {
                fs.reclaim(cx, FRAMES).unwrap();
            }
        }
        process.close(file);
        cycle(&process, drive);
        let file = process.open("/d/file", OpenFlags::READ).unwrap();
        prop_assert!(process.read_at(file, 0, 60_000).unwrap() == model);
    }
}
