//! Path syscalls, and the redirects that they follow.

use super::rig::{Rig, get, put, receive, reserve, send};
use super::std::string::{String, ToString};
use super::std::vec::Vec;
use super::std::{format, vec};
use crate::descriptor::Fd;
use crate::syscalls::{attributes, descriptors, directories, mounts, paths, stat};
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general::{self as linux, *};
use mortise_service::{Error, Result};

/// A process with `/dev` and `/proc` mounted.
fn boot() -> (Rig, &'static mut Task) {
    let (rig, task) = Rig::boot();
    for (kind, point) in [("devtmpfs", "/dev"), ("proc", "/proc")] {
        let (kind, point) = (text(task, kind), text(task, point));
        paths::mkdirat(task, Fd::CWD, point, 0o755).unwrap();
        mounts::mount(task, kind, point, kind, MS_SILENT, UserAddr::NULL).unwrap();
    }
    (rig, task)
}

fn text(task: &Task, text: &str) -> UserAddr {
    put(task, format!("{text}\0").as_bytes())
}

fn open(task: &mut Task, path: &str, flags: u32) -> Result<Fd> {
    let path = text(task, path);
    paths::openat(task, Fd::CWD, path, flags, 0o666)
}

fn read_file(task: &mut Task, path: &str) -> String {
    let fd = open(task, path, O_RDONLY).unwrap();
    String::from_utf8(receive(task, fd, 4096).unwrap()).unwrap()
}

/// What `call` writes to memory whose pages are not present yet.
fn output(
    task: &mut Task,
    call: impl FnOnce(&mut Task, UserAddr) -> Result<usize>,
) -> Result<Vec<u8>> {
    let buffer = reserve(task, 8192);
    let mut bytes = vec![0; call(task, buffer)?];
    task.read_bytes(buffer, &mut bytes).map(|()| bytes)
}

fn read_link(task: &mut Task, path: &str) -> Result<String> {
    let path = text(task, path);
    output(task, |task, into| paths::readlinkat(task, Fd::CWD, path, into, 99))
        .map(|bytes| String::from_utf8(bytes).unwrap())
}

fn list(task: &mut Task, fd: Fd, batch_bytes: u32) -> Vec<String> {
    let mut records = Vec::new();
    let batch = |task: &mut Task, into| directories::getdents64(task, fd, into, batch_bytes);
    while let bytes @ [_, ..] = &output(task, batch).unwrap()[..] {
        records.extend_from_slice(bytes);
    }
    // Every name here is short enough for a record of 24 bytes.
    let name = |record: &[u8]| {
        core::ffi::CStr::from_bytes_until_nul(&record[19..]).unwrap().to_str().unwrap().to_string()
    };
    records.chunks(24).map(name).collect()
}

/// The field of one of Linux's structures at `$address`.
macro_rules! field {
    ($task:expr, $address:expr, $structure:ident . $($field:ident).+) => {
        get($task, $address.offset(core::mem::offset_of!(linux::$structure, $($field).+)))
    };
}

#[test]
fn stat_and_statx_are_laid_out_as_linux_has_them() {
    let (_, task) = boot();
    let fd = open(task, "file", O_CREAT | O_WRONLY).unwrap();
    send(task, fd, b"hello");
    attributes::fchown(task, fd, 3, 4).unwrap();
    let times = put(task, &[10i64, 11, 20, 21]);
    attributes::utimensat(task, fd, UserAddr::NULL, times, 0).unwrap();

    let (into, path) = (reserve(task, 256), text(task, "file"));
    stat::fstat(task, fd, into).unwrap();
    let ids: [u32; 3] = [
        field!(task, into, stat.st_mode),
        field!(task, into, stat.st_uid),
        field!(task, into, stat.st_gid),
    ];
    let sizes: [u64; 4] = [
        field!(task, into, stat.st_size),
        field!(task, into, stat.st_blocks),
        field!(task, into, stat.st_atime),
        field!(task, into, stat.st_mtime_nsec),
    ];
    assert_eq!((ids, sizes), ([S_IFREG | 0o644, 3, 4], [5, 8, 10, 21]));

    stat::statx(task, Fd::CWD, path, 0, STATX_BASIC_STATS, into).unwrap();
    let ids: [u32; 3] = [
        field!(task, into, statx.stx_nlink),
        field!(task, into, statx.stx_gid),
        field!(task, into, statx.stx_mtime.tv_nsec),
    ];
    let sizes: [u64; 2] =
        [field!(task, into, statx.stx_size), field!(task, into, statx.stx_atime.tv_sec)];
    assert_eq!((ids, sizes), ([1, 4, 21], [5, 10]));

    let null = text(task, "/dev/null");
    stat::newfstatat(task, Fd(99), null, into, 0).unwrap();
    let device: u64 = field!(task, into, stat.st_rdev);
    assert_eq!(device, 0x103);
}

#[test]
fn bad_paths_and_buffers_are_refused() {
    let (rig, task) = boot();
    let (bad, relative, [pipe, _]) = (UserAddr(8), text(task, "dev"), rig.pipe(0));
    assert_eq!(paths::openat(task, Fd::CWD, bad, 0, 0), Err(Error::FAULT));
    assert_eq!(paths::openat(task, Fd(99), relative, 0, 0), Err(Error::BADF));
    assert_eq!(paths::openat(task, pipe, relative, 0, 0), Err(Error::NOTDIR));
    assert_eq!(stat::newfstatat(task, Fd::CWD, relative, bad, 0), Err(Error::FAULT));
    assert_eq!(directories::getcwd(task, bad, 99), Err(Error::FAULT));
    assert_eq!(directories::fchdir(task, Fd::CWD), Err(Error::BADF));
    assert_eq!(open(task, &"/".repeat(4096), 0), Err(Error::NAMETOOLONG));
    let root = open(task, &"/".repeat(4095), O_DIRECTORY).unwrap();
    assert_eq!(directories::getdents64(task, root, bad, 999), Err(Error::FAULT));
    assert_eq!(list(task, root, 999), [".", "..", "proc", "dev"]);
}

