//! The rules of `ipc`, driven as the shim drives them.

#![allow(clippy::disallowed_types, clippy::disallowed_methods)]

use mortise_interfaces::files::Access;
use mortise_interfaces::ipc::*;
use mortise_interfaces::locks::Refusal;
use mortise_interfaces::processes::{Pid, Processes};
use mortise_ipc::{Peers, Server};
use mortise_service::{Context, Error, Identity, Result, Service};
use mortise_testkit::Machine;
use zerocopy::IntoBytes;

const CREATE: u32 = 0o1600;
const UNDO: i16 = 0x1000;

/// The service, and the contexts of three processes.
fn boot() -> (Server, [Context; 3]) {
    let machine = Machine::new();
    let system = machine.context(Identity::default());
    let proc =
        Box::leak(Box::new(mortise_proc::Server::start(&system, mortise_proc::Peers {}).unwrap()));
    let mut parent = system;
    let contexts = [1, 2, 3].map(|thread| {
        let client = proc.fork(&parent).unwrap().0;
        parent = machine.context(Identity { client, ..Identity::default() });
        parent.caller.thread = thread;
        parent
    });
    (Server::start(&system, Peers { proc }).unwrap(), contexts)
}

/// Whether operations, each a number, a change and flags, were carried out at once.
fn operate(ipc: &Server, cx: &Context, set: Id, operations: &[[i16; 3]]) -> Result<bool> {
    Ok(ipc.operate(cx, set, operations.as_bytes().into())? == Progress::Done)
}

#[test]
fn a_key_finds_its_object_and_an_old_id_finds_no_new_one() {
    let (ipc, [cx, ..]) = &boot();
    let old = ipc.get(cx, Family::Set, 7, 2, CREATE).unwrap();
    assert_eq!(ipc.get(cx, Family::Set, 7, 0, 0), Ok(old));
    assert_eq!(ipc.get(cx, Family::Set, 7, 3, 0), Err(Error::INVAL));
    assert_eq!(ipc.get(cx, Family::Queue, 7, 0, 0), Err(Error::NOENT));
    ipc.remove(cx, Family::Set, old).unwrap();
    ipc.get(cx, Family::Set, 7, 2, CREATE).unwrap();
    assert_eq!(ipc.status(cx, Family::Set, Lookup::Id(old)), Err(Error::INVAL));
}

#[test]
fn a_lowered_limit_holds_until_an_object_goes() {
    let (ipc, [cx, ..]) = &boot();
    ipc.tune(cx, Tunable::Semaphores, Some(5)).unwrap();
    let first = ipc.get(cx, Family::Set, 0, 3, CREATE).unwrap();
    assert_eq!(ipc.get(cx, Family::Set, 0, 3, CREATE), Err(Error::NOSPC));
    ipc.remove(cx, Family::Set, first).unwrap();
    assert!(ipc.get(cx, Family::Set, 0, 5, CREATE).is_ok());
    assert_eq!(ipc.tune(cx, Tunable::Sets, Some(1 << 20)), Err(Error::INVAL));
}

#[test]
fn one_change_serves_a_chain_of_sleepers_whose_outcomes_outlast_removal() {
    let (ipc, [first, second, third]) = &boot();
    let set = ipc.get(first, Family::Set, 0, 2, CREATE).unwrap();
    assert_eq!(operate(ipc, second, set, &[[1, -1, 0]]), Ok(false));
    assert_eq!(operate(ipc, third, set, &[[1, 1, 0], [0, -1, 0]]), Ok(false));
    assert_eq!(ipc.collect(second), Err(Error::AGAIN));
    assert_eq!(operate(ipc, first, set, &[[0, 1, 0]]), Ok(true));
    ipc.remove(first, Family::Set, set).unwrap();
    assert_eq!([ipc.collect(second), ipc.withdraw(third)], [Ok(()); 2]);
}

#[test]
fn the_end_of_a_process_releases_what_it_took_but_not_what_was_since_set() {
    let (ipc, [holder, waiter, _]) = &boot();
    let set = ipc.get(holder, Family::Set, 0, 2, CREATE).unwrap();
    ipc.set_values(holder, set, [1u16, 1].as_bytes().into()).unwrap();
    assert_eq!(operate(ipc, holder, set, &[[0, -1, UNDO], [1, -1, UNDO]]), Ok(true));
    assert_eq!(operate(ipc, waiter, set, &[[0, -1, 0]]), Ok(false));
    ipc.set_value(waiter, set, 1, 4).unwrap();
    ipc.process_ended(holder, Pid::of_caller(holder)).unwrap();
    assert_eq!(ipc.collect(waiter), Ok(()));
    assert_eq!(ipc.semaphore(waiter, set, 1, SemaphoreFact::Value), Ok(4));
}

#[test]
fn a_message_for_which_a_thread_waits_brings_no_notice() {
    let (ipc, [listener, taker, _]) = &boot();
    let usage = Usage::New(Creation { mode: 0o600, capacity: None, user_limit: u64::MAX });
    let queue = ipc.open_queue(listener, b"q", Access::all(), usage).unwrap().handle;
    let (notice, mut buffer) = (Notice { signal: 10, value: 1 }, [0; 8192]);
    ipc.notify(listener, queue, Some(notice)).unwrap();
    assert_eq!(ipc.take(taker, queue, Refusal::Wait, (&mut buffer[..]).into()), Err(Error::AGAIN));
    let post = || ipc.post(listener, queue, 0, b"x"[..].into()).unwrap();
    assert_eq!([post(), post(), post()], [None, Some((Pid::of_caller(listener), notice)), None]);
}

#[test]
fn removed_segments_lose_their_keys_and_are_listed_until_they_are_destroyed() {
    let (ipc, [cx, ..]) = &boot();
    let [first, _, third] =
        [1, 2, 3].map(|key| ipc.get(cx, Family::Segment, key, 1, CREATE).unwrap());
    for id in [third, first, first] {
        ipc.remove(cx, Family::Segment, id).unwrap();
    }
    assert_eq!(ipc.get(cx, Family::Segment, 1, 0, 0), Err(Error::NOENT));
    let next = |after| ipc.removed(cx, after).unwrap().map(|(id, _)| id);
    assert_eq!([None, Some(first), Some(third)].map(next), [Some(first), Some(third), None]);
    ipc.destroy(cx, first).unwrap();
    assert_eq!(next(None), Some(third));
}
