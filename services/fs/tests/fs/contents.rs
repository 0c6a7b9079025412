//! Regular files, their frames, and the root archive.

use crate::process::{CREATE, Process};
use mortise_image::root::{self, Content, Entry};
use mortise_interfaces::files::*;
use mortise_interfaces::pages::Pages;
use mortise_interfaces::stream::{Position, Seek, Stream};
use mortise_service::{Error, PAGE_BYTES, Sink, Source};
use mortise_testkit::Machine;
use proptest::prelude::*;
use std::time::Duration;

const PAGE: u64 = PAGE_BYTES as u64;

fn entry<'a>(path: &'a str, content: Content<'a, &'a [u8]>) -> Entry<'a, &'a [u8]> {
    Entry { path: path.as_bytes(), mode: 0o751, modified: 1234, content }
}

#[test]
fn the_root_adopts_the_frames_of_files_and_frees_those_of_the_index() {
    let text = "0123456789".repeat(500);
    let names: Vec<_> = (0..400).map(|number| format!("bin/applet{number}")).collect();
    let files =
        [entry("bin", Content::Directory), entry("bin/box", Content::File(text.as_bytes()))];
    let links = names.iter().map(|name| entry(name, Content::Symlink(b"box")));
    let archive = root::encode(files.into_iter().chain(links)).unwrap();
    let process = Process::boot_from(Machine::new(), &archive).unwrap();
    assert_eq!(process.get("/bin/applet399").unwrap(), text);
    let file = process.stat("/bin/box").unwrap();
    assert_eq!((file.mode, file.modified.seconds, file.pages), (0o751, 1234, 2));
    assert_eq!((process.frames(), process.fs.cached_pages(&process.cx)), (2, Ok(2)));
    process.unlink("/bin/box").unwrap();
    assert_eq!((process.frames(), process.fs.cached_pages(&process.cx)), (0, Ok(0)));
}

#[test]
fn an_archive_that_cannot_be_unpacked_is_refused_with_the_path() {
    let machine = Machine::new();
    let archive = root::encode([entry("missing/file", Content::File(b"text"))]).unwrap();
    assert_eq!(Process::boot_from(machine, &archive).err(), Some(Error::NOENT));
    assert!(machine.log().contains("/missing/file"));
}

#[test]
fn a_tmpfs_takes_half_of_memory_and_then_says_it_is_full() {
    let machine = Machine::new();
    machine.set_frames(32);
    let process = Process::boot_from(machine, &root::encode([]).unwrap()).unwrap();
    let file = process.open("file", CREATE).unwrap();
    assert_eq!(process.write_at(file, 0, &[1; 17 * PAGE_BYTES]), Ok(16 * PAGE_BYTES));
    assert_eq!(process.write_at(file, 16 * PAGE, b"x"), Err(Error::NOSPC));
    process.fs.resize(&process.cx, file, 13 * PAGE).unwrap();
    assert_eq!(process.usage("/").free_pages, 3);
}

#[test]
fn holes_take_no_frames_and_can_be_sought() {
    let process = Process::boot();
    let (file, far) = (process.open("file", CREATE).unwrap(), 1 << 50);
    process.write_at(file, far, &[7; PAGE_BYTES + 1]).unwrap();
    process.fs.resize(&process.cx, file, 2 * far).unwrap();
    assert_eq!(process.frames(), 2);
    assert_eq!(process.read_at(file, far - 2, 4).unwrap(), [0, 0, 7, 7]);
    let seek = |to| process.fs.seek(&process.cx, file, to);
    assert_eq!(seek(Seek::Data(5)), Ok(far));
    assert_eq!(seek(Seek::Hole(5)), Ok(5));
    assert_eq!(seek(Seek::Hole(far + 5)), Ok(far + 2 * PAGE));
    assert_eq!(seek(Seek::Data(far + 2 * PAGE)), Err(Error::NXIO));
    assert_eq!(seek(Seek::End(i64::MAX)), Err(Error::INVAL));
    assert_eq!(process.write_at(file, i64::MAX as u64 - 1, b"ab"), Ok(1));
    assert_eq!(process.write_at(file, u64::MAX, b"ab"), Err(Error::FBIG));
    assert_eq!(process.read_at(file, u64::MAX, 4).unwrap(), []);
}

