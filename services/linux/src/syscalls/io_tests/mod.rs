//! Descriptors, I/O, polling and job control, on the real `proc`, `fs`, `mem` and `pipe`.

#![allow(clippy::disallowed_types, clippy::disallowed_methods)]

extern crate std;

mod console;
mod kernel;
mod memory;
mod paths;
mod rig;
mod sockets;

use super::descriptors::{close, close_range, dup, dup3, fcntl};
use super::io::{lseek, pread, read, readv, write, writev};
use super::poll::{ppoll, pselect6};
use super::splice::sendfile;
use crate::descriptor::{Fd, OpenFlags, open_fifo};
use crate::signal::{RESTART_NO_HANDLER, RESTART_SYS, Signal, SignalSet};
use crate::user::UserAddr;
use core::time::Duration;
use linux_raw_sys::general::*;
use mortise_interfaces::pipes::FifoKey;
use mortise_interfaces::processes::{Limit, Pid, Resource};
use mortise_service::{Error, Instant};
use rig::{Rig, get, pending, put, receive, reserve, send};
use std::vec::Vec;

const NULL: UserAddr = UserAddr::NULL;

fn pattern(length: usize) -> Vec<u8> {
    (0..251).cycle().take(length).collect()
}

/// A `struct pollfd`.
fn entry(fd: Fd, wanted: u32, found: u32) -> [u32; 2] {
    [fd.0 as u32, wanted | found << 16]
}

#[test]
fn a_read_sleeps_until_there_is_data_and_then_takes_what_there_is() {
    let (rig, task) = Rig::boot();
    let [reader, writer] = rig.pipe(0);
    rig.meanwhile(move |other| send(other, writer, b"late"));
    assert_eq!(receive(task, reader, 99).unwrap(), b"late");
    rig.meanwhile(move |other| close(other, writer).unwrap());
    assert_eq!(receive(task, reader, 99).unwrap(), b"");
}

#[test]
fn a_read_faults_its_pages_in_and_does_not_sleep_for_more() {
    let (rig, task) = Rig::boot();
    let [reader, writer] = rig.pipe(0);
    send(task, writer, &pattern(3 * 4096));
    assert_eq!(receive(task, reader, 40_000).unwrap(), pattern(3 * 4096));
}

#[test]
fn a_blocking_write_completes_in_full() {
    let (rig, task) = Rig::boot();
    let [reader, writer] = rig.pipe(0);
    let bytes = pattern(150_000);
    for piece in bytes.chunks(65536).take(2).map(<[u8]>::to_vec) {
        rig.meanwhile(move |other| assert_eq!(receive(other, reader, 99_999).unwrap(), piece));
    }
    send(task, writer, &bytes);
    assert_eq!(receive(task, reader, 99_999).unwrap(), bytes[2 * 65536..]);
}

#[test]
fn a_signal_cuts_a_write_short_or_else_restarts_it() {
    let (rig, task) = Rig::boot();
    let [_, writer] = rig.pipe(0);
    let buffer = reserve(task, 99_999);
    rig.meanwhile(|other| other.raise(Signal::INT));
    assert_eq!(write(task, writer, buffer, 99_999), Ok(65536));
    assert_eq!(write(task, writer, buffer, 99_999), Err(RESTART_SYS));
}

#[test]
fn nothing_sleeps_under_o_nonblock() {
    let (rig, task) = Rig::boot();
    let [reader, writer] = rig.pipe(O_NONBLOCK);
    let buffer = reserve(task, 99_999);
    assert_eq!(read(task, reader, buffer, 1), Err(Error::AGAIN));
    assert_eq!(write(task, writer, buffer, 99_999), Ok(65536));
    assert_eq!(write(task, writer, buffer, 1), Err(Error::AGAIN));
}

#[test]
fn a_broken_pipe_raises_sigpipe() {
    let (rig, task) = Rig::boot();
    let [reader, writer] = rig.pipe(0);
    close(task, reader).unwrap();
    let buffer = reserve(task, 1);
    assert_eq!(write(task, writer, buffer, 1), Err(Error::PIPE));
    assert_eq!(pending(task), SignalSet::of(&[Signal::PIPE]));
}