#[test]
fn the_working_directory_shows_in_getcwd_and_in_proc_and_keeps_its_mount_busy() {
    let (_, task) = boot();
    let (dev, up) = (text(task, "/dev"), text(task, ".."));
    directories::chdir(task, dev).unwrap();
    let getcwd =
        |task: &mut Task, room| output(task, |task, into| directories::getcwd(task, into, room));
    assert_eq!((getcwd(task, 5).unwrap(), getcwd(task, 4)), (b"/dev\0".into(), Err(Error::RANGE)));
    assert_eq!(read_link(task, "/proc/self/cwd").unwrap(), "/dev");
    let null = open(task, "/proc/self/root/proc/self/cwd/null", O_RDONLY).unwrap();
    descriptors::close(task, null).unwrap();
    assert_eq!(mounts::umount2(task, dev, 0), Err(Error::BUSY));
    directories::chdir(task, up).unwrap();
    assert_eq!(mounts::umount2(task, dev, 0), Ok(()));
}

#[test]
fn descriptors_are_listed_named_and_reopened_through_proc() {
    let (rig, task) = boot();
    let ([reader, writer], file) = (rig.pipe(0), rig.file());
    descriptors::dup3(task, file, Fd(70), 0).unwrap();
    let directory = open(task, "/proc/self/fd", O_DIRECTORY).unwrap();
    assert_eq!(list(task, directory, 50), [".", "..", "0", "1", "2", "3", "70"]);
    assert_eq!(read_link(task, "/proc/self/fd/70").unwrap(), "/file");
    assert!(read_link(task, "/proc/self/fd/1").unwrap().starts_with("pipe:["));
    assert_eq!(read_link(task, "/proc/self/fd/9"), Err(Error::NOENT));

    let again = open(task, "/proc/self/fd/1", O_WRONLY | O_CREAT | O_TRUNC).unwrap();
    descriptors::close(task, writer).unwrap();
    send(task, again, b"through");
    assert_eq!(receive(task, reader, 99).unwrap(), b"through");
    let (into, path) = (reserve(task, 256), text(task, "/proc/self/fd/0"));
    stat::newfstatat(task, Fd::CWD, path, into, 0).unwrap();
    let mode: u32 = field!(task, into, stat.st_mode);
    assert_eq!(mode, S_IFIFO | 0o600);
}

#[test]
fn a_fifo_joins_those_who_open_it() {
    let (_, task) = boot();
    let path = text(task, "fifo");
    paths::mknodat(task, Fd::CWD, path, (S_IFIFO | 0o600) as u16, 0).unwrap();
    assert_eq!(open(task, "fifo", O_WRONLY | O_NONBLOCK), Err(Error::NXIO));
    let reader = open(task, "fifo", O_RDONLY | O_NONBLOCK).unwrap();
    let writer = open(task, "fifo", O_WRONLY | O_TRUNC).unwrap();
    send(task, writer, b"text");
    assert_eq!(receive(task, reader, 9).unwrap(), b"text");
}

#[test]
fn access_judges_by_the_real_user_unless_told_otherwise() {
    let (rig, task) = boot();
    let (_, path) = (rig.file(), text(task, "/file"));
    task.credentials.user.real = 1;
    assert_eq!(stat::faccessat(task, Fd::CWD, path, R_OK), Err(Error::ACCES));
    assert_eq!(stat::faccessat2(task, Fd::CWD, path, R_OK, AT_EACCESS), Ok(()));
}

#[test]
fn the_reports_on_a_process_agree_and_have_the_fields_of_linux() {
    let (_, task) = boot();
    task.with_thread(|thread| thread.name = crate::process::Name::new(b"name"));
    let [stat, statm, status] =
        ["stat", "statm", "status"].map(|file| read_file(task, &format!("/proc/1/{file}")));
    let fields: Vec<_> = stat.split_whitespace().collect();
    assert_eq!((fields.len(), statm.split_whitespace().count()), (52, 7));
    assert_eq!(
        [0, 1, 3, 4, 5, 7, 17, 19, 37].map(|index| fields[index]),
        ["1", "(name)", "0", "1", "1", "-1", "20", "1", "17"]
    );
    assert!(fields[22].parse::<u64>().unwrap() >= fields[23].parse::<u64>().unwrap() * 4096);
    assert!(
        status.starts_with("Name:\tname\nUmask:\t0022\n") && status.contains("Uid:\t0\t0\t0\t0\n")
    );
    assert_eq!(read_file(task, "/proc/self/comm"), "name\n");
}

#[test]
fn meminfo_counts_the_machine_and_the_contents_of_files() {
    let (rig, task) = boot();
    send(task, rig.file(), &[1; 5000]);
    let meminfo = read_file(task, "/proc/meminfo");
    assert!(meminfo.starts_with("MemTotal:         262144 kB\n"));
    assert!(meminfo.contains("\nCached:                8 kB\n"));
}
