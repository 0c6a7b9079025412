//! Mapping files and running them, from the syscall down to the page cache.

use super::rig::{Rig, get, reserve, send};
use super::std::vec::Vec;
use crate::arch;
use crate::descriptor::{Fd, OnExec, OpenFlags};
use crate::loader::Arguments;
use crate::syscalls::descriptors::close;
use crate::syscalls::memory::{brk, madvise, mmap, mprotect, msync, munmap};
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general::*;
use mortise_interfaces::files::Lookup;
use mortise_service::{Error, Result};

const READ_WRITE: u32 = PROT_READ | PROT_WRITE;

fn open(task: &Task, path: &[u8], flags: u32) -> Fd {
    let file = task.open(Fd::CWD, path, OpenFlags::from_bits_retain(flags), 0o755).unwrap();
    task.install(&file, OnExec::Keep).unwrap()
}

fn create(task: &mut Task, path: &[u8], bytes: &[u8]) {
    let fd = open(task, path, O_WRONLY | O_CREAT);
    send(task, fd, bytes);
    close(task, fd).unwrap();
}

fn exec(task: &mut Task, path: &[u8]) -> Result<()> {
    task.exec(Fd::CWD, path, Lookup::FOLLOW, |_| Arguments::new(&[b"name", b"last"], &[]))
}

/// A position-independent program that starts at 0x100. Its one segment is 0x200 bytes of the
/// file, which is otherwise full of ones, and then zeros up to 0x1800.
fn program(interpreter: Option<&[u8; 4]>) -> Vec<u8> {
    let machine: u64 = if cfg!(target_arch = "aarch64") { 183 } else { 62 };
    let headers = 1 + u64::from(interpreter.is_some());
    let header = [0x0001_0102_464c_457f, 0, machine << 16 | 3, 0x100, 64, 0, 56 << 48, headers];
    let (load, linker) = ([7 << 32 | 1, 0, 0, 0, 0x200, 0x1800, 0], [3, 176, 0, 0, 4, 4, 0]);
    let mut file: Vec<_> =
        header.into_iter().chain(load).chain(linker).flat_map(u64::to_le_bytes).collect();
    file.extend(interpreter.into_iter().flatten());
    file.resize(0x300, 0xff);
    file
}

#[test]
fn a_program_starts_with_its_zeros_heap_and_stack_and_leaves_nothing_behind() {
    let (_, task) = Rig::boot();
    create(task, b"/run", &program(None));
    exec(task, b"/run").unwrap();
    let (base, free) =
        (arch::program_counter(&task.registers) - 0x100, task.cx.frame_counts().free);
    let bytes = [0x1ff, 0x200, 0x2ff, 0x17ff].map(|at| get::<u8>(task, UserAddr(base + at)));
    assert_eq!(bytes, [0xff, 0, 0, 0]);
    assert!((0x2000..0x2000 + (32 << 20)).contains(&(brk(task, 0).unwrap() - base)));
    let stack = arch::stack_pointer(&task.registers);
    let [count, first] = get::<[u64; 2]>(task, UserAddr(stack));
    assert_eq!((count, get(task, UserAddr(first))), (2, *b"name\0last\0"));
    assert_eq!(task.write(UserAddr(stack - (7 << 20)), &1u8), Ok(()));
    assert_eq!(task.write(UserAddr(stack - (8 << 20)), &1u8), Err(Error::FAULT));
    exec(task, b"/run").unwrap();
    assert_eq!(task.cx.frame_counts().free, free);
}

#[test]
fn a_dynamic_program_starts_in_its_linker_unless_that_is_missing_or_broken() {
    let (_, task) = Rig::boot();
    create(task, b"/run", &program(Some(b"/ld\0")));
    assert_eq!(exec(task, b"/run"), Err(Error::NOENT));
    create(task, b"/ld", b"text");
    assert_eq!(exec(task, b"/run"), Err(Error::LIBBAD));
    create(task, b"/ld", &program(None));
    exec(task, b"/run").unwrap();
    // The vector follows a count, two arguments and two null pointers.
    let vector = get::<[[u64; 2]; 21]>(task, UserAddr(arch::stack_pointer(&task.registers) + 40));
    let value = |key: u32| vector.iter().find(|pair| pair[0] == key.into()).unwrap()[1];
    use linux_raw_sys::auxvec::{AT_BASE, AT_ENTRY, AT_PHDR};
    assert_eq!(arch::program_counter(&task.registers), value(AT_BASE) + 0x100);
    assert_eq!(value(AT_ENTRY) - value(AT_PHDR), 0x100 - 64);
    assert_eq!(get::<[u8; 4]>(task, UserAddr(value(AT_PHDR) + 112)), *b"/ld\0");
}

