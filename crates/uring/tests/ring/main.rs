//! A ring, driven as a program and the shim would drive it.

mod world;

use mortise_service::{Error, Instant};
use mortise_uring::MAX_BACKLOG;
use mortise_uring::abi::{
    Completion, EXPIRED, EnterFlags, Notices, RequestFlags, SetupFlags, Submission, op,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use std::time::Duration;
use world::{POLLIN, World, seconds};

fn failed(error: Error) -> i32 {
    -i32::from(error.errno())
}

fn request(tag: u64, opcode: u8) -> Submission {
    Submission { tag, opcode, ..Submission::default() }
}

fn read(tag: u64, fd: i32, length: u32) -> Submission {
    Submission { fd, length, ..request(tag, op::READ) }
}

fn timeout(tag: u64, opcode: u8, count: u64) -> Submission {
    Submission { address: seconds(count), length: 1, ..request(tag, opcode) }
}

fn with(flags: RequestFlags, submission: Submission) -> Submission {
    Submission { flags: flags.bits(), ..submission }
}

#[test]
fn requests_that_do_not_wait_need_no_worker() {
    let (mut world, ring) = World::new(4, SetupFlags::empty());
    world.feed(0, 3);
    assert_eq!(world.submit(&ring, &[read(1, 0, 2), read(2, 9, 1), read(3, 0, 2)]), Ok(3));
    assert_eq!(world.results(&ring), [(1, 2), (2, failed(Error::BADF)), (3, 1)]);
    assert!(world.workers.borrow().is_empty());
    world.close(ring);
}

#[test]
fn the_lead_finishes_parked_requests_and_then_leaves() {
    let (mut world, ring) = World::new(4, SetupFlags::empty());
    world.submit(&ring, &[read(1, 0, 1), timeout(2, op::TIMEOUT, 5), request(3, op::NOP)]).unwrap();
    assert_eq!(world.results(&ring), [(3, 0)]);
    world.feed(0, 1);
    assert!(world.run_worker() && !world.is_ending.get());
    let done = |tag, result| Completion { tag, result, flags: 0 };
    assert_eq!(world.take(), [done(1, 1), done(2, failed(EXPIRED))]);
    world.close(ring);
}

#[test]
fn a_slow_call_is_left_to_a_helper_and_its_chain_goes_on_there() {
    let (mut world, ring) = World::new(4, SetupFlags::empty());
    let chain = [with(RequestFlags::LINK, request(1, op::FSYNC)), request(2, op::NOP)];
    world.submit(&ring, &[chain[0], chain[1], request(3, op::NOP)]).unwrap();
    assert_eq!(world.results(&ring), [(3, 0)]);
    world.run_worker();
    assert_eq!(world.results(&ring), [(1, 0), (2, 0)]);
    world.close(ring);
}

#[test]
fn a_request_fails_rather_than_wait_with_no_worker() {
    let (mut world, ring) = World::new(4, SetupFlags::empty());
    world.has_threads = false;
    world.submit(&ring, &[read(1, 0, 1), request(2, op::FSYNC)]).unwrap();
    assert_eq!(world.results(&ring), [(1, failed(Error::AGAIN)), (2, failed(Error::AGAIN))]);
    world.close(ring);
}

#[test]
fn a_linked_time_out_starts_with_its_request() {
    let (mut world, ring) = World::new(4, SetupFlags::empty());
    let [first, second] = [read(1, 0, 1), read(2, 1, 1)].map(|it| with(RequestFlags::LINK, it));
    world.submit(&ring, &[first, second, timeout(3, op::LINK_TIMEOUT, 2)]).unwrap();
    world.machine.advance(Duration::from_secs(9));
    world.feed(0, 1);
    assert_eq!(world.results(&ring), [(1, 1)]);
    world.machine.advance(Duration::from_secs(2));
    assert_eq!(world.results(&ring), [(2, failed(Error::CANCELED)), (3, failed(EXPIRED))]);
    world.close(ring);
}

#[test]
fn the_polling_lead_spins_for_its_idle_time_and_then_asks_to_be_woken() {
    let (mut world, ring) = World::new(4, SetupFlags::SQPOLL);
    world.queue(&ring, &[request(1, op::NOP)]);
    world.run_worker();
    assert_eq!(world.take().len(), 1);
    assert_eq!(world.yields.get(), world.parameters.idle_ms);
    assert_eq!(world.word(world.parameters.submission_offsets[4]), Notices::NEED_WAKEUP.bits());
    assert_eq!(ring.submit(&mut world, 0, EnterFlags::SQ_WAKEUP), Err(Error::OWNERDEAD));
    world.close(ring);
}

#[test]
fn a_program_that_takes_no_completions_is_refused_and_loses_none() {
    let (mut world, ring) = World::new(64, SetupFlags::empty());
    let mut count = 0;
    while world.submit(&ring, &[request(count, op::NOP)]) == Ok(1) {
        count += 1;
    }
    assert_eq!(count as usize, MAX_BACKLOG + 128);
    assert_eq!(ring.submit(&mut world, 1, EnterFlags::empty()), Err(Error::BUSY));
    let batches = std::iter::repeat_with(|| world.results(&ring)).take_while(|it| !it.is_empty());
    assert!(batches.flatten().map(|(tag, _)| tag).eq(0..count));
    assert_eq!(ring.submit(&mut world, 1, EnterFlags::empty()), Ok(1));
    world.close(ring);
}

#[derive(Clone, Debug)]
enum Step {
    Submit(Vec<Submission>),
    Feed(usize),
    Tick,
    /// A word of the ring's header or of its completions, and its new value.
    Scribble(u32, u32),
}

/// Mostly well formed, and often about the same files and tags.
fn submission() -> impl Strategy<Value = Submission> {
    let kinds =
        (0..10, 0..4i32, 0..24u64, 0..3u32).prop_map(|(kind, fd, other, small)| match kind {
            0 | 1 => read(0, fd, small),
            2 => Submission { fd, ..request(0, op::FSYNC) },
            3 => Submission { fd, options: POLLIN, length: small, ..request(0, op::POLL_ADD) },
            4 => Submission { offset: small.into(), ..timeout(0, op::TIMEOUT, other % 3) },
            5 => timeout(0, op::LINK_TIMEOUT, other % 3),
            6 => Submission {
                fd,
                address: other,
                options: small * 3 % 5,
                ..request(0, op::ASYNC_CANCEL)
            },
            7 => Submission { address: other, options: small, ..request(0, op::TIMEOUT_REMOVE) },
            8 => Submission { address: other, length: small, ..request(0, op::POLL_REMOVE) },
            _ => request(0, op::NOP),
        });
    let flags = prop::sample::select(&[0, 0, 0, 4, 4, 4, 8, 2, 16, 1][..]);
    (kinds, flags).prop_map(|(submission, flags)| Submission { flags, ..submission })
}

fn honest_step() -> impl Strategy<Value = Step> {
    let submit = vec(submission(), 1..8).prop_map(Step::Submit);
    prop_oneof![2 => submit, 1 => (0..3usize).prop_map(Step::Feed), 1 => Just(Step::Tick)]
}

fn any_step() -> impl Strategy<Value = Step> {
    let word = prop_oneof![(0..5u32).prop_map(|line| line * 16), 0..160u32];
    let value = prop_oneof![0..20u32, any::<u32>()];
    prop_oneof![honest_step(), (word, value).prop_map(|(word, value)| Step::Scribble(word, value))]
}

/// Takes the steps and closes the ring. It returns how many requests there were, and the tag of
/// each completion that was some request's last.
fn play(steps: Vec<Step>, takes_results: bool) -> (u64, Vec<u64>) {
    let (mut world, ring) = World::new(if takes_results { 256 } else { 8 }, SetupFlags::SUBMIT_ALL);
    let (mut count, mut ended) = (0, Vec::new());
    let mut take = |world: &World| {
        let taken = if takes_results { world.take() } else { Vec::new() };
        ended.extend(taken.iter().filter(|it| it.flags & Completion::MORE == 0).map(|it| it.tag));
    };
    for step in steps {
        match step {
            Step::Submit(mut batch) => {
                batch.iter_mut().for_each(|it| (it.tag, count) = (count, count + 1));
                world.submit(&ring, &batch).unwrap();
            }
            Step::Feed(fd) => world.feed(fd, 1),
            Step::Tick => world.machine.advance(Duration::from_secs(1)),
            Step::Scribble(word, value) => world.put(4 * word, &value),
        }
        ring.wait(&mut world, 0, Instant::NEVER).unwrap();
        take(&world);
    }
    world.close(ring);
    take(&world);
    (count, ended)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_request_ends_exactly_once(steps in vec(honest_step(), 0..24)) {
        let (count, mut ended) = play(steps, true);
        ended.sort_unstable();
        prop_assert_eq!(ended, Vec::from_iter(0..count));
    }

    /// The world fails the test if the ring writes out of bounds or keeps a file.
    #[test]
    fn a_corrupt_queue_is_survived(steps in vec(any_step(), 0..48)) {
        play(steps, false);
    }
}
