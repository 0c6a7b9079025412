//! Pipes and FIFOs, through their interface.

#![allow(clippy::disallowed_types)]

use linux_raw_sys::ioctl::FIONREAD;
use mortise_interfaces::pipes::{ATOMIC_WRITE_BYTES, Direction, End, FifoKey, Pipes, Unread};
use mortise_interfaces::stream::{Position, Stream};
use mortise_pipe::{Peers, Server};
use mortise_service::{
    Context, Error, Identity, Readiness, Result, Sequence, Service, Sink, Source,
};
use mortise_testkit::Machine;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::collections::VecDeque;

const CAPACITY: usize = 65536;
const KEY: FifoKey = FifoKey { device: 1, inode: 2 };

struct Rig {
    machine: &'static Machine,
    cx: Context,
    pipes: Server,
}

impl Rig {
    fn new() -> Self {
        Self::on(Machine::new())
    }

    fn on(machine: &'static Machine) -> Self {
        let cx = machine.context(Identity::default());
        Self { machine, cx, pipes: Server::start(&cx, Peers {}).unwrap() }
    }

    fn pipe(&self) -> (End, End) {
        self.pipes.create(&self.cx).unwrap()
    }

    fn fifo(&self, direction: Direction) -> End {
        self.pipes.open_fifo(&self.cx, KEY, direction, Unread::Open).unwrap()
    }

    fn write<'a>(&self, end: End, from: impl Into<Source<'a>>) -> Result<usize> {
        self.pipes.write(&self.cx, end.opened.handle, Position::Current, from.into())
    }

    fn read(&self, end: End, most: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; most];
        let into = bytes.as_mut_slice().into();
        let count = self.pipes.read(&self.cx, end.opened.handle, Position::Current, into)?;
        Ok(bytes[..count].to_vec())
    }

    fn unread(&self, end: End) -> usize {
        let mut count = [0; 4];
        let (input, output) = ([].as_slice().into(), count.as_mut_slice().into());
        self.pipes.control(&self.cx, end.opened.handle, FIONREAD, 0, input, output).unwrap();
        u32::from_ne_bytes(count) as usize
    }

    fn close(&self, end: End) {
        self.pipes.close(&self.cx, end.opened.handle).unwrap();
    }

    fn sequence(&self, end: End) -> Sequence {
        self.machine.sequence(end.opened.token.unwrap())
    }

    fn readiness(&self, end: End) -> Readiness {
        self.sequence(end).readiness()
    }
}

#[test]
fn the_end_of_file_comes_after_the_last_writer_and_the_last_byte() {
    let rig = Rig::new();
    let (reader, writer) = rig.pipe();
    assert_eq!(rig.read(reader, 9), Err(Error::AGAIN));
    rig.write(writer, &b"last"[..]).unwrap();
    rig.close(writer);
    assert_eq!(rig.readiness(reader), Readiness::READABLE | Readiness::HANG_UP);
    assert_eq!(rig.read(reader, 9).unwrap(), b"last");
    assert_eq!(rig.readiness(reader), Readiness::HANG_UP);
    assert_eq!(rig.read(reader, 9).unwrap(), b"");
}

#[test]
fn a_write_that_nobody_could_read_breaks_unless_it_is_empty() {
    let rig = Rig::new();
    let (reader, writer) = rig.pipe();
    rig.close(reader);
    assert_eq!(rig.readiness(writer), Readiness::WRITABLE | Readiness::ERROR);
    assert_eq!(rig.write(writer, &b"x"[..]), Err(Error::PIPE));
    assert_eq!(rig.write(writer, &b""[..]), Ok(0));
}

#[test]
fn an_end_works_only_in_its_own_direction() {
    let rig = Rig::new();
    let (reader, writer) = rig.pipe();
    assert_eq!(rig.write(reader, &b"x"[..]), Err(Error::BADF));
    assert_eq!(rig.read(writer, 1), Err(Error::BADF));
}