#[test]
fn five_scripts_may_lead_to_a_program_and_a_failed_exec_changes_nothing() {
    let (_, task) = Rig::boot();
    create(task, b"/0", &program(None));
    for digit in b'1'..=b'6' {
        create(task, &[b'/', digit], &[b'#', b'!', b'/', digit - 1, b'\n']);
    }
    create(task, b"/cut", &program(None)[..100]);
    let kept = reserve(task, 1);
    task.write(kept, &7u8).unwrap();
    assert_eq!((exec(task, b"/6"), exec(task, b"/cut")), (Err(Error::LOOP), Err(Error::NOEXEC)));
    assert_eq!(get::<u8>(task, kept), 7);
    exec(task, b"/5").unwrap();
    let first = get(task, UserAddr(arch::stack_pointer(&task.registers) + 8));
    assert_eq!(get::<[u8; 23]>(task, first), *b"/0\0/1\0/2\0/3\0/4\0/5\0last\0");
}

#[test]
fn a_file_is_written_through_a_mapping_only_if_it_was_opened_for_that() {
    let (_, task) = Rig::boot();
    create(task, b"/file", b"old");
    let [reader, writer, both] =
        [O_RDONLY, O_WRONLY, O_RDWR].map(|mode| open(task, b"/file", mode));
    assert_eq!(mmap(task, 0, 1, READ_WRITE, MAP_SHARED, reader, 0), Err(Error::ACCES));
    assert_eq!(mmap(task, 0, 1, PROT_READ, MAP_PRIVATE, writer, 0), Err(Error::ACCES));
    let view = mmap(task, 0, 1, PROT_READ, MAP_SHARED, reader, 0).unwrap();
    assert_eq!(mprotect(task, view, 1, READ_WRITE.into()), Err(Error::ACCES));
    let shared = mmap(task, 0, 1, READ_WRITE, MAP_SHARED, both, 0).unwrap();
    let private = mmap(task, 0, 1, READ_WRITE, MAP_PRIVATE, reader, 0).unwrap();
    [reader, writer, both].into_iter().for_each(|fd| close(task, fd).unwrap());
    task.write(UserAddr(private), b"own").and(task.write(UserAddr(shared), b"new")).unwrap();
    assert_eq!([view, private].map(|at| get::<[u8; 3]>(task, UserAddr(at))), [*b"new", *b"own"]);
    madvise(task, private, 1, MADV_DONTNEED).unwrap();
    assert_eq!(get::<[u8; 3]>(task, UserAddr(private)), *b"new");
}

#[test]
fn bad_ranges_and_flags_get_the_errors_of_linux() {
    let (rig, task) = Rig::boot();
    let ([pipe, _], anonymous, top) = (rig.pipe(0), MAP_PRIVATE | MAP_ANONYMOUS, !0xfff);
    for (address, length, flags, fd, offset, error) in [
        (0, 0, anonymous, Fd(-1), 0, Error::INVAL),
        (0, 1, MAP_ANONYMOUS, Fd(-1), 0, Error::INVAL),
        (0, 1, anonymous, Fd(-1), 1, Error::INVAL),
        (0, u64::MAX, anonymous, Fd(-1), 0, Error::NOMEM),
        (top, 1, anonymous | MAP_FIXED, Fd(-1), 0, Error::NOMEM),
        (0, 1, MAP_PRIVATE, Fd(-1), 0, Error::BADF),
        (0, 1, MAP_PRIVATE, pipe, 0, Error::NODEV),
    ] {
        assert_eq!(mmap(task, address, length, PROT_READ, flags, fd, offset), Err(error));
    }
    let page = mmap(task, top, 1, PROT_READ, anonymous, Fd(-1), 0).unwrap();
    assert_eq!([munmap(task, page + 1, 1), munmap(task, page, top)], [Err(Error::INVAL); 2]);
    assert_eq!(mprotect(task, page, 1, 0x40), Err(Error::INVAL));
    assert_eq!(msync(task, page, 1, MS_SYNC | MS_ASYNC), Err(Error::INVAL));
    assert_eq!([msync(task, page, 1, MS_SYNC), munmap(task, page, 1)], [Ok(()); 2]);
    assert_eq!([msync(task, page, 1, MS_SYNC), mprotect(task, page, 1, 0)], [Err(Error::NOMEM); 2]);
}