#[test]
fn a_transfer_that_meets_a_missing_page_commits_what_it_copied() {
    let process = Process::boot();
    let (fs, cx, file) = (process.fs, &process.cx, process.open("file", CREATE).unwrap());
    let address = process.machine.program_memory(b"abc");
    let write = |address| fs.write(cx, file, Position::End, Source::program(address, 10));
    assert_eq!((write(address + 3), process.frames()), (Err(Error::FAULT), 1));
    assert_eq!((write(address), write(address)), (Ok(3), Ok(3)));
    assert_eq!(process.get("file").unwrap(), "abcabc");
    fs.seek(cx, file, Seek::Start(1)).unwrap();
    assert_eq!(fs.read(cx, file, Position::Current, Sink::program(address, 10)), Ok(3));
    assert_eq!(fs.seek(cx, file, Seek::Current(0)), Ok(4));
}

#[test]
fn a_mapping_shares_the_frames_of_a_file_and_outlives_its_name() {
    let process = Process::boot();
    let (fs, cx, file) = (process.fs, &process.cx, process.open("file", CREATE).unwrap());
    fs.resize(cx, file, PAGE + 1).unwrap();
    let backing = fs.retain(cx, file, mortise_interfaces::pages::Stores::Shared).unwrap();
    cx.copy(Sink::frame(process.page(backing, 1).unwrap()), &b"!"[..]);
    assert_eq!(process.read_at(file, PAGE, 9).unwrap(), b"!");
    assert_eq!(process.page(backing, 2), Err(Error::NXIO));
    process.unlink("file").unwrap();
    process.close(file);
    assert_eq!(process.frames(), 1);
    fs.release(cx, backing).unwrap();
    assert_eq!(process.frames(), 0);
}

#[test]
fn writing_a_file_and_running_it_exclude_each_other() {
    let process = Process::boot();
    let writer = process.open("program", CREATE).unwrap();
    assert_eq!(process.open("program", OpenFlags::EXECUTE), Err(Error::ACCES));
    process.change("program", Change::Mode(0o755)).unwrap();
    assert_eq!(process.open("program", OpenFlags::EXECUTE), Err(Error::TXTBSY));
    process.close(writer);
    let runner = process.open("program", OpenFlags::EXECUTE).unwrap();
    assert_eq!(process.put("program", "new"), Err(Error::TXTBSY));
    assert_eq!(process.change("program", Change::Size(0)), Err(Error::TXTBSY));
    process.close(runner);
    assert_eq!(process.put("program", "new"), Ok(()));
}

#[test]
fn only_the_first_read_after_a_write_moves_the_time_of_access() {
    let process = Process::boot();
    process.put("file", "text").unwrap();
    let written = process.stat("file").unwrap().modified.seconds;
    for _ in 0..2 {
        process.machine.advance(Duration::from_secs(5));
        process.get("file").unwrap();
        let file = process.stat("file").unwrap();
        assert_eq!((file.accessed.seconds, file.modified.seconds), (written + 5, written));
    }
}

proptest! {
    #![proptest_config(crate::seeded(48))]

    #[test]
    fn a_file_behaves_like_an_array_of_bytes(
        steps in prop::collection::vec(
            (prop_oneof![0..12_000usize, 520_000..530_000usize], prop::option::of(1..9000usize)),
            1..12,
        ),
    ) {
        let process = Process::boot();
        let (file, mut model) = (process.open("file", CREATE).unwrap(), Vec::new());
        for (fill, (offset, written)) in (1..).zip(steps) {
            if let Some(length) = written {
                let bytes = vec![fill; length];
                prop_assert_eq!(process.write_at(file, offset as u64, &bytes), Ok(length));
                model.resize(model.len().max(offset + length), 0);
                model[offset..][..length].copy_from_slice(&bytes);
            } else {
                process.fs.resize(&process.cx, file, offset as u64).unwrap();
                model.resize(offset, 0);
            }
            prop_assert!(process.read_at(file, 0, 600_000).unwrap() == model);
            prop_assert_eq!(process.stat("file").unwrap().pages, process.frames());
        }
        process.unlink("file").unwrap();
        process.close(file);
        prop_assert_eq!(process.frames(), 0);
    }
}