#[test]
fn bad_buffers_are_refused_and_lose_no_data() {
    let (rig, task) = Rig::boot();
    let [reader, writer] = rig.pipe(0);
    send(task, writer, b"kept");
    let (good, bad) = (reserve(task, 9), UserAddr(8));
    assert_eq!(read(task, reader, bad, 4), Err(Error::FAULT));
    assert_eq!(write(task, writer, bad, 4), Err(Error::FAULT));
    assert_eq!(read(task, reader, good, usize::MAX), Err(Error::FAULT));
    assert_eq!(readv(task, reader, bad, 1), Err(Error::FAULT));
    assert_eq!(readv(task, reader, good, 1025), Err(Error::INVAL));
    assert_eq!(read(task, writer, good, 4), Err(Error::BADF));
    assert_eq!(read(task, Fd(-1), good, 4), Err(Error::BADF));
    assert_eq!(pread(task, reader, good, 4, 0), Err(Error::SPIPE));
    assert_eq!(receive(task, reader, 9).unwrap(), b"kept");
}

#[test]
fn a_short_vector_is_written_whole_or_not_at_all() {
    let (rig, task) = Rig::boot();
    let [reader, writer] = rig.pipe(O_NONBLOCK);
    send(task, writer, &[0; 65536 - 3]);
    let vector = put(task, &[put(task, b"ab").0, 2, 0, 0, put(task, b"cd").0, 2]);
    assert_eq!(writev(task, writer, vector, 3), Err(Error::AGAIN));
    receive(task, reader, 65536).unwrap();
    assert_eq!(writev(task, writer, vector, 3), Ok(4));
    let (first, second) = (reserve(task, 3), reserve(task, 3));
    let vector = put(task, &[first.0, 3, second.0, 3]);
    assert_eq!(readv(task, reader, vector, 2), Ok(4));
    assert_eq!((get(task, first), get(task, second)), (*b"abc", *b"d"));
}

#[test]
fn sendfile_copies_from_a_file_and_moves_the_offset_that_it_used() {
    let (rig, task) = Rig::boot();
    let ([reader, writer], file) = (rig.pipe(0), rig.file());
    send(task, file, &pattern(40_000));
    lseek(task, file, 10, SEEK_SET).unwrap();
    assert_eq!(sendfile(task, writer, file, NULL, 1 << 24), Ok(39_990));
    assert_eq!(receive(task, reader, 65536).unwrap(), pattern(40_000)[10..]);
    let offset = put(task, &5u64);
    assert_eq!(sendfile(task, writer, file, offset, 2), Ok(2));
    assert_eq!((get(task, offset), lseek(task, file, 0, SEEK_CUR)), (7u64, Ok(40_000)));
    assert_eq!(sendfile(task, file, reader, NULL, 2), Err(Error::INVAL));
}

#[test]
fn copies_share_status_flags_but_not_close_on_exec() {
    let (rig, task) = Rig::boot();
    let [reader, writer] = rig.pipe(O_CLOEXEC);
    let copy = dup(task, writer).unwrap();
    fcntl(task, copy, F_SETFL, (O_NONBLOCK | O_RDWR).into()).unwrap();
    assert_eq!(fcntl(task, writer, F_GETFL, 0), Ok((O_WRONLY | O_NONBLOCK) as usize));
    task.files.close_on_exec(&task.cx);
    assert_eq!(fcntl(task, reader, F_GETFD, 0), Err(Error::BADF));
    assert_eq!(fcntl(task, copy, F_GETFD, 0), Ok(0));
}

#[test]
fn a_file_closes_with_its_last_descriptor_in_any_table() {
    let (rig, task) = Rig::boot();
    let tokens = rig.machine.tokens_in_use();
    let ([reader, writer], file) = (rig.pipe(O_NONBLOCK), rig.file());
    let child = task.files.fork(&task.cx).unwrap();
    dup3(task, file, writer, 0).unwrap();
    assert_eq!(receive(task, reader, 1), Err(Error::AGAIN));
    child.close_all(&task.cx);
    assert_eq!(receive(task, reader, 1).unwrap(), b"");
    close_range(task, 0, u32::MAX, 0).unwrap();
    assert_eq!(rig.machine.tokens_in_use(), tokens);
}

#[test]
fn descriptors_are_the_lowest_free_below_the_limit() {
    let (rig, task) = Rig::boot();
    let limit = Some(Limit { soft: 5, hard: 5 });
    task.shim.family(&task.cx).limit(Pid::INIT, Resource::OPEN_FILES, limit).unwrap();
    let fd = rig.file();
    assert_eq!(fcntl(task, fd, F_DUPFD, 4), Ok(4));
    assert_eq!(fcntl(task, fd, F_DUPFD, 4), Err(Error::MFILE));
    assert_eq!(fcntl(task, fd, F_DUPFD, 5), Err(Error::INVAL));
    assert_eq!(dup3(task, fd, Fd(5), 0), Err(Error::BADF));
    assert_eq!(dup3(task, fd, Fd(-1), 0), Err(Error::BADF));
    assert_eq!(rig.pipe(0), [Fd(1), Fd(2)]);
    let (tokens, fds) = (rig.machine.tokens_in_use(), reserve(task, 8));
    assert_eq!(super::descriptors::pipe2(task, fds, 0), Err(Error::MFILE));
    assert_eq!((rig.machine.tokens_in_use(), dup(task, fd)), (tokens, Ok(Fd(3))));
}