#[test]
fn a_missing_page_undoes_a_short_write_and_cuts_a_long_one() {
    let rig = Rig::new();
    let (reader, writer) = rig.pipe();
    let address = rig.machine.program_memory(&[7; 100]);
    assert_eq!(rig.write(writer, Source::program(address, 4096)), Err(Error::FAULT));
    assert_eq!(rig.unread(reader), 0);
    assert_eq!(rig.write(writer, Source::program(address, 4097)), Ok(100));
    assert_eq!(rig.read(reader, 200).unwrap(), [7; 100]);
}

#[test]
fn what_a_missing_page_keeps_from_a_reader_stays_in_the_pipe() {
    let rig = Rig::new();
    let (reader, writer) = rig.pipe();
    rig.write(writer, &b"abcdef"[..]).unwrap();
    let address = rig.machine.program_memory(&[0; 2]);
    let read = |address| {
        rig.pipes.read(&rig.cx, reader.opened.handle, Position::Current, Sink::program(address, 6))
    };
    assert_eq!(read(address), Ok(2));
    assert_eq!(read(address + 2), Err(Error::FAULT));
    assert_eq!(rig.read(reader, 6).unwrap(), b"cdef");
}

#[test]
fn a_fifo_reader_is_woken_by_a_writer_even_if_that_has_gone_again() {
    let rig = Rig::new();
    let reader = rig.fifo(Direction::Read);
    let before = rig.sequence(reader);
    assert_eq!(before.readiness(), Readiness::empty());
    assert_eq!(rig.pipes.rendezvous(&rig.cx, reader.opened.handle), Err(Error::AGAIN));
    let writer = rig.fifo(Direction::Write);
    assert_ne!(rig.sequence(reader), before);
    rig.close(writer);
    assert_eq!(rig.pipes.rendezvous(&rig.cx, reader.opened.handle), Ok(()));
    assert_eq!(rig.readiness(reader), Readiness::HANG_UP);
}

#[test]
fn an_impatient_fifo_writer_needs_a_reader() {
    let rig = Rig::new();
    let open = || rig.pipes.open_fifo(&rig.cx, KEY, Direction::Write, Unread::Refuse);
    assert_eq!(open(), Err(Error::NXIO));
    assert_eq!(rig.machine.tokens_in_use(), 0);
    let reader = rig.fifo(Direction::Read);
    assert_eq!(open().unwrap().pipe, reader.pipe);
}

#[test]
fn an_end_can_withdraw_only_until_it_has_a_partner() {
    let rig = Rig::new();
    let withdraw = |end: End| rig.pipes.withdraw(&rig.cx, end.opened.handle);
    assert_eq!(withdraw(rig.fifo(Direction::Write)), Ok(()));
    let reader = rig.fifo(Direction::Read);
    assert_eq!(rig.pipes.rendezvous(&rig.cx, reader.opened.handle), Err(Error::AGAIN));
    let writer = rig.fifo(Direction::Write);
    assert_eq!(withdraw(reader), Err(Error::BUSY));
    assert_eq!(rig.write(writer, &b"x"[..]), Ok(1));
}

#[test]
fn a_fifo_forgets_its_contents_with_its_last_end() {
    let rig = Rig::new();
    let both = rig.fifo(Direction::Both);
    rig.write(both, &b"old"[..]).unwrap();
    rig.close(both);
    assert_eq!(rig.machine.tokens_in_use(), 0);
    assert_eq!(rig.read(rig.fifo(Direction::Both), 3), Err(Error::AGAIN));
}

#[test]
fn a_reopened_end_belongs_to_the_same_pipe_and_sees_its_hang_up() {
    let rig = Rig::new();
    let (reader, writer) = rig.pipe();
    rig.write(writer, &b"kept"[..]).unwrap();
    rig.close(writer);
    let again = rig.pipes.reopen(&rig.cx, reader.opened.handle, Direction::Read).unwrap();
    rig.close(reader);
    assert_eq!(again.pipe, reader.pipe);
    assert_eq!(rig.read(again, 9).unwrap(), b"kept");
    assert_eq!(rig.readiness(again), Readiness::HANG_UP);
}

