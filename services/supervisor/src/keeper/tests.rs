//! The restart policy, one look at a time.

extern crate std;

use super::*;
use mortise_service::system::Placement;
use mortise_service::{Control, Identity, Remote};
use mortise_testkit::Machine;

const PIPE: ServiceId = ServiceId(1);
const TTY: ServiceId = ServiceId(2);
const SHIM: ServiceId = ServiceId(3);

fn machine() -> (&'static Machine, Context) {
    let machine = Machine::new();
    for name in ["supervisor", "pipe", "tty"] {
        machine.add_service(name, Placement::Domain);
    }
    machine.add_service("linux", Placement::Kernel);
    (machine, machine.context(Identity::default()))
}

fn is_up(cx: &Context, id: ServiceId) -> bool {
    cx.service_status(id).unwrap().state == ServiceState::Up
}

/// Kills `pipe`, and returns how long it stays down.
fn crash(machine: &Machine, cx: &Context, keeper: &mut Keeper<'_>) -> Duration {
    machine.kill(PIPE, "a bug");
    let due = keeper.tend(cx);
    if is_up(cx, PIPE) {
        return Duration::ZERO;
    }
    let wait = due.since(cx.now());
    machine.advance(wait - Duration::from_nanos(1));
    assert_eq!((keeper.tend(cx), is_up(cx, PIPE)), (due, false));
    machine.advance(Duration::from_nanos(1));
    assert_eq!((keeper.tend(cx), is_up(cx, PIPE)), (Instant::NEVER, true));
    wait
}

#[test]
fn the_first_look_starts_every_other_service_quietly() {
    let ((machine, cx), provoked) = (machine(), Provoked::default());
    assert_eq!(Keeper::new(&provoked).tend(&cx), Instant::NEVER);
    assert_eq!([0, 1, 2, 3].map(|id| is_up(&cx, ServiceId(id))), [false, true, true, true]);
    assert_eq!(machine.log(), "");
}

#[test]
fn a_crash_loop_backs_off_until_the_service_has_been_stable() {
    let ((machine, cx), provoked) = (machine(), Provoked::default());
    let mut keeper = Keeper::new(&provoked);
    keeper.tend(&cx);
    let waits = [(); 9].map(|()| crash(machine, &cx, &mut keeper).as_millis());
    assert_eq!(waits, [0, 100, 200, 400, 800, 1600, 2000, 2000, 2000]);
    assert_eq!(machine.log().matches("supervisor: restarted pipe").count(), 9);
    machine.advance(PROBATION);
    assert_eq!(crash(machine, &cx, &mut keeper), Duration::ZERO);
}

#[test]
fn the_tenth_failure_is_the_last_and_whoever_waits_is_told() {
    let ((machine, cx), provoked) = (machine(), Provoked::default());
    let (mut keeper, pipe) = (Keeper::new(&provoked), &Remote::new(PIPE.0) as &dyn Control);
    keeper.tend(&cx);
    (1..MAX_FAILURES).for_each(|_| _ = crash(machine, &cx, &mut keeper));
    assert_eq!(cx.await_peer(pipe), Ok(MAX_FAILURES));
    machine.kill(PIPE, "a bug");
    assert_eq!(cx.peer_generation(pipe), Err(Error::RESTARTED_UNDELIVERED));
    let waiter = std::thread::spawn(move || cx.await_peer(&Remote::new(PIPE.0) as &dyn Control));
    assert_eq!(keeper.tend(&cx), Instant::NEVER);
    assert_eq!(waiter.join().unwrap(), Err(Error::IO));
    assert!(machine.log().contains("pipe failed 10 times in a row; giving up"));
    machine.advance(PROBATION);
    keeper.tend(&cx);
    assert_eq!(cx.service_status(PIPE).unwrap().state, ServiceState::Failed);
}

#[test]
fn a_trusted_application_is_never_given_up() {
    let ((machine, cx), provoked) = (machine(), Provoked::default());
    let mut keeper = Keeper::new(&provoked);
    machine.edit_service(PIPE, |status| status.is_application = true);
    keeper.tend(&cx);
    let waits = [(); 30].map(|()| crash(machine, &cx, &mut keeper));
    assert_eq!(waits.last(), Some(&LONGEST_DELAY));
}

#[test]
fn a_service_starts_after_those_that_it_calls() {
    let ((machine, cx), provoked) = (machine(), Provoked::default());
    let mut keeper = Keeper::new(&provoked);
    machine.edit_service(TTY, |status| status.calls = 1 << PIPE.0);
    machine.refuse_start(PIPE, Error::BUSY);
    keeper.tend(&cx);
    assert!(!is_up(&cx, TTY));
    machine.advance(BUSY_DELAY);
    keeper.tend(&cx);
    assert!(is_up(&cx, PIPE) && is_up(&cx, TTY));
}

#[test]
fn provoked_deaths_do_not_count() {
    let ((machine, cx), provoked) = (machine(), Provoked::default());
    let mut keeper = Keeper::new(&provoked);
    keeper.tend(&cx);
    for _ in 0..20 {
        let status = cx.service_status(PIPE).unwrap();
        let result = provoked.excuse(&cx, &status, || cx.service_kill(PIPE, status.generation));
        assert_eq!(result, Ok(()));
        keeper.tend(&cx);
        assert!(is_up(&cx, PIPE));
    }
    assert_eq!([(); 2].map(|()| crash(machine, &cx, &mut keeper)), [Duration::ZERO, FIRST_DELAY]);
}

#[test]
fn a_busy_instance_is_retried_and_holds_nobody_up() {
    let ((machine, cx), provoked) = (machine(), Provoked::default());
    let mut keeper = Keeper::new(&provoked);
    keeper.tend(&cx);
    machine.kill(PIPE, "a bug");
    machine.kill(TTY, "another");
    for _ in 0..5 {
        machine.refuse_start(PIPE, Error::BUSY);
        assert_eq!(keeper.tend(&cx), cx.now() + BUSY_DELAY);
        assert_eq!((is_up(&cx, PIPE), is_up(&cx, TTY)), (false, true));
        machine.advance(BUSY_DELAY);
    }
    keeper.tend(&cx);
    assert!(is_up(&cx, PIPE));
}

#[test]
fn a_failed_start_is_logged_and_tried_again() {
    let ((machine, cx), provoked) = (machine(), Provoked::default());
    let mut keeper = Keeper::new(&provoked);
    machine.refuse_start(TTY, Error::NOMEM);
    assert_eq!(keeper.tend(&cx), cx.now());
    assert!(machine.log().contains("cannot start tty: ENOMEM"));
    keeper.tend(&cx);
    assert!(is_up(&cx, TTY));
}

#[test]
fn a_service_that_cannot_restart_stays_down() {
    let ((machine, cx), provoked) = (machine(), Provoked::default());
    let mut keeper = Keeper::new(&provoked);
    keeper.tend(&cx);
    machine.kill(SHIM, "a bug");
    assert_eq!((keeper.tend(&cx), is_up(&cx, SHIM)), (Instant::NEVER, false));
}