#[test]
fn opening_a_fifo_waits_for_a_partner_and_leaves_nothing_if_interrupted() {
    let (rig, task) = Rig::boot();
    let (key, tokens) = (FifoKey { device: 1, inode: 1 }, rig.machine.tokens_in_use());
    rig.meanwhile(|other| other.raise(Signal::INT));
    assert_eq!(open_fifo(task, key, OpenFlags::empty()).err(), Some(RESTART_SYS));
    assert_eq!(rig.machine.tokens_in_use(), tokens);
    task.shim.peers.programs.take_interrupt();
    rig.meanwhile(move |other| assert!(open_fifo(other, key, OpenFlags::WRITE_ONLY).is_ok()));
    assert!(open_fifo(task, key, OpenFlags::empty()).is_ok());
    assert_eq!(rig.machine.tokens_in_use(), tokens + 2);
}

#[test]
fn poll_sleeps_until_one_descriptor_is_ready_and_counts_its_time_down() {
    let (rig, task) = Rig::boot();
    let ([quiet, _], [reader, writer], machine) = (rig.pipe(0), rig.pipe(0), rig.machine);
    let entries =
        |found| [entry(quiet, POLLIN, 0), entry(Fd(-1), POLLIN, 0), entry(reader, POLLIN, found)];
    let (array, time) = (put(task, &entries(0)), put(task, &[5u64, 0]));
    rig.meanwhile(move |other| {
        machine.advance(Duration::from_secs(2));
        close(other, writer).unwrap();
    });
    assert_eq!(ppoll(task, array, 3, time, NULL, 0), Ok(1));
    assert_eq!((get(task, array), get(task, time)), (entries(POLLHUP), [3u64, 0]));
    assert_eq!(ppoll(task, array, 2, time, NULL, 0), Ok(0));
    assert_eq!(task.cx.now(), Instant(5_000_000_000));
}

#[test]
fn poll_marks_closed_descriptors_and_those_of_a_dead_service() {
    let (rig, task) = Rig::boot();
    let [reader, _] = rig.pipe(0);
    let (array, machine) =
        (put(task, &[entry(reader, POLLIN, 0), entry(Fd(9), 0, 0)]), rig.machine);
    rig.meanwhile(move |_| machine.restart());
    assert_eq!(ppoll(task, array, 1, NULL, NULL, 0), Ok(1));
    assert_eq!(ppoll(task, array, 2, NULL, NULL, 0), Ok(2));
    let expected = [entry(reader, POLLIN, POLLERR | POLLHUP), entry(Fd(9), 0, POLLNVAL)];
    assert_eq!(get::<[[u32; 2]; 2]>(task, array), expected);
}

#[test]
fn a_signal_that_the_mask_of_ppoll_lets_in_ends_it() {
    let (_, task) = Rig::boot();
    task.change_mask(|_| SignalSet::ALL);
    task.raise(Signal::INT);
    let mask = put(task, &SignalSet::EMPTY);
    assert_eq!(ppoll(task, NULL, 0, NULL, mask, 8), Err(RESTART_NO_HANDLER));
}

#[test]
fn select_counts_a_descriptor_once_for_each_set() {
    let (rig, task) = Rig::boot();
    let (_pipe, file) = (rig.pipe(0), rig.file());
    dup3(task, file, Fd(70), 0).unwrap();
    let sets = [[0b001u64, 1 << 6], [0b010, 1 << 6], [0b100, 0]].map(|bits| put(task, &bits));
    assert_eq!(pselect6(task, 71, sets[0], sets[1], sets[2], NULL, NULL), Ok(3));
    assert_eq!(sets.map(|set| get::<[u64; 2]>(task, set)), [[0, 1 << 6], [0b010, 1 << 6], [0, 0]]);
    let closed = put(task, &(1u64 << 9));
    assert_eq!(pselect6(task, 10, closed, NULL, NULL, NULL, NULL), Err(Error::BADF));
}
