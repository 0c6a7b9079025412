//! The rules of pending signals and of the alternate stack.

#![allow(clippy::disallowed_types)]

extern crate std;

use super::state::Effect;
use super::*;
use crate::process::Thread;
use linux_raw_sys::general::{SI_QUEUE, SS_DISABLE};
use mortise_interfaces::processes::{Change, Pid};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use std::vec::Vec;

const TID: Pid = Pid(7);
const QUEUE_LIMIT: u64 = 64;

fn process(tid: Pid, blocked: SignalSet) -> Signals {
    Signals::new(Actions::new().unwrap(), Thread { tid, blocked, ..Thread::default() }).unwrap()
}

fn action(handler: u64) -> Action {
    Action { handler, ..Action::default() }
}

fn post(signals: &mut Signals, signal: Signal) -> Posted {
    signals.post(None, Info::from_system(signal), QUEUE_LIMIT).unwrap()
}

fn killed(signal: Signal) -> Option<Change> {
    Some(Change::Killed(signal.number()))
}

#[test]
fn the_first_fatal_signal_settles_the_end() {
    let mut signals = process(TID, SignalSet::EMPTY);
    post(&mut signals, Signal::WINCH);
    assert!(!signals.concerns(signals.thread(TID)));
    post(&mut signals, Signal::INT);
    post(&mut signals, Signal::KILL);
    assert_eq!(signals.end, killed(Signal::INT));
}

#[test]
fn a_blocked_signal_waits_until_it_is_ignored() {
    let mut signals = process(TID, Signal::INT.into());
    post(&mut signals, Signal::INT);
    assert_eq!((signals.end, signals.pending.set), (None, Signal::INT.into()));
    signals.set_action(Signal::INT, action(Action::IGNORE));
    assert_eq!(signals.take(TID, SignalSet::ALL), None);
}

#[test]
fn only_sigkill_ends_a_stopped_process() {
    let mut signals = process(TID, SignalSet::EMPTY);
    signals.stopped = true;
    post(&mut signals, Signal::HUP);
    assert_eq!(signals.end, None);
    post(&mut signals, Signal::KILL);
    assert_eq!(signals.end, killed(Signal::KILL));
}

#[test]
fn sigcont_cancels_a_stop_at_every_stage_even_if_it_is_ignored() {
    let mut signals = process(TID, SignalSet::EMPTY);
    signals.set_action(Signal::CONT, action(Action::IGNORE));
    post(&mut signals, Signal::TSTP);
    signals.stopping = true;
    assert_eq!(post(&mut signals, Signal::CONT), Posted::Quietly);
    assert!(signals.pending.set.is_empty() && !signals.stopping);
    signals.stopped = true;
    assert_eq!(post(&mut signals, Signal::CONT), Posted::Continued);
    assert!(!signals.stopped);
}

#[test]
fn the_first_process_is_immune_to_all_but_its_own_faults() {
    let mut signals = process(Pid::INIT, SignalSet::EMPTY);
    for signal in [Signal::KILL, Signal::STOP, Signal::SEGV] {
        post(&mut signals, signal);
    }
    assert!(!signals.concerns(signals.thread(Pid::INIT)));
    signals.force(Pid::INIT, Info::from_system(Signal::SEGV));
    assert_eq!(signals.end, killed(Signal::SEGV));
}

#[test]
fn a_fault_is_fatal_if_its_handler_is_blocked() {
    for (blocked, end) in [(SignalSet::EMPTY, None), (Signal::SEGV.into(), killed(Signal::SEGV))] {
        let mut signals = process(TID, blocked);
        signals.set_action(Signal::SEGV, action(0x1000));
        signals.force(TID, Info::from_system(Signal::SEGV));
        assert_eq!(signals.end, end);
    }
}

#[test]
fn exec_forgets_handlers_but_not_what_is_ignored() {
    let mut signals = process(TID, SignalSet::EMPTY);
    signals.set_action(Signal::INT, action(0x1000));
    signals.set_action(Signal::HUP, action(Action::IGNORE));
    signals.exec().unwrap();
    assert_eq!(signals.effect(Signal::INT), Effect::End);
    assert_eq!(signals.with_handler(|handler| handler == Action::IGNORE), Signal::HUP.into());
}

#[test]
fn a_full_queue_refuses_sigqueue() {
    let mut signals = process(TID, SignalSet::ALL);
    let info = Info::from_process(Signal::new(40).unwrap(), SI_QUEUE, TID, 0);
    assert_eq!(signals.post(None, info, 1), Ok(Posted::Quietly));
    assert_eq!(signals.post(None, info, 1), Err(Error::AGAIN));
}

#[test]
fn an_alternate_stack_is_entered_once_and_cannot_change_while_in_use() {
    let record = |flags: u32, bytes: u64| zerocopy::transmute!([0x10000, u64::from(flags), bytes]);
    let (mut stack, outside, inside) = (AlternateStack::default(), 0x9_0000, 0x1_7000);
    assert_eq!(stack.top(outside), None);
    assert_eq!(stack.set(record(0, 16), outside), Err(Error::NOMEM));
    assert_eq!(stack.set(record(0, 0x8000), outside), Ok(()));
    assert_eq!((stack.top(outside), stack.top(inside)), (Some(0x1_8000), None));
    assert_eq!(stack.set(record(SS_DISABLE, 0), inside), Err(Error::PERM));
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn standard_signals_merge_and_real_time_ones_queue_in_order(
        numbers in prop::collection::vec(26..40u32, 0..QUEUE_LIMIT as usize),
    ) {
        let mut signals = process(TID, SignalSet::ALL);
        let mut expected: Vec<Info> = Vec::new();
        for (sender, number) in (1..).zip(numbers) {
            let info = Info::from_process(Signal::new(number).unwrap(), SI_QUEUE, Pid(sender), 0);
            signals.post(None, info, QUEUE_LIMIT).unwrap();
            if number >= 32 || expected.iter().all(|earlier| earlier.signal != info.signal) {
                expected.push(info);
            }
        }
        expected.sort_by_key(|info| info.signal.number());
        let taken: Vec<_> = core::iter::from_fn(|| signals.take(TID, SignalSet::ALL)).collect();
        prop_assert_eq!(taken, expected);
    }
}