#[test]
fn the_capacity_is_rounded_up_and_never_below_the_contents() {
    let rig = Rig::new();
    let (_, writer) = rig.pipe();
    let resize = |bytes| rig.pipes.set_capacity(&rig.cx, writer.opened.handle, bytes);
    assert_eq!(resize(5000), Ok(8192));
    assert_eq!(rig.write(writer, &[0; 9000][..]), Ok(8192));
    assert_eq!(resize(1), Err(Error::BUSY));
    assert_eq!(resize(usize::MAX), Err(Error::PERM));
    assert_eq!(resize(8193), Ok(16384));
    assert_eq!(rig.readiness(writer), Readiness::WRITABLE);
}

#[test]
fn a_new_instance_shares_no_handle_and_no_id_with_the_old() {
    let old = Rig::new();
    let (reader, _) = old.pipe();
    old.machine.restart();
    let new = Rig::on(old.machine);
    assert_ne!(new.pipe().0.pipe, reader.pipe);
    assert_eq!(new.read(reader, 1), Err(Error::RESTARTED_UNDELIVERED));
}

#[test]
fn short_writes_of_several_threads_are_never_mixed() {
    const RECORD: usize = 3000;
    const EACH: usize = 100;
    let rig = Rig::new();
    let (reader, writer) = rig.pipe();
    let mut all = Vec::new();
    std::thread::scope(|scope| {
        for name in 0..4 {
            let (pipes, machine) = (&rig.pipes, rig.machine);
            scope.spawn(move || {
                let (cx, record) = (machine.context(Identity::default()), [name; RECORD]);
                let write =
                    || pipes.write(&cx, writer.opened.handle, Position::Current, record[..].into());
                for _ in 0..EACH {
                    while write() == Err(Error::AGAIN) {
                        std::thread::yield_now();
                    }
                }
            });
        }
        while all.len() < 4 * EACH * RECORD {
            match rig.read(reader, 1777) {
                Ok(bytes) => all.extend(bytes),
                Err(_) => std::thread::yield_now(),
            }
        }
    });
    assert!(all.chunks(RECORD).all(|record| record.iter().all(|&byte| byte == record[0])));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_pipe_is_a_bounded_queue_whose_tokens_tell_the_truth(
        steps in prop::collection::vec(
            (prop::bool::weighted(0.6), prop_oneof![1..300usize, 4000..4200usize, 1..40_000usize]),
            0..50,
        ),
    ) {
        let rig = Rig::new();
        let (reader, writer) = rig.pipe();
        let mut model = VecDeque::new();
        let mut source = (0..251).cycle();
        for (writes, length) in steps {
            if writes {
                let bytes: Vec<u8> = source.by_ref().take(length).collect();
                let fits = length.min(CAPACITY - model.len());
                let taken = if length <= ATOMIC_WRITE_BYTES && fits < length { 0 } else { fits };
                let expected = if taken == 0 { Err(Error::AGAIN) } else { Ok(taken) };
                prop_assert_eq!(rig.write(writer, &bytes[..]), expected);
                model.extend(&bytes[..taken]);
            } else {
                let bytes: Vec<u8> = model.drain(..length.min(model.len())).collect();
                let expected = if bytes.is_empty() { Err(Error::AGAIN) } else { Ok(bytes) };
                prop_assert_eq!(rig.read(reader, length), expected);
            }
            prop_assert_eq!(rig.unread(writer), model.len());
            prop_assert_eq!(rig.readiness(reader) == Readiness::READABLE, !model.is_empty());
            let roomy = model.len() + ATOMIC_WRITE_BYTES <= CAPACITY;
            prop_assert_eq!(rig.readiness(writer) == Readiness::WRITABLE, roomy);
        }
    }
}
